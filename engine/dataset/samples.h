/* The ids that a job gave its sequences, and the rows of each. Once they are loaded, any thread may ask.
 * An id is a *key* here: 't' and its text, or 'n' and its number in decimal. */
#ifndef RD_DATASET_SAMPLES_H
#define RD_DATASET_SAMPLES_H

#include "dataset/gather.h"

struct rd_samples;

/* This reads every grid of the table again, if the run has any id. The table must outlast the result. */
int rd_samples_load(struct rd_samples **samples, const struct rd_row_table *table, const struct rd_progress *progress,
                    struct rd_error *err);
void rd_samples_free(struct rd_samples *samples);

/* The key of a row's sequence, or NULL. */
const char *rd_sample_key(const struct rd_samples *samples, const struct rd_row_origin *origin);
/* The table's rows of each sequence with this key in turn, by position. The caller frees *numbers, even on failure. */
int rd_sample_rows(const struct rd_samples *samples, const char *key, uint64_t **numbers, size_t *count,
                   struct rd_error *err);

#endif
