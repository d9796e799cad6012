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
    if (json)
        ok(rd_config_parse(config, requote(json), strlen(json), &err));
    if (file)
        ok(rd_config_load(config, file, &err));
    ok(rd_config_on_warning(config, keep_warning, NULL, &err));
    ok(rd_open(&d, json && strstr(json, "dump_path") ? NULL : "run", config, &err));
    rd_config_destroy(config);
    return d;
}

/* Model m runs a, b, c, kernel k and d; model n runs a; and z is outside any model. Only b has more than one output. */
static void run_step(struct rd_dumper *d, int64_t step)
{
    static const struct rd_op_info ops[] = {
        {.model = "m", .op_type = "Conv", .name = "a", .input_count = 1, .output_count = 1},
        {.model = "m", .op_type = "Add", .name = "b", .input_count = 1, .output_count = 3, .workspace_count = 1},
        {.model = "m", .op_type = "Conv", .name = "c", .input_count = 1, .output_count = 1},
        {.model = "m", .op_type = "Copy", .name = "k", .input_count = 1, .output_count = 1, .flags = RD_TAP_KERNEL},
        {.model = "m", .op_type = "Relu", .name = "d", .input_count = 1, .output_count = 1},
        {.model = "n", .op_type = "Conv", .name = "a", .input_count = 1, .output_count = 1},
        {.op_type = "Cast", .name = "z", .input_count = 1, .output_count = 1},
    };
    const struct rd_tensor x = {.size = sizeof(x), .data = "x", .dtype = RD_U8};
    const struct rd_tensor absent = {.size = sizeof(absent)};
    const struct rd_tensor outputs[] = {x, absent, x};
    ok(rd_step(d, step, &err));
    for (uint32_t i = 0; i < rd_countof(ops); i++) {
        struct rd_op *op, *again;
        struct rd_op_info info = ops[i];
        info.size = sizeof(info);
        expect_int(rd_op_get(d, &info, &op, &err), ==, 0);
        expect_int(rd_op_get(d, &info, &again, &err), ==, 0);
        expect_pointer(again, ==, op);
        struct rd_op_call before = {.size = sizeof(before), .inputs = &x, .task_id = i, .stream_id = 7};
        struct rd_op_call after = {
            .size = sizeof(after), .outputs = outputs, .workspaces = &x, .task_id = i, .stream_id = 7};
        ok(rd_dump_op(op, &before, &err));
        ok(rd_dump_op(op, &after, &err));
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
        snprintf(strchr(listing, 0), 16, " %s%s%s%.0u%s", x->model, x->name, mark_of_kind(x->kind), x->index,
                 x->payload == RD_PAYLOAD_STATS_ONLY && x->stats->max.u == 'x' ? "~" : "");
        expect_int(x->stream_id, ==, 7);
        if (x->task_id == 3)
            expect_int(x->tap_flags, ==, RD_TAP_KERNEL);
        else
            expect_int(x->tap_flags, !=, RD_TAP_KERNEL);
    }
    expect_text(listing, expected);
    expect_verdict(RD_CLEAN);
}

static const struct selection {
    const char *name;
    const char *json;
    const char *listing;
} selections[] = {
    {.name = "one step", .json = DUMP("'dump_list': [{}], 'dump_step': 1"), .listing = "1: ma mb mb2 mc mk md na"},
    {.name = "inputs of a layer at some steps",
     .json = DUMP("'dump_list': [{'layer': ['a']}], 'dump_step': '0|2-3', 'dump_mode': 'input'"),
     .listing = "0: ma< na< 2: ma< na<"},
    {.name = "all of one op",
     .json = DUMP("'dump_list': [{'model_name': 'm', 'layer': ['b']}], 'dump_step': 0, 'dump_mode': 'all'"),
     .listing = "0: mb< mb mb2 mbw"},
    {.name = "statistics of a model and single ops",
     .json = DUMP("'dump_list': [{'model_name': 'n'}], 'dump_step': 0, 'dump_op_switch': 'on', 'dump_data': 'stats'"),
     .listing = "0: na~ z~"},
    {.name = "single ops", .json = DUMP("'dump_op_switch': 'on'"), .listing = "0: z 1: z 2: z"},
    {.name = "a single op that never runs",
     .json = DUMP("'dump_op_switch': 'on', 'dump_list': [{'model_name': '', 'layer': ['y']}]"),
     .listing = ""},
    {.name = "kernels", .json = DUMP("'dump_list': [{}], 'dump_level': 'kernel'"), .listing = "0: mk 1: mk 2: mk"},
    {.name = "the status is off", .json = DUMP("'dump_list': [{}], 'dump_status': 'off'"), .listing = ""},
    {.name = "blacklists",
     .json = DUMP(
         "'dump_step': 0, 'dump_level': 'op', 'dump_list': [{'model_name': 'm', 'optype_blacklist': [{'name': 'Conv',"
         "'pos': ['output0']}], 'opname_blacklist': [{'name': 'b', 'pos': ['output2', 'input0']}]}]"),
     .listing = "0: mb md"},
    {.name = "a range",
     .json = OP_LIST("{'model_name': 'm', 'opname_range': [{'begin': 'a', 'end': 'b'}]}"),
     .listing = "0: ma mb mb2 1: ma mb mb2 2: ma mb mb2"},
    {.name = "a range that never ends",
     .json = OP_LIST("{'model_name': 'm', 'opname_range': [{'begin': 'c', 'end': 'never'}]}"),
     .listing = "0: mc md 1: mc md 2: mc md"},
    {.name = "a layer and a range",
     .json = OP_LIST("{'model_name': 'm', 'layer': ['a'], 'opname_range': [{'begin': 'c', 'end': 'c'}]}"),
     .listing = "0: ma mc 1: ma mc 2: ma mc"},
    {.name = "globs, kinds and a period",
     .json = OURS("'include': ['[ac]', 'z'], 'exclude': 'c', 'kinds': ['input'], 'every': 2"),
     .listing = "0: ma< na< z< 2: ma< na< z<"},
    {.name = "statistics at one step",
     .json = OURS("'include': 'd', 'steps': [1], 'data': 'stats', 'ranks': '0-3'"),
     .listing = "1: md<~ md~"},
    {.name = "another rank", .json = OURS("'ranks': 1"), .listing = ""},
    {.name = "both sections",
     .json =
         "{'dump': {'dump_path': 'run', 'dump_list': [{'model_name': 'm'}]}, 'ringdump': {'include': 'a', 'steps': 2}}",
     .listing = "2: ma"},
};

START_TEST(a_config_selects_what_it_says)
{
    const struct selection *row = ROW(selections);
    struct rd_dumper *d = open_json(row->json, NULL);
    for (int step = 0; step < 3; step++)
        run_step(d, step);
    expect_dumped(d, row->listing);
}

START_TEST(selectors_that_matched_nothing_are_reported)
{
    struct rd_dumper *d =
        open_json("{'dump': {'dump_path': 'run', 'dump_list': [{'model_name': 'm', 'layer': ['a', 'dd']},"
                  "{'model_name': 'q'}]}, 'ringdump': {'include': ['x*']}}",
                  NULL);
    run_step(d, 0);
    expect_text(warnings, "");
    expect_dumped(d, "");
    const char *const words[] = {"include: \"x*\" matched nothing",
                                 "dump_list[0].layer: \"dd\" matched nothing; the nearest is d",
                                 "dump_list[1].model_name: \"q\"", "nothing was dumped"};
    for (size_t i = 0; i < rd_countof(words); i++) {
        expect_contains(warnings, words[i]);
        expect_int(count_events("warning", words[i]), ==, 1);
    }
    expect_int(count_events("warning", ""), ==, rd_countof(words));
}

static const struct edit_case {
    const char *name;
    const char *json;
    const char *loaded_file;
    const char *environment_file;
} edit_cases[] = {
    {.name = "a loaded file", .loaded_file = "c.json"},
    {.name = "a file from the environment", .json = OURS("'include': 'a'"), .environment_file = "c.json"},
};

START_TEST(an_edit_takes_effect_at_the_next_step_unless_it_is_invalid)
{
    const struct edit_case *row = ROW(edit_cases);
    write_file("c.json", requote(OURS("'include': 'z', 'kinds': 'output'")));
    if (row->environment_file)
        setenv("RINGDUMP_CONFIG", row->environment_file, 1);
    struct rd_dumper *d = open_json(row->json, row->loaded_file);
    run_step(d, 0);
    write_file("c.json", requote(OURS("'include': 'd', 'kinds': 'output', 'arena_size': '2MiB'")));
    run_step(d, 1);
    write_file("c.json", requote(OURS("'include': 5")));
    run_step(d, 2);
    run_step(d, 3);
    write_file("new.json", requote(OURS("'include': 'k', 'kinds': 'input'")));
    expect_int(rename("new.json", "c.json"), ==, 0);
    run_step(d, 4);
    expect_dumped(d, "0: z 1: md 2: md 3: md 4: mk<");
    expect_contains(warnings, "the old config stays");
    expect_contains(warnings, "arena_size cannot change");
    expect_int(count_events("warning", "c.json: ringdump.include"), ==, 1);
    expect_int(count_events("note", "config changed"), ==, 2);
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
    int inputs[400] = {};
    int others[400] = {};
    for (int step = 0; step < 400; step++)
        run_step(d, step);
    pthread_join(thread, NULL);
    ok(rd_close(d, -1, &err));
    for (struct reading r = read_run(NULL); read_next(&r);) {
        if (r.record->kind == RD_KIND_INPUT)
            inputs[r.record->step]++;
        else
            others[r.record->step]++;
    }
    for (int step = 0; step < 400; step++) { /* A step has its seven inputs, or its one workspace. */
        name_case("step %d", step);
        if (others[step] == 0) {
            expect_int(inputs[step], ==, 7);
        } else {
            expect_int(others[step], ==, 1);
            expect_int(inputs[step], ==, 0);
        }
    }
}

START_TEST(a_late_dump_is_judged_by_its_own_step)
{
    struct rd_dumper *d = open_run("steps", "1");
    struct rd_tap *tap = tap_of(d, "x");
    struct rd_tensor t = {.size = sizeof(t), .flags = RD_TENSOR_AT, .data = "x", .dtype = RD_U8};
    for (int step = 1; step < 4; step++) {
        ok(rd_step(d, step, &err));
        expect_int(rd_tap_selected(tap), ==, (step == 1));
        t.step = step - 1;
        ok(rd_dump(tap, &t, &err));
    }
    ok(rd_close(d, -1, &err));
    expect_int(count_records(NULL), ==, 1);
    expect_int(run_status().first_step, ==, 1);
}

START_TEST(scalars_pass_a_list_as_plain_tensors_do)
{
    struct rd_dumper *d = open_json(DUMP("'dump_list': [{}]"), NULL);
    for (uint32_t kind = RD_KIND_LOSS; kind <= RD_KIND_GRAD_NORM; kind++) {
        struct rd_tap_info info = {.size = sizeof(info), .kind = kind, .name = rd_kind_name(kind)};
        struct rd_tap *tap;
        ok(rd_tap_get(d, &info, &tap, &err));
        expect_int(rd_tap_selected(tap), ==, 1);
    }
    ok(rd_close(d, -1, &err));
}

START_TEST(a_tensor_has_its_own_phase_only_with_its_own_step)
{
    struct rd_dumper *d = open_run();
    struct rd_tap *tap = tap_of(d, "x");
    struct rd_tensor x = {.size = sizeof(x), .data = "x", .dtype = RD_U8, .step = 1, .phase = RD_PHASE_PROBE};
    ok(rd_phase(d, RD_PHASE_EVALUATION, &err));
    fails(rd_phase(d, RD_PHASE_END, &err), EINVAL, "no phase 3");
    ok(rd_step(d, 1, &err));
    ok(rd_dump(tap, &x, &err));
    x.flags = RD_TENSOR_AT;
    ok(rd_dump(tap, &x, &err));
    x.phase = RD_PHASE_END;
    fails(rd_dump(tap, &x, &err), EINVAL, "no phase 3");
    ok(rd_close(d, -1, &err));
    expect_int(count_records(FILTER(.phases = 1 << RD_PHASE_TRAINING)), ==, 0);
    expect_int(count_records(FILTER(.phases = 1 << RD_PHASE_EVALUATION)), ==, 1);
    expect_int(count_records(FILTER(.phases = 1 << RD_PHASE_PROBE, .flags = RD_FILTER_CALL)), ==, 1);
}

void select_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "select", NULL);
    tcase_add_test(tc, scalars_pass_a_list_as_plain_tensors_do);
    tcase_add_test(tc, a_tensor_has_its_own_phase_only_with_its_own_step);
    add_table(tc, a_config_selects_what_it_says, selections);
    tcase_add_test(tc, selectors_that_matched_nothing_are_reported);
    add_table(tc, an_edit_takes_effect_at_the_next_step_unless_it_is_invalid, edit_cases);
    tcase_add_test(tc, another_thread_never_changes_the_config_within_a_step);
    tcase_add_test(tc, a_late_dump_is_judged_by_its_own_step);
}
