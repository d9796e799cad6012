/* The rules of the answers: the verdict, the measure, the form of an error, its weight, and a parameter's history. */
#include "answers/check/history.h"
#include "answers/values/jumps.h"
#include "answers/verdict.h"
#include "support.h"

#define ROWS 16
#define WIDTH 64

START_TEST(only_an_observed_ground_lets_a_run_be_cleared)
{
    expect_int(rd_verdict_of(&(struct rd_ledger){}), ==, RD_INCOMPLETE);
    expect_int(rd_verdict_of(&(struct rd_ledger){.passed = 1}), ==, RD_CLEAN);
    expect_int(rd_verdict_of(&(struct rd_ledger){.passed = 1, .lacks_records = true}), ==, RD_INCOMPLETE);
    for (int ground = RD_NO_GROUND + 1; ground < RD_GROUND_END; ground++) {
        struct rd_ledger ledger = {.passed = 1};
        ledger.counts[ground] = 1;
        expect_int(rd_verdict_of(&ledger), ==, rd_basis_of(ground) == RD_BASIS_OBSERVED ? RD_CLEAN : RD_INCOMPLETE);
        if (ground >= RD_GROUND_FIRST_NOTE && ground < RD_GROUND_END_OF_UNCOMPARED)
            expect_int(rd_basis_of(ground) == RD_BASIS_OBSERVED, ==, ground < RD_GROUND_FIRST_UNCOMPARED);
        ledger.faults = 1;
        expect_int(rd_verdict_of(&ledger), ==, RD_FOUND);
    }
}

/* From -1 to 1. */
static double noise(int row, int column, int seed)
{
    return (double)(rd_hash_mix(rd_hash_mix((uint64_t)row * WIDTH + (uint64_t)column + 1, (uint64_t)seed), 7) % 20001) /
               10000 -
           1;
}

enum change { NOISE, FACTOR, ROW_FACTORS, OFFSET, CURVE, LOST_HEAD, LOST_TOKENS, SPARED_TOKEN, UNRELATED, A_NAN };

static double changed(enum change change, double size, int row, int column)
{
    double a = noise(row, column, 1);
    const double values[] = {
        [NOISE] = a + size * noise(row, column, 2),
        [FACTOR] = a * (1 + size),
        [ROW_FACTORS] = a * (1 + size * noise(row, 0, 3)),
        [OFFSET] = a + size * noise(0, column, 4),
        [CURVE] = a + size * sin(9 * a),
        [LOST_HEAD] = column < 8 ? 0 : a,
        [LOST_TOKENS] = row % 4 ? a : 0,
        [SPARED_TOKEN] = row ? a + size * noise(row, column, 2) : a,
        [UNRELATED] = noise(row, column, 5),
        [A_NAN] = row + column ? a : NAN,
    };
    return values[change];
}

static void measure(struct rd_measure *m, enum change change, double size)
{
    struct rd_measure_plan plan = {
        .row_length = WIDTH, .channels = WIDTH, .run = 1, .rows_are_tokens = true, .finds_form = true};
    expect_int(rd_measure_begin(m, plan), ==, 0);
    for (int row = ROWS; row-- > 0;) {
        for (int column = 0; column < WIDTH; column++) {
            m->values[0][column] = noise(row, column, 1);
            m->values[1][column] = changed(change, size, row, column);
        }
        expect_int(rd_measure_add(m, WIDTH, (uint64_t)row * WIDTH), ==, 0);
    }
    rd_measure_end(m);
}

START_TEST(a_factor_is_measured_exactly)
{
    static struct rd_measure m;
    measure(&m, FACTOR, -0.5);
    const double found[] = {m.result.relative_l2, m.result.row_error, m.result.factor, m.result.size_ratio};
    for (size_t i = 0; i < rd_countof(found); i++)
        expect_real(fabs(found[i] - 0.5), <, 1e-9);
    expect_real(m.result.after_factor, <, 1e-6);
    expect_real(m.result.cosine, >, 1 - 1e-9);
    rd_measure_free(&m);
}

static const struct weight_case {
    const char *name;
    double size, level;
    enum change change;
    enum rd_precision precision;
    enum rd_weight weight;
    enum rd_hint hint;
    bool is_gradient, is_result;
} weight_cases[] = {
    {"rounding in f32", 1e-6, 1e-6, NOISE, RD_PRECISION_F32, RD_EXPLAINED},
    {"a jump in f32", 3e-4, 1e-6, NOISE, RD_PRECISION_F32, RD_JUMP},
    {"the same in bf16", 3e-4, 1e-6, NOISE, RD_PRECISION_BF16, RD_EXPLAINED},
    {"growth by degrees", 0.05, 0.02, NOISE, RD_PRECISION_BF16, RD_EXPLAINED},
    {"a jump in bf16", 0.2, 0.02, NOISE, RD_PRECISION_BF16, RD_JUMP},
    {"a result that has grown too far", 0.36, 0.2, NOISE, RD_PRECISION_BF16, RD_TOO_NOISY, .is_result = true},
    {"noise that could hide anything", 0.4, 0.4, NOISE, RD_PRECISION_Q8, RD_TOO_NOISY},
    {"a gradient that flipped gates may have spoiled", 0.5, 0.02, NOISE, RD_PRECISION_Q8, RD_TOO_NOISY,
     .is_gradient = true},
    {"a factor within the noise", 0.06, 0.02, FACTOR, RD_PRECISION_BF16, RD_ORDERLY, RD_HINT_FACTOR},
    {"an epsilon", 0.12, 0.02, ROW_FACTORS, RD_PRECISION_BF16, RD_ORDERLY, RD_HINT_ROW_FACTORS},
    {"a bias within the noise", 0.06, 0.02, OFFSET, RD_PRECISION_BF16, RD_ORDERLY, RD_HINT_OFFSET},
    {"another activation", 0.05, 0.02, CURVE, RD_PRECISION_BF16, RD_ORDERLY, RD_HINT_CURVE},
    {"all tokens but the first", 0.01, 1e-4, SPARED_TOKEN, RD_PRECISION_BF16, RD_ORDERLY},
    {"a token that is exact by chance", 0.03, 0.01, SPARED_TOKEN, RD_PRECISION_BF16, RD_EXPLAINED},
    {"a lost head", 0, 0.2, LOST_HEAD, RD_PRECISION_Q8, RD_ORDERLY, RD_HINT_COLUMNS},
    {"a gradient's lost tokens", 0, 0.1, LOST_TOKENS, RD_PRECISION_Q8, RD_ORDERLY, RD_HINT_ZEROED, .is_gradient = true},
    {"a gradient's sign in any noise", -2, 0.4, FACTOR, RD_PRECISION_Q8, RD_JUMP, RD_HINT_FACTOR, .is_gradient = true},
    {"a wrong weight", 0, 0.1, UNRELATED, RD_PRECISION_Q4, RD_JUMP, RD_HINT_UNRELATED},
    {"a NaN", 0, 0.4, A_NAN, RD_PRECISION_Q4, RD_JUMP, RD_HINT_NONFINITE},
};

START_TEST(an_error_is_weighed_by_its_size_and_its_form)
{
    const struct weight_case *row = ROW(weight_cases);
    static struct rd_measure m;
    measure(&m, row->change, row->size);
    struct rd_expectation e = {
        .is_gradient = row->is_gradient,
        .is_result = row->is_result,
        .precision = row->precision,
        .rounding = rd_precisions[row->precision].rounding,
        .level = row->level,
        .reference = row->level,
    };
    struct rd_form form = rd_form_of(&m, e.level);
    expect_int(rd_weigh(&e, &m.result, m.result.row_error, &form), ==, row->weight);
    if (row->hint)
        expect_int(rd_hint_for(&m.result, &form, 1e-3, NULL, NULL), ==, row->hint);
    rd_measure_free(&m);
}

START_TEST(one_pair_that_was_let_through_does_not_raise_the_allowance_for_long)
{
    struct rd_trend trend = {};
    for (int i = 0; i < 20; i++)
        rd_trend_add(&trend, i == 18 ? 0.1 : 0.01);
    expect_real(rd_trend_level(&trend), ==, 0.01);
    expect_real(rd_trend_reference(&trend), <=, 0.03);
}

START_TEST(a_common_factor_needs_several_tensors_that_all_have_it)
{
    struct rd_common_factor common = {};
    rd_common_factor_add(&common, 0.5, 1e-6);
    expect(isnan(rd_common_factor_of(&common)));
    rd_common_factor_add(&common, 0.500001, 1e-6);
    expect_real(rd_common_factor_of(&common), ==, 0.5);
    rd_common_factor_add(&common, 1, 1e-6);
    expect(isnan(rd_common_factor_of(&common)));
}

static const struct history_case {
    const char *name;
    enum rd_ailment ailment;
    enum rd_update_state state;
    uint32_t dtype;
    uint64_t zeros_in_gradient, zeros_in_change; /* Of 100. */
    struct rd_occasion occasion;
} history_cases[] = {
    {"it learns", RD_HEALTHY, RD_UPDATE_UPDATED, RD_F32, 0, 0},
    {"it is frozen", RD_HEALTHY, RD_UPDATE_FROZEN, RD_F32, 0, 100},
    {"the rate ramps", RD_HEALTHY, RD_UPDATE_RAMP, RD_F32, 0, 100},
    {"the scaler skips", RD_HEALTHY, RD_UPDATE_UPDATED, RD_F32, 0, 100, {.is_skipped = true}},
    {"it gets zeros", RD_FED_ZEROS, RD_UPDATE_UPDATED, RD_F32, 100, 100},
    {"it stands still", RD_STILL_THOUGH_UPDATED, RD_UPDATE_UPDATED, RD_F32, 0, 100},
    {"the rate is zero", RD_HEALTHY, RD_UPDATE_ZERO_RATE, RD_F32, 100, 100},
    {"the rate stays zero", RD_STILL_AT_ZERO_RATE, RD_UPDATE_ZERO_RATE, RD_F32, 0, 100},
    {"no optimizer holds it", RD_STILL_UNHELD, RD_UPDATE_UNHELD, RD_F32, 0, 100},
    {"its optimizer has yet to step", RD_STILL_WAITING, RD_UPDATE_WAITING, RD_F32, 0, 100},
    {"rounding loses its updates", RD_LOST_TO_ROUNDING, RD_UPDATE_UPDATED, RD_BF16, 0, 90},
    {"few elements have a gradient", RD_HEALTHY, RD_UPDATE_UPDATED, RD_BF16, 90, 90},
    {"the optimizer compensates", RD_HEALTHY, RD_UPDATE_UPDATED, RD_BF16, 0, 90, {.is_compensated = true}},
};

START_TEST(a_history_gives_its_diagnosis)
{
    const struct history_case *row = ROW(history_cases);
    struct rd_history history = {};
    struct rd_stats stats = {.numeric = true, .finite = 100};
    struct rd_record record = {.dtype = row->dtype, .stats = &stats};
    rd_history_add_value(&history, &record, &(struct rd_facts){.update = RD_UPDATE_INITIAL}, row->occasion);
    for (; record.step < 5; record.step++) {
        stats.zeros = row->zeros_in_gradient;
        stats.l2 = stats.zeros < 100;
        rd_history_add_gradient(&history, &record, &rd_no_facts, row->occasion);
        stats.zeros = row->zeros_in_change;
        rd_history_add_change(&history, &record);
        stats.hash += row->zeros_in_change < 100;
        rd_history_add_value(&history, &record, &(struct rd_facts){.update = row->state}, row->occasion);
    }
    expect_int(rd_history_diagnose(&history).ailment, ==, row->ailment);
}

void unit_answer_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "unit: answers", NULL);
    tcase_add_test(tc, only_an_observed_ground_lets_a_run_be_cleared);
    tcase_add_test(tc, a_factor_is_measured_exactly);
    add_table(tc, an_error_is_weighed_by_its_size_and_its_form, weight_cases);
    tcase_add_test(tc, one_pair_that_was_let_through_does_not_raise_the_allowance_for_long);
    tcase_add_test(tc, a_common_factor_needs_several_tensors_that_all_have_it);
    add_table(tc, a_history_gives_its_diagnosis, history_cases);
}
