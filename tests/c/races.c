/* Every public call on a dumper, raced against close, exit and reconfiguration. Whatever a call accepted is in the run,
 * and the run ends sealed and undamaged. ' stands for ". */
#include <signal.h>
#include <sys/mman.h>

#include "dumper/lifetime.h"
#include "support.h"

#define CALLERS 3

/* What the calls accepted. It is shared with the child, and outlives its exit. */
struct tally {
    _Atomic uint64_t dumps;
    _Atomic uint64_t releases_due;
    _Atomic uint64_t skips;
    _Atomic uint64_t triggers;
    _Atomic uint64_t exceptions;
    _Atomic uint64_t attachments;
    _Atomic int calls_under_way; /* The process may end before such a call is counted. */
    _Atomic uint64_t calls;
};

static struct tally *tally;
static _Atomic bool stop_calling;

#define OPTIONS(more)                                                                                             \
    "{'dump': {'dump_path': 'run', 'dump_list': [{}], 'dump_mode': 'all'}, 'ringdump': {'arena_size': '256KiB', " \
    "'staging_size': '256KiB', 'ring_slots': 16, 'keep_size': '1MiB', 'max_triggers': 1000000, 'segment_size': "  \
    "'1MiB', "                                                                                                    \
    "'trigger_signal': 'SIGUSR1'" more "}}"

/* Each selects everything, so that a dump which succeeds must leave a record. */
static const char *const configs[] = {
    OPTIONS(""),
    OPTIONS(", 'keep_last': 1"),
    OPTIONS(", 'data': 'stats', 'on_nonfinite': 'raise'"),
    OPTIONS(", 'on_full': 'drop'"),
};

struct caller {
    pthread_t thread;
    struct rd_dumper *dumper;
    struct rd_tap *tap;
    uint64_t random;
    bool global;
};

static uint64_t pick(struct caller *caller, uint64_t count)
{
    return next_random(&caller->random) % count;
}

static int count_if_accepted(int rc, _Atomic uint64_t *counter)
{
    if (rc >= 0 || rc == -EAGAIN) /* A drop is recorded too. */
        ++*counter;
    return rc;
}

static const struct rd_tensor scalar = {.size = sizeof(scalar), .data = "\0", .dtype = RD_U8};

static int call_dump(struct caller *c)
{
    size_t nbytes = pick(c, 10) ? pick(c, 3000) : 200000;
    return count_if_accepted(dump_pattern(c->tap, nbytes, (uint32_t)pick(c, 1000) + 1), &tally->dumps);
}

static void release(void *arg)
{
    tally->releases_due--;
}

static int call_borrow(struct caller *c)
{
    tally->releases_due++;
    int rc = rd_dump_borrowed(c->tap, &scalar, release, NULL, &err);
    if (rc < 0)
        tally->releases_due--;
    return count_if_accepted(rc, &tally->dumps);
}

static int call_op(struct caller *c)
{
    struct rd_op *op;
    struct rd_op_info info = {.size = sizeof(info), .name = "op", .model = "m", .output_count = 1};
    struct rd_tensor output = scalar;
    ok(rd_op_get(c->dumper, &info, &op, &err));
    ok(rd_attributes_get(c->dumper, pick(c, 2) ? "{}" : "{\"a\": 1}", &output.attributes, &err));
    struct rd_op_call call = {.size = sizeof(call), .outputs = &output};
    return count_if_accepted(rd_dump_op(op, &call, &err), &tally->dumps);
}

static int call_skip(struct caller *c)
{
    return count_if_accepted(rd_skip(c->tap, "a test", &err), &tally->skips);
}

static int call_step(struct caller *c)
{
    return rd_step(c->dumper, (int64_t)pick(c, 6), &err);
}

static int call_trigger(struct caller *c)
{
    return count_if_accepted(rd_trigger(c->dumper, "a caller", &err), &tally->triggers);
}

static int call_exception(struct caller *c)
{
    return count_if_accepted(rd_exception(c->tap, "an op", NULL, &err), &tally->exceptions);
}

static int call_from_outside(struct caller *c)
{
    struct rd_device_exception exception = {.size = sizeof(exception)};
    ok(rd_global_exception_add(&exception, &err));
    ok(rd_global_exception_get(0, &exception, &err));
    return raise(SIGUSR1);
}

static int call_attach(struct caller *c)
{
    return count_if_accepted(rd_attach(c->dumper, "note", NULL, "text", 4, &err), &tally->attachments);
}

static int call_flush(struct caller *c)
{
    return rd_flush(c->dumper, -1, &err);
}

static int call_reconfigure(struct caller *c)
{
    const char *json = configs[pick(c, rd_countof(configs))];
    if (c->global)
        return rd_global_enable(0, requote(json), strlen(json), &err);
    struct rd_config *config;
    ok(parse_config(&config, json));
    int rc = rd_reconfigure(c->dumper, config, &err);
    rd_config_destroy(config);
    return rc;
}

static int call_graph(struct caller *c)
{
    struct rd_graph *graph;
    int rc = rd_graph_begin(c->dumper, &graph, &err);
    if (rc < 0)
        return rc == -EBUSY ? 0 : rc;
    ok(rd_graph_end(graph, &err));
    rd_graph_destroy(graph);
    return 0;
}

static int call_questions(struct caller *c)
{
    counters_of(c->dumper);
    rd_armed(c->dumper);
    rd_tap_selected(c->tap);
    expect_int(rd_tap_enabled(c->tap), ==, 1);
    expect_pointer(tap_of(c->dumper, "x"), ==, c->tap);
    return rd_watch(c->tap, c->tap, &scalar, &err);
}

static int (*const calls[])(struct caller *) = {
    call_dump,  call_dump,        call_dump,    call_dump,      call_borrow,       call_op,
    call_skip,  call_step,        call_trigger, call_exception, call_from_outside, call_attach,
    call_flush, call_reconfigure, call_graph,   call_questions,
};

static void *keep_calling(void *arg)
{
    struct caller *caller = arg;
    while (!stop_calling) {
        tally->calls_under_way++;
        int rc = calls[pick(caller, rd_countof(calls))](caller);
        tally->calls_under_way--;
        tally->calls++;
        if (rc < 0 && rc != -EAGAIN && rc != -ESHUTDOWN)
            fail_test("a call gave %d: %s", rc, err.message);
        if (rc == -ESHUTDOWN)
            rd_sleep_ns(RD_MS / 10);
    }
    return NULL;
}

static void start_callers(struct caller *callers, struct rd_dumper *dumper, uint64_t seed, bool global)
{
    stop_calling = false;
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (struct caller){
            .dumper = dumper,
            .tap = tap_of(dumper, "x"),
            .random = seed * CALLERS + (uint64_t)i,
            .global = global,
        };
        expect_int(pthread_create(&callers[i].thread, NULL, keep_calling, &callers[i]), ==, 0);
    }
    uint64_t head_start = next_random(&seed) % 150;
    while (tally->calls < head_start)
        sched_yield();
}

static void race_close(void *arg)
{
    uint64_t seed = *(uint64_t *)arg;
    struct rd_config *config;
    struct rd_dumper *dumper;
    struct caller callers[CALLERS];
    ok(parse_config(&config, configs[seed % rd_countof(configs)]));
    ok(rd_open(&dumper, NULL, config, &err));
    rd_config_destroy(config);
    start_callers(callers, dumper, seed, false);
    ok(rd_dumper_stop(dumper, -1, &err));
    rd_sleep_ns(2 * RD_MS);
    stop_calling = true;
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i].thread, NULL);
    ok(rd_close(dumper, -1, &err));
    expect_int(tally->releases_due, ==, 0);
}

static void race_exit(void *arg)
{
    uint64_t seed = *(uint64_t *)arg;
    static struct caller callers[CALLERS];
    struct rd_dumper *dumper;
    const char *json = configs[seed % rd_countof(configs)];
    ok(rd_global_enable(0, requote(json), strlen(json), &err));
    ok(rd_global_dumper(&dumper, &err));
    start_callers(callers, dumper, seed, true);
    exit(0);
}

static void expect_in_run(uint64_t found, uint64_t accepted)
{
    expect_int(found, >=, accepted);
    expect_int(found, <=, accepted + (uint64_t)tally->calls_under_way);
}

static void expect_accepted_in_run(void)
{
    struct rd_status status = run_status();
    expect_int(status.cut_attempts, ==, 0);
    expect_in_run(status.records + status.dropped, tally->dumps);
    expect_in_run(status.skipped, tally->skips);
    expect_in_run(count_events("trigger", "a caller"), tally->triggers);
    expect_in_run(count_events("exception", "an op"), tally->exceptions);
    json_t *attachments = run_events("attachment");
    expect_in_run(json_array_size(attachments), tally->attachments);
    json_decref(attachments);
    expect_verdict(status.dropped || status.skipped ? RD_INCOMPLETE : RD_CLEAN);
    expect_sealed();
}

static const struct race_case {
    const char *name;
    void (*race)(void *seed);
} races[] = {
    {.name = "close", .race = race_close},
    {.name = "exit", .race = race_exit},
};

START_TEST(a_call_is_in_the_run_or_is_refused)
{
    const struct race_case *row = ROW(races);
    tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    uint64_t seeds = long_tests() ? 2000 : SANITIZED ? 8 : 40;
    for (uint64_t seed = 0; seed < seeds; seed++) {
        name_case("%s, seed %" PRIu64, row->name, seed);
        remove_tree("run");
        memset(tally, 0, sizeof(*tally));
        expect_int(in_child(row->race, &seed), ==, 0);
        expect_accepted_in_run();
    }
}

void race_tests(Suite *suite)
{
    add_table(add_case(suite, "races", NULL), a_call_is_in_the_run_or_is_refused, races);
}
