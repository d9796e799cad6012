/* What an answer looked at: which names, kinds, ranks and steps. Start from all zeros. */
#ifndef RD_COVERAGE_H
#define RD_COVERAGE_H

#include <stddef.h>

#include "base/error.h"

struct rd_coverage {
    bool *taps; /* By the tap's number in one catalog. */
    size_t tap_capacity;
    uint32_t *ranks; /* Ascending. */
    size_t rank_count, rank_capacity;
    uint32_t last_rank;
    int64_t first_step, last_step; /* They mean nothing while rank_count is 0. */
};

int rd_coverage_grow(struct rd_coverage *coverage, uint32_t tap, uint32_t rank, int64_t step);

/* Count a record. Returns 0 or -ENOMEM. */
static inline int rd_coverage_add(struct rd_coverage *c, uint32_t tap, uint32_t rank, int64_t step)
{
    if ((tap >= c->tap_capacity || rank != c->last_rank) && rd_coverage_grow(c, tap, rank, step) < 0)
        return -ENOMEM;
    c->taps[tap] = true;
    c->first_step = rd_min(c->first_step, step);
    c->last_step = rd_max(c->last_step, step);
    return 0;
}

/* This leaves it empty, and ready for use. */
void rd_coverage_free(struct rd_coverage *coverage);

#endif
