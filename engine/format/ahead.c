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
    uint64_t start, next; /* Blocks from the one up to the other have been asked for. The last few are in the pool. */
};

static void await(struct rd_ahead *a, uint64_t block)
{
    while (a->busy[block % BLOCKS])
        a->busy[rd_sink_reap(&a->sink, true) - a->ios] = false;
}

static void forget(struct rd_ahead *a)
{
    for (uint64_t block = 0; block < BLOCKS; block++)
        await(a, block);
    a->start = a->next = 0;
}

static void turn_to(struct rd_ahead *a, const struct rd_payload_reader *p, uint32_t segment)
{
    forget(a);
    rd_fd_close(a->fd);
    a->rank = p->rank;
    a->segment = segment;
    a->fd = rd_fd_keep(
        rd_open_at(p->run->fd, rd_file_path(p->rank->number, RD_FILE_SEALED, segment).text, O_RDONLY | O_NONBLOCK, 0));
    a->file_bytes = a->fd < 0 ? 0 : (uint64_t)rd_max(lseek(a->fd, 0, SEEK_END), 0);
    if (a->fd >= 0 && fcntl(a->fd, F_SETFL, 0) == 0)
        rd_sink_adopt(&a->sink, a->fd);
}

/* It looks as far ahead as the reader has come in a row, so that one which jumps about wastes little. */
static void ask(struct rd_ahead *a, uint64_t first, uint64_t last)
{
    if (first < a->start || first + BLOCKS < a->next || first > a->next) {
        forget(a);
        a->start = a->next = first;
    }
    for (struct rd_io *io; (io = rd_sink_reap(&a->sink, false));)
        a->busy[io - a->ios] = false;
    uint64_t end = last + 1 + rd_min(2 * (first - a->start), RD_IO_DEPTH);
    for (; a->next < end && a->next * BLOCK_BYTES < a->file_bytes; a->next++) {
        if (a->sink.in_flight == RD_IO_DEPTH && a->next > last)
            break;
        if (a->sink.in_flight == RD_IO_DEPTH)
            a->busy[rd_sink_reap(&a->sink, true) - a->ios] = false;
        await(a, a->next);
        size_t slot = a->next % BLOCKS;
        a->ios[slot] =
            (struct rd_io){a->fd, a->pool + slot * BLOCK_BYTES, BLOCK_BYTES, a->next * BLOCK_BYTES, .reads = true};
        a->busy[slot] = true;
        rd_sink_submit(&a->sink, &a->ios[slot]);
    }
}

static const unsigned char *fetch(struct rd_ahead *a, const struct rd_extent *e)
{
    uint64_t end = e->file_offset + e->nbytes, first = e->file_offset / BLOCK_BYTES, last = (end - 1) / BLOCK_BYTES;
    if (end > a->file_bytes)
        return NULL;
    if (first < a->start || first + BLOCKS < a->next || last + rd_min(2 * (first - a->start), RD_IO_DEPTH) >= a->next)
        ask(a, first, last);
    await(a, first);
    await(a, last);
    if (last % BLOCKS < first % BLOCKS)
        memcpy(a->pool + BLOCKS * BLOCK_BYTES, a->pool, end - last * BLOCK_BYTES);
    return a->pool + e->file_offset % (BLOCKS * BLOCK_BYTES);
}

static struct rd_ahead *open_ahead(void)
{
    struct rd_ahead *a = calloc(1, sizeof(*a));
    if (!a || !(a->pool = rd_pool_map((BLOCKS + 1) * BLOCK_BYTES, false))) {
        free(a);
        return NULL;
    }
    a->fd = -1;
    rd_sink_open(&a->sink, RD_IO_URING | RD_IO_DIRECT, NULL, 0, -1);
    return a;
}

int rd_payload_view(struct rd_payload_reader *p, const struct rd_extent *e, const unsigned char **bytes)
{
    struct rd_ahead *a = p->ahead ? p->ahead : (p->ahead = open_ahead());
    if (a && e->nbytes && e->nbytes <= BLOCK_BYTES && !e->codec) {
        if (a->rank != p->rank || a->segment != e->segment)
            turn_to(a, p, e->segment);
        if ((*bytes = fetch(a, e)) && rd_kernels()->checksum(*bytes, e->nbytes) == e->checksum)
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
        forget(p->ahead);
        rd_fd_close(p->ahead->fd);
        rd_sink_close(&p->ahead->sink);
        rd_pool_unmap(p->ahead->pool, (BLOCKS + 1) * BLOCK_BYTES);
    }
    free(p->ahead);
    free(p->extents);
    free(p->scratch);
}
