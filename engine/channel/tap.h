/* A tap, as producers and the writer both see it. It lives until the dumper closes. */
#ifndef RD_CHANNEL_TAP_H
#define RD_CHANNEL_TAP_H

#include "policy/select.h"

struct rd_selection;

/* Whether a tap may take an earlier tap's result for a tensor that its caller believes unchanged. */
enum rd_sharing {
    RD_SHARING_UNTRIED, /* The tensor is read again, and the writer compares the two hashes. */
    RD_SHARING_ALLOWED,
    RD_SHARING_REFUSED, /* They have differed, so the job writes there in a way that the caller cannot see. */
};

struct rd_tap {
    _Atomic uint32_t verdict; /* Its rd_verdict_bits under the current config. */
    struct rd_selection *selection;
    struct rd_tap_entry entry;
    char *key_stem; /* From rd_key_stem. */
    uint32_t key_stem_bytes;

    /* Taps with the same model and name share an op number, and those that also have the same kind and index share an
     * identity number. Both are small, and count from 1. */
    uint32_t op_number;
    uint32_t identity_number;

    /* In the watcher scene, this tap has the memory of `watched`, dumped again after the op of `after`. */
    struct rd_tap *watched;
    struct rd_tap *after;
    size_t watch_place; /* Where this tap last was in the list of watched outputs. */

    _Atomic uint8_t sharing; /* enum rd_sharing. Only the writer stores it. */

    /* The selection's lock guards these versions of the config. Each is 0 for none. */
    uint32_t enabled_by;     /* The latest that enabled the tap after another had not. */
    uint32_t captured_under; /* That of the first graph that had the tap. */

    /* The event queue's lock guards these: its latest drop and skip of this tap, and the batch that they are in. */
    struct rd_queued_event *last_drop;
    struct rd_queued_event *last_skip;
    uint64_t loss_batch;

    /* By phase: the low half of a step, and then the number of calls in it. The writer never reads this cache line. */
    alignas(64) _Atomic uint64_t calls[RD_PHASE_END];
};

/* Whether the config selects the tap at some step, or within some range. */
static inline bool rd_tap_may_be_on(const struct rd_tap *tap)
{
    return atomic_load_explicit(&tap->verdict, memory_order_relaxed) & (RD_TAP_ON | RD_TAP_IF_IN_RANGE);
}

#endif
