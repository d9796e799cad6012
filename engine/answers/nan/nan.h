/* The first record that is not finite: on each rank, and then among the ranks. One pass over the index. */
#ifndef RD_ANSWERS_NAN_H
#define RD_ANSWERS_NAN_H

#include "answers/nan/blame.h"
#include "answers/nan/origins.h"
#include "answers/nan/spread.h"
#include "answers/verdict.h"
#include "model/coverage.h"
#include "model/tokens.h"

#define RD_NAN_BEFORE 5
#define RD_NAN_MOST_MASKS 100

/* The first bad record of a rank. */
struct rd_nan_finding {
    struct rd_copy *copy;
    uint32_t tap;
    struct rd_stats stats; /* They were computed from the payload if the record has none. */
    bool has_element;
    uint64_t element;                        /* The number of its first bad one, */
    double value;                            /* and that one's value. */
    struct rd_address before[RD_NAN_BEFORE]; /* The good records before it, in a ring. */
    uint64_t good_count;
};

/* How a rank's first bad record stands to the first of all. */
enum rd_nan_role {
    RD_NAN_UNRELATED, /* As far as the run shows. */
    RD_NAN_FIRST,     /* It is the maker, if there is one. */
    RD_NAN_ALIKE,     /* It is in the same place. */
    RD_NAN_RECEIVED,
};

struct rd_nan_rank {
    uint32_t rank;
    struct rd_nan_position position;
    bool has_operator; /* One of its own operators was seen to make a NaN. */
    enum rd_nan_role role;
};

struct rd_nan_answer {
    struct rd_ledger ledger; /* Its faults are the bad records. */
    struct rd_coverage coverage;
    uint64_t records;
    struct rd_nan_finding first; /* Its copy is NULL if there is none. */
    struct rd_token_of token;    /* Of its first bad element. */
    struct rd_copy *first_grave; /* If `first` has only -inf: the first record of its rank with a NaN or a +inf. */
    struct rd_nan_rank *ranks;
    size_t rank_count, rank_capacity;

    /* In a run of several ranks. */
    struct rd_nan_position position; /* Of `first`. */
    bool is_by_clock;                /* Nothing else put it before some other rank's. */
    bool may_be_received;
    bool has_maker;
    uint32_t maker; /* The rank that made it. */

    /* Where it arose. Operators say that if they were recorded, and otherwise the modules' flow does. */
    struct rd_origin origin;
    struct rd_blame blame;
    bool has_blame;
    bool may_be_mask;   /* It has only -inf, whose origin the run does not state. */
    bool may_be_victim; /* Of a record that the filter leaves out. */

    struct rd_origin unread;    /* The first bad value of an operator that ended in a tensor which none read. */
    struct rd_table mask_names; /* The first few. */
    uint64_t skipped_steps;     /* Those with gradients that were set aside. */
    uint64_t final_halvings;    /* The most with which a rank ends, at a skipped step. */
    bool has_stuck_scale;
    bool saw_model_outputs, saw_marks;
};

/* `strict` sets nothing aside. Free the answer even after a failure. */
int rd_find_nan(struct rd_nan_answer *answer, struct rd_reading *reading, bool strict,
                const struct rd_onlooker *onlooker);
void rd_nan_answer_free(struct rd_nan_answer *answer);

/* The first fault of a rank's latest attempt that has one in a replaced step, or NULL. The caller frees it. */
struct rd_copy *rd_find_replaced_nan(struct rd_reading *reading, uint32_t rank);

#endif
