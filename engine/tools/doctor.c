/* rd_doctor: try each part of the fast path in a folder, and a real run, and say what to do about each lack. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/json.h"
#include "device/device.h"
#include "sink/sink.h"
#include "tools/trial.h"

#define BLOCK_BYTES (4 * RD_MIB)
#define STAGING_BYTES (48 * RD_MIB) /* The default staging_size. */
#define MOST_BYTES (2 * RD_GIB)

static void add(json_t *checks, const char *name, bool ok, json_t *finding, const char *advice)
{
    json_array_append_new(
        checks, json_pack("{ss sb so ss*}", "name", name, "ok", ok, "finding", finding, "advice", ok ? NULL : advice));
}

static json_t *verdict(int refusal)
{
    return refusal ? json_sprintf("refused: %s", strerror(-refusal)) : json_string("works");
}

/* Bytes a second, with the sync. */
static int measure(struct rd_sink *sink, int fd, unsigned char *staging, uint64_t limit, double *speed)
{
    struct rd_io ios[RD_IO_DEPTH], *io = NULL;
    int rc = rd_sink_reserve(sink, fd, 0, limit);
    uint64_t start = rd_now_ns(), offset = 0;
    for (int used = 0; rc == 0 && offset < limit && rd_now_ns() - start < RD_SECOND; offset += BLOCK_BYTES) {
        io = used < RD_IO_DEPTH ? &ios[used++] : rd_sink_reap(sink, true);
        if (offset >= RD_IO_DEPTH * BLOCK_BYTES && (rc = io->result) < 0)
            break;
        *io = (struct rd_io){fd, staging + (size_t)(io - ios) * BLOCK_BYTES, BLOCK_BYTES, offset};
        rd_sink_submit(sink, io);
    }
    while ((io = rd_sink_reap(sink, true)))
        rc = rd_min(rc, io->result);
    if (rc == 0 && fdatasync(fd) < 0)
        rc = -errno;
    *speed = (double)offset * 1e9 / (double)(rd_now_ns() - start);
    return rc;
}

static void check_path(json_t *checks, const struct rd_sink *sink)
{
    struct rlimit limit = {};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    bool registered = rd_relaxed_load(&sink->path) & RD_IO_REGISTERED;
    add(checks, "io_uring", !sink->uring_refusal, verdict(sink->uring_refusal),
        "Writes fall back to pwrite, one at a time. Allow the io_uring calls in the container's seccomp profile, and "
        "see that the sysctl kernel.io_uring_disabled is 0.");
    add(checks, "O_DIRECT", !sink->direct_refusal, verdict(sink->direct_refusal),
        "Writes fall back to the page cache, which costs a copy and memory. Dump to a local ext4 or XFS disk.");
    add(checks, "memlock", !sink->register_refusal,
        registered            ? json_string("buffers are registered")
        : sink->uring_refusal ? json_string("not needed without io_uring")
                              : json_sprintf("the limit of %llu KiB is too low to register 48 MiB",
                                             (unsigned long long)limit.rlim_cur / 1024),
        "Writes use unregistered buffers, which costs a little CPU. Raise `ulimit -l` (Docker: --ulimit memlock=-1), "
        "or lower staging_size.");
}

static void check_devices(json_t *checks)
{
    for (uint32_t type = 0; type < RD_DEVICE_END; type++) {
        char text[256];
        struct rd_error problem;
        const struct rd_device_ops *ops = rd_device_ops(type);
        bool ok = ops->describe(text, sizeof(text), &problem) == 0;
        add(checks, ops->name, ok, json_string(ok ? text : problem.message), ops->advice);
    }
}

static void check_run(json_t *checks, const char *folder)
{
    struct rd_error problem;
    json_t *warnings = json_array();
    bool ok = rd_trial_run(folder, warnings, &problem) == 0;
    add(checks, "run", ok, json_string(ok ? "a small run was written, sealed and verified" : problem.message),
        "A run needs room, writes at any offset, truncation and renaming. Object stores lack some of these: dump to a "
        "local disk, and copy the run when it is closed.");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        add(checks, "warning", false, json_incref(json_array_get(warnings, i)),
            "A dumper gives this warning too, and goes on. docs/filesystems.md says what each file system needs.");
    json_decref(warnings);
}

static int examine(const char *folder, int fd, unsigned char *staging, json_t **report)
{
    struct statvfs disk;
    struct rd_sink sink;
    if (fstatvfs(fd, &disk) < 0 || getrandom(staging, 256, 0) < 0)
        return -errno;
    for (uint64_t *word = (uint64_t *)staging; word < (uint64_t *)(staging + STAGING_BYTES) - 32; word++)
        word[32] = word[0] * 6364136223846793005u + 1; /* Zeros would flatter a disk that compresses. */
    uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
    uint64_t limit = rd_min(MOST_BYTES, disk.f_blocks ? free_bytes / 2 : 256 * RD_MIB) / BLOCK_BYTES * BLOCK_BYTES;
    double speed = 0;
    rd_sink_open(&sink, RD_IO_ALL, staging, STAGING_BYTES, -1);
    rd_sink_register(&sink);
    rd_sink_adopt(&sink, fd);
    int rc = limit ? measure(&sink, fd, staging, limit, &speed) : -ENOSPC;
    json_t *checks = json_array();
    check_path(checks, &sink);
    add(checks, "disk", rc == 0 && speed >= 500e6,
        rc < 0 ? verdict(rc)
               : json_sprintf("writes %d MB/s; %" PRIu64 " GB free", (int)(speed / 1e6), free_bytes / 1000000000),
        "A dump can sustain no more than this. Select fewer tensors or steps, store only statistics, or use a local "
        "NVMe disk with room.");
    if (ftruncate(fd, 0) < 0) /* The trial run may need the space. */
        add(checks, "truncate", false, verdict(-errno), "Segments cannot be sealed here. Dump to a local disk.");
    check_run(checks, folder);
    check_devices(checks);
    *report =
        json_pack("{ss sI sI so}", "io_path", rd_sink_path_name(rd_relaxed_load(&sink.path)), "write_bytes_per_second",
                  (json_int_t)(rc < 0 ? 0 : speed), "free_bytes", (json_int_t)free_bytes, "checks", checks);
    rd_sink_close(&sink);
    return 0;
}

int rd_doctor(const char *folder, char **json, struct rd_error *err)
{
    if (!folder || !json)
        return rd_fail_null(err, folder ? "json" : "folder");
    *json = NULL;
    char *path;
    if (asprintf(&path, "%s/.ringdump-doctor-XXXXXX", folder) < 0)
        return rd_fail_memory(err);
    rd_placeholders_place();
    int fd = *folder ? mkostemp(path, O_CLOEXEC) : -1;
    rd_placeholders_remove();
    int rc = fd >= 0 ? 0 : rd_fail_os(err, *folder ? -errno : -ENOENT, "create a file in %s", folder);
    if (fd >= 0)
        unlink(path);
    free(path);
    if (rc < 0)
        return rc;
    json_t *report = NULL;
    unsigned char *staging = rd_pool_map(STAGING_BYTES, true);
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    rc = staging ? examine(folder, fd, staging, &report) : -ENOMEM;
    rd_write_signals_restore(&signals);
    rd_pool_unmap(staging, STAGING_BYTES);
    close(fd);
    return rc < 0 ? rd_fail_os(err, rc, "examine %s", folder) : rd_json_finish(report, json, err);
}
