#include "trigger/triggers.h"

#include <math.h>
#include <stdlib.h>

#include "model/masks.h"
#include "model/scaler.h"
#include "stats/stats.h"

#define MIN_HISTORY 3  /* A jump counts only after so many records. */
#define MAX_HISTORY 16 /* The average covers about so many. */

void rd_triggers_init(struct rd_triggers *triggers)
{
    *triggers = (struct rd_triggers){.scaler_step = -1};
}

void rd_triggers_free(struct rd_triggers *triggers)
{
    free(triggers->histories);
    rd_moves_free(&triggers->moves);
    rd_fact_table_free(&triggers->facts);
}

static double trigger_stat_of(const struct rd_judged_record *record)
{
    const struct rd_stats *stats = record->stats;
    switch (record->rules->stat) {
    case RD_STAT_ABSMAX:
        return fmax(fabs(rd_number_real(record->dtype, stats->min)), fabs(rd_number_real(record->dtype, stats->max)));
    case RD_STAT_L2:
        return stats->l2;
    default:
        return fabs(stats->mean);
    }
}

static void remember(struct rd_value_history *history, const struct rd_judged_record *record)
{
    if (history->samples < MAX_HISTORY)
        history->samples++;
    history->average += (trigger_stat_of(record) - history->average) / history->samples;
}

/* Whether the finite values are too large, or have jumped. If so, `fault` says how. */
static bool exceeds_limits(const struct rd_value_history *history, const struct rd_judged_record *record,
                           struct rd_error *fault)
{
    const struct rd_rules *rules = record->rules;
    double value = trigger_stat_of(record);
    double average = history->average;
    bool jumped = history->samples >= MIN_HISTORY && average > 0 && value > rules->jump * average;
    const char *stat = rd_trigger_stat_names[rules->stat];
    if (value > rules->above) {
        rd_format(fault, "%s %g, over trigger_above", stat, value);
        return true;
    }
    if (jumped)
        rd_format(fault, "%s %g, a jump to %.3g times its recent average", stat, value, value / average);
    return jumped;
}

static const struct rd_facts *facts_of(struct rd_triggers *triggers, const struct rd_judged_record *record)
{
    rd_fact_table_trim(&triggers->facts);
    return rd_facts_of(&triggers->facts, record->attributes);
}

/* A mask's -inf is no fault. Any other -inf that the job does not act on may still be an undeclared mask's. */
static void weigh_nonfinite(struct rd_triggers *triggers, const struct rd_judged_record *record,
                            struct rd_finding *finding)
{
    finding->nonfinite = rd_stats_nonfinite(record->stats);
    finding->may_be_mask = false;
    if (!finding->nonfinite || !rd_came_from_masking(record->tap, RD_MASK_OBSERVED, record->stats))
        return;
    enum rd_mask stated = facts_of(triggers, record)->mask;
    finding->nonfinite = !rd_came_from_masking(record->tap, stated, record->stats);
    finding->may_be_mask = finding->nonfinite && stated == RD_MASK_UNSTATED;
}

/* Whether it starts a spike. What jumps in the aftermath of one belongs to that. */
static bool is_spike(struct rd_triggers *triggers, const struct rd_judged_record *record, const struct rd_move *move,
                     struct rd_error *fault)
{
    if (move->motion < RD_JUMPED || facts_of(triggers, record)->mask == RD_MASK_OBSERVED)
        return false;
    bool is_aftermath = triggers->jump_at && triggers->moves.steps <= triggers->jump_at + RD_SPIKE_AFTERMATH_STEPS;
    triggers->jump_at = triggers->moves.steps;
    rd_format(fault, "a spike, from a scale of %.3g to %.3g", move->usual, move->scale);
    return !is_aftermath;
}

static bool find_fault(struct rd_triggers *triggers, struct rd_value_history *history,
                       const struct rd_judged_record *record, const struct rd_move *move, struct rd_finding *finding)
{
    const struct rd_stats *stats = record->stats;
    struct rd_error fault;
    finding->is_spike = false;
    if (finding->nonfinite) {
        if (record->rules->on_nonfinite == RD_NONFINITE_IGNORE)
            return false;
        rd_format(&fault, "non-finite values: %" PRIu64 " NaN, %" PRIu64 " +inf and %" PRIu64 " -inf", stats->nan,
                  stats->pos_inf, stats->neg_inf);
    } else if (!stats->finite || record->tap->kind == RD_KIND_RATE) {
        return false;
    } else {
        bool exceeds = exceeds_limits(history, record, &fault);
        remember(history, record);
        finding->is_spike = !exceeds && is_spike(triggers, record, move, &fault);
        if (!exceeds && !finding->is_spike)
            return false;
    }
    /* "%.0u" prints nothing for 0. */
    rd_format(&finding->cause, "%s (%s%s%.0u%s) has %s", record->tap->name, rd_kind_name(record->tap->kind),
              record->call ? ", call " : "", record->call,
              record->phase == RD_PHASE_EVALUATION ? ", in evaluation" : "", fault.message);
    return true;
}

/* A value is held against earlier ones of its own series, since a scaled gradient is no measure for an unscaled one. */
enum series { SERIES_TRAINING, SERIES_EVALUATION, SERIES_FINAL, SERIES_COUNT };

static enum series series_of(struct rd_triggers *triggers, const struct rd_judged_record *record)
{
    if (record->phase == RD_PHASE_EVALUATION)
        return SERIES_EVALUATION;
    return isfinite(record->rules->jump) && facts_of(triggers, record)->is_final ? SERIES_FINAL : SERIES_TRAINING;
}

enum rd_trigger_decision rd_triggers_judge(struct rd_triggers *triggers, const struct rd_judged_record *record,
                                           struct rd_finding *finding)
{
    const struct rd_tap_entry *tap = record->tap;
    if (record->phase == RD_PHASE_PROBE)
        return RD_TRIGGER_NOTHING;
    size_t place = (size_t)tap->id * SERIES_COUNT + series_of(triggers, record);
    if (!rd_grow(&triggers->histories, &triggers->history_capacity, place + 1, sizeof(*triggers->histories)))
        return RD_TRIGGER_NO_MEMORY;
    if (record->phase == RD_PHASE_EVALUATION)
        rd_moves_add_evaluation(&triggers->moves);
    struct rd_move move = {.motion = RD_STEADY};
    if (record->rules->fires_on_spike && record->phase == RD_PHASE_TRAINING &&
        !rd_moves_add(&triggers->moves, tap->id, tap, record->step, record->dtype, record->stats, &move))
        return RD_TRIGGER_NO_MEMORY;
    weigh_nonfinite(triggers, record, finding);
    if (!find_fault(triggers, &triggers->histories[place], record, &move, finding))
        return RD_TRIGGER_NOTHING;

    /* A plain tensor that follows an overflow may have been computed from it. */
    bool scaled = rd_kind_scaled(tap->kind) || (triggers->has_deferred && tap->kind == RD_KIND_TENSOR);
    if (!scaled || !record->has_scaler)
        return RD_TRIGGER_FIRE;
    if (triggers->has_deferred && (finding->is_spike || !triggers->has_deferred_spike))
        return RD_TRIGGER_NOTHING;
    triggers->has_deferred = true;
    triggers->has_deferred_spike = finding->is_spike;
    triggers->deferred_step = record->step;
    return RD_TRIGGER_DEFER;
}

bool rd_triggers_hear_scaler(struct rd_triggers *triggers, int64_t step, bool skipped, int64_t *first_step)
{
    bool first_report = triggers->scaler_step < 0;
    int64_t after_last_report = triggers->scaler_step + 1;
    *first_step = rd_min(first_report && triggers->has_deferred ? triggers->deferred_step : after_last_report, step);
    triggers->scaler_step = step;

    triggers->halvings = skipped ? triggers->halvings + 1 : rd_halvings_after(triggers->halvings, 1);
    if (skipped && rd_scale_state(triggers->halvings) != RD_SCALE_STUCK)
        triggers->has_deferred = false;
    return skipped;
}

bool rd_triggers_take_deferred(struct rd_triggers *triggers)
{
    bool had_deferred = triggers->has_deferred;
    triggers->has_deferred = false;
    return had_deferred;
}
