#include "answers/port/port.h"

#include <stdlib.h>
#include <string.h>

#define FEWEST_TOKENS 8 /* Segments are judged together until they have so many, since one token's error strays. */
#define MOST_SPANS 16   /* Of one pass, whose tensors may have to be read again for each. */
#define MOST_BINS 256
#define MOST_TOKEN_ERRORS 200000
#define RECORDS_BYTES (128 * RD_MIB)
#define FORWARD_KINDS (1u << RD_KIND_INPUT | 1u << RD_KIND_OUTPUT | 1u << RD_KIND_TENSOR)
#define TRAINING_KINDS \
    (1u << RD_KIND_PARAM | 1u << RD_KIND_GRAD_INPUT | 1u << RD_KIND_GRAD_OUTPUT | 1u << RD_KIND_PARAM_GRAD)

/* Reading */

/* Taps that differ only in their op or model share a key, as ggml's nodes share names. */
static int key_of(struct rd_sweep *sweep, int side, const struct rd_tap_entry *tap)
{
    return rd_table_addf(&((struct rd_port_diff *)sweep)->keys[side], "%u %u %s", tap->kind, tap->index, tap->name);
}

/* The names and kinds that the filter leaves out are read too. The tokens and the layouts are among them. */
static int open_run(struct rd_port_diff *d, int side, const char *path)
{
    const struct rd_filter *asked = &d->common.asked;
    struct rd_filter wider = *asked;
    wider.name = wider.glob = NULL;
    wider.more_glob_count = 0;
    wider.kinds = asked->kinds && !(asked->kinds & TRAINING_KINDS) ? FORWARD_KINDS : FORWARD_KINDS | TRAINING_KINDS;
    wider.kinds |= 1u << RD_KIND_ROWS;
    int rc = rd_sweep_open(&d->sweep, path, &wider, d->common.question.err);
    if (rc == 0 && side == RD_SIDE_B && rd_names_differ(&d->common.question.options))
        rd_filter_free(&d->sweep.batches[side].reading.filter);
    return rc;
}

static int load_run(struct rd_port_diff *d, int side)
{
    struct rd_error *err = d->common.question.err;
    struct rd_batch *batch = &d->sweep.batches[side];
    const struct rd_filter *filter = &batch->reading.filter;
    int rc = rd_batch_load(&d->sweep, batch, filter->first_step, filter->last_step, RECORDS_BYTES, err);
    if (rc > 0)
        return rd_fail(err, -E2BIG, "%s has over %zu records, which is too many for this diff: choose some steps",
                       batch->reading.run->path, batch->count);
    if (rc == 0)
        rc = rd_port_choose_model(&d->choices[side], batch, d->common.asked.model, err);
    struct rd_port_run *stages[RD_STAGE_END];
    for (int stage = 0; stage < RD_STAGE_END; stage++)
        stages[stage] = &d->stages[stage].runs[side];
    return rc == 0 && rd_port_split(stages, batch, &d->common.asked) < 0 ? rd_fail_memory(err) : rc;
}

static int load_runs(struct rd_port_diff *d, const char *a, const char *b)
{
    int rc = open_run(d, RD_SIDE_A, a);
    if (rc == 0)
        rc = open_run(d, RD_SIDE_B, b);
    if (rc == 0)
        rc = rd_port_choose_records(d->choices, &d->sweep, d->common.asked.model, d->turns, d->common.question.err);
    if (rc == 0)
        rc = load_run(d, RD_SIDE_A);
    return rc < 0 ? rc : load_run(d, RD_SIDE_B);
}

/* Pairing */

static struct rd_segment_span span_from(const struct rd_port *port, const struct rd_segment *first)
{
    const struct rd_alignment *alignment = &port->common->alignment;
    const struct rd_segment *end = alignment->segments + alignment->segment_count;
    struct rd_segment_span span = {.first = first};
    size_t fewest = FEWEST_TOKENS;
    for (int side = 0; side < 2 && first < end && first > alignment->segments; side++) {
        struct rd_grid grid = port->runs[side].passes[first->pass[side]].grid;
        fewest = rd_max(fewest, rd_min((size_t)grid.batch_size * grid.length, alignment->token_count) / MOST_SPANS);
    }
    for (size_t tokens = 0; first + span.count < end && tokens < fewest; span.count++) {
        if (tokens >= FEWEST_TOKENS && first[span.count].pass[0] != first->pass[0] && alignment->engine != 0)
            break;
        tokens += first[span.count].count ? first[span.count].count : FEWEST_TOKENS;
    }
    return span;
}

/* Whether the last tensors of both passes have one of the segment's tokens. */
static bool has_last_outputs(const struct rd_port *port, const struct rd_segment *segment)
{
    uint32_t last[2];
    for (int side = 0; side < 2; side++) {
        last[side] = rd_port_last_in(port, side, segment->pass[side], 2);
        const struct rd_port_pass *pass = &port->runs[side].passes[segment->pass[side]];
        if (port->common->alignment.streams[side].sequences.has_samples && !pass->rows[RD_ROWS_SAMPLED])
            return false;
    }
    for (const struct rd_aligned_token *token = segment->tokens; token < segment->tokens + segment->count; token++) {
        struct rd_grid grid;
        int found = 0;
        for (int side = 0; side < 2; side++)
            found += last[side] == RD_NONE ||
                     rd_cell_in(&port->common->alignment, &port->runs[side], side, last[side], token, &grid) != RD_NONE;
        if (found == 2)
            return true;
    }
    return !segment->count;
}

/* A runtime that takes a prompt in chunks computes no outputs for any but the last. */
static bool has_results(const struct rd_port *port, const struct rd_segment *segment)
{
    for (int side = 0; side < 2; side++) {
        const struct rd_port_pass *pass = &port->runs[side].passes[segment->pass[side]];
        if (pass->first == pass->end || !port->runs[side].tensors[pass->end - 1].record->nbytes)
            return false;
    }
    return port->stage != RD_STAGE_FORWARD || has_last_outputs(port, segment);
}

/* A first token is a poor one to search by: many models give it the same huge values in every layer. */
static const struct rd_segment *segment_to_search(const struct rd_port *port)
{
    const struct rd_alignment *alignment = &port->common->alignment;
    for (struct rd_segment_span span = span_from(port, alignment->segments); span.count;
         span = span_from(port, span.first + span.count)) {
        const struct rd_segment *largest = NULL;
        for (const struct rd_segment *segment = span.first; segment < span.first + span.count; segment++)
            if (has_results(port, segment) && (!largest || (segment->count >= largest->count && !port->stage)))
                largest = segment;
        if (largest)
            return largest;
    }
    bool has_any = port->runs[0].tensor_count && port->runs[1].tensor_count;
    return port->stage == RD_STAGE_FORWARD && has_any ? alignment->segments : NULL;
}

static int pair_by_values(struct rd_port_diff *d, struct rd_port *port)
{
    const struct rd_port *forward = &d->stages[RD_STAGE_FORWARD];
    int rc = 0;
    if (rd_port_is_backward(port))
        rc = rd_port_carry_twins(port, port->stage == RD_STAGE_SUMS ? &d->stages[RD_STAGE_WEIGHTS] : forward);
    if (rc == 0)
        rc = rd_port_has_tokens(port) ? rd_port_pair_by_values(port) : rd_port_pair_weights(port);
    if (rc == 0)
        rc = rd_port_pair_namesakes(port);
    if (rc == 0 && port == forward)
        rc = rd_port_pair_ends(port);
    return rc == 0 && !rd_port_has_tokens(port) ? rd_port_pair_by_owners(port, forward) : rc;
}

static int pair_stage(struct rd_port_diff *d, struct rd_port *port)
{
    const struct rd_diff_options *options = &d->common.question.options;
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < port->runs[side].pass_count; i++)
            port->runs[side].passes[i].grid = d->stages[RD_STAGE_FORWARD].runs[side].passes[i].grid;
    port->searched = segment_to_search(port);
    if (!port->searched)
        return 0;
    for (int side = 0; side < 2; side++)
        if (rd_port_find_families(&port->runs[side], port->searched->pass[side]) < 0)
            return rd_fail_memory(port->err);
    bool by_values = options->flags & RD_DIFF_BY_VALUES;
    int rc = by_values && !options->names ? 0 : rd_port_pair_by_names(port);
    return rc == 0 && by_values ? pair_by_values(d, port) : rc;
}

/* Only one stage at a time keeps values in memory. */
static void turn_to(struct rd_port_diff *d, const struct rd_port *port)
{
    for (struct rd_port *other = d->stages; other < d->stages + RD_STAGE_END; other++)
        for (int side = 0; side < 2 && other != port; side++)
            rd_port_drop_values(&other->runs[side]);
}

/* Judging */

static int keep_token_errors(struct rd_port_diff *d, struct rd_port_pair *pair)
{
    const struct rd_port_common *common = &d->common;
    for (uint64_t row = 0; row < common->measure.result.rows; row++) {
        if (!common->row_tokens[row])
            continue;
        if (!pair->token_errors) {
            pair->token_errors = malloc(d->bin_count * sizeof(float));
            if (!pair->token_errors)
                return rd_fail_memory(common->question.err);
            for (size_t i = 0; i < d->bin_count; i++)
                pair->token_errors[i] = NAN;
        }
        float *bin = &pair->token_errors[common->row_tokens[row]->number / d->tokens_in_bin];
        *bin = fmaxf(*bin, (float)common->measure.rows[row].error);
    }
    return 0;
}

static int measure_pair(struct rd_port_diff *d, struct rd_port *port, struct rd_port_pair *pair)
{
    int rc = rd_port_measure_pair(port, pair, port->judged, false);
    pair->largest_error = fmax(pair->largest_error, pair->error);
    if (rc == 0 && d->records_noise && pair->now.rows && rd_noise_add(d->records_noise, port, pair) < 0)
        return rd_fail_memory(port->err);
    return rc < 0 ? rc : keep_token_errors(d, pair);
}

static int measure_pairs(struct rd_port_diff *d, struct rd_port *port)
{
    const struct rd_alignment *alignment = &d->common.alignment;
    const struct rd_port_pair *last = NULL;
    int rc = 0;
    for (size_t i = 0; i < port->pairs.count && rc == 0; i++) {
        if (port->pairs.items[i].is_dropped)
            continue;
        last = &port->pairs.items[i];
        rc = measure_pair(d, port, &port->pairs.items[i]);
        if (rc == 0)
            rc = rd_progress_tell(d->sweep.progress, (uint64_t)(port->judged.first - alignment->segments),
                                  alignment->segment_count, port->err);
    }
    if (last && !last->now.rows && has_results(port, &port->judged.first[port->judged.count - 1]))
        d->unmeasured_segments += port->judged.count;
    return rc;
}

/* Where the finding comes in A. A wrong weight comes before all that was computed from it. */
static uint64_t moment_of(const struct rd_port *port)
{
    const struct rd_port_pair *pair = &port->pairs.items[port->finding.first];
    if (port->stage == RD_STAGE_WEIGHTS)
        return 0;
    return port->stage == RD_STAGE_FORWARD ? 1 : 2 + rd_pair_tensor(port, pair, 0)->record->seq;
}

static int judge_stage(struct rd_port_diff *d, struct rd_port *port, struct rd_segment_span span)
{
    port->judged = span;
    turn_to(d, port);
    int rc = measure_pairs(d, port);
    /* Nothing that follows a wrong forward pass says more. */
    if (rc < 0 || d->records_noise || (d->found && !rd_port_is_backward(d->found) && rd_port_is_backward(port)))
        return rc;
    const struct rd_port *upstream = rd_port_is_backward(port) ? &d->stages[RD_STAGE_FORWARD] : NULL;
    if (port->stage == RD_STAGE_SUMS && d->stages[RD_STAGE_GRADIENTS].pairs.count)
        upstream = &d->stages[RD_STAGE_GRADIENTS];
    rc = rd_port_judge(port, upstream);
    bool may_fill = d->common.question.options.flags & RD_DIFF_BY_VALUES && span.first == d->common.alignment.segments;
    if (rc == 0 && port->finding.fault == RD_FAULT_JUMP && may_fill && port->stage == RD_STAGE_FORWARD) {
        rc = rd_port_fill_gap(port);
        if (rc == 0)
            rc = measure_pair(d, port, &port->pairs.items[port->finding.first]);
    }
    if (port->finding.fault && (!d->found || moment_of(port) < moment_of(d->found)))
        d->found = port;
    return rc;
}

static int64_t step_of(const struct rd_port_diff *d, const struct rd_segment *segment)
{
    return d->stages[RD_STAGE_FORWARD].runs[0].passes[segment->pass[0]].step;
}

static int judge_segments(struct rd_port_diff *d)
{
    struct rd_port_common *common = &d->common;
    const struct rd_alignment *alignment = &common->alignment;
    size_t pair_count = d->stages[RD_STAGE_FORWARD].pairs.count + d->stages[RD_STAGE_GRADIENTS].pairs.count;
    size_t most_bins = rd_max(rd_min(MOST_TOKEN_ERRORS / (pair_count + 1), MOST_BINS), 1);
    d->tokens_in_bin = rd_max((alignment->token_count + most_bins - 1) / most_bins, 1);
    d->bin_count = (alignment->token_count + d->tokens_in_bin - 1) / d->tokens_in_bin;
    int rc = 0;
    for (struct rd_segment_span span = span_from(d->stages, alignment->segments); span.count && rc == 0 && !d->found;
         span = span_from(d->stages, span.first + span.count)) {
        if (span.first > alignment->segments && step_of(d, span.first - 1) < step_of(d, span.first)) {
            d->last_good_step = step_of(d, span.first - 1);
            common->is_later_step = true;
            common->both_learn = d->stages[RD_STAGE_GRADIENTS].pairs.count || d->stages[RD_STAGE_SUMS].pairs.count;
            for (int stage = 0; stage < RD_STAGE_END; stage++)
                common->drift = fmax(common->drift, d->stages[stage].largest_level);
        }
        for (struct rd_port *port = d->stages; port < d->stages + RD_STAGE_END && rc == 0; port++)
            rc = port->searched ? judge_stage(d, port, span) : 0;
    }
    return rc;
}

/* The verdict */

/* Returns how many of A's tensors in this stage the filter asks for by name or kind. */
static size_t count_asked(const struct rd_port_diff *d, const struct rd_port *port)
{
    size_t count = 0;
    for (size_t i = 0;
         i < port->runs[0].tensor_count && (d->common.asked.kinds || d->common.asked.glob || d->common.asked.name); i++)
        count += port->runs[0].tensors[i].is_asked;
    return count;
}

static int close_stage(struct rd_port_diff *d, struct rd_port *port)
{
    struct rd_ledger *ledger = &d->common.ledger;
    ledger->counts[RD_GROUND_DAMAGE] += port->runs[0].has_damage || port->runs[1].has_damage;
    if (port->searched)
        return rd_port_cover(port);
    if (port->stage == RD_STAGE_FORWARD && d->logprobs.gap.count)
        return 0;
    bool is_wanted = count_asked(d, port) || (port->runs[0].tensor_count && port->runs[1].tensor_count);
    bool is_of_one_run = (port->runs[0].tensor_count > 0) != (port->runs[1].tensor_count > 0);
    const struct rd_port_run *run = &port->runs[!port->runs[0].tensor_count];
    if (d->common.alignment.segment_count && (is_wanted || is_of_one_run))
        rd_set_aside_kept(ledger, is_wanted || !port->stage ? RD_GROUND_NO_TWIN : RD_GROUND_ONE_RUNS_KIND, run->batch,
                          run->tensors->record);
    return 0;
}

static void tell_listener(const struct rd_port_diff *d, const struct rd_port *port, struct rd_diff_listener *listener)
{
    for (size_t i = 0; i < port->pairs.count; i++) {
        const struct rd_port_pair *pair = &port->pairs.items[i];
        if (rd_pair_is_shown(port, pair))
            listener->on_pair(listener, rd_port_tap(&port->runs[0], pair->tensors[0]),
                              rd_pair_tensor(port, pair, 0)->record->step, pair->largest_error,
                              port == d->found && i == port->finding.first);
    }
}

/* Other ranks with the same tokens had their parts in the outputs. A model that was guessed at proves nothing. */
static void fill_ledger(struct rd_port_diff *d)
{
    struct rd_ledger *ledger = &d->common.ledger;
    const struct rd_alignment *alignment = &d->common.alignment;
    bool is_guessed = (d->choices[0].reason == RD_MODEL_FIRST) != (d->choices[1].reason == RD_MODEL_FIRST);
    const struct rd_logprob_finding *logprobs = &d->logprobs.finding;
    ledger->faults = !is_guessed && (d->found || (alignment->mismatch.is_set && !alignment->mismatch.doubt) ||
                                     (logprobs->is_set && !logprobs->is_doubtful));
    ledger->counts[RD_GROUND_DOUBTFUL_LOGPROBS] = logprobs->is_set && logprobs->is_doubtful;
    if (rd_logprobs_vouch(&d->logprobs)) {
        ledger->passed++;
        ledger->counts[RD_GROUND_STRETCH] = 0;
    }
    ledger->counts[RD_GROUND_DOUBTFUL_TOKENS] = alignment->mismatch.doubt != RD_DOUBT_NONE;
    ledger->counts[RD_GROUND_FURTHER_PASSES] = alignment->leaves_some_out + d->unmeasured_segments;
    for (int side = 0; side < 2; side++) {
        const struct rd_port_choice *choice = &d->choices[side];
        ledger->counts[RD_GROUND_FURTHER_PASSES] += alignment->streams[side].lacks_passes;
        ledger->counts[RD_GROUND_OTHER_RANKS] += choice->has_other_ranks && !choice->ranks_share_tokens;
        ledger->counts[RD_GROUND_OTHER_MODELS] +=
            choice->reason == RD_MODEL_FIRST || (choice->reason == RD_MODEL_LEARNS && d->choices[!side].reason);
        ledger->lacks_records |= !d->sweep.batches[side].reading.run->status.complete;
    }
}

static int conclude(struct rd_port_diff *d)
{
    struct rd_port_common *common = &d->common;
    struct rd_alignment *alignment = &common->alignment;
    int rc = 0;
    for (struct rd_port *port = d->stages; port < d->stages + RD_STAGE_END && rc == 0; port++) {
        rc = close_stage(d, port);
        if (common->question.listener)
            tell_listener(d, port, common->question.listener);
    }
    if (d->found && alignment->other_input.is_set && !alignment->mismatch.is_set) {
        alignment->mismatch = alignment->other_input;
        d->found->finding = (struct rd_port_finding){};
        d->found = NULL;
    }
    /* The trainer's rank may have scored the rollouts of another rank of the engine. */
    const struct rd_port_choice *engine = alignment->engine < 0 ? NULL : &d->choices[alignment->engine];
    if (engine && engine->rank_count > 1 && !engine->ranks_share_tokens && alignment->mismatch.is_set &&
        !alignment->token_count)
        alignment->mismatch.doubt = RD_DOUBT_SAMPLES;
    fill_ledger(d);
    if (rc == 0 && d->found) {
        turn_to(d, d->found);
        rc = rd_port_find_hints(d);
    }
    return rc == 0 && rd_sweep_lacks_memory(&d->sweep) ? rd_fail_memory(common->question.err) : rc;
}

static bool lacks_most_modules(const struct rd_port *port, int side)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, side);
    size_t modules = rd_module_count(port->runs[side].batch->reading.run);
    return modules == SIZE_MAX ? port->pairs.count < RD_TREND_LENGTH : 2 * (size_t)(pass->end - pass->first) < modules;
}

static int compare_rollouts(struct rd_port_diff *d)
{
    struct rd_port *forward = &d->stages[RD_STAGE_FORWARD];
    turn_to(d, forward);
    int rc = rd_port_compare_logprobs(&d->logprobs, forward);
    d->common.ends_agree = rd_logprobs_vouch(&d->logprobs);
    d->common.is_sparse = forward->searched && (lacks_most_modules(forward, 0) || lacks_most_modules(forward, 1));
    return rc;
}

static int compare(struct rd_port_diff *d, const char *a, const char *b, const struct rd_question *question)
{
    struct rd_port_common *common = &d->common;
    d->sweep = (struct rd_sweep){.takes = RD_TAKES_NO_OPERATORS, .key_of = key_of, .progress = question->progress};
    d->last_good_step = -1;
    common->question = *question;
    for (int stage = 0; stage < RD_STAGE_END; stage++)
        d->stages[stage] = (struct rd_port){.stage = stage, .common = common, .err = question->err};
    int rc = rd_filter_copy(&common->asked, question->filter, question->err);
    if (rc == 0 && common->asked.kinds & ~(uint64_t)(FORWARD_KINDS | TRAINING_KINDS))
        rc = rd_fail(question->err, -EINVAL,
                     "a diff that matches values or aligns tokens takes only the kinds tensor, input, output, param "
                     "and their gradients");
    if (rc == 0)
        rc = rd_names_parse(&common->names, question->options.names, question->err);
    if (rc == 0)
        rc = load_runs(d, a, b);
    if (rc == 0)
        rc = rd_align_tokens(&common->alignment, d->stages[RD_STAGE_FORWARD].runs, question->err);
    if (rc == 0 && common->alignment.engine >= 0)
        rd_port_mark_scores(&d->stages[RD_STAGE_FORWARD]);
    for (struct rd_port *port = d->stages;
         port < d->stages + RD_STAGE_END && rc == 0 && common->alignment.segment_count; port++) {
        turn_to(d, port);
        rc = pair_stage(d, port);
    }
    if (rc == 0 && common->alignment.engine >= 0 && !d->records_noise)
        rc = compare_rollouts(d);
    return rc < 0 ? rc : judge_segments(d);
}

static int measure_noise(struct rd_port_diff *d, const char *const paths[RD_SIDE_COUNT],
                         const struct rd_question *question)
{
    struct rd_port_diff *healthy = calloc(1, sizeof(*healthy));
    if (!healthy)
        return rd_fail_memory(question->err);
    healthy->records_noise = &d->noise;
    int rc = compare(healthy, paths[RD_SIDE_A], paths[RD_SIDE_NOISE], question);
    if (rc == 0 && (!d->noise.keys.count || healthy->common.alignment.mismatch.is_set))
        rc = rd_fail(question->err, -EINVAL, "the noise run %s does not have the tokens and tensors of %s",
                     paths[RD_SIDE_NOISE], paths[RD_SIDE_A]);
    rd_port_diff_free(healthy);
    free(healthy);
    d->common.noise = &d->noise;
    return rc;
}

static int diff_one_rank(struct rd_port_diff *d, const char *const paths[RD_SIDE_COUNT],
                         const struct rd_question *question)
{
    int rc = paths[RD_SIDE_NOISE] ? measure_noise(d, paths, question) : 0;
    if (rc == 0)
        rc = compare(d, paths[RD_SIDE_A], paths[RD_SIDE_B], question);
    return rc < 0 ? rc : conclude(d);
}

/* The verdict if no run had other ranks. */
static enum rd_verdict own_verdict(const struct rd_port_diff *d)
{
    struct rd_ledger ledger = d->common.ledger;
    ledger.counts[RD_GROUND_OTHER_RANKS] = 0;
    return d->common.alignment.engine < 0 ? RD_INCOMPLETE : rd_verdict_of(&ledger);
}

static void turn_to_rank(struct rd_port_diff *d, int engine, size_t turn, bool has_own_engine)
{
    rd_port_diff_free(d);
    memset(d, 0, sizeof(*d));
    d->turns[!engine] = turn;
    d->turns[engine] = has_own_engine ? turn : 0;
}

/* Each rank of a data-parallel trainer scores rollouts of its own: of the one engine, or of that of its rank.
 * The answer is about the first rank that differs, or else about the first. */
static int diff_other_ranks(struct rd_port_diff *d, const char *const paths[RD_SIDE_COUNT],
                            const struct rd_question *question)
{
    int engine = d->common.alignment.engine, rc = 0;
    size_t count = d->choices[!engine].rank_count, turn = 1;
    bool has_own_engine = d->choices[engine].rank_count == count && !d->choices[engine].ranks_share_tokens;
    bool all_agree = own_verdict(d) == RD_CLEAN, differs = false;
    struct rd_question quiet = *question;
    quiet.listener = NULL;
    struct rd_port_diff *other = calloc(1, sizeof(*other));
    if (!other)
        return rd_fail_memory(question->err);
    turn_to(d, NULL);
    for (; turn < count && rc == 0 && !differs; turn++) {
        turn_to_rank(other, engine, turn, has_own_engine);
        rc = diff_one_rank(other, paths, &quiet);
        all_agree &= own_verdict(other) == RD_CLEAN;
        differs = own_verdict(other) == RD_FOUND;
    }
    rd_port_diff_free(other);
    free(other);
    if (rc == 0 && differs) {
        turn_to_rank(d, engine, turn - 1, has_own_engine);
        return diff_one_rank(d, paths, &quiet);
    }
    d->other_ranks_agree = all_agree;
    if (all_agree) {
        d->choices[!engine].has_other_ranks = false;
        d->choices[engine].has_other_ranks &= !has_own_engine;
        d->common.ledger.counts[RD_GROUND_OTHER_RANKS] -= 1 + has_own_engine;
    }
    return rc;
}

int rd_diff_ports(struct rd_port_diff *d, const char *const paths[RD_SIDE_COUNT], const struct rd_question *question)
{
    int rc = diff_one_rank(d, paths, question), engine = d->common.alignment.engine;
    if (rc < 0 || engine < 0 || !d->choices[!engine].has_other_ranks || d->common.ledger.faults)
        return rc;
    return diff_other_ranks(d, paths, question);
}

void rd_port_diff_free(struct rd_port_diff *d)
{
    for (struct rd_port *port = d->stages; port < d->stages + RD_STAGE_END; port++) {
        for (size_t i = 0; i < port->pairs.count; i++)
            free(port->pairs.items[i].token_errors);
        free(port->pairs.items);
        for (int side = 0; side < 2; side++) {
            rd_port_run_free(&port->runs[side]);
            free(port->coverage[side].is_paired);
        }
    }
    struct rd_port_common *common = &d->common;
    rd_measure_free(&common->measure);
    free((void *)common->row_tokens);
    free(common->narrowed.tokens);
    rd_alignment_free(&common->alignment);
    rd_ledger_free(&common->ledger);
    rd_names_free(&common->names);
    rd_filter_free(&common->asked);
    rd_noise_free(&d->noise);
    rd_sweep_free(&d->sweep);
    rd_table_free(&d->keys[0]);
    rd_table_free(&d->keys[1]);
}
