/* The tokens that one run took in, as one stream: sequence after sequence, with the passes of decoding joined. */
#ifndef RD_ANSWERS_PORT_STREAM_H
#define RD_ANSWERS_PORT_STREAM_H

#include "answers/port/run.h"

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

/* This also sets the `grid` of the run's passes. The caller frees `tokens`, even after a failure. */
int rd_token_stream_read(struct rd_token_stream *stream, struct rd_port_run *run, struct rd_error *err);

/* The name of the argument that an input was, such as "input_ids", or else its tap's. */
const char *rd_port_input_name(const struct rd_port_run *run, uint32_t tensor);
/* The inputs of a pass end where its first tensor has been computed. */
uint32_t rd_port_end_of_inputs(const struct rd_port_run *run, const struct rd_port_pass *pass);
bool rd_port_may_hold_ids(const struct rd_port_run *run, uint32_t tensor);

#endif
