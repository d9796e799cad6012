#include "writer/identities.h"

#include <stdlib.h>
#include <string.h>

#define FREE_SPANS 8                 /* A list may always grow to this. */
#define MAX_SPANS_IN_LIST (1u << 14) /* An insertion moves the rest of its list. */
#define MAX_EXTRA_SPANS (1u << 17)   /* These take 4 MiB. */

void rd_identities_free(struct rd_identities *identities)
{
    for (size_t i = 0; i < identities->list_capacity; i++)
        free(identities->lists[i].items);
    free(identities->lists);
}

static struct rd_span single(int64_t step, uint32_t call)
{
    return (struct rd_span){.first_step = step, .last_step = step, .first_call = call, .last_call = call};
}

/* The calls of `span`, from one of its steps to another. */
static struct rd_span part_of(struct rd_span span, int64_t first_step, int64_t last_step)
{
    span.first_step = first_step;
    span.last_step = last_step;
    if (first_step == last_step)
        span.stride = 0;
    return span;
}

/* Put `count` spans in the place of the `replaced` ones at `at`. */
static void splice(struct rd_spans *list, uint32_t at, uint32_t replaced, const struct rd_span *spans, uint32_t count)
{
    memmove(list->items + at + count, list->items + at + replaced, (list->count - at - replaced) * sizeof(*spans));
    memcpy(list->items + at, spans, count * sizeof(*spans));
    list->count = list->count - replaced + count;
}

/* Join `next` to `span`, if together they are one progression of steps. Each must have its steps to itself. */
static bool join_steps(struct rd_span *span, const struct rd_span *next)
{
    int64_t gap = next->first_step - span->last_step;
    bool same_calls = span->first_call == next->first_call && span->last_call == next->last_call;
    bool same_stride = (!span->stride || span->stride == gap) && (!next->stride || next->stride == gap);
    if (!same_calls || !same_stride)
        return false;
    span->last_step = next->last_step;
    span->stride = gap;
    return true;
}

static bool has_steps_to_itself(const struct rd_spans *list, uint32_t at)
{
    const struct rd_span *span = &list->items[at];
    bool shares_first = at > 0 && span[-1].last_step == span->first_step;
    bool shares_last = at + 1 < list->count && span[1].first_step == span->last_step;
    return !shares_first && !shares_last;
}

static void join_all_steps(struct rd_spans *list)
{
    uint32_t kept = 0;
    bool last_kept_is_alone = false;
    for (uint32_t at = 0; at < list->count; at++) {
        struct rd_span span = list->items[at];
        bool shares_first = kept > 0 && list->items[kept - 1].last_step == span.first_step;
        bool shares_last = at + 1 < list->count && list->items[at + 1].first_step == span.last_step;
        bool is_alone = !shares_first && !shares_last;
        if (last_kept_is_alone && is_alone && join_steps(&list->items[kept - 1], &span))
            continue;
        list->items[kept++] = span;
        last_kept_is_alone = is_alone;
    }
    list->count = kept;
}

static void blur_older_half(struct rd_spans *list)
{
    struct rd_span box = list->items[0];
    uint32_t count = 1;
    for (; count < list->count; count++) {
        const struct rd_span *next = &list->items[count];
        bool would_share_step = box.stride && next->first_step == box.last_step;
        if (count > list->count / 2 && !would_share_step)
            break;
        box.last_step = next->last_step;
        box.stride = box.first_step < box.last_step;
        box.first_call = rd_min(box.first_call, next->first_call);
        box.last_call = rd_max(box.last_call, next->last_call);
    }
    splice(list, 0, count, &box, 1);
}

static bool grow(struct rd_identities *identities, struct rd_spans *list, uint32_t capacity)
{
    struct rd_span *items = reallocarray(list->items, capacity, sizeof(*items));
    if (!items)
        return false;
    identities->extra_spans += rd_max(capacity, FREE_SPANS) - rd_max(list->capacity, FREE_SPANS);
    list->items = items;
    list->capacity = capacity;
    return true;
}

/* Make room for at most three more spans. */
static bool make_room(struct rd_identities *identities, struct rd_spans *list, uint32_t more)
{
    if (list->count + more <= list->capacity)
        return true;
    join_all_steps(list);
    if (list->count + more <= list->capacity * 3 / 4)
        return true;
    uint32_t capacity = list->capacity ? rd_max(2 * list->capacity, FREE_SPANS) : 2;
    bool within_budget = capacity <= MAX_SPANS_IN_LIST && identities->extra_spans + capacity <= MAX_EXTRA_SPANS;
    if (capacity <= FREE_SPANS || within_budget)
        return grow(identities, list, capacity);
    blur_older_half(list);
    return true;
}

/* Returns the place of the first span that does not end before this step and call. */
static uint32_t search(const struct rd_spans *list, int64_t step, uint32_t call)
{
    uint32_t low = 0, high = list->count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        const struct rd_span *span = &list->items[middle];
        if (span->last_step < step || (span->last_step == step && span->last_call < call))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* If a span of several steps reaches over this step, split it there. */
static void split_at(struct rd_spans *list, int64_t step)
{
    uint32_t at = search(list, step, 0);
    struct rd_span span = list->items[at];
    if (!span.stride || span.first_step > step)
        return;
    int64_t not_after = step - (step - span.first_step) % span.stride; /* The span's last step up to ours. */
    struct rd_span parts[3];
    uint32_t count = 0;
    if (span.first_step < step)
        parts[count++] = part_of(span, span.first_step, not_after == step ? step - span.stride : not_after);
    if (not_after == step)
        parts[count++] = part_of(span, step, step);
    if (span.last_step > step)
        parts[count++] = part_of(span, not_after + span.stride, span.last_step);
    splice(list, at, 1, parts, count);
}

static bool holds(const struct rd_spans *list, uint32_t at, int64_t step, uint32_t call)
{
    return at < list->count && list->items[at].first_step == step && list->items[at].first_call <= call;
}

/* Add a call that is free, and join it to the calls on each side. */
static void insert(struct rd_spans *list, int64_t step, uint32_t call)
{
    uint32_t at = search(list, step, call);
    struct rd_span span = single(step, call);
    uint32_t replaced = 0;
    if (call < UINT32_MAX && holds(list, at, step, call + 1)) {
        span.last_call = list->items[at].last_call;
        replaced++;
    }
    if (at > 0 && list->items[at - 1].last_step == step && list->items[at - 1].last_call + 1 == call) {
        span.first_call = list->items[--at].first_call;
        replaced++;
    }
    splice(list, at, replaced, &span, 1);
}

static bool claim_anywhere(struct rd_identities *identities, struct rd_spans *list, int64_t step, uint32_t *call)
{
    if (!make_room(identities, list, 3))
        return false;
    split_at(list, step);
    /* Neighbouring calls are always joined, so the call after a span is free. Only a wrap to 0 needs a second look. */
    for (int look = 0; look < 2; look++) {
        uint32_t at = search(list, step, *call);
        if (holds(list, at, step, *call))
            *call = list->items[at].last_call + 1;
    }
    insert(list, step, *call);
    return true;
}

static bool claim_in_new_step(struct rd_identities *identities, struct rd_spans *list, int64_t step, uint32_t call)
{
    uint32_t count = list->count;
    if (count >= 2 && has_steps_to_itself(list, count - 2) &&
        join_steps(&list->items[count - 2], &list->items[count - 1]))
        list->count--;
    if (!make_room(identities, list, 1))
        return false;
    list->items[list->count++] = single(step, call);
    return true;
}

bool rd_identities_claim(struct rd_identities *identities, uint32_t identity_number, int64_t step, uint32_t *call)
{
    if (identity_number >= identities->list_capacity &&
        !rd_grow(&identities->lists, &identities->list_capacity, (size_t)identity_number + 1, sizeof(struct rd_spans)))
        return false;
    struct rd_spans *list = &identities->lists[identity_number];
    if (!list->count || step > list->items[list->count - 1].last_step)
        return claim_in_new_step(identities, list, step, *call);
    struct rd_span *last = &list->items[list->count - 1];
    if (step == last->first_step && !last->stride && *call == (uint64_t)last->last_call + 1) {
        last->last_call = *call;
        return true;
    }
    return claim_anywhere(identities, list, step, call);
}
