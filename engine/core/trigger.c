/* The writer's judgement of each record's statistics, and the triggers that come of it or from outside. */
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "core/writer.h"

#define LEAST_HISTORY 3 /* Records, before a jump counts; */
#define HISTORY 16      /* and about how many the average covers. */
/* No scale survives being halved this often, so by then something else is to blame. */
#define MOST_SKIPS 128

const struct rd_rules *rd_triggers_rules(struct rd_writer *w)
{
    struct rd_dumper *d = w->dumper;
    if (w->triggers.rules_version != rd_relaxed_load(&d->rules_version)) {
        pthread_mutex_lock(&d->registry_lock);
        w->triggers.rules_version = rd_relaxed_load(&d->rules_version);
        w->triggers.rules = d->config->rules;
        pthread_mutex_unlock(&d->registry_lock);
    }
    return &w->triggers.rules;
}

static void save_steps(struct rd_writer *w, struct rd_tap *tap, int64_t step, const char *cause)
{
    rd_ledger_tell(w->dumper, RD_EVENT_TRIGGER, tap, step, cause, NULL);
    rd_recorder_save(w, (struct rd_want){rd_max(step - rd_triggers_rules(w)->keep_last, 0), step});
    w->triggers.unsynced_step = step;
    w->flush_wanted = true;
}

void rd_triggers_fire(struct rd_writer *w, struct rd_tap *tap, int64_t step, const char *cause, bool counted)
{
    if (counted && rd_recorder_covers(w, step))
        return;
    if (!counted)
        rd_relaxed_add(&w->dumper->triggers, 1);
    if (!counted || rd_alarm_count_trigger(w->dumper)) {
        save_steps(w, tap, step, cause);
    } else if (!w->triggers.refused) {
        struct rd_error words;
        rd_error_set(&words, 0, false, "max_triggers are used up, so from here on none fires: %s", cause);
        rd_ledger_tell(w->dumper, RD_EVENT_NOTE, tap, step, words.message, NULL);
        w->triggers.refused = true;
    }
}

static void convict(struct rd_writer *w, struct rd_tap *tap, int64_t step, const char *cause, bool nonfinite)
{
    struct rd_dumper *d = w->dumper;
    rd_triggers_fire(w, tap, step, cause, true);
    /* RAISE: pairs with rd_alarm_raise, in both directions. */
    if (nonfinite && rd_triggers_rules(w)->on_nonfinite == RD_NONFINITE_RAISE && step != w->triggers.raised_step &&
        !atomic_load_explicit(&d->raise_pending, memory_order_acquire)) {
        rd_error_set(&d->raised, -EDOM, false, "at step %" PRId64 ", %s; see `ringdump nan %s`", step, cause,
                     d->run_path);
        w->triggers.raised_step = step;
        atomic_store_explicit(&d->raise_pending, true, memory_order_release);
    }
}

void rd_triggers_conclude(struct rd_writer *w)
{
    struct rd_triggers *t = &w->triggers;
    if (t->suspect)
        convict(w, t->suspect, t->suspect_step, t->suspect_cause.message, t->suspect_nonfinite);
    t->suspect = NULL;
}

/* With gradient accumulation, one word covers several steps. */
static void hear_scaler(struct rd_writer *w, int64_t step, bool skipped)
{
    struct rd_triggers *t = &w->triggers;
    t->skips_in_a_row = skipped ? rd_min(t->skips_in_a_row + 1, MOST_SKIPS) : 0;
    if (skipped && t->skips_in_a_row < MOST_SKIPS) {
        int64_t first = t->scaled_step < 0 && t->suspect ? t->suspect_step : t->scaled_step + 1;
        rd_ledger_post(w->dumper, NULL,
                       (struct rd_event){RD_EVENT_SCALER_SKIP, .first_step = rd_min(first, step), .last_step = step,
                                         .count = 1, .text = "the loss scaler skipped the optimizer's step"});
        t->suspect = NULL;
    }
    t->scaled_step = step;
    rd_triggers_conclude(w);
}

static double measure(uint64_t stat, uint32_t dtype, const struct rd_stats *s)
{
    if (stat == RD_STAT_ABSMAX)
        return fmax(fabs(rd_number_real(dtype, s->min)), fabs(rd_number_real(dtype, s->max)));
    return stat == RD_STAT_L2 ? s->l2 : fabs(s->mean);
}

/* What is wrong with the finite values, if anything. */
static bool out_of_line(const struct rd_rules *rules, const struct rd_job *job, const struct rd_stats *s,
                        struct rd_error *what)
{
    struct rd_history *h = &job->tap->history;
    const char *stat = rd_trigger_stat_names[rules->stat];
    double value = measure(rules->stat, job->facts.dtype, s), before = h->average;
    bool jumped = h->samples >= LEAST_HISTORY && before > 0 && value > rules->jump * before;
    h->samples += h->samples < HISTORY;
    h->average += (value - before) / h->samples;
    if (value > rules->above)
        rd_error_set(what, 0, false, "%s %g, over trigger_above", stat, value);
    else if (jumped)
        rd_error_set(what, 0, false, "%s %g, a jump to %.3g times its recent average", stat, value, value / before);
    return value > rules->above || jumped;
}

static void judge_values(struct rd_writer *w, const struct rd_job *job, const struct rd_stats *s)
{
    const struct rd_rules *rules = rd_triggers_rules(w);
    struct rd_triggers *t = &w->triggers;
    struct rd_tap *tap = job->tap;
    struct rd_error what, cause;
    bool nonfinite = rd_stats_nonfinite(s) && !rd_stats_masked(s, tap->entry.kind, tap->history.seen_without_neg_inf);
    tap->history.seen_without_neg_inf |= !s->neg_inf && s->finite;
    if (nonfinite && rules->on_nonfinite)
        rd_error_set(&what, 0, false, "non-finite values: %" PRIu64 " NaN, %" PRIu64 " +inf and %" PRIu64 " -inf",
                     s->nan, s->pos_inf, s->neg_inf);
    else if (nonfinite || !s->finite || !out_of_line(rules, job, s, &what))
        return;
    rd_error_set(&cause, 0, false, "%s (%s) has %s", tap->entry.name, rd_kind_name(tap->entry.kind), what.message);
    /* A plain tensor after a bad gradient may be made of it, as a gradient norm is. */
    bool scaled = rd_kind_gradient(tap->entry.kind) || (tap->entry.kind == RD_KIND_TENSOR && t->suspect);
    if (!scaled || !rd_relaxed_load(&w->dumper->has_scaler)) {
        convict(w, tap, job->facts.step, cause.message, nonfinite);
    } else if (!t->suspect) {
        t->suspect = tap;
        t->suspect_step = job->facts.step;
        t->suspect_nonfinite = nonfinite;
        t->suspect_cause = cause;
    }
}

static void judge_watched(struct rd_writer *w, const struct rd_work *work, uint64_t hash)
{
    struct rd_tap *tap = work->job.tap;
    struct rd_history *h = &(tap->watched ? tap->watched : tap)->history;
    int64_t step = work->job.facts.step;
    if (!tap->watched) {
        h->watching = true;
        h->hash = hash;
        h->seq = work->seq;
        h->step = step;
    } else if (h->watching && h->step == step && h->seq < work->seq && h->hash != hash) {
        struct rd_error cause;
        char after[RD_MAX_NAME_BYTES + 1];
        rd_error_set(&cause, 0, false, "%s changed after %s", tap->watched->entry.name, tap->after->entry.name);
        snprintf(after, sizeof(after), "%s", tap->after->entry.name);
        rd_ledger_tell(w->dumper, RD_EVENT_CHANGE, tap->watched, step, cause.message, after);
        if (rd_triggers_rules(w)->armed & RD_ARMED_RECORDER)
            rd_triggers_fire(w, tap->watched, step, cause.message, true);
        h->watching = false;
    }
}

void rd_triggers_judge(struct rd_writer *w, const struct rd_work *work, const struct rd_stats *stats)
{
    const struct rd_job *job = &work->job;
    uint32_t handling = job->facts.handling;
    int64_t step = job->facts.step;
    if (step > w->triggers.unsynced_step) { /* The rest of the trigger's step has come. */
        w->triggers.unsynced_step = INT64_MAX;
        w->flush_wanted = true;
    }
    if (handling & RD_TAP_SCALER_REPORT)
        hear_scaler(w, step, stats->zeros < stats->finite || rd_stats_nonfinite(stats));
    if (handling & RD_TAP_OVERFLOW && rd_stats_nonfinite(stats))
        rd_recorder_save(w, (struct rd_want){step, step, job->tap, job->facts.call});
    if (handling & RD_TAP_WATCHED)
        judge_watched(w, work, stats->hash);
    if (handling & RD_TAP_JUDGE)
        judge_values(w, job, stats);
}

static void take_signal(struct rd_writer *w, _Atomic int *slot, bool fatal)
{
    int number = rd_relaxed_load(slot) ? atomic_exchange_explicit(slot, 0, memory_order_relaxed) : 0;
    if (!number)
        return;
    struct rd_error cause;
    rd_error_set(&cause, 0, false, "the signal SIG%s", sigabbrev_np(number));
    if (fatal)
        rd_triggers_conclude(w);
    rd_triggers_fire(w, NULL, rd_relaxed_load(&w->dumper->step), cause.message, !fatal);
}

static void take_alarm(struct rd_writer *w, struct rd_alarm *alarm)
{
    alarm->next = NULL;
    if (alarm->type == RD_ALARM_TRIGGER) {
        save_steps(w, NULL, alarm->step, alarm->cause.message);
        rd_alarms_free(alarm);
        return;
    }
    struct rd_alarm **link = &w->triggers.waiting;
    while (*link)
        link = &(*link)->next;
    *link = alarm;
    alarm->position = rd_ring_head(&w->dumper->ring);
    w->flush_wanted = true;
}

static void take_exception(struct rd_writer *w, uint64_t number)
{
    struct rd_dumper *d = w->dumper;
    if (!(rd_relaxed_load(&d->armed) & (RD_ARMED_EXCEPTION | RD_ARMED_RECORDER)))
        return;
    struct rd_alarm *alarm = calloc(1, sizeof(*alarm));
    if (!alarm) {
        rd_dumper_fail(d, &(struct rd_error){-ENOMEM, "out of memory for an exception"});
    } else if (rd_exceptions_alarm(number, alarm)) {
        alarm->step = rd_relaxed_load(&d->step);
        take_alarm(w, alarm);
    } else {
        free(alarm);
    }
}

void rd_triggers_poll(struct rd_writer *w)
{
    struct rd_dumper *d = w->dumper;
    take_signal(w, &d->trigger_signal, false);
    take_signal(w, &d->fatal_signal, true);
    /* ALARM: pairs with the release in alarm.c. */
    struct rd_alarm *newest =
        rd_relaxed_load(&d->alarms) ? atomic_exchange_explicit(&d->alarms, NULL, memory_order_acquire) : NULL;
    struct rd_alarm *oldest = NULL;
    for (struct rd_alarm *alarm; (alarm = newest); oldest = alarm) {
        newest = alarm->next;
        alarm->next = oldest;
    }
    for (struct rd_alarm *alarm; (alarm = oldest); take_alarm(w, alarm))
        oldest = alarm->next;
    while (w->triggers.exceptions_seen < rd_relaxed_load(&rd_exception_count))
        take_exception(w, w->triggers.exceptions_seen++);
    if (w->triggers.waiting)
        rd_failures_report(w, 0);
}
