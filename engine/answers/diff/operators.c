/* Comparing the operators of two runs, one rank's step at a time. This follows the comparison of the other records. */
#include <stdlib.h>
#include <string.h>

#include "answers/diff/operators.h"

#define MOST_STEP_BYTES (256 * RD_MIB) /* For one rank's step of one run. That is about a million records. */

static bool is_identical(const struct rd_operator_stream *s, uint32_t a, uint32_t b)
{
    const struct rd_kept *x = &s[0].records[a], *y = &s[1].records[b];
    return rd_same_bytes(x, y) && x->ndim == y->ndim &&
           rd_same_sizes(rd_kept_shape(s[0].batch, x), rd_kept_shape(s[1].batch, y), x->ndim);
}

static bool may_hold_garbage(const struct rd_operator_stream *s, uint32_t record)
{
    const struct rd_operator_value *value = &s->values[record];
    for (uint32_t i = 0; value->call == RD_NONE && i < rd_graph_source_count(&s->graph, record); i++) {
        uint32_t writer = rd_graph_source(&s->graph, record, i);
        if (writer != RD_NONE && s->values[writer].may_be_garbage)
            return true;
    }
    return value->is_allocated || value->may_be_garbage;
}

/* Whether some inputs of a paired call differ, and all of those may hold memory that was never set. */
static bool differs_by_garbage(const struct rd_operator_stream *s, const struct rd_operator_call *a)
{
    bool found = false;
    for (uint32_t i = 0; i < rd_stream_input_count(&s[0], a); i++) {
        uint32_t x = rd_stream_input(&s[0], a, i), y = rd_stream_input(&s[1], &s[1].calls[a->partner], i);
        if (x == RD_NONE || y == RD_NONE)
            return false;
        if (rd_same_bytes(&s[0].records[x], &s[1].records[y]))
            continue;
        if (!may_hold_garbage(&s[0], x))
            return false;
        found = true;
    }
    return found;
}

/* A kernel's workspace is a later output, which differs although the inputs and the first output do not. */
static void mark_differences(struct rd_operator_stream *s)
{
    for (struct rd_operator_call *a = s[0].calls; a < s[0].calls + s[0].call_count; a++) {
        if (a->partner == RD_NONE)
            continue;
        const struct rd_operator_call *b = &s[1].calls[a->partner];
        struct rd_operator_value *outputs = &s[0].values[a->first_output];
        bool reads_garbage = differs_by_garbage(s, a), equal_inputs = rd_operator_inputs_equal(s, a);
        a->reads_difference = !equal_inputs && !reads_garbage;
        for (uint32_t i = 0; i < rd_min(a->output_count, b->output_count); i++) {
            outputs[i].differs = !is_identical(s, a->first_output + i, b->first_output + i);
            outputs[i].may_be_garbage = outputs[i].differs && (reads_garbage || (equal_inputs && !outputs->differs));
        }
    }
}

static uint64_t hash_of(const struct rd_kept *k)
{
    return k->stats.hash + k->dtype;
}

static int by_hash(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool is_unpaired_output(const struct rd_operator_stream *s, uint32_t record)
{
    return s->values[record].call != RD_NONE && s->calls[s->values[record].call].partner == RD_NONE;
}

/* Other operators may reach the same bytes, as `_foreach_add_` and `add_` do. */
static int check_by_hash(struct rd_operator_stream *s, const struct rd_operator_stream *other)
{
    uint64_t *hashes = calloc(other->count, sizeof(*hashes));
    if (!hashes)
        return -ENOMEM;
    size_t count = 0;
    for (uint32_t i = 0; i < other->count; i++)
        if (is_unpaired_output(other, i) && other->records[i].has_stats)
            hashes[count++] = hash_of(&other->records[i]);
    qsort(hashes, count, sizeof(*hashes), by_hash);
    for (uint32_t i = 0; i < s->count; i++) {
        uint64_t hash = hash_of(&s->records[i]);
        if (is_unpaired_output(s, i) && s->records[i].has_stats)
            s->values[i].is_checked = bsearch(&hash, hashes, count, sizeof(*hashes), by_hash);
    }
    free(hashes);
    return 0;
}

/* Go from the last record to the first, and tell each what became of it. A call that differs for another reason does
 * not show that the garbage among its inputs matters. */
static void follow_readers(struct rd_operator_stream *s)
{
    for (uint32_t i = s->count; i-- > 0;) {
        struct rd_operator_value *value = &s->values[i];
        bool is_explained = false;
        if (value->call != RD_NONE) {
            const struct rd_operator_call *call = &s->calls[value->call];
            is_explained = call->reads_difference;
            bool is_last_result = !value->is_read && i == call->first_output;
            value->matters |= !value->may_be_garbage || value->is_acted_on || is_last_result;
            value->matters &= value->differs;
            value->is_checked |= call->partner != RD_NONE;
        }
        for (uint32_t j = 0; j < rd_graph_source_count(&s->graph, i); j++) {
            uint32_t link = rd_graph_source(&s->graph, i, j);
            if (link == RD_NONE)
                continue;
            s->values[link].is_read |= !is_unpaired_output(s, i);
            s->values[link].matters |= value->matters && !(is_explained && may_hold_garbage(s, link));
            s->values[link].is_checked |= value->is_checked;
        }
    }
}

/* Rounding alone can put a record far out: it flips an index, or a sum cancels, or a weight is still near zero. So but
 * for the floats that the forward pass makes, the inputs must be equal, or the runs be known to differ by then. */
static bool is_sure_difference(const struct rd_operator_step *step, const struct rd_operator_call *call,
                               const struct rd_operator_pair *pair)
{
    const struct rd_diff *d = step->diff;
    const struct rd_kept *k = pair->parts[0].record;
    if (d->findings.first.moment.is_set && d->findings.first.moment.step <= k->step)
        return true;
    if (rd_operator_inputs_equal(step->streams, call))
        return k->dtype == pair->parts[1].record->dtype;
    bool is_float = rd_dtypes[k->dtype].family == RD_FAMILY_FLOAT;
    bool is_output = rd_kept_tap(step->streams[0].batch, k)->kind != RD_KIND_INPUT;
    return pair->comparison.is_measured && call->is_forward && is_output && is_float && !d->question.options.noise;
}

static int judge_pair(struct rd_operator_step *step, const struct rd_operator_call *call, uint32_t a, uint32_t b)
{
    struct rd_diff *d = step->diff;
    struct rd_operator_pair pair;
    int rc = rd_operator_compare(step, a, b, &pair);
    if (rc < 0)
        return rc;
    const struct rd_kept *x = pair.parts[0].record, *y = pair.parts[1].record;
    enum rd_outcome outcome = pair.comparison.outcome;
    bool is_damaged = x->payload == RD_PAYLOAD_DAMAGED || y->payload == RD_PAYLOAD_DAMAGED;
    bool is_unsure = (outcome == RD_UNCOMPARED && !is_damaged) ||
                     (outcome == RD_DIFFERENT && !is_sure_difference(step, call, &pair));
    if (is_unsure && !rd_diff_is_exact(d)) {
        rd_findings_set_aside(&d->findings, RD_GROUND_UNJUDGED_OPERATOR, RD_SIDE_A, x);
        return 0;
    }
    if (rd_findings_add(&d->findings, &pair.wholes[0], &pair.wholes[1], &pair.comparison, NULL) < 0)
        return rd_fail_memory(step->err);
    return outcome == RD_DIFFERENT ? rd_origin_consider(step, call) : 0;
}

/* Whether this is a call's own record of a tensor that no operator of the step has made. */
static bool is_from_outside(const struct rd_operator_stream *s, const struct rd_operator_call *call, uint32_t record)
{
    if (record == RD_NONE || s->values[record].call != RD_NONE || s->values[record].has_unseen_writer)
        return false;
    for (uint32_t i = 0; i < rd_graph_source_count(&s->graph, record); i++)
        if (rd_graph_source(&s->graph, record, i) != RD_NONE)
            return false;
    const struct rd_kept *input = &s->records[record], *output = &s->records[call->first_output];
    return input->call == output->call &&
           !strcmp(rd_kept_tap(s->batch, input)->name, rd_kept_tap(s->batch, output)->name);
}

static int judge_call(struct rd_operator_step *step, const struct rd_operator_call *a)
{
    const struct rd_operator_stream *s = step->streams;
    const struct rd_operator_call *b = &s[1].calls[a->partner];
    int rc = 0;
    for (uint32_t i = 0; i < rd_stream_input_count(&s[0], a) && rc == 0; i++) {
        uint32_t x = rd_stream_input(&s[0], a, i), y = rd_stream_input(&s[1], b, i);
        if (is_from_outside(&s[0], a, x) && is_from_outside(&s[1], b, y))
            rc = judge_pair(step, a, x, y);
    }
    if (a->output_count != b->output_count && rc == 0) { /* Nothing says which of the outputs one run lacks. */
        rd_findings_set_aside(&step->diff->findings, RD_GROUND_OTHER_OUTPUTS, RD_SIDE_A,
                              &s[0].records[a->first_output]);
        return 0;
    }
    for (uint32_t i = 0; i < a->output_count && rc == 0; i++) {
        const struct rd_operator_value *output = &s[0].values[a->first_output + i];
        if (output->differs && !output->matters)
            rd_findings_set_aside(&step->diff->findings, RD_GROUND_UNUSED_OUTPUT, RD_SIDE_A,
                                  &s[0].records[a->first_output + i]);
        else
            rc = judge_pair(step, a, a->first_output + i, b->first_output + i);
    }
    return rc;
}

/* Whether nothing shows what became of a call's results. */
static bool is_unchecked(const struct rd_operator_stream *s, const struct rd_operator_call *call)
{
    for (uint32_t i = 0; i < call->output_count; i++)
        if (s->values[call->first_output + i].is_checked)
            return false;
    return true;
}

/* Whether the other run has unchecked calls of its own just after the one that is paired with `last_paired`. */
static bool has_rival(const struct rd_operator_stream *other, const struct rd_operator_call *last_paired)
{
    for (uint32_t i = last_paired ? last_paired->partner + 1 : 0; i < other->call_count; i++) {
        if (other->calls[i].partner != RD_NONE)
            break;
        if (is_unchecked(other, &other->calls[i]))
            return true;
    }
    return false;
}

/* A call that one run lacks is harmless if what was made from it was compared, or if it only looks on. It does more
 * than look on if it writes a weight or a gradient, or if it stands in the place of the other run's calls. */
static void judge_unpaired_calls(struct rd_operator_step *step, enum rd_side side)
{
    struct rd_diff *d = step->diff;
    const struct rd_operator_stream *s = &step->streams[side], *other = &step->streams[!side];
    bool is_inexact = rd_findings_inexact(&d->findings);
    bool replaces = has_rival(other, NULL);
    for (size_t i = 0; i < s->call_count; i++) {
        const struct rd_operator_call *call = &s->calls[i];
        const struct rd_kept *k = &s->records[call->first_output];
        bool is_state = s->values[call->first_output].is_state;
        if (call->partner != RD_NONE)
            replaces = has_rival(other, call);
        else if (!is_unchecked(s, call) || !(replaces || is_state))
            rd_findings_set_aside(&d->findings, RD_GROUND_INSERTED_OPERATOR, side, k);
        else if (is_inexact)
            rd_findings_set_aside(&d->findings, RD_GROUND_UNJUDGED_OPERATOR, side, k);
        else
            rd_findings_set_aside(&d->findings, is_state ? RD_GROUND_UNPAIRED_WRITER : RD_GROUND_OTHER_OPERATORS, side,
                                  k);
    }
}

static int align_and_judge(struct rd_operator_step *step)
{
    struct rd_operator_stream *s = step->streams;
    if (rd_stream_read(&s[0]) < 0 || rd_stream_read(&s[1]) < 0 || rd_streams_align(s) < 0)
        return rd_fail_memory(step->err);
    if (check_by_hash(&s[0], &s[1]) < 0 || check_by_hash(&s[1], &s[0]) < 0)
        return rd_fail_memory(step->err);
    mark_differences(s);
    follow_readers(&s[0]);
    follow_readers(&s[1]);
    int rc = 0;
    for (uint32_t i = 0; i < s[0].call_count && rc == 0; i++)
        if (s[0].calls[i].partner != RD_NONE)
            rc = judge_call(step, &s[0].calls[i]);
    judge_unpaired_calls(step, RD_SIDE_A);
    judge_unpaired_calls(step, RD_SIDE_B);
    return rc == 0 && rd_origin_remember(step) < 0 ? rd_fail_memory(step->err) : rc;
}

/* This is the fast path, which reads no attributes. */
static bool are_plainly_identical(const struct rd_operator_stream *s)
{
    if (s[0].count != s[1].count)
        return false;
    for (uint32_t i = 0; i < s[0].count; i++) {
        const struct rd_kept *x = &s[0].records[i], *y = &s[1].records[i];
        bool is_damaged = x->payload == RD_PAYLOAD_DAMAGED || y->payload == RD_PAYLOAD_DAMAGED;
        if (x->key != y->key || is_damaged || !is_identical(s, i, i))
            return false;
    }
    return true;
}

static int compare_step(struct rd_operator_step *step)
{
    struct rd_operator_stream *s = step->streams;
    int rc = 0;
    if (!s[0].count || !s[1].count) {
        enum rd_side side = s[0].count ? RD_SIDE_A : RD_SIDE_B;
        for (uint32_t i = 0; i < s[side].count && rc == 0; i++)
            rc = rd_findings_unmatched(&step->diff->findings, side, &s[side].records[i]);
    } else if (are_plainly_identical(s)) {
        for (uint32_t i = 0; i < s[0].count && rc == 0; i++)
            rc = rd_findings_identical(&step->diff->findings, &s[0].records[i]);
    } else {
        return align_and_judge(step);
    }
    return rc < 0 ? rd_fail_memory(step->err) : 0;
}

static int by_step_and_order(const void *left, const void *right)
{
    const struct rd_kept *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    if (a->attempt != b->attempt)
        return a->attempt < b->attempt ? -1 : 1;
    return (a->seq > b->seq) - (a->seq < b->seq);
}

int rd_operators_visit(struct rd_sweep *sweep, struct rd_error *err)
{
    struct rd_batch *batches = sweep->batches;
    for (int side = 0; side < 2; side++)
        if (batches[side].count)
            qsort(batches[side].records, batches[side].count, sizeof(struct rd_kept), by_step_and_order);
    int rc = 0;
    for (size_t at[2] = {}; (at[0] < batches[0].count || at[1] < batches[1].count) && rc == 0;) {
        struct rd_operator_step step = {.diff = (struct rd_diff *)sweep, .number = INT64_MAX, .err = err};
        for (int side = 0; side < 2; side++)
            if (at[side] < batches[side].count)
                step.number = rd_min(step.number, batches[side].records[at[side]].step);
        for (int side = 0; side < 2; side++) {
            struct rd_operator_stream *s = &step.streams[side];
            s->batch = &batches[side];
            for (; at[side] < s->batch->count && s->batch->records[at[side]].step == step.number; at[side]++)
                if (s->count++ == 0)
                    s->records = &s->batch->records[at[side]];
        }
        rc = compare_step(&step);
        rd_stream_free(&step.streams[0]);
        rd_stream_free(&step.streams[1]);
    }
    return rc;
}

int rd_operators_visit_large(struct rd_sweep *sweep, int64_t step, struct rd_error *err)
{
    for (int side = 0; side < 2; side++) {
        struct rd_batch *batch = &sweep->batches[side];
        int rc = rd_batch_load(sweep, batch, step, step, MOST_STEP_BYTES, err);
        if (rc > 0)
            rd_findings_set_aside(&((struct rd_diff *)sweep)->findings, RD_GROUND_TOO_MANY_OPERATORS, side,
                                  batch->records);
        if (rc)
            return rd_min(rc, 0);
    }
    return rd_operators_visit(sweep, err);
}
