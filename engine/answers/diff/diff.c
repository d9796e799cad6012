/* Taking two runs through their steps together, a batch at a time.
 *
 * Jobs of one size go rank by rank, which needs little memory however many ranks there are. Others, and those that turn
 * out to divide their tensors or their batch differently, go with all their ranks together. */
#include "answers/diff/diff.h"

#include <stdio.h>
#include <stdlib.h>

static int key_of(struct rd_sweep *sweep, int side, const struct rd_tap_entry *tap)
{
    struct rd_diff *d = (struct rd_diff *)sweep;
    char name[RD_MAX_NAME_BYTES + 1];
    char module[RD_MAX_NAME_BYTES + 1]; /* The name map applies to the module in an operator's name. */
    size_t length = strcspn(tap->name, tap->flags & RD_TAP_OPERATOR ? "/" : "");
    snprintf(module, sizeof(module), "%.*s", (int)length, tap->name);
    struct rd_name_entry *entry = rd_names_apply(side == RD_SIDE_B ? NULL : &d->names, module, name);
    if (entry && side == RD_SIDE_A)
        entry->is_used = true;
    return rd_table_addf(&d->keys, "%s%s %u %u", name, tap->name + length, tap->kind, tap->index);
}

static uint32_t stated_world_size(const struct rd_run *run)
{
    uint32_t size = 0;
    for (const struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++)
        for (size_t i = 0; i < rank->file_count; i++)
            size = rd_max(size, rank->files[i].header.world_size);
    return size;
}

/* The fewest ranks that a side's job can have had. */
static uint64_t job_size(struct rd_diff *d, enum rd_side side)
{
    const struct rd_run *run = rd_diff_reading(d, side)->run;
    return rd_max((uint64_t)d->world_sizes[side], (uint64_t)run->ranks[run->rank_count - 1].number + 1);
}

static bool can_go_by_rank(struct rd_diff *d)
{
    for (int side = RD_SIDE_B; side < d->pairing.sweep.count; side++)
        if (d->world_sizes[side] != d->world_sizes[RD_SIDE_A] && job_size(d, side) != job_size(d, RD_SIDE_A))
            return false;
    return true;
}

static int sweep_rank(struct rd_sweep *s, uint32_t rank, struct rd_error *err)
{
    for (int side = 0; side < s->count; side++) {
        s->batches[side].reading.filter.flags |= RD_FILTER_RANK;
        s->batches[side].reading.filter.rank = rank;
    }
    return rd_sweep_run(s, err);
}

static int sweep_each_rank(struct rd_sweep *s, struct rd_error *err)
{
    const struct rd_run *a = s->batches[RD_SIDE_A].reading.run, *b = s->batches[RD_SIDE_B].reading.run;
    int rc = 0;
    for (size_t i = 0; i < a->rank_count && rc == 0; i++)
        rc = sweep_rank(s, a->ranks[i].number, err);
    for (size_t i = 0; i < b->rank_count && rc == 0; i++)
        if (!rd_rank_numbered(a, b->ranks[i].number))
            rc = sweep_rank(s, b->ranks[i].number, err);
    for (int side = 0; side < s->count; side++)
        s->batches[side].reading.filter.flags &= ~RD_FILTER_RANK;
    return rc;
}

/* A run that never trains has its evaluation compared with the other's training. A probe is no such stand-in. */
static int choose_main_phases(struct rd_diff *d, struct rd_error *err)
{
    for (int side = 0; side < d->pairing.sweep.count; side++) {
        struct rd_batch *b = rd_diff_batch(d, side);
        int phase = rd_run_main_phase(b->reading.run, &b->reading.filter, err);
        if (phase < 0)
            return phase;
        bool wants_training = rd_filter_wants_phase(&b->reading.filter, RD_PHASE_TRAINING);
        d->main_phases[side] = phase == RD_PHASE_PROBE && wants_training ? RD_PHASE_TRAINING : (uint32_t)phase;
    }
    return 0;
}

/* Have the batches take the main phases, or one side phase. Returns whether either run is known to have records of it.
 */
static bool select_phase(struct rd_diff *d, uint32_t side_phase)
{
    bool is_seen = false;
    d->findings.side_phase = side_phase;
    for (int side = 0; side < d->pairing.sweep.count; side++) {
        struct rd_batch *b = rd_diff_batch(d, side);
        uint64_t main = UINT64_C(1) << d->main_phases[side];
        uint64_t shown = side_phase == RD_PHASE_TRAINING ? main : UINT64_C(1) << side_phase & ~main;
        b->hidden_phases = ~shown;
        is_seen |= side != RD_SIDE_NOISE && b->seen_phases & shown;
    }
    return is_seen;
}

/* Each phase has a sweep of its own, so that it shifts no other's calls. The first shows which others there are. */
static int sweep_phases(struct rd_diff *d, int (*sweep)(struct rd_sweep *, struct rd_error *), struct rd_error *err)
{
    int rc = 0;
    uint32_t last = d->pairing.sweep.takes == RD_TAKES_OPERATORS ? RD_PHASE_EVALUATION : RD_PHASE_PROBE;
    for (uint32_t phase = RD_PHASE_TRAINING; phase <= last && rc == 0; phase++)
        if (select_phase(d, phase) || phase == RD_PHASE_TRAINING)
            rc = sweep(&d->pairing.sweep, err);
    select_phase(d, RD_PHASE_TRAINING);
    return rc;
}

static int sweep_ranks(struct rd_diff *d, struct rd_error *err)
{
    struct rd_sweep *s = &d->pairing.sweep;
    for (int side = 0; side < s->count; side++)
        d->world_sizes[side] = stated_world_size(s->batches[side].reading.run);
    d->pairing.calls.ranks_differ = job_size(d, RD_SIDE_A) != job_size(d, RD_SIDE_B);
    bool chosen = s->batches[RD_SIDE_A].reading.filter.flags & RD_FILTER_RANK;
    int rc = RD_START_OVER;
    if (can_go_by_rank(d))
        rc = sweep_phases(d, chosen ? rd_sweep_run : sweep_each_rank, err);
    if (rc != RD_START_OVER)
        return rc;
    for (int side = 0; side < s->count; side++)
        if (s->batches[side].reading.filter.rank >= job_size(d, side))
            s->batches[side].reading.filter.flags &= ~RD_FILTER_RANK;
    rd_findings_clear(&d->findings);
    d->together = true;
    d->pairing.calls.layouts_differ = true;
    s->done = 0;
    d->drift.step = INT64_MAX; /* So it begins again. */
    return sweep_phases(d, rd_sweep_run, err);
}

static bool has_operators(const struct rd_batch *b)
{
    for (size_t i = 0; i < b->reading.catalog.count; i++)
        if (b->reading.catalog.taps[i].flags & RD_TAP_OPERATOR)
            return true;
    return false;
}

static int note_operators(struct rd_sweep *s, struct rd_error *err)
{
    (void)err;
    struct rd_diff *d = (struct rd_diff *)s;
    bool in_both = has_operators(&s->batches[RD_SIDE_A]) && has_operators(&s->batches[RD_SIDE_B]);
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < s->batches[side].count; i++)
            rd_findings_set_aside(&d->findings, in_both ? RD_GROUND_SPLIT_OPERATORS : RD_GROUND_ONE_RUNS_OPERATORS,
                                  side, &s->batches[side].records[i]);
    return 0;
}

static int note_large_step(struct rd_sweep *s, int64_t step, struct rd_error *err)
{
    int rc = 0;
    for (int side = 0; side < 2 && rc == 0; side++) {
        struct rd_batch_reader reader;
        rc = rd_batch_open(&reader, &s->batches[side], step, step, err);
        for (int more = 1; more > 0 && rc == 0;) {
            more = rd_batch_read(s, &reader, RD_MIB, err);
            rc = more < 0 ? more : note_operators(s, err);
        }
        rd_cursor_close(reader.cursor);
        rd_batch_clear(&s->batches[side]);
    }
    return rc;
}

/* The first pass has passed over the operators, but has put their taps in the catalogs. */
static int sweep_operators(struct rd_diff *d, struct rd_error *err)
{
    struct rd_sweep *s = &d->pairing.sweep;
    struct rd_findings *f = &d->findings;
    bool in_a = has_operators(&s->batches[RD_SIDE_A]), in_b = has_operators(&s->batches[RD_SIDE_B]);
    if (!in_a && !in_b)
        return 0;
    bool can_align = in_a && in_b && !d->together && !f->splits_differ && !f->ledger.counts[RD_GROUND_EARLIER_SUM];
    f->other_pairs = f->identical + f->close;
    s->takes = RD_TAKES_OPERATORS;
    s->visit = can_align ? rd_operators_visit : note_operators;
    s->visit_large = can_align ? rd_operators_visit_large : note_large_step;
    s->span = 0;
    bool chosen = s->batches[RD_SIDE_A].reading.filter.flags & RD_FILTER_RANK;
    return sweep_phases(d, chosen || !can_align ? rd_sweep_run : sweep_each_rank, err);
}

static int open_runs(struct rd_diff *d, const char *const paths[RD_SIDE_COUNT], struct rd_error *err)
{
    const struct rd_question *q = &d->question;
    int rc = rd_names_parse(&d->names, q->options.names, err);
    for (int side = 0; side < RD_SIDE_COUNT && (side < RD_SIDE_NOISE || paths[side]) && rc == 0; side++) {
        struct rd_reading *reading = rd_diff_reading(d, side);
        rc = rd_sweep_open(&d->pairing.sweep, paths[side], q->filter, err);
        if (side != RD_SIDE_A && rd_names_differ(&q->options))
            rd_filter_free(&reading->filter);
        if (rc < 0 || side == RD_SIDE_NOISE || rd_diff_is_exact(d))
            continue;
        d->records_precision[side] = rd_producer_hooks_torch(rd_producer_of(reading->run));
        rc = rd_lineage_read(&d->lineages[side], reading->run, err);
    }
    return rc < 0 ? rc : choose_main_phases(d, err);
}

static void find_token(struct rd_diff *d)
{
    const struct rd_difference *first = &d->findings.first;
    const struct rd_comparison *j = &first->comparison;
    if (!first->moment.is_set || !j->is_measured || j->is_rearranged || !j->distance.elements)
        return;
    const struct rd_record *r = &first->records[0]->record;
    if (r->ndim == first->ndim && memcmp(r->shape, first->shape, r->ndim * sizeof(*r->shape)) == 0)
        d->findings.token = rd_token_of(rd_diff_reading(d, RD_SIDE_A), r, j->distance.position);
}

int rd_diff_by_names(struct rd_diff *d, const char *const paths[RD_SIDE_COUNT], const struct rd_question *question)
{
    struct rd_error *err = question->err;
    struct rd_sweep *sweep = &d->pairing.sweep;
    d->question = *question;
    *sweep = (struct rd_sweep){.takes = RD_TAKES_NO_OPERATORS, .key_of = key_of, .progress = question->progress};
    d->pairing.visit = rd_pairs_visit;
    d->pairing.pass_over = rd_pairs_pass_over;
    d->findings = (struct rd_findings){.sweep = sweep, .listener = question->listener};
    rd_pairing_begin(&d->pairing);
    int rc = open_runs(d, paths, err);
    if (rc == 0)
        rc = sweep_ranks(d, err);
    if (rc == 0)
        rc = sweep_operators(d, err);
    if (rc < 0)
        return rc;
    if (rd_sweep_lacks_memory(sweep))
        return rd_fail_memory(err);
    rd_findings_end(&d->findings);
    find_token(d);
    return rd_verdict_of(&d->findings.ledger) == RD_CLEAN ? 0 : rd_shift_find(d, err);
}

void rd_diff_free(struct rd_diff *d)
{
    rd_forget_unpaired_calls(d);
    rd_findings_clear(&d->findings);
    rd_pairing_free(&d->pairing);
    for (int side = 0; side < RD_SIDE_COUNT; side++)
        rd_whole_free(&d->wholes[side]);
    for (int side = 0; side < 2; side++) {
        rd_lineage_free(&d->lineages[side]);
        free(d->slabs.bytes[side]);
    }
    rd_names_free(&d->names);
    rd_table_free(&d->keys);
    rd_table_free(&d->weight_names);
    rd_measure_free(&d->measure);
    free(d->weight_layouts);
    free(d->drift.by_key);
    free((void *)d->unpaired_calls);
}
