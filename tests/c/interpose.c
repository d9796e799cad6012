#include "interpose.h"

#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "device/device.h"
#include "sink/sink.h"

static _Atomic enum fault armed;
static _Atomic int64_t calls_left;
static _Atomic bool lasting;

static bool strikes(enum fault fault, int error)
{
    if (rd_relaxed_load(&armed) != fault)
        return false;
    int64_t left = calls_left--;
    if (left > 0 || (left < 0 && !lasting))
        return false;
    errno = error;
    return true;
}

void fault_arm(enum fault fault, uint64_t number, bool for_good)
{
    json_set_alloc_funcs(malloc, free); /* Ours. */
    calls_left = (int64_t)number;
    lasting = for_good;
    armed = fault;
}

bool fault_disarm(void)
{
    armed = FAULT_NONE;
    return calls_left < 0;
}

/* tests.mk finds the names to wrap by this macro. */
#define WRAP(result, name, ...)        \
    result __real_##name(__VA_ARGS__); \
    result __wrap_##name(__VA_ARGS__); \
    result __wrap_##name(__VA_ARGS__)
#define NO_MEMORY strikes(FAULT_ALLOCATION, ENOMEM)

WRAP(void *, malloc, size_t nbytes)
{
    return NO_MEMORY ? NULL : __real_malloc(nbytes);
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return NO_MEMORY ? NULL : __real_calloc(count, size);
}

WRAP(void *, reallocarray, void *old, size_t count, size_t size)
{
    return NO_MEMORY ? NULL : __real_reallocarray(old, count, size);
}

WRAP(void *, aligned_alloc, size_t alignment, size_t nbytes)
{
    return NO_MEMORY ? NULL : __real_aligned_alloc(alignment, nbytes);
}

WRAP(char *, strdup, const char *text)
{
    return NO_MEMORY ? NULL : __real_strdup(text);
}

WRAP(char *, strndup, const char *text, size_t nbytes)
{
    return NO_MEMORY ? NULL : __real_strndup(text, nbytes);
}

WRAP(void *, mmap, void *address, size_t nbytes, int protection, int flags, int fd, off_t offset)
{
    return NO_MEMORY ? MAP_FAILED : __real_mmap(address, nbytes, protection, flags, fd, offset);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *arg)
{
    return NO_MEMORY ? EAGAIN : __real_pthread_create(thread, attributes, run, arg);
}

static int logged(int rc, struct disk_op op, int fd, const char *name, const char *old_name)
{
    if (rc >= 0 && disk_simulated) {
        snprintf(op.name, sizeof(op.name), "%s", name);
        snprintf(op.old_name, sizeof(op.old_name), "%s", old_name);
        disk_log(op, fd, NULL);
    }
    return rc;
}

WRAP(int, openat, int folder, const char *name, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
    va_end(args);
    int fd = flags & O_CREAT && strikes(FAULT_NAME, ENOSPC) ? -1 : __real_openat(folder, name, flags, mode);
    return flags & O_CREAT ? logged(fd, (struct disk_op){.act = DISK_CREATE}, fd, name, "") : fd;
}

struct file_system file_system;

static bool refuses(int error)
{
    if (error)
        errno = error;
    return error != 0;
}

WRAP(int, fcntl, int fd, int command, ...)
{
    va_list args;
    va_start(args, command);
    void *argument = va_arg(args, void *);
    va_end(args);
    bool is_lock = command == F_OFD_SETLK || command == F_OFD_GETLK;
    if (is_lock && refuses(file_system.lock_error))
        return -1;
    if (!is_lock || !file_system.hides_locks)
        return __real_fcntl(fd, command, argument);
    if (command == F_OFD_GETLK)
        ((struct flock *)argument)->l_type = F_UNLCK;
    return 0;
}

_Atomic bool stat_stalls;

WRAP(int, stat, const char *path, struct stat *status)
{
    while (stat_stalls)
        rd_sleep_ns(RD_MS);
    return __real_stat(path, status);
}

WRAP(int, renameat, int from_folder, const char *from, int to_folder, const char *to)
{
    if (refuses(file_system.rename_error))
        return -1;
    return logged(strikes(FAULT_NAME, EIO) ? -1 : __real_renameat(from_folder, from, to_folder, to),
                  (struct disk_op){.act = DISK_RENAME}, -1, to, from);
}

WRAP(int, unlinkat, int folder, const char *name, int flags)
{
    return logged(strikes(FAULT_NAME, EIO) ? -1 : __real_unlinkat(folder, name, flags),
                  (struct disk_op){.act = DISK_UNLINK}, -1, "", name);
}

WRAP(int, fallocate, int fd, int mode, off_t offset, off_t nbytes)
{
    if (file_system.quota_bytes && (uint64_t)(offset + nbytes) > file_system.quota_bytes && refuses(EDQUOT))
        return -1;
    return logged(strikes(FAULT_NAME, ENOSPC) ? -1 : __real_fallocate(fd, mode, offset, nbytes),
                  (struct disk_op){.act = DISK_RESERVE, .offset = (uint64_t)(offset + nbytes)}, fd, "", "");
}

WRAP(int, ftruncate, int fd, off_t nbytes)
{
    return logged(strikes(FAULT_NAME, EIO) ? -1 : __real_ftruncate(fd, nbytes),
                  (struct disk_op){.act = DISK_TRUNCATE, .offset = (uint64_t)nbytes}, fd, "", "");
}

/* It writes only the first part, as a short write may. One that fails has written half of that. */
WRAP(ssize_t, pwritev, int fd, const struct iovec *parts, int part_count, off_t offset)
{
    const void *data = parts[0].iov_base;
    size_t nbytes = parts[0].iov_len;
    if (file_system.failing_writes > 0 && file_system.failing_writes-- > 0 && refuses(file_system.write_error))
        return -1;
    bool fails = strikes(FAULT_WRITE, EIO);
    ssize_t moved = pwrite(fd, data, fails ? nbytes / 2 : nbytes, offset);
    if (moved > 0 && disk_simulated)
        disk_log((struct disk_op){.act = DISK_WRITE, .offset = (uint64_t)offset, .nbytes = (uint64_t)moved}, fd, data);
    if (fails)
        errno = EIO;
    return fails ? -1 : moved;
}

/* While faults are being tried, durability is not, so a sync need not take its time. */
static int synced(int (*real)(int), int fd)
{
    if (!disk_simulated)
        return strikes(FAULT_SYNC, EIO) ? -1 : rd_relaxed_load(&armed) ? 0 : real(fd);
    size_t position = disk_position();
    sched_yield();
    return logged(0, (struct disk_op){.act = DISK_SYNC, .offset = position}, fd, "", "");
}

WRAP(int, fsync, int fd)
{
    return refuses(file_system.folder_sync_error) ? -1 : synced(__real_fsync, fd);
}

WRAP(int, fdatasync, int fd)
{
    return synced(__real_fdatasync, fd);
}

/* In io_uring's place: a sink whose writes wait a while, and are then done by pwrite in any order. */
static int wake_fd;

static void hold_write(struct rd_sink *sink, struct rd_io *io)
{
    rd_sink_finish(sink, io, 0);
    eventfd_write(wake_fd, 1);
}

static struct rd_io *finish_write(struct rd_sink *sink, bool wait)
{
    static uint64_t random;
    int chosen = (int)(next_random(&random) % RD_IO_DEPTH);
    eventfd_write(wake_fd, 1);
    if (chosen >= sink->finished_count)
        return NULL;
    struct rd_io *io = sink->finished[chosen];
    sink->finished[chosen] = sink->finished[--sink->finished_count];
    io->result = refuses(file_system.uring_error) ? -errno : rd_io_transfer_now(io);
    return io;
}

static void close_nothing(struct rd_sink *sink)
{
}

WRAP(int, rd_uring_open, struct rd_sink *sink, int event_fd)
{
    static const struct rd_sink_ops ops = {hold_write, finish_write, close_nothing};
    bool stands_in = disk_simulated || rd_relaxed_load(&armed) == FAULT_WRITE || file_system.uring_error;
    if (event_fd < 0 || !stands_in)
        return __real_rd_uring_open(sink, event_fd);
    wake_fd = event_fd;
    sink->ops = &ops;
    rd_relaxed_store(&sink->path, 0);
    return 0;
}

/* And in OpenCL's: the same, with calls that fail. */
static struct rd_device_ops faulty;
#define UNLESS_FAULT(call) \
    (strikes(FAULT_COPY, EIO) ? rd_fail(error, -EIO, "the copy was made to fail") : rd_opencl_ops.call)

/* A copy whose fence was never recorded may land at any time, until it is waited for. Here it does at the worst. */
static struct span {
    void *to;
    uint64_t nbytes;
} last_fetch, unfenced;

WRAP(void, rd_sink_submit, struct rd_sink *sink, struct rd_io *io)
{
    if (unfenced.to)
        memset(unfenced.to, 0xee, unfenced.nbytes);
    __real_rd_sink_submit(sink, io);
}

static void faulty_settle(struct rd_device *device)
{
    rd_opencl_ops.settle(device);
    unfenced.to = NULL;
}

static int faulty_open(struct rd_device **out, const struct rd_device_setup *setup, struct rd_error *error)
{
    int rc = UNLESS_FAULT(open(out, setup, error));
    if (rc == 0)
        (*out)->ops = &faulty;
    return rc;
}

static int faulty_capture(struct rd_device *device, const struct rd_capture *capture, struct rd_error *error)
{
    return UNLESS_FAULT(capture(device, capture, error));
}

static int faulty_record(struct rd_device *device, void **fence, void *stream, struct rd_error *error)
{
    int rc = UNLESS_FAULT(record(device, fence, stream, error));
    if (rc < 0 && stream == device->copy_stream)
        unfenced = last_fetch;
    return rc;
}

static int faulty_query(struct rd_device *device, void *fence, struct rd_error *error)
{
    int fired = rd_opencl_ops.query(device, fence, error);
    return fired > 0 ? UNLESS_FAULT(query(device, fence, error)) : fired;
}

static int faulty_fetch(struct rd_device *device, void *to, const void *base, uint64_t offset, uint64_t nbytes,
                        struct rd_error *error)
{
    last_fetch = (struct span){to, nbytes};
    return UNLESS_FAULT(fetch(device, to, base, offset, nbytes, error));
}

WRAP(int, rd_device_identify, const struct rd_place *place, const struct rd_device_ops **ops, struct rd_device_id *id,
     struct rd_error *error)
{
    int rc = __real_rd_device_identify(place, ops, id, error);
    if (rc < 0 || rd_relaxed_load(&armed) != FAULT_COPY)
        return rc;
    if (!faulty.open) {
        faulty = rd_opencl_ops;
        faulty.open = faulty_open;
        faulty.capture = faulty_capture;
        faulty.record = faulty_record;
        faulty.query = faulty_query;
        faulty.fetch = faulty_fetch;
        faulty.settle = faulty_settle;
    }
    *ops = &faulty;
    return rc;
}
