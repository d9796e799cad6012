/* A run's rows as one table: what is known of each record, and reading a record's bytes.
 * A table never changes once it is built, so any thread may use it, and so may a forked child.
 *
 * A *column* is one tap. A *part* is one record of each column, which lie side by side. A record's *stored* rows
 * include padding and positions that were computed again later. The part's *spans* say which of them the table has. */
#ifndef RD_DATASET_TABLE_H
#define RD_DATASET_TABLE_H

#include "format/run.h"
#include "model/rows.h"

#define RD_MOST_FIELDS 256
#define RD_OPEN_SEGMENTS 16
#define RD_NO_GRID SIZE_MAX

/* An extent. It begins where the one before it ends. */
struct rd_checked {
    uint64_t end, checksum;
};

struct rd_stored {
    int64_t step;
    uint64_t file_offset, nbytes;
    size_t first_extent;
    uint32_t extent_count, rank, segment;
    uint32_t payload; /* enum rd_payload */
};

/* A record that says which token each row is. */
struct rd_grid {
    struct rd_stored stored;
    uint64_t tokens;
    uint64_t cached_tokens; /* Earlier ones of its sequences, which no tensor has. */
    uint32_t index;         /* enum rd_rows_index */
};

/* It ends where the next one's rows begin, or with its part. */
struct rd_row_span {
    uint64_t row, stored_row; /* Both count from the start of the part. */
};

struct rd_row_part {
    int64_t step;
    uint64_t first_row, rows, stored_rows;
    size_t number; /* Of its record in each column. It goes by rank, attempt and execution order. */
    size_t grid;   /* Or RD_NO_GRID. */
    size_t first_span, span_count;
    uint32_t rank, attempt, call;
};

/* A column. */
struct rd_field {
    char *name;
    uint32_t dtype;
    bool is_scalar; /* Each element is a row. */
    uint64_t width, row_bytes;
    struct rd_stored *records;
    size_t record_capacity;
};

struct rd_row_table {
    struct rd_run *run;
    struct rd_field *fields;
    struct rd_row_part *parts; /* By step, rank and execution order. None is empty. */
    struct rd_grid *grids;
    struct rd_row_span *spans;
    struct rd_checked *extents;
    size_t field_count, part_count, grid_count, span_count, extent_count;
    size_t part_capacity, grid_capacity, span_capacity, extent_capacity;
    uint64_t rows;
    char *model; /* The one whose grids the parts have, or NULL. */
};

/* The bytes of a record that its extents from `first` to before `end` hold. */
struct rd_cover {
    size_t first, end;
    uint64_t offset, nbytes;
};

struct rd_open_segment {
    uint32_t rank, number;
    int fd;
    bool is_open, is_sealed;
};

/* One thread's segments, kept open because an open costs more than the read of a small record. Start from all zeros. */
struct rd_open_segments {
    struct rd_open_segment slots[RD_OPEN_SEGMENTS];
};

/* Memory that grows, and the files that it is read from. Start from all zeros. */
struct rd_scratch {
    unsigned char *bytes;
    size_t capacity;
    struct rd_open_segments segments;
};

/* A record's segment, which lasts until the next call. If it cannot be opened, `fd` is the error. */
const struct rd_open_segment *rd_segment_of(const struct rd_row_table *table, const struct rd_stored *stored,
                                            struct rd_open_segments *segments);
void rd_open_segments_close(struct rd_open_segments *segments);
void rd_scratch_free(struct rd_scratch *scratch);

/* The part that has a row of the table. */
const struct rd_row_part *rd_part_of_row(const struct rd_row_table *table, uint64_t row);
/* Find where one of a part's rows is stored. Returns how many of its rows lie end to end from there. */
uint64_t rd_find_stored_row(const struct rd_row_table *table, const struct rd_row_part *part, uint64_t row,
                            uint64_t *stored_row);

/* The extents that hold some bytes of a record, which must be at least one. */
struct rd_cover rd_cover_of(const struct rd_row_table *table, const struct rd_stored *stored, uint64_t offset,
                            uint64_t nbytes);
bool rd_cover_is_sound(const struct rd_row_table *table, const struct rd_cover *cover, const unsigned char *bytes);
/* Read through the page cache, and check. An error names the record. */
int rd_cover_read(const struct rd_row_table *table, const char *name, const struct rd_stored *stored,
                  const struct rd_cover *cover, struct rd_open_segments *segments, unsigned char *to,
                  struct rd_error *err);
/* The same into scratch memory. */
int rd_cover_load(const struct rd_row_table *table, const char *name, const struct rd_stored *stored,
                  const struct rd_cover *cover, struct rd_scratch *scratch, struct rd_error *err);
/* Read all of a grid. *rows lasts until the scratch memory is used again. */
int rd_grid_load(const struct rd_row_table *table, const struct rd_grid *grid, struct rd_scratch *scratch,
                 const struct rd_token_row **rows, struct rd_error *err);

/* Fail, with the reason, unless the record has a payload. */
int rd_stored_require(const char *name, const struct rd_stored *stored, struct rd_error *err);
/* A hash of a record's extents. */
uint64_t rd_stored_hash(const struct rd_row_table *table, const struct rd_stored *stored);
/* How many rows have no grid, in a table where others have one. */
uint64_t rd_unknown_rows(const struct rd_row_table *table);
/* How many tokens of the table's sequences came from a prefix cache, and so have no rows. */
uint64_t rd_cached_tokens(const struct rd_row_table *table);
/* It differs between tables that have other rows. */
uint64_t rd_row_table_hash(const struct rd_row_table *table);
void rd_row_table_free(struct rd_row_table *table);

/* A tensor with more dimensions than its grid and its rows, such as one with heads, has several. */
static inline uint64_t rd_rows_per_token(const struct rd_row_table *table, const struct rd_row_part *part)
{
    return part->stored_rows / table->grids[part->grid].tokens;
}

static inline bool rd_same_writer(const struct rd_row_part *a, const struct rd_row_part *b)
{
    return a->rank == b->rank && a->attempt == b->attempt;
}

#endif
