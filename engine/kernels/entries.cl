/* The kernels. Each tensor leaves one result, which is the only thing but a copy that is written to the host.
 *
 * `parts` has room in device memory for each group's part of the result. With no `arrivals`, rd_combine must follow.
 * `graph_switch` is given only within a graph: see struct rd_outputs. */
#define ARGUMENTS                                                                                  \
    __global const uchar *from, __global uchar *to, __global ulong *result, __global uchar *parts, \
        __global uint *arrivals, __global const ulong *graph_switch, const struct plan plan

/* An item's `result` is an index into `results`, `scratch` and `arrivals` alike. */
#define BATCH_ARGUMENTS                                                                                    \
    __global const uchar *from, __global ulong *results, __global ulong *scratch, __global uint *arrivals, \
        const struct batch batch

/* Where the copy goes, indexed by the chunks of the whole tensor. */
INLINE __global uint4 *destination(__global uchar *to, const struct plan *plan)
{
    return (__global uint4 *)(to + plan->to_bytes) - plan->first_byte / 16;
}

/* The item that this group works on. */
INLINE struct item item_of_group(const struct batch *batch)
{
    uint low = 0, high = (uint)batch->count;
    while (high - low > 1) {
        uint middle = (low + high) / 2;
        if (batch->items[middle].first_group <= GROUP)
            low = middle;
        else
            high = middle;
    }
    return batch->items[low];
}

/* Copy in packed order. With no bytes it only marks a place in the stream, and with no result it only copies. */
__kernel void rd_pack(ARGUMENTS)
{
    __local uint arrived_before;
    if (graph_switch && *graph_switch)
        to = *graph_switch == SWITCH_OFF ? 0 : (__global uchar *)*graph_switch;
    if (to)
        copy_share(from, destination(to, &plan), &plan, share_of_all(&plan));
    if (result && arrives_last(arrivals, GROUPS, &arrived_before) && MEMBER == 0)
        announce(result);
}

/* Copy results that a graph has left in device memory. Each item is a run of them, and each thread takes a word. */
__kernel void rd_relay(BATCH_ARGUMENTS)
{
    struct item item = item_of_group(&batch);
    ulong first = (ulong)(GROUP - item.first_group) * GROUP_THREADS;
    __global const ulong *in = (__global const ulong *)(from + item.from_bytes) + first;
    __global ulong *out = results + (ulong)item.result * RESULT_WORDS + first;
    uint words = (uint)MIN(item.nbytes / 8 - first, GROUP_THREADS);
    if (MEMBER < words && MEMBER % RESULT_WORDS < DONE_WORD)
        out[MEMBER] = in[MEMBER];
    BARRIER();
    if (MEMBER * RESULT_WORDS < words)
        announce(out + MEMBER * RESULT_WORDS);
}

/* It has one group. */
__kernel void rd_store(const struct words words)
{
    if (MEMBER < words.count)
        *(__global ulong *)words.addresses[MEMBER] = words.values[MEMBER];
}

#ifdef HAS_DOUBLES
struct part { /* struct rd_part */
    struct total total;
    ulong checksum;
};

/* A group's own memory. */
struct shared {
    ulong block_sums[MAX_BLOCKS * LANES];
    ulong states[LANES];
    struct total totals[GROUP_THREADS];
    uint arrived_before;
};

/* Where the groups of one tensor put what they find. */
struct outputs {
    __global ulong *result;
    __global struct part *parts;
    __global uint *arrivals;
    uint group, groups;
    bool has_checksums;
};

/* Add up the threads' totals in two rounds of 16. Only the first thread gets the sum. */
INLINE struct total add_threads(struct total sum, __local struct shared *shared)
{
    shared->totals[MEMBER] = sum;
    BARRIER();
    if (MEMBER < 16) {
#pragma unroll 1
        for (uint i = MEMBER + 16; i < GROUP_THREADS; i += 16) {
            struct total other = shared->totals[i];
            add_total(&sum, &other);
        }
        shared->totals[MEMBER] = sum;
    }
    BARRIER();
    if (MEMBER == 0) {
#pragma unroll 1
        for (uint i = 1; i < 16; i++) {
            struct total other = shared->totals[i];
            add_total(&sum, &other);
        }
    }
    return sum;
}

/* For one group, once all parts are in sight. */
INLINE void combine(struct outputs out, __local struct shared *shared)
{
    struct total sum = {.low = ~TOP_BIT, .high = TOP_BIT};
#pragma unroll 1
    for (uint i = MEMBER; i < out.groups; i += GROUP_THREADS) {
        struct total other = out.parts[i].total;
        add_total(&sum, &other);
        if (out.has_checksums)
            out.result[FIRST_CHECKSUM_WORD + i] = out.parts[i].checksum;
    }
    sum = add_threads(sum, shared);
    if (MEMBER == 0) {
        *(__global struct total *)out.result = sum;
        announce(out.result);
    }
}

/* The first thread has the group's part. That of a lone group is the result. */
INLINE void hand_in(struct part part, struct outputs out, __local struct shared *shared)
{
    if (MEMBER == 0 && out.groups == 1) {
        *(__global struct total *)out.result = part.total;
        if (out.has_checksums)
            out.result[FIRST_CHECKSUM_WORD] = part.checksum;
        announce(out.result);
    }
    if (MEMBER == 0 && out.groups > 1)
        out.parts[out.group] = part;
    if (out.groups > 1 && out.arrivals && arrives_last(out.arrivals, out.groups, &shared->arrived_before))
        combine(out, shared);
}

INLINE struct outputs outputs_of(__global ulong *result, __global uchar *parts, __global uint *arrivals,
                                 const struct plan *plan)
{
    return (struct outputs){
        .result = result,
        .parts = (__global struct part *)parts,
        .arrivals = arrivals,
        .group = GROUP,
        .groups = (uint)plan->groups,
        .has_checksums = plan->flags & PLAN_CHECKSUMS,
    };
}

/* OpenCL 1.2 does not promise that one group of a launch can see another's writes. So there this follows a digest. */
__kernel void rd_combine(ARGUMENTS)
{
    __local struct shared shared;
    combine(outputs_of(result, parts, arrivals, &plan), &shared);
}

/* The statistics of a tensor. With PLAN_CHECKSUMS, each group takes one extent, and gives its checksum too. It first
 * copies the extent if PLAN_COPIES is set; if that is not, the tensor is direct. */
INLINE struct part digest(__global const uchar *from, __global uchar *to, const struct plan *plan,
                          __local struct shared *shared, const enum family family)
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
        sum_blocks(extent, extent_bytes, shared->block_sums);
    struct part part = {.total = add_threads(sum_share(from, packed, plan, share, family), shared)};

    uint lane = GROUP_THREADS - 1 - MEMBER;
    if (checksums && lane < LANES)
        shared->states[lane] = final_state(extent, extent_bytes, shared->block_sums, lane);
    BARRIER();
    if (checksums && MEMBER == 0)
        part.checksum = merge_states(shared->states, extent_bytes);
    return part;
}

#define DIGEST_KERNEL(name, family)                                         \
    __kernel void name(ARGUMENTS)                                           \
    {                                                                       \
        __local struct shared shared;                                       \
        if (graph_switch && *graph_switch == SWITCH_OFF)                    \
            return;                                                         \
        struct part part = digest(from, to, &plan, &shared, family);        \
        hand_in(part, outputs_of(result, parts, arrivals, &plan), &shared); \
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

/* An item is contiguous. Returns this group's share of it. */
INLINE struct share plan_item(struct plan *plan, struct item item, uint unit_bytes)
{
    plan->from_bytes = item.from_bytes;
    plan->first_byte = 0;
    plan->nbytes = item.nbytes;
    plan->row_bytes = 0;
    plan->rows_across = 0;
    plan->dtype = item.dtype;
    plan->unit_bytes = unit_bytes;
    plan->ndim = 1;
    plan->shape[0] = item.nbytes / unit_bytes;
    plan->strides_bytes[0] = unit_bytes;
    return (struct share){.end = (item.nbytes + 15) / 16, .group = GROUP - item.first_group, .groups = item.groups};
}

/* This thread's part of an item. */
INLINE struct total sum_item(__global const uchar *from, struct item item, const enum family family)
{
    struct plan plan;
    struct share share = plan_item(&plan, item, element_bits(family) / 8);
    __global const uint4 *packed = is_direct(from, &plan) ? (__global const uint4 *)(from + item.from_bytes) : 0;
    return sum_share(from, packed, &plan, share, family);
}

/* The statistics of many contiguous tensors of F32, BF16 or F16. */
__kernel void rd_sum_batch(BATCH_ARGUMENTS)
{
    __local struct shared shared;
    struct item item = item_of_group(&batch);
    struct total own;
    if (item.dtype == F32)
        own = sum_item(from, item, F32S);
    else if (item.dtype == BF16)
        own = sum_item(from, item, BF16S);
    else
        own = sum_item(from, item, F16S);
    struct part part = {.total = add_threads(own, &shared)};
    struct outputs out = {
        .result = results + (ulong)item.result * RESULT_WORDS,
        .parts = (__global struct part *)(scratch + (ulong)item.result * RESULT_WORDS),
        .arrivals = arrivals + item.result,
        .group = GROUP - item.first_group,
        .groups = item.groups,
    };
    hand_in(part, out, &shared);
}

/* The histogram of a float tensor. It goes plan.to_bytes into `result`, and its sums are as far into `parts`. */
__kernel void rd_histogram(ARGUMENTS)
{
    __local struct counts counts;
    if (graph_switch && *graph_switch == SWITCH_OFF)
        return;
    count_share(from, &plan, share_of_all(&plan), &counts);
    struct bins bins = {
        .result = result + plan.to_bytes / 8,
        .sums = (__global ulong *)(parts + plan.to_bytes),
        .arrivals = arrivals,
        .groups = GROUPS,
    };
    hand_in_counts(&counts, bins);
}

/* The histograms of a batch that rd_sum_batch takes next. Each follows its result, and `scratch` has the sums. */
__kernel void rd_histogram_batch(BATCH_ARGUMENTS)
{
    __local struct counts counts;
    struct item item = item_of_group(&batch);
    struct plan plan;
    struct share share = plan_item(&plan, item, item.dtype == F32 ? 4 : 2);
    count_share(from, &plan, share, &counts);
    ulong first_word = ((ulong)item.result + 1) * RESULT_WORDS;
    struct bins bins = {
        .result = results + first_word,
        .sums = scratch + first_word,
        .arrivals = arrivals + item.result,
        .groups = item.groups,
    };
    hand_in_counts(&counts, bins);
}

/* The histograms of a batch that rd_relay takes next. Each item is one result, and has one group. */
__kernel void rd_histogram_relay(BATCH_ARGUMENTS)
{
    struct item item = batch.items[GROUP];
    __global const ulong *in = (__global const ulong *)(from + item.from_bytes) + RESULT_WORDS;
    __global ulong *out = results + ((ulong)item.result + 1) * RESULT_WORDS;
    for (uint bin = MEMBER; bin < BINS; bin += GROUP_THREADS)
        out[bin] = in[bin];
}
#endif
