/* What the two halves of the operators' comparison share. operator_diff.c judges a step, and operator_origin.c says
 * why its streams part. */
#ifndef RD_OPERATOR_DIFF_H
#define RD_OPERATOR_DIFF_H

#include "analysis/diff.h"
#include "analysis/operator_stream.h"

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

/* Compare a record of A's stream with one of B's. */
int rd_operator_compare(struct rd_operator_step *step, uint32_t a, uint32_t b, struct rd_operator_pair *pair);
/* Whether a call of A and its partner are known to have read the same bytes. */
bool rd_operator_inputs_equal(const struct rd_operator_stream *streams, const struct rd_operator_call *a);

/* A call of A differs from its partner. Explain it, unless an earlier one did so. */
int rd_origin_consider(struct rd_operator_step *step, const struct rd_operator_call *a);
/* Keep the calls that only one run has, whose results the next step may read. */
void rd_origin_remember(struct rd_operator_step *step);

#endif
