/* The tokens that one run took in, as one stream: sequence after sequence, with the passes of decoding joined. */
#ifndef RD_PORT_STREAM_H
#define RD_PORT_STREAM_H

#include "analysis/port_run.h"

struct rd_stream_token {
    uint32_t pass;
    uint32_t cell; /* Its place among the pass's tokens: row * length + column. */
    uint32_t sequence;
    bool is_padding;
    int64_t id;
};

struct rd_token_stream {
    struct rd_stream_token *tokens; /* There are none if a pass does not show how many it took. */
    size_t count, capacity;
    uint32_t ids; /* The first pass's tensor of token ids, or RD_NONE. */
    bool has_mask, is_batched;
};

/* This also sets the `batch_size` and `length` of the run's passes. The caller frees `tokens`, even after a failure. */
int rd_token_stream_read(struct rd_token_stream *stream, struct rd_port_run *run, struct rd_error *err);

/* The name of an input, such as "input_ids", or else its tap's. */
struct rd_label rd_port_input_name(const struct rd_port_run *run, uint32_t tensor);
/* Whether that name says that it holds token ids. */
bool rd_port_is_named_ids(const struct rd_port_run *run, uint32_t tensor);

#endif
