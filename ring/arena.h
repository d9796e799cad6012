/* An allocator of byte ranges that prefers low addresses. Any thread reserves and frees, in any order, with no lock.
 *
 * It never touches the bytes, which may be on a device. They are cut into 32 units. Leases follow each other within a
 * unit, and then go on in the lowest free units that have room. A unit is free again once all of it has been given
 * back. So the arena reaches only as far as its user is behind, and memory beyond that is never touched.
 *
 * A lease's place within a page depends only on the sizes of the leases before it, and not on when they were freed. */
#ifndef RD_ARENA_H
#define RD_ARENA_H

#include "atomics.h"

#define RD_ARENA_GRAIN 64u
#define RD_ARENA_UNITS 32u
#define RD_ARENA_MAX_BYTES ((uint64_t)RD_ARENA_GRAIN << 30)
#define RD_ARENA_PAGE_GRAINS (4096 / RD_ARENA_GRAIN)
#define RD_ARENA_ALIGNED_BYTES (1u << 20) /* A lease of this size or more begins on a page. */

struct rd_arena {
    uint32_t unit_grains;
    uint32_t page_grains; /* 1 in an arena that is too small to mind pages. */
    /* A bit for each busy unit (high half), and the grain after the latest lease (low half). */
    RD_OWN_LINE rd_atomic_u64 state;
    /* For each unit, its grains that have not been given back, plus its holds. */
    RD_OWN_LINE rd_atomic_u64 owed[RD_ARENA_UNITS];
    rd_atomic_u64 units_freed; /* So far. It only shows progress. */
};

struct rd_lease {
    uint32_t first_grain;
    uint32_t grains;
    bool has_jumped; /* It does not follow the lease before it. */
};

static inline void rd_arena_init(struct rd_arena *a, uint64_t nbytes)
{
    uint32_t share = (uint32_t)(nbytes / RD_ARENA_GRAIN / RD_ARENA_UNITS);
    a->page_grains = share >= 16 * RD_ARENA_PAGE_GRAINS ? RD_ARENA_PAGE_GRAINS : 1;
    a->unit_grains = share - share % a->page_grains;
    for (uint32_t unit = 0; unit < RD_ARENA_UNITS; unit++)
        rd_store(&a->owed[unit], a->unit_grains, RD_RELAXED); /* Relaxed: not shared yet. */
    rd_store(&a->state, 0, RD_RELAXED);
    rd_store(&a->units_freed, 0, RD_RELAXED);
}

static inline uint32_t rd_arena_grains(const struct rd_arena *a)
{
    return RD_ARENA_UNITS * a->unit_grains;
}

/* In a new arena: keep all but the first unit from use, as if they were leased, until they are given back. */
static inline void rd_arena_withhold(struct rd_arena *a)
{
    rd_store(&a->state, ~(uint64_t)0 << 33, RD_RELAXED); /* Relaxed: not shared yet. */
}

static inline uint64_t rd_lease_offset(const struct rd_lease *lease)
{
    return (uint64_t)lease->first_grain * RD_ARENA_GRAIN;
}

/* Giving back */

static inline void rd_arena_repay(struct rd_arena *a, uint32_t unit, uint64_t amount)
{
    /* OWED: each repayment pairs with the next, so the last one comes after every use of the unit. */
    if (rd_fetch_add(&a->owed[unit], -amount, RD_ORDER(OWED, acq_rel)) != amount)
        return;
    rd_store(&a->owed[unit], a->unit_grains, RD_RELAXED); /* Relaxed: ROOM orders it before the unit's next use. */
    rd_fetch_add(&a->state, -((uint64_t)1 << 32 << unit), RD_ORDER(ROOM, release)); /* ROOM: pairs with a reserve. */
    rd_fetch_add(&a->units_freed, 1, RD_RELAXED);
}

static inline void rd_arena_give_back(struct rd_arena *a, uint32_t from, uint32_t to)
{
    while (from < to) {
        uint32_t unit = from / a->unit_grains, unit_end = (unit + 1) * a->unit_grains;
        rd_arena_repay(a, unit, (to < unit_end ? to : unit_end) - from);
        from = unit_end;
    }
}

static inline void rd_arena_free(struct rd_arena *a, const struct rd_lease *lease)
{
    rd_arena_give_back(a, lease->first_grain, lease->first_grain + lease->grains);
}

/* Reserving */

/* The units that these grains lie in, as bits. Units past the arena's end get bits too. */
static inline uint64_t rd_arena_units_of(const struct rd_arena *a, uint32_t from, uint32_t to)
{
    return ((uint64_t)2 << (to - 1) / a->unit_grains) - ((uint64_t)1 << from / a->unit_grains);
}

/* Where a lease goes that does not fit before `unit_end`, or UINT32_MAX. It stays at `next` if nothing lower is free.
 */
static inline uint32_t rd_arena_find_room(const struct rd_arena *a, uint64_t state, uint32_t unit_end, uint32_t next,
                                          uint32_t need)
{
    uint64_t taken = state >> 32 | ~(uint64_t)0 << RD_ARENA_UNITS;
    uint32_t lead = next % a->page_grains;
    for (uint32_t start = 0; start < rd_arena_grains(a); start += a->unit_grains) {
        uint32_t first = start == unit_end ? next : start + lead;
        if (!(taken & rd_arena_units_of(a, start, first + need)))
            return first;
    }
    return UINT32_MAX;
}

/* Reserve contiguous bytes, at most 0.4 of the arena. False if there is no room now. */
static inline bool rd_arena_reserve(struct rd_arena *a, uint64_t nbytes, struct rd_lease *lease)
{
    uint32_t need = (uint32_t)((nbytes + RD_ARENA_GRAIN - 1) / RD_ARENA_GRAIN);
    uint32_t alignment = nbytes >= RD_ARENA_ALIGNED_BYTES ? a->page_grains : 1;
    uint32_t position, unit_end, next, first;
    uint64_t state = rd_load(&a->state, RD_RELAXED), busy; /* Relaxed: the swap checks it. */
    do {
        position = (uint32_t)state;
        unit_end = (position + a->unit_grains - 1) / a->unit_grains * a->unit_grains;
        first = next = (position + alignment - 1) & -alignment;
        busy = state >> 32;
        if (next + need > unit_end) {
            first = rd_arena_find_room(a, state, unit_end, next, need);
            if (first == UINT32_MAX)
                return false;
            busy |= rd_arena_units_of(a, first, first + need);
        }
        /* ROOM: pairs with rd_arena_repay, so the last users of these bytes are done with them. */
    } while (!rd_cas(&a->state, &state, busy << 32 | (first + need), RD_ORDER(ROOM, acquire), RD_RELAXED));

    lease->first_grain = first;
    lease->grains = need;
    lease->has_jumped = first != next;
    /* What the lease has passed over will have no other user. */
    rd_arena_give_back(a, position, lease->has_jumped ? unit_end : first);
    if (lease->has_jumped)
        rd_arena_give_back(a, first - first % a->page_grains, first);
    return true;
}

/* Holds: they keep whole units busy after their leases are freed. */

/* The units must be those of live leases. */
static inline void rd_arena_hold(struct rd_arena *a, uint32_t units)
{
    for (; units; units &= units - 1)
        rd_fetch_add(&a->owed[__builtin_ctz(units)], 1, RD_RELAXED); /* Relaxed: the lease's own repayment follows. */
}

static inline void rd_arena_let_go(struct rd_arena *a, uint32_t units)
{
    for (; units; units &= units - 1)
        rd_arena_repay(a, (uint32_t)__builtin_ctz(units), 1);
}

/* The bytes that cannot be reserved now. Relaxed: it is only a gauge. */
static inline uint64_t rd_arena_used_bytes(struct rd_arena *a)
{
    uint64_t state = rd_load(&a->state, RD_RELAXED);
    uint32_t rest_of_unit = (a->unit_grains - (uint32_t)state % a->unit_grains) % a->unit_grains;
    return ((uint64_t)__builtin_popcountll(state >> 32) * a->unit_grains - rest_of_unit) * RD_ARENA_GRAIN;
}

#endif
