/* `export`. The library writes tensors. Statistics are written through other projects' Python libraries. */
#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "environment.h"

/* With -c, Python would import from the working folder first. */
#define WITHOUT_WORKING_FOLDER "import sys; sys.path[:] = filter(None, sys.path); "
#define HAS_PACKAGE WITHOUT_WORKING_FOLDER "from importlib.util import find_spec; sys.exit(not find_spec('ringdump'))"
#define RUN_COMMAND WITHOUT_WORKING_FOLDER "from ringdump.__main__ import main; sys.exit(main())"

struct format {
    const char *name;
    bool needs_python, can_follow;
};

static const struct format formats[] = {
    {.name = "npy"},
    {.name = "safetensors"},
    {.name = "ascend"},
    {.name = "parquet", .needs_python = true},
    {.name = "tensorboard", .needs_python = true, .can_follow = true},
    {.name = "wandb", .needs_python = true, .can_follow = true},
    {.name = NULL},
};

static bool has_package(char *python)
{
    char *argv[] = {python, "-c", HAS_PACKAGE, NULL};
    pid_t child;
    int status;
    return posix_spawnp(&child, python, NULL, NULL, argv, environ) == 0 && waitpid(child, &status, 0) == child &&
           status == 0;
}

/* The first of these that has the package: the Python on the PATH, and those that lie with this program. */
static bool find_python(char python[PATH_MAX])
{
    static const char *const beside[] = {"python3", "venv/bin/python3", NULL};
    snprintf(python, PATH_MAX, "python3");
    if (has_package(python))
        return true;
    char folder[PATH_MAX];
    if (!realpath("/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    for (const char *const *place = beside; *place; place++)
        if (join(python, folder, *place) && has_package(python))
            return true;
    return false;
}

/* Become the Python package's command, with the same arguments. It returns only on failure. */
static int hand_over(const struct arguments *args)
{
    char python[PATH_MAX];
    if (!find_python(python))
        return print_error(textf("--format %s needs the Python package ringdump, and found no python3 that has it: "
                                 "install it with pip, and put that python3 on the PATH",
                                 args->format)
                               .text);
    size_t count = 0;
    while (args->words[count])
        count++;
    char **argv = (char **)calloc(count + 4, sizeof(*argv));
    if (!argv)
        return print_error("out of memory");
    argv[0] = python;
    argv[1] = "-c";
    argv[2] = RUN_COMMAND;
    memcpy((void *)(argv + 3), (const void *)args->words, count * sizeof(*argv));
    execvp(python, argv);
    print_failure("run", python);
    free((void *)argv);
    return EXIT_TROUBLE;
}

static int status_of(const char *json)
{
    json_t *answer = json_loads(json, 0, NULL);
    const char *verdict = get_text(answer, "verdict");
    int status = EXIT_INCOMPLETE;
    if (verdict && strcmp(verdict, "clean") == 0)
        status = EXIT_CLEAN;
    else if (verdict && strcmp(verdict, "damaged") == 0)
        status = EXIT_FOUND;
    json_decref(answer);
    return status;
}

static int export_statistics(const struct arguments *args)
{
    if (!args->export_statistics)
        return hand_over(args);
    if (args->follow && access(args->operands[0], F_OK) < 0 && errno == ENOENT)
        print_line(stderr, "Waiting for the job to make %s.", args->operands[0]);
    char *json = NULL;
    struct rd_error err;
    int rc = args->export_statistics(args, &json, &err);
    return print_report(args, rc < 0 ? rc : status_of(json), json, &err, describe_summary);
}

int cli_export(struct arguments *args)
{
    const struct format *format = formats;
    while (format->name && strcasecmp(format->name, args->format) != 0)
        format++;
    if (!format->name)
        return print_error(textf("the format must be " EXPORT_FORMATS ", not \"%.200s\"", args->format).text);
    if (args->follow && !format->can_follow)
        return print_error("--follow is only for --format tensorboard or wandb");
    args->format = format->name;
    if (format->needs_python)
        return export_statistics(args);
    char *json;
    struct rd_error err;
    int rc = rd_export(args->operands[0], args->format, args->output, &args->filter, progress_begin("exporting"), &json,
                       &err);
    return print_report(args, rc, json, &err, describe_summary);
}
