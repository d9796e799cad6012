/* Sudden jumps, with the tensor that moved first. Start from all zeros, and take the ranks one after another. */
#ifndef RD_ANSWERS_CHECK_SPIKES_H
#define RD_ANSWERS_CHECK_SPIKES_H

#include "answers/check/findings.h"
#include "model/reading.h"
#include "model/scaler.h"

struct rd_spikes {
    size_t count;
};

/* Take in any record that has statistics. These two return 0 or -ENOMEM. */
int rd_spikes_add(struct rd_spikes *spikes, struct rd_reading *reading, const struct rd_skips *skips,
                  const struct rd_record *record, uint32_t tap);
int rd_spikes_end_rank(struct rd_spikes *spikes);
int rd_spikes_conclude(struct rd_spikes *spikes, struct rd_reading *reading, struct rd_check_answer *answer);
void rd_spikes_free(struct rd_spikes *spikes);

#endif
