#include "capture/submit.h"

#include "capture/device_work.h"
#include "channel/wait.h"
#include "stats/histogram.h"

#define COPY_HEADER_BYTES 64

/* What a dump on this thread holds while it waits. A signal handler that runs then, and dumps, must not wait for the
 * same thing, since only its own thread could give it up. */
static thread_local struct rd_device_queue *waiting_with_lease_of;
static thread_local struct rd_large_turn *holding_turn;

static const char held_arena[] = "it interrupted another dump on its thread, which held the arena";

/* Losses */

int rd_refuse_record(struct rd_channel *channel, struct rd_tap *tap, int64_t step, uint32_t phase, int code,
                     const char *reason, struct rd_error *err)
{
    rd_channel_post_loss(channel, RD_EVENT_SKIP, tap, step, phase, reason);
    return rd_fail(err, code, "%s cannot be dumped: %s", tap->entry.name, reason);
}

static int post_drop(struct rd_submission *s, const char *cause)
{
    return rd_channel_post_loss(s->channel, RD_EVENT_DROP, s->request.tap, s->request.facts.step,
                                s->request.facts.phase, cause);
}

static int drop_for(struct rd_submission *s, int code, const char *cause, struct rd_error *err)
{
    if (post_drop(s, cause) == -ESHUTDOWN)
        return rd_fail_closed(err);
    return rd_fail(err, code, "%s was dropped: %s", s->request.tap->entry.name, cause);
}

/* Record and explain the drop for a wait that ended with `rc`. */
static int drop_after_wait(struct rd_submission *s, int rc, struct rd_error *err)
{
    if (rc == -ESHUTDOWN)
        return rd_fail_closed(err);
    if (rc == -EINTR)
        return drop_for(s, rc, "the wait for room was interrupted", err);
    if (rc == -EAGAIN && s->timeout_ns)
        return drop_for(s, rc, "there was no room within block_timeout", err);
    if (rc == -EAGAIN)
        return drop_for(s, rc, "there was no room, and on_full is drop", err);
    post_drop(s, "dumping had failed");
    return rd_error_cell_get(&s->channel->failure, err);
}

static void fail_device(struct rd_submission *s, const struct rd_error *problem)
{
    rd_channel_fail(s->channel, problem);
    rd_channel_report_device_error(s->channel, s->request.tap, &s->request.facts);
}

/* The four things that a dump may wait for */

static bool try_reserve(void *arg)
{
    struct rd_submission *s = arg;
    return rd_arena_reserve(&s->request.queue->arena, s->reserve_bytes, &s->request.lease);
}

static uint64_t arena_progress(void *arg)
{
    struct rd_submission *s = arg;
    return rd_device_queue_progress(s->request.queue);
}

static bool try_reserve_results(void *arg)
{
    struct rd_submission *s = arg;
    return rd_arena_reserve(&s->request.queue->results_arena, s->results_bytes, &s->results_lease);
}

static bool try_claim(void *arg)
{
    struct rd_submission *s = arg;
    s->slot = rd_ring_claim(&s->channel->ring, &s->position);
    return s->slot != NULL;
}

static uint64_t ring_progress(void *arg)
{
    struct rd_submission *s = arg;
    return rd_channel_position(s->channel);
}

static bool try_take_turn(void *arg)
{
    struct rd_submission *s = arg;
    return rd_large_turn_take(&s->channel->large);
}

static uint64_t turn_progress(void *arg)
{
    struct rd_submission *s = arg;
    return rd_relaxed_load(&s->channel->large.ended);
}

[[gnu::noinline]] static int wait_for(struct rd_submission *s, bool (*try_take)(void *), uint64_t (*progress)(void *),
                                      _Atomic uint64_t *stalled_at)
{
    struct rd_room_wait wait = {
        .try_take = try_take,
        .progress = progress,
        .arg = s,
        .stalled_at = stalled_at,
        .timeout_ns = s->timeout_ns,
    };
    s->capture.in_context = false; /* The program's own code may run while we wait. */
    if (s->batch)
        rd_batch_send(s->batch, s->channel, NULL); /* Its requests may be the ones that hold the room. */
    return rd_wait_for_room(s->channel, &wait);
}

/* Wait while holding a lease of the request's queue, if it has one. */
[[gnu::noinline]] static int wait_with_lease(struct rd_submission *s, bool (*try_take)(void *),
                                             uint64_t (*progress)(void *), _Atomic uint64_t *stalled_at)
{
    struct rd_device_queue *outer = waiting_with_lease_of;
    if (s->request.queue)
        waiting_with_lease_of = s->request.queue;
    int rc = wait_for(s, try_take, progress, stalled_at);
    waiting_with_lease_of = outer;
    return rc;
}

/* Publishing */

/* A wake costs thirty times a push, so the writer is woken only once for each eighth of the ring, or for wake_bytes. */
static bool crosses_watermark(const struct rd_submission *s)
{
    struct rd_channel *channel = s->channel;
    const struct rd_request *request = &s->request;
    if (s->tensor->device != RD_DEVICE_HOST && rd_relaxed_load(&channel->wakeup.polls))
        return false;
    uint64_t bytes_before = rd_lease_offset(&request->lease);
    if (request->route.source == RD_SOURCE_CALLER)
        bytes_before = rd_relaxed_add(&channel->borrowed_bytes, request->nbytes);
    uint64_t bytes_after = bytes_before + rd_round_up(request->nbytes, RD_ARENA_GRAIN);
    uint64_t eighth_mask = channel->ring.mask / 8;
    return (s->position & eighth_mask) == eighth_mask || (bytes_before ^ bytes_after) >= channel->wake_bytes ||
           request->lease.has_jumped;
}

static void abandon_leases(const struct rd_submission *s)
{
    const struct rd_request *request = &s->request;
    if (s->shares_ticket)
        rd_ticket_leave(request->queue, rd_request_ticket(request));
    else if (rd_request_is_from_device(request)) /* The device may still be writing, so the writer frees the range. */
        rd_mailbox_post(&request->queue->abandoned, &rd_request_ticket(request)->message);
    else if (request->queue)
        rd_arena_free(&request->queue->arena, &request->lease);
}

static int publish(struct rd_submission *s, struct rd_error *err)
{
    struct rd_request *request = &s->request;
    int rc = try_claim(s) ? 0 : wait_with_lease(s, try_claim, ring_progress, &s->channel->ring_stalled_at);
    if (rc < 0) {
        abandon_leases(s);
        return drop_after_wait(s, rc, err);
    }
    rd_request_copy(&((struct rd_request_slot *)s->slot)->request, request, s->tensor->shape);
    rd_ring_publish(s->slot, s->position);

    const char *next_slot = (const char *)rd_ring_slot(&s->channel->ring, s->position + 2);
    rd_prefetch_to_write(next_slot);
    rd_prefetch_to_write(next_slot + 64);
    if (crosses_watermark(s))
        rd_wakeup_signal(&s->channel->wakeup);
    return 0;
}

/* Snapshots that cannot wait for the arena */

static void unmap_copy(void *copy)
{
    rd_pool_unmap(copy, COPY_HEADER_BYTES + *(const uint64_t *)copy);
}

/* For a dump that has interrupted another on its thread. Host memory gets a copy of its own, outside the arena. */
[[gnu::cold]] static int submit_around_arena(struct rd_submission *s, struct rd_error *err)
{
    bool on_host = s->tensor->device == RD_DEVICE_HOST;
    uint64_t *copy = on_host ? rd_pool_map(COPY_HEADER_BYTES + s->view.nbytes, false) : NULL;
    if (!copy)
        return drop_for(s, -EAGAIN, held_arena, err);
    *copy = s->view.nbytes;
    rd_view_pack(&s->view, 0, s->view.nbytes, (char *)copy + COPY_HEADER_BYTES);

    struct rd_request *request = &s->request;
    request->queue = NULL;
    request->route.source = RD_SOURCE_CALLER;
    request->route.releases = true;
    request->memory = (struct rd_request_memory){
        .base = copy,
        .offset_bytes = COPY_HEADER_BYTES,
        .release = unmap_copy,
        .release_arg = copy,
    };
    int rc = publish(s, err);
    if (rc < 0)
        unmap_copy(copy);
    return rc;
}

/* Snapshots */

[[gnu::noinline]] static bool grow_and_reserve(struct rd_submission *s)
{
    while (rd_device_queue_grow(s->request.queue)) {
        rd_wakeup_signal(&s->channel->wakeup);
        if (try_reserve(s))
            return true;
    }
    return false;
}

static int copy_on_host(struct rd_submission *s, uint64_t first_byte, struct rd_error *err)
{
    struct rd_request *request = &s->request;
    struct rd_device_queue *queue = request->queue;
    s->reserve_bytes = request->nbytes;
    if (!try_reserve(s) && !grow_and_reserve(s)) {
        if (waiting_with_lease_of == queue)
            return submit_around_arena(s, err);
        int rc = wait_for(s, try_reserve, arena_progress, &queue->stalled_at);
        if (rc < 0)
            return drop_after_wait(s, rc, err);
    }
    s->capture.view = &s->view;
    s->capture.first_byte = first_byte;
    s->capture.nbytes = request->nbytes;
    s->capture.to = &queue->on_host.memory;
    s->capture.to_bytes = rd_lease_offset(&request->lease);
    queue->device->ops->capture(queue->device, &s->capture, NULL);
    return publish(s, err);
}

/* Every capture takes a ticket and room for its results, and one that copies takes bytes of the arena too. */
[[gnu::noinline]] static int capture_on_device(struct rd_submission *s, uint64_t first_byte, struct rd_error *err)
{
    struct rd_device_queue *queue = s->request.queue;
    if (waiting_with_lease_of == queue)
        return submit_around_arena(s, err);
    rd_device_work_measure(s, first_byte);
    int rc = try_reserve_results(s) ? 0 : wait_for(s, try_reserve_results, arena_progress, &queue->stalled_at);
    if (rc < 0)
        return drop_after_wait(s, rc, err);
    rc = try_reserve(s) ? 0 : wait_with_lease(s, try_reserve, arena_progress, &queue->stalled_at);
    if (rc < 0) {
        rd_arena_free(&queue->results_arena, &s->results_lease);
        return drop_after_wait(s, rc, err);
    }
    s->request.ticket = (uint32_t)(rd_lease_offset(&s->results_lease) / RD_RESULT_BYTES);
    struct rd_error problem;
    if (rd_device_work_start(s, &problem) == 0)
        return publish(s, err);
    /* The leases are kept for good, since nothing tells when the device is done with them. */
    post_drop(s, "its device failed");
    fail_device(s, &problem);
    return rd_fail_with(err, &problem);
}

/* Queue request.nbytes of the tensor, from `first_byte` on. */
static int lease_and_publish(struct rd_submission *s, uint64_t first_byte, struct rd_error *err)
{
    return s->request.queue->tickets ? capture_on_device(s, first_byte, err) : copy_on_host(s, first_byte, err);
}

static int send_pieces(struct rd_submission *s, struct rd_error *err)
{
    struct rd_channel *channel = s->channel;
    struct rd_request *request = &s->request;
    request->route.is_piece = true;
    request->memory.record_bytes = s->view.nbytes;
    for (uint64_t piece = 0, first_byte = 0; first_byte < s->view.nbytes; piece++, first_byte += request->nbytes) {
        uint64_t left = s->view.nbytes - first_byte;
        request->memory.record_offset = first_byte;
        /* A piece takes in a tail that would be too short for a device to digest. */
        request->nbytes = left <= channel->wake_bytes + RD_SHORT_INPUT_BYTES ? left : channel->wake_bytes;
        int rc = rd_error_cell_get(&channel->failure, NULL);
        rc = rc < 0 ? drop_after_wait(s, rc, err) : lease_and_publish(s, first_byte, err);
        if (rc < 0) {
            rd_large_turn_abandon(&channel->large, piece);
            return rc;
        }
    }
    return 0;
}

/* Whether the arena seems to have room for all of a large snapshot now. Its pieces may have to skip a little. */
static bool has_room_for_pieces(struct rd_submission *s)
{
    uint64_t used_bytes = rd_device_queue_used_bytes(s->request.queue);
    return used_bytes + s->view.nbytes + s->channel->wake_bytes <= s->channel->devices.arena_bytes;
}

[[gnu::noinline]] static int submit_large(struct rd_submission *s, struct rd_error *err)
{
    struct rd_channel *channel = s->channel;
    if (rd_relaxed_load(&channel->drops_when_full) && !has_room_for_pieces(s)) {
        rd_wakeup_signal(&channel->wakeup);
        return drop_for(s, -EAGAIN, "it is larger than the room in the arena, and on_full is drop: raise arena_size",
                        err);
    }
    if (holding_turn == &channel->large || waiting_with_lease_of == s->request.queue)
        return submit_around_arena(s, err);
    int rc = try_take_turn(s) ? 0 : wait_for(s, try_take_turn, turn_progress, &channel->large.stalled_at);
    if (rc < 0)
        return drop_after_wait(s, rc, err);

    struct rd_large_turn *outer = holding_turn;
    holding_turn = &channel->large;
    rc = send_pieces(s, err);
    holding_turn = outer;
    rd_wakeup_signal(&channel->wakeup);
    return rc;
}

/* Devices */

/* Find the tensor's device, opening it at its first use, and have it check the memory. Then choose its work. */
[[gnu::noinline]] static int find_device(struct rd_submission *s, struct rd_error *err)
{
    struct rd_request *request = &s->request;
    struct rd_error problem;
    int rc = rd_device_work_admit(s, &problem);
    if (rc == 0 && request->queue->tickets)
        rc = rd_device_work_choose(s, &problem);
    if (rc == 0)
        return 0;

    if (rc == -ENOTSUP)
        return rd_refuse_record(s->channel, request->tap, request->facts.step, request->facts.phase, rc,
                                problem.message, err);
    if (rc != -EINVAL) /* That is the caller's mistake, and no loss. */
        post_drop(s, "its device could not be used");
    if (rc == -EIO && request->queue) /* The device was open, so this error sticks. */
        fail_device(s, &problem);
    return rd_fail(err, rc, "%s cannot be dumped: %s", request->tap->entry.name, problem.message);
}

static inline int find_host_queue(struct rd_submission *s, struct rd_error *err)
{
    s->request.route.source = RD_SOURCE_HOST_ARENA;
    s->request.queue = rd_device_queues_host(&s->channel->devices);
    return s->request.queue ? 0 : find_device(s, err);
}

/* Statistics alone need no copy of host memory. They are computed here, on the source. */

static void add_values(struct rd_tally *tally, struct rd_histogram *histogram, const void *data, size_t nbytes)
{
    const struct rd_kernels *kernels = rd_kernels();
    if (histogram)
        rd_tally_add_and_count(tally, histogram, kernels, data, nbytes);
    else
        rd_tally_add(tally, kernels, data, nbytes);
}

/* `histogram` may be NULL. */
static inline void compute_stats(struct rd_submission *s, struct rd_histogram *histogram)
{
    const struct rd_view *view = &s->view;
    struct rd_tally tally;
    rd_tally_begin(&tally, s->request.facts.dtype);
    if (rd_view_is_contiguous(view)) {
        if (view->nbytes)
            add_values(&tally, histogram, (const char *)view->base + view->offset_bytes, view->nbytes);
    } else {
        alignas(64) unsigned char packed[16 * RD_KIB];
        for (uint64_t at = 0; at < view->nbytes; at += sizeof(packed)) {
            size_t nbytes = rd_min(sizeof(packed), view->nbytes - at);
            rd_view_pack(view, at, nbytes, packed);
            add_values(&tally, histogram, packed, nbytes);
        }
    }
    rd_tally_end(&tally, &s->request.stats);
    s->request.route.content = RD_CONTENT_STATS;
    s->request.nbytes = 0;
}

[[gnu::noinline]] static int submit_stats(struct rd_submission *s, struct rd_error *err)
{
    compute_stats(s, NULL);
    return publish(s, err);
}

/* A slot of the ring has no room for a histogram, so that goes through the host's arena. */
[[gnu::noinline]] static int submit_stats_and_histogram(struct rd_submission *s, struct rd_error *err)
{
    struct rd_request *request = &s->request;
    int rc = find_host_queue(s, err);
    if (rc < 0)
        return rc;
    struct rd_histogram histogram;
    unsigned char encoded[RD_HISTOGRAM_MAX_BYTES];
    rd_histogram_begin(&histogram);
    compute_stats(s, &histogram);
    request->histogram_bytes = (uint16_t)(rd_put_histogram(encoded, &histogram) - encoded);

    struct rd_device_queue *queue = request->queue;
    s->reserve_bytes = request->histogram_bytes;
    if (!try_reserve(s) && !grow_and_reserve(s)) {
        if (waiting_with_lease_of == queue)
            return drop_for(s, -EAGAIN, held_arena, err);
        rc = wait_for(s, try_reserve, arena_progress, &queue->stalled_at);
        if (rc < 0)
            return drop_after_wait(s, rc, err);
    }
    memcpy((char *)queue->on_host.memory.host + rd_lease_offset(&request->lease), encoded, request->histogram_bytes);
    return publish(s, err);
}

/* Routes */

static void hand_over_release(struct rd_submission *s)
{
    s->request.route.releases = true;
    s->request.memory = (struct rd_request_memory){
        .base = s->view.base,
        .offset_bytes = s->view.offset_bytes,
        .release = s->release,
        .release_arg = s->release_arg,
    };
    s->release = NULL;
}

static int submit_from_arena(struct rd_submission *s, struct rd_error *err)
{
    return s->request.nbytes <= s->channel->large_bytes ? lease_and_publish(s, 0, err) : submit_large(s, err);
}

static int submit_host_tensor(struct rd_submission *s, struct rd_error *err)
{
    struct rd_request *request = &s->request;
    bool borrows = s->release && rd_view_is_contiguous(&s->view);
    if (request->route.destination == RD_TO_NOWHERE && !borrows)
        return request->route.wants_histogram ? submit_stats_and_histogram(s, err) : submit_stats(s, err);
    if (!request->nbytes)
        return publish(s, err);
    if (borrows) {
        request->route.source = RD_SOURCE_CALLER;
        hand_over_release(s);
        return publish(s, err);
    }
    int rc = find_host_queue(s, err);
    return rc < 0 ? rc : submit_from_arena(s, err);
}

static int share_reading(struct rd_submission *s, struct rd_error *err)
{
    s->request.ticket = s->reading->ticket;
    s->shares_ticket = true;
    rd_ticket_share(rd_request_ticket(&s->request));
    return publish(s, err);
}

static int submit_device_tensor(struct rd_submission *s, struct rd_error *err)
{
    struct rd_request *request = &s->request;
    if (!request->nbytes)
        return publish(s, err);
    int rc = find_device(s, err);
    if (rc < 0)
        return rc;
    if (rd_reading_fits(s) && rd_relaxed_load(&request->tap->sharing) == RD_SHARING_ALLOWED)
        return share_reading(s, err);

    /* Even a snapshot of borrowed memory is only queued in its stream, so the release must wait for the writer. */
    if (s->release)
        hand_over_release(s);
    return s->capture.to ? submit_from_arena(s, err) : capture_on_device(s, 0, err);
}

int rd_submit(struct rd_submission *s, struct rd_error *err)
{
    struct rd_channel *channel = s->channel;
    s->timeout_ns = rd_relaxed_load(&channel->drops_when_full) ? 0 : rd_relaxed_load(&channel->block_timeout_ns);
    s->request.queue = NULL;
    s->request.lease = (struct rd_lease){};
    s->shares_ticket = false;
    s->request.nbytes = s->view.nbytes;
    return s->tensor->device == RD_DEVICE_HOST ? submit_host_tensor(s, err) : submit_device_tensor(s, err);
}
