#include "answers/check/underflow.h"

#include <math.h>
#include <stdlib.h>

#include "answers/check/thresholds.h"
#include "stats/stats.h"

/* One tap's gradients on one rank. A step's calls are taken together. */
struct rd_small_gradient {
    int64_t step;
    uint64_t elements, zeros;
    double squares;

    uint64_t steps, small_steps; /* From the first small one on. */
    bool is_small;               /* In the latest step. */
    int64_t first_step;
    double first_size, first_zero_share, highest_zero_share;
};

static void end_step(struct rd_small_gradient *g)
{
    uint64_t elements = g->elements, zeros = g->zeros;
    double squares = g->squares;
    g->elements = g->zeros = 0;
    g->squares = 0;
    /* All zeros show no size, so they count only once the gradient has been seen to dwindle. */
    if (elements < rd_check_limits.matrix_elements || (zeros == elements && !g->is_small))
        return;
    double size = zeros < elements ? sqrt(squares / (double)(elements - zeros)) : 0;
    double zero_share = (double)zeros / (double)elements;
    g->is_small = size < rd_check_limits.underflowing_size && zero_share >= rd_check_limits.underflowed_share;
    if (g->is_small && !g->small_steps) {
        g->first_step = g->step;
        g->first_size = size;
        g->first_zero_share = g->highest_zero_share = zero_share;
    }
    if (g->is_small)
        g->highest_zero_share = rd_max(g->highest_zero_share, zero_share);
    g->small_steps += g->is_small;
    g->steps += g->small_steps > 0;
    if (2 * g->small_steps < g->steps) /* It has recovered, as it does behind a layer that begins as zeros. */
        g->steps = g->small_steps = 0;
}

int rd_underflow_add(struct rd_underflow *underflow, const struct rd_record *record, uint32_t tap)
{
    const struct rd_stats *stats = record->stats;
    bool may_be_cancelled_bias = record->kind == RD_KIND_PARAM_GRAD && record->ndim < 2;
    if (!stats->numeric || rd_stats_nonfinite(stats) || may_be_cancelled_bias)
        return 0;
    if (tap >= underflow->capacity &&
        !rd_grow(&underflow->by_tap, &underflow->capacity, (size_t)tap + 1, sizeof(*underflow->by_tap)))
        return -ENOMEM;
    underflow->has_gradients = true;
    struct rd_small_gradient *g = &underflow->by_tap[tap];
    if (g->step != record->step)
        end_step(g);
    g->step = record->step;
    g->elements += stats->finite;
    g->zeros += stats->zeros;
    g->squares += stats->l2 * stats->l2;
    return 0;
}

void rd_underflow_end_rank(struct rd_underflow *underflow, const struct rd_catalog *catalog, uint32_t rank,
                           struct rd_check_answer *answer)
{
    answer->is_checked[RD_CHECK_UNDERFLOW] = underflow->has_gradients;
    bool has_cause = rd_check_has_found(answer, RD_CHECK_SKIPPED_STEPS);
    for (size_t tap = 0; tap < underflow->capacity; tap++) {
        struct rd_small_gradient *g = &underflow->by_tap[tap];
        end_step(g);
        if (g->small_steps >= rd_check_limits.idle_updates && g->is_small && !has_cause) {
            struct rd_symptom symptom = {
                .ailment = RD_UNDERFLOW,
                .step = g->first_step,
                .tap = catalog->taps[tap],
                .counts = {g->small_steps, (uint64_t)(100 * g->first_zero_share),
                           (uint64_t)(100 * g->highest_zero_share)},
                .value = g->first_size,
            };
            rd_check_add(answer, &symptom, rank);
        }
        *g = (struct rd_small_gradient){};
    }
}

void rd_underflow_free(struct rd_underflow *underflow)
{
    free(underflow->by_tap);
}
