#include "answers/port/patterns.h"

#include <stdlib.h>

#define SURE_ERROR 0.25 /* Beyond this, the nearest tensor may be a neighbour of the twin. */
#define SURE_VOTES 3    /* A pair within that error has so many, and any other has one. */
#define REFUTING_ERROR 0.3

struct rd_family_patterns *rd_port_patterns_new(const struct rd_port *port)
{
    return calloc(port->runs[0].family_count + 1, sizeof(struct rd_family_patterns));
}

void rd_port_patterns_free(const struct rd_port *port, struct rd_family_patterns *families)
{
    for (size_t i = 0; families && i < port->runs[0].family_count; i++)
        free(families[i].items);
    free(families);
}

static bool follows(const struct rd_port *port, const struct rd_port_pair *pair, const struct rd_port_pattern *pattern)
{
    const struct rd_port_tensor *a = rd_pair_tensor(port, pair, 0), *b = rd_pair_tensor(port, pair, 1);
    return pattern->family_of_b == b->family && pattern->layer_shift == b->layer - a->layer &&
           pattern->part == pair->columns.maps[0].offset;
}

int rd_port_patterns_vote(struct rd_port *port, struct rd_family_patterns *families, const struct rd_port_pair *pair)
{
    const struct rd_port_tensor *a = rd_pair_tensor(port, pair, 0), *b = rd_pair_tensor(port, pair, 1);
    if (a->family == RD_NONE || b->family == RD_NONE)
        return 0;
    struct rd_family_patterns *family = &families[a->family];
    if (!family->items)
        family->items = calloc(RD_MOST_PATTERNS, sizeof(*family->items));
    if (!family->items)
        return rd_fail_memory(port->err);
    uint32_t i = 0;
    while (i < family->count && !follows(port, pair, &family->items[i]))
        i++;
    if (i == RD_MOST_PATTERNS || pair->apart > RD_TWIN_ERROR)
        return 0;
    if (i == family->count)
        family->items[family->count++] = (struct rd_port_pattern){
            .family_of_b = b->family,
            .layer_shift = b->layer - a->layer,
            .columns = pair->columns,
            .part = pair->columns.maps[0].offset,
        };
    family->items[i].votes += pair->apart < SURE_ERROR ? SURE_VOTES : 1;
    family->items[i].last_error = pair->error;
    return 0;
}

/* Whether it has more votes than all the other patterns for the same part together. */
static bool leads(const struct rd_family_patterns *family, const struct rd_port_pattern *pattern)
{
    uint32_t others = 0;
    for (size_t i = 0; i < family->count; i++) {
        const struct rd_port_pattern *other = &family->items[i];
        others += other != pattern && other->part == pattern->part ? other->votes : 0;
    }
    return pattern->votes > rd_max(others, 1);
}

/* `now.rows` is 0 if B has no such tensor. */
static int make_pair_by(struct rd_port *port, const struct rd_port_pattern *pattern, uint32_t a,
                        struct rd_port_pair *pair)
{
    uint32_t b =
        rd_port_member(&port->runs[1], pattern->family_of_b, port->runs[0].tensors[a].layer + pattern->layer_shift);
    *pair = (struct rd_port_pair){};
    return b == RD_NONE ? 0 : rd_port_make_pair(port, a, b, &pattern->columns, pair);
}

int rd_port_patterns_predict(struct rd_port *port, const struct rd_family_patterns *families, uint32_t a)
{
    if (port->runs[0].tensors[a].family == RD_NONE)
        return 0;
    const struct rd_family_patterns *family = &families[port->runs[0].tensors[a].family];
    size_t before = port->pairs.count;
    for (uint32_t i = 0; i < family->count; i++) {
        const struct rd_port_pattern *pattern = &family->items[i];
        if (!leads(family, pattern))
            continue;
        struct rd_port_pair pair = {};
        int rc = pattern->votes < 2 * SURE_VOTES ? 0 : make_pair_by(port, pattern, a, &pair);
        if (rc == 0 && pair.now.rows && pair.error <= fmin(2 * pattern->last_error + 1e-6, RD_TWIN_ERROR)) {
            rc = rd_port_add_pair(port, &pair);
        } else if (rc == 0) {
            port->pairs.count = before;
            return 0;
        }
        if (rc < 0)
            return rc;
    }
    return port->pairs.count > before;
}

/* One run may leave out a layer, or record only one tensor of each. */
static bool has_nearer_twin(const struct rd_port *port, const struct rd_port_pair *carried)
{
    for (const struct rd_port_pair *pair = port->pairs.items; pair < port->pairs.items + port->pairs.count; pair++)
        if (!pair->is_dropped && pair->tensors[1] == carried->tensors[1] && pair->apart < carried->apart / 4 &&
            pair->columns.maps[1].offset == carried->columns.maps[1].offset)
            return true;
    return false;
}

/* The pairs from `first` up to `end` are those that the tensor has by its values. */
static int carry_to(struct rd_port *port, const struct rd_port_pattern *pattern, uint32_t a, size_t first, size_t end)
{
    struct rd_port_pair *own = NULL;
    for (struct rd_port_pair *pair = port->pairs.items + first; pair < port->pairs.items + end; pair++)
        if (pair->columns.maps[0].offset == pattern->part || !rd_pair_has_part(pair, 0))
            own = pair;
    if (own && (own->basis != RD_BY_VALUES || follows(port, own, pattern)))
        return 0;
    struct rd_port_pair carried;
    int rc = make_pair_by(port, pattern, a, &carried);
    if (rc < 0 || !carried.now.rows)
        return rc;
    if (own && own->error < carried.error / 2) {
        if (carried.error > REFUTING_ERROR)
            own->usual_twin = carried.tensors[1];
        return 0;
    }
    if (own)
        own->is_dropped = true;
    carried.basis = RD_BY_PATTERN;
    return rd_port_add_pair(port, &carried);
}

int rd_port_patterns_carry(struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    struct rd_family_patterns *families = rd_port_patterns_new(port);
    size_t count = port->pairs.count, end = 0;
    int rc = families ? 0 : rd_fail_memory(port->err);
    for (size_t i = 0; i < count && rc == 0; i++)
        rc = rd_port_patterns_vote(port, families, &port->pairs.items[i]);
    for (uint32_t a = pass->first; a < pass->end && rc == 0; a++) {
        const struct rd_port_tensor *tensor = &port->runs[0].tensors[a];
        size_t first = end;
        while (end < count && port->pairs.items[end].tensors[0] == a)
            end++;
        if (tensor->family == RD_NONE || tensor->original != a)
            continue;
        const struct rd_family_patterns *family = &families[tensor->family];
        for (uint32_t i = 0; i < family->count && rc == 0; i++)
            rc = leads(family, &family->items[i]) ? carry_to(port, &family->items[i], a, first, end) : 0;
    }
    for (struct rd_port_pair *pair = port->pairs.items + count; pair < port->pairs.items + port->pairs.count; pair++)
        pair->is_dropped = has_nearer_twin(port, pair);
    rd_port_patterns_free(port, families);
    rd_port_tidy_pairs(port);
    return rc;
}
