#include "model/biases.h"

#include <math.h>

#include "stats/stats.h"

#define NEIGHBOURS ((size_t)4) /* The gradients of a module's input and output may lie between the two. */

static double rms_of(const struct rd_kept *k)
{
    if (!k->has_stats || !k->stats.numeric || rd_stats_nonfinite(&k->stats))
        return NAN;
    return k->stats.l2 / sqrt((double)k->stats.finite);
}

/* It is NaN unless `w` may be the gradient of this bias's weight. */
static double rms_of_weight(const struct rd_batch *batch, const struct rd_kept *w, const struct rd_kept *bias)
{
    const int64_t *shape = rd_kept_shape(batch, w);
    bool fits = rd_kept_tap(batch, w)->kind == RD_KIND_PARAM_GRAD && w->ndim > 1 && w->step == bias->step &&
                rd_may_be_weight_of(rd_kept_tap(batch, w), shape[0], shape[w->ndim - 1], rd_kept_tap(batch, bias),
                                    *rd_kept_shape(batch, bias));
    return fits ? rms_of(w) : NAN;
}

double rd_bias_gradient_share(const struct rd_batch *batch, const struct rd_kept *k)
{
    const struct rd_tap_entry *tap = rd_kept_tap(batch, k);
    if (tap->kind != RD_KIND_PARAM_GRAD || k->ndim != 1)
        return NAN;
    size_t at = (size_t)(k - batch->records);
    double of_weight = NAN;
    for (size_t distance = 1; distance <= NEIGHBOURS && isnan(of_weight); distance++)
        of_weight = fmin(distance <= at ? rms_of_weight(batch, k - distance, k) : NAN,
                         at + distance < batch->count ? rms_of_weight(batch, k + distance, k) : NAN);
    return rms_of(k) / of_weight;
}
