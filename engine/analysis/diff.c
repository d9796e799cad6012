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
#define SURVEY_RECORDS 20000

/* The records that have one identity but for rank and model, chained by rank. */
struct rd_identity {
    int64_t step;
    uint32_t key, call;
    uint32_t repeat; /* A rank may have an identity several times. The Nth of A goes with the Nth of B. */
    uint32_t first[3], last[3], repeats;
};

static int key_of(struct rd_sweep *sweep, int side, const struct rd_tap_entry *tap)
{
    struct rd_diff *d = (struct rd_diff *)sweep;
    char name[RD_MAX_NAME_BYTES + 1];
    rd_names_apply(side == RD_SIDE_B ? NULL : d->names, side == RD_SIDE_A ? d->names_used : NULL, tap->name, name);
    return rd_number_key(d->keys, "%s %u %u", name, tap->kind, tap->index);
}

static bool holds(const struct rd_identity *s, const struct rd_kept *k, uint32_t repeat)
{
    return s->key == k->key && s->step == k->step && s->call == k->call && s->repeat == repeat;
}

static struct rd_identity *find_slot(struct rd_diff *d, const struct rd_kept *k, uint32_t repeat, size_t mask)
{
    uint64_t spread = ((uint64_t)k->step * 1000003 + k->call + ((uint64_t)repeat << 32)) * RD_HASH_STRIDE;
    size_t at = (spread >> 32) + k->key; /* Neighbours in a step stay neighbours in the table. */
    for (size_t stride = (spread >> 16 ^ k->key * 2654435761u) | 1; d->table[at &= mask]; at += stride)
        if (holds(&d->slots[d->table[at] - 1], k, repeat))
            return &d->slots[d->table[at] - 1];
    if (d->slot_count == d->slot_capacity &&
        !rd_grow(&d->slots, &d->slot_capacity, d->slot_count + 1, sizeof(*d->slots)))
        return NULL;
    d->slots[d->slot_count] = (struct rd_identity){k->step, k->key, k->call, repeat, {RD_NONE, RD_NONE, RD_NONE}};
    d->table[at] = (uint32_t)++d->slot_count;
    return &d->slots[d->slot_count - 1];
}

static int chain_side(struct rd_diff *d, int side, size_t mask)
{
    struct rd_batch *b = &d->sweep.batches[side];
    size_t guess = 0; /* Runs mostly have one order. */
    for (uint32_t i = 0; i < b->count; i++) {
        struct rd_kept *k = &b->records[i];
        struct rd_identity *s =
            guess < d->slot_count && holds(&d->slots[guess], k, 0) ? &d->slots[guess] : find_slot(d, k, 0, mask);
        if (!s)
            return -ENOMEM;
        guess = (size_t)(s - d->slots) + 1;
        const struct rd_kept *before = &b->records[s->last[side]];
        bool again = s->first[side] != RD_NONE && before->rank == k->rank &&
                     rd_kept_tap(b, before)->model == rd_kept_tap(b, k)->model;
        s->repeats = again ? s->repeats + 1 : 0;
        if (again && !(s = find_slot(d, k, s->repeats, mask)))
            return -ENOMEM;
        *(s->first[side] == RD_NONE ? &s->first[side] : &b->records[s->last[side]].next) = i;
        s->last[side] = i;
        d->coarsest = k->dtype == d->coarsest ? d->coarsest : rd_coarser(d->coarsest, k->dtype);
    }
    return 0;
}

static bool read_sizes(json_t *array, int64_t *sizes, uint32_t ndim)
{
    for (uint32_t i = 0; i < ndim; i++)
        if ((sizes[i] = json_integer_value(json_array_get(array, i))) < 0)
            return false;
    return json_is_array(array) && json_array_size(array) == ndim;
}

enum placing { WHOLE, SLICE, ODD_SHARD };

static enum placing place(const struct rd_batch *b, const struct rd_kept *k, int64_t *shape, int64_t *offset)
{
    const int64_t *own = rd_kept_shape(b, k);
    uint32_t ndim = k->ndim;
    json_t *attributes =
        k->attributes && strstr(k->attributes, "\"shard\"") ? json_loads(k->attributes, 0, NULL) : NULL;
    json_t *shard = json_object_get(attributes, "shard");
    bool slice = shard && read_sizes(json_object_get(shard, "shape"), shape, ndim) &&
                 read_sizes(json_object_get(shard, "offset"), offset, ndim) && rd_dtypes[k->dtype].bits >= 8 &&
                 rd_shape_bytes(k->dtype, shape, ndim, &(uint64_t){0}) == 0;
    bool all = true;
    for (uint32_t i = 0; i < ndim && slice; i++) {
        slice = offset[i] <= shape[i] - own[i];
        all = all && own[i] == shape[i];
    }
    for (uint32_t i = 0; i < ndim && !slice; i++) {
        shape[i] = own[i];
        offset[i] = 0;
    }
    if (attributes)
        json_decref(attributes);
    return slice && !all ? SLICE : shard && !slice ? ODD_SHARD : WHOLE;
}

/* Gather a side's records of one model. The result is the least plain of their placings, or -ENOMEM. */
static int gather(struct rd_diff *d, int side, uint32_t first, const char *model)
{
    struct rd_whole *w = &d->wholes[side];
    struct rd_batch *b = w->batch = &d->sweep.batches[side];
    enum placing placing = WHOLE;
    w->count = 0;
    for (uint32_t i = first; i != RD_NONE; i = b->records[i].next) {
        const struct rd_kept *k = &b->records[i];
        if (model && strcmp(model, rd_kept_tap(b, k)->model) != 0)
            continue;
        if (w->count == w->capacity && !rd_grow(&w->parts, &w->capacity, w->count + 1, sizeof(*w->parts)))
            return -ENOMEM;
        int64_t shape[RD_MAX_DIMS];
        struct rd_part *part = &w->parts[w->count];
        enum placing own = place(b, part->record = k, w->count ? shape : w->shape, part->offset);
        if (!w->count++)
            w->ndim = k->ndim;
        else if ((own || placing) && (k->ndim != w->ndim || k->dtype != w->parts->record->dtype ||
                                      memcmp(shape, w->shape, k->ndim * sizeof(*shape)) != 0))
            own = ODD_SHARD;
        placing = rd_max(placing, own);
    }
    return (int)placing;
}

static bool is_covered(const struct rd_whole *w)
{
    uint64_t wanted = 0, covered = 0;
    rd_shape_bytes(w->parts->record->dtype, w->shape, w->ndim, &wanted);
    for (size_t i = 0; i < w->count; i++) {
        size_t twin = 0; /* Replicas count once. */
        while (twin < i && (!w->parts[twin].record->nbytes ||
                            memcmp(w->parts[twin].offset, w->parts[i].offset, w->ndim * sizeof(int64_t)) != 0))
            twin++;
        covered += twin == i ? w->parts[i].record->nbytes : 0;
    }
    return covered == wanted;
}

/* A side's record for this rank, else for its first, as a tensor of its own. */
static const struct rd_whole *single(struct rd_whole *one, const struct rd_whole *all, uint32_t rank)
{
    if (!all->count)
        return NULL;
    size_t i = all->count - 1;
    while (i && all->parts[i].record->rank != rank)
        i--;
    *one->parts = (struct rd_part){all->parts[i].record};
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

/* Each record goes with its rank's in the other run; or if that run has no such rank, with its first rank's. */
static int compare_by_rank(struct rd_diff *d, struct rd_error *err)
{
    struct rd_part parts[3];
    struct rd_whole ones[3];
    for (int side = 0; side < 3; side++)
        ones[side].parts = &parts[side];
    bool one_each = d->wholes[0].batch->run->rank_count == 1 && d->wholes[1].batch->run->rank_count == 1;
    int rc = 0;
    for (int side = 0; side < 2 - one_each; side++) {
        for (size_t i = 0; i < d->wholes[side].count && rc == 0; i++) {
            const struct rd_kept *k = d->wholes[side].parts[i].record;
            const struct rd_whole *a = single(&ones[0], &d->wholes[0], k->rank),
                                  *b = single(&ones[1], &d->wholes[1], k->rank);
            bool namesakes = parts[0].record->rank == parts[1].record->rank;
            struct rd_judgement j;
            if (!namesakes && has_rank(d->wholes[!side].batch->run, k->rank)) {
                rc = rd_findings_unmatched(d, side, k) < 0 ? rd_fail_memory(err) : 0;
            } else if ((!side || !namesakes) &&
                       (rc = rd_judge(d, a, b, single(&ones[2], &d->wholes[2], k->rank), &j, err)) == 0) {
                if (j.reason && !strcmp(j.reason, "shape") && a->batch->run->rank_count != b->batch->run->rank_count)
                    j = (struct rd_judgement){RD_UNCOMPARED, "its shape depends on the number of ranks", NAN};
                rd_findings_add(d, a, b, &j);
            }
        }
    }
    return rc;
}

static bool same_slice(const struct rd_whole *a, const struct rd_whole *b)
{
    const struct rd_kept *x = a->parts->record, *y = b->parts->record;
    return x->ndim == y->ndim && !memcmp(a->parts->offset, b->parts->offset, x->ndim * sizeof(int64_t)) &&
           !memcmp(rd_kept_shape(a->batch, x), rd_kept_shape(b->batch, y), x->ndim * sizeof(int64_t));
}

static int compare_model(struct rd_diff *d, const struct rd_identity *s, const char *model, struct rd_error *err)
{
    int placings[3];
    for (int side = 0; side < 3; side++)
        if ((placings[side] = gather(d, side, s->first[side], model)) < 0)
            return rd_fail_memory(err);
    const struct rd_whole *a = &d->wholes[0], *b = &d->wholes[1], *noise = d->wholes[2].count ? &d->wholes[2] : NULL;
    if (!a->count || !b->count) {
        /* With a name map, only A can be filtered by name. */
        for (size_t i = 0; i < a->count + (d->names && a->batch->filter.glob ? 0 : b->count); i++)
            if (rd_findings_unmatched(d, !a->count, (a->count ? a : b)->parts[i].record) < 0)
                return rd_fail_memory(err);
        return 0;
    }
    bool plain = !placings[0] && !placings[1] && placings[2] != SLICE;
    bool cut_alike = placings[0] == placings[1] && same_slice(a, b) && (!noise || same_slice(a, noise));
    if (plain || (cut_alike && (!d->together || (placings[0] == ODD_SHARD && a->count == b->count))))
        return compare_by_rank(d, err);
    if (!d->together)
        return START_OVER;
    struct rd_judgement j = {RD_UNCOMPARED, "a shard is missing, or is no plain slice", NAN};
    int rc = 0;
    if (placings[0] != ODD_SHARD && placings[1] != ODD_SHARD && (!placings[0] || is_covered(a)) &&
        (!placings[1] || is_covered(b)))
        rc = rd_judge(d, a, b, noise && placings[2] != ODD_SHARD && is_covered(noise) ? noise : NULL, &j, err);
    if (rc == 0)
        rd_findings_add(d, a, b, &j);
    return rc;
}

static const char *model_at(const struct rd_diff *d, int side, uint32_t i)
{
    return rd_kept_tap(&d->sweep.batches[side], &d->sweep.batches[side].records[i])->model;
}

/* Two implementations seldom agree on the model's name. So it counts only where one run has a name in several models.
 */
static int compare_slot(struct rd_diff *d, const struct rd_identity *s, struct rd_error *err)
{
    bool several = false;
    for (int side = 0; side < 2; side++)
        for (uint32_t i = s->first[side]; i != RD_NONE; i = d->sweep.batches[side].records[i].next)
            several |= model_at(d, side, i) != model_at(d, side, s->first[side]);
    if (!several)
        return compare_model(d, s, NULL, err);
    json_t *seen = json_object();
    int rc = 0;
    for (int side = 0; side < 2; side++) {
        for (uint32_t i = s->first[side]; i != RD_NONE && rc == 0; i = d->sweep.batches[side].records[i].next) {
            size_t before = json_object_size(seen);
            int number = rd_number_key(seen, "%s", model_at(d, side, i));
            rc = number < 0                 ? rd_fail_memory(err)
                 : (size_t)number == before ? compare_model(d, s, model_at(d, side, i), err)
                                            : 0;
        }
    }
    json_decref(seen);
    return rc;
}

/* Nearly every pair of two healthy runs is like this, and needs no more thought. */
static bool plainly_identical(const struct rd_diff *d, const struct rd_identity *s)
{
    const struct rd_batch *a = &d->sweep.batches[0], *b = &d->sweep.batches[1];
    if (s->first[0] == RD_NONE || s->first[1] == RD_NONE || d->listener)
        return false;
    const struct rd_kept *x = &a->records[s->first[0]], *y = &b->records[s->first[1]];
    bool same =
        x->next == RD_NONE && y->next == RD_NONE && x->rank == y->rank && x->has_stats && y->has_stats &&
        x->stats.hash == y->stats.hash && x->dtype == y->dtype && x->ndim == y->ndim &&
        (x->attributes && y->attributes ? !strcmp(x->attributes, y->attributes) : x->attributes == y->attributes);
    for (uint32_t i = 0; same && i < x->ndim; i++)
        same = rd_kept_shape(a, x)[i] == rd_kept_shape(b, y)[i];
    return same;
}

static int visit(struct rd_sweep *sweep, struct rd_error *err)
{
    struct rd_diff *d = (struct rd_diff *)sweep;
    size_t records = sweep->batches[0].count + sweep->batches[1].count + sweep->batches[2].count, size = 16;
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
        if (plainly_identical(d, &d->slots[i]))
            d->findings.counts[RD_IDENTICAL]++;
        else if ((rc = compare_slot(d, &d->slots[i], err)) == 0 && d->measure.elements > 4096)
            rc = rd_progress_tell(sweep->progress, sweep->done + i * records / d->slot_count, sweep->total, err);
    }
    return rc;
}

/* Under mixed precision, an f32 tensor has the error of the bf16 ones that it was made from, filtered out or not. */
static int survey_dtypes(struct rd_diff *d, struct rd_run *run, struct rd_error *err)
{
    struct rd_cursor *c;
    const struct rd_record *r;
    int rc = rd_cursor_open(&c, run, NULL, err);
    for (int i = 0; rc >= 0 && i < SURVEY_RECORDS && (rc = rd_cursor_next(c, &r, err)) > 0; i++)
        d->coarsest = rd_coarser(d->coarsest, r->dtype);
    rd_cursor_close(c);
    return rd_min(rc, 0);
}

static bool same_ranks(const struct rd_sweep *s)
{
    const struct rd_run *a = s->batches[0].run;
    bool same = true;
    for (const struct rd_batch *b = s->batches + 1; b < s->batches + s->count; b++)
        for (size_t i = 0; same && i < a->rank_count; i++)
            same = b->run->rank_count == a->rank_count && b->run->ranks[i].number == a->ranks[i].number;
    return same;
}

static int sweep_ranks(struct rd_diff *d, struct rd_error *err)
{
    struct rd_sweep *s = &d->sweep;
    const struct rd_run *a = s->batches[0].run;
    bool chosen = s->batches[0].filter.flags & RD_FILTER_RANK;
    int rc = same_ranks(s) ? 0 : START_OVER;
    for (size_t i = 0; i < (chosen ? 1 : a->rank_count) && rc == 0; i++) {
        for (int side = 0; side < s->count && !chosen; side++) {
            s->batches[side].filter.flags |= RD_FILTER_RANK;
            s->batches[side].filter.rank = a->ranks[i].number;
        }
        rc = rd_sweep_run(s, err);
    }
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
    if (d->options.names && (rc = rd_names_parse(d->options.names, &d->names, err)) < 0)
        return rc;
    const char *paths[] = {a, b, d->options.noise};
    for (int side = 0; side < (d->options.noise ? 3 : 2) && rc == 0; side++) {
        struct rd_batch *batch = &d->sweep.batches[side];
        if ((rc = rd_sweep_open(&d->sweep, paths[side], filter, err)) == 0 && !exact)
            rc = survey_dtypes(d, batch->run, err);
        if (side && d->names)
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
    if (rc == 0 && (rc = sweep_ranks(d, err)) == 0 && (rc = rd_findings_conclude(d, answer)) < 0)
        rc = rd_fail_memory(err);
    rd_findings_free(&d->findings);
    rd_sweep_free(&d->sweep);
    for (int side = 0; side < 3; side++)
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
