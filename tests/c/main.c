/* Runs the C tests. CK_RUN_CASE=name picks one case, and RINGDUMP_LONG=1 runs many more faults. */
#include "support.h"

static char root[4096];
static int skipped;

static void enter_folder(void)
{
    char path[4200];
    snprintf(path, sizeof(path), "%s/XXXXXX", root);
    expect_pointer(mkdtemp(path), !=, NULL);
    expect_int(chdir(path), ==, 0);
}

static void leave_folder(void)
{
    remove_tree(".");
}

TCase *add_case(Suite *suite, const char *name, const char *lack)
{
    const char *only = getenv("CK_RUN_CASE");
    if (lack && (!only || !strcmp(only, name))) {
        printf("SKIP %s: %s\n", name, lack);
        skipped++;
    }
    if (lack)
        return NULL;
    TCase *tc = tcase_create(name);
    tcase_set_timeout(tc, long_tests() ? 1800 : 180);
    tcase_add_checked_fixture(tc, enter_folder, leave_folder);
    suite_add_tcase(suite, tc);
    return tc;
}

/* PoCL and its LLVM keep what they allocate, and synchronise in ways that TSan cannot see. */
[[gnu::visibility("default")]] const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:libpocl\nleak:libLLVM\nleak:libclang\nleak:libOpenCL\nleak:libhwloc\n";
}

int main(void)
{
    const char *tmp = getenv("TMPDIR");
    snprintf(root, sizeof(root), "%s/ringdump-test-XXXXXX", tmp ? tmp : "/var/tmp"); /* /tmp may be tmpfs. */
    if (!mkdtemp(root) || chmod(root, 0755) < 0) {
        perror(root);
        return 2;
    }
    Suite *suite = suite_create("ringdump");
    void (*const groups[])(Suite *) = {
        ring_tests,        timeline_tests,    conformance_tests,   dumper_tests,        reader_tests,
        rig_tests,         file_tests,        config_tests,        select_tests,        global_tests,
        quota_tests,       recorder_tests,    scene_tests,         signal_tests,        fault_tests,
        damage_tests,      list_tests,        loan_tests,          histogram_tests,     histogram_tests,
        unit_quota_tests,  unit_store_tests,  unit_recorder_tests, unit_trigger_tests,  unit_move_tests,
        unit_digest_tests, identity_tests,    race_tests,          closing_tests,       period_tests,
        host_tests,        option_pair_tests, file_system_tests,   digest_thread_tests, unit_slowdown_tests,
        attribute_tests,   unit_model_tests,  unit_answer_tests,   data_set_tests,
    };
    for (size_t i = 0; i < rd_countof(groups); i++)
        groups[i](suite);
    fflush(stdout);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    int run = srunner_ntests_run(runner);
    srunner_free(runner);
    remove_tree(root);
    printf("%d passed, %d failed, %d skipped\n", run - failed, failed, skipped);
    return failed || !(run + skipped);
}
