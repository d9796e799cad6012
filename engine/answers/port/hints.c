/* What the values of the first wrong pair say about its cause. */
#include "answers/port/port.h"

/* The last tokens of one step's rollouts may be judged together with the first of the next step's. */
static bool has_same_weights(const struct rd_port_diff *d, const struct rd_aligned_token *token,
                             const struct rd_aligned_token *other)
{
    int engine = d->common.alignment.engine;
    if (engine < 0 || !other)
        return true;
    const struct rd_port_pass *passes = d->found->runs[!engine].passes;
    return passes[token->pass[!engine]].step == passes[other->pass[!engine]].step;
}

/* The squared norm of an ordinary row. Many models have huge values at the first token, so the mean is geometric. */
static double usual_a2(const struct rd_measure *measure)
{
    double logarithms = 0, count = 0;
    for (const struct rd_row *row = measure->rows; row < measure->rows + measure->result.rows; row++) {
        logarithms += row->a2 > 0 ? log(row->a2) : 0;
        count += row->a2 > 0;
    }
    return count ? exp(logarithms / count) : 0;
}

/* Then the sums of the columns are those of a few rows, and show forms that the other rows lack. */
static bool is_mostly_in_huge_rows(const struct rd_measure *measure)
{
    double huge_a2 = RD_SPARED * usual_a2(measure), error2 = 0;
    for (const struct rd_row *row = measure->rows; row < measure->rows + measure->result.rows; row++)
        error2 += row->a2 > huge_a2 ? row->error2 : 0;
    return error2 > measure->gap.error2 / 2;
}

static void find_positions(const struct rd_port_diff *d, const struct rd_port_pair *pair, struct rd_port_hints *hints)
{
    const struct rd_measure *measure = &d->common.measure;
    double error = pair->now.row_error;
    double limit = fmin(fmax(3 * d->found->finding.level, error / RD_SPARED), error / 3);
    double most_error2 = error * error * usual_a2(measure); /* A huge row may be as far off as the others. */
    uint32_t first_wrong = RD_NONE, last_wrong = 0, last = 0;
    for (uint64_t row = 0; row < measure->result.rows; row++) {
        const struct rd_aligned_token *token = d->common.row_tokens[row];
        if (!token || rd_pair_has_rows(pair))
            return;
        if (!has_same_weights(d, token, pair->worst_token))
            continue;
        last = rd_max(last, token->position);
        if (measure->rows[row].error > limit || measure->rows[row].error2 > most_error2) {
            first_wrong = rd_min(first_wrong, token->position);
            last_wrong = rd_max(last_wrong, token->position);
        }
    }
    /* One token may have little error by chance. */
    bool spares_first = first_wrong > 1 || hints->form.least_token_error < error / RD_SPARED;
    if (first_wrong != RD_NONE && first_wrong > 0 && spares_first)
        hints->first_wrong_position = first_wrong;
    else if (first_wrong == 0 && last_wrong < last)
        hints->good_from_position = last_wrong + 1;
}

static uint32_t count_cached(const struct rd_alignment *alignment, const struct rd_aligned_token *token)
{
    uint32_t count = 0;
    for (int side = 0; side < 2 && token; side++) {
        const struct rd_sequence *sequence = rd_aligned_sequence(alignment, token, side);
        for (uint32_t i = sequence->first_row; i < sequence->end_row; i++)
            if (alignment->streams[side].sequences.rows[i].index == RD_ROWS_CACHED)
                count = rd_max(count, alignment->streams[side].sequences.rows[i].position + 1);
    }
    return count;
}

static bool has_same_shape(const struct rd_port *port, const struct rd_port_pair *pair)
{
    const struct rd_kept *a = rd_pair_tensor(port, pair, 0)->record, *b = rd_pair_tensor(port, pair, 1)->record;
    return a->ndim == b->ndim && !memcmp(rd_kept_shape(port->runs[0].batch, a), rd_kept_shape(port->runs[1].batch, b),
                                         a->ndim * sizeof(int64_t));
}

/* A pair that is only noise, as a cancelled bias's is, has no factor. */
static double common_factor(const struct rd_port_diff *d)
{
    const struct rd_port *port = &d->stages[d->stages[RD_STAGE_SUMS].pairs.count ? RD_STAGE_SUMS : RD_STAGE_GRADIENTS];
    struct rd_common_factor common = {};
    for (size_t i = 0; i < port->pairs.count; i++) {
        const struct rd_port_pair *pair = &port->pairs.items[i];
        if (pair->now.rows && !pair->is_dropped && !(pair->now.rows == 1 && pair->apart > RD_TWIN_ERROR / 2))
            rd_common_factor_add(&common, pair->now.factor, pair->now.after_factor);
    }
    return rd_common_factor_of(&common);
}

int rd_port_find_hints(struct rd_port_diff *d)
{
    struct rd_port *port = d->found;
    const struct rd_port_finding *finding = &port->finding;
    struct rd_port_pair *pair = &port->pairs.items[finding->first];
    struct rd_port_hints *hints = &d->hints;
    hints->common_factor = rd_port_is_backward(port) ? common_factor(d) : NAN;
    hints->cached_tokens = count_cached(&d->common.alignment, pair->worst_token);
    if (finding->fault != RD_FAULT_JUMP)
        return 0;
    int rc = rd_port_measure_pair(port, pair, port->judged, true);
    if (rc < 0)
        return rc;
    const struct rd_kept *a = rd_pair_tensor(port, pair, 0)->record, *b = rd_pair_tensor(port, pair, 1)->record;
    bool has_stats = a->has_stats && b->has_stats && rd_kept_elements(a) == rd_kept_elements(b);
    hints->form = rd_form_of(&d->common.measure, finding->level);
    if (is_mostly_in_huge_rows(&d->common.measure)) {
        hints->form.column_factor_share = hints->form.offset_share = hints->form.spared_column_share = 0;
        hints->form.has_wrong_columns = false;
    }
    hints->hint = rd_hint_for(&pair->now, &hints->form, finding->level, has_stats ? &a->stats : NULL,
                              has_stats ? &b->stats : NULL);
    if (!pair->now.nonfinite && port->stage == RD_STAGE_FORWARD)
        find_positions(d, pair, hints);
    const struct rd_port_pair *good = finding->last_good == SIZE_MAX ? NULL : &port->pairs.items[finding->last_good];
    hints->follows_transpose =
        good && good->layout & RD_LAYOUT_TRANSPOSED && has_same_shape(port, good) && rd_port_has_tokens(port);
    return 0;
}
