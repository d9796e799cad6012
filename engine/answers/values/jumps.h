/* Whether rounding explains a pair's error. Every diff asks here.
 *
 * Rounding starts at what the precision brings in, and grows by degrees from tensor to tensor. A mistake makes the
 * error jump, or gives it a form. An error that has grown too large without either may hide a mistake. */
#ifndef RD_ANSWERS_VALUES_JUMPS_H
#define RD_ANSWERS_VALUES_JUMPS_H

#include "answers/values/form.h"

#define RD_TREND_LENGTH 12
#define RD_TWIN_ERROR 0.7 /* Values that are further apart do not show that two tensors belong together. */

/* The errors of the last good pairs. Start from all zeros. */
struct rd_trend {
    double errors[RD_TREND_LENGTH];
    uint64_t count;
};

void rd_trend_add(struct rd_trend *trend, double error);
/* Their median. One pair that was let through cannot raise it. */
double rd_trend_level(const struct rd_trend *trend);
/* The error that the next pair's inputs may have: the largest of them, but no more than a few times their level. */
double rd_trend_reference(const struct rd_trend *trend);

/* What is known before a pair is weighed. */
struct rd_expectation {
    bool is_gradient;
    bool is_sum;                 /* It is a parameter's gradient, whose long sums cancel. */
    bool is_result;              /* It may be used as it is, so even by itself it must be within the tolerance. */
    bool has_other_zeros;        /* The two have unlike numbers of them. */
    bool has_drifted;            /* Its weights have been updated, and what rounding leaves in a weight has a form. */
    enum rd_precision precision; /* The coarsest that it was computed from. */
    double rounding;             /* The most that can have come in since the last good pair. */
    double floor;                /* An error with no form may have this at least. */
    double level, reference;     /* Of the pairs that it was computed from. The second counts its like too. */
};

bool rd_have_other_zeros(const struct rd_stats *a, const struct rd_stats *b);

struct rd_allowance {
    double orderly; /* For an error with a form. */
    double allowed; /* For one with none. */
};

struct rd_allowance rd_allowance_for(const struct rd_expectation *expectation, const struct rd_distance *distance);
/* What a pair may have if a healthy run has the error `noise` there. */
double rd_allowed_by_noise(double noise, uint64_t elements);

/* Whether such a run can settle a pair. Where its errors are large, they could hide a large mistake. */
bool rd_noise_can_judge(double noise, double allowed, double error);
/* Whether any could, for a pair with this error. */
bool rd_noise_may_clear(double error);

enum rd_weight {
    RD_EXPLAINED,
    RD_TOO_NOISY, /* Rounding may explain it, but so may a mistake. */
    RD_JUMP,
    RD_ORDERLY, /* It is no jump, but it has a form. */
};

/* `error` is the distance's row error, or its relative L2 error. `form` may be NULL unless it is needed. */
bool rd_needs_form(const struct rd_expectation *expectation, const struct rd_distance *distance, double error);
enum rd_weight rd_weigh(const struct rd_expectation *expectation, const struct rd_distance *distance, double error,
                        const struct rd_form *form);

#endif
