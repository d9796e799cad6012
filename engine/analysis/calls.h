/* Which call of one run stands for which call of another.
 *
 * Two runs may reach the same gradients by different calls: one recomputes, or splits its batch into micro-batches, or
 * has more ranks. This module counts each step's calls, and sets each record's `place`, by which it is paired. */
#ifndef RD_CALLS_H
#define RD_CALLS_H

#include "analysis/batch.h"

enum rd_side { RD_SIDE_A, RD_SIDE_B, RD_SIDE_NOISE, RD_SIDE_COUNT };

#define RD_KEY_RECOMPUTED 0x80000000u      /* It is added to a record's key, so that recomputations pair apart. */
#define RD_PLACE_FINAL 0x80000000u         /* A final gradient's place is this plus the number of sums before it. */
#define RD_PLACE_LAST_SUM (UINT32_MAX - 1) /* What the optimizer got, in runs whose sums or final gradients differ. */
/* These three get no partner. */
#define RD_PLACE_EARLIER_SUM (UINT32_MAX - 2)    /* Any other sum, in runs that add up differently. */
#define RD_PLACE_BEFORE_FINAL (UINT32_MAX - 3)   /* Its like in the other run is the partner of a final gradient. */
#define RD_PLACE_ONE_RUNS_FINAL (UINT32_MAX - 4) /* The other run did not watch its optimizer. */

static inline bool rd_place_has_no_partner(uint32_t place)
{
    return place >= RD_PLACE_ONE_RUNS_FINAL && place <= RD_PLACE_EARLIER_SUM;
}

struct rd_calls {
    struct rd_sweep *sweep;
    bool ranks_differ;               /* The two jobs had different numbers of ranks. */
    bool layouts_differ;             /* That is so, or they are sharded differently. */
    struct rd_numbering *numberings; /* By tap, for the side that is being read. */
    size_t numbering_capacity;
    uint64_t reading; /* A numbering from an earlier reading of the records is void. */
    struct rd_call_tally *tallies;
    size_t tally_count, tally_capacity;
    uint32_t *table;
    size_t table_size, table_capacity;
    bool must_place_sums;
    struct rd_lost_sums {
        bool known;
        int64_t first_step, last_step;
    } lost[2]; /* The steps at which each run dropped or skipped a parameter's gradient. */
};

static inline bool rd_kind_of_parameter(uint32_t kind)
{
    return kind == RD_KIND_PARAM || kind == RD_KIND_PARAM_GRAD;
}

/* Set the places of whole steps that are in the sweep's batches. Returns 0 or -ENOMEM, as do the stages below. */
int rd_calls_match(struct rd_calls *calls);

/* Whether a side's batch shows that calls must be counted. If no batch of a step does, its places are right already. */
bool rd_calls_matter(const struct rd_calls *calls, enum rd_side side);

/* rd_calls_match in stages, for a step that passes through the batches a piece at a time. Number and count every piece,
 * and conclude. If `must_place_sums` is then set, number every piece again, and place its sums.
 * Rewind before the first piece of each side. */
void rd_calls_begin(struct rd_calls *calls);
int rd_calls_number(struct rd_calls *calls, enum rd_side side);
int rd_calls_count(struct rd_calls *calls, enum rd_side side);
int rd_calls_conclude(struct rd_calls *calls);
void rd_calls_rewind(struct rd_calls *calls);
void rd_calls_place_sums(const struct rd_calls *calls, enum rd_side side);

/* Whether only the other side has rates or norms, as against an earlier release. Then a gradient that has no final
 * record may still have been changed before the optimizer got it. */
bool rd_calls_missed_optimizer(const struct rd_calls *calls, enum rd_side side);
/* Whether a loss covers another part of the batch than the other run's. */
bool rd_calls_split_loss(const struct rd_calls *calls, const struct rd_kept *loss);

/* Give the reason why two paired records may stand for different things, or NULL if there is none. */
int rd_calls_doubt(struct rd_calls *calls, const struct rd_kept *a, const struct rd_kept *b, const char **doubt,
                   struct rd_error *err);
void rd_calls_free(struct rd_calls *calls);

#endif
