/* Which call of one run stands for which call of another.
 *
 * Two runs may reach the same gradients by different calls: one recomputes, or splits its batch into micro-batches, or
 * has more ranks. This module counts each step's calls, and sets each record's `place`, by which it is paired. */
#ifndef RD_MODEL_CALLS_H
#define RD_MODEL_CALLS_H

#include "model/division.h"

#define RD_KEY_RECOMPUTED 0x80000000u      /* It is added to a record's key, so that recomputations pair apart. */
#define RD_PLACE_FINAL 0x80000000u         /* A final gradient's place is this plus the number of sums before it. */
#define RD_PLACE_LAST_SUM (UINT32_MAX - 1) /* What the optimizer got, in runs whose sums or final gradients differ. */
/* These four get no partner. */
#define RD_PLACE_EARLIER_SUM (UINT32_MAX - 2)    /* Any other sum, in runs that add up differently. */
#define RD_PLACE_BEFORE_FINAL (UINT32_MAX - 3)   /* Its like in the other run is the partner of a final gradient. */
#define RD_PLACE_ONE_RUNS_FINAL (UINT32_MAX - 4) /* The other run did not watch its optimizer. */
#define RD_PLACE_BOUNDARY                                                                       \
    (UINT32_MAX - 5) /* It lies between two stages, and the other run has other stages or none. \
                      */

static inline bool rd_place_has_no_partner(uint32_t place)
{
    return place >= RD_PLACE_BOUNDARY && place <= RD_PLACE_EARLIER_SUM;
}

/* What shows that the runs divide a step's batch differently. These are bits. */
enum rd_split {
    RD_SPLIT_IN_COUNT = 1, /* They have different numbers of micro-batches. */
    RD_SPLIT_IN_SIZE = 2,  /* They have as many, of different sizes. */
    RD_SPLIT_BY_RANK = 4,
};

/* A tally is of one of three things. With `rank` RD_NONE, it is of a key. With `key` RD_NONE too, it is of a step, and
 * has only `splits`. Otherwise it is of the sums of one tap on one rank, and `key` is that tap. */
struct rd_call_tally {
    int64_t step;
    uint32_t key, rank;
    uint32_t calls[RD_SIDE_COUNT]; /* Final gradients do not count. */
    uint32_t finals[RD_SIDE_COUNT];
    uint32_t sums_before_final[RD_SIDE_COUNT], final_call[RD_SIDE_COUNT]; /* Of the last final. */
    uint32_t series[RD_SIDE_COUNT]; /* How many ranks and models have these sums. */
    uint8_t kind, splits;
    uint32_t first_rank[2]; /* The elements are counted on this one. */
    uint64_t first_elements[2], all_elements[2];
};

static inline bool rd_calls_differ(const struct rd_call_tally *t)
{
    return t->calls[RD_SIDE_A] != t->calls[RD_SIDE_B];
}

struct rd_calls {
    struct rd_sweep *sweep;
    bool ranks_differ;               /* The two jobs had different numbers of ranks. */
    bool layouts_differ;             /* That is so, or they divide their tensors or their batch differently. */
    struct rd_divisions divisions;   /* Of the steps at hand, if the layouts differ. */
    uint32_t key_count;              /* The keys that were counted lie below this. */
    struct rd_numbering *numberings; /* By tap, for the side that is being read. */
    size_t numbering_capacity;
    uint64_t reading; /* A numbering from an earlier reading of the records is void. */
    struct rd_call_tally *tallies;
    size_t tally_capacity;
    struct rd_table table; /* It numbers the tallies. */
    bool must_place;
};

/* If the layouts differ, this must come before the calls of these steps are matched. */
int rd_calls_divide(struct rd_calls *calls, int64_t first_step, int64_t last_step, struct rd_error *err);

/* Set the places of whole steps that are in the sweep's batches. Returns 0 or -ENOMEM, as do the stages below. */
int rd_calls_match(struct rd_calls *calls);

/* Whether a side's batch shows that calls must be counted. If no batch of a step does, its places are right already. */
bool rd_calls_matter(const struct rd_calls *calls, enum rd_side side);

/* rd_calls_match in stages, for a step that passes through the batches a piece at a time. Number and count every piece,
 * and conclude. If `must_place` is then set, number every piece again, and place it.
 * Rewind before the first piece of each side. */
void rd_calls_begin(struct rd_calls *calls);
int rd_calls_number(struct rd_calls *calls, enum rd_side side);
int rd_calls_count(struct rd_calls *calls, enum rd_side side);
int rd_calls_conclude(struct rd_calls *calls);
void rd_calls_rewind(struct rd_calls *calls);
void rd_calls_place(const struct rd_calls *calls, enum rd_side side);

/* Whether only the other side has rates or norms, as against an earlier release. Then a gradient that has no final
 * record may still have been changed before the optimizer got it. */
bool rd_calls_missed_optimizer(const struct rd_calls *calls, enum rd_side side);
/* Whether a loss covers another part of the batch than the other run's. */
bool rd_calls_split_loss(const struct rd_calls *calls, const struct rd_kept *loss);

/* The tally of a record's key in its step, or NULL if the step's calls did not need counting. */
const struct rd_call_tally *rd_calls_tally(const struct rd_calls *calls, const struct rd_kept *record);
uint8_t rd_calls_splits_at(const struct rd_calls *calls, int64_t step);
void rd_calls_free(struct rd_calls *calls);

#endif
