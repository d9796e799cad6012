/* The closed list of ways in which two tensors can hold the same values, and a search of it by sampling. */
#ifndef RD_ANSWERS_VALUES_LAYOUTS_H
#define RD_ANSWERS_VALUES_LAYOUTS_H

#include "answers/values/measure.h"
#include "answers/values/views.h"

#define RD_MOST_PICKED_ROWS 256
#define RD_ALIKE 0.6 /* A score is the relative L1 distance of a sample. Unrelated values have about 1. */

/* Where one tensor has each of a pair's columns. All zeros means in the same place. */
struct rd_column_map {
    uint32_t head_size;
    uint32_t repeats;    /* If above 1, the other tensor has each of its heads so many times. */
    bool is_interleaved; /* Each of its heads has RoPE's two halves interleaved. */
    /* If `block` is set, the columns are a slice: so many from `offset` on, and as many again at every `pitch`. */
    uint32_t offset, block, pitch;
};

enum rd_orientation { RD_EITHER_WAY, RD_SAME_WAY, RD_TRANSPOSED };

struct rd_columns {
    enum rd_orientation orientation; /* The one that is wanted, where the columns are given. */
    uint32_t count;
    uint32_t widths[2]; /* Of the two views. */
    struct rd_column_map maps[2];
};

struct rd_layout_match {
    struct rd_matrix_view views[2];
    struct rd_columns columns;
    uint32_t rows;
    /* If one tensor has a subset of the other's rows, they are the ones from `first_row` on, or else those picked. */
    bool is_subset, has_picked_rows;
    int longer_side;
    uint32_t first_row, picked_rows[RD_MOST_PICKED_ROWS];
    double score; /* It is infinite if no layout fits the shapes. */
};

struct rd_operands {
    const struct rd_segment *segment;
    struct rd_grid grids[2];
    struct rd_axes axes[2];
    const float *values[2]; /* If these are NULL, the search only tells whether a layout fits. */
    float scale;            /* B's values are divided by this. */
};

struct rd_layout_choice {
    const struct rd_columns *columns; /* If this is set, no others are tried. */
    bool is_simple;                   /* Try no slices, interleaving or repeats. */
};

/* If no layout makes the tensors alike, this gives the simplest that fits. */
void rd_layout_find(struct rd_layout_match *best, const struct rd_operands *operands, struct rd_layout_choice choice);

static inline bool rd_is_padded(uint32_t narrow, uint32_t wide)
{
    return narrow < wide && wide - narrow <= narrow / 3;
}

static inline uint32_t rd_column_in(const struct rd_column_map *map, uint32_t column)
{
    if (map->repeats > 1)
        column = column / (map->head_size * map->repeats) * map->head_size + column % map->head_size;
    if (map->is_interleaved) {
        uint32_t within = column % map->head_size, half = map->head_size / 2;
        column += within % half * 2 + within / half - within;
    }
    return map->block ? map->offset + column / map->block * map->pitch + column % map->block : column;
}

static inline uint32_t rd_layout_row(const struct rd_layout_match *layout, int side, uint32_t row)
{
    if (!layout->is_subset || side != layout->longer_side)
        return row;
    return layout->has_picked_rows ? layout->picked_rows[row] : layout->first_row + row;
}

static inline uint32_t rd_layout_offset(const struct rd_layout_match *layout, int side, uint32_t row, uint32_t column)
{
    return rd_view_offset(&layout->views[side], rd_layout_row(layout, side, row),
                          rd_column_in(&layout->columns.maps[side], column));
}

/* Whether it has only a slice of this side's columns, other than all but the padding. */
static inline bool rd_columns_are_part(const struct rd_columns *columns, int side)
{
    return columns->maps[side].block &&
           (columns->maps[side].offset || !rd_is_padded(columns->count, columns->widths[side]));
}

static inline bool rd_columns_are_interleaved(const struct rd_columns *columns)
{
    return columns->maps[0].is_interleaved || columns->maps[1].is_interleaved;
}

/* The words for a layout, as bits. */
enum rd_layout_bit {
    RD_LAYOUT_TRANSPOSED = 1,
    RD_LAYOUT_SLICE = 2,
    RD_LAYOUT_INTERLEAVED = 4,
    RD_LAYOUT_REPEATED = 8,
    RD_LAYOUT_PADDED = 16,
    RD_LAYOUT_ROWS = 32,
};

uint32_t rd_layout_bits(const struct rd_layout_match *layout);

#endif
