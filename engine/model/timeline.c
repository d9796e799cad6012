#include "model/timeline.h"

#include <stdlib.h>

#define BUDGET_BYTES (32 * RD_MIB) /* Arrays and sorting may take twice that. */
#define MOST_SPAN (INT64_MAX / 4)

/* What is read at one time: the tensors whose number leaves the remainder `slice` in these steps. */
struct window {
    struct rd_timeline *timeline;
    struct rd_step_range steps;
    uint32_t slice, slice_count;
    uint64_t wanted_bytes;
    uint64_t without_numbers;
    bool may_stop; /* At the budget. Otherwise it keeps nothing more there, and goes on counting. */
    bool is_over_budget;
    bool has_divisions;
    const struct rd_index_header *attempt; /* Of the last record. */
    struct rd_unclipper unclipper;
};

int rd_timeline_open(struct rd_timeline *t, const char *path, const struct rd_filter *filter, struct rd_error *err)
{
    *t = (struct rd_timeline){.budget_bytes = BUDGET_BYTES, .span = 1};
    return rd_sweep_open(&t->sweep, path, filter, err);
}

void rd_timeline_close(struct rd_timeline *t)
{
    rd_divisions_free(&t->divisions);
    rd_sweep_free(&t->sweep);
    rd_table_free(&t->tensors);
    rd_table_free(&t->step_numbers);
    free(t->tensors_of_taps);
    free(t->pieces);
    free(t->bins);
    free(t->steps);
    *t = (struct rd_timeline){};
}

/* Reading a window */

static int tensor_of(struct rd_timeline *t, uint32_t tap)
{
    for (; t->tap_count <= tap; t->tap_count++) {
        const struct rd_tap_entry *entry = &rd_timeline_reading(t)->catalog.taps[t->tap_count];
        int number = rd_table_addf(&t->tensors, "%u %u %s" RD_NOT_TEXT "%s", entry->kind, entry->index, entry->model,
                                   entry->name);
        if (number < 0 || !rd_grow(&t->tensors_of_taps, &t->tap_capacity, t->tap_count + 1, sizeof(uint32_t)))
            return -ENOMEM;
        t->tensors_of_taps[t->tap_count] = (uint32_t)number;
    }
    return (int)t->tensors_of_taps[tap];
}

static int count_in_step(struct rd_timeline *t, const struct rd_record *r)
{
    int number = rd_table_add_key(&t->step_numbers, &r->step, sizeof(r->step));
    if (number < 0 || !rd_grow(&t->steps, &t->step_capacity, t->step_numbers.count, sizeof(*t->steps)))
        return -ENOMEM;
    struct rd_step_facts *step = &t->steps[number];
    step->ranks += !step->ranks || step->last_rank != r->rank;
    step->last_rank = r->rank;
    step->step = r->step;
    step->time_ns = rd_max(step->time_ns, r->time_ns);
    return 0;
}

static const struct rd_index_header *attempt_of(struct window *w, const struct rd_cursor *cursor)
{
    const struct rd_record *r = &cursor->record;
    if (w->attempt && w->attempt->rank == r->rank && w->attempt->attempt == r->attempt)
        return w->attempt;
    const struct rd_rank *rank = cursor->payload.rank;
    const struct rd_index_file *file = &rank->files[rank->file_count - 1];
    while (file > rank->files && (!file->header.version || file->header.attempt != r->attempt))
        file--;
    w->attempt = &file->header;
    return w->attempt;
}

/* Rows and samples of updates are for the answers, so they must be asked for. A clip may have been read only for a
 * norm. */
static bool is_wanted(const struct rd_filter *filter, const struct rd_record *r)
{
    if (r->flags & RD_TENSOR_RECOMPUTED)
        return false;
    if (r->kind == RD_KIND_CLIP && filter->kinds)
        return filter->kinds & (1U << RD_KIND_CLIP);
    return (r->kind != RD_KIND_UPDATE && r->kind != RD_KIND_ROWS) || filter->kinds;
}

static int take_record(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct window *w = arg;
    struct rd_timeline *t = w->timeline;
    struct rd_reading *reading = rd_timeline_reading(t);
    const struct rd_record *r = &cursor->record;
    bool has_numbers = r->stats && r->stats->numeric;
    if (r->kind == RD_KIND_CLIP && has_numbers)
        rd_unclipper_add_clip(&w->unclipper, r);
    if (!is_wanted(&reading->filter, r))
        return 0;
    if (!has_numbers) {
        w->without_numbers++;
        return 0;
    }
    int tensor = tensor_of(t, tap);
    if (tensor < 0 || count_in_step(t, r) < 0)
        return -ENOMEM;
    const struct rd_facts *facts = rd_record_facts(reading, r);
    bool is_norm = r->kind == RD_KIND_GRAD_NORM;
    struct rd_unclipped norm = {};
    if (is_norm) /* In every slice, since one optimizer's norm bears on the next. */
        norm = rd_unclipper_add_norm(&w->unclipper, r, facts, (size_t)tensor);
    if ((uint32_t)tensor % w->slice_count != w->slice)
        return 0;
    uint32_t bins = r->histogram ? r->histogram->end - r->histogram->first : 0;
    size_t pieces = is_norm ? 2 : 1;
    w->wanted_bytes += pieces * sizeof(*t->pieces) + bins * sizeof(*t->bins);
    w->is_over_budget = w->slice_count == 1 && w->wanted_bytes > t->budget_bytes;
    if (w->is_over_budget)
        return w->may_stop;
    if (!rd_grow(&t->pieces, &t->piece_capacity, t->piece_count + pieces, sizeof(*t->pieces)) ||
        !rd_grow(&t->bins, &t->bin_capacity, t->bin_count + bins, sizeof(*t->bins)))
        return -ENOMEM;
    struct rd_piece *piece = &t->pieces[t->piece_count++];
    rd_piece_of(piece, r, facts, attempt_of(w, cursor));
    piece->tap = tap;
    piece->series = 2 * ((uint32_t)tensor * RD_PHASE_END + r->phase);
    piece->bins_at = t->bin_count;
    for (uint32_t i = 0; i < bins; i++)
        t->bins[t->bin_count++] = r->histogram->counts[r->histogram->first + i];
    if (is_norm) {
        struct rd_piece *unclipped = &t->pieces[t->piece_count++];
        *unclipped = *piece;
        unclipped->series++;
        rd_piece_unclip(unclipped, norm);
    }
    return 0;
}

static int load(struct window *w)
{
    struct rd_timeline *t = w->timeline;
    for (size_t i = 0; i < t->step_numbers.count; i++)
        t->steps[i] = (struct rd_step_facts){};
    rd_table_free(&t->step_numbers);
    t->piece_count = t->bin_count = 0;
    w->wanted_bytes = w->without_numbers = 0;
    w->is_over_budget = false;
    w->unclipper = (struct rd_unclipper){};
    struct rd_filter filter = rd_timeline_reading(t)->filter;
    if (filter.kinds & (1U << RD_KIND_GRAD_NORM))
        filter.kinds |= 1U << RD_KIND_CLIP;
    filter.flags |= RD_FILTER_STEPS;
    filter.first_step = w->steps.first;
    filter.last_step = w->steps.last;
    return rd_reading_walk(rd_timeline_reading(t), &filter, take_record, w);
}

/* Combining it */

static int by_step_and_series(const void *left, const void *right)
{
    const struct rd_piece *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    if (a->series != b->series)
        return a->series < b->series ? -1 : 1;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (a->attempt != b->attempt)
        return a->attempt < b->attempt ? -1 : 1;
    return (a->seq > b->seq) - (a->seq < b->seq);
}

/* Ranks whose first call of the model had the same inputs work on the same rows. What the program dumps itself need not
 * depend on the rows. */
static int find_portions(struct window *w, const struct rd_tap_entry *tap, struct rd_piece *pieces, size_t count)
{
    struct rd_timeline *t = w->timeline;
    if (!rd_kind_of_batch(tap->kind) || tap->kind == RD_KIND_TENSOR || pieces[0].rank == pieces[count - 1].rank)
        return 0;
    if (!w->has_divisions) {
        int rc =
            rd_divisions_read(&t->divisions, &t->sweep, w->steps.first, w->steps.last, rd_timeline_reading(t)->err);
        if (rc < 0)
            return rc;
        w->has_divisions = true;
    }
    const struct rd_division *division = rd_division_of(&t->divisions, tap, pieces->step);
    for (struct rd_piece *p = pieces; division && p < pieces + count; p++)
        p->portion = rd_portion_of(&t->divisions, division, RD_SIDE_A, &(struct rd_kept){.rank = p->rank});
    return 0;
}

static int visit_tensor(struct window *w, struct rd_piece *pieces, size_t count,
                        const struct rd_timeline_visitor *visitor)
{
    const struct rd_reading *reading = rd_timeline_reading(w->timeline);
    const struct rd_tap_entry *tap = &reading->catalog.taps[pieces->tap];
    int rc = find_portions(w, tap, pieces, count);
    if (rc < 0)
        return rc;
    struct rd_combined combined;
    rd_combine(&combined, tap->kind, pieces, count, w->timeline->bins);
    if (reading->filter.flags & RD_FILTER_RANK || reading->filter.rank_count) /* Those ranks' part is what is meant. */
        combined.lacks_shard = false;
    return visitor->tensor(visitor->arg, tap, pieces->phase, &combined);
}

static int end_step(const struct rd_timeline *t, int64_t step, const struct rd_timeline_visitor *visitor)
{
    int number = rd_table_find_key(&t->step_numbers, &step);
    return number < 0 ? 0 : visitor->step_ends(visitor->arg, &t->steps[number]);
}

static int visit_window(struct window *w, const struct rd_timeline_visitor *visitor)
{
    struct rd_timeline *t = w->timeline;
    if (!t->piece_count)
        return 0;
    qsort(t->pieces, t->piece_count, sizeof(*t->pieces), by_step_and_series);
    const struct rd_piece *end = t->pieces + t->piece_count;
    int rc = 0;
    for (struct rd_piece *first = t->pieces, *next = first; first < end && rc == 0; first = next) {
        int64_t step = first->step;
        while (next < end && next->step == step && next->series == first->series)
            next++;
        rc = visit_tensor(w, first, (size_t)(next - first), visitor);
        if (rc == 0 && w->slice_count == 1 && (next == end || next->step != step))
            rc = end_step(t, step, visitor);
    }
    return rc;
}

static int read_in_slices(struct window *w, const struct rd_timeline_visitor *visitor)
{
    struct rd_timeline *t = w->timeline;
    w->slice_count = (uint32_t)rd_max(rd_min(w->wanted_bytes / t->budget_bytes + 1, t->tensors.count), 2U);
    int rc = 0;
    for (w->slice = 0; w->slice < w->slice_count && rc == 0; w->slice++) {
        rc = load(w);
        if (rc == 0)
            rc = visit_window(w, visitor);
    }
    return rc ? rc : end_step(t, w->steps.first, visitor);
}

struct rd_step_range rd_timeline_steps(struct rd_timeline *t)
{
    const struct rd_reading *reading = rd_timeline_reading(t);
    return (struct rd_step_range){.first = rd_max(reading->filter.first_step, reading->run->status.first_step),
                                  .last = rd_min(reading->filter.last_step, reading->run->status.last_step)};
}

int rd_timeline_read(struct rd_timeline *t, struct rd_step_range steps, const struct rd_timeline_visitor *visitor)
{
    struct rd_step_range known = rd_timeline_steps(t);
    int64_t first = rd_max(steps.first, known.first);
    int64_t last = rd_min(steps.last, known.last);
    while (first <= last) {
        int64_t span = rd_min(t->span - 1, last - first) + 1;
        struct window w = {.timeline = t,
                           .steps = {.first = first, .last = first + (span - 1)},
                           .slice_count = 1,
                           .may_stop = span > 1};
        int rc = load(&w);
        if (rc == 0 && w.is_over_budget && span > 1) {
            t->span = (span + 1) / 2;
            continue;
        }
        if (rc == 0)
            rc = w.is_over_budget ? read_in_slices(&w, visitor) : visit_window(&w, visitor);
        t->without_numbers += w.without_numbers;
        if (rc || w.steps.last == last)
            return rc;
        if (w.slice_count == 1 && w.wanted_bytes < t->budget_bytes / 3)
            t->span = rd_min(2 * t->span, MOST_SPAN);
        first += span;
    }
    return 0;
}
