/* max_disk. */
#include <glob.h>

#include "support.h"

#define QUOTA (4 * RD_MIB)

static _Atomic bool over;

/* Blocks, so that preallocation counts. Files are listed first, so one that is made meanwhile is not added to one that
 * has gone. */
static uint64_t disk_use(void)
{
    glob_t found;
    struct stat status;
    uint64_t total = 0;
    expect(glob("run/*/*", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        total += stat(found.gl_pathv[i], &status) == 0 ? (uint64_t)status.st_blocks * 512 : 0;
    globfree(&found);
    return total;
}

static void *watch(void *arg)
{
    while (!over) {
        expect(disk_use() <= QUOTA);
        check_patterns();
    }
    return NULL;
}

static void dump_under_watch(struct rd_dumper *d, uint32_t first, uint32_t steps, size_t usual_bytes, size_t rare_bytes)
{
    pthread_t reader;
    struct rd_tap *tap = tap_of(d, "x");
    over = false;
    pthread_create(&reader, NULL, watch, NULL);
    for (uint32_t step = first; step < first + steps; step++) {
        ok(rd_step(d, step, &err));
        ok(dump_pattern(tap, step % 50 == 25 ? rare_bytes : usual_bytes, step));
    }
    ok(rd_close(d, -1, &err));
    over = true;
    pthread_join(reader, NULL);
    expect(disk_use() <= QUOTA && !run_status().dropped && !run_status().damaged_files);
    expect_verdict(RD_INCOMPLETE);
    expect_sealed();
}

START_TEST(the_oldest_payloads_go_and_their_statistics_stay)
{
    for (uint32_t attempt = 0; attempt < 2; attempt++)
        dump_under_watch(open_run("max_disk", "4MiB"), 300 * attempt, 300, 40000, 700000);
    size_t present = 0;
    struct reading r = read_run(NULL);
    for (int step = 0; step < 600; step++) {
        expect(read_next(&r) && r.record->step == step && r.record->stats);
        expect(step < 500 ? r.record->payload == RD_PAYLOAD_EVICTED
                          : step < 590 || r.record->payload == RD_PAYLOAD_PRESENT);
        present += r.record->payload == RD_PAYLOAD_PRESENT ? r.record->nbytes : 0;
        if (!step)
            fails(rd_cursor_read(r.cursor, 0, &(char){0}, 1, &err), ENODATA, "evicted");
    }
    expect(!read_next(&r) && present > QUOTA / 3 && count_events("eviction", "max_disk") > 50 &&
           !run_status().evicted_files);
}

START_TEST(index_files_go_last_and_attachments_stay)
{
    struct rd_dumper *d = open_run("max_disk", "4MiB", "data", _i ? "stats" : "tensor");
    ok(rd_attach(d, "graph", NULL, "text", 4, &err));
    dump_under_watch(d, 0, 120000, 8, 8);
    struct reading r = read_run(NULL);
    void *data;
    ok(rd_run_attachment(r.run, NULL, "graph", &data, &(size_t){0}, &err));
    free(data);
    expect(read_next(&r) && run_status().evicted_files > 0 && run_status().last_step == 119999);
    int64_t first = r.record->step;
    read_close(&r);
    expect(first > 0 && count_records(NULL) == (size_t)(120000 - first) && first < 110000);
}

START_TEST(a_tensor_that_the_quota_cannot_hold_is_a_recorded_drop)
{
    struct rd_dumper *d = open_run("max_disk", "4MiB");
    ok(dump_pattern(tap_of(d, "x"), 10, 1));
    ok(dump_pattern(tap_of(d, "x"), 3 * RD_MIB, 2));
    ok(dump_pattern(tap_of(d, "x"), RD_MIB, 3));
    ok(rd_close(d, -1, &err));
    expect(check_patterns() == 2 && count_events("drop", "too large for max_disk") == 1);
}

void quota_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "quota", NULL);
    tcase_add_test(tc, the_oldest_payloads_go_and_their_statistics_stay);
    tcase_add_loop_test(tc, index_files_go_last_and_attachments_stay, 0, 2);
    tcase_add_test(tc, a_tensor_that_the_quota_cannot_hold_is_a_recorded_drop);
}
