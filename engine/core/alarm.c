/* Telling the writer of a trigger or an exception, and hearing from it of a value that is to raise. Any thread. */
#include <stdlib.h>
#include <string.h>

#include "core/dumper.h"

uint32_t rd_armed(struct rd_dumper *d)
{
    return rd_dumper_check(d, NULL) < 0 ? 0 : rd_relaxed_load(&d->armed);
}

bool rd_alarm_count_trigger(struct rd_dumper *d)
{
    for (uint64_t used = rd_relaxed_load(&d->triggers); used < rd_relaxed_load(&d->max_triggers);)
        if (atomic_compare_exchange_weak_explicit(&d->triggers, &used, used + 1, memory_order_relaxed,
                                                  memory_order_relaxed))
            return true;
    return false;
}

static struct rd_alarm *new_alarm(struct rd_dumper *d, enum rd_alarm_type type, struct rd_tap *tap, const char *cause)
{
    struct rd_alarm *alarm = calloc(1, sizeof(*alarm));
    if (alarm) {
        *alarm = (struct rd_alarm){.type = type, .tap = tap, .step = rd_relaxed_load(&d->step), .when_ns = rd_now_ns()};
        rd_error_set(&alarm->cause, 0, false, "%s", cause);
    }
    return alarm;
}

static void post(struct rd_dumper *d, struct rd_alarm *alarm)
{
    alarm->next = rd_relaxed_load(&d->alarms);
    while (!atomic_compare_exchange_weak_explicit(&d->alarms, &alarm->next, alarm, memory_order_release,
                                                  memory_order_relaxed)) /* ALARM: pairs with the writer's exchange. */
        continue;
    rd_wake_writer(d);
}

void rd_alarms_free(struct rd_alarm *alarm)
{
    for (struct rd_alarm *next; alarm; alarm = next) {
        next = alarm->next;
        free(alarm->stack);
        free(alarm);
    }
}

int rd_trigger(struct rd_dumper *d, const char *cause, struct rd_error *err)
{
    int rc = rd_dumper_check(d, err);
    if (rc < 0 || !cause)
        return rc < 0 ? rc : rd_fail_null(err, "cause");
    struct rd_alarm *alarm = new_alarm(d, RD_ALARM_TRIGGER, NULL, cause);
    if (!alarm)
        return rd_fail_memory(err);
    if ((rc = rd_alarm_count_trigger(d)))
        post(d, alarm);
    else
        free(alarm);
    return rc;
}

int rd_exception(struct rd_tap *tap, const char *message, const char *stack, struct rd_error *err)
{
    int rc = tap && message ? rd_dumper_check(tap->dumper, err) : rd_fail_null(err, tap ? "message" : "tap");
    if (rc < 0)
        return rc;
    struct rd_alarm *alarm = new_alarm(tap->dumper, RD_ALARM_OP, tap, message);
    if (!alarm || (stack && !(alarm->stack = strdup(stack)))) {
        free(alarm);
        return rd_fail_memory(err);
    }
    alarm->frame_count = stack ? 0 : rd_exceptions_stack(alarm->frames);
    post(tap->dumper, alarm);
    return 0;
}

void rd_alarm_device(struct rd_dumper *d, struct rd_tap *tap, const struct rd_facts *facts)
{
    if (atomic_exchange_explicit(&d->device_failed, true, memory_order_relaxed))
        return;
    struct rd_error failure = {-EIO, "its device failed"};
    rd_dumper_failure(d, &failure);
    rd_exceptions_add(&(struct rd_device_exception){.device_index = facts->device_index,
                                                    .stream_id = facts->stream_id,
                                                    .task_id = facts->task_id,
                                                    .code = (uint32_t)-failure.code},
                      true);
    struct rd_alarm *alarm = new_alarm(d, RD_ALARM_DEVICE, tap, failure.message);
    if (!alarm)
        return;
    alarm->step = facts->step;
    alarm->call = facts->call;
    alarm->frame_count = rd_exceptions_stack(alarm->frames);
    post(d, alarm);
}

int rd_alarm_raise(struct rd_dumper *d, struct rd_error *err)
{
    if (!rd_relaxed_load(&d->raise_pending))
        return 0;
    pthread_mutex_lock(&d->registry_lock); /* Against other callers. RAISE: pairs with the writer, both ways. */
    int rc = atomic_load_explicit(&d->raise_pending, memory_order_acquire) ? rd_fail_with(err, &d->raised) : 0;
    if (rc < 0)
        atomic_store_explicit(&d->raise_pending, false, memory_order_release);
    pthread_mutex_unlock(&d->registry_lock);
    return rc;
}

/* A writer that is stuck costs one timeout, as it does a dump; and the raise then comes at a later step. */
int rd_alarm_await(struct rd_dumper *d, struct rd_error *err)
{
    uint64_t patience_ns = rd_relaxed_load(&d->large_patience_ns);
    uint32_t drain = atomic_fetch_add_explicit(&d->drains_wanted, 1, memory_order_release) + 1; /* WANT */
    uint32_t done = rd_relaxed_load(&d->drains_done);
    int rc = rd_wait_for_count(d, &d->drains_done, drain,
                               rd_relaxed_load(&d->drain_stuck_at) == done ? 0 : rd_now_ns() + patience_ns);
    if (rc == -ETIMEDOUT)
        rd_relaxed_store(&d->drain_stuck_at, done);
    if (rc == -EINTR)
        return rd_fail(err, rc, "the wait for the statistics was interrupted");
    if (!rd_relaxed_load(&d->raise_pending))
        return 0;
    rc = rd_flush(d, (int64_t)(patience_ns / RD_MS), err);
    return rc == -ETIMEDOUT ? rd_alarm_raise(d, err) : rc;
}
