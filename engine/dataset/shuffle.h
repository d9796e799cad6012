/* The order of one reader's epoch. It is arithmetic alone: no thread, and no read.
 *
 * A checksum covers an extent, so the table is cut into *pieces* of whole extents, which are put in a random order.
 * That is the *stream*. Each rank and worker takes one stretch of it, and cuts that into *rounds* of equal length.
 * Small records that lie close together in their file share a piece, so that one read brings them all.
 *
 * The reader's batches lie end to end in *blocks*, which are as long as a round. A random permutation gives each row of
 * round r a slot s, and the row goes to slot s of block r - s % lanes. So a block draws evenly on `lanes` rounds, each
 * row is copied once, and a reader can begin at any block. The first rounds have rows for blocks before the first.
 * Those go to the last blocks, for which these rounds are read a second time. A *visit* is one reading of a round.
 *
 * A stretch that fits the buffer is one round and one block. */
#ifndef RD_DATASET_SHUFFLE_H
#define RD_DATASET_SHUFFLE_H

#include "dataset/table.h"

/* Besides its lanes, a reader has a block that is nearly full, one to read ahead into, and one with its caller. */
#define RD_SPARE_BLOCKS 3

struct rd_epoch_options {
    uint64_t batch_rows, seed;
    uint64_t buffer_bytes; /* For all the blocks. It is exceeded only to hold four batches. */
    uint64_t first_batch;  /* Among those of the rank. */
    uint32_t rank, world_size;
    uint32_t worker, worker_count; /* The workers of a rank take turns, and worker 0 has `first_batch`. */
};

/* Rows of one part, or of several in a row. `row` counts from the start of the first. */
struct rd_piece {
    const struct rd_row_part *const *parts;
    uint64_t row, count;
};

struct rd_shuffle {
    const struct rd_row_table *table;
    uint64_t seed, batch_rows;
    uint64_t rows, batches, first_batch; /* This reader's own. */
    uint64_t last_rows[2];               /* Of its last batch but one, and of its last. */
    uint64_t block_rows, blocks, lanes, first_block;
    const struct rd_row_part **parts; /* The table's, in the order of their writing. */
    struct rd_piece *pieces;          /* Its stretch of the stream. */
    size_t piece_count;
};

/* The rows of one piece within one visit. */
struct rd_task {
    struct rd_piece piece;
    uint64_t visit, place; /* `place` counts the rows of the round that come before. */
};

/* How far a reader has come. */
struct rd_task_walk {
    uint64_t visit, place;
    size_t piece;
    uint64_t used; /* Of that piece. */
};

struct rd_destination {
    uint64_t block, slot;
};

/* How many batches each rank gets. -EINVAL if one of them would have to be empty. */
int rd_count_batches(const struct rd_row_table *table, const struct rd_epoch_options *options, uint64_t *batches,
                     struct rd_error *err);
int rd_shuffle_init(struct rd_shuffle *shuffle, const struct rd_row_table *table,
                    const struct rd_epoch_options *options, struct rd_error *err);
void rd_shuffle_free(struct rd_shuffle *shuffle);

/* One of the reader's batches, as rows of its blocks. It lies within one block. */
void rd_shuffle_batch(const struct rd_shuffle *shuffle, uint64_t batch, uint64_t *first_row, uint64_t *count);
uint64_t rd_block_rows(const struct rd_shuffle *shuffle, uint64_t block);

/* Move the rows that lie in one part from the front of `rest` to `front`. Returns false if none are left. */
bool rd_split_piece(struct rd_piece *rest, struct rd_piece *front);

struct rd_task_walk rd_first_task(const struct rd_shuffle *shuffle);
/* Returns false at the end. */
bool rd_next_task(const struct rd_shuffle *shuffle, struct rd_task_walk *walk, struct rd_task *task);
/* Where a row of a visit goes. Returns false if another visit has it, or if it comes before the first block. */
bool rd_destination_of(const struct rd_shuffle *shuffle, uint64_t visit, uint64_t place, struct rd_destination *to);

/* A visit writes to no later block than this. */
static inline uint64_t rd_last_block_of(const struct rd_shuffle *shuffle, uint64_t visit)
{
    return rd_min(visit, shuffle->blocks - 1);
}

#endif
