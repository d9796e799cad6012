/* Host snapshots that are written from the arena, and the memory that a dumper touches. */
#include "store/loans.h"
#include "support.h"

#define PAGE ((uint32_t)RD_IO_ALIGN)
#define BLOCK_BYTES (64 * PAGE)

static unsigned char arena_bytes[2 * RD_MIB], block[BLOCK_BYTES];
static struct rd_arena arena;
static struct rd_loans loans;

/* Lease some bytes of their own pattern, and offer them for a place in the block. Returns whether they were taken. */
static bool lend(uint32_t block_offset, uint32_t nbytes, unsigned char *expected)
{
    struct rd_lease lease;
    expect(rd_arena_reserve(&arena, nbytes, &lease));
    uint64_t offset = rd_lease_offset(&lease);
    fill_pattern(arena_bytes + offset, nbytes, block_offset);
    memcpy(expected + block_offset, arena_bytes + offset, nbytes);
    struct rd_offer offer = {.arena = &arena, .bytes = arena_bytes + offset, .arena_offset = offset};
    bool is_taken = rd_loans_take(&loans, block, block_offset, nbytes, &offer);
    if (!is_taken)
        memcpy(block + block_offset, offer.bytes, nbytes);
    rd_arena_free(&arena, &lease);
    return is_taken;
}

START_TEST(only_the_edges_of_a_loan_are_copied)
{
    static unsigned char expected[BLOCK_BYTES];
    rd_arena_init(&arena, sizeof(arena_bytes));
    expect(lend(0, 640, expected));
    expect(lend(PAGE + 640, 10 * PAGE, expected));
    expect(lend(11 * PAGE + 640, 10 * PAGE, expected)); /* It follows the last, so the two are one loan. */
    expect(!lend(21 * PAGE + 648, 2 * PAGE, expected));
    struct rd_io io = {.data = block, .nbytes = 24 * PAGE};
    rd_loans_gather(&loans, &io);

    expect_int(io.part_count, ==, 3);
    expect_pointer(io.parts[1].iov_base, ==, arena_bytes + PAGE);
    expect_int(io.parts[1].iov_len, ==, 19 * PAGE);
    const unsigned char *next = expected;
    for (int i = 0; i < io.part_count; next += io.parts[i++].iov_len)
        expect_same_bytes(io.parts[i].iov_base, next, io.parts[i].iov_len);
    expect_int(next - expected, ==, io.nbytes);

    uint64_t held_bytes = rd_arena_used_bytes(&arena);
    rd_loans_return(&loans);
    expect_int(held_bytes - rd_arena_used_bytes(&arena), ==, sizeof(arena_bytes) / RD_ARENA_UNITS);
}

static const struct {
    const char *name;
} io_paths[] = {{"auto"}, {"pwrite"}, {"buffered"}};

static size_t next_size(uint64_t *random)
{
    static const size_t most[] = {100, 5000, 5000, 70000, 300000, 1300000};
    size_t nbytes = next_random(random) % most[next_random(random) % rd_countof(most)];
    return next_random(random) % 4 ? rd_round_up(nbytes, RD_ARENA_GRAIN) : nbytes;
}

START_TEST(any_mix_of_sizes_comes_back_whole)
{
    enum { RECORDS = 400 };
    struct rd_dumper *d = open_with((const char *[]){"arena_size", "4MiB", "staging_size", "2MiB", "segment_size",
                                                     "8MiB", "io", ROW(io_paths)->name, NULL});
    uint64_t random = 1 + (uint64_t)_i;
    for (uint32_t i = 0; i < RECORDS; i++) {
        ok(dump_pattern(tap_of(d, "x"), next_size(&random), i));
        if (next_random(&random) % 50 == 0)
            ok(rd_flush(d, -1, &err));
    }
    ok(rd_close(d, -1, &err));
    expect_int(check_patterns(), ==, RECORDS);
    expect_verdict(RD_CLEAN);
    expect_sealed();
}

START_TEST(a_dumper_touches_only_as_much_as_the_disk_is_behind)
{
    long before_kib = resident_kib();
    struct rd_dumper *d = open_with((const char *[]){"io", "null", NULL});
    for (uint32_t i = 0; i < 400; i++) { /* That is more than the arena holds. */
        ok(dump_pattern(tap_of(d, "x"), RD_MIB, i));
        ok(rd_flush(d, -1, &err));
    }
    expect_int(resident_kib() - before_kib, <, 40 * 1024);
    ok(rd_close(d, -1, &err));
}

void loan_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "loans", NULL);
    tcase_add_test(tc, only_the_edges_of_a_loan_are_copied);
    add_table(tc, any_mix_of_sizes_comes_back_whole, io_paths);
    if (!SANITIZED)
        tcase_add_test(tc, a_dumper_touches_only_as_much_as_the_disk_is_behind);
}
