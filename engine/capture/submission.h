/* One record on its way into the ring. It belongs to the thread that dumps it. */
#ifndef RD_CAPTURE_SUBMISSION_H
#define RD_CAPTURE_SUBMISSION_H

#include "channel/channel.h"

/* Work that waits for one launch, which comes after its requests are published. */
struct rd_open_batch {
    struct rd_device_queue *queue; /* It is NULL at first, and nothing else need be set then. */
    struct rd_batch batch;
};

/* A tensor's statistics, as a device has been asked for them. Its holder is a user of the ticket. */
struct rd_reading {
    struct rd_device_queue *queue; /* NULL if there is none. */
    uint32_t ticket;
    uint32_t dtype;
    struct rd_view view;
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

    struct rd_open_batch *batch; /* Or NULL. */
    bool is_relay;               /* `view` holds a graph's result in place of the values. There is a batch. */
    struct rd_reading *reading;  /* Or NULL. See rd_dump_shared. */

    /* The rest is for submit.c and device_work.c alone. */
    uint64_t timeout_ns;
    uint64_t reserve_bytes;
    struct rd_capture capture;
    bool needs_copy;
    bool joins_batch;
    bool shares_ticket;
    uint64_t results_bytes;
    struct rd_lease results_lease;
    struct rd_slot *slot;
    uint64_t position;
};

#endif
