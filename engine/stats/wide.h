/* The scan of f64, of integers of 32 and 64 bits, and of the dtypes that have only a hash.
 * The data is hashed first. Then a plain loop, which the compiler vectorises, takes it from the cache. */
#ifndef RD_WIDE_H
#define RD_WIDE_H

#include <math.h>

#include "stats/hasher.h"

#define LOOP_BYTES ((size_t)16384)

#if defined(__AVX2__) && !defined(__AVX512DQ__)
/* AVX2 cannot convert 64-bit integers. So put each half in the mantissa of a power of two, and subtract the powers. */
INLINE double f64_of_halves(uint64_t x, double offset)
{
    union rd_number high = {.u = x >> 32 | (uint64_t)(1023 + 84) << 52};
    union rd_number low = {.u = (x & 0xffffffff) | (uint64_t)(1023 + 52) << 52};
    return (high.f - (0x1p84 + 0x1p52 + offset)) + low.f;
}
#define f64_of_u64(x) f64_of_halves(x, 0)
#define f64_of_i64(x) f64_of_halves((uint64_t)(x) ^ (uint64_t)1 << 63, 0x1p63)
#else
#define f64_of_u64(x) ((double)(x))
#define f64_of_i64(x) ((double)(x))
#endif

/* Whether the squares of some f64 values neither overflowed nor vanished. */
INLINE bool squares_are_sound(double squares, bool all_zeros)
{
    return isfinite(squares) && (squares > 1e-280 || all_zeros);
}

/* A loop returns false, and leaves the tally alone, if its squares are not sound. */
#define VECTORISE _Pragma("omp simd reduction(+:sum,squares,zeros) reduction(min:min) reduction(max:max)")
#define DEFINE_LOOP(name, type, member, to_f64)                                    \
    static bool name(struct rd_tally *t, const unsigned char *data, size_t nbytes) \
    {                                                                              \
        typedef type unaligned __attribute__((aligned(1), may_alias));             \
        const unaligned *elements = (const unaligned *)data;                       \
        size_t count = nbytes / sizeof(type);                                      \
        type min = elements[0], max = min;                                         \
        double sum = 0, squares = 0;                                               \
        uint32_t zeros = 0;                                                        \
        VECTORISE                                                                  \
        for (size_t i = 0; i < count; i++) {                                       \
            type x = elements[i];                                                  \
            double value = to_f64(x);                                              \
            min = x < min ? x : min;                                               \
            max = x > max ? x : max;                                               \
            zeros += x == 0;                                                       \
            sum += value;                                                          \
            squares += value * value;                                              \
        }                                                                          \
        if (!squares_are_sound(squares, zeros == count))                           \
            return false;                                                          \
        t->min.member = rd_min(t->min.member, min);                                \
        t->max.member = rd_max(t->max.member, max);                                \
        t->zeros += zeros;                                                         \
        t->sum += sum;                                                             \
        t->squares += squares;                                                     \
        return true;                                                               \
    }
DEFINE_LOOP(loop_u32, uint32_t, u, (double))
DEFINE_LOOP(loop_i32, int32_t, i, (double))
DEFINE_LOOP(loop_u64, uint64_t, u, f64_of_u64)
DEFINE_LOOP(loop_i64, int64_t, i, f64_of_i64)
DEFINE_LOOP(loop_finite_f64, double, f, (double))

/* Count the values that are not finite, and give the others to the loop. */
static bool loop_sifted_f64(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    const uint64_t sign = (uint64_t)1 << 63;
    const uint64_t infinity = (uint64_t)0x7ff << 52;
    uint64_t finite[LOOP_BYTES / 8];
    size_t kept = 0, pos_inf = 0, neg_inf = 0;
    for (size_t at = 0; at < nbytes; at += 8) {
        uint64_t bits;
        memcpy(&bits, data + at, sizeof(bits));
        pos_inf += bits == infinity;
        neg_inf += bits == (sign | infinity);
        finite[kept] = bits;
        kept += (bits & ~sign) < infinity;
    }
    if (kept && !loop_finite_f64(t, (const unsigned char *)finite, 8 * kept))
        return false;
    t->nan += nbytes / 8 - kept - pos_inf - neg_inf;
    t->pos_inf += pos_inf;
    t->neg_inf += neg_inf;
    return true;
}

static bool loop_f64(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    return loop_finite_f64(t, data, nbytes) || loop_sifted_f64(t, data, nbytes);
}

/* Returns how many bytes it took. */
static size_t scan_wide(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    static bool (*const loops[RD_DTYPE_END])(struct rd_tally *, const unsigned char *, size_t) = {
        [RD_U32] = loop_u32, [RD_I32] = loop_i32, [RD_U64] = loop_u64, [RD_I64] = loop_i64, [RD_F64] = loop_f64,
    };
    nbytes = rd_min(nbytes, LOOP_BYTES);
    hash_only(t, data, nbytes);
    if (!loops[t->dtype] || !loops[t->dtype](t, data, nbytes))
        rd_tally_elements(t, data, nbytes);
    return nbytes;
}

#endif
