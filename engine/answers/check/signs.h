/* The signs that a capture records of gradients that are not cleared, of updates in evaluation mode, and of old copies
 * of weights. Start from all zeros, and take the ranks one after another. */
#ifndef RD_ANSWERS_CHECK_SIGNS_H
#define RD_ANSWERS_CHECK_SIGNS_H

#include "answers/check/findings.h"

struct rd_signs {
    struct rd_sign {
        uint64_t updates; /* Those that show it, on this rank. */
        int64_t first_step;
    } *by_tap;
    size_t capacity;
    bool are_watched;      /* So the lack of a sign counts. */
    bool could_be_watched; /* The capture hooks PyTorch. */
};

/* The record is of the kind update, and has statistics. Returns 0 or -ENOMEM. */
int rd_signs_add(struct rd_signs *signs, const struct rd_record *record, uint32_t tap);
void rd_signs_end_rank(struct rd_signs *signs, const struct rd_catalog *catalog, uint32_t rank,
                       struct rd_check_answer *answer);
/* Say which checks were made. This comes after the conclusions about the parameters and the experts. */
void rd_signs_conclude(const struct rd_signs *signs, bool has_updates_by_hand, struct rd_check_answer *answer);
void rd_signs_free(struct rd_signs *signs);

#endif
