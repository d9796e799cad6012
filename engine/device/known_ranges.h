/* The allocations that a driver has vouched for in the last second, so that most dumps need not ask it.
 * Any thread, and any signal handler: a call that finds the table in use acts as if it were empty. */
#ifndef RD_DEVICE_KNOWN_RANGES_H
#define RD_DEVICE_KNOWN_RANGES_H

#include "base/os.h"

/* PyTorch's smallest allocations have 2 MiB, so this many cover any GPU. */
#define RD_MAX_KNOWN_RANGES 65536

struct rd_address_range {
    uint64_t start, end;
};

struct rd_known_ranges { /* It starts as zeros. */
    _Atomic bool is_busy;
    uint64_t until_ns;
    size_t count;
    struct rd_address_range ranges[RD_MAX_KNOWN_RANGES]; /* By their starts. */
};

bool rd_known_ranges_find(struct rd_known_ranges *known, uint64_t address, uint64_t now_ns, uint64_t *end);
void rd_known_ranges_add(struct rd_known_ranges *known, struct rd_address_range range);

#endif
