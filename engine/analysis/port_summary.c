/* A diff by values, in words. */
#include <stdio.h>
#include <string.h>

#include "analysis/port.h"
#include "analysis/port_stream.h"
#include "base/json.h"

#define NOISY_ERROR 0.05

static const char *const run_names[] = {"A", "B"};

struct rd_label rd_port_label(const struct rd_port *port, int side, uint32_t tensor)
{
    const struct rd_tap_entry *tap = rd_port_tap(&port->runs[side], tensor);
    uint32_t call = port->runs[side].tensors[tensor].occurrence;
    struct rd_label label;
    if (tap->kind == RD_KIND_INPUT || tap->index || call) /* "%.0u" prints nothing for 0. */
        snprintf(label.text, sizeof(label.text), "%s (%s%s%.0u%s%.0u)", tap->name, rd_kind_text(tap->kind),
                 tap->index ? " " : "", tap->index, call ? ", call " : "", call);
    else
        snprintf(label.text, sizeof(label.text), "%s", tap->name);
    return label;
}

struct rd_label rd_port_layout_text(const struct rd_port_pair *pair)
{
    const struct rd_column_map *maps = pair->columns.maps;
    bool is_slice = rd_pair_has_part(pair, 0) || rd_pair_has_part(pair, 1);
    const char *words[] = {
        pair->now.is_transposed ? "transposed" : NULL,
        is_slice ? "slice" : NULL,
        maps[0].is_interleaved || maps[1].is_interleaved ? "interleaved" : NULL,
        maps[0].repeats > 1 || maps[1].repeats > 1 ? "repeated" : NULL,
        !is_slice && (maps[0].block || maps[1].block) ? "padded" : NULL,
        pair->now.is_subset ? "rows" : NULL,
    };
    struct rd_label text = {"same"};
    size_t length = 0;
    for (size_t i = 0; i < rd_countof(words); i++)
        if (words[i])
            length +=
                (size_t)snprintf(text.text + length, sizeof(text.text) - length, "%s%s", length ? ", " : "", words[i]);
    return text;
}

static struct rd_label name_in(const struct rd_port *port, size_t pair, int side)
{
    return rd_port_label(port, side, port->pairs.items[pair].tensors[side]);
}

static double error_of(const struct rd_port *port, size_t pair)
{
    return port->pairs.items[pair].now.error;
}

static void say_mismatch(const struct rd_port *port, json_t *summary)
{
    const struct rd_token_mismatch *m = &port->alignment.mismatch;
    int present = m->tensor[0] == RD_NONE;
    struct rd_error where;
    rd_format(&where, m->sequence ? "position %u of sequence %u" : "position %u", m->position, m->sequence);
    if (m->is_of_masks) {
        rd_say(summary, "The masks differ: the runs have the same token ids, but not the same padding, from %s on.",
               where.message);
        return;
    }
    const char *opening = m->is_generated ? "The generated tokens differ" : "The input tokens differ";
    if (m->tensor[!present] == RD_NONE)
        rd_say(summary, "%s: %s ends at %s, where %s goes on with the token %" PRId64 ".", opening, run_names[!present],
               where.message, run_names[present], m->id[present]);
    else
        rd_say(summary, "%s at %s: %s of A has %" PRId64 ", and %s of B has %" PRId64 ".", opening, where.message,
               rd_port_input_name(&port->runs[0], m->tensor[0]).text, m->id[0],
               rd_port_input_name(&port->runs[1], m->tensor[1]).text, m->id[1]);
    if (m->is_generated)
        rd_say(summary, "Only the tokens before it were compared. Feed both runs the same tokens to compare more.");
    else if (m->shifted_side >= 0)
        rd_say(summary, "%s seems to have one more token there, such as a start token.", run_names[m->shifted_side]);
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
        if (rd_port_is_candidate(&port->runs[0], i)) {
            count++;
            first = i;
        }
    }
    if (count == 1 && f->fault == RD_FAULT_JUMP)
        rd_say(summary, "The mistake may also be in %s, which comes just before it and has no twin.",
               rd_port_label(port, 0, first).text);
    else if (count && f->fault == RD_FAULT_JUMP)
        rd_say(summary, "The mistake may also be in the %u tensors before it that have no twin, from %s on.", count,
               rd_port_label(port, 0, first).text);
}

static void say_finding(const struct rd_port *port, json_t *summary, json_t *hints)
{
    const struct rd_port_finding *f = &port->finding;
    const struct rd_port_pair *first = &port->pairs.items[f->first];
    bool is_input = rd_port_tap(&port->runs[0], first->tensors[0])->flags & RD_TAP_MODEL &&
                    rd_port_tap(&port->runs[0], first->tensors[0])->kind == RD_KIND_INPUT;
    rd_say(summary, "The %s first differ in %s, whose twin in B is %s%s.", is_input ? "inputs" : "runs",
           name_in(port, f->first, 0).text, first->basis == RD_BY_ORDER ? "probably " : "",
           name_in(port, f->first, 1).text);
    if (f->fault == RD_FAULT_JUMP)
        rd_say(summary, "Its error is %.2g, where at most %.2g was expected.", first->now.error, f->allowed);
    else if (f->fault == RD_FAULT_TOKEN)
        rd_say(summary, "Its error is %.2g at position %u, and %.2g on average.", first->now.largest_row_error,
               first->now.worst_token->position, first->now.error);
    else if (f->jump == f->first)
        rd_say(summary, "Its values agree, but are not in their usual places.");
    else
        rd_say(summary, "Its values agree, but the error then jumps to %.2g in %s.", error_of(port, f->jump),
               name_in(port, f->jump, 0).text);
    if (f->last_good != SIZE_MAX)
        rd_say(summary, "The last good tensor is %s, with an error of %.2g.", name_in(port, f->last_good, 0).text,
               error_of(port, f->last_good));
    else
        rd_say(summary, "No tensor before it agrees. If none does, the runs may be of different models or inputs.");
    say_unchecked_between(port, summary);
    json_array_extend(summary, hints);
    if (first->basis == RD_BY_ORDER && f->jump != f->first)
        rd_say(summary,
               "Those two were paired only by their order and shape. The next pair, at %s, has an error of %.2g.",
               name_in(port, f->jump, 0).text, error_of(port, f->jump));
    if (!f->persists)
        rd_say(summary, "The tensors that follow it are not clearly worse than those before it.");
}

static void say_close(const struct rd_port *port, json_t *summary)
{
    size_t last = 0, worst = 0;
    for (size_t i = 0; i < port->pairs.count; i++) {
        const struct rd_port_pair *pair = &port->pairs.items[i];
        if (pair->is_dropped)
            continue;
        if (rd_pair_tensor(port, pair, 0)->original == port->coverage[0].last_output)
            last = i;
        if (port->pairs.items[worst].is_dropped || pair->largest_error > port->pairs.items[worst].largest_error)
            worst = i;
    }
    const struct rd_port_pair *pair = &port->pairs.items[last];
    rd_say(summary, "The runs are close: the error jumps nowhere, and is %.2g in the last outputs, %s and %s.",
           pair->largest_error, name_in(port, last, 0).text, name_in(port, last, 1).text);
    if (pair->now.is_subset)
        rd_say(summary, "One run has only %u row%s of those.", pair->now.rows, pair->now.rows == 1 ? "" : "s");
    if (pair->columns.widths[0] != pair->columns.widths[1])
        rd_say(summary, "They have %u columns in A and %u in B.", pair->columns.widths[0], pair->columns.widths[1]);
    rd_say(summary, "The largest error is %.2g, in %s.", port->pairs.items[worst].largest_error,
           name_in(port, worst, 0).text);
    if (port->pairs.items[worst].largest_error > NOISY_ERROR)
        rd_say(summary, "So much noise can hide a small mistake. If you can, also compare the runs in f32.");
}

static void say_rounding(const struct rd_port *port, json_t *summary)
{
    size_t pair = port->finding.rounded;
    if (port->finding.rerouted)
        rd_say(summary, "%zu pairs differ as they would if noise sent some tokens to other experts.",
               port->finding.rerouted);
    if (pair != SIZE_MAX && !port->options.tolerance)
        rd_say(summary,
               "The error rises to %.2g in %s, as it would from 16 bits or quantised weights. If both runs should be "
               "exact "
               "there, set a tolerance.",
               error_of(port, pair), name_in(port, pair, 0).text);
}

static void say_doubts(const struct rd_port *port, json_t *summary)
{
    for (int side = 0; side < 2; side++) {
        const struct rd_port_coverage *coverage = &port->coverage[side];
        const struct rd_stretch *stretch = &coverage->stretch;
        if (coverage->without_payload && (!coverage->ends_paired || stretch->count))
            rd_say(summary, "%u tensors of %s have only statistics, and this diff needs their values.",
                   coverage->without_payload, run_names[side]);
        if (!coverage->ends_paired && coverage->last_output != RD_NONE)
            rd_say(summary, "The last output of %s, %s, has no twin.", run_names[side],
                   rd_port_label(port, side, coverage->last_output).text);
        if (stretch->count)
            rd_say(summary, "%u tensors in a row of %s have no twin, from %s to %s.", stretch->count, run_names[side],
                   rd_port_label(port, side, stretch->first).text, rd_port_label(port, side, stretch->last).text);
    }
    if (port->unmeasured_segments)
        rd_say(summary, "In %zu later passes, the last outputs were missing or had another shape.",
               port->unmeasured_segments);
}

static void say_tokens(const struct rd_port *port, json_t *summary)
{
    const struct rd_alignment *a = &port->alignment;
    size_t passes[] = {port->runs[0].pass_count, port->runs[1].pass_count};
    if (a->token_count && (passes[0] > 1 || passes[1] > 1))
        rd_say(summary, "That covers %zu tokens, from %zu pass%s of A and %zu of B.", a->token_count, passes[0],
               passes[0] == 1 ? "" : "es", passes[1]);
    if (a->padding[0] || a->padding[1])
        rd_say(summary, "Padding was ignored: %zu positions of A, and %zu of B.", a->padding[0], a->padding[1]);
    if (!a->has_ids && port->finding.fault)
        rd_say(summary, "The runs do not both have token ids, so those were not checked.");
    if (a->leaves_some_out && a->token_count)
        rd_say(
            summary,
            "A has %zu tokens and B has %zu, so the rest were not compared. To leave out later passes, choose steps.",
            a->real_tokens[0], a->real_tokens[1]);
    else if (a->leaves_some_out)
        rd_say(summary,
               "A has %zu passes and B has %zu, and they can be joined only if each begins with its token ids. So the "
               "rest were not "
               "compared.",
               passes[0], passes[1]);
}

static void say_coverage(const struct rd_port *port, json_t *summary)
{
    const struct rd_port_coverage *a = &port->coverage[0], *b = &port->coverage[1];
    size_t dropped = 0, first = 0;
    for (size_t i = port->pairs.count; i-- > 0;) {
        dropped += port->pairs.items[i].is_dropped;
        first = port->pairs.items[i].is_dropped ? i : first;
    }
    rd_say(summary, "Coverage: %u of A's %u tensors have a twin (%.0f%%), and %u of B's %u.", a->paired, a->total,
           a->total ? floor(100.0 * a->paired / a->total) : 0, b->paired, b->total);
    if (dropped && !port->finding.fault)
        rd_say(summary,
               "%zu pairs differ with no effect on what follows, so they were not taken for twins. The first is %s "
               "with %s.",
               dropped, name_in(port, first, 0).text, name_in(port, first, 1).text);
}

static void say_runs(const struct rd_port *port, json_t *summary)
{
    for (int side = 0; side < 2; side++) {
        const struct rd_port_run *run = &port->runs[side];
        if (!run->pass_count)
            rd_say(summary, "%s has no input, output or plain tensor that passes the filter.", run->batch->run->path);
        if (run->has_other_ranks)
            rd_say(summary, "Only rank %u of %s was compared. Choose a rank.", run->batch->filter.rank,
                   run->batch->run->path);
        if (run->has_damage)
            rd_say(summary, "A payload of %s is damaged or gone (see `ringdump verify`).", run->batch->run->path);
        rd_say_gaps(summary, run->batch->run);
    }
}

json_t *rd_port_summary(const struct rd_port *port, int verdict, json_t *hints)
{
    json_t *summary = json_array();
    bool has_pairs = port->coverage[0].paired > 0;
    if (port->finding.fault)
        say_finding(port, summary, hints);
    if (port->alignment.mismatch.is_set)
        say_mismatch(port, summary);
    if (verdict == RD_CLEAN)
        say_close(port, summary);
    if (verdict == RD_INCOMPLETE)
        rd_say(summary, has_pairs ? "The error jumps nowhere, but not enough was compared to call the runs close."
                                  : "No tensor of A has a twin in B.");
    if (verdict == RD_CLEAN)
        say_rounding(port, summary);
    if (port->searched && verdict == RD_INCOMPLETE)
        say_doubts(port, summary);
    if (port->searched) {
        say_coverage(port, summary);
        say_tokens(port, summary);
    }
    say_runs(port, summary);
    return summary;
}
