/* Why two streams of operators part: the `origin` of a diff's answer. */
#include <stdio.h>
#include <stdlib.h>

#include "answers/diff/operators.h"

struct key {
    char text[RD_MAX_NAME_BYTES + 96];
};

static struct key key_of(int side, uint32_t rank, int64_t step, const char *name, int64_t call)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), "%d %u %" PRId64 " %s %" PRId64, side, rank, step, name, call);
    return key;
}

static struct rd_copy *describe(const struct rd_operator_stream *s, const struct rd_operator_call *call)
{
    return rd_copy_of_kept(s->batch, &s->records[call->first_output]);
}

int rd_operator_compare(struct rd_operator_step *step, uint32_t a, uint32_t b, struct rd_operator_pair *pair)
{
    const uint32_t records[] = {a, b};
    for (int side = 0; side < 2; side++) {
        const struct rd_operator_stream *s = &step->streams[side];
        rd_whole_of_record(&pair->wholes[side], &pair->parts[side], s->batch, &s->records[records[side]]);
    }
    return rd_compare_tensors(step->diff, &pair->wholes[0], &pair->wholes[1], NULL, &pair->comparison, step->err);
}

/* Whether a call gives back the bytes of an input, as a clone does. */
static bool changes_nothing(const struct rd_operator_stream *s, const struct rd_operator_call *call)
{
    for (uint32_t i = 0; i < rd_stream_input_count(s, call); i++) {
        uint32_t input = rd_stream_input(s, call, i);
        if (input != RD_NONE && rd_same_bytes(&s->records[input], &s->records[call->first_output]))
            return true;
    }
    return false;
}

/* The unpaired call that wrote a record, or NULL. */
static const struct rd_operator_call *unpaired_writer(const struct rd_operator_stream *s, uint32_t record)
{
    if (record == RD_NONE)
        return NULL;
    const struct rd_operator_value *value = &s->values[record];
    if (value->call != RD_NONE)
        return s->calls[value->call].partner == RD_NONE ? &s->calls[value->call] : NULL;
    for (uint32_t i = rd_graph_source_count(&s->graph, record); i-- > 0;) {
        uint32_t link = rd_graph_source(&s->graph, record, i);
        uint32_t call = link == RD_NONE ? RD_NONE : s->values[link].call;
        if (call != RD_NONE && s->calls[call].partner == RD_NONE)
            return &s->calls[call];
    }
    return NULL;
}

/* The unpaired call of the step before that wrote an input, or NULL. */
static struct rd_copy *remembered_writer(const struct rd_operator_step *step, int side, uint32_t record)
{
    const struct rd_kept *k = &step->streams[side].records[record];
    const struct rd_facts *facts = rd_kept_facts(step->streams[side].batch, k);
    for (uint32_t i = 0; i < facts->link_count; i++) {
        const struct rd_link *link = &facts->links[i];
        if (!link->is_of_step_before)
            continue;
        int number =
            rd_table_find(&step->diff->unpaired_keys, key_of(side, k->rank, k->step - 1, link->name, link->call).text);
        if (number >= 0)
            return rd_copy_of(&step->diff->unpaired_calls[number]->record, 0, false);
    }
    return NULL;
}

/* Of the unpaired calls that led to a record, describe the earliest that changed any values. NULL if there is none. */
static struct rd_copy *find_insertion(const struct rd_operator_step *step, int side, uint32_t record)
{
    const struct rd_operator_stream *s = &step->streams[side];
    const struct rd_operator_call *earliest = NULL, *call = unpaired_writer(s, record);
    while (call) {
        if (!changes_nothing(s, call))
            earliest = call;
        const struct rd_operator_call *reader = call;
        call = NULL;
        for (uint32_t i = 0; i < rd_stream_input_count(s, reader) && !call; i++)
            call = unpaired_writer(s, rd_stream_input(s, reader, i));
        if (call >= reader) /* Only a run that was not written in order has such a link. */
            break;
    }
    return earliest ? describe(s, earliest) : remembered_writer(step, side, record);
}

/* Returns 1 if two inputs differ by more than is allowed. An input's record may be of another view of its memory, so
 * the shapes tell nothing. */
static int inputs_differ(struct rd_operator_step *step, uint32_t a, uint32_t b)
{
    if (a == RD_NONE || b == RD_NONE)
        return 0;
    const struct rd_kept *x = &step->streams[0].records[a], *y = &step->streams[1].records[b];
    if (rd_same_bytes(x, y))
        return 0;
    if (rd_diff_is_exact(step->diff))
        return 1;
    struct rd_operator_pair pair;
    int rc = rd_operator_compare(step, a, b, &pair);
    if (rc < 0 || pair.comparison.outcome != RD_DIFFERENT)
        return rc;
    return pair.comparison.reason != RD_REASON_SHAPE || rd_kept_elements(x) != rd_kept_elements(y);
}

static int explain(struct rd_operator_step *step, const struct rd_operator_call *a, struct rd_parting *parting)
{
    const struct rd_operator_stream *s = step->streams;
    const struct rd_operator_call *b = &s[1].calls[a->partner];
    bool is_random = rd_kept_facts(s[0].batch, &s[0].records[a->first_output])->is_random;
    parting->cause = is_random ? RD_PARTS_BY_RANDOM : RD_PARTS_BY_OPERATOR;
    if (!rd_operator_inputs_equal(s, a))
        parting->cause = RD_PARTS_UNKNOWN;
    for (uint32_t i = 0; i < rd_stream_input_count(&s[0], a); i++) {
        uint32_t x = rd_stream_input(&s[0], a, i), y = rd_stream_input(&s[1], b, i);
        int rc = inputs_differ(step, x, y);
        if (rc < 0)
            return rc;
        if (rc == 0)
            continue;
        parting->calls[0] = find_insertion(step, RD_SIDE_A, x);
        parting->calls[1] = find_insertion(step, RD_SIDE_B, y);
        if (parting->calls[0] || parting->calls[1]) {
            parting->cause = parting->calls[0] && parting->calls[1] ? RD_PARTS_BY_REPLACEMENT : RD_PARTS_BY_INSERTION;
            return 0;
        }
        if (parting->cause != RD_PARTS_BY_INPUT)
            parting->input = i;
        parting->cause = RD_PARTS_BY_INPUT;
    }
    parting->calls[0] = describe(&s[0], a);
    parting->calls[1] = describe(&s[1], b);
    return parting->calls[0] && parting->calls[1] ? 0 : rd_fail_memory(step->err);
}

int rd_origin_consider(struct rd_operator_step *step, const struct rd_operator_call *a)
{
    struct rd_parting *parting = &step->diff->findings.parting;
    const struct rd_kept *k = &step->streams[0].records[a->first_output];
    if (!rd_precedes(k, &parting->moment))
        return 0;
    free(parting->calls[0]);
    free(parting->calls[1]);
    *parting = (struct rd_parting){.moment = rd_moment_of(k)};
    return explain(step, a, parting);
}

void rd_forget_unpaired_calls(struct rd_diff *d)
{
    for (size_t i = 0; i < d->unpaired_keys.count; i++) {
        free(d->unpaired_calls[i]);
        d->unpaired_calls[i] = NULL;
    }
    rd_table_free(&d->unpaired_keys);
}

static int remember(struct rd_diff *d, int side, const struct rd_operator_stream *s,
                    const struct rd_operator_call *call)
{
    const struct rd_kept *k = &s->records[call->first_output];
    if (!rd_grow((void *)&d->unpaired_calls, &d->unpaired_capacity, d->unpaired_keys.count + 1, sizeof(void *)))
        return -ENOMEM;
    int number =
        rd_table_add(&d->unpaired_keys, key_of(side, k->rank, k->step, rd_kept_tap(s->batch, k)->name, k->call).text);
    if (number >= 0 && !d->unpaired_calls[number])
        d->unpaired_calls[number] = describe(s, call);
    return number >= 0 && d->unpaired_calls[number] ? 0 : -ENOMEM;
}

int rd_origin_remember(struct rd_operator_step *step)
{
    struct rd_diff *d = step->diff;
    rd_forget_unpaired_calls(d);
    if (d->findings.parting.moment.is_set && d->findings.parting.moment.step <= step->number)
        return 0;
    for (int side = 0; side < 2; side++) {
        const struct rd_operator_stream *s = &step->streams[side];
        for (const struct rd_operator_call *call = s->calls; call < s->calls + s->call_count; call++) {
            bool may_matter =
                call->partner == RD_NONE && !s->values[call->first_output].is_checked && !changes_nothing(s, call);
            if (may_matter && remember(d, side, s, call) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}
