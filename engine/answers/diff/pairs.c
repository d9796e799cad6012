/* Making pairs of tensors from records that are partners: by model and rank, or by joining them. */
#include <stdlib.h>

#include "answers/diff/diff.h"

void rd_pairs_pass_over(struct rd_pairing *pairing, enum rd_side side, const struct rd_kept *k)
{
    enum rd_ground ground = RD_GROUND_ONE_RUNS_FINAL;
    if (k->place == RD_PLACE_EARLIER_SUM)
        ground = RD_GROUND_EARLIER_SUM;
    else if (k->place == RD_PLACE_BEFORE_FINAL)
        ground = RD_GROUND_BEFORE_FINAL;
    else if (k->place == RD_PLACE_BOUNDARY)
        ground = RD_GROUND_BOUNDARY;
    rd_findings_set_aside(&((struct rd_diff *)pairing)->findings, ground, side, k);
}

/* Why a record needs no partner, or RD_NO_GROUND if it does. */
static enum rd_ground excuse_for(struct rd_diff *d, enum rd_side side, const struct rd_kept *k)
{
    enum rd_side other = side == RD_SIDE_A ? RD_SIDE_B : RD_SIDE_A;
    const struct rd_tap_entry *tap = rd_kept_tap(rd_diff_batch(d, side), k);
    uint32_t kind = tap->kind;
    if (k->key & RD_KEY_RECOMPUTED)
        return RD_GROUND_RECOMPUTED;
    if (rd_kind_scalar(kind) && !rd_batch_run_has(rd_diff_batch(d, other), kind))
        return RD_GROUND_ONE_RUNS_KIND;
    if (kind == RD_KIND_CLIP || (kind == RD_KIND_LOSS && rd_calls_split_loss(&d->pairing.calls, k)))
        return RD_GROUND_SCALAR_OF_PART;
    const bool *has_stages = d->pairing.calls.divisions.has_stages;
    if (rd_kind_scalar(kind) && d->together && (has_stages[side] || (has_stages[other] && kind == RD_KIND_GRAD_NORM)))
        return RD_GROUND_SCALAR_OF_PART; /* Each stage may have its own optimizer, and clip in its own way. */
    const struct rd_call_tally *calls = rd_calls_tally(&d->pairing.calls, k);
    bool is_only_here = calls && !calls->calls[other] && rd_division_of(&d->pairing.calls.divisions, tap, k->step);
    /* A layout may pass positions as an input. A wrapper may hand out the outputs anew, so that no gradient reaches
     * one. */
    if ((kind == RD_KIND_INPUT || kind == RD_KIND_GRAD_OUTPUT) && d->together && tap->flags & RD_TAP_MODEL &&
        is_only_here)
        return RD_GROUND_ONE_LAYOUTS;
    return k->is_final && rd_calls_missed_optimizer(&d->pairing.calls, other) ? RD_GROUND_ONE_RUNS_FINAL : RD_NO_GROUND;
}

/* Something is amiss between runs that go rank by rank. They may only divide their work differently. */
static int seek_division(struct rd_diff *d, const struct rd_kept *k, bool is_unmatched, struct rd_error *err)
{
    struct rd_calls *calls = &d->pairing.calls;
    if (d->together || d->has_sought_division)
        return 0;
    d->has_sought_division = true;
    int rc = rd_calls_divide(calls, k->step, k->step, err);
    d->findings.goes_by_time = calls->divisions.has_stages[RD_SIDE_A];
    bool has_stages = d->findings.goes_by_time || calls->divisions.has_stages[RD_SIDE_B];
    if (rc == 0 && (rd_is_stacked_at(&calls->divisions, k->step) || (has_stages && is_unmatched)))
        return RD_START_OVER;
    return rc;
}

static int add_unmatched(struct rd_diff *d, enum rd_side side, const struct rd_kept *k, struct rd_error *err)
{
    int rc = seek_division(d, k, true, err);
    if (rc)
        return rc;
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
    for (size_t i = 0; i < d->wholes[side].member_count && rc == 0; i++)
        rc = add_unmatched(d, side, d->wholes[side].members[i].record, err);
    return rc;
}

/* A difference counts only if the two records stand for the same thing. */
static int add_pair(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b, struct rd_comparison *j,
                    const struct rd_division *division, struct rd_error *err)
{
    uint32_t kind = rd_kept_tap(a->batch, a->record)->kind;
    int rc = j->outcome > RD_CLOSE ? seek_division(d, a->record, false, err) : 0;
    if (rc)
        return rc;
    if (j->outcome == RD_DIFFERENT || j->ground == RD_GROUND_NOISE) {
        enum rd_ground doubt;
        rc = rd_doubt_pair(d, a, b, division, &doubt, err);
        if (rc < 0)
            return rc;
        if (doubt == RD_GROUND_SCALAR_OF_PART || (doubt && rd_kind_scalar(kind))) {
            rd_findings_set_aside(&d->findings, RD_GROUND_SCALAR_OF_PART, RD_SIDE_A, a->record);
            return 0;
        }
        if (doubt) {
            *j = rd_uncompared(doubt);
            d->findings.splits_differ = true;
        }
    }
    struct rd_culprits culprits = {};
    if (a->members && rd_findings_want_culprits(&d->findings, a, j))
        rc = rd_find_culprits(d, j, &culprits, err);
    bool is_weight_as_is = kind == RD_KIND_PARAM && j->outcome <= RD_CLOSE && !j->layout && a->ndim > 1;
    if (rc == 0 && ((is_weight_as_is && rd_note_weight(d, a) < 0) || rd_drift_add(d, a, j) < 0 ||
                    rd_findings_add(&d->findings, a, b, j, a->members ? &culprits : NULL) < 0))
        rc = rd_fail_memory(err);
    rd_culprits_free(&culprits);
    return rc;
}

/* A record goes with the same rank's in the other run. */
static int compare_record(struct rd_diff *d, enum rd_side side, const struct rd_kept *k, struct rd_error *err)
{
    struct rd_part parts[RD_SIDE_COUNT];
    struct rd_whole a, b, noise;
    rd_whole_of_rank(&a, &parts[RD_SIDE_A], &d->wholes[RD_SIDE_A], k->rank);
    rd_whole_of_rank(&b, &parts[RD_SIDE_B], &d->wholes[RD_SIDE_B], k->rank);
    if (a.record->rank != b.record->rank)
        return add_unmatched(d, side, k, err);
    if (side == RD_SIDE_B) /* The pair was compared from A's side. */
        return 0;
    bool has_noise = d->wholes[RD_SIDE_NOISE].member_count;
    if (has_noise)
        rd_whole_of_rank(&noise, &parts[RD_SIDE_NOISE], &d->wholes[RD_SIDE_NOISE], k->rank);
    struct rd_comparison j;
    int rc = rd_compare_tensors(d, &a, &b, has_noise ? &noise : NULL, &j, err);
    return rc < 0 ? rc : add_pair(d, &a, &b, &j, NULL, err);
}

static int compare_by_rank(struct rd_diff *d, struct rd_error *err)
{
    int rc = 0;
    for (int side = 0; side < 2; side++)
        for (size_t i = 0; i < d->wholes[side].member_count && rc == 0; i++)
            rc = compare_record(d, side, d->wholes[side].members[i].record, err);
    return rc;
}

static int compare_joined(struct rd_diff *d, struct rd_error *err)
{
    struct rd_whole *a = &d->wholes[RD_SIDE_A];
    const struct rd_division *division;
    struct rd_comparison j;
    int rc = rd_compare_joined(d, &j, &division, err);
    if (rc == 0)
        rc = add_pair(d, a, &d->wholes[RD_SIDE_B], &j, division, err);
    if (rd_kind_of_batch(rd_kept_tap(a->batch, a->record)->kind)) {
        bool is_sum = j.is_sum_of_ranks && j.outcome <= RD_CLOSE;
        free(d->findings.last.record);
        d->findings.last = (struct rd_hindsight){
            .record = is_sum || j.ground == RD_GROUND_UNPLACED ? rd_copy_of_kept(a->batch, a->record) : NULL,
            .is_sum = is_sum,
            .may_be_chunks = j.may_be_chunks,
        };
    }
    return rc;
}

/* It is 0 for a record that is a whole tensor, or whose place is not known. */
static uint64_t key_of_place(const struct rd_whole *w, size_t member)
{
    const struct rd_kept *k = w->members[member].record;
    const struct rd_shard_place *place = rd_kept_facts(w->batch, k)->place;
    if (!place || !place->form)
        return 0;
    bool is_whole = place->form == RD_PLACE_SPANS && place->term_count == 1 && place->ndim == k->ndim;
    for (uint32_t d = 0; d < place->ndim && is_whole; d++)
        is_whole = place->axes[d].size == rd_kept_shape(w->batch, k)[d] && place->axes[d].span_count == 1;
    return is_whole ? 0 : rd_hash_mix(place->key, rd_kept_elements(k));
}

/* With `strictly`, the runs must also have it on the same ranks, in the same sizes. */
static bool are_cut_alike(const struct rd_whole *a, const struct rd_whole *b, bool strictly)
{
    for (size_t i = 0; i < rd_min(a->member_count, b->member_count); i++) {
        const struct rd_kept *x = a->members[i].record, *y = b->members[i].record;
        bool is_alike = x->rank == y->rank && !x->is_stacked && rd_kept_elements(x) == rd_kept_elements(y);
        if (key_of_place(a, i) != key_of_place(b, i) || (strictly && !is_alike))
            return false;
    }
    return !strictly || !b->member_count || a->member_count == b->member_count;
}

static void pass_over_placeholders(struct rd_diff *d, enum rd_side side)
{
    struct rd_whole *w = &d->wholes[side];
    size_t count = rd_whole_drop_placeholders(w);
    for (size_t i = 0; i < count && side != RD_SIDE_NOISE; i++)
        rd_findings_set_aside(&d->findings, RD_GROUND_BOUNDARY, side, w->members[w->member_count + i].record);
}

static int compare_model(struct rd_diff *d, const struct rd_partners *s, const char *model, struct rd_error *err)
{
    for (int side = 0; side < RD_SIDE_COUNT; side++)
        if (rd_whole_gather(&d->wholes[side], rd_diff_batch(d, side), s->first[side], model) < 0)
            return rd_fail_memory(err);
    for (int side = 0; side < RD_SIDE_COUNT && d->together; side++)
        if (d->pairing.calls.divisions.has_stages[side])
            pass_over_placeholders(d, side);
    const struct rd_whole *a = &d->wholes[RD_SIDE_A], *b = &d->wholes[RD_SIDE_B], *noise = &d->wholes[RD_SIDE_NOISE];
    if (!a->member_count)
        return add_all_unmatched(d, RD_SIDE_B, err);
    if (!b->member_count)
        return add_all_unmatched(d, RD_SIDE_A, err);
    bool is_alike = are_cut_alike(a, b, d->together) && are_cut_alike(a, noise, d->together);
    if (!d->together)
        return is_alike ? compare_by_rank(d, err) : RD_START_OVER;
    d->findings.goes_by_time = d->pairing.calls.divisions.has_stages[d->pairing.leader];
    bool has_all_ranks = a->member_count == a->batch->reading.run->rank_count && !d->pairing.calls.ranks_differ;
    return is_alike && has_all_ranks && !key_of_place(a, 0) ? compare_by_rank(d, err) : compare_joined(d, err);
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
    struct rd_table seen = {};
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

/* This spares parsing the attributes. */
static bool may_be_narrowed(const struct rd_kept *k)
{
    return k->attributes && strstr(k->attributes, "\"stored\"");
}

/* This is the fast path: nearly every pair of two healthy runs is one record on each side, with the same hash. */
static bool are_plainly_identical(struct rd_diff *d, const struct rd_partners *s)
{
    struct rd_batch *a = rd_diff_batch(d, RD_SIDE_A), *b = rd_diff_batch(d, RD_SIDE_B);
    if (s->first[0] == RD_NONE || s->first[1] == RD_NONE)
        return false;
    const struct rd_kept *x = &a->records[s->first[0]], *y = &b->records[s->first[1]];
    if (x->next != RD_NONE || y->next != RD_NONE || x->rank != y->rank || d->together)
        return false;
    if (!x->has_stats || !y->has_stats || x->stats.hash != y->stats.hash || mixes_models(d, s))
        return false;
    if (x->payload == RD_PAYLOAD_DAMAGED || y->payload == RD_PAYLOAD_DAMAGED || x->dtype != y->dtype ||
        x->ndim != y->ndim)
        return false;
    if (rd_kept_tap(a, x)->kind == RD_KIND_PARAM && !rd_diff_is_exact(d) &&
        x->step == a->reading.run->status.first_step)
        return false; /* Its layout must be noted. */
    if (may_be_narrowed(x) || may_be_narrowed(y))
        return false;
    bool is_labelled_alike = x->attributes && y->attributes && !strcmp(x->attributes, y->attributes);
    if (!is_labelled_alike && (is_shard(a, x) || is_shard(b, y)))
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
