/* The results of a diff in words. */
#include <stdlib.h>
#include <string.h>

#include "analysis/advice.h"
#include "analysis/diff.h"

static const char *const side_names[] = {"A", "B"};

/* A count and an example follow each of these. */
static const char *const note_texts[RD_NOTE_END] = {
    [RD_NOTE_RESHAPED] = "Pairs whose shapes differ only by dimensions of 1 were compared by value",
    [RD_NOTE_BY_STATISTICS] = "Large inputs and outputs of the model were compared by statistics only",
    [RD_NOTE_EARLIER_SUM] =
        "The runs add up their gradients differently, so the sums before the last were not compared",
    [RD_NOTE_RECOMPUTED] = "Recomputations that only one run has were not compared",
    [RD_NOTE_CANCELLED] = "Gradients of biases that are tiny beside their weights' were taken for rounding errors",
    [RD_NOTE_INSERTED_OPERATOR] = "Operators that only one run has were judged by what follows them",
    [RD_NOTE_UNJUDGED_OPERATOR] = "Operators' records that are not identical were left unjudged (try --exact)",
    [RD_NOTE_UNUSED_OUTPUT] = "Outputs that differ, may be uninitialised and changed nothing later were passed over",
    [RD_NOTE_ONE_RUNS_OPERATORS] = "Only one run has operators, so their records were not compared",
    [RD_NOTE_SPLIT_OPERATORS] = "The runs divide their work differently, so their operators were not compared",
    [RD_NOTE_BEFORE_FINAL] =
        "Gradients that only one run changed before its optimizer's step were compared only as it got them",
    [RD_NOTE_ONE_RUNS_FINAL] = "Only one run says what its optimizer got, so those gradients were not compared",
    [RD_NOTE_ONE_RUNS_KIND] = "Records of a kind that only one run has were not compared",
    [RD_NOTE_ONE_RUNS_PHASE] = "Records of evaluation or probes that only one run has were not compared",
    [RD_NOTE_PROBE] = "Probes that are not identical were passed over (see --phase)",
    [RD_NOTE_PART] = "Losses and norms of a part of the batch or the model were passed over",
};

static double real_at(json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : INFINITY;
}

static void say_first(json_t *summary, const struct rd_catalog *catalog, json_t *record)
{
    json_t *difference = json_object_get(record, "difference"), *other = json_object_get(record, "other");
    const char *reason = rd_json_text(difference, "reason"), *statistic = rd_json_text(difference, "statistic");
    char *position = json_dumps(json_object_get(difference, "position"), 0);
    char *shapes[2] = {json_dumps(json_object_get(record, "shape"), 0), json_dumps(json_object_get(other, "shape"), 0)};
    rd_say(summary, "The runs first differ in %s, at step %lld on rank %lld.", rd_label_in(catalog, record).text,
           rd_json_int(record, "step"), rd_json_int(record, "rank"));
    if (!reason || !shapes[0] || !shapes[1] || !strcmp(reason, "bytes"))
        rd_say(summary, "Its bytes are not the same.");
    else if (!strcmp(reason, "shape") || !strcmp(reason, "dtype"))
        rd_say(summary, "It is %s %s in A, and %s %s in B.", rd_json_text(record, "dtype"), shapes[0],
               rd_json_text(other, "dtype"), shapes[1]);
    else if (!strcmp(reason, "nonfinite"))
        rd_say(summary, "One has a NaN or an infinity that the other has not%s%s.", position ? ", first at " : "",
               position ? position : "");
    else if (statistic && strcmp(statistic, "l2") != 0)
        rd_say(summary, "It lacks a payload, but its statistics differ in `%s`.", statistic);
    else if (!position)
        rd_say(summary, "Its L2 norms differ by %.3g of A's, where %.3g is allowed.",
               real_at(difference, "relative_l2"), real_at(difference, "allowed"));
    else if (!strcmp(reason, "channel"))
        rd_say(summary,
               "One channel stands out, though the whole is within the tolerance, at %.3g. The largest error is %.3g, "
               "at %s.",
               real_at(difference, "relative_l2"), real_at(difference, "max_abs"), position);
    else
        rd_say(summary, "Its relative L2 error is %.3g, where %.3g is allowed. The largest error is %.3g, at %s.",
               real_at(difference, "relative_l2"), real_at(difference, "allowed"), real_at(difference, "max_abs"),
               position);
    if (json_object_get(difference, "channel") && real_at(difference, "channel_error") < INFINITY)
        rd_say(summary, "The worst channel is %lld, with an error of %.3g; the median's is %.3g.",
               rd_json_int(difference, "channel"), real_at(difference, "channel_error"),
               real_at(difference, "channel_median"));
    free(position);
    free(shapes[0]);
    free(shapes[1]);
}

/* Say what it means that the first difference is in something that outlives a step. */
static void say_state(const struct rd_diff *d, json_t *summary, json_t *record)
{
    uint32_t kind = rd_kind_named(rd_json_text(record, "kind"));
    struct rd_error subject = rd_subject_of(kind, rd_json_text(record, "name"), (uint32_t)rd_json_int(record, "index"));
    struct rd_run *run = d->sweep.batches[RD_SIDE_A].run;
    json_t *a = json_object_get(json_object_get(record, "stats"), "mean");
    json_t *b = json_object_get(json_object_get(json_object_get(record, "other"), "stats"), "mean");
    if (kind == RD_KIND_RATE && json_is_number(a) && json_is_number(b))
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
    bool is_weight =
        kind == RD_KIND_UPDATED_PARAM || (kind == RD_KIND_PARAM && d->findings.first.step > run->status.first_step);
    if (is_weight && !rd_catalog_has_kind(&d->sweep.batches[RD_SIDE_A].catalog, RD_KIND_OPTIMIZER_STATE))
        rd_say(summary, "To look into the optimizer, %s.",
               rd_advise_kinds(rd_producer_of(run), "optimizer_state",
                               rd_catalog_has_kind(&d->sweep.batches[RD_SIDE_A].catalog, RD_KIND_RATE) ? NULL : "rate")
                   .text);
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
               side_names[*text_at(origin, "run") == 'b'], rd_json_int(origin, "step"));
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

static void say_no_records(const struct rd_diff *d, json_t *summary)
{
    bool none[2];
    for (int side = 0; side < 2; side++) {
        none[side] = !d->findings.unpaired[side].rank_count;
        if (!d->sweep.batches[side].run->status.records) {
            rd_say(summary, "Nothing was compared: %s has no records.", side_names[side]);
            rd_say(summary, "Check its path, and what its config selects.");
            return;
        }
    }
    const char *which = side_names[none[RD_SIDE_A] ? RD_SIDE_A : RD_SIDE_B];
    rd_say(summary, "Nothing was compared: no record of %s matches the filter.",
           none[RD_SIDE_A] && none[RD_SIDE_B] ? "either run" : which);
    rd_say(summary, "Try a wider filter. `ringdump ls` shows what a run has.");
}

/* The kinds of a side's unmatched records, as bits. Their names are added to `names`, with A's as B would have them. */
static uint64_t survey_unpaired(const struct rd_diff *d, enum rd_side side, struct rd_table *names)
{
    const struct rd_coverage *unpaired = &d->findings.unpaired[side];
    uint64_t kinds = 0;
    for (size_t i = 0; i < unpaired->tap_capacity; i++) {
        if (!unpaired->taps[i])
            continue;
        const struct rd_tap_entry *tap = &d->sweep.batches[side].catalog.taps[i];
        char name[RD_MAX_NAME_BYTES + 1];
        rd_names_apply(side == RD_SIDE_A ? d->names : NULL, NULL, tap->name, name);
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
static void say_no_overlap(const struct rd_diff *d, json_t *summary)
{
    const struct rd_coverage *a = &d->findings.unpaired[RD_SIDE_A], *b = &d->findings.unpaired[RD_SIDE_B];
    struct rd_table names[2] = {0};
    uint64_t kinds = survey_unpaired(d, RD_SIDE_A, &names[0]) & survey_unpaired(d, RD_SIDE_B, &names[1]);
    const char *cause = "no two records have the same step, name, kind, index, call and rank";
    const char *advice = "`ringdump ls` shows what each run has.";
    if (!kinds) {
        cause = "the runs have no kind in common";
        advice = "Dump the same kinds in both.";
    } else if (!share_key(&names[0], &names[1])) {
        cause = "the runs have no name in common";
        advice = "Try --names, which maps the names of A to those of B.";
    } else if (a->last_step < b->first_step || b->last_step < a->first_step) {
        cause = "the runs have no step in common";
        advice = "Number the steps alike in both, and dump the same ones.";
    } else if (!share_rank(a, b)) {
        cause = "the runs have no rank in common";
        advice = "Dump the same ranks in both, and copy every rank's folder.";
    }
    rd_say(summary, "Nothing was compared: %s.", cause);
    for (int side = 0; side < 2; side++) {
        json_t *has = rd_coverage_object(&d->findings.unpaired[side], &d->sweep.batches[side].catalog);
        rd_say(summary, "%s has %s.", side_names[side], rd_coverage_text(has).text);
        json_decref(has);
        rd_table_free(&names[side]);
    }
    rd_say(summary, "%s", advice);
}

static void say_verdict(const struct rd_diff *d, int verdict, json_t *summary)
{
    const struct rd_findings *f = &d->findings;
    bool compared = f->counts[RD_IDENTICAL] || f->counts[RD_CLOSE];
    if (f->first.record)
        say_first(summary, &d->sweep.batches[RD_SIDE_A].catalog, f->first.record);
    else if (!compared && (f->counts[RD_UNCOMPARED] || f->notes[RD_NOTE_PART].count))
        rd_say(summary, "Nothing was compared: the runs have pairs, but none that could be.");
    else if (!compared && (f->notes[RD_NOTE_ONE_RUNS_OPERATORS].count || f->notes[RD_NOTE_SPLIT_OPERATORS].count ||
                           f->notes[RD_NOTE_UNJUDGED_OPERATOR].count || f->notes[RD_NOTE_INSERTED_OPERATOR].count))
        rd_say(summary, "Nothing was compared: the operators could not be, and no other records have partners.");
    else if (!compared && f->unpaired[RD_SIDE_A].rank_count && f->unpaired[RD_SIDE_B].rank_count)
        say_no_overlap(d, summary);
    else if (!compared)
        say_no_records(d, summary);
    else if (verdict == RD_INCOMPLETE)
        rd_say(summary, "No difference was found, but not all could be compared.");
    else if (rd_findings_inexact(f))
        rd_say(summary, "The runs agree within the tolerance.");
    else
        rd_say(summary, "The runs are identical.");
}

static void say_absent_ranks(const struct rd_coverage *absent, const char *lacking, json_t *summary)
{
    if (absent->rank_count == 1)
        rd_say(summary, "Rank %u is missing from %s.", absent->ranks[0], lacking);
    else if (absent->rank_count)
        rd_say(summary, "%zu ranks are missing from %s, first rank %u.", absent->rank_count, lacking, absent->ranks[0]);
}

static void say_left_out(const struct rd_diff *d, json_t *summary)
{
    const struct rd_findings *f = &d->findings;
    const struct rd_catalog *a = &d->sweep.batches[RD_SIDE_A].catalog, *b = &d->sweep.batches[RD_SIDE_B].catalog;
    const struct rd_catalog *catalog = a->models.count > 1 ? a : b;
    const char *reason;
    json_t *entry;
    json_object_foreach (f->uncompared, reason, entry)
        rd_say(summary, "%lld could not be compared, first %s: %s.", rd_json_int(entry, "count"),
               rd_label_in(catalog, json_object_get(entry, "first")).text, reason);
    if (f->unmatched_counts[RD_SIDE_A] || f->unmatched_counts[RD_SIDE_B])
        rd_say(summary, "%" PRIu64 " records are only in A, and %" PRIu64 " only in B.", f->unmatched_counts[RD_SIDE_A],
               f->unmatched_counts[RD_SIDE_B]);
    say_absent_ranks(&f->absent[RD_SIDE_A], "B", summary);
    say_absent_ranks(&f->absent[RD_SIDE_B], "A", summary);
    for (int i = 0; i < RD_NOTE_END; i++)
        if (f->notes[i].count)
            rd_say(summary, "%s: %" PRIu64 ", such as %s.", note_texts[i], f->notes[i].count,
                   rd_label_in(catalog, f->notes[i].first).text);
}

json_t *rd_diff_summary(const struct rd_diff *d, int verdict, json_t *covered)
{
    const struct rd_findings *f = &d->findings;
    const uint64_t *n = f->counts;
    json_t *summary = json_array();
    say_verdict(d, verdict, summary);
    if (f->first.record)
        say_state(d, summary, f->first.record);
    if (f->origin.record)
        say_origin(summary, f->origin.record);
    if (f->origin.record && f->notes[RD_NOTE_UNJUDGED_OPERATOR].count)
        rd_say(summary,
               "The runs may part at an operator that was left unjudged. If they should be equal, use --exact.");
    if (verdict != RD_FOUND)
        rd_say_coverage(summary, covered);
    json_t *inexact = f->first_inexact.record, *entry;
    if (inexact && inexact != f->first.record && !d->options.noise)
        rd_say(summary, "The first that is not identical is %s, at step %lld.",
               rd_label_in(&d->sweep.batches[RD_SIDE_A].catalog, inexact).text, rd_json_int(inexact, "step"));
    if (n[RD_IDENTICAL] || n[RD_CLOSE] || n[RD_DIFFERENT])
        rd_say(summary, "Of the pairs, %" PRIu64 " are identical, %" PRIu64 " close and %" PRIu64 " different.",
               n[RD_IDENTICAL], n[RD_CLOSE], n[RD_DIFFERENT]);
    say_left_out(d, summary);
    if (d->main_phases[RD_SIDE_A] != d->main_phases[RD_SIDE_B])
        rd_say(summary, "The %s of A was compared with the %s of B.", rd_phase_name(d->main_phases[RD_SIDE_A]),
               rd_phase_name(d->main_phases[RD_SIDE_B]));
    const char *key;
    json_object_foreach (d->names, key, entry)
        if (!json_object_get(d->names_used, key))
            rd_say(summary, "The name map's \"%s\" matched nothing in A.", key);
    const struct rd_batch *a = &d->sweep.batches[RD_SIDE_A], *b = &d->sweep.batches[RD_SIDE_B];
    rd_say_unmatched_patterns(summary, &a->filter, &a->catalog, d->names ? NULL : &b->catalog);
    json_t *firsts[] = {f->first.record, json_object_get(f->first.record, "other")};
    for (int side = 0; side < d->sweep.count; side++) {
        rd_say_attempts(summary, d->sweep.batches[side].run, &d->sweep.batches[side].filter,
                        side < RD_SIDE_NOISE ? firsts[side] : NULL);
        rd_say_gaps(summary, d->sweep.batches[side].run);
    }
    return summary;
}
