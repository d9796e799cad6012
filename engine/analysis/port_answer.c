/* The answer of a diff by values, as JSON. It has the keys of any other diff too. */
#include <stdlib.h>
#include <string.h>

#include "analysis/coverage.h"
#include "analysis/diff.h"
#include "analysis/port.h"

static int verdict_of(const struct rd_port *port)
{
    if (port->finding.fault || port->alignment.mismatch.is_set)
        return RD_FOUND;
    if (!port->searched || port->alignment.leaves_some_out || port->unmeasured_segments)
        return RD_INCOMPLETE;
    for (int side = 0; side < 2; side++) {
        const struct rd_port_run *run = &port->runs[side];
        if (!port->coverage[side].ends_paired || port->coverage[side].stretch.count)
            return RD_INCOMPLETE;
        if (run->has_damage || run->has_other_ranks || !run->batch->run->status.complete)
            return RD_INCOMPLETE;
    }
    return RD_CLEAN;
}

static json_t *record_of(const struct rd_port *port, int side, uint32_t tensor)
{
    return tensor == RD_NONE ? NULL : rd_kept_object(port->runs[side].batch, port->runs[side].tensors[tensor].record);
}

/* The pair's records in the passes of its worst token, with its measures. */
static json_t *describe(const struct rd_port *port, size_t number, const char *reason, double allowed)
{
    if (number == SIZE_MAX)
        return NULL;
    const struct rd_port_pair *pair = &port->pairs.items[number];
    const uint32_t *passes = pair->now.worst_token ? pair->now.worst_token->pass : port->judged.first->pass;
    json_t *records[2];
    for (int side = 0; side < 2; side++) {
        uint32_t tensor = rd_port_same_in(&port->runs[side], pair->tensors[side], passes[side]);
        records[side] = record_of(port, side, tensor == RD_NONE ? pair->tensors[side] : tensor);
    }
    json_t *difference =
        json_pack("{ss? so so so so sI ss}", "reason", reason, "allowed", rd_json_real(allowed), "relative_l2",
                  rd_json_real(pair->largest_error), "cosine", rd_json_real(pair->now.cosine), "factor",
                  rd_json_real(pair->now.factor), "nonfinite", (json_int_t)pair->now.nonfinite, "layout",
                  rd_port_layout_text(pair).text);
    json_object_set_new(records[0], "difference", difference);
    json_object_set_new(records[0], "other", records[1]);
    return records[0];
}

static json_t *describe_first(const struct rd_port *port)
{
    static const char *const reasons[] = {[RD_FAULT_JUMP] = "values",
                                          [RD_FAULT_TOKEN] = "values",
                                          [RD_FAULT_TWIN] = "twin",
                                          [RD_FAULT_LAYOUT] = "layout"};
    const struct rd_port_finding *finding = &port->finding;
    const struct rd_token_mismatch *mismatch = &port->alignment.mismatch;
    if (finding->fault) {
        bool is_nonfinite = port->pairs.items[finding->first].now.nonfinite;
        return describe(port, finding->first, is_nonfinite ? "nonfinite" : reasons[finding->fault], finding->allowed);
    }
    if (!mismatch->is_set)
        return NULL;
    json_t *record =
        record_of(port, 0, mismatch->tensor[0] == RD_NONE ? port->alignment.ids_of_a : mismatch->tensor[0]);
    json_object_update_new(record,
                           json_pack("{so? s{ss si sI sI}}", "other", record_of(port, 1, mismatch->tensor[1]),
                                     "difference", "reason", "tokens", "allowed", 0, "sequence",
                                     (json_int_t)mismatch->sequence, "position", (json_int_t)mismatch->position));
    return record;
}

static json_t *list_worst(const struct rd_port *port)
{
    const struct rd_port_pair *pairs = port->pairs.items;
    size_t worst[RD_WORST + 1], count = 0;
    for (size_t i = 0; i < port->pairs.count; i++) {
        if (pairs[i].is_dropped || !(pairs[i].largest_error > 0))
            continue;
        size_t place = count;
        for (; place > 0 && pairs[worst[place - 1]].largest_error < pairs[i].largest_error; place--)
            worst[place] = worst[place - 1];
        worst[place] = i;
        count = rd_min(count + 1, RD_WORST);
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, describe(port, worst[i], NULL, NAN));
    return list;
}

static json_t *identity_of(const struct rd_port *port, int side, uint32_t tensor)
{
    const struct rd_tap_entry *tap = rd_port_tap(&port->runs[side], tensor);
    const struct rd_kept *record = port->runs[side].tensors[tensor].record;
    return json_pack("{ss ss ss sI sI sI}", "model", tap->model, "name", tap->name, "kind", rd_kind_text(tap->kind),
                     "index", (json_int_t)tap->index, "call", (json_int_t)record->call, "step",
                     (json_int_t)record->step);
}

static json_t *list_token_errors(const struct rd_port *port, const struct rd_port_pair *pair)
{
    json_t *list = json_array();
    for (size_t i = 0; pair->token_errors && i < port->bin_count; i++)
        json_array_append_new(list, rd_json_real(pair->token_errors[i]));
    return list;
}

/* `tensor` is the pair's own, or a copy of it. */
static json_t *pair_object(const struct rd_port *port, size_t number, uint32_t tensor)
{
    static const char *const bases[] = {
        [RD_BY_VALUES] = "values", [RD_BY_NAMES] = "names", [RD_BY_PATTERN] = "pattern", [RD_BY_ORDER] = "order"};
    const struct rd_port_pair *pair = &port->pairs.items[number];
    bool is_after = port->finding.fault && number > port->finding.first;
    bool is_first = port->finding.fault && number == port->finding.first;
    json_t *object = identity_of(port, 0, tensor);
    json_object_update_new(object, json_pack("{so so so ss ss ss so}", "other", identity_of(port, 1, pair->tensors[1]),
                                             "error", rd_json_real(pair->largest_error), "allowed",
                                             rd_json_real(is_after ? NAN : pair->allowed), "layout",
                                             rd_port_layout_text(pair).text, "by", bases[pair->basis], "state",
                                             is_first   ? "first"
                                             : is_after ? "after"
                                                        : "good",
                                             "token_errors", list_token_errors(port, pair)));
    return object;
}

struct listing {
    json_t *pairs, *names, *unmatched;
    struct rd_coverage covered;
    size_t *first_pairs; /* By A's tensor: 1 + the number of its first pair. */
};

static int list_pairs_of(struct listing *listing, const struct rd_port *port, uint32_t tensor)
{
    const struct rd_port_run *run = &port->runs[0];
    uint32_t owner = listing->first_pairs[tensor] ? tensor : run->tensors[tensor].original;
    const char *name = rd_port_tap(run, tensor)->name;
    for (size_t i = listing->first_pairs[owner] - 1; i < port->pairs.count && port->pairs.items[i].tensors[0] == owner;
         i++) {
        const struct rd_port_pair *pair = &port->pairs.items[i];
        if (pair->is_dropped)
            continue;
        if (pair->basis != RD_BY_ORDER && !json_object_get(listing->names, name) && !strchr(name, '*') &&
            !strchr(rd_port_tap(&port->runs[1], pair->tensors[1])->name, '*'))
            json_object_set_new(listing->names, name, json_string(rd_port_tap(&port->runs[1], pair->tensors[1])->name));
        if (json_array_append_new(listing->pairs, pair_object(port, i, tensor)) < 0)
            return -ENOMEM;
        const struct rd_kept *record = run->tensors[tensor].record;
        const struct rd_segment *last = &port->judged.first[port->judged.count - 1];
        if (rd_coverage_add(&listing->covered, record->tap, record->rank, run->tensors[0].record->step) < 0 ||
            rd_coverage_add(&listing->covered, record->tap, record->rank,
                            run->tensors[run->passes[last->pass[0]].first].record->step) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void list_unmatched(struct listing *listing, const struct rd_port *port, int side)
{
    const struct rd_port_run *run = &port->runs[side];
    for (uint32_t i = rd_searched_pass(port, side)->first; i < rd_searched_pass(port, side)->end; i++) {
        const struct rd_port_tensor *original = &run->tensors[run->tensors[i].original];
        if (port->coverage[side].is_paired[run->tensors[i].original] || !rd_port_is_distinctive(original))
            continue;
        json_t *object = identity_of(port, side, i);
        json_int_t step = rd_json_int(object, "step");
        json_object_update_new(object, json_pack("{ss si sI sI}", "run", side ? "b" : "a", "count", 1, "first_step",
                                                 step, "last_step", step));
        json_array_append_new(listing->unmatched, object);
    }
}

static int list_tensors(struct listing *listing, const struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    listing->first_pairs = calloc(pass->end, sizeof(*listing->first_pairs));
    int rc = listing->first_pairs ? 0 : -ENOMEM;
    for (size_t i = port->pairs.count; i-- > 0 && rc == 0;)
        listing->first_pairs[port->pairs.items[i].tensors[0]] = i + 1;
    for (uint32_t i = pass->first; i < pass->end && rc == 0; i++)
        rc = list_pairs_of(listing, port, i);
    free(listing->first_pairs);
    list_unmatched(listing, port, 0);
    list_unmatched(listing, port, 1);
    return rc;
}

static json_t *counts_object(const struct rd_port *port)
{
    json_int_t counts[RD_OUTCOME_END] = {0};
    for (size_t i = 0; i < port->pairs.count; i++) {
        bool is_wrong = port->finding.fault && i >= port->finding.first;
        if (!port->pairs.items[i].is_dropped)
            counts[is_wrong && (i == port->finding.first || port->pairs.items[i].largest_error > port->finding.allowed)
                       ? RD_DIFFERENT
                       : RD_CLOSE]++;
    }
    const struct rd_port_coverage *a = &port->coverage[0], *b = &port->coverage[1];
    return json_pack("{si sI sI si sI sI}", "identical", 0, "close", counts[RD_CLOSE], "different",
                     counts[RD_DIFFERENT], "uncompared", 0, "only_a", (json_int_t)(a->total - a->paired), "only_b",
                     (json_int_t)(b->total - b->paired));
}

static json_t *tokens_object(const struct rd_port *port)
{
    const struct rd_alignment *a = &port->alignment;
    return json_pack("{sI sb sI sI sI}", "aligned", (json_int_t)a->token_count, "ids_checked", a->has_ids, "padding_a",
                     (json_int_t)a->padding[0], "padding_b", (json_int_t)a->padding[1], "in_bin",
                     (json_int_t)port->tokens_in_bin);
}

int rd_port_conclude(struct rd_port *port, json_t **answer)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "close", [RD_FOUND] = "different", [RD_INCOMPLETE] = "incomplete"};
    struct listing listing = {.pairs = json_array(), .names = json_object(), .unmatched = json_array()};
    json_t *hints = json_array();
    int rc = port->finding.fault ? rd_port_say_hints(port, hints) : 0;
    if (rc == 0 && port->searched && list_tensors(&listing, port) < 0)
        rc = rd_fail_memory(port->err);
    int verdict = verdict_of(port);
    const struct rd_port_coverage *coverage = &port->coverage[0];
    json_t *summary = rd_port_summary(port, verdict, hints);
    *answer =
        json_pack("{ss so? so? so sf so so so so}", "verdict", verdicts[verdict], "first", describe_first(port),
                  "last_good", port->finding.fault ? describe(port, port->finding.last_good, NULL, NAN) : NULL, "hints",
                  hints, "coverage", coverage->total ? (double)coverage->paired / coverage->total : 0, "tokens",
                  tokens_object(port), "pairs", listing.pairs, "names", listing.names, "summary", summary);
    json_t *status = json_pack("{so so}", "a", rd_status_json(&port->runs[0].batch->run->status), "b",
                               rd_status_json(&port->runs[1].batch->run->status));
    json_t *common = json_pack("{sn sn so so s[] so sf so so s[]}", "origin", "first_inexact", "worst",
                               list_worst(port), "unmatched", listing.unmatched, "uncompared", "counts",
                               counts_object(port), "tolerance", port->options.tolerance, "status", status, "covered",
                               rd_coverage_object(&listing.covered, &port->runs[0].batch->catalog), "notes");
    rd_coverage_free(&listing.covered);
    if (json_object_update_new(*answer, common) < 0 && rc == 0)
        rc = rd_fail_memory(port->err);
    return rc < 0 ? rc : verdict;
}
