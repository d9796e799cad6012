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
    expect_int(glob("run/*/*", 0, NULL, &found), ==, 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        total += stat(found.gl_pathv[i], &status) == 0 ? (uint64_t)status.st_blocks * 512 : 0;
    globfree(&found);
    return total;
}

static void *watch(void *arg)
{
    while (!over) {
        expect_int(disk_use(), <=, QUOTA);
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
    expect_int(disk_use(), <=, QUOTA);
    expect_int(run_status().dropped, ==, 0);
    expect_int(run_status().damaged_files, ==, 0);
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
        name_case("step %d", step);
        expect(read_next(&r));
        expect_int(r.record->step, ==, step);
        expect_pointer(r.record->stats, !=, NULL);
        if (step < 500)
            expect_int(r.record->payload, ==, RD_PAYLOAD_EVICTED);
        if (step >= 590)
            expect_int(r.record->payload, ==, RD_PAYLOAD_PRESENT);
        if (r.record->payload == RD_PAYLOAD_PRESENT)
            present += r.record->nbytes;
        if (!step)
            fails(rd_cursor_read(r.cursor, 0, &(char){}, 1, &err), ENODATA, "evicted");
    }
    row_name = "";
    expect(!read_next(&r));
    expect_int(present, >, QUOTA / 3);
    expect_int(count_events("eviction", "max_disk"), >, 50);
    expect_int(run_status().evicted_files, ==, 0);
}

static const struct data_case {
    const char *name;
    const char *data;
} data_cases[] = {
    {.name = "tensors", .data = "tensor"},
    {.name = "statistics", .data = "stats"},
};

START_TEST(index_files_go_last_and_attachments_stay)
{
    const struct data_case *row = ROW(data_cases);
    struct rd_dumper *d = open_run("max_disk", "4MiB", "data", row->data);
    ok(rd_attach(d, "graph", NULL, "text", 4, &err));
    dump_under_watch(d, 0, 120000, 8, 8);
    struct reading r = read_run(NULL);
    void *data;
    ok(rd_run_attachment(r.run, NULL, "graph", &data, &(size_t){}, &err));
    free(data);
    expect(read_next(&r));
    expect_int(run_status().evicted_files, >, 0);
    expect_int(run_status().last_step, ==, 119999);
    int64_t first = r.record->step;
    read_close(&r);
    expect_int(first, >, 0);
    expect_int(count_records(NULL), ==, (size_t)(120000 - first));
    expect_int(first, <, 110000);
}

START_TEST(a_tensor_that_the_quota_cannot_hold_is_a_recorded_drop)
{
    struct rd_dumper *d = open_run("max_disk", "4MiB");
    ok(dump_pattern(tap_of(d, "x"), 10, 1));
    ok(dump_pattern(tap_of(d, "x"), 3 * RD_MIB, 2));
    ok(dump_pattern(tap_of(d, "x"), RD_MIB, 3));
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, 2);
    expect_int(count_events("drop", "too large for max_disk"), ==, 1);
}

static const struct restart_case {
    const char *name;
    bool same_bytes;
    bool evicts;
} restarts[] = {
    {.name = "the same attachment", .same_bytes = true},
    {.name = "a new attachment each time", .evicts = true},
};

START_TEST(restarts_do_not_use_up_the_share_of_attachments)
{
    const struct restart_case *row = ROW(restarts);
    static unsigned char data[200000]; /* The share holds two of these. */
    for (uint32_t attempt = 0; attempt < 6; attempt++) {
        struct rd_dumper *d = open_run("max_disk", "4MiB");
        fill_pattern(data, sizeof(data), row->same_bytes ? 0 : attempt);
        ok(rd_attach(d, "graph", NULL, data, sizeof(data), &err));
        ok(rd_close(d, -1, &err));
    }
    expect_verdict(RD_CLEAN);
    expect_int(disk_use(), <, 600000);
    expect_int(count_events("eviction", "max_disk"), ==, row->evicts ? 4 : 0);

    struct rd_run *run;
    void *stored;
    size_t nbytes;
    ok(rd_run_open(&run, "run", &err));
    ok(rd_run_attachment(run, NULL, "graph", &stored, &nbytes, &err));
    expect_same_bytes(stored, data, sizeof(data));
    free(stored);
    int rc = rd_run_attachment(run, FILTER(.flags = RD_FILTER_ATTEMPT, .attempt = 0), "graph", &stored, &nbytes, &err);
    expect_int(rc, ==, row->evicts ? -ENODATA : 0);
    free(stored);
    rd_run_close(run);
}

START_TEST(a_lower_quota_evicts_old_attachments_and_not_records)
{
    static unsigned char data[8 * RD_MIB];
    struct rd_dumper *d = open_run("max_disk", "128MiB");
    ok(rd_attach(d, "graph", NULL, data, sizeof(data), &err));
    ok(rd_close(d, -1, &err));
    for (int64_t step = 0; step < 2; step++) {
        d = open_run("max_disk", "4MiB");
        ok(rd_step(d, step, &err));
        ok(dump_pattern(tap_of(d, "x"), 100, 1));
        ok(rd_close(d, -1, &err));
    }
    expect_int(disk_use(), <, RD_MIB);
    expect_int(check_patterns(), ==, 2);
    expect_verdict(RD_CLEAN);
}

START_TEST(an_attempt_keeps_its_own_attachments)
{
    static unsigned char data[200000];
    for (uint32_t attempt = 0; attempt < 2; attempt++) {
        struct rd_dumper *d = open_run("max_disk", "4MiB");
        for (uint32_t i = 0; i < 2; i++) {
            fill_pattern(data, sizeof(data), i * (1 + attempt)); /* The first is reused, and the second is new. */
            ok(rd_attach(d, "graph", NULL, data, sizeof(data), &err));
        }
        fill_pattern(data, sizeof(data), 9);
        fails(rd_attach(d, "third", NULL, data, sizeof(data), &err), EDQUOT, "with third, attachments would take");
        ok(rd_close(d, -1, &err));
    }
    expect_int(file_size("run/rank-00000/000001.attachment"), ==, sizeof(data));
    expect_int(file_size("run/rank-00000/000002.attachment"), ==, -1);
    expect_verdict(RD_CLEAN);
}

void quota_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "quota", NULL);
    tcase_add_test(tc, the_oldest_payloads_go_and_their_statistics_stay);
    add_table(tc, index_files_go_last_and_attachments_stay, data_cases);
    tcase_add_test(tc, a_tensor_that_the_quota_cannot_hold_is_a_recorded_drop);
    add_table(tc, restarts_do_not_use_up_the_share_of_attachments, restarts);
    tcase_add_test(tc, a_lower_quota_evicts_old_attachments_and_not_records);
    tcase_add_test(tc, an_attempt_keeps_its_own_attachments);
}
