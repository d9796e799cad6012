/* All that the page shows of the runs, from one pass over each. The map's figures are run A's. A second run, B, adds
 * its errors against A, its non-finite records, its events and its curves. */
#ifndef RD_REPORT_SURVEY_H
#define RD_REPORT_SURVEY_H

#include "model/batch.h"
#include "model/names.h"
#include "model/scaler.h"
#include "present/answers.h"
#include "present/report/curves.h"
#include "present/report/grid.h"
#include "present/report/histograms.h"

struct rd_surveyed_run {
    struct rd_reading reading;
    uint32_t main_phase;
    struct rd_surveyed_tap *taps; /* By their number in the catalog. */
    size_t tap_capacity;
    struct rd_table main_models, evaluated_models;
    struct rd_skips skips; /* Those of skips_rank, if has_skips. */
    uint32_t skips_rank;
    bool has_skips;
    struct rd_curves curves;
    size_t listed_events;
};

struct rd_survey {
    struct rd_diff_listener listener; /* For the diff. It comes first, so that it can find the rest. */
    struct rd_surveyed_run runs[2];
    int run_count;
    enum rd_side side; /* The one that is being read. */
    struct rd_names names;
    struct rd_table row_ids;
    json_t *rows, *events;
    json_t *rows_for_b;  /* The row of each tap as B names it: with its model, and with any. */
    uint32_t *pair_rows; /* From 1, by the diff's number of A's tap. */
    size_t pair_row_capacity;
    struct rd_grid grid;
    struct rd_histograms histograms;
    uint64_t event_count;
    int failure; /* A visitor of records leaves its error here. */
    struct rd_error *err;
};

/* The second path may be NULL. Close the survey even after a failure. One that is all zeros can be closed too. */
int rd_survey_open(struct rd_survey *survey, const char *const *paths, const struct rd_query *query,
                   struct rd_error *err);
/* The pass is that of the search for a NaN. The caller releases its answer for each run, even after a failure. */
int rd_survey_read(struct rd_survey *survey, json_t **nans);
/* This comes once the answer has said at which step the page opens. That is -1 if nothing was found. */
int rd_survey_read_histograms(struct rd_survey *survey, int64_t opening_step);
/* The page's data, but for the answer. Returns NULL for lack of memory. */
json_t *rd_survey_object(const struct rd_survey *survey);
void rd_survey_close(struct rd_survey *survey);

#endif
