#include "writer/exception_report.h"

#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>

static bool fits_alarm(const struct rd_held_record *record, const struct rd_alarm *alarm)
{
    const struct rd_record_fields *facts = &record->facts;
    if (alarm->type == RD_ALARM_OP)
        return record->op_number == alarm->tap->op_number && facts->step == alarm->step;
    const struct rd_device_exception *exception = &alarm->exception;
    bool same_device = facts->device == RD_DEVICE_HOST || facts->device_index == exception->device_index;
    return same_device && facts->stream_id == exception->stream_id && facts->task_id == exception->task_id;
}

bool rd_exception_find_launch(const struct rd_recorder *recorder, const struct rd_channel *channel,
                              struct rd_alarm *alarm, struct rd_launch *launch)
{
    const struct rd_held *held;
    TAILQ_FOREACH_REVERSE (held, &recorder->held, rd_held_list, by_age) {
        const struct rd_held_record *record = &held->record;
        if (channel->start_ns + record->facts.time_ns <= alarm->when_ns && fits_alarm(record, alarm)) {
            *launch = rd_launch_of(record);
            alarm->tap = record->tap;
            alarm->step = record->facts.step;
            return true;
        }
    }
    return false;
}

static void describe_tensor(FILE *out, const struct rd_held *held)
{
    const struct rd_tap_entry *tap = &held->record.tap->entry;
    const struct rd_record_fields *facts = &held->record.facts;
    fprintf(out, "%s %u: %s [", rd_kind_name(tap->kind), tap->index, rd_dtype_name(facts->dtype));
    for (uint32_t i = 0; i < facts->ndim; i++)
        fprintf(out, "%s%" PRId64, i ? ", " : "", held->shape[i]);
    fputc(']', out);
    if (held->record.attributes.text)
        fprintf(out, " %s", held->record.attributes.text);
    fputc('\n', out);
}

static void describe_launch(FILE *out, const struct rd_recorder *recorder, const struct rd_tap *tap,
                            struct rd_launch launch)
{
    fprintf(out, "op %s of type %s\n", tap->entry.name, tap->entry.op_type);
    const struct rd_held *held = rd_recorder_oldest_of_launch(recorder, tap->op_number, launch);
    for (; held; held = rd_held_next_of_launch(held))
        describe_tensor(out, held);
}

static void describe_stack(FILE *out, const struct rd_alarm *alarm)
{
    fprintf(out, "host call stack:\n%s", alarm->stack_text ? alarm->stack_text : "");
    const struct rd_stack *stack = &alarm->stack;
    char **symbols = stack->frame_count ? backtrace_symbols(stack->frames, stack->frame_count) : NULL;
    if (!symbols)
        return;
    for (int i = 0; i < stack->frame_count; i++)
        fprintf(out, "  %s\n", symbols[i]);
    free((void *)symbols);
}

char *rd_exception_detail(const struct rd_recorder *recorder, const struct rd_alarm *alarm,
                          const struct rd_launch *launch, const struct rd_rules *rules)
{
    /* Without an exception scene, the event has all that is at hand. */
    bool has_scene = rules->armed & RD_ARMED_EXCEPTION;
    bool wants_tensors = !has_scene || rules->scene >= RD_SCENE_NORM;
    bool wants_stack = rules->scene == RD_SCENE_DETAIL || (!has_scene && alarm->stack_text);

    char *detail = NULL;
    size_t nbytes;
    FILE *out = open_memstream(&detail, &nbytes);
    if (!out)
        return NULL;
    if (launch && wants_tensors)
        describe_launch(out, recorder, alarm->tap, *launch);
    if (wants_stack)
        describe_stack(out, alarm);
    fclose(out);
    return detail;
}
