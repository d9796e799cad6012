#include "answers/values/measure.h"

#include <stdlib.h>
#include <string.h>

#define LEAST_MASK2 (6e4 * 6e4) /* Values whose squares sum to less have no mask among them. */

int rd_measure_begin(struct rd_measure *m, struct rd_measure_plan plan)
{
    plan.scale = plan.scale ? plan.scale : 1;
    if (m->result.rows)
        memset(m->rows, 0, m->result.rows * sizeof(*m->rows));
    m->plan = plan;
    m->result = (struct rd_distance){};
    m->gap = (struct rd_gap){};
    m->flips = 0;
    m->flip_error2 = 0;
    free(m->columns);
    free(m->bins);
    m->columns = plan.finds_form ? calloc(plan.channels + 1, sizeof(*m->columns)) : NULL;
    m->bins = plan.finds_form ? calloc(RD_BIN_COUNT, sizeof(*m->bins)) : NULL;
    if (!rd_grow(&m->channel_sums, &m->channel_capacity, 2 * plan.channels + 1, sizeof(double)))
        return -ENOMEM;
    memset(m->channel_sums, 0, 2 * plan.channels * sizeof(double));
    return plan.finds_form && (!m->columns || !m->bins) ? -ENOMEM : 0;
}

static void note_position(struct rd_measure *m, uint64_t position, double a, double b)
{
    m->result.position = position;
    m->result.a = a / m->plan.scale;
    m->result.b = b / m->plan.scale;
}

/* Take out of the sums each pair that is masked or not finite, and count those that are not alike. */
static void remove_void(struct rd_measure *m, double *a, double *b, size_t count, uint64_t position)
{
    for (size_t i = 0; i < count; i++) {
        bool is_finite = isfinite(a[i]) && isfinite(b[i]);
        bool is_void = rd_are_void(a[i], b[i]) && (m->plan.masks_match || a[i] == b[i] || isnan(a[i]));
        if (is_finite && !is_void)
            continue;
        if (!is_void) {
            if (m->result.nonfinite++ == 0)
                note_position(m, position + i, a[i], b[i]);
            m->result.differs_in_mask |= a[i] == -INFINITY || b[i] == -INFINITY;
        }
        a[i] = b[i] = 0;
    }
}

static void add_to(struct rd_sums *sums, double a, double error)
{
    sums->count++;
    sums->a += a;
    sums->a2 += a * a;
    sums->error += error;
    sums->error2 += error * error;
    sums->error_a += error * a;
}

static void add_form(struct rd_measure *m, struct rd_row *row, const double *a, const double *b, size_t count,
                     uint64_t position)
{
    const struct rd_measure_plan *plan = &m->plan;
    uint64_t column = plan->channels ? position / plan->run % plan->channels : 0;
    for (size_t i = 0; i < count; i++) {
        double error = b[i] - a[i];
        float narrow = (float)a[i];
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof(bits));
        row->a += a[i];
        add_to(&m->bins[bits >> RD_BIN_SHIFT], a[i], error);
        add_to(&m->columns[column], a[i], error);
        if (plan->channels && plan->run == 1)
            column = column + 1 == plan->channels ? 0 : column + 1;
        if ((a[i] == 0) != (b[i] == 0)) {
            m->flips++;
            m->flip_error2 += error * error;
        }
    }
}

/* These lie in one row, and in one channel unless each channel has one element in a row. */
static void add_piece(struct rd_measure *m, double *a, double *b, size_t count, uint64_t position)
{
    const struct rd_kernels *kernels = rd_kernels();
    const struct rd_measure_plan *plan = &m->plan;
    struct rd_gap gap = kernels->gap(a, b, count);
    if (!(gap.a2 + gap.b2 < LEAST_MASK2)) {
        remove_void(m, a, b, count, position);
        gap = kernels->gap(a, b, count);
    }
    for (size_t i = 0; i < count && gap.largest > m->gap.largest; i++) {
        if (fabs(a[i] - b[i]) != gap.largest)
            continue;
        m->gap.largest = gap.largest;
        if (!m->result.nonfinite)
            note_position(m, position + i, a[i], b[i]);
    }
    m->gap.error2 += gap.error2;
    m->gap.a2 += gap.a2;
    m->gap.b2 += gap.b2;
    struct rd_row *row = &m->rows[position / plan->row_length];
    row->a2 += gap.a2;
    row->error2 += gap.error2;
    row->error_a += (gap.b2 - gap.a2 - gap.error2) / 2;
    if (plan->channels && plan->run == 1) {
        kernels->spread(a, b, count, position % plan->channels, plan->channels, m->channel_sums,
                        m->channel_sums + plan->channels);
    } else if (plan->channels) {
        uint64_t channel = position / plan->run % plan->channels;
        m->channel_sums[channel] += gap.error2;
        m->channel_sums[plan->channels + channel] += gap.a2;
    }
    if (plan->finds_form)
        add_form(m, row, a, b, count, position);
}

int rd_measure_add(struct rd_measure *m, size_t count, uint64_t position)
{
    const struct rd_measure_plan *plan = &m->plan;
    uint64_t rows = (position + count + plan->row_length - 1) / plan->row_length;
    if (rows > m->row_capacity && !rd_grow(&m->rows, &m->row_capacity, rows, sizeof(*m->rows)))
        return -ENOMEM;
    m->result.rows = rd_max(m->result.rows, rows);
    m->result.elements += count;
    for (size_t i = 0; plan->scale != 1 && i < count; i++) {
        m->values[0][i] *= plan->scale;
        m->values[1][i] *= plan->scale;
    }
    for (size_t done = 0, take; done < count; done += take) {
        take = rd_min(count - done, plan->row_length - (position + done) % plan->row_length);
        if (plan->channels && plan->run > 1)
            take = rd_min(take, plan->run - (position + done) % plan->run);
        add_piece(m, m->values[0] + done, m->values[1] + done, take, position + done);
    }
    return 0;
}

/* A row near zero would make any error large. So its norm counts as at least a share of the typical one's.
 * Rows that are not tokens, such as those of a channel that is never active, need not matter equally. */
static double least_a2(const struct rd_measure *m)
{
    bool weighs_all = m->plan.rows_are_tokens && m->plan.row_length >= RD_NARROW_ROW;
    double sum = 0, count = 0;
    for (const struct rd_row *row = m->rows; row < m->rows + m->result.rows; row++) {
        if (row->a2 > 0)
            sum += weighs_all ? log(row->a2) : sqrt(row->a2);
        count += row->a2 > 0;
    }
    if (count == 0)
        return 1e-30;
    return weighs_all ? 0.01 * exp(sum / count) : sum * sum / (count * count);
}

static void weigh_rows(struct rd_measure *m)
{
    struct rd_distance *result = &m->result;
    double share = 1.0 / (double)result->rows, along = 0, weight = 0, b2 = 0, logs = 0;
    m->least_a2 = least_a2(m);
    for (struct rd_row *row = m->rows; row < m->rows + result->rows; row++) {
        double a2 = fmax(row->a2, m->least_a2);
        row->error = sqrt(row->error2 / a2);
        result->row_error += share * row->error;
        logs += share * log(row->error + 1e-12);
        along += row->error_a / a2;
        weight += row->a2 / a2;
        b2 += (row->a2 + 2 * row->error_a + row->error2) / a2;
        if (row->error > result->largest_row_error) {
            result->largest_row_error = row->error;
            result->worst_row = (uint64_t)(row - m->rows);
        }
    }
    double excess = weight > 0 ? along / weight : 0;
    for (const struct rd_row *row = m->rows; row < m->rows + result->rows; row++) {
        double left2 = row->error2 - 2 * excess * row->error_a + excess * excess * row->a2;
        result->after_factor += share * sqrt(fmax(0, left2) / fmax(row->a2, m->least_a2));
    }
    result->usual_row_error = exp(logs);
    result->factor = 1 + excess;
    result->size_ratio = weight > 0 ? sqrt(fmax(0, b2) / weight) : INFINITY;
    result->row_cosine = result->size_ratio > 0 ? result->factor / result->size_ratio : 0;
}

void rd_measure_end(struct rd_measure *m)
{
    struct rd_distance *result = &m->result;
    const struct rd_gap *gap = &m->gap;
    double relative = sqrt(gap->error2 / gap->a2);
    double cosine = (gap->a2 + gap->b2 - gap->error2) / 2 / sqrt(gap->a2) / sqrt(gap->b2);
    if (gap->largest > 0)
        result->relative_l2 = isnan(relative) ? INFINITY : relative;
    result->cosine = isfinite(cosine) ? fmax(-1, fmin(cosine, 1)) : NAN;
    result->max_abs = gap->largest / m->plan.scale;
    if (result->rows)
        weigh_rows(m);
}

struct rd_channels rd_measure_channels(struct rd_measure *m, double from)
{
    uint64_t count = m->plan.channels, live = 0;
    double *error2 = m->channel_sums, *a2 = m->channel_sums + count, average = m->gap.a2 / (double)count;
    struct rd_channels found = {};
    for (uint64_t i = 0; i < count; i++) {
        if (error2[i] > found.worst_error * rd_max(a2[i], average)) {
            found.worst = i;
            found.worst_error = error2[i] / rd_max(a2[i], average);
        }
    }
    found.worst_error = sqrt(found.worst_error);
    if (found.worst_error < from)
        return found;
    /* Channels that are zero on both sides, as unused embeddings' are, say nothing of the noise. */
    for (uint64_t i = 0; i < count; i++)
        if (error2[i] > 0 || a2[i] > 0)
            error2[live++] = error2[i] / a2[i];
    qsort(error2, live, sizeof(double), rd_by_value);
    found.are_known = live >= 8;
    found.median_error = sqrt(error2[live / 2]);
    m->plan.channels = 0;
    return found;
}

void rd_measure_free(struct rd_measure *m)
{
    free(m->rows);
    free(m->channel_sums);
    free(m->columns);
    free(m->bins);
}
