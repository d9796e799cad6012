/* Histograms of magnitudes by binary exponent: counting and merging. reader.h has the struct. Any thread. */
#ifndef RD_HISTOGRAM_H
#define RD_HISTOGRAM_H

#include "stats/stats.h"

/* Make it empty. A histogram of all zeros is empty too. */
static inline void rd_histogram_begin(struct rd_histogram *histogram)
{
    histogram->first = 0;
    histogram->end = 0;
    histogram->largest = 0;
}

/* Make the bins from `first` to before `end` valid. The new ones are 0. */
static inline void rd_histogram_cover(struct rd_histogram *histogram, uint32_t first, uint32_t end)
{
    if (histogram->first == histogram->end)
        histogram->first = histogram->end = first;
    while (histogram->first > first)
        histogram->counts[--histogram->first] = 0;
    while (histogram->end < end)
        histogram->counts[histogram->end++] = 0;
}

static inline void rd_histogram_count(struct rd_histogram *histogram, uint32_t bin, uint64_t count)
{
    if (!count)
        return;
    rd_histogram_cover(histogram, bin, bin + 1);
    histogram->counts[bin] += count;
}

/* Count whole elements of a float dtype, which need not be aligned. This leaves `largest` alone. */
void rd_histogram_add(struct rd_histogram *histogram, const struct rd_kernels *kernels, uint32_t dtype,
                      const void *data, size_t nbytes);
/* That and rd_tally_add, with one read of memory. */
void rd_tally_add_and_count(struct rd_tally *tally, struct rd_histogram *histogram, const struct rd_kernels *kernels,
                            const void *data, size_t nbytes);
/* Add the values of another shard, or of another step. */
void rd_histogram_merge(struct rd_histogram *histogram, const struct rd_histogram *other);
/* How many values are in the bins from `first` to before `end`. Either may lie outside the histogram. */
uint64_t rd_histogram_sum(const struct rd_histogram *histogram, int first, int end);

static inline uint64_t rd_histogram_total(const struct rd_histogram *histogram)
{
    return rd_histogram_sum(histogram, 0, RD_HISTOGRAM_BINS);
}

/* The bin of an element of a float dtype, or RD_HISTOGRAM_BINS if it is zero or not finite. */
uint32_t rd_histogram_bin(uint32_t dtype, const void *element);

#endif
