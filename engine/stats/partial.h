/* What a device's statistics kernel gives: a partial result for each group of its threads. */
#ifndef RD_PARTIAL_H
#define RD_PARTIAL_H

#include "stats/stats.h"

#define RD_SUM_GROUP 128

struct rd_partial {
    double sum, large_sum, squares, large_squares,
        small_squares; /* Large values are divided by 2^600, small ones multiplied. */
    int64_t low, high; /* The extremes, mapped so that they order as signed integers. */
    uint64_t hash;
    uint32_t nan, pos_inf, neg_inf, zeros;
};

/* How many groups to sum a tensor with, if their results may take `room_bytes`. Four of them fill whole grains of the
 * arena, so that neighbours come to the host in one copy. */
static inline uint32_t rd_sum_groups(uint64_t nbytes, uint64_t room_bytes)
{
    return 4 * (uint32_t)rd_min(nbytes / 131072 + 1, rd_min(256, room_bytes / 4 / sizeof(struct rd_partial)));
}

void rd_tally_merge(struct rd_tally *tally, const struct rd_partial *partial);
/* After the last of those, in place of the bytes. */
void rd_tally_merged(struct rd_tally *tally, uint64_t nbytes);

#endif
