/* Comparing tensors that lie on several ranks, or in several calls.
 *
 * Shapes and places leave a few ways to arrange the records. The two tensors agree if they do so under one of those.
 * Otherwise the difference is that of the nearest, unless the statistics show only another order of the same values. */
#include <stdlib.h>

#include "answers/diff/diff.h"

#define MOST_CHOICES (RD_MAX_DIMS + 3)
#define FACTOR_MARGIN 0.03 /* A measured factor so near to a whole number, or to its inverse, is that. */

struct joining {
    struct rd_diff *diff;
    struct rd_whole *a, *b, *noise;
    struct rd_division *division; /* Or NULL. */
    uint32_t kind;
    bool has_portions, has_unplaced_members, members_differ;
    bool has_noise;       /* It fits the arrangement at hand. */
    enum rd_join problem; /* The gravest that any arrangement met. */
    struct rd_error *err;
};

static void survey(struct joining *g, enum rd_side side)
{
    struct rd_whole *w = &g->diff->wholes[side];
    const struct rd_divisions *divisions = &g->diff->pairing.calls.divisions;
    for (struct rd_member *m = w->members; m < w->members + w->member_count; m++) {
        m->portion = g->division ? rd_portion_of(divisions, g->division, side, m->record) : RD_NONE;
        g->has_portions |= m->portion != w->members->portion;
        g->members_differ |= !m->record->has_stats || m->record->stats.hash != w->record->stats.hash;
    }
    g->has_unplaced_members |= w->member_count > 1 && !rd_whole_has_places(w);
}

static int join_side(struct joining *g, enum rd_side side, struct rd_arrangement arrangement)
{
    bool has_rows = g->division && g->division->is_stacked && g->division->shares[side].rows;
    int rc = rd_whole_join(&g->diff->wholes[side], arrangement, has_rows ? &g->division->shares[side] : NULL);
    if (rc > 0 && side != RD_SIDE_NOISE)
        g->problem = rd_max(g->problem, (enum rd_join)rc);
    return rc < 0 ? rd_fail_memory(g->err) : rc;
}

/* Returns 1 if both runs' records make tensors. */
static int join(struct joining *g, struct rd_arrangement arrangement)
{
    int rc = join_side(g, RD_SIDE_A, arrangement);
    if (rc == RD_JOINED)
        rc = join_side(g, RD_SIDE_B, arrangement);
    if (rc != RD_JOINED)
        return rd_min(rc, 0);
    rc = g->noise->member_count ? join_side(g, RD_SIDE_NOISE, arrangement) : RD_JOIN_MISSING_SHARD;
    g->has_noise = rc == RD_JOINED;
    return rc < 0 ? rc : 1;
}

static bool is_worse(const struct rd_comparison *j, const struct rd_comparison *than)
{
    static const int gravity[] = {[RD_IDENTICAL] = 0, [RD_CLOSE] = 1, [RD_UNCOMPARED] = 2, [RD_DIFFERENT] = 3};
    return j->outcome == than->outcome ? j->error > than->error : gravity[j->outcome] > gravity[than->outcome];
}

/* Every version must agree. This leaves the wholes at the last one that it compared. */
static int compare_versions(struct joining *g, double scale, struct rd_comparison *worst)
{
    uint32_t count = rd_max(g->a->version_count, g->b->version_count);
    for (uint32_t version = 0; version < count && (!version || worst->outcome != RD_DIFFERENT); version++) {
        struct rd_comparison j;
        rd_whole_choose(g->a, version, 1);
        rd_whole_choose(g->b, version, scale);
        if (g->has_noise) /* It has B's settings. */
            rd_whole_choose(g->noise, version, scale);
        int rc = rd_compare_tensors(g->diff, g->a, g->b, g->has_noise ? g->noise : NULL, &j, g->err);
        if (rc < 0)
            return rc;
        if (!version || is_worse(&j, worst))
            *worst = j;
    }
    return 0;
}

/* A portion's loss is often a mean over its own rows, so its gradients are larger than the whole batch's. */
static bool may_be_scaled(const struct joining *g)
{
    return g->division && g->division->is_stacked && !rd_diff_is_exact(g->diff) &&
           (g->kind == RD_KIND_GRAD_INPUT || g->kind == RD_KIND_GRAD_OUTPUT || g->kind == RD_KIND_LOSS);
}

/* What B's values must be multiplied by to come nearest to A's, or 1 if that is not known. */
static double scale_shown(const struct joining *g, const struct rd_comparison *j)
{
    const struct rd_share *shares = g->division->shares;
    if (g->kind == RD_KIND_LOSS)
        return (double)shares[RD_SIDE_A].count / (double)shares[RD_SIDE_B].count;
    double factor = j->is_measured && !j->distance.nonfinite ? j->distance.factor : g->b->stats.l2 / g->a->stats.l2;
    if (!(factor > 0 && factor < INFINITY) || (j->is_measured && j->distance.cosine < 0.5))
        return 1;
    double whole = factor >= 1 ? round(factor) : 1 / round(1 / factor);
    return 1 / (fabs(whole / factor - 1) < FACTOR_MARGIN ? whole : factor);
}

/* Where no factor explains a difference, the nearest that a healthy job could have leaves the right parts right. */
static double usual_scale_near(const struct rd_division *division, double measured)
{
    double nearest = 1;
    for (int side = 0; side < 2; side++) {
        size_t portions = division->shares[side].count;
        for (size_t n = 2; n <= portions; n++) {
            double usual = side == RD_SIDE_A ? (double)n : 1 / (double)n;
            if (portions % n == 0 && fabs(log(usual / measured)) < fabs(log(nearest / measured)))
                nearest = usual;
        }
    }
    return nearest;
}

/* The first gradient of a step shows the scale, which must then hold for all the others. */
static int compare_scaled(struct joining *g, double *scale, struct rd_comparison *j)
{
    double known = may_be_scaled(g) && g->kind != RD_KIND_LOSS ? g->division->gradient_scale : 0;
    *scale = known ? known : 1;
    int rc = compare_versions(g, *scale, j);
    if (rc < 0 || known || !may_be_scaled(g) || j->outcome <= RD_CLOSE)
        return rc;
    *scale = scale_shown(g, j);
    rc = *scale == 1 ? 0 : compare_versions(g, *scale, j);
    if (rc < 0 || j->outcome != RD_DIFFERENT || !j->is_measured || g->kind == RD_KIND_LOSS)
        return rc;
    double measured = *scale;
    *scale = usual_scale_near(g->division, measured);
    const double of_rows[] = {measured / j->form.most_row_factor, measured / j->form.least_row_factor};
    for (size_t i = 0; i < rd_countof(of_rows) && j->hint == RD_HINT_ROW_FACTORS; i++)
        if (fabs(usual_scale_near(g->division, of_rows[i]) / of_rows[i] - 1) < FACTOR_MARGIN)
            *scale = usual_scale_near(g->division, of_rows[i]); /* Some rows are then just right. */
    return *scale == measured ? 0 : compare_versions(g, *scale, j);
}

static void keep_scale(struct joining *g, double scale, struct rd_comparison *j)
{
    if (!may_be_scaled(g) || g->kind == RD_KIND_LOSS)
        return;
    if (g->a->stats.l2 != 0 && (j->is_measured || j->outcome == RD_IDENTICAL || g->b->stats.l2 > 0))
        g->division->gradient_scale = scale;
    double portions = (double)g->division->shares[scale < 1 ? RD_SIDE_B : RD_SIDE_A].count;
    bool divides = fabs(remainder(portions, fmax(scale, 1 / scale))) < 1e-6;
    if (scale != 1 && j->outcome <= RD_CLOSE && !j->ground)
        j->ground = divides ? RD_GROUND_SCALED_GRADIENT : RD_GROUND_SCALAR_OF_PART;
}

/* The arrangements */

static size_t list_portions(const struct joining *g, int *choices)
{
    size_t count = 0;
    for (int axis = 0; axis < g->a->record->ndim && g->has_portions && rd_kind_of_batch(g->kind); axis++)
        choices[count++] = axis;
    if (g->has_portions && g->kind != RD_KIND_LOSS)
        choices[count++] = RD_AS_COPIES;
    if (g->has_portions && rd_kind_of_batch(g->kind))
        choices[count++] = RD_AS_TERMS;
    choices[count++] = RD_AS_ONE;
    return count;
}

/* Equal values on all ranks are no terms of a forward sum: a mean in place of that sum would give them. */
static size_t list_members(const struct joining *g, int *choices)
{
    size_t count = 0;
    choices[count++] = RD_AS_COPIES;
    for (int axis = 0; axis < g->a->record->ndim && g->has_unplaced_members; axis++)
        choices[count++] = axis;
    if (g->has_unplaced_members && rd_kind_of_batch(g->kind) && (g->members_differ || rd_kind_gradient(g->kind)))
        choices[count++] = RD_AS_TERMS;
    return count;
}

struct trial {
    bool is_set;
    struct rd_arrangement arrangement;
    double scale;
    struct rd_comparison comparison;
};

/* Returns 1 if no other need be tried. */
static int try_arrangement(struct joining *g, struct rd_arrangement arrangement, struct trial *best)
{
    int rc = join(g, arrangement);
    if (rc <= 0 || !rd_same_shape(g->a, g->b))
        return rd_min(rc, 0);
    struct trial trial = {.is_set = true, .arrangement = arrangement};
    rc = compare_scaled(g, &trial.scale, &trial.comparison);
    if (rc < 0)
        return rc;
    const struct rd_comparison *j = &trial.comparison;
    if (!best->is_set || is_worse(&best->comparison, j))
        *best = trial;
    return j->outcome != RD_DIFFERENT && j->ground != RD_GROUND_NOISE;
}

static int search(struct joining *g, struct trial *best)
{
    int portions[MOST_CHOICES], members[MOST_CHOICES], rc = 0;
    size_t portion_count = list_portions(g, portions), member_count = list_members(g, members);
    for (size_t p = 0; p < portion_count && rc == 0; p++) {
        /* Records that fit as portions are no members of one. */
        bool is_needless = portions[p] == RD_AS_ONE && best->is_set && rd_kind_of_parameter(g->kind);
        for (size_t m = 0; m < member_count && rc == 0 && !is_needless; m++)
            for (int skips = 0; skips <= (members[m] >= 0) && rc == 0; skips++)
                rc = try_arrangement(
                    g, (struct rd_arrangement){.portions = portions[p], .members = members[m], .skips_copies = skips},
                    best);
    }
    return rd_min(rc, 0);
}

/* Differences */

static struct rd_stats real_stats(const struct rd_whole *w)
{
    struct rd_stats stats = w->stats;
    stats.min.f = rd_number_real(w->dtype, stats.min);
    stats.max.f = rd_number_real(w->dtype, stats.max);
    return stats;
}

/* Whether only the shapes, and no fact, say where the parts lie, and another order of them may agree. */
static bool may_be_out_of_order(struct joining *g, struct rd_arrangement arrangement, const struct rd_comparison *j)
{
    int axis = arrangement.portions;
    bool has_sure_rows = axis < 0 || (g->division->has_sure_order &&
                                      (size_t)g->a->shape[axis] == g->division->shares[RD_SIDE_A].row_count);
    if ((has_sure_rows && arrangement.members < 0) || !g->a->has_stats || !g->b->has_stats)
        return false;
    if (j->ground == RD_GROUND_NO_PAYLOAD_FOR_SIZE)
        return g->kind == RD_KIND_INPUT;
    if (rd_is_integer(g->a->record->dtype) && g->kind != RD_KIND_INPUT && g->has_portions)
        return j->outcome == RD_DIFFERENT; /* It may count or index the rows of its own portion. */
    struct rd_stats a = real_stats(g->a), b = real_stats(g->b);
    return j->outcome == RD_DIFFERENT && j->is_measured && !j->distance.nonfinite &&
           rd_are_shuffled(&j->distance, rd_expect(g->diff, g->a, g->b).level, &a, &b);
}

/* Whether a module that runs several times in a round may have had other rows each time, as the head of a chunked loss
 * does. The same call of each round then has other rows in each run. */
static bool may_be_chunks(const struct joining *g, struct rd_arrangement arrangement)
{
    const struct rd_call_tally *t = rd_calls_tally(&g->diff->pairing.calls, g->a->record);
    if (!t || !g->a->record->is_stacked || g->a->record->round == RD_NONE)
        return false;
    const struct rd_share *share = &g->division->shares[RD_SIDE_A];
    int axis = arrangement.portions == RD_AS_ONE ? arrangement.members : arrangement.portions;
    return t->calls[RD_SIDE_A] > share->rounds && axis >= 0 && axis < (int)g->a->ndim &&
           (size_t)g->a->shape[axis] != share->row_count;
}

/* Whether this is a model's input, and the two jobs had different numbers of rows. */
static bool has_other_rows(const struct joining *g)
{
    for (int side = 0; side < 2; side++)
        if (rd_diff_reading(g->diff, side)->run->rank_count < g->diff->world_sizes[side])
            return false;
    return g->division && g->division->is_stacked && g->division->has_like_rows && g->kind == RD_KIND_INPUT &&
           g->division->shares[RD_SIDE_A].row_count != g->division->shares[RD_SIDE_B].row_count;
}

/* No arrangement gives the two one shape. That is a difference, unless the shape may depend on how the work is split.
 */
static int compare_misfits(struct joining *g, struct rd_comparison *j, const struct rd_division **division)
{
    enum rd_join problem = g->problem;
    int rc = join(g, (struct rd_arrangement){.portions = RD_AS_ONE, .members = RD_AS_COPIES});
    enum rd_ground misfit = g->diff->pairing.calls.ranks_differ ? RD_GROUND_SHAPE_BY_RANKS : RD_GROUND_MICRO_BATCHES;
    bool has_places = rd_whole_has_places(g->a) || rd_whole_has_places(g->b);
    *j = rd_uncompared(problem == RD_JOIN_MIXED_ATTEMPTS                         ? RD_GROUND_MIXED_ATTEMPTS
                       : problem == RD_JOIN_MISSING_SHARD || (!rc && has_places) ? RD_GROUND_MISSING_SHARD
                                                                                 : misfit);
    if (rc <= 0 || problem > RD_JOIN_MISFIT)
        return rd_min(rc, 0);
    rc = compare_versions(g, 1, j);
    bool may_depend = rd_kind_of_batch(g->kind) ? g->has_portions || g->has_unplaced_members || !g->division
                                                : g->has_unplaced_members;
    if (rc == 0 && has_other_rows(g))
        *division = g->division;
    else if (rc == 0 && j->reason == RD_REASON_SHAPE && may_depend)
        *j = rd_uncompared(misfit);
    return rc;
}

int rd_compare_joined(struct rd_diff *d, struct rd_comparison *j, const struct rd_division **division,
                      struct rd_error *err)
{
    struct rd_whole *a = &d->wholes[RD_SIDE_A];
    const struct rd_tap_entry *tap = rd_kept_tap(a->batch, a->record);
    struct joining g = {
        .diff = d,
        .a = a,
        .b = &d->wholes[RD_SIDE_B],
        .noise = &d->wholes[RD_SIDE_NOISE],
        .division = rd_division_of(&d->pairing.calls.divisions, tap, a->record->step),
        .err = err,
    };
    g.kind = rd_kind_when_joined(a, g.division);
    for (int side = 0; side < RD_SIDE_COUNT; side++)
        survey(&g, side);
    struct trial best = {};
    *division = NULL;
    *j = rd_uncompared(RD_GROUND_MISSING_SHARD);
    int rc = search(&g, &best);
    if (rc < 0 || !best.is_set)
        return rc < 0 ? rc : compare_misfits(&g, j, division);
    *j = best.comparison;
    *division = a->record->round == RD_NONE ? NULL : g.division;
    if (j->outcome == RD_DIFFERENT || j->ground == RD_GROUND_NOISE) { /* The search has gone on since. */
        rc = join(&g, best.arrangement);
        if (rc > 0)
            rc = compare_versions(&g, best.scale, j);
    }
    bool is_chunked = j->outcome == RD_DIFFERENT && may_be_chunks(&g, best.arrangement);
    if (rc == 0 && (is_chunked || may_be_out_of_order(&g, best.arrangement, j))) {
        *j = rd_uncompared(RD_GROUND_UNPLACED);
        j->may_be_chunks = is_chunked;
    }
    keep_scale(&g, best.scale, j);
    j->is_sum_of_ranks = best.arrangement.members == RD_AS_TERMS;
    return rc;
}
