/* When a tensor's slow growth began. */
#ifndef RD_ANSWERS_CHECK_SPIKE_ONSET_H
#define RD_ANSWERS_CHECK_SPIKE_ONSET_H

#include "model/reading.h"

struct rd_onset {
    int64_t step;
    double scale; /* That of the step before it. */
};

/* This reads the tap's records on one rank, in some steps. By the last it has reached `scale`. */
int rd_find_onset(struct rd_reading *reading, uint32_t tap, uint32_t rank, struct rd_step_range steps, double scale,
                  struct rd_onset *onset);

#endif
