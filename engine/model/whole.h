/* A tensor as the records that make it up: one, its replicas on several ranks, or its shards. */
#ifndef RD_MODEL_WHOLE_H
#define RD_MODEL_WHOLE_H

#include "model/batch.h"

/* A record, and where it lies in the whole tensor. */
struct rd_part {
    const struct rd_kept *record;
    int64_t offset[RD_MAX_DIMS], shape[RD_MAX_DIMS];
};

/* How records lie in their tensor, from the simplest case to the hardest. */
enum rd_layout { RD_LAYOUT_WHOLE, RD_LAYOUT_SLICES, RD_LAYOUT_IRREGULAR };

struct rd_whole {
    struct rd_batch *batch;
    struct rd_part *parts; /* By rank; but by offset after rd_whole_join. */
    size_t count, capacity;
    size_t gathered; /* The parts that rd_whole_join left out lie between `count` and this. */
    enum rd_layout layout;
    bool ragged; /* The records disagree on the tensor's shape or dtype. */
    uint32_t ndim;
    int64_t shape[RD_MAX_DIMS];
};

/* Take the chain of records that begins at `first`: those of one model, or all if that is NULL. 0 or -ENOMEM. */
int rd_whole_gather(struct rd_whole *whole, struct rd_batch *batch, uint32_t first, const char *model);
/* The same for all that a cursor gives, which must be of one step. They go into `sweep`, which starts from all zeros.
 * Their payloads cannot be read through it. */
int rd_whole_read(struct rd_whole *whole, struct rd_sweep *sweep, struct rd_cursor *cursor, struct rd_error *err);

enum rd_join { RD_JOINED, RD_JOIN_IRREGULAR, RD_JOIN_MISSING_SHARD, RD_JOIN_MIXED_ATTEMPTS };

/* Make one tensor of the parts, or say why they make none. Parts with one offset are then replicas that differ. */
enum rd_join rd_whole_join(struct rd_whole *whole);
/* Make a tensor of one rank's record, or of the first record if that rank has none. `part` is its storage. */
void rd_whole_of_rank(struct rd_whole *one, struct rd_part *part, const struct rd_whole *all, uint32_t rank);
/* Make a tensor of one record. */
void rd_whole_of_record(struct rd_whole *one, struct rd_part *part, struct rd_batch *batch,
                        const struct rd_kept *record);
/* A model's large output has only statistics by default, and is most often its last module's. For such a record, give
 * one of its step that has a payload and its very values, perhaps in a narrower dtype; or NULL. */
const struct rd_kept *rd_kept_stand_in(struct rd_batch *batch, const struct rd_kept *record);
/* Give a tensor the shape of another, if they differ only by dimensions of 1. Returns whether they do. */
bool rd_whole_reshape(struct rd_whole *whole, const struct rd_whole *like);

/* Call `each` for every part of `a` and every part of `b` that share an element, until it returns anything but 0.
 * The two have one shape, and their parts are in order of offset. */
int rd_whole_overlaps(const struct rd_whole *a, const struct rd_whole *b,
                      int (*each)(const struct rd_part *a, const struct rd_part *b, void *arg), void *arg);

static inline bool rd_same_sizes(const int64_t *a, const int64_t *b, uint32_t ndim)
{
    for (uint32_t i = 0; i < ndim; i++)
        if (a[i] != b[i])
            return false;
    return true;
}

static inline bool rd_same_slice(const struct rd_part *a, const struct rd_part *b, uint32_t ndim)
{
    return rd_same_sizes(a->offset, b->offset, ndim) && rd_same_sizes(a->shape, b->shape, ndim);
}

static inline bool rd_same_shape(const struct rd_whole *a, const struct rd_whole *b)
{
    return a->ndim == b->ndim && rd_same_sizes(a->shape, b->shape, a->ndim);
}

#endif
