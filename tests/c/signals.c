/* Signals, in child processes that really die of them. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "work.h"

static struct rd_dumper *dump_three_steps(const char *option, const char *value)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){});
    struct rd_dumper *d = open_run("keep_last", "1", option, value);
    for (uint32_t step = 0; step < 3; step++) {
        ok(rd_step(d, step, &err));
        ok(dump_pattern(tap_of(d, "x"), 100000, step));
    }
    return d;
}

static void die_of(void *arg)
{
    int number = *(int *)arg;
    int empty = open("empty", O_RDWR | O_CREAT, 0600);
    signal(number, SIG_DFL);
    volatile char *page = mmap(NULL, 1, number == SIGSEGV ? PROT_NONE : PROT_READ, MAP_SHARED, empty, 0);
    dump_three_steps("fatal_signals", "true");
    if (number == SIGABRT)
        abort();
    if (number == SIGTERM && kill(getpid(), SIGTERM) == 0)
        rd_sleep_ns(60 * RD_SECOND);
    _exit(*page);
}

static const struct fatal_signal {
    const char *name;
    int number;
} fatal_signals[] = {
    {.name = "SIGSEGV", .number = SIGSEGV},
    {.name = "SIGBUS", .number = SIGBUS},
    {.name = "SIGABRT", .number = SIGABRT},
    {.name = "SIGTERM", .number = SIGTERM},
};

START_TEST(a_fatal_signal_saves_the_last_steps_and_still_kills)
{
    const struct fatal_signal *row = ROW(fatal_signals);
    int status = in_child(die_of, (void *)&row->number);
    expect(WIFSIGNALED(status));
    expect_int(WTERMSIG(status), ==, row->number);
    expect_listing("0: x~ 1: x 2: x");
    expect_int(check_patterns(), ==, 2);
    expect_int(count_events("trigger", row->name + strlen("SIG")), ==, 1);
}

static volatile sig_atomic_t heard;

static void hear(int number, siginfo_t *info, void *context)
{
    heard += info->si_signo == number;
}

START_TEST(the_earlier_handler_runs_after_the_drain_and_is_put_back)
{
    struct sigaction action = {.sa_sigaction = hear, .sa_flags = SA_SIGINFO};
    sigaction(SIGTERM, &action, NULL);
    struct rd_dumper *d = dump_three_steps("fatal_signals", "true");
    raise(SIGTERM);
    expect_int(heard, ==, 1);
    expect_int(check_patterns(), ==, 2);
    ok(rd_close(d, -1, &err));
    expect_int(sigaction(SIGTERM, NULL, &action), ==, 0);
    expect_int((intptr_t)action.sa_sigaction, ==, (intptr_t)hear);
}

START_TEST(a_chosen_signal_is_a_trigger_and_no_handler_is_set_unasked)
{
    struct sigaction before, during;
    sigaction(SIGSEGV, NULL, &before);
    struct rd_dumper *d = dump_three_steps("trigger_signal", "sigusr2");
    expect_int(sigaction(SIGSEGV, NULL, &during), ==, 0);
    expect_int((intptr_t)during.sa_handler, ==, (intptr_t)before.sa_handler);
    raise(SIGUSR2);
    ok(rd_close(d, -1, &err));
    expect_listing("0: x~ 1: x 2: x");
    expect_int(count_events("trigger", "SIGUSR2"), ==, 1);
}

static void die_with_a_stream_stuck(void *arg)
{
    struct gear g;
    struct gate gate;
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    signal(SIGTERM, SIG_DFL);
    struct rd_dumper *d = open_run("keep_last", "0", "fatal_signals", "true", "signal_timeout", "2s");
    struct rd_tensor t = gear_tensor(&g, gear_alloc(&g, 4), RD_U32, NULL, 0);
    gate_close(&g, g.stream, &gate);
    ok(rd_dump(tap_of(d, "stuck"), &t, &err));
    ok(dump_pattern(tap_of(d, "x"), 1000, 0));
    raise(SIGTERM);
}

START_TEST(a_drain_that_cannot_end_is_given_up)
{
    int status = in_child(die_with_a_stream_stuck, NULL);
    expect(WIFSIGNALED(status));
    expect_int(WTERMSIG(status), ==, SIGTERM);
    expect_listing("0: x");
    expect_verdict(RD_INCOMPLETE);
}

void signal_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "signals", NULL);
    add_table(tc, a_fatal_signal_saves_the_last_steps_and_still_kills, fatal_signals);
    tcase_add_test(tc, the_earlier_handler_runs_after_the_drain_and_is_put_back);
    tcase_add_test(tc, a_chosen_signal_is_a_trigger_and_no_handler_is_set_unasked);
    if ((tc = add_case(suite, "stuck signals", lack_of_device(RD_DEVICE_OPENCL))))
        tcase_add_test(tc, a_drain_that_cannot_end_is_given_up);
}
