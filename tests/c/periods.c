/* A failure is judged by the config in force when it happened, and a request to save expires. ' stands for ".
 * The writer is held while the config changes, so that it always comes too late. */
#include <math.h>
#include <signal.h>

#include "ringdump/global.h"
#include "support.h"

static void dump_value(struct rd_dumper *d, const char *name, float value)
{
    struct rd_tensor tensor = {.size = sizeof(tensor), .data = &value, .dtype = RD_F32, .task_id = (uint32_t)*name};
    ok(rd_dump(tap_of(d, name), &tensor, &err));
}

static void dump_steps(struct rd_dumper *d, int64_t first, int64_t last)
{
    for (int64_t step = first; step <= last; step++) {
        ok(rd_step(d, step, &err));
        dump_value(d, "x", 1);
    }
}

static void change_config(struct rd_dumper *d, const char *json, int64_t step)
{
    struct rd_config *config;
    ok(parse_config(&config, json));
    ok(rd_reconfigure(d, config, &err));
    rd_config_destroy(config);
    ok(rd_step(d, step, &err));
}

static void by_call(struct rd_dumper *d)
{
    expect_int(rd_trigger(d, "a call", &err), ==, 1);
}

static void by_signal(struct rd_dumper *d)
{
    raise(SIGUSR1);
}

static void by_value(struct rd_dumper *d)
{
    dump_value(d, "x", NAN);
}

static void by_op(struct rd_dumper *d)
{
    ok(rd_exception(tap_of(d, "x"), "an op", NULL, &err));
}

static void by_task(struct rd_dumper *d)
{
    struct rd_device_exception exception = {.size = sizeof(exception), .task_id = 'x'};
    ok(rd_global_exception_add(&exception, &err));
}

static const struct cause_case {
    const char *name;
    void (*raise)(struct rd_dumper *d);
    const char *listing;
} causes[] = {
    {.name = "rd_trigger", .raise = by_call, .listing = "0: x~ 1: x 2: x 3: x"},
    {.name = "a signal", .raise = by_signal, .listing = "0: x~ 1: x 2: x 3: x"},
    {.name = "a NaN", .raise = by_value, .listing = "0: x~ 1: x 2: x 3: x x"},
    {.name = "rd_exception", .raise = by_op, .listing = "0: x~ 1: x 2: x 3: x"},
    {.name = "a device's exception", .raise = by_task, .listing = "0: x~ 1: x 2: x 3: x"},
};

START_TEST(a_later_config_does_not_undo_a_trigger)
{
    const struct cause_case *row = ROW(causes);
    struct rd_dumper *d = open_run("keep_last", "2", "trigger_signal", "SIGUSR1");
    hold_writer(d);
    dump_steps(d, 0, 3);
    row->raise(d);
    change_config(d, "{'ringdump': {'data': 'stats', 'max_triggers': 0}}", 4);
    release_writer();
    ok(rd_close(d, -1, &err));
    expect_listing(row->listing);
}

START_TEST(a_later_config_does_not_make_a_trigger)
{
    struct rd_dumper *d = open_run("keep_last", "2", "trigger_above", "100");
    hold_writer(d);
    dump_value(d, "x", 50);
    change_config(d, "{'ringdump': {'keep_last': 2, 'trigger_above': 10}}", 1);
    dump_value(d, "x", 5);
    release_writer();
    ok(rd_close(d, -1, &err));
    expect_listing("0: x~ 1: x~");
}

static int release_when_disabled(uint64_t switches, const char *json, size_t nbytes)
{
    release_writer();
    return 0;
}

START_TEST(an_exception_is_saved_although_dumping_is_then_disabled)
{
    const char *json = "{'dump': {'dump_path': 'run', 'dump_scene': 'aic_err_norm_dump'}}";
    struct rd_dumper *d;
    ok(rd_global_enable(0, requote(json), strlen(json), &err));
    ok(rd_global_dumper(&d, &err));
    ok(rd_global_register(1, NULL, release_when_disabled, &err));
    hold_writer(d);
    dump_value(d, "x", 1);
    dump_value(d, "y", 1);
    by_task(d);
    ok(rd_global_disable(&err));
    by_task(d); /* Now nothing is armed. */
    ok(rd_global_close(&err));
    expect_listing("0: x");
    expect_int(count_events("exception", "task 120"), ==, 1);
}

START_TEST(steps_that_are_run_again_are_not_saved_again_and_can_fire_again)
{
    struct rd_dumper *d = open_run("keep_last", "1", "max_triggers", "2");
    dump_steps(d, 0, 1);
    by_value(d);
    dump_steps(d, 0, 1);
    ok(rd_flush(d, -1, &err));
    expect_listing("0: x 1: x x 0: x~ 1: x~");
    by_value(d);
    ok(rd_close(d, -1, &err));
    expect_listing("0: x 1: x x 0: x 1: x x");
    expect_int(count_events("trigger", "non-finite"), ==, 2);
}

START_TEST(every_op_of_a_long_step_can_overflow)
{
    enum { OPS = 30000 }; /* If each save walked the step, this would take half a minute under the sanitizers. */
    struct rd_config *config;
    struct rd_dumper *d;
    ok(parse_config(&config, "{'dump': {'dump_path': 'run', 'dump_debug': 'on'}, 'ringdump': {'arena_size': '4MiB'}}"));
    ok(rd_open(&d, NULL, config, &err));
    rd_config_destroy(config);
    struct rd_tensor tensor = {.size = sizeof(tensor), .data = &(float){NAN}, .dtype = RD_F32};
    for (int i = 0; i < OPS; i++) {
        char name[16];
        snprintf(name, sizeof(name), "op%d", i % (OPS / 2));
        struct rd_op_info info = {
            .size = sizeof(info), .name = name, .model = "m", .input_count = 1, .output_count = 1};
        struct rd_op_call call = {.size = sizeof(call), .inputs = &tensor, .outputs = &tensor};
        struct rd_op *op;
        ok(rd_op_get(d, &info, &op, &err));
        ok(rd_dump_op(op, &call, &err));
    }
    ok(rd_close(d, -1, &err));
    expect_int(count_records(NULL), ==, 2 * OPS);
}

void period_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "periods", NULL);
    add_table(tc, a_later_config_does_not_undo_a_trigger, causes);
    tcase_add_test(tc, a_later_config_does_not_make_a_trigger);
    tcase_add_test(tc, an_exception_is_saved_although_dumping_is_then_disabled);
    tcase_add_test(tc, steps_that_are_run_again_are_not_saved_again_and_can_fire_again);
    tcase_add_test(tc, every_op_of_a_long_step_can_overflow);
}
