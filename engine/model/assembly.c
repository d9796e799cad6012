#include "model/assembly.h"

/* Returns the most calls that a rank has, or -ENOMEM. */
static int64_t gather(struct rd_assembly *a, uint32_t call)
{
    struct rd_batch *b = a->sweep.batches;
    uint32_t first = RD_NONE;
    int64_t calls = 0;
    for (uint32_t i = (uint32_t)b->count; i-- > 0;) {
        calls = rd_max(calls, (int64_t)b->records[i].call + 1);
        if (call == RD_ALL_CALLS || b->records[i].call == call) {
            b->records[i].next = first;
            first = i;
        }
    }
    return rd_whole_gather(&a->whole, b, first, NULL) < 0 ? -ENOMEM : calls;
}

/* Give each member its portion. Returns false unless they have all the portions of their rounds. */
static bool find_portions(struct rd_assembly *a, const struct rd_division *division, int64_t calls, uint32_t call)
{
    const struct rd_share *share = division->shares;
    struct rd_whole *w = &a->whole;
    if (!calls || !share->rounds || calls % share->rounds || (call == RD_ALL_CALLS && calls != share->rounds))
        return false;
    for (struct rd_member *m = w->members; m < w->members + w->member_count; m++) {
        struct rd_kept record = *m->record;
        rd_set_round(&record, share, (uint32_t)calls / share->rounds);
        m->portion = rd_portion_of(&a->divisions, division, RD_SIDE_A, &record);
        if (m->portion == RD_NONE)
            return false;
    }
    for (uint32_t i = 0; i < share->count; i++) {
        bool is_missing =
            call == RD_ALL_CALLS || share->portions[i].round == share->portions[w->members->portion].round;
        for (size_t m = 0; m < w->member_count && is_missing; m++)
            is_missing = w->members[m].portion != i;
        if (is_missing)
            return false;
    }
    return true;
}

/* The first axis that is as long as the model's first input, or else the first of all if it is a multiple; or -1. */
static int axis_of_rows(struct rd_assembly *a, const struct rd_share *share)
{
    const struct rd_batch *inputs = a->divisions.inputs.batches;
    const struct rd_kept *input = &inputs->records[share->portions[a->whole.members->portion].input];
    const struct rd_kept *k = a->whole.members->record;
    const struct rd_shard_place *place = rd_kept_facts(a->whole.batch, k)->place;
    bool has_place = place && place->form == RD_PLACE_SPANS && place->ndim == k->ndim;
    int64_t rows = input->ndim ? *rd_kept_shape(inputs, input) : 0;
    int axis = -1;
    for (int d = 0; d < k->ndim && rows; d++) {
        int64_t size = has_place ? place->axes[d].size : rd_kept_shape(a->whole.batch, k)[d];
        if (size == rows)
            return d;
        axis = d == 0 && size % rows == 0 ? 0 : axis;
    }
    return axis;
}

/* Whether records that were joined as copies, with this result, turned out not to be copies. */
static bool are_no_copies(const struct rd_whole *w, int joined)
{
    return joined == RD_JOIN_MISFIT || (joined == RD_JOINED && w->version_count > 1);
}

int rd_assemble(struct rd_assembly *a, struct rd_run *run, const struct rd_filter *filter, uint32_t call,
                struct rd_error *err)
{
    struct rd_batch *b = &a->sweep.batches[a->sweep.count++];
    b->payload = (struct rd_payload_reader){.run = run, .fd = -ENOENT};
    b->reading = (struct rd_reading){.run = run, .filter = *filter};
    int rc = rd_batch_load(&a->sweep, b, filter->first_step, filter->last_step, UINT64_MAX, err);
    int64_t calls = rc < 0 ? 0 : gather(a, call);
    if (rc < 0 || calls < 0 || !a->whole.member_count)
        return rc < 0 ? rc : calls < 0 ? rd_fail_memory(err) : RD_JOIN_MISSING_SHARD;

    struct rd_arrangement as_one = {.portions = RD_AS_ONE, .members = RD_AS_COPIES};
    const struct rd_tap_entry *tap = rd_kept_tap(b, a->whole.record);
    rc = rd_whole_join(&a->whole, as_one, NULL);
    if (are_no_copies(&a->whole, rc) && rd_kind_of_batch(tap->kind) && !run->status.missing_ranks) {
        int64_t step = a->whole.record->step;
        int read = rd_divisions_read(&a->divisions, &a->sweep, step, step, err);
        if (read < 0)
            return read;
        if (a->divisions.has_stages[RD_SIDE_A] && rd_whole_drop_placeholders(&a->whole))
            rc = rd_whole_join(&a->whole, as_one, NULL);
        const struct rd_division *division = rd_division_of(&a->divisions, tap, step);
        int axis = division && find_portions(a, division, calls, call) ? axis_of_rows(a, division->shares) : -1;
        if (axis >= 0 && are_no_copies(&a->whole, rc))
            rc = rd_whole_join(&a->whole, (struct rd_arrangement){.portions = axis, .members = RD_AS_COPIES}, NULL);
    }
    return rc < 0 || rd_sweep_lacks_memory(&a->sweep) ? rd_fail_memory(err) : rc;
}

void rd_assembly_free(struct rd_assembly *a)
{
    struct rd_batch *b = a->sweep.batches;
    rd_whole_free(&a->whole);
    rd_divisions_free(&a->divisions);
    if (a->sweep.count)
        rd_batch_free(b);
    rd_fact_table_free(&b->reading.facts);
    rd_catalog_free(&b->reading.catalog);
}
