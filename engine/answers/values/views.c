#include "answers/values/views.h"

#define MOST_PERMUTED_AXES 5

bool rd_axes_of(struct rd_axes *axes, const struct rd_batch *batch, const struct rd_kept *record)
{
    const int64_t *shape = rd_kept_shape(batch, record);
    uint32_t stride = (uint32_t)rd_kept_elements(record);
    *axes = (struct rd_axes){};
    for (uint32_t i = 0; i < record->ndim; i++) {
        if (shape[i] <= 1)
            continue;
        if (axes->count == RD_MOST_AXES)
            return false;
        stride /= (uint32_t)shape[i];
        axes->sizes[axes->count] = (uint32_t)shape[i];
        axes->strides[axes->count++] = stride;
    }
    return true;
}

static uint32_t size_of(const struct rd_axes *axes)
{
    uint32_t size = 1;
    for (uint32_t i = 0; i < axes->count; i++)
        size *= axes->sizes[i];
    return size;
}

/* An axis that continues the one before it in memory is merged with it, which makes offsets cheaper. */
static void append_axis(struct rd_axes *to, const struct rd_axes *from, uint32_t axis)
{
    bool continues = to->count && to->strides[to->count - 1] == from->sizes[axis] * from->strides[axis];
    if (!continues)
        to->sizes[to->count++] = 1;
    to->sizes[to->count - 1] *= from->sizes[axis];
    to->strides[to->count - 1] = from->strides[axis];
}

/* `chosen` has a bit for each axis. */
static void append_axes(struct rd_axes *to, const struct rd_axes *from, uint32_t chosen)
{
    for (uint32_t axis = 0; axis < from->count; axis++)
        if (chosen >> axis & 1)
            append_axis(to, from, axis);
}

static bool is_prefix(uint32_t chosen)
{
    return (chosen & (chosen + 1)) == 0;
}

/* `common` has all but the axes and the strides. */
static struct rd_matrix_view token_view(struct rd_matrix_view common, const struct rd_axes *axes, uint32_t token_axes,
                                        uint32_t batch_stride, uint32_t token_stride)
{
    append_axes(&common.axes, axes, ~token_axes);
    common.width = size_of(&common.axes);
    common.batch_stride = batch_stride;
    common.token_stride = token_stride;
    common.is_transposed = !is_prefix(token_axes) || batch_stride < token_stride;
    return common;
}

size_t rd_token_views(struct rd_matrix_view *views, const struct rd_axes *axes, struct rd_grid grid,
                      const struct rd_segment *segment, int side)
{
    struct rd_matrix_view common = {
        .rows = segment->count, .tokens = segment->tokens, .side = side, .length = grid.length};
    uint32_t cells = grid.batch_size * grid.length;
    size_t count = 0;
    if (!segment->count)
        return 0;
    if (cells == 1)
        views[count++] = token_view(common, axes, 0, 0, 0);
    for (uint32_t i = 0; i < axes->count; i++) {
        if (axes->sizes[i] == cells && count < RD_MOST_VIEWS)
            views[count++] = token_view(common, axes, 1u << i, axes->strides[i] * grid.length, axes->strides[i]);
        for (uint32_t j = 0; j < axes->count && axes->sizes[i] == grid.batch_size; j++)
            if (j != i && axes->sizes[j] == grid.length && count < RD_MOST_VIEWS)
                views[count++] = token_view(common, axes, 1u << i | 1u << j, axes->strides[i], axes->strides[j]);
    }
    return count;
}

static struct rd_matrix_view plain_view(const struct rd_axes *axes, uint32_t row_axes)
{
    struct rd_matrix_view view = {.is_transposed = !is_prefix(row_axes)};
    append_axes(&view.axes, axes, row_axes);
    view.rows = size_of(&view.axes);
    append_axes(&view.axes, axes, ~row_axes);
    view.width = size_of(axes) / view.rows;
    return view;
}

size_t rd_plain_views(struct rd_matrix_view *views, const struct rd_axes *axes)
{
    uint32_t all = (1u << axes->count) - 1;
    size_t count = 0;
    for (uint32_t leading = rd_max(axes->count, 1); leading-- > 0;)
        views[count++] = plain_view(axes, (1u << leading) - 1);
    if (axes->count >= 3) { /* Heads come before tokens, or channels come before pixels. */
        views[count++] = plain_view(axes, all & ~(1u << (axes->count - 1)) & ~(1u << (axes->count - 3)));
        views[count++] = plain_view(axes, all & ~2u);
    }
    if (axes->count >= 2)
        views[count++] = plain_view(axes, all & ~1u);
    return count;
}

uint32_t rd_order_count(const struct rd_axes *axes)
{
    uint32_t count = 1;
    for (uint32_t i = 2; i <= axes->count && axes->count <= MOST_PERMUTED_AXES; i++)
        count *= i;
    return count;
}

struct rd_matrix_view rd_permuted_view(const struct rd_axes *axes, uint32_t order, uint32_t width)
{
    struct rd_matrix_view view = {.rows = size_of(axes) / width, .width = width, .is_transposed = order != 0};
    uint32_t taken = 0;
    /* The order is a number in a mixed radix. Each digit picks one of the axes that are left. */
    for (uint32_t left = axes->count; left > 0; order /= left--) {
        uint32_t axis = 0;
        for (uint32_t skipped = 0; (taken >> axis & 1) || skipped < order % left; axis++)
            skipped += !(taken >> axis & 1);
        taken |= 1u << axis;
        append_axis(&view.axes, axes, axis);
    }
    return view;
}
