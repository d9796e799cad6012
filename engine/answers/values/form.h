/* The form of an error. Rounding hits every row and every column, in all directions, whatever the value. So an error
 * with a form is a mistake's, even where it is no larger than the noise could be, and the form hints at its cause. */
#ifndef RD_ANSWERS_VALUES_FORM_H
#define RD_ANSWERS_VALUES_FORM_H

#include "answers/values/measure.h"

#define RD_SPARED 40.0 /* A row or a column is spared if its error is so many times smaller than the tensor's. */

/* A share is of the squared error, unless it says otherwise. */
struct rd_form {
    double after_row_factors; /* The row error that a factor for each row leaves. */
    double least_row_factor, most_row_factor;
    double least_token_error;   /* It is NaN if the rows are not tokens. */
    double plain_offset_share;  /* What is the same in every row, */
    double offset_share;        /* and how far that is more than the likeness of A's rows explains. */
    double column_factor_share; /* What a factor for each column explains. */
    double curve_share;         /* What A's value alone explains. */
    double spared_column_share; /* Of the columns. */
    bool has_ruined_part;       /* Many whole rows or columns are wholly wrong, and the others are not. */
    bool has_zeroed_part;       /* Many are all zeros, in one of the runs only. */
    double after_flips;         /* The share that is left without the few elements that are zero on one side only. */
    bool has_wrong_columns;     /* Only those in this range are wrong. */
    uint64_t first_column, last_column, columns;
};

/* The measure must have been made for this. `level` is the usual error of the good tensors before it. */
struct rd_form rd_form_of(const struct rd_measure *measure, double level);

enum rd_hint {
    RD_HINT_NONE,
    RD_HINT_NONFINITE,
    RD_HINT_FACTOR,
    RD_HINT_ZEROED,
    RD_HINT_ROW_FACTORS,
    RD_HINT_SHUFFLED,
    RD_HINT_OFFSET,
    RD_HINT_COLUMN_FACTORS,
    RD_HINT_UNRELATED,
    RD_HINT_COLUMNS,
    RD_HINT_MOST_COLUMNS_RIGHT,
    RD_HINT_CURVE,
};

/* Whether the values are far apart, though their extremes, mean and norm agree. Their extremes must be reals. */
bool rd_are_shuffled(const struct rd_distance *distance, double level, const struct rd_stats *a,
                     const struct rd_stats *b);

/* The statistics are NULL unless both tensors have them, for the same elements. */
enum rd_hint rd_hint_for(const struct rd_distance *distance, const struct rd_form *form, double level,
                         const struct rd_stats *a, const struct rd_stats *b);

/* Whether several tensors all differ by one factor. Start from all zeros. */
struct rd_common_factor {
    uint64_t count;
    double factor, noise; /* Of the first. */
    bool is_refuted;
};

/* `noise` is the error that the factor leaves. */
void rd_common_factor_add(struct rd_common_factor *common, double factor, double noise);
/* The factor, or NaN if there is none but 1. */
double rd_common_factor_of(const struct rd_common_factor *common);

#endif
