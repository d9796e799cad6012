#include "model/calls.h"

#include <stdlib.h>

/* One tap's calls so far, within a step and a rank. */
struct rd_numbering {
    uint64_t reading;
    int64_t step;
    uint32_t rank;
    uint32_t next_call;
    uint32_t recomputations;
    uint32_t taken_calls; /* The call numbers that recomputations and final gradients took. */
};

struct tally_key {
    int64_t step;
    uint32_t key, rank;
};

static struct rd_call_tally *find_tally(const struct rd_calls *c, int64_t step, uint32_t key, uint32_t rank)
{
    int number = rd_table_find_key(&c->table, &(struct tally_key){.step = step, .key = key, .rank = rank});
    return number < 0 ? NULL : &c->tallies[number];
}

const struct rd_call_tally *rd_calls_tally(const struct rd_calls *c, const struct rd_kept *k)
{
    return find_tally(c, k->step, k->key, RD_NONE);
}

/* Find or add a tally. It lasts until the next one is added. */
static struct rd_call_tally *get_tally(struct rd_calls *c, int64_t step, uint32_t key, uint32_t rank)
{
    size_t known = c->table.count;
    if (!rd_grow(&c->tallies, &c->tally_capacity, known + 1, sizeof(*c->tallies)))
        return NULL;
    struct tally_key identity = {.step = step, .key = key, .rank = rank};
    int number = rd_table_add_key(&c->table, &identity, sizeof(identity));
    if ((size_t)number == known)
        c->tallies[number] = (struct rd_call_tally){.step = step, .key = key, .rank = rank};
    return number < 0 ? NULL : &c->tallies[number];
}

int rd_calls_divide(struct rd_calls *c, int64_t first_step, int64_t last_step, struct rd_error *err)
{
    c->divisions.ranks_differ = c->ranks_differ;
    return rd_divisions_read(&c->divisions, c->sweep, first_step, last_step, err);
}

void rd_calls_rewind(struct rd_calls *c)
{
    c->reading++;
}

void rd_calls_begin(struct rd_calls *c)
{
    rd_table_free(&c->table);
    c->must_place = c->layouts_differ;
}

/* A recomputation either repeats its original's call number, or takes the next one. The places leave those out. */
static void number_record(struct rd_numbering *n, struct rd_kept *k, bool recomputed)
{
    bool is_new_call = k->call >= n->next_call;
    if (is_new_call)
        n->next_call = k->call + 1;
    if (recomputed) {
        k->key |= RD_KEY_RECOMPUTED;
        k->place = n->recomputations++;
        if (is_new_call)
            n->taken_calls++;
    } else if (k->is_final) {
        k->place = RD_PLACE_FINAL | (k->call - n->taken_calls++);
    } else if (is_new_call) {
        k->place = k->call - n->taken_calls;
    }
}

int rd_calls_number(struct rd_calls *c, enum rd_side side)
{
    struct rd_batch *b = &c->sweep->batches[side];
    if (!rd_grow(&c->numberings, &c->numbering_capacity, b->reading.catalog.count, sizeof(struct rd_numbering)))
        return -ENOMEM;
    for (struct rd_kept *k = b->records; k < b->records + b->count; k++) {
        struct rd_numbering *n = &c->numberings[k->tap];
        if (n->reading != c->reading || n->step != k->step || n->rank != k->rank)
            *n = (struct rd_numbering){.reading = c->reading, .step = k->step, .rank = k->rank};
        number_record(n, k, k->flags & RD_TENSOR_RECOMPUTED && !rd_kind_gradient(rd_kept_tap(b, k)->kind));
    }
    return 0;
}

static void count_elements(struct rd_call_tally *t, enum rd_side side, const struct rd_kept *k)
{
    if (!t->calls[side])
        t->first_rank[side] = k->rank;
    if (k->rank != t->first_rank[side])
        return;
    t->all_elements[side] += rd_kept_elements(k);
    if (k->place == 0)
        t->first_elements[side] = rd_kept_elements(k);
}

static void count_call(struct rd_call_tally *t, enum rd_side side, const struct rd_kept *k)
{
    t->series[side] += k->call == 0;
    if (k->is_final) {
        t->finals[side]++;
        t->sums_before_final[side] = rd_max(t->sums_before_final[side], k->place & ~RD_PLACE_FINAL);
        t->final_call[side] = rd_max(t->final_call[side], k->call);
    } else {
        t->calls[side] = rd_max(t->calls[side], k->place + 1);
    }
}

int rd_calls_count(struct rd_calls *c, enum rd_side side)
{
    const struct rd_batch *b = &c->sweep->batches[side];
    for (const struct rd_kept *k = b->records; k < b->records + b->count; k++) {
        struct rd_call_tally *t = get_tally(c, k->step, k->key, RD_NONE);
        if (!t)
            return -ENOMEM;
        t->kind = (uint8_t)rd_kept_tap(b, k)->kind;
        c->key_count = rd_max(c->key_count, (k->key & ~RD_KEY_RECOMPUTED) + 1);
        if (side != RD_SIDE_NOISE)
            count_elements(t, side, k);
        count_call(t, side, k);
        if (!rd_kind_of_sum(t->kind) || k->place == 0)
            continue;
        t = get_tally(c, k->step, k->tap, k->rank);
        if (!t)
            return -ENOMEM;
        count_call(t, side, k);
    }
    return 0;
}

static bool is_of_side(const struct rd_call_tally *t, enum rd_side side)
{
    return t->calls[side] || t->finals[side];
}

static bool is_of_both_runs(const struct rd_call_tally *t)
{
    return t && t->rank == RD_NONE && is_of_side(t, RD_SIDE_A) && is_of_side(t, RD_SIDE_B);
}

/* More calls alone show nothing: a run that has gone wrong may well generate more tokens. */
static uint8_t split_shown_by(const struct rd_calls *c, const struct rd_call_tally *t)
{
    if (!is_of_both_runs(t) || t->key & RD_KEY_RECOMPUTED)
        return 0;
    if (rd_kind_of_sum(t->kind))
        return t->calls[RD_SIDE_A] && t->calls[RD_SIDE_B] && rd_calls_differ(t) ? RD_SPLIT_IN_COUNT : 0;
    if (t->kind == RD_KIND_PARAM || t->first_elements[RD_SIDE_A] == t->first_elements[RD_SIDE_B])
        return 0;
    if (c->ranks_differ)
        return RD_SPLIT_BY_RANK;
    if (rd_calls_differ(t))
        return RD_SPLIT_IN_COUNT;
    return t->all_elements[RD_SIDE_A] == t->all_elements[RD_SIDE_B] ? RD_SPLIT_IN_SIZE : 0;
}

uint8_t rd_calls_splits_at(const struct rd_calls *c, int64_t step)
{
    const struct rd_call_tally *t = find_tally(c, step, RD_NONE, RD_NONE);
    bool is_stacked = c->layouts_differ && rd_is_stacked_at(&c->divisions, step);
    return (t ? t->splits : 0) | (is_stacked ? RD_SPLIT_IN_SIZE : 0);
}

/* Whether only the last sums of a parameter's gradient stand for the same thing. */
static bool has_uneven_sums(const struct rd_calls *c, const struct rd_call_tally *t)
{
    if (rd_calls_differ(t) || (is_of_side(t, RD_SIDE_NOISE) && t->calls[RD_SIDE_NOISE] != t->calls[RD_SIDE_A]))
        return true;
    bool has_earlier_sums = t->calls[RD_SIDE_A] > 1 || t->finals[RD_SIDE_A] || t->finals[RD_SIDE_B];
    return has_earlier_sums && (c->ranks_differ || rd_calls_splits_at(c, t->step) & RD_SPLIT_IN_SIZE);
}

/* A final gradient is left out where it equals the sum before it, so each rank of each run may have it or not. */
static bool has_uneven_finals(const struct rd_call_tally *t)
{
    uint32_t each = t->finals[RD_SIDE_A] / rd_max(t->series[RD_SIDE_A], 1U);
    for (int side = 0; side < RD_SIDE_COUNT; side++)
        if (is_of_side(t, side) && (t->finals[side] != each * t->series[side] ||
                                    t->sums_before_final[side] != t->sums_before_final[RD_SIDE_A]))
            return true;
    return false;
}

static bool needs_placing(const struct rd_calls *c, const struct rd_call_tally *t)
{
    return is_of_both_runs(t) && rd_kind_of_sum(t->kind) && (has_uneven_sums(c, t) || has_uneven_finals(t));
}

static bool watched_optimizer(struct rd_batch *b)
{
    return rd_batch_run_has(b, RD_KIND_RATE) || rd_batch_run_has(b, RD_KIND_GRAD_NORM);
}

bool rd_calls_missed_optimizer(const struct rd_calls *c, enum rd_side side)
{
    struct rd_batch *batches = c->sweep->batches;
    return watched_optimizer(&batches[side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A]) && !watched_optimizer(&batches[side]);
}

int rd_calls_conclude(struct rd_calls *c)
{
    size_t count = c->table.count;
    for (size_t i = 0; i < count; i++) {
        uint8_t split = split_shown_by(c, &c->tallies[i]);
        if (!split)
            continue;
        struct rd_call_tally *step = get_tally(c, c->tallies[i].step, RD_NONE, RD_NONE);
        if (!step)
            return -ENOMEM;
        step->splits |= split;
    }
    for (size_t i = 0; i < count && !c->must_place; i++)
        c->must_place = needs_placing(c, &c->tallies[i]);
    return 0;
}

/* How many sums the optimizer's last step came after, or 0 if no run says. Another model's backward pass may add more.
 */
static uint32_t sums_before_final(const struct rd_call_tally *t)
{
    return rd_max(rd_max(t->sums_before_final[RD_SIDE_A], t->sums_before_final[RD_SIDE_B]),
                  t->sums_before_final[RD_SIDE_NOISE]);
}

static bool went_to_optimizer(const struct rd_calls *c, const struct rd_call_tally *t, enum rd_side side,
                              const struct rd_kept *k)
{
    const struct rd_call_tally *own = find_tally(c, k->step, k->tap, k->rank);
    if (own && own->finals[side])
        return k->is_final && k->call == own->final_call[side];
    uint32_t sums = own ? rd_max(own->calls[side], 1U) : 1;
    if (!rd_calls_differ(t) && sums_before_final(t))
        sums = rd_min(sums, sums_before_final(t));
    return k->place + 1 == sums;
}

static uint32_t place_of_sum(const struct rd_calls *c, const struct rd_call_tally *t, enum rd_side side,
                             const struct rd_kept *k)
{
    if (has_uneven_sums(c, t))
        return went_to_optimizer(c, t, side, k) ? RD_PLACE_LAST_SUM : RD_PLACE_EARLIER_SUM;
    for (int blind = RD_SIDE_A; blind <= RD_SIDE_B; blind++)
        if (!t->finals[blind] && rd_calls_missed_optimizer(c, blind))
            return k->is_final ? RD_PLACE_ONE_RUNS_FINAL : k->place;
    if (went_to_optimizer(c, t, side, k))
        return RD_PLACE_LAST_SUM;
    return k->is_final || k->place + 1 == sums_before_final(t) ? RD_PLACE_BEFORE_FINAL : k->place;
}

/* How often a tap is called in each round, or 0 unless that is one whole number for all the runs. */
static uint32_t calls_in_a_round(const struct rd_call_tally *t, const struct rd_division *division)
{
    uint32_t found = 0;
    for (int side = 0; side < RD_SIDE_COUNT; side++) {
        uint32_t calls = t->calls[side], rounds = division->shares[side].rounds;
        if (calls && (!rounds || calls % rounds || (found && found != calls / rounds)))
            return 0;
        found = calls ? calls / rounds : found;
    }
    return found;
}

static void place_in_round(const struct rd_calls *c, const struct rd_call_tally *t, enum rd_side side,
                           struct rd_kept *k)
{
    const struct rd_tap_entry *tap = rd_kept_tap(&c->sweep->batches[side], k);
    if (rd_is_boundary(&c->divisions, side, tap, k)) {
        k->place = RD_PLACE_BOUNDARY;
        return;
    }
    const struct rd_division *division = rd_division_of(&c->divisions, tap, k->step);
    if (!division || !rd_kind_of_batch(tap->kind) || k->key & RD_KEY_RECOMPUTED)
        return;
    uint32_t calls = calls_in_a_round(t, division), call = k->place;
    k->is_stacked = division->is_stacked;
    k->round = RD_NONE;
    if (calls)
        rd_set_round(k, &division->shares[side], calls);
    else if (rd_calls_differ(t))
        k->place = 0;
    if (!division->is_stacked)
        k->place = call;
}

void rd_calls_place(const struct rd_calls *c, enum rd_side side)
{
    struct rd_batch *b = &c->sweep->batches[side];
    for (struct rd_kept *k = b->records; k < b->records + b->count; k++) {
        const struct rd_call_tally *t = rd_calls_tally(c, k);
        if (needs_placing(c, t))
            k->place = place_of_sum(c, t, side, k);
        else if (c->layouts_differ)
            place_in_round(c, t, side, k);
    }
}

bool rd_calls_matter(const struct rd_calls *c, enum rd_side side)
{
    const struct rd_batch *b = &c->sweep->batches[side];
    return b->count && (c->layouts_differ || c->ranks_differ || b->has_repeats);
}

int rd_calls_match(struct rd_calls *c)
{
    rd_calls_begin(c);
    bool matter = false;
    for (int side = 0; side < c->sweep->count && !matter; side++)
        matter = rd_calls_matter(c, side);
    if (!matter)
        return 0;
    for (int side = 0; side < c->sweep->count; side++) {
        rd_calls_rewind(c);
        if (rd_calls_number(c, side) < 0 || rd_calls_count(c, side) < 0)
            return -ENOMEM;
    }
    if (rd_calls_conclude(c) < 0)
        return -ENOMEM;
    for (int side = 0; side < c->sweep->count && c->must_place; side++)
        rd_calls_place(c, side);
    return 0;
}

bool rd_calls_split_loss(const struct rd_calls *c, const struct rd_kept *loss)
{
    const struct rd_call_tally *t = rd_calls_tally(c, loss);
    return is_of_both_runs(t) && (c->ranks_differ || rd_calls_differ(t) || rd_calls_splits_at(c, loss->step));
}

void rd_calls_free(struct rd_calls *c)
{
    rd_divisions_free(&c->divisions);
    free(c->numberings);
    free(c->tallies);
    rd_table_free(&c->table);
}
