/* What statistics can tell of a pair that lacks a payload. They can show a difference, but seldom rule one out. */
#include "analysis/diff.h"

#define SUM_ROUNDING 1e-5 /* Equal values in two dtypes can have sums that are this far apart. */

static void differ_in(struct rd_comparison *j, const char *statistic, double error)
{
    j->outcome = RD_DIFFERENT;
    j->reason = "statistics";
    j->statistic = statistic;
    j->error = error;
}

static long double gap(const struct rd_kept *x, union rd_number of_x, const struct rd_kept *y, union rd_number of_y)
{
    return fabsl(rd_number_exact(x->dtype, of_x) - rd_number_exact(y->dtype, of_y));
}

/* For values that must be equal. Returns the name of a statistic that has no rounding and differs, or NULL. */
static const char *unequal_statistic(const struct rd_kept *x, const struct rd_kept *y)
{
    if (gap(x, x->stats.min, y, y->stats.min) > 0)
        return "min";
    if (gap(x, x->stats.max, y, y->stats.max) > 0)
        return "max";
    if (x->stats.zeros != y->stats.zeros)
        return "zeros";
    return NULL;
}

/* Integers of one width and the same extremes have the same values exactly if they have the same bytes. */
static bool hashes_decide(const struct rd_kept *x, const struct rd_kept *y)
{
    return rd_is_integer(x->dtype) && rd_is_integer(y->dtype) && rd_dtypes[x->dtype].bits == rd_dtypes[y->dtype].bits;
}

/* Returns whether it has decided. */
static bool compare_integers(const struct rd_kept *x, const struct rd_kept *y, struct rd_comparison *j)
{
    const char *statistic = unequal_statistic(x, y);
    if (!statistic && hashes_decide(x, y) && x->stats.hash != y->stats.hash)
        statistic = "hash";
    bool constant = gap(x, x->stats.min, x, x->stats.max) == 0;
    if (statistic)
        differ_in(j, statistic, NAN);
    else if (constant || hashes_decide(x, y))
        *j = (struct rd_comparison){.outcome = RD_CLOSE};
    return j->outcome != RD_UNCOMPARED;
}

static bool is_large_model_tensor(const struct rd_whole *w)
{
    const struct rd_kept *k = w->parts->record;
    return k->payload == RD_PAYLOAD_STATS_ONLY && k->nbytes > RD_SMALL_TENSOR_BYTES &&
           rd_kept_tap(w->batch, k)->flags & RD_TAP_MODEL;
}

/* The same tensor may be over the size in one dtype, and under it in another. */
static bool only_size_took_payloads(const struct rd_whole *a, const struct rd_whole *b)
{
    return (is_large_model_tensor(a) || a->parts->record->payload == RD_PAYLOAD_PRESENT) &&
           (is_large_model_tensor(b) || b->parts->record->payload == RD_PAYLOAD_PRESENT);
}

static bool extremes_agree(const struct rd_kept *x, const struct rd_kept *y, double allowed)
{
    const struct rd_stats *s = &x->stats, *t = &y->stats;
    long double largest = fmaxl(fabsl(rd_number_exact(x->dtype, s->min)), fabsl(rd_number_exact(x->dtype, s->max)));
    return gap(x, s->min, y, t->min) <= allowed * largest && gap(x, s->max, y, t->max) <= allowed * largest;
}

static double relative_to(double error, double norm)
{
    return error == 0 ? 0 : error / norm;
}

/* Both have finite values. Each of the two errors here is a lower bound of the relative L2 error. */
static void compare_sums(const struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                         struct rd_comparison *j)
{
    const struct rd_kept *x = a->parts->record, *y = b->parts->record;
    const struct rd_stats *s = &x->stats, *t = &y->stats;
    double l2_error = relative_to(fabs(s->l2 - t->l2), s->l2);
    double mean_error = relative_to(fabs(s->mean - t->mean) * sqrt((double)s->finite), s->l2);
    double allowed = j->allowed ? j->allowed : SUM_ROUNDING;
    if (l2_error <= allowed && mean_error <= allowed) {
        if (rd_kind_scalar(rd_kept_tap(a->batch, x)->kind) && rd_kept_elements(x) == 1) /* The mean is its value. */
            *j = (struct rd_comparison){.outcome = RD_CLOSE, .error = mean_error, .allowed = j->allowed};
        else if (only_size_took_payloads(a, b) && extremes_agree(x, y, j->allowed))
            *j =
                (struct rd_comparison){.outcome = RD_CLOSE, .error = NAN, .allowed = j->allowed, .by_statistics = true};
        return;
    }
    if (d->options.noise) /* The tolerance would come from payloads. */
        return;
    if (l2_error > allowed)
        differ_in(j, "l2", l2_error);
    else if (mean_error > allowed)
        differ_in(j, "mean", mean_error);
}

void rd_compare_stats(const struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                      struct rd_comparison *j)
{
    const struct rd_kept *x = a->parts->record, *y = b->parts->record;
    const struct rd_stats *s = &x->stats, *t = &y->stats;
    j->outcome = RD_UNCOMPARED;
    j->reason = "no payload, and not the same hash (try --exact)";
    if (d->options.flags & RD_DIFF_EXACT)
        j->reason = "no hash to compare, and no payload";
    else if (x->dtype != y->dtype)
        j->reason = "no payload, and not the same dtype";
    if (a->count != 1 || b->count != 1 || rd_kept_elements(x) != rd_kept_elements(y))
        return;
    if (!x->has_stats || !y->has_stats || !s->numeric || !t->numeric)
        return;
    if (s->nan != t->nan || s->pos_inf != t->pos_inf || s->neg_inf != t->neg_inf) {
        j->outcome = RD_DIFFERENT;
        j->reason = "nonfinite";
        j->error = INFINITY;
        return;
    }
    if (!s->finite) {
        if (only_size_took_payloads(a, b))
            *j = (struct rd_comparison){.outcome = RD_CLOSE, .error = NAN, .by_statistics = true};
        return;
    }
    bool must_be_equal = !j->allowed && !d->options.noise && (rd_is_integer(x->dtype) || rd_is_integer(y->dtype));
    if (!must_be_equal || !compare_integers(x, y, j))
        compare_sums(d, a, b, j);
}
