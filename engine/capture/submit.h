/* Getting one record into the ring: choosing its route, making its snapshot, and publishing its request. Any thread.
 *
 * The order is reserve, copy, claim, publish, so that nothing waits while it holds an unpublished slot. A record that
 * cannot be queued is recorded as a drop or a skip, or else the call gives -ESHUTDOWN. */
#ifndef RD_CAPTURE_SUBMIT_H
#define RD_CAPTURE_SUBMIT_H

#include "capture/submission.h"

int rd_submit(struct rd_submission *submission, struct rd_error *err);

/* Record a skip, and return `code` with a message that gives the reason. */
int rd_refuse_record(struct rd_channel *channel, struct rd_tap *tap, int64_t step, uint32_t phase, int code,
                     const char *reason, struct rd_error *err);

#endif
