/* A's rows are numbered as they come. A row of another run takes the place of A's row with the same bytes in the *key*
 * input. Where rows repeat, as the tokens of a flat batch do, it takes the one that goes on alike for longest. Any that
 * are left go to the free places, in order. */
#include "model/row_order.h"

#include <assert.h>
#include <stdlib.h>

#include "model/whole.h"
#include "stats/stats.h"

#define MOST_ROWS (1u << 24)
#define EFFORT_FOR_A_ROW 64
#define MOST_INPUT_BYTES (256 * RD_MIB) /* A larger input is known only by its hash. */

struct ordering {
    struct rd_division *division;
    struct rd_sweep *inputs;
    uint32_t key, axis; /* The key input's index, and its axis of rows. */
    bool has_payloads;
    uint64_t row_elements; /* Of the last row that was counted. */
};

struct row {
    uint64_t hash;
    uint32_t place;
    uint32_t taken; /* In the first of those with one hash: how many from there on are known to be. */
};

/* It is NULL if the portion has no such input with rows. */
static const struct rd_kept *key_input(const struct ordering *o, int side, size_t portion)
{
    const struct rd_batch *b = &o->inputs->batches[side];
    for (uint32_t i = o->division->shares[side].portions[portion].input; i != RD_NONE; i = b->records[i].next)
        if (rd_kept_tap(b, &b->records[i])->index == o->key)
            return b->records[i].ndim > o->axis ? &b->records[i] : NULL;
    return NULL;
}

static bool key_varies(const struct ordering *o)
{
    for (int side = 0; side < 2; side++) {
        const struct rd_kept *first = key_input(o, side, 0);
        for (size_t i = 1; first && i < o->division->shares[side].count; i++)
            if (key_input(o, side, i) && key_input(o, side, i)->stats.hash != first->stats.hash)
                return true;
    }
    return false;
}

/* The key is the first input that tells portions apart. Its rows lie along the first axis on which the runs differ. */
static void choose_key(struct ordering *o)
{
    const struct rd_batch *a = &o->inputs->batches[RD_SIDE_A], *b = &o->inputs->batches[RD_SIDE_B];
    uint32_t first = o->division->shares[RD_SIDE_A].portions->input, i = first;
    for (; i != RD_NONE; i = a->records[i].next) {
        o->key = rd_kept_tap(a, &a->records[i])->index;
        if (key_varies(o))
            break;
    }
    if (i == RD_NONE)
        o->key = rd_kept_tap(a, &a->records[first])->index;
    const struct rd_kept *x = key_input(o, RD_SIDE_A, 0), *y = key_input(o, RD_SIDE_B, 0);
    for (uint32_t d = x && y && x->ndim == y->ndim ? x->ndim : 0; d-- > 0;)
        if (rd_kept_shape(a, x)[d] != rd_kept_shape(b, y)[d])
            o->axis = d;
}

/* Returns false if a portion has no rows that can be counted. */
static bool count_rows(struct ordering *o, int side)
{
    struct rd_share *share = &o->division->shares[side];
    for (size_t i = 0; i < share->count; i++) {
        const struct rd_kept *k = key_input(o, side, i);
        int64_t rows = k ? rd_kept_shape(&o->inputs->batches[side], k)[o->axis] : 0;
        if (rows <= 0 || (uint64_t)rows > MOST_ROWS - share->row_count)
            return false;
        share->portions[i].first_row = share->row_count;
        share->portions[i].row_count = (uint32_t)rows;
        share->row_count += (size_t)rows;
        uint64_t elements = rd_kept_elements(k) / (uint64_t)rows;
        o->division->has_like_rows =
            (side == 0 && i == 0) || (o->division->has_like_rows && elements == o->row_elements);
        o->row_elements = elements;
        o->has_payloads &=
            k->payload == RD_PAYLOAD_PRESENT && k->nbytes <= MOST_INPUT_BYTES && rd_dtypes[k->dtype].bits >= 8;
    }
    return true;
}

/* Without a payload, a row is known only as that row of that input. */
static int hash_portion(const struct ordering *o, int side, size_t number, struct row *rows)
{
    const struct rd_portion *portion = &o->division->shares[side].portions[number];
    assert(portion->row_count);
    struct rd_part part;
    struct rd_whole input;
    rd_whole_of_record(&input, &part, &o->inputs->batches[side], key_input(o, side, number));
    unsigned char *bytes = o->has_payloads ? malloc(input.record->nbytes + 1) : NULL;
    if (o->has_payloads && !bytes)
        return -ENOMEM;
    bool is_read = bytes && rd_whole_fill(&input, &part.box, bytes, NULL) == 0;
    size_t run_bytes = rd_dtype_bytes(input.dtype);
    for (uint32_t d = o->axis + 1; d < input.ndim; d++)
        run_bytes *= (size_t)input.shape[d];
    for (uint32_t i = 0; i < portion->row_count; i++)
        rows[i].hash = is_read ? 0 : rd_hash_mix(input.stats.hash, i);
    for (size_t i = 0; is_read && i * run_bytes < input.record->nbytes; i++) {
        struct row *row = &rows[i % portion->row_count];
        row->hash = rd_hash_mix(row->hash, rd_kernels()->checksum(bytes + i * run_bytes, run_bytes));
    }
    free(bytes);
    return 0;
}

static struct row *hash_rows(const struct ordering *o, int side)
{
    const struct rd_share *share = &o->division->shares[side];
    struct row *rows = calloc(share->row_count + 1, sizeof(*rows));
    for (size_t i = 0; rows && i < share->count; i++) {
        if (hash_portion(o, side, i, rows + share->portions[i].first_row) < 0) {
            free(rows);
            return NULL;
        }
    }
    return rows;
}

static int by_hash_and_place(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

/* A's rows, as those of another run look for their places. */
struct search {
    struct row *sorted; /* By hash and place. */
    uint64_t *hashes;   /* By place. */
    size_t count;
    bool *is_taken; /* By place. */
    int64_t effort; /* The comparisons that are left for choosing among equal rows. */
};

struct match {
    size_t found;
    bool is_ambiguous;
};

static size_t first_with_hash(const struct search *s, uint64_t hash)
{
    size_t low = 0;
    for (size_t high = s->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (s->sorted[middle].hash < hash)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool has_hash(const struct search *s, size_t i, uint64_t hash)
{
    return i < s->count && s->sorted[i].hash == hash;
}

/* The longest stretch of free places that these rows begin with. Returns its length, and puts its start in `place`. */
static size_t find_stretch(struct search *s, const struct row *rows, size_t count, uint32_t *place, struct match *match)
{
    size_t first = first_with_hash(s, rows->hash), longest = 0;
    if (!has_hash(s, first, rows->hash))
        return 0;
    match->is_ambiguous |= has_hash(s, first + 1, rows->hash);
    uint32_t *taken = &s->sorted[first].taken;
    while (has_hash(s, first + *taken, rows->hash) && s->is_taken[s->sorted[first + *taken].place])
        ++*taken;
    for (size_t i = first + *taken; has_hash(s, i, rows->hash) && longest < count && (!longest || s->effort > 0); i++) {
        size_t start = s->sorted[i].place, length = 0, most = rd_min(count, s->count - start);
        while (length < most && !s->is_taken[start + length] && s->hashes[start + length] == rows[length].hash)
            length++;
        s->effort -= (int64_t)length + 1;
        if (length > longest) {
            longest = length;
            *place = (uint32_t)start;
        }
    }
    return longest;
}

static void match_portion(struct search *s, const struct row *rows, size_t count, uint32_t *places, struct match *match)
{
    for (size_t i = 0, length; i < count; i += rd_max(length, (size_t)1)) {
        uint32_t place = 0;
        length = find_stretch(s, rows + i, count - i, &place, match);
        for (uint32_t n = 0; n < length; n++) {
            places[i + n] = place + n;
            s->is_taken[place + n] = true;
        }
        match->found += length;
    }
}

/* Give the rows that have no place yet the free ones. Runs with as many rounds have the same work in each round. */
static void fill_places(struct rd_share *share, const bool *is_taken, bool goes_by_round)
{
    uint32_t place = 0;
    for (uint32_t round = 0; round < (goes_by_round ? share->rounds : 1); round++) {
        for (const struct rd_portion *p = share->portions; p < share->portions + share->count; p++) {
            for (uint32_t i = 0; i < p->row_count && (!goes_by_round || p->round == round); i++) {
                while (is_taken && is_taken[place])
                    place++;
                if (share->rows[p->first_row + i] == RD_NONE)
                    share->rows[p->first_row + i] = place++;
            }
        }
    }
}

/* `of_a` is NULL for A itself, and where the numbers of rows differ. */
static int place_rows(const struct ordering *o, int side, struct search *of_a, struct match *match)
{
    struct rd_share *shares = o->division->shares, *share = &shares[side];
    struct row *rows = of_a ? hash_rows(o, side) : NULL;
    bool *is_taken = calloc(share->row_count + 1, sizeof(*is_taken));
    share->rows = calloc(share->row_count + 1, sizeof(*share->rows));
    int rc = share->rows && is_taken && (rows || !of_a) ? 0 : -ENOMEM;
    for (size_t i = 0; i < share->row_count && rc == 0; i++)
        share->rows[i] = RD_NONE;
    if (of_a && rc == 0) {
        of_a->is_taken = is_taken;
        of_a->effort = EFFORT_FOR_A_ROW * (int64_t)of_a->count;
        for (size_t i = 0; i < of_a->count; i++)
            of_a->sorted[i].taken = 0;
        for (const struct rd_portion *p = share->portions; p < share->portions + share->count; p++)
            match_portion(of_a, rows + p->first_row, p->row_count, share->rows + p->first_row, match);
    }
    if (rc == 0)
        fill_places(share, is_taken, shares[RD_SIDE_A].rounds == shares[RD_SIDE_B].rounds);
    free(rows);
    free(is_taken);
    return rc;
}

/* Whether the runs have portions of the same sizes, in the same rounds. */
static bool are_cut_alike(const struct rd_share *a, const struct rd_share *b, bool ranks_differ)
{
    for (size_t i = 0; i < a->count && a->count == b->count; i++) {
        const struct rd_portion *x = &a->portions[i], *y = &b->portions[i];
        if (x->round != y->round || x->row_count != y->row_count || (!ranks_differ && x->rank != y->rank))
            return false;
    }
    return a->count == b->count;
}

static bool have_same_places(const struct rd_share *a, const struct rd_share *b)
{
    return a->row_count == b->row_count && !memcmp(a->rows, b->rows, a->row_count * sizeof(*a->rows));
}

/* More rounds alone show nothing: a run that has gone wrong may well generate more tokens. But where fewer ranks have
 * as many times more rounds, the ranks were meant to share the batch, even if they all had the same rows. */
static bool must_stack(const struct ordering *o, bool ranks_differ, struct match match)
{
    const struct rd_share *a = &o->division->shares[RD_SIDE_A], *b = &o->division->shares[RD_SIDE_B];
    const struct rd_batch *inputs = o->inputs->batches;
    if (ranks_differ &&
        a->rounds * inputs[RD_SIDE_A].reading.run->rank_count ==
            b->rounds * inputs[RD_SIDE_B].reading.run->rank_count &&
        a->rounds != b->rounds)
        return true;
    bool has_one_portion_a_round = a->count == a->rounds && b->count == b->rounds;
    if (!are_cut_alike(a, b, ranks_differ))
        return a->row_count == b->row_count || (ranks_differ && !has_one_portion_a_round);
    if (ranks_differ && !has_one_portion_a_round)
        return true;
    return match.found == b->row_count && !have_same_places(a, b);
}

int rd_order_rows(struct rd_division *division, struct rd_sweep *inputs, bool ranks_differ)
{
    struct ordering o = {.division = division, .inputs = inputs, .has_payloads = true};
    struct rd_share *a = &division->shares[RD_SIDE_A], *b = &division->shares[RD_SIDE_B];
    choose_key(&o);
    for (int side = 0; side < inputs->count; side++)
        if (!count_rows(&o, side))
            return 0;
    struct match matches[RD_SIDE_COUNT] = {};
    struct search of_a = {.sorted = hash_rows(&o, RD_SIDE_A),
                          .hashes = calloc(a->row_count + 1, sizeof(uint64_t)),
                          .count = a->row_count};
    int rc = of_a.sorted && of_a.hashes ? place_rows(&o, RD_SIDE_A, NULL, &matches[RD_SIDE_A]) : -ENOMEM;
    for (size_t i = 0; i < a->row_count && rc == 0; i++) {
        of_a.sorted[i].place = a->rows[i];
        of_a.hashes[a->rows[i]] = of_a.sorted[i].hash;
    }
    if (rc == 0)
        qsort(of_a.sorted, a->row_count, sizeof(*of_a.sorted), by_hash_and_place);
    for (int side = RD_SIDE_B; side < inputs->count && rc == 0; side++)
        rc = place_rows(&o, side, division->shares[side].row_count == a->row_count ? &of_a : NULL, &matches[side]);
    free(of_a.sorted);
    free(of_a.hashes);
    if (rc < 0)
        return rc;
    division->is_stacked = must_stack(&o, ranks_differ, matches[RD_SIDE_B]);
    division->has_sure_order = matches[RD_SIDE_B].found == b->row_count && !matches[RD_SIDE_B].is_ambiguous;
    return 0;
}
