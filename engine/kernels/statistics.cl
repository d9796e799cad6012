/* Statistics and the hash, as one thread sums them. `family` is a constant in each kernel, so a kernel has the code and
 * the registers of its own family alone. */
#ifdef HAS_DOUBLES

#define TOP_BIT 0x8000000000000000ul
#define INFINITE as_float(0x7f800000u)
#define NOT_A_NUMBER as_float(0x7fc00000u)
#define HASH_STRIDE 0x9e3779b97f4a7c15ul /* RD_HASH_STRIDE */

/* The dtypes of enum rd_dtype that a family must tell apart. */
enum { I8 = 3, I16 = 5, I32 = 7, I64 = 9, F16, BF16, F32, F64, E5M2, E4M3, E8M0, E5M2FNUZ, E4M3FNUZ };

enum family { BYTES, BOOLS, INT8S, INT16S, INT32S, INT64S, F8S, F16S, BF16S, F32S, F64S };

/* One thread's sums. Its counts are narrow, to save registers. */
struct partial {
    double sum, large_sum, squares, large_squares, small_squares;
    long low, high;
    ulong hash;
    uint nan, pos_inf, neg_inf, zeros;
};

struct total { /* struct rd_partial */
    double sum, large_sum, squares, large_squares, small_squares;
    long low, high;
    ulong hash;
    ulong nan, pos_inf, neg_inf, zeros;
};

struct running {
    struct partial partial;
    float low, high; /* The extremes of narrow floats. */
    uint ones;       /* Of bools. */
};

INLINE bool is_narrow_float(const enum family family)
{
    return family >= F8S && family <= F32S;
}

INLINE uint element_bits(const enum family family)
{
    if (family == INT8S || family == F8S)
        return 8;
    return family == INT32S || family == F32S ? 32 : 16;
}

/* The element at this bit of a chunk, moved to the top of a word. */
INLINE uint element_at(uint4 words, uint at, const uint bits)
{
    uint word = at < 32 ? words.x : at < 64 ? words.y : at < 96 ? words.z : words.w;
    return word << (32 - bits - at % 32) & ~0u << (32 - bits);
}

INLINE void add_extremes(struct partial *p, long low, long high)
{
    p->low = MIN(low, p->low);
    p->high = MAX(high, p->high);
}

/* The hash */

INLINE ulong mix(uint low, uint high, ulong key) /* rd_hash_mix */
{
    low ^= (uint)key;
    high ^= (uint)(key >> 32);
    ulong y = (ulong)low * high + join_words(high, low);
    return (y & 0xffffffff) * (y >> 32) + y;
}

INLINE ulong hash_key(ulong chunk)
{
    return (2 * chunk + 1) * HASH_STRIDE;
}

INLINE ulong hash_chunk(uint4 words, ulong key, uint nbytes)
{
    return mix(words.x, words.y, key) + (nbytes > 8 ? mix(words.z, words.w, key + HASH_STRIDE) : 0);
}

/* Bools and integers */

INLINE uint count_nonzero_bytes(uint4 words)
{
    uint4 tops = (((words & 0x7f7f7f7f) + 0x7f7f7f7f) | words) & 0x80808080;
    return popcount(tops.x | tops.y >> 1 | tops.z >> 2 | tops.w >> 3);
}

INLINE void add_bools(struct running *r, uint4 words, uint nbytes)
{
    uint ones = count_nonzero_bytes(words);
    r->ones += ones;
    r->partial.zeros += nbytes - ones;
}

/* An unsigned extreme is stored with its top bit flipped, so that it orders as a signed one. */
INLINE long order_of_integer(long value, bool is_signed)
{
    return is_signed ? value : value ^ TOP_BIT;
}

/* A chunk of 8 or 16 bits each is summed exactly. Flipping their top bits raises signed values by `shift`, and makes
 * them unsigned. The sums are then corrected for that. */
INLINE void add_short_integers(struct partial *p, uint4 words, uint nbytes, bool is_signed, const uint bits)
{
    long shift = is_signed ? 1 << (bits - 1) : 0;
    uint4 raised = words ^ (!is_signed ? 0u : bits == 8 ? 0x80808080u : 0x80008000u);
    uint sum = 0, low = 0xffff, high = 0;
    uint byte_squares = 0;
    ulong squares = 0;
#pragma unroll
    for (uint at = 0; at < 128; at += bits) {
        uint x = element_at(raised, at, bits) >> (32 - bits);
        if (at >= 8 * nbytes)
            continue;
        sum += x;
        low = MIN(low, x);
        high = MAX(high, x);
        if (bits == 8) {
            byte_squares += x * x;
        } else {
            squares += (ulong)x * x;
            p->zeros += x == (uint)shift;
        }
    }
    if (bits == 8)
        p->zeros += nbytes - count_nonzero_bytes(words);
    long count = nbytes / (bits / 8);
    p->sum += sum - count * shift;
    p->squares += (long)(squares + byte_squares) - 2 * shift * sum + count * shift * shift;
    add_extremes(p, order_of_integer(low - shift, is_signed), order_of_integer(high - shift, is_signed));
}

INLINE void add_integer(struct partial *p, long value, double real, bool is_signed)
{
    long order = order_of_integer(value, is_signed);
    add_extremes(p, order, order);
    p->sum += real;
    p->squares += real * real;
    p->zeros += value == 0;
}

INLINE void add_int32s(struct partial *p, uint4 words, uint nbytes, bool is_signed)
{
#pragma unroll
    for (uint at = 0; at < 128; at += 32) {
        uint word = element_at(words, at, 32);
        long value = is_signed ? (long)(int)word : (long)word;
        if (at < 8 * nbytes)
            add_integer(p, value, (double)value, is_signed);
    }
}

INLINE void add_int64(struct partial *p, ulong bits, bool is_signed)
{
    add_integer(p, (long)bits, is_signed ? (double)(long)bits : (double)bits, is_signed);
}

/* Floats */

INLINE long order_of_real(double x)
{
    return as_long(x) < 0 ? as_long(x) ^ ~TOP_BIT : as_long(x);
}

/* Squares that a double cannot hold are kept apart, scaled by 2^600. */
INLINE void add_double(struct partial *p, double x)
{
    double magnitude = x < 0 ? -x : x;
    if (!(magnitude < INFINITE)) {
        p->nan += x != x;
        p->pos_inf += x > 0;
        p->neg_inf += x < 0;
        return;
    }
    add_extremes(p, order_of_real(x), order_of_real(x));
    p->zeros += x == 0;
    if (magnitude > 0x1p400) {
        p->large_sum += x * 0x1p-600;
        p->large_squares += (x * 0x1p-600) * (x * 0x1p-600);
    } else if (magnitude < 0x1p-400) {
        p->sum += x;
        p->small_squares += (x * 0x1p600) * (x * 0x1p600);
    } else {
        p->sum += x;
        p->squares += x * x;
    }
}

/* A narrow float, which begins at the top of `bits`. Its fields are moved to a float's places, and the difference in
 * bias is multiplied away. Unless the exponent has 8 bits, infinities and NaNs come out as large numbers. */
INLINE float widen(uint bits, const enum family family, uint dtype)
{
    if (family == F32S || family == BF16S)
        return as_float(bits);
    bool four_bit_exponent = family == F8S && (dtype == E4M3 || dtype == E4M3FNUZ);
    uint moved = (uint)((int)bits >> (four_bit_exponent ? 4 : 3)) & (four_bit_exponent ? 0x87ffffffu : 0x8fffffffu);
    return as_float(moved) * (four_bit_exponent ? 0x1p120f : 0x1p112f);
}

/* The same, with every special value right. */
INLINE float decode(uint bits, const enum family family, uint dtype)
{
    float x = widen(bits, family, dtype);
    uint magnitude = bits & 0x7fffffff;
    if (family == F32S || family == BF16S)
        return x;
    if (family == F16S || dtype == E5M2)
        return magnitude >= 0x7c000000 ? as_float((bits & 0x80000000) | 0x7f800000 | (magnitude - 0x7c000000) >> 3) : x;
    if (dtype == E4M3)
        return magnitude == 0x7f000000 ? NOT_A_NUMBER : x;
    if (dtype == E8M0)
        return bits == 0xff000000 ? NOT_A_NUMBER : bits ? as_float(bits >> 1) : 0x1p-127f;
    return bits == 0x80000000 ? NOT_A_NUMBER : x / 2;
}

/* The path for any narrow floats, such as a mask's. It has no branches, and a double holds all their squares. */
INLINE void add_narrow_float(struct running *r, float x)
{
    struct partial *p = &r->partial;
    bool is_finite = fabs(x) < INFINITE;
    double finite = is_finite ? x : 0;
    p->sum += finite;
    p->squares += finite * finite;
    r->low = fmin(r->low, is_finite ? x : NOT_A_NUMBER);
    r->high = fmax(r->high, is_finite ? x : NOT_A_NUMBER);
    p->nan += x != x;
    p->pos_inf += x == INFINITE;
    p->neg_inf += x == -INFINITE;
    p->zeros += x == 0;
}

INLINE void add_narrow_floats(struct running *r, uint4 words, uint nbytes, const enum family family, uint dtype)
{
    const uint bits = element_bits(family);
    if (family == F8S) { /* Five dtypes share this loop, so unrolling it would take too many registers. */
#pragma unroll 1
        for (uint at = 0; at < 8 * nbytes; at += bits)
            add_narrow_float(r, decode(element_at(words, at, bits), family, dtype));
        return;
    }
#pragma unroll
    for (uint at = 0; at < 128; at += bits)
        if (at < 8 * nbytes)
            add_narrow_float(r, decode(element_at(words, at, bits), family, dtype));
}

/* The path for ordinary narrow floats. A few chunks are summed in floats, and that is kept only if all were ordinary.
 */
struct attempt {
    float sum, squares, low, high;
    uint zeros;
};

INLINE void attempt_chunk(struct attempt *a, uint4 words, const enum family family, uint dtype)
{
#pragma unroll
    for (uint at = 0; at < 128; at += element_bits(family)) {
        float x = widen(element_at(words, at, element_bits(family)), family, dtype);
        a->sum += x;
        a->squares += x * x;
        a->low = fmin(a->low, x);
        a->high = fmax(a->high, x);
        a->zeros += x == 0;
    }
}

INLINE bool keep_attempt(struct running *r, const struct attempt *a, const enum family family, uint dtype)
{
    float limit = 0x1p60f;
    if (family == F16S || family == F8S) /* The rarer fp8 dtypes never take this path. */
        limit = family == F16S || dtype == E5M2 ? 65536 : dtype == E4M3 ? 480 : 0;
    float top = fmax(a->high, -a->low);
    if (!(a->squares < INFINITE && top < limit && (top > 0x1p-50f || top == 0)))
        return false;
    r->partial.sum += a->sum;
    r->partial.squares += a->squares;
    r->partial.zeros += a->zeros;
    r->low = fmin(r->low, a->low);
    r->high = fmax(r->high, a->high);
    return true;
}

/* Chunks */

INLINE void add_values(struct running *r, uint4 words, uint nbytes, const enum family family, uint dtype)
{
    struct partial *p = &r->partial;
    if (family == BOOLS)
        add_bools(r, words, nbytes);
    if (family == INT8S || family == INT16S)
        add_short_integers(p, words, nbytes, dtype == I8 || dtype == I16, element_bits(family));
    if (family == INT32S)
        add_int32s(p, words, nbytes, dtype == I32);
    if (is_narrow_float(family))
        add_narrow_floats(r, words, nbytes, family, dtype);
#pragma unroll
    for (uint at = 0; at < 16; at += 8) {
        ulong bits = at ? join_words(words.z, words.w) : join_words(words.x, words.y);
        if (family == INT64S && at < nbytes)
            add_int64(p, bits, dtype == I64);
        if (family == F64S && at < nbytes)
            add_double(p, as_double(bits));
    }
}

/* Add this thread's four chunks of a tile, of which the first is `in`. */
INLINE void add_tile(struct running *r, __global const uint4 *in, ulong key, const enum family family, uint dtype)
{
    uint4 chunks[4];
#pragma unroll
    for (uint k = 0; k < 4; k++)
        chunks[k] = in[k * GROUP_THREADS];
    struct attempt attempt = {.low = INFINITE, .high = -INFINITE};
#pragma unroll
    for (uint k = 0; k < 4; k++) {
        r->partial.hash += hash_chunk(chunks[k], key + 2 * k * GROUP_THREADS * HASH_STRIDE, 16);
        if (family == F8S && dtype == E4M3) /* A constant dtype gives `widen` constant shifts. */
            attempt_chunk(&attempt, chunks[k], family, E4M3);
        else if (is_narrow_float(family))
            attempt_chunk(&attempt, chunks[k], family, E5M2);
        else
            add_values(r, chunks[k], 16, family, dtype);
    }
    if (!is_narrow_float(family) || keep_attempt(r, &attempt, family, dtype))
        return;
#pragma unroll 1
    for (uint k = 0; k < 4; k++) /* They are in the cache, so reading them again saves their registers. */
        add_values(r, in[k * GROUP_THREADS], 16, family, dtype);
}

/* Sum this thread's part of a share. `packed` is NULL, or has the whole chunks in order and is indexed by chunk. */
INLINE struct total sum_share(__global const uchar *from, __global const uint4 *packed, const struct plan *plan,
                              struct share share, const enum family family)
{
    struct running r = {.partial = {.low = ~TOP_BIT, .high = TOP_BIT}, .low = INFINITE, .high = -INFINITE};
    if (packed) {
        ulong tiles_end = end_of_whole_tiles(plan, share);
#pragma unroll 1
        EACH_TILE (i, share, tiles_end)
            add_tile(&r, packed + i, hash_key(i), family, plan->dtype);
        share.first = tiles_end;
    }
    struct walk walk = packed ? (struct walk){.turns = share.end - share.first} : plan_walk(plan, share);
#pragma unroll 1
    EACH_TURN (turn, share, walk) {
        ulong chunk;
        if (!find_chunk(plan, share, walk, turn, &chunk))
            continue;
        uint nbytes = chunk_bytes(plan, chunk);
        uint4 words = packed && nbytes == 16 ? packed[chunk] : gather(from, plan, chunk);
        r.partial.hash += hash_chunk(words, hash_key(chunk), nbytes);
        add_values(&r, words, nbytes, family, plan->dtype);
    }

    struct partial *p = &r.partial;
    if (is_narrow_float(family) && r.low <= r.high)
        add_extremes(p, order_of_real(r.low), order_of_real(r.high));
    if (family == BOOLS && (r.ones || p->zeros)) {
        p->sum = r.ones;
        p->squares = r.ones;
        add_extremes(p, order_of_integer(!p->zeros, false), order_of_integer(r.ones > 0, false));
    }
    return (struct total){p->sum,  p->large_sum, p->squares, p->large_squares, p->small_squares, p->low,
                          p->high, p->hash,      p->nan,     p->pos_inf,       p->neg_inf,       p->zeros};
}

INLINE void add_total(struct total *p, const struct total *other)
{
    p->sum += other->sum;
    p->large_sum += other->large_sum;
    p->squares += other->squares;
    p->large_squares += other->large_squares;
    p->small_squares += other->small_squares;
    p->low = MIN(other->low, p->low);
    p->high = MAX(other->high, p->high);
    p->hash += other->hash;
    p->nan += other->nan;
    p->pos_inf += other->pos_inf;
    p->neg_inf += other->neg_inf;
    p->zeros += other->zeros;
}
#endif
