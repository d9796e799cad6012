/* The process's list of device exceptions. Any thread. Adding allocates nothing; each writer polls the count. */
#include <execinfo.h>
#include <string.h>

#include "core/dumper.h"

#define KEPT 512 /* Of the first, and of the latest. */

struct entry {
    struct rd_device_exception exception;
    bool quiet;
    uint64_t when_ns;
    int frame_count;
    void *frames[RD_STACK_FRAMES];
};

_Atomic uint64_t rd_exception_count;
static _Atomic bool stacks_wanted;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry entries[2 * KEPT];

static struct entry *entry_of(uint64_t number)
{
    return &entries[number < KEPT ? number : KEPT + number % KEPT];
}

void rd_exceptions_want_stacks(void)
{
    void *frame;
    backtrace(&frame, 1); /* The first call loads the unwinder, which allocates. */
    rd_relaxed_store(&stacks_wanted, true);
}

int rd_exceptions_stack(void **frames)
{
    return rd_relaxed_load(&stacks_wanted) ? backtrace(frames, RD_STACK_FRAMES) : 0;
}

void rd_exceptions_add(const struct rd_device_exception *exception, bool quietly)
{
    struct entry entry = {*exception, quietly, rd_now_ns()};
    entry.frame_count = rd_exceptions_stack(entry.frames);
    pthread_mutex_lock(&lock);
    *entry_of(rd_relaxed_load(&rd_exception_count)) = entry;
    rd_relaxed_add(&rd_exception_count, 1);
    pthread_mutex_unlock(&lock);
}

static int get(uint64_t number, struct entry *entry)
{
    pthread_mutex_lock(&lock);
    uint64_t count = rd_relaxed_load(&rd_exception_count);
    *entry = *entry_of(number);
    pthread_mutex_unlock(&lock);
    return number >= count ? 0 : number < KEPT || count - number <= KEPT ? 1 : -ENOENT;
}

bool rd_exceptions_alarm(uint64_t number, struct rd_alarm *alarm)
{
    struct entry entry;
    if (get(number, &entry) <= 0 || entry.quiet)
        return false;
    const struct rd_device_exception *e = &entry.exception;
    *alarm = (struct rd_alarm){
        .type = RD_ALARM_TASK, .when_ns = entry.when_ns, .exception = *e, .frame_count = entry.frame_count};
    memcpy(alarm->frames, entry.frames, sizeof(entry.frames));
    rd_error_set(&alarm->cause, 0, false, "exception %u on device %u, stream %u, task %u, thread %u", e->code,
                 e->device_index, e->stream_id, e->task_id, e->thread_id);
    return true;
}

int rd_global_exception_add(const struct rd_device_exception *exception, struct rd_error *err)
{
    int rc = rd_check_struct(exception, sizeof(*exception), "exception", err);
    if (rc == 0)
        rd_exceptions_add(exception, false);
    return rc;
}

int rd_global_exception_get(uint64_t number, struct rd_device_exception *exception, struct rd_error *err)
{
    if (!exception || exception->size < sizeof(*exception))
        return rd_check_struct(exception, sizeof(*exception), "exception", err);
    struct entry entry;
    int rc = get(number, &entry);
    entry.exception.size = exception->size;
    if (rc > 0)
        *exception = entry.exception;
    return rc < 0 ? rd_fail(err, rc, "exception %" PRIu64 " is no longer kept", number) : rc;
}
