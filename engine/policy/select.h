/* What a config selects. A tensor must pass both the `dump` object, if there is one, and the `ringdump` object.
 * These run when a tap is made or the config changes, and the tap keeps the result. */
#ifndef RD_SELECT_H
#define RD_SELECT_H

#include "format/index.h"
#include "policy/config.h"

enum rd_verdict_bits {
    RD_TAP_ON = 0x1,
    RD_TAP_IF_IN_RANGE = 0x2,
    RD_TAP_MOVES_RANGES = 0x4, /* Its model has ranges, so they must see it run even if it is not dumped. */
    RD_TAP_PAYLOAD = 0x8,
    RD_TAP_STATS = 0x10,
    RD_TAP_WATCHES = 0x20, /* Watched memory is dumped again after its op. */

    /* These go with each of its records to the writer. */
    RD_TAP_HOLD = 0x40,      /* The payload goes to the recorder. */
    RD_TAP_QUIET = 0x80,     /* Not even the record is written, unless it is saved from there. */
    RD_TAP_JUDGE = 0x100,    /* Its values can trigger. */
    RD_TAP_OVERFLOW = 0x200, /* A value that is not finite saves its op. */
    RD_TAP_WATCHED = 0x400,
    RD_TAP_SCALER_REPORT = 0x800, /* It says whether a loss scaler skipped a step. It is on at every step. */
    RD_TAP_FOR_WRITER = 0xfc0,

    RD_TAP_WHOLE_IF_SMALL = 0x1000, /* Past RD_SMALL_TENSOR_BYTES, only statistics are kept. */

    /* A graph is being captured, which takes the tap's dumps in case a later config selects them. */
    RD_TAP_OFFERED = 0x2000,

    RD_TAP_HISTOGRAM = 0x4000, /* It comes only with RD_TAP_STATS. */
};

/* A tap's verdict, as it applies to one tensor. */
static inline uint32_t rd_verdict_for_size(uint32_t verdict, uint64_t nbytes)
{
    if (verdict & RD_TAP_WHOLE_IF_SMALL && nbytes > RD_SMALL_TENSOR_BYTES)
        return (verdict & ~(uint32_t)(RD_TAP_PAYLOAD | RD_TAP_HOLD)) | RD_TAP_STATS;
    return verdict;
}

uint32_t rd_select_tap(const struct rd_config *config, uint32_t rank, const struct rd_tap_entry *tap);
/* Whether the config would need the tap's values, if it selected the tap. */
bool rd_select_would_store(const struct rd_config *config, const struct rd_tap_entry *tap);
/* Whether an entry of the watcher scene pairs these two. */
bool rd_select_watch(const struct rd_config *config, const struct rd_tap_entry *after,
                     const struct rd_tap_entry *watched);
bool rd_select_step(const struct rd_config *config, int64_t step);

/* Where execution is in each opname_range. Forget `states` at each step, and all of it with the config. */
struct rd_range_walk {
    json_t *states; /* For each model, which of its ranges are open. */
    json_t *inside; /* The ops that were in a range when they last ran. */
};

/* Whether the tap's op is in a range. With `runs`, the op is running now; else it is asked about afterwards. */
bool rd_select_range(const struct rd_config *config, struct rd_range_walk *walk, const struct rd_tap_entry *tap,
                     bool runs);

/* Warn of each selector that none of the taps matches. */
void rd_select_unmatched(const struct rd_config *config, const struct rd_tap_entry *const *taps, size_t count,
                         json_t *warnings);

#endif
