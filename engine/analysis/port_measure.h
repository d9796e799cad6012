/* How far apart two tensors are under their layout, and what form the error has. Start from all zeros.
 *
 * Errors are relative to A, row by row, and then averaged. In the norm of a whole tensor, the huge values that many
 * models keep at their first token would hide all the other tokens. */
#ifndef RD_PORT_MEASURE_H
#define RD_PORT_MEASURE_H

#include "analysis/port_layouts.h"

#define RD_SPARED 40.0 /* A token or a column is spared if its error is so many times smaller than the tensor's. */

struct rd_port_error {
    uint32_t rows; /* It is 0 if nothing was compared. */
    uint64_t elements;
    uint64_t nonfinite;   /* Elements that are not finite, and not the same. Then `error` is infinite. */
    bool differs_in_mask; /* One of those is -inf, which a mask that only one tensor has would explain. */
    double error;
    double
        distance; /* The error of the finite elements alone, unless it differs in a mask. Twins are chosen by this. */
    double cosine, size_ratio;
    double factor, after_factor; /* The best constant factor from A to B, and the error that it leaves. */
    double after_row_factors;    /* The same with a factor for each row. */
    double largest_row_error;
    double usual_error;                         /* The geometric mean, which a few rows cannot raise. */
    double least_token_error;                   /* It is NaN if the rows are not tokens. */
    const struct rd_aligned_token *worst_token; /* Or NULL. */
    bool is_transposed, is_subset;
};

/* These take longer, and so are found only for a suspect. */
struct rd_error_form {
    double offset_share;        /* Of the error, the part that is the same in every row. */
    double column_factor_share; /* The part that a factor for each column explains. */
    double curve_share;         /* And the part that A's value alone explains. */
    double spared_column_share;
    uint32_t
        shown_dtype; /* The narrowest that holds all of one tensor's values. It may have been widened for the dump. */
    bool has_wrong_columns; /* Only those in this range are wrong. */
    uint32_t first_column, last_column;
};

struct rd_row_sums {
    const struct rd_aligned_token *token; /* Or NULL. */
    double a, a2, error2, error_a;        /* The sums of a, a * a, e * e and e * a, where e is b - a. */
    double error;                         /* Relative. `rd_port_measure_end` sets it. */
};

struct rd_port_measure {
    struct rd_port_error result;
    struct rd_row_sums *rows;
    size_t row_capacity;
    uint32_t width;
    bool finds_form;
    bool has_leading_tokens; /* If tokens are on a later axis of both tensors, they may really be channels. */
    uint32_t used_bits[2];
    struct rd_error_sums *columns, *bins;
};

/* The first two return 0 or -ENOMEM. All the layouts of one measure have the same columns. */
int rd_port_measure_begin(struct rd_port_measure *measure, uint32_t width, bool finds_form);
int rd_port_measure_add(struct rd_port_measure *measure, const struct rd_port_layout *layout,
                        const float *const values[2]);
void rd_port_measure_end(struct rd_port_measure *measure);
struct rd_error_form rd_port_measure_form(const struct rd_port_measure *measure);
void rd_port_measure_free(struct rd_port_measure *measure);

#endif
