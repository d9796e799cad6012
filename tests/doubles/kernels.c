#include "kernels.h"

static void gather(const struct task *t, char *to)
{
    const struct rd_plan *p = &t->plan;
    assert(*t->held); /* Its module is still loaded. */
    assert(p->first_byte % 16 == 0);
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

static struct rd_result *results_of(const struct task *t, uint64_t count)
{
    return (struct rd_result *)reach(t->results, count * sizeof(struct rd_result));
}

static void stamp(const struct task *t, uint64_t count)
{
    struct rd_result *results = results_of(t, count);
    for (uint64_t i = 0; i < count; i++)
        atomic_store(&results[i].stamp, t->plan.stamp);
}

void run_pack(struct task *t)
{
    if (t->plan.nbytes)
        gather(t, destination(t));
    if (t->results)
        stamp(t, t->count);
}

void run_relay(struct task *t)
{
    uint64_t count = t->plan.nbytes / sizeof(struct rd_result);
    assert(t->count * RD_GROUP_THREADS * 8 >= t->plan.nbytes);
    const char *from = reach((uintptr_t)t->from + t->plan.from_bytes, t->plan.nbytes);
    for (uint64_t i = 0; i < count; i++)
        memcpy(&results_of(t, count)[i], from + i * sizeof(struct rd_result), offsetof(struct rd_result, stamp));
    stamp(t, count);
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
        .nan = (uint32_t)stats.nan,
        .pos_inf = (uint32_t)stats.pos_inf,
        .neg_inf = (uint32_t)stats.neg_inf,
        .zeros = (uint32_t)stats.zeros,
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

/* The last group gets all the statistics. */
void run_digest(struct task *t)
{
    const struct rd_plan *plan = &t->plan;
    uint32_t count = (uint32_t)t->count;
    struct rd_result *results = results_of(t, count);
    char *packed = malloc(plan->nbytes);
    gather(t, packed);
    if (plan->flags & RD_PLAN_COPIES)
        memcpy(destination(t), packed, plan->nbytes);
    else if (plan->flags & RD_PLAN_CHECKSUMS)
        assert(((uintptr_t)t->from + plan->from_bytes) % 16 == 0);
    for (uint32_t i = 0; i < count; i++) {
        results[i].partial = (struct rd_partial){.low = INT64_MAX, .high = INT64_MIN};
        if (!(plan->flags & RD_PLAN_CHECKSUMS))
            continue;
        uint64_t start = i * RD_DEVICE_EXTENT_BYTES;
        uint64_t nbytes = rd_device_extent_end(i, count, plan->nbytes) - start;
        assert(nbytes > RD_SHORT_INPUT_BYTES && nbytes <= RD_DEVICE_EXTENT_BYTES + RD_SHORT_INPUT_BYTES);
        results[i].checksum = rd_kernels()->checksum(packed + start, nbytes);
    }
    results[count - 1].partial = partial_of(plan, packed);
    free(packed);
    stamp(t, count);
}
