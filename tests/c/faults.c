/* Every call failing in its turn, and power cuts on a simulated disk. Throughout: nothing flushed is lost, no wrong
 * byte is read, nothing hangs, and a run that lacks something says so. */
#include "device/device.h"
#include "interpose.h"
#include "work.h"

#define RECORDS 40

/* A job that takes no notice of errors, but for what it may count on. Record N has the pattern and task id N. */
struct job {
    const char *config;
    uint64_t random;
    size_t most_bytes;
    struct gear *gear;
    uint32_t first_refused; /* Or 0. */
    uint32_t flushed;
    bool opened, closed;
    size_t opened_at; /* In the disk's log. */
};

static const char *const configs[] = {
    "{'ringdump': {'arena_size': '128KiB', 'staging_size': '256KiB', 'ring_slots': 16, 'segment_size': '64KiB'}}",
    "{'ringdump': {'arena_size': '128KiB', 'staging_size': '256KiB', 'ring_slots': 16, 'segment_size': '64KiB', "
    "'keep_last': 100, 'keep_size': '4MiB', 'max_triggers': 100, 'exclude': 'unwanted'}}",
    "{'ringdump': {'arena_size': '1MiB', 'staging_size': '256KiB', 'ring_slots': 16, 'max_disk': '4MiB'}}",
};

static int dump_one(struct job *j, struct rd_dumper *d, uint32_t number)
{
    static unsigned char data[300000];
    static void *memory;
    int64_t nbytes =
        (int64_t)(next_random(&j->random) % (number % 8 == 5 || j->most_bytes > 100000 ? j->most_bytes : 9000));
    fill_pattern(data, (size_t)nbytes, number);
    struct rd_tensor t = {sizeof(t), .data = data, .shape = &nbytes, .ndim = 1, .dtype = RD_U8};
    if (j->gear) {
        memory = memory ? memory : gear_alloc(j->gear, sizeof(data));
        gear_upload(j->gear, memory, 0, data, (size_t)nbytes);
        t = gear_tensor(j->gear, memory, RD_U8, &nbytes, 1);
    }
    t.task_id = number;
    struct rd_tap *tap;
    int rc = rd_tap_get(d, &(struct rd_tap_info){sizeof(struct rd_tap_info), .name = number % 2 ? "odd" : "even"}, &tap,
                        &err);
    if (rc == 0 && number == 3)
        rc = rd_attributes_get(d, "{}", &t.attributes, &err);
    return rc < 0 ? rc : rd_dump(tap, &t, &err);
}

static void mark_flushed(struct job *j, uint32_t number)
{
    j->flushed = j->first_refused ? j->first_refused - 1 : number;
    if (disk_simulated)
        disk_log((struct disk_op){DISK_MARK, .offset = j->flushed}, -1, NULL);
}

static void run_job(struct job *j)
{
    struct rd_config *config = NULL;
    struct rd_dumper *d;
    j->opened = rd_config_create(&config, &err) == 0 &&
                rd_config_parse(config, requote(j->config), strlen(j->config), &err) == 0 &&
                rd_open(&d, "run", config, &err) == 0;
    rd_config_destroy(config);
    j->opened_at = disk_position();
    for (uint32_t number = 1; j->opened && number <= RECORDS; number++) {
        if (number == 2)
            rd_attach(d, "graph", NULL, "x", 1, &err);
        if (rd_step(d, number, &err) < 0 || dump_one(j, d, number) < 0)
            j->first_refused = j->first_refused ? j->first_refused : number;
        if (number % 7 == 0 || number == RECORDS) {
            bool saved = !strstr(j->config, "keep_last") || rd_trigger(d, "a flush comes", &err) > 0;
            if (saved && number < RECORDS && rd_flush(d, -1, &err) == 0)
                mark_flushed(j, number);
            j->closed = saved;
        }
    }
    if (j->opened && (j->closed &= rd_close(d, -1, &err) == 0))
        mark_flushed(j, RECORDS);
}

/* The first attempt has what was flushed. Without `refused`, it is clean only if it has everything. */
static void check_run(uint32_t flushed, bool refused, const char *context)
{
    uint64_t whole = 0, all = 0;
    char *json;
    for (struct reading r = read_run(FILTER(.flags = RD_FILTER_ATTEMPT)); read_next(&r);) {
        bool kept = r.record->payload == RD_PAYLOAD_PRESENT || r.record->payload == RD_PAYLOAD_EVICTED;
        whole += kept && r.record->task_id && r.record->task_id <= flushed;
        all += r.record->task_id != 0;
    }
    int verdict = rd_verify("run", NULL, &json, &err);
    if (whole != flushed || verdict < 0 || verdict == RD_FOUND || (verdict == RD_CLEAN && !refused && all < RECORDS))
        ck_abort_msg("%s: %" PRIu64 " of %u flushed records, of %" PRIu64 "; %.700s", context, whole, flushed, all,
                     verdict < 0 ? err.message : json);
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

static void mend_and_check(uint32_t flushed, bool refused, const char *context)
{
    check_run(flushed, refused, context);
    recover();
    expect_sealed();
    check_run(flushed, refused, context);
    restart();
    check_run(flushed, refused, context);
    expect(count_records(FILTER(.name = "again")) > 0);
}

/* The loop index has the sort of fault, whether it lasts, and the config. */
START_TEST(the_nth_call_fails)
{
    enum fault fault = (enum fault)(_i / 6);
    struct gear g;
    expect(fault != FAULT_COPY || gear_open(&g, RD_DEVICE_OPENCL, &err));
    uint64_t tried = 0, stride = long_tests() ? 1 : SANITIZED || _i % 3 ? 13 : 1;
    for (uint64_t n = (uint64_t)_i % stride;; n += stride, tried++) {
        struct job j = {configs[_i % 3], 1, _i % 3 == 2 ? 300000 : 100000, fault == FAULT_COPY ? &g : NULL};
        char context[64];
        snprintf(context, sizeof(context), "fault %d at call %" PRIu64, _i, n);
        remove_tree("run");
        fault_arm(fault, n, _i / 3 % 2);
        run_job(&j);
        bool fired = fault_disarm();
        expect(fired || j.flushed == RECORDS);
        if (file_size(DISK_FOLDER) >= 0)
            mend_and_check(j.flushed, j.first_refused || !j.opened, context);
        if (!fired)
            break;
    }
    expect(tried > 0);
    if (long_tests())
        dprintf(STDOUT_FILENO, "fault %d: %" PRIu64 " calls\n", _i, tried);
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
        if (fault_disarm() || (rc == 0) != (valid != NULL))
            ck_abort_msg("%02x %02x %02x %02x gave %d", text[0], text[1], text[2], text[3], rc);
    }
}

/* Each is cut twice: in the job, by a kill or the power; and then by the power, in a recovery or a restart. */
START_TEST(a_power_cut_at_any_point)
{
    struct job j = {configs[_i % 8 < 6 ? 0 : _i % 8 - 5], (uint64_t)_i, _i % 8 == 7 ? 300000 : 100000};
    disk_reset();
    run_job(&j);
    expect(j.flushed == RECORDS);
    disk_save();
    for (uint64_t cut = 0; cut < 50; cut++, disk_restore()) {
        char context[64];
        uint64_t random = (uint64_t)_i * 50 + cut;
        snprintf(context, sizeof(context), "seed %" PRIu64, random);
        size_t position = next_random(&random) % (disk_position() + 1);
        uint32_t flushed = (uint32_t)disk_cut(position, cut % 5, &random);
        size_t start = disk_position();
        check_run(flushed, position < j.opened_at, context);
        (cut % 3 ? recover : restart)();
        disk_cut(start + next_random(&random) % (disk_position() - start + 1), true, &random);
        mend_and_check(flushed, position < j.opened_at, context);
    }
}

void fault_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "faults", NULL);
    tcase_add_loop_test(tc, the_nth_call_fails, 6 * FAULT_ALLOCATION, 6 * FAULT_COPY);
    tcase_add_test(tc, text_is_judged_as_jansson_does_but_without_memory);
    if ((tc = add_case(suite, "copy faults", lack_of_device(RD_DEVICE_OPENCL))))
        tcase_add_loop_test(tc, the_nth_call_fails, 6 * FAULT_COPY, 6 * FAULT_END);
    tc = add_case(suite, "power cuts", NULL);
    tcase_add_loop_test(tc, a_power_cut_at_any_point, long_tests() || !SANITIZED ? 0 : 5, long_tests() ? 200 : 8);
}
