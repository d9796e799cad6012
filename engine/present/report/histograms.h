/* The histograms that the page shows. Every step's would make it huge, so a tap has those of its first step, of its
 * last, and of the step at which the page opens. Each is merged over its step's ranks and calls. */
#ifndef RD_REPORT_HISTOGRAMS_H
#define RD_REPORT_HISTOGRAMS_H

#include "base/json.h"
#include "model/reading.h"

/* Start from all zeros. */
struct rd_histograms {
    struct rd_histogram_tap *taps; /* By their number in the catalog. */
    size_t capacity;
    size_t count; /* Of the taps that have any. */
};

/* Note that a record of a tap has a histogram. Returns false for lack of memory. */
bool rd_histograms_note(struct rd_histograms *histograms, uint32_t tap, size_t row, const struct rd_record *record);
/* Read the chosen steps again, and give each of `rows` that has any its `histograms`. `opening_step` may be -1. */
int rd_histograms_read(struct rd_histograms *histograms, struct rd_reading *reading, int64_t opening_step,
                       json_t *rows);
void rd_histograms_free(struct rd_histograms *histograms);

/* The narrow formats' names and ranges, in the order of a histogram's `fits`. */
json_t *rd_narrow_formats_array(void);

#endif
