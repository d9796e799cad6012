/* A cursor's records as the buffers of Arrow's arrays. Start from all zeros.
 * While one batch is copied into Python's memory, a thread reads the next. That thread ends with the call. */
#ifndef RD_PYTHON_COLUMNS_H
#define RD_PYTHON_COLUMNS_H

#include "core.h"

#include "exchange/columns.h"

struct columns {
    struct rd_columns batch, ahead;
    bool is_ahead;                                    /* The next batch has been read. */
    PyObject *last[RD_COLUMN_COUNT][RD_BUFFER_ROLES]; /* The last batch's buffers, as bytes. */
};

/* The next batch as (rows, columns). A column is (name, type, (validity, offsets, values)). */
PyObject *columns_next(struct columns *self, struct rd_cursor *cursor, struct rd_stride steps);
void columns_free(struct columns *self);

#endif
