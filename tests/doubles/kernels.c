#include "kernels.h"

#include "stats/histogram.h"

_Atomic uint64_t tensor_bytes_read, result_bytes_sent;

static void gather(const struct task *t, char *to)
{
    const struct rd_plan *p = &t->plan;
    assert(*t->held); /* Its module is still loaded. */
    assert(p->first_byte % 16 == 0);
    tensor_bytes_read += p->nbytes;
    bool contiguous = p->ndim == 1 && p->strides_bytes[0] == p->unit_bytes;
    uint64_t run_bytes = contiguous ? p->nbytes : p->unit_bytes;
    for (uint64_t at = 0; at < p->nbytes; at += run_bytes) {
        uint64_t from = (uintptr_t)t->from + p->from_bytes;
        uint64_t rest = (p->first_byte + at) / p->unit_bytes;
        for (uint32_t d = p->ndim; d--; rest /= p->shape[d])
            from += rest % p->shape[d] * (uint64_t)p->strides_bytes[d];
        assert(from % p->unit_bytes == 0);
        memcpy(to + at, reach(from, run_bytes), run_bytes);
    }
}

static char *destination(const struct task *t)
{
    assert(((uintptr_t)t->to + t->plan.to_bytes) % 16 == 0);
    return reach((uintptr_t)t->to + t->plan.to_bytes, rd_round_up(t->plan.nbytes, 16));
}

static uint64_t switch_of(const struct task *t)
{
    return t->outputs.graph_switch ? *(uint64_t *)reach(t->outputs.graph_switch, 8) : RD_SWITCH_AS_CAPTURED;
}

static struct rd_result *result_at(uint64_t address, uint32_t extent_count)
{
    return (struct rd_result *)reach(address, rd_result_bytes(extent_count));
}

static void announce(struct rd_result *result, uint32_t extent_count)
{
    if (within(result, 1, true))
        result_bytes_sent += rd_result_bytes(extent_count);
    atomic_store(&result->done, 1);
}

static void check_counter(const struct task *t)
{
    assert(*(uint32_t *)reach(t->outputs.arrivals, 4) == 0);
}

void run_pack(struct task *t)
{
    struct task switched = *t;
    if (switch_of(t) != RD_SWITCH_AS_CAPTURED)
        switched.to = switch_of(t) == RD_SWITCH_OFF ? NULL : (char *)switch_of(t);
    if (t->plan.nbytes && switched.to)
        gather(t, destination(&switched));
    if (!t->outputs.result)
        return;
    check_counter(t);
    announce(result_at(t->outputs.result, 0), 0);
}

void run_store(struct task *t)
{
    const struct rd_words *words = t->argument;
    assert(t->count == 1 && words->count <= RD_STORED_WORDS);
    for (uint64_t i = 0; i < words->count; i++)
        *(uint64_t *)reach(words->addresses[i], 8) = words->values[i];
}

static const struct rd_batch_plan *checked_batch(const struct task *t)
{
    const struct rd_batch_plan *batch = t->argument;
    uint64_t groups = 0;
    for (uint64_t i = 0; i < batch->count; groups += batch->items[i++].groups)
        assert(batch->items[i].first_group == groups && batch->items[i].groups);
    assert(*t->held && batch->count <= RD_BATCH_ITEMS && groups == t->count);
    return batch;
}

void run_relay(struct task *t)
{
    const struct rd_batch_plan *batch = checked_batch(t);
    for (const struct rd_batch_item *item = batch->items; item < batch->items + batch->count; item++) {
        assert((uint64_t)item->groups * RD_GROUP_THREADS * 8 >= item->nbytes);
        uint64_t first = t->outputs.result + (uint64_t)item->result * RD_RESULT_BYTES;
        for (uint64_t at = 0; at < item->nbytes; at += RD_RESULT_BYTES) {
            struct rd_result *result = result_at(first + at, 0);
            result->partial = result_at((uintptr_t)t->from + item->from_bytes + at, 0)->partial;
            announce(result, 0);
        }
    }
}

static int64_t order_of(uint32_t dtype, union rd_number x)
{
    uint32_t family = rd_dtypes[dtype].family;
    if (family == RD_FAMILY_UNSIGNED)
        return x.i ^ INT64_MIN;
    return family == RD_FAMILY_FLOAT && x.i < 0 ? x.i ^ INT64_MAX : x.i;
}

static struct rd_partial partial_of(const struct rd_plan *plan, const char *packed)
{
    struct rd_tally tally;
    rd_tally_begin(&tally, plan->dtype ? plan->dtype : RD_F4);
    tally.nbytes = plan->first_byte;
    rd_tally_add(&tally, rd_kernels(), packed, plan->nbytes);
    struct rd_stats stats;
    rd_tally_end(&tally, &stats);
    struct rd_partial partial = {
        .low = order_of(tally.dtype, tally.min),
        .high = order_of(tally.dtype, tally.max),
        .hash = stats.hash - tally.nbytes,
        .nan = stats.nan,
        .pos_inf = stats.pos_inf,
        .neg_inf = stats.neg_inf,
        .zeros = stats.zeros,
    };
    if (tally.squares > 0x1p800L) {
        partial.large_sum = (double)(tally.sum * 0x1p-600L);
        partial.large_squares = (double)(tally.squares * 0x1p-1200L);
        return partial;
    }
    partial.sum = (double)tally.sum;
    if (tally.squares < 0x1p-800L)
        partial.small_squares = (double)(tally.squares * 0x1p1200L);
    else
        partial.squares = (double)tally.squares;
    return partial;
}

/* The real groups would fill their parts, so nothing else may lie there. */
static void use_scratch(const struct task *t)
{
    if (t->count == 1)
        return;
    check_counter(t);
    size_t nbytes = t->count * sizeof(struct rd_part);
    memset(reach(t->outputs.parts, nbytes), 0x5a, nbytes);
}

void run_digest(struct task *t)
{
    if (switch_of(t) == RD_SWITCH_OFF)
        return;
    const struct rd_plan *plan = &t->plan;
    uint32_t count = plan->flags & RD_PLAN_CHECKSUMS ? (uint32_t)t->count : 0;
    struct rd_result *result = result_at(t->outputs.result, count);
    assert(plan->groups == t->count);
    use_scratch(t);
    char *packed = malloc(plan->nbytes);
    gather(t, packed);
    if (plan->flags & RD_PLAN_COPIES)
        memcpy(destination(t), packed, plan->nbytes);
    else if (plan->flags & RD_PLAN_CHECKSUMS)
        assert(((uintptr_t)t->from + plan->from_bytes) % 16 == 0);
    for (uint32_t i = 0; i < count; i++) {
        uint64_t start = i * RD_DEVICE_EXTENT_BYTES;
        uint64_t nbytes = rd_device_extent_end(i, count, plan->nbytes) - start;
        assert(nbytes > RD_SHORT_INPUT_BYTES && nbytes <= RD_DEVICE_EXTENT_BYTES + RD_SHORT_INPUT_BYTES);
        result->checksums[i] = rd_kernels()->checksum(packed + start, nbytes);
    }
    result->partial = partial_of(plan, packed);
    free(packed);
    announce(result, count);
}

static void run_items(struct task *t, void (*run)(struct task *), uint64_t to_bytes)
{
    const struct rd_batch_plan *batch = checked_batch(t);
    for (const struct rd_batch_item *item = batch->items; item < batch->items + batch->count; item++) {
        assert(item->dtype == RD_F32 || item->dtype == RD_BF16 || item->dtype == RD_F16);
        uint32_t unit_bytes = rd_dtype_bytes(item->dtype);
        struct task one = *t;
        one.count = item->groups;
        one.outputs.result += (uint64_t)item->result * RD_RESULT_BYTES;
        one.outputs.parts += (uint64_t)item->result * RD_RESULT_BYTES;
        one.outputs.arrivals += item->result * sizeof(uint32_t);
        one.plan = (struct rd_plan){
            .from_bytes = item->from_bytes,
            .to_bytes = to_bytes,
            .nbytes = item->nbytes,
            .groups = item->groups,
            .dtype = item->dtype,
            .unit_bytes = unit_bytes,
            .ndim = 1,
            .shape = {item->nbytes / unit_bytes},
            .strides_bytes = {unit_bytes},
        };
        run(&one);
    }
}

void run_sum_batch(struct task *t)
{
    run_items(t, run_digest, 0);
}

static uint64_t *counts_at(uint64_t address)
{
    return (uint64_t *)reach(address, RD_COUNTS_BYTES);
}

void run_histogram(struct task *t)
{
    if (switch_of(t) == RD_SWITCH_OFF)
        return;
    const struct rd_plan *plan = &t->plan;
    assert(plan->groups == t->count && rd_is_float(plan->dtype));
    check_counter(t);
    char *packed = malloc(plan->nbytes);
    gather(t, packed);
    struct rd_histogram histogram;
    rd_histogram_begin(&histogram);
    rd_histogram_add(&histogram, rd_kernels(), plan->dtype, packed, plan->nbytes);
    free(packed);
    const uint64_t *sums = counts_at(t->outputs.parts + plan->to_bytes);
    uint64_t *counts = counts_at(t->outputs.result + plan->to_bytes);
    for (int bin = 0; bin < RD_HISTOGRAM_BINS; bin++)
        counts[bin] = sums[bin] + rd_histogram_sum(&histogram, bin, bin + 1);
}

void run_histogram_batch(struct task *t)
{
    run_items(t, run_histogram, RD_RESULT_BYTES);
}

void run_histogram_relay(struct task *t)
{
    const struct rd_batch_plan *batch = checked_batch(t);
    for (const struct rd_batch_item *item = batch->items; item < batch->items + batch->count; item++) {
        assert(item->nbytes == RD_RESULT_BYTES && item->groups == 1);
        memcpy(counts_at(t->outputs.result + ((uint64_t)item->result + 1) * RD_RESULT_BYTES),
               counts_at((uintptr_t)t->from + item->from_bytes + RD_RESULT_BYTES), RD_COUNTS_BYTES);
    }
}
