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
/* The step of what an answer leads with, or of the spike that led to that. It is -1 if nothing was found. */
int64_t rd_report_opening_step(json_t *answer);

#endif
