/* `run`. It launches the command with every adapter set up, and says what was dumped. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli.h"
#include "environment.h"
#include "launch.h"

struct task {
    const struct arguments *args;
    json_t *settings;
    bool writes;         /* With io=null, a dumper needs no folder. */
    char path[PATH_MAX]; /* The run's, absolute. */
};

/* The output is checked here, in the keeper, so that a killed launcher leaves no trial folder. */
static bool prepare_job(const char *scratch, void *arg)
{
    const struct task *task = arg;
    if (task->writes && !check_output(task->path))
        return false;
    return describe_task(scratch, task->path, task->settings, NULL) && prepare_ggml(scratch) && prepare_python(scratch);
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
    print_line(stderr, ". Next: ringdump info %s", rd_quote_operand(path).text);
    rd_run_close(run);
}

/* The folders that the job's processes have claimed, as the keys of an object. The run itself comes last. */
static json_t *list_claimed(const char *opened)
{
    struct dirent **entries = NULL;
    int count = scandir(opened, &entries, NULL, versionsort);
    json_t *folders = json_object();
    for (int i = 0; i < count; i++) {
        char *name = entries[i]->d_name;
        name[strcspn(name, ".")] = '\0';
        if (*name)
            json_object_set_new_nocheck(folders, name, json_true());
        free(entries[i]);
    }
    free((void *)entries);
    return folders;
}

static void say_what_was_dumped(const char *scratch, int wait_status, void *task)
{
    const struct arguments *args = ((const struct task *)task)->args;
    char opened[PATH_MAX], library[PATH_MAX];
    if (!join(opened, scratch, OPENED_FOLDER))
        return;
    json_t *runs = json_array(), *folders = list_claimed(opened);
    for (void *at = json_object_iter(folders); at; at = json_object_iter_next(folders, at)) {
        const char *name = json_object_iter_key(at);
        char path[PATH_MAX];
        if (join(path, args->output, name))
            say_what_run_holds(strcmp(name, "run") == 0 ? args->output : path, runs);
    }
    bool any = json_object_size(folders) > 0;
    json_decref(folders);
    if (!any)
        print_error(
            "`ringdump run` dumped nothing, because it attached to no model. It finds a torch.nn.Module with "
            "parameters that Python calls from outside any compiled function, unless the script opens a "
            "dumper itself. It also finds the graphs that a dynamically linked ggml computes with its scheduler");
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
    char temporary[PATH_MAX];
    bool ready = task.settings && make_absolute(task.path, args->output) && find_temporary(temporary);
    struct job job = {
        .command = args->operands,
        .temporary = temporary,
        .prepare = prepare_job,
        .conclude = say_what_was_dumped,
        .arg = &task,
    };
    int status = ready ? end_like(launch(&job)) : EXIT_TROUBLE;
    json_decref(task.settings);
    return status;
}
