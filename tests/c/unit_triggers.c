/* The rules that fire a trigger, with no thread and no file. */
#include <math.h>

#include "stats/stats.h"
#include "support.h"
#include "trigger/changes.h"
#include "trigger/triggers.h"

static struct rd_triggers triggers;
static struct rd_finding finding;
static const struct rd_rules on_nonfinite = {.on_nonfinite = RD_NONFINITE_DUMP, .above = NAN, .jump = NAN};

static void setup(void)
{
    rd_triggers_init(&triggers);
}

static void teardown(void)
{
    rd_triggers_free(&triggers);
}

static struct rd_stats stats_of(const double values[2])
{
    struct rd_tally tally;
    struct rd_stats stats;
    rd_tally_begin(&tally, RD_F64);
    rd_tally_add(&tally, rd_kernels(), values, 2 * sizeof(double));
    rd_tally_end(&tally, &stats);
    return stats;
}

/* Judge a record of two elements: 1 and `value`. */
static enum rd_trigger_decision judge(struct rd_judged_record record, uint32_t kind, double value)
{
    struct rd_tap_entry tap = {.id = kind + 1, .kind = kind, .name = "x", .op_type = ""};
    struct rd_stats stats = stats_of((double[]){1, value});
    record.tap = &tap;
    record.dtype = RD_F64;
    record.stats = &stats;
    return rd_triggers_judge(&triggers, &record, &finding);
}

static const struct value_case {
    const char *name;
    struct rd_rules rules;
    double values[4]; /* Only the last may fire. */
    const char *cause;
} value_cases[] = {
    {.name = "a NaN",
     .rules = {.on_nonfinite = RD_NONFINITE_DUMP, .above = NAN, .jump = NAN},
     .values = {1, 1, 1, NAN},
     .cause = "x (output) has non-finite values: 1 NaN, 0 +inf and 0 -inf"},
    {.name = "a NaN that is ignored", .rules = {.above = 5, .jump = NAN}, .values = {1, 1, 1, NAN}},
    {.name = "a value at the limit", .rules = {.above = 5, .jump = NAN}, .values = {1, 1, 1, -5}},
    {.name = "a value over the limit",
     .rules = {.above = 5, .jump = NAN},
     .values = {1, 1, 1, -6},
     .cause = "x (output) has absmax 6, over trigger_above"},
    {.name = "a mean over the limit",
     .rules = {.stat = RD_STAT_MEAN, .above = 5, .jump = NAN},
     .values = {1, 1, 9, 11},
     .cause = "x (output) has mean 6, over trigger_above"},
    {.name = "a jump",
     .rules = {.above = NAN, .jump = 10},
     .values = {1, 2, 3, 30},
     .cause = "x (output) has absmax 30, a jump to 15 times its recent average"},
    {.name = "a jump with too little history", .rules = {.above = NAN, .jump = 10}, .values = {1, 1, 100, 1}},
};

START_TEST(values_fire_as_the_rules_say)
{
    const struct value_case *row = ROW(value_cases);
    struct rd_judged_record record = {.rules = &row->rules};
    for (int i = 0; i < 3; i++)
        expect_int(judge(record, RD_KIND_OUTPUT, row->values[i]), ==, RD_TRIGGER_NOTHING);
    expect_int(judge(record, RD_KIND_OUTPUT, row->values[3]), ==, row->cause ? RD_TRIGGER_FIRE : RD_TRIGGER_NOTHING);
    if (row->cause)
        expect_text(finding.cause.message, row->cause);
}

#define MASKED "{\"masked\": true}"
#define NOT_MASKED "{\"masked\": false}"

static const struct mask_case {
    const char *name;
    struct rd_tap_entry tap;
    const char *attributes;
    double values[2];
    bool is_mask;
} mask_cases[] = {
    {"an additive mask as an input", {.kind = RD_KIND_INPUT}, NULL, {0, -INFINITY}, true},
    {"an additive mask as a tensor", {.kind = RD_KIND_TENSOR}, NULL, {0, -INFINITY}, true},
    {"the same as an op's output", {.kind = RD_KIND_OUTPUT}, NULL, {0, -INFINITY}, true},
    {"the same from a log", {.kind = RD_KIND_INPUT}, NOT_MASKED, {0, -INFINITY}, false},
    {"scores with a mask's name", {.kind = RD_KIND_TENSOR, .name = "mask"}, NULL, {1, -INFINITY}, false},
    {"a loss", {.kind = RD_KIND_LOSS}, MASKED, {0, -INFINITY}, false},
    {"nothing but -inf", {.kind = RD_KIND_TENSOR}, NULL, {-INFINITY, -INFINITY}, false},
    {"scores with no evidence", {.kind = RD_KIND_OUTPUT}, NULL, {1, -INFINITY}, false},
    {"scores that were seen to be masked", {.kind = RD_KIND_OUTPUT}, MASKED, {1, -INFINITY}, true},
    {"the output of a fill", {.kind = RD_KIND_OUTPUT, .op_type = "MaskedFill"}, NULL, {1, -INFINITY}, true},
    {"masked scores with a NaN", {.kind = RD_KIND_OUTPUT}, MASKED, {NAN, -INFINITY}, false},
    {"the model's output", {.kind = RD_KIND_OUTPUT, .flags = RD_TAP_MODEL}, MASKED, {1, -INFINITY}, false},
    {"a gradient", {.kind = RD_KIND_GRAD_OUTPUT}, MASKED, {0, -INFINITY}, false},
};

START_TEST(negative_infinity_is_excused_only_on_evidence)
{
    const struct mask_case *row = ROW(mask_cases);
    struct rd_tap_entry tap = row->tap;
    tap.name = tap.name ? tap.name : "x";
    tap.op_type = tap.op_type ? tap.op_type : "";
    struct rd_stats stats = stats_of(row->values);
    struct rd_judged_record record = {
        .tap = &tap,
        .attributes = row->attributes,
        .dtype = RD_F64,
        .stats = &stats,
        .rules = &on_nonfinite,
    };
    expect_int(rd_triggers_judge(&triggers, &record, &finding), ==,
               row->is_mask ? RD_TRIGGER_NOTHING : RD_TRIGGER_FIRE);
}

START_TEST(only_a_negative_infinity_of_unknown_origin_may_be_a_mask)
{
    struct rd_judged_record record = {.rules = &on_nonfinite};
    expect_int(judge(record, RD_KIND_OUTPUT, -INFINITY), ==, RD_TRIGGER_FIRE);
    expect(finding.may_be_mask);
    expect_int(judge(record, RD_KIND_INPUT, NAN), ==, RD_TRIGGER_FIRE);
    expect(!finding.may_be_mask);
    record.attributes = NOT_MASKED;
    expect_int(judge(record, RD_KIND_TENSOR, -INFINITY), ==, RD_TRIGGER_FIRE);
    expect(!finding.may_be_mask);
}

START_TEST(a_cause_names_any_call_but_the_first)
{
    struct rd_judged_record record = {.rules = &on_nonfinite, .call = 2};
    expect_int(judge(record, RD_KIND_OUTPUT, NAN), ==, RD_TRIGGER_FIRE);
    expect_contains(finding.cause.message, "x (output, call 2) has");
}

START_TEST(a_gradient_waits_for_the_scaler_and_a_forward_value_does_not)
{
    struct rd_judged_record record = {.rules = &on_nonfinite, .has_scaler = true, .step = 3};
    int64_t first_step;
    expect_int(judge(record, RD_KIND_PARAM_GRAD, INFINITY), ==, RD_TRIGGER_DEFER);
    expect_int(judge(record, RD_KIND_TENSOR, INFINITY), ==, RD_TRIGGER_NOTHING);
    expect_int(judge(record, RD_KIND_OUTPUT, INFINITY), ==, RD_TRIGGER_FIRE);
    expect(rd_triggers_hear_scaler(&triggers, 4, true, &first_step));
    expect_int(first_step, ==, 3);
    expect(!rd_triggers_take_deferred(&triggers));

    record.step = 5;
    expect_int(judge(record, RD_KIND_PARAM_GRAD, NAN), ==, RD_TRIGGER_DEFER);
    expect(!rd_triggers_hear_scaler(&triggers, 5, false, &first_step));
    expect(rd_triggers_take_deferred(&triggers));
    expect(!rd_triggers_take_deferred(&triggers));
}

START_TEST(a_scaler_that_always_skips_stops_being_an_excuse)
{
    struct rd_judged_record record = {.rules = &on_nonfinite, .has_scaler = true};
    int64_t first_step;
    for (record.step = 0; record.step < 30; record.step++) {
        expect_int(judge(record, RD_KIND_PARAM_GRAD, NAN), ==, RD_TRIGGER_DEFER);
        expect(rd_triggers_hear_scaler(&triggers, record.step, true, &first_step));
        expect_int(rd_triggers_take_deferred(&triggers), ==, record.step == 29);
    }
}

static const struct change_case {
    const char *name;
    struct rd_sighting again;
    bool changed;
} change_cases[] = {
    {.name = "the same bytes", .again = {.step = 1, .seq = 11, .hash = 7}},
    {.name = "other bytes", .again = {.step = 1, .seq = 11, .hash = 8}, .changed = true},
    {.name = "other bytes in another step", .again = {.step = 2, .seq = 11, .hash = 8}},
    {.name = "other bytes from before the op", .again = {.step = 1, .seq = 9, .hash = 8}},
};

START_TEST(watched_memory_changes_at_most_once)
{
    const struct change_case *row = ROW(change_cases);
    struct rd_changes changes = {};
    expect(!rd_changes_seen_again(&changes, 1, row->again));
    expect(rd_changes_written(&changes, 1, (struct rd_sighting){.step = 1, .seq = 10, .hash = 7}));
    expect_int(rd_changes_seen_again(&changes, 1, row->again), ==, row->changed);
    expect(!rd_changes_seen_again(&changes, 1, row->again));
    rd_changes_free(&changes);
}

void unit_trigger_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "unit: triggers", NULL);
    tcase_add_checked_fixture(tc, setup, teardown);
    add_table(tc, values_fire_as_the_rules_say, value_cases);
    add_table(tc, negative_infinity_is_excused_only_on_evidence, mask_cases);
    tcase_add_test(tc, only_a_negative_infinity_of_unknown_origin_may_be_a_mask);
    tcase_add_test(tc, a_cause_names_any_call_but_the_first);
    tcase_add_test(tc, a_gradient_waits_for_the_scaler_and_a_forward_value_does_not);
    tcase_add_test(tc, a_scaler_that_always_skips_stops_being_an_excuse);
    add_table(tc, watched_memory_changes_at_most_once, change_cases);
}
