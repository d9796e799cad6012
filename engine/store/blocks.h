/* Staging blocks. Each is filled for one stretch of a segment, and is written whole through the sink. Writer only.
 *
 *     FREE -> OPEN -> CLOSED -> WRITING -> FREE
 *
 * Room in a block is handed out before its bytes arrive, so a closed block also waits until every room is filled. */
#ifndef RD_STORE_BLOCKS_H
#define RD_STORE_BLOCKS_H

#include "store/loans.h"

enum rd_block_state { RD_BLOCK_FREE, RD_BLOCK_OPEN, RD_BLOCK_CLOSED, RD_BLOCK_WRITING };

struct rd_block {
    struct rd_io io; /* Its `fd`, `data` and `offset` are the block's. */
    enum rd_block_state state;
    uint32_t segment; /* The segment's number, or 0 for a block that is never written. */
    uint64_t serial;  /* Blocks are numbered from 1 as they are opened. */
    uint32_t used_bytes;
    uint32_t unfilled_rooms;
    struct rd_loans loans;
};

struct rd_blocks {
    struct rd_block *items;
    int count;
    int in_use;
    uint32_t block_bytes;
    uint64_t last_serial;
    struct rd_sink sink;
    _Atomic uint64_t high_water_bytes;
};

/* The size of the pool that the option staging_size stands for. It is a whole number of blocks. */
uint64_t rd_blocks_pool_bytes(uint64_t staging_size);

/* `io_path` has the RD_IO_ bits to try. Returns false if there is no memory. */
bool rd_blocks_init(struct rd_blocks *blocks, unsigned char *pool, uint64_t staging_size, uint32_t io_path,
                    int wake_fd);
void rd_blocks_free(struct rd_blocks *blocks);

/* Open a block for a segment, from an aligned offset in its file. Returns NULL if all are in use. */
struct rd_block *rd_blocks_open(struct rd_blocks *blocks, uint32_t segment, int fd, uint64_t file_offset);
void rd_block_close(struct rd_block *block);

/* Take in finished writes and start new ones; or with `discard`, free the blocks unwritten.
 * It stops at a write that failed, and returns its negative errno and its segment. */
int rd_blocks_write(struct rd_blocks *blocks, bool discard, uint32_t *failed_segment);

/* Every block up to the returned serial is written. */
uint64_t rd_blocks_written(const struct rd_blocks *blocks);
/* Whether a block of this segment is still to be written. */
bool rd_blocks_hold_segment(const struct rd_blocks *blocks, uint32_t segment);

static inline bool rd_blocks_disk_is_behind(const struct rd_blocks *blocks)
{
    return blocks->sink.in_flight >= RD_IO_DEPTH / 2;
}

#endif
