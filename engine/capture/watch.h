/* The watcher scene, on the producer's side: dumping watched memory again after other ops. Any thread.
 * The writer compares the hashes; see trigger/changes.h. */
#ifndef RD_CAPTURE_WATCH_H
#define RD_CAPTURE_WATCH_H

#include "capture/tap_table.h"

/* What the scene adds to a call of an op. `call` and its tensors' sizes are valid. */
int rd_watch_after_op(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err);

#endif
