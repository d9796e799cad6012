/* Counting the keys that lie in a window of 16, with no store and no branch for each.
 *
 * A key becomes one set bit in one of two vectors. Carry-save adders sum the bits of many such vectors, place by place,
 * as in Harley and Seal's population count. Only their carries out of 16 vectors are counted one place at a time. */
#ifndef RD_WINDOW_H
#define RD_WINDOW_H

#include "stats/lanes.h"

#define WINDOW_KEYS 16
#define ROUND_VECTORS 16
#define MAX_ROUNDS 15 /* Then no count overflows its lane. */

#ifndef majority
#define majority(a, b, c) (((a) & (b)) | (((a) ^ (b)) & (c)))
#define parity(a, b, c) ((a) ^ (b) ^ (c))
#endif

#ifndef count_places
INLINE vu64 swap_bits(vu64 x, uint64_t mask, int distance)
{
    vu64 differences = (x ^ x >> distance) & mask;
    return x ^ differences ^ differences << distance;
}

/* Byte i of each word says how many of that word's bytes have bit i set. It is a transpose, and a count of ones. */
INLINE vu8 count_places(vu8 x)
{
    static const uint8_t ones[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    vu64 words = swap_bits((vu64)x, 0x00aa00aa00aa00aa, 7);
    words = swap_bits(words, 0x0000cccc0000cccc, 14);
    vu8 places = (vu8)swap_bits(words, 0x00000000f0f0f0f0, 28);
    return look_up_16(ones, places & 15) + look_up_16(ones, places >> 4);
}
#endif

/* The counts of eight keys. Each bit of a lane has a number of four binary digits. */
struct adder {
    vu8 digits[4];
    vu8 sixteens, ones; /* As count_places gives them. The ones are of the vectors after the last round. */
};

/* One vector for each half of the window. */
struct bits {
    vu8 halves[2];
};

struct window {
    struct adder adders[2];
    vu8 first;
};

INLINE struct bits bits_of_keys(struct window *w, vu8 keys)
{
    static const uint8_t tables[2][16] = {{1, 2, 4, 8, 16, 32, 64, 128}, {[8] = 1, 2, 4, 8, 16, 32, 64, 128}};
    vu8 offsets = keys - w->first;
    return (struct bits){{look_up_16(tables[0], offsets), look_up_16(tables[1], offsets)}};
}

/* Add two sets of bits to one digit, and return the carries. */
INLINE struct bits add_to_digit(struct window *w, int place, struct bits a, struct bits b)
{
    struct bits carries;
    for (int half = 0; half < 2; half++) {
        vu8 *digit = &w->adders[half].digits[place];
        carries.halves[half] = majority(a.halves[half], b.halves[half], *digit);
        *digit = parity(a.halves[half], b.halves[half], *digit);
    }
    return carries;
}

/* Each of these adds so many vectors of keys, and returns the carries of that weight. */
INLINE struct bits add_2(struct window *w, const vu8 *keys)
{
    struct bits first = bits_of_keys(w, keys[0]);
    return add_to_digit(w, 0, first, bits_of_keys(w, keys[1]));
}

INLINE struct bits add_4(struct window *w, const vu8 *keys)
{
    struct bits first = add_2(w, keys);
    return add_to_digit(w, 1, first, add_2(w, keys + 2));
}

INLINE struct bits add_8(struct window *w, const vu8 *keys)
{
    struct bits first = add_4(w, keys);
    return add_to_digit(w, 2, first, add_4(w, keys + 4));
}

INLINE struct bits add_16(struct window *w, const vu8 *keys)
{
    struct bits first = add_8(w, keys);
    return add_to_digit(w, 3, first, add_8(w, keys + 8));
}

/* The totals are summed in fields of 16 bits. */
INLINE void adder_end(const struct adder *adder, uint32_t counts[8])
{
    vu8 ones = {};
    for (int place = 3; place >= 0; place--)
        ones = ones + ones + count_places(adder->digits[place]);
    ones += adder->ones;
    uint64_t even = total_u64((vu64)(((vu16)ones & 0xff) + ((vu16)adder->sixteens & 0xff) * 16));
    uint64_t odd = total_u64((vu64)(((vu16)ones >> 8) + ((vu16)adder->sixteens >> 8) * 16));
    for (size_t i = 0; i < 4; i++) {
        counts[2 * i] = (uint16_t)(even >> 16 * i);
        counts[2 * i + 1] = (uint16_t)(odd >> 16 * i);
    }
}

/* Count each key from `first` on. */
static void count_window(const vu8 *keys, size_t vectors, uint8_t first, uint32_t counts[WINDOW_KEYS])
{
    const vu8 none = {};
    const struct adder empty = {{none, none, none, none}, none, none}; /* For {0}, GCC uses a string instruction. */
    struct window w = {.adders = {empty, empty}, .first = none + first};
    size_t at = 0;
    for (; at + ROUND_VECTORS <= vectors; at += ROUND_VECTORS) {
        struct bits carries = add_16(&w, keys + at);
        for (int half = 0; half < 2; half++)
            w.adders[half].sixteens += count_places(carries.halves[half]);
    }
    for (; at < vectors; at++) {
        struct bits bits = bits_of_keys(&w, keys[at]);
        for (int half = 0; half < 2; half++)
            w.adders[half].ones += count_places(bits.halves[half]);
    }
    adder_end(&w.adders[0], counts);
    adder_end(&w.adders[1], counts + 8);
}

#endif
