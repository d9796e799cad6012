/* Reading configs. In these tests ' stands for ". */
#include "policy/config.h"
#include "policy/values.h"
#include "support.h"

#define DUMP(members) "{'dump': {'dump_path': 'p', " members "}}"
#define OP_LIST(entry) DUMP("'dump_level': 'op', 'dump_list': [{" entry "}]")
#define OURS(members) "{'ringdump': {" members "}}"

static const char *const invalid[][2] = {
    {"", "line 1"},
    {"{'dump': {\n'a': 1,}}", "line 2, column 8"},
    {"{'dump': {}, 'dump': {}}", "duplicate"},
    {"[]", "must be a JSON object"},
    {"{'x': [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]}", "32 deep"},
    {"{'dump': []}", "dump: must be an object"},
    {"{'dump': {'dump_list': [{}]}}", "dump_path: is missing"},
    {"{'dump': {'dump_path': ''}}", "dump_path: is empty"},
    {"{'dump': {'dump_path': 5}}", "dump_path: must be a string"},
    {DUMP("'dump_mode': 'both'"), "dump_mode: \"both\" is not one of \"output\", \"input\", \"all\""},
    {DUMP("'dump_status': true"), "dump_status: must be a string"},
    {DUMP("'dump_list': {}"), "dump_list: must be a list"},
    {DUMP("'dump_list': [3]"), "dump_list[0]: must be an object"},
    {DUMP("'dump_list': [{}, {'layer': 'a'}]"), "dump_list[1].layer: must be a list"},
    {DUMP("'dump_list': [{'layer': ['a', 1]}]"), "dump_list[0].layer[1]: must be a string"},
    {DUMP("'dump_debug': 'on', 'dump_op_switch': 'on'"), "dump_debug: cannot go with dump_op_switch"},
    {DUMP("'dump_debug': 'on', 'dump_scene': 'lite_exception'"), "dump_scene: cannot go with dump_debug"},
    {DUMP("'dump_op_switch': 'on', 'dump_scene': 'lite_exception'"), "dump_scene: cannot go with dump_op_switch"},
    {DUMP("'dump_debug': 'on', 'dump_list': [{}]"), "dump_list: must be empty"},
    {DUMP("'dump_step': '5|'"), "dump_step: the item \"\""},
    {DUMP("'dump_step': '5||10'"), "dump_step: the item \"\""},
    {DUMP("'dump_step': '-1'"), "dump_step: the item \"-1\""},
    {DUMP("'dump_step': -1"), "dump_step: the item \"-1\""},
    {DUMP("'dump_step': '5-3'"), "runs backwards"},
    {DUMP("'dump_step': '1-2-3'"), "the item \"1-2-3\""},
    {DUMP("'dump_step': 'two'"), "the item \"two\""},
    {DUMP("'dump_step': '1 2'"), "the item \"1 2\""},
    {DUMP("'dump_step': '99999999999999999999'"), "is not N or N-M"},
    {DUMP("'dump_step': 1.5"), "dump_step: must be"},
    {DUMP("'dump_list': [{'model_name': ''}]"), "dump_list[0].model_name: is empty"},
    {DUMP("'dump_list': [{'layer': []}]"), "dump_list[0].layer: is empty"},
    {DUMP("'dump_scene': 'watcher'"), "needs an entry with watcher_nodes"},
    {DUMP("'dump_scene': 'watcher', 'dump_list': [{'layer': ['a']}]"), "dump_list[0].watcher_nodes"},
    {DUMP("'dump_scene': 'watcher', 'dump_mode': 'all', 'dump_list': [{'watcher_nodes': ['a']}]"), "dump_mode: must"},
    {DUMP("'dump_scene': 'watcher', 'dump_list': [{'model_name': 'm', 'watcher_nodes': ['a']}]"), "model_name: cannot"},
    {DUMP("'dump_list': [{'watcher_nodes': ['a']}]"), "needs dump_scene"},
    {DUMP("'dump_list': [{'optype_blacklist': [{'name': 'a', 'pos': ['input0']}]}]"), "needs dump_level"},
    {OP_LIST("'opname_blacklist': [{'name': 'a', 'pos': ['in0']}]"), "dump_list[0].opname_blacklist[0].pos[0]"},
    {OP_LIST("'opname_range': [{'begin': 'a', 'end': 'b'}]"), "needs a model_name"},
    {OP_LIST("'model_name': 'm', 'opname_range': [{'begin': 'a'}]"), "opname_range[0].end: is missing"},
    {DUMP("'dump_data': 'stats', 'dump_stats': []"), "dump_stats: must be a list that is not empty"},
    {DUMP("'dump_data': 'stats', 'dump_stats': ['Max', 'Sum']"), "dump_stats[1]"},
    {DUMP("'dump_stats': ['Max']"), "needs dump_data"},
    {"{'ringdump': 1}", "ringdump: must be an object"},
    {OURS("'arena_size': '2G'"), "ringdump.arena_size: must be a size"},
    {OURS("'arena_size': '1,5GiB'"), "must be a size"},
    {OURS("'arena_size': 1"), "must be from 64KiB to 64GiB"},
    {OURS("'max_disk': '99999999999999999999TiB'"), "must be from 4MiB"},
    {OURS("'every': 0"), "ringdump.every: must be from 1"},
    {OURS("'every': 2.5"), "whole number"},
    {OURS("'file_mode': 640"), "octal digits in quotes"},
    {OURS("'kinds': ['outputs']"), "ringdump.kinds[0]"},
    {OURS("'include': [1]"), "ringdump.include[0]"},
};

START_TEST(an_invalid_config_gives_its_place_and_cause)
{
    for (size_t i = 0; i < rd_countof(invalid); i++) {
        struct rd_config *config;
        fails(parse_config(&config, invalid[i][0]), EINVAL, invalid[i][1]);
        expect(rd_config_dumps(config) && !json_array_size(config->layers));
        rd_config_destroy(config);
    }
}

static const struct {
    const char *json;
    bool dumps;
    const char *warning;
} valid[] = {
    {"{}", false, "dumps nothing"},
    {"{'profiler': {'switch': 'on'}, 'dump': {}}", false, "dumps nothing"},
    {DUMP("'dump_list': []"), false, "dumps nothing"},
    {DUMP("'dump_list': [{}], 'dump_status': 'off'"), false, "dump_status is off"},
    {"{'defaultDevice': 0, 'dump': {'dump_path': 'p', 'dump_list': [{}]}}", true, NULL},
    {"{'ringdump': {}, 'dump': {}}", true, NULL},
    {DUMP("'dump_op_switch': 'on', 'dump_list': [{'model_name': '', 'layer': []}]"), true, NULL},
    {"{'dump': {'dump_scene': 'aic_err_norm_dump', 'dump_step': '5-3'}}", true, "no effect in an exception scene"},
    {DUMP("'dump_list': [{'layers': ['a']}]"), true,
     "dump_list[0].layers: unknown key, ignored; the nearest known one is layer"},
    {DUMP("'dump_op_switch': 'on', 'dump_steps': '1'"), true, "nearest known one is dump_step"},
    {OURS("'maxdisk': '1GiB'"), true, "nearest known one is max_disk"},
    {"{'Ringdump': {}}", false, "nearest known one is ringdump"},
    {"{'include': 'a'}", false, "belongs inside \"ringdump\""},
};

START_TEST(a_valid_config_says_whether_it_dumps)
{
    for (size_t i = 0; i < rd_countof(valid); i++) {
        struct rd_config *config;
        ok(parse_config(&config, valid[i].json));
        const char *first = json_string_value(json_array_get(config->warnings, 0));
        ck_assert_msg(rd_config_dumps(config) == valid[i].dumps &&
                          (valid[i].warning ? first && strstr(first, valid[i].warning) : !first),
                      "%s: %s", valid[i].json, first);
        rd_config_destroy(config);
    }
}

START_TEST(a_config_as_people_type_it_is_the_clean_one)
{
    const char *const texts[] = {
        "{'dump': {'dump_path': 'p', 'dump_mode': 'all', 'dump_step': '0|5-10', 'dump_list': [{}]},"
        " 'ringdump': {'max_disk': 1610612736, 'steps': '7', 'block_timeout': '500ms', 'kinds': ['input', 'param']}}",
        "\xef\xbb\xbf{\r\n'dump': {'dump_path': '10.0.0.255:/p', 'dump_mode': 'ALL', 'dump_status': 'On',\r\n"
        "'dump_step': ' 0 | 5 - 10 ', 'dump_list': [{}]},\r\n"
        "'ringdump': {'max_disk': '1.5 gib', 'steps': 7, 'block_timeout': 0.5, 'kinds': 'Param, input'}}\r\n",
    };
    char *descriptions[2];
    for (int i = 0; i < 2; i++) {
        struct rd_config *config;
        ok(parse_config(&config, texts[i]));
        ok(rd_config_describe(config, &descriptions[i], &err));
        rd_config_destroy(config);
    }
    ck_assert_str_eq(descriptions[0], descriptions[1]);
    expect(strstr(descriptions[0], "Steps: 0, 5 to 10, if also among 7.") &&
           strstr(descriptions[0], "Folder: p, keeping at most 1536MiB"));
    expect(!strcmp(rd_acl_folder(&(struct rd_acl){.path = "10.0.0.256:/p"}), "10.0.0.256:/p"));
    free(descriptions[0]);
    free(descriptions[1]);
}

START_TEST(limits_are_stated)
{
    static char text[RD_MAX_CONFIG_BYTES + 2];
    struct rd_config *config;
    snprintf(text, sizeof(text), "{'dump': {'dump_path': '%0513d'}}", 0);
    fails(parse_config(&config, text), EINVAL, "longer than 512 bytes");
    for (int i = 0, at = 0; i <= RD_MAX_RANGES; i++)
        at += snprintf(text + at, 16, "%s%d", i ? "|" : "", 2 * i);
    fails(rd_config_set(config, "steps", text, &err), EINVAL, "more than 1024 items");
    fails(rd_config_set(config, "step", "1", &err), ENOENT, "the nearest is steps");
    write_file("big.json", memset(text, ' ', sizeof(text) - 1));
    fails(rd_config_load(config, "big.json", &err), EINVAL, "big.json: the config is larger than 4 MiB");
    fails(rd_config_load(config, "/dev/zero", &err), ESPIPE, "not a regular file");
    fails(rd_config_load(config, "none.json", &err), ENOENT, "No such file");
    rd_config_destroy(config);
}

/* On a mismatch, the message is the row to put in. */
START_TEST(the_manual_has_every_option_as_the_table_does)
{
    char *manual, row[1024], choices[256];
    const char *source = getenv("RINGDUMP_SOURCE");
    ok(rd_read_file(open(source ? source : ".", O_PATH), "docs/config.md", RD_MIB, &manual, &(size_t){0}));
    for (const struct rd_option *o = rd_options; o->name; o++) {
        *choices = 0;
        for (const char *const *choice = o->choices; choice && *choice; choice++)
            snprintf(strchr(choices, 0), 32, "%s%s", *choices ? ", " : "", *choice);
        if (o->most && o->most < (uint64_t)1 << 60)
            snprintf(choices, sizeof(choices), "%s to %s", rd_amount_text(o->type, o->least).text,
                     rd_amount_text(o->type, o->most).text);
        snprintf(row, sizeof(row), "| `%s` | %s | %s | %s | %s |\n", o->name, o->fallback ? o->fallback : "unset",
                 choices, o->live ? "yes" : "no", o->help);
        ck_assert_msg(strstr(manual, row), "%s", row);
    }
    free(manual);
}

void config_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "config", NULL);
    tcase_add_test(tc, an_invalid_config_gives_its_place_and_cause);
    tcase_add_test(tc, a_valid_config_says_whether_it_dumps);
    tcase_add_test(tc, a_config_as_people_type_it_is_the_clean_one);
    tcase_add_test(tc, limits_are_stated);
    if ((tc = add_case(suite, "manual", getenv("RINGDUMP_SOURCE") ? NULL : "RINGDUMP_SOURCE is not set")))
        tcase_add_test(tc, the_manual_has_every_option_as_the_table_does);
}
