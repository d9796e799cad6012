/* Whether ranks train on the same batch. Start from all zeros, and take the ranks one after another. */
#ifndef RD_ANSWERS_CHECK_BATCHES_H
#define RD_ANSWERS_CHECK_BATCHES_H

#include "answers/check/findings.h"

struct rd_batch_digest {
    uint64_t digest; /* Of all the model's inputs in the step. */
    int64_t step;
    uint32_t rank;
};

struct rd_batches {
    struct rd_batch_digest current;
    bool has_input, has_trained;
    struct rd_batch_digest *digests;
    size_t count, capacity;
    struct rd_table names; /* Of the inputs. */
    bool is_from_callback;
    bool is_too_large;
};

/* Take in any record. These two return 0 or -ENOMEM. */
int rd_batches_add(struct rd_batches *batches, const struct rd_record *record);
int rd_batches_end_step(struct rd_batches *batches);
/* Returns whether some ranks have the same batch. */
bool rd_batches_conclude(struct rd_batches *batches, bool is_model_parallel, struct rd_check_answer *answer);
void rd_batches_free(struct rd_batches *batches);

#endif
