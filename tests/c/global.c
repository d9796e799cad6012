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
    expect(strlen(json) == nbytes && strstr(json, "dump"));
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
    expect(enables == 1 && last_switches == RD_SWITCH_OP && rd_global_flags() == (RD_DUMP_DATA | RD_DUMP_HOST));
    ok(rd_global_register(2, on_enable, NULL, &err));
    expect(enables == 2);
    ok(dump_pattern(tap, 10, 1));
    fails(enable(0, "{'dump': {'dump_mode': 1}}"), EINVAL, "dump_mode");
    ok(dump_pattern(tap, 10, 2));
    ok(rd_global_disable(&err));
    ok(dump_pattern(tap, 10, 3));
    expect(enables == 2 && disables == 1 && !rd_global_flags() && check_patterns() == 2);

    ok(rd_global_register(2, NULL, NULL, &err));
    ok(enable(0, DATA));
    expect(enables == 3 && last_switches == (RD_SWITCH_OP | RD_SWITCH_KERNEL));
    ok(dump_pattern(tap, 10, 4));
    struct rd_tap *old = tap;
    ok(enable(0, "{'dump': {'dump_path': 'other/run', 'dump_op_switch': 'on'}}"));
    expect(tap != old && rd_tap_selected(tap) && !rd_tap_selected(old) && file_size("other/run/rank-00000") > 0);
    fails(rd_global_register(3, refuse, NULL, &err), ECANCELED, "module 3 refused");
    ok(rd_global_close(&err));
    expect(check_patterns() == 3);
    expect_verdict(RD_CLEAN);
}

START_TEST(switch_bits_and_scenes_set_their_flags)
{
    ok(rd_global_enable(RD_SWITCH_OP, NULL, 0, &err));
    expect(!rd_global_flags());
    ok(rd_global_enable(RD_SWITCH_BRIEF_EXCEPTION | RD_SWITCH_NORMAL_EXCEPTION, NULL, 0, &err));
    expect(rd_global_flags() == RD_DUMP_EXCEPTION);
    ok(rd_global_enable(RD_SWITCH_BRIEF_EXCEPTION, "", 0, &err));
    ok(rd_global_enable(0, NULL, 0, &err));
    expect(rd_global_flags() == RD_DUMP_LITE_EXCEPTION && file_size("rank-00000") < 0);
    ok(enable(0, "{'dump': {'dump_path': 'run', 'dump_debug': 'on'}}"));
    expect(rd_global_flags() == RD_DUMP_OVERFLOW);
    ok(enable(0, "{}"));
    expect(!rd_global_flags());
    ok(rd_global_close(&err));
}

START_TEST(the_environment_names_a_scene_and_its_folder)
{
    struct rd_dumper *d;
    setenv("ASCEND_DUMP_SCENE", _i < 3 ? "aic_err_detail_dump" : "watcher", 1);
    setenv("ASCEND_DUMP_PATH", _i == 0 ? "first" : "", 1);
    setenv("ASCEND_WORK_PATH", _i <= 1 ? "second" : "", 1);
    expect(rd_global_flags() == (_i < 3 ? RD_DUMP_EXCEPTION : 0));
    if (_i == 3)
        fails(rd_global_dumper(&d, &err), EINVAL, "ASCEND_DUMP_SCENE: \"watcher\" is not one of");
    else
        expect(rd_global_dumper(&d, &err) == 0 &&
               file_size((char *[]){"first/rank-00000", "second/rank-00000", "rank-00000"}[_i]) > 0);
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
    expect(in_child(dump_and_exit, NULL) == 0 && check_patterns() == 1);
    expect_verdict(RD_CLEAN);
    expect_sealed();
}

void global_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "global", NULL);
    tcase_add_test(tc, modules_hear_of_each_switch_and_taps_outlive_it);
    tcase_add_test(tc, switch_bits_and_scenes_set_their_flags);
    tcase_add_loop_test(tc, the_environment_names_a_scene_and_its_folder, 0, 4);
    tcase_add_test(tc, a_job_is_steered_by_its_environment_and_drained_at_exit);
}
