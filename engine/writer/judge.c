#include "writer/judge.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "stats/stats.h"
#include "writer/exception_report.h"

/* A stream that hangs would keep the records before an exception from ever being digested. */
#define EXCEPTION_PATIENCE_NS RD_SECOND

void rd_judge_init(struct rd_judge *judge, struct rd_channel *channel, struct rd_recorder *recorder,
                   const char *run_path)
{
    *judge = (struct rd_judge){
        .channel = channel,
        .recorder = recorder,
        .run_path = run_path,
        .raised_step = -1,
        .spike_step = -1,
        .exceptions_seen = rd_exceptions_count(),
        .waiting_end = &judge->waiting_alarms,
        .unflushed_step = INT64_MAX,
    };
    rd_triggers_init(&judge->triggers);
}

void rd_judge_free(struct rd_judge *judge)
{
    rd_alarm_list_free(judge->waiting_alarms);
    rd_triggers_free(&judge->triggers);
    rd_changes_free(&judge->changes);
}

static const struct rd_period *period_at(struct rd_judge *judge, uint64_t when_ns)
{
    return rd_periods_at(&judge->channel->periods, when_ns);
}

void rd_judge_report_misses(struct rd_judge *judge)
{
    struct rd_missed_steps missed;
    if (!rd_recorder_take_missed_steps(judge->recorder, &missed))
        return;
    struct rd_error warning;
    rd_format(&warning,
              "some payloads of steps %" PRId64 " to %" PRId64 " did not fit in keep_size, and were not saved",
              missed.first_step, missed.last_step);
    rd_channel_post_text(judge->channel, RD_EVENT_WARNING, NULL, missed.last_step, warning.message, NULL);
}

/* Firing */

static void save_steps(struct rd_judge *judge, int64_t step, const struct rd_period *period)
{
    struct rd_step_request request = {
        .first_step = rd_max(step - period->rules.keep_last, 0),
        .last_step = step,
        .lap = period->lap,
    };
    rd_recorder_save_steps(judge->recorder, request);
    judge->unflushed_step = step;
    judge->flush_wanted = true;
}

/* The trigger has been counted already. */
static void fire(struct rd_judge *judge, struct rd_tap *tap, int64_t step, const struct rd_period *period,
                 const char *cause)
{
    rd_channel_post_text(judge->channel, RD_EVENT_TRIGGER, tap, step, cause, NULL);
    judge->spike_step = -1;
    save_steps(judge, step, period);
}

/* A spike does not hide a failure in its step. */
static bool has_fired_in(const struct rd_judge *judge, int64_t step, const struct rd_period *period)
{
    return step != judge->spike_step && rd_recorder_covers(judge->recorder, step, period->lap);
}

/* For when the process or a device is going down, and max_triggers no longer matters. */
static void fire_regardless(struct rd_judge *judge, struct rd_tap *tap, int64_t step, const struct rd_period *period,
                            const char *cause)
{
    rd_relaxed_add(&judge->channel->alarms.triggers_fired, 1);
    fire(judge, tap, step, period, cause);
}

/* Fire, unless this step has fired already or max_triggers are used up. */
static void fire_within_limit(struct rd_judge *judge, struct rd_tap *tap, int64_t step, const struct rd_period *period,
                              const char *cause)
{
    if (has_fired_in(judge, step, period))
        return;
    if (rd_alarms_count_trigger(&judge->channel->alarms, period->max_triggers)) {
        fire(judge, tap, step, period, cause);
    } else if (!judge->limit_reported) {
        struct rd_error note;
        rd_format(&note, "max_triggers are used up, so from here on none fires: %s", cause);
        rd_channel_post_text(judge->channel, RD_EVENT_NOTE, tap, step, note.message, NULL);
        judge->limit_reported = true;
    }
}

/* An -inf of unknown origin may come at every step. So it fires once, and leaves max_triggers to other causes. */
static void fire_spare(struct rd_judge *judge, const struct rd_firing *firing)
{
    struct rd_alarms *alarms = &judge->channel->alarms;
    if (judge->has_fired_on_mask || !firing->period.max_triggers || has_fired_in(judge, firing->step, &firing->period))
        return;
    judge->has_fired_on_mask = true;
    rd_relaxed_add(&alarms->spare_triggers, 1);
    fire_regardless(judge, firing->tap, firing->step, &firing->period, firing->finding.cause.message);
}

/* A job goes on after a spike, and may yet fail. So spikes have max_triggers of their own. */
static void fire_spike(struct rd_judge *judge, const struct rd_firing *firing)
{
    struct rd_channel *channel = judge->channel;
    if (judge->spike_count >= firing->period.max_triggers ||
        rd_recorder_covers(judge->recorder, firing->step, firing->period.lap))
        return;
    judge->spike_count++;
    judge->spike_step = firing->step;
    rd_relaxed_add(&channel->alarms.spare_triggers, 1);
    rd_relaxed_add(&channel->alarms.triggers_fired, 1);
    rd_channel_post_text(channel, RD_EVENT_TRIGGER, firing->tap, firing->step, firing->finding.cause.message, "spike");
    save_steps(judge, firing->step, &firing->period);
}

static void raise_nonfinite(struct rd_judge *judge, const struct rd_firing *firing)
{
    if (firing->step == judge->raised_step && firing->period.lap == judge->raised_lap)
        return;
    struct rd_error error;
    struct rd_quoted path = rd_quote_operand(judge->run_path);
    /* A long message loses its middle, and that must not be a part of the command. */
    bool path_fits = strlen(path.text) < sizeof(error.message) / 2 - 32;
    rd_error_set(&error, -EDOM, false, "at step %" PRId64 ", %s; see `ringdump nan %s`", firing->step,
                 firing->finding.cause.message, path_fits ? path.text : "RUN");
    if (rd_error_cell_set(&judge->channel->nonfinite, &error)) {
        judge->raised_step = firing->step;
        judge->raised_lap = firing->period.lap;
    }
}

static void fire_finding(struct rd_judge *judge, const struct rd_firing *firing)
{
    if (firing->finding.is_spike)
        fire_spike(judge, firing);
    else if (firing->finding.may_be_mask)
        fire_spare(judge, firing);
    else
        fire_within_limit(judge, firing->tap, firing->step, &firing->period, firing->finding.cause.message);
    if (firing->finding.nonfinite && firing->period.rules.on_nonfinite == RD_NONFINITE_RAISE)
        raise_nonfinite(judge, firing);
}

/* The loss scaler has not thrown the step away, or will never report it, so fire the deferred trigger now. */
static void fire_deferred(struct rd_judge *judge)
{
    if (rd_triggers_take_deferred(&judge->triggers))
        fire_finding(judge, &judge->deferred);
}

/* Records */

static void hear_scaler(struct rd_judge *judge, int64_t step, const struct rd_stats *stats)
{
    bool skipped = stats->zeros < stats->finite || rd_stats_nonfinite(stats);
    struct rd_event event = {
        .type = RD_EVENT_SCALER_SKIP,
        .last_step = step,
        .count = 1,
        .text = "the loss scaler skipped the optimizer's step",
    };
    if (rd_triggers_hear_scaler(&judge->triggers, step, skipped, &event.first_step))
        rd_channel_post(judge->channel, NULL, event);
    fire_deferred(judge);
}

static void check_values(struct rd_judge *judge, const struct rd_request *request, const struct rd_stats *stats,
                         const struct rd_period *period)
{
    struct rd_judged_record record = {
        .tap = &request->tap->entry,
        .attributes = rd_attribute_table_set(judge->channel->attributes, request->facts.attributes).text,
        .step = request->facts.step,
        .call = request->facts.call,
        .phase = request->facts.phase,
        .dtype = request->facts.dtype,
        .stats = stats,
        .rules = &period->rules,
        .has_scaler = rd_relaxed_load(&judge->channel->has_scaler),
    };
    struct rd_firing firing;
    enum rd_trigger_decision decision = rd_triggers_judge(&judge->triggers, &record, &firing.finding);
    if (decision == RD_TRIGGER_NOTHING)
        return;
    if (decision == RD_TRIGGER_NO_MEMORY) {
        rd_channel_fail_memory(judge->channel, "the history of values");
        return;
    }
    firing.tap = request->tap;
    firing.step = record.step;
    firing.period = *period;
    if (decision == RD_TRIGGER_DEFER)
        judge->deferred = firing;
    else
        fire_finding(judge, &firing);
}

static void check_change(struct rd_judge *judge, const struct rd_pending *pending, const struct rd_stats *stats,
                         const struct rd_period *period)
{
    const struct rd_tap *tap = pending->request.tap;
    struct rd_sighting sighting = {.step = pending->request.facts.step, .seq = pending->seq, .hash = stats->hash};
    if (!tap->watched) {
        if (!rd_changes_written(&judge->changes, tap->entry.id, sighting))
            rd_channel_fail_memory(judge->channel, "the hashes of watched memory");
        return;
    }
    if (!rd_changes_seen_again(&judge->changes, tap->watched->entry.id, sighting))
        return;
    const char *after = tap->after->entry.name;
    struct rd_error cause;
    rd_format(&cause, "%s changed after %s", tap->watched->entry.name, after);
    rd_channel_post_text(judge->channel, RD_EVENT_CHANGE, tap->watched, sighting.step, cause.message, after);
    if (period->rules.armed & RD_ARMED_RECORDER)
        fire_within_limit(judge, tap->watched, sighting.step, period, cause.message);
}

void rd_judge_record(struct rd_judge *judge, const struct rd_pending *pending, const struct rd_stats *stats)
{
    const struct rd_request *request = &pending->request;
    const struct rd_period *period = period_at(judge, judge->channel->start_ns + request->facts.time_ns);
    int64_t step = request->facts.step;
    if (step > judge->unflushed_step) { /* The rest of the trigger's step has come. */
        judge->unflushed_step = INT64_MAX;
        judge->flush_wanted = true;
    }
    if (request->route.reports_scaler)
        hear_scaler(judge, step, stats);
    if (request->route.checks_overflow && request->facts.phase != RD_PHASE_PROBE && rd_stats_nonfinite(stats)) {
        struct rd_launch launch = {
            .step = step, .call = pending->op_call, .phase = request->facts.phase, .lap = period->lap};
        rd_recorder_save_launch(judge->recorder, request->tap->op_number, launch);
    }
    if (request->route.checks_change)
        check_change(judge, pending, stats, period);
    if (request->route.checks_values)
        check_values(judge, request, stats, period);
}

/* Exceptions */

/* Nothing more can come from a device that has failed, so all that is on the host is saved. */
static void save_after_device_error(struct rd_judge *judge, const struct rd_alarm *alarm,
                                    const struct rd_period *period)
{
    uint32_t armed = period->rules.armed;
    fire_deferred(judge);
    if (armed & (RD_ARMED_RECORDER | RD_ARMED_EXCEPTION | RD_ARMED_OVERFLOW))
        fire_regardless(judge, alarm->tap, alarm->step, period, alarm->cause.message);
    struct rd_step_request later_steps = {
        .first_step = alarm->step,
        .last_step = judge->recorder->filled_step,
        .lap = period->lap,
    };
    if (armed && later_steps.last_step > alarm->step)
        rd_recorder_save_steps(judge->recorder, later_steps);
}

static void act_on_exception(struct rd_judge *judge, struct rd_alarm *alarm)
{
    struct rd_channel *channel = judge->channel;
    const struct rd_period *period = period_at(judge, alarm->when_ns);
    struct rd_launch launch = {.step = alarm->step, .call = alarm->call, .phase = alarm->phase, .lap = period->lap};
    bool found = alarm->type == RD_ALARM_DEVICE || rd_exception_find_launch(judge->recorder, channel, alarm, &launch);

    char *detail = rd_exception_detail(judge->recorder, alarm, found ? &launch : NULL, &period->rules);
    rd_channel_post_text(channel, RD_EVENT_EXCEPTION, alarm->tap, alarm->step, alarm->cause.message, detail);
    free(detail);

    if (found)
        rd_recorder_save_launch(judge->recorder, alarm->tap->op_number, launch);
    else if (period->rules.armed & RD_ARMED_EXCEPTION)
        rd_channel_post_text(channel, RD_EVENT_WARNING, alarm->tap, alarm->step,
                             "no tensor of the op that failed was kept: it was not dumped, or keep_size is too small",
                             NULL);

    if (alarm->type == RD_ALARM_DEVICE)
        save_after_device_error(judge, alarm, period);
    else if (period->rules.armed & RD_ARMED_RECORDER)
        fire_within_limit(judge, alarm->tap, alarm->step, period, alarm->cause.message);
    judge->flush_wanted = true;
}

static void act_on_exceptions_before(struct rd_judge *judge, uint64_t position, uint64_t now_ns)
{
    while (judge->waiting_alarms) {
        struct rd_alarm *alarm = (struct rd_alarm *)judge->waiting_alarms;
        if (alarm->position > position && now_ns < alarm->when_ns + EXCEPTION_PATIENCE_NS)
            return;
        judge->waiting_alarms = alarm->message.next;
        act_on_exception(judge, alarm);
        rd_alarm_free(alarm);
    }
    judge->waiting_end = &judge->waiting_alarms;
}

/* The op's tensors may still be in the ring, so the exception waits for a drain. */
static void hold_exception(struct rd_judge *judge, struct rd_alarm *alarm)
{
    alarm->position = rd_channel_position(judge->channel);
    alarm->message.next = NULL;
    *judge->waiting_end = &alarm->message;
    judge->waiting_end = &alarm->message.next;
    judge->flush_wanted = true;
}

static void take_listed_exception(struct rd_judge *judge, uint64_t number)
{
    struct rd_listed_exception listed;
    if (rd_exceptions_get(number, &listed) <= 0 || listed.handled)
        return;
    if (!(period_at(judge, listed.when_ns)->rules.armed & (RD_ARMED_EXCEPTION | RD_ARMED_RECORDER)))
        return;
    const struct rd_device_exception *exception = &listed.exception;
    struct rd_error cause;
    rd_format(&cause, "exception %u on device %u, stream %u, task %u, thread %u", exception->code,
              exception->device_index, exception->stream_id, exception->task_id, exception->thread_id);
    struct rd_alarm *alarm = rd_alarm_new(RD_ALARM_TASK, NULL, rd_relaxed_load(&judge->channel->step), cause.message);
    if (!alarm) {
        rd_channel_fail_memory(judge->channel, "an exception");
        return;
    }
    alarm->when_ns = listed.when_ns;
    alarm->exception = *exception;
    alarm->stack = listed.stack;
    hold_exception(judge, alarm);
}

/* Alarms and signals */

static void take_signal(struct rd_judge *judge, struct rd_signal_slot *slot, bool fatal)
{
    int64_t step;
    uint64_t when_ns;
    int number = rd_signal_slot_take(slot, &step, &when_ns);
    if (!number)
        return;
    struct rd_error cause;
    rd_format(&cause, "the signal %s", rd_signal_name(number));
    if (fatal) {
        fire_deferred(judge);
        fire_regardless(judge, NULL, step, period_at(judge, when_ns), cause.message);
    } else {
        fire_within_limit(judge, NULL, step, period_at(judge, when_ns), cause.message);
    }
}

static void take_alarms(struct rd_judge *judge, struct rd_message *messages)
{
    while (messages) {
        struct rd_alarm *alarm = (struct rd_alarm *)messages;
        messages = messages->next;
        if (alarm->type == RD_ALARM_TRIGGER) {
            fire(judge, NULL, alarm->step, period_at(judge, alarm->when_ns), alarm->cause.message);
            rd_alarm_free(alarm);
        } else {
            hold_exception(judge, alarm);
        }
    }
}

void rd_judge_poll(struct rd_judge *judge, uint64_t now_ns)
{
    if (judge->closed)
        return;
    struct rd_alarms *alarms = &judge->channel->alarms;
    take_signal(judge, &alarms->trigger_signal, false);
    take_signal(judge, &alarms->fatal_signal, true);
    take_alarms(judge, rd_mailbox_take(&alarms->mailbox));
    for (uint64_t count = rd_exceptions_count(); judge->exceptions_seen < count; judge->exceptions_seen++)
        take_listed_exception(judge, judge->exceptions_seen);
    act_on_exceptions_before(judge, 0, now_ns);
}

void rd_judge_drained(struct rd_judge *judge, uint64_t position, uint64_t now_ns)
{
    rd_judge_poll(judge, now_ns); /* The drain itself may have met an error on a device. */
    bool device_failed = rd_relaxed_load(&judge->channel->alarms.device_failed);
    act_on_exceptions_before(judge, device_failed ? UINT64_MAX : position, now_ns);
    rd_judge_report_misses(judge);
}

void rd_judge_close(struct rd_judge *judge, uint64_t now_ns)
{
    rd_judge_poll(judge, now_ns);
    take_alarms(judge, rd_mailbox_close(&judge->channel->alarms.mailbox));
    judge->closed = true;
    act_on_exceptions_before(judge, UINT64_MAX, now_ns);
    fire_deferred(judge);
    rd_judge_report_misses(judge);
}
