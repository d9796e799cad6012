/* Wherever a digest is computed, on a device or by helper threads, the run is the one that the writer would make. */
#include <float.h>
#include <math.h>

#include "device/device.h"
#include "work.h"

static struct gear g;

#define DATA_BYTES (300 * RD_KIB)

/* These lie around the ends of XXH3's short inputs, its stripes and blocks, a tile, and a device's extents. */
static const uint64_t lengths[] = {240,   241,   256,   257,         1024,        1025,   1088,  1089,
                                   16384, 65535, 65536, 65536 + 240, 65536 + 241, 131089, 300001};

static void ignore_release(void *arg)
{
}

static void *upload_pattern(unsigned char *data, size_t nbytes)
{
    fill_pattern(data, nbytes, 6);
    void *memory = gear_alloc(&g, nbytes);
    gear_upload(&g, memory, 0, data, nbytes);
    return memory;
}

/* Each record's task_id is its offset in `data`. Reading a payload checks its checksums. */
static void expect_ranges_of(const unsigned char *data, size_t expected_count)
{
    size_t count = 0;
    for (struct reading r = read_run(NULL); read_next(&r); count++)
        expect_payload(&r, data + r.record->task_id, r.record->nbytes);
    expect_int(count, ==, expected_count);
    expect_verdict(RD_CLEAN);
}

START_TEST(a_device_gives_the_checksums_of_every_length_and_alignment)
{
    static unsigned char data[DATA_BYTES];
    expect(gear_open(&g, (uint32_t)_i, &err));
    void *memory = upload_pattern(data, sizeof(data));
    struct rd_dumper *d = open_run("digest", "device", "arena_size", "4MiB");
    for (size_t i = 0; i < rd_countof(lengths); i++) {
        for (uint32_t offset = 0; offset < 32; offset += 13) {
            struct rd_tensor t = gear_tensor(&g, memory, RD_U8, &(int64_t){(int64_t)lengths[i]}, 1);
            t.offset_bytes = t.task_id = offset;
            ok(rd_dump(tap_of(d, "snapshot"), &t, &err));
            ok(rd_dump_borrowed(tap_of(d, "borrowed"), &t, ignore_release, NULL, &err));
        }
    }
    ok(rd_close(d, -1, &err));
    expect_ranges_of(data, rd_countof(lengths) * 3 * 2);
}

START_TEST(a_large_snapshot_is_digested_whatever_its_last_piece)
{
    static unsigned char data[DATA_BYTES];
    expect(gear_open(&g, (uint32_t)_i, &err));
    void *memory = upload_pattern(data, sizeof(data));
    struct rd_dumper *d = open_run("digest", "device", "arena_size", "256KiB");
    const int64_t tails[] = {0, 2, 240, 242};
    for (size_t i = 0; i < rd_countof(tails); i++) {
        struct rd_tensor t = gear_tensor(&g, memory, RD_F16, &(int64_t){(131072 + tails[i]) / 2}, 1);
        ok(rd_dump(tap_of(d, "x"), &t, &err));
    }
    ok(rd_close(d, -1, &err));
    expect_ranges_of(data, rd_countof(tails));
}

/* Each is N, C and H times W of a channels_last tensor. */
static const int64_t image_shapes[][3] = {{2, 64, 49}, {3, 3, 1000}, {1, 200, 64}, {5, 33, 7}, {2, 17, 3136}};

static void dump_channels_last(const char *stored)
{
    static unsigned char data[RD_MIB], packed[RD_MIB];
    static const uint32_t dtypes[] = {RD_U8, RD_BF16, RD_F32, RD_I64};
    void *memory = upload_pattern(data, sizeof(data));
    struct rd_dumper *d = open_run("digest", "device", "data", stored);
    for (uint32_t i = 0; i < rd_countof(image_shapes); i++) {
        for (size_t k = 0; k < rd_countof(dtypes); k++) {
            const int64_t *shape = image_shapes[i];
            struct rd_tensor t = gear_tensor(&g, memory, dtypes[k], shape, 3);
            t.strides = (int64_t[]){shape[1] * shape[2], 1, shape[1]};
            ok(rd_dump(tap_of(d, "x"), &t, &err));
        }
    }
    ok(rd_close(d, -1, &err));

    size_t count = 0;
    for (struct reading r = read_run(NULL); read_next(&r); count++) {
        uint64_t size = rd_dtype_bytes(r.record->dtype);
        uint64_t channels = (uint64_t)r.record->shape[1], pixels = (uint64_t)r.record->shape[2];
        for (uint64_t i = 0; i < r.record->nbytes / size; i++) {
            uint64_t image = i / pixels / channels, channel = i / pixels % channels, pixel = i % pixels;
            memcpy(packed + i * size, data + ((image * pixels + pixel) * channels + channel) * size, size);
        }
        expect_stats(r.record, packed);
        if (strcmp(stored, "tensor") == 0)
            expect_payload(&r, packed, r.record->nbytes);
    }
    expect_int(count, ==, rd_countof(image_shapes) * rd_countof(dtypes));
}

START_TEST(channels_last_is_stored_in_packed_order)
{
    expect(gear_open(&g, (uint32_t)_i, &err));
    dump_channels_last("tensor");
}

START_TEST(channels_last_has_the_statistics_of_the_packed_order)
{
    expect(gear_open(&g, (uint32_t)_i, &err));
    dump_channels_last("stats");
}

/* The tiles take the quick path, but for those that hold a part of the mask. */
START_TEST(a_mask_among_ordinary_values_is_counted)
{
    static float values[200000];
    for (size_t i = 0; i < rd_countof(values); i++)
        values[i] = i % 50000 < 9000 ? (i % 3 ? -INFINITY : -FLT_MAX) : (float)(i % 777) / 100;
    expect(gear_open(&g, (uint32_t)_i, &err));
    void *memory = gear_alloc(&g, sizeof(values));
    gear_upload(&g, memory, 0, values, sizeof(values));
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor t = gear_tensor(&g, memory, RD_F32, &(int64_t){rd_countof(values)}, 1);
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    expect(read_next(&r));
    expect_stats(r.record, values);
    expect_int(r.record->stats->neg_inf, ==, 24000);
    read_close(&r);
}

void device_digest_tests(TCase *tc, uint32_t type)
{
    add_device_test(tc, a_device_gives_the_checksums_of_every_length_and_alignment, type);
    add_device_test(tc, a_large_snapshot_is_digested_whatever_its_last_piece, type);
    add_device_test(tc, channels_last_is_stored_in_packed_order, type);
    add_device_test(tc, channels_last_has_the_statistics_of_the_packed_order, type);
    add_device_test(tc, a_mask_among_ordinary_values_is_counted, type);
}

/* Helper threads */

#define RECORDS 40

struct outcome {
    struct rd_stats stats[RECORDS];
    char *segment;
    size_t segment_bytes;
};

/* The flushes come at other places for each count of threads, and so cut the blocks elsewhere. */
static void dump_with_threads(uint64_t threads, struct outcome *outcome)
{
    static float values[400000];
    uint64_t random = 8;
    for (size_t i = 0; i < rd_countof(values); i++)
        values[i] = (float)(int64_t)next_random(&random) / 1e17f;
    char count[8];
    snprintf(count, sizeof(count), "%" PRIu64, threads);
    remove_tree("run");
    struct rd_dumper *d = open_run("digest_threads", count, "arena_size", "8MiB", "staging_size", "5MiB");
    for (uint64_t i = 0; i < RECORDS; i++) {
        int64_t length = (int64_t)(next_random(&random) % rd_countof(values));
        struct rd_tensor t = {.size = sizeof(t), .data = values, .shape = &length, .ndim = 1, .dtype = RD_F32};
        if (i % 2)
            ok(rd_dump(tap_of(d, "x"), &t, &err));
        else
            ok(rd_dump_borrowed(tap_of(d, "x"), &t, ignore_release, NULL, &err));
        if (i % 13 == threads)
            ok(rd_flush(d, -1, &err));
    }
    ok(rd_close(d, -1, &err));

    size_t i = 0;
    for (struct reading r = read_run(NULL); read_next(&r); i++) {
        expect_payload(&r, values, r.record->nbytes);
        outcome->stats[i] = *r.record->stats;
    }
    expect_int(i, ==, RECORDS);
    ok(rd_read_file(AT_FDCWD, "run/rank-00000/000001.safetensors", RD_GIB, &outcome->segment, &outcome->segment_bytes));
}

START_TEST(any_count_of_threads_gives_the_same_segment_and_statistics)
{
    static struct outcome alone, helped;
    dump_with_threads(1, &alone);
    for (uint64_t threads = 2; threads <= 5; threads += 3) {
        name_case("%" PRIu64 " threads", threads);
        dump_with_threads(threads, &helped);
        expect_same_bytes(helped.stats, alone.stats, sizeof(alone.stats));
        expect_int(helped.segment_bytes, ==, alone.segment_bytes);
        expect_same_bytes(helped.segment, alone.segment, alone.segment_bytes);
        free(helped.segment);
    }
    free(alone.segment);
}

START_TEST(helpers_fill_the_recorder_and_save_from_it)
{
    struct rd_dumper *d = open_run("digest_threads", "3", "keep_last", "1", "keep_size", "4MiB");
    for (uint32_t step = 0; step < 20; step++) {
        ok(rd_step(d, step, &err));
        ok(dump_pattern(tap_of(d, "small"), 200001, step));
        ok(dump_pattern(tap_of(d, "large"), 700003, step));
    }
    expect_int(rd_trigger(d, "asked", &err), ==, 1);
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, 4);
    expect_verdict(RD_CLEAN);
}

void digest_thread_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "digest threads", NULL);
    tcase_add_test(tc, any_count_of_threads_gives_the_same_segment_and_statistics);
    tcase_add_test(tc, helpers_fill_the_recorder_and_save_from_it);
}
