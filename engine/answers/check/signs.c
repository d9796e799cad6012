#include "answers/check/signs.h"

#include <stdlib.h>

#include "answers/check/thresholds.h"

static const enum rd_ailment ailments[] = {
    [RD_INDEX_UNCLEARED] = RD_NEVER_CLEARED,
    [RD_INDEX_EVALUATION_MODE] = RD_EVAL_MODE,
    [RD_INDEX_OLD_COPY] = RD_OLD_COPY,
};

int rd_signs_add(struct rd_signs *signs, const struct rd_record *record, uint32_t tap)
{
    const struct rd_stats *stats = record->stats;
    bool is_count = stats->numeric && stats->finite == 1 && !rd_is_float(record->dtype);
    if (record->index >= rd_countof(ailments) || !is_count || stats->max.i <= 0)
        return 0;
    if (!rd_grow(&signs->by_tap, &signs->capacity, (size_t)tap + 1, sizeof(*signs->by_tap)))
        return -ENOMEM;
    struct rd_sign *sign = &signs->by_tap[tap];
    uint64_t value = (uint64_t)stats->max.i;
    bool is_shown = sign->updates >= rd_check_limits.updates;
    if (!sign->updates || (record->index == RD_INDEX_EVALUATION_MODE && value == 1 && !is_shown))
        sign->first_step = record->step;
    /* The other signs are counts of updates themselves. */
    sign->updates = record->index == RD_INDEX_UNCLEARED ? sign->updates + 1 : rd_max(sign->updates, value);
    return 0;
}

void rd_signs_end_rank(struct rd_signs *signs, const struct rd_catalog *catalog, uint32_t rank,
                       struct rd_check_answer *answer)
{
    for (size_t tap = 0; tap < signs->capacity; tap++) {
        struct rd_sign sign = signs->by_tap[tap];
        signs->by_tap[tap] = (struct rd_sign){0};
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

void rd_signs_conclude(const struct rd_signs *signs, struct rd_check_answer *answer)
{
    for (int check = RD_CHECK_NEVER_CLEARED; check <= RD_CHECK_STALE_WEIGHTS; check++) {
        answer->is_checked[check] = signs->are_watched && answer->is_checked[RD_CHECK_NEVER_MOVES];
        answer->is_checked[check] |= rd_check_has_found(answer, check);
        if (signs->are_watched && !answer->is_checked[check])
            answer->obstacles[check] = answer->obstacles[RD_CHECK_NEVER_MOVES];
    }
}

void rd_signs_free(struct rd_signs *signs)
{
    free(signs->by_tap);
}
