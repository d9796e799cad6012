/* What a dump from a device costs, beside the device's own copies. Each timing ends when the stream or the dumper is
 * done. */
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "bench.h"

#define TENSOR_BYTES (64 * RD_MIB)
#define TENSORS 8 /* Together they exceed any device's cache. */

struct setting {
    const struct bench *bench;
    struct gear gear;
    void *source, *target, *pinned;
};

static struct rd_tensor tensor_at(const struct setting *s, uint64_t number, uint32_t dtype)
{
    static int64_t elements;
    elements = (int64_t)TENSOR_BYTES / (dtype == RD_F32 ? 4 : 2);
    struct rd_tensor t = gear_tensor(&s->gear, s->source, dtype, &elements, 1);
    t.offset_bytes = number % TENSORS * TENSOR_BYTES;
    return t;
}

static double copy_speed(struct setting *s, bool to_host)
{
    struct gear_timer timer = gear_timer_start(&s->gear);
    for (uint64_t at = 0; at < TENSORS * TENSOR_BYTES; at += TENSOR_BYTES)
        gear_copy(&s->gear, to_host ? s->pinned : s->target, to_host, s->source, at, TENSOR_BYTES);
    return TENSORS * TENSOR_BYTES / gear_timer_stop(&s->gear, timer);
}

/* Until the caller's stream is free again; or, with `drained`, until all is written. */
static double dump_speed(struct setting *s, const char *const *options, uint32_t dtype, bool drained)
{
    struct rd_dumper *d = open_dumper(scratch_path(s->bench, "data"), NULL, options);
    struct rd_tap *tap = named_tap(d, "x");
    uint64_t count = drained ? s->bench->run_bytes / TENSOR_BYTES : TENSORS;
    struct rd_tensor first = tensor_at(s, 0, dtype);
    must(rd_dump(tap, &first, &bench_error)); /* The first dump opens the device, so it is not timed. */
    must(rd_flush(d, -1, &bench_error));

    double start = seconds();
    struct gear_timer timer = gear_timer_start(&s->gear);
    for (uint64_t i = 1; i <= count; i++) {
        struct rd_tensor t = tensor_at(s, i, dtype);
        must(rd_dump(tap, &t, &bench_error));
    }
    double elapsed = gear_timer_stop(&s->gear, timer);
    if (drained) {
        must(rd_flush(d, -1, &bench_error));
        elapsed = seconds() - start;
    }
    double speed = (double)(count * TENSOR_BYTES) / elapsed;
    must(rd_close(d, -1, &bench_error));
    return speed;
}

/* A machine with a GPU may have no fio. The doctor writes as that does: 4 MiB x 8, direct, registered. */
static double disk_speed(struct setting *s)
{
    char *json;
    if (access("/usr/bin/fio", X_OK) == 0)
        return run_fio(s->bench, scratch_path(s->bench, "data"), DEFAULT_FIO);
    must(rd_doctor(s->bench->folder, &json, &bench_error));
    json_t *report = json_loads(json, 0, NULL);
    double speed = json_number_value(json_object_get(report, "write_bytes_per_second"));
    json_decref(report);
    free(json);
    return speed;
}

enum row { TO_STAGING, TO_DISK, SNAPSHOT, SUM_F32, SUM_BF16, ROW_END };

static double measure_ringdump(struct setting *s, enum row row)
{
    if (row == TO_STAGING)
        return dump_speed(s, (const char *[]){"io", "null", NULL}, RD_F32, true);
    if (row == TO_DISK)
        return dump_speed(s, NULL, RD_F32, true);
    if (row == SNAPSHOT)
        return dump_speed(s, (const char *[]){"io", "null", "arena_size", "640MiB", NULL}, RD_F32, false);
    uint32_t dtype = row == SUM_F32 ? RD_F32 : RD_BF16;
    return dump_speed(s, (const char *[]){"io", "null", "data", "stats", NULL}, dtype, false);
}

static double measure_peer(struct setting *s, enum row row)
{
    if (row == TO_STAGING)
        return copy_speed(s, true);
    if (row == TO_DISK) {
        double copy = copy_speed(s, true);
        double disk = disk_speed(s);
        return rd_min(copy, disk);
    }
    if (row == SNAPSHOT)
        return copy_speed(s, false);
    /* A copy reads each byte and writes it, so it uses twice its speed in bandwidth. */
    return 2 * copy_speed(s, false);
}

void bench_device(const struct bench *b)
{
    static const struct {
        const char *name, *peer;
        double target;
    } rows[ROW_END] = {
        [TO_STAGING] = {.name = "device to staging, null sink", .peer = "pinned copy", .target = 0.95},
        [TO_DISK] = {.name = "device to disk", .peer = "that or the disk", .target = 0.95},
        [SNAPSHOT] = {.name = "snapshot, in the caller's stream", .peer = "device copy", .target = 1 / 1.2},
        [SUM_F32] = {.name = "statistics kernel, F32", .peer = "bandwidth", .target = 0.8},
        [SUM_BF16] = {.name = "statistics kernel, BF16", .peer = "bandwidth", .target = 0.8},
    };
    if (b->device != RD_DEVICE_CUDA && b->device != RD_DEVICE_OPENCL)
        die("device needs --device cuda or opencl");
    struct setting s = {.bench = b, .pinned = random_floats(TENSOR_BYTES)};
    open_device(&s.gear, b->device);
    s.source = gear_alloc(&s.gear, TENSORS * TENSOR_BYTES);
    s.target = gear_alloc(&s.gear, TENSORS * TENSOR_BYTES);
    uint16_t *halves = s.pinned;
    for (size_t i = 0; i < TENSOR_BYTES / 2; i++) /* These bits are ordinary numbers in both dtypes. */
        halves[i] = (halves[i] & 0x83ff) | 0x3800;
    if (s.gear.cu)
        gear_check(s.gear.cu->MemHostRegister(s.pinned, TENSOR_BYTES, 0), "pinning");
    for (uint64_t i = 0; i < TENSORS; i++)
        gear_upload(&s.gear, s.source, i * TENSOR_BYTES, s.pinned, TENSOR_BYTES);
    size_t rounds = (size_t)b->rounds;
    for (enum row row = 0; row < ROW_END; row++) {
        double speeds[2][MAX_ROUNDS];
        for (size_t run = 0; run < 2 * rounds; run++) {
            bool peer = (run + run / 2) % 2;
            speeds[peer][run / 2] = peer ? measure_peer(&s, row) : measure_ringdump(&s, row);
        }
        double ratio = median_ratio(speeds[0], speeds[1], rounds);
        print_result(rows[row].name, fmt("%.2f GB/s", median(speeds[0], rounds) / 1e9),
                     fmt("%.2f GB/s %s", median(speeds[1], rounds) / 1e9, rows[row].peer), fmt("%.2f", ratio),
                     fmt("at least %.2f", rows[row].target), ratio >= rows[row].target);
    }
}
