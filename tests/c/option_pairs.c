/* Every pair of options works together, each at the edge of its range. */
#include <math.h>

#include "interpose.h"
#include "policy/options.h"

#define STEPS 3

static const struct setting {
    const char *option;
    const char *value;
} settings[] = {
    {"include", "x*"},
    {"exclude", "y"},
    {"kinds", "tensor"},
    {"steps", "0-9"},
    {"every", "1"},
    {"ranks", "0-3"},
    {"one_request_in", "100"},
    {"data", "stats"},
    {"stats", "false"},
    {"histogram", "true"},
    {"keep_last", "0"},
    {"keep_last", "1000000"},
    {"replay", "true"},
    {"keep_size", "64KiB"},
    {"on_nonfinite", "dump"},
    {"on_nonfinite", "raise"},
    {"on_spike", "dump"},
    {"trigger_stat", "mean"},
    {"trigger_above", "0"},
    {"trigger_jump", "1"},
    {"trigger_names", "x"},
    {"trigger_signal", "SIGUSR2"},
    {"max_triggers", "0"},
    {"fatal_signals", "true"},
    {"signal_timeout", "0"},
    {"on_full", "drop"},
    {"block_timeout", "0"},
    {"max_disk", "4MiB"},
    {"min_free", "0"},
    {"arena_size", "64KiB"},
    {"arena", "pinned"},
    {"digest", "device"},
    {"digest_threads", "3"},
    {"staging_size", "256KiB"},
    {"ring_slots", "2"},
    {"segment_size", "64KiB"},
    {"segment_size", "8MiB"},
    {"rank", "3"},
    {"world_size", "4"},
    {"file_mode", "0644"},
    {"producer", "python"},
    {"io", "pwrite"},
    {"io", "buffered"},
    {"io", "unregistered"},
    {"io", "null"},
};

START_TEST(each_option_is_in_the_table)
{
    for (const struct rd_option *option = rd_options; option->name; option++) {
        name_case("%s", option->name);
        size_t i = 0;
        while (i < rd_countof(settings) && strcmp(settings[i].option, option->name) != 0)
            i++;
        expect_int(i, <, rd_countof(settings));
    }
}

/* Returns how many tensors were offered. */
static uint64_t run_job(struct rd_dumper *d)
{
    static const size_t sizes[] = {0, 100, 100000};
    struct rd_tap *tap = tap_of(d, "x");
    ok(rd_attach(d, "note", NULL, "text", 4, &err));
    for (uint32_t step = 0; step < STEPS; step++) {
        ok(rd_step(d, step, &err));
        for (size_t i = 0; i < rd_countof(sizes); i++) {
            int rc = dump_pattern(tap, sizes[i], step);
            if (rc != -EAGAIN)
                ok(rc);
        }
    }
    ok(rd_trigger(d, "the end", &err));
    ok(rd_flush(d, -1, &err));
    return STEPS * rd_countof(sizes);
}

static void try_pair(const struct setting *a, const struct setting *b)
{
    name_case("%s=%s with %s=%s", a->option, a->value, b->option, b->value);
    remove_tree("run");
    struct rd_dumper *d =
        open_run("keep_size", "2MiB", "segment_size", "1MiB", a->option, a->value, b->option, b->value);
    uint64_t offered = run_job(d);
    struct rd_counters counters = counters_of(d);
    ok(rd_close(d, -1, &err));
    expect_int(counters.records + counters.dropped, ==, offered);
    if (!strcmp(counters.io_path, "null sink")) {
        expect_int(file_size("run"), ==, -1);
        return;
    }
    check_patterns();
    expect_int(count_records(NULL), ==, counters.records);
    expect_int(run_status().cut_attempts, ==, 0);
}

START_TEST(every_pair_of_options_works)
{
    fault_arm(FAULT_SYNC, INT64_MAX, false); /* No sync fails, but none takes any time. */
    size_t stride = SANITIZED && !long_tests() ? 7 : 1;
    size_t pair = 0;
    for (size_t a = 0; a < rd_countof(settings); a++)
        for (size_t b = a + 1; b < rd_countof(settings); b++)
            if (pair++ % stride == 0)
                try_pair(&settings[a], &settings[b]);
}

void option_pair_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "option pairs", NULL);
    tcase_add_test(tc, each_option_is_in_the_table);
    tcase_add_test(tc, every_pair_of_options_works);
}
