/* Overflow and exception dumps. The watcher is in the conformance suite. */
#include "ringdump/global.h"
#include "work.h"

#define ONE 0x3c00
#define INFINITE 0x7c00

static struct rd_op *op_of(struct rd_dumper *d, const char *name)
{
    struct rd_op *op;
    struct rd_op_info info = {.size = sizeof(info),
                              .name = name,
                              .model = "m",
                              .op_type = "Mul",
                              .input_count = 1,
                              .output_count = 2,
                              .workspace_count = 1};
    ok(rd_op_get(d, &info, &op, &err));
    return op;
}

/* Tasks are numbered by the letter. Only the first output is as given. */
static void launch(struct rd_dumper *d, const char *name, uint16_t input, uint16_t output)
{
    struct rd_tensor in = {.size = sizeof(in), .data = &input, .shape = (int64_t[]){1, 1}, .ndim = 2, .dtype = RD_F16};
    struct rd_tensor outs[2] = {in, in};
    outs[0].data = &output;
    outs[1].data = &(uint16_t){ONE};
    ok(rd_attributes_get(d, "{\"axis\": 1}", &in.attributes, &err));
    struct rd_op_call call = {.size = sizeof(call),
                              .inputs = &in,
                              .outputs = outs,
                              .workspaces = &in,
                              .task_id = (uint32_t)*name,
                              .stream_id = 3};
    ok(rd_dump_op(op_of(d, name), &call, &err));
}

START_TEST(overflow_writes_only_the_call_whose_output_is_not_finite)
{
    struct rd_dumper *d = open_scene("'dump_debug': 'on'");
    for (int64_t step = 0; step < 3000; step++) {
        ok(rd_step(d, step, &err));
        launch(d, "a", ONE, ONE);
        launch(d, "b", ONE, ONE);
        launch(d, "b", 0x7bff, step == 2500 ? INFINITE : ONE);
        launch(d, "c", step == 2500 ? INFINITE : ONE, ONE);
    }
    ok(rd_close(d, -1, &err));
    expect_listing("2500: b< b b");
    struct reading r = read_run(NULL);
    expect(read_next(&r));
    expect_int(r.record->call, ==, 1);
    expect_real(r.record->stats->max.f, ==, 65504);
    expect_payload(&r, &(uint16_t){0x7bff}, 2);
    read_close(&r);
    expect_verdict(RD_CLEAN);
}

/* The first exception's detail has these words if they are wanted, and otherwise lacks them. */
static void expect_detail(const char *words, bool wanted)
{
    json_t *events = run_events("exception");
    const char *detail = json_string_value(json_object_get(json_array_get(events, 0), "detail"));
    bool found = detail && strstr(detail, words);
    if (found != wanted)
        fail_test("the detail \"%.900s\" %s \"%s\"", detail ? detail : "(null)", found ? "has" : "lacks", words);
    json_decref(events);
}

static void add_exception(uint32_t task)
{
    struct rd_device_exception e = {
        .size = sizeof(e), .device_index = 0, .stream_id = 3, .task_id = task, .thread_id = 77, .code = 507};
    ok(rd_global_exception_add(&e, &err));
}

static const struct scene_case {
    const char *name;
    bool describes_tensors;
    bool has_call_stack;
} scene_cases[] = {
    {.name = "lite_exception"},
    {.name = "aic_err_brief_dump"},
    {.name = "aic_err_norm_dump", .describes_tensors = true},
    {.name = "aic_err_detail_dump", .describes_tensors = true, .has_call_stack = true},
};

START_TEST(an_exception_saves_its_op_with_the_detail_of_the_scene)
{
    const struct scene_case *row = ROW(scene_cases);
    char members[64];
    snprintf(members, sizeof(members), "'dump_scene': '%s'", row->name);
    struct rd_dumper *d = open_scene(members);
    for (int64_t step = 0; step < 4; step++) {
        ok(rd_step(d, step, &err));
        launch(d, "a", ONE, ONE);
        launch(d, "b", ONE, ONE);
        if (step == 2)
            add_exception('a');
    }
    ok(rd_flush(d, -1, &err));
    expect_listing("2: a< a a aw");
    expect_int(count_events("exception", "exception 507 on device 0, stream 3, task 97, thread 77"), ==, 1);
    expect_detail("input 0: F16 [1, 1] {\"axis\": 1}", row->describes_tensors);
    expect_detail("host call stack:\n  ", row->has_call_stack);
    add_exception('z');
    ok(rd_close(d, -1, &err));
    expect_int(count_events("warning", "no tensor of the op that failed"), ==, 1);
}

static void *add_exceptions(void *arg)
{
    for (uint32_t i = 0; i < 500; i++)
        add_exception(i);
    return NULL;
}

START_TEST(the_list_takes_exceptions_from_any_thread)
{
    pthread_t threads[3];
    struct rd_device_exception e = {.size = sizeof(e)};
    expect_int(rd_global_exception_get(0, &e, &err), ==, 0);
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, add_exceptions, NULL);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    expect_int(rd_global_exception_get(0, &e, &err), ==, 1);
    expect_int(e.task_id, ==, 0);
    expect_int(e.thread_id, ==, 77);
    expect_int(e.code, ==, 507);
    expect_int(rd_global_exception_get(1499, &e, &err), ==, 1);
    expect_int(e.task_id, ==, 499);
    expect_int(rd_global_exception_get(1500, &e, &err), ==, 0);
    fails(rd_global_exception_get(600, &e, &err), ENOENT, "no longer kept");
}

static const struct failure_case {
    const char *name;
    const char *scene; /* Or NULL, for the flight recorder. */
    const char *listing;
} failure_cases[] = {
    {.name = "an exception scene", .scene = "'dump_scene': 'aic_err_norm_dump'", .listing = "2: a<"},
    {.name = "the flight recorder", .listing = "0: a<~ 1: a< 2: a<"},
};

START_TEST(a_failed_event_saves_what_is_on_the_host_and_records_what_is_not)
{
    const struct failure_case *row = ROW(failure_cases);
    struct gear g;
    struct gate gate;
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    struct rd_dumper *d = row->scene ? open_scene(row->scene) : open_run("keep_last", "1");
    struct rd_tensor t = gear_tensor(&g, gear_alloc(&g, 64), RD_U32, &(int64_t){16}, 1);
    struct rd_tensor outputs[] = {t, {.size = sizeof(t)}};
    for (uint32_t step = 0; step < 3; step++) {
        ok(rd_step(d, step, &err));
        fill(&g, g.stream, (void *)t.data, step, 16);
        ok(rd_dump_op(op_of(d, "a"), &(struct rd_op_call){.size = sizeof(struct rd_op_call), .inputs = &t}, &err));
    }
    ok(rd_flush(d, -1, &err));
    gate_close(&g, g.stream, &gate);
    ok(rd_dump_op(op_of(d, "a"),
                  &(struct rd_op_call){.size = sizeof(struct rd_op_call), .outputs = outputs, .task_id = 9}, &err));
    gate_fail(&g, &gate);
    fails(rd_close(d, -1, &err), EIO, "OpenCL error");
    expect_listing(row->listing);
    expect_int(count_events("drop", "its device failed"), ==, 1);
    expect_int(count_events("exception", "OpenCL error"), ==, 1);
    struct rd_device_exception e = {.size = sizeof(e)};
    expect_detail("op a of type Mul", true);
    expect_int(rd_global_exception_get(0, &e, &err), ==, 1);
    expect_int(e.task_id, ==, 9);
    expect_verdict(RD_INCOMPLETE);
}

void scene_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "scenes", NULL);
    tcase_add_test(tc, overflow_writes_only_the_call_whose_output_is_not_finite);
    add_table(tc, an_exception_saves_its_op_with_the_detail_of_the_scene, scene_cases);
    tcase_add_test(tc, the_list_takes_exceptions_from_any_thread);
    if ((tc = add_case(suite, "device errors", lack_of_device(RD_DEVICE_OPENCL))))
        add_table(tc, a_failed_event_saves_what_is_on_the_host_and_records_what_is_not, failure_cases);
}
