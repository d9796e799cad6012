/* A run step by step: each tensor's statistics over all ranks (combined.h). One thread at a time.
 *
 * A grad_norm is visited twice: as the optimizer got it, and as it was before clipping.
 *
 * It reads as many steps at a time as fit its budget of memory. A step that does not fit is read several times, each
 * time for some of its tensors. */
#ifndef RD_MODEL_TIMELINE_H
#define RD_MODEL_TIMELINE_H

#include "model/combined.h"
#include "model/division.h"

struct rd_step_facts {
    int64_t step;
    uint64_t time_ns; /* Of its last record. */
    uint32_t ranks;   /* That have a record in it. */
    uint32_t last_rank;
};

/* Anything but 0 from either of these ends the reading, and is returned. */
struct rd_timeline_visitor {
    int (*tensor)(void *arg, const struct rd_tap_entry *tap, uint32_t phase, const struct rd_combined *combined);
    int (*step_ends)(void *arg, const struct rd_step_facts *step);
    void *arg;
};

struct rd_timeline {
    struct rd_sweep sweep; /* It holds the reading, in the form that the divisions take. */
    struct rd_divisions divisions;
    uint64_t budget_bytes;
    int64_t span; /* In steps, for the next window. */

    struct rd_table tensors; /* Ranks may give one tensor different op types, and so different taps. */
    uint32_t *tensors_of_taps;
    size_t tap_count, tap_capacity;

    struct rd_piece *pieces;
    uint64_t *bins; /* The counts of their histograms. */
    struct rd_table step_numbers;
    struct rd_step_facts *steps;
    size_t piece_count, piece_capacity, bin_count, bin_capacity, step_capacity;

    uint64_t without_numbers; /* Records that have no statistics, or only a hash. */
};

/* Close it even after a failure. `err` must last until then. */
int rd_timeline_open(struct rd_timeline *timeline, const char *path, const struct rd_filter *filter,
                     struct rd_error *err);
/* The bounds that the run and the filter set. */
struct rd_step_range rd_timeline_steps(struct rd_timeline *timeline);
/* Visit those of these steps that pass the filter, in rising order. */
int rd_timeline_read(struct rd_timeline *timeline, struct rd_step_range steps,
                     const struct rd_timeline_visitor *visitor);
void rd_timeline_close(struct rd_timeline *timeline);

static inline struct rd_reading *rd_timeline_reading(struct rd_timeline *timeline)
{
    return &timeline->sweep.batches->reading;
}

#endif
