#include "model/partners.h"

#include <stdlib.h>

#include "model/piles.h"

#define PARTNERS_PER_REPORT 64

struct identity {
    int64_t step;
    uint32_t key, place;
    uint64_t repeat; /* A rank may have an identity several times. The Nth of A goes with the Nth of B. */
};

struct rd_chains {
    struct rd_partners partners;
    uint32_t last[RD_SIDE_COUNT], repeats;
    int64_t step;
    uint64_t order; /* Within the step. */
};

static struct rd_chains *chains_of(struct rd_pairing *p, const struct rd_kept *k, uint32_t repeat)
{
    size_t known = p->identities.count;
    if (!rd_grow(&p->chains, &p->chain_capacity, known + 1, sizeof(*p->chains)))
        return NULL;
    struct identity identity = {.step = k->step, .key = k->key, .place = k->place, .repeat = repeat};
    int number = rd_table_add_key(&p->identities, &identity, sizeof(identity));
    if ((size_t)number == known)
        p->chains[number] = (struct rd_chains){.partners.first = {RD_NONE, RD_NONE, RD_NONE}};
    return number < 0 ? NULL : &p->chains[number];
}

static int chain_record(struct rd_pairing *p, enum rd_side side, uint32_t number)
{
    struct rd_batch *b = &p->sweep.batches[side];
    const struct rd_kept *k = &b->records[number];
    struct rd_chains *chains = chains_of(p, k, 0);
    if (!chains)
        return -ENOMEM;
    const struct rd_kept *before = &b->records[chains->last[side]];
    bool is_repeat = chains->partners.first[side] != RD_NONE && before->rank == k->rank && !k->is_stacked &&
                     rd_kept_tap(b, before)->model == rd_kept_tap(b, k)->model;
    chains->repeats = is_repeat ? chains->repeats + 1 : 0;
    if (is_repeat)
        chains = chains_of(p, k, chains->repeats);
    if (!chains)
        return -ENOMEM;
    if (chains->partners.first[side] == RD_NONE)
        chains->partners.first[side] = number;
    else
        b->records[chains->last[side]].next = number;
    chains->last[side] = number;
    return 0;
}

static int chain_side(struct rd_pairing *p, enum rd_side side)
{
    const struct rd_batch *b = &p->sweep.batches[side];
    for (uint32_t i = 0; i < b->count; i++) {
        if (!rd_place_has_no_partner(b->records[i].place)) {
            if (chain_record(p, side, i) < 0)
                return -ENOMEM;
        } else if (side != RD_SIDE_NOISE) {
            p->pass_over(p, side, &b->records[i]);
        }
    }
    return 0;
}

/* Two runs of one program mostly have the same records in the same order. On one rank, those need no search. */
static bool are_in_lockstep(const struct rd_sweep *s)
{
    const struct rd_batch *a = &s->batches[RD_SIDE_A], *b = &s->batches[RD_SIDE_B];
    if (s->count > 2 || a->count != b->count)
        return false;
    bool has_several_models = a->reading.catalog.models.count > 1 || b->reading.catalog.models.count > 1;
    for (const struct rd_kept *x = a->records, *y = b->records; x < a->records + a->count; x++, y++) {
        if (x->step != y->step || x->key != y->key || x->place != y->place || rd_place_has_no_partner(x->place))
            return false;
        if (x->rank != a->records->rank || y->rank != x->rank)
            return false;
        if (has_several_models && strcmp(rd_kept_tap(a, x)->model, rd_kept_tap(b, y)->model) != 0)
            return false;
    }
    return true;
}

static int by_order(const void *left, const void *right)
{
    const struct rd_chains *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    return memcmp(&a->partners, &b->partners, sizeof(a->partners));
}

/* The stages of a pipeline have no order in common but that of time. */
static void follow_leader(struct rd_pairing *p, size_t count)
{
    struct rd_kept *of_a = p->sweep.batches[RD_SIDE_A].records;
    for (struct rd_chains *chains = p->chains; chains < p->chains + count; chains++) {
        const uint32_t *first = chains->partners.first;
        int side = first[p->leader] == RD_NONE ? !p->leader : (int)p->leader;
        side = first[side] == RD_NONE ? RD_SIDE_NOISE : side;
        const struct rd_kept *k = &p->sweep.batches[side].records[first[side]];
        chains->step = k->step;
        chains->order = p->calls.divisions.has_stages[p->leader] ? k->time_ns : k->ordinal;
        for (uint32_t i = side == RD_SIDE_B ? first[RD_SIDE_A] : RD_NONE; i != RD_NONE; i = of_a[i].next)
            of_a[i].ordinal = k->ordinal;
    }
    if (count)
        qsort(p->chains, count, sizeof(*p->chains), by_order);
}

static int visit_placed(struct rd_sweep *s, struct rd_error *err)
{
    struct rd_pairing *p = (struct rd_pairing *)s;
    bool is_lockstep = !p->calls.layouts_differ && are_in_lockstep(s);
    for (int side = 0; side < s->count && !is_lockstep; side++)
        if (chain_side(p, side) < 0)
            return rd_fail_memory(err);
    size_t count = is_lockstep ? s->batches[RD_SIDE_A].count : p->identities.count;
    size_t records = s->batches[0].count + s->batches[1].count + s->batches[2].count;
    rd_table_free(&p->identities);
    if (p->calls.layouts_differ)
        follow_leader(p, count);
    int rc = 0;
    for (uint32_t i = 0; i < count && rc == 0; i++) {
        struct rd_partners partners = is_lockstep ? (struct rd_partners){{i, i, RD_NONE}} : p->chains[i].partners;
        rc = p->visit(p, &partners, err);
        if (rc == 0 && i % PARTNERS_PER_REPORT == 0)
            rc = rd_progress_tell(s->progress, s->done + i * records / count, s->total, err);
    }
    return rc;
}

static int divide(struct rd_pairing *p, int64_t first_step, int64_t last_step, struct rd_error *err)
{
    int rc = p->calls.layouts_differ ? rd_calls_divide(&p->calls, first_step, last_step, err) : 0;
    const struct rd_batch *batches = p->sweep.batches;
    bool is_b_smaller = batches[RD_SIDE_B].reading.run->rank_count < batches[RD_SIDE_A].reading.run->rank_count;
    const bool *has_stages = p->calls.divisions.has_stages;
    p->leader = !has_stages[RD_SIDE_B] && (is_b_smaller || has_stages[RD_SIDE_A]) ? RD_SIDE_B : RD_SIDE_A;
    return rc;
}

static int visit_batches(struct rd_sweep *s, struct rd_error *err)
{
    struct rd_pairing *p = (struct rd_pairing *)s;
    int rc = divide(p, s->first_step, s->last_step, err);
    if (rc < 0)
        return rc;
    return rd_calls_match(&p->calls) < 0 ? rd_fail_memory(err) : visit_placed(s, err);
}

static int visit_large(struct rd_sweep *s, int64_t step, struct rd_error *err)
{
    struct rd_pairing *p = (struct rd_pairing *)s;
    int rc = divide(p, step, step, err);
    return rc < 0 ? rc : rd_piles_visit(&p->calls, step, visit_placed, err);
}

void rd_pairing_begin(struct rd_pairing *p)
{
    p->calls.sweep = &p->sweep;
    p->sweep.visit = visit_batches;
    p->sweep.visit_large = visit_large;
}

void rd_pairing_free(struct rd_pairing *p)
{
    rd_calls_free(&p->calls);
    rd_sweep_free(&p->sweep);
    rd_table_free(&p->identities);
    free(p->chains);
}
