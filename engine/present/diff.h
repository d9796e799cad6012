/* The answers of the two diffs. diff.c chooses between them. Each `answer` function returns the verdict. */
#ifndef RD_PRESENT_DIFF_H
#define RD_PRESENT_DIFF_H

#include "answers/diff/diff.h"
#include "answers/port/port.h"
#include "present/grounds.h"

int rd_names_diff_answer(struct rd_diff *diff, json_t **answer);
json_t *rd_diff_summary(struct rd_diff *diff, enum rd_verdict verdict, json_t *answer);

int rd_port_answer(struct rd_port_diff *diff, json_t **answer);
/* Adds what the values suggest to `hints` too. */
json_t *rd_port_summary(struct rd_port_diff *diff, enum rd_verdict verdict, json_t *hints);

static inline json_t *rd_status_of_both(const struct rd_sweep *sweep)
{
    return json_pack("{so so}", "a", rd_status_json(&sweep->batches[RD_SIDE_A].reading.run->status), "b",
                     rd_status_json(&sweep->batches[RD_SIDE_B].reading.run->status));
}

#endif
