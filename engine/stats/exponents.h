/* The kernel for histograms.
 *
 * A block of values becomes keys, which stay in the L1 cache. Most tensors have nearly all their values within 16
 * exponents of the largest. So the keys are counted a window at a time from the top, and the last few one by one.
 * Each further window with many values takes one more pass over the keys. */
#ifndef RD_EXPONENTS_H
#define RD_EXPONENTS_H

#include "stats/histogram.h"
#include "stats/keys.h"
#include "stats/window.h"

#define BLOCK_VECTORS ((size_t)MAX_ROUNDS * ROUND_VECTORS)

struct block {
    const unsigned char *data;
    uint32_t dtype;
    size_t vectors; /* Of keys. */
    size_t left;    /* How many keys are still to be counted, */
    uint8_t top;    /* and a key that none of them is above. */
    vu8 keys[BLOCK_VECTORS];
};

INLINE uint32_t bin_of_key(uint32_t key)
{
    return key + (-RD_HISTOGRAM_LOWEST - KEY_BIAS);
}

INLINE void make_keys_as(struct block *b, uint32_t dtype, size_t element_bytes)
{
    const unsigned char *data = b->data;
    size_t vectors = b->vectors;
    vi8 top = {};
    counter none = {};
    for (size_t i = 0; i < vectors; i++) {
        vi8 keys = (vi8)keys_of(data + i * VECTOR_BYTES * element_bytes, dtype);
        top = max_u8(top, keys);
        none = count_equal(8, none, keys, KEY_NONE);
        b->keys[i] = (vu8)keys;
    }
    b->left = vectors * VECTOR_BYTES - count_total(8, none);
    b->top = highest_u8(top);
}

static void make_keys(struct block *b)
{
    switch (b->dtype) {
    case RD_F64:
        make_keys_as(b, RD_F64, 8);
        break;
    case RD_F32:
        make_keys_as(b, RD_F32, 4);
        break;
    case RD_BF16:
        make_keys_as(b, RD_BF16, 2);
        break;
    case RD_F16:
        make_keys_as(b, RD_F16, 2);
        break;
    case RD_F8_E5M2:
        make_keys_as(b, RD_F8_E5M2, 1);
        break;
    case RD_F8_E4M3:
        make_keys_as(b, RD_F8_E4M3, 1);
        break;
    case RD_F8_E5M2FNUZ:
        make_keys_as(b, RD_F8_E5M2FNUZ, 1);
        break;
    case RD_F8_E4M3FNUZ:
        make_keys_as(b, RD_F8_E4M3FNUZ, 1);
        break;
    default:
        make_keys_as(b, RD_F8_E8M0, 1);
    }
}

static void count_key_at(struct rd_histogram *histogram, const struct block *b, size_t position)
{
    uint8_t key = ((const uint8_t *)b->keys)[position];
    uint32_t bin = bin_of_key(key);
    if (key == KEY_TINY || key == KEY_HUGE) {
        size_t element_bytes = rd_dtype_bytes(b->dtype);
        bin = rd_histogram_bin(b->dtype, b->data + element_of_key(position, element_bytes) * element_bytes);
    }
    rd_histogram_count(histogram, bin, bin < RD_HISTOGRAM_BINS);
}

/* Count the keys from `first` to `last`, of which there are `count`. */
static void count_one_by_one(struct rd_histogram *histogram, const struct block *b, uint8_t first, uint8_t last,
                             size_t count)
{
    for (size_t i = 0; count; i++) {
        for (uint64_t lanes = lanes_up_to(b->keys[i] - first, (uint8_t)(last - first)); lanes; lanes &= lanes - 1) {
            count_key_at(histogram, b, i * VECTOR_BYTES + (size_t)__builtin_ctzll(lanes));
            count--;
        }
    }
}

/* The result means nothing if no key is below. Those that are wrap around, and become the highest. */
static uint8_t highest_key_below(const struct block *b, uint8_t limit)
{
    vi8 highest = {};
    for (size_t i = 0; i < b->vectors; i++)
        highest = max_u8(highest, (vi8)(b->keys[i] - limit));
    return (uint8_t)(highest_u8(highest) + limit);
}

static size_t count_infinities(const struct block *b)
{
    counter count = {};
    if (b->dtype == RD_BF16) {
        for (size_t i = 0; i < 2 * b->vectors; i++)
            count = count_equal(16, count, (vi16)load(b->data + i * VECTOR_BYTES) & INT16_MAX, 0x7f80);
        return count_total(16, count);
    }
    for (size_t i = 0; i < 4 * b->vectors; i++)
        count = count_equal(32, count, (vi32)load(b->data + i * VECTOR_BYTES) & INT32_MAX, 0x7f800000);
    return count_total(32, count);
}

/* A mask has many of these, as -inf or as the lowest finite number. In f16 they are all infinities. */
static void count_huge(struct rd_histogram *histogram, struct block *b)
{
    counter huge = {};
    for (size_t i = 0; i < b->vectors; i++)
        huge = count_equal(8, huge, (vi8)b->keys[i], (int8_t)KEY_HUGE);
    size_t count = count_total(8, huge);
    if (b->dtype == RD_F64)
        count_one_by_one(histogram, b, KEY_HUGE, KEY_HUGE, count);
    else if (b->dtype != RD_F16) /* Another thread may be changing the values. */
        rd_histogram_count(histogram, bin_of_key(KEY_HUGE), count - rd_min(count_infinities(b), count));
    b->left -= count;
    b->top = highest_key_below(b, KEY_HUGE);
}

/* One key alone takes about as long as a window takes for 8 vectors, and a window has a fixed cost too. */
INLINE bool is_worth_a_window(const struct block *b)
{
    return b->top > KEY_TINY && b->left > b->vectors / 8 + 8;
}

static void count_top_window(struct rd_histogram *histogram, struct block *b)
{
    uint32_t first = (uint32_t)rd_max(b->top + 1 - WINDOW_KEYS, KEY_TINY + 1), end = b->top + 1u;
    uint32_t counts[WINDOW_KEYS];
    count_window(b->keys, b->vectors, (uint8_t)first, counts);
    rd_histogram_cover(histogram, bin_of_key(first), bin_of_key(end));
    uint64_t *bins = histogram->counts + bin_of_key(first);
    size_t counted = 0;
    for (uint32_t i = 0; i < end - first; i++) {
        bins[i] += counts[i];
        counted += counts[i];
    }
    b->left -= counted;
    b->top = (uint8_t)(first - 1);
    if (!counts[0] && is_worth_a_window(b)) /* There may be a wide gap. */
        b->top = highest_key_below(b, (uint8_t)first);
}

static void count_block(struct rd_histogram *histogram, uint32_t dtype, const unsigned char *data, size_t vectors)
{
    struct block b;
    b.data = data;
    b.dtype = dtype;
    b.vectors = vectors;
    make_keys(&b);
    if (b.top == KEY_HUGE)
        count_huge(histogram, &b);
    while (is_worth_a_window(&b))
        count_top_window(histogram, &b);
    count_one_by_one(histogram, &b, KEY_TINY, b.top, b.left);
}

static void count_exponents(struct rd_histogram *histogram, uint32_t dtype, const unsigned char *data, size_t nbytes)
{
    int shift = __builtin_ctz(VECTOR_BYTES * rd_dtype_bytes(dtype)); /* From vectors of keys to bytes of values. */
    for (size_t vectors; (vectors = rd_min(nbytes >> shift, BLOCK_VECTORS));) {
        count_block(histogram, dtype, data, vectors);
        data += vectors << shift;
        nbytes -= vectors << shift;
    }
    if (!nbytes)
        return;
    unsigned char padded[VECTOR_BYTES * sizeof(double)];
    memcpy(padded, data, nbytes);
    memset(padded + nbytes, dtype == RD_F8_E8M0 ? 0xff : 0, ((size_t)1 << shift) - nbytes); /* NaNs or zeros. */
    count_block(histogram, dtype, padded, 1);
}

#endif
