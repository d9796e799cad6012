#include "model/combined.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model/whole.h"
#include "stats/histogram.h"

#define NORM_ROUNDING 1e-4 /* Two norms of the same gradients agree to this, relatively. */

static double mean_of_all_values(const struct rd_stats *s)
{
    if (s->nan || (s->pos_inf && s->neg_inf))
        return NAN;
    if (s->pos_inf || s->neg_inf)
        return s->pos_inf ? INFINITY : -INFINITY;
    return s->mean;
}

/* The norm before clipping */

static void enter_step(struct rd_unclipper *u, const struct rd_record *r)
{
    if (u->rank != r->rank || u->attempt != r->attempt || u->step != r->step)
        *u = (struct rd_unclipper){.rank = r->rank, .attempt = r->attempt, .step = r->step};
}

static void forget_clips(struct rd_unclipper *u)
{
    u->clip_count = 0;
    u->has_stepped = false;
}

void rd_unclipper_add_clip(struct rd_unclipper *u, const struct rd_record *r)
{
    enter_step(u, r);
    if (u->has_stepped)
        forget_clips(u);
    if (u->clip_count < RD_UNCLIPPER_ROOM)
        u->clips[u->clip_count++] = (struct rd_clip){.factor = mean_of_all_values(r->stats)};
}

/* The tap's own place, or else a free one, or else the last. */
static struct rd_backward_norm *place_of_norm(struct rd_unclipper *u, size_t tap)
{
    struct rd_backward_norm *place = &u->norms[RD_UNCLIPPER_ROOM - 1];
    for (struct rd_backward_norm *norm = u->norms; norm < u->norms + RD_UNCLIPPER_ROOM; norm++) {
        if (norm->is_set && norm->tap == tap)
            return norm;
        if (!norm->is_set)
            place = norm;
    }
    return place;
}

/* A loss scaler's scale is a power of two, and is in the norm after a backward pass but not in the final one.
 * Returns 0 if no such scale leads from the one to the other. */
static double find_loss_scale(double norm, double clip, double final)
{
    double ratio = norm * clip / final, scale = exp2(round(log2(ratio)));
    return fabs(ratio / scale - 1) < NORM_ROUNDING ? scale : 0;
}

/* A clip does not say whose gradients it was for, so the two norms pick one that fits. Returns NULL if none does. */
static struct rd_clip *find_clip(struct rd_unclipper *u, double before, double final)
{
    struct rd_clip *shared = NULL;
    for (struct rd_clip *clip = u->clips; clip < u->clips + u->clip_count; clip++) {
        if (find_loss_scale(before, clip->factor, final) == 0)
            continue;
        if (!clip->is_taken)
            return clip;
        shared = clip;
    }
    return shared;
}

/* `before` is the norm after the backward pass, or NULL if that is not known. */
static struct rd_unclipped unclip(struct rd_unclipper *u, const double *before, double final)
{
    if (before) {
        struct rd_clip *clip = find_clip(u, *before, final);
        if (clip)
            clip->is_taken = true;
        double scale = find_loss_scale(*before, clip ? clip->factor : 1, final);
        if (scale > 0)
            return (struct rd_unclipped){.value = *before / scale};
        if (!isfinite(*before) || *before == 0)
            return (struct rd_unclipped){.value = *before};
    }
    if (u->clip_count == 1 && !u->clips->is_taken && u->clips->factor > 0) {
        u->clips->is_taken = true;
        return (struct rd_unclipped){.value = final / u->clips->factor};
    }
    if (before && isfinite(final))
        return (struct rd_unclipped){.value = *before, .may_be_scaled = true};
    return (struct rd_unclipped){.value = final, .may_be_clipped = isfinite(final)};
}

struct rd_unclipped rd_unclipper_add_norm(struct rd_unclipper *u, const struct rd_record *r,
                                          const struct rd_facts *facts, size_t tap)
{
    enter_step(u, r);
    struct rd_backward_norm *place = place_of_norm(u, tap);
    double value = mean_of_all_values(r->stats);
    if (!facts->is_final) {
        *place = (struct rd_backward_norm){.tap = tap,
                                           .value = value,
                                           .is_set = true,
                                           .is_partial = facts->is_partial,
                                           .is_unreduced = facts->is_unreduced};
        forget_clips(u);
        return (struct rd_unclipped){.value = value};
    }
    bool is_own = place->is_set && place->tap == tap;
    bool covers_same = is_own && place->is_partial == facts->is_partial && place->is_unreduced == facts->is_unreduced;
    if (is_own)
        place->is_set = false;
    u->has_stepped = true;
    return unclip(u, covers_same ? &place->value : NULL, value);
}

/* Pieces */

void rd_piece_of(struct rd_piece *piece, const struct rd_record *r, const struct rd_facts *facts,
                 const struct rd_index_header *attempt)
{
    bool is_norm_of_shards = r->kind == RD_KIND_GRAD_NORM && facts->is_partial && !facts->is_unreduced;
    *piece = (struct rd_piece){
        .step = r->step,
        .rank = r->rank,
        .attempt = r->attempt,
        .call = r->call,
        .portion = RD_NONE,
        .world_size = attempt->world_size,
        .phase = (uint8_t)r->phase,
        .is_placeholder = rd_is_placeholder(r->op_type),
        .is_per_rank = facts->is_per_rank || is_norm_of_shards || r->kind == RD_KIND_UPDATE,
        .has_histogram = r->histogram,
        .first_bin = r->histogram ? (uint16_t)r->histogram->first : 0,
        .end_bin = r->histogram ? (uint16_t)r->histogram->end : 0,
        .seq = r->seq,
        .time_ns = r->time_ns,
        .attempt_start_ns = attempt->start_ns,
        .elements = rd_elements_of(r->shape, r->ndim),
        .factor = 1,
        .stats = *r->stats,
    };
    piece->stats.min.f = rd_number_real(r->dtype, r->stats->min);
    piece->stats.max.f = rd_number_real(r->dtype, r->stats->max);
    const struct rd_shard_place *place = facts->place;
    if (!place || place->form == RD_PLACE_UNKNOWN)
        return;
    piece->place = place->key | 1;
    piece->is_term = place->term_count > 1 || place->divisor != 1;
    piece->factor = place->term_count / place->divisor;
    piece->whole_elements = place->term_count;
    for (uint32_t d = 0; d < place->ndim; d++)
        piece->whole_elements *= (uint64_t)place->axes[d].size;
}

void rd_piece_unclip(struct rd_piece *piece, struct rd_unclipped norm)
{
    piece->is_unclipped = true;
    piece->is_in_doubt = norm.may_be_clipped || norm.may_be_scaled;
    piece->has_histogram = false;
    struct rd_stats *s = &piece->stats;
    *s = (struct rd_stats){.numeric = 1,
                           .nan = isnan(norm.value) ? 1U : 0U,
                           .pos_inf = norm.value == INFINITY,
                           .neg_inf = norm.value == -INFINITY};
    memcpy(&s->hash, &norm.value, sizeof(s->hash)); /* Equal numbers stay replicas. */
    if (isfinite(norm.value)) {
        s->finite = 1;
        s->min.f = s->max.f = s->mean = norm.value;
        s->l2 = fabs(norm.value);
    }
}

/* Which pieces count. Each of these moves those that it keeps to the front, and returns their number. */

static size_t drop_placeholders(struct rd_piece *pieces, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!pieces[i].is_placeholder)
            pieces[kept++] = pieces[i];
    return kept ? kept : count;
}

/* A job that resumes on fewer ranks leaves old records on the others. One that resumes on more has ranks in their first
 * attempt, so the attempt's number alone does not show which are old. */
static size_t drop_earlier_attempts(struct rd_piece *pieces, size_t count)
{
    struct rd_piece newest = pieces[0];
    for (size_t i = 1; i < count; i++)
        if (pieces[i].attempt > newest.attempt)
            newest = pieces[i];
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (pieces[i].attempt == newest.attempt || pieces[i].time_ns >= newest.attempt_start_ns)
            pieces[kept++] = pieces[i];
    return kept;
}

static size_t keep_last_of_each_rank(struct rd_piece *pieces, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || pieces[i + 1].rank != pieces[i].rank)
            pieces[kept++] = pieces[i];
    return kept;
}

/* Replicas */

/* Pieces are replicas of each other if all of this is equal. */
struct identity {
    uint64_t numbers[5];
};

/* Where no fact says which pieces are replicas, those with the same bytes are. */
static struct identity identity_of(const struct rd_piece *p, bool is_of_rows)
{
    bool is_settled = is_of_rows ? p->place && p->portion != RD_NONE : p->place || !p->is_per_rank;
    return (struct identity){
        {is_of_rows ? p->call : 0, is_of_rows ? p->portion : 0, p->place, p->elements, is_settled ? 0 : p->stats.hash}};
}

static int by_identity(const void *left, const void *right, void *is_of_rows)
{
    struct identity a = identity_of(left, *(bool *)is_of_rows), b = identity_of(right, *(bool *)is_of_rows);
    for (size_t i = 0; i < rd_countof(a.numbers); i++)
        if (a.numbers[i] != b.numbers[i])
            return a.numbers[i] < b.numbers[i] ? -1 : 1;
    return 0;
}

static bool is_worse(const struct rd_piece *a, const struct rd_piece *b)
{
    return a->stats.finite != b->stats.finite ? a->stats.finite < b->stats.finite : a->stats.l2 > b->stats.l2;
}

/* The worst replica stands for them all, with the extremes of them all, so that a fault on one rank shows. */
static void take_replica(struct rd_piece *kept, const struct rd_piece *replica)
{
    struct rd_stats both = {};
    rd_stats_add(&both, &kept->stats, RD_F64);
    rd_stats_add(&both, &replica->stats, RD_F64);
    if (is_worse(replica, kept))
        *kept = *replica;
    kept->stats.min = both.min;
    kept->stats.max = both.max;
}

static size_t drop_replicas(struct rd_combined *combined, struct rd_piece *pieces, size_t count, bool is_of_rows)
{
    if (pieces[0].rank == pieces[count - 1].rank)
        return count;
    qsort_r(pieces, count, sizeof(*pieces), by_identity, &is_of_rows);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        if (by_identity(&pieces[kept - 1], &pieces[i], &is_of_rows) != 0) {
            pieces[kept++] = pieces[i];
        } else if (pieces[kept - 1].stats.hash != pieces[i].stats.hash) {
            combined->replicas_differ = true;
            take_replica(&pieces[kept - 1], &pieces[i]);
        }
    }
    return kept;
}

/* Sums */

static struct rd_stats add_up(const struct rd_piece *pieces, size_t count)
{
    struct rd_stats total = {.numeric = 1};
    for (const struct rd_piece *p = pieces; p < pieces + count; p++) {
        struct rd_stats stats = p->stats;
        stats.mean *= p->factor;
        rd_stats_add(&total, &stats, RD_F64);
    }
    total.mean = count == 1 ? pieces->stats.mean * pieces->factor : total.mean / (double)rd_max(total.finite, 1U);
    return total;
}

static bool has_term(const struct rd_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (pieces[i].is_term)
            return true;
    return false;
}

static uint64_t count_elements(const struct rd_piece *pieces, size_t count)
{
    uint64_t elements = 0;
    for (size_t i = 0; i < count; i++)
        elements += pieces[i].elements;
    return elements;
}

static void merge_histograms(struct rd_histogram *total, const struct rd_piece *pieces, size_t count,
                             const uint64_t *bins)
{
    for (const struct rd_piece *p = pieces; p < pieces + count; p++)
        if (!p->has_histogram)
            return;
    for (const struct rd_piece *p = pieces; p < pieces + count; p++)
        for (uint32_t bin = p->first_bin; bin < p->end_bin; bin++)
            rd_histogram_count(total, bin, bins[p->bins_at + bin - p->first_bin]);
}

static uint32_t most_of_one_rank(const struct rd_piece *pieces, size_t count)
{
    uint32_t most = 0, of_rank = 0;
    for (size_t i = 0; i < count; i++) {
        of_rank = i && pieces[i].rank == pieces[i - 1].rank ? of_rank + 1 : 1;
        most = rd_max(most, of_rank);
    }
    return most;
}

/* A tensor of the batch's rows has a part in each call. */
static size_t combine_rows(struct rd_combined *combined, struct rd_piece *pieces, size_t count)
{
    struct rd_stats with_copies = add_up(pieces, count);
    count = drop_replicas(combined, pieces, count, true);
    combined->stats = add_up(pieces, count);
    /* Copies do not move a mean, and two ranks' own numbers, such as their losses, may well be equal. */
    if (!combined->replicas_differ && (!pieces->place || pieces->elements == 1))
        combined->stats.mean = with_copies.mean;
    return count;
}

/* Any other tensor is a state, and a rank's later record replaces its earlier. */
static size_t combine_states(struct rd_combined *combined, uint32_t kind, struct rd_piece *pieces, size_t count)
{
    count = keep_last_of_each_rank(pieces, count);
    for (size_t i = 0; i < count; i++)
        combined->is_in_doubt |= pieces[i].is_in_doubt;
    combined->is_final_norm = kind == RD_KIND_GRAD_NORM && !pieces->is_unclipped;
    combined->is_norm_of_shards = kind == RD_KIND_GRAD_NORM && pieces->is_per_rank;
    combined->lacks_shard = combined->is_norm_of_shards && count < pieces->world_size;
    uint64_t with_copies = count_elements(pieces, count);
    count = drop_replicas(combined, pieces, count, false);
    uint64_t elements = count_elements(pieces, count);
    combined->copies = elements ? with_copies / elements : 0;
    combined->lacks_shard |= elements < pieces[count - 1].whole_elements;
    combined->stats = add_up(pieces, count);
    return count;
}

void rd_combine(struct rd_combined *combined, uint32_t kind, struct rd_piece *pieces, size_t count,
                const uint64_t *bins)
{
    *combined = (struct rd_combined){};
    count = drop_placeholders(pieces, count);
    count = drop_earlier_attempts(pieces, count);
    if (kind == RD_KIND_LOSS)
        combined->passes = most_of_one_rank(pieces, count);
    if (rd_kind_of_batch(kind))
        count = combine_rows(combined, pieces, count);
    else
        count = combine_states(combined, kind, pieces, count);
    combined->is_sum = has_term(pieces, count);
    if (!combined->is_sum)
        merge_histograms(&combined->histogram, pieces, count, bins);
    combined->value = mean_of_all_values(&combined->stats);
    if (combined->is_norm_of_shards && isfinite(combined->value))
        combined->value = combined->stats.l2;
}
