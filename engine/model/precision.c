#include "model/precision.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK 32 /* So many values share a scale in ggml's types. */
#define INT8_STEPS 255.5
#define MOST_SAMPLED 4096 /* Of a tensor's values, in one search for a grid. */
#define FEWEST_GAPS 12    /* Random values pass the test of so many gaps less than once in a million times. */
#define ON_GRID 0.05      /* Of a step. */
#define F32_NOISE 2e-6    /* Of the largest value: what the sums of a matrix product leave in f32. */

/* In one step of distilgpt2, the worst bf16 record is 0.083 from f32, and the worst f32 record is 2e-5 from f64. The
 * unscaled f16 gradients of a small Llama reach 0.044, since they underflow. SmolLM2 in Q8_0 reaches 0.15. */
const struct rd_precision_info rd_precisions[RD_PRECISION_END] = {
    [RD_PRECISION_EXACT] = {.name = "exact"},
    [RD_PRECISION_F64] = {.name = "F64", .rounding = 1e-12, .tolerance = 1e-9},
    [RD_PRECISION_F32] = {.name = "F32", .rounding = 2e-5, .tolerance = 1e-4},
    [RD_PRECISION_TF32] = {.name = "TF32", .rounding = 0.002, .tolerance = 0.03},
    [RD_PRECISION_F16] = {.name = "F16", .rounding = 0.002, .tolerance = 0.1},
    [RD_PRECISION_BF16] = {.name = "BF16", .rounding = 0.012, .tolerance = 0.15},
    [RD_PRECISION_Q8] = {.name = "Q8_0", .rounding = 0.03, .tolerance = 0.2},
    [RD_PRECISION_Q6] = {.name = "Q6", .rounding = 0.06, .tolerance = 0.25},
    [RD_PRECISION_Q5] = {.name = "Q5", .rounding = 0.1, .tolerance = 0.3},
    [RD_PRECISION_F8] = {.name = "F8", .rounding = 0.1, .tolerance = 0.3},
    [RD_PRECISION_Q4] = {.name = "Q4", .rounding = 0.2, .tolerance = 0.3},
    [RD_PRECISION_I8] = {.name = "I8", .rounding = 0.3, .tolerance = 0.3},
    [RD_PRECISION_Q3] = {.name = "Q3", .rounding = 0.35, .tolerance = 0.3},
    [RD_PRECISION_Q2] = {.name = "Q2", .rounding = 0.55, .tolerance = 0.3},
};

enum rd_precision rd_precision_of_dtype(uint32_t dtype)
{
    switch (rd_real_dtype(dtype)) {
    case RD_F64:
        return RD_PRECISION_F64;
    case RD_F32:
        return RD_PRECISION_F32;
    case RD_F16:
        return RD_PRECISION_F16;
    case RD_BF16:
        return RD_PRECISION_BF16;
    default:
        return rd_is_float(dtype) ? RD_PRECISION_F8 : RD_PRECISION_EXACT;
    }
}

static bool is_one_of(const char *letters, size_t length, const char *const *words)
{
    while (*words && (strlen(*words) != length || strncasecmp(*words, letters, length) != 0))
        words++;
    return *words;
}

/* A name is some letters, the number of bits, and anything. */
enum rd_precision rd_precision_named(const char *name)
{
    static const char *const floats[] = {"f", "fp", "float", "mxfp", "nvfp", "nf", NULL};
    static const char *const blocks[] = {"q", "iq", "tq", NULL};
    static const char *const integers[] = {"i", "u", "int", "uint", "qint", "quint", NULL};
    static const enum rd_precision by_bits[] = {
        [1] = RD_PRECISION_Q2, [2] = RD_PRECISION_Q2, [3] = RD_PRECISION_Q3,
        [4] = RD_PRECISION_Q4, [5] = RD_PRECISION_Q5, [6] = RD_PRECISION_Q6,
    };
    size_t length = strcspn(name, "0123456789");
    long bits = strtol(name + length, NULL, 10);
    bool is_float = is_one_of(name, length, floats), is_integer = is_one_of(name, length, integers);
    if (bits == 16 && is_one_of(name, length, (const char *[]){"bf", "bfloat", NULL}))
        return RD_PRECISION_BF16;
    if (bits == 32 && is_one_of(name, length, (const char *[]){"tf", NULL}))
        return RD_PRECISION_TF32;
    if (!is_float && !is_integer && !is_one_of(name, length, blocks))
        return RD_PRECISION_END;
    if (bits >= 1 && bits <= 6)
        return by_bits[bits];
    if (bits == 8 && is_float)
        return RD_PRECISION_F8;
    if (bits == 8)
        return is_integer ? RD_PRECISION_I8 : RD_PRECISION_Q8;
    if (bits == 16)
        return RD_PRECISION_F16;
    if (is_float && (bits == 32 || bits == 64))
        return bits == 32 ? RD_PRECISION_F32 : RD_PRECISION_F64;
    return RD_PRECISION_END;
}

static int by_value(const void *left, const void *right)
{
    float x = *(const float *)left, y = *(const float *)right;
    return (x > y) - (x < y);
}

/* How many steps of a grid the values span, or 0 if they lie on none. The step is the least gap between two of them. */
static double steps_spanned(const float *values, size_t count)
{
    float sorted[MOST_SAMPLED];
    count = rd_min(count, MOST_SAMPLED);
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i]))
            return 0;
        sorted[i] = values[i];
    }
    qsort(sorted, count, sizeof(*sorted), by_value);
    double noise = F32_NOISE * fmax(-sorted[0], sorted[count - 1]), step = INFINITY;
    for (size_t i = 1; i < count; i++)
        if (sorted[i] - sorted[i - 1] > noise)
            step = fmin(step, sorted[i] - sorted[i - 1]);
    size_t fitting = 0, singles = 0;
    for (size_t i = 1; i < count; i++) {
        double gap = (sorted[i] - sorted[i - 1]) / step, whole = round(gap);
        if (whole < 1 || whole > 4) /* The step is known too roughly to measure a wider gap by. */
            continue;
        if (fabs(gap - whole) > ON_GRID * whole)
            return 0;
        fitting++;
        singles += whole == 1;
    }
    bool is_range = singles == count - 1; /* Rounding repeats some values, and leaves some out. */
    return fitting >= FEWEST_GAPS && !is_range ? (sorted[count - 1] - sorted[0]) / step : 0;
}

/* A block has few values, so most of several must lie on grids of their own. */
static enum rd_precision shown_by_blocks(const float *values, size_t count)
{
    size_t tried = rd_min(count / BLOCK, 32), on_grid = 0;
    double most_steps = 0;
    for (size_t i = 0; i < tried; i++) {
        double steps = steps_spanned(values + i * (count / BLOCK / tried) * BLOCK, BLOCK);
        on_grid += steps > 0;
        most_steps = fmax(most_steps, steps);
    }
    if (on_grid < 2 || 4 * on_grid < tried)
        return RD_PRECISION_F32;
    return most_steps > 64.5 ? RD_PRECISION_Q8 : RD_PRECISION_Q5;
}

enum rd_precision rd_precision_shown(const float *values, size_t count, size_t width)
{
    if (count < BLOCK)
        return RD_PRECISION_F32;
    uint32_t used_bits = 0;
    bool has_fractions = false;
    for (size_t i = 0; i < rd_min(count, MOST_SAMPLED); i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof(bits));
        used_bits |= bits;
        has_fractions |= isfinite(values[i]) && values[i] != truncf(values[i]);
    }
    /* Whole numbers and round ones are exact in any format. Rounding to one uses all of its last bits. */
    if (!has_fractions)
        return RD_PRECISION_F32;
    if (!(used_bits & 0xffff))
        return used_bits & 0x10000 ? RD_PRECISION_BF16 : RD_PRECISION_F32;
    if (!(used_bits & 0x1fff))
        return used_bits & 0x2000 ? RD_PRECISION_F16 : RD_PRECISION_F32;
    double steps = steps_spanned(values, count);
    if (!steps && width > BLOCK)
        steps = steps_spanned(values, rd_min(width, count));
    /* A finer grid is that of a product of integers, or that which blocks share if their scales have 16 bits. */
    bool may_have_blocks = width % BLOCK == 0 && (!steps || steps > INT8_STEPS);
    enum rd_precision by_blocks = may_have_blocks ? shown_by_blocks(values, count) : RD_PRECISION_F32;
    return steps && by_blocks == RD_PRECISION_F32 ? RD_PRECISION_I8 : by_blocks;
}
