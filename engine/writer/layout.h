/* The layout cuts ready requests into chunks, finds each its room, and starts the copies from devices. Writer only. */
#ifndef RD_WRITER_LAYOUT_H
#define RD_WRITER_LAYOUT_H

#include "writer/copies.h"
#include "writer/digest.h"
#include "writer/large.h"

#define RD_MAX_CHUNKS 512

/* A part of a request, in at most one room. A request that is lost, or that has no bytes, still has one, so that it
 * ends in its turn.
 *
 * Where a block ends depends on timing. So bytes on the host are digested in extents that are cut at fixed places of
 * their request, and a run's statistics and checksums are the same every time. */
struct rd_chunk {
    struct rd_pending *pending;
    struct rd_room room; /* Its block is NULL if the bytes need no staging. */
    uint64_t request_offset;
    uint64_t batch;             /* Of the copy that brings its bytes from a device, or 0. */
    struct rd_chunk_bytes work; /* What the host does with its bytes, once they have arrived. */
    uint32_t nbytes;
    bool takes_results;        /* A device has digested it. */
    uint8_t spool;             /* enum rd_spool_name */
    bool is_last;              /* Of its request. */
    struct rd_digest_job *job; /* It is set if the digest was offered to the helpers. */
};

/* The chunks that are laid out and not yet digested, in order. */
struct rd_chunk_queue {
    struct rd_chunk items[RD_MAX_CHUNKS];
    uint64_t added;
    uint64_t removed;
};

struct rd_layout {
    struct rd_channel *channel;
    struct rd_store *store;
    struct rd_recorder *recorder;
    struct rd_copies *copies;
    struct rd_chunk_queue *chunks;
    struct rd_large_record *large;
    uint64_t asked_to_pin, pins_recorder; /* A bit for each device. */
};

static inline uint64_t rd_chunk_queue_length(const struct rd_chunk_queue *chunks)
{
    return chunks->added - chunks->removed;
}

/* Lay out what there is room for, and remove it from its queue. Returns true if there was anything. */
bool rd_layout_run(struct rd_layout *layout, struct rd_pending_queue *saves, struct rd_pending_queue *ready);

#endif
