#include "channel/periods.h"

#include <math.h>
#include <stdlib.h>

void rd_periods_init(struct rd_periods *periods)
{
    *periods = (struct rd_periods){.latest = &periods->first, .cursor = &periods->first};
}

void rd_periods_free(struct rd_periods *periods)
{
    struct rd_period_link *latest = rd_periods_latest(periods);
    rd_periods_forget_before(periods, latest);
    if (latest != &periods->first)
        free(latest);
}

/* A limit is NaN when it is unset. */
static bool same_limit(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

static bool same_period(const struct rd_period *a, const struct rd_period *b)
{
    const struct rd_rules *x = &a->rules, *y = &b->rules;
    return a->lap == b->lap && a->max_triggers == b->max_triggers && x->armed == y->armed && x->scene == y->scene &&
           x->on_nonfinite == y->on_nonfinite && x->stat == y->stat && x->keep_last == y->keep_last &&
           same_limit(x->above, y->above) && same_limit(x->jump, y->jump);
}

bool rd_periods_begin(struct rd_periods *periods, const struct rd_period *next)
{
    struct rd_period_link *latest = rd_relaxed_load(&periods->latest); /* Only this thread stores it. */
    if (same_period(&latest->period, next))
        return true;
    struct rd_period_link *link = malloc(sizeof(*link));
    if (!link)
        return false;
    *link = (struct rd_period_link){.period = *next, .since_ns = rd_now_ns() + 1, .earlier = latest};
    /* PERIOD: both pair with the writer's acquires, so that it sees the whole period. */
    atomic_store_explicit(&latest->later, link, memory_order_release);
    atomic_store_explicit(&periods->latest, link, memory_order_release);

    /* Even on a coarse clock, all that the caller does next must fall in the new period. */
    while (rd_now_ns() < link->since_ns)
        continue;
    return true;
}

const struct rd_period *rd_periods_at(struct rd_periods *periods, uint64_t when_ns)
{
    struct rd_period_link *link = periods->cursor;
    while (link->earlier && when_ns < link->since_ns)
        link = link->earlier;
    for (;;) {
        struct rd_period_link *later = atomic_load_explicit(&link->later, memory_order_acquire); /* PERIOD */
        if (!later || when_ns < later->since_ns)
            break;
        link = later;
    }
    periods->cursor = link;
    return &link->period;
}

struct rd_period_link *rd_periods_latest(struct rd_periods *periods)
{
    return atomic_load_explicit(&periods->latest, memory_order_acquire); /* PERIOD */
}

void rd_periods_forget_before(struct rd_periods *periods, struct rd_period_link *oldest_kept)
{
    while (oldest_kept->earlier) {
        struct rd_period_link *forgotten = oldest_kept->earlier;
        oldest_kept->earlier = forgotten->earlier;
        if (forgotten != &periods->first)
            free(forgotten);
    }
    periods->cursor = oldest_kept;
}
