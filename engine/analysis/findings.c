/* The results of a diff: the first and the worst differences, what had no match, and what was passed over. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/diff.h"

static const char *const note_names[RD_NOTE_END] = {
    [RD_NOTE_RESHAPED] = "dimensions_of_1",
    [RD_NOTE_BY_STATISTICS] = "statistics_only",
    [RD_NOTE_EARLIER_SUM] = "earlier_sums",
    [RD_NOTE_RECOMPUTED] = "recomputed",
    [RD_NOTE_CANCELLED] = "cancelled_biases",
    [RD_NOTE_INSERTED_OPERATOR] = "inserted_operators",
    [RD_NOTE_UNJUDGED_OPERATOR] = "unjudged_operators",
    [RD_NOTE_UNUSED_OUTPUT] = "unused_outputs",
    [RD_NOTE_ONE_RUNS_OPERATORS] = "operators_of_one_run",
    [RD_NOTE_SPLIT_OPERATORS] = "operators_of_other_splits",
    [RD_NOTE_BEFORE_FINAL] = "sums_before_final",
    [RD_NOTE_ONE_RUNS_FINAL] = "finals_of_one_run",
    [RD_NOTE_ONE_RUNS_KIND] = "kinds_of_one_run",
    [RD_NOTE_ONE_RUNS_PHASE] = "phases_of_one_run",
    [RD_NOTE_PROBE] = "probes",
    [RD_NOTE_PART] = "scalars_of_parts",
};

static json_t *describe(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                        const struct rd_comparison *j)
{
    json_t *record = rd_kept_object(a->batch, a->parts->record);
    json_t *difference =
        j->measured ? rd_measure_object(&d->measure, a) : json_pack("{so}", "relative_l2", rd_json_real(j->error));
    json_object_update_new(difference, json_pack("{ss? so}", "reason", j->reason, "allowed", rd_json_real(j->allowed)));
    if (j->statistic)
        json_object_set_new(difference, "statistic", json_string(j->statistic));
    json_object_set_new(record, "difference", difference);
    json_object_set_new(record, "other", rd_kept_object(b->batch, b->parts->record));
    return record;
}

static void replace(struct rd_finding *f, struct rd_finding by)
{
    json_decref(f->record);
    *f = by;
    json_incref(f->record);
}

static void add_uncompared(struct rd_findings *f, const struct rd_batch *batch, const struct rd_kept *k,
                           const char *reason)
{
    if (!f->uncompared)
        f->uncompared = json_object();
    json_t *count = json_object_get(json_object_get(f->uncompared, reason), "count");
    if (count)
        json_integer_set(count, json_integer_value(count) + 1);
    else
        json_object_set_new(f->uncompared, reason,
                            json_pack("{ss si so}", "reason", reason, "count", 1, "first", rd_kept_object(batch, k)));
}

void rd_findings_uncompared(struct rd_diff *d, enum rd_side side, const struct rd_kept *k, const char *reason)
{
    d->findings.counts[RD_UNCOMPARED]++;
    add_uncompared(&d->findings, &d->sweep.batches[side], k, reason);
}

void rd_findings_note(struct rd_diff *d, enum rd_note note, enum rd_side side, const struct rd_kept *k)
{
    struct rd_noted *noted = &d->findings.notes[note];
    if (noted->count++ == 0)
        noted->first = rd_kept_object(&d->sweep.batches[side], k);
}

/* Keep a pair that is not identical, if it is among the first or the worst. */
static void rank_pair(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                      const struct rd_comparison *j)
{
    struct rd_findings *f = &d->findings;
    const struct rd_kept *k = a->parts->record;
    bool first = j->outcome == RD_DIFFERENT && rd_precedes(k, &f->first);
    bool inexact = rd_precedes(k, &f->first_inexact);
    bool is_rate = rd_kept_tap(a->batch, k)->kind == RD_KIND_RATE;
    bool first_rate = is_rate && j->outcome == RD_DIFFERENT && rd_precedes(k, &f->first_rate);
    int place = RD_WORST;
    while (place && j->error > f->worst[place - 1].error)
        place--;
    if (!first && !first_rate && !inexact && place == RD_WORST)
        return;
    struct rd_finding found = rd_finding_at(k);
    found.record = describe(d, a, b, j);
    found.error = j->error;
    if (first)
        replace(&f->first, found);
    if (first_rate)
        replace(&f->first_rate, found);
    if (inexact)
        replace(&f->first_inexact, found);
    if (place < RD_WORST) {
        json_decref(f->worst[RD_WORST - 1].record);
        memmove(f->worst + place + 1, f->worst + place, (size_t)(RD_WORST - 1 - place) * sizeof(found));
        f->worst[place] = found;
    } else {
        json_decref(found.record);
    }
}

static void count_pair(struct rd_diff *d, const struct rd_kept *k, enum rd_outcome outcome, double error)
{
    d->findings.counts[outcome]++;
    const struct rd_tap_entry *tap = rd_kept_tap(&d->sweep.batches[RD_SIDE_A], k);
    d->findings.compared_gradients |= rd_kind_of_sum(tap->kind) && outcome != RD_UNCOMPARED;
    if (d->listener && d->side_phase == RD_PHASE_TRAINING)
        d->listener->on_pair(d->listener, tap, k->step, error, outcome == RD_DIFFERENT);
}

int rd_findings_identical(struct rd_diff *d, const struct rd_kept *k)
{
    count_pair(d, k, RD_IDENTICAL, 0);
    return rd_coverage_add(&d->findings.covered, k->tap, k->rank, k->step);
}

static int cover_ranks(struct rd_coverage *covered, const struct rd_kept *k, const struct rd_whole *w)
{
    int rc = 0;
    for (size_t i = 0; i < w->gathered && rc == 0; i++)
        rc = rd_coverage_add(covered, k->tap, w->parts[i].record->rank, k->step);
    return rc;
}

int rd_findings_add(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                    const struct rd_comparison *j)
{
    struct rd_findings *f = &d->findings;
    const struct rd_kept *k = a->parts->record;
    if (d->side_phase == RD_PHASE_PROBE && j->outcome != RD_IDENTICAL) { /* It may have read uninitialised memory. */
        rd_findings_note(d, RD_NOTE_PROBE, RD_SIDE_A, k);
        return 0;
    }
    count_pair(d, k, j->outcome, j->error);
    if (j->outcome == RD_UNCOMPARED) {
        add_uncompared(f, a->batch, k, j->reason);
        return 0;
    }
    if (j->reshaped)
        rd_findings_note(d, RD_NOTE_RESHAPED, RD_SIDE_A, k);
    if (j->by_statistics)
        rd_findings_note(d, RD_NOTE_BY_STATISTICS, RD_SIDE_A, k);
    if (j->outcome != RD_IDENTICAL)
        rank_pair(d, a, b, j);
    int rc = cover_ranks(&f->covered, k, a);
    return rc < 0 ? rc : cover_ranks(&f->covered, k, b);
}

int rd_findings_unmatched(struct rd_diff *d, enum rd_side side, const struct rd_kept *k)
{
    struct rd_findings *f = &d->findings;
    if (d->side_phase != RD_PHASE_TRAINING) {
        rd_findings_note(d, RD_NOTE_ONE_RUNS_PHASE, side, k);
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
    const struct rd_run *other = d->sweep.batches[side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A].run;
    if (!rd_rank_numbered(other, k->rank) && rd_coverage_add(&f->absent[side], k->tap, k->rank, k->step) < 0)
        return -ENOMEM;
    return rd_coverage_add(&f->unpaired[side], k->tap, k->rank, k->step);
}

static json_t *unmatched_object(const struct rd_diff *d, int side, size_t number)
{
    const struct rd_unmatched *u = &d->findings.unmatched[side][number];
    const struct rd_tap_entry *tap = &d->sweep.batches[side].catalog.taps[number];
    return json_pack("{ss ss ss ss sI sI sI sI}", "run", side ? "b" : "a", "model", tap->model, "name", tap->name,
                     "kind", rd_kind_text(tap->kind), "index", (json_int_t)tap->index, "count", (json_int_t)u->count,
                     "first_step", (json_int_t)u->first_step, "last_step", (json_int_t)u->last_step);
}

static json_t *list_unmatched(const struct rd_diff *d)
{
    json_t *list = json_array();
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < d->findings.unmatched_capacity[side]; i++)
            if (d->findings.unmatched[side][i].count)
                json_array_append_new(list, unmatched_object(d, side, i));
    return list;
}

static json_t *list_notes(const struct rd_findings *f)
{
    json_t *list = json_array();
    for (int i = 0; i < RD_NOTE_END; i++)
        if (f->notes[i].count)
            json_array_append_new(list, json_pack("{ss sI sO?}", "note", note_names[i], "count",
                                                  (json_int_t)f->notes[i].count, "first", f->notes[i].first));
    return list;
}

static int verdict_of(const struct rd_diff *d)
{
    const struct rd_findings *f = &d->findings;
    if (f->counts[RD_DIFFERENT])
        return RD_FOUND;
    if (!d->sweep.batches[RD_SIDE_A].run->status.complete || !d->sweep.batches[RD_SIDE_B].run->status.complete)
        return RD_INCOMPLETE;
    if (f->counts[RD_UNCOMPARED] || f->unmatched_counts[RD_SIDE_A] || f->unmatched_counts[RD_SIDE_B])
        return RD_INCOMPLETE;
    if (f->notes[RD_NOTE_UNJUDGED_OPERATOR].count && !f->other_pairs && !f->counts[RD_CLOSE])
        return RD_INCOMPLETE; /* Nothing vouches for those operators. */
    if (f->notes[RD_NOTE_PART].count && !f->compared_gradients)
        return RD_INCOMPLETE; /* Nor does anything for those losses. */
    return f->counts[RD_IDENTICAL] || f->counts[RD_CLOSE] ? RD_CLEAN : RD_INCOMPLETE;
}

static const char *verdict_name(const struct rd_findings *f, int verdict)
{
    if (verdict == RD_FOUND)
        return "different";
    if (verdict == RD_INCOMPLETE)
        return "incomplete";
    return rd_findings_inexact(f) ? "close" : "identical";
}

static json_t *counts_object(const struct rd_findings *f)
{
    const uint64_t *n = f->counts;
    return json_pack("{sI sI sI sI sI sI}", "identical", (json_int_t)n[RD_IDENTICAL], "close", (json_int_t)n[RD_CLOSE],
                     "different", (json_int_t)n[RD_DIFFERENT], "uncompared", (json_int_t)n[RD_UNCOMPARED], "only_a",
                     (json_int_t)f->unmatched_counts[RD_SIDE_A], "only_b", (json_int_t)f->unmatched_counts[RD_SIDE_B]);
}

/* A program may dump a rate after the update that used it. */
static void put_rate_before_its_update(struct rd_findings *f)
{
    if (!f->first_rate.record || f->first_rate.step != f->first.step)
        return;
    uint32_t kind = rd_kind_named(rd_json_text(f->first.record, "kind"));
    bool may_follow_update = kind == RD_KIND_PARAM || kind == RD_KIND_OPTIMIZER_STATE || rd_kind_of_update(kind);
    if (!may_follow_update)
        return;
    if (f->first_inexact.record == f->first.record)
        replace(&f->first_inexact, f->first_rate);
    replace(&f->first, f->first_rate);
}

int rd_findings_conclude(struct rd_diff *d, json_t **answer, struct rd_error *err)
{
    put_rate_before_its_update(&d->findings);
    const struct rd_findings *f = &d->findings;
    int verdict = verdict_of(d);
    json_t *worst = json_array(), *uncompared = json_array(), *entry;
    for (int i = 0; i < RD_WORST && f->worst[i].record; i++)
        json_array_append(worst, f->worst[i].record);
    const char *key;
    json_object_foreach (f->uncompared, key, entry)
        json_array_append(uncompared, entry);
    json_t *covered = rd_coverage_object(&f->covered, &d->sweep.batches[RD_SIDE_A].catalog);
    json_t *summary = rd_diff_summary(d, verdict, covered);
    double tolerance = d->options.flags & RD_DIFF_EXACT ? 0 : rd_diff_tolerance(d);
    json_t *status = json_pack("{so so}", "a", rd_status_json(&d->sweep.batches[RD_SIDE_A].run->status), "b",
                               rd_status_json(&d->sweep.batches[RD_SIDE_B].run->status));
    *answer =
        json_pack("{ss sO? sO? sO? so so so so sf so so so so sn}", "verdict", verdict_name(f, verdict), "first",
                  f->first.record, "origin", f->origin.record, "first_inexact", f->first_inexact.record, "worst", worst,
                  "unmatched", list_unmatched(d), "uncompared", uncompared, "counts", counts_object(f), "tolerance",
                  tolerance, "summary", summary, "status", status, "covered", covered, "notes", list_notes(f), "shift");
    return *answer ? verdict : rd_fail_memory(err);
}

void rd_findings_free(struct rd_findings *f)
{
    json_decref(f->first.record);
    json_decref(f->first_rate.record);
    json_decref(f->origin.record);
    json_decref(f->first_inexact.record);
    for (int i = 0; i < RD_WORST; i++)
        json_decref(f->worst[i].record);
    for (int i = 0; i < RD_NOTE_END; i++)
        json_decref(f->notes[i].first);
    for (int side = 0; side < 2; side++) {
        free(f->unmatched[side]);
        rd_coverage_free(&f->unpaired[side]);
        rd_coverage_free(&f->absent[side]);
    }
    rd_coverage_free(&f->covered);
    json_decref(f->uncompared);
    *f = (struct rd_findings){0};
}
