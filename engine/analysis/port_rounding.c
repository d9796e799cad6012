#include "analysis/port_rounding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The type is one of ggml's, such as "Q4_K" or "IQ2_XS", or a dtype's name. */
static double rounding_of_type(const char *type)
{
    static const double by_bits[] = {[1] = 0.6, [2] = 0.5, [3] = 0.35, [4] = 0.2, [5] = 0.1, [6] = 0.06};
    const char *digits = strpbrk(type, "123456789");
    long bits = digits ? strtol(digits, NULL, 10) : 32;
    if (bits <= 6)
        return by_bits[bits];
    if (bits <= 8) /* ggml has a scale for each block. Plain integers may have one for all of a tensor. */
        return *type == 'Q' ? RD_UNSTATED_ROUNDING : *type == 'F' ? 0.1 : 0.35;
    if (bits <= 16)
        return *type == 'B' ? 0.008 : 0.001;
    return 0;
}

double rd_dtype_rounding(uint32_t dtype)
{
    return rd_dtypes[dtype].family == RD_FAMILY_FLOAT ? rounding_of_type(rd_dtypes[dtype].name) : 0;
}

double rd_stated_rounding(const struct rd_kept *record)
{
    json_t *weights = rd_kept_attribute(record, "weights");
    double rounding = json_is_string(weights) ? rounding_of_type(json_string_value(weights)) : 0;
    json_decref(weights);
    return fmax(rounding, rd_dtype_rounding(record->dtype));
}
