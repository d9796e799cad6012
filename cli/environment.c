#include "environment.h"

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

#define PRELOAD_NAME "ggml-preload.so"
#define PRELOAD_SEPARATORS " :" /* LD_PRELOAD has no way to quote them. */

static const char sitecustomize[] = {
#embed "sitecustomize.py" suffix(, )
    0};

bool join(char path[PATH_MAX], const char *folder, const char *name)
{
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX || print_failure("use", folder);
}

bool make_absolute(char absolute[PATH_MAX], const char *path)
{
    char folder[PATH_MAX];
    if (*path == '/')
        return join(absolute, "", path + 1);
    return getcwd(folder, sizeof(folder)) ? join(absolute, folder, path) : print_failure("find", "the working folder");
}

bool find_temporary(char absolute[PATH_MAX])
{
    const char *variable = getenv("TMPDIR");
    return make_absolute(absolute, variable && *variable ? variable : "/tmp");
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

bool prepare_python(const char *scratch)
{
    char folder[PATH_MAX], path[PATH_MAX];
    if (!join(folder, scratch, "python") || !join(path, folder, "sitecustomize.py"))
        return false;
    FILE *file = mkdir(folder, 0700) == 0 ? fopen(path, "we") : NULL;
    if (!file)
        return print_failure("create", path);
    bool written = fputs(sitecustomize, file) >= 0;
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
    if (!dladdr1(sitecustomize, &info, (void **)&code, RTLD_DL_LINKMAP) ||
        !realpath(*code->l_name ? code->l_name : "/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    for (const char *const *place = places; *place; place++)
        if (join(candidate, folder, *place) && realpath(candidate, path))
            return true;
    return false;
}

const char *find_ggml_obstacle(const char *scratch, char library[PATH_MAX])
{
    if (!find_preload(library))
        return PRELOAD_NAME " is not installed with this command";
    if (strpbrk(library, PRELOAD_SEPARATORS) && strpbrk(scratch, PRELOAD_SEPARATORS))
        return "LD_PRELOAD cannot hold a space or a colon, so ringdump or TMPDIR needs a path without them";
    return NULL;
}

bool prepare_ggml(const char *scratch)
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

static bool set_json(const char *name, json_t *value)
{
    char *text = json_dumps(value, 0);
    bool done = set_variable(name, text);
    free(text);
    return done;
}

bool describe_task(const char *scratch, const char *run, json_t *settings, json_t *replay)
{
    char opened[PATH_MAX];
    if (!make_configs_absolute(settings) || !join(opened, scratch, OPENED_FOLDER))
        return false;
    if (mkdir(opened, 0700) != 0)
        return print_failure("create", opened);
    unsetenv("RINGDUMP_RUN_REPLAY");
    return set_json("RINGDUMP_RUN_OPTIONS", settings) && (!replay || set_json("RINGDUMP_RUN_REPLAY", replay)) &&
           set_variable("RINGDUMP_RUN_PATH", run) && set_variable("RINGDUMP_RUN_OPENED", opened);
}

/* Try to make a folder where the run will make its first. The run's own folder is left to the job: it may dump nothing,
 * and the launchers of other nodes may be using that folder already. */
bool check_output(const char *path)
{
    char existing[PATH_MAX], trial[PATH_MAX];
    if (!join(existing, path,
              "process-NNNNNNN/rank-NNNNNNN/NNNNNN.safetensors")) /* The run's files need room in a path too. */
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
