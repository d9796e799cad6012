/* What a config selects of a small program's ops, and changes of config while it runs. ' stands for ". */
#include "support.h"

#define DUMP(members) "{'dump': {'dump_path': 'run', " members "}}"
#define OP_LIST(entries) DUMP("'dump_level': 'op', 'dump_list': [" entries "]")
#define OURS(members) "{'ringdump': {" members "}}"

static char warnings[4096];

static void keep_warning(const char *message, void *arg)
{
    snprintf(strchr(warnings, 0), 400, "%s\n", message);
}

static struct rd_dumper *open_json(const char *json, const char *file)
{
    struct rd_config *config;
    struct rd_dumper *d;
    ok(parse_config(&config, "{'ringdump': {'arena_size': '1MiB', 'staging_size': '256KiB'}}"));
    ok(json   ? rd_config_parse(config, requote(json), strlen(json), &err)
       : file ? rd_config_load(config, file, &err)
              : 0);
    ok(rd_config_on_warning(config, keep_warning, NULL, &err));
    ok(rd_open(&d, json && strstr(json, "dump_path") ? NULL : "run", config, &err));
    rd_config_destroy(config);
    return d;
}

/* Model m runs a, b, c, kernel k and d; model n runs a; and z is outside any model. Only b has more than one output. */
static void run_step(struct rd_dumper *d, int64_t step)
{
    static const char *const ops[][3] = {{"m", "Conv", "a"}, {"m", "Add", "b"},  {"m", "Conv", "c"}, {"m", "Copy", "k"},
                                         {"m", "Relu", "d"}, {"n", "Conv", "a"}, {NULL, "Cast", "z"}};
    const struct rd_tensor x = {sizeof(x), .data = "x", .dtype = RD_U8}, three[] = {x, {sizeof(x)}, x};
    ok(rd_step(d, step, &err));
    for (uint32_t i = 0; i < rd_countof(ops); i++) {
        struct rd_op *op, *again;
        struct rd_op_info info = {
            sizeof(info), i == 3 ? RD_TAP_KERNEL : 0, ops[i][2], ops[i][0], ops[i][1], 1, i == 1 ? 3 : 1, i == 1};
        expect(rd_op_get(d, &info, &op, &err) == 0 && rd_op_get(d, &info, &again, &err) == 0 && op == again);
        ok(rd_dump_op(op, &(struct rd_op_call){sizeof(struct rd_op_call), .inputs = &x, .task_id = i, .stream_id = 7},
                      &err));
        ok(rd_dump_op(op, &(struct rd_op_call){sizeof(struct rd_op_call), 0, NULL, three, &x, i, 7}, &err));
    }
}

/* "0:ma ma<0 | 1:...": each step, then model and name. < is an input, w a workspace, ~ statistics only. */
static void expect_dumped(struct rd_dumper *d, const char *expected)
{
    char listing[1024] = "";
    int64_t step = -1;
    ok(rd_close(d, -1, &err));
    for (struct reading r = read_run(NULL); read_next(&r); step = r.record->step) {
        const struct rd_record *x = r.record;
        if (x->step != step)
            snprintf(strchr(listing, 0), 16, "%s%d:", *listing ? " " : "", (int)x->step);
        snprintf(strchr(listing, 0), 16, " %s%s%s%.0u%s", x->model, x->name,
                 x->kind == RD_KIND_INPUT       ? "<"
                 : x->kind == RD_KIND_WORKSPACE ? "w"
                                                : "",
                 x->index, x->payload == RD_PAYLOAD_STATS_ONLY && x->stats->max.u == 'x' ? "~" : "");
        expect(x->stream_id == 7 && (x->task_id == 3) == (x->tap_flags == RD_TAP_KERNEL));
    }
    ck_assert_str_eq(listing, expected);
    expect_verdict(RD_CLEAN);
}

static const char *const selections[][2] = {
    {DUMP("'dump_list': [{}], 'dump_step': 1"), "1: ma mb mb2 mc mk md na"},
    {DUMP("'dump_list': [{'layer': ['a']}], 'dump_step': '0|2-3', 'dump_mode': 'input'"), "0: ma< na< 2: ma< na<"},
    {DUMP("'dump_list': [{'model_name': 'm', 'layer': ['b']}], 'dump_step': 0, 'dump_mode': 'all'"),
     "0: mb< mb mb2 mbw"},
    {DUMP("'dump_list': [{'model_name': 'n'}], 'dump_step': 0, 'dump_op_switch': 'on', 'dump_data': 'stats'"),
     "0: na~ z~"},
    {DUMP("'dump_op_switch': 'on'"), "0: z 1: z 2: z"},
    {DUMP("'dump_op_switch': 'on', 'dump_list': [{'model_name': '', 'layer': ['y']}]"), ""},
    {DUMP("'dump_list': [{}], 'dump_level': 'kernel'"), "0: mk 1: mk 2: mk"},
    {DUMP("'dump_list': [{}], 'dump_status': 'off'"), ""},
    {DUMP("'dump_step': 0, 'dump_level': 'op', 'dump_list': [{'model_name': 'm', 'optype_blacklist': [{'name': 'Conv',"
          "'pos': ['output0']}], 'opname_blacklist': [{'name': 'b', 'pos': ['output2', 'input0']}]}]"),
     "0: mb md"},
    {OP_LIST("{'model_name': 'm', 'opname_range': [{'begin': 'a', 'end': 'b'}]}"),
     "0: ma mb mb2 1: ma mb mb2 2: ma mb mb2"},
    {OP_LIST("{'model_name': 'm', 'opname_range': [{'begin': 'c', 'end': 'never'}]}"), "0: mc md 1: mc md 2: mc md"},
    {OP_LIST("{'model_name': 'm', 'layer': ['a'], 'opname_range': [{'begin': 'c', 'end': 'c'}]}"),
     "0: ma mc 1: ma mc 2: ma mc"},
    {OURS("'include': ['[ac]', 'z'], 'exclude': 'c', 'kinds': ['input'], 'every': 2"), "0: ma< na< z< 2: ma< na< z<"},
    {OURS("'include': 'd', 'steps': [1], 'data': 'stats', 'ranks': '0-3'"), "1: md<~ md~"},
    {OURS("'ranks': 1"), ""},
    {"{'dump': {'dump_path': 'run', 'dump_list': [{'model_name': 'm'}]}, 'ringdump': {'include': 'a', 'steps': 2}}",
     "2: ma"},
};

START_TEST(a_config_selects_what_it_says)
{
    struct rd_dumper *d = open_json(selections[_i][0], NULL);
    for (int step = 0; step < 3; step++)
        run_step(d, step);
    expect_dumped(d, selections[_i][1]);
}

START_TEST(selectors_that_matched_nothing_are_reported)
{
    struct rd_dumper *d =
        open_json("{'dump': {'dump_path': 'run', 'dump_list': [{'model_name': 'm', 'layer': ['a', 'dd']},"
                  "{'model_name': 'q'}]}, 'ringdump': {'include': ['x*']}}",
                  NULL);
    run_step(d, 0);
    expect(!*warnings);
    expect_dumped(d, "");
    const char *const words[] = {"include: \"x*\" matched nothing",
                                 "dump_list[0].layer: \"dd\" matched nothing; the nearest is d",
                                 "dump_list[1].model_name: \"q\"", "nothing was dumped"};
    for (size_t i = 0; i < rd_countof(words); i++)
        expect(strstr(warnings, words[i]) && count_events("warning", words[i]) == 1);
    expect(count_events("warning", "") == rd_countof(words));
}

START_TEST(an_edit_takes_effect_at_the_next_step_unless_it_is_invalid)
{
    write_file("c.json", requote(OURS("'include': 'z', 'kinds': 'output'")));
    if (_i)
        setenv("RINGDUMP_CONFIG", "c.json", 1);
    struct rd_dumper *d = _i ? open_json(OURS("'include': 'a'"), NULL) : open_json(NULL, "c.json");
    run_step(d, 0);
    write_file("c.json", requote(OURS("'include': 'd', 'kinds': 'output', 'arena_size': '2MiB'")));
    run_step(d, 1);
    write_file("c.json", requote(OURS("'include': 5")));
    run_step(d, 2);
    run_step(d, 3);
    write_file("new.json", requote(OURS("'include': 'k', 'kinds': 'input'")));
    expect(rename("new.json", "c.json") == 0);
    run_step(d, 4);
    expect_dumped(d, "0: z 1: md 2: md 3: md 4: mk<");
    expect(strstr(warnings, "the old config stays") && strstr(warnings, "arena_size cannot change"));
    expect(count_events("warning", "c.json: ringdump.include") == 1 && count_events("note", "config changed") == 2);
}

static void *flip_configs(void *d)
{
    for (int i = 0; i < 300; i++) {
        struct rd_config *config;
        ok(parse_config(&config, i % 2 ? OURS("'kinds': 'input'") : OURS("'kinds': 'workspace'")));
        ok(rd_reconfigure(d, config, &err));
        rd_config_destroy(config);
    }
    return NULL;
}

START_TEST(another_thread_never_changes_the_config_within_a_step)
{
    struct rd_dumper *d = open_json(OURS("'kinds': 'input'"), NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, flip_configs, d);
    int counts[400] = {0};
    for (int step = 0; step < 400; step++)
        run_step(d, step);
    pthread_join(thread, NULL);
    ok(rd_close(d, -1, &err));
    for (struct reading r = read_run(NULL); read_next(&r);)
        counts[r.record->step] += r.record->kind == RD_KIND_INPUT ? 1 : 100;
    for (int step = 0; step < 400; step++)
        expect(counts[step] == 7 || counts[step] == 100);
}

START_TEST(a_late_dump_is_judged_by_its_own_step)
{
    struct rd_dumper *d = open_run("steps", "1");
    struct rd_tap *tap = tap_of(d, "x");
    struct rd_tensor t = {sizeof(t), RD_TENSOR_AT, .data = "x", .dtype = RD_U8};
    for (int step = 1; step < 4; step++) {
        ok(rd_step(d, step, &err));
        expect(rd_tap_selected(tap) == (step == 1));
        t.step = step - 1;
        ok(rd_dump(tap, &t, &err));
    }
    ok(rd_close(d, -1, &err));
    expect(count_records(NULL) == 1 && run_status().first_step == 1);
}

void select_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "select", NULL);
    tcase_add_loop_test(tc, a_config_selects_what_it_says, 0, rd_countof(selections));
    tcase_add_test(tc, selectors_that_matched_nothing_are_reported);
    tcase_add_loop_test(tc, an_edit_takes_effect_at_the_next_step_unless_it_is_invalid, 0, 2);
    tcase_add_test(tc, another_thread_never_changes_the_config_within_a_step);
    tcase_add_test(tc, a_late_dump_is_judged_by_its_own_step);
}
