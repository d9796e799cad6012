/* The device kernels. OpenCL builds this source at run time; `make ptx` turns it into kernels.ptx for CUDA. */
#ifdef __NVPTX__
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef uint uint4 __attribute__((ext_vector_type(4)));
#define GROUP __nvvm_read_ptx_sreg_ctaid_x()
#define MEMBER __nvvm_read_ptx_sreg_tid_x()
#define THREAD ((ulong)GROUP * __nvvm_read_ptx_sreg_ntid_x() + MEMBER)
#define THREADS ((ulong)__nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ntid_x())
#define BARRIER() __syncthreads()
#define as_float(x) __builtin_astype(x, float)
#define as_double(x) __builtin_astype(x, double)
#define as_long(x) __builtin_astype(x, long)
#define fmin __builtin_fminf
#define fmax __builtin_fmaxf
#else
#define GROUP get_group_id(0)
#define MEMBER get_local_id(0)
#define THREAD get_global_id(0)
#define THREADS get_global_size(0)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#endif
#define INLINE static inline __attribute__((always_inline))

#define PLAN_DIMS 17

struct pack_plan { /* struct rd_pack_plan */
    ulong from_bytes, to_bytes;
    ulong first, count;
    uint unit_bytes;
    uint ndim;
    ulong shape[PLAN_DIMS];
    long strides_bytes[PLAN_DIMS];
    uint dtype, element_bytes;
};

/* Where a unit of the packed order lies. A macro, since only constant indices keep the plan in parameter memory. */
#define LOCATE(in, unit)                                                        \
    ulong rest = (unit);                                                        \
    __global const uchar *in = from + plan.from_bytes;                          \
    _Pragma("unroll") for (int d = PLAN_DIMS - 1; d > 0; d--)                   \
    {                                                                           \
        if (d < (int)plan.ndim) {                                               \
            ulong above = rest / plan.shape[d];                                 \
            in += (long)(rest - above * plan.shape[d]) * plan.strides_bytes[d]; \
            rest = above;                                                       \
        }                                                                       \
    }                                                                           \
    in += (long)rest * plan.strides_bytes[0]

#define READ(type) *(__global const type *)in
#define MOVE(type) *(__global type *)out = READ(type)

__kernel void rd_pack(__global const uchar *from, __global uchar *to, const struct pack_plan plan)
{
    for (ulong i = THREAD; i < plan.count; i += THREADS) {
        LOCATE(in, plan.first + i);
        __global uchar *out = to + plan.to_bytes + i * plan.unit_bytes;
        if (plan.unit_bytes == 16)
            MOVE(uint4);
        else if (plan.unit_bytes == 8)
            MOVE(ulong);
        else if (plan.unit_bytes == 4)
            MOVE(uint);
        else if (plan.unit_bytes == 2)
            MOVE(ushort);
        else
            MOVE(uchar);
    }
}

/* Statistics and the hash. Each thread takes 16 bytes at a time, each group writes one partial result, and the writer
 * adds those up. So there are no atomics, and the result does not depend on timing. */
#if defined(__NVPTX__) || defined(cl_khr_fp64)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define SUM_GROUP 128 /* RD_SUM_GROUP */
#define TOP_BIT 0x8000000000000000ul
#define HUGE_FLOAT as_float(0x7f800000u)

enum {
    BOOL = 1,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
    E5M2,
    E4M3,
    E8M0,
    E5M2FNUZ,
    E4M3FNUZ
}; /* enum rd_dtype */

struct partial { /* struct rd_partial */
    double sum, large_sum, squares, large_squares, small_squares;
    long low, high;
    ulong hash;
    uint nan, pos_inf, neg_inf, zeros;
};

/* What the quick path keeps, in registers. */
struct running {
    double sum, squares;
    float low, high;
    uint zeros;
    ulong hash;
};

INLINE ulong mix(uint low, uint high, ulong key) /* rd_hash_mix */
{
    low ^= (uint)key;
    high ^= (uint)(key >> 32);
    ulong y = (ulong)low * high + ((ulong)low << 32 | high);
    return (y & 0xffffffff) * (y >> 32) + y;
}

INLINE long order_of(double x)
{
    return as_long(x) < 0 ? as_long(x) ^ ~TOP_BIT : as_long(x);
}

INLINE void add_extremes(struct partial *p, long low, long high)
{
    p->low = low < p->low ? low : p->low;
    p->high = high > p->high ? high : p->high;
}

/* A float of 32 bits or fewer, which begins at the top of `bits`. Its fields are moved to a float's places, and the
 * difference in bias is multiplied away. Unless the exponent has 8 bits, infinities and NaNs come out large. */
INLINE float widen(uint bits, uint dtype)
{
    if (dtype == F32 || dtype == BF16)
        return as_float(bits);
    bool four = dtype == E4M3 || dtype == E4M3FNUZ;
    float x = as_float((uint)((int)bits >> (four ? 4 : 3)) & (four ? 0x87ffffffu : 0x8fffffffu)) *
              (four ? 0x1p120f : 0x1p112f);
    return dtype >= E5M2FNUZ ? x / 2 : x;
}

INLINE double decode(ulong bits, uint dtype, uint size)
{
    if (dtype == F64)
        return as_double(bits);
    uint top = (uint)bits << (32 - 8 * size);
    bool five = dtype == F16 || dtype == E5M2;
    if (five            ? (top & 0x7fffffff) > 0x7c000000
        : dtype == E4M3 ? (bits & 0x7f) == 0x7f
        : dtype == E8M0 ? bits == 0xff
                        : dtype >= E5M2FNUZ && bits == 0x80)
        return as_double(~0ul);
    if (five && (top & 0x7fffffff) == 0x7c000000)
        return top >> 31 ? -HUGE_FLOAT : HUGE_FLOAT;
    return dtype == E8M0 ? as_double((bits + 1023 - 127) << 52) : widen(top, dtype);
}

/* The careful path, for any numeric dtype. Squares that a double cannot hold are kept apart, scaled by 2^600. */
__attribute__((noinline)) static void add_elements(struct partial *p, ulong first, ulong second, uint nbytes,
                                                   uint dtype, uint size)
{
    for (uint at = 0, spare = 64 - 8 * size; at < nbytes; at += size) {
        ulong top = (at < 8 ? first : second) >> at % 8 * 8 << spare, bits = dtype == BOOL ? top != 0 : top >> spare;
        bool is_signed = dtype < F16 && dtype > BOOL && dtype % 2;
        double x = dtype >= F16 ? decode(bits, dtype, size) : is_signed ? (double)((long)top >> spare) : (double)bits;
        double magnitude = x < 0 ? -x : x;
        if (!(magnitude < HUGE_FLOAT)) {
            p->nan += x != x;
            p->pos_inf += x > 0;
            p->neg_inf += x < 0;
            continue;
        }
        long order = dtype >= F16 ? order_of(x) : is_signed ? (long)top >> spare : (long)(bits ^ TOP_BIT);
        add_extremes(p, order, order);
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
}

/* Sum 16 bytes in floats, as if all were ordinary; and keep that only if they were. */
INLINE bool add_quickly(struct running *r, uint4 words, const uint dtype)
{
    const uint bits = dtype == F32 ? 32 : dtype < F32 ? 16 : 8;
    float sum = 0, squares = 0, low = HUGE_FLOAT, high = -HUGE_FLOAT;
    uint zeros = 0;
#pragma unroll
    for (uint at = 0; at < 128; at += bits) {
        uint word = at < 32 ? words.x : at < 64 ? words.y : at < 96 ? words.z : words.w;
        float x = widen(word << (32 - bits - at % 32) & ~0u << (32 - bits), dtype);
        sum += x;
        squares += x * x;
        low = fmin(low, x);
        high = fmax(high, x);
        zeros += x == 0;
    }
    float top = fmax(high, -low), limit = dtype == F32 || dtype == BF16 ? 0x1p60f : dtype == E4M3 ? 480 : 65536;
    if (!(squares < HUGE_FLOAT && top < limit && (top > 0x1p-50f || top == 0)))
        return false;
    r->sum += sum;
    r->squares += squares;
    r->low = fmin(r->low, low);
    r->high = fmax(r->high, high);
    r->zeros += zeros;
    return true;
}

INLINE void add_chunk(struct running *r, struct partial *p, uint4 words, ulong number, uint nbytes, const uint dtype,
                      uint size)
{
    const ulong stride = 0x9e3779b97f4a7c15ul, key = (2 * number + 1) * stride;
    r->hash += mix(words.x, words.y, key) + (nbytes > 8 ? mix(words.z, words.w, key + stride) : 0);
    bool done = nbytes == 16 && (dtype == F32    ? add_quickly(r, words, F32)
                                 : dtype == BF16 ? add_quickly(r, words, BF16)
                                 : dtype == F16  ? add_quickly(r, words, F16)
                                 : dtype == E5M2 ? add_quickly(r, words, E5M2)
                                                 : dtype == E4M3 && add_quickly(r, words, E4M3));
    if (!done && dtype <= E4M3FNUZ)
        add_elements(p, (ulong)words.y << 32 | words.x, (ulong)words.w << 32 | words.z, nbytes, dtype, size);
}

/* Aligned, contiguous memory, with four loads in flight. Returns the first of this thread's chunks that is left. */
INLINE ulong add_stream(struct running *r, struct partial *p, __global const uint4 *in, ulong chunks, const uint dtype,
                        uint size)
{
    ulong i = THREAD, step = THREADS;
    for (; i + 3 * step < chunks; i += 4 * step) {
        uint4 a = in[i], b = in[i + step], c = in[i + 2 * step], d = in[i + 3 * step];
        add_chunk(r, p, a, i, 16, dtype, size);
        add_chunk(r, p, b, i + step, 16, dtype, size);
        add_chunk(r, p, c, i + 2 * step, 16, dtype, size);
        add_chunk(r, p, d, i + 3 * step, 16, dtype, size);
    }
    return i;
}

__kernel void rd_sum(__global const uchar *from, __global uchar *to, const struct pack_plan plan)
{
    __local struct partial all[SUM_GROUP];
    struct partial p = {0, 0, 0, 0, 0, ~TOP_BIT, TOP_BIT, 0, 0, 0, 0, 0};
    struct running r = {0, 0, HUGE_FLOAT, -HUGE_FLOAT, 0, 0};
    __global const uint4 *start = (__global const uint4 *)(from + plan.from_bytes);
    ulong nbytes = plan.count * plan.unit_bytes;
    ulong direct =
        plan.ndim == 1 && plan.strides_bytes[0] == plan.unit_bytes && (ulong)start % 16 == 0 ? nbytes / 16 : 0;
    ulong i = plan.dtype == F32    ? add_stream(&r, &p, start, direct, F32, 4)
              : plan.dtype == BF16 ? add_stream(&r, &p, start, direct, BF16, 2)
              : plan.dtype == F16  ? add_stream(&r, &p, start, direct, F16, 2)
                                   : THREAD;
    for (; 16 * i < nbytes; i += THREADS) {
        uint size = nbytes - 16 * i < 16 ? (uint)(nbytes - 16 * i) : 16;
        uint4 words = i < direct ? start[i] : (uint4)(0);
        for (uint at = 0; i >= direct && at < size; at += plan.unit_bytes) {
            LOCATE(in, i * (16 / plan.unit_bytes) + at / plan.unit_bytes);
            if (plan.unit_bytes == 16) {
                words = READ(uint4);
                break;
            }
            ulong unit = plan.unit_bytes == 8   ? READ(ulong)
                         : plan.unit_bytes == 4 ? READ(uint)
                         : plan.unit_bytes == 2 ? READ(ushort)
                                                : READ(uchar);
            unit <<= at % 8 * 8;
            words |=
                at < 8 ? (uint4)((uint)unit, (uint)(unit >> 32), 0, 0) : (uint4)(0, 0, (uint)unit, (uint)(unit >> 32));
        }
        add_chunk(&r, &p, words, i, size, plan.dtype, plan.element_bytes);
    }
    p.sum += r.sum;
    p.squares += r.squares;
    p.zeros += r.zeros;
    p.hash = r.hash;
    if (r.low <= r.high)
        add_extremes(&p, order_of(r.low), order_of(r.high));
    for (uint others = SUM_GROUP / 2; others; others /= 2) {
        if (MEMBER >= others && MEMBER < 2 * others)
            all[MEMBER] = p;
        BARRIER();
        if (MEMBER < others) {
            struct partial q = all[MEMBER + others];
            p.sum += q.sum;
            p.large_sum += q.large_sum;
            p.squares += q.squares;
            p.large_squares += q.large_squares;
            p.small_squares += q.small_squares;
            add_extremes(&p, q.low, q.high);
            p.hash += q.hash;
            p.nan += q.nan;
            p.pos_inf += q.pos_inf;
            p.neg_inf += q.neg_inf;
            p.zeros += q.zeros;
        }
    }
    if (!MEMBER)
        ((__global struct partial *)(to + plan.to_bytes))[GROUP] = p;
}
#endif
