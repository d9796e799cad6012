/* Writes staging memory to files, or reads them into it: through io_uring from registered buffers with O_DIRECT, where
 * it can. Each of the three can be refused, and each falls back alone. One thread at a time uses a sink. */
#ifndef RD_SINK_H
#define RD_SINK_H

#include "base/os.h"

/* Offsets and lengths are multiples of this, which covers every sector size up to the page's. Where a file system
 * wants more, its first refusal turns O_DIRECT off. */
#define RD_IO_ALIGN ((uint64_t)4096)
#define RD_IO_DEPTH 8

#define RD_IO_URING 0x1u
#define RD_IO_REGISTERED 0x2u
#define RD_IO_DIRECT 0x4u
#define RD_IO_ALL 0x7u
#define RD_IO_NULL 0x8u /* For benchmarks: payload goes nowhere. */

struct rd_io {
    int fd;
    unsigned char *data; /* In the staging pool. */
    uint32_t nbytes;     /* At most 1 GiB. */
    uint64_t offset;
    struct iovec
        *parts; /* If there are any, a write takes its bytes from these and not from `data`. It uses them up. */
    int part_count;
    int result; /* Once reaped: 0 or a negative errno. */
    uint32_t done_bytes;
    bool retried;
    bool reads; /* From the file. It may end short, at `done_bytes`. */
};

struct rd_sink {
    const struct rd_sink_ops *ops;
    _Atomic uint32_t path;                               /* The RD_IO_ bits in use. Any thread may read it. */
    int uring_refusal, register_refusal, direct_refusal; /* Negative errnos. */
    int in_flight;                                       /* At most RD_IO_DEPTH. */
    struct rd_uring *uring;
    struct iovec to_register;            /* The staging pool, until that has been tried. */
    struct rd_io *finished[RD_IO_DEPTH]; /* For the back ends that finish within submit. */
    int finished_count;
};

struct rd_sink_ops {
    void (*submit)(struct rd_sink *sink, struct rd_io *io); /* Start on what is left of it. */
    /* A transfer that has ended, with its byte count or negative errno in `result`; or NULL. */
    struct rd_io *(*reap)(struct rd_sink *sink, bool wait);
    void (*close)(struct rd_sink *sink);
};

/* `wanted` has the RD_IO_ bits to try. `event_fd`, unless it is -1, is signalled when there is something to reap. */
void rd_sink_open(struct rd_sink *sink, uint32_t wanted, void *staging, uint64_t staging_bytes, int event_fd);
/* Register the staging pool, if that is wanted and has not been tried. */
void rd_sink_register(struct rd_sink *sink);
/* Keep `fd` open for as long as our writes are in flight, even if the process is killed: it is the rank's lock. */
void rd_sink_hold(struct rd_sink *sink, int fd);
/* Only once everything is reaped. */
void rd_sink_close(struct rd_sink *sink);

/* Set up a new file for this sink. O_DIRECT is not a flag of the open, since a refused open still creates the file. */
void rd_sink_adopt(struct rd_sink *sink, int fd);
/* Preallocate, since direct writes that extend a file nearly serialise. A failure gives the space back. */
int rd_sink_reserve(struct rd_sink *sink, int fd, uint64_t size_bytes, uint64_t wanted_bytes);

/* `io` is lent until it is reaped, whole or failed. The submitting thread must live until then. */
void rd_sink_submit(struct rd_sink *sink, struct rd_io *io);
struct rd_io *rd_sink_reap(struct rd_sink *sink, bool wait);

const char *rd_sink_path_name(uint32_t path);

/* For sink.c and its back ends. */
int rd_uring_open(struct rd_sink *sink, int event_fd);
/* Do what is left of a transfer, or some of it. Returns the byte count, or a negative errno. */
int rd_io_transfer_now(const struct rd_io *io);
void rd_sink_finish(struct rd_sink *sink, struct rd_io *io, int result);
struct rd_io *rd_sink_take_finished(struct rd_sink *sink, bool wait);

#endif
