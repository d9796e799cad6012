#include "model/coverage.h"

#include <stdlib.h>
#include <string.h>

/* The place of the first rank that is not below this one. */
static size_t find_rank(const struct rd_coverage *c, uint32_t rank)
{
    size_t low = 0, high = c->rank_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (c->ranks[middle] < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int rd_coverage_grow(struct rd_coverage *c, uint32_t tap, uint32_t rank, int64_t step)
{
    if (!rd_grow(&c->ranks, &c->rank_capacity, c->rank_count + 1, sizeof(*c->ranks)) ||
        !rd_grow(&c->taps, &c->tap_capacity, (size_t)tap + 1, sizeof(*c->taps)))
        return -ENOMEM;
    if (!c->rank_count)
        c->first_step = c->last_step = step;
    size_t at = find_rank(c, rank);
    if (at == c->rank_count || c->ranks[at] != rank) {
        memmove(c->ranks + at + 1, c->ranks + at, (c->rank_count - at) * sizeof(*c->ranks));
        c->ranks[at] = rank;
        c->rank_count++;
    }
    c->last_rank = rank;
    return 0;
}

void rd_coverage_free(struct rd_coverage *c)
{
    free(c->taps);
    free(c->ranks);
    *c = (struct rd_coverage){};
}
