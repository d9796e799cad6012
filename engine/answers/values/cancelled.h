/* A norm, a softmax or the loss may cancel a bias. Its gradient is then only the rounding errors of a sum. */
#ifndef RD_ANSWERS_VALUES_CANCELLED_H
#define RD_ANSWERS_VALUES_CANCELLED_H

#include "answers/values/measure.h"
#include "model/batch.h"

/* Whether both gradients are such. `tolerance` is that of their precision. `distance` is NULL without payloads. */
bool rd_are_cancelled(const struct rd_batch *const batches[2], const struct rd_kept *const gradients[2],
                      const struct rd_distance *distance, double tolerance);

#endif
