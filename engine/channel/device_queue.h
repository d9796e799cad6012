/* A device's queue: a device that is in use, with the arena that its snapshots wait in.
 * The first producer that needs a device opens it, and the dumper closes them all once the writer has stopped. */
#ifndef RD_CHANNEL_DEVICE_QUEUE_H
#define RD_CHANNEL_DEVICE_QUEUE_H

#include "arena.h"
#include "base/os.h"
#include "channel/mailbox.h"
#include "device/device.h"

#define RD_MAX_DEVICES 64

/* What goes with a lease's ticket, on any device but the host. */
struct rd_ticket {
    struct rd_message message; /* It and `lease` serve only an abandoned snapshot. */
    struct rd_lease lease;
    void *stream;
    void *fence; /* It fires when the stream has produced the request's bytes. */
};

struct rd_device_queue {
    struct rd_arena arena;
    struct rd_device *device;
    uint32_t number;             /* Its place among the dumper's queues. */
    struct rd_ticket *tickets;   /* NULL for the host, which needs no fences. */
    struct rd_mailbox abandoned; /* Tickets of snapshots that were dropped after their copy was queued. */
    _Atomic uint64_t stalled_at; /* See struct rd_room_wait. */
};

struct rd_device_queues {
    _Atomic(struct rd_device_queue *) host;
    _Atomic(struct rd_device_queue *) all[RD_MAX_DEVICES];
    pthread_mutex_t open_lock;
    struct rd_device_setup setup; /* For every device, but for its place. */
    uint32_t ticket_count;
};

void rd_device_queues_init(struct rd_device_queues *queues, const struct rd_device_setup *setup, uint32_t ticket_count);
void rd_device_queues_close(struct rd_device_queues *queues);

/* Find the queue of a place. Returns 1 if this call opened its device, and otherwise 0 or an error. */
int rd_device_queues_find(struct rd_device_queues *queues, const struct rd_place *place, struct rd_device_queue **queue,
                          struct rd_error *err);

/* QUEUE: both pair with the releases in rd_device_queues_find. Each gives NULL for a queue that is not open. */
static inline struct rd_device_queue *rd_device_queues_at(struct rd_device_queues *queues, uint32_t number)
{
    return number < RD_MAX_DEVICES ? atomic_load_explicit(&queues->all[number], memory_order_acquire) : NULL;
}

static inline struct rd_device_queue *rd_device_queues_host(struct rd_device_queues *queues)
{
    return atomic_load_explicit(&queues->host, memory_order_acquire);
}

/* For a producer: give up a lease that will never be in a request. */
void rd_device_queue_abandon(struct rd_device_queue *queue, const struct rd_lease *lease);

#endif
