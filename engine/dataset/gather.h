/* Reading chosen rows of a table. Each extent that they touch is read and checked once. Any thread.
 * Every number must be below the table's count of rows. */
#ifndef RD_DATASET_GATHER_H
#define RD_DATASET_GATHER_H

#include "dataset/table.h"

/* Where a row came from. */
struct rd_row_origin {
    int64_t rank, attempt, step, call;
    int64_t row;               /* Among the rows of its record. */
    struct rd_token_row token; /* All -1 if the run does not say. */
};

int rd_gather_rows(const struct rd_row_table *table, size_t field, const uint64_t *numbers, size_t count, void *to,
                   const struct rd_progress *progress, struct rd_error *err);
int rd_gather_origins(const struct rd_row_table *table, const uint64_t *numbers, size_t count,
                      struct rd_row_origin *origins, const struct rd_progress *progress, struct rd_error *err);

#endif
