/* The turn to send a large snapshot. One at a time goes through the arena in pieces, into a segment of its own.
 * So one whose stream is stuck holds up all the others, from any device.
 *
 *     IDLE -> SENDING                 a producer takes the turn
 *     SENDING -> IDLE                 the writer has finished the last piece
 *     SENDING -> ABANDONED -> IDLE    the producer gives up, and the writer has finished the pieces that it sent */
#ifndef RD_CHANNEL_LARGE_H
#define RD_CHANNEL_LARGE_H

#include <assert.h>

#include "base/os.h"

enum rd_large_state { RD_LARGE_IDLE, RD_LARGE_SENDING, RD_LARGE_ABANDONED };

struct rd_large_turn {
    _Atomic enum rd_large_state state;
    uint64_t pieces_sent;        /* Valid while the state is ABANDONED. */
    _Atomic uint64_t ended;      /* How many large snapshots the writer is done with. */
    _Atomic uint64_t stalled_at; /* See struct rd_room_wait. */
};

/* TURN: each change of state pairs with the next, so `pieces_sent` has one user at a time. */
static inline bool rd_large_turn_change(struct rd_large_turn *turn, enum rd_large_state from, enum rd_large_state to)
{
    return atomic_compare_exchange_strong_explicit(&turn->state, &from, to, memory_order_acq_rel, memory_order_relaxed);
}

static inline bool rd_large_turn_take(struct rd_large_turn *turn)
{
    return rd_large_turn_change(turn, RD_LARGE_IDLE, RD_LARGE_SENDING);
}

static inline void rd_large_turn_abandon(struct rd_large_turn *turn, uint64_t pieces_sent)
{
    turn->pieces_sent = pieces_sent;
    bool was_sending = rd_large_turn_change(turn, RD_LARGE_SENDING, RD_LARGE_ABANDONED);
    assert(was_sending);
    (void)was_sending;
}

/* For the writer: whether the producer gave up after exactly this many pieces. */
static inline bool rd_large_turn_abandoned_after(struct rd_large_turn *turn, uint64_t pieces)
{
    return atomic_load_explicit(&turn->state, memory_order_acquire) == RD_LARGE_ABANDONED && /* TURN */
           turn->pieces_sent == pieces;
}

/* For the writer. */
static inline void rd_large_turn_end(struct rd_large_turn *turn)
{
    rd_relaxed_add(&turn->ended, 1);
    enum rd_large_state before = atomic_exchange_explicit(&turn->state, RD_LARGE_IDLE, memory_order_acq_rel); /* TURN */
    assert(before != RD_LARGE_IDLE);
    (void)before;
}

#endif
