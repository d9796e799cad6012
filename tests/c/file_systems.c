/* The answers of cluster file systems, as interpose.c gives them. No real one is in use. */
#include <signal.h>

#include "format/lock.h"
#include "interpose.h"

#define LOCK DISK_FOLDER "/lock"
#define PARTIAL DISK_FOLDER "/000001.partial"

static void dump_and_flush(struct rd_dumper *d, uint32_t step)
{
    ok(rd_step(d, step, &err));
    ok(dump_pattern(tap_of(d, "x"), 10000, step));
    ok(rd_flush(d, -1, &err));
}

static void expect_whole(size_t records)
{
    expect_int(check_patterns(), ==, records);
    expect_sealed();
    expect_verdict(RD_CLEAN);
}

/* Locks and syncs that are absent */

static const struct lack_case {
    const char *name;
    int lock_error;
    int folder_sync_error;
    const char *warning;
} lacks[] = {
    {.name = "ENOSYS for a lock", .lock_error = ENOSYS, .warning = "has no locks"},
    {.name = "ENOLCK for a lock", .lock_error = ENOLCK, .warning = "has no locks"},
    {.name = "EINVAL for a folder's sync", .folder_sync_error = EINVAL, .warning = "cannot sync a folder"},
    {.name = "EOPNOTSUPP for a folder's sync", .folder_sync_error = EOPNOTSUPP, .warning = "cannot sync a folder"},
};

START_TEST(a_lack_gives_one_warning_and_a_whole_run)
{
    const struct lack_case *row = ROW(lacks);
    file_system.lock_error = row->lock_error;
    file_system.folder_sync_error = row->folder_sync_error;
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    ok(rd_attach(d, "graph", NULL, "x", 1, &err));
    dump_and_flush(d, 1);
    ok(rd_close(d, -1, &err));
    recover();
    expect_whole(1);
    expect_int(count_events("warning", row->warning), ==, 1);
}

START_TEST(a_folder_sync_that_fails_is_still_an_error)
{
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    file_system.folder_sync_error = EIO;
    ok(dump_pattern(tap_of(d, "x"), 100, 1));
    fails(rd_close(d, -1, &err), EIO, "sync");
}

/* Who has a rank */

static const struct unseen_lock_case {
    const char *name;
    int lock_error;
} unseen_locks[] = {{.name = "no locks", .lock_error = ENOSYS}, {.name = "locks of one node"}};

START_TEST(a_live_rank_is_left_alone_without_its_lock)
{
    file_system.lock_error = ROW(unseen_locks)->lock_error;
    file_system.hides_locks = true;
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    struct rd_dumper *second;
    char *json;
    dump_and_flush(d, 1);
    expect_int(run_status().live_ranks, ==, 1);
    fails(rd_recover("run", &json, &err), EBUSY, "live writer");
    fails(rd_open(&second, "run", NULL, &err), EBUSY, "already has a writer");
    dump_and_flush(d, 2);
    ok(rd_close(d, -1, &err));
    expect_whole(2);
}

static void flush_and_die(void *unused)
{
    dump_and_flush(open_run("segment_size", "1MiB", "io", "pwrite"), 1);
    raise(SIGKILL);
}

/* Make the lock file's claim that of another node, whose clock is `age_s` behind. */
static void claim_from_elsewhere(uint64_t age_s)
{
    char fields[128];
    char text[256];
    uint64_t time_ns = rd_clock_ns(CLOCK_REALTIME) - age_s * RD_SECOND;
    snprintf(fields, sizeof(fields), "11111111-2222-3333-4444-555555555555 1 2 3 4 5 1 %" PRIu64, time_ns);
    int length = snprintf(text, sizeof(text), "%-191s\n", fields);
    int fd = open(LOCK, O_WRONLY);
    expect_int(write(fd, text, (size_t)length), ==, length);
    close(fd);
}

static const struct other_node_case {
    const char *name;
    uint64_t age_s;
    uint32_t live_ranks;
} other_nodes[] = {
    {.name = "its clock agrees", .age_s = 0, .live_ranks = 1},
    {.name = "its clock is five minutes behind", .age_s = 300, .live_ranks = 0},
};

START_TEST(a_rank_that_another_node_renews_is_not_sealed)
{
    const struct other_node_case *row = ROW(other_nodes);
    in_child(flush_and_die, NULL);
    claim_from_elsewhere(row->age_s);
    expect_int(run_status().live_ranks, ==, row->live_ranks);
    pid_t other_node = fork();
    while (other_node == 0 && file_size(PARTIAL) > 0) {
        claim_from_elsewhere(row->age_s);
        rd_sleep_ns(100 * RD_MS);
    }
    if (other_node == 0)
        _exit(0);
    char *json;
    int rc = rd_recover("run", &json, &err);
    kill(other_node, SIGKILL);
    waitpid(other_node, NULL, 0);
    fails(rc, EBUSY, "live writer");
    expect_int(file_size(PARTIAL), >, 0);
}

static const struct lapsed_case {
    const char *name;
    uint64_t age_s;
} lapsed_claims[] = {{.name = "a minute old", .age_s = 60}, {.name = "an hour old", .age_s = 3600}};

START_TEST(a_rank_whose_node_fell_silent_is_recovered)
{
    in_child(flush_and_die, NULL);
    claim_from_elsewhere(ROW(lapsed_claims)->age_s);
    expect_int(run_status().live_ranks, ==, 0);
    recover();
    expect_sealed();
    expect_int(check_patterns(), ==, 1);
    expect_int(file_size(LOCK), ==, 0);
}

START_TEST(an_idle_writer_renews_its_claim)
{
    struct rd_dumper *d = open_run();
    struct rd_claim first, later;
    expect_int(rd_claim_read(AT_FDCWD, LOCK, &first), ==, 1);
    uint64_t deadline_ns = rd_now_ns() + RD_CLAIM_LEASE_NS;
    do {
        rd_sleep_ns(50 * RD_MS);
        expect_int(rd_claim_read(AT_FDCWD, LOCK, &later), ==, 1);
    } while (later.time_ns == first.time_ns && rd_now_ns() < deadline_ns);
    expect_int(later.time_ns, >, first.time_ns);
    ok(rd_close(d, -1, &err));
}

START_TEST(a_writer_whose_rank_was_taken_fails_and_leaves_the_new_claim)
{
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    claim_from_elsewhere(0);
    ok(dump_pattern(tap_of(d, "x"), 100, 1));
    fails(rd_flush(d, -1, &err), EBUSY, "another process took");
    fails(rd_close(d, -1, &err), EBUSY, "another process took");
    expect_int(file_size(LOCK), >, 0);
}

static void *close_soon(void *fd)
{
    rd_sleep_ns(100 * RD_MS);
    close(*(int *)fd);
    return NULL;
}

START_TEST(a_dead_writer_whose_lock_lingers_is_not_live)
{
    in_child(flush_and_die, NULL);
    int fd = open(LOCK, O_WRONLY); /* It stands for io_uring, which lets go of the lock after the process has gone. */
    expect_int(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}), ==, 0);
    pthread_t thread;
    expect_int(pthread_create(&thread, NULL, close_soon, &fd), ==, 0);
    struct rd_status status = run_status();
    pthread_join(thread, NULL);
    expect_int(status.live_ranks, ==, 0);
    expect_int(status.cut_attempts, ==, 1);
}

/* Write errors and quotas */

static const struct passing_case {
    const char *name;
    const char *io;
    int uring_error;
    int failing_writes;
} passing_errors[] = {
    {.name = "ECANCELED from io_uring", .io = "auto", .uring_error = ECANCELED},
    {.name = "EAGAIN from io_uring", .io = "auto", .uring_error = EAGAIN},
    {.name = "EAGAIN from pwrite", .io = "pwrite", .failing_writes = 3},
};

START_TEST(a_passing_write_error_loses_nothing)
{
    const struct passing_case *row = ROW(passing_errors);
    file_system.uring_error = row->uring_error;
    struct rd_dumper *d = open_run("segment_size", "1MiB", "io", row->io);
    file_system.write_error = EAGAIN;
    file_system.failing_writes = row->failing_writes;
    dump_and_flush(d, 1);
    ok(rd_close(d, -1, &err));
    expect_int(file_system.failing_writes, <=, 0);
    expect_whole(1);
}

START_TEST(an_eagain_that_lasts_is_an_error)
{
    write_file("file", "");
    int fd = open("file", O_WRONLY);
    file_system.write_error = EAGAIN;
    file_system.failing_writes = INT_MAX;
    expect_int(rd_write_all(fd, "x", 1, 0), ==, -EAGAIN);
    close(fd);
}

START_TEST(a_segment_leaves_most_of_a_quota)
{
    file_system.quota_bytes = 4 * RD_MIB;
    struct rd_dumper *d = open_run("segment_size", "16MiB");
    dump_and_flush(d, 1);
    expect_int(file_size(PARTIAL), ==, RD_MIB);
    ok(rd_close(d, -1, &err));
    expect_whole(1);
}

START_TEST(a_quota_error_gives_the_preallocation_back)
{
    struct rd_dumper *d = open_run("segment_size", "16MiB", "io", "pwrite");
    dump_and_flush(d, 1);
    file_system.write_error = EDQUOT;
    file_system.failing_writes = INT_MAX;
    ok(dump_pattern(tap_of(d, "x"), 10000, 2));
    fails(rd_flush(d, -1, &err), EDQUOT, "quota");
    expect_int(file_size(PARTIAL), <, 64 * RD_KIB);
    fails(rd_close(d, -1, &err), EDQUOT, "quota");
    file_system.failing_writes = 0;
    recover();
    expect_int(check_patterns(), ==, 1);
    expect_verdict(RD_INCOMPLETE);
}

/* doctor */

static const struct doctor_case {
    const char *name;
    int rename_error;
    int lock_error;
    const char *words;
} doctor_cases[] = {
    {.name = "a usual disk", .words = "written, sealed and verified"},
    {.name = "no renaming", .rename_error = EPERM, .words = "000001.partial: Operation not permitted"},
    {.name = "no locks", .lock_error = ENOSYS, .words = "has no locks"},
};

START_TEST(doctor_tries_a_run_and_leaves_nothing)
{
    const struct doctor_case *row = ROW(doctor_cases);
    file_system.rename_error = row->rename_error;
    file_system.lock_error = row->lock_error;
    file_system.quota_bytes = RD_MIB; /* This cuts the test of the disk's speed short. */
    setenv("RANK", "3", 1);
    setenv("WORLD_SIZE", "8", 1);
    expect_int(mkdir("disk", 0700), ==, 0);
    char *json;
    ok(rd_doctor("disk", &json, &err));
    expect_contains(json, row->words);
    free(json);
    expect_int(rmdir("disk"), ==, 0);
}

void file_system_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "file systems", NULL);
    add_table(tc, a_lack_gives_one_warning_and_a_whole_run, lacks);
    tcase_add_test(tc, a_folder_sync_that_fails_is_still_an_error);
    add_table(tc, a_live_rank_is_left_alone_without_its_lock, unseen_locks);
    add_table(tc, a_rank_that_another_node_renews_is_not_sealed, other_nodes);
    add_table(tc, a_rank_whose_node_fell_silent_is_recovered, lapsed_claims);
    tcase_add_test(tc, an_idle_writer_renews_its_claim);
    tcase_add_test(tc, a_writer_whose_rank_was_taken_fails_and_leaves_the_new_claim);
    tcase_add_test(tc, a_dead_writer_whose_lock_lingers_is_not_live);
    add_table(tc, a_passing_write_error_loses_nothing, passing_errors);
    tcase_add_test(tc, an_eagain_that_lasts_is_an_error);
    tcase_add_test(tc, a_segment_leaves_most_of_a_quota);
    tcase_add_test(tc, a_quota_error_gives_the_preallocation_back);
    add_table(tc, doctor_tries_a_run_and_leaves_nothing, doctor_cases);
}
