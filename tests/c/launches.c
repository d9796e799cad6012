/* What statistics cost on CUDA: batches, shared readings, and graphs of a real size. */
#include "capture/device_work.h"
#include "capture/dump.h"
#include "work.h"

#define WORDS 4096
#define LARGE_WORDS (4 * RD_MIB)

static struct gear g;

static struct rd_tensor filled_tensor(uint32_t dtype, const int64_t *count, uint32_t word)
{
    size_t nbytes = (size_t)*count * rd_dtype_bytes(dtype);
    struct rd_tensor t = gear_tensor(&g, gear_alloc(&g, nbytes), dtype, count, 1);
    fill(&g, g.stream, (void *)t.data, word, (uint32_t)(nbytes / 4));
    return t;
}

static struct rd_tensor word_tensor(uint32_t word)
{
    static const int64_t count = WORDS;
    return filled_tensor(RD_U32, &count, word);
}

static void expect_maxima(const char *name, const uint32_t *maxima, size_t count)
{
    struct reading r = read_run(FILTER(.name = name));
    for (size_t i = 0; i < count; i++) {
        expect(read_next(&r));
        expect_int(r.record->stats->max.u, ==, maxima[i]);
    }
    expect(!read_next(&r));
}

static const struct batch_case {
    const char *name;
    const char *ring_slots;
} batch_cases[] = {
    {.name = "with room", .ring_slots = "1024"},
    {.name = "with a ring that is smaller than a batch", .ring_slots = "4"},
};

/* Some begin at odd elements, some take several groups, and those of I32 cannot join. */
START_TEST(a_batch_gives_each_tensor_its_own_statistics)
{
    static unsigned char data[2 * RD_MIB];
    static const uint32_t dtypes[] = {RD_F32, RD_BF16, RD_F16, RD_F32, RD_I32};
    fill_pattern(data, sizeof(data), 3);
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    void *memory = gear_alloc(&g, sizeof(data));
    gear_upload(&g, memory, 0, data, sizeof(data));
    struct rd_dumper *d = open_run("data", "stats", "ring_slots", ROW(batch_cases)->ring_slots);
    struct rd_open_batch batch = {};
    for (uint32_t i = 0; i < 300; i++) {
        int64_t count = i % 37 ? 1 + i * 7 : 400000;
        struct rd_tensor t = gear_tensor(&g, memory, dtypes[i % rd_countof(dtypes)], &count, 1);
        t.offset_bytes = t.task_id = i * 4;
        ok(rd_dump_in_batch(tap_of(d, "x"), &t, &batch, &err));
    }
    ok(rd_dump_batch_end(tap_of(d, "x"), &batch, &err));
    ok(rd_close(d, -1, &err));
    size_t count = 0;
    for (struct reading r = read_run(NULL); read_next(&r); count++)
        expect_stats(r.record, data + r.record->task_id);
    expect_int(count, ==, 300);
}

static const struct selection_case {
    const char *name;
    const char *data;
} selection_cases[] = {{.name = "tensors", .data = "tensor"}, {.name = "statistics", .data = "stats"}};

static void select_only(struct rd_dumper *d, const char *name, const char *data)
{
    struct rd_config *config;
    ok(rd_config_create(&config, &err));
    ok(rd_config_set(config, "include", name, &err));
    ok(rd_config_set(config, "data", data, &err));
    ok(rd_reconfigure(d, config, &err));
    rd_config_destroy(config);
}

struct captured {
    struct rd_graph *graph;
    void *launchable;
};

/* It dumps the tensor to each name in turn, for so many rounds. */
static struct captured capture(struct rd_dumper *d, const struct rd_tensor *t, const char *names, int rounds)
{
    struct captured c;
    ok(rd_graph_begin(d, &c.graph, &err));
    capture_begin(&g, g.stream);
    for (int round = 0; round < rounds; round++)
        for (const char *name = names; *name; name++)
            ok(rd_dump(tap_of(d, (char[]){*name, 0}), t, &err));
    c.launchable = capture_end(&g, g.stream);
    ok(rd_graph_end(c.graph, &err));
    return c;
}

static void replay(struct captured c)
{
    ok(rd_graph_prepare(c.graph, g.stream, &err));
    launch_graph(&g, c.launchable, g.stream);
    ok(rd_graph_replayed(c.graph, g.stream, &err));
}

START_TEST(the_selection_can_change_between_replays)
{
    const char *data = ROW(selection_cases)->data;
    const char *const selected[] = {"a", "b", "b", "a"};
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", data, "include", "a");
    struct rd_tensor t = word_tensor(0);
    struct captured c = capture(d, &t, "ab", 1);
    for (uint32_t step = 0; step < rd_countof(selected); step++) {
        select_only(d, selected[step], data);
        ok(rd_step(d, step, &err));
        fill(&g, g.stream, (void *)t.data, 10 + step, WORDS);
        replay(c);
    }
    ok(rd_close(d, -1, &err));
    rd_graph_destroy(c.graph);
    expect_maxima("a", (uint32_t[]){10, 13}, 2);
    expect_maxima("b", (uint32_t[]){11, 12}, 2);
    expect_verdict(RD_CLEAN);
}

START_TEST(what_a_replay_has_not_read_is_a_skip)
{
    const char *data = ROW(selection_cases)->data;
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", data, "include", "a");
    struct rd_tensor t = word_tensor(0);
    tap_of(d, "never given");
    struct captured c = capture(d, &t, "ab", 1);
    select_only(d, "*", data);
    ok(rd_step(d, 1, &err));
    launch_graph(&g, c.launchable, g.stream);
    fails(rd_graph_replayed(c.graph, g.stream, &err), ENOTSUP, "rd_graph_prepare");
    ok(rd_close(d, -1, &err));
    rd_graph_destroy(c.graph);
    expect_int(count_records(NULL), ==, 1);
    expect_int(count_events("skip", "rd_graph_prepare"), ==, 1);
    expect_int(count_events("skip", "config changed"), ==, 1);
}

/* The rest count on the double. */

START_TEST(a_large_tensor_takes_one_launch_and_sends_one_result)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor t = filled_tensor(RD_U32, &(int64_t){LARGE_WORDS}, 7);
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    ok(rd_flush(d, -1, &err));
    expect_int(double_count("launches"), ==, 1);
    expect_int(double_count("result bytes sent"), <=, 128);
    expect_int(counters_of(d).fetched_bytes, ==, double_count("result bytes sent"));
    ok(rd_close(d, -1, &err));
    expect_maxima("x", (uint32_t[]){7}, 1);
}

static const struct sharing_case {
    const char *name;
    bool is_written, is_shorter, is_in_other_stream;
    uint64_t later_launches;
} sharing_cases[] = {
    {.name = "unchanged", .later_launches = 1},
    {.name = "written unseen", .is_written = true, .later_launches = 2},
    {.name = "another view", .is_shorter = true, .later_launches = 2},
    {.name = "another stream", .is_in_other_stream = true, .later_launches = 2},
};

/* The writer is done with the first record before the second is dumped, so only the reading keeps the result. */
START_TEST(a_tap_shares_a_reading_only_after_a_trial)
{
    const struct sharing_case *row = ROW(sharing_cases);
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor t = word_tensor(0), again = t;
    again.shape = &(int64_t){row->is_shorter ? WORDS / 2 : WORDS};
    if (row->is_in_other_stream)
        again.stream = gear_stream(&g);
    uint32_t expected[3];
    for (uint32_t i = 0; i < rd_countof(expected); i++) {
        uint64_t launches = double_count("launches");
        struct rd_reading reading = {};
        fill(&g, g.stream, (void *)t.data, i, WORDS);
        ok(rd_dump_shared(tap_of(d, "first"), &t, &reading, &err));
        ok(rd_flush(d, -1, &err));
        expected[i] = row->is_written ? 100 + i : i;
        fill(&g, again.stream, (void *)t.data, expected[i], WORDS);
        ok(rd_dump_shared(tap_of(d, "second"), &again, &reading, &err));
        rd_reading_release(&reading);
        ok(rd_flush(d, -1, &err));
        expect_int(double_count("launches") - launches, ==, i ? row->later_launches : 2);
    }
    ok(rd_close(d, -1, &err));
    expect_maxima("second", expected, rd_countof(expected));
}

/* The graph is never launched, since the double would take minutes. The stream is held, so no room comes back. */
START_TEST(a_graph_of_5000_large_tensors_is_dumped_with_no_wait_and_no_drop)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_with((const char *[]){"data", "stats", "on_full", "drop", NULL});
    struct rd_tensor t = filled_tensor(RD_U32, &(int64_t){LARGE_WORDS}, 7);
    ok(rd_prepare_device(d, RD_DEVICE_CUDA, 0, NULL, &err));
    struct captured c = capture(d, &t, "x", 5000);
    struct gate gate;
    gate_close(&g, g.stream, &gate);
    for (int i = 0; i < 3; i++)
        ok(rd_graph_replayed(c.graph, g.stream, &err));
    expect_int(counters_of(d).dropped, ==, 0);
    expect_int(double_count("launches"), ==, 5000 + 3);
    gate_open(&g, &gate);
    ok(rd_close(d, -1, &err));
    rd_graph_destroy(c.graph);
    expect_int(count_records(NULL), ==, 15000);
}

START_TEST(two_hundred_graphs_share_the_kernels_and_take_little_memory)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", "stats");
    struct rd_tensor t = filled_tensor(RD_U32, &(int64_t){LARGE_WORDS}, 7);
    ok(rd_prepare_device(d, RD_DEVICE_CUDA, 0, NULL, &err));
    uint64_t before = double_count("allocated bytes");
    struct rd_graph *graphs[200];
    for (size_t i = 0; i < rd_countof(graphs); i++)
        graphs[i] = capture(d, &t, "x", 900).graph;
    expect_int(double_count("allocated bytes") - before, <, 36 * RD_MIB);
    expect_int(double_count("modules"), ==, 1);
    for (size_t i = 0; i < rd_countof(graphs); i++)
        rd_graph_destroy(graphs[i]);
    expect_int(double_count("allocated bytes"), ==, before);
    ok(rd_close(d, -1, &err));
}

START_TEST(a_replay_reads_only_what_its_step_selects)
{
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", "stats", "include", "a", "every", "2");
    struct rd_tensor t = word_tensor(0);
    struct captured c = capture(d, &t, "abc", 300);
    for (uint32_t step = 0; step < 4; step++) {
        uint64_t before = double_count("tensor bytes read");
        ok(rd_step(d, step, &err));
        replay(c);
        gear_sync(&g, g.stream);
        expect_int(double_count("tensor bytes read") - before, ==, step % 2 ? 0 : 300 * 4 * WORDS);
    }
    ok(rd_close(d, -1, &err));
    rd_graph_destroy(c.graph);
    expect_int(count_records(NULL), ==, 600);
    expect_verdict(RD_CLEAN);
}

START_TEST(the_driver_is_asked_about_each_of_many_allocations_once_a_second)
{
    static struct rd_tensor tensors[1000];
    static const int64_t count = 4;
    expect(gear_open(&g, RD_DEVICE_CUDA, &err));
    struct rd_dumper *d = open_run("data", "stats", "ring_slots", "8192");
    for (size_t i = 0; i < rd_countof(tensors); i++)
        tensors[i] = filled_tensor(RD_U32, &count, 0);
    uint64_t start_ns = rd_now_ns();
    for (size_t i = 0; i < 5 * rd_countof(tensors); i++)
        ok(rd_dump(tap_of(d, "x"), &tensors[i * 7 % rd_countof(tensors)], &err));
    uint64_t seconds = (rd_now_ns() - start_ns) / RD_SECOND + 1;
    expect_int(double_count("pointer queries"), <=, seconds * rd_countof(tensors));
    ok(rd_close(d, -1, &err));
}

void launch_tests(Suite *suite, TCase *tc)
{
    add_table(tc, a_batch_gives_each_tensor_its_own_statistics, batch_cases);
    add_table(tc, the_selection_can_change_between_replays, selection_cases);
    add_table(tc, what_a_replay_has_not_read_is_a_skip, selection_cases);
    tc = add_case(suite, "cuda", lack_of_cuda_double());
    if (!tc)
        return;
    tcase_add_test(tc, a_large_tensor_takes_one_launch_and_sends_one_result);
    add_table(tc, a_tap_shares_a_reading_only_after_a_trial, sharing_cases);
    tcase_add_test(tc, a_graph_of_5000_large_tensors_is_dumped_with_no_wait_and_no_drop);
    tcase_add_test(tc, two_hundred_graphs_share_the_kernels_and_take_little_memory);
    tcase_add_test(tc, a_replay_reads_only_what_its_step_selects);
    tcase_add_test(tc, the_driver_is_asked_about_each_of_many_allocations_once_a_second);
}
