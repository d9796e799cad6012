/* Pairing the records of a batch by identity, and then by model and rank. */
#include <string.h>

#include "analysis/diff.h"

/* The records that have one identity but for rank and model, chained by rank. */
struct rd_identity {
    int64_t step;
    uint32_t key, place;
    uint32_t repeat; /* A rank may have an identity several times. The Nth of A goes with the Nth of B. */
    uint32_t first[RD_SIDE_COUNT], last[RD_SIDE_COUNT], repeats;
};

static bool slot_matches(const struct rd_identity *s, const struct rd_kept *k, uint32_t repeat)
{
    return s->key == k->key && s->step == k->step && s->place == k->place && s->repeat == repeat;
}

static struct rd_identity *find_slot(struct rd_diff *d, const struct rd_kept *k, uint32_t repeat, size_t mask)
{
    uint64_t spread = ((uint64_t)k->step * 1000003 + k->place + ((uint64_t)repeat << 32)) * RD_HASH_STRIDE;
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
        .place = k->place,
        .repeat = repeat,
        .first = {RD_NONE, RD_NONE, RD_NONE},
    };
    d->table[at] = (uint32_t)d->slot_count; /* The table holds 1 + a slot's number, so that 0 is a free place. */
    return added;
}

static enum rd_note note_of_place(uint32_t place)
{
    if (place == RD_PLACE_EARLIER_SUM)
        return RD_NOTE_EARLIER_SUM;
    return place == RD_PLACE_BEFORE_FINAL ? RD_NOTE_BEFORE_FINAL : RD_NOTE_ONE_RUNS_FINAL;
}

static int chain_side(struct rd_diff *d, int side, size_t mask)
{
    struct rd_batch *b = &d->sweep.batches[side];
    size_t guess = 0; /* Runs mostly have the same order, so the slot after the last one is tried first. */
    for (uint32_t i = 0; i < b->count; i++) {
        struct rd_kept *k = &b->records[i];
        if (rd_place_has_no_partner(k->place)) {
            if (side != RD_SIDE_NOISE)
                rd_findings_note(d, note_of_place(k->place), side, k);
            continue;
        }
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

/* Why a record needs no partner, or RD_NOTE_END if it does. */
static enum rd_note excuse_for(struct rd_diff *d, enum rd_side side, const struct rd_kept *k)
{
    enum rd_side other = side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A;
    uint32_t kind = rd_kept_tap(&d->sweep.batches[side], k)->kind;
    if (k->key & RD_KEY_RECOMPUTED)
        return RD_NOTE_RECOMPUTED;
    if (rd_kind_scalar(kind) && !rd_batch_run_has(&d->sweep.batches[other], kind))
        return RD_NOTE_ONE_RUNS_KIND;
    if (kind == RD_KIND_LOSS && rd_calls_split_loss(&d->calls, k))
        return RD_NOTE_PART;
    return k->is_final && rd_calls_missed_optimizer(&d->calls, other) ? RD_NOTE_ONE_RUNS_FINAL : RD_NOTE_END;
}

static int add_unmatched(struct rd_diff *d, enum rd_side side, const struct rd_kept *k, struct rd_error *err)
{
    enum rd_note excuse = excuse_for(d, side, k);
    if (excuse != RD_NOTE_END) {
        rd_findings_note(d, excuse, side, k);
        return 0;
    }
    return rd_findings_unmatched(d, side, k) < 0 ? rd_fail_memory(err) : 0;
}

static int add_all_unmatched(struct rd_diff *d, enum rd_side side, struct rd_error *err)
{
    /* With a name map, only A can be filtered by name, so B's other records are not missing from A. */
    if (side == RD_SIDE_B && d->names && d->sweep.batches[RD_SIDE_A].filter.glob)
        return 0;
    int rc = 0;
    for (size_t i = 0; i < d->wholes[side].count && rc == 0; i++)
        rc = add_unmatched(d, side, d->wholes[side].parts[i].record, err);
    return rc;
}

/* A difference counts only if the two records stand for the same thing. */
static int add_pair(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b, struct rd_comparison *j,
                    struct rd_error *err)
{
    if (j->outcome == RD_DIFFERENT) {
        const char *doubt;
        int rc = rd_calls_doubt(&d->calls, a->parts->record, b->parts->record, &doubt, err);
        if (rc < 0)
            return rc;
        if (doubt && rd_kind_scalar(rd_kept_tap(a->batch, a->parts->record)->kind)) {
            rd_findings_note(d, RD_NOTE_PART, RD_SIDE_A, a->parts->record);
            return 0;
        }
        if (doubt) {
            *j = rd_uncompared(doubt);
            d->findings.splits_differ = true;
        }
    }
    return rd_findings_add(d, a, b, j) < 0 ? rd_fail_memory(err) : 0;
}

/* Whether a side's job had no such rank, as opposed to a rank whose records are missing. */
static bool job_lacks_rank(const struct rd_diff *d, enum rd_side side, uint32_t rank)
{
    return d->world_sizes[RD_SIDE_A] != d->world_sizes[RD_SIDE_B] && rank >= d->world_sizes[side] &&
           rank > d->sweep.batches[side].run->ranks[d->sweep.batches[side].run->rank_count - 1].number;
}

/* A record goes with the same rank's in the other run. If that job was too small to have the rank, the record may be a
 * replica of the first rank's. Only parameters, their gradients and the job's scalars are expected to be. */
static int compare_record(struct rd_diff *d, enum rd_side side, const struct rd_kept *k, struct rd_error *err)
{
    struct rd_part parts[RD_SIDE_COUNT];
    struct rd_whole a, b, noise;
    rd_whole_of_rank(&a, &parts[RD_SIDE_A], &d->wholes[RD_SIDE_A], k->rank);
    rd_whole_of_rank(&b, &parts[RD_SIDE_B], &d->wholes[RD_SIDE_B], k->rank);
    bool same_rank = a.parts->record->rank == b.parts->record->rank;
    if (!same_rank && !job_lacks_rank(d, side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A, k->rank))
        return add_unmatched(d, side, k, err);
    if (same_rank && side == RD_SIDE_B) /* The pair was compared from A's side. */
        return 0;
    bool has_noise = d->wholes[RD_SIDE_NOISE].count;
    if (has_noise)
        rd_whole_of_rank(&noise, &parts[RD_SIDE_NOISE], &d->wholes[RD_SIDE_NOISE], k->rank);
    struct rd_comparison j;
    int rc = rd_compare_tensors(d, &a, &b, has_noise ? &noise : NULL, &j, err);
    if (rc < 0)
        return rc;
    if (j.outcome == RD_DIFFERENT && !strcmp(j.reason, "shape") && d->calls.ranks_differ)
        j = rd_uncompared("its shape depends on the number of ranks");
    uint32_t kind = rd_kept_tap(a.batch, a.parts->record)->kind;
    if (j.outcome == RD_DIFFERENT && !same_rank && !rd_kind_of_parameter(kind) && !rd_kind_scalar(kind))
        return add_unmatched(d, side, k, err);
    return add_pair(d, &a, &b, &j, err);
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

/* Compare the tensors that each side's shards make up. */
static int compare_joined(struct rd_diff *d, struct rd_error *err)
{
    struct rd_whole *a = &d->wholes[RD_SIDE_A], *b = &d->wholes[RD_SIDE_B], *noise = &d->wholes[RD_SIDE_NOISE];
    const char *problem = rd_whole_join(a);
    if (!problem)
        problem = rd_whole_join(b);
    struct rd_comparison j = rd_uncompared(problem);
    if (!problem) {
        bool has_noise = noise->count && !rd_whole_join(noise);
        int rc = rd_compare_tensors(d, a, b, has_noise ? noise : NULL, &j, err);
        if (rc < 0)
            return rc;
    }
    return add_pair(d, a, b, &j, err);
}

static bool same_first_slice(const struct rd_whole *a, const struct rd_whole *b)
{
    return a->ndim == b->ndim && rd_same_slice(a->parts, b->parts, a->ndim);
}

static int compare_model(struct rd_diff *d, const struct rd_identity *s, const char *model, struct rd_error *err)
{
    for (int side = 0; side < RD_SIDE_COUNT; side++)
        if (rd_whole_gather(&d->wholes[side], &d->sweep.batches[side], s->first[side], model) < 0)
            return rd_fail_memory(err);
    const struct rd_whole *a = &d->wholes[RD_SIDE_A], *b = &d->wholes[RD_SIDE_B], *noise = &d->wholes[RD_SIDE_NOISE];
    if (!a->count)
        return add_all_unmatched(d, RD_SIDE_B, err);
    if (!b->count)
        return add_all_unmatched(d, RD_SIDE_A, err);
    if (a->layout == RD_LAYOUT_WHOLE && b->layout == RD_LAYOUT_WHOLE && noise->layout != RD_LAYOUT_SLICES)
        return compare_by_rank(d, err);
    bool cut_alike = a->layout == b->layout && same_first_slice(a, b) && (!noise->count || same_first_slice(a, noise));
    if (!d->together)
        return cut_alike ? compare_by_rank(d, err) : RD_START_OVER;
    if (cut_alike && a->layout == RD_LAYOUT_IRREGULAR && a->count == b->count)
        return compare_by_rank(d, err);
    return compare_joined(d, err);
}

static const char *model_at(const struct rd_diff *d, int side, uint32_t i)
{
    return rd_kept_tap(&d->sweep.batches[side], &d->sweep.batches[side].records[i])->model;
}

/* Whether each side has the record in another model, and one of those is in both runs. */
static bool mixes_models(const struct rd_diff *d, const struct rd_identity *s)
{
    if (s->first[RD_SIDE_A] == RD_NONE || s->first[RD_SIDE_B] == RD_NONE)
        return false;
    const struct rd_table *of_a = &d->sweep.batches[RD_SIDE_A].catalog.models,
                          *of_b = &d->sweep.batches[RD_SIDE_B].catalog.models;
    if (of_a->count < 2 && of_b->count < 2)
        return false;
    const char *a = model_at(d, RD_SIDE_A, s->first[RD_SIDE_A]), *b = model_at(d, RD_SIDE_B, s->first[RD_SIDE_B]);
    return strcmp(a, b) != 0 && (rd_table_find(of_b, a) >= 0 || rd_table_find(of_a, b) >= 0);
}

/* Two implementations seldom agree on the model's name. So that name counts only where a run has several models. */
static int compare_slot(struct rd_diff *d, const struct rd_identity *s, struct rd_error *err)
{
    bool several = mixes_models(d, s);
    for (int side = 0; side < 2; side++)
        for (uint32_t i = s->first[side]; i != RD_NONE; i = d->sweep.batches[side].records[i].next)
            if (model_at(d, side, i) != model_at(d, side, s->first[side]))
                several = true;
    if (!several)
        return compare_model(d, s, NULL, err);
    struct rd_table seen = {0};
    int rc = 0;
    for (int side = 0; side < 2; side++) {
        for (uint32_t i = s->first[side]; i != RD_NONE && rc == 0; i = d->sweep.batches[side].records[i].next) {
            size_t before = seen.count;
            int number = rd_table_add(&seen, model_at(d, side, i));
            if (number < 0)
                rc = rd_fail_memory(err);
            else if ((size_t)number == before) /* The model has not been seen before. */
                rc = compare_model(d, s, model_at(d, side, i), err);
        }
    }
    rd_table_free(&seen);
    return rc;
}

static bool may_be_shard(const char *attributes)
{
    return attributes && strstr(attributes, "shard");
}

static bool placed_alike(const char *a, const char *b)
{
    return (a && b && !strcmp(a, b)) || (!may_be_shard(a) && !may_be_shard(b));
}

/* This is the fast path: nearly every pair of two healthy runs is one record on each side, with the same hash. */
static bool plainly_identical(const struct rd_diff *d, const struct rd_identity *s)
{
    const struct rd_batch *a = &d->sweep.batches[0], *b = &d->sweep.batches[1];
    if (s->first[0] == RD_NONE || s->first[1] == RD_NONE)
        return false;
    const struct rd_kept *x = &a->records[s->first[0]], *y = &b->records[s->first[1]];
    if (x->next != RD_NONE || y->next != RD_NONE || x->rank != y->rank)
        return false;
    if (!x->has_stats || !y->has_stats || x->stats.hash != y->stats.hash || mixes_models(d, s))
        return false;
    if (x->payload == RD_PAYLOAD_DAMAGED || y->payload == RD_PAYLOAD_DAMAGED)
        return false;
    if (d->together && may_be_shard(x->attributes)) /* It may be all that is left of its tensor. */
        return false;
    if (x->dtype != y->dtype || x->ndim != y->ndim || !placed_alike(x->attributes, y->attributes))
        return false;
    return rd_same_sizes(rd_kept_shape(a, x), rd_kept_shape(b, y), x->ndim);
}

int rd_pair_batches(struct rd_diff *d, struct rd_error *err)
{
    struct rd_sweep *sweep = &d->sweep;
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
            const struct rd_kept *k = &sweep->batches[RD_SIDE_A].records[d->slots[i].first[RD_SIDE_A]];
            rc = rd_findings_identical(d, k) < 0 ? rd_fail_memory(err) : 0;
            continue;
        }
        rc = compare_slot(d, &d->slots[i], err);
        if (rc == 0 && d->measure.elements > 4096)
            rc = rd_progress_tell(sweep->progress, sweep->done + i * records / d->slot_count, sweep->total, err);
    }
    return rc;
}
