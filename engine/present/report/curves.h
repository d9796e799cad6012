/* The curves above the heat map: one run's loss, rates and gradient norms.
 *
 * A point has the mean over its step's ranks and micro-batches, and the least and the greatest of them. A long run has
 * several steps to a point, and those extremes then keep every spike. */
#ifndef RD_REPORT_CURVES_H
#define RD_REPORT_CURVES_H

#include "base/json.h"
#include "model/combined.h"
#include "present/report/timeline.h"

#define RD_CURVES_OF_A_KIND 6 /* Further taps have only their rows of the map. */

/* A number that a rank recorded in a step. */
struct rd_sample {
    uint32_t rank;
    int64_t step;
    double value;
    bool is_set;
};

struct rd_curve {
    uint32_t kind; /* That of its panel. */
    size_t row;
    struct rd_timeline points;
    struct rd_sample norm; /* It waits for the end of its step, since a later record may replace it. */
    bool norm_is_partial, norm_may_be_clipped;
    bool has_partial_norms;
    bool may_be_clipped;   /* Some step has only the final norm, and no factor of clipping. */
    struct rd_sample loss; /* The latest. */
    uint32_t passes;       /* The losses of its rank and step, so far. */
    uint32_t least_passes, most_passes;
};

/* Start from all zeros. */
struct rd_curves {
    struct rd_curve items[3 * RD_CURVES_OF_A_KIND];
    size_t count;
    struct rd_unclipper unclipper;
    bool lacks_memory;
};

/* Whether the records of a tap, of which this is the first, bear on the curves. */
bool rd_curves_want(const struct rd_record *record);
/* Records come by rank, and then in the order of execution. `row` is that of the tap in the map. */
void rd_curves_add(struct rd_curves *curves, struct rd_reading *reading, const struct rd_record *record, size_t row);
/* Call this after the last record. */
void rd_curves_end(struct rd_curves *curves);
/* Returns NULL for lack of memory. */
json_t *rd_curves_array(const struct rd_curves *curves);
void rd_curves_free(struct rd_curves *curves);

#endif
