#include "store/store.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/stat.h>

static uint64_t attempt_time_ns(const struct rd_store *store)
{
    return rd_now_ns() - store->start_ns;
}

/* Failures */

/* The job needs the space for its own files, and the index needs a little to record the failure. */
static void give_space_back(struct rd_store *store)
{
    for (int i = 0; i < RD_SPOOL_COUNT; i++) {
        const struct rd_spool *spool = &store->spools[i];
        bool still_fills = spool->within_record && store->health != RD_STORE_BROKEN;
        if (spool->segment && !still_fills)
            rd_segment_trim(spool->segment, spool->offset);
    }
    for (int i = 0; i < RD_MAX_SEGMENTS; i++) {
        const struct rd_segment *segment = &store->segments.items[i];
        if (segment->state == RD_SEGMENT_ENDED)
            rd_segment_trim(segment, segment->end_offset);
    }
}

static void note_failure(struct rd_store *store, const struct rd_error *failure)
{
    if (rd_is_out_of_space(failure->code))
        give_space_back(store);
    if (!store->failure.code)
        store->failure = *failure;
}

static void note_lack_of_memory(struct rd_store *store)
{
    note_failure(store, &(struct rd_error){.code = -ENOMEM, .message = "out of memory for the list of files"});
}

static void refuse_records(struct rd_store *store, const struct rd_error *failure)
{
    note_failure(store, failure);
    if (store->health == RD_STORE_WORKING)
        store->health = RD_STORE_REFUSING;
}

/* The frames that wait may name bytes that never reached their file. One drop event takes their place. */
static void lose_write(struct rd_store *store, const struct rd_error *failure)
{
    bool was_broken = store->health == RD_STORE_BROKEN;
    store->health = RD_STORE_BROKEN;
    note_failure(store, failure);
    struct rd_summary lost = rd_index_writer_discard(&store->index);
    rd_relaxed_add(&store->discarded_records, lost.records);
    struct rd_event drop = {
        .type = RD_EVENT_DROP,
        .time_ns = attempt_time_ns(store),
        .first_step = lost.first_step,
        .last_step = lost.last_step,
        .count = lost.records + lost.dropped + lost.skipped,
        .text = "a write failed",
    };
    /* This is tried only once, since the index itself may be what cannot be written. */
    if (was_broken)
        return;
    if (drop.count)
        rd_index_writer_add_event(&store->index, NULL, &drop);
    if (lost.errors) /* The event of an earlier failure was among them, so it must be logged again. */
        store->failure_logged = false;
}

/* The quota */

static void add_sealed_file(struct rd_store *store, enum rd_file_type type, uint32_t number, uint64_t nbytes)
{
    if (!rd_quota_add(&store->quota, (struct rd_sealed_file){.type = type, .number = number, .nbytes = nbytes}))
        note_lack_of_memory(store);
}

static int add_earlier_files(struct rd_store *store, enum rd_file_type type, struct rd_error *err)
{
    struct rd_numbers numbers;
    int rc = rd_folder_list(store->folder->fd, ".", type, &numbers);
    if (rc < 0)
        return rd_fail_os(err, rc, "list %s", store->folder->path);
    for (size_t i = 0; i < numbers.count; i++) {
        struct stat status;
        if (fstatat(store->folder->fd, rd_file_name(type, numbers.items[i]).text, &status, 0) == 0)
            add_sealed_file(store, type, numbers.items[i], (uint64_t)status.st_size);
    }
    free(numbers.items);
    return store->failure.code ? rd_fail_with(err, &store->failure) : 0;
}

static struct rd_unsealed_use unsealed_use(const struct rd_store *store)
{
    struct rd_unsealed_use use = {
        .index_bytes = (uint64_t)(1 + store->ending_indexes) * store->index.file_bytes,
        .attachment_bytes = rd_relaxed_load(&store->attachments->used_bytes),
        .ending_index = store->ending_indexes > 0,
    };
    for (int i = 0; i < RD_MAX_SEGMENTS; i++) {
        const struct rd_segment *segment = &store->segments.items[i];
        if (segment->state == RD_SEGMENT_FREE)
            continue;
        use.segment_bytes += segment->capacity_bytes;
        use.sealing_segment |= segment->state != RD_SEGMENT_OPEN;
        if (!use.oldest_segment || segment->number < use.oldest_segment)
            use.oldest_segment = segment->number;
    }
    const struct rd_spool *main = &store->spools[RD_SPOOL_MAIN];
    if (main->segment && !main->within_record)
        use.endable_segment = main->segment->number;
    return use;
}

static void evict(struct rd_store *store, const struct rd_sealed_file *victim)
{
    struct rd_error problem;
    if (rd_eviction_log_write(&store->evictions, &store->index, victim, attempt_time_ns(store), &problem) < 0) {
        lose_write(store, &problem);
        return;
    }
    struct rd_sync_operation operation = {
        .type = RD_SYNC_EVICT,
        .evict = {.victim = *victim, .index_fd = store->index.tail.fd},
    };
    rd_sync_queue_add(&store->sync, &operation);
}

/* Carry out the quota's decision. Returns RD_QUOTA_FITS, RD_QUOTA_WAIT or RD_QUOTA_NEVER. */
static enum rd_quota_action make_room(struct rd_store *store, uint64_t nbytes)
{
    if (store->health != RD_STORE_WORKING) /* All that is left to write is the record of the failure. */
        return RD_QUOTA_FITS;
    struct rd_unsealed_use use = unsealed_use(store);
    struct rd_quota_decision decision = rd_quota_make_room(&store->quota, &use, nbytes);
    switch (decision.action) {
    case RD_QUOTA_EVICT:
        evict(store, &decision.victim);
        return RD_QUOTA_WAIT;
    case RD_QUOTA_END_SEGMENT:
        rd_store_end_spool(store, RD_SPOOL_MAIN);
        return RD_QUOTA_WAIT;
    default:
        return decision.action;
    }
}

/* Opening and closing */

int rd_store_open(struct rd_store *store, const struct rd_store_setup *setup, struct rd_error *err)
{
    static const uint32_t io_paths[] = {
        [RD_USE_AUTO] = RD_IO_ALL,      [RD_USE_UNREGISTERED] = RD_IO_URING | RD_IO_DIRECT,
        [RD_USE_PWRITE] = RD_IO_DIRECT, [RD_USE_BUFFERED] = RD_IO_URING | RD_IO_REGISTERED,
        [RD_USE_NULL] = RD_IO_NULL,
    };
    const struct rd_settings *settings = setup->settings;
    store->folder = setup->folder;
    store->attachments = setup->attachments;
    store->start_ns = setup->start_ns;
    store->quota.limit_bytes = rd_rank_folder_exists(store->folder) ? settings->max_disk : RD_UNSET;
    rd_sync_queue_init(&store->sync, store->folder, setup->wake_fd);

    uint64_t segment_bytes = rd_min(settings->segment_size, settings->max_disk / 8);
    if (!rd_segments_init(&store->segments, store->folder->last_segment, segment_bytes) ||
        !rd_blocks_init(&store->blocks, setup->staging, settings->staging_size, io_paths[settings->io], setup->wake_fd))
        return rd_fail_memory(err);
    if (store->folder->lock)
        rd_sink_hold(&store->blocks.sink, store->folder->lock->fd);

    if (rd_quota_is_set(&store->quota)) {
        int rc = add_earlier_files(store, RD_FILE_INDEX, err);
        if (rc == 0)
            rc = add_earlier_files(store, RD_FILE_SEALED, err);
        if (rc < 0)
            return rc;
    }
    return rd_index_writer_open(&store->index, store->folder, settings->max_disk, err);
}

void rd_store_close(struct rd_store *store)
{
    rd_blocks_free(&store->blocks);
    rd_index_writer_close(&store->index);
    rd_segments_free(&store->segments);
    rd_quota_free(&store->quota);
    rd_eviction_log_free(&store->evictions);
}

/* Payloads and events */

static enum rd_begin_result open_segment(struct rd_store *store, enum rd_spool_name name,
                                         const struct rd_segment_need *need)
{
    struct rd_segment *segment = rd_segments_find_free(&store->segments);
    if (!segment)
        return RD_BEGIN_LATER;
    struct rd_segment_plan plan = rd_segments_plan(&store->segments, need, name == RD_SPOOL_MAIN);
    if (plan.needed_bytes > store->quota.limit_bytes / 2)
        return RD_BEGIN_TOO_LARGE;
    enum rd_quota_action room = make_room(store, plan.wanted_bytes);
    if (room != RD_QUOTA_FITS)
        return room == RD_QUOTA_WAIT ? RD_BEGIN_LATER : RD_BEGIN_TOO_LARGE;

    struct rd_error problem;
    if (rd_segments_open(&store->segments, segment, &plan, store->folder, &store->blocks.sink, &problem) < 0) {
        refuse_records(store, &problem);
        return RD_BEGIN_REFUSED;
    }
    segment->step = need->step;
    store->spools[name].segment = segment;
    store->spools[name].offset = plan.header_bytes;
    store->spools[name].lent_offset = plan.header_bytes;
    return RD_BEGIN_DONE;
}

enum rd_begin_result rd_store_begin_payload(struct rd_store *store, enum rd_spool_name name,
                                            const struct rd_payload_wish *payload)
{
    if (store->health != RD_STORE_WORKING)
        return RD_BEGIN_REFUSED;
    struct rd_spool *spool = &store->spools[name];
    const struct rd_record_entry *record = payload->record;
    uint64_t gap_bytes = rd_spool_plan_gap(spool, &payload->offer, payload->nbytes);
    uint64_t nbytes = gap_bytes + payload->nbytes;
    uint64_t most_file_bytes = rd_max(spool->offset, RD_MAX_SEGMENT_HEADER_BYTES) + nbytes;
    bool after_gap = gap_bytes || spool->offset & (rd_dtype_bytes(record->facts.dtype) - 1);
    struct rd_segment_need need = {
        .step = record->facts.step,
        .payload_bytes = nbytes,
        .entry_bytes = rd_header_entry_bound(payload->key_stem_bytes, record, most_file_bytes, after_gap),
    };
    if (spool->segment)
        rd_segment_reserve(spool->segment, spool->offset + nbytes, store->folder, &store->blocks.sink);
    if (spool->segment && !rd_segment_takes(spool->segment, spool->offset, &need))
        rd_store_end_spool(store, name);
    if (!spool->segment) {
        need.payload_bytes = payload->nbytes; /* The gap has gone with the last segment. */
        enum rd_begin_result result = open_segment(store, name, &need);
        if (result != RD_BEGIN_DONE)
            return result;
    }
    spool->segment->entry_bytes += need.entry_bytes;
    spool->within_record = true;
    return RD_BEGIN_DONE;
}

bool rd_store_take_room(struct rd_store *store, enum rd_spool_name name, const struct rd_room_wish *wish,
                        uint64_t remaining_bytes, struct rd_room *room)
{
    struct rd_spool *spool = &store->spools[name];
    if (!rd_spool_take_room(spool, &store->blocks, wish, room))
        return false;
    spool->within_record = room->nbytes < remaining_bytes;
    return true;
}

void rd_store_add_extent(struct rd_store *store, const struct rd_room *room, struct rd_extent *extent)
{
    extent->segment = room->block->segment;
    rd_index_writer_add_extent(&store->index, extent, room->block->serial);
}

void rd_store_add_event(struct rd_store *store, const struct rd_tap_entry *tap, const struct rd_event *event)
{
    rd_index_writer_add_event(&store->index, tap, event);
    bool may_be_evicted = event->type == RD_EVENT_ATTACHMENT && rd_quota_is_set(&store->quota);
    if (may_be_evicted && !rd_eviction_log_keep_attachment(&store->evictions, event, store->index.file))
        note_lack_of_memory(store);
}

void rd_store_end_spool(struct rd_store *store, enum rd_spool_name name)
{
    rd_spool_end(&store->spools[name], &store->segments);
}

/* Flushes */

void rd_store_cut_blocks(struct rd_store *store)
{
    store->cutting = true;
}

bool rd_store_blocks_are_cut(const struct rd_store *store)
{
    return !store->cutting;
}

uint64_t rd_store_cut_index(struct rd_store *store)
{
    rd_index_writer_cut(&store->index);
    return store->index.frames_closed;
}

bool rd_store_index_is_written(const struct rd_store *store, uint64_t mark)
{
    return store->index.frames_gone >= mark && !store->index.out_of_memory;
}

uint64_t rd_store_checkpoint(struct rd_store *store, enum rd_ending ending)
{
    struct rd_index_writer *index = &store->index;
    if (ending != RD_ROLLED)
        store->commit_wanted = false;
    if (ending == RD_UNENDED && index->synced_bytes == index->tail.nbytes)
        return store->sync.queued;

    struct rd_sync_operation operation = {.type = RD_SYNC_CHECKPOINT};
    struct rd_sync_checkpoint *checkpoint = &operation.checkpoint;
    *checkpoint = (struct rd_sync_checkpoint){.tail = index->tail, .ending = ending};
    for (int i = 0; i < RD_MAX_SEGMENTS; i++) {
        const struct rd_segment *segment = &store->segments.items[i];
        /* A segment that is being sealed is ahead of us in the queue. */
        if (segment->state == RD_SEGMENT_OPEN || segment->state == RD_SEGMENT_ENDED)
            checkpoint->segment_fds[checkpoint->segment_count++] = segment->fd;
    }
    /* There may have been no room for the event of the failure. */
    if ((store->dumper_failed || store->failure.code) && !checkpoint->tail.summary.errors)
        checkpoint->tail.summary.errors = 1;

    index->synced_bytes = index->tail.nbytes;
    store->checkpoints++;
    if (ending != RD_UNENDED) {
        store->ending_indexes++;
        index->tail.fd = -1; /* The operation owns it now. */
    }
    rd_sync_queue_add(&store->sync, &operation);
    return store->sync.queued;
}

bool rd_store_is_synced(const struct rd_store *store, uint64_t mark)
{
    return store->sync.taken >= mark;
}

bool rd_store_all_sealed(const struct rd_store *store)
{
    for (int i = 0; i < RD_MAX_SEGMENTS; i++)
        if (store->segments.items[i].state != RD_SEGMENT_FREE)
            return false;
    return !store->blocks.in_use;
}

bool rd_store_has_unwritten_entries(const struct rd_store *store)
{
    return store->index.open || store->index.frames_gone < store->index.frames_closed;
}

/* Polling */

static void finish_seal(struct rd_store *store, const struct rd_sync_operation *operation)
{
    struct rd_segment *segment = operation->seal.segment;
    assert(segment->state == RD_SEGMENT_SEALING);
    segment->state = RD_SEGMENT_FREE;
    rd_fd_close(segment->fd);
    if (operation->succeeded && !operation->seal.lost_write && !rd_header_empty(&segment->header))
        add_sealed_file(store, RD_FILE_SEALED, segment->number, segment->header.end_offset);
}

static void finish_checkpoint(struct rd_store *store, const struct rd_sync_operation *operation)
{
    const struct rd_index_tail *synced = &operation->checkpoint.tail;
    store->checkpoints--;
    if (operation->checkpoint.ending != RD_UNENDED) {
        store->ending_indexes--;
        rd_fd_close(synced->fd);
        add_sealed_file(store, RD_FILE_INDEX, synced->number, synced->nbytes);
        return;
    }
    bool still_open = synced->number == store->index.tail.number && store->index.tail.fd >= 0;
    struct rd_error problem;
    if (operation->succeeded && still_open &&
        rd_index_writer_append_commit(&store->index, synced->nbytes, attempt_time_ns(store), &problem) < 0)
        lose_write(store, &problem);
}

static bool take_sync_results(struct rd_store *store)
{
    bool moved = false;
    struct rd_sync_operation operation;
    while (rd_sync_queue_take(&store->sync, &operation)) {
        if (!operation.succeeded)
            note_failure(store, &store->sync.failure);
        if (operation.type == RD_SYNC_SEAL)
            finish_seal(store, &operation);
        else if (operation.type == RD_SYNC_CHECKPOINT)
            finish_checkpoint(store, &operation);
        else
            rd_quota_evicted(&store->quota);
        moved = true;
    }
    return moved;
}

static uint64_t block_deadline_ns(const struct rd_store *store)
{
    uint64_t deadline_ns = RD_NEVER;
    for (int i = 0; i < RD_SPOOL_COUNT; i++)
        if (store->spools[i].block)
            deadline_ns = rd_min(deadline_ns, store->spools[i].block_seen_ns + RD_LINGER_NS);
    return deadline_ns;
}

uint64_t rd_store_deadline_ns(const struct rd_store *store)
{
    uint64_t deadline_ns = RD_NEVER;
    if (!store->cutting && !rd_blocks_disk_is_behind(&store->blocks))
        deadline_ns = block_deadline_ns(store);
    if (store->index.open)
        deadline_ns = rd_min(deadline_ns, store->index.open->seen_ns + RD_LINGER_NS);
    return deadline_ns;
}

static bool cut_lingering_frame(struct rd_store *store, uint64_t now_ns)
{
    struct rd_frame *frame = store->index.open;
    if (frame && !frame->seen_ns)
        frame->seen_ns = now_ns;
    if (!frame || now_ns < frame->seen_ns + RD_LINGER_NS)
        return false;
    rd_index_writer_cut(&store->index);
    return true;
}

static bool cut_lingering_blocks(struct rd_store *store, uint64_t now_ns)
{
    bool all_filled = true;
    for (int i = 0; i < RD_SPOOL_COUNT; i++) {
        struct rd_spool *spool = &store->spools[i];
        if (spool->block && !spool->block_seen_ns)
            spool->block_seen_ns = now_ns;
        if (spool->block && spool->block->unfilled_rooms)
            all_filled = false;
    }
    uint64_t deadline_ns = block_deadline_ns(store);
    bool holds_up_index = deadline_ns != RD_NEVER && rd_index_writer_full(&store->index);
    /* While the disk is behind, a short write would only make it more so. */
    if ((now_ns >= deadline_ns || holds_up_index) && !rd_blocks_disk_is_behind(&store->blocks))
        store->cutting = true;
    if (!store->cutting || !all_filled)
        return false;

    for (int i = 0; i < RD_SPOOL_COUNT; i++)
        if (store->spools[i].block)
            rd_spool_cut(&store->spools[i]);
    store->cutting = false;
    return true;
}

static bool write_blocks(struct rd_store *store)
{
    int in_use = store->blocks.in_use;
    for (;;) {
        uint32_t segment;
        int rc = rd_blocks_write(&store->blocks, store->health == RD_STORE_BROKEN, &segment);
        if (rc == 0)
            return store->blocks.in_use != in_use;
        /* No record is completed after the first lost write. So the frames that wait have only events, which must stay.
         */
        if (store->health == RD_STORE_BROKEN)
            continue;
        struct rd_error problem;
        rd_error_set(&problem, rc, true, "write %s/%s", store->folder->path,
                     rd_file_name(RD_FILE_PARTIAL, segment).text);
        lose_write(store, &problem);
    }
}

/* The next file exists before the last one says that it rolled, so that a missing file always means damage.
 * Returns 1 if it is done, and 0 if it must wait. */
static int roll_index(struct rd_store *store, struct rd_error *err)
{
    struct rd_index_writer *index = &store->index;
    if (store->ending_indexes == RD_MAX_ENDING_INDEXES || make_room(store, index->file_bytes) == RD_QUOTA_WAIT)
        return 0;
    if (rd_rank_folder_spare_bytes(store->folder) == 0) {
        rd_rank_folder_fail_full(store->folder, err);
        refuse_records(store, err);
    }
    struct rd_index_tail next;
    int rc = rd_index_writer_create_next(index, &next, err);
    if (rc < 0)
        return rc;
    rd_store_checkpoint(store, RD_ROLLED);
    index->tail = next;
    index->synced_bytes = 0;
    return 1;
}

static bool write_index(struct rd_store *store)
{
    struct rd_index_writer *index = &store->index;
    if (index->out_of_memory) {
        lose_write(store, &(struct rd_error){.code = -ENOMEM, .message = "out of memory for the index"});
        return true;
    }
    if (index->frames_gone == index->frames_closed)
        return false;
    uint64_t frames_gone = index->frames_gone;
    uint64_t written_serial = rd_blocks_written(&store->blocks);
    for (;;) {
        enum rd_index_step next = rd_index_writer_next(index, written_serial);
        if (next == RD_INDEX_WAITS)
            break;
        struct rd_error problem;
        int rc = next == RD_INDEX_APPENDS ? rd_index_writer_append(index, &problem) : roll_index(store, &problem);
        if (rc < 0)
            lose_write(store, &problem);
        else if (rc == 0 && next == RD_INDEX_NEEDS_FILE)
            break;
    }
    return index->frames_gone != frames_gone;
}

static bool seal_segments(struct rd_store *store)
{
    bool moved = false;
    for (int i = 0; i < RD_MAX_SEGMENTS; i++) {
        struct rd_segment *segment = &store->segments.items[i];
        if (segment->state != RD_SEGMENT_ENDED || rd_blocks_hold_segment(&store->blocks, segment->number))
            continue;
        segment->state = RD_SEGMENT_SEALING;
        struct rd_sync_operation operation = {
            .type = RD_SYNC_SEAL,
            .seal = {.segment = segment, .lost_write = store->health == RD_STORE_BROKEN},
        };
        rd_sync_queue_add(&store->sync, &operation);
        store->commit_wanted = true;
        moved = true;
    }
    return moved;
}

static void make_room_for_attachment(struct rd_store *store)
{
    struct rd_attachments *attachments = store->attachments;
    /* ASKED: pairs with the release in await_room, so `used_bytes` includes the caller's file. */
    uint32_t asked = atomic_load_explicit(&attachments->room_asked, memory_order_acquire);
    bool index_is_open = store->index.tail.fd >= 0; /* An eviction is logged there. */
    if (asked == rd_relaxed_load(&attachments->room_made) || !index_is_open || make_room(store, 0) == RD_QUOTA_WAIT)
        return;
    rd_relaxed_store(&attachments->room_made, asked); /* It guards no memory. */
    rd_futex_wake(&attachments->room_made);
}

bool rd_store_poll(struct rd_store *store, uint64_t now_ns)
{
    bool moved = take_sync_results(store);
    moved |= cut_lingering_frame(store, now_ns);
    moved |= cut_lingering_blocks(store, now_ns);
    moved |= write_blocks(store);
    moved |= write_index(store);
    moved |= seal_segments(store);
    make_room_for_attachment(store);
    return moved;
}

void rd_store_commit_seals(struct rd_store *store)
{
    if (store->commit_wanted && !store->checkpoints)
        rd_store_checkpoint(store, RD_UNENDED);
}
