/* What a device's statistics kernel gives for a tensor, or for a piece of one. */
#ifndef RD_PARTIAL_H
#define RD_PARTIAL_H

#include "stats/stats.h"

struct rd_partial {
    /* Large values are divided by 2^600, and small ones are multiplied by it. */
    double sum, large_sum, squares, large_squares, small_squares;
    int64_t low, high; /* The extremes, mapped so that they order as signed integers. */
    uint64_t hash;
    uint64_t nan, pos_inf, neg_inf, zeros;
};

void rd_tally_merge(struct rd_tally *tally, const struct rd_partial *partial);
/* After the last of those, in place of the bytes. */
void rd_tally_merged(struct rd_tally *tally, uint64_t nbytes);

#endif
