/* The content hash, a vector at a time. Each scan reads its data through this, so that the data is read once. */
#ifndef RD_HASHER_H
#define RD_HASHER_H

#include "stats/lanes.h"

#define PREFETCH_BYTES 4096

struct hasher {
    vu64 keys, sum;
};

INLINE struct hasher hasher_begin(const struct rd_tally *t)
{
    vu64 lanes;
    for (int i = 0; i < LANES(uint64_t); i++)
        lanes[i] = (uint64_t)(i + 1) * RD_HASH_STRIDE;
    return (struct hasher){.keys = lanes + t->nbytes / 8 * RD_HASH_STRIDE};
}

/* Hash the next vector of the data, and return it. */
INLINE vu64 hasher_read(struct hasher *h, const unsigned char *data)
{
    __builtin_prefetch(data + PREFETCH_BYTES);
    vu64 words = load(data);
    vu64 x = words ^ h->keys, swapped = swap_halves(x);
    vu64 y = multiply_low_halves(x, swapped) + swapped;
    h->sum += multiply_low_halves(y, swap_halves(y)) + y;
    h->keys += LANES(uint64_t) * RD_HASH_STRIDE;
    return words;
}

INLINE void hasher_end(const struct hasher *h, struct rd_tally *t)
{
    t->hash += total_u64(h->sum);
}

static void hash_only(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    for (size_t at = 0; at < nbytes; at += VECTOR_BYTES)
        hasher_read(&h, data + at);
    hasher_end(&h, t);
}

#endif
