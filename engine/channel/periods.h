/* The history of the rules that judge failures.
 *
 * The writer may meet a record, a trigger or an exception long after it was made, and the config may have changed by
 * then. Each of them carries its time, so the writer looks up the period that held that time. One thread at a time
 * begins periods, and only the writer reads and forgets them. Neither takes a lock. */
#ifndef RD_CHANNEL_PERIODS_H
#define RD_CHANNEL_PERIODS_H

#include "policy/config.h"

struct rd_period {
    struct rd_rules rules;
    uint64_t max_triggers;
    /* A lap ends when the step goes back, or dumping is switched off. A request to save a step expires with its lap. */
    uint32_t lap;
};

struct rd_period_link {
    struct rd_period period;
    uint64_t since_ns; /* On the monotonic clock. */
    struct rd_period_link *earlier;
    _Atomic(struct rd_period_link *) later;
};

struct rd_periods {
    struct rd_period_link first;
    _Atomic(struct rd_period_link *) latest;
    struct rd_period_link *cursor; /* The writer's: where its last lookup ended. */
};

/* The first period has no rule armed. */
void rd_periods_init(struct rd_periods *periods);
void rd_periods_free(struct rd_periods *periods);

/* From now on, `next` holds. Returns false if there is no memory. */
bool rd_periods_begin(struct rd_periods *periods, const struct rd_period *next);

/* For the writer. A result is valid until rd_periods_forget_before. */
const struct rd_period *rd_periods_at(struct rd_periods *periods, uint64_t when_ns);
struct rd_period_link *rd_periods_latest(struct rd_periods *periods);
void rd_periods_forget_before(struct rd_periods *periods, struct rd_period_link *oldest_kept);

#endif
