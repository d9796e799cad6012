/* A report's one verdict and summary, from the answers that it holds. */
#ifndef RD_REPORT_ANSWER_H
#define RD_REPORT_ANSWER_H

#include "base/json.h"

/* `nans` has the NaN searches of A and B. For a report of one run, the second and `diff` are NULL.
 * Returns the verdict, or an error. */
int rd_report_answer(json_t *nans[2], json_t *diff, json_t **answer, struct rd_error *err);

#endif
