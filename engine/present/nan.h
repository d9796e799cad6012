/* The two ways in which an answer of `nan` says where it arose. Each adds to the summary, and sets `source`, `suspects`
 * and `certain`. */
#ifndef RD_PRESENT_NAN_H
#define RD_PRESENT_NAN_H

#include "answers/nan/nan.h"
#include "present/words.h"

/* nan_blame.c */
void rd_present_blame(const struct rd_nan_answer *found, struct rd_reading *reading, json_t *answer);

/* nan_ranks.c. This sets `maker` and `reached` instead. */
void rd_present_ranks(const struct rd_nan_answer *found, struct rd_reading *reading, json_t *answer);

/* nan_origin.c. This sets `origin` too. */
int rd_origin_explain(struct rd_reading *reading, const struct rd_origin *origin, json_t *answer);
/* Add to a summary where a value arose that no operator read. */
int rd_origin_say_unread(struct rd_reading *reading, const struct rd_origin *origin, json_t *summary);

#endif
