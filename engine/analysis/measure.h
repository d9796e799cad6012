/* How far the values of one tensor are from another's. Either may be in shards. */
#ifndef RD_MEASURE_H
#define RD_MEASURE_H

#include <float.h>

#include "analysis/whole.h"
#include "stats/stats.h"

struct rd_measure {
    struct rd_gap gap;
    uint64_t elements;
    uint64_t position; /* Of the largest error, or of the first value that is finite on one side only, */
    double a, b;       /* and the two values there. */
    uint64_t unlike;   /* Elements that are not finite, and not the same. */
    bool bytes_differ;
    double scale;           /* What the values were multiplied by, to keep their squares in range. */
    uint64_t channels, run; /* A channel has `run` elements in a row. There are 0 if the tensor has none to speak of. */
    double *sums;           /* The squares of each channel's errors, then of its values in A. */
    size_t sum_capacity;
    double values[2][1024];
};

static inline bool rd_is_integer(uint32_t dtype)
{
    return rd_dtypes[dtype].family == RD_FAMILY_SIGNED || rd_dtypes[dtype].family == RD_FAMILY_UNSIGNED;
}

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

/* A widened value of any real dtype, with no rounding. */
static inline long double rd_number_exact(uint32_t dtype, union rd_number number)
{
    if (rd_dtypes[dtype].family == RD_FAMILY_SIGNED)
        return (long double)number.i;
    return rd_dtypes[dtype].family == RD_FAMILY_UNSIGNED ? (long double)number.u : number.f;
}

/* The two have one shape, and payloads. With `bytes_only`, only bytes_differ is found. */
int rd_measure(struct rd_measure *m, const struct rd_whole *a, const struct rd_whole *b, bool bytes_only,
               struct rd_error *err);

/* The L2 norm of the error over that of A; infinite where that is not defined. */
double rd_measure_relative(const struct rd_measure *m);

/* A channel's error is relative to its own norm, or to the average one's if that is more. */
struct rd_channel {
    uint64_t number;
    double error;
};
struct rd_channel rd_measure_worst_channel(const struct rd_measure *m);
/* Whether the median channel's error is below this. */
bool rd_measure_median_below(const struct rd_measure *m, double error);
/* The measures as JSON. This spoils the channels' sums. */
json_t *rd_measure_object(struct rd_measure *m, const struct rd_whole *a);
/* The cosine similarity of the two tensors, or NaN if one is all zeros. */
double rd_measure_cosine(const struct rd_measure *measure);

#endif
