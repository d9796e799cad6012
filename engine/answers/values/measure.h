/* How far the values of one tensor, B, are from those of another, A. Every diff measures with this.
 *
 * Start from all zeros. Begin, add the values in any order, and end. The tensor is seen as rows of one length, and as
 * channels. A measure that also finds the error's form takes several times as long, so that is done only for a suspect.
 */
#ifndef RD_ANSWERS_VALUES_MEASURE_H
#define RD_ANSWERS_VALUES_MEASURE_H

#include <math.h>

#include "model/masks.h"
#include "stats/stats.h"

#define RD_MEASURE_CHUNK 1024
#define RD_NARROW_ROW 16 /* The error of a shorter row says little. */

/* Errors are relative to A. */
struct rd_distance {
    uint64_t rows; /* It is 0 if nothing was compared. */
    uint64_t elements;
    uint64_t nonfinite;   /* Elements that are not finite, and not the same. The errors leave them out. */
    bool differs_in_mask; /* One of those is -inf, which a mask that only one tensor has would explain. */
    double relative_l2, cosine;
    double max_abs;
    uint64_t position; /* Of the largest error, or of the first element that is finite on one side only, */
    double a, b;       /* and the two values there. */

    /* These weigh all rows alike. In the norm of a whole tensor, the huge values that many models keep at their first
     * token would hide all the other tokens. */
    double row_error;       /* The mean. */
    double usual_row_error; /* The geometric mean, which a few rows cannot raise. */
    double largest_row_error;
    uint64_t worst_row;
    double row_cosine, size_ratio;
    double factor, after_factor; /* The best constant factor from A to B, and the row error that it leaves. */
};

struct rd_sums {
    double count, a, a2, error, error2, error_a; /* The error is b - a. */
};

struct rd_row {
    double a2, error2, error_a;
    double a;     /* Only for the form. */
    double error; /* Relative. The end of the measure sets it. */
};

struct rd_measure_plan {
    uint64_t row_length;
    uint64_t channels, run; /* A channel has `run` elements in a row. There are 0 if they are not wanted. */
    bool rows_are_tokens;   /* Then they all matter, however small. */
    bool is_of_weights;     /* Then a row may be a unit, as a column may. */
    bool masks_match;       /* Any two values that stand for -inf count as equal. */
    bool finds_form;
    double scale; /* What the values are multiplied by, to keep their squares in range. 0 means 1. */
};

struct rd_measure {
    struct rd_measure_plan plan;
    struct rd_distance result;
    struct rd_gap gap;
    struct rd_row *rows;
    double *channel_sums; /* The squares of each channel's errors, then of its values in A. */
    size_t row_capacity, channel_capacity;
    double least_a2; /* A row's norm counts as at least this. */

    /* For the form. */
    struct rd_sums *columns, *bins;
    uint64_t flips;     /* Elements that are zero on one side only, */
    double flip_error2; /* and their error. */
    double values[2][RD_MEASURE_CHUNK];
};

/* The first two return 0 or -ENOMEM. */
int rd_measure_begin(struct rd_measure *measure, struct rd_measure_plan plan);
/* Add the first `count` of measure->values, which are the elements from `position` on. This may change them. */
int rd_measure_add(struct rd_measure *measure, size_t count, uint64_t position);
void rd_measure_end(struct rd_measure *measure);
void rd_measure_free(struct rd_measure *measure);

/* A channel's error is relative to its own norm, or to the average one's if that is more. */
struct rd_channels {
    bool are_known;
    uint64_t worst;
    double worst_error, median_error;
};

/* The median takes a sort, so it is found only if the worst error is at least `from`. It spoils the channels' sums. */
struct rd_channels rd_measure_channels(struct rd_measure *measure, double from);

/* A bin has the values of one sign and a quarter of an octave. */
#define RD_BIN_SHIFT 21
#define RD_BIN_COUNT (1u << (32 - RD_BIN_SHIFT))

/* Whether two elements say nothing about their tensors, because both are masked or both are the same non-number. */
static inline bool rd_are_void(double a, double b)
{
    return (rd_is_mask_value(a) && rd_is_mask_value(b)) || (isnan(a) && isnan(b)) || (isinf(a) && a == b);
}

static inline int rd_by_value(const void *left, const void *right)
{
    double x = *(const double *)left, y = *(const double *)right;
    return (x > y) - (x < y);
}

#endif
