/* Which token each row of a pass of llama.cpp is. */
#ifndef RD_GGML_ROWS_H
#define RD_GGML_ROWS_H

#include "library.h"

/* What a graph shows of its tokens. Each but the cache is an input on the host, or NULL if the graph has none. */
struct rd_ggml_batch {
    const struct ggml_tensor *tokens;
    const struct ggml_tensor *cache; /* The first layer's keys: [streams, cells, width]. */
    const struct ggml_tensor *cells; /* Where each token goes in it, counted through all its streams. */
    const struct ggml_tensor *mask;  /* Which cells of its stream each token attends to. */
};

/* Call this within each step, before its other records, whether or not the step is selected. If the sequence of any
 * token is not known, it records nothing. */
void rd_ggml_dump_rows(const struct rd_ggml_library *ggml, const struct rd_ggml_batch *batch);

#endif
