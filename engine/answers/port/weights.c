/* Pairing weights, or their gradients, by value. A run may dump them in any order, so their norms say which to try
 * first. Neither a layout nor padding with zeros changes a norm. */
#include <stdlib.h>

#include "answers/port/stage.h"

#define MOST_TRIED 64
#define SURE_SCORE 0.3 /* No weight comes so near to another by chance. */

struct candidate {
    double rank; /* The least is tried first. */
    uint32_t tensor;
};

struct search {
    struct rd_port *port;
    struct candidate *candidates;
    bool *is_paired;
    uint64_t *taken; /* By B's tensor: how many of its elements have a twin. */
    uint32_t last_twin;
    double factor; /* Of the norms of the last twins. */
};

static int by_rank(const void *left, const void *right)
{
    const struct candidate *x = left, *y = right;
    return x->rank != y->rank ? rd_by_value(&x->rank, &y->rank) : (x->tensor > y->tensor) - (x->tensor < y->tensor);
}

static bool is_full(uint64_t taken, uint64_t elements)
{
    return taken >= elements || rd_is_padded((uint32_t)taken, (uint32_t)elements);
}

/* Those of the same size come first, by their norms. Those that may be fused follow, from the last twin outwards. */
static size_t list_candidates(struct search *s, uint32_t a)
{
    const struct rd_port_run *run = &s->port->runs[1];
    const struct rd_port_pass *pass = rd_searched_pass(s->port, 1);
    const struct rd_kept *x = s->port->runs[0].tensors[a].record;
    size_t count = 0;
    for (uint32_t b = pass->first; b < pass->end; b++) {
        const struct rd_kept *y = run->tensors[b].record;
        uint64_t narrow = rd_min(rd_kept_elements(x), rd_kept_elements(y)),
                 wide = rd_max(rd_kept_elements(x), rd_kept_elements(y));
        if (!rd_port_is_candidate(run, b) || is_full(s->taken[b], rd_kept_elements(y)) || wide > 16 * narrow)
            continue;
        double apart = fabs(log(y->stats.l2 / x->stats.l2 / s->factor));
        double rank = is_full(narrow, wide) ? fmin(apart, 9) : 10 + fabs((double)b - s->last_twin);
        s->candidates[count++] = (struct candidate){.rank = rank, .tensor = b};
    }
    qsort(s->candidates, count, sizeof(*s->candidates), by_rank);
    return count;
}

static int take(struct search *s, const struct rd_port_pair *pair, uint64_t *found)
{
    *found += pair->now.elements;
    s->taken[pair->tensors[1]] += pair->now.elements;
    s->last_twin = pair->tensors[1];
    s->factor = pair->now.size_ratio;
    return rd_port_add_pair(s->port, pair);
}

/* The weights of two norms are much alike, as all their values are near 1. So what sets the twin apart is that it is
 * far nearer than the others, or is as near as rounding allows. */
static int search_for(struct search *s, uint32_t a)
{
    const struct rd_kept *record = s->port->runs[0].tensors[a].record;
    uint64_t elements = rd_kept_elements(record), found = 0;
    double spread = sqrt(fmax(0, 1 - record->stats.mean * record->stats.mean * (double)elements /
                                         (record->stats.l2 * record->stats.l2)));
    size_t count = list_candidates(s, a), tried = 0;
    struct rd_port_pair best = {}, pair = {};
    for (size_t i = 0; i < count && tried < MOST_TRIED && !is_full(found, elements); i++) {
        struct rd_layout_match layout;
        int rc = rd_port_try(s->port, a, s->candidates[i].tensor, (struct rd_layout_choice){}, &layout);
        tried += !isinf(layout.score);
        if (rc == 0 && layout.score >= RD_ALIKE)
            continue;
        if (rc == 0)
            rc = rd_port_make_pair(s->port, a, s->candidates[i].tensor, &layout.columns, &pair);
        if (rc < 0)
            return rc;
        if (!pair.now.rows || pair.apart > RD_TWIN_ERROR || pair.now.elements < RD_NARROW_ROW / 4)
            continue;
        if (pair.apart < SURE_SCORE / 3 * spread && take(s, &pair, &found) < 0)
            return -ENOMEM;
        if (!best.now.rows || pair.apart < best.apart)
            best = pair;
    }
    if (found || !best.now.rows)
        return 0;
    best.basis = best.apart < RD_TWIN_ERROR * spread ? RD_BY_VALUES : RD_BY_ORDER;
    return best.basis == RD_BY_VALUES ? take(s, &best, &found) : 0;
}

int rd_port_pair_weights(struct rd_port *port)
{
    const struct rd_port_pass *of_a = rd_searched_pass(port, 0), *of_b = rd_searched_pass(port, 1);
    struct search s = {
        .port = port,
        .candidates = calloc(of_b->end - of_b->first + 1, sizeof(*s.candidates)),
        .is_paired = rd_port_list_paired(port, 0),
        .taken = calloc(of_b->end + 1, sizeof(*s.taken)),
        .last_twin = of_b->first,
        .factor = 1,
    };
    int rc = s.candidates && s.is_paired && s.taken ? 0 : rd_fail_memory(port->err);
    for (size_t i = 0; i < port->pairs.count && rc == 0; i++)
        s.taken[port->pairs.items[i].tensors[1]] += port->pairs.items[i].now.elements;
    for (uint32_t a = of_a->first; a < of_a->end && rc == 0; a++) {
        rc = s.is_paired[a] || !rd_port_is_candidate(&port->runs[0], a) ? 0 : search_for(&s, a);
        if (rc == 0)
            rc = rd_progress_tell(port->common->question.progress, a - of_a->first, of_a->end - of_a->first, port->err);
    }
    free(s.candidates);
    free(s.is_paired);
    free(s.taken);
    rd_port_tidy_pairs(port);
    return rc;
}
