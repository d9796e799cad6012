/* A tap, as producers and the writer both see it. It lives until the dumper closes. */
#ifndef RD_CHANNEL_TAP_H
#define RD_CHANNEL_TAP_H

#include <stdalign.h>

#include "policy/select.h"

struct rd_selection;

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

    /* The event queue's lock guards these: its latest drop and skip of this tap, and the batch that they are in. */
    struct rd_queued_event *last_drop;
    struct rd_queued_event *last_skip;
    uint64_t loss_batch;

    /* By phase: the low half of a step, and then the number of calls in it. The writer never reads this cache line. */
    alignas(64) _Atomic uint64_t calls[RD_PHASE_END];
};

#endif
