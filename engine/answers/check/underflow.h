/* Whether f16 gradients are too small for that type. A ReLU or a mask makes zeros too, so this goes by the size of the
 * elements that are left. Start from all zeros, and take the ranks one after another. */
#ifndef RD_ANSWERS_CHECK_UNDERFLOW_H
#define RD_ANSWERS_CHECK_UNDERFLOW_H

#include "answers/check/findings.h"

struct rd_underflow {
    struct rd_small_gradient *by_tap;
    size_t capacity;
    bool has_gradients;
};

/* The record is an f16 gradient with statistics. Returns 0 or -ENOMEM. */
int rd_underflow_add(struct rd_underflow *underflow, const struct rd_record *record, uint32_t tap);
void rd_underflow_end_rank(struct rd_underflow *underflow, const struct rd_catalog *catalog, uint32_t rank,
                           struct rd_check_answer *answer);
void rd_underflow_free(struct rd_underflow *underflow);

#endif
