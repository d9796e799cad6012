/* Which ranks have the wrong parts of a joined tensor. */
#include <stdlib.h>

#include "answers/diff/diff.h"

struct part_error {
    struct rd_diff *diff;
    double error2, a2, count;
};

static int add_run(void *arg, uint64_t in_record, uint64_t in_box, uint64_t count)
{
    struct part_error *part = arg;
    struct rd_diff *d = part->diff;
    for (uint64_t take; count; count -= take, in_box += take) {
        take = rd_min(count, RD_MEASURE_CHUNK / 2);
        uint64_t lanes = rd_dtypes[d->wholes[0].dtype].family == RD_FAMILY_COMPLEX ? 2 : 1;
        for (int side = 0; side < 2; side++) {
            uint32_t dtype = d->wholes[side].dtype;
            rd_kernels()->widen(rd_real_dtype(dtype), d->slabs.bytes[side] + in_box * rd_dtype_bytes(dtype),
                                take * lanes, d->measure.values[side]);
        }
        for (size_t i = 0; i < take * lanes; i++) {
            double a = d->measure.values[0][i], b = d->measure.values[1][i];
            if (rd_are_void(a, b))
                continue;
            part->error2 += isfinite(a - b) ? (a - b) * (a - b) : INFINITY;
            part->a2 += isfinite(a) ? a * a : 0;
            part->count++;
        }
    }
    return 0;
}

/* A term has the error of its sum. */
static int measure_version(struct rd_diff *d, const struct rd_whole *w, uint32_t version, struct part_error *errors,
                           struct rd_error *err)
{
    struct rd_box slab;
    for (int side = 0; side < 2; side++)
        rd_whole_choose(&d->wholes[side], version, d->wholes[side].scale);
    for (bool is_first = true; rd_next_slab(&slab, w, is_first); is_first = false) {
        for (int side = 0; side < 2; side++) {
            int rc = rd_read_slab(d, side, &d->wholes[side], &slab, err);
            if (rc < 0)
                return rc;
        }
        for (size_t i = 0; i < w->count_with_copies; i++) {
            errors[i].diff = d;
            if (w->parts[i].version == version)
                rd_part_runs(&w->parts[i], &slab, add_run, &errors[i]);
        }
    }
    return 0;
}

/* A part's error is relative to its own norm, or to what an average one of its size has if that is more. */
static double error_of(const struct part_error *part, double mean_a2)
{
    return part->error2 > 0 ? sqrt(part->error2 / fmax(part->a2, mean_a2 * part->count)) : 0;
}

static int name_wrong_parts(const struct rd_whole *w, const struct part_error *errors, double allowed,
                            struct rd_culprits *c)
{
    double a2 = 0, count = 0, worst = 0;
    for (size_t i = 0; i < w->count_with_copies; i++) {
        a2 += errors[i].a2;
        count += errors[i].count;
    }
    for (size_t i = 0; i < w->count_with_copies; i++)
        worst = fmax(worst, error_of(&errors[i], a2 / count));
    bool has_several_calls = false, has_one_wrong_call = true;
    for (size_t i = 0; i < w->count_with_copies; i++) {
        const struct rd_kept *k = w->parts[i].record;
        has_several_calls |= k->call != w->parts->record->call && k->is_stacked;
        if (!(error_of(&errors[i], a2 / count) > fmin(allowed, worst / 2)))
            continue;
        has_one_wrong_call &= !c->where.rank_count || c->call == k->call;
        c->call = k->call;
        if (rd_coverage_add(&c->where, 0, k->rank, k->step) < 0)
            return -ENOMEM;
    }
    c->has_call = has_several_calls && has_one_wrong_call && c->where.rank_count;
    return 0;
}

int rd_find_culprits(struct rd_diff *d, const struct rd_comparison *j, struct rd_culprits *c, struct rd_error *err)
{
    const struct rd_whole *a = &d->wholes[RD_SIDE_A], *b = &d->wholes[RD_SIDE_B];
    c->side = a->member_count > b->member_count ? RD_SIDE_A : RD_SIDE_B;
    c->is_joined = true;
    c->before = d->findings.last;
    d->findings.last.record = NULL;
    const struct rd_division *division =
        rd_division_of(&d->pairing.calls.divisions, rd_kept_tap(a->batch, a->record), a->record->step);
    for (int side = 0; side < 2 && division && division->is_stacked && j->reason == RD_REASON_SHAPE; side++)
        c->row_counts[side] = division->shares[side].row_count;
    if (!j->is_measured || j->is_rearranged || !rd_whole_has_payload(a) || !rd_whole_has_payload(b))
        return 0;
    const struct rd_whole *w = &d->wholes[c->side];
    struct part_error *errors = calloc(w->count_with_copies, sizeof(*errors));
    int rc = errors ? 0 : rd_fail_memory(err);
    for (uint32_t version = 0; version < w->version_count && rc == 0; version++)
        rc = measure_version(d, w, version, errors, err);
    if (rc == 0 && name_wrong_parts(w, errors, j->allowed, c) < 0)
        rc = rd_fail_memory(err);
    free(errors);
    return rc == -EBADMSG || rc == -ENOENT ? 0 : rc;
}
