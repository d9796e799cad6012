/* Which steps of a rank were dumped again by a later attempt. Readers show such a step from its latest attempt. */
#ifndef RD_REPEATS_H
#define RD_REPEATS_H

#include "format/index.h"

struct rd_run;
struct rd_rank;

struct rd_step_attempt {
    int64_t step;
    uint32_t attempt;
};

struct rd_repeats {
    struct rd_step_attempt *latest; /* By step. Steps that no earlier attempt can have are left out. */
    size_t count, capacity;
};

/* Find the repeats among these steps. This reads each index file at most once. */
int rd_repeats_find(struct rd_repeats *repeats, struct rd_run *run, struct rd_rank *rank, struct rd_step_range steps,
                    struct rd_error *err);
/* Whether an attempt after this one has the step. */
bool rd_repeats_hide(const struct rd_repeats *repeats, int64_t step, uint32_t attempt);

/* For qsort: by step, and then by attempt. */
int rd_step_attempt_order(const void *left, const void *right);

#endif
