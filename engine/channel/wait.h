/* How callers wait for the writer: for room, for a barrier, or for it to stop. Any thread but the writer. */
#ifndef RD_CHANNEL_WAIT_H
#define RD_CHANNEL_WAIT_H

#include "channel/channel.h"

/* Something that a producer needs: a slot, arena space, or the turn for a large snapshot.
 *
 * A blocked rank could deadlock a collective, so a stall costs only one timeout. When a wait times out, it leaves the
 * resource's progress in `stalled_at`, and later waits give up at once until the progress is different. */
struct rd_room_wait {
    bool (*try_take)(void *arg);
    uint64_t (*progress)(void *arg);
    void *arg;
    _Atomic uint64_t *stalled_at;
    uint64_t timeout_ns;
};

/* Returns 0 once it is taken. Otherwise -EAGAIN for no room in time, -EINTR, -ESHUTDOWN, or the dumper's failure. */
int rd_wait_for_room(struct rd_channel *channel, const struct rd_room_wait *wait);

/* Whether a wait calls the host's function from rd_on_wait. A signal or exit handler must not. */
enum rd_wait_mode { RD_WAIT_INTERRUPTIBLE, RD_WAIT_PLAIN };

/* Ask the writer to serve a barrier, and return the ticket to wait for. This is async-signal-safe. */
uint32_t rd_barrier_request(struct rd_channel *channel, struct rd_barrier *barrier);
/* Returns 0, -ETIMEDOUT or -EINTR. A writer that has stopped has served every barrier. A plain wait is
 * async-signal-safe. */
int rd_wait_for_barrier(struct rd_channel *channel, struct rd_barrier *barrier, uint32_t ticket, uint64_t deadline_ns,
                        enum rd_wait_mode mode);
int rd_wait_for_stop(struct rd_channel *channel, uint64_t deadline_ns, enum rd_wait_mode mode);

#endif
