/* ringdump/global.h. ' stands for ". */
#include "ringdump/global.h"

#include "support.h"

#define DATA "{'dump': {'dump_path': 'run', 'dump_list': [{}]}, 'ringdump': {'arena_size': '1MiB'}}"

static int enables, disables;
static uint64_t last_switches;
static struct rd_tap *tap;

static int on_enable(uint64_t switches, const char *json, size_t nbytes)
{
    struct rd_dumper *d;
    enables++;
    last_switches = switches;
    expect_int(strlen(json), ==, nbytes);
    expect_contains(json, "dump");
    if (rd_global_flags() & RD_DUMP_DATA && rd_global_dumper(&d, &err) == 0)
        tap = tap_of(d, "x");
    return 0;
}

static int on_disable(uint64_t switches, const char *json, size_t nbytes)
{
    disables++;
    return 0;
}

static int refuse(uint64_t switches, const char *json, size_t nbytes)
{
    return -1;
}

static int enable(uint64_t switches, const char *json)
{
    return rd_global_enable(switches, requote(json), strlen(json) + 1, &err);
}

START_TEST(modules_hear_of_each_switch_and_taps_outlive_it)
{
    struct rd_dumper *d;
    fails(rd_global_dumper(&d, &err), ENOENT, "not been enabled");
    ok(rd_global_register(1, on_enable, on_disable, &err));
    ok(enable(RD_SWITCH_OP, DATA));
    expect_int(enables, ==, 1);
    expect_int(last_switches, ==, RD_SWITCH_OP);
    expect_int(rd_global_flags(), ==, (RD_DUMP_DATA | RD_DUMP_HOST));
    ok(rd_global_register(2, on_enable, NULL, &err));
    expect_int(enables, ==, 2);
    ok(dump_pattern(tap, 10, 1));
    fails(enable(0, "{'dump': {'dump_mode': 1}}"), EINVAL, "dump_mode");
    ok(dump_pattern(tap, 10, 2));
    ok(rd_global_disable(&err));
    ok(dump_pattern(tap, 10, 3));
    expect_int(enables, ==, 2);
    expect_int(disables, ==, 1);
    expect_int(rd_global_flags(), ==, 0);
    expect_int(check_patterns(), ==, 2);

    ok(rd_global_register(2, NULL, NULL, &err));
    ok(enable(0, DATA));
    expect_int(enables, ==, 3);
    expect_int(last_switches, ==, (RD_SWITCH_OP | RD_SWITCH_KERNEL));
    ok(dump_pattern(tap, 10, 4));
    struct rd_tap *old = tap;
    ok(enable(0, "{'dump': {'dump_path': 'other/run', 'dump_op_switch': 'on'}}"));
    expect_pointer(tap, !=, old);
    expect(rd_tap_selected(tap));
    expect(!rd_tap_selected(old));
    expect_int(file_size("other/run/rank-00000"), >, 0);
    fails(rd_global_register(3, refuse, NULL, &err), ECANCELED, "module 3 refused");
    ok(rd_global_close(&err));
    expect_int(check_patterns(), ==, 3);
    expect_verdict(RD_CLEAN);
}

START_TEST(switch_bits_and_scenes_set_their_flags)
{
    ok(rd_global_enable(RD_SWITCH_OP, NULL, 0, &err));
    expect_int(rd_global_flags(), ==, 0);
    ok(rd_global_enable(RD_SWITCH_BRIEF_EXCEPTION | RD_SWITCH_NORMAL_EXCEPTION, NULL, 0, &err));
    expect_int(rd_global_flags(), ==, RD_DUMP_EXCEPTION);
    ok(rd_global_enable(RD_SWITCH_BRIEF_EXCEPTION, "", 0, &err));
    ok(rd_global_enable(0, NULL, 0, &err));
    expect_int(rd_global_flags(), ==, RD_DUMP_LITE_EXCEPTION);
    expect_int(file_size("rank-00000"), <, 0);
    ok(enable(0, "{'dump': {'dump_path': 'run', 'dump_debug': 'on'}}"));
    expect_int(rd_global_flags(), ==, RD_DUMP_OVERFLOW);
    ok(enable(0, "{}"));
    expect_int(rd_global_flags(), ==, 0);
    ok(rd_global_close(&err));
}

static const struct folder_case {
    const char *name;
    const char *dump_path;
    const char *work_path;
    const char *rank_folder;
} folder_cases[] = {
    {.name = "the dump path comes first",
     .dump_path = "first",
     .work_path = "second",
     .rank_folder = "first/rank-00000"},
    {.name = "then the work path", .dump_path = "", .work_path = "second", .rank_folder = "second/rank-00000"},
    {.name = "then the working folder", .dump_path = "", .work_path = "", .rank_folder = "rank-00000"},
};

START_TEST(the_environment_names_a_scene_and_its_folder)
{
    const struct folder_case *row = ROW(folder_cases);
    struct rd_dumper *d;
    setenv("ASCEND_DUMP_SCENE", "aic_err_detail_dump", 1);
    setenv("ASCEND_DUMP_PATH", row->dump_path, 1);
    setenv("ASCEND_WORK_PATH", row->work_path, 1);
    expect_int(rd_global_flags(), ==, RD_DUMP_EXCEPTION);
    expect_int(rd_global_dumper(&d, &err), ==, 0);
    expect_int(file_size(row->rank_folder), >, 0);
    ok(rd_global_close(&err));
}

START_TEST(the_environment_can_name_only_an_exception_scene)
{
    struct rd_dumper *d;
    setenv("ASCEND_DUMP_SCENE", "watcher", 1);
    setenv("ASCEND_DUMP_PATH", "", 1);
    setenv("ASCEND_WORK_PATH", "", 1);
    expect_int(rd_global_flags(), ==, 0);
    fails(rd_global_dumper(&d, &err), EINVAL, "ASCEND_DUMP_SCENE: \"watcher\" is not one of");
    ok(rd_global_close(&err));
}

static void dump_and_exit(void *arg)
{
    write_file("c.json", requote(DATA));
    setenv("RINGDUMP_CONFIG", "c.json", 1);
    ok(rd_global_register(1, on_enable, on_disable, &err));
    ok(dump_pattern(tap, 100000, 1));
    exit(0);
}

START_TEST(a_job_is_steered_by_its_environment_and_drained_at_exit)
{
    expect_int(in_child(dump_and_exit, NULL), ==, 0);
    expect_int(check_patterns(), ==, 1);
    expect_verdict(RD_CLEAN);
    expect_sealed();
}

void global_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "global", NULL);
    tcase_add_test(tc, modules_hear_of_each_switch_and_taps_outlive_it);
    tcase_add_test(tc, switch_bits_and_scenes_set_their_flags);
    add_table(tc, the_environment_names_a_scene_and_its_folder, folder_cases);
    tcase_add_test(tc, the_environment_can_name_only_an_exception_scene);
    tcase_add_test(tc, a_job_is_steered_by_its_environment_and_drained_at_exit);
}
