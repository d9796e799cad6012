/* Reading payload. No byte reaches the caller as good before its extent's checksum has passed. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "format/run.h"
#include "stats/stats.h"

const char *const rd_payload_reasons[] = {
    [RD_PAYLOAD_STATS_ONLY] = "only its statistics were dumped",
    [RD_PAYLOAD_EVICTED] = "it was evicted to keep within the disk quota",
    [RD_PAYLOAD_LOST] = "it was lost in a crash, before it was flushed",
    [RD_PAYLOAD_DAMAGED] = "its segment, or a part of its index, is missing or cut short",
};

void rd_payload_close(struct rd_payload_reader *p)
{
    if (p->fd >= 0)
        close(p->fd);
    p->fd = -ENOENT;
    p->segment = 0;
}

int rd_segment_find(int run_fd, uint32_t rank, uint32_t segment, bool *sealed)
{
    /* The writer may seal the segment between two tries, so the sealed name is tried again at the end. */
    static const bool try_sealed[] = {true, false, true};
    int fd = -ENOENT;
    for (size_t i = 0; i < rd_countof(try_sealed) && fd == -ENOENT; i++) {
        *sealed = try_sealed[i];
        struct rd_name path = rd_file_path(rank, *sealed ? RD_FILE_SEALED : RD_FILE_PARTIAL, segment);
        fd = rd_open_at(run_fd, path.text, O_RDONLY | O_NONBLOCK, 0);
        if (fd < 0)
            fd = rd_negative(-errno);
    }
    return fd;
}

int rd_payload_open(struct rd_payload_reader *p, uint32_t segment)
{
    if (segment == p->segment)
        return p->fd;
    rd_payload_close(p);
    p->segment = segment;
    p->fd = rd_segment_find(p->run->fd, p->rank->number, segment, &p->sealed);
    struct stat status;
    bool has_size = p->fd >= 0 && p->sealed && fstat(p->fd, &status) == 0 && S_ISREG(status.st_mode);
    p->sealed_bytes = has_size ? (uint64_t)status.st_size : UINT64_MAX;
    if (p->fd == -ENOENT)
        rd_run_evicted(p->run, p->rank, RD_FILE_SEALED, segment);
    else if (p->fd >= 0 && !p->sealed) /* Reading ahead of a live writer would cache blocks that it has yet to fill. */
        posix_fadvise(p->fd, 0, 0, p->rank->live ? POSIX_FADV_RANDOM : POSIX_FADV_NORMAL);
    return p->fd;
}

int rd_payload_extent(struct rd_payload_reader *p, const struct rd_extent *extent, void *to)
{
    int fd = rd_payload_open(p, extent->segment);
    if (fd < 0)
        return fd;
    if (extent->codec)
        return -ENOTSUP;
    if (!to) {
        if (!rd_grow(&p->scratch, &p->scratch_bytes, extent->nbytes + 1, 1))
            return -ENOMEM;
        to = p->scratch;
    }
    return rd_extent_read(fd, extent, to);
}

int rd_extent_read(int fd, const struct rd_extent *extent, void *to)
{
    for (int tries = 0; tries < 2; tries++) {
        int rc = rd_read_all(fd, to, extent->nbytes, extent->file_offset);
        if (rc < 0)
            return rc == -ENODATA ? -EBADMSG : rc;
        if (rd_kernels()->checksum(to, extent->nbytes) == extent->checksum)
            return 0;
        /* A page that was read while a direct write to it was in flight can be stale in the cache. */
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    }
    return -EBADMSG;
}

int rd_payload_explain(const struct rd_payload_reader *p, const struct rd_extent *e, const char *name, int rc,
                       struct rd_error *err)
{
    struct rd_name path = rd_file_path(p->rank->number, p->sealed ? RD_FILE_SEALED : RD_FILE_PARTIAL, e->segment);
    if (rc != -EBADMSG)
        return rd_fail_os(err, rc, "read %s/%s", p->run->path, path.text);
    return rd_fail_checksum(err, name, e->step, e, &path);
}

int rd_fail_checksum(struct rd_error *err, const char *name, int64_t step, const struct rd_extent *e,
                     const struct rd_name *path)
{
    return rd_fail(err, -EBADMSG,
                   "%s at step %" PRId64 " is damaged: the %u bytes at %" PRIu64 " of %s fail their checksum",
                   rd_quote(name).text, step, e->nbytes, e->file_offset, path->text);
}
