/* A bounded ring of fixed-size slots: many producers, one consumer, no locks.
 *
 * A slot begins with its turn. Turn p means free for position p, and p + 1 that position p is published. Producers
 * share only `head`, so one that is descheduled mid-fill delays the consumer but no other producer. */
#ifndef RD_RING_H
#define RD_RING_H

#include "atomics.h"

struct rd_slot {
    rd_atomic_u64 turn; /* The user's struct begins with this one. */
};

struct rd_ring {
    unsigned char *slots;
    size_t slot_bytes;
    uint64_t mask;
    RD_OWN_LINE rd_atomic_u64 head; /* The next position to claim. */
    RD_OWN_LINE uint64_t tail;      /* The consumer's alone. */
};

static inline struct rd_slot *rd_ring_slot(const struct rd_ring *r, uint64_t position)
{
    return (struct rd_slot *)(r->slots + (position & r->mask) * r->slot_bytes);
}

/* `count` is a power of two, at least 2. Positions begin at `start`, and wrap at 2^64. */
static inline void rd_ring_init(struct rd_ring *r, void *slots, size_t slot_bytes, uint64_t count, uint64_t start)
{
    r->slots = (unsigned char *)slots;
    r->slot_bytes = slot_bytes;
    r->mask = count - 1;
    r->tail = start;
    rd_store(&r->head, start, RD_RELAXED); /* Relaxed: not shared yet. */
    for (uint64_t i = 0; i < count; i++)
        rd_store(&rd_ring_slot(r, start + i)->turn, start + i, RD_RELAXED);
}

/* Claim a slot, or return NULL if the ring is full. Fill and publish it without waiting for anything. */
static inline struct rd_slot *rd_ring_claim(struct rd_ring *r, uint64_t *position)
{
    /* Relaxed: head only hands out positions. The turns guard the data. */
    uint64_t head = rd_load(&r->head, RD_RELAXED);
    for (;;) {
        struct rd_slot *slot = rd_ring_slot(r, head);
        /* FREE: pairs with rd_ring_pop, so the consumer's reads of the slot end before we overwrite it. */
        int64_t lead = (int64_t)(rd_load(&slot->turn, RD_ORDER(FREE, acquire)) - head);
        if (lead < 0)
            return NULL;
        if (lead > 0) {
            head = rd_load(&r->head, RD_RELAXED);
        } else if (rd_cas(&r->head, &head, head + 1, RD_RELAXED, RD_RELAXED)) {
            *position = head;
            return slot;
        }
    }
}

static inline void rd_ring_publish(struct rd_slot *slot, uint64_t position)
{
    /* FILL: pairs with rd_ring_peek, so whoever sees the turn sees the whole slot and all that it points to. */
    rd_store(&slot->turn, position + 1, RD_ORDER(FILL, release));
}

/* Every claim that happened before this call has a position below the result. */
static inline uint64_t rd_ring_head(struct rd_ring *r)
{
    return rd_load(&r->head, RD_RELAXED); /* Relaxed: coherence alone gives that promise. */
}

/* Closing moves the head so far ahead that the ring looks full for good. Producers pay nothing for the check. */
#define RD_RING_CLOSED ((uint64_t)1 << 62)

/* Consumer: let no more claims succeed. Returns the position after the last one. */
static inline uint64_t rd_ring_close(struct rd_ring *r)
{
    uint64_t head = rd_load(&r->head, RD_RELAXED); /* Relaxed: each claim comes either before the swap or after it. */
    while (!rd_cas(&r->head, &head, head + RD_RING_CLOSED, RD_RELAXED, RD_RELAXED))
        continue;
    return head;
}

/* Consumer: the oldest slot, or NULL if it is not published yet. */
static inline struct rd_slot *rd_ring_peek(struct rd_ring *r)
{
    struct rd_slot *slot = rd_ring_slot(r, r->tail);
    /* FILL: pairs with rd_ring_publish. */
    return rd_load(&slot->turn, RD_ORDER(FILL, acquire)) == r->tail + 1 ? slot : NULL;
}

/* Consumer: give back the slot that peek returned. */
static inline void rd_ring_pop(struct rd_ring *r)
{
    /* FREE: pairs with rd_ring_claim. */
    rd_store(&rd_ring_slot(r, r->tail)->turn, r->tail + r->mask + 1, RD_ORDER(FREE, release));
    r->tail++;
}

#endif
