/* The scans of bools and of integers of 8 and 16 bits, whose sums are exact.
 * Flipping the top bit of an unsigned integer gives a signed one with the same order. */
#ifndef RD_INTEGERS_H
#define RD_INTEGERS_H

#include "stats/hasher.h"
#include "stats/lanes.h"

INLINE void integer_extremes_add(struct rd_tally *t, int64_t min, int64_t max)
{
    rd_tally_widen(t, (union rd_number){.i = min}, (union rd_number){.i = max});
}

INLINE int64_t total_i32(vi32 x)
{
    int64_t total = 0;
    for (int i = 0; i < LANES(int32_t); i++)
        total += x[i];
    return total;
}

static void scan_bool(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    counter zeros = {};
    for (size_t at = 0; at < nbytes; at += VECTOR_BYTES)
        zeros = count_equal(8, zeros, (vi8)hasher_read(&h, data + at), 0);
    hasher_end(&h, t);
    size_t ones = nbytes - count_total(8, zeros);
    integer_extremes_add(t, ones == nbytes, ones > 0);
    t->zeros += nbytes - ones;
    t->sum += ones;
    t->squares += ones;
}

INLINE void scan_int8(struct rd_tally *t, const unsigned char *data, size_t nbytes, bool is_signed)
{
    const int8_t flip = is_signed ? 0 : INT8_MIN;
    const vi16 ones = (vi16){} + 1;
    struct hasher h = hasher_begin(t);
    vi8 min = (vi8)load(data) ^ flip, max = min;
    counter zeros = {};
    vi32 values = {}, squares = {};
    for (size_t at = 0; at < nbytes; at += VECTOR_BYTES) {
        vi8 x = (vi8)hasher_read(&h, data + at);
        min = min_i8(min, x ^ flip);
        max = max_i8(max, x ^ flip);
        zeros = count_equal(8, zeros, x, 0);
        vi16 even = is_signed ? (vi16)((vu16)x << 8) >> 8 : (vi16)x & 0xff;
        vi16 odd = is_signed ? (vi16)x >> 8 : (vi16)((vu16)x >> 8);
        values += multiply_add_pairs(even + odd, ones);
        squares += multiply_add_pairs(even, even) + multiply_add_pairs(odd, odd);
    }
    hasher_end(&h, t);
    integer_extremes_add(t, lowest_i8(min) - flip, highest_i8(max) - flip);
    t->zeros += count_total(8, zeros);
    t->sum += total_i32(values);
    t->squares += total_i32(squares);
}

INLINE void scan_int16(struct rd_tally *t, const unsigned char *data, size_t nbytes, bool is_signed)
{
    const int16_t flip = is_signed ? 0 : INT16_MIN;
    const vi16 ones = (vi16){} + 1;
    struct hasher h = hasher_begin(t);
    vi16 min = (vi16)load(data) ^ flip, max = min;
    counter zeros = {};
    vi32 values = {};
    vu64 squares = {};
    for (size_t at = 0; at < nbytes; at += VECTOR_BYTES) {
        vi16 x = (vi16)hasher_read(&h, data + at) ^ flip;
        min = min_i16(min, x);
        max = max_i16(max, x);
        zeros = count_equal(16, zeros, x, flip);
        values += multiply_add_pairs(x, ones);
        vu64 pairs = (vu64)multiply_add_pairs(x, x); /* Two squares can reach 2^31, so these are unsigned. */
        squares += (pairs & 0xffffffff) + (pairs >> 32);
    }
    hasher_end(&h, t);
    integer_extremes_add(t, lowest_i16(min) - flip, highest_i16(max) - flip);
    t->zeros += count_total(16, zeros);

    /* Each value is x - flip, and its square is x^2 - 2 x flip + flip^2. */
    int64_t count = (int64_t)nbytes / 2;
    int64_t sum = total_i32(values);
    t->sum += sum - count * flip;
    t->squares += (int64_t)total_u64(squares) - 2 * sum * flip + count * flip * flip;
}

#endif
