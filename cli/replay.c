/* `replay`. It launches the job's own command, whose adapter replays the saved step once the model is built. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "cli.h"
#include "environment.h"
#include "launch.h"

#define ANSWER_NAME "answer.json"

struct replay {
    const struct arguments *args;
    char path[PATH_MAX], output[PATH_MAX]; /* Both are absolute. The second is empty for the default. */
    int status;
};

/* The saved steps */

struct search {
    const struct rd_filter *filter;
    bool has_trigger, is_found;
    int64_t other_step, other_rank; /* The last that is saved and not wanted, or -1. */
};

static int look_at_event(const char *json, void *arg)
{
    struct search *search = arg;
    const struct rd_filter *filter = search->filter;
    json_t *event = json_loads(json, 0, NULL);
    int64_t step = rd_saved_step_of(event), rank = rd_json_int(event, "rank");
    search->has_trigger |= event && strcmp(get_text(event, "event"), "trigger") == 0;
    json_decref(event);
    if (step < 0)
        return 0;
    search->is_found = (!(filter->flags & RD_FILTER_STEPS) || step == filter->first_step) &&
                       (!(filter->flags & RD_FILTER_RANK) || rank == filter->rank);
    search->other_step = step;
    search->other_rank = rank;
    return search->is_found;
}

static bool has_saved_step(const struct arguments *args)
{
    struct search search = {.filter = &args->filter, .other_step = -1};
    struct rd_run *run;
    struct rd_error err;
    int rc = rd_run_open(&run, args->operands[0], &err);
    if (rc == 0)
        rc = rd_run_events(run, NULL, look_at_event, &search, &err);
    rd_run_close(run);
    if (search.is_found)
        return true;
    struct rd_quoted path = rd_quote(args->operands[0]);
    if (rc == 0 && search.other_step >= 0)
        rd_format(&err, "%s has not saved that step. The last that it saved is step %" PRId64 " of rank %" PRId64,
                  path.text, search.other_step, search.other_rank);
    else if (rc == 0)
        rd_format(
            &err,
            "%s has no step saved for a replay: %s. The option replay=true saves the step of a trigger, such as a NaN",
            path.text, search.has_trigger ? "a trigger fired, but saved none" : "no trigger fired");
    print_error(err.message);
    return false;
}

/* The job */

static bool prepare_job(const char *scratch, void *arg)
{
    const struct replay *replay = arg;
    const struct rd_filter *filter = &replay->args->filter;
    char answer[PATH_MAX], usual_output[PATH_MAX];
    if (!join(answer, scratch, ANSWER_NAME) || !join(usual_output, replay->path, "replay") ||
        !check_output(*replay->output ? replay->output : usual_output))
        return false;
    if (replay->args->json && dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return print_failure("send the job's output to", "standard error");
    json_t *step = filter->flags & RD_FILTER_STEPS ? json_integer(filter->first_step) : NULL;
    json_t *rank = filter->flags & RD_FILTER_RANK ? json_integer(filter->rank) : NULL;
    json_t *task = json_pack("{so? so? ss? ss}", "step", step, "rank", rank, "output",
                             *replay->output ? replay->output : NULL, "answer", answer);
    json_t *settings = json_object();
    errno = EILSEQ; /* JSON holds only UTF-8. */
    bool is_ready = (task || print_failure("pass on the path", *replay->output ? replay->output : answer)) &&
                    describe_task(scratch, replay->path, settings, task) && prepare_python(scratch);
    json_decref(settings);
    json_decref(task);
    return is_ready;
}

static int say_no_answer(int wait_status)
{
    struct text ending = WIFSIGNALED(wait_status) ? textf("was killed by signal %d", WTERMSIG(wait_status))
                                                  : textf("exited with %d", WEXITSTATUS(wait_status));
    return print_error(textf("the command %s, and replayed nothing. It must get as far as calling the model, in a "
                             "Python that has the ringdump package",
                             ending.text)
                           .text);
}

static int status_of(json_t *answer)
{
    const char *verdict = get_text(answer, "verdict");
    if (!strcmp(verdict, "nonfinite"))
        return EXIT_FOUND;
    bool is_clean = !strcmp(verdict, "finite") && json_is_true(json_object_get(answer, "reproduced"));
    return is_clean ? EXIT_CLEAN : EXIT_INCOMPLETE;
}

static int print_answer(const struct arguments *args, json_t *answer)
{
    if (get_text(answer, "error"))
        return print_error(get_text(answer, "error"));
    if (!get_text(answer, "verdict"))
        return print_error("the job's answer cannot be read: its Python may have another version of ringdump");
    char *json = json_dumps(answer, RD_JSON_FLAGS);
    return json ? print_report(args, status_of(answer), json, NULL, describe_nan) : print_error("out of memory");
}

static void conclude(const char *scratch, int wait_status, void *arg)
{
    struct replay *replay = arg;
    char path[PATH_MAX];
    if (!join(path, scratch, ANSWER_NAME))
        return;
    json_t *answer = json_load_file(path, 0, NULL);
    replay->status = access(path, F_OK) == 0 ? print_answer(replay->args, answer) : say_no_answer(wait_status);
    json_decref(answer);
}

static bool is_same_folder(const char *a, const char *b)
{
    struct stat x, y;
    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

int cli_replay(struct arguments *args)
{
    if (args->output && !*args->output)
        return print_error("the output's path is empty");
    if (args->output && is_same_folder(args->output, args->operands[0]))
        return print_error("a replay needs a folder of its own, and -o is the run itself");
    struct replay replay = {.args = args, .status = EXIT_TROUBLE};
    char temporary[PATH_MAX];
    if (!has_saved_step(args) || !make_absolute(replay.path, args->operands[0]) || !find_temporary(temporary) ||
        (args->output && !make_absolute(replay.output, args->output)))
        return EXIT_TROUBLE;
    struct job job = {
        .command = args->command,
        .temporary = temporary,
        .last_file = ANSWER_NAME,
        .prepare = prepare_job,
        .conclude = conclude,
        .arg = &replay,
    };
    int wait_status = launch(&job);
    bool was_interrupted = replay.status == EXIT_TROUBLE && WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGINT;
    return was_interrupted ? end_like(wait_status) : replay.status;
}
