/* What `check` has found, with like findings grouped, and what it could not check. Start from all zeros. */
#ifndef RD_ANSWERS_CHECK_FINDINGS_H
#define RD_ANSWERS_CHECK_FINDINGS_H

#include "answers/verdict.h"
#include "model/coverage.h"

/* Findings are listed in this order. */
enum rd_check_name {
    RD_CHECK_NONFINITE,
    RD_CHECK_SPIKE,
    RD_CHECK_REPLICA_DRIFT,
    RD_CHECK_SAME_BATCH,
    RD_CHECK_SKIPPED_STEPS,
    RD_CHECK_NO_GRADIENT,
    RD_CHECK_NEVER_MOVES,
    RD_CHECK_LOST_UPDATES,
    RD_CHECK_F16_RANGE,
    RD_CHECK_UNDERFLOW,
    RD_CHECK_NEVER_CLEARED,
    RD_CHECK_EVAL_MODE,
    RD_CHECK_STALE_WEIGHTS,
    RD_CHECK_IDLE_EXPERTS,
    RD_CHECK_END
};

/* What was seen. The comments say what a symptom's `counts` and `value` then hold. */
enum rd_ailment {
    RD_HEALTHY,
    RD_NONFINITE_STATE, /* The NaNs and the infinities. */
    RD_NONFINITE_RATE,

    RD_SPIKE, /* Its group is its place among the answer's spikes. */

    RD_DRIFT_FROM_START, /* Whether a majority agrees; and 1 + the last step at which all were equal. */
    RD_DRIFT_OF_SOME_RANKS,
    RD_DRIFT_OF_MOST_WEIGHTS,
    RD_DRIFT_OF_SOME_WEIGHTS,

    RD_SAME_BATCH,    /* The steps with the same batch, and all the steps. */
    RD_FALLING_SCALE, /* The skips, and the halvings. */

    RD_NEVER_FED, /* The updates that show it. */
    RD_FED_ZEROS,
    RD_NO_LONGER_FED,
    RD_NOW_FED_ZEROS,

    RD_STILL_UNHELD,
    RD_STILL_WITHOUT_STEP,
    RD_STILL_WAITING,
    RD_NO_LONGER_STEPPED,
    RD_STILL_CLEARED,
    RD_STILL_AT_ZERO_RATE,
    RD_STILL_THOUGH_UPDATED,
    RD_STALE_COPY,
    RD_NEVER_MOVED, /* These two are for a run that says nothing of the optimizer. */
    RD_STOPPED_MOVING,

    RD_LOST_TO_ROUNDING, /* The updates; the dtype; and the share that moved. */
    RD_BEYOND_F16,       /* The extreme value. */
    /* The steps; the first and the highest percentage of zeros; and the first root of the mean square of the rest. */
    RD_UNDERFLOW,

    RD_NEVER_CLEARED, /* The updates. */
    RD_EVAL_MODE,     /* The most updates in a row. */

    RD_OLD_COPY,        /* The updates that it has missed. */
    RD_STILL_FACTOR,    /* The same. */
    RD_REPEATED_OUTPUT, /* The steps at which it came again. */

    RD_EXPERT_DROPPED,   /* The updates since its last gradient; and those in which it had one. */
    RD_ROUTER_COLLAPSED, /* The experts that were never used; all those of that router; and the updates. */
    RD_AILMENT_END
};

enum rd_check_name rd_check_of(enum rd_ailment ailment);

/* Why a check was not made, or was made only in part. */
enum rd_obstacle {
    RD_NO_OBSTACLE,
    RD_NEEDS_WEIGHTS,
    RD_NEEDS_UPDATES,
    RD_NEEDS_OPTIMIZER,
    RD_NEEDS_SIGNS,
    RD_NEEDS_SCALER,
    RD_NEEDS_HISTORY,
    RD_NEEDS_OUTPUTS,
    RD_NEEDS_OUTPUT_GRADIENTS,
    RD_NEEDS_TWO_UPDATES,
    RD_NEEDS_FOUR_STEPS,
    RD_NEEDS_SAMPLES,
    RD_NEEDS_DENSER_GRADIENTS,
    RD_NEEDS_TWO_REPLICAS,
    RD_NEEDS_TWO_BATCHES,
    RD_HAS_ONLY_SHARDS,
    RD_HAS_SPLIT_WEIGHTS,
    RD_HAS_SPLIT_MODEL,
    RD_HAS_TOO_MANY_WEIGHTS,
    RD_HAS_TOO_MANY_SPIKES,
    RD_HAS_TOO_MANY_GAPS,
    RD_HAS_TOO_MANY_BATCHES,
    RD_OBSTACLE_END
};

/* One tensor's part in a finding. Those with the same ailment, group and model make one finding. */
struct rd_symptom {
    enum rd_ailment ailment;
    int64_t group, step;
    struct rd_tap_entry tap; /* Its texts are the catalog's, or NULL. */
    bool is_of_expert;
    uint32_t expert; /* Its number among those of its router. */
    uint64_t counts[3];
    double value;
};

struct rd_check_finding {
    struct rd_symptom earliest;
    struct rd_table names, ranks; /* A rank is a key of 32 bits. */
    struct rd_table experts;      /* Each key has 32 bits for the number of its name, and 32 for its own. */
};

struct rd_check_answer {
    struct rd_ledger ledger;
    const char *examples[RD_GROUND_END]; /* The name of the first parameter that was set aside. */
    struct rd_coverage coverage;
    struct rd_check_finding *findings; /* In the order of first sight. The ledger's faults count them. */
    size_t capacity;
    struct rd_spike *spikes; /* See spikes.h. */
    struct rd_table keys, models;
    bool is_checked[RD_CHECK_END];
    enum rd_obstacle obstacles[RD_CHECK_END];
    uint64_t waiting_experts;       /* They are idle, and may yet come back. */
    struct rd_symptom longest_wait; /* Among those. Its counts are as for RD_EXPERT_DROPPED. */
    bool has_updates;
    bool lacks_memory;
};

void rd_check_add(struct rd_check_answer *answer, const struct rd_symptom *symptom, uint32_t rank);
void rd_check_set_aside(struct rd_check_answer *answer, enum rd_ground ground, const char *name);
bool rd_check_has_found(const struct rd_check_answer *answer, enum rd_check_name check);
void rd_check_answer_free(struct rd_check_answer *answer);

#endif
