/* The histogram by exponent, as one group counts it. It is a launch of its own, which comes just before that of the
 * statistics. So it costs those no register, and their result announces both. */
#ifdef HAS_DOUBLES

#define BINS 280        /* RD_HISTOGRAM_BINS */
#define LOWEST (-150)   /* RD_HISTOGRAM_LOWEST */
#define COUNT_COPIES 16 /* Most values fall in a few bins, so neighbouring threads each count in their own copy. */

/* A group's own memory. */
struct counts {
    uint copies[BINS * COUNT_COPIES];
    uint arrived_before;
};

INLINE void count_bin(__local struct counts *counts, uint bin)
{
    local_inc(&counts->copies[bin * COUNT_COPIES + MEMBER % COUNT_COPIES]);
}

/* Adding a mantissa of all ones rounds the exponent up. */
INLINE void count_float(__local struct counts *counts, float x)
{
    uint magnitude = as_uint(x) & 0x7fffffff;
    uint normal_bin = ((magnitude + 0x7fffff) >> 23) - 127 - LOWEST;
    if (magnitude && magnitude < 0x7f800000)
        count_bin(counts, magnitude >= 0x800000 ? normal_bin : 32 - clz(2 * magnitude - 1));
}

INLINE void count_double(__local struct counts *counts, ulong bits)
{
    ulong magnitude = bits & ~TOP_BIT;
    int bin = (int)((magnitude + 0xffffffffffffful) >> 52) - 1023 - LOWEST;
    if (magnitude && magnitude < 0x7ff0000000000000ul)
        count_bin(counts, MIN(MAX(bin, 0), BINS - 1));
}

/* A short chunk is padded with zeros, which are not counted. */
INLINE void count_floats(__local struct counts *counts, uint4 words, const enum family family)
{
#pragma unroll
    for (uint at = 0; at < 128; at += element_bits(family))
        count_float(counts, decode(element_at(words, at, element_bits(family)), family, 0));
}

INLINE void count_chunk(__local struct counts *counts, uint4 words, uint nbytes, uint dtype)
{
    if (dtype == BF16) {
        count_floats(counts, words, BF16S);
    } else if (dtype == F16) {
        count_floats(counts, words, F16S);
    } else if (dtype == F32) {
        count_floats(counts, words, F32S);
    } else if (dtype == F64) {
        count_double(counts, join_words(words.x, words.y));
        count_double(counts, join_words(words.z, words.w));
    } else {
#pragma unroll 1
        for (uint at = 0; at < 8 * nbytes; at += 8)
            count_float(counts, decode(element_at(words, at, 8), F8S, dtype));
    }
}

/* For all threads of a group. */
INLINE void count_share(__global const uchar *from, const struct plan *plan, struct share share,
                        __local struct counts *counts)
{
#pragma unroll 1
    for (uint i = MEMBER; i < BINS * COUNT_COPIES; i += GROUP_THREADS)
        counts->copies[i] = 0;
    BARRIER();
    __global const uint4 *packed = is_direct(from, plan) ? (__global const uint4 *)(from + plan->from_bytes) : 0;
    struct walk walk = plan_walk(plan, share);
#pragma unroll 1
    EACH_TURN (turn, share, walk) {
        ulong chunk;
        if (!find_chunk(plan, share, walk, turn, &chunk))
            continue;
        uint nbytes = chunk_bytes(plan, chunk);
        count_chunk(counts, packed && nbytes == 16 ? packed[chunk] : gather(from, plan, chunk), nbytes, plan->dtype);
    }
    BARRIER();
}

/* Where the groups of one tensor put their counts. */
struct bins {
    __global ulong *result;
    __global ulong *sums;    /* They are zeros before the launch. */
    __global uint *arrivals; /* With none, the sums are the result. */
    uint groups;
};

/* OpenCL 1.2 has no atomics of 64 bits. */
INLINE void add_with_carry(__global ulong *sum, uint count)
{
    __global uint *halves = (__global uint *)sum;
    if (atomic_add(&halves[0], count) + count < count)
        atomic_inc(&halves[1]);
}

/* For all threads of a group. The last group to arrive moves the sums to the result, and leaves zeros. */
INLINE void hand_in_counts(__local struct counts *counts, struct bins bins)
{
#pragma unroll 1
    for (uint bin = MEMBER; bin < BINS; bin += GROUP_THREADS) {
        uint count = 0;
        for (uint copy = 0; copy < COUNT_COPIES; copy++)
            count += counts->copies[bin * COUNT_COPIES + (copy + bin) % COUNT_COPIES];
        if (bins.groups == 1)
            bins.result[bin] = count;
        else if (count)
            add_with_carry(&bins.sums[bin], count);
    }
    if (bins.groups == 1 || !bins.arrivals || !arrives_last(bins.arrivals, bins.groups, &counts->arrived_before))
        return;
#pragma unroll 1
    for (uint bin = MEMBER; bin < BINS; bin += GROUP_THREADS) {
        bins.result[bin] = ((__global volatile ulong *)bins.sums)[bin];
        bins.sums[bin] = 0;
    }
}
#endif
