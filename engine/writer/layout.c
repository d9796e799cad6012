#include "writer/layout.h"

#include "writer/intake.h"

/* The first block is then on its way to the disk while more are filled. */
#define BLOCKS_PER_ROUND 2
/* The host does not read what a device has digested, so such a chunk need not fit the cache. */
#define DIGESTED_CHUNK_BYTES (4 * RD_MIB)

static enum rd_spool_name spool_for(const struct rd_request *request)
{
    if (request->route.is_piece)
        return RD_SPOOL_LARGE;
    return request->route.destination == RD_TO_SEGMENT ? RD_SPOOL_MAIN : RD_SPOOL_SCRATCH;
}

/* A request's bytes from `request_offset` on, if they may be written from where they are. An arena that is smaller
 * than the staging pool could not keep the disk busy, and the kernel may be unable to read one that a device maps. */
static struct rd_offer offer_of(const struct rd_layout *layout, const struct rd_request *request,
                                uint64_t request_offset)
{
    const struct rd_device_queues *devices = &layout->channel->devices;
    if (request->route.source != RD_SOURCE_HOST_ARENA || rd_request_is_from_device(request) ||
        devices->arena_bytes < devices->setup.staging_bytes)
        return (struct rd_offer){};
    return (struct rd_offer){
        .arena = &request->queue->arena,
        .bytes = rd_request_host_bytes(request) + request_offset,
        .arena_offset = rd_lease_offset(&request->lease) + request_offset,
    };
}

/* The begin_ functions return false if the request must try again later. */

static bool begin_in_segment(struct rd_layout *layout, struct rd_pending *pending)
{
    struct rd_request *request = &pending->request;
    struct rd_record_entry entry = {.seq = pending->seq, .facts = request->facts, .shape = request->shape};
    struct rd_payload_wish payload = {
        .record = &entry,
        .key_stem_bytes = request->tap->key_stem_bytes,
        .nbytes = rd_request_record_bytes(request),
        .offer = offer_of(layout, request, 0),
    };
    enum rd_begin_result result = rd_store_begin_payload(layout->store, spool_for(request), &payload);
    if (result == RD_BEGIN_TOO_LARGE)
        pending->loss = "it is too large for max_disk";
    if (result == RD_BEGIN_REFUSED)
        pending->loss = rd_loss_to_failure;
    return result != RD_BEGIN_LATER;
}

static bool begin_in_recorder(struct rd_layout *layout, struct rd_pending *pending)
{
    const struct rd_request *request = &pending->request;
    struct rd_channel *channel = layout->channel;
    const struct rd_period *period = rd_periods_at(&channel->periods, channel->start_ns + request->facts.time_ns);
    struct rd_admission admission = {
        .record.tap = request->tap,
        .record.op_number = request->tap->op_number,
        .record.op_call = pending->op_call,
        .record.lap = period->lap,
        .record.is_indexed = request->route.indexing == RD_INDEX_NOW,
        .record.wants_histogram = request->route.wants_histogram,
        .record.seq = pending->seq,
        .record.nbytes = rd_request_record_bytes(request),
        .record.facts = request->facts,
        .record.attributes = rd_attribute_table_set(channel->attributes, request->facts.attributes),
        .shape = request->shape,
        .is_large = request->route.is_piece,
        .keep_last = period->rules.keep_last,
        .unjudged_records = rd_chunk_queue_length(layout->chunks) > 0,
    };
    enum rd_admit_result result = rd_recorder_admit(layout->recorder, &admission, &pending->held);
    if (result == RD_ADMIT_NO_MEMORY)
        rd_channel_fail_memory(channel, "the tensors to keep: try a lower keep_size");
    return result != RD_ADMIT_LATER;
}

static bool begin_request(struct rd_layout *layout, struct rd_pending *pending)
{
    const struct rd_route *route = &pending->request.route;
    if (!pending->loss && layout->store->health != RD_STORE_WORKING)
        pending->loss = rd_loss_to_failure;
    bool needs_place = !pending->loss && rd_request_begins_record(&pending->request);
    if (needs_place && route->destination == RD_TO_SEGMENT && !begin_in_segment(layout, pending))
        return false;
    if (needs_place && route->destination == RD_TO_RECORDER && !begin_in_recorder(layout, pending))
        return false;
    if (route->is_piece)
        rd_large_place_piece(layout->large, pending);
    pending->begun = true;
    return true;
}

/* Whether a device can copy straight into the recorder's pool. The first call for a device has it pin the pool. */
static bool reaches_recorder(struct rd_layout *layout, struct rd_device_queue *queue)
{
    uint64_t bit = (uint64_t)1 << queue->number;
    struct rd_recorder *recorder = layout->recorder;
    if (!(layout->asked_to_pin & bit) && queue->device->ops->pin(queue->device, recorder->pool, recorder->pool_bytes)) {
        layout->pins_recorder |= bit;
        layout->channel->devices.keep_pool =
            (struct rd_pinned_pool){rd_recorder_give_pool_away(recorder), recorder->pool_bytes};
    }
    layout->asked_to_pin |= bit;
    return layout->pins_recorder & bit;
}

static void start_copy(struct rd_layout *layout, struct rd_chunk *chunk, unsigned char *to)
{
    const struct rd_request *request = &chunk->pending->request;
    const struct rd_receipt *receipt = &rd_request_ticket(request)->receipt;
    struct rd_copy copy = {
        .queue = request->queue,
        .base = receipt->base,
        .offset = receipt->offset + chunk->request_offset,
        .to = to,
        .nbytes = chunk->nbytes,
    };
    chunk->batch = rd_copies_add(layout->copies, copy);
}

/* Give a chunk its room, which may shorten it, and start its copy if its bytes are on a device. */
static bool stage_chunk(struct rd_layout *layout, struct rd_chunk *chunk, bool needs_copy)
{
    const struct rd_request *request = &chunk->pending->request;
    struct rd_room_wish wish = {
        .nbytes = chunk->nbytes,
        .alignment = rd_dtype_bytes(request->facts.dtype),
        .offer = offer_of(layout, request, chunk->request_offset),
    };
    if (!rd_store_take_room(layout->store, chunk->spool, &wish, request->nbytes - chunk->request_offset, &chunk->room))
        return false;
    chunk->nbytes = chunk->room.nbytes;
    if (needs_copy) {
        rd_store_expect_device_bytes(layout->store);
        start_copy(layout, chunk, rd_room_bytes(&chunk->room));
    }
    if (chunk->room.block->state != RD_BLOCK_OPEN) /* A full block should not wait for the copies of the next. */
        rd_copies_end_batch(layout->copies);
    return true;
}

/* Cut the next chunk of a request that is not lost, and find it a place. Returns false if it must try again later. */
static bool place_chunk(struct rd_layout *layout, struct rd_chunk *chunk)
{
    const struct rd_pending *pending = chunk->pending;
    const struct rd_request *request = &pending->request;
    bool is_digested = request->route.content == RD_CONTENT_DIGESTED;
    uint64_t most_bytes = is_digested ? DIGESTED_CHUNK_BYTES : RD_CHUNK_BYTES - chunk->request_offset % RD_CHUNK_BYTES;
    chunk->nbytes = (uint32_t)rd_min(request->nbytes - chunk->request_offset, most_bytes);

    bool needs_copy = rd_request_needs_copy(request);
    if (needs_copy && !rd_copies_can_add(layout->copies, request->queue))
        return false;
    if (is_digested && request->route.destination == RD_TO_RECORDER) {
        if (!pending->held) /* The recorder has no room for the bytes, and nothing else needs them. */
            return true;
        if (reaches_recorder(layout, request->queue)) {
            uint64_t record_offset = rd_request_record_offset(request) + chunk->request_offset;
            start_copy(layout, chunk, rd_held_bytes(pending->held) + record_offset);
            return true;
        }
    }
    bool needs_room = needs_copy || request->route.destination == RD_TO_SEGMENT;
    return !needs_room || stage_chunk(layout, chunk, needs_copy);
}

/* Decide what the host does with a chunk that has its place. */
static void plan_work(struct rd_chunk *chunk)
{
    const struct rd_pending *pending = chunk->pending;
    const struct rd_request *request = &pending->request;
    bool has_raw_values = request->route.content == RD_CONTENT_VALUES;
    chunk->takes_results = !has_raw_values && request->route.content != RD_CONTENT_STATS;
    struct rd_chunk_bytes *work = &chunk->work;
    *work = (struct rd_chunk_bytes){
        .nbytes = chunk->nbytes,
        .dtype = request->facts.dtype,
        .record_offset = rd_request_record_offset(request) + chunk->request_offset,
        .wants_stats = has_raw_values && request->route.wants_stats,
        .wants_histogram = has_raw_values && request->route.wants_histogram,
        .wants_checksum = has_raw_values && chunk->room.segment,
    };
    bool is_on_host = !rd_request_needs_copy(request);
    if (!chunk->nbytes || !(is_on_host || chunk->room.block))
        return;

    work->from = is_on_host ? rd_request_host_bytes(request) + chunk->request_offset : rd_room_bytes(&chunk->room);
    if (request->route.destination == RD_TO_RECORDER && pending->held)
        work->to = rd_held_bytes(pending->held) + work->record_offset;
    if (!is_on_host)
        return;
    if (chunk->room.block && !chunk->room.is_lent)
        work->to = rd_room_bytes(&chunk->room);
    /* If a block ends within an extent, the extent's last chunk digests all of it. */
    if (!chunk->is_last && (chunk->request_offset + chunk->nbytes) % RD_CHUNK_BYTES) {
        work->wants_stats = false;
        work->wants_histogram = false;
        work->wants_checksum = false;
        return;
    }
    work->copied_bytes = chunk->request_offset % RD_CHUNK_BYTES;
    work->from -= work->copied_bytes;
    work->nbytes += work->copied_bytes;
    work->record_offset -= work->copied_bytes;
}

/* Add one chunk for the first request of a queue. Returns false if it must try again later. */
static bool add_chunk(struct rd_layout *layout, struct rd_pending_queue *queue)
{
    struct rd_pending *pending = STAILQ_FIRST(queue);
    const struct rd_request *request = &pending->request;
    if (!pending->begun && !begin_request(layout, pending))
        return false;

    struct rd_chunk *chunk = &layout->chunks->items[layout->chunks->added % RD_MAX_CHUNKS];
    *chunk = (struct rd_chunk){
        .pending = pending,
        .request_offset = pending->placed_bytes,
        .spool = (uint8_t)spool_for(request),
        .is_last = true,
    };
    if (!pending->loss) {
        if (!place_chunk(layout, chunk))
            return false;
        pending->placed_bytes += chunk->nbytes;
        chunk->is_last = pending->placed_bytes == request->nbytes;
        plan_work(chunk);
    }
    layout->chunks->added++;
    if (chunk->is_last)
        STAILQ_REMOVE_HEAD(queue, link);
    return true;
}

/* Saves go first, since ready requests may be waiting for their room in the recorder. But a request that has begun must
 * be finished, because a record's bytes are contiguous. */
static struct rd_pending_queue *next_queue(struct rd_pending_queue *saves, struct rd_pending_queue *ready)
{
    const struct rd_pending *first_ready = STAILQ_FIRST(ready);
    if (!STAILQ_EMPTY(saves) && !(first_ready && first_ready->begun))
        return saves;
    return first_ready ? ready : NULL;
}

bool rd_layout_run(struct rd_layout *layout, struct rd_pending_queue *saves, struct rd_pending_queue *ready)
{
    uint64_t added_before = layout->chunks->added;
    uint64_t last_serial = layout->store->blocks.last_serial + BLOCKS_PER_ROUND;
    while (rd_chunk_queue_length(layout->chunks) < RD_MAX_CHUNKS && layout->store->blocks.last_serial < last_serial) {
        struct rd_pending_queue *queue = next_queue(saves, ready);
        if (!queue || !rd_store_accepts(layout->store) || !add_chunk(layout, queue))
            break;
    }
    rd_copies_end_batch(layout->copies);
    return layout->chunks->added != added_before;
}
