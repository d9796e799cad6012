/* On a log scale, the curve bends where it lies farthest below the line from its first point to its last. */
#include "answers/check/spike_onset.h"

#include <math.h>

#include "model/moves.h"

struct search {
    uint32_t tap;
    int64_t first_step, last_step, bend_step;
    double first, last; /* Logs. */
    double depth;
    bool has_first;
    struct rd_onset *onset;
};

static int add_point(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct search *s = arg;
    const struct rd_record *record = &cursor->record;
    double scale = tap == s->tap && record->stats ? rd_scale_of(record->stats) : 0;
    if (scale == 0)
        return 0;
    if (!s->has_first) {
        s->has_first = true;
        s->first_step = s->bend_step = record->step;
        s->first = log(scale);
        *s->onset = (struct rd_onset){.step = record->step, .scale = scale};
    }
    if (s->onset->step == s->bend_step)
        s->onset->step = record->step;
    double share = (double)(record->step - s->first_step) / (double)rd_max(s->last_step - s->first_step, 1);
    double depth = s->first + share * (s->last - s->first) - log(scale);
    if (depth > s->depth && record->step < s->last_step) {
        s->depth = depth;
        s->bend_step = record->step;
        *s->onset = (struct rd_onset){.step = record->step, .scale = scale};
    }
    return 0;
}

int rd_find_onset(struct rd_reading *reading, uint32_t tap, uint32_t rank, struct rd_step_range steps, double scale,
                  struct rd_onset *onset)
{
    struct search search = {.tap = tap, .last_step = steps.last, .last = log(scale), .onset = onset};
    struct rd_filter filter = rd_filter_on_rank(&reading->filter, rank);
    filter.first_step = steps.first;
    filter.last_step = steps.last;
    filter.flags |= RD_FILTER_STEPS;
    filter.kinds = 1ULL << reading->catalog.taps[tap].kind;
    return rd_reading_walk(reading, &filter, add_point, &search);
}
