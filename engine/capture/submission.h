/* One record on its way into the ring. It belongs to the thread that dumps it. */
#ifndef RD_CAPTURE_SUBMISSION_H
#define RD_CAPTURE_SUBMISSION_H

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

#endif
