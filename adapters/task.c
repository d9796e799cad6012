#include "task.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* These two guard no other memory, so every access is relaxed. */
static atomic_bool stopped;
static _Atomic pid_t owner; /* The process that began the first step, or 0. */

/* A thread holds the lock throughout its step. It guards all that follows. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct rd_dumper *dumper;
static json_t *options;
static int64_t next_step;
static int nested_steps;

static void warn(const char *message, void *arg)
{
    fprintf(stderr, "ringdump: %s\n", message);
}

bool rd_task_is_active(void)
{
    return !atomic_load_explicit(&stopped, memory_order_relaxed) && getenv("RINGDUMP_RUN_PATH");
}

static bool is_forked_child(void)
{
    pid_t id = atomic_load_explicit(&owner, memory_order_relaxed);
    return id != 0 && id != getpid();
}

/* An open run must not pass for a whole one. */
static void record_stop(void)
{
    struct rd_tap_info info = {.size = sizeof(info), .name = "the rest of the run", .flags = RD_TAP_ALWAYS};
    struct rd_tap *tap;
    pthread_mutex_lock(&lock);
    if (dumper && rd_tap_get(dumper, &info, &tap, NULL) == 0)
        rd_skip(tap, "dumping stopped here after a failure, and the program went on", NULL);
    pthread_mutex_unlock(&lock);
}

void rd_task_stop(const char *reason)
{
    if (atomic_exchange_explicit(&stopped, true, memory_order_relaxed))
        return;
    fprintf(stderr, "ringdump: %s goes on without a dump: %s\n", program_invocation_short_name, reason);
    if (!is_forked_child())
        record_stop();
}

static void close_run(void)
{
    if (is_forked_child())
        return;
    struct rd_error err;
    atomic_store_explicit(&stopped, true, memory_order_relaxed);
    pthread_mutex_lock(&lock);
    if (rd_close(dumper, -1, &err) < 0)
        warn(err.message, NULL);
    dumper = NULL;
    pthread_mutex_unlock(&lock);
}

static const char *option_text(const char *name)
{
    return json_string_value(json_object_get(options, name));
}

/* The engine's options, as the text of a config. Returns NULL if memory runs out. */
static char *engine_options(void)
{
    static const char *const adapter_arguments[] = {"capture",    "operators", "padding", "dtype",
                                                    "model_name", "config",    NULL};
    json_t *document = json_pack("{so}", "ringdump", json_copy(options));
    for (const char *const *name = adapter_arguments; *name; name++)
        json_object_del(json_object_get(document, "ringdump"), *name);
    json_object_set_new(json_object_get(document, "ringdump"), "producer", json_string("ggml"));
    char *text = json_dumps(document, 0);
    json_decref(document);
    return text;
}

static int configure(struct rd_config *config, struct rd_error *err)
{
    int rc = option_text("config") ? rd_config_load(config, option_text("config"), err) : 0;
    if (rc < 0)
        return rc;
    char *text = engine_options();
    if (!text) {
        snprintf(err->message, sizeof(err->message), "out of memory");
        return -ENOMEM;
    }
    rc = rd_config_parse(config, text, strlen(text), err);
    free(text);
    return rc;
}

/* Open a dumper with the task's options. One that does not write makes no folder, and keeps its warnings. */
static int open_dumper(struct rd_dumper **opened, const char *path, bool writes, struct rd_error *err)
{
    struct rd_config *config = NULL;
    int rc = rd_config_create(&config, err);
    if (rc == 0)
        rc = configure(config, err);
    if (rc == 0)
        rc = writes ? rd_config_on_warning(config, warn, NULL, err) : rd_config_set(config, "io", "null", err);
    if (rc == 0)
        rc = rd_open(opened, path, config, err);
    rd_config_destroy(config);
    return rc;
}

/* The engine alone knows how options and launchers decide the rank. */
static int find_rank(const char *run, uint32_t *rank, struct rd_error *err)
{
    struct rd_dumper *trial = NULL;
    struct rd_counters counters = {.size = sizeof(counters)};
    int rc = open_dumper(&trial, run, false, err);
    if (rc == 0)
        rc = rd_counters_get(trial, &counters, err);
    rd_close(trial, -1, NULL);
    *rank = counters.rank;
    return rc;
}

/* Claim this process's part of the job, as cli/environment.h describes. Returns its number, which is 1 for the run. */
static long claim_part(const char *opened, const char *run, uint32_t rank, char claim[PATH_MAX])
{
    for (long number = 1;; number++) {
        if (number == 1)
            snprintf(claim, PATH_MAX, "%s/run.%u", opened, rank);
        else
            snprintf(claim, PATH_MAX, "%s/process-%ld.%u", opened, number, rank);
        int file = open(claim, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (file >= 0) {
            close(file);
            return number;
        }
        if (errno != EEXIST) /* This process has outlived the launcher. It must still replace no other's steps. */
            return access(run, F_OK) == 0 ? getpid() : 1;
    }
}

static int open_part(const char *opened, const char *run, struct rd_error *err)
{
    uint32_t rank;
    int rc = find_rank(run, &rank, err);
    if (rc < 0)
        return rc;
    char claim[PATH_MAX], part[PATH_MAX];
    long number = claim_part(opened, run, rank, claim);
    snprintf(part, sizeof(part), "%s/process-%ld", run, number);
    rc = open_dumper(&dumper, number == 1 ? run : part, true, err);
    if (rc < 0)
        unlink(claim);
    return rc;
}

static void open_run(void)
{
    const char *text = getenv("RINGDUMP_RUN_OPTIONS");
    const char *opened = getenv("RINGDUMP_RUN_OPENED");
    const char *run = getenv("RINGDUMP_RUN_PATH");
    options = text ? json_loads(text, 0, NULL) : NULL;
    if (!options || !opened || !run) {
        rd_task_stop("its launcher did not pass on the RINGDUMP_RUN_ variables");
        return;
    }
    struct rd_error err;
    if (open_part(opened, run, &err) < 0) {
        rd_task_stop(err.message);
        return;
    }
    if (atexit(close_run) != 0)
        rd_task_stop("the run could not be closed at exit");
}

static void advance_step(void)
{
    struct rd_error err;
    if (!dumper)
        open_run();
    if (dumper && rd_step(dumper, next_step++, &err) < 0)
        rd_task_stop(err.message);
}

bool rd_task_begin_step(void)
{
    if (is_forked_child())
        rd_task_stop("it was forked from the process that writes the run");
    if (!rd_task_is_active())
        return false;
    atomic_store_explicit(&owner, getpid(), memory_order_relaxed);
    pthread_mutex_lock(&lock);
    if (nested_steps++ == 0 && rd_task_is_active())
        advance_step();
    if (rd_task_is_active())
        return true;
    rd_task_end_step();
    return false;
}

void rd_task_end_step(void)
{
    nested_steps--;
    pthread_mutex_unlock(&lock);
}

struct rd_tap *rd_task_selected_tap(struct rd_tap_info info)
{
    struct rd_tap *tap;
    struct rd_error err;
    info.model = option_text("model_name") ? option_text("model_name") : "ggml";
    if (rd_tap_get(dumper, &info, &tap, &err) < 0) {
        rd_task_stop(err.message);
        return NULL;
    }
    return rd_tap_selected(tap) ? tap : NULL;
}

void rd_task_dump(struct rd_tap *tap, struct rd_tensor tensor, const char *attributes)
{
    struct rd_error err;
    int rc = attributes ? rd_attributes_get(dumper, attributes, &tensor.attributes, &err) : 0;
    if (rc == 0)
        rc = rd_dump(tap, &tensor, &err);
    if (rc == -EINVAL)
        rd_task_skip(tap, err.message);
    else if (rc < 0 && rc != -EAGAIN) /* The run itself records a drop. */
        rd_task_stop(err.message);
}

void rd_task_skip(struct rd_tap *tap, const char *reason)
{
    struct rd_error err;
    if (rd_skip(tap, reason, &err) < 0)
        rd_task_stop(err.message);
}
