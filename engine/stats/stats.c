/* The choice of kernels, and the element-by-element code for the edges that they leave. */
#include "stats/stats.h"

#include <float.h>
#include <math.h>
#include <string.h>

extern const struct rd_kernels rd_kernels_avx512_bf16, rd_kernels_avx512, rd_kernels_avx2;
extern const struct rd_kernels rd_kernels_neon, rd_kernels_portable;

const struct rd_stats rd_no_stats;

#if defined(__x86_64__)
static bool has_bf16_set(void)
{
    return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi") &&
           __builtin_cpu_supports("avx512bitalg") && __builtin_cpu_supports("gfni");
}
#endif

const struct rd_kernels *const *rd_kernels_available(void)
{
#if defined(__x86_64__)
    static const struct rd_kernels *const sets[] = {&rd_kernels_avx512_bf16, &rd_kernels_avx512, &rd_kernels_avx2,
                                                    &rd_kernels_portable, NULL};
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return sets + (has_bf16_set() ? 0 : 1);
    return sets + (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 2 : 3);
#elif defined(__aarch64__)
    static const struct rd_kernels *const sets[] = {&rd_kernels_neon, &rd_kernels_portable, NULL};
    return sets;
#else
    static const struct rd_kernels *const sets[] = {&rd_kernels_portable, NULL};
    return sets;
#endif
}

void rd_tally_begin(struct rd_tally *tally, uint32_t dtype)
{
    *tally = (struct rd_tally){.dtype = dtype, .min.u = UINT64_MAX};
    if (rd_dtypes[dtype].family == RD_FAMILY_FLOAT) {
        tally->min.f = INFINITY;
        tally->max.f = -INFINITY;
    } else if (rd_dtypes[dtype].family == RD_FAMILY_SIGNED) {
        tally->min.i = INT64_MAX;
        tally->max.i = INT64_MIN;
    }
}

void rd_tally_elements(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    uint32_t family = rd_dtypes[t->dtype].family, step = rd_dtype_bytes(t->dtype);
    for (size_t at = 0; at < nbytes && rd_dtype_numeric(t->dtype); at += step) {
        union rd_number x = rd_dtype_widen(t->dtype, data + at);
        long double value;
        if (family == RD_FAMILY_SIGNED) {
            t->min.i = rd_min(t->min.i, x.i);
            t->max.i = rd_max(t->max.i, x.i);
            value = x.i;
        } else if (family == RD_FAMILY_UNSIGNED) {
            t->min.u = rd_min(t->min.u, x.u);
            t->max.u = rd_max(t->max.u, x.u);
            value = x.u;
        } else if (isfinite(x.f)) {
            t->min.f = rd_min(t->min.f, x.f);
            t->max.f = rd_max(t->max.f, x.f);
            value = x.f;
        } else {
            ++*(isnan(x.f) ? &t->nan : x.f > 0 ? &t->pos_inf : &t->neg_inf);
            continue;
        }
        t->zeros += value == 0;
        t->sum += value;
        t->squares += value * value;
    }
}

static void add_slowly(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    rd_tally_elements(t, data, nbytes);
    for (size_t at = 0; at < nbytes; at++) {
        t->word |= (uint64_t)data[at] << t->nbytes % 8 * 8;
        if (++t->nbytes % 8 == 0) {
            t->hash += rd_hash_mix(t->word, t->nbytes / 8 - 1);
            t->word = 0;
        }
    }
}

void rd_tally_add(struct rd_tally *tally, const struct rd_kernels *kernels, const void *data, size_t nbytes)
{
    const unsigned char *bytes = data;
    size_t at = rd_min(nbytes, -tally->nbytes % 8);
    if (at)
        add_slowly(tally, bytes, at);
    for (size_t taken = 1; at < nbytes && taken; at += taken) {
        taken = kernels->scan(tally, bytes + at, rd_min(nbytes - at, (size_t)1 << 20));
        tally->nbytes += taken;
    }
    if (at < nbytes)
        add_slowly(tally, bytes + at, nbytes - at);
}

static bool is_below(uint32_t family, union rd_number a, union rd_number b)
{
    if (family == RD_FAMILY_FLOAT)
        return a.f < b.f;
    return family == RD_FAMILY_SIGNED ? a.i < b.i : a.u < b.u;
}

void rd_tally_widen(struct rd_tally *tally, union rd_number min, union rd_number max)
{
    uint32_t family = rd_dtypes[tally->dtype].family;
    if (is_below(family, min, tally->min))
        tally->min = min;
    if (is_below(family, tally->max, max))
        tally->max = max;
}

void rd_tally_append(struct rd_tally *tally, const struct rd_tally *next)
{
    tally->sum += next->sum;
    tally->squares += next->squares;
    rd_tally_widen(tally, next->min, next->max);
    tally->nan += next->nan;
    tally->pos_inf += next->pos_inf;
    tally->neg_inf += next->neg_inf;
    tally->zeros += next->zeros;
    tally->hash += next->hash;
    tally->nbytes = next->nbytes;
    tally->word = next->word;
}

void rd_tally_end(const struct rd_tally *t, struct rd_stats *stats)
{
    *stats = rd_no_stats;
    stats->hash = t->hash + t->nbytes;
    stats->numeric = rd_dtype_numeric(t->dtype);
    if (t->nbytes % 8)
        stats->hash += rd_hash_mix(t->word, t->nbytes / 8);
    if (!stats->numeric)
        return;
    stats->nan = t->nan;
    stats->pos_inf = t->pos_inf;
    stats->neg_inf = t->neg_inf;
    stats->zeros = t->zeros;
    stats->finite = (t->nbytes >> __builtin_ctz(rd_dtype_bytes(t->dtype))) - t->nan - t->pos_inf - t->neg_inf;
    if (!stats->finite)
        return;
    stats->min = t->min;
    stats->max = t->max;
    if (rd_dtypes[t->dtype].family == RD_FAMILY_FLOAT) { /* Which zero a kernel met first must not show. */
        stats->min.f += 0.0;
        stats->max.f += 0.0;
    }
    double squares = (double)t->squares;
    if (squares > 1e-300 && squares < 1e300) { /* Long doubles are slow, and only the ends of the range need them. */
        stats->mean = (double)t->sum / (double)stats->finite;
        stats->l2 = sqrt(squares);
        return;
    }
    long double mean = t->sum / stats->finite;
    stats->mean = fabsl(mean) > DBL_MAX ? copysign(DBL_MAX, (double)mean) : (double)mean;
    long double l2 = sqrtl(t->squares);
    stats->l2 = l2 > DBL_MAX ? DBL_MAX : (double)l2;
}
