#include "answers/check/history.h"

#include <math.h>

#include "answers/check/thresholds.h"
#include "stats/stats.h"

static double nonzero_share(const struct rd_record *record)
{
    const struct rd_stats *stats = record->stats;
    uint64_t count = stats->finite + stats->nan + stats->pos_inf + stats->neg_inf;
    return count ? (double)(count - stats->zeros) / (double)count : 0;
}

void rd_history_add_gradient(struct rd_history *h, const struct rd_record *record, const struct rd_facts *facts,
                             struct rd_occasion occasion)
{
    double share = nonzero_share(record);
    h->has_gradient_record = h->has_had_gradient_record = true;
    h->has_fresh_gradient |= !facts->is_accumulated;
    h->has_nonfinite_gradient = rd_stats_nonfinite(record->stats);
    h->has_final = facts->is_final;
    h->final_share = share;
    if (!facts->is_final && !facts->is_accumulated && !occasion.is_skipped && !h->has_nonfinite_gradient && share > 0)
        rd_streak_extend(&h->unused, record->step);
    h->gradient_share = rd_max(h->gradient_share, share);
    if (record->stats->finite)
        h->last_gradient = record->stats->l2 / sqrt((double)record->stats->finite);
}

void rd_history_add_change(struct rd_history *h, const struct rd_record *record)
{
    h->has_change = true;
    h->moved_share = nonzero_share(record);
}

static void note_feeding(struct rd_history *h, const struct rd_record *record, enum rd_update_state state, bool is_fed)
{
    if (is_fed) {
        h->is_intermittent |= h->starved.count && h->fed_updates;
        h->has_begun_late |= h->starved.count && !h->fed_updates && !h->gets_zeros;
        h->starved.count = 0;
        h->fed_updates++;
    } else if (state != RD_UPDATE_NO_STEP && state != RD_UPDATE_ZERO_RATE) {
        h->gets_zeros = h->has_gradient_record;
        rd_streak_extend(&h->starved, record->step);
    }
}

/* While the rate ramps up or down, rounding may rightly lose an update. It may then too in a weight that has moved. */
static void note_stillness(struct rd_history *h, const struct rd_record *record, enum rd_update_state state)
{
    bool is_excused = state == RD_UPDATE_RAMP || (state == RD_UPDATE_NO_STEP && !h->has_fresh_gradient) ||
                      (state == RD_UPDATE_UPDATED && (h->moves || rd_dtypes[record->dtype].bits < 32));
    if (is_excused)
        return;
    if (state != h->still_state)
        h->still.count = 0;
    h->still_state = state;
    rd_streak_extend(&h->still, record->step);
}

/* Decay and momentum keep a weight moving, though its gradient is zeroed before the optimizer has it. */
static void note_zeroing(struct rd_history *h, const struct rd_record *record, struct rd_occasion occasion)
{
    bool is_seen_zeroed = h->has_final && h->final_share == 0 && h->gradient_share > 0;
    bool is_sample_zeroed = occasion.optimizer_got_zeros && h->gradient_share >= rd_check_limits.sampled_share;
    if (h->has_final ? is_seen_zeroed : is_sample_zeroed)
        rd_streak_extend(&h->zeroed, record->step);
    else
        h->zeroed.count = 0;
}

static void note_rounding(struct rd_history *h, const struct rd_record *record, const struct rd_facts *facts)
{
    if (!h->has_change || rd_dtypes[record->dtype].bits >= 32)
        return;
    double given_share = h->has_final ? h->final_share : h->gradient_share;
    double gradient_share = h->has_gradient_record && !facts->samples_busiest_rows ? given_share : 1;
    if (gradient_share < rd_check_limits.sampled_share) {
        h->is_too_sparse = true;
        return;
    }
    double share = fmin(1, h->moved_share / gradient_share);
    h->narrow_updates++;
    h->moved_share_sum += share;
    if (share < rd_check_limits.moved_share && !h->has_lost) {
        h->has_lost = true;
        h->first_lost_step = record->step;
    }
}

static void note_update(struct rd_history *h, const struct rd_record *record, const struct rd_facts *facts,
                        struct rd_occasion occasion)
{
    enum rd_update_state state = facts->update;
    bool is_held = state != RD_UPDATE_UNHELD && state != RD_UPDATE_NO_STEP && state != RD_UPDATE_WAITING;
    if (!h->has_gradient_record && !is_held && !occasion.has_gradients) /* Nothing says whether it got a gradient. */
        return;
    /* A gradient that is zeroed in place is still there for the optimizer, though no backward pass has reached it. */
    bool was_passed_over = h->has_had_gradient_record && occasion.has_gradients;
    bool is_fed =
        h->has_gradient_record ? h->gradient_share > 0 : is_held && state != RD_UPDATE_NO_GRADIENT && !was_passed_over;
    h->is_unheld = !is_held;
    h->first_gradient = h->first_gradient > 0 ? h->first_gradient : h->last_gradient;
    h->largest_gradient = rd_max(h->largest_gradient, h->last_gradient);
    h->updates += state != RD_UPDATE_NO_STEP || h->has_fresh_gradient;
    note_feeding(h, record, state, is_fed);
    if (is_fed && (!h->has_hash || h->hash == record->stats->hash))
        note_stillness(h, record, state);
    if (state == RD_UPDATE_UPDATED || state == RD_UPDATE_RAMP)
        note_zeroing(h, record, occasion);
    h->has_changed_broadly = state == RD_UPDATE_UPDATED && h->gradient_share >= rd_check_limits.moved_share &&
                             h->has_change && h->moved_share >= rd_check_limits.moved_share;
    h->compensated_updates += occasion.is_compensated && is_fed && state == RD_UPDATE_UPDATED;
    if (is_fed && state == RD_UPDATE_UPDATED)
        note_rounding(h, record, facts);
}

/* A small tensor, or one such as a norm's, may rightly wait long for its master to move by a whole unit. */
static void note_copy(struct rd_history *h, const struct rd_record *record)
{
    h->copy_has_moved |= h->has_copy_hash && h->copy_hash != record->stats->hash;
    h->has_copy_hash = true;
    h->copy_hash = record->stats->hash;
    bool should_move = record->ndim > 1 && record->stats->finite >= rd_check_limits.matrix_elements;
    if (should_move && h->moves > h->stale_copy.count)
        rd_streak_extend(&h->stale_copy, record->step);
}

void rd_history_add_value(struct rd_history *h, const struct rd_record *record, const struct rd_facts *facts,
                          struct rd_occasion occasion)
{
    if (facts->update == RD_UPDATE_COPY) {
        note_copy(h, record);
        return;
    }
    h->has_changed_broadly = false;
    bool is_initial = facts->update == RD_UPDATE_INITIAL;
    bool is_spoiled = h->has_nonfinite_gradient || record->stats->nan; /* Other checks speak of that. */
    if (is_initial || facts->update == RD_UPDATE_FROZEN)
        h->starved.count = h->still.count = 0;
    else if (!occasion.is_skipped && !is_spoiled && facts->update != RD_UPDATE_UNSTATED)
        note_update(h, record, facts, occasion);
    if (h->has_hash && h->hash != record->stats->hash && !is_initial) {
        h->moves++;
        h->still.count = 0;
    }
    h->has_hash = true;
    h->hash = record->stats->hash;
    if (!is_initial) {
        h->has_gradient_record = h->has_fresh_gradient = h->has_nonfinite_gradient = h->has_change = false;
        h->has_final = false;
        h->gradient_share = 0;
        h->most_unused = rd_max(h->most_unused, h->unused.count);
        h->unused.count = 0;
    }
}

static struct rd_diagnosis from_streak(enum rd_ailment ailment, struct rd_streak streak)
{
    return (struct rd_diagnosis){.ailment = ailment, .step = streak.first_step, .count = streak.count};
}

static enum rd_ailment starvation(const struct rd_history *h)
{
    if (h->fed_updates) {
        bool was_regular =
            !h->is_intermittent && h->updates - h->fed_updates <= h->starved.count + rd_check_limits.idle_updates;
        if (!was_regular || h->starved.count < rd_check_limits.idle_updates)
            return RD_HEALTHY;
        return h->gets_zeros ? RD_NOW_FED_ZEROS : RD_NO_LONGER_FED;
    }
    if (h->is_unheld) /* Nothing is meant to train it. It is as good as frozen, or is a moving average. */
        return RD_HEALTHY;
    if (h->gets_zeros)
        return h->starved.count >= rd_check_limits.idle_updates ? RD_FED_ZEROS : RD_HEALTHY;
    return h->starved.count >= rd_check_limits.updates ? RD_NEVER_FED : RD_HEALTHY;
}

static enum rd_ailment stillness(const struct rd_history *h)
{
    static const enum rd_ailment ailments[RD_UPDATE_END] = {
        [RD_UPDATE_UPDATED] = RD_STILL_THOUGH_UPDATED, [RD_UPDATE_ZERO_RATE] = RD_STILL_AT_ZERO_RATE,
        [RD_UPDATE_NO_GRADIENT] = RD_STILL_CLEARED,    [RD_UPDATE_UNHELD] = RD_STILL_UNHELD,
        [RD_UPDATE_NO_STEP] = RD_STILL_WITHOUT_STEP,   [RD_UPDATE_WAITING] = RD_STILL_WAITING,
    };
    if (h->still_state == RD_UPDATE_UPDATED &&
        h->largest_gradient > rd_check_limits.slow_start_growth * h->first_gradient)
        return RD_HEALTHY;
    bool is_normal_at_first = h->still_state == RD_UPDATE_ZERO_RATE || h->still_state == RD_UPDATE_NO_STEP;
    uint32_t fewest = is_normal_at_first ? rd_check_limits.idle_updates : rd_check_limits.updates;
    return h->still.count >= fewest ? ailments[h->still_state] : RD_HEALTHY;
}

struct rd_diagnosis rd_history_diagnose(const struct rd_history *h)
{
    if (starvation(h))
        return from_streak(starvation(h), h->starved);
    if (h->zeroed.count >= rd_check_limits.updates)
        return from_streak(RD_STILL_CLEARED, h->zeroed);
    if (stillness(h))
        return from_streak(stillness(h), h->still);
    if (h->has_hash && h->unused.count >= 2 * (uint64_t)h->most_unused + rd_check_limits.idle_updates)
        return from_streak(RD_NO_LONGER_STEPPED, h->unused);
    if (!h->copy_has_moved && h->stale_copy.count >= rd_check_limits.idle_updates)
        return from_streak(RD_STALE_COPY, h->stale_copy);
    if (2 * h->compensated_updates >= h->narrow_updates || h->narrow_updates < rd_check_limits.updates ||
        h->moved_share_sum >= rd_check_limits.moved_share * h->narrow_updates)
        return (struct rd_diagnosis){.ailment = RD_HEALTHY};
    return (struct rd_diagnosis){
        .ailment = RD_LOST_TO_ROUNDING,
        .step = h->first_lost_step,
        .count = h->narrow_updates,
        .moved_share = h->moved_share_sum / h->narrow_updates,
    };
}
