#include "exchange/columns.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "device/device.h"
#include "format/json.h"
#include "stats/stats.h"

enum column_number {
    RANK,
    ATTEMPT,
    STEP,
    SEQ,
    INDEX,
    CALL,
    NBYTES,
    TIME_NS,
    MODEL,
    NAME,
    OP_TYPE,
    KIND,
    DTYPE,
    PAYLOAD,
    FILE_PATH,
    KEY,
    DEVICE,
    PHASE,
    SHAPE,
    HAS_DATA,
    MINIMUM,
    MAXIMUM,
    MEAN,
    L2,
    NANS,
    POS_INF,
    NEG_INF,
    ZEROS,
    HASH,
    PATH,
    FIRST_EXPONENT,
    HISTOGRAM,
    COLUMN_END
};
static_assert(COLUMN_END == RD_COLUMN_COUNT, "each column has a number");

const struct rd_column_heading rd_column_headings[RD_COLUMN_COUNT] = {
    [RANK] = {.name = "rank", .type = RD_COLUMN_INTEGER},
    [ATTEMPT] = {.name = "attempt", .type = RD_COLUMN_INTEGER},
    [STEP] = {.name = "step", .type = RD_COLUMN_INTEGER},
    [SEQ] = {.name = "seq", .type = RD_COLUMN_INTEGER},
    [INDEX] = {.name = "index", .type = RD_COLUMN_INTEGER},
    [CALL] = {.name = "call", .type = RD_COLUMN_INTEGER},
    [NBYTES] = {.name = "nbytes", .type = RD_COLUMN_INTEGER},
    [TIME_NS] = {.name = "time_ns", .type = RD_COLUMN_INTEGER},
    [MODEL] = {.name = "model", .type = RD_COLUMN_TEXT},
    [NAME] = {.name = "name", .type = RD_COLUMN_TEXT},
    [OP_TYPE] = {.name = "op_type", .type = RD_COLUMN_TEXT},
    [KIND] = {.name = "kind", .type = RD_COLUMN_TEXT},
    [DTYPE] = {.name = "dtype", .type = RD_COLUMN_TEXT},
    [PAYLOAD] = {.name = "payload", .type = RD_COLUMN_TEXT},
    [FILE_PATH] = {.name = "file", .type = RD_COLUMN_TEXT, .may_be_null = true},
    [KEY] = {.name = "key", .type = RD_COLUMN_TEXT, .may_be_null = true},
    [DEVICE] = {.name = "device", .type = RD_COLUMN_TEXT},
    [PHASE] = {.name = "phase", .type = RD_COLUMN_TEXT},
    [SHAPE] = {.name = "shape", .type = RD_COLUMN_INTEGERS},
    [HAS_DATA] = {.name = "has_data", .type = RD_COLUMN_BOOL},
    [MINIMUM] = {.name = "min", .type = RD_COLUMN_REAL, .may_be_null = true},
    [MAXIMUM] = {.name = "max", .type = RD_COLUMN_REAL, .may_be_null = true},
    [MEAN] = {.name = "mean", .type = RD_COLUMN_REAL, .may_be_null = true},
    [L2] = {.name = "l2", .type = RD_COLUMN_REAL, .may_be_null = true},
    [NANS] = {.name = "nan", .type = RD_COLUMN_INTEGER, .may_be_null = true},
    [POS_INF] = {.name = "pos_inf", .type = RD_COLUMN_INTEGER, .may_be_null = true},
    [NEG_INF] = {.name = "neg_inf", .type = RD_COLUMN_INTEGER, .may_be_null = true},
    [ZEROS] = {.name = "zeros", .type = RD_COLUMN_INTEGER, .may_be_null = true},
    [HASH] = {.name = "hash", .type = RD_COLUMN_TEXT, .may_be_null = true},
    [PATH] = {.name = "path", .type = RD_COLUMN_TEXT, .may_be_null = true},
    [FIRST_EXPONENT] = {.name = "first_exponent", .type = RD_COLUMN_INTEGER, .may_be_null = true},
    [HISTOGRAM] = {.name = "histogram", .type = RD_COLUMN_INTEGERS, .may_be_null = true},
};

/* Every row is written in every column, but for the bits, which start as zeros. */
struct rd_column {
    unsigned char *values; /* Of texts and lists. */
    size_t nbytes, capacity;
    union {
        union rd_number numbers[RD_COLUMN_ROWS];
        int32_t offsets[RD_COLUMN_ROWS + 1];
    };
    unsigned char bits[RD_COLUMN_ROWS / 8]; /* Which rows are not null, or a bool's values. */
};

static inline void put_bit(struct rd_columns *c, enum column_number number, bool bit)
{
    c->columns[number].bits[c->rows / 8] |= (unsigned char)(bit << c->rows % 8);
}

static inline void put_integer(struct rd_columns *c, enum column_number number, uint64_t value)
{
    c->columns[number].numbers[c->rows].u = value;
}

static inline void put_count(struct rd_columns *c, enum column_number number, bool exists, uint64_t value)
{
    put_integer(c, number, exists ? value : 0);
    put_bit(c, number, exists);
}

static inline void put_real(struct rd_columns *c, enum column_number number, bool exists, double value)
{
    exists = exists && isfinite(value);
    c->columns[number].numbers[c->rows].f = exists ? value : 0;
    put_bit(c, number, exists);
}

/* Add to the row's text or list. */
static inline void append(struct rd_columns *c, enum column_number number, const void *bytes, size_t nbytes)
{
    struct rd_column *column = &c->columns[number];
    if (!nbytes)
        return;
    if (column->nbytes + nbytes > column->capacity &&
        !rd_grow(&column->values, &column->capacity, column->nbytes + nbytes, 1)) {
        c->lacks_memory = true;
        return;
    }
    memcpy(column->values + column->nbytes, bytes, nbytes);
    column->nbytes += nbytes;
}

static inline void append_text(struct rd_columns *c, enum column_number number, const char *text)
{
    append(c, number, text, strlen(text));
}

static void append_decimal(struct rd_columns *c, enum column_number number, uint64_t value)
{
    char digits[20];
    size_t first = sizeof(digits);
    do {
        digits[--first] = (char)('0' + value % 10);
        value /= 10;
    } while (value);
    append(c, number, digits + first, sizeof(digits) - first);
}

/* The digits are made in a register. Reading back bytes that were just stored one by one stalls the processor. */
static inline void append_hex(struct rd_columns *c, enum column_number number, uint32_t value)
{
    uint64_t digits = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
        digits |= (uint64_t)"0123456789abcdef"[value >> (28 - 4 * i) & 15] << 8 * i;
    append(c, number, &digits, sizeof(digits));
}

static inline void end_text(struct rd_columns *c, enum column_number number, bool exists)
{
    c->columns[number].offsets[c->rows + 1] = (int32_t)c->columns[number].nbytes;
    if (rd_column_headings[number].may_be_null)
        put_bit(c, number, exists);
}

static inline void put_text(struct rd_columns *c, enum column_number number, const char *text)
{
    if (text)
        append_text(c, number, text);
    end_text(c, number, text != NULL);
}

static inline void put_list(struct rd_columns *c, enum column_number number, const void *integers, size_t count)
{
    append(c, number, integers, count * sizeof(int64_t));
    c->columns[number].offsets[c->rows + 1] = (int32_t)(c->columns[number].nbytes / sizeof(int64_t));
}

/* The file of the last record with a payload. To print its path for each record would take most of the time. */
struct last_file {
    uint32_t rank, segment;
    bool sealed;
    struct rd_name path;
};

static void put_payload(struct rd_columns *c, const struct rd_cursor *cursor, struct last_file *file)
{
    const struct rd_record *r = &cursor->record;
    bool is_present = r->payload == RD_PAYLOAD_PRESENT;
    put_text(c, PAYLOAD, rd_payload_name(r->payload));
    put_bit(c, HAS_DATA, is_present);
    if (is_present) {
        uint32_t segment = cursor->payload.extents[0].segment;
        bool sealed = cursor->payload.sealed;
        if (!*file->path.text || file->rank != r->rank || file->segment != segment || file->sealed != sealed) {
            *file = (struct last_file){.rank = r->rank, .segment = segment, .sealed = sealed};
            file->path = rd_file_path(r->rank, sealed ? RD_FILE_SEALED : RD_FILE_PARTIAL, segment);
        }
        append_text(c, FILE_PATH, file->path.text);
        append_decimal(c, KEY, (uint64_t)r->step);
        append_text(c, KEY, "/");
        append_text(c, KEY, r->name);
        append_text(c, KEY, ":");
        append_text(c, KEY, rd_kind_text(r->kind));
        append_text(c, KEY, "#");
        append_decimal(c, KEY, r->seq);
    }
    end_text(c, FILE_PATH, is_present);
    end_text(c, KEY, is_present);
}

static void put_stats(struct rd_columns *c, const struct rd_record *r)
{
    const struct rd_stats *s = r->stats ? r->stats : &rd_no_stats;
    bool is_numeric = r->stats && s->numeric;
    bool has_finite = is_numeric && s->finite;
    put_real(c, MINIMUM, has_finite, rd_number_real(r->dtype, s->min));
    put_real(c, MAXIMUM, has_finite, rd_number_real(r->dtype, s->max));
    put_real(c, MEAN, has_finite, s->mean);
    put_real(c, L2, is_numeric, s->l2);
    put_count(c, NANS, is_numeric, s->nan);
    put_count(c, POS_INF, is_numeric, s->pos_inf);
    put_count(c, NEG_INF, is_numeric, s->neg_inf);
    put_count(c, ZEROS, is_numeric, s->zeros);
    if (r->stats) {
        append_hex(c, HASH, (uint32_t)(s->hash >> 32));
        append_hex(c, HASH, (uint32_t)s->hash);
    }
    end_text(c, HASH, r->stats != NULL);
}

static void put_histogram(struct rd_columns *c, const struct rd_histogram *histogram)
{
    uint32_t count = histogram ? histogram->end - histogram->first : 0;
    int64_t first_exponent = count ? RD_HISTOGRAM_LOWEST + (int)histogram->first : 0;
    put_count(c, FIRST_EXPONENT, histogram != NULL, (uint64_t)first_exponent);
    put_list(c, HISTOGRAM, count ? histogram->counts + histogram->first : NULL, count);
    put_bit(c, HISTOGRAM, histogram != NULL);
}

static void put_record(struct rd_columns *c, const struct rd_cursor *cursor, struct last_file *file)
{
    const struct rd_record *r = &cursor->record;
    put_integer(c, RANK, r->rank);
    put_integer(c, ATTEMPT, r->attempt);
    put_integer(c, STEP, (uint64_t)r->step);
    put_integer(c, SEQ, r->seq);
    put_integer(c, INDEX, r->index);
    put_integer(c, CALL, r->call);
    put_integer(c, NBYTES, r->nbytes);
    put_integer(c, TIME_NS, r->time_ns & INT64_MAX);
    put_text(c, MODEL, r->model);
    put_text(c, NAME, r->name);
    put_text(c, OP_TYPE, r->op_type);
    put_text(c, KIND, rd_kind_text(r->kind));
    put_text(c, DTYPE, rd_dtypes[r->dtype].name);
    put_text(c, DEVICE, rd_device_name(r->device));
    put_text(c, PHASE, rd_phase_name(r->phase));
    put_list(c, SHAPE, r->shape, r->ndim);
    put_payload(c, cursor, file);
    put_stats(c, r);
    put_histogram(c, r->histogram);
    put_text(c, PATH, rd_facts_of(&c->facts, r->attributes)->path);
    c->rows++;
}

int rd_columns_fill(struct rd_columns *c, struct rd_cursor *cursor, struct rd_stride steps, struct rd_error *err)
{
    if (!c->columns)
        c->columns = calloc(RD_COLUMN_COUNT, sizeof(*c->columns));
    if (!c->columns)
        return rd_fail_memory(err);
    for (struct rd_column *column = c->columns; column < c->columns + RD_COLUMN_COUNT; column++) {
        column->nbytes = 0;
        memset(column->bits, 0, sizeof(column->bits));
    }
    c->rows = 0;
    rd_fact_table_trim(&c->facts);
    struct last_file file = {};
    const struct rd_record *record;
    int rc = 0;
    while (c->rows < RD_COLUMN_ROWS && (rc = rd_cursor_next(cursor, &record, err)) > 0)
        if (steps.stride == 1 || (record->step - steps.first) % steps.stride == 0)
            put_record(c, cursor, &file);
    if (rc < 0)
        return rc;
    return c->lacks_memory || c->facts.lacks_memory ? rd_fail_memory(err) : 0;
}

struct rd_buffer rd_columns_buffer(const struct rd_columns *c, size_t number, enum rd_buffer_role role)
{
    const struct rd_column *column = &c->columns[number];
    const struct rd_column_heading *heading = &rd_column_headings[number];
    const struct rd_buffer none = {}, bits = {.bytes = column->bits, .nbytes = (c->rows + 7) / 8};
    bool has_offsets = heading->type == RD_COLUMN_TEXT || heading->type == RD_COLUMN_INTEGERS;
    if (role == RD_BUFFER_VALIDITY)
        return heading->may_be_null ? bits : none;
    if (role == RD_BUFFER_OFFSETS && !has_offsets)
        return none;
    if (role == RD_BUFFER_OFFSETS)
        return (struct rd_buffer){.bytes = column->offsets, .nbytes = (c->rows + 1) * sizeof(*column->offsets)};
    if (has_offsets)
        return (struct rd_buffer){.bytes = column->nbytes ? (void *)column->values : "", .nbytes = column->nbytes};
    if (heading->type == RD_COLUMN_BOOL)
        return bits;
    return (struct rd_buffer){.bytes = column->numbers, .nbytes = c->rows * sizeof(*column->numbers)};
}

void rd_columns_free(struct rd_columns *c)
{
    for (size_t i = 0; c->columns && i < RD_COLUMN_COUNT; i++)
        free(c->columns[i].values);
    free(c->columns);
    rd_fact_table_free(&c->facts);
    *c = (struct rd_columns){};
}
