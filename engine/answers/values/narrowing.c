#include "answers/values/narrowing.h"

#include <math.h>

static int significant_bits(uint32_t dtype)
{
    switch (dtype) {
    case RD_F32:
        return 24;
    case RD_F16:
        return 11;
    case RD_BF16:
        return 8;
    default:
        return 3;
    }
}

double rd_narrowing_error(struct rd_batch *const batches[2], const struct rd_kept *const records[2], double rms)
{
    static const uint64_t lowest_bit = 1;
    double error = 0;
    for (int side = 0; side < 2; side++) {
        uint32_t dtype = records[side]->dtype;
        if (!rd_is_float(dtype) || !rd_kept_facts(batches[side], records[side])->narrowed_from)
            continue;
        double underflow = rms > 0 ? rd_dtype_widen(dtype, &lowest_bit).f / rms : 0;
        error += ldexp(1, -significant_bits(dtype)) + underflow;
    }
    return error;
}

enum rd_ground rd_narrowing_ground(const struct rd_diff_options *options, double error)
{
    if (!error)
        return RD_NO_GROUND;
    bool wants_more = options->flags & RD_DIFF_EXACT || (options->tolerance && options->tolerance < error);
    return wants_more ? RD_GROUND_TOO_NARROW : RD_GROUND_NARROWED;
}
