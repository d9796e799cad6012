/* How far the values of one tensor are from another's. Either may be in shards. */
#ifndef RD_MEASURE_H
#define RD_MEASURE_H

#include "analysis/batch.h"
#include "stats/stats.h"

/* A record, and where it lies in the whole tensor. */
struct rd_part {
    const struct rd_kept *record;
    int64_t offset[RD_MAX_DIMS];
};

struct rd_whole {
    struct rd_batch *batch;
    struct rd_part *parts;
    size_t count, capacity;
    uint32_t ndim;
    int64_t shape[RD_MAX_DIMS];
};

struct rd_measure {
    struct rd_gap gap;
    uint64_t elements;
    uint64_t position; /* Of the largest error, or of the first value that is finite on one side only, */
    double a, b;       /* and the two values there. */
    uint64_t unlike;   /* Elements that are not finite, and not the same. */
    bool bytes_differ;
    double scale;           /* What the values were multiplied by, to keep their squares in range. */
    uint64_t channels, run; /* A channel has `run` elements in a row. There are 0 if the tensor has none to speak of. */
    double *sums;           /* The squares of each channel's errors, then of its values in A. */
    size_t sum_capacity;
    double values[2][1024];
};

/* The two have one shape, and payloads. With `bytes_only`, only bytes_differ is found. */
int rd_measure(struct rd_measure *m, const struct rd_whole *a, const struct rd_whole *b, bool bytes_only,
               struct rd_error *err);

/* The L2 norm of the error over that of A; infinite where that is not defined. */
double rd_measure_relative(const struct rd_measure *m);

/* A channel's error is relative to its own norm, or to the average one's if that is more. */
struct rd_channel {
    uint64_t number;
    double error;
};
struct rd_channel rd_measure_worst_channel(const struct rd_measure *m);
/* Whether the median channel's error is below this. */
bool rd_measure_median_below(const struct rd_measure *m, double error);
/* The measures as JSON. This spoils the channels' sums. */
json_t *rd_measure_object(struct rd_measure *m, const struct rd_whole *a);

#endif
