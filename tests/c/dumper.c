/* The dumper's promises: identity, flush, ranks, attempts, limits and errors. */
#include <sys/mman.h>

#include "support.h"

static void ignore(void *arg)
{
}

START_TEST(a_record_keeps_all_that_it_was_given)
{
    struct rd_dumper *d = open_run();
    struct rd_tap_info info = {.size = sizeof(info),
                               .kind = RD_KIND_GRAD_OUTPUT,
                               .name = "a/\"b\"\n\xe5\xb1\x82",
                               .model = "model",
                               .op_type = "Linear",
                               .index = 2};
    struct rd_tap *tap, *again;
    struct rd_tensor t = {.size = sizeof(t), .data = &(float){1.5F}, .dtype = RD_F32, .task_id = 8, .stream_id = 9};
    uint64_t before = rd_clock_ns(CLOCK_REALTIME);
    ok(rd_tap_get(d, &info, &tap, &err));
    ok(rd_tap_get(d, &info, &again, &err));
    ok(rd_step(d, 5, &err));
    ok(rd_dump(tap, &t, &err));
    ok(rd_step(d, 6, &err));
    ok(rd_attributes_get(d, "{\"layout\": \"NHWC\"}", &t.attributes, &err));
    t.flags = RD_TENSOR_AT | RD_TENSOR_RECOMPUTED;
    t.step = 5;
    t.call = 3;
    ok(rd_dump(tap, &t, &err));
    ok(rd_skip(tap, "it is sparse", &err));
    ok(rd_close(d, -1, &err));
    expect_sealed();

    struct reading r = read_run(NULL);
    expect_pointer(again, ==, tap);
    expect(read_next(&r));
    expect_int(r.record->step, ==, 5);
    expect_int(r.record->call, ==, 0);
    expect_pointer(r.record->attributes, ==, NULL);
    expect(read_next(&r));
    const struct rd_record *x = r.record;
    expect_text(x->name, info.name);
    expect_text(x->model, "model");
    expect_text(x->op_type, "Linear");
    expect_int(x->kind, ==, RD_KIND_GRAD_OUTPUT);
    expect_int(x->index, ==, 2);
    expect_int(x->step, ==, 5);
    expect_int(x->call, ==, 3);
    expect_int(x->seq, ==, 1);
    expect_int(x->flags, ==, RD_TENSOR_RECOMPUTED);
    expect_int(x->task_id, ==, 8);
    expect_int(x->stream_id, ==, 9);
    expect_contains(x->attributes, "NHWC");
    expect_int(x->time_ns + RD_SECOND, >, before);
    expect_int(x->time_ns, <, before + 100 * RD_SECOND);
    expect_real(x->stats->mean, ==, 1.5);
    fails(rd_run_explain(r.run, FILTER(.flags = RD_FILTER_STEPS, .first_step = 6, .last_step = 6), &err), ENODATA,
          "was skipped: it is sparse");
    expect(!read_next(&r));
    expect_verdict(RD_INCOMPLETE);
}

START_TEST(flushes_rewrite_the_last_sector_and_do_not_seal)
{
    struct rd_dumper *d = open_run();
    uint64_t random = 1;
    uint64_t total = 0;
    for (uint32_t i = 0; i < 60; i++) {
        size_t nbytes = next_random(&random) % (i % 2 ? 100 : 100000);
        ok(dump_pattern(tap_of(d, "x"), nbytes, i));
        ok(rd_flush(d, -1, &err));
        total += nbytes;
        struct rd_counters c = counters_of(d);
        expect_int(check_patterns(), ==, i + 1);
        expect_int(c.records, ==, i + 1);
        expect_int(c.bytes, ==, total);
        expect_int(c.ring_high_water, >=, 1);
        expect_int(c.staging_high_water_bytes, >, 0);
        expect_int(c.dropped, ==, 0);
        expect_int(c.blocked_ns, ==, 0);
    }
    expect_int(counters_of(d).arena_high_water_bytes, >, 50000);
    expect_int(file_size("run/rank-00000/000001.partial"), >, 0);
    expect_int(run_status().live_ranks, ==, 1);
    ok(rd_close(d, -1, &err));
    expect_verdict(RD_CLEAN);
    expect_sealed();
}

START_TEST(a_record_reaches_a_live_reader_unasked)
{
    struct rd_dumper *d = open_run();
    for (uint32_t i = 0; i < 3; i++) {
        ok(dump_pattern(tap_of(d, "x"), 10, i));
        while (check_patterns() <= i)
            rd_sleep_ns(RD_MS);
    }
    ok(rd_close(d, -1, &err));
}

START_TEST(segments_end_between_steps_and_index_files_stand_alone)
{
    struct rd_dumper *d = open_run("segment_size", "2MiB");
    for (uint32_t step = 0; step < 1500; step++) {
        ok(rd_step(d, step, &err));
        for (uint32_t i = 0; i < 40; i++)
            ok(dump_pattern(tap_of(d, i % 2 ? "odd" : "even"), 100 + i, i));
    }
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, 60000);
    expect_int(file_size("run/rank-00000/000002.index"), >, 0);
    expect_sealed();
    char previous_file[21] = "";
    for (struct reading r = read_run(NULL); read_next(&r);) {
        char *json;
        char file[sizeof(previous_file)];
        ok(rd_cursor_json(r.cursor, &json, &err));
        snprintf(file, sizeof(file), "%.20s", strstr(json, "rank-00000/"));
        bool starts_step = r.record->seq % 40 == 0;
        if (!starts_step)
            expect_text(file, previous_file);
        memcpy(previous_file, file, sizeof(file));
        free(json);
    }
    expect_int(unlink("run/rank-00000/000001.index"), ==, 0);
    expect_int(count_records(FILTER(.flags = RD_FILTER_STEPS, .first_step = 1499, .last_step = 1499, .glob = "od?")),
               ==, 20);
    expect_verdict(RD_FOUND);
}

START_TEST(a_restart_is_a_new_attempt_whose_steps_win)
{
    for (uint32_t attempt = 0; attempt < 2; attempt++) {
        struct rd_dumper *d = open_run();
        expect_int(counters_of(d).attempt, ==, attempt);
        for (uint32_t step = 2 * attempt; step < 6 - attempt; step += 1 + attempt) {
            ok(rd_step(d, step, &err));
            ok(dump_pattern(tap_of(d, "x"), 10, attempt));
        }
        ok(rd_attach(d, "graph", "text/plain", attempt ? "new" : "old", 3, &err));
        ok(rd_close(d, -1, &err));
    }
    struct reading r = read_run(NULL);
    void *data;
    size_t nbytes;
    ok(rd_run_attachment(r.run, NULL, "graph", &data, &nbytes, &err));
    expect_int(nbytes, ==, 3);
    expect_same_bytes(data, "new", 3);
    free(data);
    fails(rd_run_attachment(r.run, NULL, "other", &data, &nbytes, &err), ENOENT, "no attachment named other");
    const int64_t steps[] = {0, 1, 2, 4};
    const uint32_t attempts[] = {0, 0, 1, 1};
    for (size_t i = 0; i < rd_countof(steps); i++) {
        expect(read_next(&r));
        expect_int(r.record->step, ==, steps[i]);
        expect_int(r.record->attempt, ==, attempts[i]);
    }
    expect(!read_next(&r));
    expect_int(check_patterns(), ==, 8);
    expect_int(count_records(FILTER(.flags = RD_FILTER_ATTEMPT)), ==, 6);
    expect_verdict(RD_CLEAN);
    flip_byte("run/rank-00000/000001.attachment", 0);
    expect_verdict(RD_FOUND);
}

START_TEST(the_rank_comes_from_the_option_or_the_launcher)
{
    setenv("SLURM_PROCID", "2", 1);
    struct rd_dumper *slurm = open_run();
    struct rd_dumper *chosen = open_run("rank", "0");
    struct rd_dumper *d;
    setenv("RANK", "1", 1);
    setenv("WORLD_SIZE", "4", 1);
    struct rd_dumper *torch = open_run();
    expect_int(counters_of(slurm).rank, ==, 2);
    expect_int(counters_of(chosen).rank, ==, 0);
    expect_int(counters_of(torch).rank, ==, 1);
    fails(rd_open(&d, "run", NULL, &err), EBUSY, "run/rank-00001 already has a writer");
    char *json;
    fails(rd_recover("run", &json, &err), EBUSY, "live writer");
    setenv("RANK", "one", 1);
    fails(rd_open(&d, "run", NULL, &err), EINVAL, "RANK is \"one\"");
    expect_int(rd_close(slurm, -1, &err), ==, 0);
    expect_int(rd_close(chosen, -1, &err), ==, 0);
    expect_int(rd_close(torch, -1, &err), ==, 0);
    expect_int(run_status().ranks, ==, 3);
    expect_int(run_status().missing_ranks, ==, 1);
    expect_verdict(RD_INCOMPLETE);
}

static mode_t mode_of(const char *path)
{
    struct stat status;
    expect_int(stat(path, &status), ==, 0);
    return status.st_mode & 0777;
}

static const struct mode_case {
    const char *name;
    mode_t umask;
    const char *option;
    mode_t folder_mode;
    mode_t file_mode;
} mode_cases[] = {
    {.name = "by default", .umask = 0, .folder_mode = 0700, .file_mode = 0600},
    {.name = "with file_mode", .umask = 077, .option = "0640", .folder_mode = 0750, .file_mode = 0640},
};

START_TEST(files_are_private_unless_a_mode_is_set)
{
    const struct mode_case *row = ROW(mode_cases);
    umask(row->umask);
    struct rd_dumper *d = row->option ? open_run("file_mode", row->option) : open_run();
    ok(dump_pattern(tap_of(d, "../../x"), 1, 0));
    ok(rd_close(d, -1, &err));
    expect_int(mode_of("run"), ==, row->folder_mode);
    expect_int(mode_of("run/rank-00000"), ==, row->folder_mode);
    expect_int(mode_of("run/rank-00000/000001.index"), ==, row->file_mode);
    expect_int(mode_of("run/rank-00000/000001.safetensors"), ==, row->file_mode);
}

START_TEST(bad_input_is_named_and_harms_nothing)
{
    struct rd_dumper *d = open_run();
    struct rd_dumper *none;
    struct rd_tap *tap = tap_of(d, "x");
    struct rd_tap *no_tap;
    ok(dump_pattern(tap, 5, 0));
#define TENSOR(...) (&(struct rd_tensor){.size = sizeof(struct rd_tensor), __VA_ARGS__})
#define FLOATS(...) TENSOR(.data = d, .dtype = RD_F32, __VA_ARGS__)
    fails(rd_dump(NULL, FLOATS(), &err), EINVAL, "tap is NULL");
    fails(rd_dump(tap, NULL, &err), EINVAL, "tensor is NULL");
    fails(rd_dump(tap, TENSOR(.dtype = RD_F32), &err), EINVAL, "tensor.data is NULL");
    fails(rd_dump(tap, TENSOR(.data = d), &err), EINVAL, "dtype 0");
    fails(rd_dump(tap, FLOATS(.ndim = 1), &err), EINVAL, "shape is NULL");
    fails(rd_dump(tap, FLOATS(.ndim = 17), &err), EINVAL, "limit is 16");
    fails(rd_dump(tap, FLOATS(.ndim = 1, .shape = (int64_t[]){-1}), &err), EINVAL, "negative");
    fails(rd_dump(tap, FLOATS(.ndim = 2, .shape = (int64_t[]){1L << 32, 1L << 32}), &err), EOVERFLOW, "overflows");
    fails(rd_dump(tap, FLOATS(.ndim = 1, .shape = (int64_t[]){9}, .strides = (int64_t[]){INT64_MIN / 8}), &err),
          EOVERFLOW, "stride");
    fails(rd_dump(tap, TENSOR(.data = d, .dtype = RD_F4), &err), EINVAL, "whole bytes");
    fails(rd_dump(tap, FLOATS(.device = 77), &err), EINVAL, "no device of type 77");
    fails(rd_dump(tap, FLOATS(.device = RD_DEVICE_OPENCL), &err), EINVAL, "command queue");
    fails(rd_dump(tap, FLOATS(.attributes = 1), &err), EINVAL, "attributes");
    fails(rd_dump(tap, FLOATS(.flags = 0x80), &err), EINVAL, "unknown bit");
    fails(rd_dump(tap, &(struct rd_tensor){}, &err), EINVAL, "tensor.size is 0");
    fails(rd_dump_borrowed(tap, FLOATS(), NULL, NULL, &err), EINVAL, "release is NULL");
    struct {
        struct rd_tensor known;
        uint64_t later;
    } longer = {.known = {.size = sizeof(longer), .data = d, .dtype = RD_F32}, .later = 1};
    fails(rd_dump(tap, &longer.known, &err), E2BIG, "does not know");
    static char name[5000];
#define INFO(...) (&(struct rd_tap_info){.size = sizeof(struct rd_tap_info), __VA_ARGS__})
    fails(rd_tap_get(d, INFO(.name = name), &no_tap, &err), EINVAL, "empty");
    fails(rd_tap_get(d, INFO(.name = memset(name, 'a', 4097)), &no_tap, &err), ENAMETOOLONG, "4096 bytes");
    fails(rd_tap_get(d, INFO(.name = "\xff"), &no_tap, &err), EILSEQ, "UTF-8");
    fails(rd_attributes_get(d, "[1]", &(uint32_t){}, &err), EINVAL, "JSON object");
    fails(rd_step(d, -1, &err), EINVAL, "negative");
    fails(rd_flush(NULL, 0, &err), EINVAL, "dumper is NULL");
    fails(rd_open(&none, NULL, NULL, &err), EINVAL, "no path");
    fails(rd_open(&none, "run/rank-00000/lock/below", NULL, &err), ENOTDIR, "Not a directory");
    ok(dump_pattern(tap_of(d, memset(name + 1, 1, 4096)), 5, 0));
    expect_int(rd_close(d, -1, &err), ==, 0);
    expect_int(rd_close(NULL, 0, NULL), ==, 0);
    expect_int(check_patterns(), ==, 2);
    expect_verdict(RD_CLEAN);
    expect_sealed();
}

START_TEST(an_unwritable_folder_is_named)
{
    struct rd_dumper *d;
    expect_int(chmod(".", 0755), ==, 0);
    expect_int(mkdir("run", 0555), ==, 0);
    if (geteuid() == 0)
        expect_int(seteuid(65534), ==, 0);
    fails(rd_open(&d, "run", NULL, &err), EACCES, "create the folder run/rank-00000: Permission denied");
    expect_int(seteuid(getuid()), ==, 0);
}

struct inherited {
    struct rd_dumper *dumper;
    struct rd_tap *tap;
};

static void use_after_fork(void *arg)
{
    struct inherited *parent = arg;
    fails(dump_pattern(parent->tap, 5, 0), ECHILD, "fork");
    expect_int(rd_flush(parent->dumper, -1, NULL), ==, -ECHILD);
    expect_int(rd_close(parent->dumper, -1, NULL), ==, -ECHILD);
}

START_TEST(a_forked_child_gets_an_error_and_the_parent_goes_on)
{
    struct rd_dumper *d = open_run();
    struct rd_tap *tap = tap_of(d, "x");
    for (uint32_t i = 0; i < 20; i++) {
        ok(dump_pattern(tap, 100000, i));
        expect_int(in_child(use_after_fork, &(struct inherited){.dumper = d, .tap = tap}), ==, 0);
    }
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, 20);
    expect_verdict(RD_CLEAN);
}

START_TEST(a_deleted_folder_is_an_error)
{
    struct rd_dumper *d = open_run();
    ok(dump_pattern(tap_of(d, "x"), 10, 0));
    ok(rd_flush(d, -1, &err));
    expect_int(system("rm -r run"), ==, 0);
    ok(dump_pattern(tap_of(d, "x"), 10, 0));
    fails(rd_flush(d, -1, &err), ENOENT, "was deleted");
    fails(dump_pattern(tap_of(d, "x"), 10, 0), ENOENT, "was deleted");
    fails(rd_close(d, -1, &err), ENOENT, "was deleted");
}

static const struct huge_case {
    const char *name;
    int64_t row_stride;
    bool borrowed;
} huge_cases[] = {
    {.name = "a snapshot of one repeated row", .row_stride = 0},
    {.name = "a borrowed range that is mostly the zero page", .row_stride = RD_MIB, .borrowed = true},
};

START_TEST(a_tensor_over_4_gib_is_whole)
{
    const struct huge_case *huge = ROW(huge_cases);
    const int64_t row = (int64_t)RD_MIB;
    const int64_t rows = 4097;
    unsigned char *data =
        mmap(NULL, (size_t)(row * rows), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    unsigned char *last = data + huge->row_stride * (rows - 1);
    unsigned char *stored = malloc(RD_MIB);
    madvise(data, (size_t)(row * rows), MADV_HUGEPAGE);
    fill_pattern(last, RD_MIB, 1);
    struct rd_dumper *d = open_with((const char *[]){NULL});
    struct rd_tensor t = {.size = sizeof(t),
                          .data = data,
                          .shape = (int64_t[]){rows, row},
                          .strides = (int64_t[]){huge->row_stride, 1},
                          .ndim = 2,
                          .dtype = RD_U8};
    if (huge->borrowed)
        ok(rd_dump_borrowed(tap_of(d, "x"), &t, ignore, NULL, &err));
    else
        ok(rd_dump(tap_of(d, "x"), &t, &err));
    ok(rd_close(d, -1, &err));
    expect_sealed();
    struct reading r = read_run(NULL);
    expect(read_next(&r));
    expect_int(r.record->nbytes, ==, (uint64_t)(row * rows));
    expect_int(r.record->stats->finite, ==, r.record->nbytes);
    ok(rd_cursor_read(r.cursor, r.record->nbytes - RD_MIB, stored, RD_MIB, &err));
    expect_same_bytes(stored, last, RD_MIB);
    ok(rd_cursor_read(r.cursor, 0, stored, RD_MIB, &err));
    expect_same_bytes(stored, data, RD_MIB);
    expect(!read_next(&r));
    free(stored);
}

void dumper_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "dumper", NULL);
    tcase_add_test(tc, a_record_keeps_all_that_it_was_given);
    tcase_add_test(tc, flushes_rewrite_the_last_sector_and_do_not_seal);
    tcase_add_test(tc, a_record_reaches_a_live_reader_unasked);
    tcase_add_test(tc, segments_end_between_steps_and_index_files_stand_alone);
    tcase_add_test(tc, a_restart_is_a_new_attempt_whose_steps_win);
    tcase_add_test(tc, the_rank_comes_from_the_option_or_the_launcher);
    add_table(tc, files_are_private_unless_a_mode_is_set, mode_cases);
    tcase_add_test(tc, bad_input_is_named_and_harms_nothing);
    tcase_add_test(tc, an_unwritable_folder_is_named);
    tcase_add_test(tc, a_forked_child_gets_an_error_and_the_parent_goes_on);
    tcase_add_test(tc, a_deleted_folder_is_an_error);
    if ((tc = add_case(suite, "huge", SANITIZED ? "it runs in the plain build" : NULL)))
        add_table(tc, a_tensor_over_4_gib_is_whole, huge_cases);
}
