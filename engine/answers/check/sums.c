#include "answers/check/sums.h"

#include <math.h>

#include "answers/check/thresholds.h"

void rd_row_sums_add(struct rd_row_sums *sums, const struct rd_stats *gradient, uint64_t pass)
{
    if (sums->pass != pass)
        *sums = (struct rd_row_sums){.pass = pass};
    if (!gradient->finite)
        return;
    double total = gradient->mean * (double)gradient->finite;
    sums->total += total;
    sums->of_calls += fabs(total);
    sums->squares += gradient->l2 * gradient->l2;
    sums->min = fmin(sums->min, gradient->min.f);
    sums->max = fmax(sums->max, gradient->max.f);
}

/* With several columns a total of nothing is not enough, since a softmax gives that within each row. Then the calls
 * must undo one another, or the rows come in opposite pairs. A softmax over two columns makes such pairs too. */
enum rd_row_sum rd_row_sums_judge(const struct rd_row_sums *sums, int64_t width, uint64_t pass)
{
    if (sums->pass != pass)
        return RD_ROWS_UNKNOWN;
    double nothing = rd_check_limits.cancelled_total * sqrt(sums->squares);
    if (!(fabs(sums->total) < nothing))
        return RD_ROWS_REMAIN;
    bool has_pairs = sums->of_calls > nothing || (width > 2 && sums->min == -sums->max);
    return width == 1 || has_pairs ? RD_ROWS_CANCEL : RD_ROWS_REMAIN;
}
