/* The answer of a report, from those of its parts. */
#ifndef RD_REPORT_ANSWER_H
#define RD_REPORT_ANSWER_H

#include "base/json.h"

/* The second run's are NULL if there is one run. */
struct rd_report_parts {
    json_t *nans[2], *checks[2], *diff;
    json_t *events; /* Each has its `run`. */
};

/* Returns the verdict. */
int rd_report_answer(const struct rd_report_parts *parts, json_t **answer, struct rd_error *err);

#endif
