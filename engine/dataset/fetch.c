#include "dataset/fetch.h"

#include <unistd.h>

#define SYS_CACHESTAT 451 /* Since Linux 6.5, with one number on every architecture that we build for. */
#define MOST_DIRECT_BYTES RD_GIB

static bool is_cached(int fd, uint64_t offset, uint64_t nbytes)
{
    struct {
        uint64_t offset, nbytes;
    } range = {.offset = offset, .nbytes = nbytes};
    struct {
        uint64_t cached_pages, others[4];
    } counts = {};
    uint64_t page = (uint64_t)getpagesize();
    return syscall(SYS_CACHESTAT, fd, &range, &counts, 0) == 0 &&
           counts.cached_pages > (offset + nbytes - 1) / page - offset / page;
}

/* The extents that hold some rows of one part. */
struct need {
    const struct rd_stored *stored;
    struct rd_cover cover;
};

static struct need need_of(const struct rd_row_table *t, size_t field, const struct rd_piece *piece)
{
    const struct rd_stored *stored = &t->fields[field].records[piece->parts[0]->number];
    uint64_t first, last, row_bytes = t->fields[field].row_bytes;
    rd_find_stored_row(t, piece->parts[0], piece->row, &first);
    rd_find_stored_row(t, piece->parts[0], piece->row + piece->count - 1, &last);
    return (struct need){.stored = stored,
                         .cover = rd_cover_of(t, stored, first * row_bytes, (last + 1 - first) * row_bytes)};
}

/* Where in its segment a task's first extent begins, and its last ends. Returns the last record. */
static const struct rd_stored *locate(const struct rd_row_table *t, const struct rd_fetch *fetch, uint64_t *start,
                                      uint64_t *end)
{
    struct rd_piece rest = fetch->task.piece, front = rest;
    rd_split_piece(&rest, &front);
    struct need first = need_of(t, fetch->field, &front);
    while (rd_split_piece(&rest, &front))
        ;
    struct need last = need_of(t, fetch->field, &front);
    *start = first.stored->file_offset + first.cover.offset;
    *end = last.stored->file_offset + last.cover.offset + last.cover.nbytes;
    return last.stored;
}

static bool make_room(struct rd_fetch *fetch, uint64_t nbytes)
{
    if (nbytes <= fetch->pool_bytes)
        return true;
    rd_pool_unmap(fetch->pool, fetch->pool_bytes);
    fetch->pool_bytes = rd_round_up(nbytes, 2 * RD_MIB); /* The kernel pins a huge page faster than its parts. */
    fetch->pool = rd_pool_map(fetch->pool_bytes, false);
    fetch->pool_bytes = fetch->pool ? fetch->pool_bytes : 0;
    return fetch->pool;
}

void rd_fetcher_open(struct rd_fetcher *f, const struct rd_row_table *table)
{
    *f = (struct rd_fetcher){.table = table};
    for (; f->idle_count < RD_IO_DEPTH; f->idle_count++)
        f->idle[f->idle_count] = &f->fetches[f->idle_count];
    rd_sink_open(&f->sink, RD_IO_URING | RD_IO_DIRECT, NULL, 0, -1);
}

void rd_fetcher_close(struct rd_fetcher *f)
{
    for (struct rd_io *io; (io = rd_sink_reap(&f->sink, true));)
        close(io->fd);
    rd_open_segments_close(&f->segments);
    rd_sink_close(&f->sink);
    for (int i = 0; i < RD_IO_DEPTH; i++)
        rd_pool_unmap(f->fetches[i].pool, f->fetches[i].pool_bytes);
}

/* A direct read has a descriptor of its own, since an open costs little beside it. */
int rd_fetcher_start(struct rd_fetcher *f, const struct rd_task *task, size_t field, struct rd_error *err)
{
    struct rd_fetch *fetch = f->idle[f->idle_count - 1];
    fetch->task = *task;
    fetch->field = field;
    uint64_t offset, end;
    const struct rd_stored *stored = locate(f->table, fetch, &offset, &end);
    uint64_t lead = offset % RD_IO_ALIGN, nbytes = rd_round_up(lead + (end - offset), RD_IO_ALIGN);
    if (!make_room(fetch, nbytes))
        return rd_fail_memory(err);
    f->idle_count--;
    fetch->io = (struct rd_io){
        .fd = -1, .data = fetch->pool, .nbytes = (uint32_t)nbytes, .offset = offset - lead, .reads = true};
    int fd = rd_segment_of(f->table, stored, &f->segments)->fd;
    bool sealed;
    if (fd >= 0 && is_cached(fd, offset, end - offset))
        rd_read_all(fd, fetch->pool + lead, end - offset, offset); /* The checksums show whether it worked. */
    else if (nbytes <= MOST_DIRECT_BYTES)
        fetch->io.fd = rd_segment_find(f->table->run->fd, stored->rank, stored->segment, &sealed);
    if (fetch->io.fd < 0) {
        f->ready = fetch;
    } else {
        rd_sink_adopt(&f->sink, fetch->io.fd);
        rd_sink_submit(&f->sink, &fetch->io);
    }
    return 0;
}

int rd_fetcher_finish(struct rd_fetcher *f, const struct rd_fetch **finished, struct rd_error *err)
{
    struct rd_fetch *fetch = f->ready ? f->ready : (struct rd_fetch *)rd_sink_reap(&f->sink, true);
    f->ready = NULL;
    f->idle[f->idle_count++] = fetch;
    *finished = fetch;
    if (fetch->io.fd >= 0)
        close(fetch->io.fd);
    const struct rd_row_table *t = f->table;
    int rc = 0;
    for (struct rd_piece rest = fetch->task.piece, front; rc == 0 && rd_split_piece(&rest, &front);) {
        struct need need = need_of(t, fetch->field, &front);
        unsigned char *bytes = rd_fetched(fetch, need.stored, need.cover.offset);
        if (!rd_cover_is_sound(t, &need.cover, bytes))
            rc = rd_cover_read(t, t->fields[fetch->field].name, need.stored, &need.cover, &f->segments, bytes, err);
    }
    return rc;
}
