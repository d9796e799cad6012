/* The body of every kernel set, written once over the operations that the including file defines.
 *
 * Floats go by tiles. A tile is first summed as if all were finite; its extremes then show whether that was so, and if
 * not it is done again with care, from the cache. Extremes are kept as bit patterns, where three integer operations
 * give the minimum, the maximum and the largest magnitude. */
#include <math.h>

#define XXH_INLINE_ALL
#include <xxhash.h>
#if XXH_VERSION_NUMBER < 800
#error "ringdump needs xxHash 0.8 or later. Older versions have another XXH3, whose checksums no other build accepts."
#endif

#include "stats/stats.h"

/* 16-bit values are summed in f32 within a tile. With 16 terms a lane, the error stays below 1e-6. */
#define TILE_BYTES ((size_t)16 * VECTOR_BYTES)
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

INLINE void hasher_add(struct hasher *h, vu64 words)
{
    vu64 x = words ^ h->keys, swapped = swap_halves(x);
    vu64 y = multiply_low_halves(x, swapped) + swapped;
    h->sum += multiply_low_halves(y, swap_halves(y)) + y;
    h->keys += LANES(uint64_t) * RD_HASH_STRIDE;
}

INLINE void hasher_end(const struct hasher *h, struct rd_tally *t)
{
    for (int i = 0; i < LANES(uint64_t); i++)
        t->hash += h->sum[i];
}

static void hash_only(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    for (size_t at = 0; at < nbytes; at += VECTOR_BYTES)
        hasher_add(&h, load(data + at));
    hasher_end(&h, t);
}

struct sums {
    vf64 values[2], squares[2];
};

INLINE void sums_add(struct sums *s, vf32 x)
{
    vf64 low = widen_low_f32(x), high = widen_high_f32(x);
    s->values[0] += low;
    s->values[1] += high;
    s->squares[0] += low * low;
    s->squares[1] += high * high;
}

INLINE void sums_end(const struct sums *s, struct rd_tally *t)
{
    vf64 values = s->values[0] + s->values[1], squares = s->squares[0] + s->squares[1];
    double value = 0, square = 0;
#pragma omp simd reduction(+ : value, square)
    for (int i = 0; i < LANES(double); i++) {
        value += values[i];
        square += squares[i];
    }
    t->sum += value;
    t->squares += square;
}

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
    return dtype == RD_F16 ? rd_dtype_widen(dtype, &bits).f : float_of(dtype == RD_BF16 ? bits << 16 : bits);
}

/* For lanes of N bits: the signed maximum, signed minimum and unsigned maximum of the finite patterns, and counts.
 * A 16-bit count cannot overflow, as a scan takes at most 32,767 vectors. */
#define DEFINE_LANES(N)                                                                                          \
    struct lanes##N {                                                                                            \
        vi##N high, low, unsigned_high, zeros;                                                                   \
    };                                                                                                           \
    INLINE struct lanes##N lanes##N##_begin(void)                                                                \
    {                                                                                                            \
        vi##N none = {0};                                                                                        \
        return (struct lanes##N){.high = none + INT##N##_MIN, .low = none + INT##N##_MAX};                       \
    }                                                                                                            \
    INLINE void lanes##N##_add(struct lanes##N *l, vi##N x)                                                      \
    {                                                                                                            \
        l->high = max_i##N(l->high, x);                                                                          \
        l->low = min_i##N(l->low, x);                                                                            \
        l->unsigned_high = max_u##N(l->unsigned_high, x);                                                        \
        l->zeros -= (x & INT##N##_MAX) == 0;                                                                     \
    }                                                                                                            \
    INLINE vi##N lanes##N##_magnitude(const struct lanes##N *l)                                                  \
    {                                                                                                            \
        return max_i##N(l->high, l->unsigned_high & INT##N##_MAX);                                               \
    }                                                                                                            \
    INLINE void lanes##N##_merge(struct lanes##N *l, const struct lanes##N *tile)                                \
    {                                                                                                            \
        l->high = max_i##N(l->high, tile->high);                                                                 \
        l->low = min_i##N(l->low, tile->low);                                                                    \
        l->unsigned_high = max_u##N(l->unsigned_high, tile->unsigned_high);                                      \
        l->zeros += tile->zeros;                                                                                 \
    }                                                                                                            \
    /* Count the values of x that are not finite into odd[], and return x with zeros in their place. */          \
    INLINE vi##N lanes##N##_sift(struct lanes##N *l, vi##N odd[3], vi##N x, int##N##_t infinity)                 \
    {                                                                                                            \
        vi##N magnitude = x & INT##N##_MAX, finite = magnitude < infinity, kept = x & finite;                    \
        odd[0] -= magnitude > infinity;                                                                          \
        odd[1] -= x == infinity;                                                                                 \
        odd[2] -= x == (int##N##_t)(infinity | INT##N##_MIN);                                                    \
        l->high = max_i##N(l->high, kept | (~finite & INT##N##_MIN));                                            \
        l->low = min_i##N(l->low, kept | (~finite & INT##N##_MAX));                                              \
        l->unsigned_high = max_u##N(l->unsigned_high, kept);                                                     \
        l->zeros -= magnitude == 0;                                                                              \
        return kept;                                                                                             \
    }                                                                                                            \
    INLINE uint32_t lanes##N##_total(vi##N counts)                                                               \
    {                                                                                                            \
        uint32_t total = 0;                                                                                      \
        for (int i = 0; i < LANES(int##N##_t); i++)                                                              \
            total += (uint##N##_t)counts[i];                                                                     \
        return total;                                                                                            \
    }                                                                                                            \
    INLINE void lanes##N##_end(const struct lanes##N *l, const vi##N odd[3], struct rd_tally *t, uint32_t dtype) \
    {                                                                                                            \
        int##N##_t high = INT##N##_MIN, low = INT##N##_MAX;                                                      \
        uint##N##_t unsigned_high = 0;                                                                           \
        for (int i = 0; i < LANES(int##N##_t); i++) {                                                            \
            high = (int##N##_t)rd_max(high, l->high[i]);                                                         \
            low = (int##N##_t)rd_min(low, l->low[i]);                                                            \
            unsigned_high = (uint##N##_t)rd_max(unsigned_high, (uint##N##_t)l->unsigned_high[i]);                \
        }                                                                                                        \
        if (low <= high) /* Negative floats order backwards as integers. */                                      \
            extremes_add(t, value_of(dtype, low < 0 ? unsigned_high : (uint##N##_t)low),                         \
                         value_of(dtype, (uint##N##_t)(high < 0 ? low : high)));                                 \
        t->zeros += lanes##N##_total(l->zeros);                                                                  \
        if (any(odd[0] | odd[1] | odd[2])) {                                                                     \
            t->nan += lanes##N##_total(odd[0]);                                                                  \
            t->pos_inf += lanes##N##_total(odd[1]);                                                              \
            t->neg_inf += lanes##N##_total(odd[2]);                                                              \
        }                                                                                                        \
    }
DEFINE_LANES(16)
DEFINE_LANES(32)

static void scan_f32(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct hasher h = hasher_begin(t);
    struct lanes32 lanes = lanes32_begin();
    struct sums sums = {0};
    vi32 odd[3] = {{0}};
    for (size_t tile = 0; tile < nbytes; tile += TILE_BYTES) {
        size_t end = rd_min(nbytes, tile + TILE_BYTES);
        struct lanes32 hoped = lanes;
        struct sums hoped_sums = sums;
        for (size_t at = tile; at < end; at += VECTOR_BYTES) {
            __builtin_prefetch(data + at + PREFETCH_BYTES);
            vu64 x = load(data + at);
            hasher_add(&h, x);
            lanes32_add(&hoped, (vi32)x);
            sums_add(&hoped_sums, (vf32)x);
        }
        if (!any(lanes32_magnitude(&hoped) >= 0x7f800000)) {
            lanes = hoped;
            sums = hoped_sums;
            continue;
        }
        for (size_t at = tile; at < end; at += VECTOR_BYTES)
            sums_add(&sums, (vf32)lanes32_sift(&lanes, odd, (vi32)load(data + at), 0x7f800000));
    }
    hasher_end(&h, t);
    lanes32_end(&lanes, odd, t, RD_F32);
    sums_end(&sums, t);
}

INLINE void widen_16(uint32_t dtype, vi16 x, vf32 wide[2])
{
    wide[0] = dtype == RD_BF16 ? (vf32)((vu32)x << 16) : widen_low_f16(x);
    wide[1] = dtype == RD_BF16 ? (vf32)((vu32)x & 0xffff0000) : widen_high_f16(x);
}

/* Whether f32 sums were good enough for a tile. bf16 has f32's range, so its squares can overflow or vanish. */
INLINE bool fits_f32(uint32_t dtype, vi16 magnitude)
{
    if (dtype == RD_F16)
        return !any(magnitude >= 0x7c00);
    return !any(magnitude >= (127 + 60) << 7) && (any(magnitude >= (127 - 40) << 7) || !any(magnitude));
}

INLINE void scan_16(struct rd_tally *t, const unsigned char *data, size_t nbytes, uint32_t dtype, bool hash)
{
    struct hasher h = hasher_begin(t);
    struct lanes16 lanes = lanes16_begin();
    struct sums sums = {0};
    vi16 odd[3] = {{0}};
    for (size_t tile = 0; tile < nbytes; tile += TILE_BYTES) {
        size_t end = rd_min(nbytes, tile + TILE_BYTES);
        struct lanes16 hoped = lanes16_begin();
        vf32 values[2] = {{0}}, squares[2] = {{0}}, wide[2];
        for (size_t at = tile; at < end; at += VECTOR_BYTES) {
            __builtin_prefetch(data + at + PREFETCH_BYTES);
            vu64 x = load(data + at);
            if (hash)
                hasher_add(&h, x);
            lanes16_add(&hoped, (vi16)x);
            widen_16(dtype, (vi16)x, wide);
            for (int i = 0; i < 2; i++) {
                values[i] += wide[i];
                squares[i] += wide[i] * wide[i];
            }
        }
        if (fits_f32(dtype, lanes16_magnitude(&hoped))) {
            lanes16_merge(&lanes, &hoped);
            vf32 value = values[0] + values[1], square = squares[0] + squares[1];
            sums.values[0] += widen_low_f32(value);
            sums.values[1] += widen_high_f32(value);
            sums.squares[0] += widen_low_f32(square);
            sums.squares[1] += widen_high_f32(square);
            continue;
        }
        for (size_t at = tile; at < end; at += VECTOR_BYTES) {
            widen_16(dtype, lanes16_sift(&lanes, odd, (vi16)load(data + at), dtype == RD_F16 ? 0x7c00 : 0x7f80), wide);
            sums_add(&sums, wide[0]);
            sums_add(&sums, wide[1]);
        }
    }
    hasher_end(&h, t);
    lanes16_end(&lanes, odd, t, dtype);
    sums_end(&sums, t);
}

/* fp8 is scanned as f16: e5m2 is f16's high byte, and e4m3's bits, moved into place, are its value / 256. */
static void scan_f8(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    struct rd_tally part;
    rd_tally_begin(&part, RD_F16);
    uint16_t halves[4096];
    for (size_t at = 0; at < nbytes; at += rd_countof(halves)) {
        size_t count = rd_min(nbytes - at, rd_countof(halves));
        const unsigned char *in = data + at;
        if (t->dtype == RD_F8_E5M2)
            for (size_t i = 0; i < count; i++)
                halves[i] = (uint16_t)(in[i] << 8);
        else
            for (size_t i = 0; i < count; i++)
                halves[i] = (uint16_t)((in[i] & 0x7f) == 0x7f ? 0x7e00 : (in[i] & 0x80) << 8 | (in[i] & 0x7f) << 7);
        scan_16(&part, (const unsigned char *)halves, 2 * count, RD_F16, false);
    }
    double scale = t->dtype == RD_F8_E5M2 ? 1 : 256;
    extremes_add(t, part.min.f * scale, part.max.f * scale);
    t->sum += part.sum * scale;
    t->squares += part.squares * scale * scale;
    t->nan += part.nan;
    t->pos_inf += part.pos_inf;
    t->neg_inf += part.neg_inf;
    t->zeros += part.zeros;
}

/* Plain loops, which the compiler vectorises. `accept` may refuse what came out, and leave the data to the caller. */
#define VECTORISE _Pragma("omp simd private(x) reduction(+:sum,squares,zeros) reduction(min:min) reduction(max:max)")
#define DEFINE_LOOP(name, type, wide, member, read, accept)                        \
    static bool name(struct rd_tally *t, const unsigned char *data, size_t nbytes) \
    {                                                                              \
        typedef type unaligned __attribute__((aligned(1), may_alias));             \
        const unaligned *elements = (const unaligned *)data;                       \
        type x = elements[0], min = (read), max = min;                             \
        wide sum = 0, squares = 0;                                                 \
        uint32_t zeros = 0;                                                        \
        VECTORISE                                                                  \
        for (size_t i = 0; i < nbytes / sizeof(type); i++) {                       \
            x = elements[i];                                                       \
            x = (read);                                                            \
            min = x < min ? x : min;                                               \
            max = x > max ? x : max;                                               \
            zeros += x == 0;                                                       \
            sum += (wide)x;                                                        \
            squares += (wide)x * (wide)x;                                          \
        }                                                                          \
        if (!(accept))                                                             \
            return false;                                                          \
        t->min.member = rd_min(t->min.member, min);                                \
        t->max.member = rd_max(t->max.member, max);                                \
        t->zeros += zeros;                                                         \
        t->sum += sum;                                                             \
        t->squares += squares;                                                     \
        return true;                                                               \
    }
DEFINE_LOOP(loop_bool, uint8_t, uint32_t, u, x != 0, true)
DEFINE_LOOP(loop_u8, uint8_t, uint32_t, u, x, true) /* 32 bits hold the squares of LOOP_BYTES. */
DEFINE_LOOP(loop_i8, int8_t, int32_t, i, x, true)
DEFINE_LOOP(loop_u16, uint16_t, double, u, x, true)
DEFINE_LOOP(loop_i16, int16_t, double, i, x, true)
DEFINE_LOOP(loop_u32, uint32_t, double, u, x, true)
DEFINE_LOOP(loop_i32, int32_t, double, i, x, true)
DEFINE_LOOP(loop_u64, uint64_t, double, u, x, true)
DEFINE_LOOP(loop_i64, int64_t, double, i, x, true)
DEFINE_LOOP(loop_f64, double, double, f, x, isfinite(squares) && (squares > 1e-280 || zeros == nbytes / 8))
#define LOOP_BYTES ((size_t)16384)

static size_t scan(struct rd_tally *t, const unsigned char *data, size_t nbytes)
{
    static bool (*const loops[RD_DTYPE_END])(struct rd_tally *, const unsigned char *, size_t) = {
        [RD_BOOL] = loop_bool, [RD_U8] = loop_u8,   [RD_I8] = loop_i8,   [RD_U16] = loop_u16, [RD_I16] = loop_i16,
        [RD_U32] = loop_u32,   [RD_I32] = loop_i32, [RD_U64] = loop_u64, [RD_I64] = loop_i64, [RD_F64] = loop_f64,
    };
    nbytes = rd_min(nbytes / VECTOR_BYTES, 16384) * VECTOR_BYTES;
    if (!nbytes)
        return 0;
    switch (t->dtype) {
    case RD_F32:
        scan_f32(t, data, nbytes);
        return nbytes;
    case RD_BF16:
        scan_16(t, data, nbytes, RD_BF16, true);
        return nbytes;
    case RD_F16:
        scan_16(t, data, nbytes, RD_F16, true);
        return nbytes;
    default:
        nbytes = rd_min(nbytes, LOOP_BYTES); /* So that the second pass is over the cache. */
        hash_only(t, data, nbytes);
        if (t->dtype == RD_F8_E5M2 || t->dtype == RD_F8_E4M3)
            scan_f8(t, data, nbytes);
        else if (!loops[t->dtype] || !loops[t->dtype](t, data, nbytes))
            rd_tally_elements(t, data, nbytes);
        return nbytes;
    }
}

static uint64_t checksum(const void *data, size_t nbytes)
{
    return XXH3_64bits(data, nbytes);
}

#include "stats/gaps.h"

const struct rd_kernels KERNELS = {KERNELS_NAME, checksum, scan, stream, widen, gap, spread};
