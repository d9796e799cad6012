/* Which rank made a NaN, and which only got it from another. Each rank's first bad record is given a position in its
 * step, and the earliest is the maker's. Clocks differ between nodes, so one is asked only where nothing else tells. */
#ifndef RD_ANSWERS_NAN_SPREAD_H
#define RD_ANSWERS_NAN_SPREAD_H

#include "model/reading.h"

/* The parts of a step. Within one, a NaN can pass from a part only to a later one. */
enum rd_step_part { RD_PART_WEIGHTS, RD_PART_FORWARD, RD_PART_BACKWARD, RD_PART_SUMS, RD_PART_UPDATE };

/* Of two records, or of a record and one that another rank has in the same place. */
enum rd_order { RD_ORDER_UNKNOWN, RD_ORDER_BEFORE, RD_ORDER_SAME, RD_ORDER_AFTER };

struct rd_nan_position {
    uint32_t tap, call, phase;
    int64_t step;
    uint64_t time_ns;
    enum rd_step_part part;
    bool is_reduced; /* It is of a kind that ranks add up, and nothing says that they have yet to. */
    bool is_shard;
    bool is_sent; /* It is what another stage of a pipeline sent. */

    /* The rest needs the other records of its step. */
    struct rd_pipeline_stage stage; /* Of a tensor that a stage's call made, or its gradient. */
    uint32_t micro_batch;
    uint32_t ordinal, opening_tap; /* How many records came before it, and the first of them. */
    enum rd_order to_rival;
    bool has_split_tensors;   /* Its rank computes with parts of tensors, as under tensor parallelism. */
    bool has_sharded_weights; /* In any way. */
    bool is_joined;           /* It follows a tensor whose columns or terms lie on several ranks. */
    uint32_t bad_shard;       /* The tap of a weight's shard that was bad before any update, or RD_NONE. */
};

struct rd_nan_position rd_position_of(struct rd_reading *reading, const struct rd_record *bad, uint32_t tap);
/* Read the record's step. `rival` is another rank's position, or NULL. */
int rd_position_complete(struct rd_nan_position *position, struct rd_reading *reading, const struct rd_record *bad,
                         const struct rd_nan_position *rival);
/* By the step alone. It is UNKNOWN within one step. */
enum rd_order rd_order_of_steps(const struct rd_nan_position *a, const struct rd_nan_position *b);
/* `a` was completed with `b` for its rival. It is UNKNOWN if only the clocks could tell. */
enum rd_order rd_order_of_positions(const struct rd_nan_position *a, const struct rd_nan_position *b);
bool rd_is_same_position(const struct rd_nan_position *a, const struct rd_nan_position *b);
/* Whether communication leads from the maker's first bad record to that of another rank. */
bool rd_was_received(const struct rd_nan_position *position, const struct rd_nan_position *maker);
/* Whether the earliest record may itself have come from another rank. `is_shared`: others have it in the same place. */
bool rd_may_be_received(const struct rd_nan_position *earliest, bool is_shared);

#endif
