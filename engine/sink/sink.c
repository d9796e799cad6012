/* What all sinks share (files, short writes, the fall back from O_DIRECT), and the two that need no more than that. */
#include "sink/sink.h"

#include <assert.h>
#include <fcntl.h>
#include <unistd.h>

void rd_sink_finish(struct rd_sink *sink, struct rd_io *io, int result)
{
    io->result = result;
    sink->finished[sink->finished_count++] = io;
}

struct rd_io *rd_sink_take_finished(struct rd_sink *sink, bool wait)
{
    return sink->finished_count ? sink->finished[--sink->finished_count] : NULL;
}

int rd_io_transfer_now(const struct rd_io *io)
{
    struct iovec rest = {.iov_base = io->data + io->done_bytes, .iov_len = io->nbytes - io->done_bytes};
    ssize_t moved;
    if (io->reads)
        moved = pread(io->fd, io->data, io->nbytes, (off_t)io->offset);
    else if (io->part_count)
        moved = rd_write_some(io->fd, io->parts, io->part_count, io->offset + io->done_bytes);
    else
        moved = rd_write_some(io->fd, &rest, 1, io->offset + io->done_bytes);
    return moved < 0 ? -errno : (int)moved;
}

static void pwrite_submit(struct rd_sink *sink, struct rd_io *io)
{
    rd_sink_finish(sink, io, rd_io_transfer_now(io));
}

static void null_submit(struct rd_sink *sink, struct rd_io *io)
{
    rd_sink_finish(sink, io, (int)io->nbytes);
}

static void close_nothing(struct rd_sink *sink)
{
}

static const struct rd_sink_ops pwrite_ops = {
    .submit = pwrite_submit,
    .reap = rd_sink_take_finished,
    .close = close_nothing,
};
static const struct rd_sink_ops null_ops = {
    .submit = null_submit,
    .reap = rd_sink_take_finished,
    .close = close_nothing,
};

void rd_sink_open(struct rd_sink *sink, uint32_t wanted, void *staging, uint64_t staging_bytes, int event_fd)
{
    *sink = (struct rd_sink){.ops = wanted & RD_IO_NULL ? &null_ops : &pwrite_ops};
    rd_relaxed_store(&sink->path, wanted & (RD_IO_DIRECT | RD_IO_NULL));
    if (wanted & RD_IO_URING && !(wanted & RD_IO_NULL))
        sink->uring_refusal = rd_uring_open(sink, event_fd);
    if (sink->uring && wanted & RD_IO_REGISTERED)
        sink->to_register = (struct iovec){.iov_base = staging, .iov_len = staging_bytes};
}

void rd_sink_close(struct rd_sink *sink)
{
    assert(!sink->in_flight);
    if (sink->ops)
        sink->ops->close(sink);
    sink->ops = NULL;
}

static void give_up_direct(struct rd_sink *sink, int fd, int refusal)
{
    fcntl(fd, F_SETFL, 0);
    sink->direct_refusal = refusal;
    atomic_fetch_and_explicit(&sink->path, ~RD_IO_DIRECT, memory_order_relaxed);
}

void rd_sink_adopt(struct rd_sink *sink, int fd)
{
    if (rd_relaxed_load(&sink->path) & RD_IO_DIRECT && fcntl(fd, F_SETFL, O_DIRECT) < 0)
        give_up_direct(sink, fd, -errno);
}

int rd_sink_reserve(struct rd_sink *sink, int fd, uint64_t size_bytes, uint64_t wanted_bytes)
{
    if (rd_relaxed_load(&sink->path) & RD_IO_NULL)
        return 0;
    int rc;
    do
        rc = fallocate(fd, 0, (off_t)size_bytes, (off_t)(wanted_bytes - size_bytes)) < 0 ? -errno : 0;
    while (rc == -EINTR);
    if (rc == 0 || rd_is_unsupported(rc))
        return 0;
    /* ext4 keeps the blocks that a failed fallocate got, so give them back. */
    if (ftruncate(fd, (off_t)size_bytes) < 0)
        return rd_negative(-errno);
    return rc;
}

void rd_sink_submit(struct rd_sink *sink, struct rd_io *io)
{
    assert(sink->in_flight < RD_IO_DEPTH);
    io->done_bytes = 0;
    io->retried = false;
    sink->in_flight++;
    sink->ops->submit(sink, io);
}

static void use_up_parts(struct rd_io *io, size_t nbytes)
{
    for (; io->part_count && nbytes >= io->parts->iov_len; io->parts++, io->part_count--)
        nbytes -= io->parts->iov_len;
    if (io->part_count)
        *io->parts = (struct iovec){(char *)io->parts->iov_base + nbytes, io->parts->iov_len - nbytes};
}

/* Take in the result of one transfer. Returns true if the request must be submitted again. */
static bool account_transfer(struct rd_sink *sink, struct rd_io *io)
{
    /* io_uring gives these when it cannot start a worker, or lacks something for a moment. The file is not at fault. */
    if (sink->ops != &pwrite_ops && (io->result == -ECANCELED || io->result == -EAGAIN))
        io->result = rd_io_transfer_now(io);
    if (io->result > 0) {
        io->done_bytes += (uint32_t)io->result;
        use_up_parts(io, (size_t)io->result);
        return io->done_bytes < io->nbytes && !io->reads;
    }
    if ((io->result == -EINVAL || io->result == -EFAULT) && !io->retried) {
        /* Some file systems refuse O_DIRECT only at the first transfer.
         * All of them refuse the unaligned rest of a short write. */
        give_up_direct(sink, io->fd, io->result);
        io->retried = true;
        return true;
    }
    return io->result == -EINTR;
}

struct rd_io *rd_sink_reap(struct rd_sink *sink, bool wait)
{
    while (sink->in_flight) {
        struct rd_io *io = sink->ops->reap(sink, wait);
        if (!io)
            break;
        if (account_transfer(sink, io)) {
            sink->ops->submit(sink, io);
            continue;
        }
        io->result = io->result > 0 ? 0 : rd_negative(io->result);
        sink->in_flight--;
        return io;
    }
    return NULL;
}

const char *rd_sink_path_name(uint32_t path)
{
    static const char *const names[RD_IO_ALL + 1] = {
        [0] = "pwrite, buffered",
        [RD_IO_DIRECT] = "pwrite, O_DIRECT",
        [RD_IO_URING] = "io_uring, unregistered buffers, buffered",
        [RD_IO_URING | RD_IO_DIRECT] = "io_uring, unregistered buffers, O_DIRECT",
        [RD_IO_URING | RD_IO_REGISTERED] = "io_uring, registered buffers, buffered",
        [RD_IO_ALL] = "io_uring, registered buffers, O_DIRECT",
    };
    return path & RD_IO_NULL ? "null sink" : names[path];
}
