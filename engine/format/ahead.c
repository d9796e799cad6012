/* Reading a sealed segment ahead of its reader, with direct I/O and many reads in flight.
 * It is only ever a shortcut: whatever it cannot deliver with a good checksum is read again the plain way. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "format/run.h"
#include "sink/sink.h"
#include "stats/stats.h"

#define BLOCK_BYTES (2 * RD_MIB)
#define BLOCKS (RD_IO_DEPTH + 3)

struct rd_ahead {
    struct rd_sink sink;
    unsigned char *pool; /* The blocks, and one more for an extent that wraps around. */
    struct rd_io ios[BLOCKS];
    bool busy[BLOCKS];
    int fd;
    const struct rd_rank *rank;
    uint32_t segment;
    uint64_t file_bytes;
    /* Blocks from `start` up to `next` have been requested. The pool holds the last BLOCKS of them. */
    uint64_t start, next;
};

/* Returns false if no read has finished, which can happen only without `wait`. */
static bool reap_block(struct rd_ahead *a, bool wait)
{
    struct rd_io *io = rd_sink_reap(&a->sink, wait);
    if (!io)
        return false;
    a->busy[io - a->ios] = false;
    return true;
}

static void wait_for_block(struct rd_ahead *a, uint64_t block)
{
    while (a->busy[block % BLOCKS])
        reap_block(a, true);
}

static void reset_window(struct rd_ahead *a)
{
    for (uint64_t block = 0; block < BLOCKS; block++)
        wait_for_block(a, block);
    a->start = a->next = 0;
}

static void switch_segment(struct rd_ahead *a, const struct rd_payload_reader *p, uint32_t segment)
{
    reset_window(a);
    rd_fd_close(a->fd);
    a->rank = p->rank;
    a->segment = segment;
    a->file_bytes = 0;
    struct rd_name path = rd_file_path(p->rank->number, RD_FILE_SEALED, segment);
    a->fd = rd_fd_keep(rd_open_at(p->run->fd, path.text, O_RDONLY | O_NONBLOCK, 0));
    if (a->fd < 0)
        return;
    a->file_bytes = (uint64_t)rd_max(lseek(a->fd, 0, SEEK_END), 0);
    if (fcntl(a->fd, F_SETFL, 0) == 0)
        rd_sink_adopt(&a->sink, a->fd);
}

/* The read-ahead grows with the length of the sequential run, so that a reader that jumps about wastes little. */
static uint64_t blocks_ahead(const struct rd_ahead *a, uint64_t block)
{
    return rd_min(2 * (block - a->start), RD_IO_DEPTH);
}

static bool is_behind_window(const struct rd_ahead *a, uint64_t block)
{
    return block < a->start || block + BLOCKS < a->next;
}

static void request_blocks(struct rd_ahead *a, uint64_t first, uint64_t last)
{
    if (is_behind_window(a, first) || first > a->next) {
        reset_window(a);
        a->start = a->next = first;
    }
    while (reap_block(a, false))
        continue;
    uint64_t end = last + 1 + blocks_ahead(a, first);
    for (; a->next < end && a->next * BLOCK_BYTES < a->file_bytes; a->next++) {
        if (a->sink.in_flight == RD_IO_DEPTH) {
            if (a->next > last) /* Only a block that is needed now is worth a wait. */
                break;
            reap_block(a, true);
        }
        wait_for_block(a, a->next);
        size_t slot = a->next % BLOCKS;
        a->ios[slot] = (struct rd_io){
            .fd = a->fd,
            .data = a->pool + slot * BLOCK_BYTES,
            .nbytes = BLOCK_BYTES,
            .offset = a->next * BLOCK_BYTES,
            .reads = true,
        };
        a->busy[slot] = true;
        rd_sink_submit(&a->sink, &a->ios[slot]);
    }
}

static const unsigned char *fetch(struct rd_ahead *a, const struct rd_extent *e)
{
    uint64_t end = e->file_offset + e->nbytes;
    uint64_t first = e->file_offset / BLOCK_BYTES;
    uint64_t last = (end - 1) / BLOCK_BYTES;
    if (end > a->file_bytes)
        return NULL;
    if (is_behind_window(a, first) || last + blocks_ahead(a, first) >= a->next)
        request_blocks(a, first, last);
    wait_for_block(a, first);
    wait_for_block(a, last);
    if (last % BLOCKS < first % BLOCKS)
        memcpy(a->pool + BLOCKS * BLOCK_BYTES, a->pool, end - last * BLOCK_BYTES);
    return a->pool + e->file_offset % (BLOCKS * BLOCK_BYTES);
}

static struct rd_ahead *open_ahead(void)
{
    struct rd_ahead *a = calloc(1, sizeof(*a));
    if (!a)
        return NULL;
    a->pool = rd_pool_map((BLOCKS + 1) * BLOCK_BYTES, false);
    if (!a->pool) {
        free(a);
        return NULL;
    }
    a->fd = -1;
    rd_sink_open(&a->sink, RD_IO_URING | RD_IO_DIRECT, NULL, 0, -1);
    return a;
}

int rd_payload_view(struct rd_payload_reader *p, const struct rd_extent *e, const unsigned char **bytes)
{
    /* A reader that takes a little from each of many ranks is served better by the page cache. */
    bool stays = p->stay.rank == p->rank && p->stay.segment == e->segment;
    p->stay =
        (struct rd_stay){.rank = p->rank, .segment = e->segment, .nbytes = (stays ? p->stay.nbytes : 0) + e->nbytes};
    if (!p->ahead && p->stay.nbytes > BLOCK_BYTES)
        p->ahead = open_ahead();
    struct rd_ahead *a = p->stay.nbytes > BLOCK_BYTES ? p->ahead : NULL;
    if (a && e->nbytes && e->nbytes <= BLOCK_BYTES && !e->codec) {
        if (a->rank != p->rank || a->segment != e->segment)
            switch_segment(a, p, e->segment);
        *bytes = fetch(a, e);
        if (*bytes && rd_kernels()->checksum(*bytes, e->nbytes) == e->checksum)
            return 0;
    }
    int rc = rd_payload_extent(p, e, NULL);
    *bytes = p->scratch;
    return rc;
}

void rd_payload_free(struct rd_payload_reader *p)
{
    rd_payload_close(p);
    if (p->ahead) {
        reset_window(p->ahead);
        rd_fd_close(p->ahead->fd);
        rd_sink_close(&p->ahead->sink);
        rd_pool_unmap(p->ahead->pool, (BLOCKS + 1) * BLOCK_BYTES);
    }
    free(p->ahead);
    free(p->extents);
    free(p->scratch);
}
