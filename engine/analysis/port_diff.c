/* Taking two implementations through the stages of a diff by values. port.h has the overview. */
#include <stdlib.h>

#include "analysis/diff.h"
#include "analysis/port.h"

#define FEWEST_TOKENS 8 /* Segments are judged together until they have so many, since one token's error strays. */
#define MOST_BINS 256
#define MOST_TOKEN_ERRORS 200000

static int key_of(struct rd_sweep *sweep, int side, const struct rd_tap_entry *tap)
{
    return rd_port_key_of(&((struct rd_port *)sweep)->runs[side], tap);
}

static int open_runs(struct rd_port *port, const char *const paths[2], const struct rd_filter *filter)
{
    int rc = port->options.names ? rd_names_parse(port->options.names, &port->names, port->err) : 0;
    for (int side = 0; side < 2 && rc == 0; side++) {
        struct rd_batch *batch = &port->sweep.batches[side];
        rc = rd_sweep_open(&port->sweep, paths[side], filter, port->err);
        if (side == RD_SIDE_B && rd_names_differ(&port->options))
            rd_filter_free(&batch->filter);
        if (rc == 0)
            rc = rd_port_run_load(&port->runs[side], &port->sweep, batch, port->err);
    }
    return rc;
}

static struct rd_segment_span span_from(const struct rd_port *port, const struct rd_segment *first)
{
    const struct rd_segment *end = port->alignment.segments + port->alignment.segment_count;
    struct rd_segment_span span = {.first = first};
    for (size_t tokens = 0; first + span.count < end && tokens < FEWEST_TOKENS; span.count++)
        tokens += first[span.count].count ? first[span.count].count : FEWEST_TOKENS;
    return span;
}

/* A runtime that takes a prompt in chunks computes no outputs for any but the last. */
static bool computes_outputs(const struct rd_port *port, const struct rd_segment *segment)
{
    for (int side = 0; side < 2; side++)
        if (!port->runs[side].tensors[port->runs[side].passes[segment->pass[side]].end - 1].record->nbytes)
            return false;
    return true;
}

/* A first token is a poor one to search by: many models give it the same huge values in every layer. */
static const struct rd_segment *segment_to_search(const struct rd_port *port)
{
    for (struct rd_segment_span span = port->judged; span.count; span = span_from(port, span.first + span.count)) {
        const struct rd_segment *largest = NULL;
        for (const struct rd_segment *segment = span.first; segment < span.first + span.count; segment++)
            if (computes_outputs(port, segment) && (!largest || segment->count >= largest->count))
                largest = segment;
        if (largest)
            return largest;
    }
    return port->judged.first;
}

static int pair_tensors(struct rd_port *port)
{
    for (int side = 0; side < 2; side++)
        if (rd_port_find_families(&port->runs[side], port->searched->pass[side]) < 0)
            return rd_fail_memory(port->err);
    bool by_values = port->options.flags & RD_DIFF_BY_VALUES;
    int rc = by_values && !port->names ? 0 : rd_port_pair_by_names(port);
    if (rc == 0 && by_values)
        rc = rd_port_pair_by_values(port);
    if (rc == 0 && by_values)
        rc = rd_port_pair_ends(port);
    size_t most_bins = rd_max(rd_min(MOST_TOKEN_ERRORS / (port->pairs.count + 1), MOST_BINS), 1);
    port->tokens_in_bin = rd_max((port->alignment.token_count + most_bins - 1) / most_bins, 1);
    port->bin_count = (port->alignment.token_count + port->tokens_in_bin - 1) / port->tokens_in_bin;
    return rc;
}

static int keep_token_errors(struct rd_port *port, struct rd_port_pair *pair)
{
    const struct rd_port_measure *measure = &port->measure;
    for (const struct rd_row_sums *row = measure->rows; row < measure->rows + measure->result.rows; row++) {
        if (!row->token)
            continue;
        if (!pair->token_errors) {
            pair->token_errors = malloc(port->bin_count * sizeof(float));
            if (!pair->token_errors)
                return rd_fail_memory(port->err);
            for (size_t i = 0; i < port->bin_count; i++)
                pair->token_errors[i] = NAN;
        }
        float *bin = &pair->token_errors[row->token->number / port->tokens_in_bin];
        *bin = fmaxf(*bin, (float)row->error);
    }
    return 0;
}

static int measure_pair(struct rd_port *port, struct rd_port_pair *pair)
{
    int rc = rd_port_measure_pair(port, pair, port->judged, false);
    pair->largest_error = fmax(pair->largest_error, pair->now.error);
    return rc < 0 ? rc : keep_token_errors(port, pair);
}

static int measure_pairs(struct rd_port *port)
{
    const struct rd_port_pair *last = NULL;
    int rc = 0;
    for (size_t i = 0; i < port->pairs.count && rc == 0; i++) {
        if (port->pairs.items[i].is_dropped)
            continue;
        last = &port->pairs.items[i];
        rc = measure_pair(port, &port->pairs.items[i]);
        if (rc == 0)
            rc = rd_progress_tell(port->sweep.progress, (uint64_t)(port->judged.first - port->alignment.segments),
                                  port->alignment.segment_count, port->err);
    }
    if (last && !last->now.rows && computes_outputs(port, &port->judged.first[port->judged.count - 1]))
        port->unmeasured_segments += port->judged.count;
    return rc;
}

static int judge_segments(struct rd_port *port)
{
    int rc = 0;
    for (struct rd_segment_span span = port->judged; span.count && rc == 0 && !port->finding.fault;
         span = span_from(port, span.first + span.count)) {
        port->judged = span;
        rc = measure_pairs(port);
        if (rc == 0)
            rc = rd_port_judge(port);
    }
    bool may_fill = port->options.flags & RD_DIFF_BY_VALUES && port->judged.first == port->alignment.segments;
    if (rc < 0 || port->finding.fault != RD_FAULT_JUMP || !may_fill)
        return rc;
    rc = rd_port_fill_gap(port);
    return rc < 0 ? rc : measure_pair(port, &port->pairs.items[port->finding.first]);
}

static int compare(struct rd_port *port)
{
    int rc = rd_align_tokens(&port->alignment, port->runs, port->err);
    if (rc < 0 || !port->alignment.segment_count)
        return rc;
    port->judged = span_from(port, port->alignment.segments);
    port->searched = segment_to_search(port);
    rc = pair_tensors(port);
    if (rc == 0)
        rc = judge_segments(port);
    return rc < 0 ? rc : rd_port_cover(port);
}

static void say_hidden_phases(const struct rd_port *port, json_t *answer)
{
    for (int side = 0; side < 2; side++) {
        const struct rd_batch *batch = &port->sweep.batches[side];
        for (uint32_t phase = 0; phase < RD_PHASE_END; phase++)
            if ((batch->seen_phases & batch->hidden_phases) >> phase & 1)
                rd_say(json_object_get(answer, "summary"),
                       "The records of %s in the phase %s were left out (see --phase).", side == RD_SIDE_A ? "A" : "B",
                       rd_phase_name(phase));
    }
}

static void tell_listener(const struct rd_port *port, struct rd_diff_listener *listener)
{
    for (size_t i = 0; i < port->pairs.count; i++) {
        const struct rd_port_pair *pair = &port->pairs.items[i];
        bool differs = port->finding.fault && i == port->finding.first;
        if (!pair->is_dropped)
            listener->on_pair(listener, rd_port_tap(&port->runs[0], pair->tensors[0]),
                              rd_pair_tensor(port, pair, 0)->record->step, pair->largest_error, differs);
    }
}

static void free_port(struct rd_port *port)
{
    for (size_t i = 0; i < port->pairs.count; i++)
        free(port->pairs.items[i].token_errors);
    free(port->pairs.items);
    for (int side = 0; side < 2; side++) {
        rd_port_run_free(&port->runs[side]);
        free(port->coverage[side].is_paired);
    }
    rd_port_measure_free(&port->measure);
    rd_alignment_free(&port->alignment);
    rd_sweep_free(&port->sweep);
    json_decref(port->names);
}

int rd_port_diff_answer(const char *const paths[2], const struct rd_filter *filter,
                        const struct rd_diff_options *options, const struct rd_progress *progress,
                        struct rd_diff_listener *listener, json_t **answer, struct rd_error *err)
{
    struct rd_port port = {
        .sweep = {.takes = RD_TAKES_NO_OPERATORS, .key_of = key_of, .progress = progress},
        .options = *options,
        .finding = {.rounded = SIZE_MAX},
        .err = err,
    };
    int rc = options->save_names ? rd_names_check_file(options->save_names, err) : 0;
    if (rc == 0)
        rc = open_runs(&port, paths, filter);
    if (rc == 0)
        rc = compare(&port);
    if (rc == 0 && listener)
        tell_listener(&port, listener);
    if (rc == 0)
        rc = rd_port_conclude(&port, answer);
    if (rc >= 0)
        say_hidden_phases(&port, *answer);
    int saved = 0;
    if (rc >= 0 && options->save_names) {
        const struct rd_batch *batches = port.sweep.batches;
        mode_t mode = rd_run_file_mode(batches[RD_SIDE_A].run) & rd_run_file_mode(batches[RD_SIDE_B].run);
        saved = rd_names_save(json_object_get(*answer, "names"), options->save_names, mode, err);
    }
    free_port(&port);
    return saved < 0 ? saved : rc;
}
