/* Staging blocks: each is filled for one stretch of a segment, and written whole. */
#include <string.h>

#include "core/writer.h"

bool rd_block_open(struct rd_writer *w, struct rd_spool *spool)
{
    if (w->blocks_in_use == w->block_count)
        return false;
    struct rd_block *block = w->blocks;
    while (block->state != RD_BLOCK_FREE)
        block++;
    block->state = RD_BLOCK_OPEN;
    block->segment = spool->segment;
    block->serial = ++w->last_serial;
    block->opened_ns = w->now_ns;
    block->used_bytes = spool->offset % RD_IO_ALIGN;
    block->io.offset = spool->offset - block->used_bytes;
    memcpy(block->io.data, spool->tail, block->used_bytes);
    if (block->segment)
        block->segment->holds++;
    spool->block = block;
    rd_raise(&w->staging_high_water, (uint64_t)++w->blocks_in_use * w->block_bytes);
    return true;
}

void rd_block_close(struct rd_spool *spool)
{
    spool->block->state = RD_BLOCK_CLOSED;
    spool->block = NULL;
}

void rd_blocks_cut(struct rd_writer *w)
{
    for (struct rd_spool *spool = w->spools; spool < w->spools + RD_SPOOL_COUNT; spool++) {
        if (!spool->block)
            continue;
        uint32_t tail_bytes = spool->block->used_bytes % RD_IO_ALIGN;
        memcpy(spool->tail, spool->block->io.data + spool->block->used_bytes - tail_bytes, tail_bytes);
        rd_block_close(spool);
    }
}

static void free_block(struct rd_writer *w, struct rd_block *block)
{
    block->state = RD_BLOCK_FREE;
    w->blocks_in_use--;
    if (block->segment)
        block->segment->holds--;
}

/* After a cut, the next block writes the last sector again. The two writes must not race. */
static bool overlaps_earlier(const struct rd_writer *w, const struct rd_block *block)
{
    for (const struct rd_block *other = w->blocks; other < w->blocks + w->block_count; other++)
        if (other->state != RD_BLOCK_FREE && other->segment == block->segment && other->serial < block->serial &&
            other->io.offset + other->used_bytes > block->io.offset)
            return true;
    return false;
}

static struct rd_block *next_to_write(struct rd_writer *w)
{
    struct rd_block *oldest = NULL;
    for (struct rd_block *block = w->blocks; block < w->blocks + w->block_count; block++)
        if (block->state == RD_BLOCK_CLOSED && !block->pieces && (!oldest || block->serial < oldest->serial) &&
            (!block->segment || !overlaps_earlier(w, block)))
            oldest = block;
    return oldest;
}

bool rd_blocks_write(struct rd_writer *w)
{
    int before = w->blocks_in_use;
    for (;;) {
        struct rd_block *block = (struct rd_block *)rd_sink_reap(&w->sink, false);
        if (block) {
            struct rd_error problem;
            if (block->io.result < 0) {
                rd_error_set(&problem, block->io.result, true, "write %s/%s", w->dumper->path,
                             rd_file_name(RD_FILE_PARTIAL, block->segment->number).text);
                rd_writer_fail(w, &problem, true);
            }
            free_block(w, block);
        } else if (w->sink.in_flight == RD_IO_DEPTH || !(block = next_to_write(w))) {
            return w->blocks_in_use != before;
        } else if (!block->segment || !block->used_bytes || w->broken) {
            free_block(w, block);
        } else {
            block->io.fd = block->segment->fd;
            block->io.nbytes = (uint32_t)rd_round_up(block->used_bytes, RD_IO_ALIGN);
            memset(block->io.data + block->used_bytes, 0, block->io.nbytes - block->used_bytes);
            block->state = RD_BLOCK_WRITING;
            rd_sink_submit(&w->sink, &block->io);
        }
    }
}

uint64_t rd_blocks_written(const struct rd_writer *w)
{
    uint64_t written = w->last_serial;
    for (const struct rd_block *block = w->blocks; block < w->blocks + w->block_count; block++)
        if (block->state != RD_BLOCK_FREE && block->segment)
            written = rd_min(written, block->serial - 1);
    return written;
}
