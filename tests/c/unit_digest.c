/* Digests are pure: chunks that are cut anywhere and digested in any order give the statistics of the whole. */
#include "support.h"
#include "writer/digest.h"

#define MAX_BYTES 20000
#define MAX_CHUNKS 6

static const struct dtype_case {
    const char *name;
    uint32_t dtype;
} dtypes[] = {
    {.name = "U8", .dtype = RD_U8},   {.name = "I16", .dtype = RD_I16}, {.name = "BF16", .dtype = RD_BF16},
    {.name = "F32", .dtype = RD_F32}, {.name = "I64", .dtype = RD_I64}, {.name = "C128", .dtype = RD_C128},
};

START_TEST(chunks_digested_backwards_combine_to_the_whole)
{
    const struct dtype_case *row = ROW(dtypes);
    static unsigned char data[MAX_CHUNKS * MAX_BYTES], copy[MAX_CHUNKS * MAX_BYTES];
    uint32_t element_bytes = rd_dtype_bytes(row->dtype);
    for (uint64_t seed = 0; seed < 100; seed++) {
        name_case("%s, seed %" PRIu64, row->name, seed);
        uint64_t random = seed, total = 0;
        struct rd_chunk_bytes chunks[MAX_CHUNKS];
        for (int i = 0; i < MAX_CHUNKS; i++) {
            uint64_t most_elements = next_random(&random) % 2 ? 5 : MAX_BYTES / element_bytes;
            chunks[i] = (struct rd_chunk_bytes){
                .from = data + total,
                .to = copy + total,
                .nbytes = (uint32_t)(1 + next_random(&random) % most_elements) * element_bytes,
                .dtype = row->dtype,
                .record_offset = total,
                .wants_stats = true,
                .wants_checksum = true,
            };
            total += chunks[i].nbytes;
        }
        fill_pattern(data, total, seed);

        struct rd_digest digests[MAX_CHUNKS];
        for (int i = MAX_CHUNKS - 1; i >= 0; i--)
            rd_digest_chunk(rd_kernels(), &chunks[i], &digests[i]);
        struct rd_tally tally = digests[0].tally;
        for (int i = 0; i < MAX_CHUNKS; i++) {
            if (i > 0)
                rd_digest_combine(rd_kernels(), &tally, &chunks[i], &digests[i]);
            expect_int(digests[i].checksum, ==, rd_kernels()->checksum(chunks[i].from, chunks[i].nbytes));
        }
        struct rd_stats stats;
        rd_tally_end(&tally, &stats);
        expect_stats(&(struct rd_record){.name = "x", .dtype = row->dtype, .nbytes = total, .stats = &stats}, data);
        expect_same_bytes(copy, data, total);
    }
}

void unit_digest_tests(Suite *suite)
{
    add_table(add_case(suite, "unit: digest", NULL), chunks_digested_backwards_combine_to_the_whole, dtypes);
}
