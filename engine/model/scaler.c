#include "model/scaler.h"

#include <stdlib.h>

static int add_skip(const struct rd_found_event *found, void *arg)
{
    struct rd_skips *skips = arg;
    if (found->event.type != RD_EVENT_SCALER_SKIP)
        return 0;
    if (!rd_grow(&skips->items, &skips->capacity, skips->count + 1, sizeof(*skips->items)))
        return -ENOMEM;
    struct rd_skip skip = {
        .attempt = found->header->attempt,
        .first_step = found->event.first_step,
        .last_step = found->event.last_step,
        .halvings = 1,
    };
    const struct rd_skip *end = skips->items + skips->count;
    if (skips->count && end[-1].attempt == skip.attempt && end[-1].last_step < skip.first_step)
        skip.halvings += rd_skips_halvings_at(skips, skip.first_step - 1);
    skips->items[skips->count++] = skip;
    skips->most_halvings = rd_max(skips->most_halvings, skip.halvings);
    return 0;
}

int rd_skips_read(struct rd_skips *skips, struct rd_run *run, uint32_t rank, enum rd_replaced_events replaced,
                  struct rd_error *err)
{
    struct rd_filter events = rd_filter_on_rank(&run->counted, rank);
    skips->count = skips->most_halvings = 0;
    int rc = rd_run_walk_events(run, &events, replaced, add_skip, skips, err);
    return rc == -ENOMEM ? rd_fail_memory(err) : rc;
}

static int compare_with_skip(const void *key, const void *item)
{
    const struct rd_record *record = key;
    const struct rd_skip *skip = item;
    if (record->attempt != skip->attempt)
        return record->attempt < skip->attempt ? -1 : 1;
    if (record->step < skip->first_step)
        return -1;
    return record->step > skip->last_step ? 1 : 0;
}

const struct rd_skip *rd_skips_find(const struct rd_skips *skips, const struct rd_record *record)
{
    return skips->count ? bsearch(record, skips->items, skips->count, sizeof(*skips->items), compare_with_skip) : NULL;
}

bool rd_skips_excuse(const struct rd_skips *skips, const struct rd_record *record)
{
    const struct rd_skip *skip = rd_skips_find(skips, record);
    return skip && rd_scale_state(skip->halvings) != RD_SCALE_STUCK;
}

uint64_t rd_skips_halvings_at(const struct rd_skips *skips, int64_t last_step)
{
    if (!skips->count)
        return 0;
    const struct rd_skip *last = &skips->items[skips->count - 1];
    return rd_halvings_after(last->halvings, last_step > last->last_step ? (uint64_t)(last_step - last->last_step) : 0);
}

void rd_skips_free(struct rd_skips *skips)
{
    free(skips->items);
}
