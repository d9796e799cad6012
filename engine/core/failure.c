/* The writer's answer to an exception: find the op in the recorder, save it, and say what the scene asks for. */
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/writer.h"

/* A stream that hangs would keep the records before an exception from ever landing. */
#define PATIENCE_NS RD_SECOND

static bool is_culprit(const struct rd_alarm *alarm, const struct rd_held *held)
{
    const struct rd_facts *f = &held->facts;
    const struct rd_device_exception *e = &alarm->exception;
    if (alarm->type == RD_ALARM_OP)
        return rd_recorder_matches(&(struct rd_want){alarm->step, alarm->step, alarm->tap, UINT32_MAX}, held);
    return f->stream_id == e->stream_id && f->task_id == e->task_id &&
           (f->device == RD_DEVICE_HOST || f->device_index == e->device_index);
}

/* The latest call that fits, of those before the alarm. */
static bool find_op(struct rd_writer *w, struct rd_alarm *alarm)
{
    if (alarm->type == RD_ALARM_DEVICE)
        return true;
    for (const struct rd_held *held = w->recorder.newest; held; held = held->older) {
        if (w->dumper->start_ns + held->facts.time_ns <= alarm->when_ns && is_culprit(alarm, held)) {
            alarm->tap = held->tap;
            alarm->step = held->facts.step;
            alarm->call = held->facts.call;
            return true;
        }
    }
    return false;
}

static void describe_tensors(FILE *out, struct rd_writer *w, const struct rd_want *op)
{
    fprintf(out, "op %s of type %s\n", op->op->entry.name, op->op->entry.op_type);
    for (const struct rd_held *held = w->recorder.oldest; held; held = held->newer) {
        if (!rd_recorder_matches(op, held))
            continue;
        fprintf(out, "%s %u: %s [", rd_kind_name(held->tap->entry.kind), held->tap->entry.index,
                rd_dtype_name(held->facts.dtype));
        for (uint32_t i = 0; i < held->facts.ndim; i++)
            fprintf(out, "%s%" PRId64, i ? ", " : "", held->shape[i]);
        pthread_mutex_lock(&w->dumper->registry_lock);
        uint32_t id = held->facts.attributes;
        fprintf(out, "]%s%s\n", id ? " " : "", id ? w->dumper->attributes[id].json : "");
        pthread_mutex_unlock(&w->dumper->registry_lock);
    }
}

static void describe_stack(FILE *out, const struct rd_alarm *alarm)
{
    char **symbols = alarm->frame_count ? backtrace_symbols(alarm->frames, alarm->frame_count) : NULL;
    fprintf(out, "host call stack:\n%s", alarm->stack ? alarm->stack : "");
    for (int i = 0; symbols && i < alarm->frame_count; i++)
        fprintf(out, "  %s\n", symbols[i]);
    free((void *)symbols);
}

static void report(struct rd_writer *w, struct rd_alarm *alarm)
{
    const struct rd_rules *rules = rd_triggers_rules(w);
    bool found = find_op(w, alarm), scene = rules->armed & RD_ARMED_EXCEPTION;
    struct rd_want op = {alarm->step, alarm->step, alarm->tap, alarm->call};
    char *detail = NULL;
    FILE *out = open_memstream(&detail, &(size_t){0});
    if (out) {
        if (found && (!scene || rules->scene >= RD_SCENE_NORM))
            describe_tensors(out, w, &op);
        if (alarm->stack ? !scene || rules->scene == RD_SCENE_DETAIL : rules->scene == RD_SCENE_DETAIL)
            describe_stack(out, alarm);
        fclose(out);
    }
    rd_ledger_tell(w->dumper, RD_EVENT_EXCEPTION, alarm->tap, alarm->step, alarm->cause.message, detail);
    free(detail);
    if (found)
        rd_recorder_save(w, op);
    else if (scene)
        rd_ledger_tell(w->dumper, RD_EVENT_WARNING, alarm->tap, alarm->step,
                       "no tensor of the op that failed was kept: it was not dumped, or keep_size is too small", NULL);
    /* Nothing more can come from a device that has failed, so all that is on the host is saved. */
    bool final = alarm->type == RD_ALARM_DEVICE;
    if (final)
        rd_triggers_conclude(w);
    if (rules->armed & RD_ARMED_RECORDER || (final && rules->armed & (RD_ARMED_EXCEPTION | RD_ARMED_OVERFLOW)))
        rd_triggers_fire(w, alarm->tap, alarm->step, alarm->cause.message, !final);
    if (final && rules->armed && w->recorder.landed_step > alarm->step)
        rd_recorder_save(w, (struct rd_want){alarm->step, w->recorder.landed_step});
    w->flush_wanted |= w->phase != RD_FLUSH_DRAIN || !w->durable;
}

void rd_failures_report(struct rd_writer *w, uint64_t position)
{
    for (struct rd_alarm *alarm; (alarm = w->triggers.waiting);) {
        if (alarm->position > position && w->now_ns < alarm->when_ns + PATIENCE_NS)
            return;
        w->triggers.waiting = alarm->next;
        alarm->next = NULL;
        report(w, alarm);
        rd_alarms_free(alarm);
    }
}
