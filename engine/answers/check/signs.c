#include "answers/check/signs.h"

#include <stdlib.h>

#include "answers/check/thresholds.h"

static const enum rd_ailment ailments[] = {
    [RD_INDEX_UNCLEARED] = RD_NEVER_CLEARED,
    [RD_INDEX_EVALUATION_MODE] = RD_EVAL_MODE,
    [RD_INDEX_OLD_COPY] = RD_OLD_COPY,
    [RD_INDEX_STILL_FACTOR] = RD_STILL_FACTOR,
};

static void take_value(struct rd_sign *sign, enum rd_ailment ailment, uint64_t value, int64_t step)
{
    bool begins_again = ailment == RD_EVAL_MODE && value == 1 && sign->updates < rd_check_limits.updates;
    if (!sign->updates || begins_again)
        sign->first_step = step;
    if (ailment == RD_NEVER_CLEARED)
        sign->updates += value > 0;
    else if (ailment == RD_STILL_FACTOR) /* A coarsely quantised weight may take a while to follow. */
        sign->updates = value;
    else
        sign->updates = rd_max(sign->updates, value);
}

int rd_signs_add(struct rd_signs *signs, const struct rd_record *record, uint32_t tap)
{
    const struct rd_stats *stats = record->stats;
    bool is_count = stats->numeric && stats->finite == 1 && !rd_is_float(record->dtype) && stats->max.i >= 0;
    if (record->index >= rd_countof(ailments) || !ailments[record->index] || !is_count)
        return 0;
    if (!rd_grow(&signs->by_tap, &signs->capacity, (size_t)tap + 1, sizeof(*signs->by_tap)))
        return -ENOMEM;
    take_value(&signs->by_tap[tap], ailments[record->index], (uint64_t)stats->max.i, record->step);
    return 0;
}

void rd_signs_end_rank(struct rd_signs *signs, const struct rd_catalog *catalog, uint32_t rank,
                       struct rd_check_answer *answer)
{
    for (size_t tap = 0; tap < signs->capacity; tap++) {
        struct rd_sign sign = signs->by_tap[tap];
        signs->by_tap[tap] = (struct rd_sign){};
        if (sign.updates < rd_check_limits.updates)
            continue;
        struct rd_symptom symptom = {
            .ailment = ailments[catalog->taps[tap].index],
            .step = sign.first_step,
            .tap = catalog->taps[tap],
            .counts = {sign.updates},
        };
        if (symptom.ailment == RD_EVAL_MODE) /* Its record only borrows a parameter's name. */
            symptom.tap.name = symptom.tap.model;
        rd_check_add(answer, &symptom, rank);
    }
}

/* The capture looks for signs only as an optimizer steps. The end of a step cannot stand in for that: without an
 * optimizer each call is a step, so accumulation would look like a gradient that is never cleared. */
static enum rd_obstacle why_unwatched(const struct rd_signs *signs, bool has_updates_by_hand,
                                      const struct rd_check_answer *answer)
{
    if (!signs->could_be_watched)
        return RD_NO_OBSTACLE;
    if (has_updates_by_hand)
        return RD_NEEDS_OPTIMIZER;
    if (signs->are_watched)
        return RD_NO_OBSTACLE;
    return answer->has_updates ? RD_NEEDS_SIGNS : RD_NEEDS_UPDATES;
}

void rd_signs_conclude(const struct rd_signs *signs, bool has_updates_by_hand, struct rd_check_answer *answer)
{
    enum rd_obstacle unwatched = why_unwatched(signs, has_updates_by_hand, answer);
    for (int check = RD_CHECK_NEVER_CLEARED; check <= RD_CHECK_STALE_WEIGHTS; check++) {
        answer->is_checked[check] = signs->are_watched && answer->is_checked[RD_CHECK_NEVER_MOVES];
        answer->is_checked[check] |= rd_check_has_found(answer, check);
        bool is_too_short = signs->are_watched && !answer->is_checked[check];
        answer->obstacles[check] = is_too_short ? answer->obstacles[RD_CHECK_NEVER_MOVES] : unwatched;
    }
    /* Only the same look would show whether the model has experts. */
    if (has_updates_by_hand || !answer->is_checked[RD_CHECK_IDLE_EXPERTS])
        answer->obstacles[RD_CHECK_IDLE_EXPERTS] = unwatched;
}

void rd_signs_free(struct rd_signs *signs)
{
    free(signs->by_tap);
}
