/* Counting calls, to tell how two runs divide the work of a step.
 * What the counts suggest can make a difference uncompared. It never makes a pair agree. */
#include "analysis/calls.h"

#include <stdlib.h>
#include <string.h>

#include "stats/stats.h"

#define MIN_TABLE_SIZE 64

/* One tap's calls so far, within a step and a rank. */
struct rd_numbering {
    uint64_t reading;
    int64_t step;
    uint32_t rank;
    uint32_t next_call;
    uint32_t recomputations;
    uint32_t taken_calls; /* The call numbers that recomputations and final gradients took. */
};

/* What shows that the runs divide a step's batch differently. */
enum split {
    SPLIT_IN_COUNT = 1, /* They have different numbers of micro-batches. */
    SPLIT_IN_SIZE = 2,  /* They have as many, of different sizes. */
    SPLIT_BY_RANK = 4,
};

/* A tally is of one of three things. With `rank` RD_NONE, it is of a key. With `key` RD_NONE too, it is of a step, and
 * has only `splits`. Otherwise it is of the sums of one tap on one rank, and `key` is that tap. */
struct rd_call_tally {
    int64_t step;
    uint32_t key, rank;
    uint32_t calls[RD_SIDE_COUNT]; /* Final gradients do not count. */
    uint32_t finals[RD_SIDE_COUNT], sums_before_final[RD_SIDE_COUNT],
        final_call[RD_SIDE_COUNT];  /* Of the last final. */
    uint32_t series[RD_SIDE_COUNT]; /* How many ranks and models have these sums. */
    uint8_t kind, splits;
    uint32_t first_rank[2]; /* The elements are counted on this one. */
    uint64_t first_elements[2], all_elements[2];
};

/* The table holds 1 + a tally's number, so that 0 is a free place. */
static uint32_t *table_place(const struct rd_calls *c, int64_t step, uint32_t key, uint32_t rank)
{
    uint64_t spread = (((uint64_t)step * 1000003 + rank) * RD_HASH_STRIDE + key) * RD_HASH_STRIDE;
    for (size_t at = spread >> 32;; at++) {
        uint32_t *place = &c->table[at & (c->table_size - 1)];
        if (!*place)
            return place;
        const struct rd_call_tally *t = &c->tallies[*place - 1];
        if (t->step == step && t->key == key && t->rank == rank)
            return place;
    }
}

static struct rd_call_tally *find_tally(const struct rd_calls *c, int64_t step, uint32_t key, uint32_t rank)
{
    uint32_t number = c->tally_count ? *table_place(c, step, key, rank) : 0;
    return number ? &c->tallies[number - 1] : NULL;
}

static bool grow_table(struct rd_calls *c)
{
    size_t size = rd_max(2 * c->table_size, (size_t)MIN_TABLE_SIZE);
    if (!rd_grow(&c->table, &c->table_capacity, size, sizeof(*c->table)))
        return false;
    c->table_size = size;
    memset(c->table, 0, size * sizeof(*c->table));
    for (uint32_t i = 0; i < c->tally_count; i++)
        *table_place(c, c->tallies[i].step, c->tallies[i].key, c->tallies[i].rank) = i + 1;
    return true;
}

/* Find or add a tally. It lasts until the next one is added. */
static struct rd_call_tally *get_tally(struct rd_calls *c, int64_t step, uint32_t key, uint32_t rank)
{
    if (2 * c->tally_count >= c->table_size && !grow_table(c))
        return NULL;
    uint32_t *place = table_place(c, step, key, rank);
    if (!*place) {
        if (!rd_grow(&c->tallies, &c->tally_capacity, c->tally_count + 1, sizeof(*c->tallies)))
            return NULL;
        c->tallies[c->tally_count++] = (struct rd_call_tally){.step = step, .key = key, .rank = rank};
        *place = (uint32_t)c->tally_count;
    }
    return &c->tallies[*place - 1];
}

void rd_calls_rewind(struct rd_calls *c)
{
    c->reading++;
}

void rd_calls_begin(struct rd_calls *c)
{
    c->tally_count = c->table_size = 0;
    c->must_place_sums = false;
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
    if (!rd_grow(&c->numberings, &c->numbering_capacity, b->catalog.count, sizeof(struct rd_numbering)))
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

static bool calls_differ(const struct rd_call_tally *t)
{
    return t->calls[RD_SIDE_A] != t->calls[RD_SIDE_B];
}

/* More calls alone show nothing: a run that has gone wrong may well generate more tokens. */
static uint8_t split_shown_by(const struct rd_calls *c, const struct rd_call_tally *t)
{
    if (!is_of_both_runs(t) || t->key & RD_KEY_RECOMPUTED)
        return 0;
    if (rd_kind_of_sum(t->kind))
        return t->calls[RD_SIDE_A] && t->calls[RD_SIDE_B] && calls_differ(t) ? SPLIT_IN_COUNT : 0;
    if (t->kind == RD_KIND_PARAM || t->first_elements[RD_SIDE_A] == t->first_elements[RD_SIDE_B])
        return 0;
    if (c->ranks_differ)
        return SPLIT_BY_RANK;
    if (calls_differ(t))
        return SPLIT_IN_COUNT;
    return t->all_elements[RD_SIDE_A] == t->all_elements[RD_SIDE_B] ? SPLIT_IN_SIZE : 0;
}

static uint8_t splits_at(const struct rd_calls *c, int64_t step)
{
    const struct rd_call_tally *t = find_tally(c, step, RD_NONE, RD_NONE);
    return t ? t->splits : 0;
}

/* Whether only the last sums of a parameter's gradient stand for the same thing. */
static bool has_uneven_sums(const struct rd_calls *c, const struct rd_call_tally *t)
{
    if (calls_differ(t) || (is_of_side(t, RD_SIDE_NOISE) && t->calls[RD_SIDE_NOISE] != t->calls[RD_SIDE_A]))
        return true;
    bool has_earlier_sums = t->calls[RD_SIDE_A] > 1 || t->finals[RD_SIDE_A] || t->finals[RD_SIDE_B];
    return has_earlier_sums && (c->ranks_differ || splits_at(c, t->step) & SPLIT_IN_SIZE);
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
    size_t count = c->tally_count;
    for (size_t i = 0; i < count; i++) {
        uint8_t split = split_shown_by(c, &c->tallies[i]);
        if (!split)
            continue;
        struct rd_call_tally *step = get_tally(c, c->tallies[i].step, RD_NONE, RD_NONE);
        if (!step)
            return -ENOMEM;
        step->splits |= split;
    }
    for (size_t i = 0; i < count && !c->must_place_sums; i++)
        c->must_place_sums = needs_placing(c, &c->tallies[i]);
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
    if (!calls_differ(t) && sums_before_final(t))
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

void rd_calls_place_sums(const struct rd_calls *c, enum rd_side side)
{
    struct rd_batch *b = &c->sweep->batches[side];
    for (struct rd_kept *k = b->records; k < b->records + b->count; k++) {
        const struct rd_call_tally *t = find_tally(c, k->step, k->key, RD_NONE);
        if (needs_placing(c, t))
            k->place = place_of_sum(c, t, side, k);
    }
}

bool rd_calls_matter(const struct rd_calls *c, enum rd_side side)
{
    const struct rd_batch *b = &c->sweep->batches[side];
    for (size_t i = 0; i < b->count; i++)
        if (c->ranks_differ || b->records[i].call || b->records[i].flags & RD_TENSOR_RECOMPUTED)
            return true;
    return false;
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
    for (int side = 0; side < c->sweep->count && c->must_place_sums; side++)
        rd_calls_place_sums(c, side);
    return 0;
}

static int note_lost_sum(json_t *event, void *arg)
{
    struct rd_lost_sums *lost = arg;
    const char *type = rd_json_text(event, "event"), *kind = rd_json_text(event, "kind");
    bool is_loss = !strcmp(type, "drop") || !strcmp(type, "skip");
    if (is_loss && (!kind || !strcmp(kind, rd_kind_text(RD_KIND_PARAM_GRAD)))) {
        lost->first_step = rd_min(lost->first_step, (int64_t)rd_json_int(event, "first_step"));
        lost->last_step = rd_max(lost->last_step, (int64_t)rd_json_int(event, "last_step"));
    }
    return 0;
}

static bool ends_its_attempt(const struct rd_run *run, const struct rd_kept *k)
{
    const struct rd_rank *rank = rd_rank_numbered(run, k->rank);
    for (size_t i = rank->file_count; i-- > 0;)
        if (rank->files[i].header.attempt == k->attempt && rank->files[i].summary.last_step > k->step)
            return false;
    return true;
}

/* Returns 1 if the run may have lost a sum that came after this one. */
static int may_lack_later_sum(struct rd_calls *c, enum rd_side side, const struct rd_kept *k, struct rd_error *err)
{
    struct rd_run *run = c->sweep->batches[side].run;
    const struct rd_status *status = &run->status;
    struct rd_lost_sums *lost = &c->lost[side];
    if (status->damaged_files || ((status->cut_attempts || status->live_ranks) && ends_its_attempt(run, k)))
        return 1;
    if (!status->dropped && !status->skipped)
        return 0;
    if (!lost->known) {
        *lost = (struct rd_lost_sums){.known = true, .first_step = INT64_MAX, .last_step = -1};
        int rc = rd_run_event_objects(run, &run->counted, note_lost_sum, lost, err);
        if (rc < 0)
            return rc;
    }
    return k->step >= lost->first_step && k->step <= lost->last_step;
}

static bool is_partial(const struct rd_kept *k)
{
    json_t *reason = rd_kept_attribute(k, "partial");
    bool partial = reason != NULL;
    json_decref(reason);
    return partial;
}

/* For a pair of a final gradient and a sum: whether the optimizer may have got something else than that sum. */
static bool may_not_be_final(const struct rd_calls *c, const struct rd_kept *a)
{
    enum rd_side with = a->is_final ? RD_SIDE_A : RD_SIDE_B, without = a->is_final ? RD_SIDE_B : RD_SIDE_A;
    const struct rd_call_tally *t = find_tally(c, a->step, a->key, RD_NONE);
    if (t && calls_differ(t) && t->sums_before_final[with] < t->calls[with])
        return true;
    return rd_calls_missed_optimizer(c, without);
}

static int doubt_sums(struct rd_calls *c, const struct rd_kept *a, const struct rd_kept *b, const char **doubt,
                      struct rd_error *err)
{
    bool uneven = a->place == RD_PLACE_LAST_SUM;
    bool a_partial = is_partial(a), b_partial = is_partial(b);
    if (a_partial != b_partial || (a_partial && (uneven || c->ranks_differ || c->layouts_differ))) {
        *doubt = "it is a partial sum, and the other run has no like of it";
        return 0;
    }
    if (a->is_final != b->is_final && may_not_be_final(c, a)) {
        *doubt = "only one run says what its optimizer got";
        return 0;
    }
    int rc = uneven ? may_lack_later_sum(c, RD_SIDE_A, a, err) : 0;
    if (uneven && rc == 0)
        rc = may_lack_later_sum(c, RD_SIDE_B, b, err);
    if (rc > 0)
        *doubt = "the last sum of its step may be missing from a run";
    return rd_min(rc, 0);
}

bool rd_calls_split_loss(const struct rd_calls *c, const struct rd_kept *loss)
{
    const struct rd_call_tally *t = find_tally(c, loss->step, loss->key, RD_NONE);
    return is_of_both_runs(t) && (c->ranks_differ || calls_differ(t) || splits_at(c, loss->step));
}

int rd_calls_doubt(struct rd_calls *c, const struct rd_kept *a, const struct rd_kept *b, const char **doubt,
                   struct rd_error *err)
{
    *doubt = NULL;
    uint32_t kind = rd_kept_tap(&c->sweep->batches[RD_SIDE_A], a)->kind;
    if (rd_kind_of_sum(kind))
        return doubt_sums(c, a, b, doubt, err);
    if (kind == RD_KIND_LOSS && rd_calls_split_loss(c, a))
        *doubt = "it is the loss of a part of the batch";
    const struct rd_call_tally *t = find_tally(c, a->step, a->key, RD_NONE);
    if (!t || kind == RD_KIND_PARAM || rd_kind_scalar(kind))
        return 0;
    uint8_t splits = splits_at(c, a->step);
    if (splits & SPLIT_BY_RANK)
        *doubt = "the runs split the batch over different numbers of ranks";
    else if (calls_differ(t) ? splits != 0 : splits & SPLIT_IN_SIZE && t->calls[RD_SIDE_A] > 1)
        *doubt = "the runs split the batch into different micro-batches (try --kind param_grad)";
    else if (calls_differ(t) && a->key & RD_KEY_RECOMPUTED)
        *doubt = "the runs recompute different calls";
    return 0;
}

void rd_calls_free(struct rd_calls *c)
{
    free(c->numberings);
    free(c->tallies);
    free(c->table);
}
