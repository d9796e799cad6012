/* A tensor as the records that make it up: one, or shards, terms, replicas and portions of the batch.
 *
 * Gather the records, join them (join.h), and then read the tensor a box at a time. Replicas that differ make several
 * *versions* of it. Start from all zeros. */
#ifndef RD_MODEL_WHOLE_H
#define RD_MODEL_WHOLE_H

#include "model/batch.h"

struct rd_box {
    int64_t offset[RD_MAX_DIMS], shape[RD_MAX_DIMS];
};

/* A box of the whole tensor, and where a record has it. A record may have several. */
struct rd_part {
    const struct rd_kept *record;
    uint64_t start; /* In the record's elements, as are the strides. */
    uint32_t ndim;
    uint32_t term, version;
    bool is_last_version; /* It serves for the later ones too. */
    bool is_copy;         /* Another part has the same bytes for the same place. */
    struct rd_box box;
    int64_t strides[RD_MAX_DIMS];
};

struct rd_member {
    const struct rd_kept *record;
    uint32_t portion; /* Or RD_NONE. */
};

struct rd_whole {
    struct rd_batch *batch;
    const struct rd_kept *record; /* The first, which stands for the tensor. */
    struct rd_member *members;
    size_t member_count, member_capacity;

    /* Once it is joined: */
    struct rd_part *parts; /* By record. The copies lie between `count` and `count_with_copies`. */
    size_t count, count_with_copies, capacity;
    uint32_t ndim;
    int64_t shape[RD_MAX_DIMS];
    uint32_t term_count, version_count;
    double divisor; /* Of the sum of its terms. */

    /* Once it is chosen: */
    uint32_t version;
    double scale;
    uint32_t dtype; /* In which it is read. That is F64 if it must be computed. */
    bool has_stats;
    struct rd_stats stats; /* Of a sum, only the mean is known, and whether any term is not finite. Its l2 is NaN. */
};

/* Take the chain of records that begins at `first`: those of one model, or all if that is NULL. 0 or -ENOMEM. */
int rd_whole_gather(struct rd_whole *whole, struct rd_batch *batch, uint32_t first, const char *model);
/* A pipeline's stage may keep an Identity in the place of a module that another stage owns. This moves such members
 * behind the others and out of `member_count`, and returns how many they are. */
size_t rd_whole_drop_placeholders(struct rd_whole *whole);
/* Make a tensor of one record, with nothing to free. `part` is its storage. */
void rd_whole_of_record(struct rd_whole *one, struct rd_part *part, struct rd_batch *batch,
                        const struct rd_kept *record);
/* The same for one rank's record among the members, or for the first if that rank has none. */
void rd_whole_of_rank(struct rd_whole *one, struct rd_part *part, const struct rd_whole *all, uint32_t rank);
void rd_whole_free(struct rd_whole *whole);

/* Choose a version, or the last if it has fewer, and a factor for its values. */
void rd_whole_choose(struct rd_whole *whole, uint32_t version, double scale);
/* Copy a box of the tensor to `to`. Every part must have its payload. -EBADMSG or -ENOENT means damage. */
int rd_whole_fill(const struct rd_whole *whole, const struct rd_box *box, void *to, struct rd_error *err);
/* Call `each` for the runs of elements that a part has in a box, until it returns anything but 0. */
typedef int rd_run_visitor(void *arg, uint64_t in_record, uint64_t in_box, uint64_t count);
int rd_part_runs(const struct rd_part *part, const struct rd_box *box, rd_run_visitor *each, void *arg);

/* A model's large output has only statistics by default, and is most often its last module's. For such a record, give
 * one of its step that has a payload and its very values, perhaps in a narrower dtype; or NULL. */
const struct rd_kept *rd_kept_stand_in(struct rd_batch *batch, const struct rd_kept *record);
/* Put those in the places of the records that they stand in for. */
void rd_whole_take_stand_ins(struct rd_whole *whole);
/* Give a tensor the shape of another, if they differ only by dimensions of 1. Returns whether they do. */
bool rd_whole_reshape(struct rd_whole *whole, const struct rd_whole *like);

/* Add the statistics of more values, whose extremes are of `dtype`.
 * The mean of `total` is a sum until all are added. */
void rd_stats_add(struct rd_stats *total, const struct rd_stats *more, uint32_t dtype);

/* Whether an op of this type may only keep the place of a module that another stage owns. */
static inline bool rd_is_placeholder(const char *op_type)
{
    return strcmp(op_type, "Identity") == 0;
}

/* Whether its values are simply those of its first part's record. */
static inline bool rd_whole_is_plain(const struct rd_whole *whole)
{
    return whole->count == 1 && whole->scale == whole->divisor;
}

static inline bool rd_part_is_in(const struct rd_part *part, uint32_t version)
{
    return part->version == version || (part->version < version && part->is_last_version);
}

static inline uint64_t rd_elements_of(const int64_t *shape, uint32_t ndim)
{
    uint64_t count = 1;
    for (uint32_t i = 0; i < ndim; i++)
        count *= (uint64_t)shape[i];
    return count;
}

static inline bool rd_same_sizes(const int64_t *a, const int64_t *b, uint32_t ndim)
{
    for (uint32_t i = 0; i < ndim; i++)
        if (a[i] != b[i])
            return false;
    return true;
}

static inline bool rd_same_box(const struct rd_part *a, const struct rd_part *b)
{
    return rd_same_sizes(a->box.offset, b->box.offset, a->ndim) && rd_same_sizes(a->box.shape, b->box.shape, a->ndim);
}

static inline bool rd_same_shape(const struct rd_whole *a, const struct rd_whole *b)
{
    return a->ndim == b->ndim && rd_same_sizes(a->shape, b->shape, a->ndim);
}

static inline void rd_dense_strides(int64_t *strides, const int64_t *shape, uint32_t ndim)
{
    for (uint32_t d = ndim; d-- > 0;)
        strides[d] = d + 1 == ndim ? 1 : (int64_t)((uint64_t)strides[d + 1] * (uint64_t)shape[d + 1]);
}

#endif
