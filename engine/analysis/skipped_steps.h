/* The steps of one rank whose gradients a loss scaler threw away. Start from all zeros. */
#ifndef RD_ANALYSIS_SKIPPED_STEPS_H
#define RD_ANALYSIS_SKIPPED_STEPS_H

#include "format/json.h"

struct rd_skipped_steps {
    struct rd_skipped_span *spans; /* By attempt and step. With gradient accumulation, one skip has several steps. */
    size_t count, capacity;
    bool has_replaced; /* Set this to read the steps that later attempts have replaced too. */
};

/* This replaces the steps of any earlier rank. */
int rd_skipped_steps_read(struct rd_skipped_steps *skipped, struct rd_run *run, uint32_t rank, struct rd_error *err);
bool rd_skipped_steps_hold(const struct rd_skipped_steps *skipped, const struct rd_record *record);
/* The first of them. There must be one. */
int64_t rd_skipped_steps_first(const struct rd_skipped_steps *skipped);
/* The number of skips in a row that end at `last_step`. */
size_t rd_skipped_steps_at_end(const struct rd_skipped_steps *skipped, int64_t last_step);
/* How often the scale was halved at least, from its highest to its lowest. A good step doubles it at most once. */
size_t rd_skipped_steps_halvings(const struct rd_skipped_steps *skipped);
void rd_skipped_steps_free(struct rd_skipped_steps *skipped);

#endif
