/* Which weight a bias goes with. A module's parameters are recorded side by side, whatever they are called. */
#ifndef RD_MODEL_BIASES_H
#define RD_MODEL_BIASES_H

#include "model/batch.h"

/* For two neighbours in one catalog. The sizes are those of the weight's first and last dimensions, and the bias's. */
static inline bool rd_may_be_weight_of(const struct rd_tap_entry *weight, int64_t first_size, int64_t last_size,
                                       const struct rd_tap_entry *bias, int64_t size)
{
    return weight->model == bias->model && weight->op_type == bias->op_type &&
           (first_size == size || last_size == size);
}

/* For a bias's gradient: its size beside that of its weight's, in the root of the mean square. It is NaN for any other
 * record. A norm or a softmax may cancel a bias, and leave only the rounding errors of a sum. */
double rd_bias_gradient_share(const struct rd_batch *batch, const struct rd_kept *record);

#endif
