/* What is a mask. Every answer, the report and the triggers ask here, and no name counts. */
#ifndef RD_MODEL_MASKS_H
#define RD_MODEL_MASKS_H

#include "format/index.h"
#include "model/facts.h"

/* Whether a value stands for a mask's -inf: that itself, -1e9 or less, or about the least number of f16. */
static inline bool rd_is_mask_value(double value)
{
    return value <= -9e8 || (value <= -65000 && value >= -66000);
}

/* Whether the values are those of an additive mask: zeros, and else only what stands for -inf. */
bool rd_is_additive_mask(uint32_t dtype, const struct rd_stats *stats);

static inline bool rd_has_only_neg_inf(const struct rd_stats *stats)
{
    return stats->neg_inf && !stats->nan && !stats->pos_inf;
}

/* Whether a record's only fault is -inf that came from masking. That is harmless if nothing that is not finite reaches
 * the model's outputs or gradients, which have no excuse. */
bool rd_came_from_masking(const struct rd_tap_entry *tap, enum rd_mask stated, const struct rd_stats *stats);

#endif
