/* A circular allocator of byte ranges: any thread reserves and frees, in any order; one thread reclaims.
 *
 * It never touches the bytes, which may be on a device. Each reservation takes the next ticket; freeing marks the
 * ticket, and the tail passes the marked ones in order. A cursor holds a ticket (high half) and a position in grains
 * (low half). Positions run over twice the capacity, which tells full from empty for any capacity. */
#ifndef RD_ARENA_H
#define RD_ARENA_H

#include "atomics.h"

#define RD_ARENA_GRAIN 64u
#define RD_ARENA_MAX_BYTES ((uint64_t)RD_ARENA_GRAIN << 30)

struct rd_arena {
    rd_atomic_u64 *marks; /* For each ticket: 0, or once freed, its end position + 1. */
    uint32_t ticket_mask;
    uint32_t grains;
    RD_OWN_LINE rd_atomic_u64 head;
    RD_OWN_LINE rd_atomic_u64 tail;
};

struct rd_lease {
    uint64_t offset_bytes;
    uint32_t ticket; /* Below the ticket count, and no other live lease has it. */
    uint32_t end;
};

/* `tickets` is a power of two and the length of `marks`. Ticket numbers begin at `start`, and wrap at 2^32. */
static inline void rd_arena_init(struct rd_arena *a, uint64_t nbytes, rd_atomic_u64 *marks, uint32_t tickets,
                                 uint32_t start)
{
    a->marks = marks;
    a->ticket_mask = tickets - 1;
    a->grains = (uint32_t)(nbytes / RD_ARENA_GRAIN);
    for (uint32_t i = 0; i < tickets; i++)
        rd_store(&marks[i], 0, RD_RELAXED); /* Relaxed: not shared yet. */
    rd_store(&a->head, (uint64_t)start << 32, RD_RELAXED);
    rd_store(&a->tail, (uint64_t)start << 32, RD_RELAXED);
}

static inline uint64_t rd_arena_span(const struct rd_arena *a, uint32_t from, uint32_t to)
{
    return to >= from ? to - from : 2 * (uint64_t)a->grains - from + to;
}

/* Reserve contiguous bytes, at most half the arena; 0 takes only a ticket. False if there is no room now. */
static inline bool rd_arena_reserve(struct rd_arena *a, uint64_t nbytes, struct rd_lease *lease)
{
    uint32_t need = (uint32_t)((nbytes + RD_ARENA_GRAIN - 1) / RD_ARENA_GRAIN);
    /* HEAD: pairs with the swap below, so our tail is no older than the one that allowed this head. A tail that was
     * two laps old would look new. */
    uint64_t head = rd_load(&a->head, RD_ORDER(HEAD, acquire));
    for (;;) {
        /* ROOM: pairs with rd_arena_reclaim, so the last user of these bytes and this ticket is done with them. */
        uint64_t tail = rd_load(&a->tail, RD_ORDER(ROOM, acquire));
        uint32_t ticket = (uint32_t)(head >> 32), position = (uint32_t)head;
        uint32_t at = position >= a->grains ? position - a->grains : position;
        uint32_t gap = at + need > a->grains ? a->grains - at : 0; /* A range never wraps: it skips the rest. */
        if ((uint32_t)(ticket - (tail >> 32)) > a->ticket_mask ||
            rd_arena_span(a, (uint32_t)tail, position) + gap + need > a->grains) {
            uint64_t seen = head; /* The tail may have overtaken a stale head. */
            head = rd_load(&a->head, RD_ORDER(HEAD, acquire));
            if (head == seen)
                return false;
            continue;
        }
        uint32_t end = position + gap + need;
        if (end >= 2 * a->grains)
            end -= 2 * a->grains;
        uint64_t next = (uint64_t)(uint32_t)(ticket + 1) << 32 | end;
        if (rd_cas(&a->head, &head, next, RD_ORDER(HEAD, acq_rel), RD_ORDER(HEAD, acquire))) {
            lease->offset_bytes = gap ? 0 : (uint64_t)at * RD_ARENA_GRAIN;
            lease->ticket = ticket & a->ticket_mask;
            lease->end = end;
            return true;
        }
    }
}

static inline void rd_arena_free(struct rd_arena *a, const struct rd_lease *lease)
{
    /* MARK: pairs with rd_arena_reclaim, which hands our use of the bytes on to ROOM. */
    rd_store(&a->marks[lease->ticket], (uint64_t)lease->end + 1, RD_ORDER(MARK, release));
}

/* Reclaimer: move the tail past all that is freed. True if it moved. */
static inline bool rd_arena_reclaim(struct rd_arena *a)
{
    uint64_t before = rd_load(&a->tail, RD_RELAXED), tail = before; /* Relaxed: no other thread stores the tail. */
    for (;;) {
        uint32_t ticket = (uint32_t)(tail >> 32);
        rd_atomic_u64 *mark = &a->marks[ticket & a->ticket_mask];
        uint64_t end = rd_load(mark, RD_ORDER(MARK, acquire)); /* MARK: pairs with rd_arena_free. */
        if (!end)
            break;
        rd_store(mark, 0, RD_RELAXED); /* Relaxed: ROOM orders it before the ticket's next use. */
        tail = (uint64_t)(uint32_t)(ticket + 1) << 32 | (end - 1);
    }
    if (tail != before)
        rd_store(&a->tail, tail, RD_ORDER(ROOM, release)); /* ROOM: pairs with rd_arena_reserve. */
    return tail != before;
}

/* Reclaimer: the bytes that are reserved and not yet reclaimed. Relaxed: it is only a gauge. */
static inline uint64_t rd_arena_used_bytes(struct rd_arena *a)
{
    uint32_t tail = (uint32_t)rd_load(&a->tail, RD_RELAXED);
    return rd_arena_span(a, tail, (uint32_t)rd_load(&a->head, RD_RELAXED)) * RD_ARENA_GRAIN;
}

#endif
