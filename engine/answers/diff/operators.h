/* What the two halves of the operators' comparison share. operators.c judges a step, and operator_origin.c says
 * why its streams part. */
#ifndef RD_ANSWERS_DIFF_OPERATORS_H
#define RD_ANSWERS_DIFF_OPERATORS_H

#include "answers/diff/diff.h"
#include "answers/diff/operator_stream.h"

struct rd_operator_step {
    struct rd_diff *diff;
    int64_t number;
    struct rd_operator_stream streams[2];
    struct rd_error *err;
};

struct rd_operator_pair {
    struct rd_whole wholes[2];
    struct rd_part parts[2];
    struct rd_comparison comparison;
};

/* operator_origin.c */

/* Compare a record of A's stream with one of B's. */
int rd_operator_compare(struct rd_operator_step *step, uint32_t a, uint32_t b, struct rd_operator_pair *pair);
/* A call of A differs from its partner. Explain it, unless an earlier one did so. */
int rd_origin_consider(struct rd_operator_step *step, const struct rd_operator_call *a);
/* Keep the calls that only one run has, whose results the next step may read. Returns 0 or -ENOMEM. */
int rd_origin_remember(struct rd_operator_step *step);

#endif
