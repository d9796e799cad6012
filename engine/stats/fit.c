#include "stats/fit.h"

#include <math.h>

/* Half way from the largest number to the next is a tie. It rounds up in f16 and e5m2, and down to 448 in e4m3. */
const struct rd_narrow_format rd_narrow_formats[RD_NARROW_COUNT] = {
    [RD_NARROW_F16] = {.name = "f16", .zero_exponent = -25, .largest = 65504, .overflow = 65520},
    [RD_NARROW_E4M3] = {.name = "e4m3", .zero_exponent = -10, .largest = 448, .overflow = 464 + 0x1p-44},
    [RD_NARROW_E5M2] = {.name = "e5m2", .zero_exponent = -17, .largest = 57344, .overflow = 61440},
};

struct counts {
    uint64_t least, most;
};

/* The values up to 2^exponent. The first bin and the last are open, so they cannot tell of an edge inside them. */
static struct counts count_underflows(const struct rd_histogram *histogram, int exponent)
{
    int last_bin = exponent - RD_HISTOGRAM_LOWEST;
    return (struct counts){
        .least = rd_histogram_sum(histogram, 0, rd_min(last_bin + 1, RD_HISTOGRAM_BINS - 1)),
        .most = rd_histogram_sum(histogram, 0, rd_max(last_bin + 1, 1)),
    };
}

static struct counts count_overflows(const struct rd_histogram *histogram, double overflow)
{
    if (histogram->largest < overflow)
        return (struct counts){};
    int edge_bin = (int)rd_histogram_bin(RD_F64, &overflow);
    uint64_t above = rd_histogram_sum(histogram, edge_bin + 1, RD_HISTOGRAM_BINS);
    return (struct counts){
        .least = rd_max(above, 1), /* The largest value is one. */
        .most = rd_max(above + rd_histogram_sum(histogram, edge_bin, edge_bin + 1), 1),
    };
}

static int best_scale_log2(double largest, double limit)
{
    int exponent, limit_exponent;
    bool is_over = frexp(largest, &exponent) > frexp(limit, &limit_exponent);
    return limit_exponent - exponent - is_over;
}

static struct rd_share share_of(struct counts counts, uint64_t total)
{
    return (struct rd_share){.least = (double)counts.least / (double)total,
                             .most = (double)counts.most / (double)total};
}

struct rd_fit rd_histogram_fit(const struct rd_histogram *histogram, enum rd_narrow narrow)
{
    const struct rd_narrow_format *format = &rd_narrow_formats[narrow];
    uint64_t total = rd_histogram_total(histogram);
    if (!total)
        return (struct rd_fit){};
    int scale_log2 = best_scale_log2(histogram->largest, format->largest);
    return (struct rd_fit){
        .underflow = share_of(count_underflows(histogram, format->zero_exponent), total),
        .saturate = share_of(count_overflows(histogram, format->overflow), total),
        .scale_log2 = scale_log2,
        .scaled_underflow = share_of(count_underflows(histogram, format->zero_exponent - scale_log2), total),
    };
}
