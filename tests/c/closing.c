/* What arrives during or after close or exit. races.c tries every call at random moments. ' stands for ". */
#include <signal.h>
#include <sys/time.h>

#include "dumper/dumper.h"
#include "ringdump/global.h"
#include "work.h"

#define GLOBAL "{'dump': {'dump_path': 'run', 'dump_list': [{}]}, 'ringdump': {'arena_size': '1MiB'}}"

static struct rd_dumper *dumper;
static struct rd_tap *tap;

static void enable_global(void)
{
    ok(rd_global_enable(0, requote(GLOBAL), strlen(GLOBAL), &err));
    ok(rd_global_dumper(&dumper, &err));
    tap = tap_of(dumper, "x");
}

static void dump_late(void)
{
    ok(dump_pattern(tap, 100, 2));
}

static void dump_and_disable(void)
{
    dump_late();
    ok(rd_global_disable(&err));
}

static void dump_and_close(void)
{
    dump_late();
    ok(rd_global_close(&err));
}

static void leave_at_once(void)
{
    _exit(0);
}

static const struct exit_case {
    const char *name;
    void (*handler)(void);
    size_t records;
    int verdict;
} exit_handlers[] = {
    {.name = "a dump", .handler = dump_late, .records = 2, .verdict = RD_CLEAN},
    {.name = "rd_global_disable", .handler = dump_and_disable, .records = 2, .verdict = RD_CLEAN},
    {.name = "rd_global_close", .handler = dump_and_close, .records = 2, .verdict = RD_CLEAN},
    {.name = "_exit", .handler = leave_at_once, .records = 1, .verdict = RD_INCOMPLETE},
};

static void exit_with_handler(void *arg)
{
    atexit(((const struct exit_case *)arg)->handler); /* It comes first, so it runs after the library's. */
    enable_global();
    ok(dump_pattern(tap, 100, 1));
    exit(0);
}

START_TEST(an_exit_handler_can_use_the_global_dumper)
{
    const struct exit_case *row = ROW(exit_handlers);
    expect_int(in_child(exit_with_handler, (void *)row), ==, 0);
    expect_int(check_patterns(), ==, row->records);
    expect_verdict(row->verdict);
}

static void exit_normally(void *arg)
{
    exit(0);
}

START_TEST(the_exit_of_a_forked_child_leaves_the_global_dumper_alone)
{
    enable_global();
    expect_int(in_child(exit_normally, NULL), ==, 0);
    ok(dump_pattern(tap, 100, 1));
    ok(rd_global_close(&err));
    expect_int(check_patterns(), ==, 1);
    expect_verdict(RD_CLEAN);
}

/* As a signal handler does that interrupts rd_step or rd_tap_get. */
static void exit_with_the_lock(void *arg)
{
    enable_global();
    ok(dump_pattern(tap, 100, 1));
    pthread_mutex_lock(&dumper->selection.lock);
    exit(0);
}

START_TEST(an_exit_from_within_a_call_seals_the_run)
{
    expect_int(in_child(exit_with_the_lock, NULL), ==, 0);
    expect_int(check_patterns(), ==, 1);
    expect_verdict(RD_CLEAN);
}

START_TEST(a_disabled_dumper_uses_up_no_trigger)
{
    enable_global();
    ok(rd_global_disable(&err));
    expect_int(rd_trigger(dumper, "while disabled", &err), ==, 0);
    enable_global();
    expect_int(rd_trigger(dumper, "while enabled", &err), ==, 1);
    ok(rd_global_close(&err));
}

static _Atomic uint64_t dumps_in_handler;

static void dump_nothing(void)
{
    struct rd_tensor empty = {.size = sizeof(empty), .shape = (int64_t[]){0}, .ndim = 1, .dtype = RD_F32};
    rd_dump(tap, &empty, NULL); /* NOLINT(bugprone-signal-handler): that it is safe is what the test shows. */
}

static void dump_in_handler(int number)
{
    dump_nothing();
    dumps_in_handler++;
}

START_TEST(a_signal_handler_can_dump_while_its_thread_counts_a_drop)
{
    dumper = open_run("ring_slots", "2", "on_full", "drop");
    tap = tap_of(dumper, "x");
    hold_writer(dumper);
    uint64_t dumps = 0;
    for (; dumps < 3; dumps++) /* Only the first drop allocates. */
        dump_nothing();
    signal(SIGPROF, dump_in_handler);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_interval.tv_usec = 1000, .it_value.tv_usec = 1000}, NULL);
    for (; dumps_in_handler < 50; dumps++)
        dump_nothing();
    signal(SIGPROF, SIG_IGN);

    release_writer();
    ok(rd_flush(dumper, -1, &err));
    struct rd_counters counters = {.size = sizeof(counters)};
    ok(rd_counters_get(dumper, &counters, &err));
    expect_int(counters.records + counters.dropped, ==, dumps + dumps_in_handler);
    ok(rd_close(dumper, -1, &err));
}

START_TEST(the_trigger_signal_is_harmless_after_close)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        struct rd_dumper *d = open_run("keep_last", "0", "trigger_signal", "SIGUSR1");
        raise(SIGUSR1);
        ok(rd_close(d, -1, &err));
        raise(SIGUSR1);
    }
    expect_int(count_events("trigger", "SIGUSR1"), ==, 2);
}

/* A dump from within another's wait, as a Python signal handler makes it. */

static const struct nested_case {
    const char *name;
    size_t outer_bytes;
    size_t inner_bytes;
    int inner_count;
} nested_dumps[] = {
    {.name = "large within large", .outer_bytes = 8 * RD_MIB, .inner_bytes = 2 * RD_MIB, .inner_count = 1},
    {.name = "large within small", .outer_bytes = 100, .inner_bytes = 2 * RD_MIB, .inner_count = 1},
    {.name = "an arena's worth within small", .outer_bytes = 100, .inner_bytes = 200000, .inner_count = 8},
};

static bool interrupted;

static int dump_in_wait(void *arg)
{
    const struct nested_case *row = arg;
    if (interrupted)
        return 0;
    interrupted = true;
    release_writer();
    for (int i = 0; i < row->inner_count; i++)
        ok(dump_pattern(tap, row->inner_bytes, 2));
    return 0;
}

START_TEST(a_dump_never_waits_for_its_own_thread)
{
    const struct nested_case *row = ROW(nested_dumps);
    dumper = open_run("ring_slots", "2", "block_timeout", "20s");
    tap = tap_of(dumper, "x");
    ok(rd_on_wait(dumper, dump_in_wait, (void *)row, &err));
    /* Empty records fill the ring and take no lease. The outer dump then waits for a slot while it holds its own. */
    hold_writer(dumper);
    ok(dump_pattern(tap, 0, 0));
    ok(dump_pattern(tap, 0, 0));
    ok(dump_pattern(tap, row->outer_bytes, 1));
    ok(rd_close(dumper, -1, &err));
    expect_int(check_patterns(), ==, 3 + row->inner_count);
    expect_verdict(RD_CLEAN);
}

/* Devices */

START_TEST(a_dumper_that_is_still_closing_refuses_calls)
{
    struct gear g;
    struct gate gate;
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    struct rd_dumper *d = open_run(NULL);
    struct rd_tap *x = tap_of(d, "x");
    struct rd_tensor tensor = gear_tensor(&g, gear_alloc(&g, 4), RD_U32, NULL, 0);
    gate_close(&g, g.stream, &gate);
    ok(rd_dump(x, &tensor, &err));
    fails(rd_close(d, 20, &err), ETIMEDOUT, "closing timed out");
    fails(dump_pattern(x, 100, 1), ESHUTDOWN, "the dumper is closed");
    fails(rd_trigger(d, "late", &err), ESHUTDOWN, "the dumper is closed");
    fails(rd_step(d, 1, &err), ESHUTDOWN, "the dumper is closed");
    gate_open(&g, &gate);
    ok(rd_flush(d, -1, &err));
    ok(rd_close(d, -1, &err));
    expect_listing("0: x");
    expect_verdict(RD_CLEAN);
}

static void ignore_release(void *arg)
{
}

START_TEST(close_waits_for_the_copy_of_a_dropped_snapshot)
{
    struct gear g;
    struct gate gate;
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    struct rd_dumper *d = open_run("ring_slots", "2", "on_full", "drop");
    struct rd_tap *x = tap_of(d, "x");
    struct rd_tensor on_device = gear_tensor(&g, gear_alloc(&g, 4), RD_U32, NULL, 0);
    struct rd_tensor on_host = {.size = sizeof(on_host), .data = "text", .dtype = RD_U32};
    ok(rd_dump(x, &on_device, &err)); /* This opens the device. */
    ok(rd_flush(d, -1, &err));

    /* Once the writer is held in a release, the ring fills, and the next snapshot is dropped after its copy is queued.
     */
    hold_writer(d);
    while (rd_dump_borrowed(x, &on_host, ignore_release, NULL, &err) == 0)
        continue;
    gate_close(&g, g.stream, &gate);
    fails(rd_dump(x, &on_device, &err), EAGAIN, "there was no room");
    release_writer();
    ok(rd_flush(d, -1, &err));
    fails(rd_close(d, 200, &err), ETIMEDOUT, "closing timed out");
    gate_open(&g, &gate);
    ok(rd_close(d, -1, &err));
}

static void expect_copy_done(void)
{
    expect_int(counters_of(dumper).fetched_bytes, ==, 4096);
}

static void exit_with_a_copy_in_flight(void *arg)
{
    struct gear g;
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    atexit(expect_copy_done); /* It stands for the runtime's own handler. */
    dumper = open_run(NULL);
    struct rd_tensor tensor = gear_tensor(&g, gear_alloc(&g, 4096), RD_U32, &(int64_t){1024}, 1);
    slow_fill(&g, g.stream, (void *)tensor.data, 7, 1024);
    ok(rd_dump(tap_of(dumper, "x"), &tensor, &err));
    exit(0);
}

START_TEST(device_copies_end_before_their_runtime_is_taken_down)
{
    expect_int(in_child(exit_with_a_copy_in_flight, NULL), ==, 0);
}

void closing_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "closing", NULL);
    add_table(tc, an_exit_handler_can_use_the_global_dumper, exit_handlers);
    tcase_add_test(tc, the_exit_of_a_forked_child_leaves_the_global_dumper_alone);
    tcase_add_test(tc, a_disabled_dumper_uses_up_no_trigger);
    tcase_add_test(tc, a_signal_handler_can_dump_while_its_thread_counts_a_drop);
    tcase_add_test(tc, the_trigger_signal_is_harmless_after_close);
    add_table(tc, a_dump_never_waits_for_its_own_thread, nested_dumps);

    tc = add_case(suite, "exit within a call", SANITIZED ? "it takes locks out of order on purpose" : NULL);
    if (tc)
        tcase_add_test(tc, an_exit_from_within_a_call_seals_the_run);

    tc = add_case(suite, "closing devices", lack_of_device(RD_DEVICE_OPENCL));
    if (!tc)
        return;
    tcase_add_test(tc, a_dumper_that_is_still_closing_refuses_calls);
    tcase_add_test(tc, close_waits_for_the_copy_of_a_dropped_snapshot);
    tcase_add_test(tc, device_copies_end_before_their_runtime_is_taken_down);
}
