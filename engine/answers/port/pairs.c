/* Making and measuring pairs. */
#include <stdlib.h>

#include "answers/port/stage.h"
#include "answers/values/rows.h"

/* A gradient is often wrong by a factor or a sign, and is the twin all the same. */
static void find_scaled_layout(const struct rd_port *port, const uint32_t tensors[2], struct rd_layout_choice choice,
                               struct rd_operands *operands, struct rd_layout_match *layout)
{
    double sizes[2];
    for (int side = 0; side < 2; side++) {
        const struct rd_stats *stats = &port->runs[side].tensors[tensors[side]].record->stats;
        sizes[side] = stats->l2 / sqrt((double)stats->finite);
    }
    struct rd_layout_match scaled;
    for (int sign = 1; sign >= -1 && layout->score >= RD_ALIKE / 2 && sizes[0] > 0 && sizes[1] > 0; sign -= 2) {
        operands->scale = (float)(sign * sizes[1] / sizes[0]);
        rd_layout_find(&scaled, operands, choice);
        if (scaled.score < fmin(layout->score, RD_ALIKE))
            *layout = scaled;
    }
}

/* Set the grids. If a tensor has only some of its pass's tokens, leave the others out of the segment. */
static int narrow_segment(struct rd_port *port, const uint32_t tensors[2], struct rd_operands *operands)
{
    const struct rd_segment *whole = operands->segment;
    const struct rd_alignment *alignment = &port->common->alignment;
    struct rd_narrowed *narrowed = &port->common->narrowed;
    bool is_narrowed = false;
    for (int side = 0; side < 2; side++) {
        const struct rd_port_run *run = &port->runs[side];
        struct rd_grid grid = operands->grids[side] = run->passes[whole->pass[side]].grid;
        if (whole->count)
            rd_cell_in(alignment, run, side, tensors[side], whole->tokens, &operands->grids[side]);
        is_narrowed |= run->tensors[tensors[side]].follows_samples || grid.length != operands->grids[side].length;
    }
    if (!is_narrowed || !whole->count)
        return 0;
    if (!rd_grow(&narrowed->tokens, &narrowed->capacity, whole->count, sizeof(*narrowed->tokens)))
        return rd_fail_memory(port->err);
    narrowed->segment = (struct rd_segment){.pass = {whole->pass[0], whole->pass[1]}, .tokens = narrowed->tokens};
    for (const struct rd_aligned_token *token = whole->tokens; token < whole->tokens + whole->count; token++) {
        struct rd_aligned_token *copy = &narrowed->tokens[narrowed->segment.count];
        *copy = (struct rd_aligned_token){.number = (uint32_t)(token - alignment->tokens)};
        for (int side = 0; side < 2; side++)
            copy->cell[side] =
                rd_cell_in(alignment, &port->runs[side], side, tensors[side], token, &operands->grids[side]);
        narrowed->segment.count += copy->cell[0] != RD_NONE && copy->cell[1] != RD_NONE;
    }
    operands->segment = &narrowed->segment;
    return 0;
}

static uint64_t function_of(const struct rd_port *port, int side, uint32_t tensor)
{
    const struct rd_port_run *run = &port->runs[side];
    return rd_kept_facts(run->batch, run->tensors[tensor].record)->function_hash;
}

/* The shapes are tried first, so that no payload is read in vain. */
static int find_layout(struct rd_port *port, const struct rd_segment *segment, const uint32_t tensors[2],
                       struct rd_layout_choice choice, struct rd_operands *operands, struct rd_layout_match *layout)
{
    static const struct rd_segment all = {.is_whole = {true, true}, .is_plain = true};
    *operands = (struct rd_operands){.segment = rd_port_has_tokens(port) ? segment : &all, .scale = 1};
    *layout = (struct rd_layout_match){.score = INFINITY};
    bool is_cached = true;
    for (int side = 0; side < 2; side++) {
        const struct rd_port_run *run = &port->runs[side];
        const struct rd_port_tensor *tensor = &run->tensors[tensors[side]], *original = &run->tensors[tensor->original];
        if (!rd_port_is_readable(original) || !rd_axes_of(&operands->axes[side], run->batch, tensor->record))
            return 0;
        is_cached &= original->values != NULL;
    }
    if (narrow_segment(port, tensors, operands) < 0)
        return -ENOMEM;
    if (!is_cached) {
        rd_layout_find(layout, operands, choice);
        if (isinf(layout->score))
            return 0;
        layout->score = INFINITY;
    }
    if (function_of(port, 0, tensors[0]) != function_of(port, 1, tensors[1]))
        return 0;
    for (int side = 0; side < 2; side++) {
        int rc = rd_port_values(&port->runs[side], tensors[side], &operands->values[side], port->err);
        if (!operands->values[side])
            return rc;
    }
    rd_layout_find(layout, operands, choice);
    if (rd_port_is_backward(port) && !isinf(layout->score))
        find_scaled_layout(port, tensors, choice, operands, layout);
    return 0;
}

int rd_port_try(struct rd_port *port, uint32_t a, uint32_t b, struct rd_layout_choice choice,
                struct rd_layout_match *layout)
{
    struct rd_operands operands;
    return find_layout(port, port->searched, (const uint32_t[]){a, b}, choice, &operands, layout);
}

static int add_rows(struct rd_port_common *common, const struct rd_layout_match *layout, const float *const values[2])
{
    uint64_t first = common->measure.result.rows;
    if (!rd_grow((void *)&common->row_tokens, &common->row_capacity, first + layout->rows, sizeof(void *)))
        return -ENOMEM;
    int side = layout->views[0].tokens ? 0 : 1;
    const struct rd_aligned_token *tokens = layout->views[side].tokens;
    for (uint32_t row = 0; row < layout->rows; row++) {
        const struct rd_aligned_token *token = tokens ? &tokens[rd_layout_row(layout, side, row)] : NULL;
        bool is_copy = token && tokens == common->narrowed.tokens;
        common->row_tokens[first + row] = is_copy ? &common->alignment.tokens[token->number] : token;
    }
    /* If tokens are on a later axis of both tensors, they may really be channels. */
    for (side = 0; side < 2; side++)
        common->measure.plan.rows_are_tokens |= layout->views[side].tokens && !layout->views[side].is_transposed;
    return rd_measure_layout(&common->measure, layout, values);
}

static int measure_segment(struct rd_port *port, struct rd_port_pair *pair, const struct rd_segment *segment)
{
    uint32_t tensors[2];
    for (int side = 0; side < 2; side++) {
        tensors[side] = rd_port_same_in(&port->runs[side], pair->tensors[side], segment->pass[side]);
        if (tensors[side] == RD_NONE)
            return 0;
    }
    struct rd_operands operands;
    struct rd_layout_match layout;
    int rc =
        find_layout(port, segment, tensors, (struct rd_layout_choice){.columns = &pair->columns}, &operands, &layout);
    if (rc < 0 || isinf(layout.score))
        return rc;
    pair->layout = (port->common->measure.result.rows ? pair->layout : 0) | rd_layout_bits(&layout);
    return add_rows(port->common, &layout, operands.values) < 0 ? rd_fail_memory(port->err) : 0;
}

int rd_port_measure_pair(struct rd_port *port, struct rd_port_pair *pair, struct rd_segment_span span, bool finds_form)
{
    struct rd_measure *measure = &port->common->measure;
    struct rd_measure_plan plan = {
        .row_length = pair->columns.count,
        .channels = finds_form ? pair->columns.count : 0,
        .run = 1,
        .is_of_weights = !rd_port_has_tokens(port),
        .masks_match = true,
        .finds_form = finds_form,
    };
    if (rd_measure_begin(measure, plan) < 0)
        return rd_fail_memory(port->err);
    for (size_t i = 0; i < span.count; i++) {
        int rc = measure_segment(port, pair, &span.first[i]);
        if (rc < 0)
            return rc;
    }
    rd_measure_end(measure);
    const struct rd_distance *now = &measure->result;
    pair->now = *now;
    pair->error = now->nonfinite ? INFINITY : now->row_error;
    pair->apart = now->differs_in_mask ? INFINITY : now->row_error;
    if (rd_port_is_backward(port) && now->factor != 0)
        pair->apart = fmin(pair->apart, now->after_factor / fabs(now->factor));
    pair->worst_token = now->rows ? port->common->row_tokens[now->worst_row] : NULL;
    return 0;
}

int rd_port_make_pair(struct rd_port *port, uint32_t a, uint32_t b, const struct rd_columns *columns,
                      struct rd_port_pair *pair)
{
    struct rd_segment_span searched = {.first = port->searched, .count = 1};
    *pair = (struct rd_port_pair){.tensors = {a, b}, .usual_twin = RD_NONE};
    int rc = 0;
    if (columns) {
        pair->columns = *columns;
        rc = rd_port_measure_pair(port, pair, searched, false);
    }
    if (rc < 0 || pair->now.rows)
        return rc;
    struct rd_layout_match layout;
    rc = rd_port_try(port, a, b, (struct rd_layout_choice){}, &layout);
    if (rc < 0 || isinf(layout.score))
        return rc;
    pair->columns = layout.columns;
    return rd_port_measure_pair(port, pair, searched, false);
}

int rd_port_add_pair(struct rd_port *port, const struct rd_port_pair *pair)
{
    struct rd_pair_list *pairs = &port->pairs;
    if (!rd_grow(&pairs->items, &pairs->capacity, pairs->count + 1, sizeof(*pairs->items)))
        return rd_fail_memory(port->err);
    pairs->items[pairs->count++] = *pair;
    return 0;
}

static int by_tensors(const void *left, const void *right)
{
    const struct rd_port_pair *x = left, *y = right;
    for (int side = 0; side < 2; side++)
        if (x->tensors[side] != y->tensors[side])
            return x->tensors[side] < y->tensors[side] ? -1 : 1;
    for (int side = 0; side < 2; side++)
        if (x->columns.maps[side].offset != y->columns.maps[side].offset)
            return x->columns.maps[side].offset < y->columns.maps[side].offset ? -1 : 1;
    return 0;
}

void rd_port_tidy_pairs(struct rd_port *port)
{
    struct rd_pair_list *pairs = &port->pairs;
    if (pairs->count)
        qsort(pairs->items, pairs->count, sizeof(*pairs->items), by_tensors);
    size_t kept = 0;
    for (const struct rd_port_pair *pair = pairs->items; pair < pairs->items + pairs->count; pair++)
        if (!pair->is_dropped && !(kept && by_tensors(pair, &pairs->items[kept - 1]) == 0))
            pairs->items[kept++] = *pair;
    pairs->count = kept;
}

bool *rd_port_list_paired(const struct rd_port *port, int side)
{
    bool *is_paired = calloc(rd_searched_pass(port, side)->end + 1, sizeof(bool));
    for (size_t i = 0; is_paired && i < port->pairs.count; i++)
        is_paired[rd_pair_tensor(port, &port->pairs.items[i], side)->original] |= !port->pairs.items[i].is_dropped;
    return is_paired;
}
