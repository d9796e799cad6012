#include "writer/assembler.h"

#define PREFETCH_CHUNKS 16
#define LEAST_JOB_BYTES (32 * RD_KIB) /* Handing over a smaller digest costs more than it saves. */

/* A small record is over before the kernels' own prefetching can help. */
static void prefetch(const struct rd_chunk *chunk)
{
    const struct rd_chunk_bytes *work = &chunk->work;
    if (!work->from || work->nbytes >= RD_SMALL_CHUNK_BYTES || chunk->batch)
        return;
    for (uint32_t at = 0; at < work->nbytes; at += 64) {
        __builtin_prefetch(work->from + at);
        if (work->to)
            rd_prefetch_to_write(work->to + at);
    }
}

/* Digests on the host */

/* `extent` has its record offset, size and checksum. It ends within this chunk. */
static void add_extent(struct rd_assembler *assembler, const struct rd_chunk *chunk, struct rd_extent *extent)
{
    const struct rd_request *request = &chunk->pending->request;
    uint64_t chunk_record_offset = rd_request_record_offset(request) + chunk->request_offset;
    uint64_t record_file_offset = rd_room_file_offset(&chunk->room) - chunk_record_offset;
    assembler->records[chunk->spool].file_offset = record_file_offset;
    extent->seq = chunk->pending->seq;
    extent->step = request->facts.step;
    extent->file_offset = record_file_offset + extent->record_offset;
    rd_store_add_extent(assembler->store, &chunk->room, extent);
}

static void count_chunk(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    const struct rd_chunk_bytes *work = &chunk->work;
    struct rd_histogram *histogram = &assembler->histograms[chunk->spool];
    if (work->record_offset == 0)
        rd_histogram_begin(histogram);
    if (chunk->job)
        rd_histogram_merge(histogram, chunk->job->histogram);
    else
        rd_histogram_add(histogram, assembler->kernels, work->dtype, work->from, work->nbytes);
}

static void digest_chunk(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    struct rd_partial_record *record = &assembler->records[chunk->spool];
    const struct rd_chunk_bytes *work = &chunk->work;
    bool is_first = work->record_offset == 0;
    struct rd_digest later;
    struct rd_digest *digest = is_first ? &record->digest : &later;
    if (chunk->job)
        *digest = chunk->job->digest;
    else
        rd_digest_chunk(assembler->kernels, work, digest);
    if (!is_first && work->wants_stats)
        rd_digest_combine(assembler->kernels, &record->digest.tally, work, digest);
    if (work->wants_histogram)
        count_chunk(assembler, chunk);
    if (work->wants_checksum)
        add_extent(assembler, chunk,
                   &(struct rd_extent){
                       .record_offset = work->record_offset, .nbytes = work->nbytes, .checksum = digest->checksum});
}

/* Digests from a device */

/* The twin came earlier in the same stream, so its result is here too. */
static void judge_trial(const struct rd_ticket *ticket)
{
    struct rd_tap *tap = ticket->tap_on_trial;
    if (ticket->receipt.result->partial.hash != ticket->twin->receipt.result->partial.hash)
        rd_relaxed_store(&tap->sharing, RD_SHARING_REFUSED);
    else if (rd_relaxed_load(&tap->sharing) == RD_SHARING_UNTRIED)
        rd_relaxed_store(&tap->sharing, RD_SHARING_ALLOWED);
}

static void take_counts(struct rd_histogram *histogram, const struct rd_request *request)
{
    const uint64_t *counts = rd_receipt_counts(&rd_request_ticket(request)->receipt);
    if (rd_request_begins_record(request))
        rd_histogram_begin(histogram);
    for (uint32_t bin = 0; bin < RD_HISTOGRAM_BINS; bin++)
        rd_histogram_count(histogram, bin, counts[bin]);
}

static void take_partial(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    const struct rd_request *request = &chunk->pending->request;
    struct rd_ticket *ticket = rd_request_ticket(request);
    struct rd_tally *tally = &assembler->records[chunk->spool].digest.tally;
    if (rd_request_begins_record(request))
        rd_tally_begin(tally, request->facts.dtype);
    if (request->route.wants_stats)
        rd_tally_merge(tally, &ticket->receipt.result->partial);
    if (request->route.wants_histogram)
        take_counts(&assembler->histograms[chunk->spool], request);
    if (ticket->twin)
        judge_trial(ticket);
    if (!ticket->is_counted)
        rd_relaxed_add(&assembler->results_bytes, rd_receipt_bytes(&ticket->receipt));
    ticket->is_counted = true;
}

/* Add the extents that end within this chunk. */
static void take_checksums(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    const struct rd_request *request = &chunk->pending->request;
    const struct rd_receipt *receipt = &rd_request_ticket(request)->receipt;
    uint32_t count = receipt->extent_count;
    for (uint32_t i = (uint32_t)rd_min(chunk->request_offset / RD_DEVICE_EXTENT_BYTES, count - 1); i < count; i++) {
        uint64_t start = i * RD_DEVICE_EXTENT_BYTES;
        uint64_t end = rd_device_extent_end(i, count, request->nbytes);
        if (end > chunk->request_offset + chunk->nbytes)
            return;
        struct rd_extent extent = {
            .record_offset = rd_request_record_offset(request) + start,
            .nbytes = (uint32_t)(end - start),
            .checksum = receipt->result->checksums[i],
        };
        add_extent(assembler, chunk, &extent);
    }
}

static void take_results(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    if (chunk->room.segment)
        take_checksums(assembler, chunk);
    if (chunk->work.to) /* The recorder's bytes come through a room if the device could not pin its pool. */
        memcpy(chunk->work.to, chunk->work.from, chunk->nbytes);
    if (chunk->is_last)
        take_partial(assembler, chunk);
}

/* Records */

/* Returns the record's statistics, which may be in `computed`; or NULL if it has none. */
static struct rd_stats *stats_of(const struct rd_chunk *last_chunk, struct rd_tally *tally, struct rd_stats *computed)
{
    struct rd_request *request = &last_chunk->pending->request;
    if (request->route.content == RD_CONTENT_STATS)
        return &request->stats;
    if (!request->route.wants_stats)
        return NULL;
    if (last_chunk->takes_results) {
        uint64_t tensor_bytes = 0;
        rd_shape_bytes(request->facts.dtype, request->shape, request->facts.ndim, &tensor_bytes);
        rd_tally_merged(tally, tensor_bytes);
    }
    rd_tally_end(tally, computed);
    return computed;
}

static void add_histogram(struct rd_assembler *assembler, const struct rd_chunk *last_chunk,
                          struct rd_record_entry *entry)
{
    const struct rd_request *request = &last_chunk->pending->request;
    if (request->route.content == RD_CONTENT_STATS) {
        entry->histogram = rd_request_host_bytes(request);
        entry->histogram_bytes = request->histogram_bytes;
        return;
    }
    unsigned char *encoded = assembler->encoded_histogram;
    entry->histogram = encoded;
    entry->histogram_bytes = (uint32_t)(rd_put_histogram(encoded, &assembler->histograms[last_chunk->spool]) - encoded);
}

static struct rd_attribute_set attributes_of(const struct rd_assembler *assembler, const struct rd_pending *pending)
{
    if (pending->request.route.source == RD_SOURCE_RECORDER) /* Its id may be another set's by now. */
        return pending->held->record.attributes;
    return rd_attribute_table_set(assembler->channel->attributes, pending->request.facts.attributes);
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
        .stats = stats_of(last_chunk, &record->digest.tally, &computed),
    };
    if (route->wants_histogram)
        add_histogram(assembler, last_chunk, &entry);

    uint64_t payload_bytes = 0;
    if (last_chunk->room.segment) {
        payload_bytes = rd_request_record_bytes(request);
        rd_store_add_tensor(last_chunk->room.segment, request->tap->key_stem, &entry, record->file_offset,
                            payload_bytes);
    }
    if (route->indexing == RD_INDEX_NOW) {
        struct rd_attribute_set attributes = attributes_of(assembler, pending);
        rd_index_writer_add_record(&assembler->store->index, &request->tap->entry, &attributes, &entry, payload_bytes);
    } else if (route->indexing == RD_INDEX_DONE) {
        rd_index_writer_count_late_payload(&assembler->store->index, payload_bytes);
    }

    if (route->source == RD_SOURCE_HOST_ARENA && rd_request_is_from_device(request))
        rd_relaxed_add(&assembler->pinned_records, 1);
    if (route->destination == RD_TO_RECORDER)
        rd_recorder_filled(assembler->recorder, pending->held, request->facts.step);
    if (entry.stats && rd_route_is_judged(route))
        rd_judge_record(assembler->judge, pending, entry.stats);
}

static void report_loss(struct rd_assembler *assembler, struct rd_pending *pending)
{
    struct rd_request *request = &pending->request;
    if (rd_request_ends_record(request))
        rd_channel_post_loss(assembler->channel, RD_EVENT_DROP, request->tap, request->facts.step, request->facts.phase,
                             pending->loss);
    if (pending->loss == rd_loss_to_device)
        rd_channel_report_device_error(assembler->channel, request->tap, &request->facts);
    if (pending->held && request->route.destination == RD_TO_RECORDER)
        rd_recorder_lost(pending->held);
}

static void finish_request(struct rd_assembler *assembler, struct rd_pending *pending)
{
    if (pending->loss)
        report_loss(assembler, pending);
    if (pending->request.route.source == RD_SOURCE_RECORDER)
        rd_saves_finish(assembler->saves, pending);
    else
        rd_intake_finish(assembler->intake, pending);
}

/* Returns true if the chunk's block can now be written. */
static bool take_chunk(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    struct rd_pending *pending = chunk->pending;
    if (!pending->loss && assembler->store->health == RD_STORE_BROKEN)
        pending->loss = rd_loss_to_failure;
    if (!pending->loss && chunk->takes_results)
        take_results(assembler, chunk);
    else if (!pending->loss)
        digest_chunk(assembler, chunk);
    if (!pending->loss && chunk->is_last && rd_request_ends_record(&pending->request))
        complete_record(assembler, chunk);
    bool block_is_ready = chunk->room.block && rd_room_filled(&chunk->room);
    if (chunk->is_last)
        finish_request(assembler, pending);
    return block_is_ready;
}

/* Whether the chunk's bytes are on the host, or will never be. */
static bool has_arrived(struct rd_assembler *assembler, const struct rd_chunk *chunk)
{
    if (!chunk->batch)
        return true;
    enum rd_batch_state state = rd_copies_poll(assembler->copies, chunk->pending->request.queue, chunk->batch);
    if (state == RD_BATCH_LOST)
        chunk->pending->loss = rd_loss_to_device;
    return state != RD_BATCH_UNDER_WAY;
}

static void offer_to_helpers(struct rd_assembler *assembler)
{
    struct rd_chunk_queue *chunks = assembler->chunks;
    bool posted = false;
    for (assembler->offered = rd_max(assembler->offered, chunks->removed); assembler->offered < chunks->added;
         assembler->offered++) {
        struct rd_chunk *chunk = &chunks->items[assembler->offered % RD_MAX_CHUNKS];
        if (chunk->nbytes < LEAST_JOB_BYTES || chunk->takes_results)
            continue;
        if (!has_arrived(assembler, chunk))
            break;
        if (chunk->pending->loss)
            continue;
        chunk->job = rd_helpers_post(assembler->helpers, &chunk->work);
        if (!chunk->job)
            break;
        posted = true;
    }
    if (posted)
        rd_helpers_wake(assembler->helpers);
}

bool rd_assembler_run(struct rd_assembler *assembler)
{
    struct rd_chunk_queue *chunks = assembler->chunks;
    uint64_t removed_before = chunks->removed;
    if (assembler->helpers)
        offer_to_helpers(assembler);
    bool block_is_ready = false;
    /* A block goes to the disk before more is digested. */
    while (rd_chunk_queue_length(chunks) > 0 && !block_is_ready) {
        const struct rd_chunk *chunk = &chunks->items[chunks->removed % RD_MAX_CHUNKS];
        assembler->waits_for_helper = chunk->job && !rd_helpers_finish_oldest(assembler->helpers);
        if (assembler->waits_for_helper || !has_arrived(assembler, chunk))
            break;
        if (rd_chunk_queue_length(chunks) > PREFETCH_CHUNKS)
            prefetch(&chunks->items[(chunks->removed + PREFETCH_CHUNKS) % RD_MAX_CHUNKS]);
        block_is_ready = take_chunk(assembler, chunk);
        chunks->removed++;
    }
    return chunks->removed != removed_before;
}
