/* Which weights differ between replicas at one step, and on which ranks. */
#ifndef RD_ANSWERS_CHECK_DRIFT_H
#define RD_ANSWERS_CHECK_DRIFT_H

#include "answers/check/findings.h"

/* Weights of one layout have their copies on the same ranks. Others are RD_LAYOUT_PLACED plus their place's
 * `replicated_over`. */
enum { RD_LAYOUT_UNKNOWN, RD_LAYOUT_PLAIN, RD_LAYOUT_PLACED };

static inline uint64_t rd_layout_of(const struct rd_facts *facts)
{
    if (!facts->place)
        return RD_LAYOUT_PLAIN;
    bool is_known = facts->place->form != RD_PLACE_UNKNOWN || facts->place->is_replicated;
    return is_known ? RD_LAYOUT_PLACED + (uint64_t)facts->place->replicated_over : RD_LAYOUT_UNKNOWN;
}

struct rd_drift_search {
    struct rd_reading *reading;
    const char *model;
    const uint32_t *ranks;
    size_t rank_count;
    uint64_t layout;
    bool (*is_replica)(const void *arg, uint32_t tap);
    const void *arg;
    int64_t last_equal_step; /* Or -1. */
    struct rd_check_answer *answer;
};

/* Returns 1 if it has added a finding. */
int rd_drift_examine(const struct rd_drift_search *search, int64_t step);

#endif
