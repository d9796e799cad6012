#include "channel/device_queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/host.h"

/* With the default arena, this has room for 600 of the largest tensors, or for more small ones than the ring does. */
#define LEAST_RESULTS_BYTES (32 * RD_MIB)
#define GROWTH_GRAINS (2 * RD_MIB / RD_ARENA_GRAIN) /* A huge page. */

void rd_device_queues_init(struct rd_device_queues *queues, const struct rd_device_setup *setup, uint64_t arena_bytes)
{
    *queues = (struct rd_device_queues){
        .open_lock = PTHREAD_MUTEX_INITIALIZER,
        .setup = *setup,
        .arena_bytes = arena_bytes,
    };
}

static uint64_t results_bytes(const struct rd_device_queues *queues)
{
    return rd_round_up(rd_max(LEAST_RESULTS_BYTES, queues->arena_bytes / 128), RD_MIB);
}

static uint64_t ticket_count(const struct rd_device_queues *queues)
{
    return results_bytes(queues) / RD_RESULT_BYTES;
}

static uint64_t counters_bytes(const struct rd_device_queue *queue)
{
    return queue->results.nbytes / RD_RESULT_BYTES * sizeof(uint32_t);
}

/* Closing */

static void retire_receipt(struct rd_device *device, struct rd_receipt *receipt)
{
    if (receipt->state)
        device->ops->retire(device, receipt);
    receipt->state = NULL;
}

static void close_queue(const struct rd_device_queues *queues, struct rd_device_queue *queue)
{
    struct rd_device *device = queue->device;
    if (device) {
        for (uint64_t i = 0; queue->tickets && i < ticket_count(queues); i++)
            retire_receipt(device, &queue->tickets[i].receipt);
        const struct rd_memory *memories[] = {&queue->on_host.memory, &queue->on_device.memory, &queue->results,
                                              &queue->scratch, &queue->zeros.memory};
        for (size_t i = 0; i < rd_countof(memories); i++)
            if (memories[i]->nbytes)
                device->ops->unmap(device, memories[i]);
        device->ops->close(device);
    }
    rd_pool_unmap(queue->tickets, ticket_count(queues) * sizeof(*queue->tickets));
    free(queue);
}

static void close_all(struct rd_device_queues *queues)
{
    /* The first device of a type pins the staging pool for all of them, so it closes last. */
    for (uint32_t number = RD_MAX_DEVICES; number-- > 0;) {
        struct rd_device_queue *queue = rd_device_queues_at(queues, number);
        if (queue)
            close_queue(queues, queue);
    }
    rd_pool_unmap(queues->setup.staging, queues->setup.staging_bytes);
    rd_pool_unmap(queues->keep_pool.start, queues->keep_pool.nbytes);
    while (!SLIST_EMPTY(&queues->failed)) {
        struct rd_failed_device *failed = SLIST_FIRST(&queues->failed);
        SLIST_REMOVE_HEAD(&queues->failed, link);
        free(failed);
    }
}

static void *close_and_free(void *queues)
{
    close_all(queues);
    free(queues);
    return NULL;
}

void rd_device_queues_close(struct rd_device_queues *queues, uint64_t patience_ns)
{
    bool only_host = !rd_device_queues_at(queues, rd_device_queues_host(queues) ? 1 : 0);
    struct rd_device_queues *copy = only_host ? NULL : malloc(sizeof(*copy));
    if (copy)
        memcpy(copy, queues, sizeof(*copy));
    pthread_t thread;
    if (!copy || rd_thread_start(&thread, "ringdump-close", close_and_free, copy) < 0) {
        free(copy);
        close_all(queues);
        return;
    }
    struct timespec deadline = rd_timespec(rd_clock_ns(CLOCK_REALTIME) + patience_ns);
    if (pthread_timedjoin_np(thread, NULL, &deadline) != 0)
        pthread_detach(thread);
}

/* Opening */

/* A device that is out of memory uses the host's, which is slower. */
static int map_cleared(struct rd_device *device, struct rd_memory *memory, uint64_t nbytes, uint64_t cleared_bytes,
                       struct rd_error *err)
{
    int rc = device->ops->map(device, memory, nbytes, false, err);
    if (rc == -ENOMEM) /* Fresh pages are zeros. */
        return device->ops->map(device, memory, nbytes, true, err);
    return rc < 0 ? rc : device->ops->clear(device, memory, cleared_bytes, err);
}

static int map_scratch(struct rd_device_queue *queue, struct rd_error *err)
{
    uint64_t nbytes = counters_bytes(queue) + queue->results.nbytes;
    return map_cleared(queue->device, &queue->scratch, nbytes, counters_bytes(queue), err);
}

static void map_zeros(struct rd_device_queue *queue)
{
    struct rd_error problem;
    if (map_cleared(queue->device, &queue->zeros.memory, queue->results.nbytes, queue->results.nbytes, &problem) < 0)
        queue->zeros.failure = problem;
}

/* The host's arena is always needed. Any other device needs a place for the results of its captures. */
static int map_first_memory(const struct rd_device_queues *queues, struct rd_device_queue *queue, struct rd_error *err)
{
    struct rd_device *device = queue->device;
    if (!queue->tickets) {
        queue->on_host.settled = true;
        return device->ops->map(device, &queue->on_host.memory, queues->arena_bytes, true, err);
    }
    rd_arena_init(&queue->results_arena, results_bytes(queues));
    int rc = device->ops->map(device, &queue->results, results_bytes(queues), true, err);
    return rc == 0 && device->ops->has_batches ? map_scratch(queue, err) : rc;
}

static int open_queue(struct rd_device_queues *queues, const struct rd_device_ops *ops, const struct rd_place *place,
                      struct rd_device_queue **out, struct rd_error *err)
{
    struct rd_device_queue *queue = aligned_alloc(alignof(struct rd_device_queue), sizeof(*queue));
    if (!queue)
        return rd_fail_memory(err);
    *queue = (struct rd_device_queue){.stalled_at = UINT64_MAX};

    if (ops->poll)
        queue->tickets = rd_pool_map(ticket_count(queues) * sizeof(*queue->tickets), false);
    bool allocated = queue->tickets || !ops->poll;

    struct rd_device_setup setup = queues->setup;
    setup.place = *place;
    int rc = allocated ? rd_device_open(ops, &queue->device, &setup, err) : rd_fail_memory(err);
    if (rc == 0)
        rc = map_first_memory(queues, queue, err);
    if (rc < 0) {
        close_queue(queues, queue);
        return rc;
    }
    rd_arena_init(&queue->arena, queues->arena_bytes);
    queue->open_grains = queue->tickets ? rd_arena_grains(&queue->arena) : queue->arena.unit_grains;
    if (!queue->tickets)
        rd_arena_withhold(&queue->arena);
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

static int add_queue_once(struct rd_device_queues *queues, const struct rd_device_ops *ops, struct rd_device_id id,
                          const struct rd_place *place, uint32_t number, struct rd_device_queue **queue,
                          struct rd_error *err)
{
    for (struct rd_failed_device *f = SLIST_FIRST(&queues->failed); f; f = SLIST_NEXT(f, link))
        if (f->ops == ops && f->id.context == id.context && f->id.device == id.device)
            return rd_fail_with(err, &f->failure);
    struct rd_error problem;
    int rc = add_queue(queues, ops, place, number, queue, &problem);
    if (rc >= 0)
        return rc;
    struct rd_failed_device *failed = place->type == RD_DEVICE_HOST ? NULL : malloc(sizeof(*failed));
    if (failed) {
        *failed = (struct rd_failed_device){.ops = ops, .id = id, .failure = problem};
        SLIST_INSERT_HEAD(&queues->failed, failed, link);
    }
    return rd_fail_with(err, &problem);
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
        rc = add_queue_once(queues, ops, id, place, number, queue, err);
    rd_unlock_with_signals(&queues->open_lock, &mask);
    return rc;
}

bool rd_device_queues_settle(struct rd_device_queues *queues, struct rd_device_queue *queue,
                             struct rd_arena_memory *memory)
{
    if (atomic_load_explicit(&memory->settled, memory_order_acquire)) /* SETTLED: pairs with the store below. */
        return false;
    sigset_t mask;
    rd_lock_without_signals(&queues->open_lock, &mask);
    bool tries = !rd_relaxed_load(&memory->settled);
    if (tries) {
        struct rd_device *device = queue->device;
        if (memory == &queue->zeros)
            map_zeros(queue);
        else
            device->ops->map(device, &memory->memory, queues->arena_bytes, memory == &queue->on_host, &memory->failure);
        atomic_store_explicit(&memory->settled, true, memory_order_release); /* SETTLED */
    }
    rd_unlock_with_signals(&queues->open_lock, &mask);
    return tries;
}

/* Leases */

bool rd_device_queue_grow(struct rd_device_queue *queue)
{
    uint32_t from = rd_relaxed_load(&queue->open_grains), to; /* Relaxed: giving them back orders the bytes. */
    do {
        to = (uint32_t)rd_min(rd_round_up(from + 1, GROWTH_GRAINS), rd_arena_grains(&queue->arena));
        if (from == to)
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&queue->open_grains, &from, to, memory_order_relaxed,
                                                    memory_order_relaxed));
    char *bytes = queue->on_host.memory.host;
    rd_pool_touch(bytes + (uint64_t)from * RD_ARENA_GRAIN, (uint64_t)(to - from) * RD_ARENA_GRAIN);
    rd_arena_give_back(&queue->arena, from, to);
    return true;
}

uint64_t rd_device_queue_used_bytes(struct rd_device_queue *queue)
{
    struct rd_arena *arena = &queue->arena;
    uint64_t withheld_units = RD_ARENA_UNITS - rd_relaxed_load(&queue->open_grains) / arena->unit_grains;
    uint64_t withheld_bytes = withheld_units * arena->unit_grains * RD_ARENA_GRAIN;
    return rd_max(rd_arena_used_bytes(arena), withheld_bytes) - withheld_bytes;
}

struct rd_outputs rd_device_queue_outputs(const struct rd_device_queue *queue, uint32_t ticket, bool has_histogram)
{
    uint64_t offset = (uint64_t)ticket * RD_RESULT_BYTES;
    return (struct rd_outputs){
        .result = (uintptr_t)queue->results.base + offset,
        .parts = (uintptr_t)queue->scratch.base + counters_bytes(queue) + offset,
        .arrivals = (uintptr_t)queue->scratch.base + ticket * sizeof(uint32_t),
        .zeros = has_histogram ? (uintptr_t)queue->zeros.memory.base + offset : 0,
    };
}

void rd_ticket_leave(struct rd_device_queue *queue, struct rd_ticket *ticket)
{
    /* USERS: each leaving pairs with the next, so the last one comes after every use of the result. */
    if (atomic_fetch_sub_explicit(&ticket->users, 1, memory_order_acq_rel) == 1)
        rd_arena_free(&queue->results_arena, &ticket->results_lease); /* The ticket itself goes with this. */
}

void rd_device_queue_release(struct rd_device_queue *queue, struct rd_ticket *ticket)
{
    retire_receipt(queue->device, &ticket->receipt);
    rd_arena_free(&queue->arena, &ticket->lease);
    if (ticket->twin)
        rd_ticket_leave(queue, ticket->twin);
    ticket->twin = NULL;
    rd_ticket_leave(queue, ticket);
}
