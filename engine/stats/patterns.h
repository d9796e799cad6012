/* The extremes and counts of floats, from their bit patterns. The signed maximum, the signed minimum and the unsigned
 * maximum of the patterns give the minimum, the maximum and the largest magnitude of the values. */
#ifndef RD_PATTERNS_H
#define RD_PATTERNS_H

#include "stats/lanes.h"

INLINE void extremes_add(struct rd_tally *t, double min, double max)
{
    t->min.f = rd_min(t->min.f, min);
    t->max.f = rd_max(t->max.f, max);
}

INLINE float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

INLINE double value_of(uint32_t dtype, uint32_t bits)
{
    if (dtype == RD_F32)
        return float_of(bits);
    if (dtype == RD_BF16)
        return float_of(bits << 16);
    return rd_dtype_widen(dtype, &bits).f;
}

#define DEFINE_PATTERNS(N)                                                                                      \
    struct patterns##N {                                                                                        \
        vi##N high, low, unsigned_high; /* Of the finite values. */                                             \
        counter zeros, nonfinite, pos_inf, neg_inf;                                                             \
    };                                                                                                          \
    INLINE struct patterns##N patterns##N##_begin(void)                                                         \
    {                                                                                                           \
        vi##N none = {};                                                                                        \
        return (struct patterns##N){.high = none + INT##N##_MIN, .low = none + INT##N##_MAX};                   \
    }                                                                                                           \
    /* Add values as if all were finite. */                                                                     \
    INLINE void patterns##N##_add(struct patterns##N *p, vi##N x)                                               \
    {                                                                                                           \
        p->high = max_i##N(p->high, x);                                                                         \
        p->low = min_i##N(p->low, x);                                                                           \
        p->unsigned_high = max_u##N(p->unsigned_high, x);                                                       \
        p->zeros = count_clear(N, p->zeros, x, INT##N##_MAX);                                                   \
    }                                                                                                           \
    INLINE vi##N patterns##N##_magnitude(const struct patterns##N *p)                                           \
    {                                                                                                           \
        return max_i##N(p->high, p->unsigned_high & INT##N##_MAX);                                              \
    }                                                                                                           \
    /* Add values of which those in the mask are not finite, and return x with zeros in their place. The caller \
     * counts the zeros. */                                                                                     \
    INLINE vi##N patterns##N##_sift(struct patterns##N *p, vi##N x, vi##N nonfinite)                            \
    {                                                                                                           \
        vi##N kept = x & ~nonfinite;                                                                            \
        p->high = max_i##N(p->high, kept | (nonfinite & INT##N##_MIN));                                         \
        p->low = min_i##N(p->low, kept | (nonfinite & INT##N##_MAX));                                           \
        p->unsigned_high = max_u##N(p->unsigned_high, kept);                                                    \
        p->nonfinite = count_mask(N, p->nonfinite, nonfinite);                                                  \
        return kept;                                                                                            \
    }                                                                                                           \
    /* Sift and count a format that has infinities, above which every magnitude is a NaN. */                    \
    INLINE vi##N patterns##N##_sift_ieee(struct patterns##N *p, vi##N x, int##N##_t infinity)                   \
    {                                                                                                           \
        p->zeros = count_clear(N, p->zeros, x, INT##N##_MAX);                                                   \
        p->pos_inf = count_equal(N, p->pos_inf, x, infinity);                                                   \
        p->neg_inf = count_equal(N, p->neg_inf, x, (int##N##_t)(infinity | INT##N##_MIN));                      \
        return patterns##N##_sift(p, x, (x & INT##N##_MAX) > (int##N##_t)(infinity - 1));                       \
    }                                                                                                           \
    INLINE void patterns##N##_end(const struct patterns##N *p, struct rd_tally *t, uint32_t dtype)              \
    {                                                                                                           \
        int##N##_t high = highest_i##N(p->high);                                                                \
        int##N##_t low = lowest_i##N(p->low);                                                                   \
        uint##N##_t unsigned_high = highest_u##N(p->unsigned_high);                                             \
        if (low <= high) /* Negative floats order backwards as integers. */                                     \
            extremes_add(t, value_of(dtype, low < 0 ? unsigned_high : (uint##N##_t)low),                        \
                         value_of(dtype, (uint##N##_t)(high < 0 ? low : high)));                                \
        uint64_t pos_inf = count_total(N, p->pos_inf);                                                          \
        uint64_t neg_inf = count_total(N, p->neg_inf);                                                          \
        t->zeros += count_total(N, p->zeros);                                                                   \
        t->nan += count_total(N, p->nonfinite) - pos_inf - neg_inf;                                             \
        t->pos_inf += pos_inf;                                                                                  \
        t->neg_inf += neg_inf;                                                                                  \
    }
DEFINE_PATTERNS(8)
DEFINE_PATTERNS(16)
DEFINE_PATTERNS(32)

#endif
