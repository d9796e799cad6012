/* Making and measuring pairs. */
#include <stdlib.h>

#include "analysis/port.h"

bool rd_port_is_candidate(const struct rd_port_run *run, uint32_t number)
{
    const struct rd_port_tensor *tensor = &run->tensors[number];
    return tensor->original == number && rd_port_is_readable(tensor) && rd_port_is_distinctive(tensor);
}

/* The shapes are tried first, so that no payload is read in vain. */
static int find_layout(struct rd_port *port, const struct rd_segment *segment, const uint32_t tensors[2],
                       struct rd_layout_choice choice, struct rd_operands *operands, struct rd_port_layout *layout)
{
    *operands = (struct rd_operands){.segment = segment};
    layout->score = INFINITY;
    bool is_cached = true;
    for (int side = 0; side < 2; side++) {
        const struct rd_port_run *run = &port->runs[side];
        const struct rd_port_tensor *original = &run->tensors[run->tensors[tensors[side]].original];
        if (!rd_port_is_readable(original) || !rd_axes_of(&operands->axes[side], run, tensors[side]))
            return 0;
        operands->passes[side] = &run->passes[segment->pass[side]];
        is_cached &= original->values != NULL;
    }
    if (!is_cached) {
        rd_layout_find(layout, operands, choice);
        if (isinf(layout->score))
            return 0;
        layout->score = INFINITY;
    }
    for (int side = 0; side < 2; side++) {
        int rc = rd_port_values(&port->runs[side], tensors[side], &operands->values[side], port->err);
        if (!operands->values[side])
            return rc;
    }
    rd_layout_find(layout, operands, choice);
    return 0;
}

int rd_port_try(struct rd_port *port, uint32_t a, uint32_t b, struct rd_layout_choice choice,
                struct rd_port_layout *layout)
{
    struct rd_operands operands;
    return find_layout(port, port->searched, (const uint32_t[]){a, b}, choice, &operands, layout);
}

static int measure_segment(struct rd_port *port, const struct rd_port_pair *pair, const struct rd_segment *segment)
{
    uint32_t tensors[2];
    for (int side = 0; side < 2; side++) {
        tensors[side] = rd_port_same_in(&port->runs[side], pair->tensors[side], segment->pass[side]);
        if (tensors[side] == RD_NONE)
            return 0;
    }
    struct rd_operands operands;
    struct rd_port_layout layout;
    int rc =
        find_layout(port, segment, tensors, (struct rd_layout_choice){.columns = &pair->columns}, &operands, &layout);
    if (rc < 0 || isinf(layout.score))
        return rc;
    return rd_port_measure_add(&port->measure, &layout, operands.values) < 0 ? rd_fail_memory(port->err) : 0;
}

int rd_port_measure_pair(struct rd_port *port, struct rd_port_pair *pair, struct rd_segment_span span, bool finds_form)
{
    if (rd_port_measure_begin(&port->measure, pair->columns.count, finds_form) < 0)
        return rd_fail_memory(port->err);
    for (size_t i = 0; i < span.count; i++) {
        int rc = measure_segment(port, pair, &span.first[i]);
        if (rc < 0)
            return rc;
    }
    rd_port_measure_end(&port->measure);
    pair->now = port->measure.result;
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
    struct rd_port_layout layout;
    rc = rd_port_try(port, a, b, (struct rd_layout_choice){0}, &layout);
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
    return 0;
}

void rd_port_tidy_pairs(struct rd_port *port)
{
    struct rd_pair_list *pairs = &port->pairs;
    size_t kept = 0;
    for (size_t i = 0; i < pairs->count; i++)
        if (!pairs->items[i].is_dropped)
            pairs->items[kept++] = pairs->items[i];
    pairs->count = kept;
    if (kept)
        qsort(pairs->items, kept, sizeof(*pairs->items), by_tensors);
}
