#include "format/excuses.h"

#include <jansson.h>
#include <string.h>

#include "base/dtype.h"

enum testimony { SAYS_NOTHING, SAYS_MASKED, SAYS_NOT_MASKED };

/* Whoever dumped the tensor may have seen how it was made. */
static enum testimony testimony_of(const char *attributes)
{
    if (!attributes || !strstr(attributes, "\"masked\""))
        return SAYS_NOTHING;
    json_t *object = json_loads(attributes, 0, NULL);
    json_t *masked = json_object_get(object, "masked");
    enum testimony testimony = SAYS_NOTHING;
    if (json_is_boolean(masked))
        testimony = json_is_true(masked) ? SAYS_MASKED : SAYS_NOT_MASKED;
    json_decref(object);
    return testimony;
}

/* An additive mask has zeros and -inf, and nothing else. So has the log of a one-hot vector. */
static bool is_additive_mask(const struct rd_tap_entry *tap, const struct rd_stats *stats)
{
    if (!stats->zeros || stats->zeros != stats->finite)
        return false;
    if (strcasestr(tap->name, "mask") || strcasestr(tap->op_type, "mask"))
        return true;
    return tap->kind != RD_KIND_OUTPUT && !strcasestr(tap->name, "log");
}

bool rd_came_from_masking(const struct rd_tap_entry *tap, const char *attributes, const struct rd_stats *stats)
{
    if (!stats->neg_inf || stats->nan || stats->pos_inf || rd_kind_gradient(tap->kind) || rd_kind_scalar(tap->kind))
        return false;
    if (tap->flags & RD_TAP_MODEL && tap->kind == RD_KIND_OUTPUT)
        return false;
    enum testimony testimony = testimony_of(attributes);
    if (testimony != SAYS_NOTHING)
        return testimony == SAYS_MASKED;
    if (tap->kind == RD_KIND_TENSOR && strcasestr(tap->name, "mask") && !strcasestr(tap->name, "loss"))
        return true;
    bool is_masking_op = tap->kind == RD_KIND_OUTPUT && strcasestr(tap->op_type, "maskedfill");
    return is_masking_op || is_additive_mask(tap, stats);
}

bool rd_is_final(const char *attributes)
{
    if (!attributes || !strstr(attributes, "\"final\""))
        return false;
    json_t *object = json_loads(attributes, 0, NULL);
    bool is_final = json_is_true(json_object_get(object, "final"));
    json_decref(object);
    return is_final;
}

bool rd_measures_gradients(const struct rd_tap_entry *tap)
{
    return tap->kind == RD_KIND_TENSOR && (strcasestr(tap->name, "grad") || strcasestr(tap->name, "norm"));
}
