/* One rank's step as a sequence of operator calls, with the records that each read.
 * python/ringdump/_torch/operators/__init__.py specifies the records. */
#ifndef RD_ANSWERS_DIFF_OPERATOR_STREAM_H
#define RD_ANSWERS_DIFF_OPERATOR_STREAM_H

#include "model/batch.h"
#include "model/graph.h"

/* Digests of a call, from the strongest evidence that two calls are the same one to the weakest. Values come second,
 * since a counter that is off by one has the values of its neighbours. */
enum rd_evidence { RD_SAME_SOURCE, RD_SAME_VALUES, RD_SAME_NAME, RD_EVIDENCE_END };

struct rd_operator_call {
    uint32_t first_output, output_count; /* These are records of the stream. */
    uint32_t partner;                    /* The other stream's call, or RD_NONE. */
    uint64_t evidence[RD_EVIDENCE_END];
    uint64_t shapes, inputs, source; /* These digests choose between calls of one name. */
    bool is_forward;
    bool reads_difference; /* An input differs, and memory that was never set does not explain that. */
};

/* What is known of one record. */
struct rd_operator_value {
    uint32_t call;    /* RD_NONE for an input. */
    bool is_acted_on; /* It is a loss, a model's output, a gradient or a weight. */
    bool is_state;    /* It is a gradient or a weight. */
    bool has_unseen_writer, is_allocated;

    /* The comparison fills in the rest. */
    bool differs;
    bool may_be_garbage; /* It differs, and memory that was never set would explain that. */
    bool is_read, matters;
    bool is_checked; /* It, or something that was made from it, has its like in the other run. */
};

struct rd_operator_stream {
    struct rd_batch *batch;
    const struct rd_kept *records;
    struct rd_operator_value *values; /* By record. */
    struct rd_operator_call *calls;
    struct rd_graph graph; /* A node is a record. Its sources are its call's inputs, or an input's writers. */
    uint32_t count, call_count;
};

/* Find the calls and links of the stream's records. Returns 0 or -ENOMEM. Free the stream even after a failure. */
int rd_stream_read(struct rd_operator_stream *stream);
void rd_stream_free(struct rd_operator_stream *stream);

/* Whether two records have the same bytes, whatever their shapes. */
static inline bool rd_same_bytes(const struct rd_kept *a, const struct rd_kept *b)
{
    return a->has_stats && b->has_stats && a->stats.hash == b->stats.hash && a->dtype == b->dtype &&
           a->nbytes == b->nbytes;
}

/* The record of one of a call's inputs, or RD_NONE. */
static inline uint32_t rd_stream_input(const struct rd_operator_stream *stream, const struct rd_operator_call *call,
                                       uint32_t index)
{
    return rd_graph_source(&stream->graph, call->first_output, index);
}

static inline uint32_t rd_stream_input_count(const struct rd_operator_stream *stream,
                                             const struct rd_operator_call *call)
{
    return rd_graph_source_count(&stream->graph, call->first_output);
}

/* Whether a call of A and its partner are known to have read the same bytes. */
bool rd_operator_inputs_equal(const struct rd_operator_stream streams[2], const struct rd_operator_call *a);

/* operator_align.c. Give the calls of two streams their partners. Returns 0 or -ENOMEM. */
int rd_streams_align(struct rd_operator_stream streams[2]);

#endif
