#include "model/histograms.h"

#include <stdlib.h>

#include "stats/histogram.h"

/* A walk goes rank by rank, so it must remember records to know their replicas. It takes about so many at a time. */
#define WINDOW_RECORDS ((uint64_t)1 << 20)

static int find_tensor(struct rd_merging *m, uint32_t tap, uint32_t phase)
{
    const uint32_t key[] = {tap, phase};
    if (!rd_grow(&m->tensors, &m->capacity, m->count + 1, sizeof(*m->tensors)))
        return -ENOMEM;
    int number = rd_table_add_key(&m->numbers, key, sizeof(key));
    if (number >= 0 && (size_t)number == m->count)
        m->tensors[m->count++] = (struct rd_merged){.tap = tap, .phase = phase, .first_step = INT64_MAX};
    return number;
}

/* Returns 1 or 0, or -ENOMEM. */
static int is_replica(struct rd_merging *m, int tensor, const struct rd_record *r, const struct rd_shard_place *place)
{
    if (m->reading->run->rank_count == 1)
        return 0;
    uint64_t place_key = place && rd_is_part(r, place) ? place->key : 0;
    if (place && place->form == RD_PLACE_UNKNOWN && !place->is_replicated) /* Equal shards may lie anywhere. */
        place_key = r->rank;
    const uint64_t key[] = {(uint64_t)tensor << 32 | r->call, (uint64_t)r->step, place_key, r->stats->hash};
    size_t count_before = m->seen.count;
    int number = rd_table_add_key(&m->seen, key, sizeof(key));
    return number < 0 ? number : (size_t)number < count_before;
}

static int merge_record(struct rd_merged *tensor, const struct rd_record *r)
{
    if (!tensor->histogram)
        tensor->histogram = calloc(1, sizeof(*tensor->histogram));
    if (!tensor->histogram)
        return -ENOMEM;
    rd_histogram_merge(tensor->histogram, r->histogram);
    tensor->records++;
    tensor->zeros += r->stats->zeros;
    tensor->nonfinite += r->stats->nan + r->stats->pos_inf + r->stats->neg_inf;
    tensor->first_step = rd_min(tensor->first_step, r->step);
    tensor->last_step = rd_max(tensor->last_step, r->step);
    return 0;
}

static int add_record(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct rd_merging *m = arg;
    const struct rd_record *r = &cursor->record;
    if (!rd_is_float(r->dtype) || r->flags & RD_TENSOR_RECOMPUTED)
        return 0;
    int number = find_tensor(m, tap, r->phase);
    if (number < 0)
        return number;
    struct rd_merged *tensor = &m->tensors[number];
    if (!r->histogram) {
        tensor->without_histogram++;
        return 0;
    }
    const struct rd_shard_place *place = rd_record_facts(m->reading, r)->place;
    if (place && place->term_count > 1) {
        tensor->terms++;
        return 0;
    }
    int rc = is_replica(m, number, r, place);
    tensor->replicas += rc > 0;
    return rc ? rd_min(rc, 0) : merge_record(tensor, r);
}

int rd_merge_histograms(struct rd_merging *m, struct rd_reading *reading)
{
    m->reading = reading;
    const struct rd_status *status = &reading->run->status;
    uint64_t windows = reading->run->rank_count > 1 ? status->records / WINDOW_RECORDS + 1 : 1;
    int64_t run_steps = status->first_step < status->last_step ? status->last_step - status->first_step : 0;
    int64_t span = run_steps / (int64_t)windows;

    struct rd_filter window = reading->filter;
    window.flags |= RD_FILTER_STEPS;
    for (;;) {
        int64_t from = rd_max(window.first_step, status->first_step);
        int64_t to = rd_min(reading->filter.last_step, status->last_step);
        bool is_last = from >= to || to - from <= span;
        window.last_step = is_last ? reading->filter.last_step : from + span;
        int rc = rd_reading_walk(reading, &window, add_record, m);
        rd_table_free(&m->seen);
        if (rc < 0 || is_last)
            return rc;
        window.first_step = window.last_step + 1;
    }
}

void rd_merging_free(struct rd_merging *m)
{
    for (size_t i = 0; i < m->count; i++)
        free(m->tensors[i].histogram);
    free(m->tensors);
    rd_table_free(&m->numbers);
}
