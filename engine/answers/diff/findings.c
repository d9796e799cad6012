#include "answers/diff/findings.h"

#include <stdlib.h>

void rd_culprits_free(struct rd_culprits *culprits)
{
    rd_coverage_free(&culprits->where);
    free(culprits->before.record);
    *culprits = (struct rd_culprits){};
}

static void clear_difference(struct rd_difference *difference)
{
    free(difference->records[0]);
    free(difference->records[1]);
    rd_culprits_free(&difference->culprits);
    *difference = (struct rd_difference){};
}

static int keep(const struct rd_findings *f, struct rd_difference *kept, const struct rd_whole *a,
                const struct rd_whole *b, const struct rd_comparison *j)
{
    clear_difference(kept);
    kept->records[0] = rd_copy_of_kept(a->batch, a->record);
    kept->records[1] = rd_copy_of_kept(b->batch, b->record);
    kept->moment = rd_moment_of(a->record);
    kept->moment.goes_by_time = f->goes_by_time;
    kept->comparison = *j;
    kept->ndim = a->ndim;
    memcpy(kept->shape, a->shape, sizeof(kept->shape));
    return kept->records[0] && kept->records[1] ? 0 : -ENOMEM;
}

static bool is_only_scaled(const struct rd_comparison *j)
{
    return j->has_factor && j->after_factor <= j->allowed;
}

/* Whether a pair is a weight's gradient, in the step in which the runs first differ by a factor in such a gradient. */
static bool may_have_spread(const struct rd_findings *f, const struct rd_whole *a)
{
    const struct rd_difference *first = &f->first;
    return first->moment.is_set && first->moment.step == a->record->step && is_only_scaled(&first->comparison) &&
           first->records[0]->record.kind == RD_KIND_PARAM_GRAD &&
           rd_kept_tap(a->batch, a->record)->kind == RD_KIND_PARAM_GRAD;
}

static bool has_first_factor(const struct rd_findings *f, const struct rd_comparison *j)
{
    return is_only_scaled(j) && fabs(j->factor / f->first.comparison.factor - 1) <= j->allowed;
}

static bool is_odder(const struct rd_findings *f, const struct rd_whole *a, const struct rd_comparison *j)
{
    const struct rd_difference *odd = &f->spread.odd;
    return may_have_spread(f, a) && !has_first_factor(f, j) &&
           (!odd->moment.is_set || (is_only_scaled(&odd->comparison) && !is_only_scaled(j)));
}

bool rd_findings_want_culprits(const struct rd_findings *f, const struct rd_whole *a, const struct rd_comparison *j)
{
    return j->outcome == RD_DIFFERENT && (rd_precedes(a->record, &f->first.moment) || is_odder(f, a, j));
}

/* Runs that go rank by rank bring the first difference's pair once for each rank on which it differs. */
static int keep_difference(struct rd_findings *f, const struct rd_whole *a, const struct rd_whole *b,
                           const struct rd_comparison *j, struct rd_culprits *given)
{
    const struct rd_kept *k = a->record;
    struct rd_culprits *known = &f->first.culprits, own = {.side = RD_SIDE_B, .key = k->key, .place = k->place};
    if (!given && f->first.moment.is_set && k->step == f->first.moment.step && !known->is_joined &&
        k->key == known->key && k->place == known->place && k->rank != f->first.records[0]->record.rank)
        return rd_coverage_add(&known->where, 0, k->rank, k->step);
    bool is_first = rd_precedes(k, &f->first.moment), is_wanted = rd_findings_want_culprits(f, a, j);
    if (is_first) {
        clear_difference(&f->spread.odd);
        f->spread = (struct rd_spread){.alike = 1};
    } else if (may_have_spread(f, a)) {
        ++*(has_first_factor(f, j) ? &f->spread.alike : &f->spread.unlike);
    }
    if (!is_wanted)
        return 0;
    struct rd_difference *kept = is_first ? &f->first : &f->spread.odd;
    int rc = keep(f, kept, a, b, j);
    kept->culprits = given ? *given : own;
    if (given)
        *given = (struct rd_culprits){};
    return rc < 0 || given ? rc : rd_coverage_add(&kept->culprits.where, 0, k->rank, k->step);
}

/* Keep a pair that is not identical, if it is among the first or the worst. */
static int rank_pair(struct rd_findings *f, const struct rd_whole *a, const struct rd_whole *b,
                     const struct rd_comparison *j)
{
    const struct rd_kept *k = a->record;
    bool differs = j->outcome == RD_DIFFERENT;
    struct rd_difference *firsts[] = {
        &f->first_inexact,
        differs && rd_kept_tap(a->batch, k)->kind == RD_KIND_RATE ? &f->first_rate : NULL,
        differs && rd_kept_tap(a->batch, k)->kind == RD_KIND_CLIP ? &f->first_clip : NULL,
        j->ground == RD_GROUND_NOISE ? &f->first_noisy : NULL,
    };
    for (size_t i = 0; i < rd_countof(firsts); i++)
        if (firsts[i] && rd_precedes(k, &firsts[i]->moment) && keep(f, firsts[i], a, b, j) < 0)
            return -ENOMEM;
    size_t place = RD_WORST;
    while (place && j->error > f->worst[place - 1].comparison.error)
        place--;
    if (place == RD_WORST)
        return 0;
    clear_difference(&f->worst[RD_WORST - 1]);
    memmove(f->worst + place + 1, f->worst + place, (RD_WORST - 1 - place) * sizeof(*f->worst));
    f->worst[place] = (struct rd_difference){};
    return keep(f, &f->worst[place], a, b, j);
}

void rd_findings_set_aside(struct rd_findings *f, enum rd_ground ground, enum rd_side side, const struct rd_kept *k)
{
    rd_set_aside_kept(&f->ledger, ground, &f->sweep->batches[side], k);
}

static int add_factor(struct rd_findings *f, const struct rd_kept *k, double factor, double noise)
{
    struct rd_factors *factors = &f->factors;
    if (f->first.moment.is_set && f->first.moment.step < k->step)
        return 0;
    if (!f->first.moment.is_set && factors->batch_step != f->sweep->first_step)
        rd_table_free(&factors->steps);
    factors->batch_step = f->sweep->first_step;
    size_t known = factors->steps.count;
    if (!rd_grow(&factors->list, &factors->capacity, known + 1, sizeof(*factors->list)))
        return -ENOMEM;
    int number = rd_table_add_key(&factors->steps, &k->step, sizeof(k->step));
    if (number < 0)
        return number;
    if ((size_t)number == known)
        factors->list[number] = (struct rd_common_factor){};
    rd_common_factor_add(&factors->list[number], factor, noise);
    return 0;
}

static void tell_listener(struct rd_findings *f, const struct rd_kept *k, double error, bool differs)
{
    if (f->listener && f->side_phase == RD_PHASE_TRAINING)
        f->listener->on_pair(f->listener, rd_kept_tap(f->sweep->batches, k), k->step, error, differs);
}

int rd_findings_identical(struct rd_findings *f, const struct rd_kept *k)
{
    uint32_t kind = rd_kept_tap(f->sweep->batches, k)->kind;
    f->identical++;
    f->compared_gradients |= rd_kind_of_sum(kind);
    if (kind == RD_KIND_PARAM_GRAD && k->stats.l2 > 0 && add_factor(f, k, 1, 0) < 0)
        return -ENOMEM;
    tell_listener(f, k, 0, false);
    return rd_coverage_add(&f->covered, k->tap, k->rank, k->step);
}

static int cover_ranks(struct rd_coverage *covered, const struct rd_kept *k, const struct rd_whole *w)
{
    int rc = rd_coverage_add(covered, k->tap, w->record->rank, k->step);
    for (size_t i = 1; i < w->member_count && rc == 0; i++)
        rc = rd_coverage_add(covered, k->tap, w->members[i].record->rank, k->step);
    return rc;
}

static void settle_unplaced(struct rd_findings *f, enum rd_ground ground)
{
    if (!f->ledger.counts[ground])
        f->ledger.firsts[ground] = f->unplaced.first;
    else
        free(f->unplaced.first);
    f->ledger.counts[ground] += f->unplaced.count;
    f->unplaced = (struct rd_unplaced){};
}

/* A pair whose parts lie in an unknown order waits for a later one of its step, whose values depend on it. Chunks
 * were not even seen to have the same values, so they wait for the model's output or a gradient. */
static void follow_unplaced(struct rd_findings *f, const struct rd_whole *a, const struct rd_comparison *j)
{
    const struct rd_tap_entry *tap = rd_kept_tap(a->batch, a->record);
    bool is_computed = (rd_kind_of_batch(tap->kind) && tap->kind != RD_KIND_INPUT) || tap->kind == RD_KIND_PARAM_GRAD;
    bool is_result = tap->flags & RD_TAP_MODEL || rd_kind_gradient(tap->kind);
    if (f->unplaced.first && f->unplaced.first->record.step != a->record->step)
        settle_unplaced(f, RD_GROUND_UNKNOWN_PLACE);
    f->unplaced.has_chunks |= j->may_be_chunks;
    if (j->ground == RD_GROUND_UNPLACED && f->unplaced.count++ == 0)
        f->unplaced.first = rd_copy_of_kept(a->batch, a->record);
    else if (f->unplaced.count && is_computed && j->outcome != RD_UNCOMPARED && (is_result || !f->unplaced.has_chunks))
        settle_unplaced(f, RD_GROUND_UNPLACED);
}

int rd_findings_add(struct rd_findings *f, const struct rd_whole *a, const struct rd_whole *b,
                    const struct rd_comparison *j, struct rd_culprits *culprits)
{
    const struct rd_kept *k = a->record;
    uint32_t kind = rd_kept_tap(a->batch, k)->kind;
    if (f->side_phase == RD_PHASE_PROBE && j->outcome != RD_IDENTICAL) { /* It may have read uninitialised memory. */
        rd_findings_set_aside(f, RD_GROUND_PROBE, RD_SIDE_A, k);
        return 0;
    }
    tell_listener(f, k, j->error, j->outcome == RD_DIFFERENT);
    follow_unplaced(f, a, j);
    if (j->ground && j->ground != RD_GROUND_UNPLACED)
        rd_findings_set_aside(f, j->ground, RD_SIDE_A, k);
    if (j->outcome == RD_UNCOMPARED && j->ground != RD_GROUND_NOISE)
        return 0;
    bool is_same = j->outcome == RD_IDENTICAL;
    f->identical += is_same;
    f->close += j->outcome == RD_CLOSE;
    f->ledger.faults += j->outcome == RD_DIFFERENT;
    f->coarsest = rd_coarser(f->coarsest, j->precision);
    f->compared_gradients |= rd_kind_of_sum(kind);
    if (kind == RD_KIND_PARAM_GRAD && (j->has_factor || is_same) && (!a->has_stats || a->stats.l2 != 0) &&
        add_factor(f, k, is_same ? 1 : j->factor, is_same ? 0 : j->after_factor) < 0)
        return -ENOMEM;
    if (j->outcome == RD_DIFFERENT && kind != RD_KIND_CLIP && keep_difference(f, a, b, j, culprits) < 0)
        return -ENOMEM;
    if (j->outcome != RD_IDENTICAL && rank_pair(f, a, b, j) < 0)
        return -ENOMEM;
    return cover_ranks(&f->covered, k, a) < 0 ? -ENOMEM : cover_ranks(&f->covered, k, b);
}

int rd_findings_unmatched(struct rd_findings *f, enum rd_side side, const struct rd_kept *k)
{
    if (f->side_phase != RD_PHASE_TRAINING) {
        rd_findings_set_aside(f, RD_GROUND_ONE_RUNS_PHASE, side, k);
        return 0;
    }
    if (!rd_grow(&f->unmatched[side], &f->unmatched_capacity[side], k->tap + 1, sizeof(struct rd_unmatched)))
        return -ENOMEM;
    struct rd_unmatched *u = &f->unmatched[side][k->tap];
    if (!u->count || k->step < u->first_step)
        u->first_step = k->step;
    u->last_step = rd_max(u->last_step, k->step);
    u->count++;
    f->unmatched_counts[side]++;
    const struct rd_run *other = f->sweep->batches[side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A].reading.run;
    if (!rd_rank_numbered(other, k->rank) && rd_coverage_add(&f->absent[side], k->tap, k->rank, k->step) < 0)
        return -ENOMEM;
    return rd_coverage_add(&f->unpaired[side], k->tap, k->rank, k->step);
}

/* A program may dump a rate after the update that used it. */
static void put_rate_before_its_update(struct rd_findings *f)
{
    if (!f->first_rate.moment.is_set || f->first_rate.moment.step != f->first.moment.step)
        return;
    uint32_t kind = f->first.records[0]->record.kind;
    if (kind != RD_KIND_PARAM && kind != RD_KIND_OPTIMIZER_STATE && !rd_kind_of_update(kind))
        return;
    if (f->first_inexact.moment.step == f->first.moment.step &&
        f->first_inexact.moment.ordinal == f->first.moment.ordinal)
        clear_difference(&f->first_inexact);
    clear_difference(&f->first);
    f->first = f->first_rate;
    f->first_rate = (struct rd_difference){};
}

static void put_odd_gradient_first(struct rd_findings *f)
{
    struct rd_spread *spread = &f->spread;
    if (!spread->odd.moment.is_set || spread->alike <= spread->unlike)
        return;
    spread->factor = f->first.comparison.factor;
    clear_difference(&f->first);
    f->first = spread->odd;
    spread->odd = (struct rd_difference){};
}

/* Any wrong gradient changes the clipping. That is the first sign only where it has made the gradients agree. */
static void put_clip_first_if_alone(struct rd_findings *f)
{
    const struct rd_moment *clip = &f->first_clip.moment;
    if (!clip->is_set || (f->first.moment.is_set && f->first.moment.step <= clip->step))
        return;
    clear_difference(&f->first);
    f->spread.factor = 0;
    f->first = f->first_clip;
    f->first_clip = (struct rd_difference){};
}

void rd_findings_end(struct rd_findings *f)
{
    struct rd_ledger *ledger = &f->ledger;
    put_rate_before_its_update(f);
    put_odd_gradient_first(f);
    put_clip_first_if_alone(f);
    settle_unplaced(f, RD_GROUND_UNKNOWN_PLACE);
    if (f->shapes_show_layouts) { /* Then it is B's way to transpose, and the square ones agree too. */
        f->close += ledger->counts[RD_GROUND_SQUARE_TRANSPOSE];
        ledger->counts[RD_GROUND_LAYOUT] += ledger->counts[RD_GROUND_SQUARE_TRANSPOSE];
        ledger->counts[RD_GROUND_SQUARE_TRANSPOSE] = 0;
    }
    ledger->passed = f->identical + f->close;
    ledger->counts[RD_GROUND_UNMATCHED] = f->unmatched_counts[RD_SIDE_A] + f->unmatched_counts[RD_SIDE_B];
    if (!f->other_pairs && !f->close)
        ledger->counts[RD_GROUND_UNVOUCHED] += ledger->counts[RD_GROUND_UNJUDGED_OPERATOR];
    if (!f->compared_gradients)
        ledger->counts[RD_GROUND_UNVOUCHED] += ledger->counts[RD_GROUND_SCALAR_OF_PART];
    for (int side = 0; side < 2; side++)
        ledger->lacks_records |= !f->sweep->batches[side].reading.run->status.complete;
}

double rd_findings_factor(const struct rd_findings *f)
{
    int number = f->first.moment.is_set ? rd_table_find_key(&f->factors.steps, &f->first.moment.step) : -ENOENT;
    return number < 0 ? NAN : rd_common_factor_of(&f->factors.list[number]);
}

void rd_findings_clear(struct rd_findings *f)
{
    struct rd_difference *firsts[] = {&f->first,      &f->first_inexact, &f->first_rate,
                                      &f->first_clip, &f->first_noisy,   &f->spread.odd};
    for (size_t i = 0; i < rd_countof(firsts); i++)
        clear_difference(firsts[i]);
    for (int i = 0; i < RD_WORST; i++)
        clear_difference(&f->worst[i]);
    for (int side = 0; side < 2; side++) {
        free(f->parting.calls[side]);
        free(f->unmatched[side]);
        rd_coverage_free(&f->unpaired[side]);
        rd_coverage_free(&f->absent[side]);
    }
    rd_coverage_free(&f->covered);
    rd_table_free(&f->factors.steps);
    free(f->factors.list);
    free(f->last.record);
    free(f->unplaced.first);
    rd_ledger_free(&f->ledger);
    *f = (struct rd_findings){.sweep = f->sweep, .listener = f->listener};
}
