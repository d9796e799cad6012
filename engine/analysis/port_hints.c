/* What the values of the first wrong pair say about its cause. */
#include <string.h>

#include "analysis/port.h"
#include "base/json.h"

/* No permutation changes the extremes, the mean or the norm. */
static bool has_same_statistics(const struct rd_port *port, const struct rd_port_pair *pair)
{
    const struct rd_kept *a = rd_pair_tensor(port, pair, 0)->record, *b = rd_pair_tensor(port, pair, 1)->record;
    if (!a->has_stats || !b->has_stats || !a->stats.finite || rd_kept_elements(a) != rd_kept_elements(b))
        return false;
    const struct rd_stats *x = &a->stats, *y = &b->stats;
    double noise = fmax(2 * port->finding.error_before, 1e-5), typical = x->l2 / sqrt((double)x->finite);
    return pair->now.error > 20 * noise && fabs(x->l2 - y->l2) <= noise * x->l2 &&
           fabs(x->mean - y->mean) <= noise * typical &&
           fabs(x->min.f - y->min.f) + fabs(x->max.f - y->max.f) <= 2 * noise * (x->max.f - x->min.f);
}

static void say_row_factors(const struct rd_port_measure *measure, json_t *hints)
{
    double least = INFINITY, most = -INFINITY;
    for (const struct rd_row_sums *row = measure->rows; row < measure->rows + measure->result.rows; row++) {
        double factor = row->a2 > 0 ? 1 + row->error_a / row->a2 : NAN;
        least = fmin(least, factor);
        most = fmax(most, factor);
    }
    rd_say(hints, "Each of B's rows is A's times a factor of its own, from %.6g to %.6g.%s", least, most,
           measure->result.error < 0.2 ? " A norm with another epsilon does that." : "");
}

static void say_form(const struct rd_port *port, const struct rd_port_pair *pair, json_t *hints)
{
    const struct rd_port_error *now = &pair->now;
    struct rd_error_form form = rd_port_measure_form(&port->measure);
    double noise = 3 * port->finding.error_before * fmax(1, fabs(now->factor));
    bool is_factor =
        now->after_factor < now->error / 10 || (now->after_factor < noise && now->after_factor < now->error / 2);
    if (now->nonfinite)
        rd_say(hints, "%" PRIu64 " elements are NaN or infinite in only one run.", now->nonfinite);
    else if (is_factor && now->elements > 1)
        rd_say(hints, "B's values are A's times a constant factor of %.5g.", now->factor);
    else if (now->after_row_factors < now->error / 4)
        say_row_factors(&port->measure, hints);
    else if (has_same_statistics(port, pair))
        rd_say(hints, "B seems to have the same values in another order, as after a wrong transpose or reshape.");
    else if (form.offset_share > 0.8)
        rd_say(hints, "The error is the same in every row, as from a wrong or missing bias.");
    else if (now->rows > 3 && form.column_factor_share > 0.98 && !form.has_wrong_columns)
        rd_say(hints, "Each of B's columns is A's times a factor of its own, as from a norm with other weights.");
    else if (fabs(now->cosine) < 0.3)
        rd_say(hints, "B's values are unrelated to A's, as from a wrong or transposed weight.");
    else if (form.has_wrong_columns && form.first_column == form.last_column)
        rd_say(hints, "The error lies in the column %u, of %u.", form.first_column, pair->columns.count);
    else if (form.has_wrong_columns)
        rd_say(hints, "The error lies in the columns %u to %u, of %u.", form.first_column, form.last_column,
               pair->columns.count);
    else if (form.spared_column_share > 0.5)
        rd_say(hints, "Most of its columns are right.");
    else if (form.curve_share > 0.5)
        rd_say(
            hints,
            "The error depends on the value itself, as from another activation function, a clamp or a norm's epsilon.");
}

static void say_positions(const struct rd_port *port, json_t *hints)
{
    const struct rd_port_measure *measure = &port->measure;
    double limit =
        fmin(fmax(3 * port->finding.error_before, measure->result.error / RD_SPARED), measure->result.error / 3);
    uint32_t first_wrong = RD_NONE, last_wrong = 0, last = 0;
    for (const struct rd_row_sums *row = measure->rows; row < measure->rows + measure->result.rows; row++) {
        if (!row->token || measure->result.is_subset)
            return;
        last = rd_max(last, row->token->position);
        if (row->error > limit) {
            first_wrong = rd_min(first_wrong, row->token->position);
            last_wrong = rd_max(last_wrong, row->token->position);
        }
    }
    /* Huge values make any error small at the first token of many models. */
    bool spares_first = first_wrong > 1 || measure->result.least_token_error < measure->result.error / RD_SPARED;
    if (first_wrong != RD_NONE && first_wrong > 0 && spares_first)
        rd_say(hints,
               "Only later positions are wrong, from %u on. Suspect what depends on the position or on earlier tokens: "
               "RoPE, the attention's scale or mask, or the cache.",
               first_wrong);
    else if (first_wrong == 0 && last_wrong < last)
        rd_say(hints, "Only the positions up to %u are wrong. Suspect a mask, or the positions of padded sequences.",
               last_wrong);
}

static bool has_same_shape(const struct rd_port *port, const struct rd_port_pair *pair)
{
    const struct rd_kept *a = rd_pair_tensor(port, pair, 0)->record, *b = rd_pair_tensor(port, pair, 1)->record;
    return a->ndim == b->ndim && !memcmp(rd_kept_shape(port->runs[0].batch, a), rd_kept_shape(port->runs[1].batch, b),
                                         a->ndim * sizeof(int64_t));
}

static void say_misplaced(const struct rd_port *port, const struct rd_port_pair *pair, json_t *hints)
{
    if (port->finding.fault == RD_FAULT_TWIN) {
        rd_say(hints, "By the other layers, its twin would be %s. Two weights or tensors may be swapped.",
               rd_port_label(port, 1, pair->usual_twin).text);
        return;
    }
    const struct rd_port_pair *precedent = &port->pairs.items[port->finding.precedent];
    rd_say(hints, "Its layout in B is \"%s\", but that of %s is \"%s\".", rd_port_layout_text(pair).text,
           rd_port_label(port, 0, precedent->tensors[0]).text, rd_port_layout_text(precedent).text);
}

int rd_port_say_hints(struct rd_port *port, json_t *hints)
{
    const struct rd_port_finding *finding = &port->finding;
    struct rd_port_pair *pair = &port->pairs.items[finding->first];
    if (finding->fault == RD_FAULT_TOKEN)
        return 0;
    if (finding->fault != RD_FAULT_JUMP) {
        say_misplaced(port, pair, hints);
        return 0;
    }
    int rc = rd_port_measure_pair(port, pair, port->judged, true);
    if (rc < 0)
        return rc;
    say_form(port, pair, hints);
    if (!pair->now.nonfinite)
        say_positions(port, hints);
    const struct rd_port_pair *good = finding->last_good == SIZE_MAX ? NULL : &port->pairs.items[finding->last_good];
    if (good && good->now.is_transposed && has_same_shape(port, good))
        rd_say(hints, "The last good tensor has the same shape in both runs, but agrees only when it is transposed.");
    return 0;
}
