/* Whether data-parallel ranks train on the same batch. Start from all zeros, and take the ranks one after another.
 *
 * The ranks of a tensor-parallel group rightly share one. They compute other parts of the model's tensors, whereas
 * data-parallel ranks compute the same parts for their own rows. In a pipeline, only the first stage has the batch.
 * The places of outputs tell the two apart, so under tensor parallelism this needs the kind output. */
#ifndef RD_ANSWERS_CHECK_BATCHES_H
#define RD_ANSWERS_CHECK_BATCHES_H

#include "answers/check/findings.h"

struct rd_batch_digest {
    uint64_t digest; /* Of all the model's inputs in the step. */
    uint64_t seat;   /* The key of the place of its first output that is split over ranks, or 0. */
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
    bool is_too_large, has_seats;
};

/* Take in any record. These two return 0 or -ENOMEM. */
int rd_batches_add(struct rd_batches *batches, const struct rd_record *record, const struct rd_facts *facts);
int rd_batches_end_step(struct rd_batches *batches);
/* Whether it needs the facts of this record. */
bool rd_batches_want_facts(const struct rd_batches *batches, const struct rd_record *record);
/* `hides_split` says that the model is split in a way that no seat shows. Returns whether ranks with one seat have the
 * same batch. */
bool rd_batches_conclude(struct rd_batches *batches, bool hides_split, struct rd_check_answer *answer);
void rd_batches_free(struct rd_batches *batches);

/* Whether a record is a part of the batch itself. */
bool rd_batches_is_input(const struct rd_batches *batches, const struct rd_record *record);

#endif
