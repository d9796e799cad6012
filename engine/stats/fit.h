/* How the values of a histogram would fit a narrow float, if they were cast to it with rounding to nearest even. */
#ifndef RD_FIT_H
#define RD_FIT_H

#include "stats/histogram.h"

enum rd_narrow { RD_NARROW_F16, RD_NARROW_E4M3, RD_NARROW_E5M2, RD_NARROW_COUNT };

struct rd_narrow_format {
    const char *name;
    int zero_exponent; /* Magnitudes up to 2 to this power, which is half the least subnormal, round to zero. */
    double largest;    /* Its largest finite number. */
    double overflow;   /* The least magnitude that rounds to more than that. */
};

extern const struct rd_narrow_format rd_narrow_formats[RD_NARROW_COUNT];

/* A share of the values that are finite and not zero, from 0 to 1. The bounds differ where an edge lies inside a bin.
 */
struct rd_share {
    double least, most;
};

struct rd_fit {
    struct rd_share underflow; /* They become zeros. It is exact unless an F64 has values outside the range of F32. */
    struct rd_share saturate;  /* They become infinities or NaNs, or are clamped. It is exact if none does. */
    /* The best scale is 2 to this power: the largest by which the values can be multiplied and stay in range. */
    int scale_log2;
    struct rd_share scaled_underflow; /* What still underflows then. */
};

/* An empty histogram gives all zeros. */
struct rd_fit rd_histogram_fit(const struct rd_histogram *histogram, enum rd_narrow narrow);

#endif
