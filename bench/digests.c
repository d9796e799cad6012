/* What digests cost the host: with a device that does them, and with helper threads. The sink discards all writes. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench.h"

#define SOURCE_BYTES (256 * RD_MIB) /* Far more than the cache. */
#define TENSOR_BYTES RD_MIB

struct source {
    struct gear gear;
    void *memory;
};

static double read_thread_file(int threads, const char *thread, const char *name, char *text, size_t size)
{
    int fd = openat(threads, fmt("%s/%s", thread, name), O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    text[rd_max(length, 0)] = '\0';
    close(fd);
    return strtod(text, NULL);
}

/* The CPU time of the threads whose names begin with "ringdump-", other than this program's main thread. */
static double our_cpu_seconds(void)
{
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        die("list the threads: %s", strerror(errno));
    double ns = 0;
    for (struct dirent *thread; (thread = readdir(threads));) {
        char text[128];
        read_thread_file(dirfd(threads), thread->d_name, "comm", text, sizeof(text));
        if (!strncmp(text, "ringdump-", strlen("ringdump-")) && strcmp(text, "ringdump-bench\n") != 0)
            ns += read_thread_file(dirfd(threads), thread->d_name, "schedstat", text, sizeof(text));
    }
    closedir(threads);
    return ns / 1e9;
}

static void keep_nothing(void *arg)
{
}

struct cost {
    double seconds, cpu_seconds;
};

static struct cost dump_all(const struct bench *b, const struct source *source, const char *option, const char *value,
                            bool borrows)
{
    struct rd_dumper *d =
        open_dumper(scratch_path(b, "data"), NULL, (const char *[]){"io", "null", option, value, NULL});
    struct rd_tap *tap = named_tap(d, "x");
    struct rd_tensor t = gear_tensor(&source->gear, source->memory, RD_F32, &(int64_t){TENSOR_BYTES / 4}, 1);
    must(rd_dump(tap, &t, &bench_error)); /* The first dump opens the device, so it is not timed. */
    must(rd_flush(d, -1, &bench_error));
    struct cost start = {.seconds = seconds(), .cpu_seconds = our_cpu_seconds()};
    for (uint64_t at = 0; at < b->run_bytes; at += TENSOR_BYTES) {
        t.offset_bytes = at % SOURCE_BYTES;
        must(borrows ? rd_dump_borrowed(tap, &t, keep_nothing, NULL, &bench_error) : rd_dump(tap, &t, &bench_error));
    }
    must(rd_flush(d, -1, &bench_error));
    struct cost cost = {.seconds = seconds() - start.seconds, .cpu_seconds = our_cpu_seconds() - start.cpu_seconds};
    must(rd_close(d, -1, &bench_error));
    return cost;
}

static void compare_threads(const struct bench *b, const struct source *host)
{
    size_t rounds = (size_t)b->rounds;
    double speeds[2][MAX_ROUNDS];
    for (size_t run = 0; run < 2 * rounds; run++) {
        bool peer = (run + run / 2) % 2;
        speeds[peer][run / 2] =
            (double)b->run_bytes / dump_all(b, host, "digest_threads", peer ? "1" : "2", true).seconds;
    }
    double ratio = median_ratio(speeds[0], speeds[1], rounds);
    print_result("two threads digesting, borrowed", fmt("%.2f GB/s", median(speeds[0], rounds) / 1e9),
                 fmt("%.2f GB/s one thread", median(speeds[1], rounds) / 1e9), fmt("%.2f", ratio), "at least 1.6",
                 ratio >= 1.6);
}

static void compare_cpu_time(const struct bench *b, const struct source *host, const struct source *device)
{
    size_t rounds = (size_t)b->rounds;
    double times[2][MAX_ROUNDS];
    for (size_t run = 0; run < 2 * rounds; run++) {
        bool peer = (run + run / 2) % 2;
        struct cost cost = dump_all(b, peer ? host : device, "digest", "device", false);
        times[peer][run / 2] = 1e3 * cost.cpu_seconds * RD_GIB / (double)b->run_bytes;
    }
    double ratio = median_ratio(times[0], times[1], rounds);
    print_result("our CPU time for device payload", fmt("%.1f ms/GiB", median(times[0], rounds)),
                 fmt("%.1f ms/GiB host payload", median(times[1], rounds)), fmt("%.3f", ratio), "at most 0.1",
                 ratio <= 0.1);
}

void bench_digests(const struct bench *b)
{
    struct source host = {.memory = random_floats(SOURCE_BYTES)};
    open_device(&host.gear, RD_DEVICE_HOST);
    compare_threads(b, &host);
    bench_histograms(b);

    struct source device;
    if (gear_open(&device.gear, b->device > RD_DEVICE_HOST ? (uint32_t)b->device : RD_DEVICE_OPENCL, &bench_error)) {
        device.memory = gear_alloc(&device.gear, SOURCE_BYTES);
        gear_upload(&device.gear, device.memory, 0, host.memory, SOURCE_BYTES);
        compare_cpu_time(b, &host, &device);
        gear_free(&device.gear, device.memory);
        gear_close(&device.gear);
    } else {
        printf("SKIP our CPU time for device payload: %s\n", bench_error.message);
    }
    rd_pool_unmap(host.memory, SOURCE_BYTES);
}
