/* The calls by which a program tells of a failure: triggers, and exceptions. Any thread. */
#include <string.h>

#include "base/sized.h"
#include "dumper/dumper.h"

uint32_t rd_armed(struct rd_dumper *dumper)
{
    return rd_dumper_check(dumper, NULL) < 0 ? 0 : rd_relaxed_load(&dumper->selection.armed);
}

int rd_trigger(struct rd_dumper *dumper, const char *cause, struct rd_error *err)
{
    int rc = rd_dumper_check_open(dumper, err);
    if (rc < 0)
        return rc;
    if (!cause)
        return rd_fail_null(err, "cause");
    if (rd_relaxed_load(
            &dumper->selection.silenced)) /* A global dumper that is disabled keeps its triggers for later. */
        return 0;
    struct rd_channel *channel = &dumper->channel;
    struct rd_alarm *alarm = rd_alarm_new(RD_ALARM_TRIGGER, NULL, rd_relaxed_load(&channel->step), cause);
    if (!alarm)
        return rd_fail_memory(err);
    if (!rd_alarms_count_trigger(&channel->alarms, rd_relaxed_load(&dumper->selection.max_triggers))) {
        rd_alarm_free(alarm);
        return 0;
    }
    if (rd_channel_post_alarm(channel, alarm) == 0)
        return 1;
    rd_relaxed_add(&channel->alarms.triggers_fired, -1);
    return rd_fail_closed(err);
}

int rd_exception(struct rd_tap *tap, const char *message, const char *stack, struct rd_error *err)
{
    if (!tap || !message)
        return rd_fail_null(err, tap ? "message" : "tap");
    struct rd_channel *channel = tap->selection->channel;
    int rc = rd_channel_check_open(channel, err);
    if (rc < 0)
        return rc;
    struct rd_alarm *alarm = rd_alarm_new(RD_ALARM_OP, tap, rd_relaxed_load(&channel->step), message);
    if (alarm && stack)
        alarm->stack_text = strdup(stack);
    if (!alarm || (stack && !alarm->stack_text)) {
        rd_alarm_free(alarm);
        return rd_fail_memory(err);
    }
    if (!stack)
        rd_stack_take(&alarm->stack);
    return rd_channel_post_alarm(channel, alarm) < 0 ? rd_fail_closed(err) : 0;
}

int rd_global_exception_add(const struct rd_device_exception *given, struct rd_error *err)
{
    struct rd_device_exception exception;
    int rc = rd_sized_read(&exception, given, "exception", err);
    if (rc == 0)
        rd_exceptions_add(&exception, false);
    return rc;
}

int rd_global_exception_get(uint64_t number, struct rd_device_exception *exception, struct rd_error *err)
{
    struct rd_listed_exception listed;
    int found = rd_exceptions_get(number, &listed);
    if (found <= 0)
        listed.exception = (struct rd_device_exception){};
    int rc = rd_sized_write(exception, &listed.exception, "exception", err);
    if (rc < 0)
        return rc;
    return found < 0 ? rd_fail(err, found, "exception %" PRIu64 " is no longer kept", number) : found;
}
