/* Notices when waiting for room holds a job up, and says what would help. The selection's lock guards it. */
#ifndef RD_DUMPER_SLOWDOWN_H
#define RD_DUMPER_SLOWDOWN_H

#include "policy/config.h"

/* The dumper's totals at the start of a step. */
struct rd_totals {
    uint64_t time_ns;
    uint64_t blocked_ns;    /* Summed over the threads that waited. */
    uint64_t holding_up_ns; /* As the writer saw it. */
    uint64_t nbytes;
};

struct rd_slowdown {
    struct rd_totals start; /* Of the stretch of steps that is being measured. */
    uint64_t steps;         /* That have begun since. */
    bool warned;
};

/* Call this as each step begins. It returns true, at most once, with a warning. */
bool rd_slowdown_check(struct rd_slowdown *slowdown, struct rd_totals now, const struct rd_config *config,
                       uint64_t arena_bytes, struct rd_error *warning);

#endif
