/* Building a table of rows: one pass over the index, and one over the records that say which token each row is. */
#ifndef RD_DATASET_COLLECT_H
#define RD_DATASET_COLLECT_H

#include "dataset/table.h"

/* The tap of a column. The kind rows stands for the grids of the other columns. */
struct rd_field_choice {
    const char *name;
    const char *model; /* Or NULL, if only one has this tap. */
    uint64_t kinds;    /* Bits, as in a filter. The run must have only one of them. */
    uint32_t index;
};

/* The filter chooses the steps, ranks, attempts, phases and call. Its choice of taps is ignored.
 * -ENODATA or -EBADMSG: a record is missing or damaged. -EINVAL: the records make no table. */
int rd_row_table_open(struct rd_row_table **table, const char *path, const struct rd_filter *filter,
                      const struct rd_field_choice *choices, size_t count, const struct rd_progress *progress,
                      struct rd_error *err);

#endif
