/* How often to poll work on a device. Devices give no signal that is safe to use, and each poll costs a wake-up.
 * So the pace aims for a good part of the work to end between two polls, but not so much that the device runs dry. */
#ifndef RD_WRITER_PACE_H
#define RD_WRITER_PACE_H

#include "base/os.h"

#define RD_QUICK_POLL_NS (RD_MS / 25)
#define RD_SLOW_POLL_NS (25 * RD_MS)

struct rd_pace {
    uint64_t interval_ns;
    uint64_t began_ns, waiting, ended; /* As they were when this interval began. */
};

/* Call this before each sleep, with how many pieces of work wait, and how many have ended so far. Returns how long the
 * sleep may be. */
static inline uint64_t rd_pace_next(struct rd_pace *pace, uint64_t now_ns, uint64_t waiting, uint64_t ended)
{
    uint64_t ended_since = ended - pace->ended;
    bool too_slow = pace->waiting && 2 * ended_since > pace->waiting;
    bool is_over = !pace->waiting || too_slow || now_ns - pace->began_ns >= pace->interval_ns;
    if (too_slow)
        pace->interval_ns /= 2;
    else if (is_over && 4 * ended_since < pace->waiting)
        pace->interval_ns += pace->interval_ns / 2;
    uint64_t interval_ns = rd_min(rd_max(pace->interval_ns, RD_QUICK_POLL_NS), RD_SLOW_POLL_NS);
    if (is_over)
        *pace = (struct rd_pace){.interval_ns = interval_ns, .began_ns = now_ns, .waiting = waiting, .ended = ended};
    return waiting ? interval_ns : RD_NEVER;
}

#endif
