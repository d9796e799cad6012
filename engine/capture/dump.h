/* rd_dump and its kin: check the tensor, ask the selection, number the record, and submit it. Any thread. */
#ifndef RD_CAPTURE_DUMP_H
#define RD_CAPTURE_DUMP_H

#include "channel/tap.h"

/* Take `count` calls of a tap in a phase of the current step. Returns the first, and the step. */
uint32_t rd_take_calls(struct rd_tap *tap, uint32_t phase, uint32_t count, int64_t *step);

/* Dump a graph's slot. With `results_bytes`, it holds that much of results in place of the values, and they join
 * `relay`, which the caller sends after its last slot. */
struct rd_relay;
int rd_dump_graph_slot(struct rd_tap *tap, const struct rd_tensor *tensor, uint64_t results_bytes,
                       struct rd_relay *relay, struct rd_error *err);

#endif
