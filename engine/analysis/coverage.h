/* What an answer looked at: which names, kinds, ranks and steps. Start from all zeros. */
#ifndef RD_COVERAGE_H
#define RD_COVERAGE_H

#include "analysis/catalog.h"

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

/* The `covered` object of an answer, or NULL for lack of memory. Its steps are null if no record was counted. */
json_t *rd_coverage_object(const struct rd_coverage *coverage, const struct rd_catalog *catalog);

/* Such an object in words: "the outputs and gradients of 25 names, at steps 0 to 9, on 2 ranks". */
struct rd_coverage_text {
    char text[256];
};
struct rd_coverage_text rd_coverage_text(json_t *covered);
/* Add "That covers" and those words as a sentence, unless nothing was covered. */
void rd_say_coverage(json_t *sentences, json_t *covered);

/* This leaves it empty, and ready for use. */
void rd_coverage_free(struct rd_coverage *coverage);

#endif
