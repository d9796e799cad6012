/* Which steps of a rank were dumped again by a later attempt. Readers show such a step from its latest attempt. */
#include <stdlib.h>

#include "format/run.h"

static int by_step(const void *left, const void *right)
{
    const struct rd_step_attempt *a = left, *b = right;
    return (a->step > b->step) - (a->step < b->step);
}

int rd_step_attempt_order(const void *left, const void *right)
{
    const struct rd_step_attempt *a = left, *b = right;
    return a->step != b->step ? by_step(a, b) : (a->attempt > b->attempt) - (a->attempt < b->attempt);
}

static void keep_latest(struct rd_repeats *r)
{
    if (!r->count)
        return;
    qsort(r->latest, r->count, sizeof(*r->latest), rd_step_attempt_order);
    size_t kept = 0;
    for (size_t i = 0; i < r->count; i++)
        if (i + 1 == r->count || r->latest[i + 1].step != r->latest[i].step)
            r->latest[kept++] = r->latest[i];
    r->count = kept;
}

static bool add_step(struct rd_repeats *r, int64_t step, uint32_t attempt)
{
    if (r->count && r->latest[r->count - 1].step == step) { /* Attempts come in order. */
        r->latest[r->count - 1].attempt = attempt;
        return true;
    }
    if (r->count == r->capacity) { /* Memory then follows the number of steps, however many attempts have them. */
        keep_latest(r);
        if (!rd_grow(&r->latest, &r->capacity, 2 * r->count + 1, sizeof(*r->latest)))
            return false;
    }
    r->latest[r->count++] = (struct rd_step_attempt){.step = step, .attempt = attempt};
    return true;
}

static bool add_steps(struct rd_repeats *r, const struct rd_index *index, struct rd_step_range steps)
{
    for (size_t i = 0; i < index->frame_count; i++) {
        struct rd_entry entries = index->frames[i];
        for (struct rd_entry e; rd_get_entry(&entries, &e);) {
            if (e.type != RD_ENTRY_RECORD)
                continue;
            rd_get_number(&e, INT64_MAX); /* Skip the seq. */
            int64_t step = (int64_t)rd_get_number(&e, INT64_MAX);
            if (step >= steps.first && step <= steps.last && !add_step(r, step, index->file.header.attempt))
                return false;
        }
    }
    return true;
}

int rd_repeats_find(struct rd_repeats *r, struct rd_run *run, struct rd_rank *rank, struct rd_step_range steps,
                    struct rd_error *err)
{
    struct rd_step_range so_far = {.first = INT64_MAX, .last = -1};
    struct rd_step_range earlier = so_far; /* The wanted steps that the attempts before this one may have. */
    uint32_t attempt = 0;
    r->count = 0;
    for (struct rd_index_file *file = rank->files; file < rank->files + rank->file_count; file++) {
        const struct rd_summary *summary = &file->summary;
        if (!file->header.version)
            continue;
        if (file->header.attempt != attempt) {
            attempt = file->header.attempt;
            earlier.first = rd_max(so_far.first, steps.first);
            earlier.last = rd_min(so_far.last, steps.last);
        }
        so_far.first = rd_min(so_far.first, summary->first_step);
        so_far.last = rd_max(so_far.last, summary->last_step);
        if (rd_max(summary->first_step, earlier.first) > rd_min(summary->last_step, earlier.last))
            continue;
        struct rd_index index;
        int rc = rd_run_load(run, rank, file, &index, err);
        if (rc > 0) {
            rc = add_steps(r, &index, earlier) ? 0 : rd_fail_memory(err);
            rd_index_free(&index);
        }
        if (rc < 0)
            return rc;
    }
    keep_latest(r);
    return 0;
}

bool rd_repeats_hide(struct rd_repeats *r, int64_t step, uint32_t attempt)
{
    if (r->last_found < r->count && r->latest[r->last_found].step == step)
        return r->latest[r->last_found].attempt > attempt;
    const struct rd_step_attempt key = {.step = step};
    const struct rd_step_attempt *latest = r->count ? bsearch(&key, r->latest, r->count, sizeof(key), by_step) : NULL;
    if (latest)
        r->last_found = (size_t)(latest - r->latest);
    return latest && latest->attempt > attempt;
}
