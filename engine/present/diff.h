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

/* port_rollouts.c */

/* Give the answer's first record its token, and the engine's count of reloads. */
void rd_port_add_token(const struct rd_port_diff *diff, json_t *first);
json_t *rd_port_logprobs_object(const struct rd_port_diff *diff);
/* Name the token of the first finding, and the sequences whose tokens differ. */
void rd_port_say_token(const struct rd_port_diff *diff, json_t *summary);
void rd_port_say_parted(const struct rd_port_diff *diff, json_t *summary);
void rd_port_say_logprob_finding(const struct rd_port_diff *diff, json_t *summary, json_t *hints);
/* The gap in log-probabilities, and how many rollouts were compared. */
void rd_port_say_rollouts(const struct rd_port_diff *diff, json_t *summary);
void rd_port_say_choice(const struct rd_port_diff *diff, int side, json_t *summary);

static inline json_t *rd_status_of_both(const struct rd_sweep *sweep)
{
    return json_pack("{so so}", "a", rd_status_json(&sweep->batches[RD_SIDE_A].reading.run->status), "b",
                     rd_status_json(&sweep->batches[RD_SIDE_B].reading.run->status));
}

#endif
