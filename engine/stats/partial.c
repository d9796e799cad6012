#include "stats/partial.h"

/* Undo the mapping that lets a kernel order any extreme as a signed integer. */
static union rd_number extreme(uint32_t family, int64_t order)
{
    if (family == RD_FAMILY_UNSIGNED)
        return (union rd_number){.i = order ^ INT64_MIN};
    if (family == RD_FAMILY_FLOAT && order < 0)
        return (union rd_number){.i = order ^ INT64_MAX};
    return (union rd_number){.i = order};
}

void rd_tally_merge(struct rd_tally *t, const struct rd_partial *p)
{
    uint32_t family = rd_dtypes[t->dtype].family;
    t->sum += p->sum + p->large_sum * 0x1p600L;
    t->squares += p->squares + p->large_squares * 0x1p1200L + p->small_squares * 0x1p-1200L;
    t->hash += p->hash;
    t->nan += p->nan;
    t->pos_inf += p->pos_inf;
    t->neg_inf += p->neg_inf;
    t->zeros += p->zeros;
    bool has_finite_values = p->low <= p->high;
    if (has_finite_values)
        rd_tally_widen(t, extreme(family, p->low), extreme(family, p->high));
}

void rd_tally_merged(struct rd_tally *t, uint64_t nbytes)
{
    t->nbytes = nbytes;
    if (nbytes % 8) /* The kernel has hashed the last word, which rd_tally_end will take to be 0. */
        t->hash -= rd_hash_mix(0, nbytes / 8);
}
