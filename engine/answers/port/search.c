/* Pairing by values. Each of A's tensors is tried against those of B near the last twin, so that the time is in
 * proportion to the depth. */
#include <stdlib.h>

#include "answers/port/patterns.h"

#define NEAR 24          /* So many of B's tensors are tried on each side, if the runs have equally many. */
#define FAR 4096         /* Within so many, those with the same size and norm are tried too, */
#define MOST_FAR 64      /* but no more than these. */
#define LOST 32          /* After so many tensors with no twin, the search gets no wider, and stays simple. */
#define MOST_NOMINEES 12 /* Their scores are only from samples, so the best few are measured whole. */
#define VAIN_SEARCHES 2  /* A family that has had so many gets only simple ones. */
#define LARGE_BYTES RD_MIB
#define VAGUE_ERROR 0.2
#define MOST_CROSSINGS 2 /* Queries, keys and values may come in any order. */

struct nominee {
    uint32_t b;
    double score;
    struct rd_columns columns;
};

struct search {
    struct rd_port *port;
    struct rd_family_patterns *families;
    uint32_t *candidates; /* Of B, in order. */
    size_t count;
    double pace;   /* B's candidates for each of A's. */
    size_t cursor; /* Just after the last twin. */
    uint32_t missed;
    double last_score;
    struct nominee nominees[MOST_NOMINEES]; /* The best first. */
    size_t nominee_count;
};

static bool has_like_statistics(const struct rd_port *port, uint32_t a, uint32_t b)
{
    const struct rd_kept *x = port->runs[0].tensors[a].record, *y = port->runs[1].tensors[b].record;
    if (!port->searched->is_plain || rd_port_is_backward(port) || !x->has_stats || !y->has_stats)
        return true;
    return rd_kept_elements(x) == rd_kept_elements(y) && fabs(x->stats.l2 - y->stats.l2) <= 0.25 * x->stats.l2;
}

static int nominate(struct search *s, uint32_t a, uint32_t b, bool is_simple)
{
    struct rd_layout_match layout;
    int rc = rd_port_try(s->port, a, b, (struct rd_layout_choice){.is_simple = is_simple}, &layout);
    if (rc < 0 || layout.score >= RD_ALIKE)
        return rc;
    size_t place = rd_min(s->nominee_count, MOST_NOMINEES - 1);
    if (s->nominee_count == MOST_NOMINEES && s->nominees[place].score <= layout.score)
        return 0;
    for (; place > 0 && s->nominees[place - 1].score > layout.score; place--)
        s->nominees[place] = s->nominees[place - 1];
    s->nominees[place] = (struct nominee){.b = b, .score = layout.score, .columns = layout.columns};
    s->nominee_count = rd_min(s->nominee_count + 1, MOST_NOMINEES);
    return 0;
}

/* Whether the best nominee is all of the tensor, and as near as the last twin was. */
static bool has_convincing_twin(const struct search *s)
{
    const struct nominee *best = s->nominees;
    return s->nominee_count && !best->columns.maps[0].block && best->score <= fmin(2 * s->last_score + 1e-6, 0.05);
}

/* The candidates are taken outwards from the centre: 0, -1, 1, -2 and so on. SIZE_MAX is outside the list. */
static size_t outwards(const struct search *s, size_t centre, size_t turn)
{
    size_t place = turn % 2 ? centre - 1 - turn / 2 : centre + turn / 2;
    return place < s->count ? place : SIZE_MAX;
}

static int gather_nominees(struct search *s, uint32_t a, bool is_simple)
{
    size_t centre = rd_min(s->cursor + (size_t)(s->missed * s->pace), s->count);
    size_t reach = NEAR + (size_t)((3 + rd_min(s->missed, LOST)) * fmax(s->pace, 1));
    bool is_large = s->port->runs[0].tensors[a].record->nbytes > LARGE_BYTES;
    size_t far_tries = 0;
    s->nominee_count = 0;
    for (size_t turn = 0; turn < 2 * rd_min(reach + FAR, s->count) && far_tries < MOST_FAR; turn++) {
        size_t place = outwards(s, centre, turn);
        bool is_far = turn >= 2 * reach;
        if ((is_far || is_large) && has_convincing_twin(s))
            break;
        if (place == SIZE_MAX || ((is_far || is_simple) && !has_like_statistics(s->port, a, s->candidates[place])))
            continue;
        far_tries += is_far;
        int rc = nominate(s, a, s->candidates[place], is_simple || is_far);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static bool is_same_part(const struct rd_port_pair *x, const struct rd_port_pair *y, int side)
{
    if (!rd_pair_has_part(x, side) || !rd_pair_has_part(y, side))
        return rd_pair_has_part(x, side) == rd_pair_has_part(y, side);
    return x->columns.maps[side].offset == y->columns.maps[side].offset;
}

/* Of copies that are equally near, the earliest is the twin. */
static bool is_nearer(const struct rd_port_pair *x, const struct rd_port_pair *y)
{
    /* Over one token, or several that are the same, an attention gives its values again for each head. */
    if ((x->layout ^ y->layout) & RD_LAYOUT_REPEATED && fabs(x->apart - y->apart) <= fmin(x->apart, y->apart) + 1e-6)
        return y->layout & RD_LAYOUT_REPEATED;
    bool is_tie = fabs(x->apart - y->apart) <= 1e-6 * y->apart;
    if (is_tie && x->now.nonfinite != y->now.nonfinite)
        return x->now.nonfinite < y->now.nonfinite;
    return is_tie ? x->tensors[1] < y->tensors[1] : x->apart < y->apart;
}

/* Add the best pair for the whole tensor, or else the best for each of its parts. */
static int choose_twins(struct search *s, uint32_t a)
{
    struct rd_port_pair best[MOST_NOMINEES];
    double scores[MOST_NOMINEES];
    size_t count = 0;
    for (size_t j = 0; j < s->nominee_count; j++) {
        const struct nominee *nominee = &s->nominees[j];
        struct rd_port_pair pair = {.columns = nominee->columns};
        size_t i = 0;
        while (i < count && !is_same_part(&best[i], &pair, 0))
            i++;
        if (i < count && nominee->score > 2 * scores[i] + 1e-6)
            continue;
        int rc = rd_port_make_pair(s->port, a, nominee->b, &nominee->columns, &pair);
        if (rc < 0)
            return rc;
        if (!pair.now.rows || pair.apart > RD_TWIN_ERROR || (i < count && !is_nearer(&pair, &best[i])))
            continue;
        best[i] = pair;
        scores[i] = nominee->score;
        count = rd_max(count, i + 1);
    }
    double least = INFINITY;
    for (size_t i = 0; i < count; i++)
        least = fmin(least, best[i].apart);
    for (size_t i = 0; i < count; i++)
        if (!rd_pair_has_part(&best[i], 0) && best[i].apart <= 3 * least + 1e-6)
            return rd_port_add_pair(s->port, &best[i]);
    int rc = 0;
    for (size_t i = 0; i < count && rc == 0; i++)
        rc = rd_pair_has_part(&best[i], 0) ? rd_port_add_pair(s->port, &best[i]) : 0;
    return rc;
}

static int search_for(struct search *s, uint32_t a)
{
    uint32_t number = s->port->runs[0].tensors[a].family;
    struct rd_family_patterns *family = number == RD_NONE ? NULL : &s->families[number];
    bool is_in_vain = family && !family->has_twins && family->vain_searches >= VAIN_SEARCHES;
    size_t before = s->port->pairs.count;
    int rc = gather_nominees(s, a, is_in_vain || s->missed > LOST / fmin(s->pace, 1));
    if (rc == 0)
        rc = choose_twins(s, a);
    if (family && s->port->pairs.count > before)
        family->has_twins = true;
    else if (family)
        family->vain_searches++;
    return rc;
}

static int by_number(const void *left, const void *right)
{
    uint32_t x = *(const uint32_t *)left, y = *(const uint32_t *)right;
    return (x > y) - (x < y);
}

/* Learn from the pairs that were just added. */
static int follow_twins(struct search *s, size_t first, size_t end)
{
    s->missed++;
    for (size_t i = first; i < end; i++) {
        const struct rd_port_pair *pair = &s->port->pairs.items[i];
        uint32_t original = rd_pair_tensor(s->port, pair, 1)->original;
        const uint32_t *place = bsearch(&original, s->candidates, s->count, sizeof(uint32_t), by_number);
        if (place && pair->apart < RD_TWIN_ERROR / 2) {
            s->cursor = (size_t)(place - s->candidates) + 1;
            s->missed = 0;
            s->last_score = pair->apart;
        }
        int rc = rd_port_patterns_vote(s->port, s->families, pair);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int by_tensor_of_b(const void *left, const void *right)
{
    const struct rd_port_pair *x = left, *y = right;
    if (x->tensors[1] != y->tensors[1])
        return x->tensors[1] < y->tensors[1] ? -1 : 1;
    return (x->apart > y->apart) - (x->apart < y->apart);
}

/* A tensor with no twin is often near its neighbour's. That neighbour is nearer still. */
static void drop_second_best(struct rd_port *port)
{
    struct rd_port_pair *pairs = port->pairs.items;
    if (port->pairs.count)
        qsort(pairs, port->pairs.count, sizeof(*pairs), by_tensor_of_b);
    for (size_t i = 0, first = 0; i < port->pairs.count; i++) {
        first = pairs[i].tensors[1] == pairs[first].tensors[1] ? first : i;
        size_t best = first;
        while (!is_same_part(&pairs[best], &pairs[i], 1))
            best++;
        double margin = rd_pair_has_rows(&pairs[i]) == rd_pair_has_rows(&pairs[best]) ? 1.25 : 4;
        pairs[i].is_dropped = pairs[i].basis == RD_BY_VALUES && pairs[i].apart > margin * pairs[best].apart + 1e-6;
    }
    rd_port_tidy_pairs(port);
}

static bool is_out_of_order(const struct rd_pair_list *pairs, size_t number)
{
    const struct rd_port_pair *pair = &pairs->items[number];
    size_t crossings = 0;
    for (size_t i = number - rd_min(number, NEAR); i < rd_min(pairs->count, number + NEAR); i++) {
        const struct rd_port_pair *other = &pairs->items[i];
        bool crosses = i < number ? other->tensors[1] > pair->tensors[1] : other->tensors[1] < pair->tensors[1];
        crossings += crosses && other->apart < pair->apart / 4;
    }
    return crossings > MOST_CROSSINGS;
}

/* Among all the slices and rows of all the tensors, some are vaguely alike by chance. */
static void drop_chance_pairs(struct rd_port *port)
{
    for (size_t i = 0; i < port->pairs.count; i++) {
        struct rd_port_pair *pair = &port->pairs.items[i];
        bool is_piece = rd_pair_has_rows(pair) || rd_pair_has_part(pair, 0) || rd_pair_has_part(pair, 1);
        if (pair->basis == RD_BY_VALUES && pair->apart > VAGUE_ERROR)
            pair->is_dropped = (is_piece && pair->apart > 2 * VAGUE_ERROR) || is_out_of_order(&port->pairs, i);
    }
    rd_port_tidy_pairs(port);
}

static int list_candidates(struct search *s)
{
    const struct rd_port_pass *of_a = rd_searched_pass(s->port, 0), *of_b = rd_searched_pass(s->port, 1);
    s->candidates = calloc(of_b->end - of_b->first, sizeof(*s->candidates));
    s->families = rd_port_patterns_new(s->port);
    if (!s->candidates || !s->families)
        return rd_fail_memory(s->port->err);
    size_t count_of_a = 0;
    for (uint32_t a = of_a->first; a < of_a->end; a++)
        count_of_a += rd_port_is_candidate(&s->port->runs[0], a);
    for (uint32_t b = of_b->first; b < of_b->end; b++)
        if (rd_port_is_candidate(&s->port->runs[1], b))
            s->candidates[s->count++] = b;
    s->pace = (double)rd_max(s->count, 1) / (double)rd_max(count_of_a, 1);
    return 0;
}

int rd_port_pair_by_values(struct rd_port *port)
{
    const struct rd_port_pass *pass = rd_searched_pass(port, 0);
    struct search s = {.port = port};
    size_t named_count = port->pairs.count, named = 0;
    int rc = list_candidates(&s);
    for (uint32_t a = pass->first; a < pass->end && rc >= 0; a++) {
        if (named < named_count && port->pairs.items[named].tensors[0] == a) {
            size_t first = named;
            while (named < named_count && port->pairs.items[named].tensors[0] == a)
                named++;
            rc = follow_twins(&s, first, named);
            continue;
        }
        if (!rd_port_is_candidate(&port->runs[0], a))
            continue;
        size_t before = port->pairs.count;
        rc = rd_port_patterns_predict(port, s.families, a);
        if (rc == 0)
            rc = search_for(&s, a);
        if (rc >= 0)
            rc = follow_twins(&s, before, port->pairs.count);
        if (rc >= 0)
            rc = rd_progress_tell(port->common->question.progress, a - pass->first, pass->end - pass->first, port->err);
    }
    free(s.candidates);
    rd_port_patterns_free(port, s.families);
    if (rc < 0)
        return rc;
    drop_second_best(port);
    drop_chance_pairs(port);
    rc = rd_port_patterns_carry(port);
    return rc < 0 ? rc : rd_port_carry_order(port);
}
