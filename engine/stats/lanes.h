/* What a scan keeps for each lane of a vector, and how the lanes are added to a tally. */
#ifndef RD_LANES_H
#define RD_LANES_H

#include "stats/stats.h"

/* A scan takes at most this many vectors. They stay in the cache for a second try, and no lane's sum overflows. */
#define MAX_VECTORS ((size_t)4096)
/* How much a quick scan takes between its checks that all values were finite. */
#define CHECK_BYTES ((size_t)64 * VECTOR_BYTES)

/* A counter counts lanes of N bits: those that are set in a mask, equal a value, or have none of some bits. */
#ifdef HAS_SCALAR_COUNTERS
typedef uint64_t counter;
#define MAX_VECTORS_OF_BYTES MAX_VECTORS
#else
typedef vu64 counter; /* Each lane has its own count, of N bits. */
#define MAX_VECTORS_OF_BYTES ((size_t)240)
#define count_mask(N, c, mask) ((counter)((vu##N)(c) - (vu##N)(mask)))
#define count_total(N, c) total_u##N((vu##N)(c))
#endif
#ifndef count_equal
#define count_equal(N, c, x, value) count_mask(N, c, (x) == (value))
#define count_clear(N, c, x, bits) count_mask(N, c, ((x) & (bits)) == 0)
#endif

#ifndef keep_in_memory
#define keep_in_memory(variable) ((void)0)
#endif

#ifndef lanes_up_to
/* A bit for each lane that is at most `limit`. */
INLINE uint64_t lanes_up_to(vu8 x, uint8_t limit)
{
    uint64_t lanes = 0;
    if (!any(x <= limit))
        return 0;
    for (int i = 0; i < VECTOR_BYTES; i++)
        lanes |= (uint64_t)(x[i] <= limit) << i;
    return lanes;
}
#endif

INLINE void widen_f32(vf32 x, vf64 wide[2])
{
    keep_in_memory(x);
    wide[0] = load_f32_as_f64((const unsigned char *)&x);
    wide[1] = load_f32_as_f64((const unsigned char *)&x + VECTOR_BYTES / 2);
}

struct sums {
    vf64 values[2], squares[2];
};

INLINE void sums_add_f64(struct sums *s, int half, vf64 x)
{
    s->values[half] += x;
    s->squares[half] += x * x;
}

INLINE void sums_add_f32(struct sums *s, vf32 x)
{
    vf64 wide[2];
    widen_f32(x, wide);
    sums_add_f64(s, 0, wide[0]);
    sums_add_f64(s, 1, wide[1]);
}

INLINE uint64_t total_u64(vu64 x)
{
    uint64_t total = 0;
    for (int i = 0; i < LANES(uint64_t); i++)
        total += x[i];
    return total;
}

INLINE double total_f64(vf64 x)
{
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < LANES(double); i++)
        total += x[i];
    return total;
}

/* `scale` is what each value that was added must be multiplied by. */
INLINE void sums_end(const struct sums *s, struct rd_tally *t, double scale)
{
    t->sum += total_f64(s->values[0] + s->values[1]) * scale;
    t->squares += total_f64(s->squares[0] + s->squares[1]) * scale * scale;
}

/* Reduce the lanes of N bits to one number. */
#define DEFINE_REDUCTIONS(N)                                                 \
    INLINE uint32_t total_u##N(vu##N x)                                      \
    {                                                                        \
        uint32_t total = 0;                                                  \
        for (int i = 0; i < LANES(int##N##_t); i++)                          \
            total += x[i];                                                   \
        return total;                                                        \
    }                                                                        \
    INLINE int##N##_t highest_i##N(vi##N x)                                  \
    {                                                                        \
        int##N##_t highest = INT##N##_MIN;                                   \
        for (int i = 0; i < LANES(int##N##_t); i++)                          \
            highest = (int##N##_t)rd_max(highest, x[i]);                     \
        return highest;                                                      \
    }                                                                        \
    INLINE uint##N##_t highest_u##N(vi##N x)                                 \
    {                                                                        \
        return (uint##N##_t)(highest_i##N(x ^ INT##N##_MIN) ^ INT##N##_MIN); \
    }                                                                        \
    INLINE int##N##_t lowest_i##N(vi##N x)                                   \
    {                                                                        \
        return (int##N##_t) ~highest_i##N(~x);                               \
    }
DEFINE_REDUCTIONS(8)
DEFINE_REDUCTIONS(16)
DEFINE_REDUCTIONS(32)

#endif
