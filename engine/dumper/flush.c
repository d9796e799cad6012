#include "dumper/flush.h"

#include "base/sized.h"
#include "channel/wait.h"

int rd_fail_wait(struct rd_error *err, int rc, const char *what)
{
    if (rc == -EINTR)
        return rd_fail(err, rc, "%s was interrupted", what);
    return rd_fail(err, rc, "%s timed out: the disk or a device stream is behind", what);
}

int rd_dumper_outcome(struct rd_dumper *dumper, struct rd_error *err)
{
    int rc = rd_error_cell_await(&dumper->channel.failure, err);
    return rc < 0 ? rc : rd_error_cell_take(&dumper->channel.nonfinite, err);
}

int rd_flush(struct rd_dumper *dumper, int64_t timeout_ms, struct rd_error *err)
{
    int rc = rd_dumper_check(dumper, err);
    if (rc < 0)
        return rc;
    struct rd_channel *channel = &dumper->channel;
    uint32_t ticket = rd_barrier_request(channel, &channel->flush);
    rc = rd_wait_for_barrier(channel, &channel->flush, ticket, rd_deadline_ns(timeout_ms), RD_WAIT_INTERRUPTIBLE);
    return rc < 0 ? rd_fail_wait(err, rc, "the flush") : rd_dumper_outcome(dumper, err);
}

static int await_statistics(struct rd_dumper *dumper)
{
    struct rd_channel *channel = &dumper->channel;
    uint64_t timeout_ns = rd_relaxed_load(&channel->block_timeout_ns);
    uint32_t last_served = rd_relaxed_load(&channel->drain.done);
    uint32_t ticket = rd_barrier_request(channel, &channel->drain);

    /* A writer that is stuck costs one timeout, as it does a dump. The error then comes at a later step. */
    bool stalled = rd_relaxed_load(&dumper->drain_stalled_at) == last_served;
    uint64_t deadline_ns = stalled ? 0 : rd_now_ns() + timeout_ns;
    int rc = rd_wait_for_barrier(channel, &channel->drain, ticket, deadline_ns, RD_WAIT_INTERRUPTIBLE);
    if (rc == -ETIMEDOUT)
        rd_relaxed_store(&dumper->drain_stalled_at, last_served);
    return rc;
}

int rd_await_triggers(struct rd_dumper *dumper, struct rd_error *err)
{
    int rc = rd_dumper_check_open(dumper, err);
    if (rc < 0)
        return rc;
    rc = await_statistics(dumper);
    if (rc < 0)
        return rd_fail_wait(err, rc, "the wait for the statistics");
    uint64_t fired = rd_relaxed_load(&dumper->channel.alarms.triggers_fired);
    return (int)rd_min(fired, (uint64_t)INT32_MAX);
}

int rd_dumper_await_nonfinite(struct rd_dumper *dumper, struct rd_error *err)
{
    struct rd_channel *channel = &dumper->channel;
    uint64_t timeout_ns = rd_relaxed_load(&channel->block_timeout_ns);
    int rc = await_statistics(dumper);
    if (rc == -EINTR)
        return rd_fail_wait(err, rc, "the wait for the statistics");

    if (rd_error_cell_empty(&channel->nonfinite))
        return 0;
    rc = rd_flush(dumper, (int64_t)(timeout_ns / RD_MS), err);
    return rc == -ETIMEDOUT ? rd_error_cell_take(&channel->nonfinite, err) : rc;
}

int rd_on_wait(struct rd_dumper *dumper, int (*interrupted)(void *arg), void *arg, struct rd_error *err)
{
    int rc = rd_dumper_check(dumper, err);
    if (rc < 0)
        return rc;
    dumper->channel.interrupted = interrupted;
    dumper->channel.interrupted_arg = arg;
    return 0;
}

int rd_counters_get(struct rd_dumper *dumper, struct rd_counters *out, struct rd_error *err)
{
    int rc = rd_dumper_check(dumper, err);
    if (rc < 0)
        return rc;
    struct rd_channel *channel = &dumper->channel;
    struct rd_counters counters = {
        .rank = dumper->folder.identity.rank,
        .attempt = dumper->folder.identity.attempt,
        .dropped = rd_relaxed_load(&channel->events.dropped),
        .skipped = rd_relaxed_load(&channel->events.skipped),
        .blocked_ns = rd_relaxed_load(&channel->blocked_ns),
        .triggers = rd_relaxed_load(&channel->alarms.triggers_fired),
    };
    rd_writer_count(dumper->writer, &counters);
    return rd_sized_write(out, &counters, "counters", err);
}
