/* `check`: silent training bugs, from one run's index. Each check has a module, and takes the records rank by rank. */
#ifndef RD_ANSWERS_CHECK_H
#define RD_ANSWERS_CHECK_H

#include "answers/check/findings.h"

/* This narrows the reading's filter to one phase. Free the answer even after a failure. */
int rd_check_run(struct rd_check_answer *answer, struct rd_reading *reading);

#endif
