#include "writer/flush.h"

#include <assert.h>

static void serve(struct rd_channel *channel, struct rd_barrier *barrier, uint32_t ticket)
{
    if (rd_relaxed_load(&barrier->done) == ticket)
        return;
    atomic_store_explicit(&barrier->done, ticket, memory_order_release); /* DONE: pairs with each waiter. */
    rd_channel_announce_barrier(channel);
}

/* Each of these returns the next state, or its own if it must wait. */

static enum rd_flush_state in_idle(struct rd_flush *flush, uint64_t now_ns)
{
    struct rd_channel *channel = flush->channel;
    /* WANTED: these pair with the callers' releases, so we see every dump and alarm that came before them. */
    bool closing = rd_channel_state(channel) == RD_DUMPER_CLOSING;
    uint32_t flush_ticket = atomic_load_explicit(&channel->flush.wanted, memory_order_acquire);
    uint32_t drain_ticket = atomic_load_explicit(&channel->drain.wanted, memory_order_acquire);
    if (closing) {
        flush->kind = RD_FLUSH_CLOSE;
    } else if (flush_ticket != flush->flush_ticket || rd_judge_wants_flush(flush->judge)) {
        flush->kind = RD_FLUSH_DURABLE;
    } else if (drain_ticket != flush->drain_ticket) {
        flush->kind = RD_FLUSH_ONLY_DRAIN;
    } else {
        rd_store_commit_seals(flush->store);
        return RD_FLUSH_IDLE;
    }
    flush->flush_ticket = flush_ticket;
    flush->drain_ticket = drain_ticket;
    rd_judge_poll(flush->judge, now_ns);
    if (flush->kind != RD_FLUSH_ONLY_DRAIN)
        rd_judge_flush_began(flush->judge);
    flush->ring_position = closing ? rd_ring_close(&channel->ring) : rd_channel_position(channel);
    rd_intake_set_mark(flush->intake, flush->ring_position);
    return RD_FLUSH_DRAIN;
}

static enum rd_flush_state in_drain(struct rd_flush *flush, uint64_t now_ns)
{
    if (!rd_intake_passed_mark(flush->intake))
        return RD_FLUSH_DRAIN;
    if (flush->kind == RD_FLUSH_CLOSE) {
        /* The arenas are about to be freed, so no device may still be writing to one. */
        if (rd_intake_has_abandoned_copies(flush->intake))
            return RD_FLUSH_DRAIN;
        rd_judge_close(flush->judge, now_ns);
    } else {
        rd_judge_drained(flush->judge, flush->ring_position, now_ns);
    }
    serve(flush->channel, &flush->channel->drain, flush->drain_ticket);
    flush->saves_queued = flush->recorder->saves_queued;
    return flush->kind == RD_FLUSH_ONLY_DRAIN ? RD_FLUSH_IDLE : RD_FLUSH_SAVE;
}

static enum rd_flush_state in_save(struct rd_flush *flush, uint64_t now_ns)
{
    if (flush->recorder->saves_done < flush->saves_queued)
        return RD_FLUSH_SAVE;
    if (flush->kind == RD_FLUSH_CLOSE) {
        assert(flush->recorder->saves_done == flush->recorder->saves_queued);
        for (int name = 0; name < RD_SPOOL_COUNT; name++)
            rd_store_end_spool(flush->store, name);
    }
    rd_store_cut_blocks(flush->store);
    return RD_FLUSH_CUT_BLOCKS;
}

static enum rd_flush_state in_cut_blocks(struct rd_flush *flush, uint64_t now_ns)
{
    bool closing = flush->kind == RD_FLUSH_CLOSE;
    if (!rd_store_blocks_are_cut(flush->store) || (closing && !rd_store_all_sealed(flush->store)))
        return RD_FLUSH_CUT_BLOCKS;
    rd_event_relay_take(flush->events, closing);
    flush->frames_closed = rd_store_cut_index(flush->store);
    return RD_FLUSH_WRITE_INDEX;
}

static enum rd_flush_state in_write_index(struct rd_flush *flush, uint64_t now_ns)
{
    bool closing = flush->kind == RD_FLUSH_CLOSE;
    if (!rd_store_index_is_written(flush->store, flush->frames_closed))
        return RD_FLUSH_WRITE_INDEX;
    if (closing && (rd_event_relay_has_unlogged_failure(flush->events) || rd_store_has_unwritten_entries(flush->store)))
        return RD_FLUSH_CUT_BLOCKS; /* Once more, so that the run records the failure before it ends. */
    flush->syncs_queued = rd_store_checkpoint(flush->store, closing ? RD_CLOSED : RD_UNENDED);
    return RD_FLUSH_SYNC;
}

static enum rd_flush_state in_sync(struct rd_flush *flush, uint64_t now_ns)
{
    if (!rd_store_is_synced(flush->store, flush->syncs_queued))
        return RD_FLUSH_SYNC;
    serve(flush->channel, &flush->channel->flush, flush->flush_ticket);
    return flush->kind == RD_FLUSH_CLOSE ? RD_FLUSH_STOPPED : RD_FLUSH_IDLE;
}

#define STATE(name) (1u << RD_FLUSH_##name)

static const struct {
    enum rd_flush_state (*run)(struct rd_flush *flush, uint64_t now_ns);
    unsigned leads_to;
} states[] = {
    [RD_FLUSH_IDLE] = {.run = in_idle, .leads_to = STATE(DRAIN)},
    [RD_FLUSH_DRAIN] = {.run = in_drain, .leads_to = STATE(SAVE) | STATE(IDLE)},
    [RD_FLUSH_SAVE] = {.run = in_save, .leads_to = STATE(CUT_BLOCKS)},
    [RD_FLUSH_CUT_BLOCKS] = {.run = in_cut_blocks, .leads_to = STATE(WRITE_INDEX)},
    [RD_FLUSH_WRITE_INDEX] = {.run = in_write_index, .leads_to = STATE(SYNC) | STATE(CUT_BLOCKS)},
    [RD_FLUSH_SYNC] = {.run = in_sync, .leads_to = STATE(IDLE) | STATE(STOPPED)},
};

bool rd_flush_advance(struct rd_flush *flush, uint64_t now_ns)
{
    assert(flush->state != RD_FLUSH_STOPPED);
    enum rd_flush_state next = states[flush->state].run(flush, now_ns);
    if (next == flush->state)
        return false;
    assert(states[flush->state].leads_to & 1u << next);
    flush->state = next;
    return true;
}
