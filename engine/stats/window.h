/* Counting the keys that lie in a window of 16, with no store and no branch for each.
 *
 * A key becomes one set bit in one of two vectors. Carry-save adders sum the bits of many such vectors, place by place,
 * as in Harley and Seal's population count. Only their carries out of 16 vectors are counted one place at a time. */
#ifndef RD_WINDOW_H
#define RD_WINDOW_H

#include "stats/lanes.h"

#define WINDOW_KEYS 16
#define ROUND_VECTORS 16

#ifndef majority
#define majority(a, b, c) (((a) & (b)) | (((a) ^ (b)) & (c)))
#define parity(a, b, c) ((a) ^ (b) ^ (c))
#endif

/* The counts of eight keys. Each bit of a lane has a number of four binary digits, and `sixteens` has the rest. */
struct adder {
    vu8 digits[4];
    counter sixteens[8];
};

/* One vector for each half of the window. */
struct bits {
    vu8 halves[2];
};

struct window {
    struct adder adders[2];
    vu8 first;
    vi8 highest_offset;
};

INLINE struct bits bits_of_keys(struct window *w, vu8 keys)
{
    static const uint8_t tables[2][16] = {{1, 2, 4, 8, 16, 32, 64, 128}, {[8] = 1, 2, 4, 8, 16, 32, 64, 128}};
    vu8 offsets = keys - w->first;
    w->highest_offset = max_u8(w->highest_offset, (vi8)offsets);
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

INLINE counter count_bit(counter count, vu8 x, int bit)
{
    return count_clear(8, count, (vi8)~x, (int8_t)(1 << bit));
}

INLINE uint32_t adder_total(const struct adder *adder, int bit)
{
    uint32_t total = (uint32_t)count_total(8, adder->sixteens[bit]);
    for (int place = 3; place >= 0; place--)
        total = 2 * total + (uint32_t)count_total(8, count_bit((counter){0}, adder->digits[place], bit));
    return total;
}

/* Count each key from `first` on, in whole rounds of vectors. Returns the highest key below `first`, if there is one. */
static uint8_t count_window(const vu8 *keys, size_t vectors, uint8_t first, uint32_t counts[WINDOW_KEYS])
{
    struct window w = {.first = (vu8){0} + first};
    for (size_t at = 0; at < vectors; at += ROUND_VECTORS) {
        struct bits carries = add_16(&w, keys + at);
#pragma GCC unroll 16
        for (int key = 0; key < WINDOW_KEYS; key++) {
            counter *count = &w.adders[key / 8].sixteens[key % 8];
            *count = count_bit(*count, carries.halves[key / 8], key % 8);
        }
    }
#pragma GCC unroll 16
    for (int key = 0; key < WINDOW_KEYS; key++)
        counts[key] = adder_total(&w.adders[key / 8], key % 8);
    return (uint8_t)(highest_u8(w.highest_offset) + first); /* The offsets of lower keys wrap to the highest. */
}

#endif
