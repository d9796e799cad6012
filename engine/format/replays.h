/* A run that `replay` has written. Each replay is a new attempt of its rank, and has the attachment `replay_of`: the
 * `attempt` and the `time_ns` at which the job saved the step. Release 0.2.0 wrote no such attachment. */
#ifndef RD_REPLAYS_H
#define RD_REPLAYS_H

#include "format/json.h"

/* Whether the run says that replays wrote it. */
bool rd_replays_wrote(struct rd_run *run);
/* Narrow a filter to the rank and attempt of the latest replay that passes it, or give -ENOENT. Any attempt that the
 * filter names is the job's. */
int rd_replays_choose_latest(struct rd_run *run, struct rd_filter *filter, struct rd_error *err);

#endif
