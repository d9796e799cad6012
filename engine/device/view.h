/* A caller's tensor, checked, with its strides reduced to the fewest dimensions. Any thread. */
#ifndef RD_VIEW_H
#define RD_VIEW_H

#include "base/dtype.h"

struct rd_view {
    const void *base; /* As rd_tensor.data. */
    uint64_t offset_bytes;
    uint64_t nbytes;              /* Packed. */
    int64_t low_bytes, end_bytes; /* The memory that it spans, from the first element. */
    uint32_t element_bytes;
    uint32_t ndim; /* 0 if the bytes are contiguous. */
    int64_t shape[RD_MAX_DIMS], strides_bytes[RD_MAX_DIMS];
};

static inline bool rd_view_is_contiguous(const struct rd_view *view)
{
    return view->ndim == 0;
}

int rd_view_init(struct rd_view *view, const struct rd_tensor *tensor, struct rd_error *err);

/* Copy a range of whole elements of a host view, in packed order. */
void rd_view_pack(const struct rd_view *view, uint64_t first_byte, uint64_t nbytes, void *to);

#endif
