/* What every device must do. The loop index of each test is the device's type. */
#include "device/device.h"
#include "work.h"

#define WORDS 4096

static struct gear g;
static uint32_t words[WORDS];

static void open_gear(int type)
{
    expect(gear_open(&g, (uint32_t)type, &err));
}

static void *upload(const void *data, size_t nbytes)
{
    void *memory = gear_alloc(&g, nbytes);
    gear_upload(&g, memory, 0, data, nbytes);
    return memory;
}

static struct rd_tensor word_tensor(void *memory, void *stream)
{
    static const int64_t shape[] = {WORDS};
    struct rd_tensor t = gear_tensor(&g, memory, RD_U32, shape, 1);
    t.stream = stream;
    return t;
}

static void expect_words(struct reading *r, uint32_t value)
{
    for (int i = 0; i < WORDS; i++)
        words[i] = value;
    expect(read_next(r));
    expect_payload(r, words, sizeof(words));
}

static void finish(struct rd_dumper *d, int verdict)
{
    ok(rd_close(d, -1, &err));
    expect_verdict(verdict);
    expect_sealed();
}

START_TEST(a_dump_holds_the_fill_of_a_slow_kernel_though_it_is_overwritten_and_freed)
{
    open_gear(_i);
    struct rd_dumper *d = open_run();
    for (uint32_t step = 0; step < 3; step++) { /* After the first, the device is open and nothing else waits. */
        void *memory = upload(words, sizeof(words));
        struct rd_tensor t = word_tensor(memory, g.stream);
        slow_fill(&g, g.stream, memory, 7 + step, WORDS);
        ok(rd_dump(tap_of(d, "x"), &t, &err));
        fill(&g, g.stream, memory, 99, WORDS);
        gear_free(&g, memory);
    }
    finish(d, RD_CLEAN);
    struct reading r = read_run(NULL);
    for (uint32_t step = 0; step < 3; step++) {
        expect_words(&r, 7 + step);
        expect_int(r.record->device, ==, g.type);
        expect_int(r.record->call, ==, step);
    }
    expect(!read_next(&r));
}

static const struct shape_case {
    const char *name;
    int64_t shape[2];
    uint32_t ndim;
    size_t elements;
} shape_cases[] = {
    {.name = "a matrix", .shape = {3, 44}, .ndim = 2, .elements = 132},
    {.name = "one row", .shape = {1, 4}, .ndim = 2, .elements = 4},
    {.name = "empty", .shape = {5, 0}, .ndim = 2, .elements = 0},
    {.name = "a scalar", .ndim = 0, .elements = 1},
};

START_TEST(every_dtype_comes_back_with_scalars_and_empty_tensors)
{
    open_gear(_i);
    unsigned char data[3 * 44 * 16];
    fill_pattern(data, sizeof(data), 1);
    void *memory = upload(data, sizeof(data));
    struct rd_dumper *d = open_run();
    for (uint32_t dtype = RD_BOOL; dtype < RD_DTYPE_END; dtype++) {
        for (size_t i = 0; i < rd_countof(shape_cases); i++) {
            const struct shape_case *row = &shape_cases[i];
            if (row->ndim == 0 && rd_dtypes[dtype].bits < 8)
                continue; /* One element is less than a byte. */
            name_case("%s, %s", rd_dtype_name(dtype), row->name);
            struct rd_tensor t = gear_tensor(&g, row->elements ? memory : NULL, dtype, row->shape, row->ndim);
            ok(rd_dump(tap_of(d, rd_dtype_name(dtype)), &t, &err));
        }
    }
    row_name = "";
    finish(d, RD_CLEAN);
    size_t count = 0;
    for (struct reading r = read_run(NULL); read_next(&r); count++) {
        const struct rd_record *record = r.record;
        expect_int(record->call, <, rd_countof(shape_cases));
        const struct shape_case *row = &shape_cases[record->call];
        name_case("%s, %s", record->name, row->name);
        expect_text(record->name, rd_dtype_name(record->dtype));
        expect_int(record->ndim, ==, row->ndim);
        expect_same_bytes(record->shape, row->shape, record->ndim * sizeof(int64_t));
        expect_pointer(record->stats, !=, NULL);
        expect_payload(&r, data, row->elements * rd_dtypes[record->dtype].bits / 8);
    }
    row_name = "";
    expect_int(count, ==, 4 * RD_C128 - 3);
    gear_free(&g, memory);
}

#define POOL_BYTES (1 << 20)

struct strided {
    struct rd_tensor tensor;
    int64_t shape[5], strides[5];
    unsigned char *packed;
    size_t nbytes;
};

/* A random view into the middle of the pool, and its bytes by the plainest of loops. */
static void make_strided(struct strided *s, const unsigned char *pool, void *memory, uint64_t *random)
{
    static const uint32_t dtypes[] = {RD_U8, RD_BF16, RD_F32, RD_I64, RD_C128};
    uint32_t dtype = dtypes[next_random(random) % rd_countof(dtypes)];
    size_t size = rd_dtype_bytes(dtype);
    size_t count = 1;
    s->tensor = gear_tensor(&g, memory, dtype, s->shape, 1 + (uint32_t)(next_random(random) % 5));
    s->tensor.strides = s->strides;
    s->tensor.offset_bytes = POOL_BYTES / 2 + next_random(random) % 3 * size;
    int64_t dense = 1;
    for (uint32_t d = s->tensor.ndim; d--; dense *= s->shape[d]) {
        s->shape[d] = 1 + (int64_t)(next_random(random) % (s->tensor.ndim < 3 ? 70 : 6));
        s->strides[d] = next_random(random) % 2 ? dense : (int64_t)(next_random(random) % 129) - 64;
        count *= (size_t)s->shape[d];
    }
    s->nbytes = count * size;
    s->packed = malloc(s->nbytes);
    for (size_t i = 0; i < count; i++) {
        int64_t at = 0;
        int64_t rest = (int64_t)i;
        for (uint32_t d = s->tensor.ndim; d--; rest /= s->shape[d])
            at += rest % s->shape[d] * s->strides[d];
        memcpy(s->packed + i * size, pool + s->tensor.offset_bytes + at * (int64_t)size, size);
    }
}

static void count_release(void *count)
{
    ++*(_Atomic int *)count;
}

/* The arena is so small that many of them go in pieces. */
static void dump_strided(const char *data)
{
    static unsigned char pool[POOL_BYTES];
    static struct strided views[300];
    fill_pattern(pool, sizeof(pool), 2);
    void *memory = upload(pool, sizeof(pool));
    struct rd_dumper *d = open_run("arena_size", "64KiB", "data", data);
    struct rd_tap *tap = tap_of(d, "view");
    _Atomic int released = 0;
    uint64_t random = 3;
    for (size_t i = 0; i < rd_countof(views); i++) {
        make_strided(&views[i], pool, memory, &random);
        if (i % 3 == 0)
            ok(rd_dump_borrowed(tap, &views[i].tensor, count_release, &released, &err));
        else
            ok(rd_dump(tap, &views[i].tensor, &err));
    }
    ok(rd_flush(d, -1, &err));
    expect_int(released, ==, rd_countof(views) / 3);
    finish(d, RD_CLEAN);
    struct reading r = read_run(NULL);
    for (size_t i = 0; i < rd_countof(views); i++) {
        expect(read_next(&r));
        if (strcmp(data, "tensor") == 0)
            expect_payload(&r, views[i].packed, views[i].nbytes);
        expect_stats(r.record, views[i].packed);
        free(views[i].packed);
    }
    expect(!read_next(&r));
    gear_free(&g, memory);
}

START_TEST(any_strides_are_packed_whether_snapshotted_or_borrowed)
{
    open_gear(_i);
    dump_strided("tensor");
}

START_TEST(any_strides_give_the_statistics_of_the_packed_bytes)
{
    open_gear(_i);
    dump_strided("stats");
}

START_TEST(a_tensor_larger_than_the_arena_goes_through)
{
    open_gear(_i);
    static unsigned char data[5 * RD_MIB + 12];
    fill_pattern(data, sizeof(data), 4);
    void *memory = upload(data, sizeof(data));
    struct rd_dumper *d = open_run("segment_size", "1MiB");
    struct rd_tensor t = gear_tensor(&g, memory, RD_F32, &(int64_t){sizeof(data) / 4}, 1);
    _Atomic int released = 0;
    ok(dump_pattern(tap_of(d, "before"), 3, 0));
    ok(rd_dump_borrowed(tap_of(d, "large"), &t, count_release, &released, &err));
    ok(rd_flush(d, -1, &err));
    ok(rd_dump(tap_of(d, "large"), &t, &err));
    fill(&g, g.stream, memory, 0, sizeof(data) / 4);
    ok(dump_pattern(tap_of(d, "after"), 3, 0));
    finish(d, RD_CLEAN);
    for (struct reading r = read_run(FILTER(.name = "large")); read_next(&r);)
        expect_payload(&r, data, sizeof(data));
    expect_int(released, ==, 1);
    expect_int(count_records(NULL), ==, 4);
    gear_free(&g, memory);
}

struct producer {
    pthread_t thread;
    struct rd_tap *tap;
    int dropped;
};
#define ROUNDS 200

static void *produce(void *arg)
{
    struct producer *p = arg;
    gear_enter(&g);
    void *stream = gear_stream(&g);
    void *memory = gear_alloc(&g, sizeof(words));
    struct rd_tensor t = word_tensor(memory, stream);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        fill(&g, stream, memory, round, WORDS);
        int rc = rd_dump(p->tap, &t, &err);
        if (rc != 0)
            expect_int(rc, ==, -EAGAIN);
        p->dropped += rc != 0;
    }
    gear_stream_free(&g, stream);
    gear_free(&g, memory);
    return NULL;
}

static void run_producers(const char *on_full, bool may_drop)
{
    struct rd_dumper *d = open_run("on_full", on_full, "arena_size", "256KiB", "ring_slots", "8");
    struct producer producers[4] = {};
    for (int i = 0; i < 4; i++) {
        char name[16];
        snprintf(name, sizeof(name), "%d", i);
        producers[i].tap = tap_of(d, name);
        pthread_create(&producers[i].thread, NULL, produce, &producers[i]);
    }
    uint64_t dropped = 0;
    uint64_t count = 0;
    for (int i = 0; i < 4; i++) {
        pthread_join(producers[i].thread, NULL);
        dropped += (uint64_t)producers[i].dropped;
    }
    expect_int(counters_of(d).dropped, ==, dropped);
    if (!may_drop)
        expect_int(dropped, ==, 0);
    finish(d, dropped ? RD_INCOMPLETE : RD_CLEAN);
    for (struct reading r = read_run(NULL); read_next(&r); count++) {
        for (int i = 0; i < WORDS; i++)
            words[i] = r.record->call;
        expect_payload(&r, words, sizeof(words));
        expect_int(r.record->seq, ==, count);
    }
    expect_int(count + dropped, ==, (uint64_t)4 * ROUNDS);
    expect_int(run_status().dropped, ==, dropped);
}

START_TEST(threads_with_their_own_streams_block_and_lose_nothing)
{
    open_gear(_i);
    run_producers("block", false);
}

START_TEST(threads_with_their_own_streams_drop_and_the_run_counts_it)
{
    open_gear(_i);
    run_producers("drop", true);
}

START_TEST(a_buffer_goes_to_a_named_file_after_the_work_that_makes_it)
{
    open_gear(_i);
    void *memory = upload(words, sizeof(words));
    slow_fill(&g, g.stream, memory, 0x64636261, WORDS);
    struct rd_buffer buffer = {
        .size = sizeof(buffer), .data = memory, .offset_bytes = 1, .nbytes = 6, .device = g.type, .stream = g.stream};
    ok(rd_file_write("raw", &buffer, &err));
    char *text;
    ok(rd_read_file(AT_FDCWD, "raw", 100, &text, &(size_t){}));
    expect_text(text, "bcdabc");
    free(text);
    gear_free(&g, memory);
}

START_TEST(the_recorder_saves_small_and_large_tensors_as_they_were)
{
    open_gear(_i);
    static uint32_t many[100000];
    struct rd_dumper *d = open_run("keep_last", "1");
    void *memory = gear_alloc(&g, sizeof(many));
    struct rd_tensor small = word_tensor(memory, g.stream);
    struct rd_tensor large = gear_tensor(&g, memory, RD_U32, &(int64_t){rd_countof(many)}, 1);
    for (uint32_t step = 0; step < 4; step++) {
        ok(rd_step(d, step, &err));
        fill(&g, g.stream, memory, step, rd_countof(many));
        ok(rd_dump(tap_of(d, "small"), &small, &err));
        ok(rd_dump(tap_of(d, "large"), &large, &err));
        if (step == 2)
            expect_int(rd_trigger(d, "asked", &err), ==, 1);
    }
    finish(d, RD_CLEAN);
    expect_listing("0: small~ large~ 1: small large 2: small large 3: small~ large~");
    for (struct reading r = read_run(FILTER(.flags = RD_FILTER_STEPS, .first_step = 1, .last_step = 2));
         read_next(&r);) {
        for (size_t i = 0; i < rd_countof(many); i++)
            many[i] = (uint32_t)r.record->step;
        expect_payload(&r, many, r.record->nbytes);
    }
    gear_free(&g, memory);
}

static void dump_output(struct rd_dumper *d, const char *name, const struct rd_tensor *output)
{
    struct rd_op_info info = {.size = sizeof(info), .name = name, .model = "m", .output_count = 1};
    struct rd_op_call call = {.size = sizeof(call), .outputs = output};
    struct rd_op *op;
    ok(rd_op_get(d, &info, &op, &err));
    ok(rd_dump_op(op, &call, &err));
}

/* The op "b" writes one word past its own output, into that of "a". */
START_TEST(the_watcher_names_the_op_that_wrote_out_of_bounds)
{
    open_gear(_i);
    struct rd_dumper *d = open_scene("'dump_scene': 'watcher', 'dump_list': [{'watcher_nodes': ['a']}]");
    void *memory = gear_alloc(&g, 2 * sizeof(words));
    struct rd_tensor own = word_tensor(memory, g.stream);
    struct rd_tensor neighbour = own;
    neighbour.offset_bytes = sizeof(words);
    for (uint32_t step = 0; step < 2; step++) {
        ok(rd_step(d, step, &err));
        uint32_t value = 10 * step;
        uint32_t overrun = step == 1 ? 1 : 0;
        fill(&g, g.stream, memory, value, 2 * WORDS);
        dump_output(d, "a", &neighbour);
        fill(&g, g.stream, memory, value + 1, WORDS);
        dump_output(d, "x", &own);
        fill(&g, g.stream, memory, value + 2, WORDS + overrun);
        dump_output(d, "b", &own);
        fill(&g, g.stream, memory, value + 3, WORDS);
        dump_output(d, "c", &own);
    }
    finish(d, RD_CLEAN);
    expect_listing("0: a x_To_a b_To_a c_To_a 1: a x_To_a b_To_a c_To_a");
    expect_int(count_events("change", ""), ==, 1);
    expect_int(count_events("change", "a changed after b"), ==, 1);
    gear_free(&g, memory);
}

START_TEST(a_stalled_stream_holds_up_neither_the_host_nor_another_stream)
{
    open_gear(_i);
    struct rd_dumper *d = open_run();
    void *slow = gear_stream(&g);
    void *first = upload(words, sizeof(words));
    void *second = upload(words, sizeof(words));
    struct rd_tensor stalled = word_tensor(first, slow);
    struct rd_tensor quick = word_tensor(second, g.stream);
    struct gate gate;
    _Atomic int released = 0;
    ok(rd_dump(tap_of(d, "warm"), &quick, &err));
    ok(rd_flush(d, -1, &err));
    gate_close(&g, slow, &gate);
    fill(&g, slow, first, 1, WORDS);
    ok(rd_dump(tap_of(d, "stalled"), &stalled, &err));
    ok(rd_dump_borrowed(tap_of(d, "stalled"), &stalled, count_release, &released, &err));
    fill(&g, g.stream, second, 2, WORDS);
    ok(rd_dump(tap_of(d, "quick"), &quick, &err));
    while (!count_records(FILTER(.name = "quick")))
        rd_sleep_ns(RD_MS);
    fails(rd_flush(d, 50, &err), ETIMEDOUT, "timed out");
    fails(rd_close(d, 50, &err), ETIMEDOUT, "timed out");
    expect_int(released, ==, 0);
    expect_int(count_records(FILTER(.name = "stalled")), ==, 0);
    gate_open(&g, &gate);
    finish(d, RD_CLEAN);
    struct reading r = read_run(NULL); /* In the order of the calls, not of the file. */
    expect_words(&r, 0);
    expect_words(&r, 1);
    expect_words(&r, 1);
    expect_words(&r, 2);
    expect(!read_next(&r));
    expect_int(released, ==, 1);
}

/* The ring fills before the arena does, so some snapshots are dropped with their copy still queued. */
START_TEST(room_that_a_dropped_snapshot_had_is_not_reused_before_its_copy_ends)
{
    open_gear(_i);
    struct rd_dumper *d = open_run("on_full", "drop", "ring_slots", "4");
    void *slow = gear_stream(&g);
    void *memory = upload(words, sizeof(words));
    struct rd_tensor t = word_tensor(memory, slow);
    struct gate gate;
    ok(rd_dump(tap_of(d, "x"), &t, &err));
    for (uint32_t round = 0; round < 20; round++) {
        ok(rd_flush(d, -1, &err));
        gate_close(&g, slow, &gate);
        for (uint32_t i = 0; i < 12; i++) {
            dump_pattern(tap_of(d, "host"), 8, 0);
            fill(&g, slow, memory, 1 + 12 * round + i, WORDS);
            int rc = rd_dump(tap_of(d, "x"), &t, &err);
            if (rc != 0)
                expect_int(rc, ==, -EAGAIN);
        }
        gate_open(&g, &gate);
        gear_sync(&g, slow);
    }
    ok(rd_flush(d, -1, &err));
    fill(&g, slow, memory, 241, WORDS);
    t.flags = RD_TENSOR_AT;
    t.call = 241;
    while (rd_dump(tap_of(d, "x"), &t, &err) == -EAGAIN) /* All room returns. */
        rd_sleep_ns(RD_MS);
    finish(d, RD_INCOMPLETE);
    for (struct reading r = read_run(FILTER(.name = "x")); read_next(&r);) {
        for (int i = 0; i < WORDS; i++)
            words[i] = r.record->call;
        expect_payload(&r, words, sizeof(words));
    }
}

START_TEST(a_large_snapshot_that_times_out_leaves_only_a_drop)
{
    open_gear(_i);
    static unsigned char data[3 * RD_MIB];
    fill_pattern(data, sizeof(data), 0);
    struct rd_dumper *d = open_run("block_timeout", "300ms");
    struct rd_tensor t = gear_tensor(&g, upload(data, sizeof(data)), RD_U8, &(int64_t){sizeof(data)}, 1);
    struct gate gate;
    ok(rd_dump(tap_of(d, "large"), &t, &err));
    ok(rd_flush(d, -1, &err));
    gate_close(&g, g.stream, &gate);
    fails(rd_dump(tap_of(d, "large"), &t, &err), EAGAIN, "block_timeout");
    gate_open(&g, &gate);
    ok(rd_flush(d, -1, &err));
    ok(rd_dump(tap_of(d, "large"), &t, &err));
    expect_int(counters_of(d).blocked_ns, >=, 300 * RD_MS);
    finish(d, RD_INCOMPLETE);
    expect_int(check_patterns(), ==, 2);
    expect_int(count_events("drop", "block_timeout"), ==, 1);
}

START_TEST(memory_that_is_not_the_devices_is_refused)
{
    open_gear(_i);
    struct rd_dumper *d = open_run();
    struct rd_tensor t = word_tensor(upload(words, sizeof(words)), g.stream);
    t.offset_bytes = (uint64_t)1 << 45;
    fails(rd_dump(tap_of(d, "x"), &t, &err), EINVAL, "reaches outside");
    ok(rd_file_write(
        "none", &(struct rd_buffer){.size = sizeof(struct rd_buffer), .device = g.type, .stream = g.stream}, &err));
    expect_int(file_size("none"), <, 0);
    finish(d, RD_CLEAN);
}

static void add_common_tests(TCase *tc, uint32_t type)
{
    add_device_test(tc, a_dump_holds_the_fill_of_a_slow_kernel_though_it_is_overwritten_and_freed, type);
    add_device_test(tc, every_dtype_comes_back_with_scalars_and_empty_tensors, type);
    add_device_test(tc, any_strides_are_packed_whether_snapshotted_or_borrowed, type);
    add_device_test(tc, any_strides_give_the_statistics_of_the_packed_bytes, type);
    add_device_test(tc, a_tensor_larger_than_the_arena_goes_through, type);
    add_device_test(tc, threads_with_their_own_streams_block_and_lose_nothing, type);
    add_device_test(tc, threads_with_their_own_streams_drop_and_the_run_counts_it, type);
    add_device_test(tc, a_buffer_goes_to_a_named_file_after_the_work_that_makes_it, type);
    add_device_test(tc, the_recorder_saves_small_and_large_tensors_as_they_were, type);
    add_device_test(tc, the_watcher_names_the_op_that_wrote_out_of_bounds, type);
}

static void add_stream_tests(TCase *tc, uint32_t type)
{
    add_device_test(tc, a_stalled_stream_holds_up_neither_the_host_nor_another_stream, type);
    add_device_test(tc, room_that_a_dropped_snapshot_had_is_not_reused_before_its_copy_ends, type);
    add_device_test(tc, a_large_snapshot_that_times_out_leaves_only_a_drop, type);
    if (type != RD_DEVICE_ASCEND) /* It cannot tell whose memory it is. */
        add_device_test(tc, memory_that_is_not_the_devices_is_refused, type);
}

static void choose_digest(const char *config)
{
    write_file("digest.json", requote(config));
    expect_int(setenv("RINGDUMP_CONFIG", "digest.json", 1), ==, 0);
}

static void digest_on_device(void)
{
    choose_digest("{'ringdump': {'digest': 'device'}}");
}

static void digest_on_host(void)
{
    choose_digest("{'ringdump': {'digest': 'host', 'digest_threads': 2}}");
}

/* The same tests again, with the digests where the device does not have them by default. */
static void add_other_digest(Suite *suite, uint32_t type)
{
    TCase *tc = add_case(suite, rd_device_name(type), NULL);
    tcase_add_checked_fixture(tc, type == RD_DEVICE_OPENCL ? digest_on_device : digest_on_host, NULL);
    add_common_tests(tc, type);
    add_stream_tests(tc, type);
}

void conformance_tests(Suite *suite)
{
    for (uint32_t type = 0; type < RD_DEVICE_END; type++) {
        TCase *tc = add_case(suite, rd_device_name(type), lack_of_device(type));
        if (!tc)
            continue;
        add_common_tests(tc, type);
        device_histogram_tests(tc, type);
        if (type != RD_DEVICE_HOST) {
            add_stream_tests(tc, type);
            accelerator_tests(suite, tc, type);
            driver_tests(suite, tc, type);
        }
        if (type == RD_DEVICE_CUDA)
            launch_tests(suite, tc);
        if (type == RD_DEVICE_OPENCL)
            cuda_kernel_tests(tc);
        if (type == RD_DEVICE_CUDA || type == RD_DEVICE_OPENCL) {
            device_digest_tests(tc, type);
            add_other_digest(suite, type);
        }
    }
}
