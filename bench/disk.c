/* Sustained speed to the disk, beside fio and beside GraphEngine's way. Each timing ends after the last sync. */
#include <fcntl.h>
#include <jansson.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

#define SOURCE_BYTES (256 * RD_MIB) /* Far more than the cache. */
#define TAPS 128

struct source {
    struct gear gear;
    const float *host;
    void *memory;
};

static double run_fio(const struct bench *b, const struct source *source, uint64_t huge_pages)
{
    char report[4200];
    snprintf(report, sizeof(report), "%s", scratch_path(b, "fio.json"));
    const char *path = scratch_path(b, "data");
    const char *argv[] = {"fio",
                          "--name=peer",
                          fmt("--filename=%s", path),
                          fmt("--size=%" PRIu64, b->run_bytes),
                          "--rw=write",
                          "--bs=4M",
                          "--iodepth=8",
                          "--ioengine=io_uring",
                          "--direct=1",
                          "--fixedbufs",
                          "--end_fsync=1",
                          "--output-format=json",
                          fmt("--output=%s", report),
                          NULL};
    char *environment[] = {huge_pages ? "GLIBC_TUNABLES=glibc.malloc.hugetlb=1" : NULL, NULL};
    pid_t child;
    int status;
    if (posix_spawnp(&child, "fio", NULL, NULL, (char **)argv, environment) || waitpid(child, &status, 0) < 0 || status)
        die("fio did not run: `make deps` installs it, and it needs io_uring and 32 MiB of memlock");
    json_t *result = json_load_file(report, 0, NULL);
    json_t *job = json_array_get(json_object_get(result, "jobs"), 0);
    double speed = json_number_value(json_object_get(json_object_get(job, "write"), "bw_bytes"));
    json_decref(result);
    return speed;
}

static double dump_to(const struct bench *b, const struct source *source, uint64_t nbytes, const char *io)
{
    struct rd_dumper *d = open_dumper(scratch_path(b, "data"), NULL, (const char *[]){"io", io, NULL});
    struct rd_tap *taps[TAPS];
    for (int i = 0; i < TAPS; i++)
        taps[i] = named_tap(d, fmt("model.layers.%d.mlp", i));
    struct rd_tensor t = gear_tensor(&source->gear, source->memory, RD_F32, (int64_t[]){(int64_t)nbytes / 256, 64}, 2);
    must(rd_dump(taps[0], &t, &bench_error)); /* The arena is made at first use. */
    must(rd_flush(d, -1, &bench_error));
    uint64_t count = rd_min(b->run_bytes / nbytes, 2000000);
    double start = seconds();
    for (uint64_t i = 0; i < count; i++) {
        if (i % TAPS == 0)
            must(rd_step(d, (int64_t)(i / TAPS), &bench_error));
        t.offset_bytes = i * nbytes % SOURCE_BYTES;
        must(rd_dump(taps[i % TAPS], &t, &bench_error));
    }
    must(rd_close(d, -1, &bench_error));
    return (double)(count * nbytes) / (seconds() - start);
}

static double run_ringdump(const struct bench *b, const struct source *source, uint64_t nbytes)
{
    return dump_to(b, source, nbytes, "auto");
}

static double run_null_sink(const struct bench *b, const struct source *source, uint64_t nbytes)
{
    return dump_to(b, source, nbytes, "null");
}

/* Allocate, copy, open, write and close for each tensor; one sync at the end. */
static double run_file_each(const struct bench *b, const struct source *source, uint64_t nbytes)
{
    const char *path = scratch_path(b, "data");
    int folder = mkdir(path, 0700) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY);
    uint64_t count = b->run_bytes / nbytes / 32;
    double start = seconds();
    for (uint64_t i = 0; i < count; i++) {
        void *copy = malloc(nbytes);
        int fd = openat(folder, fmt("%" PRIu64, i), O_WRONLY | O_CREAT, 0600);
        if (!copy || fd < 0 ||
            rd_write_all(fd, memcpy(copy, (const char *)source->host + i * nbytes % SOURCE_BYTES, nbytes), nbytes, 0) <
                0)
            die("write under %s: %s", path, strerror(errno));
        close(fd);
        free(copy);
    }
    syncfs(folder);
    close(folder);
    return (double)(count * nbytes) / (seconds() - start);
}

void bench_disk(const struct bench *b)
{
    enum { FIO, FIO_HUGE, FILE_EACH, NULL_SINK, SMALL, SIZES = SMALL };
    static const struct {
        double (*run)(const struct bench *b, const struct source *source, uint64_t argument);
        uint64_t argument;
    } runs[] = {
        {run_fio, false},
        {run_fio, true},
        {run_file_each, 4 * RD_KIB},
        {run_null_sink, RD_MIB},
        {run_ringdump, 4 * RD_KIB},
        {run_ringdump, 256 * RD_KIB},
        {run_ringdump, RD_MIB},
        {run_ringdump, 16 * RD_MIB},
    };
    struct source source = {.host = random_floats(SOURCE_BYTES)};
    open_device(&source.gear, b->device);
    source.memory = b->device > RD_DEVICE_HOST ? gear_alloc(&source.gear, SOURCE_BYTES) : (void *)source.host;
    if (b->device > RD_DEVICE_HOST)
        gear_upload(&source.gear, source.memory, 0, source.host, SOURCE_BYTES);
    double speeds[rd_countof(runs)][MAX_ROUNDS];
    size_t rounds = (size_t)b->rounds;
    for (size_t round = 0; round <= rounds; round++) { /* The first warms both sides, and is overwritten. */
        for (size_t turn = 0; turn < rd_countof(runs); turn++) {
            size_t i = (round + (round % 2 ? turn : rd_countof(runs) - 1 - turn)) % rd_countof(runs);
            scratch_path(b, "data");
            sync();
            speeds[i][round % rounds] = runs[i].run(b, &source, runs[i].argument);
        }
    }
    for (size_t i = SIZES; i < rd_countof(runs); i++) {
        const char *names[] = {"fio", "fio on huge pages", "a file each"};
        const double targets[] = {i == SMALL ? 0.8 : 0.95, 0, 10};
        for (size_t peer = FIO; peer <= (i == SMALL ? FILE_EACH : FIO_HUGE); peer++) {
            double ratio = median_ratio(speeds[i], speeds[peer], rounds);
            print_result(fmt("sustained, %" PRIu64 " KiB tensors", runs[i].argument / RD_KIB),
                         fmt("%.2f GB/s", median(speeds[i], rounds) / 1e9),
                         fmt("%.2f GB/s %s", median(speeds[peer], rounds) / 1e9, names[peer]), fmt("%.2f", ratio),
                         targets[peer] ? fmt("at least %g", targets[peer]) : "", ratio >= targets[peer]);
        }
    }
    print_result("null sink, 1024 KiB tensors", fmt("%.2f GB/s", median(speeds[NULL_SINK], rounds) / 1e9), "", "", "",
                 true);
    scratch_path(b, "data");
    rd_pool_unmap((void *)source.host, SOURCE_BYTES);
}
