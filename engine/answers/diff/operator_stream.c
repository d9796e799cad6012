#include "answers/diff/operator_stream.h"

#include <stdlib.h>
#include <string.h>

#include "stats/stats.h"

static uint64_t mix(uint64_t digest, uint64_t value)
{
    digest = (digest ^ value) * RD_HASH_STRIDE;
    return (digest ^ digest >> 32) + 1;
}

/* A call with very many inputs lists none, and has a record of each. */
static int link_own_inputs(struct rd_operator_stream *s, const struct rd_tap_entry *tap, uint32_t call)
{
    struct rd_link link = {.name = tap->name, .kind = RD_KIND_INPUT, .call = call};
    for (uint32_t input; (input = rd_graph_follow(&s->graph, tap, call, &link)) != RD_NONE; link.index++)
        if (rd_graph_add_edge(&s->graph, input) < 0)
            return -ENOMEM;
    return 0;
}

static bool continues_call(const struct rd_operator_stream *s, uint32_t record)
{
    if (record == 0 || s->values[record - 1].call == RD_NONE)
        return false;
    const struct rd_kept *k = &s->records[record];
    const struct rd_tap_entry *tap = rd_kept_tap(s->batch, k), *before = rd_kept_tap(s->batch, k - 1);
    return k[-1].call == k->call && before->index < tap->index && !strcmp(before->name, tap->name);
}

static void add_output(struct rd_operator_stream *s, uint32_t record, const struct rd_facts *facts)
{
    if (!continues_call(s, record)) {
        s->calls[s->call_count++] = (struct rd_operator_call){
            .first_output = record,
            .partner = RD_NONE,
            .source = facts->source_hash,
            .is_forward = facts->pass == RD_PASS_FORWARD,
        };
    }
    s->values[record].call = s->call_count - 1;
    s->calls[s->call_count - 1].output_count++;
}

static int read_record(struct rd_operator_stream *s, uint32_t record)
{
    const struct rd_kept *k = &s->records[record];
    const struct rd_tap_entry *tap = rd_kept_tap(s->batch, k);
    const struct rd_facts *facts = rd_kept_facts(s->batch, k);
    s->values[record] = (struct rd_operator_value){
        .call = RD_NONE,
        .is_acted_on =
            facts->reaches && facts->reaches != RD_ROLE_STATE, /* A buffer may have parts that are never read. */
        .is_state = facts->reaches == RD_ROLE_WEIGHT || facts->reaches == RD_ROLE_GRADIENT,
        .has_unseen_writer = facts->unseen_writer != RD_WRITER_NONE,
        .is_allocated = facts->unseen_writer == RD_WRITER_ALLOCATION,
    };
    if (rd_graph_add(&s->graph, tap, k->call, facts) < 0)
        return -ENOMEM;
    if (tap->kind == RD_KIND_INPUT)
        return 0;
    add_output(s, record, facts);
    return facts->link_count ? 0 : link_own_inputs(s, tap, k->call);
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
    s->values = calloc(s->count, sizeof(*s->values));
    s->calls = calloc(s->count, sizeof(*s->calls));
    int rc = s->values && s->calls ? 0 : -ENOMEM;
    for (uint32_t i = 0; i < s->count && rc == 0; i++)
        rc = read_record(s, i);
    for (uint32_t i = 0; i < s->call_count && rc == 0; i++)
        gather_evidence(s, &s->calls[i]);
    return rc;
}

bool rd_operator_inputs_equal(const struct rd_operator_stream s[2], const struct rd_operator_call *a)
{
    const struct rd_operator_call *b = &s[1].calls[a->partner];
    uint32_t count = rd_stream_input_count(&s[0], a);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t x = rd_stream_input(&s[0], a, i), y = rd_stream_input(&s[1], b, i);
        if (x == RD_NONE || y == RD_NONE || !rd_same_bytes(&s[0].records[x], &s[1].records[y]))
            return false;
    }
    return count == rd_stream_input_count(&s[1], b);
}

void rd_stream_free(struct rd_operator_stream *s)
{
    free(s->values);
    free(s->calls);
    rd_graph_free(&s->graph);
}
