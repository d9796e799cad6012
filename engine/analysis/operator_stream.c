#include "analysis/operator_stream.h"

#include <stdlib.h>
#include <string.h>

#include "stats/stats.h"

#define IDENTITY "%s %lld %lld %s" /* A record's kind, index, call and name. */

struct reading {
    struct rd_operator_stream *stream;
    struct rd_table identities;
    uint32_t *records; /* By identity. */
};

static uint64_t mix(uint64_t digest, uint64_t value)
{
    digest = (digest ^ value) * RD_HASH_STRIDE;
    return (digest ^ digest >> 32) + 1;
}

static uint64_t digest_text(const char *text)
{
    uint64_t digest = 0;
    for (; text && *text; text++)
        digest = mix(digest, (unsigned char)*text);
    return digest;
}

static uint32_t find_record(const struct reading *r, const char *name, const char *kind, long long index,
                            long long call)
{
    char identity[RD_MAX_NAME_BYTES + 96];
    if (!name || !kind)
        return RD_NONE;
    snprintf(identity, sizeof(identity), IDENTITY, kind, index, call, name);
    int number = rd_table_find(&r->identities, identity);
    return number < 0 ? RD_NONE : r->records[number];
}

static int add_link(struct rd_operator_stream *s, struct rd_operator_value *value, uint32_t record)
{
    if (!rd_grow(&s->links, &s->link_capacity, s->link_count + 1, sizeof(*s->links)))
        return -ENOMEM;
    s->links[s->link_count++] = record;
    value->link_count++;
    return 0;
}

static int add_links(struct reading *r, uint32_t record, json_t *inputs)
{
    struct rd_operator_stream *s = r->stream;
    struct rd_operator_value *value = &s->values[record];
    value->first_link = (uint32_t)s->link_count;
    int rc = 0;
    for (size_t i = 0; i < json_array_size(inputs) && rc == 0; i++) {
        const char *name = NULL, *kind = NULL;
        json_int_t index = 0, call = 0;
        bool is_of_this_step = json_unpack(json_array_get(inputs, i), "[ssII!]", &name, &kind, &index, &call) == 0;
        rc = add_link(s, value, is_of_this_step ? find_record(r, name, kind, index, call) : RD_NONE);
    }
    if (value->link_count || value->call == RD_NONE)
        return rc;

    /* A call with very many inputs lists none, and has a record of each. */
    const struct rd_kept *k = &s->records[record];
    while (rc == 0) {
        uint32_t input = find_record(r, rd_kept_tap(s->batch, k)->name, "input", value->link_count, k->call);
        if (input == RD_NONE)
            break;
        rc = add_link(s, value, input);
    }
    return rc;
}

static bool continues_call(const struct rd_operator_stream *s, uint32_t record)
{
    if (record == 0 || s->values[record - 1].call == RD_NONE)
        return false;
    const struct rd_kept *k = &s->records[record];
    const struct rd_tap_entry *tap = rd_kept_tap(s->batch, k), *before = rd_kept_tap(s->batch, k - 1);
    return k[-1].call == k->call && before->index < tap->index && !strcmp(before->name, tap->name);
}

static void add_output(struct rd_operator_stream *s, uint32_t record, json_t *description)
{
    if (!continues_call(s, record)) {
        const char *phase = rd_json_text(description, "phase");
        s->calls[s->call_count++] = (struct rd_operator_call){
            .first_output = record,
            .partner = RD_NONE,
            .source = digest_text(rd_json_text(description, "source")),
            .is_forward = phase && !strcmp(phase, "forward"),
        };
    }
    s->values[record].call = s->call_count - 1;
    s->calls[s->call_count - 1].output_count++;
}

static int read_record(struct reading *r, uint32_t record)
{
    struct rd_operator_stream *s = r->stream;
    const struct rd_kept *k = &s->records[record];
    const struct rd_tap_entry *tap = rd_kept_tap(s->batch, k);
    json_t *attributes = json_loads(k->attributes ? k->attributes : "{}", 0, NULL);
    const char *reaches = rd_json_text(attributes, "reaches");
    const char *writer = rd_json_text(json_object_get(attributes, "unseen_writer"), "op");
    s->values[record] = (struct rd_operator_value){
        .call = RD_NONE,
        .is_acted_on = reaches && strcmp(reaches, "state") != 0, /* A buffer may have parts that are never read. */
        .is_state = reaches && (!strcmp(reaches, "weight") || !strcmp(reaches, "gradient")),
        .has_unseen_writer = writer != NULL,
        .is_allocated = writer && strstr(writer, "empty"),
    };
    if (tap->kind != RD_KIND_INPUT)
        add_output(s, record, json_object_get(attributes, "operator"));
    int rc = add_links(r, record, json_object_get(attributes, "inputs"));
    json_decref(attributes);

    int number = rd_table_addf(&r->identities, IDENTITY, rd_kind_text(tap->kind), (long long)tap->index,
                               (long long)k->call, tap->name);
    if (number < 0)
        return number;
    r->records[number] = record;
    return rc;
}

static void gather_evidence(const struct rd_operator_stream *s, struct rd_operator_call *call)
{
    const struct rd_kept *outputs = &s->records[call->first_output];
    uint64_t values = 0;
    for (const struct rd_kept *k = outputs; k < outputs + call->output_count; k++) {
        values = mix(mix(values, k->dtype), k->has_stats ? k->stats.hash : 0);
        call->shapes = mix(call->shapes, k->ndim);
        for (uint32_t d = 0; d < k->ndim; d++)
            call->shapes = mix(call->shapes, (uint64_t)rd_kept_shape(s->batch, k)[d]);
    }
    for (uint32_t i = 0; i < rd_stream_input_count(s, call); i++) {
        uint32_t input = rd_stream_input(s, call, i);
        if (input != RD_NONE && s->records[input].has_stats)
            call->inputs = mix(call->inputs, s->records[input].stats.hash);
    }
    uint64_t name = mix(0, outputs->key);
    call->evidence[RD_SAME_NAME] = name;
    call->evidence[RD_SAME_SOURCE] = mix(mix(name, call->shapes), call->source);
    call->evidence[RD_SAME_VALUES] = mix(mix(name, call->shapes), values);
}

int rd_stream_read(struct rd_operator_stream *s)
{
    struct reading r = {.stream = s, .records = calloc(s->count, sizeof(*r.records))};
    s->values = calloc(s->count, sizeof(*s->values));
    s->calls = calloc(s->count, sizeof(*s->calls));
    int rc = r.records && s->values && s->calls ? 0 : -ENOMEM;
    for (uint32_t i = 0; i < s->count && rc == 0; i++)
        rc = read_record(&r, i);
    for (uint32_t i = 0; i < s->call_count && rc == 0; i++)
        gather_evidence(s, &s->calls[i]);
    rd_table_free(&r.identities);
    free(r.records);
    return rc;
}

void rd_stream_free(struct rd_operator_stream *s)
{
    free(s->values);
    free(s->calls);
    free(s->links);
}
