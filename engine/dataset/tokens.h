/* Which stored rows a table keeps. */
#ifndef RD_DATASET_TOKENS_H
#define RD_DATASET_TOKENS_H

#include "dataset/table.h"

/* Leave out padding, and each position that its sequence computed again. The last computation stays, since an earlier
 * one may be of a draft that was rejected. The parts must still be by rank, attempt and execution order. */
int rd_keep_real_tokens(struct rd_row_table *table, const struct rd_progress *progress, struct rd_error *err);

#endif
