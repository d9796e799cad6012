/* What each dtype is, and how to widen its elements. */
#ifndef RD_DTYPE_H
#define RD_DTYPE_H

#include "base/error.h"

#include "ringdump/reader.h"
#include <stdckdint.h>

enum rd_family { RD_FAMILY_OPAQUE, RD_FAMILY_UNSIGNED, RD_FAMILY_SIGNED, RD_FAMILY_FLOAT, RD_FAMILY_COMPLEX };

struct rd_dtype_info {
    const char *name; /* safetensors' name, for all but C128. */
    uint8_t bits;
    uint8_t family;
};

#define RD_DTYPE_END (RD_C128 + 1)
#define RD_KIND_END (RD_KIND_ROWS + 1)
#define RD_PHASE_END (RD_PHASE_PROBE + 1)
extern const struct rd_dtype_info rd_dtypes[RD_DTYPE_END];
extern const char *const rd_kind_names[RD_KIND_END + 1]; /* Ends with NULL. */

static inline bool rd_dtype_known(uint64_t dtype)
{
    return dtype >= RD_BOOL && dtype < RD_DTYPE_END;
}

static inline bool rd_kind_gradient(uint32_t kind)
{
    return kind == RD_KIND_GRAD_INPUT || kind == RD_KIND_GRAD_OUTPUT || kind == RD_KIND_PARAM_GRAD;
}

static inline bool rd_kind_of_update(uint32_t kind)
{
    return kind == RD_KIND_UPDATED_PARAM || kind == RD_KIND_UPDATE;
}

/* These come after each backward pass, and once more when the optimizer steps. */
static inline bool rd_kind_of_sum(uint32_t kind)
{
    return kind == RD_KIND_PARAM_GRAD || kind == RD_KIND_GRAD_NORM;
}

/* RD_KIND_END if no kind has this name. */
uint32_t rd_kind_named(const char *name);

/* The loss, a rate, the gradients' norm or the factor of their clipping. */
static inline bool rd_kind_scalar(uint32_t kind)
{
    return kind == RD_KIND_LOSS || kind == RD_KIND_RATE || kind == RD_KIND_GRAD_NORM || kind == RD_KIND_CLIP;
}

static inline bool rd_kind_of_parameter(uint32_t kind)
{
    return kind == RD_KIND_PARAM || kind == RD_KIND_PARAM_GRAD;
}

/* These depend on the rows of the batch that a call had. */
static inline bool rd_kind_of_batch(uint32_t kind)
{
    return kind == RD_KIND_TENSOR || kind == RD_KIND_INPUT || kind == RD_KIND_OUTPUT || kind == RD_KIND_GRAD_INPUT ||
           kind == RD_KIND_GRAD_OUTPUT || kind == RD_KIND_LOSS;
}

static inline bool rd_is_float(uint32_t dtype)
{
    return rd_dtypes[dtype].family == RD_FAMILY_FLOAT;
}

static inline bool rd_is_integer(uint32_t dtype)
{
    return rd_dtypes[dtype].family == RD_FAMILY_SIGNED || rd_dtypes[dtype].family == RD_FAMILY_UNSIGNED;
}

/* The dtype of a complex number's two parts. Any other dtype is returned as it is. */
static inline uint32_t rd_real_dtype(uint32_t dtype)
{
    if (dtype == RD_C64)
        return RD_F32;
    return dtype == RD_C128 ? RD_F64 : dtype;
}

/* The size and natural alignment of an element; 1 for the dtypes narrower than a byte. */
static inline uint32_t rd_dtype_bytes(uint32_t dtype)
{
    return (rd_dtypes[dtype].bits + 7u) / 8;
}

/* The packed size of a tensor. -EINVAL for a negative dimension, -EOVERFLOW past 2^60 bytes (in which an empty
 * dimension counts as 1, as other readers multiply it last), -EDOM if the elements do not fill whole bytes. */
static inline int rd_shape_bytes(uint32_t dtype, const int64_t *shape, uint32_t ndim, uint64_t *nbytes)
{
    int64_t bits = rd_dtypes[dtype].bits;
    bool empty = false;
    for (uint32_t i = 0; i < ndim; i++) {
        if (shape[i] < 0)
            return -EINVAL;
        if (!shape[i])
            empty = true;
        else if (ckd_mul(&bits, bits, shape[i]))
            return -EOVERFLOW;
    }
    *nbytes = empty ? 0 : (uint64_t)bits / 8;
    return !empty && bits % 8 ? -EDOM : 0;
}

/* Widen one element of any family but opaque and complex. `element` need not be aligned. */
union rd_number rd_dtype_widen(uint32_t dtype, const void *element);

uint32_t rd_phase_named(const char *name); /* NULL is training. An unknown name gives RD_PHASE_END. */
const char *rd_kind_text(uint32_t kind);   /* Never NULL: a later version's kind is "unknown". */

#endif
