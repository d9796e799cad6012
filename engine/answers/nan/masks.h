/* Whether the -inf of each mask was seen to do no harm. Start from all zeros.
 *
 * The evidence is a finite float, later in the mask's step. It must be an output of the mask's model as a whole, a
 * gradient of that model, or a tensor that was computed from the mask. */
#ifndef RD_ANSWERS_NAN_MASKS_H
#define RD_ANSWERS_NAN_MASKS_H

#include "model/reading.h"

struct rd_masks {
    uint64_t unconfirmed; /* The masks of ended steps for which no evidence came. */
    int64_t step;
    uint32_t attempt;
    struct rd_mask_note *notes; /* The step's masks, and the records after the first that may be evidence. */
    size_t count, capacity;
    struct rd_table attributes; /* The texts of the notes. */
};

/* Add a record that is a mask, or else finite floats. Both functions return 0 or -ENOMEM. */
int rd_masks_add(struct rd_masks *masks, struct rd_reading *reading, const struct rd_record *record, uint32_t tap,
                 bool is_mask);
/* Weigh the evidence so far. Call this at the end of each rank. */
int rd_masks_end_step(struct rd_masks *masks, struct rd_reading *reading);
void rd_masks_free(struct rd_masks *masks);

#endif
