#include "channel/wait.h"

#define INTERRUPT_PERIOD_NS (50 * RD_MS)

/* Sleep once, while the futex is `seen`. */
static int sleep_on(struct rd_channel *channel, _Atomic uint32_t *futex, uint32_t seen, uint64_t deadline_ns,
                    enum rd_wait_mode mode)
{
    bool interruptible = mode == RD_WAIT_INTERRUPTIBLE && channel->interrupted;
    if (interruptible && channel->interrupted(channel->interrupted_arg))
        return -EINTR;
    uint64_t now_ns = rd_now_ns();
    if (now_ns >= deadline_ns)
        return -ETIMEDOUT;
    rd_futex_wait(futex, seen, interruptible ? rd_min(deadline_ns, now_ns + INTERRUPT_PERIOD_NS) : deadline_ns);
    return 0;
}

static int keep_trying(struct rd_channel *channel, const struct rd_room_wait *wait, uint64_t deadline_ns)
{
    for (;;) {
        uint32_t seen = atomic_load_explicit(&channel->room_news, memory_order_seq_cst);
        if (rd_channel_state(channel) != RD_DUMPER_OPEN)
            return -ESHUTDOWN;
        if (wait->try_take(wait->arg))
            return 0;
        int rc = rd_error_cell_get(&channel->failure, NULL);
        if (rc < 0)
            return rc;
        rc = sleep_on(channel, &channel->room_news, seen, deadline_ns, RD_WAIT_INTERRUPTIBLE);
        if (rc < 0)
            return rc;
    }
}

int rd_wait_for_room(struct rd_channel *channel, const struct rd_room_wait *wait)
{
    if (rd_channel_state(channel) != RD_DUMPER_OPEN)
        return -ESHUTDOWN;
    rd_wakeup_signal(&channel->wakeup);
    if (!wait->timeout_ns || rd_relaxed_load(wait->stalled_at) == wait->progress(wait->arg))
        return -EAGAIN;

    uint64_t start_ns = rd_now_ns();
    atomic_fetch_add_explicit(&channel->room_waiters, 1, memory_order_seq_cst); /* See rd_channel_announce_room. */
    int rc = keep_trying(channel, wait, start_ns + wait->timeout_ns);
    atomic_fetch_sub_explicit(&channel->room_waiters, 1, memory_order_seq_cst);
    rd_relaxed_add(&channel->blocked_ns, rd_now_ns() - start_ns);
    if (rc != -ETIMEDOUT)
        return rc;
    rd_relaxed_store(wait->stalled_at, wait->progress(wait->arg));
    return -EAGAIN;
}

uint32_t rd_barrier_request(struct rd_channel *channel, struct rd_barrier *barrier)
{
    /* WANTED: pairs with the writer's acquire, so that it sees every dump and alarm that came before. */
    uint32_t ticket = atomic_fetch_add_explicit(&barrier->wanted, 1, memory_order_release) + 1;
    rd_wakeup_signal(&channel->wakeup);
    return ticket;
}

static bool served(struct rd_barrier *barrier, uint32_t ticket)
{
    /* DONE: pairs with the writer's release, so that its counters, its releases and its failure are visible. */
    return (int32_t)(atomic_load_explicit(&barrier->done, memory_order_acquire) - ticket) >= 0;
}

int rd_wait_for_barrier(struct rd_channel *channel, struct rd_barrier *barrier, uint32_t ticket, uint64_t deadline_ns,
                        enum rd_wait_mode mode)
{
    for (;;) {
        uint32_t seen = atomic_load_explicit(&channel->barrier_news, memory_order_acquire); /* NEWS */
        if (rd_channel_state(channel) == RD_DUMPER_STOPPED || (barrier && served(barrier, ticket)))
            return 0;
        int rc = sleep_on(channel, &channel->barrier_news, seen, deadline_ns, mode);
        if (rc < 0)
            return rc;
    }
}

int rd_wait_for_stop(struct rd_channel *channel, uint64_t deadline_ns, enum rd_wait_mode mode)
{
    return rd_wait_for_barrier(channel, NULL, 0, deadline_ns, mode);
}
