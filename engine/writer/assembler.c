#include "writer/assembler.h"

#define PREFETCH_CHUNKS 16
#define SMALL_CHUNK_BYTES 2048 /* A smaller copy stays in the cache, and is prefetched. */

static const unsigned char *host_bytes(const struct rd_chunk *chunk)
{
    const struct rd_request *request = &chunk->pending->request;
    return (const unsigned char *)rd_request_base(request) + rd_request_offset(request) + chunk->request_offset;
}

/* A small record is over before the kernels' own prefetching can help. */
static void prefetch(const struct rd_chunk *chunk)
{
    if (!chunk->nbytes || chunk->nbytes >= SMALL_CHUNK_BYTES || chunk->batch || !chunk->room.block)
        return;
    const unsigned char *from = host_bytes(chunk);
    const unsigned char *to = rd_room_bytes(&chunk->room);
    for (uint32_t at = 0; at < chunk->nbytes; at += 64) {
        __builtin_prefetch(from + at);
        rd_prefetch_to_write(to + at);
    }
}

static struct rd_chunk_bytes bytes_of(const struct rd_chunk *chunk)
{
    const struct rd_pending *pending = chunk->pending;
    const struct rd_request *request = &pending->request;
    struct rd_chunk_bytes bytes = {
        .nbytes = chunk->nbytes,
        .dtype = request->facts.dtype,
        .record_offset = rd_request_record_offset(request) + chunk->request_offset,
        .wants_checksum = request->route.destination == RD_TO_SEGMENT,
        .bypasses_cache = chunk->nbytes >= SMALL_CHUNK_BYTES,
    };
    if (request->route.content == RD_CONTENT_PARTIALS)
        bytes.stats = RD_DIGEST_PARTIALS;
    else if (request->route.wants_stats)
        bytes.stats = RD_DIGEST_VALUES;
    if (!chunk->nbytes)
        return bytes;

    bool copied_into_room = chunk->batch != 0;
    bytes.from = copied_into_room ? rd_room_bytes(&chunk->room) : host_bytes(chunk);
    if (request->route.destination == RD_TO_SEGMENT && !copied_into_room)
        bytes.to = rd_room_bytes(&chunk->room);
    if (request->route.destination == RD_TO_RECORDER && pending->held)
        bytes.to = rd_held_bytes(pending->held) + bytes.record_offset;
    return bytes;
}

static void digest_chunk(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    struct rd_partial_record *record = &assembler->records[chunk->spool];
    struct rd_chunk_bytes bytes = bytes_of(chunk);
    bool is_first = bytes.record_offset == 0;
    struct rd_digest later;
    struct rd_digest *digest = is_first ? &record->digest : &later;
    rd_digest_chunk(assembler->kernels, &bytes, digest);
    if (!is_first && bytes.stats != RD_DIGEST_NO_STATS)
        rd_digest_combine(assembler->kernels, &record->digest.tally, &bytes, digest);
    if (!bytes.wants_checksum)
        return;

    if (is_first)
        record->file_offset = rd_room_file_offset(&chunk->room);
    struct rd_extent extent = {
        .seq = chunk->pending->seq,
        .step = chunk->pending->request.facts.step,
        .record_offset = bytes.record_offset,
        .checksum = digest->checksum,
    };
    rd_store_add_extent(assembler->store, &chunk->room, &extent);
}

/* Returns the record's statistics, which may be in `computed`; or NULL if it has none. */
static struct rd_stats *stats_of(struct rd_request *request, struct rd_tally *tally, struct rd_stats *computed)
{
    if (request->route.content == RD_CONTENT_STATS)
        return &request->stats;
    if (!request->route.wants_stats)
        return NULL;
    if (request->route.content == RD_CONTENT_PARTIALS) {
        uint64_t tensor_bytes = 0;
        rd_shape_bytes(request->facts.dtype, request->shape, request->facts.ndim, &tensor_bytes);
        rd_tally_merged(tally, tensor_bytes);
    }
    rd_tally_end(tally, computed);
    return computed;
}

static void complete_record(struct rd_assembler *assembler, const struct rd_chunk *last_chunk)
{
    struct rd_pending *pending = last_chunk->pending;
    struct rd_request *request = &pending->request;
    const struct rd_route *route = &request->route;
    struct rd_partial_record *record = &assembler->records[last_chunk->spool];
    struct rd_stats computed;
    struct rd_record_entry entry = {
        .seq = pending->seq,
        .tap = request->tap->entry.id,
        .facts = request->facts,
        .shape = request->shape,
        .stats = stats_of(request, &record->digest.tally, &computed),
    };

    uint64_t payload_bytes = 0;
    if (route->destination == RD_TO_SEGMENT) {
        payload_bytes = rd_request_record_bytes(request);
        rd_store_add_tensor(last_chunk->room.segment, request->tap->key_stem, &entry, record->file_offset,
                            payload_bytes);
    }
    if (route->indexing == RD_INDEX_NOW) {
        const char *attributes = rd_attribute_table_text(&assembler->channel->attributes, request->facts.attributes);
        rd_index_writer_add_record(&assembler->store->index, &request->tap->entry, attributes, &entry, payload_bytes);
    } else if (route->indexing == RD_INDEX_DONE) {
        rd_index_writer_count_late_payload(&assembler->store->index, payload_bytes);
    }

    if (request->queue && request->queue->tickets && !rd_request_needs_copy(request))
        rd_relaxed_add(&assembler->pinned_records, 1);
    if (route->destination == RD_TO_RECORDER)
        rd_recorder_filled(assembler->recorder, pending->held, request->facts.step);
    if (entry.stats && rd_route_is_judged(route))
        rd_judge_record(assembler->judge, pending, entry.stats);
}

static void end_large_snapshot(struct rd_assembler *assembler)
{
    rd_store_end_spool(assembler->store, RD_SPOOL_LARGE);
    rd_recorder_end_large(assembler->recorder);
    rd_intake_end_large(assembler->intake);
}

static void report_loss(struct rd_assembler *assembler, struct rd_pending *pending)
{
    struct rd_request *request = &pending->request;
    if (rd_request_ends_record(request))
        rd_channel_post_loss(assembler->channel, RD_EVENT_DROP, request->tap, request->facts.step, pending->loss);
    if (pending->loss == rd_loss_to_device)
        rd_channel_report_device_error(assembler->channel, request->tap, &request->facts);
    if (pending->held && request->route.destination == RD_TO_RECORDER)
        rd_recorder_lost(pending->held);
}

static void finish_request(struct rd_assembler *assembler, struct rd_pending *pending)
{
    const struct rd_request *request = &pending->request;
    if (pending->loss)
        report_loss(assembler, pending);
    if (request->route.source == RD_SOURCE_RECORDER) {
        rd_saves_finish(assembler->saves, pending);
        return;
    }
    bool ends_large_snapshot = request->route.is_piece && rd_request_ends_record(request);
    rd_intake_finish(assembler->intake, pending);
    if (ends_large_snapshot)
        end_large_snapshot(assembler);
}

/* Returns true if the chunk's block can now be written. */
static bool take_chunk(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    struct rd_pending *pending = chunk->pending;
    if (!pending->loss && assembler->store->health == RD_STORE_BROKEN)
        pending->loss = rd_loss_to_failure;
    if (!pending->loss && pending->request.route.content != RD_CONTENT_STATS)
        digest_chunk(assembler, chunk);
    if (!pending->loss && chunk->is_last && rd_request_ends_record(&pending->request))
        complete_record(assembler, chunk);
    bool block_is_ready = chunk->room.block && rd_room_filled(&chunk->room);
    if (chunk->is_last)
        finish_request(assembler, pending);
    return block_is_ready;
}

bool rd_assembler_run(struct rd_assembler *assembler)
{
    struct rd_chunk_queue *chunks = assembler->chunks;
    uint64_t removed_before = chunks->removed;
    bool block_is_ready = false;
    /* A block goes to the disk before more is digested. */
    while (rd_chunk_queue_length(chunks) > 0 && !block_is_ready) {
        const struct rd_chunk *chunk = &chunks->items[chunks->removed % RD_MAX_CHUNKS];
        if (chunk->batch) {
            enum rd_batch_state state = rd_copies_poll(assembler->copies, chunk->pending->request.queue, chunk->batch);
            if (state == RD_BATCH_UNDER_WAY)
                break;
            if (state == RD_BATCH_LOST)
                chunk->pending->loss = rd_loss_to_device;
        }
        if (rd_chunk_queue_length(chunks) > PREFETCH_CHUNKS)
            prefetch(&chunks->items[(chunks->removed + PREFETCH_CHUNKS) % RD_MAX_CHUNKS]);
        block_is_ready = take_chunk(assembler, chunk);
        chunks->removed++;
    }
    if (rd_intake_large_is_abandoned(assembler->intake)) /* Its producer has recorded the drop. */
        end_large_snapshot(assembler);
    return chunks->removed != removed_before;
}
