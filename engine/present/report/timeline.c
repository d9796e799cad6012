#include "present/report/timeline.h"

#include <string.h>

#include "base/error.h"

static struct rd_step_range *steps_at(const struct rd_timeline *t, size_t position)
{
    return rd_timeline_item(t, position);
}

static int64_t bin_at(const struct rd_timeline *t, size_t position)
{
    return steps_at(t, position)->first >> t->shift;
}

static void double_bins(struct rd_timeline *t)
{
    t->shift++;
    size_t kept = 0;
    for (size_t i = 0; i < t->count; i++) {
        if (kept && bin_at(t, kept - 1) == bin_at(t, i)) {
            steps_at(t, kept - 1)->last = steps_at(t, i)->last;
            t->merge(rd_timeline_item(t, kept - 1), rd_timeline_item(t, i));
        } else {
            memmove(rd_timeline_item(t, kept++), rd_timeline_item(t, i), t->item_bytes);
        }
    }
    t->count = kept;
}

/* How many items begin at or before a step. Steps mostly rise, so the last item is tried first. */
static size_t count_up_to(const struct rd_timeline *t, int64_t step)
{
    if (t->count && steps_at(t, t->count - 1)->first <= step)
        return t->count;
    size_t low = 0, high = t->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (steps_at(t, middle)->first <= step)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void *insert(struct rd_timeline *t, size_t position, int64_t step)
{
    if (!rd_grow(&t->items, &t->capacity, t->count + 1, t->item_bytes))
        return NULL;
    struct rd_step_range *item = steps_at(t, position);
    memmove(rd_timeline_item(t, position + 1), item, (t->count++ - position) * t->item_bytes);
    memset(item, 0, t->item_bytes);
    *item = (struct rd_step_range){.first = step, .last = step};
    return item;
}

void *rd_timeline_add(struct rd_timeline *t, int64_t step)
{
    for (;; double_bins(t)) {
        int64_t end_of_bin = step | (int64_t)((UINT64_C(1) << t->shift) - 1);
        size_t count = count_up_to(t, end_of_bin);
        if (count && bin_at(t, count - 1) == step >> t->shift) {
            struct rd_step_range *steps = steps_at(t, count - 1);
            steps->first = rd_min(steps->first, step);
            steps->last = rd_max(steps->last, step);
            return steps;
        }
        if (t->count < t->most_items)
            return insert(t, count, step);
    }
}

size_t rd_timeline_find(const struct rd_timeline *t, int64_t step)
{
    size_t count = count_up_to(t, step);
    return count ? count - 1 : 0;
}

void rd_timeline_limit(struct rd_timeline *t, size_t most_items)
{
    t->most_items = rd_min(t->most_items, most_items);
    while (t->count > t->most_items)
        double_bins(t);
}
