/* Pairing by order and shape, where the values are too far apart and no pattern is known. */
#include <stdlib.h>

#include "answers/port/stage.h"

#define MOST_TRIED 24
#define BROKEN_ERROR 0.1 /* A tensor that is wholly wrong leaves at least this in those that follow. */

/* Carrying the order of one layer on to the next */

struct twins {
    size_t *pairs_of_a; /* By tensor: 1 + the number of its pair. */
    bool *is_taken;     /* By B's tensor. */
};

/* The pair of the same tensor in the layer before, or NULL. */
static const struct rd_port_pair *pair_before(const struct rd_port *port, const struct twins *twins, uint32_t a)
{
    const struct rd_port_tensor *tensor = &port->runs[0].tensors[a];
    uint32_t before =
        tensor->family == RD_NONE ? RD_NONE : rd_port_member(&port->runs[0], tensor->family, tensor->layer - 1);
    return before != RD_NONE && twins->pairs_of_a[before] ? &port->pairs.items[twins->pairs_of_a[before] - 1] : NULL;
}

/* `anchor` is the last tensor before this one that has a twin. */
static int carry_order_to(struct rd_port *port, struct twins *twins, uint32_t a, uint32_t anchor)
{
    const struct rd_port_pair *model = pair_before(port, twins, a), *anchors_model = pair_before(port, twins, anchor);
    /* An adapter's tensor may be the like of the one just before it, which is in no earlier layer. */
    if (!model || !anchors_model ||
        (int64_t)model->tensors[0] - anchors_model->tensors[0] > 2 * (int64_t)(a - anchor) + 2)
        return 0;
    uint32_t b =
        port->pairs.items[twins->pairs_of_a[anchor] - 1].tensors[1] + model->tensors[1] - anchors_model->tensors[1];
    const struct rd_port_pass *pass = rd_searched_pass(port, 1);
    if (b < pass->first || b >= pass->end || (twins->is_taken[b] && !rd_pair_has_part(model, 1)) ||
        !rd_port_is_float(&port->runs[1].tensors[b]))
        return 0;
    struct rd_port_pair pair = {
        .tensors = {a, b}, .columns = model->columns, .basis = RD_BY_ORDER, .usual_twin = RD_NONE};
    int rc = rd_port_measure_pair(port, &pair, (struct rd_segment_span){.first = port->searched, .count = 1}, false);
    if (rc < 0 || !pair.now.rows)
        return rc;
    twins->pairs_of_a[a] = port->pairs.count + 1;
    twins->is_taken[b] = true;
    return rd_port_add_pair(port, &pair);
}

int rd_port_carry_order(struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    struct twins twins = {
        .pairs_of_a = calloc(pass->end, sizeof(*twins.pairs_of_a)),
        .is_taken = calloc(rd_searched_pass(port, 1)->end, sizeof(*twins.is_taken)),
    };
    int rc = twins.pairs_of_a && twins.is_taken ? 0 : rd_fail_memory(port->err);
    for (size_t i = 0; i < port->pairs.count && rc == 0; i++) {
        twins.pairs_of_a[port->pairs.items[i].tensors[0]] = i + 1;
        twins.is_taken[port->pairs.items[i].tensors[1]] = true;
    }
    for (uint32_t a = pass->first, anchor = RD_NONE; a < pass->end && rc == 0; a++) {
        if (!twins.pairs_of_a[a] && anchor != RD_NONE && port->runs[0].tensors[a].original == a)
            rc = carry_order_to(port, &twins, a, anchor);
        anchor = twins.pairs_of_a[a] ? a : anchor;
    }
    free(twins.pairs_of_a);
    free(twins.is_taken);
    rd_port_tidy_pairs(port);
    return rc;
}

/* The last outputs, and the gap before a finding */

uint32_t rd_port_last_in(const struct rd_port *port, int side, uint32_t number, uint64_t fewest_elements)
{
    const struct rd_port_pass *pass = &port->runs[side].passes[number];
    for (uint32_t i = pass->end; i-- > pass->first;) {
        const struct rd_port_tensor *tensor = &port->runs[side].tensors[i];
        bool is_for_each_token = port->common->alignment.engine >= 0 &&
                                 (tensor->is_score || rd_port_has_one_value_each(&port->runs[side], i));
        if (tensor->original == i && rd_port_is_float(tensor) && !is_for_each_token &&
            rd_kept_elements(tensor->record) >= fewest_elements)
            return i;
    }
    return RD_NONE;
}

static bool is_paired(const struct rd_port *port, int side, uint32_t tensor)
{
    for (size_t i = 0; i < port->pairs.count; i++) {
        const struct rd_port_pair *pair = &port->pairs.items[i];
        if (!pair->is_dropped && rd_pair_tensor(port, pair, side)->original == tensor)
            return true;
    }
    return false;
}

static bool is_free(const struct rd_port *port, int side, uint32_t number)
{
    const struct rd_port_tensor *tensor = &port->runs[side].tensors[number];
    return tensor->original == number && rd_port_is_float(tensor) && rd_port_is_readable(tensor) &&
           !is_paired(port, side, number);
}

/* Direction speaks first. Among unrelated values, a like size does. */
static double likeness(const struct rd_port_pair *pair)
{
    double size_gap = fabs(log(pair->now.size_ratio));
    return fabs(pair->now.row_cosine) - 0.1 * (isfinite(size_gap) ? fmin(size_gap, 3) : 3);
}

/* Try two tensors, and keep them in `best` if they are likelier twins. No slice is guessed at. */
static int consider(struct rd_port *port, const uint32_t tensors[2], struct rd_port_pair *best)
{
    struct rd_layout_match layout;
    struct rd_port_pair pair;
    int rc = rd_port_try(port, tensors[0], tensors[1], (struct rd_layout_choice){.is_simple = true}, &layout);
    if (rc < 0 || isinf(layout.score))
        return rc;
    rc = rd_port_make_pair(port, tensors[0], tensors[1], &layout.columns, &pair);
    pair.basis = RD_BY_ORDER;
    if (rc == 0 && pair.now.rows && (!best->now.rows || likeness(&pair) > likeness(best) + 0.02))
        *best = pair;
    return rc;
}

/* Try one run's last output against the last tensors of the other. */
static int try_last(struct rd_port *port, int side, const uint32_t last[2], struct rd_port_pair *best)
{
    const struct rd_port_run *other = &port->runs[!side];
    uint32_t first = rd_searched_pass(port, !side)->first;
    int rc = 0;
    for (uint32_t i = last[!side] + 1, tried = 0; i-- > first && tried < MOST_TRIED && rc == 0; tried++) {
        uint32_t tensors[2];
        tensors[side] = last[side];
        tensors[!side] = i;
        if (is_free(port, !side, i))
            rc = consider(port, tensors, best);
        else if (other->tensors[i].original == i && rd_port_is_float(&other->tensors[i]))
            break;
    }
    return rc;
}

static int pair_last(struct rd_port *port, uint64_t fewest_elements)
{
    uint32_t last[] = {rd_port_last_tensor(port, 0, fewest_elements), rd_port_last_tensor(port, 1, fewest_elements)};
    if (last[0] == RD_NONE || last[1] == RD_NONE)
        return 0;
    int free_count = is_free(port, 0, last[0]) + is_free(port, 1, last[1]);
    struct rd_port_pair best = {};
    int rc = free_count ? consider(port, last, &best) : 0;
    for (int side = 0; side < 2 && rc == 0 && free_count == 2 && fewest_elements > 1; side++) {
        struct rd_port_pair other = {};
        rc = try_last(port, side, last, &other);
        if (other.now.rows && (!best.now.rows || other.error < fmin(best.error / 2, BROKEN_ERROR)))
            best = other;
    }
    /* If one has a twin already, the other may be a cast of that twin. */
    bool is_wanted = best.now.rows && (free_count == 2 || best.error < RD_TWIN_ERROR / 2);
    if (best.error < BROKEN_ERROR)
        best.basis = RD_BY_VALUES;
    return rc < 0 || !is_wanted ? rc : rd_port_add_pair(port, &best);
}

int rd_port_pair_ends(struct rd_port *port)
{
    int engine = port->common->alignment.engine;
    uint32_t last = engine < 0 ? RD_NONE : rd_port_last_tensor(port, engine, 2);
    /* An engine's model ends before its logits, and it may have stored any one layer. */
    if (last != RD_NONE && port->common->alignment.streams[engine].sequences.has_samples &&
        !port->runs[engine].tensors[last].follows_samples)
        return 0;
    int rc = pair_last(port, 2);
    if (rc == 0 && engine < 0) /* Both may end with a loss. */
        rc = pair_last(port, 1);
    rd_port_tidy_pairs(port);
    return rc;
}

/* Whether the layer before had this tensor too, and it had no twin there while all was well. */
static bool never_has_twin(const struct rd_port *port, uint32_t a, uint32_t start_of_gap)
{
    const struct rd_port_run *run = &port->runs[0];
    const struct rd_port_tensor *tensor = &run->tensors[a];
    uint32_t before = tensor->family == RD_NONE ? RD_NONE : rd_port_member(run, tensor->family, tensor->layer - 1);
    return before < start_of_gap && !is_paired(port, 0, before);
}

static int find_partner(struct rd_port *port, uint32_t a, uint32_t first, uint32_t end, struct rd_port_pair *best)
{
    int rc = 0;
    *best = (struct rd_port_pair){};
    for (uint32_t b = first, tried = 0; b < end && tried < MOST_TRIED && rc == 0; b++) {
        if (!rd_port_is_candidate(&port->runs[1], b) || is_paired(port, 1, b))
            continue;
        tried++;
        rc = consider(port, (const uint32_t[]){a, b}, best);
    }
    return rc;
}

/* Put it before the finding, and blame it. */
static int insert_first(struct rd_port *port, struct rd_port_pair *pair)
{
    struct rd_port_finding *finding = &port->finding;
    pair->allowed = finding->allowed;
    int rc = rd_port_add_pair(port, pair);
    if (rc < 0)
        return rc;
    for (size_t i = port->pairs.count - 1; i > finding->first; i--)
        port->pairs.items[i] = port->pairs.items[i - 1];
    port->pairs.items[finding->first] = *pair;
    finding->jump++;
    return 0;
}

/* Unrelated values can be twins only if their sizes and shapes are alike, and both runs record in like detail. */
static bool is_plausible(const struct rd_port *port, const struct rd_port_pair *pair)
{
    bool has_like_size = fabs(log(pair->now.size_ratio)) < log(3);
    if (pair->now.nonfinite || (has_like_size && fabs(pair->now.row_cosine) > 0.5))
        return true;
    uint32_t counts[2] = {};
    for (int side = 0; side < 2; side++)
        for (uint32_t i = rd_searched_pass(port, side)->first; i < rd_searched_pass(port, side)->end; i++)
            counts[side] += rd_port_is_candidate(&port->runs[side], i);
    return counts[0] < 3 * counts[1] && has_like_size &&
           rd_port_width(&port->runs[0], pair->tensors[0]) == rd_port_width(&port->runs[1], pair->tensors[1]);
}

int rd_port_fill_gap(struct rd_port *port)
{
    const struct rd_port_finding *finding = &port->finding;
    const struct rd_port_pair wrong = port->pairs.items[finding->first];
    uint32_t first[] = {rd_searched_pass(port, 0)->first, rd_searched_pass(port, 1)->first};
    for (int side = 0; side < 2 && finding->last_good != SIZE_MAX; side++)
        first[side] = port->pairs.items[finding->last_good].tensors[side] + 1;
    for (uint32_t a = first[0], tried = 0; a < wrong.tensors[0] && tried < MOST_TRIED; a++) {
        if (!rd_port_is_candidate(&port->runs[0], a) || !port->runs[0].tensors[a].is_asked || is_paired(port, 0, a) ||
            never_has_twin(port, a, first[0]))
            continue;
        tried++;
        struct rd_port_pair pair;
        int rc = find_partner(port, a, first[1], wrong.tensors[1], &pair);
        if (rc == 0 && pair.now.rows)
            rc = rd_port_measure_pair(port, &pair, port->judged, false);
        if (rc < 0)
            return rc;
        bool is_scaled = fabs(pair.now.row_cosine) > 0.99 && pair.now.after_factor < pair.error / 10;
        bool may_be_cause = wrong.error >= BROKEN_ERROR && (!pair.now.nonfinite || wrong.now.nonfinite);
        if (pair.now.rows && pair.error > finding->allowed &&
            (is_scaled || (may_be_cause && is_plausible(port, &pair))))
            return insert_first(port, &pair);
    }
    return 0;
}
