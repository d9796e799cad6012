/* Making pairs of tensors from records that are partners: by model and rank, or by joining shards. */
#include "answers/diff/diff.h"

void rd_pairs_pass_over(struct rd_pairing *pairing, enum rd_side side, const struct rd_kept *k)
{
    enum rd_ground ground = RD_GROUND_ONE_RUNS_FINAL;
    if (k->place == RD_PLACE_EARLIER_SUM)
        ground = RD_GROUND_EARLIER_SUM;
    else if (k->place == RD_PLACE_BEFORE_FINAL)
        ground = RD_GROUND_BEFORE_FINAL;
    rd_findings_set_aside(&((struct rd_diff *)pairing)->findings, ground, side, k);
}

/* Why a record needs no partner, or RD_NO_GROUND if it does. */
static enum rd_ground excuse_for(struct rd_diff *d, enum rd_side side, const struct rd_kept *k)
{
    enum rd_side other = side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A;
    uint32_t kind = rd_kept_tap(rd_diff_batch(d, side), k)->kind;
    if (k->key & RD_KEY_RECOMPUTED)
        return RD_GROUND_RECOMPUTED;
    if (rd_kind_scalar(kind) && !rd_batch_run_has(rd_diff_batch(d, other), kind))
        return RD_GROUND_ONE_RUNS_KIND;
    if (kind == RD_KIND_LOSS && rd_calls_split_loss(&d->pairing.calls, k))
        return RD_GROUND_SCALAR_OF_PART;
    return k->is_final && rd_calls_missed_optimizer(&d->pairing.calls, other) ? RD_GROUND_ONE_RUNS_FINAL : RD_NO_GROUND;
}

static int add_unmatched(struct rd_diff *d, enum rd_side side, const struct rd_kept *k, struct rd_error *err)
{
    enum rd_ground excuse = excuse_for(d, side, k);
    if (excuse != RD_NO_GROUND) {
        rd_findings_set_aside(&d->findings, excuse, side, k);
        return 0;
    }
    return rd_findings_unmatched(&d->findings, side, k) < 0 ? rd_fail_memory(err) : 0;
}

static int add_all_unmatched(struct rd_diff *d, enum rd_side side, struct rd_error *err)
{
    /* With a name map, only A can be filtered by name, so B's other records are not missing from A. */
    if (side == RD_SIDE_B && d->question.options.names && rd_diff_reading(d, RD_SIDE_A)->filter.glob)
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
    uint32_t kind = rd_kept_tap(a->batch, a->parts->record)->kind;
    if (j->outcome == RD_DIFFERENT || j->ground == RD_GROUND_NOISE) {
        enum rd_ground doubt;
        int rc = rd_doubt_pair(d, a->parts->record, b->parts->record, &doubt, err);
        if (rc < 0)
            return rc;
        if (doubt && rd_kind_scalar(kind)) {
            rd_findings_set_aside(&d->findings, RD_GROUND_SCALAR_OF_PART, RD_SIDE_A, a->parts->record);
            return 0;
        }
        if (doubt) {
            *j = rd_uncompared(doubt);
            d->findings.splits_differ = true;
        }
    }
    bool is_weight_as_is = kind == RD_KIND_PARAM && j->outcome <= RD_CLOSE && !j->layout && a->ndim > 1;
    if ((is_weight_as_is && rd_note_weight(d, a) < 0) || rd_drift_add(d, a, j) < 0)
        return rd_fail_memory(err);
    return rd_findings_add(&d->findings, a, b, j) < 0 ? rd_fail_memory(err) : 0;
}

/* Whether a side's job had no such rank, as opposed to a rank whose records are missing. */
static bool job_lacks_rank(struct rd_diff *d, enum rd_side side, uint32_t rank)
{
    return d->world_sizes[RD_SIDE_A] != d->world_sizes[RD_SIDE_B] && rank >= d->world_sizes[side] &&
           rank > rd_diff_reading(d, side)->run->ranks[rd_diff_reading(d, side)->run->rank_count - 1].number;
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
    if (j.outcome == RD_DIFFERENT && j.reason == RD_REASON_SHAPE && d->pairing.calls.ranks_differ)
        j = rd_uncompared(RD_GROUND_SHAPE_BY_RANKS);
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
    if (a->batch->reading.run->rank_count == 1 && b->batch->reading.run->rank_count == 1)
        return rc;
    for (size_t i = 0; i < b->count && rc == 0; i++)
        rc = compare_record(d, RD_SIDE_B, b->parts[i].record, err);
    return rc;
}

/* Compare the tensors that each side's shards make up. */
static int compare_joined(struct rd_diff *d, struct rd_error *err)
{
    struct rd_whole *a = &d->wholes[RD_SIDE_A], *b = &d->wholes[RD_SIDE_B], *noise = &d->wholes[RD_SIDE_NOISE];
    enum rd_join problem = rd_whole_join(a);
    if (!problem)
        problem = rd_whole_join(b);
    struct rd_comparison j =
        rd_uncompared(problem == RD_JOIN_MIXED_ATTEMPTS ? RD_GROUND_MIXED_ATTEMPTS : RD_GROUND_MISSING_SHARD);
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

static int compare_model(struct rd_diff *d, const struct rd_partners *s, const char *model, struct rd_error *err)
{
    for (int side = 0; side < RD_SIDE_COUNT; side++)
        if (rd_whole_gather(&d->wholes[side], rd_diff_batch(d, side), s->first[side], model) < 0)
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

static const char *model_at(struct rd_diff *d, int side, uint32_t i)
{
    return rd_kept_tap(rd_diff_batch(d, side), &rd_diff_batch(d, side)->records[i])->model;
}

/* Whether each side has the record in another model, and one of those is in both runs. */
static bool mixes_models(struct rd_diff *d, const struct rd_partners *s)
{
    if (s->first[RD_SIDE_A] == RD_NONE || s->first[RD_SIDE_B] == RD_NONE)
        return false;
    const struct rd_table *of_a = &rd_diff_reading(d, RD_SIDE_A)->catalog.models,
                          *of_b = &rd_diff_reading(d, RD_SIDE_B)->catalog.models;
    if (of_a->count < 2 && of_b->count < 2)
        return false;
    const char *a = model_at(d, RD_SIDE_A, s->first[RD_SIDE_A]), *b = model_at(d, RD_SIDE_B, s->first[RD_SIDE_B]);
    return strcmp(a, b) != 0 && (rd_table_find(of_b, a) >= 0 || rd_table_find(of_a, b) >= 0);
}

/* Two implementations seldom agree on the model's name. So that name counts only where a run has several models. */
static int compare_partners(struct rd_diff *d, const struct rd_partners *s, struct rd_error *err)
{
    bool several = mixes_models(d, s);
    for (int side = 0; side < 2; side++)
        for (uint32_t i = s->first[side]; i != RD_NONE; i = rd_diff_batch(d, side)->records[i].next)
            if (model_at(d, side, i) != model_at(d, side, s->first[side]))
                several = true;
    if (!several)
        return compare_model(d, s, NULL, err);
    struct rd_table seen = {0};
    int rc = 0;
    for (int side = 0; side < 2; side++) {
        for (uint32_t i = s->first[side]; i != RD_NONE && rc == 0; i = rd_diff_batch(d, side)->records[i].next) {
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

static bool is_shard(struct rd_batch *batch, const struct rd_kept *k)
{
    return rd_kept_facts(batch, k)->place;
}

/* This is the fast path: nearly every pair of two healthy runs is one record on each side, with the same hash. */
static bool are_plainly_identical(struct rd_diff *d, const struct rd_partners *s)
{
    struct rd_batch *a = rd_diff_batch(d, RD_SIDE_A), *b = rd_diff_batch(d, RD_SIDE_B);
    if (s->first[0] == RD_NONE || s->first[1] == RD_NONE)
        return false;
    const struct rd_kept *x = &a->records[s->first[0]], *y = &b->records[s->first[1]];
    if (x->next != RD_NONE || y->next != RD_NONE || x->rank != y->rank)
        return false;
    if (!x->has_stats || !y->has_stats || x->stats.hash != y->stats.hash || mixes_models(d, s))
        return false;
    if (x->payload == RD_PAYLOAD_DAMAGED || y->payload == RD_PAYLOAD_DAMAGED || x->dtype != y->dtype ||
        x->ndim != y->ndim)
        return false;
    if (rd_kept_tap(a, x)->kind == RD_KIND_PARAM && !rd_diff_is_exact(d) &&
        x->step == a->reading.run->status.first_step)
        return false; /* Its layout must be noted. */
    bool is_labelled_alike = x->attributes && y->attributes && !strcmp(x->attributes, y->attributes);
    /* With all ranks together, a shard may be all that is left of its tensor. */
    if ((d->together || !is_labelled_alike) && (is_shard(a, x) || is_shard(b, y)))
        return false;
    return rd_same_sizes(rd_kept_shape(a, x), rd_kept_shape(b, y), x->ndim);
}

int rd_pairs_visit(struct rd_pairing *pairing, const struct rd_partners *partners, struct rd_error *err)
{
    struct rd_diff *d = (struct rd_diff *)pairing;
    if (!are_plainly_identical(d, partners))
        return compare_partners(d, partners, err);
    const struct rd_kept *k = &rd_diff_batch(d, RD_SIDE_A)->records[partners->first[RD_SIDE_A]];
    return rd_findings_identical(&d->findings, k) < 0 ? rd_fail_memory(err) : 0;
}
