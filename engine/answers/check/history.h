/* What has happened to one parameter on one rank, and what that says of it. Start from all zeros. */
#ifndef RD_ANSWERS_CHECK_HISTORY_H
#define RD_ANSWERS_CHECK_HISTORY_H

#include "answers/check/findings.h"

/* Updates in a row, up to the latest. */
struct rd_streak {
    uint32_t count;
    int64_t first_step;
};

static inline void rd_streak_extend(struct rd_streak *streak, int64_t step)
{
    streak->first_step = streak->count++ ? streak->first_step : step;
}

struct rd_history {
    /* Since the last update. */
    bool has_gradient_record, has_fresh_gradient, has_nonfinite_gradient;
    struct rd_streak unused; /* The fresh gradients. */
    double gradient_share;   /* Of the elements, those whose gradient is not zero. */
    bool has_final;
    double final_share; /* The same, in what the optimizer got. */
    bool has_change;
    double moved_share;

    bool has_changed_broadly; /* In the last update, most of its elements had a gradient, and most moved. */
    bool has_hash, has_copy_hash;
    uint64_t hash, copy_hash;
    uint32_t updates; /* Those in which it was meant to learn. */
    uint32_t fed_updates, moves;
    uint32_t most_unused; /* The most fresh gradients that have come between two updates. */
    bool has_had_gradient_record;
    bool is_unheld;
    bool is_too_sparse;   /* In some update, the sample could not show what rounding did. */
    bool is_intermittent; /* It has had a gradient, then none, and then one again. */
    bool has_begun_late;  /* It had no gradient at first, not even zeros, and then got one. */
    struct rd_streak starved, still, stale_copy, zeroed;
    bool gets_zeros; /* The gradient that it lacks is there, and is all zeros. */
    enum rd_update_state still_state;
    bool copy_has_moved;
    uint32_t narrow_updates;      /* Those that rounding could lose. */
    uint32_t compensated_updates; /* Its signs can show by chance, and can take some updates to show. */
    double moved_share_sum;
    int64_t first_lost_step;
    bool has_lost;
    /* Each is a root of the mean square. Only those that an update met count as the first that is not 0, or the
     * largest. */
    double last_gradient, first_gradient, largest_gradient;
};

struct rd_diagnosis {
    enum rd_ailment ailment;
    int64_t step;
    uint32_t count; /* Of the updates that show it. */
    double moved_share;
};

/* What the other records of a step say. */
struct rd_occasion {
    bool is_skipped;          /* By a loss scaler. */
    bool has_gradients;       /* Some parameter of its model has a record of its gradient in this step. */
    bool optimizer_got_zeros; /* So says its sample of the gradients. */
    bool is_compensated;      /* The optimizer was seen to keep what rounding would lose. */
};

void rd_history_add_gradient(struct rd_history *history, const struct rd_record *record, const struct rd_facts *facts,
                             struct rd_occasion occasion);
void rd_history_add_change(struct rd_history *history, const struct rd_record *record);
/* The record is of the kind updated_param, and comes after the step's others. */
void rd_history_add_value(struct rd_history *history, const struct rd_record *record, const struct rd_facts *facts,
                          struct rd_occasion occasion);
struct rd_diagnosis rd_history_diagnose(const struct rd_history *history);

#endif
