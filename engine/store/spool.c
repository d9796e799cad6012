#include "store/spool.h"

#include <assert.h>
#include <string.h>

/* A gap is under a page, and is left at most once for so many bytes. So gaps take under 1.6% of a file. */
#define BYTES_PER_GAP (256 * RD_KIB)

uint32_t rd_spool_plan_gap(struct rd_spool *spool, const struct rd_offer *offer, uint64_t nbytes)
{
    spool->gap_bytes = 0;
    if (!offer->arena || !spool->segment)
        return 0;
    uint32_t lead = rd_offer_lead(offer, spool->offset);
    if (lead && spool->offset + nbytes < spool->lent_offset + BYTES_PER_GAP)
        return 0;
    spool->gap_bytes = lead;
    spool->lent_offset = spool->offset + lead + nbytes;
    return lead;
}

static bool open_block(struct rd_spool *spool, struct rd_blocks *blocks)
{
    const struct rd_segment *segment = spool->segment;
    uint32_t tail_bytes = spool->offset % RD_IO_ALIGN;
    spool->block =
        rd_blocks_open(blocks, segment ? segment->number : 0, segment ? segment->fd : -1, spool->offset - tail_bytes);
    if (!spool->block)
        return false;
    memcpy(spool->block->io.data, spool->tail, tail_bytes);
    spool->block->used_bytes = tail_bytes;
    return true;
}

static void close_block(struct rd_spool *spool)
{
    rd_block_close(spool->block);
    spool->block = NULL;
    spool->block_seen_ns = 0;
}

static void advance(struct rd_spool *spool, const struct rd_blocks *blocks, uint32_t nbytes)
{
    spool->offset += nbytes;
    spool->block->used_bytes += nbytes;
    if (spool->block->used_bytes == blocks->block_bytes)
        close_block(spool);
}

bool rd_spool_take_room(struct rd_spool *spool, struct rd_blocks *blocks, const struct rd_room_wish *wish,
                        struct rd_room *room)
{
    for (;;) {
        if (!spool->block && !open_block(spool, blocks))
            return false;
        uint32_t padding = (uint32_t)(-spool->offset & (wish->alignment - 1));
        if (spool->gap_bytes) {
            padding = (uint32_t)rd_min(spool->gap_bytes, blocks->block_bytes - spool->block->used_bytes);
            spool->gap_bytes -= padding;
        }
        if (!padding)
            break;
        memset(spool->block->io.data + spool->block->used_bytes, 0, padding);
        advance(spool, blocks, padding);
    }
    struct rd_block *block = spool->block;
    uint32_t free_bytes = blocks->block_bytes - block->used_bytes;
    *room = (struct rd_room){
        .block = block,
        .segment = spool->segment,
        .block_offset = block->used_bytes,
        .nbytes = (uint32_t)rd_min(wish->nbytes, free_bytes),
    };
    room->is_lent = rd_loans_take(&block->loans, block->io.data, room->block_offset, room->nbytes, &wish->offer);
    block->unfilled_rooms++;
    advance(spool, blocks, room->nbytes);
    return true;
}

void rd_spool_cut(struct rd_spool *spool)
{
    struct rd_block *block = spool->block;
    assert(!block->unfilled_rooms);
    close_block(spool);
    uint32_t tail_bytes = block->used_bytes % RD_IO_ALIGN;
    memcpy(spool->tail, block->io.data + block->used_bytes - tail_bytes, tail_bytes);
}

void rd_spool_end(struct rd_spool *spool, struct rd_segments *segments)
{
    if (spool->block)
        close_block(spool);
    if (spool->segment)
        rd_segments_end(segments, spool->segment, spool->offset);
    spool->segment = NULL;
    spool->offset = 0;
    spool->gap_bytes = 0;
    spool->within_record = false;
}
