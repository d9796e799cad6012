#include "channel/exit_drain.h"

#include <stdlib.h>

#include "channel/wait.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool registered[RD_DEVICE_END];
static struct rd_channel **channels;
static size_t channel_count, channel_capacity;
static _Atomic uint32_t owner_fork_count; /* A forked child has none of the writers, and may have the lock taken. */

static bool is_owner(void)
{
    return rd_relaxed_load(&owner_fork_count) == rd_relaxed_load(&rd_fork_count);
}

static void drain_all(void)
{
    if (!is_owner())
        return;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < channel_count; i++) {
        struct rd_channel *channel = channels[i];
        /* A dumper that is closing has had the time that its caller chose to give it. */
        if (rd_channel_check_open(channel, NULL) < 0)
            continue;
        uint32_t ticket = rd_barrier_request(channel, &channel->drain);
        uint64_t deadline_ns = rd_now_ns() + rd_relaxed_load(&channel->block_timeout_ns);
        rd_wait_for_barrier(channel, &channel->drain, ticket, deadline_ns, RD_WAIT_PLAIN);
    }
    pthread_mutex_unlock(&lock);
}

static size_t place_of(const struct rd_channel *channel)
{
    size_t i = 0;
    while (i < channel_count && channels[i] != channel)
        i++;
    return i;
}

void rd_exit_drain_add(struct rd_channel *channel, uint32_t device_type)
{
    pthread_mutex_lock(&lock);
    rd_relaxed_store(&owner_fork_count, channel->fork_count);
    if (!registered[device_type])
        registered[device_type] = atexit(drain_all) == 0;
    if (place_of(channel) == channel_count) {
        if (rd_grow(&channels, &channel_capacity, channel_count + 1, sizeof(*channels)))
            channels[channel_count++] = channel;
        else
            rd_channel_fail_memory(channel, "the list of dumpers");
    }
    pthread_mutex_unlock(&lock);
}

void rd_exit_drain_remove(struct rd_channel *channel)
{
    if (!is_owner())
        return;
    pthread_mutex_lock(&lock);
    size_t i = place_of(channel);
    if (i < channel_count)
        channels[i] = channels[--channel_count];
    pthread_mutex_unlock(&lock);
}
