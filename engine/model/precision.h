/* The formats that an op can compute in, and how much error each explains. */
#ifndef RD_MODEL_PRECISION_H
#define RD_MODEL_PRECISION_H

#include "base/dtype.h"

/* From the finest to the coarsest, so the coarser of two is the greater. */
enum rd_precision {
    RD_PRECISION_EXACT, /* Integers, or nothing known. */
    RD_PRECISION_F64,
    RD_PRECISION_F32,
    RD_PRECISION_TF32,
    RD_PRECISION_F16,
    RD_PRECISION_BF16,
    RD_PRECISION_Q8, /* ggml's types have a scale for each small block. */
    RD_PRECISION_Q6,
    RD_PRECISION_Q5,
    RD_PRECISION_F8,
    RD_PRECISION_Q4,
    RD_PRECISION_I8, /* One scale may serve all of a tensor, outliers included. */
    RD_PRECISION_Q3,
    RD_PRECISION_Q2,
    RD_PRECISION_END
};

/* Both errors are relative L2 errors. */
struct rd_precision_info {
    const char *name;
    double rounding;  /* The most that one op brings into a tensor whose inputs were exact. */
    double tolerance; /* The most that a healthy tensor has, deep in a model. */
};

extern const struct rd_precision_info rd_precisions[RD_PRECISION_END];

static inline enum rd_precision rd_coarser(enum rd_precision a, enum rd_precision b)
{
    return a > b ? a : b;
}

enum rd_precision rd_precision_of_dtype(uint32_t dtype);

/* For a dtype's name, "TF32", or one of ggml's types such as "Q4_K", in either case. Any other text gives END. */
enum rd_precision rd_precision_named(const char *name);

/* What f32 values show of how they were made: they all fit in 16 bits, or lie on a grid as integers times a scale do.
 * A row has `width` of them. It is F32 if they show nothing. */
enum rd_precision rd_precision_shown(const float *values, size_t count, size_t width);

#endif
