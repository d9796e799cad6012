#include "model/masks.h"

#include <string.h>

bool rd_is_additive_mask(uint32_t dtype, const struct rd_stats *stats)
{
    if (!rd_is_float(dtype) || !stats->numeric || stats->nan || stats->pos_inf || !stats->zeros)
        return false;
    if (stats->zeros == stats->finite)
        return stats->neg_inf;
    return stats->max.f == 0 && rd_is_mask_value(stats->min.f);
}

bool rd_came_from_masking(const struct rd_tap_entry *tap, enum rd_mask stated, const struct rd_stats *stats)
{
    if (!rd_has_only_neg_inf(stats) || rd_kind_gradient(tap->kind) || rd_kind_scalar(tap->kind))
        return false;
    if (tap->flags & RD_TAP_MODEL && tap->kind == RD_KIND_OUTPUT)
        return false;
    if (stated != RD_MASK_UNSTATED)
        return stated == RD_MASK_OBSERVED;
    bool is_of_masking_op = tap->kind == RD_KIND_OUTPUT && !strcmp(tap->op_type, "MaskedFill"); /* Ascend's. */
    return is_of_masking_op || (stats->zeros && stats->zeros == stats->finite);
}
