#include "channel/channel.h"

#include <assert.h>

static void hear_exception(const struct rd_device_exception *exception)
{
    rd_exceptions_add(exception, false);
}

static uint64_t power_of_two_below(uint64_t value)
{
    return (uint64_t)1 << (63 - __builtin_clzll(value));
}

static uint64_t ring_bytes(uint64_t slots)
{
    return slots * sizeof(struct rd_request_slot);
}

int rd_channel_open(struct rd_channel *channel, const struct rd_settings *settings, uint64_t staging_bytes,
                    struct rd_error *err)
{
    rd_fork_watch();
    *channel = (struct rd_channel){
        .fork_count = rd_relaxed_load(&rd_fork_count),
        .fixed_time_ns = RD_NEVER,
        .large_bytes = settings->arena_size / 4,
        .wake_bytes = rd_min(4 * RD_MIB, power_of_two_below(settings->arena_size / 8)),
        .pins_arena = settings->arena == RD_ARENA_PINNED,
        .digest = (uint8_t)settings->digest,
        .wakeup.fd = -1,
        .ring_stalled_at = UINT64_MAX,
        .large.stalled_at = UINT64_MAX,
        .staging = rd_pool_map(staging_bytes, false),
    };
    struct rd_device_setup setup = {
        .staging = channel->staging,
        .staging_bytes = staging_bytes,
        .captures = true,
        .on_exception = hear_exception,
    };
    rd_device_queues_init(&channel->devices, &setup, settings->arena_size);
    rd_event_queue_init(&channel->events);
    rd_periods_init(&channel->periods);
    channel->attributes = rd_attribute_table_new();

    if (!channel->attributes)
        return rd_fail_memory(err);
    if (!channel->staging)
        return rd_fail(err, -ENOMEM, "no memory for %" PRIu64 " bytes of staging: try a lower staging_size",
                       staging_bytes);
    void *slots = rd_pool_map(ring_bytes(settings->ring_slots), false);
    if (!slots)
        return rd_fail_memory(err);
    rd_ring_init(&channel->ring, slots, sizeof(struct rd_request_slot), settings->ring_slots, 0);
    return rd_wakeup_open(&channel->wakeup, err);
}

void rd_channel_close(struct rd_channel *channel, uint64_t patience_ns)
{
    rd_device_queues_close(&channel->devices, patience_ns);
    rd_pool_unmap(channel->ring.slots, ring_bytes(channel->ring.mask + 1));
    rd_alarm_list_free(rd_mailbox_close(&channel->alarms.mailbox));
    rd_event_queue_free(&channel->events);
    rd_periods_free(&channel->periods);
    rd_attribute_table_leave(channel->attributes);
    rd_wakeup_close(&channel->wakeup);
}

bool rd_channel_change_state(struct rd_channel *channel, enum rd_dumper_state from, enum rd_dumper_state to)
{
    assert(to == from + 1);
    /* STATE: whoever sees the new state also sees all that its setter did before. */
    if (!atomic_compare_exchange_strong_explicit(&channel->state, &from, to, memory_order_acq_rel,
                                                 memory_order_acquire))
        return false;
    rd_channel_announce_room(channel);
    rd_channel_announce_barrier(channel);
    return true;
}

void rd_channel_announce_room(struct rd_channel *channel)
{
    /* These two are sequentially consistent: either a waiter sees the news, or we see the waiter. */
    atomic_fetch_add_explicit(&channel->room_news, 1, memory_order_seq_cst);
    if (atomic_load_explicit(&channel->room_waiters, memory_order_seq_cst))
        rd_futex_wake(&channel->room_news);
}

void rd_channel_announce_barrier(struct rd_channel *channel)
{
    atomic_fetch_add_explicit(&channel->barrier_news, 1, memory_order_release); /* NEWS: pairs with each waiter. */
    rd_futex_wake(&channel->barrier_news);
}

void rd_channel_fail(struct rd_channel *channel, const struct rd_error *failure)
{
    struct rd_error lasting = *failure;
    /* These codes would tell a caller that nothing has failed. */
    if (lasting.code == -EAGAIN || lasting.code == -EINTR || lasting.code == -ETIMEDOUT || lasting.code == -ESHUTDOWN)
        lasting.code = -EIO;
    if (!rd_error_cell_set(&channel->failure, &lasting))
        return;
    rd_channel_announce_room(channel);
    rd_wakeup_signal(&channel->wakeup);
}

void rd_channel_fail_memory(struct rd_channel *channel, const char *purpose)
{
    struct rd_error failure;
    rd_error_set(&failure, -ENOMEM, false, "out of memory for %s", purpose);
    rd_channel_fail(channel, &failure);
}

static int after_posting(struct rd_channel *channel, int rc)
{
    if (rc != -ENOMEM)
        return rc;
    rd_channel_fail_memory(channel, "an event");
    return 0;
}

static struct rd_event event_of_step(enum rd_event_type type, int64_t step, const char *text)
{
    return (struct rd_event){.type = type, .first_step = step, .last_step = step, .count = 1, .text = text};
}

int rd_channel_post(struct rd_channel *channel, struct rd_tap *tap, struct rd_event event)
{
    event.time_ns = rd_now_ns() - channel->start_ns;
    return after_posting(channel, rd_event_queue_add(&channel->events, tap, &event));
}

int rd_channel_post_text(struct rd_channel *channel, enum rd_event_type type, struct rd_tap *tap, int64_t step,
                         const char *text, const char *detail)
{
    struct rd_error shortened; /* A long text gives up its middle, since the cause comes last. */
    rd_format(&shortened, "%s", text);
    struct rd_event event = event_of_step(type, step, shortened.message);
    event.detail = detail;
    return rd_channel_post(channel, tap, event);
}

int rd_channel_post_message(struct rd_channel *channel, enum rd_event_type type, const char *message)
{
    return rd_channel_post_text(channel, type, NULL, rd_relaxed_load(&channel->step), message, NULL);
}

int rd_channel_post_loss(struct rd_channel *channel, enum rd_event_type type, struct rd_tap *tap, int64_t step,
                         uint32_t phase, const char *cause)
{
    struct rd_event loss = event_of_step(type, step, cause);
    loss.phase = phase;
    loss.time_ns = rd_now_ns() - channel->start_ns;
    return after_posting(channel, rd_event_queue_add_loss(&channel->events, tap, &loss));
}

int rd_channel_post_alarm(struct rd_channel *channel, struct rd_alarm *alarm)
{
    if (!rd_mailbox_post(&channel->alarms.mailbox, &alarm->message)) {
        rd_alarm_free(alarm);
        return -ESHUTDOWN;
    }
    rd_wakeup_signal(&channel->wakeup);
    return 0;
}

void rd_channel_report_device_error(struct rd_channel *channel, struct rd_tap *tap,
                                    const struct rd_record_fields *facts)
{
    if (atomic_exchange_explicit(&channel->alarms.device_failed, true, memory_order_relaxed))
        return;
    struct rd_error failure = {.code = -EIO, .message = "its device failed"};
    rd_error_cell_await(&channel->failure, &failure);
    struct rd_device_exception exception = {
        .device_index = facts->device_index,
        .stream_id = facts->stream_id,
        .task_id = facts->task_id,
        .code = (uint32_t)-failure.code,
    };
    rd_exceptions_add(&exception, true);

    struct rd_alarm *alarm = rd_alarm_new(RD_ALARM_DEVICE, tap, facts->step, failure.message);
    if (!alarm)
        return; /* The dumper has failed already, and the run will say so. */
    alarm->call = facts->call;
    alarm->phase = facts->phase;
    rd_stack_take(&alarm->stack);
    rd_channel_post_alarm(channel, alarm);
}
