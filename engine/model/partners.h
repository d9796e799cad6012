/* The records of two runs, and perhaps of a third, that stand for the same thing. Start from all zeros.
 *
 * Set the sweep's `key_of` and the two callbacks, open the runs, and run the sweep. Partners have the same step, key
 * and place (calls.h). They are visited in the order of A's records, but for a step that is too large for memory. */
#ifndef RD_MODEL_PARTNERS_H
#define RD_MODEL_PARTNERS_H

#include "model/calls.h"

/* Each side's records of all ranks and models, chained by `next`. A side that has none has RD_NONE. */
struct rd_partners {
    uint32_t first[RD_SIDE_COUNT];
};

struct rd_pairing {
    struct rd_sweep sweep; /* First, so that its callbacks can find the rest. */
    struct rd_calls calls;
    enum rd_side leader; /* If the layouts differ, partners go in the order of this run, and A's take its ordinals. */
    /* Anything but 0 ends the sweep, and is returned. */
    int (*visit)(struct rd_pairing *pairing, const struct rd_partners *partners, struct rd_error *err);
    /* For a record of A or B whose place has no partner. */
    void (*pass_over)(struct rd_pairing *pairing, enum rd_side side, const struct rd_kept *record);

    struct rd_table identities;
    struct rd_chains *chains; /* By identity. */
    size_t chain_capacity;
};

/* Make the sweep visit partners. */
void rd_pairing_begin(struct rd_pairing *pairing);
void rd_pairing_free(struct rd_pairing *pairing);

#endif
