/* The ways to see a tensor as a matrix, with a row for each token where the tokens are known. */
#ifndef RD_PORT_VIEWS_H
#define RD_PORT_VIEWS_H

#include "analysis/port_tokens.h"

#define RD_MOST_VIEWS 12

struct rd_axes {
    uint32_t count;
    uint32_t sizes[RD_PORT_MOST_AXES], strides[RD_PORT_MOST_AXES]; /* The slowest comes first. */
};

struct rd_matrix_view {
    uint32_t rows, width;
    bool is_transposed;
    /* If `tokens` is set, a row begins at its token's place, and `axes` are those of a row.
     * Otherwise the matrix is all the elements, in the order of `axes`. */
    struct rd_axes axes;
    const struct rd_aligned_token *tokens;
    int side;
    uint32_t length, batch_stride, token_stride;
};

/* A tensor's axes as it is stored, without those of size 1. Returns false if there are too many. */
bool rd_axes_of(struct rd_axes *axes, const struct rd_port_run *run, uint32_t tensor);

/* Each fills in up to RD_MOST_VIEWS views, the simplest first, and returns their number. */
size_t rd_token_views(struct rd_matrix_view *views, const struct rd_axes *axes, const struct rd_port_pass *pass,
                      const struct rd_segment *segment, int side);
size_t rd_plain_views(struct rd_matrix_view *views, const struct rd_axes *axes);

/* The number of orders of the axes, and the view of one. Order 0 is the stored one. `width` divides the size. */
uint32_t rd_order_count(const struct rd_axes *axes);
struct rd_matrix_view rd_permuted_view(const struct rd_axes *axes, uint32_t order, uint32_t width);

static inline uint32_t rd_axes_offset(const struct rd_axes *axes, uint32_t index)
{
    uint32_t offset = 0;
    for (uint32_t i = axes->count; i-- > 1; index /= axes->sizes[i])
        offset += index % axes->sizes[i] * axes->strides[i];
    return offset + index * axes->strides[0];
}

static inline uint32_t rd_view_offset(const struct rd_matrix_view *view, uint32_t row, uint32_t column)
{
    if (!view->tokens)
        return rd_axes_offset(&view->axes, row * view->width + column);
    uint32_t cell = view->tokens[row].cell[view->side];
    return cell / view->length * view->batch_stride + cell % view->length * view->token_stride +
           rd_axes_offset(&view->axes, column);
}

#endif
