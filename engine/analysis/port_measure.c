#include "analysis/port_measure.h"

#include <stdlib.h>
#include <string.h>

#define BIN_SHIFT 21 /* A bin has the values of one sign and a quarter of an octave. */
#define BIN_COUNT (1u << (32 - BIN_SHIFT))
#define FEWEST_IN_BIN 8
#define NARROW_ROW 16

struct rd_error_sums {
    double count, error, error2, a, a2, error_a;
};

int rd_port_measure_begin(struct rd_port_measure *m, uint32_t width, bool finds_form)
{
    free(m->columns);
    free(m->bins);
    m->result = (struct rd_port_error){.least_token_error = NAN};
    m->width = width;
    m->finds_form = finds_form;
    m->used_bits[0] = m->used_bits[1] = 0;
    m->has_leading_tokens = false;
    m->columns = finds_form ? calloc(width, sizeof(*m->columns)) : NULL;
    m->bins = finds_form ? calloc(BIN_COUNT, sizeof(*m->bins)) : NULL;
    return finds_form && (!m->columns || !m->bins) ? -ENOMEM : 0;
}

static void add_to(struct rd_error_sums *sums, double a, double error)
{
    sums->count++;
    sums->error += error;
    sums->error2 += error * error;
    sums->a += a;
    sums->a2 += a * a;
    sums->error_a += error * a;
}

/* The start of a row whose columns lie side by side, or NULL. */
static const float *straight_row(const struct rd_port_layout *layout, int side, const float *values, uint32_t row)
{
    const struct rd_column_map *map = &layout->columns.maps[side];
    const struct rd_axes *axes = &layout->views[side].axes;
    bool is_straight =
        axes->count == 1 && axes->strides[0] == 1 && map->repeats <= 1 && !map->is_interleaved && !map->pitch;
    return is_straight ? values + rd_layout_offset(layout, side, row, 0) : NULL;
}

static struct rd_row_sums sum_row(struct rd_port_measure *m, const struct rd_port_layout *layout,
                                  const float *const values[2], uint32_t row)
{
    const float *x = straight_row(layout, 0, values[0], row), *y = straight_row(layout, 1, values[1], row);
    struct rd_row_sums sums = {0};
    for (uint32_t column = 0; column < m->width; column++) {
        float a = x ? x[column] : values[0][rd_layout_offset(layout, 0, row, column)];
        float b = y ? y[column] : values[1][rd_layout_offset(layout, 1, row, column)];
        double error = (double)b - a;
        if (!isfinite(error) || a < RD_PORT_MASKED) {
            if (rd_are_void(a, b))
                continue;
            m->result.nonfinite += isfinite(error) ? 0 : 1;
            m->result.differs_in_mask |= a == -INFINITY || b == -INFINITY;
            error = isfinite(error) ? error : 0;
            a = isfinite(a) ? a : 0;
        }
        sums.a += a;
        sums.a2 += (double)a * a;
        sums.error2 += error * error;
        sums.error_a += error * a;
        if (m->finds_form) {
            uint32_t bits[2];
            memcpy(bits, (const float[]){a, b}, sizeof(bits));
            m->used_bits[0] |= bits[0];
            m->used_bits[1] |= bits[1];
            add_to(&m->bins[bits[0] >> BIN_SHIFT], a, error);
            add_to(&m->columns[column], a, error);
        }
    }
    return sums;
}

int rd_port_measure_add(struct rd_port_measure *m, const struct rd_port_layout *layout, const float *const values[2])
{
    struct rd_port_error *result = &m->result;
    if (!rd_grow(&m->rows, &m->row_capacity, (size_t)result->rows + layout->rows, sizeof(*m->rows)))
        return -ENOMEM;
    int side = layout->views[0].tokens ? 0 : 1;
    for (uint32_t row = 0; row < layout->rows; row++) {
        struct rd_row_sums *sums = &m->rows[result->rows++];
        *sums = sum_row(m, layout, values, row);
        if (layout->views[side].tokens)
            sums->token = &layout->views[side].tokens[rd_layout_row(layout, side, row)];
    }
    result->elements += (uint64_t)layout->rows * m->width;
    result->is_transposed |= layout->views[0].is_transposed != layout->views[1].is_transposed;
    for (side = 0; side < 2; side++)
        m->has_leading_tokens |= layout->views[side].tokens && !layout->views[side].is_transposed;
    result->is_subset |= layout->is_subset;
    return 0;
}

/* A row near zero would make any error large. So its norm counts as at least a share of the typical one's.
 * Rows that are not tokens, such as those of a channel that is never active, need not matter equally. */
static double least_a2(const struct rd_port_measure *m)
{
    double logs = 0, norms = 0, count = 0;
    for (const struct rd_row_sums *row = m->rows; row < m->rows + m->result.rows; row++) {
        logs += row->a2 > 0 ? log(row->a2) : 0;
        norms += sqrt(row->a2);
        count += row->a2 > 0;
    }
    if (count == 0)
        return 1e-30;
    return m->has_leading_tokens && m->width >= NARROW_ROW ? 0.01 * exp(logs / count) : norms * norms / (count * count);
}

void rd_port_measure_end(struct rd_port_measure *m)
{
    struct rd_port_error *result = &m->result;
    if (!result->rows)
        return;
    double floor2 = least_a2(m), share = 1.0 / result->rows, worst = -1;
    double along = 0, weight = 0, b2 = 0, logs = 0;
    for (struct rd_row_sums *row = m->rows; row < m->rows + result->rows; row++) {
        double a2 = fmax(row->a2, floor2);
        row->error = sqrt(row->error2 / a2);
        result->error += share * row->error;
        bool is_constant = row->a * row->a >= 0.999 * m->width * row->a2; /* Its rounding is a factor, or is exact. */
        double by_factor2 = is_constant ? 0 : row->error_a * row->error_a / a2;
        result->after_row_factors += share * sqrt(fmax(0, row->error2 - by_factor2) / a2);
        result->largest_row_error = fmax(result->largest_row_error, row->error);
        logs += share * log(row->error + 1e-12);
        along += row->error_a / a2;
        weight += row->a2 / a2;
        b2 += (row->a2 + 2 * row->error_a + row->error2) / a2;
        if (row->token && m->width >= NARROW_ROW && !is_constant)
            result->least_token_error = fmin(result->least_token_error, row->error);
        if (row->token && row->error > worst) {
            worst = row->error;
            result->worst_token = row->token;
        }
    }
    double excess = weight > 0 ? along / weight : 0;
    for (const struct rd_row_sums *row = m->rows; row < m->rows + result->rows; row++) {
        double left2 = row->error2 - 2 * excess * row->error_a + excess * excess * row->a2;
        result->after_factor += share * sqrt(fmax(0, left2) / fmax(row->a2, floor2));
    }
    result->usual_error = exp(logs);
    result->factor = 1 + excess;
    result->size_ratio = weight > 0 ? sqrt(fmax(0, b2) / weight) : INFINITY;
    result->cosine = result->size_ratio > 0 ? result->factor / result->size_ratio : 0;
    if (m->width < NARROW_ROW)
        result->after_row_factors = result->after_factor;
    result->distance = result->differs_in_mask ? INFINITY : result->error;
    if (result->nonfinite)
        result->error = INFINITY;
}

/* The part of the squared error that the mean explains, with no bias for a small count. */
static double explained_by_mean(const struct rd_error_sums *sums)
{
    return sums->count > 1 ? (sums->error * sums->error - sums->error2) / (sums->count - 1) : 0;
}

/* The columns outside the range must be far better than the tensor is as a whole. */
static void find_wrong_columns(const struct rd_port_measure *m, struct rd_error_form *form)
{
    double limit2 = m->result.error * m->result.error / 4;
    uint32_t first = RD_NONE, last = 0;
    for (uint32_t column = 0; column < m->width; column++) {
        if (m->columns[column].error2 > limit2 * m->columns[column].a2) {
            first = rd_min(first, column);
            last = column;
        }
    }
    if (first != RD_NONE && last - first < m->width / 2) {
        form->first_column = first;
        form->last_column = last;
        form->has_wrong_columns = true;
    }
}

/* If A's own rows are all alike, so are their rounding errors. Then that shows nothing. */
static double offset_share(const struct rd_port_measure *m)
{
    double offset2 = 0, error2 = 0, mean2 = 0, a2 = 0;
    for (const struct rd_error_sums *column = m->columns; column < m->columns + m->width; column++) {
        offset2 += explained_by_mean(column);
        error2 += column->error2;
        mean2 += column->count > 1 ? (column->a * column->a - column->a2) / (column->count - 1) : column->a2;
        a2 += column->a2;
    }
    if (m->result.rows < 3 || error2 == 0 || mean2 >= 0.999 * a2)
        return 0;
    return 1 - (1 - offset2 / error2) / (1 - fmax(mean2, 0) / a2);
}

/* Each bin weighs by its count, so that a few huge values cannot decide. */
static double curve_share(const struct rd_port_measure *m)
{
    double explained = 0, counted = 0;
    for (const struct rd_error_sums *bin = m->bins; bin < m->bins + BIN_COUNT; bin++) {
        if (bin->count < FEWEST_IN_BIN || bin->error2 == 0)
            continue;
        double mean2 = bin->a * bin->a / bin->count;
        bool is_one_value = bin->a2 - mean2 <= 1e-4 * mean2; /* It always rounds the same way. */
        explained += is_one_value ? 0 : bin->count * explained_by_mean(bin) / bin->error2;
        counted += bin->count;
    }
    return counted > (double)m->result.elements / 4 ? explained / counted : 0;
}

static uint32_t shown_dtype(const struct rd_port_measure *m)
{
    if (!(m->used_bits[0] & 0xffff) || !(m->used_bits[1] & 0xffff))
        return RD_BF16;
    return m->used_bits[0] & 0x1fff && m->used_bits[1] & 0x1fff ? RD_F32 : RD_F16;
}

struct rd_error_form rd_port_measure_form(const struct rd_port_measure *m)
{
    double scaled2 = 0, error2 = 0, used = 0, spared = 0;
    double spared_error2 = m->result.error * m->result.error / (RD_SPARED * RD_SPARED);
    for (const struct rd_error_sums *column = m->columns; column < m->columns + m->width; column++) {
        scaled2 += column->a2 > 0 ? column->error_a * column->error_a / column->a2 : 0;
        error2 += column->error2;
        used += column->a2 > 0;
        spared += column->error2 < spared_error2 * column->a2;
    }
    struct rd_error_form form = {
        .offset_share = offset_share(m),
        .column_factor_share = error2 > 0 ? scaled2 / error2 : 0,
        .curve_share = curve_share(m),
        .shown_dtype = shown_dtype(m),
        .spared_column_share = used > 0 ? spared / used : 0,
    };
    find_wrong_columns(m, &form);
    return form;
}

void rd_port_measure_free(struct rd_port_measure *m)
{
    free(m->rows);
    free(m->columns);
    free(m->bins);
}
