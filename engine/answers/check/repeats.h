/* Whether a module gives the same output for the same input of its model, though its weight has moved. This follows the
 * first few inputs of each phase, since a validation set or an epoch comes round to those again.
 * Start from all zeros, and take the ranks one after another. */
#ifndef RD_ANSWERS_CHECK_REPEATS_H
#define RD_ANSWERS_CHECK_REPEATS_H

#include "answers/check/findings.h"

#define RD_INPUTS_IN_PHASE 2
#define RD_FOLLOWED_INPUTS (RD_INPUTS_IN_PHASE * (size_t)RD_PHASE_END)

struct rd_repeats {
    uint64_t inputs[RD_FOLLOWED_INPUTS]; /* The digests of those that are followed. */
    uint32_t input_count, counts_by_phase[RD_PHASE_END];

    /* The running call of a model. */
    uint64_t digest;
    bool is_new;       /* It has had no output yet. */
    uint32_t followed; /* 1 + the place of its input, or 0. */
    uint64_t call;     /* This counts the calls that are followed. */

    struct rd_repeated_output *by_tap;
    size_t capacity;
};

/* These take records with statistics. `changes` grows with each update that must change the output. */
void rd_repeats_add_input(struct rd_repeats *repeats, const struct rd_record *record);
/* Returns 0 or -ENOMEM. */
int rd_repeats_add_output(struct rd_repeats *repeats, const struct rd_record *record, uint32_t tap, uint64_t changes);
void rd_repeats_end_rank(struct rd_repeats *repeats, const struct rd_catalog *catalog, uint32_t rank,
                         struct rd_check_answer *answer);
void rd_repeats_free(struct rd_repeats *repeats);

#endif
