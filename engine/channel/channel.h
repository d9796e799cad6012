/* The channel: everything that a dumper's callers and its writer share. It has no thread of its own.
 *
 *     OPEN -> CLOSING    a caller has begun to close, and new calls are refused with -ESHUTDOWN
 *     CLOSING -> STOPPED the writer has ended the run, and is gone
 *
 * A call that races with close is in the run or is refused, never lost. That is because the writer closes the ring,
 * the alarms and the event queue, each in one atomic step, and then empties them. */
#ifndef RD_CHANNEL_CHANNEL_H
#define RD_CHANNEL_CHANNEL_H

#include "channel/alarms.h"
#include "channel/attributes.h"
#include "channel/device_queue.h"
#include "channel/error_cell.h"
#include "channel/events.h"
#include "channel/large.h"
#include "channel/periods.h"
#include "channel/request.h"
#include "channel/wakeup.h"

enum rd_dumper_state { RD_DUMPER_OPEN, RD_DUMPER_CLOSING, RD_DUMPER_STOPPED };

/* Callers take tickets, and the writer says which it has served. Both counts wrap. */
struct rd_barrier {
    _Atomic uint32_t wanted;
    _Atomic uint32_t done;
};

struct rd_channel {
    /* Every dump reads these, and they seldom change. */
    _Atomic int64_t step;
    _Atomic uint32_t phase;
    _Atomic enum rd_dumper_state state;
    uint32_t fork_count;
    uint64_t start_ns;      /* The attempt's start, on the monotonic clock. */
    uint64_t fixed_time_ns; /* An import sets the next records' time here, counted from the start. Else RD_NEVER. */
    uint64_t large_bytes;   /* A snapshot above this size goes in pieces. */
    uint64_t wake_bytes;    /* The writer is woken once for this many bytes. It is a power of two. */
    _Atomic uint64_t block_timeout_ns;
    _Atomic bool drops_when_full;
    _Atomic bool
        expects_faults; /* An exception scene is armed, so snapshots must be in reach after a device's fault. */
    bool pins_arena;
    uint8_t digest; /* enum rd_digest_place */
    struct rd_attribute_table *attributes;
    struct rd_error_cell failure; /* The first background failure. */

    struct rd_ring ring;
    struct rd_device_queues devices;

    RD_OWN_LINE struct rd_wakeup wakeup;
    _Atomic uint64_t borrowed_bytes; /* All so far, to tell when to wake the writer. */

    /* For producers that wait for room. */
    RD_OWN_LINE _Atomic uint32_t room_news; /* A futex that grows whenever there may be more. */
    _Atomic uint32_t room_waiters;
    _Atomic uint64_t ring_stalled_at; /* See struct rd_room_wait. */
    _Atomic uint64_t blocked_ns;
    struct rd_large_turn large;
    int (*interrupted)(void *arg); /* From rd_on_wait. */
    void *interrupted_arg;

    /* A drain ends when earlier records have been digested and judged, and a flush when they are durable too. */
    RD_OWN_LINE struct rd_barrier drain;
    struct rd_barrier flush;
    _Atomic uint32_t barrier_news; /* A futex that grows when a barrier is served, or the writer stops. */

    struct rd_event_queue events;
    struct rd_alarms alarms;
    struct rd_periods periods;
    _Atomic bool has_scaler;        /* A tap with RD_TAP_SCALER exists. */
    struct rd_error_cell nonfinite; /* What the next step is to raise, under on_nonfinite="raise". */

    unsigned char *staging; /* The writer's blocks, which each device pins. */
};

/* `settings` has a power of two for ring_slots. Close the channel even if it failed to open. */
int rd_channel_open(struct rd_channel *channel, const struct rd_settings *settings, uint64_t staging_bytes,
                    struct rd_error *err);
/* `patience_ns` is as in rd_device_queues_close. */
void rd_channel_close(struct rd_channel *channel, uint64_t patience_ns);

/* Returns false if the state was not `from`. */
bool rd_channel_change_state(struct rd_channel *channel, enum rd_dumper_state from, enum rd_dumper_state to);

static inline enum rd_dumper_state rd_channel_state(struct rd_channel *channel)
{
    return atomic_load_explicit(&channel->state, memory_order_acquire); /* STATE: pairs with each change. */
}

static inline int rd_channel_check_process(const struct rd_channel *channel, struct rd_error *err)
{
    if (channel->fork_count != rd_relaxed_load(&rd_fork_count))
        return rd_fail(err, -ECHILD, "this dumper was opened before a fork: a child process must open its own");
    return 0;
}

#define rd_fail_closed(err) rd_fail(err, -ESHUTDOWN, "the dumper is closed")

/* Refuse a call from a forked child, or one that comes after close has begun. */
static inline int rd_channel_check_open(struct rd_channel *channel, struct rd_error *err)
{
    int rc = rd_channel_check_process(channel, err);
    if (rc == 0 && rd_channel_state(channel) != RD_DUMPER_OPEN)
        return rd_fail_closed(err);
    return rc;
}

/* How many requests have been claimed. */
static inline uint64_t rd_channel_position(struct rd_channel *channel)
{
    return rd_ring_head(&channel->ring) & ~RD_RING_CLOSED;
}

/* Let go of a set of attributes, which lasts until the requests so far are finished. */
static inline int rd_channel_release_attributes(struct rd_channel *channel, uint32_t id)
{
    return rd_attribute_table_release(channel->attributes, id, rd_channel_position(channel));
}

/* Record a background failure, unless there has been one. It ends every wait for room. */
void rd_channel_fail(struct rd_channel *channel, const struct rd_error *failure);
void rd_channel_fail_memory(struct rd_channel *channel, const char *purpose);
/* Tell waiting producers to look again. */
void rd_channel_announce_room(struct rd_channel *channel);
/* For the writer: wake those who wait for a barrier, or for it to stop. */
void rd_channel_announce_barrier(struct rd_channel *channel);

/* These queue an event at the present time, and return 0 or -ESHUTDOWN. A lack of memory fails the dumper.
 * `tap` and `detail` may be NULL, but a loss has a tap. */
int rd_channel_post(struct rd_channel *channel, struct rd_tap *tap, struct rd_event event);
int rd_channel_post_text(struct rd_channel *channel, enum rd_event_type type, struct rd_tap *tap, int64_t step,
                         const char *text, const char *detail);
int rd_channel_post_loss(struct rd_channel *channel, enum rd_event_type type, struct rd_tap *tap, int64_t step,
                         uint32_t phase, const char *cause);
/* The same for an event that is only a message, at the current step. */
int rd_channel_post_message(struct rd_channel *channel, enum rd_event_type type, const char *message);

/* Send an alarm to the writer, which frees it. On -ESHUTDOWN it is freed here. */
int rd_channel_post_alarm(struct rd_channel *channel, struct rd_alarm *alarm);
/* Raise the alarm for the first record that is lost to an error on its device. Call rd_channel_fail first. */
void rd_channel_report_device_error(struct rd_channel *channel, struct rd_tap *tap,
                                    const struct rd_record_fields *facts);

#endif
