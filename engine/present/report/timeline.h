/* Items in the order of their steps, of which there may be only so many. Steps come in any order, and their range is
 * not known beforehand. So the items lie in bins of one width, which doubles whenever there are too many. */
#ifndef RD_REPORT_TIMELINE_H
#define RD_REPORT_TIMELINE_H

#include "ringdump/reader.h"

/* Set the first three members, and leave the rest zero. */
struct rd_timeline {
    size_t
        item_bytes; /* An item begins with a struct rd_step_range: the first and the last step that it was asked for. */
    size_t most_items; /* At least 2. */
    /* Add `later` to `item`, and release what `later` owns. The timeline sees to the steps. */
    void (*merge)(void *item, void *later);

    char *items; /* The owner frees this. */
    size_t count, capacity;
    unsigned shift; /* A bin has 1 << shift steps. */
};

static inline void *rd_timeline_item(const struct rd_timeline *timeline, size_t position)
{
    return timeline->items + position * timeline->item_bytes;
}

/* The item of a step, which lasts until the next change. A new one is all zeros. Returns NULL for lack of memory. */
void *rd_timeline_add(struct rd_timeline *timeline, int64_t step);
/* The position of the last item that begins at or before a step, or 0 if there is none. */
size_t rd_timeline_find(const struct rd_timeline *timeline, int64_t step);
/* Lower `most_items`. */
void rd_timeline_limit(struct rd_timeline *timeline, size_t most_items);

#endif
