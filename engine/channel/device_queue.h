/* A device's queue: a device that is in use, with the arena that its snapshots wait in.
 * The first producer that needs a device opens it, and the dumper closes them all once the writer has stopped. */
#ifndef RD_CHANNEL_DEVICE_QUEUE_H
#define RD_CHANNEL_DEVICE_QUEUE_H

#include <sys/queue.h>

#include "arena.h"
#include "base/os.h"
#include "channel/mailbox.h"
#include "device/device.h"

#define RD_MAX_DEVICES 64

/* What goes with a capture, on any device but the host. Its number is that of the capture's result.
 * Several records may share a capture of statistics. */
struct rd_ticket {
    struct rd_message message; /* It serves only an abandoned snapshot. */
    struct rd_lease lease;
    struct rd_lease results_lease;
    void *stream;
    struct rd_receipt receipt;
    _Atomic uint32_t users;
    bool is_counted; /* The writer has counted its result's bytes. */

    /* An earlier capture of the same tensor, of which this is a user, and the tap that may share it if they agree. */
    struct rd_ticket *twin;
    struct rd_tap *tap_on_trial;
};

/* Memory that is mapped when it is first needed. So statistics alone take none for the arena's leases. */
struct rd_arena_memory {
    _Atomic bool settled; /* It is mapped, or it has failed for good. */
    struct rd_memory memory;
    struct rd_error failure;
};

struct rd_device_queue {
    struct rd_arena arena;
    struct rd_device *device;
    uint32_t number;             /* Its place among the dumper's queues. */
    struct rd_ticket *tickets;   /* NULL for the host, whose captures are done at once. */
    _Atomic uint64_t stalled_at; /* See struct rd_room_wait. */
    struct rd_arena_memory on_host;
    _Atomic uint32_t open_grains; /* The arena withholds the rest, until rd_device_queue_grow has touched them. */

    /* The rest is not for the host. A lease is a range of `on_device` or of `on_host`, as its request says. */
    struct rd_arena_memory on_device;
    struct rd_arena results_arena;
    struct rd_memory results;
    struct rd_memory scratch; /* If it `has_batches`: a counter for each ticket, then parts for each results lease. */
    struct rd_arena_memory zeros; /* If it `has_batches`: the sums of histograms, laid out as `results`. */
    struct rd_mailbox abandoned;  /* Tickets of snapshots that were dropped after their copy was queued. */
    _Atomic bool lost_work;       /* Some requests were published for work that could not be queued. */
};

/* A device that could not be opened. Trying again at every dump would cost the job as much each time. */
struct rd_failed_device {
    SLIST_ENTRY(rd_failed_device) link;
    const struct rd_device_ops *ops;
    struct rd_device_id id;
    struct rd_error failure;
};

/* Host memory that devices may have pinned, and that so must outlive them. */
struct rd_pinned_pool {
    void *start;
    uint64_t nbytes;
};

struct rd_device_queues {
    _Atomic(struct rd_device_queue *) host;
    _Atomic(struct rd_device_queue *) all[RD_MAX_DEVICES];
    pthread_mutex_t open_lock;
    SLIST_HEAD(, rd_failed_device) failed;
    struct rd_device_setup setup; /* For every device, but for its place. The queues own its staging pool. */
    uint64_t arena_bytes;
    struct rd_pinned_pool keep_pool; /* The recorder's, once the writer has handed it over. */
};

void rd_device_queues_init(struct rd_device_queues *queues, const struct rd_device_setup *setup, uint64_t arena_bytes);
/* Close the devices, and unmap the pools. A runtime may hold that up for as long as any stream of the program is stuck.
 * So a thread does it, and is left to finish alone after `patience_ns`. */
void rd_device_queues_close(struct rd_device_queues *queues, uint64_t patience_ns);

/* Find the queue of a place. Returns 1 if this call opened its device, and otherwise 0 or an error. */
int rd_device_queues_find(struct rd_device_queues *queues, const struct rd_place *place, struct rd_device_queue **queue,
                          struct rd_error *err);
/* Map one of a queue's three such memories, unless that has been tried. Returns true if this call was the one to try.
 */
bool rd_device_queues_settle(struct rd_device_queues *queues, struct rd_device_queue *queue,
                             struct rd_arena_memory *memory);

/* QUEUE: both pair with the releases in rd_device_queues_find. Each gives NULL for a queue that is not open. */
static inline struct rd_device_queue *rd_device_queues_at(struct rd_device_queues *queues, uint32_t number)
{
    return number < RD_MAX_DEVICES ? atomic_load_explicit(&queues->all[number], memory_order_acquire) : NULL;
}

static inline struct rd_device_queue *rd_device_queues_host(struct rd_device_queues *queues)
{
    return atomic_load_explicit(&queues->host, memory_order_acquire);
}

/* It grows whenever one of the queue's arenas gains room. */
static inline uint64_t rd_device_queue_progress(struct rd_device_queue *queue)
{
    return rd_relaxed_load(&queue->arena.units_freed) + rd_relaxed_load(&queue->results_arena.units_freed);
}

/* Touch a little more of the host's arena, and put it to use. Returns false if all is in use.
 *
 * A fresh page can take twenty times as long to touch as to write to the disk. So a producer does this only in place of
 * waiting for room, when the disk has all of the arena to get on with. */
bool rd_device_queue_grow(struct rd_device_queue *queue);
/* The bytes of the arena that leases take up. It is only a gauge. */
uint64_t rd_device_queue_used_bytes(struct rd_device_queue *queue);
/* Where the capture with this ticket puts its results. Only a device that `has_batches` uses them. */
struct rd_outputs rd_device_queue_outputs(const struct rd_device_queue *queue, uint32_t ticket, bool has_histogram);

/* For a user of a ticket: add another, or stop being one. The capture's own request is a user until it is over. */
static inline void rd_ticket_share(struct rd_ticket *ticket)
{
    rd_relaxed_add(&ticket->users, 1); /* Relaxed: the caller's own use keeps the count above 0. */
}
void rd_ticket_leave(struct rd_device_queue *queue, struct rd_ticket *ticket);
/* For the writer, once a request's capture is over: give back what it held, and leave its ticket. */
void rd_device_queue_release(struct rd_device_queue *queue, struct rd_ticket *ticket);

#endif
