/* Which weights differ between replicas at one step, and on which ranks. */
#ifndef RD_ANSWERS_CHECK_DRIFT_H
#define RD_ANSWERS_CHECK_DRIFT_H

#include "answers/check/findings.h"

struct rd_drift_search {
    struct rd_reading *reading;
    const char *model;
    const uint32_t *ranks;
    size_t rank_count;
    enum rd_sharding sharding;
    bool (*is_replica)(const void *arg, uint32_t tap);
    const void *arg;
    int64_t last_equal_step; /* Or -1. */
    struct rd_check_answer *answer;
};

/* Returns 1 if it has added a finding. */
int rd_drift_examine(const struct rd_drift_search *search, int64_t step);

#endif
