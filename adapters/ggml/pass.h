/* One computation of a graph, which is one step of the run. */
#ifndef RD_GGML_PASS_H
#define RD_GGML_PASS_H

#include "library.h"
#include "ringdump/ringdump.h"

struct rd_ggml_pass {
    const struct rd_ggml_library *ggml;
    struct ggml_backend_sched *scheduler;
    struct ggml_cgraph *graph;
    rd_ggml_callback callback; /* The program's own, or NULL. */
    void *callback_arg;
    bool callback_is_lost; /* The program may have set another, which we could neither call nor put back. */
};

/* Compute the graph and dump it, or say why it cannot be dumped. Returns ggml's status. It is exported only for
 * preload.c, which is always of the same build. */
RD_API int rd_ggml_dump_pass(const struct rd_ggml_pass *pass);

#endif
