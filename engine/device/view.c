#include "device/view.h"

#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>

/* Widen the view's span by one dimension. `whole` gets its stride times its size. Returns false on overflow. */
static bool extend_span(struct rd_view *v, int64_t size, int64_t stride_elements, int64_t *stride, int64_t *whole)
{
    int64_t reach;
    int64_t *edge = stride_elements < 0 ? &v->low_bytes : &v->end_bytes;
    if (ckd_mul(stride, stride_elements, (int64_t)v->element_bytes))
        return false;
    if (ckd_mul(whole, *stride, size))
        return false;
    if (ckd_sub(&reach, *whole, *stride))
        return false;
    if (ckd_add(edge, *edge, reach))
        return false;
    return *edge >= -INT64_MAX / 2 && *edge <= INT64_MAX / 2;
}

/* Drop dimensions of size 1, and merge each dimension that continues the one before it in memory. */
static int reduce_strides(struct rd_view *v, const struct rd_tensor *t, struct rd_error *err)
{
    v->low_bytes = 0;
    v->end_bytes = v->element_bytes;
    for (uint32_t i = 0; i < t->ndim; i++) {
        if (t->shape[i] == 1)
            continue;
        int64_t stride, whole;
        if (!extend_span(v, t->shape[i], t->strides[i], &stride, &whole))
            return rd_fail(err, -EOVERFLOW, "stride %" PRId64 " of dimension %u overflows", t->strides[i], i);
        if (!v->ndim || v->strides_bytes[v->ndim - 1] != whole)
            v->shape[v->ndim++] = 1;
        v->shape[v->ndim - 1] *= t->shape[i];
        v->strides_bytes[v->ndim - 1] = stride;
    }
    if (v->ndim == 1 && v->strides_bytes[0] == v->element_bytes)
        v->ndim = 0;
    if (v->ndim && rd_dtypes[t->dtype].bits < 8)
        return rd_fail(err, -EINVAL, "a tensor of %s must be contiguous", rd_dtypes[t->dtype].name);
    return 0;
}

int rd_view_init(struct rd_view *v, const struct rd_tensor *t, struct rd_error *err)
{
    if (!rd_dtype_known(t->dtype))
        return rd_fail(err, -EINVAL, "dtype %u is none of enum rd_dtype", t->dtype);
    if (t->ndim > RD_MAX_DIMS)
        return rd_fail(err, -EINVAL, "the tensor has %u dimensions, and the limit is %d", t->ndim, RD_MAX_DIMS);
    if (t->ndim && !t->shape)
        return rd_fail_null(err, "tensor.shape");
    int rc = rd_shape_bytes(t->dtype, t->shape, t->ndim, &v->nbytes);
    if (rc == -EDOM)
        return rd_fail(err, -EINVAL, "the %s elements do not fill whole bytes", rd_dtypes[t->dtype].name);
    if (rc == -EINVAL)
        return rd_fail(err, rc, "the shape has a negative size");
    if (rc < 0)
        return rd_fail(err, rc, "the shape's size overflows");
    if (v->nbytes && !t->data)
        return rd_fail(err, -EINVAL, "tensor.data is NULL, but the shape has %" PRIu64 " bytes", v->nbytes);
    if (t->offset_bytes > INT64_MAX / 2)
        return rd_fail(err, -EOVERFLOW, "tensor.offset_bytes overflows");
    v->base = t->data;
    v->offset_bytes = t->offset_bytes;
    v->element_bytes = rd_dtype_bytes(t->dtype);
    v->ndim = 0;
    if (t->strides && v->nbytes)
        rc = reduce_strides(v, t, err);
    if (!v->ndim) {
        v->low_bytes = 0;
        v->end_bytes = (int64_t)v->nbytes;
    }
    return rc;
}

#define BAND 16 /* Rows that are gathered together, so that a transposed tensor uses each cache line it loads. */

[[gnu::always_inline]] static inline void gather_sized(char *to, const char *from, int64_t rows, int64_t row_stride,
                                                       int64_t count, int64_t stride, size_t size)
{
    for (int64_t left = 0; left < count; left += 4 * BAND)
        for (int64_t row = 0; row < rows; row++)
            for (int64_t i = left; i < rd_min(count, left + 4 * BAND); i++)
                memcpy(to + (size_t)(row * count + i) * size, from + row * row_stride + i * stride, size);
}

static void gather(char *to, const char *from, int64_t rows, int64_t row_stride, int64_t count, int64_t stride,
                   size_t size)
{
    if (stride == (int64_t)size)
        for (int64_t row = 0; row < rows; row++)
            memcpy(to + (size_t)(row * count) * size, from + row * row_stride, (size_t)count * size);
    else if (size == 1)
        gather_sized(to, from, rows, row_stride, count, stride, 1);
    else if (size == 2)
        gather_sized(to, from, rows, row_stride, count, stride, 2);
    else if (size == 4)
        gather_sized(to, from, rows, row_stride, count, stride, 4);
    else if (size == 8)
        gather_sized(to, from, rows, row_stride, count, stride, 8);
    else
        gather_sized(to, from, rows, row_stride, count, stride, 16);
}

/* Move `index` to the start of the row that lies `rows` further on, carrying into the outer dimensions. */
static void advance_rows(const struct rd_view *v, int64_t *index, int64_t rows)
{
    int last = (int)v->ndim - 1;
    index[last] = 0;
    for (int d = last - 1; d >= 0; d--) {
        index[d] += rows;
        if (index[d] != v->shape[d])
            return;
        index[d] = 0;
        rows = 1;
    }
}

void rd_view_pack(const struct rd_view *v, uint64_t first_byte, uint64_t nbytes, void *to)
{
    const char *from = (const char *)v->base + v->offset_bytes;
    if (!v->ndim) {
        memcpy(to, from + first_byte, nbytes);
        return;
    }
    int64_t index[RD_MAX_DIMS] = {};
    int64_t rest = (int64_t)(first_byte / v->element_bytes);
    int last = (int)v->ndim - 1;
    for (int d = last; d >= 0; d--) {
        index[d] = rest % v->shape[d];
        rest /= v->shape[d];
    }
    char *out = to;
    for (int64_t left = (int64_t)(nbytes / v->element_bytes); left;) {
        int64_t count = rd_min(left, v->shape[last] - index[last]);
        int64_t rows = 1;
        int64_t at = 0;
        for (int d = 0; d <= last; d++)
            at += index[d] * v->strides_bytes[d];
        if (last && count == v->shape[last])
            rows = rd_min(rd_min(BAND, left / count), v->shape[last - 1] - index[last - 1]);
        gather(out, from + at, rows, last ? v->strides_bytes[last - 1] : 0, count, v->strides_bytes[last],
               v->element_bytes);
        out += rows * count * v->element_bytes;
        left -= rows * count;
        advance_rows(v, index, rows);
    }
}
