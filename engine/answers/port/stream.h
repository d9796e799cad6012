/* The sequences that one run took in. Its records of rows say which those are. For a run that has none, the same tables
 * are derived from its integer inputs. */
#ifndef RD_ANSWERS_PORT_STREAM_H
#define RD_ANSWERS_PORT_STREAM_H

#include "answers/port/run.h"
#include "model/sequences.h"

struct rd_token_stream {
    struct rd_sequences sequences; /* There are none if a pass does not show how many tokens it took. */
    uint32_t ids;                  /* The first pass's tensor of token ids, or RD_NONE. */
    bool is_stated;                /* The run has records of rows. */
    bool states_padding, is_batched;
    bool lacks_passes; /* Some calls of the model have no rows. */
};

/* This also sets the `grid` of the run's passes. The caller frees the sequences, even after a failure. */
int rd_token_stream_read(struct rd_token_stream *stream, struct rd_port_run *run, struct rd_error *err);

/* The name of the argument that an input was, such as "input_ids", or else its tap's. */
const char *rd_port_input_name(const struct rd_port_run *run, const struct rd_kept *record);
/* The inputs of a pass end where its first tensor has been computed. */
uint32_t rd_port_end_of_inputs(const struct rd_port_run *run, const struct rd_port_pass *pass);
bool rd_port_may_hold_ids(const struct rd_port_run *run, uint32_t tensor);

#endif
