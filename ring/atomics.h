/* The atomics that ring.h and arena.h use. The model checker defines these names itself, and so runs the real code.
 * Each acquire or release names its pair; the checker weakens one pair at a time to show that it is needed. */
#ifndef RD_ATOMICS_H
#define RD_ATOMICS_H

#include <stddef.h>
#include <stdint.h>

#ifndef RD_MODEL_CHECK
#include <stdatomic.h>

typedef _Atomic uint64_t rd_atomic_u64;
#define RD_ORDER(pair, order) memory_order_##order
#define RD_RELAXED memory_order_relaxed
#define rd_load(object, order) atomic_load_explicit(object, order)
#define rd_store(object, value, order) atomic_store_explicit(object, value, order)
#define rd_fetch_add(object, value, order) atomic_fetch_add_explicit(object, value, order)
#define rd_cas(object, expected, value, success, failure) \
    atomic_compare_exchange_weak_explicit(object, expected, value, success, failure)
#define RD_OWN_LINE alignas(128) /* Two cache lines, as they are prefetched in pairs. */
#endif

#endif
