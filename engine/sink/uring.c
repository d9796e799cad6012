/* The io_uring sink. */
#include <liburing.h>
#include <stdlib.h>

#include "sink/sink.h"

struct rd_uring {
    struct io_uring ring;
    int failure; /* Once a submission has failed, the queue is never entered again, so it cannot start late. */
};

static void prepare_request(struct rd_sink *sink, struct rd_io *io)
{
    struct io_uring_sqe *sqe = io_uring_get_sqe(&sink->uring->ring);
    void *data = io->data + io->done_bytes;
    unsigned left = io->nbytes - io->done_bytes;
    if (io->reads)
        io_uring_prep_read(sqe, io->fd, data, left, io->offset);
    else if (io->part_count)
        io_uring_prep_writev(sqe, io->fd, io->parts, (unsigned)io->part_count, io->offset + io->done_bytes);
    else if (rd_relaxed_load(&sink->path) & RD_IO_REGISTERED)
        io_uring_prep_write_fixed(sqe, io->fd, data, left, io->offset + io->done_bytes, 0);
    else
        io_uring_prep_write(sqe, io->fd, data, left, io->offset + io->done_bytes);
    io_uring_sqe_set_data(sqe, io);
}

/* Retry until the kernel takes the prepared request or refuses it for good. */
static int submit_prepared(struct io_uring *ring)
{
    for (;;) {
        int rc = io_uring_submit(ring);
        if (rc > 0)
            return 0;
        if (rc < 0 && rc != -EINTR && rc != -EAGAIN)
            return rc;
        rd_sleep_ns(RD_MS);
    }
}

static void uring_submit(struct rd_sink *sink, struct rd_io *io)
{
    struct rd_uring *u = sink->uring;
    if (!u->failure) {
        prepare_request(sink, io);
        u->failure = submit_prepared(&u->ring);
    }
    if (u->failure)
        rd_sink_finish(sink, io, u->failure);
}

static struct rd_io *uring_reap(struct rd_sink *sink, bool wait)
{
    struct rd_uring *u = sink->uring;
    struct io_uring_cqe *cqe;
    if (sink->finished_count)
        return rd_sink_take_finished(sink, false);
    while (io_uring_peek_cqe(&u->ring, &cqe) < 0) {
        if (!wait)
            return NULL;
        if (io_uring_wait_cqe(&u->ring, &cqe) < 0)
            rd_sleep_ns(RD_MS);
    }
    struct rd_io *io = io_uring_cqe_get_data(cqe);
    io->result = cqe->res;
    io_uring_cqe_seen(&u->ring, cqe);
    return io;
}

static void uring_close(struct rd_sink *sink)
{
    struct io_uring *ring = &sink->uring->ring;
    /* Teardown is asynchronous, and would hold the memlock budget and the file system for a while. */
    io_uring_unregister_buffers(ring);
    io_uring_unregister_files(ring);
    rd_fd_forget(ring->ring_fd);
    io_uring_queue_exit(ring);
    free(sink->uring);
    sink->uring = NULL;
}

static const struct rd_sink_ops uring_ops = {.submit = uring_submit, .reap = uring_reap, .close = uring_close};

int rd_uring_open(struct rd_sink *sink, int event_fd)
{
    struct rd_uring *u = calloc(1, sizeof(*u));
    if (!u)
        return -ENOMEM;
    rd_placeholders_place();
    int rc = io_uring_queue_init(RD_IO_DEPTH, &u->ring, 0);
    rd_placeholders_remove();
    if (rc < 0) {
        free(u);
        return rc;
    }
    /* This feature bit came in Linux 5.6, together with the plain write that we need. */
    rc = u->ring.features & IORING_FEAT_RW_CUR_POS ? 0 : -ENOSYS;
    if (rc == 0 && event_fd >= 0)
        rc = io_uring_register_eventfd(&u->ring, event_fd);
    if (rc < 0) {
        io_uring_queue_exit(&u->ring);
        free(u);
        return rc;
    }
    io_uring_ring_dontfork(&u->ring);
    rd_fd_keep(u->ring.ring_fd);
    atomic_fetch_or_explicit(&sink->path, RD_IO_URING, memory_order_relaxed);
    sink->uring = u;
    sink->ops = &uring_ops;
    return 0;
}

void rd_sink_register(struct rd_sink *sink)
{
    if (!sink->to_register.iov_len)
        return;
    sink->register_refusal = io_uring_register_buffers(&sink->uring->ring, &sink->to_register, 1);
    sink->to_register.iov_len = 0;
    if (!sink->register_refusal)
        atomic_fetch_or_explicit(&sink->path, RD_IO_REGISTERED, memory_order_relaxed);
}

void rd_sink_hold(struct rd_sink *sink, int fd)
{
    if (sink->uring) /* The pwrite sink needs no hold, since a pwrite ends before its process does. */
        io_uring_register_files(&sink->uring->ring, &fd, 1);
}
