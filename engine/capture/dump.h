/* rd_dump and its kin: check the tensor, ask the selection, number the record, and submit it. Any thread. */
#ifndef RD_CAPTURE_DUMP_H
#define RD_CAPTURE_DUMP_H

#include "capture/submission.h"

/* Take `count` calls of a tap in a phase of the current step. Returns the first, and the step. */
uint32_t rd_take_calls(struct rd_tap *tap, uint32_t phase, uint32_t count, int64_t *step);

/* rd_dump, but the statistics of a contiguous tensor of floats on a GPU wait in `batch`, to share a launch. Leave the
 * tensor alive and unchanged until rd_dump_batch_end, and do nothing slow meanwhile: the writer waits for the launch.
 */
int rd_dump_in_batch(struct rd_tap *tap, const struct rd_tensor *tensor, struct rd_open_batch *batch,
                     struct rd_error *err);
/* `tap` is any of the dumper's. */
int rd_dump_batch_end(struct rd_tap *tap, struct rd_open_batch *batch, struct rd_error *err);

/* rd_dump, for a tensor that several taps may see. `reading` is empty, or the caller knows of no write to the tensor
 * since an earlier call filled it. A record of statistics then takes that result, as enum rd_sharing allows. A call
 * that reads the tensor replaces `reading`. End with rd_reading_release. */
int rd_dump_shared(struct rd_tap *tap, const struct rd_tensor *tensor, struct rd_reading *reading,
                   struct rd_error *err);

/* What the last replay of a graph has left in a slot. */
enum rd_slot_content { RD_SLOT_VALUES, RD_SLOT_RESULT, RD_SLOT_RESULT_AND_HISTOGRAM, RD_SLOT_NOTHING };
/* A result joins `batch`, which the caller sends after its last slot. */
int rd_dump_graph_slot(struct rd_tap *tap, const struct rd_tensor *tensor, enum rd_slot_content content,
                       struct rd_open_batch *batch, struct rd_error *err);

#endif
