/* The results of a diff: the first and the worst differences, what had no match, and all of it in words. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/diff.h"

static bool precedes(const struct rd_kept *k, const struct rd_finding *f)
{
    return !f->record || k->step < f->step || (k->step == f->step && k->ordinal < f->ordinal);
}

static json_t *describe(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                        const struct rd_comparison *j)
{
    json_t *record = rd_kept_object(a->batch, a->parts->record);
    json_t *difference =
        j->measured ? rd_measure_object(&d->measure, a) : json_pack("{so}", "relative_l2", rd_json_real(j->error));
    json_object_update_new(difference, json_pack("{ss? so}", "reason", j->reason, "allowed", rd_json_real(j->allowed)));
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

static void add_uncompared(struct rd_findings *f, const struct rd_whole *a, const char *reason)
{
    if (!f->uncompared)
        f->uncompared = json_object();
    json_t *count = json_object_get(json_object_get(f->uncompared, reason), "count");
    if (count)
        json_integer_set(count, json_integer_value(count) + 1);
    else
        json_object_set_new(
            f->uncompared, reason,
            json_pack("{ss si so}", "reason", reason, "count", 1, "first", rd_kept_object(a->batch, a->parts->record)));
}

void rd_findings_add(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                     const struct rd_comparison *j)
{
    struct rd_findings *f = &d->findings;
    const struct rd_kept *k = a->parts->record;
    f->counts[j->outcome]++;
    if (d->listener)
        d->listener->on_pair(d->listener, rd_kept_tap(a->batch, k), k->step, j->error, j->outcome == RD_DIFFERENT);
    if (j->outcome == RD_UNCOMPARED)
        add_uncompared(f, a, j->reason);
    if (j->outcome == RD_IDENTICAL || j->outcome == RD_UNCOMPARED)
        return;
    bool first = j->outcome == RD_DIFFERENT && precedes(k, &f->first);
    bool inexact = precedes(k, &f->first_inexact);
    int place = RD_WORST;
    while (place && j->error > f->worst[place - 1].error)
        place--;
    if (!first && !inexact && place == RD_WORST)
        return;
    struct rd_finding found = {
        .record = describe(d, a, b, j), .step = k->step, .ordinal = k->ordinal, .error = j->error};
    if (first)
        replace(&f->first, found);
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

int rd_findings_unmatched(struct rd_diff *d, enum rd_side side, const struct rd_kept *k)
{
    struct rd_findings *f = &d->findings;
    if (!rd_grow(&f->unmatched[side], &f->unmatched_capacity[side], k->tap + 1, sizeof(struct rd_unmatched)))
        return -ENOMEM;
    struct rd_unmatched *u = &f->unmatched[side][k->tap];
    if (!u->count || k->step < u->first_step)
        u->first_step = k->step;
    u->last_step = rd_max(u->last_step, k->step);
    u->count++;
    f->unmatched_counts[side]++;
    return 0;
}

static json_t *list_unmatched(const struct rd_diff *d)
{
    json_t *list = json_array();
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < d->findings.unmatched_capacity[side]; i++) {
            const struct rd_unmatched *u = &d->findings.unmatched[side][i];
            if (!u->count)
                continue;
            const struct rd_tap_entry *tap = &d->sweep.batches[side].catalog.taps[i];
            json_array_append_new(list,
                                  json_pack("{ss ss ss ss sI sI sI sI}", "run", side ? "b" : "a", "model", tap->model,
                                            "name", tap->name, "kind", rd_kind_text(tap->kind), "index",
                                            (json_int_t)tap->index, "count", (json_int_t)u->count, "first_step",
                                            (json_int_t)u->first_step, "last_step", (json_int_t)u->last_step));
        }
    }
    return list;
}

static double real_at(json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : INFINITY;
}

static void say_first(json_t *summary, json_t *record)
{
    json_t *difference = json_object_get(record, "difference"), *other = json_object_get(record, "other");
    const char *reason = rd_json_text(difference, "reason");
    char *position = json_dumps(json_object_get(difference, "position"), 0);
    char *shapes[2] = {json_dumps(json_object_get(record, "shape"), 0), json_dumps(json_object_get(other, "shape"), 0)};
    rd_say(summary, "The runs first differ in %s, at step %lld on rank %lld.", rd_label_of(record).text,
           rd_json_int(record, "step"), rd_json_int(record, "rank"));
    if (!reason || !shapes[0] || !shapes[1] || !strcmp(reason, "bytes"))
        rd_say(summary, "Its bytes are not the same.");
    else if (!strcmp(reason, "shape") || !strcmp(reason, "dtype"))
        rd_say(summary, "It is %s %s in A, and %s %s in B.", rd_json_text(record, "dtype"), shapes[0],
               rd_json_text(other, "dtype"), shapes[1]);
    else if (!strcmp(reason, "nonfinite"))
        rd_say(summary, "One has a NaN or an infinity that the other has not%s%s.", position ? ", first at " : "",
               position ? position : "");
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

static void summarise(struct rd_diff *d, int verdict, json_t *summary)
{
    const struct rd_findings *f = &d->findings;
    const uint64_t *n = f->counts;
    if (f->first.record)
        say_first(summary, f->first.record);
    else if (!n[RD_IDENTICAL] && !n[RD_CLOSE] && !n[RD_UNCOMPARED] && !f->unmatched_counts[0] &&
             !f->unmatched_counts[1])
        rd_say(summary, "Nothing was compared: no record of either run matches.");
    else if (verdict == RD_INCOMPLETE)
        rd_say(summary, "No difference was found, but not all could be compared.");
    else if (n[RD_CLOSE])
        rd_say(summary, "The runs agree within the tolerance.");
    else
        rd_say(summary, "The runs are identical.");
    json_t *inexact = f->first_inexact.record, *entry;
    if (inexact && inexact != f->first.record && !d->options.noise)
        rd_say(summary, "The first that is not identical is %s, at step %lld.", rd_label_of(inexact).text,
               rd_json_int(inexact, "step"));
    rd_say(summary, "Of the pairs, %" PRIu64 " are identical, %" PRIu64 " close and %" PRIu64 " different.",
           n[RD_IDENTICAL], n[RD_CLOSE], n[RD_DIFFERENT]);
    const char *key;
    json_object_foreach (f->uncompared, key, entry)
        rd_say(summary, "%lld could not be compared, first %s: %s.", rd_json_int(entry, "count"),
               rd_label_of(json_object_get(entry, "first")).text, key);
    if (f->unmatched_counts[0] || f->unmatched_counts[1])
        rd_say(summary, "%" PRIu64 " records are only in A, and %" PRIu64 " only in B.", f->unmatched_counts[0],
               f->unmatched_counts[1]);
    json_object_foreach (d->names, key, entry)
        if (!json_object_get(d->names_used, key))
            rd_say(summary, "The name map's \"%s\" matched nothing in A.", key);
    json_t *firsts[] = {f->first.record, json_object_get(f->first.record, "other")};
    for (int side = 0; side < d->sweep.count; side++) {
        rd_say_attempts(summary, d->sweep.batches[side].run, &d->sweep.batches[side].filter,
                        side < RD_SIDE_NOISE ? firsts[side] : NULL);
        rd_say_gaps(summary, d->sweep.batches[side].run);
    }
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
    return f->counts[RD_IDENTICAL] || f->counts[RD_CLOSE] ? RD_CLEAN : RD_INCOMPLETE;
}

static const char *verdict_name(const struct rd_findings *f, int verdict)
{
    if (verdict == RD_FOUND)
        return "different";
    if (verdict == RD_INCOMPLETE)
        return "incomplete";
    return f->counts[RD_CLOSE] ? "close" : "identical";
}

static json_t *counts_object(const struct rd_findings *f)
{
    const uint64_t *n = f->counts;
    return json_pack("{sI sI sI sI sI sI}", "identical", (json_int_t)n[RD_IDENTICAL], "close", (json_int_t)n[RD_CLOSE],
                     "different", (json_int_t)n[RD_DIFFERENT], "uncompared", (json_int_t)n[RD_UNCOMPARED], "only_a",
                     (json_int_t)f->unmatched_counts[RD_SIDE_A], "only_b", (json_int_t)f->unmatched_counts[RD_SIDE_B]);
}

int rd_findings_conclude(struct rd_diff *d, json_t **answer)
{
    const struct rd_findings *f = &d->findings;
    int verdict = verdict_of(d);
    json_t *worst = json_array(), *uncompared = json_array(), *summary = json_array(), *entry;
    for (int i = 0; i < RD_WORST && f->worst[i].record; i++)
        json_array_append(worst, f->worst[i].record);
    const char *key;
    json_object_foreach (f->uncompared, key, entry)
        json_array_append(uncompared, entry);
    summarise(d, verdict, summary);
    double tolerance = d->options.flags & RD_DIFF_EXACT ? 0 : rd_diff_tolerance(d);
    json_t *status = json_pack("{so so}", "a", rd_status_json(&d->sweep.batches[RD_SIDE_A].run->status), "b",
                               rd_status_json(&d->sweep.batches[RD_SIDE_B].run->status));
    *answer = json_pack("{ss sO? sO? so so so so sf so so}", "verdict", verdict_name(f, verdict), "first",
                        f->first.record, "first_inexact", f->first_inexact.record, "worst", worst, "unmatched",
                        list_unmatched(d), "uncompared", uncompared, "counts", counts_object(f), "tolerance", tolerance,
                        "summary", summary, "status", status);
    return *answer ? verdict : -ENOMEM;
}

void rd_findings_free(struct rd_findings *f)
{
    json_decref(f->first.record);
    json_decref(f->first_inexact.record);
    for (int i = 0; i < RD_WORST; i++)
        json_decref(f->worst[i].record);
    free(f->unmatched[0]);
    free(f->unmatched[1]);
    json_decref(f->uncompared);
    *f = (struct rd_findings){0};
}
