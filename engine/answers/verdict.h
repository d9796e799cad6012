/* The judge. An answer counts its faults, and each thing that it sets aside, in a ledger. Only this gives a verdict. */
#ifndef RD_ANSWERS_VERDICT_H
#define RD_ANSWERS_VERDICT_H

#include "model/batch.h"

/* Each ground for setting something aside. verdict.c has their bases, and present/grounds.c their words. */
enum rd_ground {
    RD_NO_GROUND,

    /* nan */
    RD_GROUND_SCALER_SKIP,
    RD_GROUND_MASK,
    RD_GROUND_HARMLESS_OPERATOR,
    RD_GROUND_UNCONFIRMED_MASK,
    RD_GROUND_AFTER_OVERFLOW,
    RD_GROUND_FALLING_SCALE,
    RD_GROUND_UNFOLLOWED_OPERATOR,
    RD_GROUND_NO_VALUES,

    /* diff: the notes */
    RD_GROUND_DIMENSIONS_OF_1,
    RD_GROUND_LAYOUT,
    RD_GROUND_EARLIER_SUM,
    RD_GROUND_RECOMPUTED,
    RD_GROUND_CANCELLED,
    RD_GROUND_INSERTED_OPERATOR,
    RD_GROUND_UNJUDGED_OPERATOR,
    RD_GROUND_UNUSED_OUTPUT,
    RD_GROUND_ONE_RUNS_OPERATORS,
    RD_GROUND_SPLIT_OPERATORS,
    RD_GROUND_BEFORE_FINAL,
    RD_GROUND_ONE_RUNS_FINAL,
    RD_GROUND_ONE_RUNS_KIND,
    RD_GROUND_ONE_RUNS_PHASE,
    RD_GROUND_PROBE,
    RD_GROUND_SCALAR_OF_PART,
    RD_GROUND_BOUNDARY,
    RD_GROUND_ONE_LAYOUTS,
    RD_GROUND_SCALED_GRADIENT,
    RD_GROUND_UNPLACED,
    RD_GROUND_NO_TWINS,
    RD_GROUND_REROUTED,
    RD_GROUND_NARROWED,

    /* diff: what was not compared */
    RD_GROUND_DAMAGE,
    RD_GROUND_NO_PAYLOAD,
    RD_GROUND_NO_PAYLOAD_FOR_SIZE,
    RD_GROUND_NO_PAYLOAD_OR_HASH,
    RD_GROUND_STORED_OTHERWISE,
    RD_GROUND_TOO_NARROW,
    RD_GROUND_NO_NOISE,
    RD_GROUND_MISSING_SHARD,
    RD_GROUND_MIXED_ATTEMPTS,
    RD_GROUND_UNKNOWN_PLACE,
    RD_GROUND_SHAPE_BY_RANKS,
    RD_GROUND_PARTIAL_SUM,
    RD_GROUND_UNKNOWN_FINAL,
    RD_GROUND_LOST_SUM,
    RD_GROUND_SPLIT_BY_RANK,
    RD_GROUND_MICRO_BATCHES,
    RD_GROUND_OTHER_RECOMPUTATIONS,
    RD_GROUND_OTHER_OUTPUTS,
    RD_GROUND_UNPAIRED_WRITER,
    RD_GROUND_OTHER_OPERATORS,
    RD_GROUND_TOO_MANY_OPERATORS,
    RD_GROUND_SQUARE_TRANSPOSE,
    RD_GROUND_UNSTATED_SOURCE,
    RD_GROUND_NOISE,
    RD_GROUND_DOUBTFUL_TWINS,
    RD_GROUND_MAYBE_REROUTED,
    RD_GROUND_WEIGHT_AT_OTHER_TIME,
    RD_GROUND_NO_TWIN,

    /* diff: what the answer explains in other ways */
    RD_GROUND_UNMATCHED,
    RD_GROUND_UNVOUCHED,
    RD_GROUND_STRETCH,
    RD_GROUND_FURTHER_PASSES,
    RD_GROUND_OTHER_RANKS,
    RD_GROUND_OTHER_MODELS,
    RD_GROUND_DOUBTFUL_TOKENS,
    RD_GROUND_DOUBTFUL_LOGPROBS,

    /* check */
    RD_GROUND_NOT_ITS_TURN,
    RD_GROUND_NEVER_CHOSEN,
    RD_GROUND_CANCELLED_BIAS,
    RD_GROUND_MAYBE_CANCELLED,
    RD_GROUND_AWAITS_OPTIMIZER,
    RD_GROUND_SEEMS_SPLIT,
    RD_GROUND_TOO_LARGE,

    RD_GROUND_END
};

#define RD_GROUND_FIRST_NOTE RD_GROUND_DIMENSIONS_OF_1
#define RD_GROUND_FIRST_UNCOMPARED RD_GROUND_DAMAGE
#define RD_GROUND_END_OF_UNCOMPARED RD_GROUND_UNMATCHED

enum rd_basis {
    RD_BASIS_GUESSED,  /* It may be harmless, and the run does not show that. */
    RD_BASIS_UNSEEN,   /* It could not be looked at. */
    RD_BASIS_OBSERVED, /* The run shows that it is harmless. Only this lets a run be cleared. */
};

enum rd_basis rd_basis_of(enum rd_ground ground);

/* Start from all zeros. */
struct rd_ledger {
    uint64_t faults;
    uint64_t passed; /* What was examined, and is in order. */
    bool lacks_records;
    uint64_t counts[RD_GROUND_END];
    struct rd_copy *firsts[RD_GROUND_END]; /* An example, or NULL. */
};

/* These two count a record, and keep the first of each ground. */
void rd_set_aside(struct rd_ledger *ledger, enum rd_ground ground, const struct rd_cursor *cursor);
void rd_set_aside_kept(struct rd_ledger *ledger, enum rd_ground ground, const struct rd_batch *batch,
                       const struct rd_kept *record);
/* How many were set aside on the grounds that an answer of `diff` lists as uncompared. */
uint64_t rd_ledger_uncompared(const struct rd_ledger *ledger);
enum rd_verdict rd_verdict_of(const struct rd_ledger *ledger);
/* This leaves it empty, and ready for use. */
void rd_ledger_free(struct rd_ledger *ledger);

#endif
