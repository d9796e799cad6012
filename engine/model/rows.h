/* Which token each row of a tensor is. "Rows" in docs/format.md describes the records that say so. */
#ifndef RD_MODEL_ROWS_H
#define RD_MODEL_ROWS_H

#include "ringdump/reader.h"

#define RD_ROW_COLUMNS 3

/* Whether a record of the kind rows has the dtype and the shape of a table of struct rd_token_row. */
static inline bool rd_is_row_table(uint32_t dtype, uint32_t ndim, const int64_t *shape)
{
    return dtype == RD_I64 && ndim >= 2 && shape[ndim - 1] == RD_ROW_COLUMNS;
}

/* How many of a tensor's first dimensions are the grid of a table of rows, or 0 if it does not have those rows. */
uint32_t rd_grid_dimensions(uint32_t table_ndim, const int64_t *table_shape, uint32_t ndim, const int64_t *shape);

/* The id that the job gave a sequence. */
struct rd_sequence_id {
    int64_t sequence;
    const char *text; /* It is NULL if the id is a number, and lasts only for the visit. */
    int64_t number;
};

/* Visit each id in the payload of a record of the index RD_ROWS_IDS. A result other than 0 ends that, and is returned.
 * -EBADMSG: the payload is not what the format asks for. */
int rd_read_sequence_ids(const void *payload, size_t nbytes, int (*visit)(void *arg, const struct rd_sequence_id *id),
                         void *arg);

#endif
