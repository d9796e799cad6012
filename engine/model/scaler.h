/* A loss scaler makes gradients overflow on purpose. It skips that step and halves its scale, and a good step doubles
 * the scale at most once. So the skips give the least number of halvings, which says whether a lower scale helps. */
#ifndef RD_MODEL_SCALER_H
#define RD_MODEL_SCALER_H

#include "format/run.h"

enum rd_scale_state {
    RD_SCALE_STEADY,
    RD_SCALE_FALLING, /* The usual first scale has been halved down to 1. */
    RD_SCALE_STUCK,   /* It has crossed the whole range of normal f16 numbers, so something else is to blame. */
};

static inline enum rd_scale_state rd_scale_state(uint64_t halvings)
{
    if (halvings >= 30)
        return RD_SCALE_STUCK;
    return halvings >= 16 ? RD_SCALE_FALLING : RD_SCALE_STEADY;
}

static inline uint64_t rd_halvings_after(uint64_t halvings, uint64_t good_steps)
{
    return halvings - rd_min(halvings, good_steps);
}

/* With gradient accumulation, one skip has several steps. */
struct rd_skip {
    uint32_t attempt;
    int64_t first_step, last_step;
    uint64_t halvings; /* This one's included. */
};

/* The skips of one rank, by attempt and step. Start from all zeros. */
struct rd_skips {
    struct rd_skip *items;
    size_t count, capacity;
    uint64_t most_halvings;
};

/* This replaces the skips of any earlier rank. */
int rd_skips_read(struct rd_skips *skips, struct rd_run *run, uint32_t rank, enum rd_replaced_events replaced,
                  struct rd_error *err);
/* The skip of a record's step, or NULL. */
const struct rd_skip *rd_skips_find(const struct rd_skips *skips, const struct rd_record *record);
/* Whether the scale explains an overflow in this record's step. */
bool rd_skips_excuse(const struct rd_skips *skips, const struct rd_record *record);
/* The halvings that are left after the rank's last step. */
uint64_t rd_skips_halvings_at(const struct rd_skips *skips, int64_t last_step);
void rd_skips_free(struct rd_skips *skips);

/* Whether the loss's scale is a factor of this kind. */
static inline bool rd_kind_scaled(uint32_t kind)
{
    return rd_kind_gradient(kind) || kind == RD_KIND_GRAD_NORM || kind == RD_KIND_CLIP;
}

#endif
