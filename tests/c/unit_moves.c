/* The rule for a spike, on made-up series. */
#include <math.h>

#include "model/moves.h"
#include "support.h"

#define STEPS 200

static enum rd_motion add(struct rd_moves *moves, uint32_t kind, int64_t step, double value, uint64_t elements)
{
    struct rd_tap_entry tap = {.kind = kind};
    struct rd_stats stats = {
        .numeric = 1, .finite = elements, .mean = value, .l2 = fabs(value) * sqrt((double)elements)};
    struct rd_move move;
    expect(rd_moves_add(moves, kind, &tap, step, RD_F32, &stats, &move));
    return move.motion;
}

static const struct motion_case {
    const char *name;
    uint32_t kind;
    enum rd_motion motion; /* Of the last value. All before it are steady. */
    double usual, swing;   /* The values go up and down by this factor. */
    double last;
    uint64_t last_elements; /* The others have 64. */
} motion_cases[] = {
    {"a quiet loss", RD_KIND_LOSS, RD_JUMPED, 2, 1.01, 3, 64},
    {"a noisy loss", RD_KIND_LOSS, RD_STEADY, 2, 1.3, 3, 64},
    {"a noisy loss, far out", RD_KIND_LOSS, RD_JUMPED, 2, 1.3, 100, 64},
    {"a loss that falls", RD_KIND_LOSS, RD_STEADY, 2, 1.01, 0.1, 64},
    {"a negative loss that crosses zero", RD_KIND_LOSS, RD_STEADY, -2, 1.01, 3, 64},
    {"a negative loss, far out", RD_KIND_LOSS, RD_JUMPED, -2, 1.01, 100, 64},
    {"a norm that triples", RD_KIND_GRAD_NORM, RD_MOVED, 1, 1.01, 3, 64},
    {"an output that halves", RD_KIND_OUTPUT, RD_MOVED, 1, 1.01, 0.5, 64},
    {"an output that collapses", RD_KIND_OUTPUT, RD_JUMPED, 1, 1.01, 0.01, 64},
    {"an output of zeros", RD_KIND_OUTPUT, RD_MOVED, 1, 1.01, 0, 64},
    {"a gradient", RD_KIND_GRAD_OUTPUT, RD_JUMPED, 1e-3, 1.01, 64e-3, 64},
    {"the same of a short batch", RD_KIND_GRAD_OUTPUT, RD_STEADY, 1e-3, 1.01, 64e-3, 1},
    {"an update", RD_KIND_UPDATE, RD_MOVED, 1e-3, 1.01, 1, 64},
    {"a new rate", RD_KIND_RATE, RD_MOVED, 1e-3, 1.1, 1e-2, 64},
};

START_TEST(a_value_is_held_against_its_own_past_in_any_unit)
{
    const struct motion_case *row = ROW(motion_cases);
    static const double units[] = {1e-12, 1, 1e12};
    for (size_t i = 0; i < rd_countof(units); i++) {
        struct rd_moves moves = {};
        for (int step = 0; step < STEPS; step++) {
            double value = row->usual * (step % 2 ? row->swing : 1);
            expect_int(add(&moves, row->kind, step, units[i] * value, 64), ==, RD_STEADY);
        }
        expect_int(add(&moves, row->kind, STEPS, units[i] * row->last, row->last_elements), ==, row->motion);
        rd_moves_free(&moves);
    }
}

START_TEST(a_weight_may_grow_from_zero_as_its_updates_add_up)
{
    struct rd_moves moves = {};
    double weight = 0;
    for (int step = 1; step < 5000; step++) {
        double rate = fmin(step / 2000.0, 1);
        weight += rate;
        expect_int(add(&moves, RD_KIND_RATE, step, rate, 1), ==, RD_STEADY);
        expect_int(add(&moves, RD_KIND_UPDATED_PARAM, step, weight, 64), <=, RD_MOVED);
    }
    rd_moves_free(&moves);
}

START_TEST(a_weight_runs_away_once)
{
    struct rd_moves moves = {};
    int count = 0;
    for (int step = 0; step < 3 * STEPS; step++)
        count += add(&moves, RD_KIND_PARAM, step, pow(1.02, rd_max(step - STEPS, 0)), 64) == RD_RAN_AWAY;
    expect_int(count, ==, 1);
    expect(rd_moves_growth(&moves, RD_KIND_PARAM, RD_KIND_PARAM) > 1000);
    rd_moves_free(&moves);
}

void unit_move_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "unit: moves", NULL);
    add_table(tc, a_value_is_held_against_its_own_past_in_any_unit, motion_cases);
    tcase_add_test(tc, a_weight_may_grow_from_zero_as_its_updates_add_up);
    tcase_add_test(tc, a_weight_runs_away_once);
}
