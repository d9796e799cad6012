#include "present/report/grid.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "stats/stats.h"

#define MOST_CELLS 180000
#define MOST_COLUMNS 1024
#define BAD (RD_CELL_NONFINITE | RD_CELL_NONFINITE_IN_B | RD_CELL_DIFFERS)

struct cell {
    int64_t peak_step, bad_step; /* That of its absmax, and that of its first bad record. */
    float absmax, l2, rms, least_rms, mean, error;
    uint16_t bits;
    uint8_t zeros; /* Their share, of 255. */
};

/* As data.js reads it. */
struct [[gnu::packed]] packed_cell {
    float absmax, l2, rms, least_rms, mean, error;
    uint32_t peak, bad; /* In strides from the column's first step. */
    uint16_t bits;
    uint8_t zeros;
};

struct rd_column {
    struct rd_step_range steps;
    struct cell *cells; /* By row. Those beyond the capacity are empty. */
    size_t capacity;
    uint8_t marks;
};

static struct rd_column *column_at(const struct rd_grid *grid, size_t position)
{
    return rd_timeline_item(&grid->columns, position);
}

static inline void merge_cells(struct cell *cell, const struct cell *other)
{
    if (other->bits & BAD)
        cell->bad_step = cell->bits & BAD ? rd_min(cell->bad_step, other->bad_step) : other->bad_step;
    if (other->bits & RD_CELL_NUMBERS) {
        bool is_first = !(cell->bits & RD_CELL_NUMBERS);
        bool is_earlier_tie = other->absmax == cell->absmax && other->peak_step < cell->peak_step;
        if (is_first || other->absmax > cell->absmax || is_earlier_tie) {
            cell->absmax = other->absmax;
            cell->peak_step = other->peak_step;
        }
        cell->l2 = rd_max(cell->l2, other->l2);
        cell->rms = rd_max(cell->rms, other->rms);
        cell->least_rms = is_first ? other->least_rms : rd_min(cell->least_rms, other->least_rms);
        cell->mean = fabsf(other->mean) > fabsf(cell->mean) ? other->mean : cell->mean;
        cell->zeros = rd_max(cell->zeros, other->zeros);
    }
    cell->error = rd_max(cell->error, other->error);
    cell->bits |= other->bits;
}

/* The longer array of cells takes in the shorter, so that this needs no memory. */
static void merge_columns(void *item, void *later)
{
    struct rd_column *column = item, shorter = *(struct rd_column *)later;
    column->marks |= shorter.marks;
    if (shorter.capacity > column->capacity) {
        struct rd_column longer = shorter;
        shorter = *column;
        column->cells = longer.cells;
        column->capacity = longer.capacity;
    }
    for (size_t row = 0; row < shorter.capacity; row++)
        merge_cells(&column->cells[row], &shorter.cells[row]);
    free(shorter.cells);
}

void rd_grid_init(struct rd_grid *grid)
{
    *grid = (struct rd_grid){
        .columns = {.item_bytes = sizeof(struct rd_column), .most_items = MOST_COLUMNS, .merge = merge_columns}};
}

void rd_grid_free(struct rd_grid *grid)
{
    for (size_t i = 0; i < grid->columns.count; i++)
        free(column_at(grid, i)->cells);
    free(grid->columns.items);
}

void rd_grid_add_row(struct rd_grid *grid)
{
    grid->open_column = NULL;
    rd_timeline_limit(&grid->columns, MOST_CELLS / ++grid->row_count);
}

bool rd_grid_suits_step(const struct rd_grid *grid, int64_t step)
{
    if (!grid->columns.count)
        return false;
    int64_t first = column_at(grid, 0)->steps.first, last = column_at(grid, grid->columns.count - 1)->steps.last;
    return step >= first && step <= last && (step - first) % rd_max(grid->stride, 1) == 0;
}

/* Returns NULL for lack of memory. */
static struct rd_column *open_column(struct rd_grid *grid, int64_t step)
{
    if (grid->open_column && grid->open_step == step)
        return grid->open_column;
    int64_t gap = grid->columns.count ? llabs(step - grid->open_step) : 0;
    while (gap && grid->stride != 1) { /* Euclid's algorithm. */
        int64_t rest = grid->stride % gap;
        grid->stride = gap;
        gap = rest;
    }
    grid->open_step = step;
    grid->open_column = rd_timeline_add(&grid->columns, step);
    grid->lacks_memory |= !grid->open_column;
    return grid->open_column;
}

static inline void add_cell(struct rd_grid *grid, size_t row, int64_t step, const struct cell *cell)
{
    struct rd_column *column = open_column(grid, step);
    if (column &&
        (row < column->capacity || rd_grow(&column->cells, &column->capacity, grid->row_count, sizeof(*cell))))
        merge_cells(&column->cells[row], cell);
    else
        grid->lacks_memory = true;
}

static float narrowed(double value)
{
    return (float)rd_max(-FLT_MAX, rd_min(value, FLT_MAX));
}

void rd_grid_add_record(struct rd_grid *grid, size_t row, const struct rd_record *record)
{
    const struct rd_stats *s = record->stats;
    struct cell cell = {.bits = RD_CELL_RECORD, .peak_step = record->step};
    if (s && s->numeric && s->finite) {
        double least = rd_number_real(record->dtype, s->min), most = rd_number_real(record->dtype, s->max);
        cell.absmax = narrowed(rd_max(fabs(least), fabs(most)));
        cell.l2 = narrowed(s->l2);
        cell.rms = cell.least_rms = narrowed(s->l2 / sqrt((double)s->finite));
        cell.mean = narrowed(s->mean);
        cell.zeros = s->zeros ? (uint8_t)(255.0 * (double)rd_min(s->zeros, s->finite) / (double)s->finite) : 0;
        cell.bits |= RD_CELL_NUMBERS;
    }
    add_cell(grid, row, record->step, &cell);
}

void rd_grid_add_bit(struct rd_grid *grid, size_t row, int64_t step, enum rd_cell_bits bit)
{
    add_cell(grid, row, step, &(struct cell){.bits = (uint16_t)bit, .bad_step = step});
}

void rd_grid_add_error(struct rd_grid *grid, size_t row, int64_t step, double error)
{
    add_cell(grid, row, step, &(struct cell){.bits = RD_CELL_ERROR, .error = narrowed(error)});
}

static void add_lost_step(struct rd_grid *grid, int row, int64_t step)
{
    if (row >= 0)
        rd_grid_add_bit(grid, (size_t)row, step, RD_CELL_LOST);
    else
        open_column(grid, step);
}

/* Between the ends, one step for each bin is enough. */
void rd_grid_add_loss(struct rd_grid *grid, int row, struct rd_step_range steps)
{
    add_lost_step(grid, row, steps.first);
    add_lost_step(grid, row, steps.last);
    for (int64_t step = steps.first; step < steps.last && !grid->lacks_memory;) {
        add_lost_step(grid, row, step);
        int64_t strides = rd_max((INT64_C(1) << grid->columns.shift) / grid->stride, 1);
        step += rd_min(strides * grid->stride, steps.last - step);
    }
}

void rd_grid_mark(struct rd_grid *grid, struct rd_step_range steps, uint8_t mark)
{
    size_t last = rd_timeline_find(&grid->columns, rd_max(steps.first, steps.last));
    for (size_t i = rd_timeline_find(&grid->columns, steps.first); i <= last && i < grid->columns.count; i++)
        column_at(grid, i)->marks |= mark;
}

static uint32_t strides_to(const struct rd_grid *grid, const struct rd_column *column, int64_t step)
{
    return (uint32_t)rd_min(rd_max(step - column->steps.first, 0) / rd_max(grid->stride, 1), (int64_t)UINT32_MAX);
}

static struct packed_cell pack(const struct rd_grid *grid, const struct rd_column *column, const struct cell *cell)
{
    return (struct packed_cell){
        .absmax = cell->absmax,
        .l2 = cell->l2,
        .rms = cell->rms,
        .least_rms = cell->least_rms,
        .mean = cell->mean,
        .error = cell->error,
        .peak = strides_to(grid, column, cell->peak_step),
        .bad = strides_to(grid, column, cell->bad_step),
        .bits = cell->bits,
        .zeros = cell->zeros,
    };
}

/* `nbytes` is a multiple of 3, so the text needs no padding. */
static json_t *base64_of(const unsigned char *bytes, size_t nbytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char *text = malloc(nbytes / 3 * 4 + 1), *end = text;
    if (!text)
        return NULL;
    for (size_t at = 0; at < nbytes; at += 3) {
        int group = bytes[at] << 16 | bytes[at + 1] << 8 | bytes[at + 2];
        for (int shift = 18; shift >= 0; shift -= 6)
            *end++ = digits[group >> shift & 63];
    }
    json_t *string = json_stringn_nocheck(text, (size_t)(end - text));
    free(text);
    return string;
}

static json_t *pack_cells(const struct rd_grid *grid)
{
    size_t column_count = grid->columns.count, cell_count = (grid->row_count * column_count / 3 + 1) * 3;
    struct packed_cell *packed = calloc(cell_count, sizeof(*packed));
    if (!packed)
        return NULL;
    for (size_t i = 0; i < column_count; i++) {
        const struct rd_column *column = column_at(grid, i);
        for (size_t row = 0; row < rd_min(grid->row_count, column->capacity); row++)
            packed[row * column_count + i] = pack(grid, column, &column->cells[row]);
    }
    json_t *text = base64_of((unsigned char *)packed, cell_count * sizeof(*packed));
    free(packed);
    return text;
}

json_t *rd_grid_object(const struct rd_grid *grid)
{
    json_t *columns = json_array();
    for (size_t i = 0; i < grid->columns.count; i++) {
        const struct rd_column *column = column_at(grid, i);
        json_t *object = json_pack("{sI sI si}", "first", (json_int_t)column->steps.first, "last",
                                   (json_int_t)column->steps.last, "marks", column->marks);
        if (json_array_append_new(columns, object) < 0) {
            json_decref(columns);
            return NULL;
        }
    }
    return json_pack("{so sI so}", "columns", columns, "stride", (json_int_t)rd_max(grid->stride, 1), "cells",
                     pack_cells(grid));
}
