/* One thread's reads of whole extents, many at a time: from the page cache if they are there, and otherwise through
 * io_uring with O_DIRECT. Whatever that cannot deliver with good checksums is read again the plain way. */
#ifndef RD_DATASET_FETCH_H
#define RD_DATASET_FETCH_H

#include "dataset/shuffle.h"
#include "sink/sink.h"

/* One column of a task. */
struct rd_fetch {
    struct rd_io io;
    struct rd_task task;
    size_t field;
    unsigned char *pool; /* It has the segment's bytes from io.offset on. */
    uint64_t pool_bytes;
};

struct rd_fetcher {
    const struct rd_row_table *table;
    struct rd_sink sink;
    struct rd_open_segments segments; /* For reads through the page cache. */
    struct rd_fetch fetches[RD_IO_DEPTH];
    struct rd_fetch *idle[RD_IO_DEPTH]; /* A stack, so that memory which is in the processor's cache is used first. */
    int idle_count;
    struct rd_fetch *ready; /* It needs no wait. */
};

void rd_fetcher_open(struct rd_fetcher *fetcher, const struct rd_row_table *table);
/* This waits for the reads in flight. */
void rd_fetcher_close(struct rd_fetcher *fetcher);

static inline bool rd_fetcher_has_room(const struct rd_fetcher *fetcher)
{
    return fetcher->idle_count && !fetcher->ready;
}

static inline bool rd_fetcher_is_idle(const struct rd_fetcher *fetcher)
{
    return fetcher->idle_count == RD_IO_DEPTH;
}

/* It must have room. */
int rd_fetcher_start(struct rd_fetcher *fetcher, const struct rd_task *task, size_t field, struct rd_error *err);
/* Wait for any fetch, and check it. It lasts until the next start. The fetcher must not be idle. */
int rd_fetcher_finish(struct rd_fetcher *fetcher, const struct rd_fetch **fetch, struct rd_error *err);

/* Where a record's bytes from `offset` on are, if the fetch has them. */
static inline unsigned char *rd_fetched(const struct rd_fetch *fetch, const struct rd_stored *stored, uint64_t offset)
{
    return fetch->pool + (stored->file_offset + offset - fetch->io.offset);
}

#endif
