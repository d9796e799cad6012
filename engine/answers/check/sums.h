/* What the statistics of a module's output's gradients say of their sum over the rows, which is its bias's gradient.
 * Start from all zeros. */
#ifndef RD_ANSWERS_CHECK_SUMS_H
#define RD_ANSWERS_CHECK_SUMS_H

#include "ringdump/reader.h"

/* Over the module's calls in one backward pass. */
struct rd_row_sums {
    uint64_t pass;
    double total;    /* Of all the elements. */
    double of_calls; /* The sum of the sizes of the calls' own totals. */
    double squares, min, max;
};

enum rd_row_sum { RD_ROWS_UNKNOWN, RD_ROWS_CANCEL, RD_ROWS_REMAIN };

/* `pass` is a number above 0 that changes with each backward pass. */
void rd_row_sums_add(struct rd_row_sums *sums, const struct rd_stats *gradient, uint64_t pass);
enum rd_row_sum rd_row_sums_judge(const struct rd_row_sums *sums, int64_t width, uint64_t pass);

#endif
