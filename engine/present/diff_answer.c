/* The answer of a diff by names, as JSON. */
#include "present/diff.h"
#include "present/token.h"

static json_t *measures_object(const struct rd_difference *difference)
{
    const struct rd_comparison *j = &difference->comparison;
    const struct rd_distance *d = &j->distance;
    if (!j->is_measured)
        return json_pack("{so}", "relative_l2", rd_json_real(j->error));
    double known = d->nonfinite ? NAN : 1; /* The sums leave out the elements that differ most. */
    json_t *position = d->elements && !j->is_rearranged
                           ? rd_position_array(d->position, difference->shape, difference->ndim)
                           : json_array();
    json_t *object =
        json_pack("{so so so so so so so sI}", "relative_l2", rd_json_real(known * d->relative_l2), "cosine",
                  rd_json_real(known * d->cosine), "factor", rd_json_real(known * d->factor), "max_abs",
                  rd_json_real(known * d->max_abs), "position", position, "a", rd_value_object(d->a), "b",
                  rd_value_object(d->b), "nonfinite", (json_int_t)d->nonfinite);
    if (j->channels.are_known && !d->nonfinite)
        json_object_update_new(object, json_pack("{sI so so}", "channel", (json_int_t)j->channels.worst,
                                                 "channel_error", rd_json_real(j->channels.worst_error),
                                                 "channel_median", rd_json_real(j->channels.median_error)));
    if (j->is_rearranged)
        json_object_set_new(object, "layout", json_string(rd_layout_text(j->layout).message));
    return object;
}

static json_t *difference_object(const struct rd_difference *difference)
{
    static const char *const reasons[] = {
        [RD_REASON_SHAPE] = "shape",   [RD_REASON_DTYPE] = "dtype",           [RD_REASON_BYTES] = "bytes",
        [RD_REASON_VALUES] = "values", [RD_REASON_CHANNEL] = "channel",       [RD_REASON_NONFINITE] = "nonfinite",
        [RD_REASON_LAYOUT] = "layout", [RD_REASON_STATISTICS] = "statistics",
    };
    static const char *const statistics[] = {[RD_BY_L2] = "l2",   [RD_BY_MEAN] = "mean",   [RD_BY_MIN] = "min",
                                             [RD_BY_MAX] = "max", [RD_BY_ZEROS] = "zeros", [RD_BY_HASH] = "hash"};
    if (!difference->moment.is_set)
        return NULL;
    const struct rd_comparison *j = &difference->comparison;
    json_t *record = rd_copy_object(difference->records[0]), *measures = measures_object(difference);
    json_object_update_new(measures, json_pack("{ss? so ss*}", "reason", reasons[j->reason], "allowed",
                                               rd_json_real(j->allowed), "statistic", statistics[j->statistic]));
    json_object_set_new(record, "difference", measures);
    json_object_set_new(record, "other", rd_copy_object(difference->records[1]));
    return record;
}

static json_t *first_object(const struct rd_findings *f)
{
    json_t *first = difference_object(&f->first),
           *ranks = f->first.culprits.where.rank_count ? json_array() : json_null();
    for (size_t i = 0; i < f->first.culprits.where.rank_count; i++)
        json_array_append_new(ranks, json_integer(f->first.culprits.where.ranks[i]));
    json_object_set_new(first, "ranks", ranks);
    json_object_set_new(first, "token", rd_token_object(&f->token));
    return first;
}

static json_t *call_object(const struct rd_copy *call)
{
    if (!call)
        return NULL;
    const struct rd_record *r = &call->record;
    json_t *record = rd_copy_object(call);
    json_t *object = json_pack("{ss sI sI sI}", "name", r->name, "call", (json_int_t)r->call, "step",
                               (json_int_t)r->step, "rank", (json_int_t)r->rank);
    json_object_update_missing(object, json_object_get(json_object_get(record, "attributes"), "operator"));
    json_decref(record);
    return object;
}

static json_t *origin_object(const struct rd_parting *parting)
{
    static const char *const causes[] = {
        [RD_PARTS_BY_OPERATOR] = "operator",  [RD_PARTS_BY_RANDOM] = "random",        [RD_PARTS_BY_INPUT] = "input",
        [RD_PARTS_BY_INSERTION] = "inserted", [RD_PARTS_BY_REPLACEMENT] = "replaced", [RD_PARTS_UNKNOWN] = "unknown",
    };
    int side = parting->calls[RD_SIDE_A] ? RD_SIDE_A : RD_SIDE_B;
    json_t *origin = call_object(parting->calls[side]);
    json_object_update_new(origin, json_pack("{ss ss so?}", "cause", causes[parting->cause], "run", side ? "b" : "a",
                                             "other", side ? NULL : call_object(parting->calls[RD_SIDE_B])));
    if (parting->cause == RD_PARTS_BY_INPUT)
        json_object_set_new(origin, "input", json_integer(parting->input));
    return origin;
}

static json_t *list_unmatched(struct rd_diff *d)
{
    json_t *list = json_array();
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < d->findings.unmatched_capacity[side]; i++) {
            const struct rd_unmatched *u = &d->findings.unmatched[side][i];
            if (!u->count)
                continue;
            const struct rd_tap_entry *tap = &rd_diff_reading(d, side)->catalog.taps[i];
            json_array_append_new(list,
                                  json_pack("{ss ss ss ss sI sI sI sI}", "run", side ? "b" : "a", "model", tap->model,
                                            "name", tap->name, "kind", rd_kind_text(tap->kind), "index",
                                            (json_int_t)tap->index, "count", (json_int_t)u->count, "first_step",
                                            (json_int_t)u->first_step, "last_step", (json_int_t)u->last_step));
        }
    }
    return list;
}

static json_t *counts_object(const struct rd_findings *f)
{
    return json_pack("{sI sI sI sI sI sI}", "identical", (json_int_t)f->identical, "close", (json_int_t)f->close,
                     "different", (json_int_t)f->ledger.faults, "uncompared",
                     (json_int_t)rd_ledger_uncompared(&f->ledger), "only_a", (json_int_t)f->unmatched_counts[RD_SIDE_A],
                     "only_b", (json_int_t)f->unmatched_counts[RD_SIDE_B]);
}

static double tolerance_of(const struct rd_diff *d)
{
    if (rd_diff_is_exact(d) || d->question.options.tolerance)
        return d->question.options.tolerance;
    return rd_precisions[d->findings.coarsest ? d->findings.coarsest : RD_PRECISION_F32].tolerance;
}

int rd_names_diff_answer(struct rd_diff *d, json_t **answer)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "close", [RD_FOUND] = "different", [RD_INCOMPLETE] = "incomplete"};
    const struct rd_findings *f = &d->findings;
    enum rd_verdict verdict = rd_verdict_of(&f->ledger);
    json_t *worst = json_array();
    for (int i = 0; i < RD_WORST; i++)
        json_array_append_new(worst, difference_object(&f->worst[i]));
    *answer = json_pack(
        "{ss so? so? so? so so so so sf sn so so so so? so}", "verdict",
        verdict == RD_CLEAN && rd_findings_show_identity(f) ? "identical" : verdicts[verdict], "first", first_object(f),
        "origin", origin_object(&f->parting), "first_inexact",
        difference_object(f->first_inexact.moment.is_set ? &f->first_inexact : &f->first), "worst", worst, "unmatched",
        list_unmatched(d), "uncompared", rd_list_uncompared(&f->ledger), "counts", counts_object(f), "tolerance",
        tolerance_of(d), "summary", "status", rd_status_of_both(f->sweep), "covered",
        rd_coverage_object(&f->covered, &rd_diff_reading(d, RD_SIDE_A)->catalog), "notes", rd_list_notes(&f->ledger),
        "shift", f->shift.by ? json_integer(f->shift.by) : NULL, "factor", rd_json_real(rd_findings_factor(f)));
    if (!*answer || json_object_set_new(*answer, "summary", rd_diff_summary(d, verdict, *answer)) < 0)
        return rd_fail_memory(d->question.err);
    return (int)verdict;
}
