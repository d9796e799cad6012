/* Reading runs that crashed, were damaged, or come from a later version. */
#include <signal.h>

#include "base/table.h"
#include "format/index.h"
#include "support.h"

#define INDEX "run/rank-00000/000001.index"
#define SEALED "run/rank-00000/000001.safetensors"
#define PARTIAL "run/rank-00000/000001.partial"

static void write_three(void)
{
    struct rd_dumper *d = open_run();
    for (uint32_t i = 0; i < 3; i++) {
        ok(dump_pattern(tap_of(d, "x"), 1000, i));
        ok(rd_flush(d, -1, &err));
    }
    ok(rd_close(d, -1, &err));
}

static void die_with_an_uncommitted_tail(void *arg)
{
    struct rd_dumper *d = open_run();
    for (uint32_t i = 0; i < 4; i++) {
        ok(dump_pattern(tap_of(d, "x"), 1000, i));
        if (!i)
            ok(rd_flush(d, -1, &err));
    }
    while (count_records(NULL) < 4)
        rd_sleep_ns(RD_MS);
    raise(SIGKILL);
}

static off_t find_pattern(const char *path, uint32_t seed)
{
    static char bytes[RD_MIB];
    char pattern[16];
    int fd = open(path, O_RDONLY);
    ssize_t nbytes = read(fd, bytes, sizeof(bytes));
    close(fd);
    fill_pattern(pattern, sizeof(pattern), seed);
    return (char *)memmem(bytes, (size_t)nbytes, pattern, sizeof(pattern)) - bytes;
}

START_TEST(an_unsynced_payload_that_never_arrived_is_lost_and_a_synced_one_is_damaged)
{
    in_child(die_with_an_uncommitted_tail, NULL);
    while (run_status().live_ranks)
        rd_sleep_ns(RD_MS);
    flip_byte(PARTIAL, find_pattern(PARTIAL, 2));
    for (int recoveries = 0; recoveries < 3; recoveries++) {
        struct reading r = read_run(FILTER(.flags = RD_FILTER_SEQ, .seq = 2));
        expect(read_next(&r));
        expect_int(r.record->payload, ==, RD_PAYLOAD_LOST);
        expect_pointer(r.record->stats, !=, NULL);
        fails(rd_cursor_read(r.cursor, 0, &(char){}, 1, &err), ENODATA, "lost in a crash");
        expect(!read_next(&r));
        expect_int(check_patterns(), ==, 3);
        expect_verdict(RD_INCOMPLETE);
        recover();
        expect_sealed();
    }
    flip_byte(SEALED, find_pattern(SEALED, 0));
    expect_verdict(RD_FOUND);
}

START_TEST(no_flipped_index_byte_passes_as_clean)
{
    write_three();
    off_t size = file_size(INDEX);
    for (off_t at = 0; at < size; at++) {
        name_case("byte %jd is flipped", (intmax_t)at);
        flip_byte(INDEX, at);
        expect_verdict(at < size - (off_t)RD_END_FRAME_BYTES ? RD_FOUND : RD_INCOMPLETE);
        check_patterns();
        flip_byte(INDEX, at);
    }
    for (; size >= 0; size -= 7) {
        off_t kept = size > 0 ? size - 1 : 0;
        name_case("%jd bytes are kept", (intmax_t)kept);
        expect_int(truncate(INDEX, kept), ==, 0);
        expect_verdict(RD_INCOMPLETE);
    }
}

START_TEST(no_flipped_segment_byte_passes_as_clean)
{
    write_three();
    off_t size = file_size(SEALED);
    for (off_t at = 0; at < size;) {
        name_case("byte %jd is flipped", (intmax_t)at);
        flip_byte(SEALED, at);
        expect_verdict(RD_FOUND);
        flip_byte(SEALED, at);
        bool near_an_end = at < 500 || at > size - 3000;
        at += near_an_end ? 7 : 9973;
    }
    row_name = "";
    expect_verdict(RD_CLEAN);
    flip_byte(SEALED, size - 1);
    struct reading r = read_run(FILTER(.flags = RD_FILTER_SEQ, .seq = 2));
    expect(read_next(&r));
    fails(rd_cursor_read(r.cursor, 0, &(char){}, 1, &err), EBADMSG, "fail their checksum");
    fails(rd_cursor_read(r.cursor, 1000, &(char){}, 1, &err), ERANGE, "past the 1000 bytes");
    read_close(&r);
    expect_int(truncate(SEALED, size - 1), ==, 0);
    expect_verdict(RD_FOUND);
    expect_int(unlink(SEALED), ==, 0);
    expect_verdict(RD_FOUND);
}

static void append_entry(unsigned char type)
{
    unsigned char frame[64] = {[RD_FRAME_HEADER_BYTES] = type, 3, 'n', 'e', 'w'};
    struct rd_index_tail tail = {.fd = open(INDEX, O_WRONLY), .number = 1, .nbytes = (uint64_t)file_size(INDEX)};
    ok(rd_index_append(&tail, frame, frame + RD_FRAME_HEADER_BYTES + 5));
    close(tail.fd);
}

START_TEST(an_unknown_entry_is_passed_over_unless_it_must_be_understood)
{
    write_three();
    append_entry(0x70);
    expect_verdict(RD_CLEAN);
    append_entry(0x70 | RD_ENTRY_MUST_UNDERSTAND);
    char *json;
    fails(rd_verify("run", NULL, &json, &err), ENOTSUP, "needs a later ringdump");
}

START_TEST(a_reader_outlives_the_seal_and_follows_the_writer)
{
    struct rd_dumper *d = open_run();
    ok(dump_pattern(tap_of(d, "layer.weight"), 300000 / 2, 0));
    ok(rd_flush(d, -1, &err));
    struct reading r = read_run(NULL);
    ok(dump_pattern(tap_of(d, "late"), 5, 1));
    ok(rd_close(d, -1, &err));
    unsigned char expected[150000], part[70000];
    fill_pattern(expected, sizeof(expected), 0);
    expect_int(rd_cursor_next(r.cursor, &r.record, &err), ==, 1);
    ok(rd_cursor_read(r.cursor, 65001, part, sizeof(part), &err));
    expect_same_bytes(part, expected + 65001, sizeof(part));
    expect_int(rd_cursor_next(r.cursor, &r.record, &err), ==, 0);
    rd_cursor_close(r.cursor);
    ok(rd_run_refresh(r.run, &err));
    fails(rd_run_explain(r.run, FILTER(.name = "layer.wieght"), &err), ENOENT, "the nearest name is layer.weight");
    ok(rd_cursor_open(&r.cursor, r.run, FILTER(.flags = RD_FILTER_NEW), &err));
    expect(read_next(&r));
    expect_text(r.record->name, "late");
    expect(!read_next(&r));
    fails(rd_run_open(&r.run, ".", &err), ENOENT, "is not a run");
}

START_TEST(a_table_keeps_its_numbers_and_texts_as_it_grows)
{
    const int count = 30000; /* Their texts fill several blocks. */
    struct rd_table table = {};
    expect_int(rd_table_find(&table, ""), ==, -ENOENT);
    expect_int(rd_table_add(&table, "first"), ==, 0);
    const char *first = rd_table_text(&table, 0);
    int misnumbered = 0;
    for (int round = 0; round < 2; round++)
        for (int i = 1; i < count; i++)
            misnumbered += rd_table_addf(&table, "tap %d", i) != i;
    expect_int(misnumbered, ==, 0);
    expect(rd_table_text(&table, 0) == first);
    expect_text(rd_table_text(&table, 29999), "tap 29999");
    expect_int(rd_table_find(&table, "tap 12345"), ==, 12345);
    expect_int(rd_table_find(&table, "tap 0"), ==, -ENOENT);
    expect_int(rd_table_add(&table, ""), ==, count);
    rd_table_free(&table);
}

void reader_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "reader", NULL);
    tcase_add_test(tc, an_unsynced_payload_that_never_arrived_is_lost_and_a_synced_one_is_damaged);
    tcase_add_test(tc, no_flipped_index_byte_passes_as_clean);
    tcase_add_test(tc, no_flipped_segment_byte_passes_as_clean);
    tcase_add_test(tc, an_unknown_entry_is_passed_over_unless_it_must_be_understood);
    tcase_add_test(tc, a_reader_outlives_the_seal_and_follows_the_writer);
    tcase_add_test(tc, a_table_keeps_its_numbers_and_texts_as_it_grows);
}
