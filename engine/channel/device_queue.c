#include "channel/device_queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/host.h"

void rd_device_queues_init(struct rd_device_queues *queues, const struct rd_device_setup *setup, uint32_t ticket_count)
{
    *queues = (struct rd_device_queues){
        .open_lock = PTHREAD_MUTEX_INITIALIZER,
        .setup = *setup,
        .ticket_count = ticket_count,
    };
}

static void close_queue(struct rd_device_queue *queue, uint32_t ticket_count)
{
    struct rd_device *device = queue->device;
    if (device && queue->tickets) {
        for (uint32_t i = 0; i < ticket_count; i++)
            if (queue->tickets[i].fence)
                device->ops->destroy(device, queue->tickets[i].fence);
    }
    if (device)
        device->ops->close(device);
    free(queue->tickets);
    free((void *)queue->arena.marks);
    free(queue);
}

void rd_device_queues_close(struct rd_device_queues *queues)
{
    /* The first device of a type pins the staging pool for all of them, so it closes last. */
    for (uint32_t number = RD_MAX_DEVICES; number-- > 0;) {
        struct rd_device_queue *queue = rd_device_queues_at(queues, number);
        if (queue)
            close_queue(queue, queues->ticket_count);
    }
}

static int open_queue(struct rd_device_queues *queues, const struct rd_device_ops *ops, const struct rd_place *place,
                      struct rd_device_queue **out, struct rd_error *err)
{
    struct rd_device_queue *queue = aligned_alloc(alignof(struct rd_device_queue), sizeof(*queue));
    if (!queue)
        return rd_fail_memory(err);
    *queue = (struct rd_device_queue){.stalled_at = UINT64_MAX};

    bool has_fences = ops->record != NULL;
    queue->arena.marks = calloc(queues->ticket_count, sizeof(*queue->arena.marks));
    if (has_fences)
        queue->tickets = calloc(queues->ticket_count, sizeof(*queue->tickets));
    bool allocated = queue->arena.marks && (queue->tickets || !has_fences);

    struct rd_device_setup setup = queues->setup;
    setup.place = *place;
    int rc = allocated ? rd_device_open(ops, &queue->device, &setup, err) : rd_fail_memory(err);
    if (rc < 0) {
        close_queue(queue, queues->ticket_count);
        return rc;
    }
    rd_arena_init(&queue->arena, setup.arena_bytes, queue->arena.marks, queues->ticket_count, 0);
    *out = queue;
    return 0;
}

/* Returns the device's queue, or else NULL with *number at the first free place. */
static struct rd_device_queue *search(struct rd_device_queues *queues, const struct rd_device_ops *ops,
                                      struct rd_device_id id, uint32_t *number)
{
    for (*number = 0;; ++*number) {
        struct rd_device_queue *queue = rd_device_queues_at(queues, *number);
        if (!queue || rd_device_is(queue->device, ops, id))
            return queue;
    }
}

static int add_queue(struct rd_device_queues *queues, const struct rd_device_ops *ops, const struct rd_place *place,
                     uint32_t number, struct rd_device_queue **queue, struct rd_error *err)
{
    if (number == RD_MAX_DEVICES)
        return rd_fail(err, -EMFILE, "a dumper serves at most %d devices", RD_MAX_DEVICES);
    int rc = open_queue(queues, ops, place, queue, err);
    if (rc < 0)
        return rc;
    (*queue)->number = number;
    atomic_store_explicit(&queues->all[number], *queue, memory_order_release); /* QUEUE */
    if (place->type == RD_DEVICE_HOST)
        atomic_store_explicit(&queues->host, *queue, memory_order_release); /* QUEUE */
    return 1;
}

int rd_device_queues_find(struct rd_device_queues *queues, const struct rd_place *place, struct rd_device_queue **queue,
                          struct rd_error *err)
{
    const struct rd_device_ops *ops;
    struct rd_device_id id;
    int rc = rd_device_identify(place, &ops, &id, err);
    if (rc < 0)
        return rc;
    uint32_t number;
    *queue = search(queues, ops, id, &number);
    if (*queue)
        return 0;

    sigset_t mask;
    rd_lock_without_signals(&queues->open_lock, &mask);
    *queue = search(queues, ops, id, &number);
    if (!*queue)
        rc = add_queue(queues, ops, place, number, queue, err);
    rd_unlock_with_signals(&queues->open_lock, &mask);
    return rc;
}

void rd_device_queue_abandon(struct rd_device_queue *queue, const struct rd_lease *lease)
{
    if (!queue->tickets) {
        rd_arena_free(&queue->arena, lease);
        return;
    }
    /* The device may still be writing to the range, so the writer frees it once the fence has fired. */
    struct rd_ticket *ticket = &queue->tickets[lease->ticket];
    ticket->lease = *lease;
    rd_mailbox_post(&queue->abandoned, &ticket->message);
}
