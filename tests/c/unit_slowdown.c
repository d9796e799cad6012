/* The warning that dumping holds a job up. */
#include "dumper/slowdown.h"
#include "support.h"

static const struct slowdown_case {
    const char *name;
    const char *config;
    uint64_t own_ms, blocked_ms, step_mib;
    bool waits_for_own_device;
    const char *words; /* NULL for no warning. */
} cases[] = {
    {.name = "under a fifth", .config = "{}", .own_ms = 100, .blocked_ms = 19, .step_mib = 100},
    {.name = "ahead of its device", .config = "{}", .own_ms = 1, .blocked_ms = 99, .waits_for_own_device = true},
    {.name = "statistics already",
     .config = "{'ringdump': {'data': 'stats'}}",
     .own_ms = 50,
     .blocked_ms = 50,
     .words = "room. Narrow include"},
    {.name = "over a fifth",
     .config = "{}",
     .own_ms = 100,
     .blocked_ms = 25,
     .step_mib = 100,
     .words =
         "by 25%: a step dumps 100.0 MiB, and waits 25 ms for room. Set data=stats, narrow include, or set every=2."},
    {.name = "a small step", .config = "{}", .own_ms = 20, .blocked_ms = 8, .words = "and waits 8.00 ms for room"},
    {.name = "a step that outgrows the arena",
     .config = "{'ringdump': {'every': 2}}",
     .own_ms = 50,
     .blocked_ms = 200,
     .step_mib = 400,
     .words = "every=10 with arena_size=1000MiB"},
    {.name = "the flight recorder",
     .config = "{'ringdump': {'keep_last': 1}}",
     .own_ms = 50,
     .blocked_ms = 50,
     .step_mib = 400,
     .words = "so narrow include"},
};

START_TEST(a_job_that_is_held_up_is_warned_once)
{
    const struct slowdown_case *row = ROW(cases);
    struct rd_config *config;
    ok(parse_config(&config, row->config));
    struct rd_slowdown slowdown = {};
    struct rd_totals totals = {.time_ns = 1};
    struct rd_error warning = {};
    int warnings = 0;
    for (int step = 0; step < 200; step++) {
        warnings += rd_slowdown_check(&slowdown, totals, config, 256 * RD_MIB, &warning);
        totals.time_ns += (row->own_ms + row->blocked_ms) * RD_MS;
        totals.blocked_ns += row->blocked_ms * RD_MS;
        totals.holding_up_ns = row->waits_for_own_device ? 0 : totals.blocked_ns;
        totals.nbytes += row->step_mib * RD_MIB;
    }
    expect_int(warnings, ==, row->words != NULL);
    if (row->words)
        expect_contains(warning.message, row->words);
    rd_config_destroy(config);
}

void unit_slowdown_tests(Suite *suite)
{
    add_table(add_case(suite, "unit: slowdown", NULL), a_job_that_is_held_up_is_warned_once, cases);
}
