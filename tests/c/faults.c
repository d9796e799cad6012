/* Every call failing in its turn, and power cuts on a simulated disk. Throughout: nothing flushed is lost, no wrong
 * byte is read, nothing hangs, and a run that lacks something says so. */
#include "device/device.h"
#include "interpose.h"
#include "work.h"

#define RECORDS 40

struct workload {
    const char *config;
    size_t most_bytes;
};

static const struct workload plain = {
    .config =
        "{'ringdump': {'arena_size': '128KiB', 'staging_size': '256KiB', 'ring_slots': 16, 'segment_size': '64KiB'}}",
    .most_bytes = 100000,
};
static const struct workload recorder = {
    .config =
        "{'ringdump': {'arena_size': '128KiB', 'staging_size': '256KiB', 'ring_slots': 16, 'segment_size': '64KiB', "
        "'keep_last': 100, 'keep_size': '4MiB', 'max_triggers': 100, 'exclude': 'unwanted'}}",
    .most_bytes = 100000,
};
static const struct workload quota = {
    .config = "{'ringdump': {'arena_size': '1MiB', 'staging_size': '256KiB', 'ring_slots': 16, 'max_disk': '4MiB'}}",
    .most_bytes = 300000,
};

/* A job that takes no notice of errors, but for what it may count on. Record N has the pattern and task id N. */
struct job {
    const struct workload *workload;
    uint64_t random;
    struct gear *gear;
    uint32_t first_refused; /* Or 0. */
    uint32_t flushed;
    bool opened, closed;
    size_t opened_at; /* In the disk's log. */
};

static int dump_one(struct job *j, struct rd_dumper *d, uint32_t number)
{
    static unsigned char data[300000];
    static void *memory;
    bool large = number % 8 == 5 || j->workload == &quota;
    int64_t nbytes = (int64_t)(next_random(&j->random) % (large ? j->workload->most_bytes : 9000));
    fill_pattern(data, (size_t)nbytes, number);
    struct rd_tensor t = {.size = sizeof(t), .data = data, .shape = &nbytes, .ndim = 1, .dtype = RD_U8};
    if (j->gear) {
        if (!memory)
            memory = gear_alloc(j->gear, sizeof(data));
        gear_upload(j->gear, memory, 0, data, (size_t)nbytes);
        t = gear_tensor(j->gear, memory, RD_U8, &nbytes, 1);
    }
    t.task_id = number;
    struct rd_tap *tap;
    struct rd_tap_info info = {.size = sizeof(info), .name = number % 2 ? "odd" : "even"};
    int rc = rd_tap_get(d, &info, &tap, &err);
    if (rc == 0 && number == 3)
        rc = rd_attributes_get(d, "{}", &t.attributes, &err);
    return rc < 0 ? rc : rd_dump(tap, &t, &err);
}

static void mark_flushed(struct job *j, uint32_t number)
{
    j->flushed = j->first_refused ? j->first_refused - 1 : number;
    if (disk_simulated)
        disk_log((struct disk_op){.act = DISK_MARK, .offset = j->flushed}, -1, NULL);
}

static void run_job(struct job *j)
{
    struct rd_config *config = NULL;
    struct rd_dumper *d;
    j->opened = rd_config_create(&config, &err) == 0 &&
                rd_config_parse(config, requote(j->workload->config), strlen(j->workload->config), &err) == 0 &&
                rd_open(&d, "run", config, &err) == 0;
    rd_config_destroy(config);
    j->opened_at = disk_position();
    for (uint32_t number = 1; j->opened && number <= RECORDS; number++) {
        if (number == 2)
            rd_attach(d, "graph", NULL, "x", 1, &err);
        bool refused = rd_step(d, number, &err) < 0 || dump_one(j, d, number) < 0;
        if (refused && !j->first_refused)
            j->first_refused = number;
        if (number % 7 == 0 || number == RECORDS) {
            bool saved = j->workload != &recorder || rd_trigger(d, "a flush comes", &err) > 0;
            if (saved && number < RECORDS && rd_flush(d, -1, &err) == 0)
                mark_flushed(j, number);
            j->closed = saved;
        }
    }
    if (!j->opened)
        return;
    if (rd_close(d, -1, &err) != 0)
        j->closed = false;
    if (j->closed)
        mark_flushed(j, RECORDS);
}

/* The first attempt has what was flushed. Without `refused`, it is clean only if it has everything. */
static void check_run(uint32_t flushed, bool refused)
{
    uint64_t whole = 0;
    uint64_t all = 0;
    char *json;
    for (struct reading r = read_run(FILTER(.flags = RD_FILTER_ATTEMPT)); read_next(&r);) {
        bool kept = r.record->payload == RD_PAYLOAD_PRESENT || r.record->payload == RD_PAYLOAD_EVICTED;
        whole += kept && r.record->task_id && r.record->task_id <= flushed;
        all += r.record->task_id != 0;
    }
    int verdict = rd_verify("run", NULL, &json, &err);
    ok(verdict);
    if (whole != flushed)
        fail_test("%" PRIu64 " of %u flushed records are whole, of %" PRIu64 "; %.700s", whole, flushed, all, json);
    if (verdict == RD_FOUND)
        fail_test("verify found damage: %.700s", json);
    if (verdict == RD_CLEAN && !refused)
        expect_int(all, >=, RECORDS);
    free(json);
    check_patterns();
}

static void restart(void)
{
    struct rd_dumper *d = open_run("segment_size", "64KiB", "arena_size", "64KiB");
    ok(rd_step(d, 1000, &err));
    ok(dump_pattern(tap_of(d, "again"), 100, 0));
    ok(rd_close(d, -1, &err));
}

static void mend_and_check(uint32_t flushed, bool refused)
{
    check_run(flushed, refused);
    recover();
    expect_sealed();
    check_run(flushed, refused);
    restart();
    check_run(flushed, refused);
    expect_int(count_records(FILTER(.name = "again")), >, 0);
}

/* Where only one call in SAMPLE_STRIDE is failed, `phase` is the first. */
#define SAMPLE_STRIDE 13
struct fault_case {
    const char *name;
    const struct workload *workload;
    enum fault fault;
    bool for_good;
    uint64_t phase;
};

static const struct fault_case host_faults[] = {
    {.name = "malloc once, plain", .fault = FAULT_ALLOCATION, .workload = &plain, .phase = 6},
    {.name = "malloc once, recorder", .fault = FAULT_ALLOCATION, .workload = &recorder, .phase = 7},
    {.name = "malloc once, quota", .fault = FAULT_ALLOCATION, .workload = &quota, .phase = 8},
    {.name = "malloc for good, plain", .fault = FAULT_ALLOCATION, .for_good = true, .workload = &plain, .phase = 9},
    {.name = "malloc for good, recorder",
     .fault = FAULT_ALLOCATION,
     .for_good = true,
     .workload = &recorder,
     .phase = 10},
    {.name = "malloc for good, quota", .fault = FAULT_ALLOCATION, .for_good = true, .workload = &quota, .phase = 11},
    {.name = "write once, plain", .fault = FAULT_WRITE, .workload = &plain, .phase = 12},
    {.name = "write once, recorder", .fault = FAULT_WRITE, .workload = &recorder, .phase = 0},
    {.name = "write once, quota", .fault = FAULT_WRITE, .workload = &quota, .phase = 1},
    {.name = "write for good, plain", .fault = FAULT_WRITE, .for_good = true, .workload = &plain, .phase = 2},
    {.name = "write for good, recorder", .fault = FAULT_WRITE, .for_good = true, .workload = &recorder, .phase = 3},
    {.name = "write for good, quota", .fault = FAULT_WRITE, .for_good = true, .workload = &quota, .phase = 4},
    {.name = "sync once, plain", .fault = FAULT_SYNC, .workload = &plain, .phase = 5},
    {.name = "sync once, recorder", .fault = FAULT_SYNC, .workload = &recorder, .phase = 6},
    {.name = "sync once, quota", .fault = FAULT_SYNC, .workload = &quota, .phase = 7},
    {.name = "sync for good, plain", .fault = FAULT_SYNC, .for_good = true, .workload = &plain, .phase = 8},
    {.name = "sync for good, recorder", .fault = FAULT_SYNC, .for_good = true, .workload = &recorder, .phase = 9},
    {.name = "sync for good, quota", .fault = FAULT_SYNC, .for_good = true, .workload = &quota, .phase = 10},
    {.name = "name once, plain", .fault = FAULT_NAME, .workload = &plain, .phase = 11},
    {.name = "name once, recorder", .fault = FAULT_NAME, .workload = &recorder, .phase = 12},
    {.name = "name once, quota", .fault = FAULT_NAME, .workload = &quota, .phase = 0},
    {.name = "name for good, plain", .fault = FAULT_NAME, .for_good = true, .workload = &plain, .phase = 1},
    {.name = "name for good, recorder", .fault = FAULT_NAME, .for_good = true, .workload = &recorder, .phase = 2},
    {.name = "name for good, quota", .fault = FAULT_NAME, .for_good = true, .workload = &quota, .phase = 3},
};

static const struct fault_case copy_faults[] = {
    {.name = "copy once, plain", .fault = FAULT_COPY, .workload = &plain, .phase = 4},
    {.name = "copy once, recorder", .fault = FAULT_COPY, .workload = &recorder, .phase = 5},
    {.name = "copy once, quota", .fault = FAULT_COPY, .workload = &quota, .phase = 6},
    {.name = "copy for good, plain", .fault = FAULT_COPY, .for_good = true, .workload = &plain, .phase = 7},
    {.name = "copy for good, recorder", .fault = FAULT_COPY, .for_good = true, .workload = &recorder, .phase = 8},
    {.name = "copy for good, quota", .fault = FAULT_COPY, .for_good = true, .workload = &quota, .phase = 9},
};

static void fail_each_call(const struct fault_case *row, struct gear *gear)
{
    bool every_call = long_tests() || (!SANITIZED && row->workload == &plain);
    uint64_t first = every_call ? 0 : row->phase;
    uint64_t stride = every_call ? 1 : SAMPLE_STRIDE;
    uint64_t tried = 0;
    for (uint64_t call = first;; call += stride) {
        struct job j = {.workload = row->workload, .random = 1, .gear = gear};
        name_case("%s, at call %" PRIu64, row->name, call);
        remove_tree("run");
        fault_arm(row->fault, call, row->for_good);
        run_job(&j);
        bool fired = fault_disarm();
        if (!fired)
            expect_int(j.flushed, ==, RECORDS);
        if (file_size(DISK_FOLDER) >= 0)
            mend_and_check(j.flushed, j.first_refused || !j.opened);
        if (!fired)
            break;
        tried++;
    }
    expect_int(tried, >, 0);
    if (long_tests())
        dprintf(STDOUT_FILENO, "%s: %" PRIu64 " calls\n", row->name, tried);
}

START_TEST(the_nth_call_fails)
{
    fail_each_call(ROW(host_faults), NULL);
}

START_TEST(the_nth_copy_fails)
{
    struct gear g;
    expect(gear_open(&g, RD_DEVICE_OPENCL, &err));
    fail_each_call(ROW(copy_faults), &g);
}

/* An index entry whose text seemed invalid would be left out of its file's summary. */
START_TEST(text_is_judged_as_jansson_does_but_without_memory)
{
    static const unsigned char edges[] = {0,    'a',  0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc1,
                                          0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5, 0xf8, 0xff};
    const size_t n = sizeof(edges);
    for (size_t i = 0; i < n * n * n * n; i++) {
        unsigned char text[] = {edges[i % n], edges[i / n % n], edges[i / n / n % n], edges[i / n / n / n], 0};
        json_t *valid = json_string((char *)text);
        json_decref(valid);
        fault_arm(FAULT_ALLOCATION, 0, true);
        int rc = rd_check_text((char *)text, 4, "it", NULL);
        bool allocated = fault_disarm();
        if (allocated)
            fail_test("judging %02x %02x %02x %02x took memory", text[0], text[1], text[2], text[3]);
        if ((rc == 0) != (valid != NULL))
            fail_test("%02x %02x %02x %02x gave %d", text[0], text[1], text[2], text[3], rc);
    }
}

/* The seeds take these in turn. A sanitized build runs only the last three. */
static const struct workload *const cut_workloads[] = {&plain, &plain, &plain,    &plain,
                                                       &plain, &plain, &recorder, &quota};

/* The loop index is the job's seed.
 * Each is cut twice: in the job, by a kill or the power; and then by the power, in a recovery or a restart. */
START_TEST(a_power_cut_at_any_point)
{
    uint64_t seed = (uint64_t)_i;
    struct job j = {.workload = cut_workloads[seed % rd_countof(cut_workloads)], .random = seed};
    name_case("job seed %" PRIu64, seed);
    disk_reset();
    run_job(&j);
    expect_int(j.flushed, ==, RECORDS);
    disk_save();
    for (uint64_t cut = 0; cut < 50; cut++) {
        uint64_t random = seed * 50 + cut;
        name_case("job seed %" PRIu64 ", cut seed %" PRIu64, seed, random);
        size_t position = next_random(&random) % (disk_position() + 1);
        bool power = cut % 5 != 0;
        uint32_t flushed = (uint32_t)disk_cut(position, power, &random);
        size_t start = disk_position();
        check_run(flushed, position < j.opened_at);
        if (cut % 3 == 0)
            restart();
        else
            recover();
        disk_cut(start + next_random(&random) % (disk_position() - start + 1), true, &random);
        mend_and_check(flushed, position < j.opened_at);
        disk_restore();
    }
}

void fault_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "faults", NULL);
    add_table(tc, the_nth_call_fails, host_faults);
    tcase_add_test(tc, text_is_judged_as_jansson_does_but_without_memory);
    if ((tc = add_case(suite, "copy faults", lack_of_device(RD_DEVICE_OPENCL))))
        add_table(tc, the_nth_copy_fails, copy_faults);
    tc = add_case(suite, "power cuts", NULL);
    int first_seed = SANITIZED && !long_tests() ? 5 : 0;
    int end_seed = long_tests() ? 200 : 8;
    tcase_add_loop_test(tc, a_power_cut_at_any_point, first_seed, end_seed);
}
