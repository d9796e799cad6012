/* How far a live job has come: the steps that every rank has finished. One thread at a time. Start from all zeros.
 *
 * No entry of the index says that a step is over. So a rank has finished the steps before that of its latest record.
 * With `every`, the next record may be long in coming. So a rank has also finished a step whose latest record is like
 * the one that ended the step before, once it has added nothing for a moment. A record may still come late, and each
 * look says from which step on there are new ones. */
#ifndef RD_MODEL_FRONTIER_H
#define RD_MODEL_FRONTIER_H

#include "model/reading.h"

struct rd_frontier {
    struct rd_rank_progress *ranks;
    struct rd_table rank_numbers;
    size_t capacity;
    uint64_t begun_ns; /* When a record was first seen, or 0. */

    /* After each look: */
    int64_t finished;       /* The ranks that are there have finished the steps before this one. */
    int64_t end_step;       /* Those before this one are whole: no rank, and no late record, is waited for. */
    int64_t first_new_step; /* Or RD_NO_STEP. */
    bool lacks_rank;        /* Some rank has yet to open the run. */
};

/* Take in what the run's last refresh added, on the ranks that the filter wants. `now_ns` is from a monotonic clock. */
int rd_frontier_look(struct rd_frontier *frontier, struct rd_run *run, const struct rd_filter *filter, uint64_t now_ns,
                     struct rd_error *err);
void rd_frontier_free(struct rd_frontier *frontier);

#endif
