#include "device/known_ranges.h"

#include <string.h>

static bool try_enter(struct rd_known_ranges *known)
{
    return !atomic_exchange_explicit(&known->is_busy, true, memory_order_acquire); /* BUSY: pairs with `leave`. */
}

static void leave(struct rd_known_ranges *known)
{
    atomic_store_explicit(&known->is_busy, false, memory_order_release); /* BUSY: it guards all the other members. */
}

/* How many ranges start at this address or below it. */
static size_t count_up_to(const struct rd_known_ranges *known, uint64_t address)
{
    size_t low = 0, high = known->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (known->ranges[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool rd_known_ranges_find(struct rd_known_ranges *known, uint64_t address, uint64_t now_ns, uint64_t *end)
{
    if (!try_enter(known))
        return false;
    if (now_ns >= known->until_ns) {
        known->count = 0;
        known->until_ns = now_ns + RD_SECOND;
    }
    size_t below = count_up_to(known, address);
    *end = below ? known->ranges[below - 1].end : 0;
    leave(known);
    return address < *end;
}

void rd_known_ranges_add(struct rd_known_ranges *known, struct rd_address_range range)
{
    if (!try_enter(known))
        return;
    if (known->count < RD_MAX_KNOWN_RANGES) {
        size_t at = count_up_to(known, range.start);
        memmove(&known->ranges[at + 1], &known->ranges[at], (known->count - at) * sizeof(range));
        known->ranges[at] = range;
        known->count++;
    }
    leave(known);
}
