/* What a job on a real device meets: faults, stuck streams, default streams, and the cost of driver calls. */
#include "device/device.h"
#include "work.h"

#define WORDS 4096

static struct gear g;

static struct rd_tensor word_tensor(struct gear *gear)
{
    static const int64_t shape[] = {WORDS};
    return gear_tensor(gear, gear_alloc(gear, (size_t)4 * WORDS), RD_U32, shape, 1);
}

static void expect_next_filled(struct reading *r, uint32_t value)
{
    expect(read_next(r));
    expect_int(r->record->stats->min.u, ==, value);
    expect_int(r->record->stats->max.u, ==, value);
}

/* The writer is held until the fault has happened, so it finds nothing out from the device in time. */
START_TEST(the_exception_scene_has_the_inputs_of_the_op_that_faulted)
{
    expect(gear_open(&g, (uint32_t)_i, &err));
    struct rd_dumper *d = open_scene("'dump_scene': 'aic_err_brief_dump'");
    struct rd_op *op;
    struct rd_op_info info = {.size = sizeof(info), .name = "a", .model = "m", .input_count = 2, .output_count = 1};
    ok(rd_op_get(d, &info, &op, &err));
    struct rd_tensor inputs[] = {word_tensor(&g), word_tensor(&g)};
    inputs[1].shape = (int64_t[]){WORDS / 2};
    inputs[1].strides = (int64_t[]){2};
    hold_writer(d);
    for (uint32_t step = 0; step < 10; step++) {
        ok(rd_step(d, step, &err));
        fill(&g, g.stream, (void *)inputs[0].data, step, WORDS);
        fill(&g, g.stream, (void *)inputs[1].data, 100 + step, WORDS);
        ok(rd_dump_op(op, &(struct rd_op_call){.size = sizeof(struct rd_op_call), .inputs = inputs}, &err));
    }
    fault(&g, g.stream);
    int rc = rd_dump_op(op, &(struct rd_op_call){.size = sizeof(struct rd_op_call), .outputs = inputs}, &err);
    if (rc != 0)
        expect_int(rc, ==, -EIO);
    expect(ends_in_fault(&g, g.stream));
    release_writer();
    fails(rd_close(d, -1, &err), EIO, "failed with");

    expect_listing("9: a< a<");
    struct reading r = read_run(NULL);
    expect_next_filled(&r, 9);
    expect_next_filled(&r, 109);
    expect(!read_next(&r));
    expect_int(count_events("drop", "its device"), ==, 1);
}

START_TEST(statistics_from_before_a_fault_are_all_saved)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor t = word_tensor(&g);
    hold_writer(d);
    for (uint32_t i = 0; i < 20; i++) {
        fill(&g, g.stream, (void *)t.data, i, WORDS);
        ok(rd_dump(tap_of(d, "x"), &t, &err));
    }
    fault(&g, g.stream);
    expect(ends_in_fault(&g, g.stream));
    release_writer();
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    for (uint32_t i = 0; i < 20; i++)
        expect_next_filled(&r, i);
    expect(!read_next(&r));
}

/* Freeing device memory waits for every stream, as it would behind a collective that never ends. */
START_TEST(close_does_not_wait_for_a_stuck_stream_that_it_has_no_work_in)
{
    expect(gear_open(&g, (uint32_t)_i, &err));
    struct rd_dumper *d = open_run();
    struct rd_tensor t = word_tensor(&g);
    fill(&g, g.stream, (void *)t.data, 3, WORDS);
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    ok(rd_flush(d, -1, &err));
    void *stuck = gear_stream(&g);
    struct gate gate;
    gate_close(&g, stuck, &gate);
    ok(rd_close(d, -1, &err));
    expect_verdict(RD_CLEAN);
    gate_open(&g, &gate);
    gear_sync(&g, stuck);
}

START_TEST(dropping_never_waits_even_for_a_large_tensor)
{
    expect(gear_open(&g, (uint32_t)_i, &err));
    struct rd_dumper *d = open_run("on_full", "drop");
    struct rd_tensor t = gear_tensor(&g, gear_alloc(&g, 2 * RD_MIB), RD_U8, &(int64_t){400000}, 1);
    fill(&g, g.stream, (void *)t.data, 0, RD_MIB / 2);
    ok(rd_prepare_device(d, g.type, 0, g.stream, &err)); /* Opening a real device may wait for its streams. */
    struct gate gate;
    gate_close(&g, g.stream, &gate);
    ok(rd_dump(tap_of(d, "fits"), &t, &err));
    fails(rd_dump(tap_of(d, "second"), &t, &err), EAGAIN, "on_full is drop");
    t.shape = &(int64_t){2 * RD_MIB};
    fails(rd_dump(tap_of(d, "huge"), &t, &err), EAGAIN, "raise arena_size");
    expect_int(counters_of(d).blocked_ns, ==, 0);
    gate_open(&g, &gate);
    ok(rd_close(d, -1, &err));
    expect_listing("0: fits");
    expect_int(run_status().dropped, ==, 2);
}

static const struct stream_case {
    const char *name;
    void *stream;
} stream_cases[] = {
    {.name = "NULL"},
    {.name = "CU_STREAM_LEGACY", .stream = (void *)1},
    {.name = "CU_STREAM_PER_THREAD", .stream = (void *)2},
};

struct user {
    pthread_t thread;
    struct rd_tap *tap;
    void *stream;
};

/* The thread has no context at its dumps, and must be left with none. */
static void *dump_in_default_stream(void *arg)
{
    struct user *user = arg;
    gear_enter(&g);
    struct rd_tensor t = word_tensor(&g);
    t.stream = user->stream;
    for (uint32_t i = 0; i < 50; i++) {
        gear_enter(&g);
        (i == 0 ? slow_fill : fill)(&g, t.stream, (void *)t.data, i, WORDS);
        expect_int(g.cu->CtxSetCurrent(NULL), ==, 0);
        ok(rd_dump(user->tap, &t, &err));
        void *context;
        expect_int(g.cu->CtxGetCurrent(&context), ==, 0);
        expect_pointer(context, ==, NULL);
    }
    return NULL;
}

START_TEST(a_dump_follows_the_work_of_a_default_stream)
{
    const struct stream_case *row = ROW(stream_cases);
    const char *const names[] = {"a", "b"};
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run();
    struct user users[rd_countof(names)];
    for (size_t i = 0; i < rd_countof(users); i++) {
        users[i] = (struct user){.tap = tap_of(d, names[i]), .stream = row->stream};
        pthread_create(&users[i].thread, NULL, dump_in_default_stream, &users[i]);
    }
    for (size_t i = 0; i < rd_countof(users); i++)
        pthread_join(users[i].thread, NULL);
    ok(rd_close(d, -1, &err));
    for (size_t i = 0; i < rd_countof(users); i++) {
        struct reading r = read_run(FILTER(.name = names[i]));
        for (uint32_t value = 0; value < 50; value++)
            expect_next_filled(&r, value);
        expect(!read_next(&r));
    }
}

START_TEST(a_pointer_of_another_gpu_is_refused)
{
    struct gear other;
    expect(gear_open_at(&other, RD_DEVICE_CUDA, 1, &err));
    struct rd_tensor t = word_tensor(&other);
    struct rd_dumper *d = open_run();
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    t.device_index = 0;
    t.stream = g.stream;
    fails(rd_dump(tap_of(d, "x"), &t, &err), EINVAL, "is on CUDA device 1");
    ok(rd_close(d, -1, &err));
    expect_verdict(RD_CLEAN);
}

static const struct buffer_case {
    const char *name;
    uint64_t flags;
    const char *option, *value;
    const char *most_threads;
} buffer_cases[] = {
    {.name = "misaligned memory of the program",
     .flags = 0x8 /* USE_HOST_PTR */,
     .option = "digest",
     .value = "device"},
    {.name = "the same, with statistics", .flags = 0x8, .option = "data", .value = "stats"},
    {.name = "no access for the host", .flags = 0x220 /* And COPY_HOST_PTR. */, .option = "arena", .value = "auto"},
    {.name = "the same, with a pinned arena", .flags = 0x220, .option = "arena", .value = "pinned"},
    {.name = "small groups", .flags = 0x20, .option = "digest", .value = "device", .most_threads = "64"},
};

static void ignore_release(void *arg)
{
}

START_TEST(any_opencl_buffer_can_be_dumped)
{
    const struct buffer_case *row = ROW(buffer_cases);
    static alignas(16) uint32_t words[1 + 8 * WORDS];
    for (size_t i = 0; i < rd_countof(words); i++)
        words[i] = 7;
    if (row->most_threads)
        expect_int(setenv("POCL_MAX_WORK_GROUP_SIZE", row->most_threads, 1), ==, 0);
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    int32_t status;
    void *buffer = g.cl->CreateBuffer(g.context, row->flags, sizeof(words) - 4, words + 1, &status);
    expect_int(status, ==, 0);
    struct rd_dumper *d = open_run(row->option, row->value);
    struct rd_tensor t = gear_tensor(&g, buffer, RD_U32, (int64_t[]){WORDS, 4}, 2);
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    ok(rd_dump_borrowed(tap_of(d, "x"), &t, ignore_release, NULL, &err));
    t.strides = (int64_t[]){8, 1};
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    for (int i = 0; i < 3; i++)
        expect_next_filled(&r, 7);
    expect(!read_next(&r));
}

/* The rest need the CUDA double, which counts its calls and can be made to fail. */

static uint64_t driver_calls(void)
{
    return double_count("calls");
}

static const struct calls_case {
    const char *name;
    const char *option, *value;
    uint64_t writer_calls; /* The most that the writer may add, for all the records. */
} calls_cases[] = {
    {.name = "statistics", .option = "data", .value = "stats"},
    {.name = "tensors", .option = "data", .value = "tensor", .writer_calls = 100},
    {.name = "digests on the host", .option = "digest", .value = "host", .writer_calls = 100},
};

/* The first dump asks about its pointer, and the answer is remembered for a second. So a few more calls are allowed. */
START_TEST(a_record_takes_three_driver_calls)
{
    const struct calls_case *row = ROW(calls_cases);
    const uint64_t records = 200, spare_calls = 5;
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run(row->option, row->value, "arena_size", "8MiB", "staging_size", "32MiB");
    struct rd_tap *tap = tap_of(d, "x");
    struct rd_tensor t = word_tensor(&g);
    ok(rd_prepare_device(d, RD_DEVICE_CUDA, 0, NULL, &err));
    hold_writer(d);
    uint64_t before = driver_calls();
    for (uint64_t i = 0; i < records; i++)
        ok(rd_dump(tap, &t, &err));
    expect_int(driver_calls() - before, <=, 3 * records + spare_calls);

    gear_sync(&g, g.stream);
    before = driver_calls();
    release_writer();
    ok(rd_flush(d, -1, &err));
    expect_int(driver_calls() - before, <=, row->writer_calls);
    ok(rd_close(d, -1, &err));
    expect_int(count_records(NULL), ==, records);
}

START_TEST(the_statistics_of_a_graph_reach_the_host_in_one_launch)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor t = word_tensor(&g);
    struct rd_graph *graph;
    ok(rd_prepare_device(d, RD_DEVICE_CUDA, 0, NULL, &err));
    ok(rd_graph_begin(d, &graph, &err));
    capture_begin(&g, g.stream);
    for (uint32_t i = 0; i < 100; i++) {
        fill(&g, g.stream, (void *)t.data, i, WORDS);
        ok(rd_dump(tap_of(d, "x"), &t, &err));
    }
    launch_graph(&g, capture_end(&g, g.stream), g.stream);
    ok(rd_graph_end(graph, &err));
    hold_writer(d);
    uint64_t before = driver_calls();
    ok(rd_graph_replayed(graph, g.stream, &err));
    expect_int(driver_calls() - before, <=, 5);
    release_writer();
    ok(rd_close(d, -1, &err));
    rd_graph_destroy(graph);
    struct reading r = read_run(NULL);
    for (uint32_t i = 0; i < 100; i++)
        expect_next_filled(&r, i);
    expect(!read_next(&r));
}

START_TEST(the_arena_is_allocated_only_once_a_tensor_is_to_be_stored)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_tensor t = word_tensor(&g);
    expect_int(setenv("DOUBLE_MEMORY_MIB", "0", 1), ==, 0);
    struct rd_dumper *d = open_run("data", "stats");
    ok(rd_prepare_device(d, RD_DEVICE_CUDA, 0, NULL, &err));
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    ok(rd_flush(d, -1, &err));
    expect_int(count_events("warning", "no room"), ==, 0);

    ok(rd_reconfigure(d, NULL, &err));
    ok(rd_step(d, 1, &err));
    ok(rd_prepare_device(d, RD_DEVICE_CUDA, 0, NULL, &err));
    ok(rd_close(d, -1, &err));
    expect_int(count_events("warning", "no room"), ==, 1);
}

START_TEST(a_device_that_failed_to_open_is_not_tried_again)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_tensor t = word_tensor(&g);
    expect_int(setenv("DOUBLE_NO_KERNELS", "1", 1), ==, 0);
    struct rd_dumper *d = open_run();
    fails(rd_prepare_device(d, RD_DEVICE_CUDA, 0, NULL, &err), EIO, "loading the kernels");
    uint64_t before = driver_calls();
    for (int i = 0; i < 3; i++)
        fails(rd_dump(tap_of(d, "x"), &t, &err), EIO, "loading the kernels");
    expect_int(driver_calls(), ==, before);
    ok(dump_pattern(tap_of(d, "host"), 8, 0));
    ok(rd_close(d, -1, &err));
    expect_listing("0: host");
    expect_int(run_status().dropped, ==, 3);
}

START_TEST(a_tensor_may_not_span_the_gap_between_two_allocations)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    uintptr_t a = (uintptr_t)gear_alloc(&g, 100), b = (uintptr_t)gear_alloc(&g, 100);
    int64_t span = (int64_t)(rd_max(a, b) - rd_min(a, b)) + 100;
    struct rd_tensor t = gear_tensor(&g, (void *)rd_min(a, b), RD_U8, &span, 1);
    struct rd_dumper *d = open_run();
    fails(rd_dump(tap_of(d, "x"), &t, &err), EINVAL, "reaches outside");
    ok(rd_close(d, -1, &err));
}

void driver_tests(Suite *suite, TCase *tc, uint32_t type)
{
    add_device_test(tc, close_does_not_wait_for_a_stuck_stream_that_it_has_no_work_in, type);
    add_device_test(tc, dropping_never_waits_even_for_a_large_tensor, type);
    if (type == RD_DEVICE_OPENCL)
        add_table(tc, any_opencl_buffer_can_be_dumped, buffer_cases);
    else
        add_device_test(tc, the_exception_scene_has_the_inputs_of_the_op_that_faulted, type);
    if (type != RD_DEVICE_CUDA)
        return;
    tcase_add_test(tc, statistics_from_before_a_fault_are_all_saved);
    add_table(tc, a_dump_follows_the_work_of_a_default_stream, stream_cases);
    if (has_second_device(type))
        tcase_add_test(tc, a_pointer_of_another_gpu_is_refused);
    tc = add_case(suite, "cuda", lack_of_cuda_double());
    if (!tc)
        return;
    add_table(tc, a_record_takes_three_driver_calls, calls_cases);
    tcase_add_test(tc, the_statistics_of_a_graph_reach_the_host_in_one_launch);
    tcase_add_test(tc, the_arena_is_allocated_only_once_a_tensor_is_to_be_stored);
    tcase_add_test(tc, a_tensor_may_not_span_the_gap_between_two_allocations);
    tcase_add_test(tc, a_device_that_failed_to_open_is_not_tried_again);
}
