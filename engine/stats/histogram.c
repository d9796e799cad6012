#include "stats/histogram.h"

#include <string.h>

/* So much stays in the L2 cache between two passes. */
#define CACHED_BYTES ((size_t)256 * 1024)
#define FEW_ELEMENTS 8 /* So many are quicker one by one. */

/* These work on bits, since the job may have told its processor to take subnormal numbers for zeros. */

/* The bin of significand × 2^exponent. The significand is not 0. */
static uint32_t bin_of(uint64_t significand, int exponent)
{
    int rounded_up = exponent + (significand == 1 ? 0 : 64 - __builtin_clzll(significand - 1));
    return (uint32_t)rd_min(rd_max(rounded_up - RD_HISTOGRAM_LOWEST, 0), RD_HISTOGRAM_BINS - 1);
}

static inline uint32_t bin_of_ieee(uint64_t bits, int exponent_bits, int mantissa_bits)
{
    int all_ones = (1 << exponent_bits) - 1, bias = all_ones / 2;
    int field = (int)(bits >> mantissa_bits) & all_ones;
    uint64_t leading_one = (uint64_t)1 << mantissa_bits;
    uint64_t significand = (bits & (leading_one - 1)) | (field ? leading_one : 0);
    if (!significand || field == all_ones)
        return RD_HISTOGRAM_BINS;
    return bin_of(significand, rd_max(field, 1) - bias - mantissa_bits);
}

uint32_t rd_histogram_bin(uint32_t dtype, const void *element)
{
    uint64_t bits = 0;
    switch (dtype) {
    case RD_F32:
        memcpy(&bits, element, 4);
        return bin_of_ieee(bits, 8, 23);
    case RD_BF16:
        memcpy(&bits, element, 2);
        return bin_of_ieee(bits, 8, 7);
    default: /* The others are normal numbers as doubles, if they are not doubles already. */
        return bin_of_ieee(rd_dtype_widen(dtype, element).u, 11, 52);
    }
}

void rd_histogram_add(struct rd_histogram *histogram, const struct rd_kernels *kernels, uint32_t dtype,
                      const void *data, size_t nbytes)
{
    if (nbytes > (size_t)FEW_ELEMENTS * rd_dtype_bytes(dtype)) {
        kernels->count(histogram, dtype, data, nbytes);
        return;
    }
    for (size_t at = 0; at < nbytes; at += rd_dtype_bytes(dtype)) {
        uint32_t bin = rd_histogram_bin(dtype, (const char *)data + at);
        rd_histogram_count(histogram, bin, bin < RD_HISTOGRAM_BINS);
    }
}

void rd_tally_add_and_count(struct rd_tally *tally, struct rd_histogram *histogram, const struct rd_kernels *kernels,
                            const void *data, size_t nbytes)
{
    for (size_t at = 0; at < nbytes; at += CACHED_BYTES) {
        size_t piece_bytes = rd_min(nbytes - at, CACHED_BYTES);
        rd_tally_add(tally, kernels, (const char *)data + at, piece_bytes);
        rd_histogram_add(histogram, kernels, tally->dtype, (const char *)data + at, piece_bytes);
    }
}

void rd_histogram_merge(struct rd_histogram *histogram, const struct rd_histogram *other)
{
    if (other->first == other->end)
        return;
    rd_histogram_cover(histogram, other->first, other->end);
    for (uint32_t bin = other->first; bin < other->end; bin++)
        histogram->counts[bin] += other->counts[bin];
    histogram->largest = rd_max(histogram->largest, other->largest);
}

uint64_t rd_histogram_sum(const struct rd_histogram *histogram, int first, int end)
{
    uint64_t sum = 0;
    for (int bin = rd_max(first, (int)histogram->first); bin < rd_min(end, (int)histogram->end); bin++)
        sum += histogram->counts[bin];
    return sum;
}
