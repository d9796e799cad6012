/* One histogram for each tensor of a run, merged over its shards, calls and steps. Each phase has its own.
 *
 * A record is a replica, and is counted once, if another rank has the same bytes for the same step, call and place.
 * The histogram of a term says nothing of its sum's, so terms are left out. So are recomputations. */
#ifndef RD_MODEL_HISTOGRAMS_H
#define RD_MODEL_HISTOGRAMS_H

#include "model/reading.h"

struct rd_merged {
    uint32_t tap, phase;
    int64_t first_step, last_step; /* Of the records that are merged. */
    uint64_t records;              /* Those. */
    uint64_t replicas, terms, without_histogram;
    uint64_t zeros, nonfinite;
    struct rd_histogram *histogram; /* NULL if no record is merged. */
};

/* Start from all zeros. */
struct rd_merging {
    struct rd_merged *tensors; /* Those of float dtypes, in the order of first sight. */
    size_t count, capacity;
    struct rd_table numbers; /* Of the tensors, by tap and phase. */
    struct rd_table seen;    /* The records of the latest steps. */
    struct rd_reading *reading;
};

/* Merge the records that pass the reading's filter. Free the merging even after a failure. */
int rd_merge_histograms(struct rd_merging *merging, struct rd_reading *reading);
void rd_merging_free(struct rd_merging *merging);

#endif
