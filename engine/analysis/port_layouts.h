/* The closed list of ways in which two tensors can hold the same values, and a search of it by sampling. */
#ifndef RD_PORT_LAYOUTS_H
#define RD_PORT_LAYOUTS_H

#include <math.h>

#include "analysis/port_views.h"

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

struct rd_columns {
    uint32_t count;
    uint32_t widths[2]; /* Of the two views. */
    struct rd_column_map maps[2];
};

struct rd_port_layout {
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
    const struct rd_port_pass *passes[2];
    struct rd_axes axes[2];
    const float *values[2]; /* If these are NULL, the search only tells whether a layout fits. */
};

struct rd_layout_choice {
    const struct rd_columns *columns; /* If this is set, no others are tried. */
    bool is_simple;                   /* Try no slices, interleaving or repeats. */
};

/* If no layout makes the tensors alike, this gives the simplest that fits. */
void rd_layout_find(struct rd_port_layout *best, const struct rd_operands *operands, struct rd_layout_choice choice);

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

static inline uint32_t rd_layout_row(const struct rd_port_layout *layout, int side, uint32_t row)
{
    if (!layout->is_subset || side != layout->longer_side)
        return row;
    return layout->has_picked_rows ? layout->picked_rows[row] : layout->first_row + row;
}

static inline uint32_t rd_layout_offset(const struct rd_port_layout *layout, int side, uint32_t row, uint32_t column)
{
    return rd_view_offset(&layout->views[side], rd_layout_row(layout, side, row),
                          rd_column_in(&layout->columns.maps[side], column));
}

/* Whether two elements say nothing about their tensors, because both are masked or both are the same non-number. */
static inline bool rd_are_void(float a, float b)
{
    return (a < RD_PORT_MASKED && b < RD_PORT_MASKED) || (isnan(a) && isnan(b)) || (isinf(a) && a == b);
}

#endif
