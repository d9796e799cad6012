/* The ways to see a tensor as a matrix, with a row for each token where the tokens are known. */
#ifndef RD_ANSWERS_VALUES_VIEWS_H
#define RD_ANSWERS_VALUES_VIEWS_H

#include "model/batch.h"

#define RD_MOST_VIEWS 12
#define RD_MOST_AXES 6 /* Not counting those of size 1. */
#define RD_MOST_VIEWED_ELEMENTS (1u << 30)

/* The tokens of one pass of a model, padding included. The sizes are 0 if they are not known. */
struct rd_grid {
    uint32_t batch_size, length;
};

struct rd_aligned_token {
    uint32_t pass[2], cell[2];
    uint32_t row[2];   /* Among those of each run's sequences. */
    uint32_t number;   /* Among all the aligned tokens, sequence after sequence. */
    uint32_t position; /* In its sequence, not counting padding. */
};

/* What a pass of A and a pass of B have in common. If the tokens are not known, that is the two passes as wholes. */
struct rd_segment {
    uint32_t pass[2];
    const struct rd_aligned_token *tokens;
    uint32_t count;
    bool is_whole[2]; /* It has all of that pass's tokens. */
    bool is_plain;    /* The two passes have the same tokens in the same places, and no padding. */
};

struct rd_axes {
    uint32_t count;
    uint32_t sizes[RD_MOST_AXES], strides[RD_MOST_AXES]; /* The slowest comes first. */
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
bool rd_axes_of(struct rd_axes *axes, const struct rd_batch *batch, const struct rd_kept *record);

/* Each fills in up to RD_MOST_VIEWS views, the simplest first, and returns their number. */
size_t rd_token_views(struct rd_matrix_view *views, const struct rd_axes *axes, struct rd_grid grid,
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
