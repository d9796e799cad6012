/* What a dumper costs its host: the time of a snapshot call, allocations, memory, and CPU while idle. */
#include <jemalloc/jemalloc.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

#define POOL_BYTES (256 * RD_MIB)
#define BURST_BYTES (32 * RD_MIB) /* Like a training step's: the writer catches up between two. */

static uint64_t allocated_by_this_thread(void)
{
    uint64_t nbytes;
    if (mallctl("thread.allocated", &nbytes, &(size_t){sizeof(nbytes)}, NULL, 0))
        die("this jemalloc keeps no statistics");
    return nbytes;
}

/* Nanoseconds for each tensor of a burst: dumped, or without a tap, copied. Both ends are out of the cache. */
static double burst(struct rd_tap *tap, const char *source, char *target, uint64_t nbytes)
{
    static uint64_t at;
    struct rd_tensor t = {
        .size = sizeof(t), .data = source, .shape = (int64_t[]){(int64_t)nbytes / 4}, .ndim = 1, .dtype = RD_F32};
    uint64_t count = rd_min(BURST_BYTES / nbytes, 8192), start = rd_now_ns();
    at = rd_round_up(at, nbytes);
    for (uint64_t i = 0; i < count; i++, at += nbytes) {
        t.offset_bytes = at % POOL_BYTES;
        if (tap)
            must(rd_dump(tap, &t, &bench_error));
        else
            memcpy(target + t.offset_bytes, source + t.offset_bytes, nbytes);
    }
    return (double)(rd_now_ns() - start) / (double)count;
}

void bench_snapshot(const struct bench *b)
{
    char *source = (char *)random_floats(POOL_BYTES), *target = rd_pool_map(POOL_BYTES, true);
    struct rd_dumper *d = open_dumper(scratch_path(b, "data"), NULL, NULL);
    struct rd_tap *tap = named_tap(d, "model.layers.0.mlp");
    burst(tap, source, target, RD_MIB);
    uint64_t allocated = 0;
    size_t rounds = (size_t)b->rounds;
    for (uint64_t nbytes = 256; nbytes <= 16 * RD_MIB; nbytes *= 16) {
        double times[2][MAX_ROUNDS] = {}, allowed[MAX_ROUNDS];
        for (size_t run = 0; run < 2 * rounds; run++) {
            bool peer = (run + run / 2) % 2;
            must(rd_flush(d, -1, &bench_error));
            uint64_t before = allocated_by_this_thread();
            times[peer][run / 2] = burst(peer ? NULL : tap, source, target, nbytes);
            allocated += allocated_by_this_thread() - before;
        }
        for (size_t i = 0; i < rounds; i++)
            allowed[i] = times[1][i] * 1.1 + 200;
        print_result(fmt("snapshot call, %" PRIu64 " bytes", nbytes), fmt("%.0f ns", median(times[0], rounds)),
                     fmt("%.0f ns cold memcpy", median(times[1], rounds)),
                     fmt("%.2f", median_ratio(times[0], times[1], rounds)), "at most +10% +200 ns",
                     median_ratio(times[0], allowed, rounds) <= 1);
    }
    print_result("allocated by those calls", fmt("%" PRIu64 " bytes", allocated), "", "", "none", !allocated);
    must(rd_close(d, -1, &bench_error));
    rd_pool_unmap(source, POOL_BYTES);
    rd_pool_unmap(target, POOL_BYTES);
}

/* The steps come at 1 GB/s, so that the disk keeps up. */
void bench_memory(const struct bench *b)
{
    const float *source = random_floats(RD_MIB);
    double before = status_mib("VmRSS:"), extra[2] = {};
    struct rd_dumper *d = open_dumper(scratch_path(b, "data"), NULL, NULL);
    struct rd_tap *tap = named_tap(d, "model.layers.0.mlp");
    int64_t elements, steps = (int64_t)(b->run_bytes / RD_MIB / 8);
    struct rd_tensor t = {.size = sizeof(t), .data = source, .shape = &elements, .ndim = 1, .dtype = RD_F32};
    for (int64_t step = 0; step < 10 * steps; step++) { /* 2 MiB a step: one large tensor, and many small ones. */
        must(rd_step(d, step, &bench_error));
        for (int i = 0; i <= 256; i++) {
            elements = i ? 1024 : (int64_t)RD_MIB / 4;
            must(rd_dump(tap, &t, &bench_error));
        }
        rd_sleep_ns(2 * RD_MS);
        if (step % 32 == 0)
            extra[step >= steps] = rd_max(extra[step >= steps], status_mib("VmRSS:") - before);
    }
    print_result("memory that a dumper adds", fmt("%.1f MiB", extra[0]), "", "", "at most 96", extra[0] <= 96);
    print_result("the same, ten times as long", fmt("%.1f MiB", extra[1]), "", "", "at most 96", extra[1] <= 96);
    must(rd_flush(d, -1, &bench_error));
    uint64_t cpu = rd_clock_ns(CLOCK_PROCESS_CPUTIME_ID), start = rd_now_ns();
    rd_sleep_ns(5 * RD_SECOND);
    double idle = 100.0 * (double)(rd_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu) / (double)(rd_now_ns() - start);
    print_result("idle CPU, of one core", fmt("%.2f%%", idle), "", "", "under 0.5", idle < 0.5);
    must(rd_close(d, -1, &bench_error));
    scratch_path(b, "data");
}

/* A step of 16 tensors of 64 KiB. The pool holds a few dozen steps, so it wraps thousands of times. */
void bench_recorder(const struct bench *b)
{
    enum { STEPS = 100000, TENSORS = 16, BYTES = 65536, KEEP_MIB = 64, ARENA_MIB = 16 };
    const float *source = random_floats(RD_MIB);
    double before = reset_peak_mib() + KEEP_MIB + ARENA_MIB;
    const char *path = scratch_path(b, "data");
    const char *options[] = {"keep_last", "2", "keep_size", "64MiB", "arena_size", "16MiB", NULL};
    struct rd_dumper *d = open_dumper(path, NULL, options);
    struct rd_tap *tap = named_tap(d, "model.layers.0.mlp");
    struct rd_tensor t = {
        .size = sizeof(t), .data = source, .shape = (int64_t[]){BYTES / 4}, .ndim = 1, .dtype = RD_F32};
    for (int64_t step = 0; step < STEPS; step++) {
        must(rd_step(d, step, &bench_error));
        for (t.offset_bytes = 0; t.offset_bytes < (uint64_t)TENSORS * BYTES; t.offset_bytes += BYTES)
            must(rd_dump(tap, &t, &bench_error));
    }
    must(rd_close(d, -1, &bench_error));
    double share = 100.0 * (double)size_of_files(path, "") / STEPS / TENSORS / BYTES,
           extra = status_mib("VmHWM:") - before;
    print_result("armed recorder, bytes written", fmt("%.2f%%", share), "of a full dump's", "", "under 1", share < 1);
    print_result("its memory beyond the pools", fmt("%.1f MiB", extra), "in 100,000 steps", "", "at most 32",
                 extra <= 32);
    scratch_path(b, "data");
}
