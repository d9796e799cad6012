/* The answer of a diff by values, as JSON. It has the keys of any other diff too. */
#include <stdlib.h>

#include "present/diff.h"

static json_t *kept_object(const struct rd_port *port, int side, const struct rd_kept *kept)
{
    struct rd_copy *copy = kept ? rd_copy_of_kept(port->runs[side].batch, kept) : NULL;
    json_t *record = rd_copy_object(copy);
    free(copy);
    return record;
}

static json_t *record_of(const struct rd_port *port, int side, uint32_t tensor)
{
    return kept_object(port, side, port->runs[side].tensors[tensor].record);
}

/* The pair's records in the passes that were judged last, with its measures. */
static json_t *describe(const struct rd_port *port, size_t number, const char *reason, double allowed)
{
    if (number == SIZE_MAX)
        return NULL;
    const struct rd_port_pair *pair = &port->pairs.items[number];
    json_t *record = record_of(port, 0, rd_pair_judged_tensor(port, pair, 0));
    json_t *difference =
        json_pack("{ss? so so so so sI ss}", "reason", reason, "allowed", rd_json_real(allowed), "relative_l2",
                  rd_json_real(pair->largest_error), "cosine", rd_json_real(pair->now.row_cosine), "factor",
                  rd_json_real(pair->now.factor), "nonfinite", (json_int_t)pair->now.nonfinite, "layout",
                  rd_layout_text(pair->layout).message);
    json_object_set_new(record, "difference", difference);
    json_object_set_new(record, "other", record_of(port, 1, rd_pair_judged_tensor(port, pair, 1)));
    return record;
}

static json_t *describe_logprobs(const struct rd_port_diff *d, const struct rd_logprob_finding *finding)
{
    const struct rd_kept *records[2];
    records[d->common.alignment.engine] = finding->gap.worst.engine_record;
    records[!d->common.alignment.engine] = finding->trainer_record;
    json_t *record = kept_object(d->stages, 0, records[0]);
    json_object_update_new(record, json_pack("{so? s{ss so so}}", "other", kept_object(d->stages, 1, records[1]),
                                             "difference", "reason", "logprobs", "allowed",
                                             rd_json_real(finding->allowed), "mean", rd_json_real(finding->gap.mean)));
    return record;
}

static json_t *describe_first(const struct rd_port_diff *d)
{
    static const char *const reasons[] = {[RD_FAULT_JUMP] = "values",
                                          [RD_FAULT_TOKEN] = "values",
                                          [RD_FAULT_TWIN] = "twin",
                                          [RD_FAULT_LAYOUT] = "layout"};
    if (d->found) {
        const struct rd_port_finding *finding = &d->found->finding;
        bool is_nonfinite = d->found->pairs.items[finding->first].now.nonfinite;
        return describe(d->found, finding->first, is_nonfinite ? "nonfinite" : reasons[finding->fault],
                        finding->allowed);
    }
    if (rd_port_logprob_finding(d))
        return describe_logprobs(d, rd_port_logprob_finding(d));
    const struct rd_port *port = &d->stages[RD_STAGE_FORWARD];
    const struct rd_token_mismatch *mismatch = &d->common.alignment.mismatch;
    if (!mismatch->is_set)
        return NULL;
    const struct rd_kept *ids = mismatch->records[0];
    uint32_t pass = mismatch->sequences[0] ? mismatch->sequences[0]->last_pass : 0;
    json_t *record = kept_object(port, 0, ids ? ids : rd_ids_record(d->common.alignment.streams, port->runs, pass));
    json_object_update_new(record,
                           json_pack("{so? s{ss si sI sI}}", "other", kept_object(port, 1, mismatch->records[1]),
                                     "difference", "reason", "tokens", "allowed", 0, "sequence",
                                     (json_int_t)mismatch->sequence, "position", (json_int_t)mismatch->position));
    return record;
}

struct ranked {
    const struct rd_port *port;
    size_t number;
    double error;
};

static json_t *list_worst(const struct rd_port_diff *d)
{
    struct ranked worst[RD_WORST + 1];
    size_t count = 0;
    for (const struct rd_port *port = d->stages; port < d->stages + RD_STAGE_END; port++) {
        for (size_t i = 0; i < port->pairs.count; i++) {
            const struct rd_port_pair *pair = &port->pairs.items[i];
            if (!rd_pair_is_shown(port, pair) || !(pair->largest_error > 0))
                continue;
            size_t place = count;
            for (; place > 0 && worst[place - 1].error < pair->largest_error; place--)
                worst[place] = worst[place - 1];
            worst[place] = (struct ranked){.port = port, .number = i, .error = pair->largest_error};
            count = rd_min(count + 1, RD_WORST);
        }
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, describe(worst[i].port, worst[i].number, NULL, NAN));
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

struct listing {
    const struct rd_port_diff *diff;
    json_t *pairs, *names, *unmatched;
    struct rd_coverage covered;
    json_int_t close, different, only[2], paired, total;
};

static const char *state_of(const struct rd_port_diff *d, const struct rd_port *port, size_t number)
{
    if (port == d->found && number == port->finding.first)
        return "first";
    bool follows_in_stage = port->finding.fault && number >= port->finding.first;
    return follows_in_stage || (d->found && !port->pairs.items[number].has_agreed && port != d->found) ? "after"
                                                                                                       : "good";
}

/* `tensor` is the pair's own, or a copy of it. */
static json_t *pair_object(const struct rd_port_diff *d, const struct rd_port *port, size_t number, uint32_t tensor)
{
    static const char *const bases[] = {[RD_BY_VALUES] = "values",
                                        [RD_BY_NAMES] = "names",
                                        [RD_BY_PATTERN] = "pattern",
                                        [RD_BY_ORDER] = "order",
                                        [RD_BY_FORWARD] = "forward"};
    const struct rd_port_pair *pair = &port->pairs.items[number];
    const char *state = state_of(d, port, number);
    json_t *object = identity_of(port, 0, tensor), *token_errors = json_array();
    for (size_t i = 0; pair->token_errors && i < d->bin_count; i++)
        json_array_append_new(token_errors, rd_json_real(pair->token_errors[i]));
    json_object_update_new(object, json_pack("{so so so ss ss ss so}", "other", identity_of(port, 1, pair->tensors[1]),
                                             "error", rd_json_real(pair->largest_error), "allowed",
                                             rd_json_real(*state == 'a' ? NAN : pair->allowed), "layout",
                                             rd_layout_text(pair->layout).message, "by", bases[pair->basis], "state",
                                             state, "token_errors", token_errors));
    return object;
}

static int list_pair(struct listing *listing, const struct rd_port *port, size_t number, uint32_t tensor)
{
    const struct rd_port_run *run = &port->runs[0];
    const struct rd_port_pair *pair = &port->pairs.items[number];
    const char *name = rd_port_tap(run, tensor)->name, *twin = rd_port_tap(&port->runs[1], pair->tensors[1])->name;
    if (pair->basis != RD_BY_ORDER && !json_object_get(listing->names, name) && !strchr(name, '*') &&
        !strchr(twin, '*'))
        json_object_set_new(listing->names, name, json_string(twin));
    const struct rd_kept *record = run->tensors[tensor].record;
    int64_t last_step = run->passes[port->judged.first[port->judged.count - 1].pass[0]].step;
    if (json_array_append_new(listing->pairs, pair_object(listing->diff, port, number, tensor)) < 0 ||
        rd_coverage_add(&listing->covered, record->tap, record->rank, run->passes->step) < 0)
        return -ENOMEM;
    return rd_coverage_add(&listing->covered, record->tap, record->rank, last_step);
}

static void list_unmatched(struct listing *listing, const struct rd_port *port, int side)
{
    const struct rd_port_run *run = &port->runs[side];
    for (uint32_t i = rd_searched_pass(port, side)->first; i < rd_searched_pass(port, side)->end; i++) {
        const struct rd_port_tensor *original = &run->tensors[run->tensors[i].original];
        if (port->coverage[side].is_paired[run->tensors[i].original] || !rd_port_is_distinctive(original) ||
            !original->is_asked || original->addend != RD_NONE)
            continue;
        json_t *object = identity_of(port, side, i);
        json_int_t step = rd_json_int(object, "step");
        json_object_update_new(object, json_pack("{ss si sI sI}", "run", side ? "b" : "a", "count", 1, "first_step",
                                                 step, "last_step", step));
        json_array_append_new(listing->unmatched, object);
    }
    listing->only[side] += port->coverage[side].total - port->coverage[side].paired;
}

static int list_stage(struct listing *listing, const struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    const struct rd_port_pair *pairs = port->pairs.items;
    size_t *first_pairs =
        calloc(pass->end + 1, sizeof(*first_pairs)); /* By A's tensor: 1 + the number of its first pair. */
    int rc = first_pairs ? 0 : -ENOMEM;
    for (size_t i = port->pairs.count; i-- > 0 && rc == 0;) {
        first_pairs[pairs[i].tensors[0]] = i + 1;
        const char *state = state_of(listing->diff, port, i);
        bool differs =
            *state == 'f' || (*state == 'a' && pairs[i].largest_error > listing->diff->found->finding.allowed);
        listing->different += rd_pair_is_shown(port, &pairs[i]) && differs;
        listing->close += rd_pair_is_shown(port, &pairs[i]) && !differs;
    }
    for (uint32_t tensor = pass->first; tensor < pass->end && rc == 0; tensor++) {
        uint32_t owner = first_pairs[tensor] ? tensor : port->runs[0].tensors[tensor].original;
        for (size_t i = first_pairs[owner] - 1; i < port->pairs.count && pairs[i].tensors[0] == owner && rc == 0; i++)
            rc = rd_pair_is_shown(port, &pairs[i]) ? list_pair(listing, port, i, tensor) : 0;
    }
    free(first_pairs);
    list_unmatched(listing, port, 0);
    list_unmatched(listing, port, 1);
    listing->paired += port->coverage[0].paired;
    listing->total += port->coverage[0].total;
    return rc;
}

static json_t *tokens_object(const struct rd_port_diff *d)
{
    const struct rd_alignment *a = &d->common.alignment;
    return json_pack("{sI sb sI sI sI}", "aligned", (json_int_t)a->token_count, "ids_checked", a->has_ids, "padding_a",
                     (json_int_t)a->streams[0].sequences.padding, "padding_b",
                     (json_int_t)a->streams[1].sequences.padding, "in_bin", (json_int_t)d->tokens_in_bin);
}

static json_t *sequences_object(const struct rd_alignment *a)
{
    return json_pack("{sI sI sI sI}", "a", (json_int_t)a->streams[0].sequences.count, "b",
                     (json_int_t)a->streams[1].sequences.count, "compared_a", (json_int_t)a->compared[0], "compared_b",
                     (json_int_t)a->compared[1]);
}

int rd_port_answer(struct rd_port_diff *d, json_t **answer)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "close", [RD_FOUND] = "different", [RD_INCOMPLETE] = "incomplete"};
    static const enum rd_stage order[] = {RD_STAGE_WEIGHTS, RD_STAGE_FORWARD, RD_STAGE_GRADIENTS, RD_STAGE_SUMS};
    const struct rd_ledger *ledger = &d->common.ledger;
    enum rd_verdict verdict = rd_verdict_of(ledger);
    struct listing listing = {.diff = d, .pairs = json_array(), .names = json_object(), .unmatched = json_array()};
    int rc = 0;
    for (size_t i = 0; i < rd_countof(order) && rc == 0; i++)
        rc = d->stages[order[i]].searched ? list_stage(&listing, &d->stages[order[i]]) : 0;
    json_t *hints = json_array(), *summary = rd_port_summary(d, verdict, hints);
    json_t *first = verdict == RD_FOUND ? describe_first(d) : NULL;
    if (first)
        rd_port_add_token(d, first);
    *answer = json_pack("{ss so? so? so sf so so so so so so}", "verdict", verdicts[verdict], "first", first,
                        "last_good", d->found ? describe(d->found, d->found->finding.last_good, NULL, NAN) : NULL,
                        "hints", hints, "coverage", listing.total ? (double)listing.paired / (double)listing.total : 0,
                        "tokens", tokens_object(d), "sequences", sequences_object(&d->common.alignment), "logprobs",
                        rd_port_logprobs_object(d), "pairs", listing.pairs, "names", listing.names, "summary", summary);
    json_t *counts = json_pack("{si sI sI sI sI sI}", "identical", 0, "close", listing.close, "different",
                               listing.different, "uncompared", (json_int_t)rd_ledger_uncompared(ledger), "only_a",
                               listing.only[0], "only_b", listing.only[1]);
    json_t *common =
        json_pack("{sn sn so so so so sf so so so sn so}", "origin", "first_inexact", "worst", list_worst(d),
                  "unmatched", listing.unmatched, "uncompared", rd_list_uncompared(ledger), "counts", counts,
                  "tolerance", d->common.question.options.tolerance, "status", rd_status_of_both(&d->sweep), "covered",
                  rd_coverage_object(&listing.covered, &d->sweep.batches->reading.catalog), "notes",
                  rd_list_notes(ledger), "shift", "factor", rd_json_real(d->found ? d->hints.common_factor : NAN));
    rd_coverage_free(&listing.covered);
    if (json_object_update_new(*answer, common) < 0 || rc < 0)
        return rd_fail_memory(d->common.question.err);
    return (int)verdict;
}
