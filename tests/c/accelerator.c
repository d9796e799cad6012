/* What only some devices do: statistics in a kernel, pinned arenas, sticky errors, several devices, and graphs. */
#include <sys/personality.h>

#include "device/device.h"
#include "ringdump/global.h"
#include "work.h"

#define WORDS 4096

static struct gear g;

#define REGION (1 << 19)

/* The length of a tensor is in bytes or, if `bytes` is 0, in elements. A shifted one starts one element in. */
static const struct extent {
    size_t bytes;
    int64_t elements;
    bool shifted;
} extents[] = {
    {.bytes = REGION - 64},
    {.bytes = 131072},
    {.bytes = 4096 + 48, .shifted = true},
    {.bytes = 144},
    {.bytes = 48},
    {.elements = 1},
    {.elements = 12},
    {.elements = 25},
    {.elements = 40},
    {.elements = 57, .shifted = true},
    {.elements = 76, .shifted = true},
    {.elements = 97, .shifted = true},
};

/* Dtypes narrower than a byte come in fours, which fill whole bytes. */
static int64_t count_elements(const struct extent *extent, uint32_t bits)
{
    if (extent->bytes)
        return (int64_t)(extent->bytes * 8 / bits) / 4 * 4;
    return bits < 8 ? 4 * extent->elements : extent->elements;
}

/* Four regions: random bits, every 16-bit pattern in order, ordinary numbers with zeros, and tiny ones. */
START_TEST(statistics_are_the_hosts_for_every_dtype_length_and_alignment)
{
    static uint16_t data[4][REGION / 2];
    fill_pattern(data, sizeof(data), 5);
    for (size_t i = 0; i < REGION / 2; i++) {
        data[1][i] = (uint16_t)i;
        data[2][i] = i % 64 < 9 ? 0 : (data[2][i] & 0x83ff) | 0x3800;
        data[3][i] &= 0x800f;
    }
    expect(gear_open(&g, (uint32_t)_i, &err));
    void *memory = gear_alloc(&g, sizeof(data));
    gear_upload(&g, memory, 0, data, sizeof(data));
    struct rd_dumper *d = open_run("data", "stats");
    uint64_t total = 0;
    for (uint32_t dtype = RD_BOOL; dtype < RD_DTYPE_END; dtype++) {
        uint32_t bits = rd_dtypes[dtype].bits;
        for (size_t i = 0; i < rd_countof(extents); i++) {
            int64_t count = count_elements(&extents[i], bits);
            for (uint32_t region = 0; region < rd_countof(data); region++) {
                struct rd_tensor t = gear_tensor(&g, memory, dtype, &count, 1);
                t.task_id = region * REGION + (extents[i].shifted ? rd_dtype_bytes(dtype) : 0);
                t.offset_bytes = t.task_id;
                total += (uint64_t)count * bits / 8;
                ok(rd_dump(tap_of(d, rd_dtype_name(dtype)), &t, &err));
            }
        }
    }
    ok(rd_flush(d, -1, &err));
    if (g.type != RD_DEVICE_ASCEND)
        expect_int(counters_of(d).fetched_bytes, <, total / 50);
    ok(rd_close(d, -1, &err));
    size_t count = 0;
    for (struct reading r = read_run(NULL); read_next(&r); count++)
        expect_stats(r.record, (char *)data + r.record->task_id);
    expect_int(count, ==, (size_t)RD_C128 * rd_countof(data) * rd_countof(extents));
}

static void expect_filled(struct reading *r, uint32_t value)
{
    static uint32_t words[WORDS];
    for (int i = 0; i < WORDS; i++)
        words[i] = value;
    expect(read_next(r));
    if (r->record->payload == RD_PAYLOAD_PRESENT)
        expect_payload(r, words, r->record->nbytes);
    expect_stats(r->record, words);
}

static struct rd_tensor word_tensor(struct gear *gear)
{
    static const int64_t shape[] = {WORDS};
    return gear_tensor(gear, gear_alloc(gear, (size_t)4 * WORDS), RD_U32, shape, 1);
}

/* A double is made short of memory. A real device is told to act so. */
START_TEST(without_room_on_the_device_snapshots_go_to_pinned_memory)
{
    expect(gear_open(&g, (uint32_t)_i, &err));
    expect_int(setenv("DOUBLE_MEMORY_MIB", "1", 1), ==, 0);
    struct rd_dumper *d = open_run("arena_size", "2MiB", "arena", is_double(g.type) ? "auto" : "pinned");
    struct rd_tensor t = word_tensor(&g);
    struct rd_tensor strided = t;
    strided.shape = (int64_t[]){WORDS / 2};
    strided.strides = (int64_t[]){2};
    for (uint32_t i = 0; i < 300; i++) {
        fill(&g, g.stream, (void *)t.data, i, WORDS);
        ok(rd_dump(tap_of(d, "x"), i % 2 ? &t : &strided, &err));
    }
    ok(rd_flush(d, -1, &err));
    expect_int(counters_of(d).pinned_records, ==, 300);
    expect_int(counters_of(d).fetched_bytes, ==, 0);
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    for (uint32_t i = 0; i < 300; i++)
        expect_filled(&r, i);
    expect(!read_next(&r));
    expect_int(count_events("warning", "pinned"), ==, is_double(g.type));
}

START_TEST(after_a_sticky_error_what_is_on_the_host_is_saved)
{
    expect(gear_open(&g, (uint32_t)_i, &err));
    struct rd_dumper *d = open_run("keep_last", "1");
    struct rd_tensor t = word_tensor(&g);
    fill(&g, g.stream, (void *)t.data, 7, WORDS);
    ok(rd_dump(tap_of(d, "before"), &t, &err));
    ok(rd_flush(d, -1, &err));
    fault(&g, g.stream);
    int rc = rd_dump(tap_of(d, "after"), &t, &err);
    if (rc != 0)
        expect_int(rc, ==, -EIO);
    fails(rd_close(d, -1, &err), EIO, "failed with");
    expect_listing("0: before");
    struct reading r = read_run(NULL);
    expect_filled(&r, 7);
    expect(!read_next(&r));
    expect_int(count_events("drop", "its device"), ==, 1);
    struct rd_device_exception e = {.size = sizeof(e)};
    expect_int(rd_global_exception_get(0, &e, &err), ==, 1);
    if (g.type == RD_DEVICE_ASCEND) {
        expect_int(e.task_id, ==, 9);
        expect_int(e.code, ==, 507015);
    }
    expect_verdict(RD_INCOMPLETE);
}

START_TEST(two_devices_share_a_dumper)
{
    struct gear gears[2];
    struct rd_tensor tensors[2];
    for (uint32_t i = 0; i < 2; i++) {
        expect(gear_open_at(&gears[i], (uint32_t)_i, i, &err));
        tensors[i] = word_tensor(&gears[i]);
    }
    struct rd_dumper *d = open_run();
    for (uint32_t i = 0; i < 200; i++) {
        struct gear *gear = &gears[i % 2];
        struct rd_tensor *t = &tensors[i % 2];
        gear_enter(gear);
        fill(gear, gear->stream, (void *)t->data, i, WORDS);
        if (gear->type == RD_DEVICE_CUDA) /* The thread's context need not be the tensor's. */
            gear_enter(&gears[0]);
        ok(rd_dump(tap_of(d, "x"), t, &err));
    }
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    for (uint32_t i = 0; i < 200; i++) {
        expect_filled(&r, i);
        expect_int(r.record->device_index, ==, i % 2);
    }
    expect(!read_next(&r));
}

START_TEST(a_graph_that_the_dumper_was_not_told_of_is_a_skip_and_draining_does_not_ruin_it)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run();
    struct rd_tensor outside = word_tensor(&g);
    struct rd_tensor inside = outside;
    inside.stream = gear_stream(&g);
    slow_fill(&g, g.stream, (void *)outside.data, 5, WORDS);
    ok(rd_dump(tap_of(d, "outside"), &outside, &err));
    capture_begin(&g, inside.stream);
    fails(rd_dump(tap_of(d, "inside"), &inside, &err), ENOTSUP, "CUDA graph");
    ok(rd_flush(d, -1, &err));
    capture_end(&g, inside.stream);
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    expect_filled(&r, 5);
    expect(!read_next(&r));
    expect_int(count_events("skip", "CUDA graph"), ==, 1);
    expect_verdict(RD_INCOMPLETE);
}

static const struct replay_case {
    const char *name;
    const char *data;
    bool has_payload;
} replay_cases[] = {
    {.name = "tensors", .data = "tensor", .has_payload = true},
    {.name = "statistics", .data = "stats"},
};

/* It is captured at a step that is not selected. Within it, x is dumped, overwritten, and dumped again, strided. */
START_TEST(every_replay_of_a_graph_gives_its_own_records)
{
    const struct replay_case *row = ROW(replay_cases);
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", row->data, "steps", "1-100", "ring_slots", "4");
    struct rd_tensor input = word_tensor(&g);
    struct rd_tensor x = word_tensor(&g);
    struct rd_tensor strided = x;
    strided.shape = (int64_t[]){WORDS / 2};
    strided.strides = (int64_t[]){2};
    struct rd_graph *graph;
    ok(rd_graph_begin(d, &graph, &err));
    fails(rd_graph_begin(d, &(struct rd_graph *){NULL}, &err), EBUSY, "another graph");
    capture_begin(&g, g.stream);
    expect_int(g.cu->MemcpyAsync((uintptr_t)x.data, (uintptr_t)input.data, (size_t)4 * WORDS, g.stream), ==, 0);
    ok(rd_attributes_get(d, "{\"captured\": 1}", &x.attributes, &err));
    ok(rd_dump(tap_of(d, "x"), &x, &err));
    expect_int(rd_attributes_release(d, x.attributes), ==, 0);
    fill(&g, g.stream, (void *)x.data, 99, WORDS);
    ok(rd_dump(tap_of(d, "x"), &strided, &err));
    ok(dump_pattern(tap_of(d, "host"), 8, 0));
    void *launchable = capture_end(&g, g.stream);
    ok(rd_graph_end(graph, &err));
    for (uint32_t i = 0; i < 40; i++) {
        if (i % 2 == 0)
            ok(rd_step(d, i / 2, &err));
        ok(rd_attributes_get(d, "{\"later\": 1}", &input.attributes, &err)); /* It would take a free slot. */
        fill(&g, g.stream, (void *)input.data, i, WORDS);
        launch_graph(&g, launchable, g.stream);
        ok(rd_graph_replayed(graph, g.stream, &err));
    }
    ok(rd_close(d, -1, &err));
    launch_graph(&g, launchable, g.stream);
    gear_sync(&g, g.stream);
    rd_graph_destroy(graph);
    struct reading r = read_run(NULL);
    for (uint32_t i = 4; i < 80; i++) {
        expect_filled(&r, i % 2 ? 99 : i / 2);
        expect_int(r.record->step, ==, i / 4);
        expect_int(r.record->call, ==, i % 4);
        if (i % 2 == 0)
            expect_text(r.record->attributes, "{\"captured\": 1}");
        expect_int((r.record->payload == RD_PAYLOAD_PRESENT), ==, row->has_payload);
    }
    expect(!read_next(&r));
    expect_verdict(RD_CLEAN);
}

START_TEST(a_gradient_keeps_the_call_of_its_output_in_every_replay)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run();
    struct rd_tensor x = word_tensor(&g);
    struct rd_tap *gradient;
    struct rd_graph *graph;
    ok(rd_tap_get(d,
                  &(struct rd_tap_info){.size = sizeof(struct rd_tap_info), .kind = RD_KIND_GRAD_OUTPUT, .name = "x"},
                  &gradient, &err));
    ok(rd_graph_begin(d, &graph, &err));
    capture_begin(&g, g.stream);
    x.flags = RD_TENSOR_AT;
    x.call = 5;
    ok(rd_dump(tap_of(d, "x"), &x, &err));
    x.call = 6;
    ok(rd_dump(tap_of(d, "x"), &x, &err));
    ok(rd_dump(gradient, &x, &err));
    void *launchable = capture_end(&g, g.stream);
    expect_int(rd_graph_end(graph, &err), ==, 3);
    for (int i = 0; i < 2; i++) {
        launch_graph(&g, launchable, g.stream);
        ok(rd_graph_replayed(graph, g.stream, &err));
    }
    ok(rd_close(d, -1, &err));
    rd_graph_destroy(graph);
    struct reading r = read_run(NULL);
    const uint32_t calls[] = {0, 1, 1, 2, 3, 3};
    for (size_t i = 0; i < rd_countof(calls); i++) {
        expect(read_next(&r));
        expect_int(r.record->call, ==, calls[i]);
    }
    expect(!read_next(&r));
}

START_TEST(what_a_graph_cannot_give_a_later_config_is_a_skip)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor x = word_tensor(&g);
    struct rd_graph *graph;
    ok(rd_graph_begin(d, &graph, &err));
    capture_begin(&g, g.stream);
    ok(rd_dump(tap_of(d, "x"), &x, &err));
    void *launchable = capture_end(&g, g.stream);
    ok(rd_graph_end(graph, &err));
    ok(rd_reconfigure(d, NULL, &err));
    ok(rd_step(d, 1, &err));
    launch_graph(&g, launchable, g.stream);
    fails(rd_graph_replayed(graph, g.stream, &err), ENOTSUP, "only statistics");
    ok(rd_close(d, -1, &err));
    rd_graph_destroy(graph);
    expect_int(count_events("skip", "only statistics"), ==, 1);
    expect_int(count_events("skip", "config changed"), ==, 0);
}

START_TEST(an_old_ascend_release_pins_nothing_of_ours)
{
    expect_int(setenv("DOUBLE_OLD_RELEASE", "1", 1), ==, 0);
    expect(gear_open(&g, RD_DEVICE_ASCEND, &err));
    struct rd_dumper *d = open_run();
    struct rd_tensor t = word_tensor(&g);
    for (uint32_t i = 0; i < 300; i++) {
        fill(&g, g.stream, (void *)t.data, i, WORDS);
        ok(rd_dump(tap_of(d, "x"), &t, &err));
    }
    t.strides = (int64_t[]){WORDS * 2L};
    fails(rd_dump(tap_of(d, "wide"), &t, &err), ENOTSUP, "make it contiguous");
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    for (uint32_t i = 0; i < 300; i++)
        expect_filled(&r, i);
    expect(!read_next(&r));
    expect_int(count_events("skip", "strided"), ==, 1);
}

/* The double aborts if memory is registered under such a kernel. */
START_TEST(under_an_old_linux_ascend_gets_only_memory_of_its_own)
{
    expect_int(personality(UNAME26), >=, 0);
    expect(gear_open(&g, RD_DEVICE_ASCEND, &err));
    struct rd_dumper *d = open_run();
    struct rd_tensor t = word_tensor(&g);
    fill(&g, g.stream, (void *)t.data, 5, WORDS);
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    expect_filled(&r, 5);
    expect(!read_next(&r));
}

START_TEST(an_ascend_event_that_failed_is_told_from_one_that_is_slow)
{
    expect(gear_open(&g, RD_DEVICE_ASCEND, &err));
    struct rd_dumper *d = open_run();
    struct rd_tensor t = word_tensor(&g);
    struct gate gate;
    gate_close(&g, g.stream, &gate);
    fill(&g, g.stream, (void *)t.data, 5, WORDS);
    ok(rd_dump(tap_of(d, "slow"), &t, &err));
    expect_int(rd_flush(d, 400, &err), ==, -ETIMEDOUT);
    gate_open(&g, &gate);
    ok(rd_flush(d, -1, &err));

    gate_close(&g, g.stream, &gate);
    fault(&g, g.stream);
    t.shape = (int64_t[]){16};
    for (int i = 0; i < 100; i++)
        ok(rd_dump(tap_of(d, "failed"), &t, &err));
    gate_open(&g, &gate);
    fails(rd_close(d, 5000, &err), EIO, "507015");
    expect_listing("0: slow");
    expect_int(count_events("drop", "its device"), ==, 100);
}

void accelerator_tests(Suite *suite, TCase *tc, uint32_t type)
{
    add_device_test(tc, statistics_are_the_hosts_for_every_dtype_length_and_alignment, type);
    add_device_test(tc, without_room_on_the_device_snapshots_go_to_pinned_memory, type);
    if (type == RD_DEVICE_OPENCL) /* The scenes have its failures. */
        return;
    add_device_test(tc, after_a_sticky_error_what_is_on_the_host_is_saved, type);
    if (type == RD_DEVICE_CUDA) {
        tcase_add_test(tc, a_graph_that_the_dumper_was_not_told_of_is_a_skip_and_draining_does_not_ruin_it);
        add_table(tc, every_replay_of_a_graph_gives_its_own_records, replay_cases);
        tcase_add_test(tc, a_gradient_keeps_the_call_of_its_output_in_every_replay);
        tcase_add_test(tc, what_a_graph_cannot_give_a_later_config_is_a_skip);
    } else {
        tcase_add_test(tc, an_old_ascend_release_pins_nothing_of_ours);
        tcase_add_test(tc, under_an_old_linux_ascend_gets_only_memory_of_its_own);
        tcase_add_test(tc, an_ascend_event_that_failed_is_told_from_one_that_is_slow);
    }
    if (has_second_device(type))
        add_device_test(tc, two_devices_share_a_dumper, type);
    else
        add_case(suite, rd_device_name(type), "there is no second device");
}
