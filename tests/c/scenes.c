/* Overflow and exception dumps. The watcher is in the conformance suite. */
#include "ringdump/global.h"
#include "work.h"

#define ONE 0x3c00
#define INFINITE 0x7c00

static struct rd_op *op_of(struct rd_dumper *d, const char *name)
{
    struct rd_op *op;
    ok(rd_op_get(d, &(struct rd_op_info){sizeof(struct rd_op_info), 0, name, "m", "Mul", 1, 2, 1}, &op, &err));
    return op;
}

/* Tasks are numbered by the letter. Only the first output is as given. */
static void launch(struct rd_dumper *d, const char *name, uint16_t input, uint16_t output)
{
    struct rd_tensor in = {sizeof(in), .data = &input, .shape = (int64_t[]){1, 1}, .ndim = 2, .dtype = RD_F16};
    struct rd_tensor outs[2] = {in, in};
    outs[0].data = &output;
    outs[1].data = &(uint16_t){ONE};
    ok(rd_attributes_get(d, "{\"axis\": 1}", &in.attributes, &err));
    ok(rd_dump_op(op_of(d, name),
                  &(struct rd_op_call){sizeof(struct rd_op_call), 0, &in, outs, &in, (uint32_t)*name, 3}, &err));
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
    expect(read_next(&r) && r.record->call == 1 && r.record->stats->max.f == 65504);
    expect_payload(&r, &(uint16_t){0x7bff}, 2);
    read_close(&r);
    expect_verdict(RD_CLEAN);
}

static bool detail_has(const char *words)
{
    json_t *events = run_events("exception");
    const char *detail = json_string_value(json_object_get(json_array_get(events, 0), "detail"));
    bool found = detail && strstr(detail, words);
    json_decref(events);
    return found;
}

static void add_exception(uint32_t task)
{
    ok(rd_global_exception_add(&(struct rd_device_exception){sizeof(struct rd_device_exception), 0, 3, task, 77, 507},
                               &err));
}

START_TEST(an_exception_saves_its_op_with_the_detail_of_the_scene)
{
    const char *scenes[] = {"lite_exception", "aic_err_brief_dump", "aic_err_norm_dump", "aic_err_detail_dump"};
    char members[64];
    snprintf(members, sizeof(members), "'dump_scene': '%s'", scenes[_i]);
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
    expect(count_events("exception", "exception 507 on device 0, stream 3, task 97, thread 77") == 1);
    expect(detail_has("input 0: F16 [1, 1] {\"axis\": 1}") == (_i >= 2) &&
           detail_has("host call stack:\n  ") == (_i == 3));
    add_exception('z');
    ok(rd_close(d, -1, &err));
    expect(count_events("warning", "no tensor of the op that failed") == 1);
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
    struct rd_device_exception e = {sizeof(e)};
    expect(rd_global_exception_get(0, &e, &err) == 0);
    for (int i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, add_exceptions, NULL);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    expect(rd_global_exception_get(0, &e, &err) == 1 && e.task_id == 0 && e.thread_id == 77 && e.code == 507);
    expect(rd_global_exception_get(1499, &e, &err) == 1 && e.task_id == 499);
    expect(rd_global_exception_get(1500, &e, &err) == 0);
    fails(rd_global_exception_get(600, &e, &err), ENOENT, "no longer kept");
}

START_TEST(a_failed_event_saves_what_is_on_the_host_and_records_what_is_not)
{
    struct gear g;
    struct gate gate;
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    struct rd_dumper *d = _i ? open_run("keep_last", "1") : open_scene("'dump_scene': 'aic_err_norm_dump'");
    struct rd_tensor t = gear_tensor(&g, gear_alloc(&g, 64), RD_U32, &(int64_t){16}, 1), outputs[] = {t, {sizeof(t)}};
    for (uint32_t step = 0; step < 3; step++) {
        ok(rd_step(d, step, &err));
        fill(&g, g.stream, (void *)t.data, step, 16);
        ok(rd_dump_op(op_of(d, "a"), &(struct rd_op_call){sizeof(struct rd_op_call), .inputs = &t}, &err));
    }
    ok(rd_flush(d, -1, &err));
    gate_close(&g, g.stream, &gate);
    ok(rd_dump_op(op_of(d, "a"), &(struct rd_op_call){sizeof(struct rd_op_call), .outputs = outputs, .task_id = 9},
                  &err));
    gate_fail(&g, &gate);
    fails(rd_close(d, -1, &err), EIO, "OpenCL error");
    expect_listing(_i ? "0: a<~ 1: a< 2: a<" : "2: a<");
    expect(count_events("drop", "its device failed") == 1 && count_events("exception", "OpenCL error") == 1);
    struct rd_device_exception e = {sizeof(e)};
    expect(detail_has("op a of type Mul") && rd_global_exception_get(0, &e, &err) == 1 && e.task_id == 9);
    expect_verdict(RD_INCOMPLETE);
}

void scene_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "scenes", NULL);
    tcase_add_test(tc, overflow_writes_only_the_call_whose_output_is_not_finite);
    tcase_add_loop_test(tc, an_exception_saves_its_op_with_the_detail_of_the_scene, 0, 4);
    tcase_add_test(tc, the_list_takes_exceptions_from_any_thread);
    if ((tc = add_case(suite, "device errors", lack_of_device(RD_DEVICE_OPENCL))))
        tcase_add_loop_test(tc, a_failed_event_saves_what_is_on_the_host_and_records_what_is_not, 0, 2);
}
