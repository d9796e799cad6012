/* What has happened to one parameter on one rank, and what that says of it. Start from all zeros. */
#ifndef RD_CHECK_HISTORY_H
#define RD_CHECK_HISTORY_H

#include "analysis/check_labels.h"

/* Updates in a row, up to the latest. */
struct rd_streak {
    uint32_t count;
    int64_t first_step;
};

struct rd_history {
    /* Since the last update. */
    bool has_gradient_record, has_fresh_gradient, has_nonfinite_gradient;
    struct rd_streak unused; /* The fresh gradients. */
    double gradient_share;   /* Of the elements, those whose gradient is not zero. */
    bool has_final;
    double final_share; /* The same, in what the optimizer got. */
    bool has_change;
    double moved_share;

    bool has_hash, has_copy_hash;
    uint64_t hash, copy_hash;
    uint32_t updates; /* Those in which it was meant to learn. */
    uint32_t fed_updates, moves;
    uint32_t most_unused; /* The most fresh gradients that have come between two updates. */
    bool has_had_gradient_record;
    bool is_unheld;
    bool is_too_sparse;   /* In some update, the sample could not show what rounding did. */
    bool is_intermittent; /* It has had a gradient, then none, and then one again. */
    struct rd_streak starved, still, stale_copy, zeroed;
    bool gets_zeros; /* The gradient that it lacks is there, and is all zeros. */
    enum rd_update_state still_state;
    bool copy_has_moved;
    uint32_t narrow_updates; /* Those that rounding could lose. */
    double moved_share_sum;
    int64_t first_lost_step;
    bool has_lost;
    double first_gradient, largest_gradient; /* The root of the mean square. The first is the first that is not 0. */
};

enum rd_ailment {
    RD_HEALTHY,
    RD_NEVER_FED,
    RD_FED_ZEROS,
    RD_NO_LONGER_FED,
    RD_NOW_FED_ZEROS,
    RD_STILL_UNHELD,
    RD_STILL_WITHOUT_STEP,
    RD_NO_LONGER_STEPPED,
    RD_STILL_CLEARED,
    RD_STILL_AT_ZERO_RATE,
    RD_STILL_THOUGH_UPDATED,
    RD_STALE_COPY,
    RD_LOST_TO_ROUNDING,
    RD_NEVER_MOVED, /* These two are for a run that says nothing of the optimizer. */
    RD_STOPPED_MOVING,
};

struct rd_diagnosis {
    enum rd_ailment ailment;
    int64_t step;
    uint32_t count; /* Of the updates that show it. */
    double moved_share;
};

struct rd_step_facts {
    bool is_skipped;          /* By a loss scaler. */
    bool has_gradients;       /* Some parameter of its model has a record of its gradient in this step. */
    bool optimizer_got_zeros; /* So says its sample of the gradients. */
};

void rd_history_add_gradient(struct rd_history *history, const struct rd_record *record, const struct rd_labels *labels,
                             struct rd_step_facts facts);
void rd_history_add_change(struct rd_history *history, const struct rd_record *record);
/* The record is of the kind updated_param, and comes after the step's others. */
void rd_history_add_value(struct rd_history *history, const struct rd_record *record, const struct rd_labels *labels,
                          struct rd_step_facts facts);
struct rd_diagnosis rd_history_diagnose(const struct rd_history *history);

#endif
