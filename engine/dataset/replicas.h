/* Ranks that hold the same rows, as those of a tensor-parallel group do. */
#ifndef RD_DATASET_REPLICAS_H
#define RD_DATASET_REPLICAS_H

#include "dataset/table.h"

/* Returns 1 if two records have the same bytes. It reads them only if their checksums cannot tell. */
int rd_same_payloads(const struct rd_row_table *table, const char *name, const struct rd_stored *a,
                     const struct rd_stored *b, struct rd_error *err);

/* Two ranks are replicas if they have the same bytes in every call that both have made. Of such ranks, all but the one
 * that came furthest lose their rows. Ranks that always had the same tokens but have other values are refused, since
 * they may be shards that do not say so, unless `are_chosen`. The parts must still be by rank and attempt. */
int rd_leave_out_replicas(struct rd_row_table *table, bool are_chosen, struct rd_error *err);

#endif
