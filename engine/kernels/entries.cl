/* The kernels. Each has the same arguments, and ends by stamping its results. */
#define ARGUMENTS __global const uchar *from, __global uchar *to, __global ulong *results, const struct plan plan

/* Where the copy goes, indexed by the chunks of the whole tensor. */
INLINE __global uint4 *destination(__global uchar *to, const struct plan *plan)
{
    return (__global uint4 *)(to + plan->to_bytes) - plan->first_byte / 16;
}

/* Copy in packed order. With no bytes it only marks a place in the stream, and with no results it only copies. */
__kernel void rd_pack(ARGUMENTS)
{
    copy_share(from, destination(to, &plan), &plan, share_of_all(&plan));
    BARRIER();
    if (results && MEMBER == 0)
        stamp_result(results + GROUP * RESULT_WORDS, plan.stamp);
}

/* Copy results that a graph has left in device memory, and give them a new stamp. */
__kernel void rd_relay(ARGUMENTS)
{
    __global const ulong *in = (__global const ulong *)(from + plan.from_bytes);
    ulong first = (ulong)GROUP * GROUP_THREADS;
    uint words = (uint)MIN(plan.nbytes / 8 - first, GROUP_THREADS);
    if (MEMBER < words && MEMBER % RESULT_WORDS != STAMP_WORD)
        results[first + MEMBER] = in[first + MEMBER];
    BARRIER();
    if (MEMBER * RESULT_WORDS < words)
        stamp_result(results + first + MEMBER * RESULT_WORDS, plan.stamp);
}

#ifdef HAS_DOUBLES
struct scratch {
    ulong block_sums[MAX_BLOCKS * LANES];
    ulong states[LANES];
    struct partial partials[GROUP_THREADS];
};

/* The statistics of a tensor. With PLAN_CHECKSUMS, each group takes one extent, and gives its checksum too. It first
 * copies the extent if PLAN_COPIES is set; if that is not, the tensor is direct. */
INLINE void digest(__global const uchar *from, __global uchar *to, __global ulong *results, const struct plan *plan,
                   __local struct scratch *scratch, const enum family family)
{
    bool checksums = plan->flags & PLAN_CHECKSUMS;
    struct share share = checksums ? share_of_extent(plan) : share_of_all(plan);
    __global const uint4 *packed = is_direct(from, plan) ? (__global const uint4 *)(from + plan->from_bytes) : 0;
    if (plan->flags & PLAN_COPIES) {
        copy_share(from, destination(to, plan), plan, share);
        packed = destination(to, plan);
    }
    BARRIER();

    __global const uchar *extent = (__global const uchar *)(packed + share.first);
    uint extent_bytes = (uint)(MIN(16 * share.end, plan->first_byte + plan->nbytes) - 16 * share.first);
    if (checksums)
        sum_blocks(extent, extent_bytes, scratch->block_sums);
    scratch->partials[MEMBER] = sum_share(from, packed, plan, share, family);
    BARRIER();

    /* The threads' partial results are added in two rounds of 16. */
    if (MEMBER < 16) {
        struct partial sum = scratch->partials[MEMBER];
#pragma unroll 1
        for (uint other = MEMBER + 16; other < GROUP_THREADS; other += 16)
            add_partial(&sum, &scratch->partials[other]);
        scratch->partials[MEMBER] = sum;
    }
    uint lane = GROUP_THREADS - 1 - MEMBER;
    if (checksums && lane < LANES)
        scratch->states[lane] = final_state(extent, extent_bytes, scratch->block_sums, lane);
    BARRIER();

    if (MEMBER == 0) {
        __global ulong *result = results + GROUP * RESULT_WORDS;
        struct partial sum = scratch->partials[0];
#pragma unroll 1
        for (uint other = 1; other < 16; other++)
            add_partial(&sum, &scratch->partials[other]);
        *(__global struct partial *)result = sum;
        if (checksums)
            result[CHECKSUM_WORD] = merge_states(scratch->states, extent_bytes);
        stamp_result(result, plan->stamp);
    }
}

#define DIGEST_KERNEL(name, family)                         \
    __kernel void name(ARGUMENTS)                           \
    {                                                       \
        __local struct scratch scratch;                     \
        digest(from, to, results, &plan, &scratch, family); \
    }

DIGEST_KERNEL(rd_digest_bytes, BYTES)
DIGEST_KERNEL(rd_digest_bool, BOOLS)
DIGEST_KERNEL(rd_digest_int8, INT8S)
DIGEST_KERNEL(rd_digest_int16, INT16S)
DIGEST_KERNEL(rd_digest_int32, INT32S)
DIGEST_KERNEL(rd_digest_int64, INT64S)
DIGEST_KERNEL(rd_digest_f8, F8S)
DIGEST_KERNEL(rd_digest_f16, F16S)
DIGEST_KERNEL(rd_digest_bf16, BF16S)
DIGEST_KERNEL(rd_digest_f32, F32S)
DIGEST_KERNEL(rd_digest_f64, F64S)
#endif
