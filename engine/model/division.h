/* How a job divides a step's batch among its ranks, replicas and micro-batches, as the model's own inputs show.
 *
 * A *round* is one call of the model on one rank. A *portion* is the rows that a round had. Rounds with the same inputs
 * have one portion, as the ranks of a tensor-parallel group do. So do the stages of a pipeline, for each micro-batch.
 * Start from all zeros. */
#ifndef RD_MODEL_DIVISION_H
#define RD_MODEL_DIVISION_H

#include <assert.h>

#include "model/row_order.h"

struct rd_divisions {
    struct rd_sweep inputs; /* It borrows the runs. */
    struct rd_table models; /* It stays empty if each run has only one. */
    struct rd_table numbers, rounds, boundaries, stacked_steps;
    struct rd_division *divisions; /* By number. */
    struct rd_round *round_list;
    size_t capacity, round_capacity;
    bool ranks_differ;
    bool has_stages[RD_SIDE_COUNT];
};

/* Read these steps of a sweep's runs, whichever taps its filters choose, in place of those that were read before. */
int rd_divisions_read(struct rd_divisions *divisions, const struct rd_sweep *sweep, int64_t first_step,
                      int64_t last_step, struct rd_error *err);
void rd_divisions_free(struct rd_divisions *divisions);

/* NULL unless A and B both have inputs of the tap's model in that step. */
struct rd_division *rd_division_of(const struct rd_divisions *divisions, const struct rd_tap_entry *tap, int64_t step);
/* The number of the portion of a record's round, or RD_NONE. */
uint32_t rd_portion_of(const struct rd_divisions *divisions, const struct rd_division *division, enum rd_side side,
                       const struct rd_kept *record);
/* Whether a record is what one stage of a pipeline gives another, or the gradient of that. */
bool rd_is_boundary(const struct rd_divisions *divisions, enum rd_side side, const struct rd_tap_entry *tap,
                    const struct rd_kept *record);
bool rd_is_stacked_at(const struct rd_divisions *divisions, int64_t step);

/* For a tap that has `calls` in each round: give a record its round, and its call within that as its place. */
static inline void rd_set_round(struct rd_kept *record, const struct rd_share *share, uint32_t calls)
{
    assert(calls);
    uint32_t turn = record->place / share->replicas;
    record->round = turn / calls * share->replicas + record->place % share->replicas;
    record->place = turn % calls;
}

#endif
