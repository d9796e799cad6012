#include "answers/values/cancelled.h"

#include "model/biases.h"

/* A share is the bias's gradient beside its weight's. That of a bias that is not cancelled is seldom under 0.1. */
static const struct {
    double of_tolerance; /* A cancelled bias's share stays under so much of the tolerance, */
    double fine_share;   /* or under this. In f32 it reaches 1e-4, where the weight's own gradient mostly cancels. */
    double if_sure;      /* Of the tolerance, for the coarser run. In bf16 it reaches 0.2. */
    double if_zero;      /* One run may have forgotten it. Then the other's must be so many times smaller still. */
    double cosine;       /* The rounding errors of two runs point in unrelated directions. A wrong factor does not. */
    uint64_t fewest;     /* Elements, for a direction to mean anything. */
} limits = {.of_tolerance = 0.2, .fine_share = 2e-3, .if_sure = 3, .if_zero = 10, .cosine = 0.98, .fewest = 8};

bool rd_are_cancelled(const struct rd_batch *const batches[2], const struct rd_kept *const gradients[2],
                      const struct rd_distance *distance, double tolerance)
{
    if (distance && distance->elements >= limits.fewest && fabs(distance->cosine) > limits.cosine)
        return false;
    double of_a = rd_bias_gradient_share(batches[0], gradients[0]);
    double of_b = rd_bias_gradient_share(batches[1], gradients[1]);
    if (isnan(of_b)) /* B may have its records in another order. */
        of_b = of_a * gradients[1]->stats.l2 / gradients[0]->stats.l2;
    double limit = fmax(limits.of_tolerance * tolerance, limits.fine_share);
    if (of_a == 0 || of_b == 0)
        limit /= limits.if_zero;
    if (fmin(of_a, of_b) > 0 && fmin(of_a, of_b) < limits.fine_share) /* One run shows beyond doubt that it cancels. */
        limit = fmax(limit, limits.if_sure * tolerance);
    return of_a < limit && of_b < limit;
}
