#include "writer/intake.h"

#define BATCH 256
#define PREFETCH_SLOTS 8

const char rd_loss_to_device[] = "its device failed";
const char rd_loss_to_failure[] = "dumping had failed";

static uint64_t pool_count(const struct rd_intake *intake)
{
    return intake->channel->ring.mask + 1;
}

bool rd_intake_init(struct rd_intake *intake, struct rd_channel *channel, struct rd_large_record *large)
{
    intake->channel = channel;
    intake->large = large;
    STAILQ_INIT(&intake->ready);
    STAILQ_INIT(&intake->free);
    STAILQ_INIT(&intake->shared);
    intake->pool = rd_pool_map(pool_count(intake) * sizeof(struct rd_pending), false);
    return intake->pool != NULL;
}

void rd_intake_free(struct rd_intake *intake)
{
    if (intake->pool)
        rd_pool_unmap(intake->pool, pool_count(intake) * sizeof(struct rd_pending));
    rd_identities_free(&intake->identities);
}

/* Taking requests */

static struct rd_pending *allocate_pending(struct rd_intake *intake)
{
    struct rd_pending *pending = STAILQ_FIRST(&intake->free);
    if (pending)
        STAILQ_REMOVE_HEAD(&intake->free, link);
    else if (intake->pool_used < pool_count(intake))
        pending = &intake->pool[intake->pool_used++];
    return pending;
}

static struct rd_pending_queue *queue_for(struct rd_intake *intake, const struct rd_request *request)
{
    if (!rd_request_is_from_device(request))
        return &intake->ready;
    if (request->route.is_piece)
        return &intake->shared;
    void *stream = rd_request_ticket(request)->stream;
    for (int i = 0; i < intake->stream_count; i++)
        if (intake->streams[i].device == request->queue && intake->streams[i].stream == stream)
            return &intake->streams[i].waiting;
    if (intake->stream_count == RD_MAX_STREAMS)
        return &intake->shared;

    struct rd_stream_queue *added = &intake->streams[intake->stream_count++];
    added->device = request->queue;
    added->stream = stream;
    STAILQ_INIT(&added->waiting);
    return &added->waiting;
}

[[gnu::cold]] static void warn_of_repeat(struct rd_intake *intake, const struct rd_pending *pending)
{
    const struct rd_request *request = &pending->request;
    struct rd_error warning;
    rd_format(&warning,
              "%s was dumped twice as call %u of step %" PRId64 ", so the second record is call %u; "
              "later repeats get the next free call in the same way",
              request->tap->entry.name, pending->op_call, request->facts.step, request->facts.call);
    rd_channel_post_text(intake->channel, RD_EVENT_WARNING, request->tap, request->facts.step, warning.message, NULL);
    intake->warned_of_repeat = true;
}

/* Give a record its seq, and a call that no other record of its identity and step has. */
static void number_record(struct rd_intake *intake, struct rd_pending *pending)
{
    struct rd_request *request = &pending->request;
    struct rd_record_fields *facts = &request->facts;
    pending->seq = intake->next_seq++;
    uint32_t identity = request->tap->identity_number * RD_PHASE_END + facts->phase;
    if (request->route.indexing != RD_INDEX_NEVER &&
        !rd_identities_claim(&intake->identities, identity, facts->step, &facts->call)) {
        rd_channel_fail_memory(intake->channel, "the list of calls");
        pending->loss = rd_loss_to_failure;
    }
    if (facts->call != pending->op_call && request->route.call_given && !intake->warned_of_repeat)
        warn_of_repeat(intake, pending);
}

static void take_request(struct rd_intake *intake, const struct rd_request *request, struct rd_pending *pending)
{
    struct rd_ring *ring = &intake->channel->ring;
    const char *ahead = (const char *)rd_ring_slot(ring, ring->tail + PREFETCH_SLOTS);
    __builtin_prefetch(ahead, 1);
    __builtin_prefetch(ahead + 64);

    rd_request_copy(&pending->request, request, request->shape);
    pending->position = ring->tail;
    rd_ring_pop(ring);

    pending->placed_bytes = 0;
    pending->loss = NULL;
    pending->begun = false;
    pending->held = NULL;
    pending->op_call = pending->request.facts.call;
    if (rd_request_begins_record(&pending->request))
        number_record(intake, pending);
    if (pending->request.route.is_piece)
        rd_large_number_piece(intake->large, pending);

    intake->pending_count++;
    if (pending->position < intake->flush_mark.position)
        intake->flush_mark.pending_count++;
    struct rd_pending_queue *queue = queue_for(intake, &pending->request);
    STAILQ_INSERT_TAIL(queue, pending, link);
    intake->captures_waiting += queue != &intake->ready;
}

bool rd_intake_take(struct rd_intake *intake)
{
    struct rd_ring *ring = &intake->channel->ring;
    /* Requests stay in the ring while earlier ones are ready and have no place, so the ring alone is the backlog. */
    if (!STAILQ_EMPTY(&intake->ready) || !rd_ring_peek(ring))
        return false;
    rd_track_maximum(&intake->ring_high_water, rd_channel_position(intake->channel) - ring->tail);
    for (int taken = 0; taken < BATCH; taken++) {
        struct rd_request_slot *slot = (struct rd_request_slot *)rd_ring_peek(ring);
        struct rd_pending *pending = slot ? allocate_pending(intake) : NULL;
        if (!pending)
            return false;
        take_request(intake, &slot->request, pending);
    }
    return true;
}

/* Captures */

/* Returns 1 if the capture is over, 0 if not yet, or the device's error. */
static int poll_capture(struct rd_intake *intake, struct rd_device_queue *queue, struct rd_ticket *ticket)
{
    struct rd_error problem;
    int over = queue->device->ops->poll(queue->device, &ticket->receipt, &problem);
    if (over < 0)
        rd_channel_fail(intake->channel, &problem);
    return !over && rd_relaxed_load(&queue->lost_work) ? -EIO : over;
}

static bool poll_queue(struct rd_intake *intake, struct rd_pending_queue *queue)
{
    bool moved = false;
    while (!STAILQ_EMPTY(queue)) {
        struct rd_pending *pending = STAILQ_FIRST(queue);
        int over = poll_capture(intake, pending->request.queue, rd_request_ticket(&pending->request));
        if (!over)
            break;
        if (over < 0)
            pending->loss = rd_loss_to_device;
        STAILQ_REMOVE_HEAD(queue, link);
        STAILQ_INSERT_TAIL(&intake->ready, pending, link);
        intake->captures_waiting--;
        intake->captures_ended++;
        moved = true;
    }
    return moved;
}

/* The last stream takes the place of one that is empty. A queue points into itself, so it cannot simply be copied. */
static void remove_stream(struct rd_intake *intake, struct rd_stream_queue *empty)
{
    struct rd_stream_queue *last = &intake->streams[--intake->stream_count];
    empty->device = last->device;
    empty->stream = last->stream;
    STAILQ_CONCAT(&empty->waiting, &last->waiting);
}

bool rd_intake_poll_captures(struct rd_intake *intake)
{
    bool moved = poll_queue(intake, &intake->shared);
    for (int i = intake->stream_count - 1; i >= 0; i--) {
        moved |= poll_queue(intake, &intake->streams[i].waiting);
        if (STAILQ_EMPTY(&intake->streams[i].waiting))
            remove_stream(intake, &intake->streams[i]);
    }
    return moved;
}

/* Finishing requests */

static void free_finished(struct rd_intake *intake)
{
    if (intake->finished.grains)
        rd_arena_free(&rd_device_queues_host(&intake->channel->devices)->arena, &intake->finished);
    intake->finished.grains = 0;
}

static void finish_host_lease(struct rd_intake *intake, const struct rd_lease *lease)
{
    struct rd_lease *finished = &intake->finished;
    if (finished->first_grain + finished->grains != lease->first_grain) {
        free_finished(intake);
        finished->first_grain = lease->first_grain;
    }
    finished->grains += lease->grains;
}

void rd_intake_finish(struct rd_intake *intake, struct rd_pending *pending)
{
    struct rd_request *request = &pending->request;
    if (rd_request_is_from_device(request))
        rd_device_queue_release(request->queue, rd_request_ticket(request));
    else if (request->queue)
        finish_host_lease(intake, &request->lease);
    rd_relaxed_store(&intake->finished_bytes, rd_relaxed_load(&intake->finished_bytes) + request->nbytes);
    if (request->route.releases && rd_request_ends_record(request))
        request->memory.release(request->memory.release_arg);
    if (request->route.is_piece)
        rd_large_finish_piece(intake->large, pending);
    if (pending->position < intake->flush_mark.position)
        intake->flush_mark.pending_count--;
    if (pending->position < intake->attributes_mark.position)
        intake->attributes_mark.pending_count--;
    intake->pending_count--;
    STAILQ_INSERT_HEAD(&intake->free, pending, link);
}

static void free_abandoned(struct rd_intake *intake, struct rd_device_queue *queue)
{
    struct rd_message **waiting = &intake->abandoned[queue->number];
    if (!*waiting)
        *waiting = rd_mailbox_take(&queue->abandoned);
    while (*waiting) {
        struct rd_ticket *ticket = (struct rd_ticket *)*waiting;
        if (!poll_capture(intake, queue, ticket))
            return;
        *waiting = ticket->message.next;
        rd_device_queue_release(queue, ticket);
    }
}

/* Requests finish out of order. So a mark waits for all that were taken before it, and then moves up to the ring. */
static void move_attributes_mark(struct rd_intake *intake)
{
    struct rd_intake_mark *mark = &intake->attributes_mark;
    if (mark->pending_count)
        return;
    uint64_t taken_position = intake->channel->ring.tail;
    rd_attribute_table_pass(intake->channel->attributes, intake->pending_count ? mark->position : taken_position);
    *mark = (struct rd_intake_mark){.position = taken_position, .pending_count = intake->pending_count};
}

void rd_intake_reclaim(struct rd_intake *intake)
{
    move_attributes_mark(intake);
    free_finished(intake);
    uint64_t units_freed = 0;
    struct rd_device_queue *queue;
    for (uint32_t number = 0; (queue = rd_device_queues_at(&intake->channel->devices, number)); number++) {
        free_abandoned(intake, queue);
        rd_track_maximum(&intake->arena_high_water, rd_device_queue_used_bytes(queue));
        units_freed += rd_device_queue_progress(queue);
    }
    /* Waking a producer costs as much as many small records. So slots are saved up while more are sure to follow. */
    struct rd_ring *ring = &intake->channel->ring;
    uint64_t slots_to_save = !intake->pending_count && rd_ring_peek(ring) ? ring->mask / 8 : 0;
    if (ring->tail - intake->told_tail <= slots_to_save && units_freed == intake->told_units_freed)
        return;
    rd_channel_announce_room(intake->channel);
    intake->told_tail = ring->tail;
    intake->told_units_freed = units_freed;
}

/* Flushes */

void rd_intake_set_mark(struct rd_intake *intake, uint64_t position)
{
    intake->flush_mark = (struct rd_intake_mark){.position = position, .pending_count = intake->pending_count};
}

bool rd_intake_passed_mark(const struct rd_intake *intake)
{
    return intake->channel->ring.tail >= intake->flush_mark.position && !intake->flush_mark.pending_count;
}

bool rd_intake_has_abandoned_copies(const struct rd_intake *intake)
{
    struct rd_device_queue *queue;
    for (uint32_t number = 0; (queue = rd_device_queues_at(&intake->channel->devices, number)); number++)
        if (intake->abandoned[number] || rd_relaxed_load(&queue->abandoned.newest))
            return true;
    return false;
}

bool rd_intake_is_idle(const struct rd_intake *intake)
{
    return !intake->pending_count && intake->channel->ring.tail == rd_channel_position(intake->channel);
}
