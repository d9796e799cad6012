#include "answers/values/jumps.h"

#include <stdlib.h>

/* The figures are from healthy pairs of BERT, T5, DINOv2, Whisper, wav2vec 2.0, GPT-2 and SmolLM2, in f32, bf16 and
 * Q8_0. */
static const struct {
    double growth;          /* An op multiplies the reference by up to 4.1. */
    double gradient_growth; /* The backward of a softmax cancels, and multiplies it by up to 14. */
    double doubt;           /* Healthy ops may pass that by a little. An error with no form must pass it by this. */
    double orderly_growth;  /* The error with a form must stand out from the level. */
    double outlier;         /* The reference is at most so many times the level. */
    double fine_gradients;  /* In f32, gradients reach 9e-4: so many times the tolerance leaves a margin. */
    double noisy_level;     /* From here on, noise could hide even a large mistake. */
    double zero_share;      /* A zeroed part changes the share of zeros by more than this. */
    double offset_share;    /* An error is an offset if so much of it is the same in every row. */
    uint64_t fewest;        /* Fewer elements can have any form by chance. */
} limits = {
    .growth = 4,
    .gradient_growth = 25,
    .doubt = 1.25,
    .orderly_growth = 2,
    .outlier = 3,
    .fine_gradients = 30,
    .noisy_level = 0.3,
    .zero_share = 0.002,
    .offset_share = 0.8,
    .fewest = 32,
};

void rd_trend_add(struct rd_trend *trend, double error)
{
    trend->errors[trend->count++ % RD_TREND_LENGTH] = error;
}

double rd_trend_level(const struct rd_trend *trend)
{
    struct rd_trend sorted = *trend;
    size_t count = rd_min(trend->count, RD_TREND_LENGTH);
    qsort(sorted.errors, count, sizeof(double), rd_by_value);
    return sorted.errors[count / 2];
}

/* The last pair counts in full, since the next op most likely reads it. */
double rd_trend_reference(const struct rd_trend *trend)
{
    double largest = 0;
    for (size_t i = 0; i < RD_TREND_LENGTH; i++)
        largest = fmax(largest, trend->errors[i]);
    double last = trend->errors[(trend->count + RD_TREND_LENGTH - 1) % RD_TREND_LENGTH];
    return fmax(last, fmin(largest, limits.outlier * rd_trend_level(trend)));
}

bool rd_have_other_zeros(const struct rd_stats *a, const struct rd_stats *b)
{
    return fabs((double)a->zeros / (double)a->finite - (double)b->zeros / (double)b->finite) > limits.zero_share;
}

static bool is_fine(const struct rd_expectation *e)
{
    return e->precision <= RD_PRECISION_F32;
}

/* A mean over few rows, or few elements, strays further. */
static double margin_of(const struct rd_distance *d)
{
    return 1 + 0.5 / (double)d->rows + 4 / sqrt((double)d->elements);
}

/* The most that a healthy pair has, however it came to that. */
static double ceiling_of(const struct rd_expectation *e)
{
    double tolerance = rd_precisions[e->precision].tolerance;
    if (is_fine(e))
        return e->is_gradient || !e->is_result ? limits.fine_gradients * tolerance : tolerance;
    return e->is_result && !e->is_gradient ? tolerance : RD_TWIN_ERROR;
}

struct rd_allowance rd_allowance_for(const struct rd_expectation *e, const struct rd_distance *d)
{
    double growth = e->is_gradient && is_fine(e) ? limits.gradient_growth : limits.growth;
    double floor = e->floor;
    if (e->is_sum && is_fine(e))
        floor = fmax(floor, ceiling_of(e) / 2);
    else if (e->is_gradient)
        floor = fmax(floor, rd_precisions[e->precision].tolerance);
    double grown = fmin(margin_of(d) * fmax(growth * e->reference, e->rounding), RD_TWIN_ERROR);
    struct rd_allowance allowance = {.allowed = fmax(floor, grown)};
    allowance.orderly = margin_of(d) * fmax(limits.orderly_growth * e->level, e->rounding / 2);
    if (e->has_drifted)
        allowance.orderly = fmax(allowance.orderly, e->floor);
    allowance.orderly = fmin(allowance.orderly, allowance.allowed);
    return allowance;
}

/* That error is itself a random sample, so the margin is wider for a tensor with few elements. */
double rd_allowed_by_noise(double noise, uint64_t elements)
{
    return noise * (1.5 + 10 / sqrt((double)elements));
}

bool rd_noise_may_clear(double error)
{
    return error <= rd_allowed_by_noise(limits.noisy_level, UINT64_MAX);
}

bool rd_noise_can_judge(double noise, double allowed, double error)
{
    return noise < RD_TWIN_ERROR && (error > allowed || rd_noise_may_clear(error));
}

static bool is_orderly(const struct rd_expectation *e, const struct rd_distance *d, const struct rd_form *form)
{
    if (d->after_factor < d->row_error / 2.5 &&
        fabs(d->factor - 1) >
            fmax(limits.orderly_growth * e->level, (e->is_sum ? 1 : limits.orderly_growth) * e->reference))
        return true;
    /* All the gradients of a row or a head come from a few numbers, such as those of a softmax, and share their errors.
     */
    if (!form || e->is_gradient)
        return false;
    /* Rows share a few large values, so a quantised weight can give them nearly the same error. */
    bool has_offset = form->offset_share > (d->row_error <= e->rounding ? 0.99 : limits.offset_share);
    /* A token with one huge value may be nearly exact by chance, so the others must stand far above the level too. */
    bool spares_token = form->least_token_error < d->row_error / RD_SPARED && e->level < 4 * d->row_error / RD_SPARED;
    return has_offset || spares_token || form->has_ruined_part || form->after_row_factors < d->row_error / 4 ||
           form->curve_share > 0.5 || form->spared_column_share > 0.5;
}

/* An error stands out and is the same in every row, but so are the rows. A wrong bias would look just like that. */
static bool may_hide_offset(const struct rd_expectation *e, double error, struct rd_allowance allowance,
                            const struct rd_form *form)
{
    return form && !e->is_gradient && form->plain_offset_share > limits.offset_share &&
           error > fmax(allowance.orderly, fmax(limits.outlier * e->rounding, limits.orderly_growth * e->reference));
}

bool rd_needs_form(const struct rd_expectation *e, const struct rd_distance *d, double error)
{
    struct rd_allowance allowance = rd_allowance_for(e, d);
    return error > (e->is_gradient ? allowance.allowed : allowance.orderly) ||
           (e->has_other_zeros && error > e->rounding / 2);
}

enum rd_weight rd_weigh(const struct rd_expectation *e, const struct rd_distance *d, double error,
                        const struct rd_form *form)
{
    if (d->nonfinite)
        return RD_JUMP;
    struct rd_allowance allowance = rd_allowance_for(e, d);
    if (form && form->has_zeroed_part)
        return error > allowance.allowed ? RD_JUMP : RD_ORDERLY;
    /* Rounding flips a few gates of a ReLU or a max, and each flip spoils an element of the gradient. */
    bool is_by_flips = form && e->is_gradient && !e->is_sum && error * sqrt(form->after_flips) <= allowance.allowed &&
                       form->after_flips < 0.5;
    if (error > allowance.orderly && d->elements >= limits.fewest && !is_by_flips && is_orderly(e, d, form))
        return error > allowance.allowed ? RD_JUMP : RD_ORDERLY;
    if (e->level > limits.noisy_level)
        return RD_TOO_NOISY;
    if (is_by_flips)
        return RD_EXPLAINED;
    if (error <= allowance.allowed && may_hide_offset(e, error, allowance, form))
        return RD_TOO_NOISY;
    if (error <= allowance.allowed)
        return error <= fmax(ceiling_of(e), e->floor) ? RD_EXPLAINED : RD_TOO_NOISY;
    if (!is_fine(e) && error < limits.doubt * allowance.allowed)
        return RD_TOO_NOISY;
    /* The gradient in which gates flipped may have no record. */
    return e->is_gradient && !is_fine(e) && error < fmax(RD_TWIN_ERROR, limits.growth * e->reference) ? RD_TOO_NOISY
                                                                                                      : RD_JUMP;
}
