#include "analysis/skipped_steps.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

struct rd_skipped_span {
    int64_t attempt, first_step, last_step;
};

static int keep_span(json_t *event, void *arg)
{
    struct rd_skipped_steps *skipped = arg;
    if (strcmp(rd_json_text(event, "event"), "scaler_skip") != 0)
        return 0;
    if (!rd_grow(&skipped->spans, &skipped->capacity, skipped->count + 1, sizeof(*skipped->spans)))
        return -ENOMEM;
    skipped->spans[skipped->count++] = (struct rd_skipped_span){
        .attempt = rd_json_int(event, "attempt"),
        .first_step = rd_json_int(event, "first_step"),
        .last_step = rd_json_int(event, "last_step"),
    };
    return 0;
}

int rd_skipped_steps_read(struct rd_skipped_steps *skipped, struct rd_run *run, uint32_t rank, struct rd_error *err)
{
    struct rd_filter events = run->counted;
    events.flags |= RD_FILTER_RANK | (skipped->has_replaced ? RD_FILTER_ALL_ATTEMPTS : 0);
    events.rank = rank;
    skipped->count = 0;
    int rc = rd_run_event_objects(run, &events, keep_span, skipped, err);
    return rc == -ENOMEM ? rd_fail_memory(err) : rc;
}

static int compare_with_span(const void *key, const void *item)
{
    const struct rd_record *record = key;
    const struct rd_skipped_span *span = item;
    if (record->attempt != span->attempt)
        return record->attempt < span->attempt ? -1 : 1;
    if (record->step < span->first_step)
        return -1;
    return record->step > span->last_step ? 1 : 0;
}

bool rd_skipped_steps_hold(const struct rd_skipped_steps *skipped, const struct rd_record *record)
{
    return skipped->count &&
           bsearch(record, skipped->spans, skipped->count, sizeof(*skipped->spans), compare_with_span);
}

int64_t rd_skipped_steps_first(const struct rd_skipped_steps *skipped)
{
    return skipped->spans[0].first_step;
}

size_t rd_skipped_steps_at_end(const struct rd_skipped_steps *skipped, int64_t last_step)
{
    size_t count = 0;
    for (; count < skipped->count; count++) {
        const struct rd_skipped_span *span = &skipped->spans[skipped->count - 1 - count];
        if (span->last_step < last_step)
            break;
        last_step = span->first_step - 1;
    }
    return count;
}

size_t rd_skipped_steps_halvings(const struct rd_skipped_steps *skipped)
{
    size_t most = 0, halvings = 0;
    for (size_t i = 0; i < skipped->count; i++) {
        const struct rd_skipped_span *span = &skipped->spans[i];
        uint64_t good_steps = UINT64_MAX;
        if (i > 0 && span[-1].attempt == span->attempt && span[-1].last_step < span->first_step)
            good_steps = (uint64_t)span->first_step - (uint64_t)span[-1].last_step - 1;
        halvings = good_steps < halvings ? halvings - good_steps + 1 : 1;
        most = rd_max(most, halvings);
    }
    return most;
}

void rd_skipped_steps_free(struct rd_skipped_steps *skipped)
{
    free(skipped->spans);
}
