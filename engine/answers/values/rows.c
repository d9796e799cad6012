#include "answers/values/rows.h"

static void gather(double *to, const struct rd_layout_match *layout, int side, const float *values, uint32_t row,
                   uint32_t first, uint32_t count)
{
    const struct rd_column_map *map = &layout->columns.maps[side];
    const struct rd_axes *axes = &layout->views[side].axes;
    bool is_straight =
        axes->count == 1 && axes->strides[0] == 1 && map->repeats <= 1 && !map->is_interleaved && !map->pitch;
    if (is_straight) {
        rd_kernels()->widen(RD_F32, values + rd_layout_offset(layout, side, row, first), count, to);
        return;
    }
    for (uint32_t i = 0; i < count; i++)
        to[i] = values[rd_layout_offset(layout, side, row, first + i)];
}

int rd_measure_layout(struct rd_measure *m, const struct rd_layout_match *layout, const float *const values[2])
{
    uint32_t width = layout->columns.count;
    uint64_t start = m->result.elements;
    for (uint32_t row = 0; row < layout->rows; row++) {
        for (uint32_t first = 0; first < width; first += RD_MEASURE_CHUNK) {
            uint32_t count = rd_min(width - first, RD_MEASURE_CHUNK);
            for (int side = 0; side < 2; side++)
                gather(m->values[side], layout, side, values[side], row, first, count);
            if (rd_measure_add(m, count, start + (uint64_t)row * width + first) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}
