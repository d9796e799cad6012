/* The coarsest precision that each tap can have been computed from, whatever a filter shows. Start from all zeros.
 *
 * A tensor of the forward pass comes from the records of its model that precede it. A gradient or a weight comes from
 * all of its model's, and a number of the job, such as the loss, from those of every model. */
#ifndef RD_MODEL_LINEAGE_H
#define RD_MODEL_LINEAGE_H

#include "model/reading.h"

struct rd_lineage {
    struct rd_table taps;   /* Those of the forward pass, by model and name. */
    struct rd_table models; /* The empty name is one of them. */
    uint8_t *of_taps, *of_models;
    size_t tap_capacity, model_capacity;
    enum rd_precision of_named_models;
};

/* This reads the first records of the run. Free the lineage even after a failure. */
int rd_lineage_read(struct rd_lineage *lineage, struct rd_run *run, struct rd_error *err);
enum rd_precision rd_lineage_of(const struct rd_lineage *lineage, const struct rd_tap_entry *tap);
void rd_lineage_free(struct rd_lineage *lineage);

#endif
