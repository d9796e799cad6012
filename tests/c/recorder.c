/* The flight recorder and its triggers. */
#include <math.h>

#include "support.h"

static struct rd_dumper *d;

static void put(const char *name, uint32_t kind, float value)
{
    struct rd_tap *tap;
    uint32_t flags = strcmp(name, "scaler") ? 0 : RD_TAP_SCALER;
    struct rd_tap_info info = {.size = sizeof(info), .kind = kind, .name = name, .flags = flags};
    ok(rd_tap_get(d, &info, &tap, &err));
    float values[] = {value, flags ? 0 : 0.5F};
    struct rd_tensor t = {.size = sizeof(t), .data = values, .shape = (int64_t[]){2}, .ndim = 1, .dtype = RD_F32};
    ok(rd_dump(tap, &t, &err));
}

/* At each step, "x" has the next value. */
static void run_values(const float *values, size_t count)
{
    for (size_t step = 0; step < count; step++) {
        ok(rd_step(d, (int64_t)step, &err));
        put("x", RD_KIND_OUTPUT, values[step]);
    }
    ok(rd_close(d, -1, &err));
    expect_verdict(RD_CLEAN);
    expect_sealed();
}
#define RUN(...) run_values((float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

static const struct nan_case {
    const char *name;
    const char *options[4];
    bool flush_within_step;
} nan_cases[] = {
    {.name = "statistics that dump on a NaN", .options = {"data", "stats", "on_nonfinite", "dump"}},
    {.name = "keep_last alone, flushed within each step", .flush_within_step = true},
};

START_TEST(a_nan_saves_its_whole_step_and_those_before_it_once)
{
    const struct nan_case *row = ROW(nan_cases);
    d = open_run("keep_last", "1", row->options[0], row->options[1], row->options[2], row->options[3]);
    for (int64_t step = 0; step < 6; step++) {
        ok(rd_step(d, step, &err));
        put("a", RD_KIND_OUTPUT, 1);
        put("b", RD_KIND_OUTPUT, step < 3 ? 1 : NAN);
        if (row->flush_within_step)
            ok(rd_flush(d, -1, &err));
        put("c", RD_KIND_GRAD_OUTPUT, step < 3 ? 1 : NAN);
    }
    ok(rd_flush(d, -1, &err));
    expect_int(counters_of(d).triggers, ==, 1);
    expect_int(counters_of(d).records, ==, 18);
    expect_int(counters_of(d).bytes, ==, 48);
    ok(rd_close(d, -1, &err));
    expect_listing("0: a~ b~ c~ 1: a~ b~ c~ 2: a b c 3: a b c 4: a~ b~ c~ 5: a~ b~ c~");
    expect_int(count_events("trigger", "b (output) has non-finite values: 1 NaN"), ==, 1);
    expect_int(count_events("trigger", ""), ==, 1);
    expect_int(count_events("note", "max_triggers"), ==, 1);
    expect_verdict(RD_CLEAN);
    expect_sealed();
}

START_TEST(triggers_fire_up_to_their_limit)
{
    d = open_run("keep_last", "0", "max_triggers", "2");
    RUN(1, INFINITY, 1, NAN, NAN);
    expect_listing("0: x~ 1: x 2: x~ 3: x 4: x~");
}

START_TEST(negative_infinity_of_unknown_origin_fires_once_and_leaves_the_trigger)
{
    d = open_run("keep_last", "0");
    RUN(-INFINITY, -INFINITY, NAN, NAN);
    expect_listing("0: x 1: x~ 2: x 3: x~");
}

START_TEST(replay_triggers_without_the_recorder)
{
    d = open_run("replay", "true", "data", "stats");
    expect_int(rd_armed(d), ==, RD_ARMED_REPLAY);
    put("a", RD_KIND_OUTPUT, 1);
    expect_int(rd_await_triggers(d, &err), ==, 0);
    put("b", RD_KIND_OUTPUT, NAN);
    expect_int(rd_await_triggers(d, &err), ==, 1);
    ok(rd_close(d, -1, &err));
    expect_listing("0: a~ b~");
}
END_TEST

START_TEST(a_threshold_arms_the_recorder_for_statistics)
{
    d = open_run("data", "stats", "trigger_above", "1e3");
    RUN(1, 1000, NAN, -1001, 5000);
    expect_listing("0: x~ 1: x~ 2: x~ 3: x 4: x~");
    expect_int(count_events("trigger", "absmax 1001, over trigger_above"), ==, 1);
}

START_TEST(a_jump_is_judged_against_the_recent_past)
{
    d = open_run("keep_last", "1", "trigger_jump", "10", "trigger_stat", "l2");
    RUN(1, 50, 40, 60, 300, 9000, 1);
    expect_listing("0: x~ 1: x~ 2: x~ 3: x~ 4: x 5: x 6: x~");
    expect_int(count_events("trigger", "l2 9000, a jump to 99.8 times"), ==, 1);
}

START_TEST(only_the_named_taps_trigger)
{
    d = open_run("keep_last", "0", "trigger_names", "y");
    put("y", RD_KIND_OUTPUT, 1);
    RUN(NAN);
    expect_listing("0: y~ x~");
}

START_TEST(a_step_that_the_scaler_skipped_is_labelled_and_costs_no_trigger)
{
    d = open_run("keep_last", "0", "on_nonfinite", "raise");
    put("scaler", RD_KIND_TENSOR, 0);
    for (int64_t step = 0; step < 6; step++) { /* Two steps to each word. */
        ok(rd_step(d, step, &err));
        put("g", RD_KIND_PARAM_GRAD, step == 2 || step == 4 ? NAN : 1);
        if (step % 2)
            put("scaler", RD_KIND_TENSOR, step == 3);
    }
    fails(rd_close(d, -1, &err), EDOM, "at step 4, g (param_grad) has non-finite");
    expect_listing("0: g~ 1: g~ 2: g~ 3: g~ 4: g 5: g~");
    json_t *labels = run_events("scaler_skip");
    int first, last;
    expect_int(json_unpack(labels, "[{si si}!]", "first_step", &first, "last_step", &last), ==, 0);
    expect_int(first, ==, 2);
    expect_int(last, ==, 3);
    json_decref(labels);
}

START_TEST(a_scaler_that_skips_for_ever_does_not_hide_a_nan)
{
    d = open_run("keep_last", "0");
    put("scaler", RD_KIND_TENSOR, 0);
    for (int64_t step = 0; step < 200; step++) {
        ok(rd_step(d, step, &err));
        put("g", RD_KIND_PARAM_GRAD, NAN);
        put("scaler", RD_KIND_TENSOR, 1);
    }
    ok(rd_close(d, -1, &err));
    expect_int(count_events("trigger", ""), ==, 1);
    expect_int(count_events("scaler_skip", ""), ==, 200);
}

START_TEST(raise_comes_at_the_next_step_with_the_tensors_durable)
{
    d = open_run("keep_last", "1", "on_nonfinite", "raise");
    for (int64_t step = 0; step < 3; step++) {
        ok(rd_step(d, step, &err));
        put("x", RD_KIND_OUTPUT, step == 2 ? NAN : 1);
    }
    fails(rd_step(d, 3, &err), EDOM, "at step 2, x (output) has non-finite values");
    expect_listing("0: x~ 1: x 2: x");
    ok(rd_step(d, 4, &err));
    ok(rd_close(d, -1, &err));
}

START_TEST(a_pool_that_is_too_small_keeps_the_newest_and_the_run_says_so)
{
    d = open_run("keep_last", "5", "keep_size", "64KiB");
    for (uint32_t step = 0; step < 6; step++) {
        ok(rd_step(d, step, &err));
        ok(dump_pattern(tap_of(d, "x"), 20000, step));
    }
    ok(dump_pattern(tap_of(d, "huge"), 70000, 0));
    ok(rd_flush(d, -1, &err));
    expect_int(rd_trigger(d, "asked", &err), ==, 1);
    expect_int(rd_trigger(d, "again", &err), ==, 0);
    ok(rd_close(d, -1, &err));
    expect_listing("0: x~ 1: x~ 2: x~ 3: x 4: x 5: x huge~");
    expect_int(check_patterns(), ==, 3);
    expect_int(count_events("warning", "steps 0 to 5 did not fit in keep_size"), ==, 1);
}

static const struct ring_case {
    const char *name;
    const char *slots;
} ring_cases[] = {
    {.name = "a roomy ring", .slots = "256"},
    {.name = "a ring of two slots", .slots = "2"},
};

/* The pool wraps many times, holds two steps at most, and is saved from while it fills. */
START_TEST(what_is_saved_is_right_under_any_mix_of_sizes)
{
    const struct ring_case *row = ROW(ring_cases);
    d = open_run("keep_last", "1", "keep_size", "2MiB", "max_triggers", "1000", "ring_slots", row->slots);
    uint64_t random = 7;
    uint32_t seed = 0;
    for (int64_t step = 0; step < 120; step++) {
        ok(rd_step(d, step, &err));
        for (int i = 0; i < 8; i++)
            ok(dump_pattern(tap_of(d, "x"), next_random(&random) % (i ? 30000 : 500000), seed++));
        if (step % 5 == 4)
            expect_int(rd_trigger(d, "asked", &err), ==, 1);
    }
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, 24 * 16);
    expect_int(count_records(NULL), ==, seed);
    expect_int(count_events("warning", ""), ==, 0);
    expect_verdict(RD_CLEAN);
    expect_sealed();
}

static void save_late_and_die(void *arg)
{
    d = open_run("keep_last", "1", "max_disk", "8MiB");
    ok(dump_pattern(tap_of(d, "x"), 1000, 1));
    ok(rd_step(d, 1, &err));
    struct rd_tap *filler = tap_of(d, "filler");
    ok(rd_step(d, 5, &err));
    for (int i = 0; i < 30000; i++) /* The index rolls several times. */
        ok(dump_pattern(filler, 0, 0));
    ok(rd_flush(d, -1, &err));
    ok(rd_step(d, 1, &err));
    ok(rd_trigger(d, "asked", &err));
    ok(rd_flush(d, -1, &err));
}

START_TEST(recovery_keeps_a_payload_whose_record_is_many_files_back)
{
    expect_int(in_child(save_late_and_die, NULL), ==, 0);
    expect_int(file_size("run/rank-00000/000004.index"), >, 0);
    recover();
    expect_sealed();
    expect_int(check_patterns(), ==, 1);
}

void recorder_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "recorder", NULL);
    add_table(tc, a_nan_saves_its_whole_step_and_those_before_it_once, nan_cases);
    tcase_add_test(tc, triggers_fire_up_to_their_limit);
    tcase_add_test(tc, negative_infinity_of_unknown_origin_fires_once_and_leaves_the_trigger);
    tcase_add_test(tc, replay_triggers_without_the_recorder);
    tcase_add_test(tc, a_threshold_arms_the_recorder_for_statistics);
    tcase_add_test(tc, a_jump_is_judged_against_the_recent_past);
    tcase_add_test(tc, only_the_named_taps_trigger);
    tcase_add_test(tc, a_step_that_the_scaler_skipped_is_labelled_and_costs_no_trigger);
    tcase_add_test(tc, a_scaler_that_skips_for_ever_does_not_hide_a_nan);
    tcase_add_test(tc, raise_comes_at_the_next_step_with_the_tensors_durable);
    tcase_add_test(tc, a_pool_that_is_too_small_keeps_the_newest_and_the_run_says_so);
    add_table(tc, what_is_saved_is_right_under_any_mix_of_sizes, ring_cases);
    tcase_add_test(tc, recovery_keeps_a_payload_whose_record_is_many_files_back);
}
