/* What has happened to a parameter whose records say nothing of the optimizer: there are only its values and its
 * gradients, in either order within a step. Start from all zeros. */
#ifndef RD_ANSWERS_CHECK_PLAIN_H
#define RD_ANSWERS_CHECK_PLAIN_H

#include "answers/check/history.h"

/* What the records of the kind rate have shown on one rank. Of several groups, the lowest rate counts. */
struct rd_rates {
    struct rd_group_rate {
        double value, peak;
        bool is_rising;
    } *groups;
    size_t capacity, count;
    enum rd_update_state state; /* UNSTATED without a record, and then UPDATED, RAMP or ZERO_RATE. */
};

struct rd_plain_history {
    bool has_gradient, is_spoiled; /* Since the last value. */
    double gradient;               /* The same. It is the root of the mean square. */
    double largest_gradient;

    bool has_hash;
    uint64_t hash;
    int64_t value_step, counted_step;     /* Of the last value, and of the value before the last update. */
    uint32_t updates, fed_updates, moves; /* An update is a gradient between two values. */
    uint32_t pause, longest_pause;        /* In updates that it was fed in, and did not move. */
    struct rd_streak starved, still;
    bool is_still_at_zero_rate, is_intermittent, is_narrow;
};

/* Returns 0 or -ENOMEM. */
int rd_rates_add(struct rd_rates *rates, const struct rd_record *record);
void rd_plain_add_gradient(struct rd_plain_history *history, const struct rd_record *record, bool is_skipped);
void rd_plain_add_value(struct rd_plain_history *history, const struct rd_record *record, enum rd_update_state rate);
struct rd_diagnosis rd_plain_diagnose(const struct rd_plain_history *history);

#endif
