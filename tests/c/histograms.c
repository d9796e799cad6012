/* Every route that makes statistics gives the same histogram. tests/kernels.c checks the counting itself. */
#include "capture/device_work.h"
#include "capture/dump.h"
#include "device/device.h"
#include "work.h"

#define DATA_BYTES (3 * RD_MIB / 2)

static struct gear g;
static unsigned char data[DATA_BYTES];
static void *memory;

static const uint32_t dtypes[] = {RD_F16,     RD_BF16,    RD_F32,         RD_F64,         RD_F8_E5M2,
                                  RD_F8_E4M3, RD_F8_E8M0, RD_F8_E5M2FNUZ, RD_F8_E4M3FNUZ, RD_I32};

static void set_up(uint32_t type)
{
    expect(gear_open(&g, type, &err));
    fill_pattern(data, sizeof(data), 5);
    memset(data + 64, 0, 64);
    memory = gear_alloc(&g, sizeof(data));
    gear_upload(&g, memory, 0, data, sizeof(data));
}

/* Its task_id is its offset in `data`, and its stream_id is its stride. */
static struct rd_tensor tensor_of(uint32_t dtype, const int64_t *count, const int64_t *stride, uint32_t offset_bytes)
{
    struct rd_tensor t = gear_tensor(&g, memory, dtype, count, 1);
    t.strides = stride;
    t.stream_id = (uint32_t)*stride;
    t.offset_bytes = t.task_id = offset_bytes;
    return t;
}

/* Returns how many of the run's records have a histogram. */
static size_t check_histograms(void)
{
    size_t count = 0;
    for (struct reading r = read_run(NULL); read_next(&r);) {
        const struct rd_record *record = r.record;
        if (!record->histogram)
            continue;
        expect_histogram(record, data + record->task_id, record->stream_id);
        count++;
    }
    expect_verdict(RD_CLEAN);
    return count;
}

static void ignore_release(void *arg)
{
}

static const struct route {
    const char *name;
    const char *options[6];
    bool borrows;
} routes[] = {
    {.name = "statistics alone", .options = {"data", "stats"}},
    {.name = "statistics alone, borrowed", .options = {"data", "stats", "digest", "host"}, .borrows = true},
    {.name = "stored, by the device", .options = {"digest", "device", "stats", "false"}},
    {.name = "stored, by the device, borrowed", .options = {"digest", "device"}, .borrows = true},
    {.name = "stored, by helpers", .options = {"digest", "host", "digest_threads", "3"}},
    {.name = "kept by the recorder", .options = {"digest", "device", "keep_last", "1", "keep_size", "16MiB"}},
};

/* The largest size goes through the arena in pieces. */
static void dump_each_sort(struct rd_dumper *d, bool borrows)
{
    static const int64_t sizes[] = {0, 8, 1000, 70008, 400000};
    for (size_t i = 0; i < rd_countof(dtypes); i++) {
        for (size_t k = 0; k < rd_countof(sizes); k++) {
            int64_t count = sizes[k] / rd_dtype_bytes(dtypes[i]), stride = (i + k) % 3 ? 1 : 3;
            struct rd_tensor t = tensor_of(dtypes[i], &count, &stride, i % 2 * 8);
            struct rd_tap *tap = tap_of(d, "x");
            ok(borrows ? rd_dump_borrowed(tap, &t, ignore_release, NULL, &err) : rd_dump(tap, &t, &err));
        }
    }
}

START_TEST(every_route_counts_every_float)
{
    set_up((uint32_t)_i);
    for (const struct route *route = routes; route < routes + rd_countof(routes); route++) {
        name_case("%s, %s", rd_device_name((uint32_t)_i), route->name);
        const char *const *o = route->options;
        remove_tree("run");
        struct rd_dumper *d = open_run("histogram", "true", o[0], o[1], o[2], o[3], o[4], o[5]);
        dump_each_sort(d, route->borrows);
        ok(rd_close(d, -1, &err));
        expect_int(check_histograms(), ==, 5 * (rd_countof(dtypes) - 1));
    }
}

static void switch_histogram(struct rd_dumper *d, int64_t step, const char *value)
{
    struct rd_config *config;
    ok(rd_config_create(&config, &err));
    ok(rd_config_set(config, "data", "stats", &err));
    ok(rd_config_set(config, "histogram", value, &err));
    ok(rd_reconfigure(d, config, &err));
    rd_config_destroy(config);
    ok(rd_step(d, step, &err));
}

START_TEST(the_option_is_off_by_default_and_can_change)
{
    set_up(RD_DEVICE_HOST);
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor t = tensor_of(RD_F32, &(int64_t){100}, &(int64_t){1}, 0);
    for (int64_t step = 1; step <= 3; step++) {
        ok(rd_dump(tap_of(d, "x"), &t, &err));
        switch_histogram(d, step, step == 1 ? "true" : "false");
    }
    ok(rd_close(d, -1, &err));
    for (struct reading r = read_run(NULL); read_next(&r);)
        expect_int(r.record->histogram != NULL, ==, r.record->step == 1);
}

/* Random bits fill most bins, so these take the arena many times over. */
START_TEST(histograms_wait_for_room_in_a_small_arena)
{
    set_up(RD_DEVICE_HOST);
    struct rd_dumper *d = open_run("data", "stats", "histogram", "true", "arena_size", "64KiB", "ring_slots", "4096");
    for (uint32_t i = 0; i < 2000; i++) {
        struct rd_tensor t = tensor_of(RD_BF16, &(int64_t){1000}, &(int64_t){1}, 2 * i);
        ok(rd_dump(tap_of(d, "x"), &t, &err));
    }
    ok(rd_close(d, -1, &err));
    expect_int(check_histograms(), ==, 2000);
}

/* The overflow scene writes no record until it saves one. */
START_TEST(a_record_that_is_saved_later_has_its_histogram)
{
    set_up(RD_DEVICE_HOST);
    struct rd_config *config;
    struct rd_dumper *d;
    ok(parse_config(&config, "{'dump': {'dump_path': 'run', 'dump_debug': 'on'}, 'ringdump': {'histogram': true}}"));
    ok(rd_open(&d, "run", config, &err));
    rd_config_destroy(config);
    struct rd_op *op;
    ok(rd_op_get(d, &(struct rd_op_info){.size = sizeof(struct rd_op_info), .name = "op", .output_count = 1}, &op,
                 &err));
    struct rd_tensor with_nans = tensor_of(RD_F16, &(int64_t){5000}, &(int64_t){1}, 0);
    ok(rd_dump_op(op, &(struct rd_op_call){.size = sizeof(struct rd_op_call), .outputs = &with_nans, .stream_id = 1},
                  &err));
    ok(rd_close(d, -1, &err));
    expect_int(check_histograms(), ==, 1);
}

/* The rest are for CUDA. */

START_TEST(a_batch_counts_each_tensor)
{
    set_up(RD_DEVICE_CUDA);
    struct rd_dumper *d = open_run("data", "stats", "histogram", "true");
    struct rd_open_batch batch = {};
    for (uint32_t i = 0; i < 200; i++) {
        int64_t count = i % 37 ? 1 + i * 7 : 150000;
        struct rd_tensor t = tensor_of(dtypes[i % 4], &count, &(int64_t){1}, 8 * i);
        ok(rd_dump_in_batch(tap_of(d, "x"), &t, &batch, &err));
    }
    ok(rd_dump_batch_end(tap_of(d, "x"), &batch, &err));
    ok(rd_close(d, -1, &err));
    expect_int(check_histograms(), ==, 200);
}

START_TEST(a_reading_without_a_histogram_is_not_shared_with_a_tap_that_wants_one)
{
    set_up(RD_DEVICE_CUDA);
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor t = tensor_of(RD_F32, &(int64_t){1000}, &(int64_t){1}, 0);
    struct rd_reading reading = {};
    for (int64_t i = 0; i < 6; i++) {
        if (i == 3)
            switch_histogram(d, 1, "true");
        ok(rd_dump_shared(tap_of(d, "x"), &t, &reading, &err));
        ok(rd_flush(d, -1, &err));
    }
    rd_reading_release(&reading);
    ok(rd_close(d, -1, &err));
    expect_int(check_histograms(), ==, 3);
}

static const struct graph_case {
    const char *name;
    const char *at_capture, *later;
    size_t histograms, warnings;
} graph_cases[] = {
    {.name = "on", .at_capture = "true", .later = "true", .histograms = 27},
    {.name = "turned off", .at_capture = "true", .later = "false", .histograms = 9},
    {.name = "turned on", .at_capture = "false", .later = "true", .warnings = 1},
};

START_TEST(a_graph_counts_at_each_replay_or_says_that_it_cannot)
{
    const struct graph_case *row = ROW(graph_cases);
    set_up(RD_DEVICE_CUDA);
    struct rd_dumper *d = open_run("data", "stats", "histogram", row->at_capture);
    struct rd_graph *graph;
    ok(rd_graph_begin(d, &graph, &err));
    capture_begin(&g, g.stream);
    for (uint32_t i = 0; i < rd_countof(dtypes); i++) {
        struct rd_tensor t = tensor_of(dtypes[i], &(int64_t){i % 2 ? 100000 : 100}, &(int64_t){1}, 8 * i);
        ok(rd_dump(tap_of(d, "x"), &t, &err));
    }
    void *launchable = capture_end(&g, g.stream);
    ok(rd_graph_end(graph, &err));
    for (int64_t step = 1; step <= 3; step++) {
        ok(rd_graph_prepare(graph, g.stream, &err));
        launch_graph(&g, launchable, g.stream);
        ok(rd_graph_replayed(graph, g.stream, &err));
        switch_histogram(d, step, row->later);
    }
    ok(rd_close(d, -1, &err));
    rd_graph_destroy(graph);
    expect_int(count_records(NULL), ==, 3 * rd_countof(dtypes));
    expect_int(check_histograms(), ==, row->histograms);
    expect_int(count_events("warning", "no histogram"), ==, row->warnings);
}

void histogram_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "histograms", NULL);
    tcase_add_test(tc, the_option_is_off_by_default_and_can_change);
    tcase_add_test(tc, histograms_wait_for_room_in_a_small_arena);
    tcase_add_test(tc, a_record_that_is_saved_later_has_its_histogram);
}

void device_histogram_tests(TCase *tc, uint32_t type)
{
    add_device_test(tc, every_route_counts_every_float, type);
    if (type != RD_DEVICE_CUDA)
        return;
    tcase_add_test(tc, a_batch_counts_each_tensor);
    tcase_add_test(tc, a_reading_without_a_histogram_is_not_shared_with_a_tap_that_wants_one);
    add_table(tc, a_graph_counts_at_each_replay_or_says_that_it_cannot, graph_cases);
}
