/* Which weights differ between replicas at one step, and on which ranks. */
#ifndef RD_CHECK_DRIFT_H
#define RD_CHECK_DRIFT_H

#include "analysis/catalog.h"
#include "analysis/check_findings.h"
#include "analysis/check_labels.h"

struct rd_drift_search {
    struct rd_run *run;
    const struct rd_filter *filter;
    struct rd_catalog *catalog;
    const uint32_t *ranks;
    size_t rank_count;
    enum rd_sharding sharding;
    bool (*is_replica)(const void *arg, uint32_t tap);
    const void *arg;
    int64_t last_equal_step; /* Or -1. */
    struct rd_check_findings *findings;
    struct rd_error *err;
};

/* Returns 1 if it has added a finding. */
int rd_drift_examine(const struct rd_drift_search *search, int64_t step);

#endif
