/* `run`. It sets up an adapter for each runtime in the environment, launches the command, and says what was dumped.
 *
 * Every adapter learns its task from three variables:
 *   RINGDUMP_RUN_PATH     the run's absolute path
 *   RINGDUMP_RUN_OPTIONS  a JSON object of the checked settings, which can be the keywords of `attach`. A switch is
 *                         true or false, a list is an array, and a number with no unit is a number
 *   RINGDUMP_RUN_OPENED   a folder, in which it creates an empty file for each run that it opens. The file is named
 *                         "run" for the run itself, and otherwise as the subfolder of the run that it opened. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "cli.h"
#include "launch.h"

#define PRELOAD_NAME "ggml-preload.so"
#define PRELOAD_SEPARATORS " :" /* LD_PRELOAD has no way to quote them. */

RD_EMBED(rd_sitecustomize, "cli/sitecustomize.py");
extern const char rd_sitecustomize[];

struct task {
    const struct arguments *args;
    json_t *settings;
    bool writes;         /* With io=null, a dumper needs no folder. */
    char path[PATH_MAX]; /* The run's, absolute. */
};

static bool join(char path[PATH_MAX], const char *folder, const char *name)
{
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX || print_failure("use", folder);
}

/* The command may change its working folder. */
static bool make_absolute(char absolute[PATH_MAX], const char *path)
{
    char folder[PATH_MAX];
    if (*path == '/')
        return join(absolute, "", path + 1);
    return getcwd(folder, sizeof(folder)) ? join(absolute, folder, path) : print_failure("find", "the working folder");
}

static bool set_variable(const char *name, const char *value)
{
    return (value && setenv(name, value, 1) == 0) || print_failure("set", name);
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
        return print_failure("set", name);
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
        return print_failure("create", path);
    bool written = fputs(rd_sitecustomize, file) >= 0;
    if (fclose(file) != 0 || !written)
        return print_failure("write", path);
    return set_list("PYTHONPATH", folder, getenv("PYTHONPATH"));
}

/* It lies beside this code in a build folder and in the Python package, and in libexec after `make install`. */
static bool find_preload(char path[PATH_MAX])
{
    static const char *const places[] = {PRELOAD_NAME, "../libexec/ringdump/" PRELOAD_NAME, NULL};
    char folder[PATH_MAX], candidate[PATH_MAX];
    Dl_info info;
    struct link_map *code;
    if (!dladdr1(rd_sitecustomize, &info, (void **)&code, RTLD_DL_LINKMAP) ||
        !realpath(*code->l_name ? code->l_name : "/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    for (const char *const *place = places; *place; place++)
        if (join(candidate, folder, *place) && realpath(candidate, path))
            return true;
    return false;
}

/* Returns NULL, or why no ggml program can be dumped. That is no error, since the command may not be one. */
static const char *find_ggml_obstacle(const char *scratch, char library[PATH_MAX])
{
    if (!find_preload(library))
        return PRELOAD_NAME " is not installed with this command";
    if (strpbrk(library, PRELOAD_SEPARATORS) && strpbrk(scratch, PRELOAD_SEPARATORS))
        return "LD_PRELOAD cannot hold a space or a colon, so ringdump or TMPDIR needs a path without them";
    return NULL;
}

static bool prepare_ggml(const char *scratch)
{
    char library[PATH_MAX], alias[PATH_MAX];
    if (find_ggml_obstacle(scratch, library))
        return true;
    const char *entry = library;
    if (strpbrk(library, PRELOAD_SEPARATORS)) {
        if (!join(alias, scratch, PRELOAD_NAME))
            return false;
        if (symlink(library, alias) != 0)
            return print_failure("create", alias);
        entry = alias;
    }
    /* A program that is built with AddressSanitizer would refuse to start after any preloaded library. */
    return set_list("ASAN_OPTIONS", "verify_asan_link_order=0", getenv("ASAN_OPTIONS")) &&
           set_list("LD_PRELOAD", getenv("LD_PRELOAD"), entry);
}

static bool make_configs_absolute(json_t *settings)
{
    char path[PATH_MAX];
    const char *variable = getenv("RINGDUMP_CONFIG");
    if (variable && *variable && !(make_absolute(path, variable) && set_variable("RINGDUMP_CONFIG", path)))
        return false;
    const char *config = get_text(settings, "config");
    if (!config)
        return true;
    if (!make_absolute(path, config))
        return false;
    errno = EILSEQ; /* JSON holds only UTF-8. */
    return json_object_set_new(settings, "config", json_string(path)) == 0 || print_failure("pass on the path", path);
}

static bool describe_task(const struct task *task, const char *scratch)
{
    char opened[PATH_MAX];
    if (!make_configs_absolute(task->settings) || !join(opened, scratch, "opened"))
        return false;
    if (mkdir(opened, 0700) != 0)
        return print_failure("create", opened);
    char *options = json_dumps(task->settings, 0);
    bool done = set_variable("RINGDUMP_RUN_OPTIONS", options);
    free(options);
    return done && set_variable("RINGDUMP_RUN_PATH", task->path) && set_variable("RINGDUMP_RUN_OPENED", opened);
}

/* Try to make a folder where the run will make its first. The run's own folder is left to the job: it may dump nothing,
 * and the launchers of other nodes may be using that folder already. */
static bool check_output(const char *path)
{
    char existing[PATH_MAX], trial[PATH_MAX];
    if (!join(existing, path, "model-N/rank-NNNNNNN/NNNNNN.safetensors")) /* The run's files need room in a path too. */
        return false;
    existing[strlen(path)] = '\0';
    struct stat status;
    while (*existing && lstat(existing, &status) != 0) {
        char *name = strrchr(existing, '/');
        if (strlen(name + 1) > NAME_MAX)
            errno = ENAMETOOLONG;
        if (errno != ENOENT)
            return print_failure("write a run to", path);
        *name = '\0';
    }
    if (!join(trial, existing, ".ringdump-XXXXXX"))
        return false;
    if (!mkdtemp(trial))
        return print_failure("write a run to", path);
    rmdir(trial);
    return true;
}

/* The output is checked here, in the keeper, so that a killed launcher leaves no trial folder. */
static bool prepare_job(const char *scratch, void *arg)
{
    const struct task *task = arg;
    if (task->writes && !check_output(task->path))
        return false;
    return describe_task(task, scratch) && prepare_ggml(scratch) && prepare_python(scratch);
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

static void say_what_was_dumped(const char *scratch, void *task)
{
    const struct arguments *args = ((const struct task *)task)->args;
    char opened[PATH_MAX], library[PATH_MAX];
    if (!join(opened, scratch, "opened"))
        return;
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
    const char *ggml_obstacle = any ? NULL : find_ggml_obstacle(scratch, library);
    if (ggml_obstacle)
        print_error(textf("no ggml program can be dumped: %s", ggml_obstacle).text);
    json_t *report = json_pack("{so}", "runs", runs);
    if (args->json && json_dumpf(report, stdout, 0) == 0)
        putchar('\n');
    json_decref(report);
}

int cli_run(struct arguments *args)
{
    if (!*args->output)
        return print_error("the run's path is empty");
    struct task task = {.args = args};
    task.settings = read_settings(args->settings, &task.writes);
    const char *variable = getenv("TMPDIR");
    char temporary[PATH_MAX];
    bool ready = task.settings && make_absolute(task.path, args->output) &&
                 make_absolute(temporary, variable && *variable ? variable : "/tmp");
    struct job job = {
        .command = args->operands,
        .temporary = temporary,
        .prepare = prepare_job,
        .conclude = say_what_was_dumped,
        .arg = &task,
    };
    int status = ready ? launch(&job) : EXIT_TROUBLE;
    json_decref(task.settings);
    return status;
}
