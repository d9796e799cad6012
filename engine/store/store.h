/* The store: one rank's folder, as the writer fills it. It ties together the spools, the blocks, the segments, the
 * index writer, the quota and the sync thread. No call waits for the disk: rd_store_poll moves everything on. Writer
 * only.
 *
 *     WORKING -> REFUSING    the disk has no room, so records that have begun are finished, and new ones are refused
 *     either -> BROKEN       a write was lost, so nothing more is written but the events that say so */
#ifndef RD_STORE_STORE_H
#define RD_STORE_STORE_H

#include "store/attachments.h"
#include "store/eviction_log.h"
#include "store/spool.h"
#include "store/sync.h"

/* Nothing waits longer than this in a block or a frame that is not full. */
#define RD_LINGER_NS (25 * RD_MS)

enum rd_store_health { RD_STORE_WORKING, RD_STORE_REFUSING, RD_STORE_BROKEN };

enum rd_spool_name {
    RD_SPOOL_MAIN,
    RD_SPOOL_LARGE,   /* For the one large snapshot under way. */
    RD_SPOOL_SCRATCH, /* For bytes that must come from a device, but are not written. */
    RD_SPOOL_COUNT,
};

struct rd_store_setup {
    const struct rd_rank_folder *folder;
    struct rd_attachments *attachments;
    const struct rd_settings *settings;
    unsigned char *staging; /* It has rd_blocks_pool_bytes. */
    int wake_fd;            /* An eventfd to signal when there is something for rd_store_poll, or -1. */
    uint64_t start_ns;      /* The attempt's start, on the monotonic clock. */
};

struct rd_store {
    const struct rd_rank_folder *folder;
    struct rd_attachments *attachments;
    uint64_t start_ns;

    enum rd_store_health health;
    struct rd_error failure; /* The store's first. A failed sync sets it, and leaves the health alone. */
    bool dumper_failed;
    bool failure_logged; /* The index has its event, or a frame that waits does. */
    _Atomic uint64_t discarded_records;

    struct rd_spool spools[RD_SPOOL_COUNT];
    struct rd_blocks blocks;
    bool cutting; /* The open blocks are to be closed, so no room is handed out. */
    struct rd_segments segments;
    struct rd_index_writer index;
    struct rd_quota quota;
    struct rd_eviction_log evictions;

    struct rd_sync_queue sync;
    int checkpoints;    /* Those that are with the sync thread, */
    int ending_indexes; /* and how many of them end a file. */
    bool commit_wanted;
};

/* `store` is zeroed. Close it even if this fails. The caller starts and stops the sync thread. */
int rd_store_open(struct rd_store *store, const struct rd_store_setup *setup, struct rd_error *err);
void rd_store_close(struct rd_store *store);

/* Write what is ready, and take in what has finished. Returns whether anything moved. */
bool rd_store_poll(struct rd_store *store, uint64_t now_ns);
/* When rd_store_poll must run again, if nothing signals wake_fd before. */
uint64_t rd_store_deadline_ns(const struct rd_store *store);

/* A payload is stored in four steps: begin, take room until there is enough, add each extent once its rooms are
 * filled, and add the tensor. */
enum rd_begin_result { RD_BEGIN_DONE, RD_BEGIN_LATER, RD_BEGIN_TOO_LARGE, RD_BEGIN_REFUSED };
struct rd_payload_wish {
    const struct rd_record_entry *record;
    size_t key_stem_bytes;
    uint64_t nbytes;
    struct rd_offer offer; /* Of its first bytes. */
};
enum rd_begin_result rd_store_begin_payload(struct rd_store *store, enum rd_spool_name name,
                                            const struct rd_payload_wish *payload);
/* `remaining_bytes` are all that the record still needs, of which `wish` may be a part. */
bool rd_store_take_room(struct rd_store *store, enum rd_spool_name name, const struct rd_room_wish *wish,
                        uint64_t remaining_bytes, struct rd_room *room);
/* `room` is the one in which the extent ends, and gives it its segment. An extent may begin in an earlier room. */
void rd_store_add_extent(struct rd_store *store, const struct rd_room *room, struct rd_extent *extent);
/* Name the payload in its segment's header. This comes last, so that the header never names bytes that did not come. */
static inline void rd_store_add_tensor(struct rd_segment *segment, const char *key_stem,
                                       const struct rd_record_entry *record, uint64_t file_offset, uint64_t nbytes)
{
    rd_header_add(&segment->header, key_stem, record, file_offset, nbytes);
}

void rd_store_add_event(struct rd_store *store, const struct rd_tap_entry *tap, const struct rd_event *event);
void rd_store_end_spool(struct rd_store *store, enum rd_spool_name name);

/* From now on, each index file ends as one with an error. */
static inline void rd_store_hear_of_failure(struct rd_store *store)
{
    store->dumper_failed = true;
}

/* A device's bytes are all written from the staging pool. Only then is it worth registering, which touches all of it.
 */
static inline void rd_store_expect_device_bytes(struct rd_store *store)
{
    rd_sink_register(&store->blocks.sink);
}

/* Whether room may be asked for now. */
static inline bool rd_store_accepts(const struct rd_store *store)
{
    return !store->cutting && !rd_index_writer_full(&store->index);
}

/* The steps of a flush, in order. Each call that returns a mark has a question that tells when it is done. */
void rd_store_cut_blocks(struct rd_store *store);
bool rd_store_blocks_are_cut(const struct rd_store *store);
uint64_t rd_store_cut_index(struct rd_store *store);
bool rd_store_index_is_written(const struct rd_store *store, uint64_t mark);
uint64_t rd_store_checkpoint(struct rd_store *store, enum rd_ending ending);
bool rd_store_is_synced(const struct rd_store *store, uint64_t mark);

/* Between flushes, a checkpoint follows each seal. That bounds what a power cut can take, and what a reader must check
 * after one. */
void rd_store_commit_seals(struct rd_store *store);

/* For the last flush: whether every segment is sealed, and whether any entry has yet to be written. */
bool rd_store_all_sealed(const struct rd_store *store);
bool rd_store_has_unwritten_entries(const struct rd_store *store);

#endif
