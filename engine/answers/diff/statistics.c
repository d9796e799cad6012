/* What statistics can tell of a pair that lacks a payload. They can show a difference, but they rule one out
 * only where they are the values: for a single number, or a constant of integers. */
#include "answers/diff/diff.h"

#define SUM_ROUNDING 1e-5 /* Equal values in two dtypes can have sums that are this far apart. */

static void differ_in(struct rd_comparison *j, enum rd_statistic statistic, double error)
{
    j->outcome = RD_DIFFERENT;
    j->reason = RD_REASON_STATISTICS;
    j->ground = RD_NO_GROUND;
    j->statistic = statistic;
    j->error = error;
}

static long double gap(const struct rd_whole *x, union rd_number of_x, const struct rd_whole *y, union rd_number of_y)
{
    return fabsl(rd_number_exact(x->dtype, of_x) - rd_number_exact(y->dtype, of_y));
}

/* For values that must be equal. Returns a statistic that has no rounding and differs, if there is one. */
static enum rd_statistic unequal_statistic(const struct rd_whole *x, const struct rd_whole *y)
{
    if (gap(x, x->stats.min, y, y->stats.min) > 0)
        return RD_BY_MIN;
    if (gap(x, x->stats.max, y, y->stats.max) > 0)
        return RD_BY_MAX;
    if (x->stats.zeros != y->stats.zeros)
        return RD_BY_ZEROS;
    return RD_NO_STATISTIC;
}

/* Integers of one width and the same extremes have the same values exactly if they have the same bytes. */
static bool hashes_decide(const struct rd_whole *x, const struct rd_whole *y)
{
    return rd_is_integer(x->dtype) && rd_is_integer(y->dtype) && rd_dtypes[x->dtype].bits == rd_dtypes[y->dtype].bits &&
           rd_whole_is_plain(x) && rd_whole_is_plain(y);
}

/* Returns whether it has decided. */
static bool compare_integers(const struct rd_whole *x, const struct rd_whole *y, struct rd_comparison *j)
{
    enum rd_statistic statistic = unequal_statistic(x, y);
    if (!statistic && hashes_decide(x, y) && x->stats.hash != y->stats.hash)
        statistic = RD_BY_HASH;
    bool constant = gap(x, x->stats.min, x, x->stats.max) == 0;
    if (statistic)
        differ_in(j, statistic, NAN);
    else if (constant || hashes_decide(x, y))
        *j = (struct rd_comparison){.outcome = RD_CLOSE};
    return j->outcome != RD_UNCOMPARED;
}

static double relative_to(double error, double norm)
{
    return error == 0 ? 0 : error / norm;
}

/* Both have finite values. Each of the two errors here is a lower bound of the relative L2 error. */
static void compare_sums(const struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                         struct rd_comparison *j)
{
    const struct rd_stats *s = &a->stats, *t = &b->stats;
    bool is_single = rd_elements_of(a->shape, a->ndim) == 1;
    double norm = is_single ? fabs(s->mean) : isnan(s->l2) ? t->l2 : s->l2;
    double l2_error = fmax(relative_to(fabs(s->l2 - t->l2), norm), 0); /* A sum of terms has no known norm. */
    double mean_error = relative_to(fabs(s->mean - t->mean) * sqrt((double)s->finite), norm);
    double allowed = (j->allowed ? j->allowed : SUM_ROUNDING) + rd_narrowing_of_wholes(a, b);
    if (l2_error <= allowed && mean_error <= allowed) {
        if (is_single) /* The mean is its value. */
            *j = (struct rd_comparison){.outcome = RD_CLOSE, .error = mean_error, .allowed = j->allowed};
        return;
    }
    /* Without payloads, nothing shows whether the error came by degrees from a coarser tensor. */
    bool is_default = j->allowed && !d->question.options.tolerance;
    double if_inherited = is_default ? rd_precisions[j->precision].tolerance : 0;
    if (d->question.options.noise) /* The tolerance would come from payloads. */
        return;
    if (fmax(l2_error, mean_error) <= if_inherited)
        return;
    if (l2_error > allowed)
        differ_in(j, RD_BY_L2, l2_error);
    else if (mean_error > allowed)
        differ_in(j, RD_BY_MEAN, mean_error);
}

/* The norms give the factor, and the extremes must bear it out. */
static void find_factor(const struct rd_stats *x, const struct rd_stats *y, struct rd_comparison *j)
{
    double factor = y->l2 / x->l2;
    double as_is = fabs(y->max.f - factor * x->max.f) + fabs(y->min.f - factor * x->min.f);
    double negated = fabs(y->max.f + factor * x->min.f) + fabs(y->min.f + factor * x->max.f);
    j->has_factor = true;
    j->factor = as_is <= negated ? factor : -factor;
    j->after_factor = fmin(as_is, negated) / fmax(x->max.f, -x->min.f);
}

void rd_compare_stats(const struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                      struct rd_comparison *j)
{
    const struct rd_kept *x = a->record, *y = b->record;
    const struct rd_stats *s = &a->stats, *t = &b->stats;
    j->outcome = RD_UNCOMPARED;
    j->reason = RD_NO_REASON;
    j->ground = RD_GROUND_NO_PAYLOAD;
    if (rd_diff_is_exact(d))
        j->ground = RD_GROUND_NO_PAYLOAD_OR_HASH;
    else if (rd_kept_tap(a->batch, x)->flags & RD_TAP_MODEL && rd_max(x->nbytes, y->nbytes) > RD_SMALL_TENSOR_BYTES)
        j->ground = RD_GROUND_NO_PAYLOAD_FOR_SIZE;
    if (!a->has_stats || !b->has_stats || !s->numeric || !t->numeric)
        return;
    bool has_terms = a->term_count > 1 || b->term_count > 1;
    if (has_terms ? rd_stats_nonfinite(s) != rd_stats_nonfinite(t)
                  : s->nan != t->nan || s->pos_inf != t->pos_inf || s->neg_inf != t->neg_inf) {
        j->outcome = RD_DIFFERENT;
        j->reason = RD_REASON_NONFINITE;
        j->ground = RD_NO_GROUND;
        j->error = INFINITY;
        return;
    }
    if (!s->finite || (has_terms && rd_stats_nonfinite(s)))
        return;
    bool must_be_equal =
        !has_terms && !j->allowed && !d->question.options.noise && (rd_is_integer(x->dtype) || rd_is_integer(y->dtype));
    if (!must_be_equal || !compare_integers(a, b, j))
        compare_sums(d, a, b, j);
    if (rd_is_float(x->dtype) && rd_is_float(y->dtype) && s->l2 > 0 && t->l2 >= 0)
        find_factor(s, t, j);
}
