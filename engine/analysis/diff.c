/* Pairing the records of two runs by identity, a batch of steps at a time.
 *
 * Runs with the same ranks go rank by rank, which needs little memory however many there are. Others, and those that
 * turn out to be sharded differently, go with all their ranks together. */
#include "analysis/diff.h"
#include "base/sized.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define START_OVER 1
#define DTYPE_SAMPLE_RECORDS 20000

/* The records that have one identity but for rank and model, chained by rank. */
struct rd_identity {
    int64_t step;
    uint32_t key, call;
    uint32_t repeat; /* A rank may have an identity several times. The Nth of A goes with the Nth of B. */
    uint32_t first[RD_SIDE_COUNT], last[RD_SIDE_COUNT], repeats;
};

static int key_of(struct rd_sweep *sweep, int side, const struct rd_tap_entry *tap)
{
    struct rd_diff *d = (struct rd_diff *)sweep;
    char name[RD_MAX_NAME_BYTES + 1];
    rd_names_apply(side == RD_SIDE_B ? NULL : d->names, side == RD_SIDE_A ? d->names_used : NULL, tap->name, name);
    return rd_number_key(d->keys, "%s %u %u", name, tap->kind, tap->index);
}

static bool slot_matches(const struct rd_identity *s, const struct rd_kept *k, uint32_t repeat)
{
    return s->key == k->key && s->step == k->step && s->call == k->call && s->repeat == repeat;
}

static struct rd_identity *find_slot(struct rd_diff *d, const struct rd_kept *k, uint32_t repeat, size_t mask)
{
    uint64_t spread = ((uint64_t)k->step * 1000003 + k->call + ((uint64_t)repeat << 32)) * RD_HASH_STRIDE;
    size_t at = (spread >> 32) + k->key;                       /* Neighbours in a step stay neighbours in the table. */
    size_t stride = (spread >> 16 ^ k->key * 2654435761u) | 1; /* An odd stride reaches every place. */
    for (at &= mask; d->table[at]; at = (at + stride) & mask) {
        struct rd_identity *slot = &d->slots[d->table[at] - 1];
        if (slot_matches(slot, k, repeat))
            return slot;
    }
    if (d->slot_count == d->slot_capacity &&
        !rd_grow(&d->slots, &d->slot_capacity, d->slot_count + 1, sizeof(*d->slots)))
        return NULL;
    struct rd_identity *added = &d->slots[d->slot_count++];
    *added = (struct rd_identity){
        .step = k->step,
        .key = k->key,
        .call = k->call,
        .repeat = repeat,
        .first = {RD_NONE, RD_NONE, RD_NONE},
    };
    d->table[at] = (uint32_t)d->slot_count; /* The table holds 1 + a slot's number, so that 0 is a free place. */
    return added;
}

static int chain_side(struct rd_diff *d, int side, size_t mask)
{
    struct rd_batch *b = &d->sweep.batches[side];
    size_t guess = 0; /* Runs mostly have the same order, so the slot after the last one is tried first. */
    for (uint32_t i = 0; i < b->count; i++) {
        struct rd_kept *k = &b->records[i];
        struct rd_identity *s =
            guess < d->slot_count && slot_matches(&d->slots[guess], k, 0) ? &d->slots[guess] : find_slot(d, k, 0, mask);
        if (!s)
            return -ENOMEM;
        guess = (size_t)(s - d->slots) + 1;
        const struct rd_kept *before = &b->records[s->last[side]];
        bool again = s->first[side] != RD_NONE && before->rank == k->rank &&
                     rd_kept_tap(b, before)->model == rd_kept_tap(b, k)->model;
        s->repeats = again ? s->repeats + 1 : 0;
        if (again) {
            s = find_slot(d, k, s->repeats, mask);
            if (!s)
                return -ENOMEM;
        }
        if (s->first[side] == RD_NONE)
            s->first[side] = i;
        else
            b->records[s->last[side]].next = i;
        s->last[side] = i;
        if (k->dtype != d->coarsest)
            d->coarsest = rd_coarser(d->coarsest, k->dtype);
    }
    return 0;
}

static bool read_sizes(json_t *array, int64_t *sizes, uint32_t ndim)
{
    for (uint32_t i = 0; i < ndim; i++) {
        sizes[i] = json_integer_value(json_array_get(array, i));
        if (sizes[i] < 0)
            return false;
    }
    return json_is_array(array) && json_array_size(array) == ndim;
}

/* How a record lies in its tensor, from the simplest case to the hardest. */
enum layout { WHOLE, SLICE, IRREGULAR_SHARD };

/* Read the whole tensor's shape and the record's offset in it from a "shard" attribute. */
static enum layout read_shard(json_t *shard, const struct rd_kept *k, const int64_t *own, int64_t *shape,
                              int64_t *offset)
{
    uint64_t nbytes;
    if (!read_sizes(json_object_get(shard, "shape"), shape, k->ndim) ||
        !read_sizes(json_object_get(shard, "offset"), offset, k->ndim))
        return IRREGULAR_SHARD;
    if (rd_dtypes[k->dtype].bits < 8 || rd_shape_bytes(k->dtype, shape, k->ndim, &nbytes) < 0)
        return IRREGULAR_SHARD;
    enum layout layout = WHOLE;
    for (uint32_t i = 0; i < k->ndim; i++) {
        if (offset[i] > shape[i] - own[i])
            return IRREGULAR_SHARD;
        if (own[i] != shape[i])
            layout = SLICE;
    }
    return layout;
}

/* Find where a record lies in its tensor. One that is no slice gets its own shape, and an offset of 0. */
static enum layout locate(const struct rd_batch *b, const struct rd_kept *k, int64_t *shape, int64_t *offset)
{
    const int64_t *own = rd_kept_shape(b, k);
    enum layout layout = WHOLE;
    if (k->attributes && strstr(k->attributes, "\"shard\"")) {
        json_t *attributes = json_loads(k->attributes, 0, NULL);
        json_t *shard = json_object_get(attributes, "shard");
        if (shard)
            layout = read_shard(shard, k, own, shape, offset);
        json_decref(attributes);
    }
    if (layout == SLICE)
        return layout;
    for (uint32_t i = 0; i < k->ndim; i++) {
        shape[i] = own[i];
        offset[i] = 0;
    }
    return layout;
}

static bool fits_whole(const struct rd_whole *w, const struct rd_kept *k, const int64_t *shape)
{
    return k->ndim == w->ndim && k->dtype == w->parts->record->dtype &&
           !memcmp(shape, w->shape, k->ndim * sizeof(*shape));
}

/* Gather a side's records of one model. Returns the hardest of their layouts, or -ENOMEM. */
static int gather(struct rd_diff *d, int side, uint32_t first, const char *model)
{
    struct rd_whole *w = &d->wholes[side];
    struct rd_batch *b = &d->sweep.batches[side];
    w->batch = b;
    enum layout layout = WHOLE;
    w->count = 0;
    for (uint32_t i = first; i != RD_NONE; i = b->records[i].next) {
        const struct rd_kept *k = &b->records[i];
        if (model && strcmp(model, rd_kept_tap(b, k)->model) != 0)
            continue;
        if (w->count == w->capacity && !rd_grow(&w->parts, &w->capacity, w->count + 1, sizeof(*w->parts)))
            return -ENOMEM;
        int64_t shape[RD_MAX_DIMS];
        struct rd_part *part = &w->parts[w->count];
        part->record = k;
        enum layout own = locate(b, k, w->count ? shape : w->shape, part->offset);
        if (!w->count)
            w->ndim = k->ndim;
        else if ((own != WHOLE || layout != WHOLE) && !fits_whole(w, k, shape))
            own = IRREGULAR_SHARD;
        w->count++;
        layout = rd_max(layout, own);
    }
    return (int)layout;
}

/* Whether an earlier part that is not empty has the same offset. */
static bool is_replica(const struct rd_whole *w, size_t part)
{
    for (size_t i = 0; i < part; i++)
        if (w->parts[i].record->nbytes && !memcmp(w->parts[i].offset, w->parts[part].offset, w->ndim * sizeof(int64_t)))
            return true;
    return false;
}

static bool is_covered(const struct rd_whole *w)
{
    uint64_t wanted = 0, covered = 0;
    rd_shape_bytes(w->parts->record->dtype, w->shape, w->ndim, &wanted);
    for (size_t i = 0; i < w->count; i++)
        if (!is_replica(w, i))
            covered += w->parts[i].record->nbytes;
    return covered == wanted;
}

/* Make a tensor of a side's record for this rank, or of its first record if the rank has none. */
static const struct rd_whole *single(struct rd_whole *one, const struct rd_whole *all, uint32_t rank)
{
    size_t i = all->count - 1;
    while (i && all->parts[i].record->rank != rank)
        i--;
    *one->parts = (struct rd_part){.record = all->parts[i].record};
    one->batch = all->batch;
    one->count = 1;
    one->ndim = one->parts->record->ndim;
    for (uint32_t dim = 0; dim < one->ndim; dim++)
        one->shape[dim] = rd_kept_shape(all->batch, one->parts->record)[dim];
    return one;
}

static bool has_rank(const struct rd_run *run, uint32_t rank)
{
    for (size_t i = 0; i < run->rank_count; i++)
        if (run->ranks[i].number == rank)
            return true;
    return false;
}

/* A record goes with the same rank's in the other run. If that run has no such rank, it goes with the first rank's. */
static int compare_record(struct rd_diff *d, enum rd_side side, const struct rd_kept *k, struct rd_error *err)
{
    struct rd_part parts[RD_SIDE_COUNT];
    struct rd_whole ones[RD_SIDE_COUNT];
    for (int i = 0; i < RD_SIDE_COUNT; i++)
        ones[i].parts = &parts[i];
    const struct rd_whole *a = single(&ones[RD_SIDE_A], &d->wholes[RD_SIDE_A], k->rank);
    const struct rd_whole *b = single(&ones[RD_SIDE_B], &d->wholes[RD_SIDE_B], k->rank);
    const struct rd_whole *other = side == RD_SIDE_A ? b : a;
    bool same_rank = a->parts->record->rank == b->parts->record->rank;
    if (!same_rank && has_rank(other->batch->run, k->rank))
        return rd_findings_unmatched(d, side, k) < 0 ? rd_fail_memory(err) : 0;
    if (same_rank && side == RD_SIDE_B) /* The pair was compared from A's side. */
        return 0;
    const struct rd_whole *noise = NULL;
    if (d->wholes[RD_SIDE_NOISE].count)
        noise = single(&ones[RD_SIDE_NOISE], &d->wholes[RD_SIDE_NOISE], k->rank);
    struct rd_comparison j;
    int rc = rd_compare_tensors(d, a, b, noise, &j, err);
    if (rc < 0)
        return rc;
    if (j.reason && !strcmp(j.reason, "shape") && a->batch->run->rank_count != b->batch->run->rank_count)
        j = rd_uncompared("its shape depends on the number of ranks");
    rd_findings_add(d, a, b, &j);
    return 0;
}

static int compare_by_rank(struct rd_diff *d, struct rd_error *err)
{
    const struct rd_whole *a = &d->wholes[RD_SIDE_A], *b = &d->wholes[RD_SIDE_B];
    int rc = 0;
    for (size_t i = 0; i < a->count && rc == 0; i++)
        rc = compare_record(d, RD_SIDE_A, a->parts[i].record, err);
    if (a->batch->run->rank_count == 1 && b->batch->run->rank_count == 1)
        return rc;
    for (size_t i = 0; i < b->count && rc == 0; i++)
        rc = compare_record(d, RD_SIDE_B, b->parts[i].record, err);
    return rc;
}

static bool same_slice(const struct rd_whole *a, const struct rd_whole *b)
{
    const struct rd_kept *x = a->parts->record, *y = b->parts->record;
    return x->ndim == y->ndim && !memcmp(a->parts->offset, b->parts->offset, x->ndim * sizeof(int64_t)) &&
           !memcmp(rd_kept_shape(a->batch, x), rd_kept_shape(b->batch, y), x->ndim * sizeof(int64_t));
}

static int add_unmatched(struct rd_diff *d, enum rd_side side, struct rd_error *err)
{
    /* With a name map, only A can be filtered by name, so B's other records are not missing from A. */
    if (side == RD_SIDE_B && d->names && d->sweep.batches[RD_SIDE_A].filter.glob)
        return 0;
    for (size_t i = 0; i < d->wholes[side].count; i++)
        if (rd_findings_unmatched(d, side, d->wholes[side].parts[i].record) < 0)
            return rd_fail_memory(err);
    return 0;
}

static bool can_assemble(const struct rd_whole *w, int layout)
{
    return layout == WHOLE || (layout == SLICE && is_covered(w));
}

/* Compare the tensors that each side's shards make up. */
static int compare_assembled(struct rd_diff *d, const int *layouts, const struct rd_whole *noise, struct rd_error *err)
{
    const struct rd_whole *a = &d->wholes[RD_SIDE_A], *b = &d->wholes[RD_SIDE_B];
    struct rd_comparison j = rd_uncompared("a shard is missing, or is no plain slice");
    if (can_assemble(a, layouts[RD_SIDE_A]) && can_assemble(b, layouts[RD_SIDE_B])) {
        bool usable = noise && layouts[RD_SIDE_NOISE] != IRREGULAR_SHARD && is_covered(noise);
        int rc = rd_compare_tensors(d, a, b, usable ? noise : NULL, &j, err);
        if (rc < 0)
            return rc;
    }
    rd_findings_add(d, a, b, &j);
    return 0;
}

static int compare_model(struct rd_diff *d, const struct rd_identity *s, const char *model, struct rd_error *err)
{
    int layouts[RD_SIDE_COUNT];
    for (int side = 0; side < RD_SIDE_COUNT; side++) {
        layouts[side] = gather(d, side, s->first[side], model);
        if (layouts[side] < 0)
            return rd_fail_memory(err);
    }
    const struct rd_whole *a = &d->wholes[RD_SIDE_A], *b = &d->wholes[RD_SIDE_B];
    const struct rd_whole *noise = d->wholes[RD_SIDE_NOISE].count ? &d->wholes[RD_SIDE_NOISE] : NULL;
    if (!a->count)
        return add_unmatched(d, RD_SIDE_B, err);
    if (!b->count)
        return add_unmatched(d, RD_SIDE_A, err);
    if (layouts[RD_SIDE_A] == WHOLE && layouts[RD_SIDE_B] == WHOLE && layouts[RD_SIDE_NOISE] != SLICE)
        return compare_by_rank(d, err);
    bool cut_alike = layouts[RD_SIDE_A] == layouts[RD_SIDE_B] && same_slice(a, b) && (!noise || same_slice(a, noise));
    if (!d->together)
        return cut_alike ? compare_by_rank(d, err) : START_OVER;
    if (cut_alike && layouts[RD_SIDE_A] == IRREGULAR_SHARD && a->count == b->count)
        return compare_by_rank(d, err);
    return compare_assembled(d, layouts, noise, err);
}

static const char *model_at(const struct rd_diff *d, int side, uint32_t i)
{
    return rd_kept_tap(&d->sweep.batches[side], &d->sweep.batches[side].records[i])->model;
}

/* Two implementations seldom agree on the model's name.
 * So that name counts only where one run has the same record in several models. */
static int compare_slot(struct rd_diff *d, const struct rd_identity *s, struct rd_error *err)
{
    bool several = false;
    for (int side = 0; side < 2; side++)
        for (uint32_t i = s->first[side]; i != RD_NONE; i = d->sweep.batches[side].records[i].next)
            if (model_at(d, side, i) != model_at(d, side, s->first[side]))
                several = true;
    if (!several)
        return compare_model(d, s, NULL, err);
    json_t *seen = json_object();
    int rc = 0;
    for (int side = 0; side < 2; side++) {
        for (uint32_t i = s->first[side]; i != RD_NONE && rc == 0; i = d->sweep.batches[side].records[i].next) {
            size_t before = json_object_size(seen);
            int number = rd_number_key(seen, "%s", model_at(d, side, i));
            if (number < 0)
                rc = rd_fail_memory(err);
            else if ((size_t)number == before) /* The model has not been seen before. */
                rc = compare_model(d, s, model_at(d, side, i), err);
        }
    }
    json_decref(seen);
    return rc;
}

static bool same_attributes(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

/* This is the fast path: nearly every pair of two healthy runs is one record on each side, with the same hash. */
static bool plainly_identical(const struct rd_diff *d, const struct rd_identity *s)
{
    const struct rd_batch *a = &d->sweep.batches[0], *b = &d->sweep.batches[1];
    if (s->first[0] == RD_NONE || s->first[1] == RD_NONE || d->listener)
        return false;
    const struct rd_kept *x = &a->records[s->first[0]], *y = &b->records[s->first[1]];
    if (x->next != RD_NONE || y->next != RD_NONE || x->rank != y->rank)
        return false;
    if (!x->has_stats || !y->has_stats || x->stats.hash != y->stats.hash)
        return false;
    if (x->dtype != y->dtype || x->ndim != y->ndim || !same_attributes(x->attributes, y->attributes))
        return false;
    for (uint32_t i = 0; i < x->ndim; i++)
        if (rd_kept_shape(a, x)[i] != rd_kept_shape(b, y)[i])
            return false;
    return true;
}

static int visit(struct rd_sweep *sweep, struct rd_error *err)
{
    struct rd_diff *d = (struct rd_diff *)sweep;
    size_t records = sweep->batches[0].count + sweep->batches[1].count + sweep->batches[2].count;
    size_t size = 16;
    while (size < 2 * records)
        size *= 2;
    if (!rd_grow(&d->table, &d->table_capacity, size, sizeof(*d->table)))
        return rd_fail_memory(err);
    memset(d->table, 0, size * sizeof(*d->table));
    d->slot_count = 0;
    for (int side = 0; side < sweep->count; side++)
        if (chain_side(d, side, size - 1) < 0)
            return rd_fail_memory(err);
    int rc = 0;
    for (size_t i = 0; i < d->slot_count && rc == 0; i++) {
        if (plainly_identical(d, &d->slots[i])) {
            d->findings.counts[RD_IDENTICAL]++;
            continue;
        }
        rc = compare_slot(d, &d->slots[i], err);
        if (rc == 0 && d->measure.elements > 4096)
            rc = rd_progress_tell(sweep->progress, sweep->done + i * records / d->slot_count, sweep->total, err);
    }
    return rc;
}

/* Under mixed precision, an f32 tensor has the error of the bf16 ones that it was made from, filtered out or not. */
static int sample_dtypes(struct rd_diff *d, struct rd_run *run, struct rd_error *err)
{
    struct rd_cursor *c;
    const struct rd_record *r;
    int rc = rd_cursor_open(&c, run, NULL, err);
    for (int i = 0; rc >= 0 && i < DTYPE_SAMPLE_RECORDS; i++) {
        rc = rd_cursor_next(c, &r, err);
        if (rc <= 0)
            break;
        d->coarsest = rd_coarser(d->coarsest, r->dtype);
    }
    rd_cursor_close(c);
    return rd_min(rc, 0);
}

static bool same_ranks(const struct rd_sweep *s)
{
    const struct rd_run *a = s->batches[0].run;
    for (int side = RD_SIDE_B; side < s->count; side++) {
        const struct rd_run *other = s->batches[side].run;
        if (other->rank_count != a->rank_count)
            return false;
        for (size_t i = 0; i < a->rank_count; i++)
            if (other->ranks[i].number != a->ranks[i].number)
                return false;
    }
    return true;
}

static int sweep_each_rank(struct rd_sweep *s, struct rd_error *err)
{
    const struct rd_run *a = s->batches[RD_SIDE_A].run;
    int rc = 0;
    for (size_t i = 0; i < a->rank_count && rc == 0; i++) {
        for (int side = 0; side < s->count; side++) {
            s->batches[side].filter.flags |= RD_FILTER_RANK;
            s->batches[side].filter.rank = a->ranks[i].number;
        }
        rc = rd_sweep_run(s, err);
    }
    return rc;
}

static int sweep_ranks(struct rd_diff *d, struct rd_error *err)
{
    struct rd_sweep *s = &d->sweep;
    bool chosen = s->batches[RD_SIDE_A].filter.flags & RD_FILTER_RANK;
    int rc = START_OVER;
    if (same_ranks(s))
        rc = chosen ? rd_sweep_run(s, err) : sweep_each_rank(s, err);
    if (rc != START_OVER)
        return rc;
    for (int side = 0; side < s->count; side++)
        if (!chosen || !has_rank(s->batches[side].run, s->batches[side].filter.rank))
            s->batches[side].filter.flags &= ~RD_FILTER_RANK;
    rd_findings_free(&d->findings);
    d->together = true;
    s->done = 0;
    return rd_sweep_run(s, err);
}

static int open_diff(struct rd_diff *d, const char *a, const char *b, const struct rd_filter *filter,
                     const struct rd_diff_options *options, struct rd_error *err)
{
    int rc = options ? rd_sized_read(&d->options, options, "options", err) : 0;
    if (rc < 0)
        return rc;
    bool exact = d->options.flags & RD_DIFF_EXACT;
    if (d->options.flags & ~RD_DIFF_EXACT || !(d->options.tolerance >= 0 && d->options.tolerance < INFINITY))
        return rd_fail(err, -EINVAL, "the options have an unknown flag, or a tolerance that is negative or not finite");
    if (exact && (d->options.noise || d->options.tolerance))
        return rd_fail(err, -EINVAL, "an exact diff takes neither noise nor a tolerance");
    if (d->options.names)
        rc = rd_names_parse(d->options.names, &d->names, err);
    int sides = d->options.noise ? 3 : 2;
    const char *paths[] = {a, b, d->options.noise};
    for (int side = 0; side < sides && rc == 0; side++) {
        struct rd_batch *batch = &d->sweep.batches[side];
        rc = rd_sweep_open(&d->sweep, paths[side], filter, err);
        if (rc == 0 && !exact)
            rc = sample_dtypes(d, batch->run, err);
        if (side != RD_SIDE_A && d->names) /* The filter's names are A's, so the other runs are not filtered by name. */
            rd_filter_free(&batch->filter);
    }
    return rc;
}

int rd_diff_answer(const char *a, const char *b, const struct rd_filter *filter, const struct rd_diff_options *options,
                   const struct rd_progress *progress, struct rd_diff_listener *listener, json_t **answer,
                   struct rd_error *err)
{
    struct rd_diff *d = calloc(1, sizeof(*d));
    *answer = NULL;
    if (!d)
        return rd_fail_memory(err);
    d->sweep = (struct rd_sweep){.splits_steps = true, .key_of = key_of, .visit = visit, .progress = progress};
    d->listener = listener;
    d->keys = json_object();
    d->names_used = json_object();
    d->coarsest = RD_F64;
    int rc = open_diff(d, a, b, filter, options, err);
    if (rc == 0)
        rc = sweep_ranks(d, err);
    if (rc == 0) {
        rc = rd_findings_conclude(d, answer);
        if (rc < 0)
            rc = rd_fail_memory(err);
    }
    rd_findings_free(&d->findings);
    rd_sweep_free(&d->sweep);
    for (int side = 0; side < RD_SIDE_COUNT; side++)
        free(d->wholes[side].parts);
    json_decref(d->names);
    json_decref(d->names_used);
    json_decref(d->keys);
    free(d->measure.sums);
    free(d->slots);
    free(d->table);
    free(d);
    return rc;
}

int rd_diff(const char *a, const char *b, const struct rd_filter *filter, const struct rd_diff_options *options,
            const struct rd_progress *progress, char **json, struct rd_error *err)
{
    if (!json)
        return rd_fail_null(err, "json");
    json_t *answer;
    int verdict = rd_diff_answer(a, b, filter, options, progress, NULL, &answer, err);
    return rd_answer_finish(verdict, answer, json, err);
}
