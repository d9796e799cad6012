#include "stats/partial.h"

static union rd_number extreme(uint32_t family, int64_t order)
{
    return (union rd_number){.i = family == RD_FAMILY_UNSIGNED             ? order ^ INT64_MIN
                                  : family == RD_FAMILY_FLOAT && order < 0 ? order ^ INT64_MAX
                                                                           : order};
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
    if (p->low > p->high)
        return;
    union rd_number low = extreme(family, p->low), high = extreme(family, p->high);
#define BELOW(a, b) \
    (family == RD_FAMILY_FLOAT ? (a).f < (b).f : family == RD_FAMILY_SIGNED ? (a).i < (b).i : (a).u < (b).u)
    t->min = BELOW(low, t->min) ? low : t->min;
    t->max = BELOW(t->max, high) ? high : t->max;
}

void rd_tally_merged(struct rd_tally *t, uint64_t nbytes)
{
    t->nbytes = nbytes;
    if (nbytes % 8) /* The kernel has hashed the last word, which rd_tally_end will take to be 0. */
        t->hash -= rd_hash_mix(0, nbytes / 8);
}
