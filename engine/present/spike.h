/* The words and keys of the finding `spike`. */
#ifndef RD_PRESENT_SPIKE_H
#define RD_PRESENT_SPIKE_H

#include "answers/check/findings.h"
#include "base/json.h"

void rd_spike_describe(json_t *finding, const struct rd_check_answer *answer, int64_t number);

#endif
