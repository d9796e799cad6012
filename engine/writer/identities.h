/* The steps and calls that each identity has used, so that no two records share one. Writer only.
 *
 * A producer cannot always know: a step may be begun twice, and a caller may give any step and call. So the writer
 * gives a record the next free call if its own is taken.
 *
 * A regular job needs two spans for each identity, however long it runs. If irregular ones outgrow the budget, the
 * older half of a list becomes one span. That counts its gaps as used, so a very late record may get a higher call than
 * it needed, but never one that is taken. */
#ifndef RD_WRITER_IDENTITIES_H
#define RD_WRITER_IDENTITIES_H

#include "base/error.h"

/* The calls from first_call to last_call, at every stride-th step from first_step to last_step. */
struct rd_span {
    int64_t first_step, last_step;
    int64_t stride; /* 0 for a single step. */
    uint32_t first_call, last_call;
};

/* Ordered by step and call. Only spans of a single step share that step with others. */
struct rd_spans {
    struct rd_span *items;
    uint32_t count, capacity;
};

struct rd_identities {
    struct rd_spans *lists; /* By identity number. */
    size_t list_capacity;
    size_t extra_spans; /* The capacity of all lists beyond their first few spans. */
};

void rd_identities_free(struct rd_identities *identities);
/* Take *call, or else raise it to the next that is free at this step. Returns false if there is no memory. */
bool rd_identities_claim(struct rd_identities *identities, uint32_t identity_number, int64_t step, uint32_t *call);

#endif
