/* `run`. It sets up an adapter for each runtime in the environment, launches the command, and says what was dumped.
 *
 * Every adapter learns its task from three variables:
 *   RINGDUMP_RUN_PATH     the run's absolute path
 *   RINGDUMP_RUN_OPTIONS  a JSON object of the texts given with --set
 *   RINGDUMP_RUN_OPENED   a folder, in which it creates an empty file for each run that it opens. The file is named
 *                         "run" for the run itself, and otherwise as the subfolder of the run that it opened. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"

#define PRELOAD_NAME "ggml-preload.so"

/* Python imports this at its start. It costs next to nothing in a process that never imports torch. */
static const char sitecustomize[] =
    "import importlib.util, os, sys\n"
    "\n"
    "class TorchWatcher:\n"
    "    searching = False\n"
    "\n"
    "    def find_spec(self, name, path=None, target=None):\n"
    "        if name != 'torch' or self.searching:\n"
    "            return None\n"
    "        self.searching = True\n"
    "        try:\n"
    "            spec = importlib.util.find_spec(name)\n"
    "        finally:\n"
    "            self.searching = False\n"
    "        if spec is not None and spec.origin is not None:\n"
    "            execute = spec.loader.exec_module\n"
    "            def execute_and_watch(module):\n"
    "                execute(module)\n"
    "                watch_models()\n"
    "            spec.loader.exec_module = execute_and_watch\n"
    "        return spec\n"
    "\n"
    "def watch_models():\n"
    "    try:\n"
    "        from ringdump import _launched\n"
    "    except ImportError as error:\n"
    "        print(f'ringdump: {sys.executable} dumps nothing: {error}', file=sys.stderr)\n"
    "    else:\n"
    "        _launched.watch_models()\n"
    "\n"
    "sys.meta_path.insert(0, TorchWatcher())\n"
    "sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]\n"
    "this = sys.modules.pop('sitecustomize')\n"
    "try:\n"
    "    if importlib.util.find_spec('sitecustomize') is not None:\n"
    "        import sitecustomize  # The user's own.\n"
    "finally:\n"
    "    sys.modules.setdefault('sitecustomize', this)\n";

/* Adapters take these. Every other name must be an option of the engine. */
static const char *const adapter_arguments[] = {"capture", "model_name", "operators", "config", NULL};

static bool fail(const char *doing, const char *what)
{
    print_error(textf("%s %.250s: %s", doing, what, strerror(errno)).text);
    return false;
}

static bool join(char path[PATH_MAX], const char *folder, const char *name)
{
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX || fail("use", folder);
}

/* The command may change its working folder. */
static bool make_absolute(char absolute[PATH_MAX], const char *path)
{
    char folder[PATH_MAX];
    if (*path == '/')
        return join(absolute, "", path + 1);
    return getcwd(folder, sizeof(folder)) ? join(absolute, folder, path) : fail("find", "the working folder");
}

static bool set_variable(const char *name, const char *value)
{
    return (value && setenv(name, value, 1) == 0) || fail("set", name);
}

/* Set a list such as PYTHONPATH or LD_PRELOAD from two parts, of which one may be NULL or empty. */
static bool set_list(const char *name, const char *front, const char *back)
{
    char *list;
    if (!front || !*front)
        return set_variable(name, back);
    if (!back || !*back)
        return set_variable(name, front);
    if (asprintf(&list, "%s:%s", front, back) < 0)
        return fail("set", name);
    bool done = set_variable(name, list);
    free(list);
    return done;
}

static bool prepare_python(const char *scratch)
{
    char folder[PATH_MAX], path[PATH_MAX];
    if (!join(folder, scratch, "python") || !join(path, folder, "sitecustomize.py"))
        return false;
    FILE *file = mkdir(folder, 0700) == 0 ? fopen(path, "we") : NULL;
    if (!file)
        return fail("create", path);
    bool written = fputs(sitecustomize, file) >= 0;
    if (fclose(file) != 0 || !written)
        return fail("write", path);
    return set_list("PYTHONPATH", folder, getenv("PYTHONPATH"));
}

/* It lies beside this code in a build folder and in the Python package, and in libexec after `make install`. */
static bool find_preload(char path[PATH_MAX])
{
    static const char *const places[] = {PRELOAD_NAME, "../libexec/ringdump/" PRELOAD_NAME, NULL};
    char folder[PATH_MAX], candidate[PATH_MAX];
    Dl_info info;
    struct link_map *code;
    if (!dladdr1(sitecustomize, &info, (void **)&code, RTLD_DL_LINKMAP) ||
        !realpath(*code->l_name ? code->l_name : "/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    for (const char *const *place = places; *place; place++)
        if (join(candidate, folder, *place) && realpath(candidate, path))
            return true;
    return false;
}

/* Returns NULL, or why no ggml program can be dumped. That is no error yet, since the command may not be one. */
static const char *prepare_ggml(const char *scratch)
{
    static const char separators[] = " :"; /* LD_PRELOAD has no way to quote them. */
    char library[PATH_MAX], alias[PATH_MAX];
    if (!find_preload(library))
        return PRELOAD_NAME " is not installed with this command";
    const char *entry = library;
    if (strpbrk(library, separators)) {
        if (strpbrk(scratch, separators) || !join(alias, scratch, PRELOAD_NAME) || symlink(library, alias) != 0)
            return "LD_PRELOAD cannot hold a space or a colon, so ringdump or TMPDIR needs a path without them";
        entry = alias;
    }
    /* A program that is built with AddressSanitizer would refuse to start after any preloaded library. */
    bool done = set_list("ASAN_OPTIONS", "verify_asan_link_order=0", getenv("ASAN_OPTIONS")) &&
                set_list("LD_PRELOAD", getenv("LD_PRELOAD"), entry);
    return done ? NULL : "LD_PRELOAD could not be set";
}

static bool is_adapter_argument(const char *name)
{
    for (const char *const *argument = adapter_arguments; *argument; argument++)
        if (strcmp(*argument, name) == 0)
            return true;
    return false;
}

/* A mistake should show now, and not once the job has loaded its model. */
static bool check_settings(json_t *settings)
{
    struct rd_config *config = NULL;
    struct rd_error err;
    const char *name;
    json_t *value;
    int rc = rd_config_create(&config, &err);
    if (rc == 0 && get_text(settings, "config"))
        rc = rd_config_load(config, get_text(settings, "config"), &err);
    json_object_foreach (settings, name, value) {
        if (rc == 0 && !is_adapter_argument(name))
            rc = rd_config_set(config, name, json_string_value(value), &err);
    }
    rd_config_destroy(config);
    if (rc < 0)
        print_error(err.message);
    return rc == 0;
}

static bool describe_task(const struct arguments *args, const char *opened)
{
    char path[PATH_MAX];
    const char *config = get_text(args->settings, "config");
    if (config && !make_absolute(path, config))
        return false;
    if (config)
        json_object_set_new(args->settings, "config", json_string_nocheck(path));
    char *options = json_dumps(args->settings, 0);
    bool done = set_variable("RINGDUMP_RUN_OPTIONS", options);
    free(options);
    if (!done || !make_absolute(path, args->output) || !set_variable("RINGDUMP_RUN_PATH", path))
        return false;
    return mkdir(opened, 0700) == 0 ? set_variable("RINGDUMP_RUN_OPENED", opened) : fail("create", opened);
}

/* Print a word so that a shell reads it back whole. */
static void print_quoted(FILE *out, const char *word)
{
    bool plain = !word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./")];
    fputs(plain ? "" : "'", out);
    for (;;) {
        size_t length = strcspn(word, "'");
        char part[PATH_MAX];
        snprintf(part, sizeof(part), "%.*s", (int)length, word);
        print_text(out, part);
        if (!word[length])
            break;
        fputs("'\\''", out);
        word += length + 1;
    }
    fputs(plain ? "" : "'", out);
}

static void say_what_run_holds(const char *path, json_t *runs)
{
    struct rd_run *run;
    struct rd_error err;
    if (rd_run_open(&run, path, &err) < 0) {
        print_error(err.message);
        return;
    }
    const struct rd_status *s = rd_run_status(run);
    json_array_append_new(runs, json_pack("{so sI sb}", "path", json_string(path), "records", (json_int_t)s->records,
                                          "complete", s->complete));
    print_gaps(stderr, s);
    fprintf(stderr, "ringdump: the run holds %" PRIu64 " record%s", s->records, s->records == 1 ? "" : "s");
    if (s->records)
        fprintf(stderr, " of steps %" PRId64 " to %" PRId64 ", on %u rank%s", s->first_step, s->last_step, s->ranks,
                s->ranks == 1 ? "" : "s");
    fputs(". Next: ringdump info ", stderr);
    print_quoted(stderr, path);
    fputc('\n', stderr);
    rd_run_close(run);
}

static void say_what_was_dumped(const struct arguments *args, const char *opened, const char *ggml_obstacle)
{
    struct dirent **entries = NULL;
    int count = scandir(opened, &entries, NULL, alphasort);
    json_t *runs = json_array();
    bool any = false;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        char path[PATH_MAX];
        if (*name != '.' && join(path, args->output, name)) {
            say_what_run_holds(strcmp(name, "run") == 0 ? args->output : path, runs);
            any = true;
        }
        free(entries[i]);
    }
    free((void *)entries);
    if (!any)
        print_error("`ringdump run` dumped nothing, because it attached to no model. It finds a torch.nn.Module with "
                    "parameters that Python calls as model(...), unless the script opens a dumper itself. It also "
                    "finds the graphs that a dynamically linked ggml computes with its scheduler");
    if (!any && ggml_obstacle)
        print_error(textf("no ggml program can be dumped: %s", ggml_obstacle).text);
    json_t *report = json_pack("{so}", "runs", runs);
    if (args->json && json_dumpf(report, stdout, 0) == 0)
        putchar('\n');
    json_decref(report);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

int cli_run(struct arguments *args)
{
    const char *temporary = getenv("TMPDIR");
    char folder[PATH_MAX], scratch[PATH_MAX], opened[PATH_MAX];
    if (!check_settings(args->settings) || !make_absolute(folder, temporary && *temporary ? temporary : "/tmp") ||
        !join(scratch, folder, "ringdump-run-XXXXXX"))
        return EXIT_TROUBLE;
    if (!mkdtemp(scratch)) {
        fail("create a folder in", folder);
        return EXIT_TROUBLE;
    }
    struct ending ending = {.status = EXIT_TROUBLE};
    const char *ggml_obstacle = prepare_ggml(scratch);
    if (join(opened, scratch, "opened") && describe_task(args, opened) && prepare_python(scratch))
        ending = launch(args->operands);
    if (ending.started)
        say_what_was_dumped(args, opened, ggml_obstacle);
    nftw(scratch, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return end_like(ending);
}
