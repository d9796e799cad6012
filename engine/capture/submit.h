/* Getting one record into the ring: choosing its route, making its snapshot, and publishing its request. Any thread.
 *
 * The order is reserve, copy, claim, publish, so that nothing waits while it holds an unpublished slot. A record that
 * cannot be queued is recorded as a drop or a skip, or else the call gives -ESHUTDOWN. */
#ifndef RD_CAPTURE_SUBMIT_H
#define RD_CAPTURE_SUBMIT_H

#include "channel/channel.h"

/* Results that a graph has left in device memory. Those of neighbouring slots go to the host in one launch, which
 * comes after their requests are published. */
struct rd_relay {
    struct rd_device_queue *queue; /* NULL before the first slot. */
    void *stream;
    struct rd_view view; /* Of the results that are yet to be sent. */
    uint64_t results_bytes;
    uint64_t stamp;
};

struct rd_submission {
    struct rd_channel *channel;
    const struct rd_tensor *tensor;
    struct rd_view view;
    /* The caller fills its tap, facts and route, but for the route's source. The shape stays in `tensor`. */
    struct rd_request request;

    /* For a borrowed tensor. `release` is cleared once the writer has taken it over. */
    void (*release)(void *arg);
    void *release_arg;

    struct rd_relay *relay; /* It is set if `view` holds a graph's results in place of the tensor's values. */

    /* The rest is for submit.c and device_work.c alone. */
    uint64_t timeout_ns;
    uint64_t reserve_bytes;
    struct rd_capture capture;
    bool needs_copy;
    uint32_t result_count;
    struct rd_lease results_lease;
    struct rd_slot *slot;
    uint64_t position;
};

int rd_submit(struct rd_submission *submission, struct rd_error *err);

/* Record a skip, and return `code` with a message that gives the reason. */
int rd_refuse_record(struct rd_channel *channel, struct rd_tap *tap, int64_t step, int code, const char *reason,
                     struct rd_error *err);

#endif
