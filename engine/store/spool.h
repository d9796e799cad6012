/* A spool lays records out back to back, across blocks. Writer only. */
#ifndef RD_STORE_SPOOL_H
#define RD_STORE_SPOOL_H

#include "store/blocks.h"
#include "store/segments.h"

struct rd_spool {
    struct rd_segment *segment; /* NULL between segments, and for a spool that is never written. */
    struct rd_block *block;     /* The open block, or NULL. */
    uint64_t block_seen_ns;     /* When the store first saw that block open, or 0. */
    uint64_t offset;            /* In the file, of the next byte. */
    uint64_t lent_offset;       /* Where the last payload ended that could be lent. */
    uint32_t gap_bytes;         /* To leave before the next room. */
    bool within_record;         /* A record has begun, and has not been given all of its room. */
    /* The last sector of a block that was cut short. The next block begins with it. */
    unsigned char tail[RD_IO_ALIGN];
};

/* A stretch of a block. Its taker fills it, and then calls rd_room_filled. */
struct rd_room {
    struct rd_block *block;
    struct rd_segment *segment; /* NULL if it is never written. */
    uint32_t block_offset;
    uint32_t nbytes;
    bool is_lent; /* It needs no copy, but counts as filled only once its bytes are digested. */
};

struct rd_room_wish {
    uint64_t nbytes;
    uint32_t alignment; /* A power of two. */
    struct rd_offer offer;
};

/* Decide on a gap before the next payload, so that it and those after it in the arena can be lent. Returns its size. */
uint32_t rd_spool_plan_gap(struct rd_spool *spool, const struct rd_offer *offer, uint64_t nbytes);

/* Take what is wished for, or else the rest of the block. Returns false if no block is free. */
bool rd_spool_take_room(struct rd_spool *spool, struct rd_blocks *blocks, const struct rd_room_wish *wish,
                        struct rd_room *room);
/* Close the open block, however little it holds, and go on in another. All its rooms must be filled. */
void rd_spool_cut(struct rd_spool *spool);
/* Close the open block, and end the segment. */
void rd_spool_end(struct rd_spool *spool, struct rd_segments *segments);

static inline unsigned char *rd_room_bytes(const struct rd_room *room)
{
    return room->block->io.data + room->block_offset;
}

static inline uint64_t rd_room_file_offset(const struct rd_room *room)
{
    return room->block->io.offset + room->block_offset;
}

/* Returns true if its block can now be written. */
static inline bool rd_room_filled(const struct rd_room *room)
{
    room->block->unfilled_rooms--;
    return room->block->state == RD_BLOCK_CLOSED && !room->block->unfilled_rooms;
}

#endif
