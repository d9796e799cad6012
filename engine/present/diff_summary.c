/* The results of a diff in words. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "present/advice.h"
#include "present/answers.h"
#include "present/diff.h"
#include "present/token.h"

#define MOST_LISTED_RANKS 8

static void say_error(json_t *summary, const struct rd_comparison *j, json_t *difference,
                      const struct rd_token_of *token)
{
    const struct rd_distance *d = &j->distance;
    char *position = json_dumps(json_object_get(difference, "position"), 0);
    struct rd_error largest = {};
    if (position && !j->is_rearranged)
        rd_format(&largest, " The largest error is %.3g, at %s.", d->max_abs, position);
    if (j->reason == RD_REASON_NONFINITE)
        rd_say(summary, "One has a NaN or an infinity that the other has not%s%s.",
               *largest.message ? ", first at " : "", *largest.message ? position : "");
    else if (j->statistic > RD_BY_L2)
        rd_say(summary, "It lacks a payload, but its statistics differ in `%s`.",
               rd_json_text(difference, "statistic"));
    else if (j->statistic)
        rd_say(summary, "Its L2 norms differ by %.3g of A's, where %.3g is allowed.", j->error, j->allowed);
    else if (j->reason == RD_REASON_CHANNEL)
        rd_say(summary, "One channel stands out, though the whole is within the tolerance, at %.3g.%s", j->error,
               largest.message);
    else
        rd_say(summary, "Its relative L2 error is %.3g, where %.3g is allowed.%s", j->error, j->allowed,
               largest.message);
    rd_say_token(summary, token);
    if (j->channels.are_known && !d->nonfinite && j->channels.worst_error > 3 * j->channels.median_error)
        rd_say(summary, "The worst channel is %" PRIu64 ", with an error of %.3g; the median's is %.3g.",
               j->channels.worst, j->channels.worst_error, j->channels.median_error);
    free(position);
}

static void say_culprits(struct rd_diff *d, json_t *summary)
{
    const struct rd_culprits *c = &d->findings.first.culprits;
    size_t count = c->where.rank_count, listed = rd_min(count, (size_t)MOST_LISTED_RANKS);
    size_t all = rd_diff_reading(d, c->side)->run->rank_count;
    char ranks[MOST_LISTED_RANKS * 16 + 32], *end = ranks;
    for (size_t i = 0; i < listed; i++)
        end += sprintf(end, "%s%u", !i ? "" : i + 1 == count ? " and " : ", ", c->where.ranks[i]);
    if (count > listed)
        sprintf(end, " and %zu more", count - listed);
    struct rd_error call = {};
    if (c->has_call)
        rd_format(&call, ", in call %u", c->call);
    if (count > 1 && count == all)
        rd_say(summary, "It is wrong on all %zu ranks of %s%s.", all, rd_side_name(c->side), call.message);
    else if (count > 1 || (count && c->is_joined && (all > 1 || c->has_call)))
        rd_say(summary, "The wrong part is on rank%s %s of %s%s.", count > 1 ? "s" : "", ranks, rd_side_name(c->side),
               call.message);
    if (!c->before.record)
        return;
    struct rd_label before = rd_label_of(&rd_diff_reading(d, RD_SIDE_A)->catalog, c->before.record);
    if (c->before.is_sum)
        rd_say(summary, "Just before it, each rank has only a term of %s. Check that those are summed once.",
               before.text);
    else if (c->before.may_be_chunks)
        rd_say(summary, "Just before it, %s could not be compared, as it may run on chunks of the batch. Check it too.",
               before.text);
    else
        rd_say(summary,
               "Just before it, %s has A's values in another order than that of the ranks. Check which slice each rank "
               "has.",
               before.text);
}

static void say_first(struct rd_diff *d, json_t *summary, json_t *record)
{
    const struct rd_difference *first = &d->findings.first;
    const struct rd_comparison *j = &first->comparison;
    json_t *other = json_object_get(record, "other");
    char *shapes[2] = {json_dumps(json_object_get(record, "shape"), 0), json_dumps(json_object_get(other, "shape"), 0)};
    const struct rd_culprits *culprits = &d->findings.first.culprits;
    struct rd_error rank = {};
    if (!culprits->is_joined)
        rd_format(&rank, " on rank %u", first->records[0]->record.rank);
    rd_say(summary, "The runs first differ in %s, at step %" PRId64 "%s.",
           rd_label_of(&rd_diff_reading(d, RD_SIDE_A)->catalog, first->records[0]).text, first->moment.step,
           rank.message);
    say_culprits(d, summary);
    if (culprits->row_counts[RD_SIDE_A] != culprits->row_counts[RD_SIDE_B])
        rd_say(summary,
               "The step's batch has %" PRIu64 " rows in A, and %" PRIu64
               " in B. Ranks with the same inputs count once.",
               culprits->row_counts[RD_SIDE_A], culprits->row_counts[RD_SIDE_B]);
    else if (!shapes[0] || !shapes[1] || j->reason == RD_REASON_BYTES)
        rd_say(summary, "Its bytes are not the same.");
    else if (j->reason == RD_REASON_SHAPE || j->reason == RD_REASON_DTYPE)
        rd_say(summary, "It is %s %s in A, and %s %s in B.", rd_json_text(record, "dtype"), shapes[0],
               rd_json_text(other, "dtype"), shapes[1]);
    else if (j->reason == RD_REASON_LAYOUT)
        rd_say(summary, "It has one shape in both runs, but agrees only when it is %s.",
               rd_layout_text(j->layout).message);
    else
        say_error(summary, j, json_object_get(record, "difference"), &d->findings.token);
    if (j->layout && j->reason != RD_REASON_LAYOUT)
        rd_say(summary, "That is with B's tensor taken as %s.", rd_layout_text(j->layout).message);
    double factor = rd_findings_factor(&d->findings);
    if (isnan(factor) && j->reason == RD_REASON_VALUES)
        rd_say_hint(summary, j->hint, &j->distance, &j->form);
    rd_say_common_factor(summary, factor);
    if (d->findings.spread.factor)
        rd_say(summary, "Most other gradients differ only by a factor of %.4g, as clipping by their norm would give.",
               d->findings.spread.factor);
    bool is_by_default =
        j->precision == RD_PRECISION_F32 && !d->question.options.tolerance && !d->question.options.noise;
    if (j->reason == RD_REASON_VALUES && is_by_default && !j->hint &&
        !(d->records_precision[0] && d->records_precision[1]))
        rd_say_may_be_rounding(summary, j->error);
    free(shapes[0]);
    free(shapes[1]);
}

static void say_shift(json_t *summary, const struct rd_shift *shift)
{
    json_t *sentences = json_array();
    rd_say(sentences,
           "%s shifted by %+" PRId64 " step%s: step %" PRId64 " of B has the same %s as step %" PRId64
           " of A. That holds for %zu step%s.",
           shift->is_of_inputs ? "The inputs of B are those of A," : "B is A,", shift->by,
           llabs(shift->by) == 1 ? "" : "s", shift->first_step + shift->by, shift->is_of_inputs ? "inputs" : "tensors",
           shift->first_step, shift->votes, shift->votes == 1 ? "" : "s");
    json_array_insert(summary, 1, json_array_get(sentences, 0));
    json_decref(sentences);
}

/* Say what it means that the first difference is in something that outlives a step. */
static void say_state(struct rd_diff *d, json_t *summary, json_t *record)
{
    uint32_t kind = rd_kind_named(rd_json_text(record, "kind"));
    struct rd_error subject = rd_subject_of(kind, rd_json_text(record, "name"), (uint32_t)rd_json_int(record, "index"));
    struct rd_run *run = rd_diff_reading(d, RD_SIDE_A)->run;
    json_t *a = json_object_get(json_object_get(record, "stats"), "mean");
    json_t *b = json_object_get(json_object_get(json_object_get(record, "other"), "stats"), "mean");
    if (kind == RD_KIND_CLIP)
        rd_say(summary,
               "So B's gradients were %.4g times as far above the limit of their clipping, which has hidden that. "
               "Look at the loss's scale, for a sum in place of a mean, and at that limit.",
               1 / d->findings.first.comparison.factor);
    else if (kind == RD_KIND_RATE && json_is_number(a) && json_is_number(b))
        rd_say(summary, "%s is %.6g in A and %.6g in B, so compare the schedules. The weights differ from then on.",
               subject.message, json_number_value(a), json_number_value(b));
    else if (kind == RD_KIND_RATE)
        rd_say(summary, "%s differs, so compare the schedules. The weights differ from then on.", subject.message);
    else if (kind == RD_KIND_OPTIMIZER_STATE)
        rd_say(summary, "%s differs first, so compare the optimizers' settings, and what a checkpoint restored.",
               subject.message);
    else if (kind == RD_KIND_BUFFER)
        rd_say(summary, "%s differs first, so compare the code that updates it, and what a checkpoint restored.",
               subject.message);
    else if (kind == RD_KIND_UPDATED_PARAM)
        rd_say(summary, "%s differs after the optimizer's update, and no compared gradient did before it.",
               subject.message);
    bool is_weight = kind == RD_KIND_UPDATED_PARAM ||
                     (kind == RD_KIND_PARAM && d->findings.first.moment.step > run->status.first_step);
    if (is_weight && !rd_catalog_has_kind(&rd_diff_reading(d, RD_SIDE_A)->catalog, RD_KIND_OPTIMIZER_STATE))
        rd_say(
            summary, "To look into the optimizer, %s.",
            rd_advise_kinds(rd_producer_of(run), "optimizer_state",
                            rd_catalog_has_kind(&rd_diff_reading(d, RD_SIDE_A)->catalog, RD_KIND_RATE) ? NULL : "rate")
                .text);
}

/* The forward pass may be the first to show what the optimizer did in the step before. */
static void say_update_is_suspect(struct rd_diff *d, const struct rd_difference *first, json_t *summary)
{
    bool have_updates = true;
    for (int side = 0; side < 2; side++)
        have_updates &= rd_batch_run_has(rd_diff_batch(d, side), RD_KIND_UPDATE);
    if (first->moment.is_set && first->moment.step > d->findings.covered.first_step && have_updates &&
        d->findings.compared_gradients && first->records[0]->record.kind == RD_KIND_OUTPUT)
        rd_say(summary, "The step before agrees, so its update may differ, as with other settings of the optimizer. "
                        "`--kind update` compares the updates.");
}

static const char *text_at(json_t *object, const char *key)
{
    const char *text = rd_json_text(object, key);
    return text ? text : "?";
}

static void say_line(json_t *summary, const char *lead, json_t *call)
{
    rd_say(summary, "%s %s, at %s:%lld: %s", lead, text_at(call, "name"), text_at(call, "file"),
           rd_json_int(call, "line"), text_at(call, "source"));
}

static void say_origin(json_t *summary, json_t *origin)
{
    const char *cause = text_at(origin, "cause");
    json_t *other = json_object_get(origin, "other");
    bool is_replaced = !strcmp(cause, "replaced");
    if (!strcmp(cause, "inserted")) {
        rd_say(summary, "An operator that only %s has changed the values, at step %lld.",
               rd_side_name(*text_at(origin, "run") == 'b'), rd_json_int(origin, "step"));
        say_line(summary, "It is", origin);
        return;
    }
    rd_say(summary, "The operators part at step %lld on rank %lld.", rd_json_int(origin, "step"),
           rd_json_int(origin, "rank"));
    say_line(summary, "A has", origin);
    if (is_replaced || !json_equal(json_object_get(origin, "source"), json_object_get(other, "source")))
        say_line(summary, "B has", other);
    if (is_replaced)
        rd_say(summary, "Each is only in its own run, and the values differ after them.");
    else if (!strcmp(cause, "input"))
        rd_say(summary,
               "Its input %lld already differs, and no recorded operator was seen to cause that. It may be data or a "
               "weight.",
               rd_json_int(origin, "input"));
    else if (!strcmp(cause, "random"))
        rd_say(summary, "Its inputs are equal and its outputs are not. It draws random numbers, so check the seeds.");
    else if (!strcmp(cause, "operator"))
        rd_say(summary, "Its inputs are equal and its outputs are not. It may be nondeterministic, or have got other "
                        "scalar arguments or other views of those inputs.");
    else
        rd_say(summary,
               "Its outputs differ. Its inputs are not known to be equal, nor to differ by more than is allowed.");
}

static void say_no_records(struct rd_diff *d, json_t *summary)
{
    bool none[2];
    for (int side = 0; side < 2; side++) {
        none[side] = !d->findings.unpaired[side].rank_count;
        if (!rd_diff_reading(d, side)->run->status.records) {
            rd_say(summary, "Nothing was compared: %s has no records.", rd_side_name(side));
            rd_say(summary, "Check its path, and what its config selects.");
            return;
        }
    }
    const char *which = rd_side_name(none[RD_SIDE_A] ? RD_SIDE_A : RD_SIDE_B);
    rd_say(summary, "Nothing was compared: no record of %s matches the filter.",
           none[RD_SIDE_A] && none[RD_SIDE_B] ? "either run" : which);
    rd_say(summary, "Try a wider filter. `ringdump ls` shows what a run has.");
}

/* The kinds of a side's unmatched records, as bits. Their names are added to `names`, with A's as B would have them. */
static uint64_t survey_unpaired(struct rd_diff *d, enum rd_side side, struct rd_table *names)
{
    const struct rd_coverage *unpaired = &d->findings.unpaired[side];
    uint64_t kinds = 0;
    for (size_t i = 0; i < unpaired->tap_capacity; i++) {
        if (!unpaired->taps[i])
            continue;
        const struct rd_tap_entry *tap = &rd_diff_reading(d, side)->catalog.taps[i];
        char name[RD_MAX_NAME_BYTES + 1];
        rd_names_apply(side == RD_SIDE_A ? &d->names : NULL, tap->name, name);
        rd_table_add(names, name);
        kinds |= UINT64_C(1) << rd_min(tap->kind, (uint32_t)RD_KIND_END);
    }
    return kinds;
}

static bool share_key(const struct rd_table *a, const struct rd_table *b)
{
    for (size_t i = 0; i < a->count; i++)
        if (rd_table_find(b, rd_table_text(a, i)) >= 0)
            return true;
    return false;
}

static bool share_rank(const struct rd_coverage *a, const struct rd_coverage *b)
{
    for (size_t i = 0, j = 0; i < a->rank_count && j < b->rank_count;) {
        if (a->ranks[i] == b->ranks[j])
            return true;
        if (a->ranks[i] < b->ranks[j])
            i++;
        else
            j++;
    }
    return false;
}

/* Both runs have records, and none has a partner. */
static void say_no_overlap(struct rd_diff *d, json_t *summary)
{
    const struct rd_coverage *a = &d->findings.unpaired[RD_SIDE_A], *b = &d->findings.unpaired[RD_SIDE_B];
    struct rd_table names[2] = {};
    uint64_t kinds = survey_unpaired(d, RD_SIDE_A, &names[0]) & survey_unpaired(d, RD_SIDE_B, &names[1]);
    const char *cause = "no two records have the same step, name, kind, index, call and rank";
    const char *advice = "`ringdump ls` shows what each run has.";
    if (!kinds) {
        cause = "the runs have no kind in common";
        advice = "Dump the same kinds in both.";
    } else if (!share_key(&names[0], &names[1])) {
        cause = "the runs have no name in common";
        advice = "Try --match values, which needs no names, or map those of A to those of B with --names.";
    } else if (a->last_step < b->first_step || b->last_step < a->first_step) {
        cause = "the runs have no step in common";
        advice = "Number the steps alike in both, and dump the same ones.";
    } else if (!share_rank(a, b)) {
        cause = "the runs have no rank in common";
        advice = "Dump the same ranks in both, and copy every rank's folder.";
    }
    rd_say(summary, "Nothing was compared: %s.", cause);
    for (int side = 0; side < 2; side++) {
        json_t *has = rd_coverage_object(&d->findings.unpaired[side], &rd_diff_reading(d, side)->catalog);
        rd_say(summary, "%s has %s.", rd_side_name(side), rd_coverage_text(has).text);
        json_decref(has);
        rd_table_free(&names[side]);
    }
    rd_say(summary, "%s", advice);
}

static void say_verdict(struct rd_diff *d, enum rd_verdict verdict, json_t *summary)
{
    const struct rd_findings *f = &d->findings;
    const uint64_t *counts = f->ledger.counts;
    bool compared = f->ledger.passed;
    if (f->first_noisy.moment.is_set)
        rd_say(summary,
               "The error jumps nowhere, but it has grown too large to call the runs close: to %.2g in %s, at step "
               "%" PRId64 ".",
               f->first_noisy.comparison.error,
               rd_label_of(&rd_diff_reading(d, RD_SIDE_A)->catalog, f->first_noisy.records[0]).text,
               f->first_noisy.moment.step);
    else if (!compared && (rd_ledger_uncompared(&f->ledger) || counts[RD_GROUND_SCALAR_OF_PART]))
        rd_say(summary, "Nothing was compared: the runs have pairs, but none that could be.");
    else if (!compared && (counts[RD_GROUND_ONE_RUNS_OPERATORS] || counts[RD_GROUND_SPLIT_OPERATORS] ||
                           counts[RD_GROUND_UNJUDGED_OPERATOR] || counts[RD_GROUND_INSERTED_OPERATOR]))
        rd_say(summary, "Nothing was compared: the operators could not be, and no other records have partners.");
    else if (!compared && f->unpaired[RD_SIDE_A].rank_count && f->unpaired[RD_SIDE_B].rank_count)
        say_no_overlap(d, summary);
    else if (!compared)
        say_no_records(d, summary);
    else if (verdict == RD_INCOMPLETE)
        rd_say(summary, "No difference was found, but not all could be compared.");
    else if (!rd_findings_show_identity(f))
        rd_say(summary, "The runs agree within the tolerance.");
    else
        rd_say(summary, "The runs are identical.");
}

static void say_absent_ranks(struct rd_diff *d, enum rd_side side, json_t *summary)
{
    const struct rd_coverage *absent = &d->findings.absent[side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A];
    const char *lacking = rd_side_name(side);
    if (absent->rank_count && d->world_sizes[side] && absent->ranks[0] >= d->world_sizes[side])
        return; /* Its job had no such rank. */
    if (absent->rank_count == 1)
        rd_say(summary, "Rank %u is missing from %s.", absent->ranks[0], lacking);
    else if (absent->rank_count)
        rd_say(summary, "%zu ranks are missing from %s, first rank %u.", absent->rank_count, lacking, absent->ranks[0]);
}

static void say_left_out(struct rd_diff *d, json_t *summary)
{
    const struct rd_findings *f = &d->findings;
    const struct rd_catalog *a = &rd_diff_reading(d, RD_SIDE_A)->catalog, *b = &rd_diff_reading(d, RD_SIDE_B)->catalog;
    struct rd_means means = {
        .catalog = a->models.count > 1 ? a : b,
        .both_have_sums = rd_catalog_has_kind(a, RD_KIND_PARAM_GRAD) && rd_catalog_has_kind(b, RD_KIND_PARAM_GRAD),
        .are_f32 = f->coarsest <= RD_PRECISION_F32,
        .noise_cannot_help = d->question.options.noise || !rd_noise_may_clear(f->worst->comparison.error),
    };
    rd_say_uncompared(summary, &f->ledger, means);
    if (f->unmatched_counts[RD_SIDE_A] || f->unmatched_counts[RD_SIDE_B])
        rd_say(summary, "%" PRIu64 " records are only in A, and %" PRIu64 " only in B.", f->unmatched_counts[RD_SIDE_A],
               f->unmatched_counts[RD_SIDE_B]);
    say_absent_ranks(d, RD_SIDE_B, summary);
    say_absent_ranks(d, RD_SIDE_A, summary);
    rd_say_notes(summary, &f->ledger, means.catalog);
    rd_say_precisions(summary, d->question.precision, f->shown);
}

static void say_runs(struct rd_diff *d, json_t *summary)
{
    const struct rd_reading *a = rd_diff_reading(d, RD_SIDE_A), *b = rd_diff_reading(d, RD_SIDE_B);
    if (d->main_phases[RD_SIDE_A] != d->main_phases[RD_SIDE_B])
        rd_say(summary, "The %s of A was compared with the %s of B.", rd_phase_name(d->main_phases[RD_SIDE_A]),
               rd_phase_name(d->main_phases[RD_SIDE_B]));
    for (size_t i = 0; i < d->names.patterns.count; i++)
        if (!d->names.entries[i].is_used)
            rd_say(summary, "The name map's \"%s\" matched nothing in A.", rd_table_text(&d->names.patterns, i));
    rd_say_unmatched_patterns(summary, &a->filter, &a->catalog, d->question.options.names ? NULL : &b->catalog);
    for (int side = 0; side < d->pairing.sweep.count; side++) {
        rd_say_attempts(summary, rd_diff_reading(d, side),
                        side < RD_SIDE_NOISE ? d->findings.first.records[side] : NULL);
        rd_say_gaps(summary, rd_diff_reading(d, side)->run);
    }
}

json_t *rd_diff_summary(struct rd_diff *d, enum rd_verdict verdict, json_t *answer)
{
    const struct rd_findings *f = &d->findings;
    json_t *summary = json_array(), *origin = json_object_get(answer, "origin");
    if (f->first.moment.is_set) {
        say_first(d, summary, json_object_get(answer, "first"));
        say_state(d, summary, json_object_get(answer, "first"));
    } else {
        say_verdict(d, verdict, summary);
    }
    say_update_is_suspect(d, f->first.moment.is_set ? &f->first : &f->first_noisy, summary);
    if (f->shift.by)
        say_shift(summary, &f->shift);
    if (json_is_object(origin))
        say_origin(summary, origin);
    if (json_is_object(origin) && f->ledger.counts[RD_GROUND_UNJUDGED_OPERATOR])
        rd_say(summary,
               "The runs may part at an operator that was left unjudged. If they should be equal, use --exact.");
    if (verdict != RD_FOUND)
        rd_say_coverage(summary, json_object_get(answer, "covered"));
    const struct rd_difference *inexact = &f->first_inexact;
    bool is_first = f->first.moment.is_set && inexact->moment.step == f->first.moment.step &&
                    inexact->moment.ordinal == f->first.moment.ordinal;
    if (inexact->moment.is_set && !is_first && !d->question.options.noise)
        rd_say(summary, "The first that is not identical is %s, at step %" PRId64 ".",
               rd_label_of(&rd_diff_reading(d, RD_SIDE_A)->catalog, inexact->records[0]).text, inexact->moment.step);
    if (f->ledger.passed || f->ledger.faults)
        rd_say(summary, "Of the pairs, %" PRIu64 " are identical, %" PRIu64 " close and %" PRIu64 " different.",
               f->identical, f->close, f->ledger.faults);
    say_left_out(d, summary);
    say_runs(d, summary);
    return summary;
}
