/* Why two streams of operators part: the `origin` of a diff's answer. */
#include <string.h>

#include "analysis/operator_diff.h"

#define REMEMBERED "%d %u %lld %s %lld" /* A call's side, rank, step, name and number. */

struct key {
    char text[RD_MAX_NAME_BYTES + 96];
};

static struct key key_of(int side, uint32_t rank, int64_t step, const char *name, long long call)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), REMEMBERED, side, rank, (long long)step, name, call);
    return key;
}

static json_t *describe(const struct rd_operator_stream *s, const struct rd_operator_call *call)
{
    const struct rd_kept *k = &s->records[call->first_output];
    json_t *description = rd_kept_attribute(k, "operator");
    json_t *object = json_pack("{ss sI sI sI}", "name", rd_kept_tap(s->batch, k)->name, "call", (json_int_t)k->call,
                               "step", (json_int_t)k->step, "rank", (json_int_t)k->rank);
    json_object_update_missing(object, description);
    json_decref(description);
    return object;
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
    for (uint32_t i = value->link_count; i-- > 0;) {
        uint32_t link = s->links[value->first_link + i];
        uint32_t call = link == RD_NONE ? RD_NONE : s->values[link].call;
        if (call != RD_NONE && s->calls[call].partner == RD_NONE)
            return &s->calls[call];
    }
    return NULL;
}

/* The unpaired call of the step before that wrote an input, or NULL. */
static json_t *remembered_writer(const struct rd_operator_step *step, int side, uint32_t record)
{
    const struct rd_kept *k = &step->streams[side].records[record];
    json_t *links = rd_kept_attribute(k, "inputs"), *found = NULL;
    for (size_t i = 0; i < json_array_size(links) && !found; i++) {
        const char *name, *kind;
        json_int_t index, call, offset;
        if (json_unpack(json_array_get(links, i), "[ssIII]", &name, &kind, &index, &call, &offset) == 0)
            found = json_object_get(step->diff->unpaired_calls, key_of(side, k->rank, k->step - 1, name, call).text);
    }
    json_decref(links);
    return json_copy(found);
}

/* Of the unpaired calls that led to a record, describe the earliest that changed any values. NULL if there is none. */
static json_t *find_insertion(const struct rd_operator_step *step, int side, uint32_t record)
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

/* It takes the two descriptions, of which one may be NULL. */
static json_t *origin_object(const char *cause, json_t *of_a, json_t *of_b)
{
    json_t *origin = of_a ? of_a : of_b;
    json_object_update_new(
        origin, json_pack("{ss ss so?}", "cause", cause, "run", of_a ? "a" : "b", "other", of_a ? of_b : NULL));
    return origin;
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
    if (step->diff->options.flags & RD_DIFF_EXACT)
        return 1;
    struct rd_operator_pair pair;
    int rc = rd_operator_compare(step, a, b, &pair);
    if (rc < 0 || pair.comparison.outcome != RD_DIFFERENT)
        return rc;
    return strcmp(pair.comparison.reason, "shape") != 0 || rd_kept_elements(x) != rd_kept_elements(y);
}

static int explain(struct rd_operator_step *step, const struct rd_operator_call *a, json_t **origin)
{
    const struct rd_operator_stream *s = step->streams;
    const struct rd_operator_call *b = &s[1].calls[a->partner];
    json_t *random = rd_kept_attribute(&s[0].records[a->first_output], "random");
    const char *cause = json_is_true(random) ? "random" : "operator";
    json_decref(random);
    if (!rd_operator_inputs_equal(s, a))
        cause = "unknown";

    uint32_t differing = RD_NONE;
    for (uint32_t i = 0; i < rd_stream_input_count(&s[0], a); i++) {
        uint32_t x = rd_stream_input(&s[0], a, i), y = rd_stream_input(&s[1], b, i);
        int rc = inputs_differ(step, x, y);
        if (rc < 0)
            return rc;
        if (rc == 0)
            continue;
        json_t *of_a = find_insertion(step, RD_SIDE_A, x), *of_b = find_insertion(step, RD_SIDE_B, y);
        if (of_a || of_b) {
            *origin = origin_object(of_a && of_b ? "replaced" : "inserted", of_a, of_b);
            return 0;
        }
        differing = rd_min(differing, i);
    }
    *origin = origin_object(differing == RD_NONE ? cause : "input", describe(&s[0], a), describe(&s[1], b));
    if (differing != RD_NONE)
        json_object_set_new(*origin, "input", json_integer(differing));
    return 0;
}

int rd_origin_consider(struct rd_operator_step *step, const struct rd_operator_call *a)
{
    struct rd_finding *origin = &step->diff->findings.origin;
    const struct rd_kept *k = &step->streams[0].records[a->first_output];
    if (!rd_precedes(k, origin))
        return 0;
    json_decref(origin->record);
    *origin = rd_finding_at(k);
    return explain(step, a, &origin->record);
}

void rd_origin_remember(struct rd_operator_step *step)
{
    struct rd_diff *d = step->diff;
    json_decref(d->unpaired_calls);
    d->unpaired_calls = json_object();
    if (d->findings.origin.record && d->findings.origin.step <= step->number)
        return;
    for (int side = 0; side < 2; side++) {
        const struct rd_operator_stream *s = &step->streams[side];
        for (size_t i = 0; i < s->call_count; i++) {
            const struct rd_operator_call *call = &s->calls[i];
            const struct rd_kept *k = &s->records[call->first_output];
            if (call->partner != RD_NONE || s->values[call->first_output].is_checked || changes_nothing(s, call))
                continue;
            struct key key = key_of(side, k->rank, k->step, rd_kept_tap(s->batch, k)->name, k->call);
            json_object_set_new(d->unpaired_calls, key.text, describe(s, call));
        }
    }
}
