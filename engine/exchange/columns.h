/* Records as columns in Arrow's layout, a batch at a time. One thread at a time. Start from all zeros. */
#ifndef RD_COLUMNS_H
#define RD_COLUMNS_H

#include "model/facts.h"
#include "ringdump/reader.h"

#define RD_COLUMN_ROWS 16384 /* A batch of this many stays in the processor's cache, and its offsets fit 32 bits. */
#define RD_COLUMN_COUNT 32

enum rd_column_type { RD_COLUMN_INTEGER, RD_COLUMN_REAL, RD_COLUMN_BOOL, RD_COLUMN_TEXT, RD_COLUMN_INTEGERS };

struct rd_column_heading {
    const char *name;
    enum rd_column_type type;
    bool may_be_null;
};

extern const struct rd_column_heading rd_column_headings[RD_COLUMN_COUNT];

struct rd_columns {
    size_t rows;
    struct rd_column *columns;
    struct rd_fact_table facts;
    bool lacks_memory;
};

/* Only the steps that are `first` plus a multiple of `stride`. */
struct rd_stride {
    int64_t first, stride;
};

/* Replace the rows with the cursor's next records. There are fewer than RD_COLUMN_ROWS only at its end. */
int rd_columns_fill(struct rd_columns *columns, struct rd_cursor *cursor, struct rd_stride steps, struct rd_error *err);

enum rd_buffer_role { RD_BUFFER_VALIDITY, RD_BUFFER_OFFSETS, RD_BUFFER_VALUES, RD_BUFFER_ROLES };

struct rd_buffer {
    const void *bytes; /* NULL if the column has no buffer in this role. They last until the next fill. */
    size_t nbytes;
};

struct rd_buffer rd_columns_buffer(const struct rd_columns *columns, size_t column, enum rd_buffer_role role);
void rd_columns_free(struct rd_columns *columns);

#endif
