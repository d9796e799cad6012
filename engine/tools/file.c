/* ringdump/file.h: raw buffers to named files, through the same devices, staging and sink as a run.
 * It all runs on the caller's thread, and no write is in flight between calls. */
#include "ringdump/file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/sized.h"
#include "device/device.h"
#include "format/folder.h"
#include "sink/sink.h"

#define BLOCK_BYTES (4 * RD_MIB)
#define BLOCKS RD_IO_DEPTH
#define POLL_NS (RD_MS / 50)

struct rd_file {
    char *path;
    int folder, fd;
    uint32_t fork_count;
    unsigned char *staging; /* Untouched until used, so a small file costs little. */
    struct rd_sink sink;
    struct rd_io ios[BLOCKS];
    bool busy[BLOCKS];
    uint64_t nbytes, reserved_bytes; /* The block that is being filled is number nbytes / BLOCK_BYTES. */
    struct rd_device *device;
    void *fence;
    struct rd_error failure;
};

static void note_failure(struct rd_file *f, int rc)
{
    if (rc < 0 && !f->failure.code)
        rd_error_set(&f->failure, rc, true, "write %s", f->path);
}

static void reap_one(struct rd_file *f)
{
    struct rd_io *io = rd_sink_reap(&f->sink, true);
    f->busy[io - f->ios] = false;
    note_failure(f, io->result);
}

/* Write the block that ends at f->nbytes, having reserved the file up to `goal`. */
static void write_block(struct rd_file *f, uint64_t goal)
{
    if (!f->sink.ops) {
        rd_sink_open(&f->sink, RD_IO_ALL, f->staging, BLOCKS * BLOCK_BYTES, -1);
        rd_sink_register(&f->sink);
        rd_sink_adopt(&f->sink, f->fd);
    }
    if (goal > f->reserved_bytes) {
        note_failure(f, rd_sink_reserve(&f->sink, f->fd, f->reserved_bytes, goal));
        f->reserved_bytes = goal;
    }
    uint64_t offset = f->nbytes - BLOCK_BYTES, slot = offset / BLOCK_BYTES % BLOCKS;
    if (f->failure.code)
        return;
    f->ios[slot] = (struct rd_io){f->fd, f->staging + slot * BLOCK_BYTES, BLOCK_BYTES, offset};
    f->busy[slot] = true;
    rd_sink_submit(&f->sink, &f->ios[slot]);
}

static int await(struct rd_file *f, void *stream, struct rd_error *err)
{
    int rc = f->device->ops->record(f->device, &f->fence, stream, err);
    while (rc == 0 && (rc = f->device->ops->query(f->device, f->fence, err)) == 0)
        rd_sleep_ns(POLL_NS);
    return rd_min(rc, 0);
}

static void close_device(struct rd_file *f)
{
    if (f->fence)
        f->device->ops->destroy(f->device, f->fence);
    if (f->device)
        f->device->ops->close(f->device);
    f->device = NULL;
    f->fence = NULL;
}

/* Check a buffer, and wait for the work that produces it. */
static int prepare(struct rd_file *f, const struct rd_buffer *b, struct rd_error *err)
{
    const struct rd_device_ops *ops;
    struct rd_device_id id;
    struct rd_device_setup setup = {
        .place = {.type = b->device, .index = b->device_index, .stream = b->stream},
        .staging = f->staging,
        .staging_bytes = BLOCKS * BLOCK_BYTES,
    };
    int rc = rd_device_identify(&setup.place, &ops, &id, err);
    if (rc < 0 || b->device == RD_DEVICE_HOST)
        return rc;
    if (f->device && !rd_device_is(f->device, ops, id))
        close_device(f);
    if (!f->device && (rc = rd_device_open(ops, &f->device, &setup, err)) < 0)
        return rc;
    struct rd_view view = {b->data, b->offset_bytes, b->nbytes, .end_bytes = (int64_t)b->nbytes};
    rc = ops->admit(f->device, &view, b->stream, err);
    if (rc == RD_STREAM_CAPTURED)
        return rd_fail(err, -ENOTSUP, "the buffer's stream is being captured into a CUDA graph");
    return rc < 0 ? rc : await(f, b->stream, err);
}

/* Copy and check the caller's struct. Returns 1 if there is something to write. */
static int read_buffer(struct rd_buffer *b, const struct rd_buffer *given, struct rd_error *err)
{
    int rc = rd_sized_read(b, given, "buffer", err);
    if (rc < 0)
        return rc;
    if (b->flags || b->device >= RD_DEVICE_END)
        return rd_fail(err, -EINVAL, "buffer.%s has an unknown value", b->flags ? "flags" : "device");
    if (!b->nbytes)
        return b->device == RD_DEVICE_HOST ? rd_fail(err, -EINVAL, "buffer.nbytes is 0") : 0;
    if (b->nbytes > INT64_MAX / 4 || b->offset_bytes > INT64_MAX / 4)
        return rd_fail(err, -EOVERFLOW, "the buffer's size overflows");
    return b->data ? 1 : rd_fail_null(err, "buffer.data");
}

static int append(struct rd_file *f, const struct rd_buffer *b, struct rd_error *err)
{
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    uint64_t goal = (f->nbytes + b->nbytes) / BLOCK_BYTES * BLOCK_BYTES;
    for (uint64_t done = 0; done < b->nbytes && !f->failure.code;) {
        while (f->busy[f->nbytes / BLOCK_BYTES % BLOCKS])
            reap_one(f);
        unsigned char *to = f->staging + f->nbytes % (BLOCKS * BLOCK_BYTES);
        uint64_t nbytes = rd_min(b->nbytes - done, BLOCK_BYTES - f->nbytes % BLOCK_BYTES);
        if (b->device == RD_DEVICE_HOST)
            memcpy(to, (const char *)b->data + b->offset_bytes + done, nbytes);
        else if (f->device->ops->fetch(f->device, to, b->data, b->offset_bytes + done, nbytes, &f->failure) < 0 ||
                 await(f, f->device->copy_stream, &f->failure) < 0)
            break;
        done += nbytes;
        if ((f->nbytes += nbytes) % BLOCK_BYTES == 0)
            write_block(f, goal);
    }
    while (f->sink.in_flight)
        reap_one(f);
    rd_write_signals_restore(&signals);
    return f->failure.code ? rd_fail_with(err, &f->failure) : 0;
}

static int create(struct rd_file *f, struct rd_error *err)
{
    char *slash = strrchr(f->path, '/');
    const char *name = slash ? slash + 1 : f->path;
    if (!*name)
        return rd_fail(err, -EINVAL, "the path \"%s\" has no file name", f->path);
    char folder[PATH_MAX] = ".";
    if (slash)
        *(char *)mempcpy(folder, f->path, (size_t)(name - f->path)) = 0;
    if ((f->folder = rd_fd_keep(rd_open_at(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY, 0))) < 0)
        return rd_fail_os(err, f->folder, "open the folder of %s", f->path);
    /* Unlinking also spares the 100 ms and more that closing an overwritten file takes. */
    struct stat old;
    if (fstatat(f->folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0) {
        if (!S_ISREG(old.st_mode) && !S_ISLNK(old.st_mode))
            return rd_fail(err, S_ISDIR(old.st_mode) ? -EISDIR : -EEXIST, "%s exists, and is not a regular file",
                           f->path);
        if (unlinkat(f->folder, name, 0) < 0)
            return rd_fail_errno(err, "remove the old %s", f->path);
    }
    f->fd = rd_folder_create(f->folder, name, 0600);
    return f->fd < 0 ? rd_fail_os(err, f->fd, "create %s", f->path) : 0;
}

static void destroy(struct rd_file *f)
{
    close_device(f);
    rd_sink_close(&f->sink);
    rd_pool_unmap(f->staging, BLOCKS * BLOCK_BYTES);
    rd_fd_close(f->fd);
    rd_fd_close(f->folder);
    free(f->path);
    free(f);
}

/* With a first buffer, that is checked before the old file is touched. */
static int open_file(struct rd_file **file, const char *path, const struct rd_buffer *first, struct rd_error *err)
{
    if (!file || !path)
        return rd_fail_null(err, file ? "path" : "file");
    *file = NULL;
    if (strnlen(path, PATH_MAX) == PATH_MAX)
        return rd_fail(err, -ENAMETOOLONG, "the path is longer than %d bytes", PATH_MAX - 1);
    struct rd_file *f = calloc(1, sizeof(*f));
    if (!f)
        return rd_fail_memory(err);
    rd_fork_watch();
    f->fork_count = rd_relaxed_load(&rd_fork_count);
    f->fd = f->folder = -1;
    f->path = strdup(path);
    f->staging = rd_pool_map(BLOCKS * BLOCK_BYTES, false);
    int rc = !f->path || !f->staging ? rd_fail_memory(err) : first ? prepare(f, first, err) : 0;
    if (rc < 0 || (rc = create(f, err)) < 0)
        destroy(f);
    else
        *file = f;
    return rc;
}

static int check_owner(const struct rd_file *f, struct rd_error *err)
{
    if (f->fork_count != rd_relaxed_load(&rd_fork_count))
        return rd_fail(err, -ECHILD, "%s was opened before a fork: only the parent can write it", f->path);
    return 0;
}

int rd_file_open(struct rd_file **file, const char *path, struct rd_error *err)
{
    return open_file(file, path, NULL, err);
}

int rd_file_dump(struct rd_file *f, const struct rd_buffer *given, struct rd_error *err)
{
    if (!f)
        return rd_fail(err, -EINVAL, "the file is not open");
    int rc = check_owner(f, err);
    if (rc < 0)
        return rc;
    struct rd_buffer buffer;
    rc = read_buffer(&buffer, given, err);
    if (rc <= 0)
        return rc;
    rc = prepare(f, &buffer, err);
    return rc < 0 ? rc : append(f, &buffer, err);
}

static int finish(struct rd_file *f, struct rd_error *err)
{
    /* The last part goes through the page cache, so that the file needs no padding to be cut off. */
    uint64_t rest = f->nbytes % BLOCK_BYTES, at = f->nbytes - rest;
    if (fcntl(f->fd, F_SETFL, 0) < 0)
        note_failure(f, -errno);
    if (!f->failure.code) {
        struct rd_write_signals signals;
        rd_write_signals_block(&signals);
        note_failure(f, rd_write_all(f->fd, f->staging + at % (BLOCKS * BLOCK_BYTES), rest, at));
        rd_write_signals_restore(&signals);
    }
    if (fdatasync(f->fd) < 0 || rd_sync_folder(f->folder) < 0)
        note_failure(f, -errno);
    int rc = f->failure.code ? rd_fail_with(err, &f->failure) : 0;
    destroy(f);
    return rc;
}

int rd_file_close(struct rd_file **file, struct rd_error *err)
{
    struct rd_file *f = file ? *file : NULL;
    int rc = f ? check_owner(f, err) : 0;
    if (!f || rc < 0)
        return rc;
    *file = NULL;
    return finish(f, err);
}

int rd_file_write(const char *path, const struct rd_buffer *given, struct rd_error *err)
{
    if (!path)
        return rd_fail_null(err, "path");
    struct rd_buffer buffer;
    int rc = read_buffer(&buffer, given, err);
    if (rc <= 0)
        return rc;
    struct rd_file *f;
    rc = open_file(&f, path, &buffer, err);
    if (rc < 0)
        return rc;
    append(f, &buffer, NULL); /* Its failure sticks. */
    if ((rc = finish(f, err)) < 0)
        unlink(path); /* Half a file would pass for a whole one. */
    return rc;
}

int rd_file_write_text(const char *path, const char *text, struct rd_error *err)
{
    struct rd_file *f;
    if (!text)
        return rd_fail_null(err, "text");
    if (*text)
        return rd_file_write(path, &(struct rd_buffer){sizeof(struct rd_buffer), .data = text, .nbytes = strlen(text)},
                             err);
    int rc = rd_file_open(&f, path, err); /* An empty message has an empty text form. */
    return rc < 0 ? rc : finish(f, err);
}
