/* Whether one run is another, shifted by some steps. This only adds to a diff's explanation, never to its verdict.
 *
 * Each step of one rank becomes a digest of the hashes that both runs can have. Steps with one digest vote for a shift.
 */
#include <stdckdint.h>
#include <stdlib.h>

#include "answers/diff/diff.h"
#include "stats/stats.h"

#define MOST_STEPS 1000000
#define FEWEST_VOTES 2

/* Runs that round differently have only their inputs in common. */
enum evidence { ALL_TENSORS, MODEL_INPUTS, EVIDENCE_END };

struct step {
    int64_t number;
    uint64_t digest;
};

struct steps {
    struct step *items;
    size_t count, capacity;
};

static bool add_hash(struct steps *steps, int64_t number, uint64_t hash)
{
    if (!steps->count || steps->items[steps->count - 1].number < number) {
        if (!rd_grow(&steps->items, &steps->capacity, steps->count + 1, sizeof(*steps->items)))
            return false;
        steps->items[steps->count++] = (struct step){.number = number};
    }
    if (steps->items[steps->count - 1].number == number) /* A late record is left out. */
        steps->items[steps->count - 1].digest += hash;
    return true;
}

/* `in_other` says by key whether the other run has it. */
static int read_steps(struct rd_diff *d, enum rd_side side, uint32_t rank, const bool *in_other,
                      struct steps steps[EVIDENCE_END], struct rd_error *err)
{
    struct rd_batch *b = rd_diff_batch(d, side);
    struct rd_filter filter = rd_filter_on_rank(&b->reading.filter, rank);
    filter.phases = 1U << d->main_phases[side];
    struct rd_cursor *cursor;
    const struct rd_record *r;
    int rc = rd_cursor_open(&cursor, b->reading.run, &filter, err);
    while (rc >= 0 && steps[ALL_TENSORS].count < MOST_STEPS && (rc = rd_cursor_next(cursor, &r, err)) > 0) {
        if (!r->stats || r->tap_flags & RD_TAP_OPERATOR || r->kind == RD_KIND_RATE || r->kind == RD_KIND_CLIP ||
            r->kind == RD_KIND_ROWS)
            continue;
        int tap = rd_catalog_tap(&b->reading.catalog, cursor);
        if (tap >= 0 && ((size_t)tap >= b->key_count || !in_other[b->keys[tap]]))
            continue;
        uint64_t hash = tap < 0 ? 0 : rd_hash_mix(r->stats->hash, b->keys[tap]);
        bool is_input = r->kind == RD_KIND_INPUT && r->tap_flags & RD_TAP_MODEL;
        if (tap < 0 || !add_hash(&steps[ALL_TENSORS], r->step, hash) ||
            (is_input && !add_hash(&steps[MODEL_INPUTS], r->step, hash)))
            rc = rd_fail_memory(err);
    }
    rd_cursor_close(cursor);
    return rd_min(rc, 0);
}

static int read_side(struct rd_diff *d, enum rd_side side, uint32_t rank, struct steps steps[EVIDENCE_END],
                     struct rd_error *err)
{
    const struct rd_batch *other = rd_diff_batch(d, side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A);
    bool *in_other = calloc(d->keys.count + 1, sizeof(*in_other));
    if (!in_other)
        return rd_fail_memory(err);
    for (size_t tap = 0; tap < other->key_count; tap++)
        in_other[other->keys[tap]] = true;
    int rc = read_steps(d, side, rank, in_other, steps, err);
    free(in_other);
    return rc;
}

static int by_number(const void *left, const void *right)
{
    const struct step *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

static int by_digest(const void *left, const void *right)
{
    const struct step *a = left, *b = right;
    return (a->digest > b->digest) - (a->digest < b->digest);
}

/* A digest that comes at several steps, as a batch that is used again does, shows no shift. */
static bool is_unique(const struct steps *sorted, const struct step *step)
{
    return (step == sorted->items || by_digest(step - 1, step)) &&
           (step + 1 == sorted->items + sorted->count || by_digest(step, step + 1));
}

/* Boyer and Moore's majority vote, among the shifts that are not 0. This leaves the steps in their order. */
static int64_t likeliest_shift(struct steps *a, struct steps *b)
{
    qsort(a->items, a->count, sizeof(*a->items), by_digest);
    qsort(b->items, b->count, sizeof(*b->items), by_digest);
    int64_t shift = 0;
    size_t lead = 0;
    for (const struct step *x = a->items; x < a->items + a->count; x++) {
        const struct step *y = bsearch(x, b->items, b->count, sizeof(*x), by_digest);
        if (!y || y->number == x->number || !is_unique(a, x) || !is_unique(b, y))
            continue;
        if (!lead)
            shift = y->number - x->number;
        lead = shift == y->number - x->number ? lead + 1 : lead - 1;
    }
    qsort(a->items, a->count, sizeof(*a->items), by_number);
    qsort(b->items, b->count, sizeof(*b->items), by_number);
    return shift;
}

/* A shift may begin within a run, as at a resume. It must hold for most steps from there on. */
static bool find_shift(struct steps *a, struct steps *b, struct rd_shift *shift)
{
    *shift = (struct rd_shift){.by = a->count && b->count ? likeliest_shift(a, b) : 0};
    size_t overlap = 0;
    for (size_t i = 0; shift->by && i < a->count; i++) {
        struct step wanted;
        if (ckd_add(&wanted.number, a->items[i].number, shift->by))
            break;
        const struct step *partner = bsearch(&wanted, b->items, b->count, sizeof(wanted), by_number);
        if (partner && partner->digest == a->items[i].digest && shift->votes++ == 0)
            shift->first_step = a->items[i].number;
        overlap += partner && shift->votes;
    }
    return 2 * shift->votes > overlap && shift->votes >= rd_min(rd_min(a->count, b->count), (size_t)FEWEST_VOTES);
}

static const struct rd_rank *first_common_rank(struct rd_diff *d)
{
    const struct rd_batch *a = rd_diff_batch(d, RD_SIDE_A), *b = rd_diff_batch(d, RD_SIDE_B);
    for (const struct rd_rank *rank = a->reading.run->ranks; rank < a->reading.run->ranks + a->reading.run->rank_count;
         rank++)
        if (rd_filter_wants_rank(&a->reading.filter, rank->number) && rd_rank_numbered(b->reading.run, rank->number))
            return rank;
    return NULL;
}

int rd_shift_find(struct rd_diff *d, struct rd_error *err)
{
    const struct rd_rank *rank = first_common_rank(d);
    struct steps steps[2][EVIDENCE_END] = {};
    int rc = 0;
    for (int side = 0; rank && side < 2 && rc == 0; side++)
        rc = read_side(d, side, rank->number, steps[side], err);
    bool is_found = false;
    for (int evidence = 0; evidence < EVIDENCE_END; evidence++) {
        struct rd_shift shift;
        if (rc == 0 && !is_found && find_shift(&steps[RD_SIDE_A][evidence], &steps[RD_SIDE_B][evidence], &shift)) {
            shift.is_of_inputs = evidence == MODEL_INPUTS;
            d->findings.shift = shift;
            is_found = true;
        }
        free(steps[RD_SIDE_A][evidence].items);
        free(steps[RD_SIDE_B][evidence].items);
    }
    return rc;
}
