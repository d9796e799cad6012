#include "present/report/histograms.h"

#include <math.h>
#include <stdlib.h>

#include "stats/fit.h"

#define MOST_TAPS_WITH_THREE 2000 /* With more, each has only the opening step's, or else its last. */

enum moment { FIRST, OPENING, LAST };

/* The records of one tap in one step. */
struct gathering {
    struct rd_histogram sum;
    struct rd_histogram latest; /* It is not yet in the sum, since a later record of its rank may replace it. */
    uint32_t rank;
    bool has_record, is_term;
};

struct rd_histogram_tap {
    size_t row;
    uint32_t phase;
    bool has_any, has_opening;
    struct rd_step_range steps;
    int64_t wanted_step; /* Or -1. */
    struct gathering *gathering;
};

struct pass {
    struct rd_histograms *histograms;
    struct rd_reading *reading;
};

bool rd_histograms_note(struct rd_histograms *h, uint32_t number, size_t row, const struct rd_record *record)
{
    if (number >= h->capacity && !rd_grow(&h->taps, &h->capacity, (size_t)number + 1, sizeof(*h->taps)))
        return false;
    struct rd_histogram_tap *tap = &h->taps[number];
    if (!tap->has_any) {
        *tap = (struct rd_histogram_tap){.row = row, .phase = record->phase, .has_any = true};
        tap->steps.first = record->step;
        h->count++;
    }
    tap->steps.first = rd_min(tap->steps.first, record->step);
    tap->steps.last = rd_max(tap->steps.last, record->step);
    return true;
}

/* A rank's last record of a gradient is what the optimizer got. Terms of a sum are not merged: the last rank's stays.
 */
static void gather(struct gathering *g, const struct rd_record *record, const struct rd_facts *facts)
{
    bool is_term = facts->place && facts->place->term_count > 1;
    bool replaces = g->has_record && g->rank == record->rank && rd_kind_of_sum(record->kind);
    if (!replaces && !is_term)
        rd_histogram_merge(&g->sum, &g->latest);
    rd_histogram_begin(&g->latest);
    rd_histogram_merge(&g->latest, record->histogram);
    g->rank = record->rank;
    g->has_record = true;
    g->is_term = is_term;
}

static int visit(void *arg, struct rd_cursor *cursor, uint32_t number)
{
    struct pass *pass = arg;
    const struct rd_record *record = &cursor->record;
    struct rd_histogram_tap *tap = number < pass->histograms->capacity ? &pass->histograms->taps[number] : NULL;
    if (!record->histogram || !tap || record->step != tap->wanted_step || record->phase != tap->phase)
        return 0;
    if (!tap->gathering)
        tap->gathering = calloc(1, sizeof(*tap->gathering));
    if (!tap->gathering)
        return -ENOMEM;
    gather(tap->gathering, record, rd_record_facts(pass->reading, record));
    return 0;
}

/* As histogram.js reads it. */
static json_t *histogram_object(const struct rd_histogram *histogram, int64_t step, bool is_term)
{
    json_t *counts = json_array(), *fits = json_array();
    int failed = 0;
    for (uint32_t bin = histogram->first; bin < histogram->end; bin++)
        failed |= json_array_append_new(counts, json_integer((json_int_t)histogram->counts[bin]));
    for (enum rd_narrow narrow = 0; narrow < RD_NARROW_COUNT; narrow++) {
        struct rd_fit fit = rd_histogram_fit(histogram, narrow);
        failed |= json_array_append_new(fits, json_pack("[[ff] [ff] i [ff]]", fit.underflow.least, fit.underflow.most,
                                                        fit.saturate.least, fit.saturate.most, fit.scale_log2,
                                                        fit.scaled_underflow.least, fit.scaled_underflow.most));
    }
    json_t *object =
        json_pack("{sI si so so sb}", "step", (json_int_t)step, "first", RD_HISTOGRAM_LOWEST + (int)histogram->first,
                  "counts", counts, "fits", fits, "term", is_term);
    if (!failed)
        return object;
    json_decref(object);
    return NULL;
}

/* Returns false for lack of memory. */
static bool add_to_row(json_t *row, struct gathering *g, int64_t step)
{
    rd_histogram_merge(&g->sum, &g->latest);
    if (!json_object_get(row, "histograms"))
        json_object_set_new(row, "histograms", json_array());
    return json_array_append_new(json_object_get(row, "histograms"), histogram_object(&g->sum, step, g->is_term)) == 0;
}

static int64_t step_of(const struct rd_histogram_tap *tap, enum moment moment, int64_t opening_step, bool has_room)
{
    if (!tap->has_any)
        return -1;
    if (moment == FIRST)
        return has_room && tap->steps.first < tap->steps.last && tap->steps.first != opening_step ? tap->steps.first
                                                                                                  : -1;
    if (moment == OPENING)
        return opening_step;
    return tap->steps.last != opening_step && (has_room || !tap->has_opening) ? tap->steps.last : -1;
}

static int read_moment(struct rd_histograms *h, struct rd_reading *reading, enum moment moment, int64_t opening_step,
                       json_t *rows)
{
    struct rd_step_range *steps = calloc(h->count, sizeof(*steps));
    if (!steps)
        return rd_fail_memory(reading->err);
    struct rd_filter filter = reading->filter;
    filter.step_ranges = steps;
    filter.step_range_count = 0;
    for (struct rd_histogram_tap *tap = h->taps; tap < h->taps + h->capacity; tap++) {
        int64_t step = tap->wanted_step = step_of(tap, moment, opening_step, h->count <= MOST_TAPS_WITH_THREE);
        if (step >= 0)
            steps[filter.step_range_count++] = (struct rd_step_range){.first = step, .last = step};
    }
    struct pass pass = {.histograms = h, .reading = reading};
    int rc = filter.step_range_count ? rd_reading_walk(reading, &filter, visit, &pass) : 0;
    free(steps);
    for (struct rd_histogram_tap *tap = h->taps; tap < h->taps + h->capacity; tap++) {
        if (rc == 0 && tap->gathering && !add_to_row(json_array_get(rows, tap->row), tap->gathering, tap->wanted_step))
            rc = rd_fail_memory(reading->err);
        tap->has_opening |= moment == OPENING && tap->gathering;
        free(tap->gathering);
        tap->gathering = NULL;
    }
    return rc;
}

int rd_histograms_read(struct rd_histograms *h, struct rd_reading *reading, int64_t opening_step, json_t *rows)
{
    int rc = 0;
    for (enum moment moment = FIRST; moment <= LAST && h->count && rc == 0; moment++)
        rc = read_moment(h, reading, moment, opening_step, rows);
    return rc;
}

void rd_histograms_free(struct rd_histograms *h)
{
    free(h->taps);
}

json_t *rd_narrow_formats_array(void)
{
    json_t *array = json_array();
    for (const struct rd_narrow_format *f = rd_narrow_formats; f < rd_narrow_formats + RD_NARROW_COUNT; f++)
        json_array_append_new(
            array, json_pack("{ss si sf}", "name", f->name, "least", f->zero_exponent, "most", log2(f->largest)));
    return array;
}
