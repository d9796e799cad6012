/* Dump a program that links ggml statically. One that links it dynamically needs no edit: see docs/runtimes.md.
 * Link with `pkg-config --libs ringdump-ggml`, before ggml's own libraries. */
#ifndef RINGDUMP_GGML_H
#define RINGDUMP_GGML_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_backend_sched;
struct ggml_cgraph;
struct ggml_tensor;

/* The same type as ggml_backend_sched_eval_callback. */
typedef bool (*rd_ggml_callback)(struct ggml_tensor *tensor, bool ask, void *arg);

/* Call this in place of ggml_backend_sched_graph_compute_async, whose enum ggml_status it returns. Under
 * `ringdump run` it dumps the graph as one step, and otherwise it only computes it. `callback` is the program's own
 * eval callback, or NULL. The scheduler has that callback afterwards.
 * That callback sees a node first, so the run holds any edit that it makes. Each call is a step, even in a warm-up.
 * In place of ggml_backend_sched_graph_compute, call this and then ggml_backend_sched_synchronize.
 * A failure to dump is printed on stderr, and the graph is still computed. The run closes at exit.
 * Threads: any. Graphs that are dumped run one at a time. */
int rd_ggml_compute(struct ggml_backend_sched *scheduler, struct ggml_cgraph *graph, rd_ggml_callback callback,
                    void *arg);

#ifdef __cplusplus
}
#endif
#endif
