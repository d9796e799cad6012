/* One reader's shuffled epoch. Threads read the pieces, check them, and copy their rows into the caller's blocks.
 *
 * The caller lends empty blocks, and takes them back full, in order. One thread at a time calls these functions.
 * The first failure sticks, and ends the epoch once the blocks that were full by then have been taken. */
#ifndef RD_DATASET_EPOCH_H
#define RD_DATASET_EPOCH_H

#include "dataset/shuffle.h"

struct rd_epoch;

/* The table must outlast the epoch. */
int rd_epoch_open(struct rd_epoch **epoch, const struct rd_row_table *table, const struct rd_epoch_options *options,
                  struct rd_error *err);
/* Wait for the reads in flight. No block is written to after this. A forked child may call only this function. */
void rd_epoch_close(struct rd_epoch *epoch);

const struct rd_shuffle *rd_epoch_shuffle(const struct rd_epoch *epoch);
/* How many more blocks it needs to be lent now. */
uint64_t rd_epoch_wants(const struct rd_epoch *epoch);
/* Lend the next block: for each column `block_rows` rows, and last as many uint64_t for the rows' numbers. */
void rd_epoch_lend(struct rd_epoch *epoch, void *const *arrays);
/* Take back the oldest block. -ETIMEDOUT, with `err` untouched, if it is not full by then. */
int rd_epoch_take(struct rd_epoch *epoch, uint64_t timeout_ns, struct rd_error *err);

#endif
