/* The rules of the model: precisions, facts, masks, the scaler and the graph. */
#include <math.h>

#include "model/graph.h"
#include "model/masks.h"
#include "model/scaler.h"
#include "support.h"

#define COUNT 1024
#define WIDTH 128

static const struct name_case {
    const char *name;
    enum rd_precision precision;
} name_cases[] = {
    {"F32", RD_PRECISION_F32},    {"float64", RD_PRECISION_F64},      {"tf32", RD_PRECISION_TF32},
    {"fp16", RD_PRECISION_F16},   {"bfloat16", RD_PRECISION_BF16},    {"BF16", RD_PRECISION_BF16},
    {"Q8_0", RD_PRECISION_Q8},    {"q4_K", RD_PRECISION_Q4},          {"IQ2_XXS", RD_PRECISION_Q2},
    {"qint8", RD_PRECISION_I8},   {"float8_e4m3fn", RD_PRECISION_F8}, {"MXFP4", RD_PRECISION_Q4},
    {"quick8", RD_PRECISION_END}, {"f33", RD_PRECISION_END},          {"", RD_PRECISION_END},
};

START_TEST(a_precision_is_known_by_each_of_its_names)
{
    const struct name_case *row = ROW(name_cases);
    expect_int(rd_precision_named(row->name), ==, row->precision);
}

START_TEST(a_coarser_precision_explains_no_less)
{
    for (int p = RD_PRECISION_F64; p < RD_PRECISION_END; p++) {
        expect_real(rd_precisions[p].rounding, >=, rd_precisions[p - 1].rounding);
        expect_real(rd_precisions[p].tolerance, >=, rd_precisions[p - 1].tolerance);
        expect_int(rd_precision_named(rd_precisions[p].name), ==, p);
    }
}

static float smooth(size_t i)
{
    return sinf((float)(i * i % 9973) * 0.37f) * cosf((float)i * 1.7f);
}

static float in_bf16(size_t i)
{
    float value = smooth(i);
    uint32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    bits &= 0xffff0000;
    memcpy(&value, &bits, sizeof(bits));
    return value;
}

static float on_one_grid(size_t i)
{
    return roundf(smooth(i) * 127) * 0.0123f;
}

static float on_a_grid_for_each_block(size_t i)
{
    size_t block = i / 32;
    return roundf(smooth(i) * 127) * 0.0123f * (1.5f + smooth(block + 5));
}

static float in_blocks_with_short_scales(size_t i)
{
    size_t block = i / 32;
    return roundf(smooth(i) * 127) * roundf(20 + 10 * smooth(block + 5)) * 0.00123f;
}

static float in_a_range(size_t i)
{
    return (float)i * 0.013f;
}

static float whole(size_t i)
{
    return roundf(smooth(i) * 100);
}

static const struct shown_case {
    const char *name;
    float (*value)(size_t i);
    enum rd_precision shown;
} shown_cases[] = {
    {"any values", smooth, RD_PRECISION_F32},
    {"bf16", in_bf16, RD_PRECISION_BF16},
    {"one scale", on_one_grid, RD_PRECISION_I8},
    {"blocks", on_a_grid_for_each_block, RD_PRECISION_Q8},
    {"a range", in_a_range, RD_PRECISION_F32},
    {"whole numbers", whole, RD_PRECISION_F32},
    {"blocks that share a finer grid", in_blocks_with_short_scales, RD_PRECISION_Q8},
};

START_TEST(values_show_only_the_rounding_that_they_had)
{
    const struct shown_case *row = ROW(shown_cases);
    float values[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        values[i] = row->value(i);
    expect_int(rd_precision_shown(values, COUNT, WIDTH), ==, row->shown);
}

START_TEST(facts_are_typed_and_an_attribute_of_the_wrong_type_says_nothing)
{
    struct rd_fact_table table = {};
    const char *text =
        "{\"precision\": \"bfloat16\", \"weights\": \"Q4_K\", \"masked\": false, \"update\": \"waiting\"}";
    const struct rd_facts *facts = rd_facts_of(&table, text);
    expect_int(facts->precision, ==, RD_PRECISION_Q4);
    expect_int(facts->mask, ==, RD_MASK_REFUTED);
    expect_int(facts->update, ==, RD_UPDATE_WAITING);
    expect_pointer(rd_facts_of(&table, text), ==, facts);

    facts = rd_facts_of(&table, "{\"precision\": 16, \"masked\": \"yes\", \"final\": 1, \"flow\": {\"from\": [3]}}");
    expect_int(facts->precision, ==, RD_PRECISION_EXACT);
    expect_int(facts->mask, ==, RD_MASK_UNSTATED);
    expect(!facts->is_final && !facts->links[0].name);
    rd_fact_table_free(&table);
}

START_TEST(an_additive_mask_has_only_zeros_and_what_stands_for_negative_infinity)
{
    struct rd_stats stats = {.numeric = true, .finite = 4, .zeros = 2, .min.f = -1e9};
    expect(rd_is_additive_mask(RD_F32, &stats));
    stats.min.f = -5;
    expect(!rd_is_additive_mask(RD_F32, &stats));
    stats = (struct rd_stats){.numeric = true, .finite = 2, .zeros = 2};
    expect(!rd_is_additive_mask(RD_F32, &stats));
    stats.neg_inf = 2;
    expect(rd_is_additive_mask(RD_F32, &stats));
    stats.nan = 1;
    expect(!rd_is_additive_mask(RD_F32, &stats));
}

START_TEST(a_good_step_undoes_at_most_one_halving)
{
    struct rd_skip items[] = {
        {.first_step = 2, .last_step = 3, .halvings = 29},
        {.first_step = 4, .last_step = 4, .halvings = 30},
    };
    struct rd_skips skips = {.items = items, .count = 2};
    expect(!rd_skips_excuse(&skips, &(struct rd_record){.step = 1}));
    expect(rd_skips_excuse(&skips, &(struct rd_record){.step = 3}));
    expect(!rd_skips_excuse(&skips, &(struct rd_record){.step = 3, .attempt = 1}));
    expect(!rd_skips_excuse(&skips, &(struct rd_record){.step = 4}));
    expect_int(rd_scale_state(rd_skips_halvings_at(&skips, 4)), ==, RD_SCALE_STUCK);
    expect_int(rd_scale_state(rd_skips_halvings_at(&skips, 18)), ==, RD_SCALE_FALLING);
    expect_int(rd_scale_state(rd_skips_halvings_at(&skips, 19)), ==, RD_SCALE_STEADY);
    expect_int(rd_skips_halvings_at(&skips, 1000), ==, 0);
}

START_TEST(one_graph_has_the_links_of_modules_and_of_operators)
{
    struct rd_fact_table table = {};
    struct rd_graph graph = {};
    struct rd_tap_entry first = {.name = "a", .model = "", .kind = RD_KIND_OUTPUT}, second = first;
    second.name = "b";
    expect_int(rd_graph_add(&graph, &first, 0, &rd_no_facts), ==, 0);
    expect_int(rd_graph_add(&graph, &first, 1, &rd_no_facts), ==, 1);
    const char *relative = "{\"flow\": {\"from\": [[\"a\", \"output\", 0, -1], [\"gone\", \"output\", 0, 0]]}}";
    expect_int(rd_graph_add(&graph, &second, 1, rd_facts_of(&table, relative)), ==, 2);
    expect_int(rd_graph_add(&graph, &second, 2, rd_facts_of(&table, "{\"inputs\": [[\"a\", \"output\", 0, 1]]}")), ==,
               3);
    expect_int(rd_graph_source(&graph, 2, 0), ==, 0);
    expect_int(rd_graph_source(&graph, 2, 1), ==, RD_NONE);
    expect_int(rd_graph_source(&graph, 3, 0), ==, 1);
    expect_int(rd_graph_source_count(&graph, 1), ==, 0);
    rd_graph_free(&graph);
    rd_fact_table_free(&table);
}

void unit_model_tests(Suite *suite)
{
    TCase *tc = add_case(suite, "unit: model", NULL);
    add_table(tc, a_precision_is_known_by_each_of_its_names, name_cases);
    tcase_add_test(tc, a_coarser_precision_explains_no_less);
    add_table(tc, values_show_only_the_rounding_that_they_had, shown_cases);
    tcase_add_test(tc, facts_are_typed_and_an_attribute_of_the_wrong_type_says_nothing);
    tcase_add_test(tc, an_additive_mask_has_only_zeros_and_what_stands_for_negative_infinity);
    tcase_add_test(tc, a_good_step_undoes_at_most_one_halving);
    tcase_add_test(tc, one_graph_has_the_links_of_modules_and_of_operators);
}
