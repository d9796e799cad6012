#include "answers/check/plain.h"

#include <math.h>

#include "answers/check/thresholds.h"
#include "stats/stats.h"

#define MOST_GROUPS 65536

int rd_rates_add(struct rd_rates *rates, const struct rd_record *record)
{
    if (!record->stats->numeric || !record->stats->finite || record->index >= MOST_GROUPS)
        return 0;
    if (!rd_grow(&rates->groups, &rates->capacity, (size_t)record->index + 1, sizeof(*rates->groups)))
        return -ENOMEM;
    rates->count = rd_max(rates->count, (size_t)record->index + 1);
    struct rd_group_rate *group = &rates->groups[record->index];
    double value = fabs(record->stats->mean);
    *group =
        (struct rd_group_rate){.value = value, .peak = fmax(value, group->peak), .is_rising = value > group->value};

    bool is_any_positive = false, is_any_low = false;
    for (group = rates->groups; group < rates->groups + rates->count; group++) {
        is_any_positive |= group->value > 0;
        is_any_low |= group->is_rising || group->value < rd_check_limits.low_rate * group->peak;
    }
    if (!is_any_positive)
        rates->state = RD_UPDATE_ZERO_RATE;
    else
        rates->state = is_any_low ? RD_UPDATE_RAMP : RD_UPDATE_UPDATED;
    return 0;
}

void rd_plain_add_gradient(struct rd_plain_history *h, const struct rd_record *record, bool is_skipped)
{
    h->has_gradient = true;
    h->is_spoiled |= is_skipped || rd_stats_nonfinite(record->stats);
    if (h->is_spoiled || !record->stats->finite)
        return;
    /* The last is what the optimizer gets. */
    h->gradient = record->stats->l2 / sqrt((double)record->stats->finite);
    h->largest_gradient = fmax(h->largest_gradient, h->gradient);
}

/* A matrix has elements near zero, which any update moves. A norm's few weights near 1 may rightly wait long. */
static bool must_move(const struct rd_plain_history *h, const struct rd_record *record, enum rd_update_state rate)
{
    if (rate == RD_UPDATE_ZERO_RATE)
        return true;
    bool is_matrix = record->ndim > 1 && record->stats->finite >= rd_check_limits.matrix_elements;
    if (rate == RD_UPDATE_RAMP || (h->is_narrow && !is_matrix))
        return false;
    return !h->moves || (is_matrix && h->gradient >= rd_check_limits.converged_gradient * h->largest_gradient);
}

static void note_update(struct rd_plain_history *h, const struct rd_record *record, enum rd_update_state rate)
{
    h->updates++;
    if (h->gradient == 0) {
        rd_streak_extend(&h->starved, h->value_step);
        return;
    }
    h->is_intermittent |= h->starved.count && h->fed_updates;
    h->starved.count = 0;
    h->fed_updates++;
    if (h->hash != record->stats->hash)
        return;
    h->pause++;
    if (must_move(h, record, rate)) {
        rd_streak_extend(&h->still, h->value_step);
        h->is_still_at_zero_rate = rate == RD_UPDATE_ZERO_RATE;
    }
}

void rd_plain_add_value(struct rd_plain_history *h, const struct rd_record *record, enum rd_update_state rate)
{
    h->is_narrow = rd_dtypes[record->dtype].bits < 32;
    /* The micro-batches of one step are one update. */
    bool is_new_step = !h->updates || h->value_step != h->counted_step;
    if (h->has_hash && h->has_gradient && is_new_step && !h->is_spoiled && !record->stats->nan) {
        note_update(h, record, rate);
        h->counted_step = h->value_step;
    }
    if (h->has_hash && h->hash != record->stats->hash) {
        h->moves++;
        h->longest_pause = rd_max(h->longest_pause, h->pause);
        h->pause = h->still.count = 0;
    }
    h->has_hash = true;
    h->hash = record->stats->hash;
    h->value_step = record->step;
    h->has_gradient = h->is_spoiled = false;
    h->gradient = 0;
}

struct rd_diagnosis rd_plain_diagnose(const struct rd_plain_history *h)
{
    struct rd_streak streak = h->still;
    enum rd_ailment ailment = RD_HEALTHY;
    bool was_regular =
        !h->is_intermittent && h->updates - h->fed_updates <= h->starved.count + rd_check_limits.idle_updates;
    if (h->starved.count >= rd_check_limits.idle_updates && was_regular) {
        ailment = h->fed_updates ? RD_NOW_FED_ZEROS : RD_FED_ZEROS;
        streak = h->starved;
    } else if (h->still.count >= 2 * (uint64_t)h->longest_pause + rd_check_limits.idle_updates) {
        if (h->is_still_at_zero_rate)
            ailment = RD_STILL_AT_ZERO_RATE;
        else
            ailment = h->moves ? RD_STOPPED_MOVING : RD_NEVER_MOVED;
    }
    return (struct rd_diagnosis){.ailment = ailment, .step = streak.first_step, .count = streak.count};
}
