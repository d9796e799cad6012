/* What a dump asks of its device: which work, into which memory, and the call that queues it. Any thread. */
#ifndef RD_CAPTURE_DEVICE_WORK_H
#define RD_CAPTURE_DEVICE_WORK_H

#include "capture/submission.h"

/* The steps of a dump, in order. The last two run for each piece, with the leases taken between them. */

/* Set request.queue, opening the device at its first use, and have the device check the memory. */
int rd_device_work_admit(struct rd_submission *s, struct rd_error *err);
/* Set the route's source and content, and the capture's work. `capture.to` is NULL if nothing is copied. */
int rd_device_work_choose(struct rd_submission *s, struct rd_error *err);
/* Set `reserve_bytes` and `results_bytes` for request.nbytes of the tensor, from `first_byte` on. */
void rd_device_work_measure(struct rd_submission *s, uint64_t first_byte);
int rd_device_work_start(struct rd_submission *s, struct rd_error *err);

/* Queue the launch for the work that waits in a batch. A failure fails the dumper. */
int rd_batch_send(struct rd_open_batch *open, struct rd_channel *channel, struct rd_error *err);

/* Whether the submission's reading is of the same memory in the same stream, and is all that this dump needs. */
bool rd_reading_fits(const struct rd_submission *s);
/* Any thread, until the dumper closes. */
void rd_reading_release(struct rd_reading *reading);

/* Open a device before its first dump, with the memory for snapshots if `copies` is set, and that for histograms. */
int rd_device_work_prepare(struct rd_channel *channel, const struct rd_place *place, bool copies, bool has_histograms,
                           struct rd_error *err);

#endif
