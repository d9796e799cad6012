#include "answers/values/form.h"

#include <stdlib.h>

#define FEWEST_IN_BIN 8
#define RUINED_ERROR 0.9
#define LEAST_RUIN 0.16   /* A tensor with a ruined part has at least this relative L2 error, */
#define LEAST_ZEROED 0.03 /* and one with a zeroed part this. */
#define FEWEST_ZEROED 8   /* Fewer lines in a row may be zeroed by chance, unless they are tokens. */
#define FLIPS_PER_ERROR 4 /* An error in a ReLU's input flips about that share of its gates. This leaves a margin. */

/* The part of the squared error that the mean explains, with no bias for a small count. */
static double explained_by_mean(const struct rd_sums *sums)
{
    return sums->count > 1 ? (sums->error * sums->error - sums->error2) / (sums->count - 1) : 0;
}

/* If A's own rows are all alike, so are their rounding errors. Then an offset shows nothing. */
static void add_offset(const struct rd_measure *m, struct rd_form *form)
{
    double offset2 = 0, mean2 = 0;
    for (const struct rd_sums *column = m->columns; column < m->columns + m->plan.channels; column++) {
        offset2 += explained_by_mean(column);
        mean2 += column->count > 1 ? (column->a * column->a - column->a2) / (column->count - 1) : column->a2;
    }
    if (m->columns->count < 3 || !m->plan.channels || m->gap.error2 == 0)
        return;
    form->plain_offset_share = offset2 / m->gap.error2;
    if (mean2 < 0.999 * m->gap.a2)
        form->offset_share = 1 - (1 - form->plain_offset_share) / (1 - fmax(mean2, 0) / m->gap.a2);
}

/* Each bin weighs by its count, so that a few huge values cannot decide. */
static double curve_share(const struct rd_measure *m)
{
    double explained = 0, counted = 0;
    for (const struct rd_sums *bin = m->bins; bin < m->bins + RD_BIN_COUNT; bin++) {
        if (bin->count < FEWEST_IN_BIN || bin->error2 == 0)
            continue;
        double mean2 = bin->a * bin->a / bin->count;
        bool is_one_value = bin->a2 - mean2 <= 1e-4 * mean2; /* It always rounds the same way. */
        explained += is_one_value ? 0 : bin->count * explained_by_mean(bin) / bin->error2;
        counted += bin->count;
    }
    return counted > (double)m->result.elements / 4 ? explained / counted : 0;
}

/* Rows or columns. */
struct ruin {
    double live, ruined;
    double ruined_a2, ruined_error2;
    /* Of the lines that are all zeros in one run only. A streak has only lines of the same run, and dead ones between.
     */
    double zeroed[2], zeroed_a2;
    int64_t streak; /* It is negative for A's. */
    uint64_t longest_streak;
};

static void add_line(struct ruin *ruin, double a2, double error2, double error_a)
{
    bool is_zero_in_b = a2 > 0 && a2 + 2 * error_a + error2 <= 1e-12 * a2;
    if (is_zero_in_b)
        ruin->streak = rd_max(ruin->streak, 0) + 1;
    else if (a2 > 0)
        ruin->streak = 0;
    else if (error2 > 0)
        ruin->streak = rd_min(ruin->streak, 0) - 1;
    ruin->longest_streak = rd_max(ruin->longest_streak, (uint64_t)llabs(ruin->streak));
    ruin->zeroed[0] += a2 == 0 && error2 > 0;
    ruin->zeroed[1] += is_zero_in_b;
    ruin->zeroed_a2 += a2 == 0 || is_zero_in_b ? error2 : 0;
    ruin->live += a2 > 0;
    if (a2 > 0 && error2 > RUINED_ERROR * RUINED_ERROR * a2) {
        ruin->ruined++;
        ruin->ruined_a2 += a2;
        ruin->ruined_error2 += error2;
    }
}

/* Flipped gates ruin a few lines too, but those have little of the tensor in them. */
static bool is_ruined_in_part(const struct rd_measure *m, struct ruin ruin)
{
    double rest2 = (m->gap.error2 - ruin.ruined_error2) / (m->gap.a2 - ruin.ruined_a2);
    return ruin.ruined >= ruin.live / 20 && ruin.ruined_a2 >= LEAST_RUIN * LEAST_RUIN * m->gap.a2 && rest2 < 1.0 / 9;
}

/* Flipped gates zero lines here and there, in both runs. What underflows has nothing of the tensor in it. */
static bool is_zeroed_in_part(const struct rd_measure *m, struct ruin ruin, uint64_t fewest)
{
    double more = fmax(ruin.zeroed[0], ruin.zeroed[1]), fewer = fmin(ruin.zeroed[0], ruin.zeroed[1]);
    return more >= fmax(ruin.live / 20, 4 * fewer) && ruin.longest_streak >= fewest &&
           ruin.zeroed_a2 >= LEAST_ZEROED * LEAST_ZEROED * m->gap.a2;
}

static void add_rows(const struct rd_measure *m, struct rd_form *form)
{
    bool are_wide = m->plan.row_length >= RD_NARROW_ROW;
    struct ruin ruin = {};
    for (const struct rd_row *row = m->rows; row < m->rows + m->result.rows; row++) {
        double a2 = fmax(row->a2, m->least_a2), factor = row->a2 > 0 ? 1 + row->error_a / row->a2 : NAN;
        /* The rounding of a constant row is a factor, or is exact. */
        bool is_constant = row->a * row->a >= 0.999 * (double)m->plan.row_length * row->a2;
        double by_factor2 = is_constant ? 0 : row->error_a * row->error_a / a2;
        form->after_row_factors += sqrt(fmax(0, row->error2 - by_factor2) / a2) / (double)m->result.rows;
        form->least_row_factor = fmin(form->least_row_factor, factor);
        form->most_row_factor = fmax(form->most_row_factor, factor);
        if (m->plan.rows_are_tokens && are_wide && !is_constant)
            form->least_token_error = fmin(form->least_token_error, row->error);
        add_line(&ruin, row->a2, row->error2, row->error_a);
    }
    if (!are_wide)
        form->after_row_factors = m->result.after_factor;
    form->has_ruined_part |= are_wide && is_ruined_in_part(m, ruin);
    form->has_zeroed_part |= are_wide && is_zeroed_in_part(m, ruin, m->plan.is_of_weights ? FEWEST_ZEROED : 1);
}

static void add_columns(const struct rd_measure *m, struct rd_form *form)
{
    double error2 = m->result.row_error * m->result.row_error, scaled2 = 0, spared = 0;
    struct ruin ruin = {};
    form->first_column = UINT64_MAX;
    for (uint64_t i = 0; i < m->plan.channels; i++) {
        const struct rd_sums *column = &m->columns[i];
        scaled2 += column->a2 > 0 ? column->error_a * column->error_a / column->a2 : 0;
        spared += column->error2 < error2 / (RD_SPARED * RD_SPARED) * column->a2;
        add_line(&ruin, column->a2, column->error2, column->error_a);
        if (column->error2 > error2 / 4 * column->a2) { /* Those outside the range must be far better than the whole. */
            form->first_column = rd_min(form->first_column, i);
            form->last_column = i;
        }
    }
    form->columns = m->plan.channels;
    form->has_wrong_columns =
        form->first_column != UINT64_MAX && form->last_column - form->first_column < form->columns / 2;
    form->column_factor_share = m->gap.error2 > 0 ? scaled2 / m->gap.error2 : 0;
    form->spared_column_share = ruin.live > 0 ? spared / ruin.live : 0;
    form->has_ruined_part |= m->columns->count >= 4 && form->columns && is_ruined_in_part(m, ruin);
    form->has_zeroed_part |= form->columns && is_zeroed_in_part(m, ruin, FEWEST_ZEROED);
}

struct rd_form rd_form_of(const struct rd_measure *m, double level)
{
    struct rd_form form = {
        .least_row_factor = NAN,
        .most_row_factor = NAN,
        .least_token_error = NAN,
        .curve_share = curve_share(m),
        .after_flips = 1,
    };
    add_offset(m, &form);
    add_rows(m, &form);
    add_columns(m, &form);
    double elements = (double)m->result.elements;
    if (m->gap.error2 > 0 && (double)m->flips <= fmin(FLIPS_PER_ERROR * level * elements + 4, elements / 20))
        form.after_flips = fmax(0, 1 - m->flip_error2 / m->gap.error2);
    return form;
}

bool rd_are_shuffled(const struct rd_distance *d, double level, const struct rd_stats *a, const struct rd_stats *b)
{
    if (!a || !b || !a->finite)
        return false;
    double noise = fmax(2 * level, 1e-5), typical = a->l2 / sqrt((double)a->finite);
    return d->row_error > 20 * noise && fabs(a->l2 - b->l2) <= noise * a->l2 &&
           fabs(a->mean - b->mean) <= noise * typical &&
           fabs(a->min.f - b->min.f) + fabs(a->max.f - b->max.f) <= 2 * noise * (a->max.f - a->min.f);
}

enum rd_hint rd_hint_for(const struct rd_distance *d, const struct rd_form *form, double level,
                         const struct rd_stats *a, const struct rd_stats *b)
{
    double noise = 3 * level * fmax(1, fabs(d->factor));
    if (d->nonfinite)
        return RD_HINT_NONFINITE;
    if (d->after_factor < fmax(d->row_error / 10, fmin(noise, d->row_error / 2)))
        return d->elements > 1 ? RD_HINT_FACTOR : RD_HINT_NONE;
    if (form->has_zeroed_part && !form->has_wrong_columns)
        return RD_HINT_ZEROED;
    if (form->after_row_factors < d->row_error / 4)
        return RD_HINT_ROW_FACTORS;
    if (rd_are_shuffled(d, level, a, b))
        return RD_HINT_SHUFFLED;
    if (form->offset_share > 0.8)
        return RD_HINT_OFFSET;
    if (d->rows > 3 && form->column_factor_share > 0.98 && !form->has_wrong_columns)
        return RD_HINT_COLUMN_FACTORS;
    if (fabs(d->row_cosine) < 0.3)
        return RD_HINT_UNRELATED;
    if (form->has_wrong_columns)
        return RD_HINT_COLUMNS;
    if (form->spared_column_share > 0.5)
        return RD_HINT_MOST_COLUMNS_RIGHT;
    return form->curve_share > 0.5 ? RD_HINT_CURVE : RD_HINT_NONE;
}

void rd_common_factor_add(struct rd_common_factor *common, double factor, double noise)
{
    if (common->count++ == 0)
        *common = (struct rd_common_factor){.count = 1, .factor = factor, .noise = noise};
    double margin = 2 * fmax(noise, common->noise) + 1e-4 * fabs(factor);
    common->is_refuted |= !(noise <= fabs(factor) / 2 && fabs(factor - common->factor) <= margin);
}

double rd_common_factor_of(const struct rd_common_factor *common)
{
    bool is_other_than_1 = fabs(common->factor - 1) > 4 * common->noise + 1e-6;
    return common->count > 1 && !common->is_refuted && is_other_than_1 ? common->factor : NAN;
}
