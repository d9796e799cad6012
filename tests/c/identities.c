/* No two records share an identity. */
#include "writer/identities.h"
#include "support.h"

#define STEPS 64
#define CALLS 2048

START_TEST(claims_agree_with_a_plain_table)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        name_case("seed %" PRIu64, seed);
        static bool used[STEPS][CALLS];
        memset(used, 0, sizeof(used));
        struct rd_identities identities = {};
        uint64_t random = seed;
        int64_t step = 0, stride = 1 + (int64_t)(seed % 3);
        for (int i = 0; i < 300; i++) {
            /* Mostly a regular job, with jumps and late calls among its records. */
            bool regular = next_random(&random) % 8 > seed % 5;
            step = regular ? (step + stride) % STEPS : (int64_t)(next_random(&random) % STEPS);
            uint32_t call = regular ? 0 : (uint32_t)(next_random(&random) % 6);
            uint32_t expected = call;
            while (used[step][expected])
                expected++;
            used[step][expected] = true;
            expect(rd_identities_claim(&identities, 1, step, &call));
            expect_int(call, ==, expected);
        }
        rd_identities_free(&identities);
    }
}

START_TEST(a_regular_job_takes_no_more_memory_as_it_runs)
{
    struct rd_identities identities = {};
    for (int64_t step = 0; step < 1000000; step += 10) {
        for (uint32_t expected = 3; expected-- > 0;) { /* Gradients come in reverse. */
            uint32_t call = expected;
            expect(rd_identities_claim(&identities, 1, step, &call));
            expect_int(call, ==, expected);
        }
    }
    expect_int(identities.lists[1].capacity, <=, 8);
    rd_identities_free(&identities);
}

START_TEST(an_irregular_job_stays_within_the_budget_and_never_repeats)
{
    struct rd_identities identities = {};
    uint64_t random = 1;
    int64_t step = 0;
    for (int i = 0; i < 30000; i++) {
        step += 1 + (int64_t)(next_random(&random) % 5);
        for (uint32_t identity = 1; identity <= 20; identity++) {
            uint32_t call = 0;
            expect(rd_identities_claim(&identities, identity, step, &call));
            expect_int(call, ==, 0);
        }
    }
    expect_int(identities.extra_spans * sizeof(struct rd_span), <=, 4 * RD_MIB);
    random = 1;
    step = 0;
    for (int i = 0; i < 3000; i++) {
        step += 1 + (int64_t)(next_random(&random) % 5);
        uint32_t call = 0;
        expect(rd_identities_claim(&identities, 20, step, &call));
        expect_int(call, >, 0);
    }
    rd_identities_free(&identities);
}

struct dump_call {
    int64_t step;
    const char *op_type;
    bool gives_call;
    uint32_t call;
    size_t nbytes;
};

static const struct repeat_case {
    const char *name;
    struct dump_call dumps[3];
    uint32_t calls[3];
    uint64_t warnings;
} repeats[] = {
    {.name = "taps that differ only in op type",
     .dumps = {{.op_type = "A"}, {.op_type = "B"}, {.op_type = "A"}},
     .calls = {0, 1, 2}},
    {.name = "a step that is begun again", .dumps = {{.step = 1}, {.step = 2}, {.step = 1}}, .calls = {0, 0, 1}},
    {.name = "steps that are 2^32 apart",
     .dumps = {{.step = 1}, {.step = ((int64_t)1 << 32) + 2}, {.step = 1}},
     .calls = {0, 0, 1}},
    {.name = "a given call that is taken",
     .dumps = {{0}, {.gives_call = true}, {.gives_call = true}},
     .calls = {0, 1, 2},
     .warnings = 1},
    {.name = "an automatic call that was given",
     .dumps = {{.gives_call = true, .call = 1}, {0}, {0}},
     .calls = {1, 0, 2}},
    {.name = "given calls in reverse",
     .dumps = {{.gives_call = true, .call = 2}, {.gives_call = true}, {.gives_call = true, .call = 1}},
     .calls = {2, 0, 1}},
    {.name = "a large snapshot",
     .dumps = {{.op_type = "A"}, {.op_type = "B", .nbytes = 2 * RD_MIB}, {.op_type = "B"}},
     .calls = {0, 1, 2}},
};

START_TEST(a_repeat_gets_the_next_free_call)
{
    const struct repeat_case *row = ROW(repeats);
    static unsigned char data[2 * RD_MIB];
    struct rd_dumper *d = open_run(NULL);
    for (size_t i = 0; i < rd_countof(row->dumps); i++) {
        const struct dump_call *call = &row->dumps[i];
        struct rd_tap *tap;
        struct rd_tap_info info = {.size = sizeof(info), .name = "x", .op_type = call->op_type};
        struct rd_tensor tensor = {
            .size = sizeof(tensor),
            .flags = call->gives_call ? RD_TENSOR_AT : 0,
            .data = data,
            .shape = &(int64_t){(int64_t)call->nbytes},
            .ndim = 1,
            .dtype = RD_U8,
            .step = call->step,
            .call = call->call,
        };
        ok(rd_step(d, call->step, &err));
        ok(rd_tap_get(d, &info, &tap, &err));
        ok(rd_dump(tap, &tensor, &err));
    }
    ok(rd_close(d, -1, &err));
    struct reading r = read_run(NULL);
    for (size_t i = 0; i < rd_countof(row->calls); i++) {
        expect(read_next(&r));
        expect_int(r.record->call, ==, row->calls[i]);
    }
    expect(!read_next(&r));
    expect_int(count_events("warning", "dumped twice"), ==, row->warnings);
    expect_verdict(RD_CLEAN);
}

void identity_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "identities", NULL);
    tcase_add_test(tc, claims_agree_with_a_plain_table);
    tcase_add_test(tc, a_regular_job_takes_no_more_memory_as_it_runs);
    tcase_add_test(tc, an_irregular_job_stays_within_the_budget_and_never_repeats);
    add_table(tc, a_repeat_gets_the_next_free_call, repeats);
}
