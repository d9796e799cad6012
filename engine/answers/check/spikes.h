/* Spikes, each with the tensor that moved first. Start from all zeros, and take the ranks one after another.
 *
 * model/moves.h says which records have jumped or moved. When a step with a jump ends, all that has been moving up to
 * it is put in the order of the data's flow. The first is the cause, unless the rate or a slow growth came before. */
#ifndef RD_ANSWERS_CHECK_SPIKES_H
#define RD_ANSWERS_CHECK_SPIKES_H

#include "answers/check/batches.h"
#include "answers/check/findings.h"
#include "model/moves.h"
#include "model/reading.h"
#include "model/scaler.h"

#define RD_SPIKE_NAMES 8

enum rd_spike_reason {
    RD_SPIKE_OF_BATCH,
    RD_SPIKE_OF_RATE,
    RD_SPIKE_OF_GROWTH,
    RD_SPIKE_OF_WEIGHTS,
    RD_SPIKE_OF_TENSOR,
    RD_SPIKE_AT_START,
    RD_SPIKE_REASON_END
};

/* The parts of a step, in order. */
enum rd_step_part { RD_BEFORE_STEP, RD_IN_FORWARD, RD_AT_LOSS, RD_IN_BACKWARD, RD_IN_UPDATE };

/* The first record of a tensor's move. */
struct rd_mover {
    struct rd_tap_entry tap; /* Its texts are the catalog's. */
    uint32_t number;         /* In the catalog. */
    int64_t step;
    uint32_t micro_batch;
    enum rd_step_part part;
    int32_t stage;     /* Its pipeline's stage, which is negated in the backward pass. */
    uint64_t position; /* Among its rank's records of the step. */
    bool reads_batch;  /* It is an input of the whole model, or the first output, if that has only moved. */
    double scale, usual;
};

struct rd_spike {
    enum rd_spike_reason reason;
    int64_t step, since; /* Growth began at `since`. */
    uint32_t rank;
    struct rd_mover first;
    struct rd_mover
        jump; /* The loss if that has moved, or else what jumped first. Slow growth alone has no name here. */
    const char *victims[RD_SPIKE_NAMES - 1];
    double climbing_rate; /* Or 0. */
    bool has_micro_batches, has_loss;
};

struct rd_spikes {
    const struct rd_batches *batches; /* The owner sets this. */
    const struct rd_catalog *catalog;
    struct rd_spike *items;
    size_t count, capacity;
    bool has_judged, has_too_many;

    /* The rest is of one rank. */
    struct rd_moves moves;
    struct rd_spike_rank {
        uint32_t number, attempt;
        size_t first_item;
        struct rd_mover rate;      /* Its latest rise, if this has a name. */
        uint64_t rate_at, jump_at; /* In the steps that `moves` counts. */
        int32_t stage;
        uint32_t rate_tap;
        bool has_loss;
        double loss_before; /* The last spike, until that has passed. Then it is 0. */

        /* In this step. */
        int64_t step, stride;
        uint64_t position;
        uint32_t forward_call, loss_call;
        enum rd_step_part part;
        bool is_at_entry;     /* The model has had its inputs, and no output has come. */
        struct rd_mover jump; /* The first, if this has a name. */
        struct rd_mover relapse;
        bool has_runaway, has_new_weights, has_old_weights, is_resumed, has_micro_batches;
        bool has_updated, has_several_updates; /* The passes of a GAN are no micro-batches. */
        double update_scale;                   /* Of the record before, if that was an update's sample. Otherwise -1. */
    } rank;
    struct rd_moving {
        struct rd_mover first;
        uint64_t first_at, last_at;
    } *moving;
    size_t moving_count, moving_capacity;
    uint32_t *places; /* By tap: 1 + its place in `moving`, or 0. */
    size_t place_capacity;
};

/* Take in any record that has statistics. These two return 0 or -ENOMEM. */
int rd_spikes_add(struct rd_spikes *spikes, struct rd_reading *reading, const struct rd_skips *skips,
                  const struct rd_record *record, uint32_t tap);
int rd_spikes_end_rank(struct rd_spikes *spikes);
/* This reads the run again for each tensor that had been growing. */
int rd_spikes_conclude(struct rd_spikes *spikes, struct rd_reading *reading, struct rd_check_answer *answer);
void rd_spikes_free(struct rd_spikes *spikes);

#endif
