/* Reading configs. In these tests ' stands for ". */
#include "policy/config.h"
#include "policy/values.h"
#include "support.h"

#define DUMP(members) "{'dump': {'dump_path': 'p', " members "}}"
#define OP_LIST(entry) DUMP("'dump_level': 'op', 'dump_list': [{" entry "}]")
#define OURS(members) "{'ringdump': {" members "}}"

static const struct {
    const char *name;
    const char *json;
    const char *words;
} invalid[] = {
    {.name = "no text", .json = "", .words = "line 1"},
    {.name = "a trailing comma", .json = "{'dump': {\n'a': 1,}}", .words = "line 2, column 8"},
    {.name = "a duplicate key", .json = "{'dump': {}, 'dump': {}}", .words = "duplicate"},
    {.name = "a list at the top", .json = "[]", .words = "must be a JSON object"},
    {.name = "deep nesting",
     .json = "{'x': [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]}",
     .words = "32 deep"},
    {.name = "dump is a list", .json = "{'dump': []}", .words = "dump: must be an object"},
    {.name = "no path", .json = "{'dump': {'dump_list': [{}]}}", .words = "dump_path: is missing"},
    {.name = "an empty path", .json = "{'dump': {'dump_path': ''}}", .words = "dump_path: is empty"},
    {.name = "a number for a path", .json = "{'dump': {'dump_path': 5}}", .words = "dump_path: must be a string"},
    {.name = "an unknown mode",
     .json = DUMP("'dump_mode': 'both'"),
     .words = "dump_mode: \"both\" is not one of \"output\", \"input\", \"all\""},
    {.name = "a boolean status", .json = DUMP("'dump_status': true"), .words = "dump_status: must be a string"},
    {.name = "dump_list is an object", .json = DUMP("'dump_list': {}"), .words = "dump_list: must be a list"},
    {.name = "a number for an entry", .json = DUMP("'dump_list': [3]"), .words = "dump_list[0]: must be an object"},
    {.name = "layer is a string",
     .json = DUMP("'dump_list': [{}, {'layer': 'a'}]"),
     .words = "dump_list[1].layer: must be a list"},
    {.name = "a number for a layer",
     .json = DUMP("'dump_list': [{'layer': ['a', 1]}]"),
     .words = "dump_list[0].layer[1]: must be a string"},
    {.name = "debug with the op switch",
     .json = DUMP("'dump_debug': 'on', 'dump_op_switch': 'on'"),
     .words = "dump_debug: cannot go with dump_op_switch"},
    {.name = "debug with a scene",
     .json = DUMP("'dump_debug': 'on', 'dump_scene': 'lite_exception'"),
     .words = "dump_scene: cannot go with dump_debug"},
    {.name = "the op switch with a scene",
     .json = DUMP("'dump_op_switch': 'on', 'dump_scene': 'lite_exception'"),
     .words = "dump_scene: cannot go with dump_op_switch"},
    {.name = "debug with a list",
     .json = DUMP("'dump_debug': 'on', 'dump_list': [{}]"),
     .words = "dump_list: must be empty"},
    {.name = "a trailing bar in steps", .json = DUMP("'dump_step': '5|'"), .words = "dump_step: the item \"\""},
    {.name = "two bars in steps", .json = DUMP("'dump_step': '5||10'"), .words = "dump_step: the item \"\""},
    {.name = "a negative step as text", .json = DUMP("'dump_step': '-1'"), .words = "dump_step: the item \"-1\""},
    {.name = "a negative step as a number", .json = DUMP("'dump_step': -1"), .words = "dump_step: the item \"-1\""},
    {.name = "a backward range", .json = DUMP("'dump_step': '5-3'"), .words = "runs backwards"},
    {.name = "a range of three", .json = DUMP("'dump_step': '1-2-3'"), .words = "the item \"1-2-3\""},
    {.name = "a word for a step", .json = DUMP("'dump_step': 'two'"), .words = "the item \"two\""},
    {.name = "steps with no bar", .json = DUMP("'dump_step': '1 2'"), .words = "the item \"1 2\""},
    {.name = "a huge step", .json = DUMP("'dump_step': '99999999999999999999'"), .words = "is not N or N-M"},
    {.name = "a fractional step", .json = DUMP("'dump_step': 1.5"), .words = "dump_step: must be"},
    {.name = "an empty model name",
     .json = DUMP("'dump_list': [{'model_name': ''}]"),
     .words = "dump_list[0].model_name: is empty"},
    {.name = "no layers", .json = DUMP("'dump_list': [{'layer': []}]"), .words = "dump_list[0].layer: is empty"},
    {.name = "a watcher with no list",
     .json = DUMP("'dump_scene': 'watcher'"),
     .words = "needs an entry with watcher_nodes"},
    {.name = "a watcher with no nodes",
     .json = DUMP("'dump_scene': 'watcher', 'dump_list': [{'layer': ['a']}]"),
     .words = "dump_list[0].watcher_nodes"},
    {.name = "a watcher of inputs",
     .json = DUMP("'dump_scene': 'watcher', 'dump_mode': 'all', 'dump_list': [{'watcher_nodes': ['a']}]"),
     .words = "dump_mode: must"},
    {.name = "a watcher with a model",
     .json = DUMP("'dump_scene': 'watcher', 'dump_list': [{'model_name': 'm', 'watcher_nodes': ['a']}]"),
     .words = "model_name: cannot"},
    {.name = "watcher nodes with no scene",
     .json = DUMP("'dump_list': [{'watcher_nodes': ['a']}]"),
     .words = "needs dump_scene"},
    {.name = "a blacklist with no level",
     .json = DUMP("'dump_list': [{'optype_blacklist': [{'name': 'a', 'pos': ['input0']}]}]"),
     .words = "needs dump_level"},
    {.name = "an unknown position",
     .json = OP_LIST("'opname_blacklist': [{'name': 'a', 'pos': ['in0']}]"),
     .words = "dump_list[0].opname_blacklist[0].pos[0]"},
    {.name = "a range with no model",
     .json = OP_LIST("'opname_range': [{'begin': 'a', 'end': 'b'}]"),
     .words = "needs a model_name"},
    {.name = "a range with no end",
     .json = OP_LIST("'model_name': 'm', 'opname_range': [{'begin': 'a'}]"),
     .words = "opname_range[0].end: is missing"},
    {.name = "no statistics",
     .json = DUMP("'dump_data': 'stats', 'dump_stats': []"),
     .words = "dump_stats: must be a list that is not empty"},
    {.name = "an unknown statistic",
     .json = DUMP("'dump_data': 'stats', 'dump_stats': ['Max', 'Sum']"),
     .words = "dump_stats[1]"},
    {.name = "statistics of a tensor dump", .json = DUMP("'dump_stats': ['Max']"), .words = "needs dump_data"},
    {.name = "ringdump is a number", .json = "{'ringdump': 1}", .words = "ringdump: must be an object"},
    {.name = "an unknown unit", .json = OURS("'arena_size': '2G'"), .words = "ringdump.arena_size: must be a size"},
    {.name = "a decimal comma", .json = OURS("'arena_size': '1,5GiB'"), .words = "must be a size"},
    {.name = "a size too small", .json = OURS("'arena_size': 1"), .words = "must be from 64KiB to 64GiB"},
    {.name = "a size too large", .json = OURS("'max_disk': '99999999999999999999TiB'"), .words = "must be from 4MiB"},
    {.name = "every is zero", .json = OURS("'every': 0"), .words = "ringdump.every: must be from 1"},
    {.name = "every is fractional", .json = OURS("'every': 2.5"), .words = "whole number"},
    {.name = "a number for a file mode", .json = OURS("'file_mode': 640"), .words = "octal digits in quotes"},
    {.name = "an unknown kind", .json = OURS("'kinds': ['outputs']"), .words = "ringdump.kinds[0]"},
    {.name = "a number for a glob", .json = OURS("'include': [1]"), .words = "ringdump.include[0]"},
};

START_TEST(an_invalid_config_gives_its_place_and_cause)
{
    for (size_t i = 0; i < rd_countof(invalid); i++) {
        struct rd_config *config;
        row_name = invalid[i].name;
        fails(parse_config(&config, invalid[i].json), EINVAL, invalid[i].words);
        expect(rd_config_dumps(config));
        expect_int(json_array_size(config->layers), ==, 0);
        rd_config_destroy(config);
    }
}

static const struct {
    const char *name;
    const char *json;
    bool dumps;
    const char *warning;
} valid[] = {
    {.name = "an empty object", .json = "{}", .dumps = false, .warning = "dumps nothing"},
    {.name = "an empty dump section",
     .json = "{'profiler': {'switch': 'on'}, 'dump': {}}",
     .dumps = false,
     .warning = "dumps nothing"},
    {.name = "an empty list", .json = DUMP("'dump_list': []"), .dumps = false, .warning = "dumps nothing"},
    {.name = "the status is off",
     .json = DUMP("'dump_list': [{}], 'dump_status': 'off'"),
     .dumps = false,
     .warning = "dump_status is off"},
    {.name = "another program's key",
     .json = "{'defaultDevice': 0, 'dump': {'dump_path': 'p', 'dump_list': [{}]}}",
     .dumps = true},
    {.name = "our section alone", .json = "{'ringdump': {}, 'dump': {}}", .dumps = true},
    {.name = "the op switch with empty names",
     .json = DUMP("'dump_op_switch': 'on', 'dump_list': [{'model_name': '', 'layer': []}]"),
     .dumps = true},
    {.name = "steps in an exception scene",
     .json = "{'dump': {'dump_scene': 'aic_err_norm_dump', 'dump_step': '5-3'}}",
     .dumps = true,
     .warning = "no effect in an exception scene"},
    {.name = "a misspelt key in an entry",
     .json = DUMP("'dump_list': [{'layers': ['a']}]"),
     .dumps = true,
     .warning = "dump_list[0].layers: unknown key, ignored; the nearest known one is layer"},
    {.name = "a misspelt key in dump",
     .json = DUMP("'dump_op_switch': 'on', 'dump_steps': '1'"),
     .dumps = true,
     .warning = "nearest known one is dump_step"},
    {.name = "a misspelt option",
     .json = OURS("'maxdisk': '1GiB'"),
     .dumps = true,
     .warning = "nearest known one is max_disk"},
    {.name = "a misspelt section",
     .json = "{'Ringdump': {}}",
     .dumps = false,
     .warning = "nearest known one is ringdump"},
    {.name = "an option outside its section",
     .json = "{'include': 'a'}",
     .dumps = false,
     .warning = "belongs inside \"ringdump\""},
};

START_TEST(a_valid_config_says_whether_it_dumps)
{
    for (size_t i = 0; i < rd_countof(valid); i++) {
        struct rd_config *config;
        row_name = valid[i].name;
        ok(parse_config(&config, valid[i].json));
        const char *first = json_string_value(json_array_get(config->warnings, 0));
        expect_int(rd_config_dumps(config), ==, valid[i].dumps);
        if (valid[i].warning)
            expect_contains(first, valid[i].warning);
        else if (first)
            fail_test("it warns \"%s\"", first);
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
    expect_text(descriptions[0], descriptions[1]);
    expect_contains(descriptions[0], "Steps: 0, 5 to 10, if also among 7.");
    expect_contains(descriptions[0], "Folder: p, keeping at most 1536MiB");
    expect_text(rd_acl_folder(&(struct rd_acl){.path = "10.0.0.256:/p"}), "10.0.0.256:/p");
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
    memset(text, ' ', sizeof(text) - 1);
    write_file("big.json", text);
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
    ok(rd_read_file(open(source ? source : ".", O_PATH), "docs/config.md", RD_MIB, &manual, &(size_t){}));
    for (const struct rd_option *o = rd_options; o->name; o++) {
        *choices = 0;
        for (const char *const *choice = o->choices; choice && *choice; choice++)
            snprintf(strchr(choices, 0), 32, "%s%s", *choices ? ", " : "", *choice);
        if (o->most && o->most < (uint64_t)1 << 60)
            snprintf(choices, sizeof(choices), "%s to %s", rd_amount_text(o->type, o->least).text,
                     rd_amount_text(o->type, o->most).text);
        snprintf(row, sizeof(row), "| `%s` | %s | %s | %s | %s |\n", o->name, o->fallback ? o->fallback : "unset",
                 choices, o->live ? "yes" : "no", o->help);
        if (!strstr(manual, row))
            fail_test("%s", row);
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
