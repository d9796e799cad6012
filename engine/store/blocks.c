#include "store/blocks.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BLOCK_BYTES (4 * RD_MIB)

static uint32_t block_bytes_for(uint64_t staging_size)
{
    uint64_t share = staging_size / RD_IO_DEPTH / RD_IO_ALIGN * RD_IO_ALIGN;
    return (uint32_t)rd_min(share, MAX_BLOCK_BYTES);
}

uint64_t rd_blocks_pool_bytes(uint64_t staging_size)
{
    return staging_size - staging_size % block_bytes_for(staging_size);
}

bool rd_blocks_init(struct rd_blocks *blocks, unsigned char *pool, uint64_t staging_size, uint32_t io_path, int wake_fd)
{
    blocks->block_bytes = block_bytes_for(staging_size);
    blocks->count = (int)(staging_size / blocks->block_bytes);
    blocks->items = calloc((size_t)blocks->count, sizeof(*blocks->items));
    if (!blocks->items)
        return false;
    for (int i = 0; i < blocks->count; i++)
        blocks->items[i].io.data = pool + (size_t)i * blocks->block_bytes;
    rd_sink_open(&blocks->sink, io_path, pool, rd_blocks_pool_bytes(staging_size), wake_fd);
    return true;
}

void rd_blocks_free(struct rd_blocks *blocks)
{
    rd_sink_close(&blocks->sink);
    free(blocks->items);
}

struct rd_block *rd_blocks_open(struct rd_blocks *blocks, uint32_t segment, int fd, uint64_t file_offset)
{
    if (blocks->in_use == blocks->count)
        return NULL;
    struct rd_block *block = blocks->items;
    while (block->state != RD_BLOCK_FREE)
        block++;
    block->state = RD_BLOCK_OPEN;
    block->segment = segment;
    block->serial = ++blocks->last_serial;
    block->used_bytes = 0;
    block->io.fd = fd;
    block->io.offset = file_offset;
    blocks->in_use++;
    rd_track_maximum(&blocks->high_water_bytes, (uint64_t)blocks->in_use * blocks->block_bytes);
    return block;
}

void rd_block_close(struct rd_block *block)
{
    assert(block->state == RD_BLOCK_OPEN);
    block->state = RD_BLOCK_CLOSED;
    block->io.nbytes = (uint32_t)rd_round_up(block->used_bytes, RD_IO_ALIGN);
    memset(block->io.data + block->used_bytes, 0, block->io.nbytes - block->used_bytes);
    rd_loans_gather(&block->loans, &block->io);
}

static void free_block(struct rd_blocks *blocks, struct rd_block *block)
{
    rd_loans_return(&block->loans);
    block->state = RD_BLOCK_FREE;
    blocks->in_use--;
}

/* After a block is cut short, the next one writes its last sector again. The two writes must not race. */
static bool overlaps_earlier(const struct rd_blocks *blocks, const struct rd_block *block)
{
    for (int i = 0; i < blocks->count; i++) {
        const struct rd_block *other = &blocks->items[i];
        bool earlier =
            other->state != RD_BLOCK_FREE && other->segment == block->segment && other->serial < block->serial;
        if (earlier && other->io.offset + other->used_bytes > block->io.offset)
            return true;
    }
    return false;
}

static struct rd_block *oldest_ready(struct rd_blocks *blocks)
{
    struct rd_block *oldest = NULL;
    for (int i = 0; i < blocks->count; i++) {
        struct rd_block *block = &blocks->items[i];
        if (block->state != RD_BLOCK_CLOSED || block->unfilled_rooms)
            continue;
        if (oldest && oldest->serial < block->serial)
            continue;
        if (!block->segment || !overlaps_earlier(blocks, block))
            oldest = block;
    }
    return oldest;
}

static void submit(struct rd_blocks *blocks, struct rd_block *block)
{
    block->state = RD_BLOCK_WRITING;
    rd_sink_submit(&blocks->sink, &block->io);
}

int rd_blocks_write(struct rd_blocks *blocks, bool discard, uint32_t *failed_segment)
{
    for (;;) {
        struct rd_block *written = (struct rd_block *)rd_sink_reap(&blocks->sink, false);
        if (written) {
            free_block(blocks, written);
            *failed_segment = written->segment;
            if (written->io.result < 0)
                return written->io.result;
            continue;
        }
        struct rd_block *ready = blocks->sink.in_flight < RD_IO_DEPTH ? oldest_ready(blocks) : NULL;
        if (!ready)
            return 0;
        if (discard || !ready->segment || !ready->used_bytes)
            free_block(blocks, ready);
        else
            submit(blocks, ready);
    }
}

uint64_t rd_blocks_written(const struct rd_blocks *blocks)
{
    uint64_t written = blocks->last_serial;
    for (int i = 0; i < blocks->count; i++) {
        const struct rd_block *block = &blocks->items[i];
        if (block->state != RD_BLOCK_FREE && block->segment)
            written = rd_min(written, block->serial - 1);
    }
    return written;
}

bool rd_blocks_hold_segment(const struct rd_blocks *blocks, uint32_t segment)
{
    for (int i = 0; i < blocks->count; i++)
        if (blocks->items[i].state != RD_BLOCK_FREE && blocks->items[i].segment == segment)
            return true;
    return false;
}
