/* A diff by values, in words. */
#include <stdio.h>

#include "answers/port/stream.h"
#include "present/answers.h"
#include "present/diff.h"

#define NOISY_ERROR 0.05

static struct rd_label label_of(const struct rd_port *port, int side, uint32_t tensor)
{
    const struct rd_tap_entry *tap = rd_port_tap(&port->runs[side], tensor);
    uint32_t call = port->runs[side].tensors[tensor].occurrence;
    struct rd_label label;
    if (port->runs[side].tensors[tensor].addend != RD_NONE)
        snprintf(label.text, sizeof(label.text), "%s (the sum of its outputs)", tap->name);
    else if (tap->kind == RD_KIND_INPUT || port->stage != RD_STAGE_FORWARD || tap->index ||
             call) /* "%.0u" prints nothing for 0. */
        snprintf(label.text, sizeof(label.text), "%s (%s%s%.0u%s%.0u)", tap->name, rd_kind_text(tap->kind),
                 tap->index ? " " : "", tap->index, call ? ", call " : "", call);
    else
        snprintf(label.text, sizeof(label.text), "%s", tap->name);
    return label;
}

static struct rd_label name_in(const struct rd_port *port, size_t pair, int side)
{
    return label_of(port, side, port->pairs.items[pair].tensors[side]);
}

static double error_of(const struct rd_port *port, size_t pair)
{
    return port->pairs.items[pair].error;
}

static void say_mismatch(const struct rd_port_diff *d, json_t *summary)
{
    const struct rd_port_run *runs = d->stages[RD_STAGE_FORWARD].runs;
    const struct rd_token_mismatch *m = &d->common.alignment.mismatch;
    int present = !m->records[0];
    struct rd_error where;
    rd_format(&where, m->sequence ? "position %u of sequence %u" : "position %u", m->position, m->sequence);
    if (m->is_of_masks) {
        rd_say(summary, "The masks differ: the runs have the same token ids, but not the same padding, from %s on.",
               where.message);
        return;
    }
    const char *opening = m->is_generated ? "The generated tokens differ" : "The input tokens differ";
    if (!m->records[!present])
        rd_say(summary, "%s: %s ends at %s, where %s goes on with the token %" PRId64 ".", opening,
               rd_side_name(!present), where.message, rd_side_name(present), m->id[present]);
    else
        rd_say(summary, "%s at %s: %s of A has %" PRId64 ", and %s of B has %" PRId64 ".", opening, where.message,
               rd_port_input_name(&runs[0], m->records[0]), m->id[0], rd_port_input_name(&runs[1], m->records[1]),
               m->id[1]);
    rd_port_say_parted(d, summary);
    if (m->doubt == RD_DOUBT_PADDING)
        rd_say(summary, "That may be padding, and a run does not say so. Dump its attention mask too, or its rows.");
    else if (m->doubt == RD_DOUBT_SAMPLES)
        rd_say(summary, "They may be two samples, each in only one run. Store all the requests that are scored.");
    else if (m->is_generated && d->common.alignment.engine >= 0)
        rd_say(summary, "The trainer may have encoded the text again. Give it the ids that were sampled.");
    else if (m->is_generated)
        rd_say(summary, "Only the tokens before it were compared. Feed both runs the same tokens to compare more.");
    else if (m->shifted_side >= 0)
        rd_say(summary, "%s seems to have one more token there, such as a start token.", rd_side_name(m->shifted_side));
    else
        rd_say(summary, "Check the prompt, its template and the tokenizer.");
}

static void say_unchecked_between(const struct rd_port *port, json_t *summary)
{
    const struct rd_port_finding *f = &port->finding;
    uint32_t start =
        f->last_good == SIZE_MAX ? rd_searched_pass(port, 0)->first : port->pairs.items[f->last_good].tensors[0] + 1;
    uint32_t count = 0, first = 0;
    for (uint32_t i = port->pairs.items[f->first].tensors[0]; i-- > start;) {
        if (rd_port_is_candidate(&port->runs[0], i) && !port->coverage[0].is_paired[i]) {
            count++;
            first = i;
        }
    }
    if (count == 1)
        rd_say(summary, "The mistake may also be in %s, which comes just before it and has no twin.",
               label_of(port, 0, first).text);
    else if (count)
        rd_say(summary, "The mistake may also be in the %u tensors before it that have no twin, from %s on.", count,
               label_of(port, 0, first).text);
}

static void say_hints(const struct rd_port_diff *d, json_t *hints)
{
    const struct rd_port *port = d->found;
    const struct rd_port_finding *f = &port->finding;
    const struct rd_port_pair *pair = &port->pairs.items[f->first];
    const struct rd_port_hints *h = &d->hints;
    if (f->fault == RD_FAULT_TWIN)
        rd_say(hints, "By the other layers, its twin would be %s. Two weights or tensors may be swapped.",
               label_of(port, 1, pair->usual_twin).text);
    if (f->fault == RD_FAULT_LAYOUT)
        rd_say(hints, "Its layout in B is \"%s\", but that of %s is \"%s\".", rd_layout_text(pair->layout).message,
               name_in(port, f->precedent, 0).text, rd_layout_text(port->pairs.items[f->precedent].layout).message);
    if (isnan(h->common_factor))
        rd_say_hint(hints, h->hint, &pair->now, &h->form);
    rd_say_common_factor(hints, h->common_factor);
    if (h->first_wrong_position)
        rd_say(hints,
               "Only later positions are wrong, from %u on. Suspect what depends on the position or on earlier tokens: "
               "RoPE, the attention's scale or mask, or the cache.",
               h->first_wrong_position);
    if (h->good_from_position)
        rd_say(hints, "Only the positions up to %u are wrong. Suspect a mask, or the positions of padded sequences.",
               h->good_from_position - 1);
    if (d->choices[0].has_adapters || d->choices[1].has_adapters)
        rd_say(hints,
               "The trainer has adapters on. If that layer has one, check that the engine gets its latest values.");
    if (h->cached_tokens)
        rd_say(hints,
               "That sequence had its first %u tokens from a prefix cache, which earlier weights may have filled.",
               h->cached_tokens);
    if (h->follows_transpose)
        rd_say(hints, "The last good tensor has the same shape in both runs, but agrees only when it is transposed.");
}

static void say_what_came_before(const struct rd_port_diff *d, json_t *summary)
{
    const struct rd_port *port = d->found;
    const struct rd_port_finding *f = &port->finding;
    if (f->last_good != SIZE_MAX)
        rd_say(summary, "The last good tensor is %s, with an error of %.2g.", name_in(port, f->last_good, 0).text,
               error_of(port, f->last_good));
    if (f->last_good != SIZE_MAX && error_of(port, f->last_good) > NOISY_ERROR)
        rd_say(summary, "So much noise can hide an earlier mistake. If you can, also compare the runs in f32.");
    if (port->stage == RD_STAGE_GRADIENTS)
        rd_say(summary, "The forward pass agrees, so suspect the backward of what uses that tensor.");
    else if (port->stage == RD_STAGE_SUMS)
        rd_say(summary, "The forward pass agrees%s.",
               d->stages[RD_STAGE_GRADIENTS].pairs.count ? ", and so do the gradients that this one is made from" : "");
    else if (d->last_good_step >= 0)
        rd_say(summary,
               "The runs agree up to step %" PRId64
               ", so suspect what is carried over from there: an update of the weights, or a cache.",
               d->last_good_step);
    else if (f->last_good == SIZE_MAX && d->common.alignment.engine >= 0)
        rd_say(summary, "No tensor before it agrees, so check that the engine has got the trainer's weights.");
    else if (f->last_good == SIZE_MAX && port->stage == RD_STAGE_FORWARD && !d->hints.hint)
        rd_say(summary, "No tensor before it agrees. If none does, the runs may be of different models or inputs.");
    if (f->fault == RD_FAULT_JUMP && rd_port_has_tokens(port))
        say_unchecked_between(port, summary);
}

static void say_finding(const struct rd_port_diff *d, json_t *summary, json_t *hints)
{
    const struct rd_port *port = d->found;
    const struct rd_port_finding *f = &port->finding;
    const struct rd_port_pair *first = &port->pairs.items[f->first];
    const struct rd_port_run *run = &port->runs[0];
    const struct rd_tap_entry *tap = rd_port_tap(run, first->tensors[0]);
    struct rd_error when = {};
    if (run->passes->step != run->passes[run->pass_count - 1].step && d->common.alignment.engine != 0)
        rd_format(&when, " at step %" PRId64 ",", run->tensors[rd_pair_judged_tensor(port, first, 0)].record->step);
    rd_say(summary, "The %s first differ%s in %s, whose twin in B is %s%s.",
           tap->flags & RD_TAP_MODEL && tap->kind == RD_KIND_INPUT ? "inputs" : "runs", when.message,
           name_in(port, f->first, 0).text, first->basis == RD_BY_ORDER ? "probably " : "",
           name_in(port, f->first, 1).text);
    if (f->fault == RD_FAULT_JUMP)
        rd_say(summary, "Its error is %.2g, where at most %.2g was expected.", first->error, f->allowed);
    else if (f->fault == RD_FAULT_TOKEN)
        rd_say(summary, "Its error is %.2g at position %u, and %.2g on average.", first->now.largest_row_error,
               first->worst_token->position, first->error);
    else if (f->jump == f->first)
        rd_say(summary, "Its values agree, but are not in their usual places.");
    else
        rd_say(summary, "Its values agree, but the error then jumps to %.2g in %s.", error_of(port, f->jump),
               name_in(port, f->jump, 0).text);
    rd_port_say_token(d, summary);
    say_what_came_before(d, summary);
    say_hints(d, hints);
    json_array_extend(summary, hints);
    if (first->basis == RD_BY_ORDER && f->jump != f->first)
        rd_say(summary,
               "Those two were paired only by their order and shape. The next pair, at %s, has an error of %.2g.",
               name_in(port, f->jump, 0).text, error_of(port, f->jump));
    const struct rd_diff_options *options = &d->common.question.options;
    bool is_by_default = f->precision <= RD_PRECISION_F32 && !options->tolerance && !options->noise &&
                         d->last_good_step < 0 && d->common.alignment.engine < 0;
    if (f->fault == RD_FAULT_JUMP && is_by_default && !json_array_size(hints))
        rd_say_may_be_rounding(summary, first->error);
}

/* The pair with the largest error, or SIZE_MAX. */
static size_t worst_of(const struct rd_port *port)
{
    size_t worst = SIZE_MAX;
    for (size_t i = 0; i < port->pairs.count; i++) {
        const struct rd_port_pair *pair = &port->pairs.items[i];
        if (rd_pair_is_shown(port, pair) && pair->has_agreed &&
            (worst == SIZE_MAX || pair->largest_error > port->pairs.items[worst].largest_error))
            worst = i;
    }
    return worst;
}

static void say_last_outputs(const struct rd_port *port, json_t *summary)
{
    size_t last = port->pairs.count;
    while (last-- > 0 && (!rd_pair_is_shown(port, &port->pairs.items[last]) ||
                          rd_pair_tensor(port, &port->pairs.items[last], 0)->original != port->coverage[0].last_output))
        continue;
    if (last == SIZE_MAX) {
        rd_say(summary, "The runs are close: the error jumps nowhere.");
        return;
    }
    const struct rd_port_pair *pair = &port->pairs.items[last];
    rd_say(summary, "The runs are close: the error jumps nowhere, and is %.2g in the last outputs, %s and %s.",
           pair->largest_error, name_in(port, last, 0).text, name_in(port, last, 1).text);
    if (rd_pair_has_rows(pair))
        rd_say(summary, "One run has only %" PRIu64 " row%s of those.", pair->now.rows, pair->now.rows == 1 ? "" : "s");
    if (pair->columns.widths[0] != pair->columns.widths[1])
        rd_say(summary, "They have %u columns in A and %u in B.", pair->columns.widths[0], pair->columns.widths[1]);
}

static void say_close(const struct rd_port_diff *d, json_t *summary)
{
    static const char *const among[RD_STAGE_END] = {[RD_STAGE_FORWARD] = "",
                                                    [RD_STAGE_WEIGHTS] = " of a weight",
                                                    [RD_STAGE_GRADIENTS] = " of a gradient",
                                                    [RD_STAGE_SUMS] = " of a weight's gradient"};
    double largest = 0;
    say_last_outputs(&d->stages[RD_STAGE_FORWARD], summary);
    for (const struct rd_port *port = d->stages; port < d->stages + RD_STAGE_END; port++) {
        size_t worst = worst_of(port);
        if (worst == SIZE_MAX || (port->stage && !port->pairs.items[worst].largest_error))
            continue;
        largest = fmax(largest, port->pairs.items[worst].largest_error);
        rd_say(summary, "The largest error%s is %.2g, in %s.", among[port->stage],
               port->pairs.items[worst].largest_error,
               port->stage ? rd_port_tap(&port->runs[0], port->pairs.items[worst].tensors[0])->name
                           : name_in(port, worst, 0).text);
    }
    if (d->common.precision > RD_PRECISION_F32 && !d->common.question.precision && !d->common.shown)
        rd_say(summary, "The runs say that they round to %s, so that was allowed for.",
               rd_precisions[d->common.precision].name);
    if (largest > NOISY_ERROR)
        rd_say(summary, "So much noise can hide a small mistake. If you can, also compare the runs in f32.");
}

static void say_gap(const struct rd_port *port, int side, json_t *summary)
{
    const struct rd_port_coverage *coverage = &port->coverage[side];
    const struct rd_stretch *stretch = &coverage->stretch;
    if (coverage->without_payload)
        rd_say(summary, "%u tensors of %s have only statistics, and this diff needs their values.",
               coverage->without_payload, rd_side_name(side));
    if (!coverage->ends_paired && coverage->last_output != RD_NONE && port->stage == RD_STAGE_FORWARD)
        rd_say(summary, "The last output of %s, %s, has no twin.", rd_side_name(side),
               label_of(port, side, coverage->last_output).text);
    if (stretch->count)
        rd_say(summary, "%u tensors in a row of %s have no twin, from %s to %s.", stretch->count, rd_side_name(side),
               label_of(port, side, stretch->first).text, label_of(port, side, stretch->last).text);
}

static void say_doubts(const struct rd_port_diff *d, json_t *summary)
{
    const struct rd_ledger *ledger = &d->common.ledger;
    if (ledger->counts[RD_GROUND_NOISE])
        rd_say(summary, "The error jumps nowhere, but it grows too large to call the runs close.");
    else if (!d->found && !d->logprobs.finding.is_set && (ledger->passed || !d->common.alignment.mismatch.is_set))
        rd_say(summary, ledger->passed ? "The error jumps nowhere, but not enough was compared to call the runs close."
                                       : "No tensor of A has a twin in B.");
    for (const struct rd_port *port = d->stages; port < d->stages + RD_STAGE_END && ledger->counts[RD_GROUND_STRETCH];
         port++)
        for (int side = 0; side < 2 && port->searched && rd_port_has_tokens(port); side++)
            if (rd_port_has_gap(port, side))
                say_gap(port, side, summary);
    if (d->unmeasured_segments)
        rd_say(summary, "In %zu later passes, the last outputs were missing or had another shape.",
               d->unmeasured_segments);
}

static void say_tokens(const struct rd_port_diff *d, json_t *summary)
{
    const struct rd_alignment *a = &d->common.alignment;
    const struct rd_sequences *x = &a->streams[0].sequences, *y = &a->streams[1].sequences;
    size_t passes[] = {d->stages->runs[0].pass_count, d->stages->runs[1].pass_count};
    if (a->token_count && (passes[0] > 1 || passes[1] > 1))
        rd_say(summary, "That covers %zu tokens, from %zu pass%s of A and %zu of B.", a->token_count, passes[0],
               passes[0] == 1 ? "" : "es", passes[1]);
    if (a->token_count && (x->padding || y->padding))
        rd_say(summary, "Padding was ignored: %zu positions of A, and %zu of B.", x->padding, y->padding);
    if (!a->has_ids && d->found && d->found->stage == RD_STAGE_FORWARD && d->found->finding.last_good == SIZE_MAX)
        rd_say(summary, "The runs do not both have token ids, so those were not checked.");
    if (a->leaves_some_out && a->token_count)
        rd_say(
            summary,
            "A has %zu tokens and B has %zu, so the rest were not compared. To leave out later passes, choose steps.",
            x->taken_count, y->taken_count);
    else if (a->leaves_some_out)
        rd_say(summary,
               "A has %zu passes and B has %zu, and they can be joined only if each begins with its token ids. So the "
               "rest were not compared.",
               passes[0], passes[1]);
}

static void say_coverage(const struct rd_port_diff *d, json_t *summary)
{
    static const char *const what[RD_STAGE_END] = {[RD_STAGE_FORWARD] = "tensors",
                                                   [RD_STAGE_WEIGHTS] = "weights",
                                                   [RD_STAGE_GRADIENTS] = "gradients",
                                                   [RD_STAGE_SUMS] = "gradients of weights"};
    for (const struct rd_port *port = d->stages; port < d->stages + RD_STAGE_END; port++) {
        const struct rd_port_coverage *a = &port->coverage[0], *b = &port->coverage[1];
        if (port->searched && (a->total + b->total || !d->logprobs.gap.count))
            rd_say(summary, "Coverage: %u of A's %u %s have a twin (%.0f%%), and %u of B's %u.", a->paired, a->total,
                   what[port->stage], a->total ? floor(100.0 * a->paired / a->total) : 0, b->paired, b->total);
    }
}

static void say_runs(const struct rd_port_diff *d, json_t *summary)
{
    for (int side = 0; side < 2; side++) {
        const struct rd_batch *batch = &d->sweep.batches[side];
        const struct rd_run *run = batch->reading.run;
        bool has_damage = false;
        for (const struct rd_port *port = d->stages; port < d->stages + RD_STAGE_END; port++)
            has_damage |= port->runs[side].has_damage;
        if (!batch->count)
            rd_say(summary, "%s has no tensor that passes the filter.", run->path);
        rd_port_say_choice(d, side, summary);
        if (d->choices[side].ranks_share_tokens)
            rd_say(summary, "Rank %u of %s stands for the others, which took in the same tokens.",
                   batch->reading.filter.rank, run->path);
        else if (d->other_ranks_agree && side != d->common.alignment.engine)
            rd_say(summary, "These figures are of rank %u of %s. Its other ranks are close too.",
                   batch->reading.filter.rank, run->path);
        else if (d->turns[side])
            rd_say(summary, "That is on rank %u of %s.", batch->reading.filter.rank, run->path);
        else if (d->choices[side].has_other_ranks)
            rd_say(summary, "Only rank %u of %s was compared. Choose a rank.", batch->reading.filter.rank, run->path);
        if (has_damage)
            rd_say(summary, "A payload of %s is damaged or gone (see `ringdump verify`).", run->path);
        rd_say_gaps(summary, run);
        for (uint32_t phase = 0; phase < RD_PHASE_END; phase++)
            if ((batch->seen_phases & batch->hidden_phases) >> phase & 1)
                rd_say(summary, "The records of %s in the phase %s were left out (see --phase).", rd_side_name(side),
                       rd_phase_name(phase));
    }
}

json_t *rd_port_summary(struct rd_port_diff *d, enum rd_verdict verdict, json_t *hints)
{
    const struct rd_port_common *common = &d->common;
    const struct rd_catalog *catalog = &d->sweep.batches->reading.catalog;
    json_t *summary = json_array();
    if (d->found)
        say_finding(d, summary, hints);
    if (rd_port_logprob_finding(d))
        rd_port_say_logprob_finding(d, summary, hints);
    if (common->alignment.mismatch.is_set)
        say_mismatch(d, summary);
    if (verdict == RD_CLEAN)
        say_close(d, summary);
    if (verdict == RD_INCOMPLETE)
        say_doubts(d, summary);
    if (verdict != RD_FOUND) {
        rd_say_uncompared(
            summary, &common->ledger,
            (struct rd_means){.catalog = catalog,
                              .noise_cannot_help = common->noise || !rd_noise_may_clear(common->noisiest)});
        rd_say_notes(summary, &common->ledger, catalog);
    }
    rd_say_precisions(summary, common->question.precision, common->shown);
    rd_port_say_rollouts(d, summary);
    say_coverage(d, summary);
    if (common->alignment.segment_count)
        say_tokens(d, summary);
    rd_say_unmatched_patterns(summary, &common->asked, catalog, NULL);
    say_runs(d, summary);
    return summary;
}
