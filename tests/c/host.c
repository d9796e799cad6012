/* The host's process is not ours to disturb: its standard descriptors, its signals, and the thread that steps. */
#include <sys/resource.h>
#include <sys/syscall.h>

#include "dumper/dumper.h"
#include "interpose.h"

static struct rd_dumper *open_with_file(const char *json)
{
    struct rd_config *config;
    struct rd_dumper *d;
    write_file("c.json", requote(json));
    ok(parse_config(&config,
                    "{'ringdump': {'arena_size': '1MiB', 'staging_size': '256KiB', 'segment_size': '64KiB'}}"));
    ok(rd_config_load(config, "c.json", &err));
    ok(rd_open(&d, "run", config, &err));
    rd_config_destroy(config);
    return d;
}

/* Descriptors */

static _Atomic bool stop_printing;
static _Atomic int prints_that_landed;

/* This races with the placeholders on purpose, so it goes around TSan's wrapper of write. */
static void *keep_printing(void *arg)
{
    while (!stop_printing) {
        for (int fd = 0; fd <= STDERR_FILENO; fd++)
            if (syscall(SYS_write, fd, "12345678", 8) >= 0 || errno != EBADF)
                prints_that_landed++;
        sched_yield();
    }
    return NULL;
}

static void expect_standard_descriptors_free(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        int flags = fcntl(fd, F_GETFL);
        if (flags >= 0) /* It may be a placeholder of the writer's, for a moment. */
            expect_int(flags & O_PATH, ==, O_PATH);
    }
}

static void work_with_closed_streams(void *arg)
{
    write_file("c.json", "{\"ringdump\": {}}");
    struct rd_config *config;
    ok(parse_config(&config,
                    "{'ringdump': {'arena_size': '1MiB', 'staging_size': '256KiB', 'segment_size': '64KiB'}}"));
    ok(rd_config_load(config, "c.json", &err));
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    pthread_t printer;
    pthread_create(&printer, NULL, keep_printing, NULL);

    struct rd_dumper *d;
    struct rd_file *file;
    ok(rd_open(&d, "run", config, &err));
    ok(rd_file_open(&file, "raw", &err));
    for (uint32_t i = 0; i < 50; i++) {
        ok(dump_pattern(tap_of(d, "x"), 40000, i));
        expect_standard_descriptors_free();
    }
    ok(rd_attach(d, "note", NULL, "text", 4, &err));
    ok(rd_flush(d, -1, &err));
    struct reading r = read_run(NULL);
    expect(read_next(&r));
    ok(rd_cursor_read(r.cursor, 0, &(char){}, 1, &err));
    expect_standard_descriptors_free();
    read_close(&r);
    ok(rd_file_close(&file, &err));
    ok(rd_close(d, -1, &err));

    stop_printing = true;
    pthread_join(printer, NULL);
    expect_int(prints_that_landed, ==, 0);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        expect_int(fcntl(fd, F_GETFL), ==, -1);
}

START_TEST(no_file_takes_a_standard_descriptor)
{
    expect_int(in_child(work_with_closed_streams, NULL), ==, 0);
    expect_int(check_patterns(), ==, 50);
    expect_verdict(RD_CLEAN);
}

/* Signals. Each of these returns the error of a call that writes past RLIMIT_FSIZE. */

static char large[5 * RD_MIB];
static char *json;

static void limit_file_size(rlim_t nbytes)
{
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = nbytes, .rlim_max = RLIM_INFINITY});
}

static void write_small_run(void)
{
    struct rd_dumper *d = open_run(NULL);
    ok(dump_pattern(tap_of(d, "x"), 100000, 1));
    ok(rd_close(d, -1, &err));
}

static int limited_open(void)
{
    struct rd_dumper *d;
    limit_file_size(0);
    return rd_open(&d, "run", NULL, &err);
}

static int limited_attach(void)
{
    struct rd_dumper *d = open_run(NULL);
    limit_file_size(4096);
    int rc = rd_attach(d, "large", NULL, large, sizeof(large), &err);
    rd_close(d, -1, NULL);
    return rc;
}

static int limited_file(size_t nbytes)
{
    limit_file_size(4096);
    return rd_file_write("raw", &(struct rd_buffer){.size = sizeof(struct rd_buffer), .data = large, .nbytes = nbytes},
                         &err);
}

static int limited_small_file(void)
{
    return limited_file(10000);
}

static int limited_large_file(void)
{
    return limited_file(sizeof(large));
}

static int limited_export(void)
{
    write_small_run();
    limit_file_size(4096);
    return rd_export("run", "npy", "out", NULL, NULL, &json, &err);
}

static int limited_report(void)
{
    write_small_run();
    limit_file_size(4096);
    return rd_report("run", NULL, "page.html", NULL, NULL, NULL, &json, &err);
}

static void dump_and_die(void *arg)
{
    struct rd_dumper *d = open_run(NULL);
    ok(dump_pattern(tap_of(d, "x"), 100000, 1));
    ok(rd_flush(d, -1, &err));
}

static int limited_recovery(void)
{
    expect_int(in_child(dump_and_die, NULL), ==, 0);
    limit_file_size(0);
    return rd_recover("run", &json, &err);
}

static int limited_doctor(void)
{
    limit_file_size(4096);
    ok(rd_doctor(".", &json, &err));
    bool says_so = strstr(json, "File too large");
    free(json);
    return says_so ? -EFBIG : 0;
}

static int report_to_a_closed_pipe(void)
{
    int ends[2];
    char path[32];
    write_small_run();
    expect_int(pipe(ends), ==, 0);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", ends[1]);
    fcntl(ends[1], F_SETPIPE_SZ, 4096);
    if (fork() == 0) /* The reader goes away after the first byte. */
        _exit(read(ends[0], &(char){}, 1) != 1);
    close(ends[0]);
    return rd_report("run", NULL, path, NULL, NULL, NULL, &json, &err);
}

static const struct write_case {
    const char *name;
    int (*write)(void);
    int error;
} writes[] = {
    {.name = "rd_open", .write = limited_open, .error = -EFBIG},
    {.name = "rd_attach", .write = limited_attach, .error = -EFBIG},
    {.name = "a small raw file", .write = limited_small_file, .error = -EFBIG},
    {.name = "a large raw file", .write = limited_large_file, .error = -EFBIG},
    {.name = "rd_export", .write = limited_export, .error = -EFBIG},
    {.name = "rd_report", .write = limited_report, .error = -EFBIG},
    {.name = "rd_recover", .write = limited_recovery, .error = -EFBIG},
    {.name = "rd_doctor", .write = limited_doctor, .error = -EFBIG},
    {.name = "rd_report to a pipe", .write = report_to_a_closed_pipe, .error = -EPIPE},
};

START_TEST(a_write_that_fails_raises_no_signal)
{
    const struct write_case *row = ROW(writes);
    signal(SIGXFSZ, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    int rc = row->write();
    limit_file_size(RLIM_INFINITY);
    expect_int(rc, ==, row->error);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    expect_int(sigismember(&blocked, SIGXFSZ), ==, 0);
    expect_int(sigismember(&blocked, SIGPIPE), ==, 0);
}

/* Steps */

static void step_and_dump(struct rd_dumper *d, int64_t step)
{
    ok(rd_step(d, step, &err));
    ok(dump_pattern(tap_of(d, "a"), 1, 0));
    ok(dump_pattern(tap_of(d, "b"), 1, 0));
}

START_TEST(a_stalled_config_file_stops_neither_steps_nor_close)
{
    struct rd_dumper *d = open_with_file("{'ringdump': {'include': 'a'}}");
    stat_stalls = true;
    write_file("c.json", requote("{'ringdump': {'include': ['b']}}"));
    step_and_dump(d, 0);
    step_and_dump(d, 1);
    ok(rd_flush(d, -1, &err));
    stat_stalls = false;
    while (!rd_config_source_has_news(d->config_source))
        rd_sleep_ns(RD_MS);
    step_and_dump(d, 2);

    stat_stalls = true;
    write_file("c.json", requote("{'ringdump': {'include': 'a'}}"));
    step_and_dump(d, 3);
    ok(rd_close(d, -1, &err));
    stat_stalls = false;
    expect_listing("0: a 1: a 2: b 3: b");
}

START_TEST(an_edit_that_inotify_cannot_see_is_found_too)
{
    expect_int(mkdir("old", 0700), ==, 0);
    expect_int(mkdir("new", 0700), ==, 0);
    write_file("new/c.json", requote("{'ringdump': {'include': 'b'}}"));
    expect_int(symlink("old", "current"), ==, 0);
    expect_int(symlink("current/c.json", "c.json"), ==, 0);
    struct rd_dumper *d = open_with_file("{'ringdump': {'include': 'a'}}");
    step_and_dump(d, 0);
    expect_int(symlink("new", "next"), ==, 0);
    expect_int(rename("next", "current"), ==, 0);
    while (!rd_config_source_has_news(d->config_source))
        rd_sleep_ns(RD_MS);
    step_and_dump(d, 1);
    ok(rd_close(d, -1, &err));
    expect_listing("0: a 1: b");
}

START_TEST(the_writer_needs_no_lock_that_a_step_holds)
{
    struct rd_dumper *d = open_run("keep_last", "0");
    struct rd_tap *tap = tap_of(d, "x");
    struct rd_tensor tensor = {.size = sizeof(tensor), .data = "\0\0\300\177", .dtype = RD_F32};
    ok(rd_attributes_get(d, "{\"a\": 1}", &tensor.attributes, &err));
    pthread_mutex_lock(&d->selection.lock);
    ok(rd_dump(tap, &tensor, &err));
    ok(rd_exception(tap, "an op", NULL, &err));
    ok(rd_flush(d, 60000, &err));
    pthread_mutex_unlock(&d->selection.lock);
    expect_listing("0: x");
    ok(rd_close(d, -1, &err));
}

void host_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "the host", NULL);
    tcase_add_test(tc, no_file_takes_a_standard_descriptor);
    add_table(tc, a_write_that_fails_raises_no_signal, writes);
    tcase_add_test(tc, a_stalled_config_file_stops_neither_steps_nor_close);
    tcase_add_test(tc, an_edit_that_inotify_cannot_see_is_found_too);
    tcase_add_test(tc, the_writer_needs_no_lock_that_a_step_holds);
}
