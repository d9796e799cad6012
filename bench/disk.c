/* Sustained speed to the disk, beside fio and beside GraphEngine's way. Each timing of ringdump is from a fresh start:
 * it begins before the dumper opens, and ends after the last sync.
 *
 * fio only submits its buffers, and ringdump also copies, hashes and measures every byte. Most of the gap is the first
 * touch of the arena's pages, which a virtual machine may have taken back in the pause before a timing. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench.h"

#define SOURCE_BYTES (256 * RD_MIB) /* Far more than the cache. */
#define TAPS 128
/* A virtual machine may take freed pages back after a while, and is then slow to give them again. */
#define COLD_PAUSE_NS (3 * RD_SECOND)

struct source {
    struct gear gear;
    const float *host;
    void *memory;
    char *target;
    struct fio best;
};

static double run_peer(const struct bench *b, const struct source *source, uint64_t unused)
{
    rd_sleep_ns(COLD_PAUSE_NS);
    return run_fio(b, scratch_path(b, "data"), source->best);
}

/* Neither end is in the cache. */
static double run_memcpy(const struct bench *b, const struct source *source, uint64_t nbytes)
{
    double start = seconds();
    for (uint64_t at = 0; at < b->run_bytes; at += nbytes)
        memcpy(source->target + at % SOURCE_BYTES, (const char *)source->host + at % SOURCE_BYTES, nbytes);
    return (double)b->run_bytes / (seconds() - start);
}

static double index_bytes_each; /* In the last run of the smallest records. */

static double dump_to(const struct bench *b, const struct source *source, uint64_t nbytes, const char *io)
{
    const char *path = scratch_path(b, "data");
    rd_sleep_ns(COLD_PAUSE_NS);
    double start = seconds();
    struct rd_dumper *d = open_dumper(path, NULL, (const char *[]){"io", io, NULL});
    struct rd_tap *taps[TAPS];
    for (int i = 0; i < TAPS; i++)
        taps[i] = named_tap(d, fmt("model.layers.%d.mlp", i));
    struct rd_tensor t = gear_tensor(&source->gear, source->memory, RD_F32, (int64_t[]){(int64_t)nbytes / 256, 64}, 2);
    uint64_t count = rd_min(b->run_bytes / nbytes, 4000000);
    for (uint64_t i = 0; i < count; i++) {
        if (i % TAPS == 0)
            must(rd_step(d, (int64_t)(i / TAPS), &bench_error));
        t.offset_bytes = i * nbytes % SOURCE_BYTES;
        must(rd_dump(taps[i % TAPS], &t, &bench_error));
    }
    must(rd_close(d, -1, &bench_error));
    double speed = (double)(count * nbytes) / (seconds() - start);
    if (nbytes == 256 && strcmp(io, "null") != 0)
        index_bytes_each = (double)size_of_files(path, ".index") / (double)count;
    return speed;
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
        if (!copy || fd < 0)
            die("write under %s: %s", path, strerror(errno));
        memcpy(copy, (const char *)source->host + i * nbytes % SOURCE_BYTES, nbytes);
        if (rd_write_all(fd, copy, nbytes, 0) < 0)
            die("write under %s: %s", path, strerror(errno));
        close(fd);
        free(copy);
    }
    syncfs(folder);
    close(folder);
    return (double)(count * nbytes) / (seconds() - start);
}

enum run { FIO_BEST, FILE_EACH, MEMCPY, NULL_M1, NULL_K4, NULL_B256, B256, K4, K256, M1, M16, RUN_END };

static const struct {
    double (*run)(const struct bench *b, const struct source *source, uint64_t argument);
    uint64_t argument;
    const char *name;
} runs[RUN_END] = {
    [FIO_BEST] = {.run = run_peer, .name = "fio at its best"},
    [FILE_EACH] = {.run = run_file_each, .argument = 4 * RD_KIB, .name = "a file each"},
    [MEMCPY] = {.run = run_memcpy, .argument = RD_MIB, .name = "memcpy"},
    [NULL_K4] = {.run = run_null_sink, .argument = 4 * RD_KIB, .name = "null sink, 4 KiB tensors"},
    [NULL_M1] = {.run = run_null_sink, .argument = RD_MIB, .name = "null sink, 1 MiB tensors"},
    [NULL_B256] = {.run = run_null_sink, .argument = 256, .name = "null sink, 256-byte tensors"},
    [B256] = {.run = run_ringdump, .argument = 256, .name = "sustained, 256-byte tensors"},
    [K4] = {.run = run_ringdump, .argument = 4 * RD_KIB, .name = "sustained, 4 KiB tensors"},
    [K256] = {.run = run_ringdump, .argument = 256 * RD_KIB, .name = "sustained, 256 KiB tensors"},
    [M1] = {.run = run_ringdump, .argument = RD_MIB, .name = "sustained, 1 MiB tensors"},
    [M16] = {.run = run_ringdump, .argument = 16 * RD_MIB, .name = "sustained, 16 MiB tensors"},
};

static void print_speeds(double speeds[RUN_END][MAX_ROUNDS], size_t rounds, unsigned chosen)
{
    static const struct {
        enum run ours, peer;
        double target;
    } pairs[] = {
        {.ours = K4, .peer = FIO_BEST, .target = 0.8},    {.ours = K4, .peer = FILE_EACH, .target = 10},
        {.ours = K256, .peer = FIO_BEST, .target = 0.9},  {.ours = M1, .peer = FIO_BEST, .target = 0.9},
        {.ours = M16, .peer = FIO_BEST, .target = 0.9},   {.ours = NULL_K4, .peer = MEMCPY, .target = 0.5},
        {.ours = NULL_M1, .peer = MEMCPY, .target = 0.8},
    };
    for (size_t i = 0; i < rd_countof(pairs); i++) {
        if (!(chosen >> pairs[i].ours & chosen >> pairs[i].peer & 1))
            continue;
        const double *ours = speeds[pairs[i].ours], *peer = speeds[pairs[i].peer];
        double ratio = median_ratio(ours, peer, rounds);
        print_result(runs[pairs[i].ours].name, fmt("%.2f GB/s", median(ours, rounds) / 1e9),
                     fmt("%.2f GB/s %s", median(peer, rounds) / 1e9, runs[pairs[i].peer].name), fmt("%.2f", ratio),
                     fmt("at least %g", pairs[i].target), ratio >= pairs[i].target);
    }
    for (enum run run = NULL_B256; run <= B256 && chosen >> run & 1; run++) {
        double millions = median(speeds[run], rounds) / 256 / 1e6;
        print_result(runs[run].name, fmt("%.2f M/s", millions), "", "", "at least 2", millions >= 2);
    }
    if (chosen >> B256 & 1)
        print_result("index for each of those", fmt("%.1f bytes", index_bytes_each), "", "", "under 100",
                     index_bytes_each < 100);
}

/* `chosen` has a bit for each run. */
static void measure(const struct bench *b, unsigned chosen)
{
    struct source source = {.host = random_floats(SOURCE_BYTES), .target = rd_pool_map(SOURCE_BYTES, true)};
    if (chosen >> FIO_BEST & 1)
        source.best = best_fio(b);
    open_device(&source.gear, b->device);
    source.memory = (void *)source.host;
    if (b->device > RD_DEVICE_HOST) {
        source.memory = gear_alloc(&source.gear, SOURCE_BYTES);
        gear_upload(&source.gear, source.memory, 0, source.host, SOURCE_BYTES);
    }
    double speeds[RUN_END][MAX_ROUNDS];
    size_t rounds = (size_t)b->rounds;
    for (size_t round = 0; round <= rounds; round++) { /* The first warms both sides, and is overwritten. */
        for (size_t turn = 0; turn < RUN_END; turn++) {
            size_t i = (round + (round % 2 ? turn : RUN_END - 1 - turn)) % RUN_END;
            if (!(chosen >> i & 1))
                continue;
            scratch_path(b, "data");
            sync();
            speeds[i][round % rounds] = runs[i].run(b, &source, runs[i].argument);
        }
    }
    print_speeds(speeds, rounds, chosen);
    if (chosen >> FIO_BEST & 1)
        printf("(fio was at its best with %" PRIu64 " MiB x %d, on huge pages)\n", source.best.block_bytes / RD_MIB,
               source.best.depth);
    scratch_path(b, "data");
    rd_pool_unmap((void *)source.host, SOURCE_BYTES);
    rd_pool_unmap(source.target, SOURCE_BYTES);
}

void bench_disk(const struct bench *b)
{
    measure(b, ~0U);
}

void bench_null_sink(const struct bench *b)
{
    measure(b, 1U << MEMCPY | 1U << NULL_M1 | 1U << NULL_K4 | 1U << NULL_B256);
}

void bench_sustained(const struct bench *b)
{
    measure(b, 1U << FIO_BEST | 1U << K4 | 1U << M1);
}
