#include "present/report/survey.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "model/masks.h"
#include "stats/stats.h"

#define MOST_EVENTS 300

struct rd_surveyed_tap {
    uint32_t row;       /* From 1. */
    uint32_t last_call; /* The highest so far. */
    bool is_seen, is_of_curves;
};

/* Rows */

struct tap_key {
    char text[2 * RD_MAX_NAME_BYTES + 64];
};

/* `model` is NULL for any model. */
static struct tap_key tap_key(const char *model, const char *name, const char *kind, json_int_t index)
{
    struct tap_key key;
    snprintf(key.text, sizeof(key.text), "%s" RD_NOT_TEXT "%s" RD_NOT_TEXT "%s %lld", model ? model : RD_NOT_TEXT, name,
             kind, index);
    return key;
}

/* Rows and the further indices of an update are notes for the answers, and no tensors of the job. */
static bool is_internal(uint32_t kind, uint32_t index)
{
    return kind == RD_KIND_ROWS || (kind == RD_KIND_UPDATE && index != RD_INDEX_CHANGE);
}

/* Returns the row's number, or an error. */
static int add_row(struct rd_survey *s, const char *model, const char *name, const char *kind, json_int_t index)
{
    int row = rd_table_add(&s->row_ids, tap_key(model, name, kind, index).text);
    if (row < 0)
        return rd_fail_memory(s->err);
    if ((size_t)row < s->grid.row_count)
        return row;
    if (row == RD_GRID_MOST_ROWS)
        return rd_fail(s->err, -E2BIG, "a report holds at most %d taps: choose some by name or kind", row);
    json_t *object = json_pack("{ss ss ss sI}", "model", model, "name", name, "kind", kind, "index", index);
    if (json_array_append_new(s->rows, object) < 0)
        return rd_fail_memory(s->err);
    rd_grid_add_row(&s->grid);
    return row;
}

/* Note which of B's taps each of A's rows stands for. */
static int name_rows_for_b(struct rd_survey *s)
{
    size_t number;
    json_t *row;
    json_array_foreach (s->rows, number, row) {
        char name[RD_MAX_NAME_BYTES + 1];
        rd_names_apply(&s->names, rd_json_text(row, "name"), name);
        const char *models[] = {rd_json_text(row, "model"), NULL};
        for (size_t i = 0; i < rd_countof(models); i++) {
            struct tap_key key = tap_key(models[i], name, rd_json_text(row, "kind"), rd_json_int(row, "index"));
            if (json_object_set_new_nocheck(s->rows_for_b, key.text, json_integer((json_int_t)number)) < 0)
                return rd_fail_memory(s->err);
        }
    }
    return 0;
}

/* The row for a tap of the run that is being read. B's tap has a row of its own only if A has no like of it. */
static int row_for(struct rd_survey *s, const char *model, const char *name, const char *kind, json_int_t index)
{
    const char *models[] = {model, NULL};
    for (size_t i = 0; s->side == RD_SIDE_B && i < rd_countof(models); i++) {
        json_t *row = json_object_get(s->rows_for_b, tap_key(models[i], name, kind, index).text);
        if (row)
            return (int)json_integer_value(row);
    }
    return add_row(s, model, name, kind, index);
}

/* Records */

static int give_row(struct rd_survey *s, struct rd_cursor *c, struct rd_surveyed_tap *tap)
{
    const struct rd_record *record = &c->record;
    int row = row_for(s, record->model, record->name, rd_kind_text(record->kind), record->index);
    if (row < 0)
        return row;
    json_t *first = rd_cursor_object(c);
    json_t *facts =
        json_pack("{sO sO}", "dtype", json_object_get(first, "dtype"), "shape", json_object_get(first, "shape"));
    json_object_update_missing(json_array_get(s->rows, (size_t)row), facts);
    if (s->side == RD_SIDE_B) {
        json_object_set(json_array_get(s->rows, (size_t)row), "name_in_b", json_object_get(first, "name"));
        json_object_set(json_array_get(s->rows, (size_t)row), "model_in_b", json_object_get(first, "model"));
    }
    json_decref(facts);
    json_decref(first);
    tap->row = (uint32_t)row + 1;
    return 0;
}

/* Returns the cell's bit for a record that is not finite, or an error. */
static int bit_of_nonfinite(struct rd_survey *s, const struct rd_record *record, uint32_t tap)
{
    struct rd_surveyed_run *run = &s->runs[s->side];
    struct rd_reading *reading = &run->reading;
    if (record->stats->neg_inf &&
        rd_came_from_masking(&reading->catalog.taps[tap], rd_record_facts(reading, record)->mask, record->stats))
        return RD_CELL_MASKED;
    if (!run->has_skips || run->skips_rank != record->rank) {
        int rc = rd_skips_read(&run->skips, reading->run, record->rank, RD_HIDE_REPLACED, s->err);
        if (rc < 0)
            return rc;
        run->skips_rank = record->rank;
        run->has_skips = true;
    }
    if (rd_kind_scaled(record->kind) && rd_skips_excuse(&run->skips, record))
        return RD_CELL_OVERFLOW;
    return s->side == RD_SIDE_A ? RD_CELL_NONFINITE : RD_CELL_NONFINITE_IN_B;
}

/* A row has `last_call` if its tap was called several times in a step. */
static int note_call(struct rd_survey *s, struct rd_surveyed_tap *tap, uint32_t call)
{
    if (call <= tap->last_call)
        return 0;
    tap->last_call = call;
    json_t *row = json_array_get(s->rows, tap->row - 1);
    if (call > rd_json_int(row, "last_call") && json_object_set_new(row, "last_call", json_integer(call)) < 0)
        return rd_fail_memory(s->err);
    return 0;
}

static int add_record(struct rd_survey *s, struct rd_cursor *c, uint32_t number)
{
    const struct rd_record *record = &c->record;
    struct rd_surveyed_run *run = &s->runs[s->side];
    if (is_internal(record->kind, record->index))
        return 0;
    if (number >= run->tap_capacity && !rd_grow(&run->taps, &run->tap_capacity, (size_t)number + 1, sizeof(*run->taps)))
        return rd_fail_memory(s->err);
    struct rd_surveyed_tap *tap = &run->taps[number];
    if (!tap->is_seen) {
        if (record->phase == run->main_phase && rd_table_add(&run->main_models, record->model) < 0)
            return rd_fail_memory(s->err);
        tap->is_seen = true;
        tap->is_of_curves = rd_curves_want(record);
    }
    bool is_nonfinite = record->stats && record->stats->numeric && rd_stats_nonfinite(record->stats);
    if (s->side == RD_SIDE_B && !is_nonfinite && !tap->is_of_curves)
        return 0;
    int rc = tap->row ? 0 : give_row(s, c, tap);
    if (rc == 0)
        rc = note_call(s, tap, record->call);
    if (rc < 0)
        return rc;
    size_t row = tap->row - 1;
    if (s->side == RD_SIDE_A)
        rd_grid_add_record(&s->grid, row, record);
    if (s->side == RD_SIDE_A && record->histogram && !tap->is_of_curves &&
        !rd_histograms_note(&s->histograms, number, row, record))
        return rd_fail_memory(s->err);
    if (tap->is_of_curves)
        rd_curves_add(&run->curves, &run->reading, record, row);
    int bit = is_nonfinite ? bit_of_nonfinite(s, record, number) : 0;
    if (bit > 0)
        rd_grid_add_bit(&s->grid, row, record->step, (enum rd_cell_bits)bit);
    return rd_min(bit, 0);
}

/* Operators are too many for rows, and the answer has the one that matters. */
static void see_main_phase(void *arg, struct rd_cursor *c, uint32_t tap)
{
    struct rd_survey *s = arg;
    struct rd_surveyed_run *run = &s->runs[s->side];
    const struct rd_record *record = &c->record;
    if (record->tap_flags & RD_TAP_OPERATOR || s->failure)
        return;
    if (record->phase == run->main_phase)
        s->failure = add_record(s, c, tap);
    else if (record->phase == RD_PHASE_EVALUATION && rd_table_add(&run->evaluated_models, record->model) < 0)
        s->failure = rd_fail_memory(s->err);
}

/* Such a model, as a frozen reference is, gets rows too, at the steps that the grid has. */
static bool only_evaluates(const struct rd_surveyed_run *run, const char *model)
{
    return *model && rd_table_find(&run->main_models, model) < 0;
}

static int visit_evaluation(void *arg, struct rd_cursor *c, uint32_t tap)
{
    struct rd_survey *s = arg;
    const struct rd_record *record = &c->record;
    if (!(record->tap_flags & RD_TAP_OPERATOR) && only_evaluates(&s->runs[s->side], record->model) &&
        rd_grid_suits_step(&s->grid, record->step))
        s->failure = add_record(s, c, tap);
    return s->failure < 0;
}

static int read_records(struct rd_survey *s, json_t **nan)
{
    struct rd_surveyed_run *run = &s->runs[s->side];
    struct rd_filter filter = run->reading.filter;
    int rc = rd_nan_answer_of(&run->reading, false, &(struct rd_onlooker){.see = see_main_phase, .arg = s}, nan);
    bool needs_evaluation = false;
    for (size_t i = 0; i < run->evaluated_models.count; i++)
        needs_evaluation |= only_evaluates(run, rd_table_text(&run->evaluated_models, i));
    filter.phases = 1U << RD_PHASE_EVALUATION;
    if (rc >= 0 && !s->failure && needs_evaluation)
        rc = rd_reading_walk(&run->reading, &filter, visit_evaluation, s);
    rd_curves_end(&run->curves);
    return rc < 0 ? rc : s->failure;
}

/* Events */

static uint8_t mark_of(uint32_t type)
{
    if (type == RD_EVENT_DROP || type == RD_EVENT_SKIP || type == RD_EVENT_ERROR)
        return RD_MARK_LOSS;
    if (type == RD_EVENT_SCALER_SKIP)
        return RD_MARK_SCALER;
    if (type == RD_EVENT_TRIGGER || type == RD_EVENT_EXCEPTION || type == RD_EVENT_CHANGE)
        return RD_MARK_TRIGGER;
    return 0;
}

static int list_event(struct rd_survey *s, const struct rd_found_event *found, uint8_t mark)
{
    s->event_count++;
    size_t *listed = &s->runs[s->side].listed_events;
    if (*listed >= (mark == RD_MARK_TRIGGER ? 2 * MOST_EVENTS : MOST_EVENTS))
        return 0;
    ++*listed;
    json_t *event = rd_event_object(found);
    json_object_del(event, "detail");
    int failed = json_object_set_new(event, "run", json_string(s->side == RD_SIDE_A ? "A" : "B"));
    failed |= json_array_append_new(s->events, event);
    return failed ? rd_fail_memory(s->err) : 0;
}

/* A tap or a step may have nothing but a loss, so a loss adds rows and columns. */
static int add_event(const struct rd_found_event *found, void *arg)
{
    struct rd_survey *s = arg;
    const struct rd_event *event = &found->event;
    const struct rd_tap_entry *tap =
        found->tap && !is_internal(found->tap->kind, found->tap->index) ? found->tap : NULL;
    struct rd_step_range steps = {.first = event->first_step, .last = event->last_step};
    if (rd_event_is_loss(event) && event->phase == s->runs[s->side].main_phase) {
        int row = tap ? row_for(s, tap->model, tap->name, rd_kind_text(tap->kind), tap->index) : -1;
        if (tap && row < 0)
            return row;
        rd_grid_add_loss(&s->grid, row, steps);
    }
    uint8_t mark = mark_of(event->type);
    rd_grid_mark(&s->grid, steps, mark);
    return mark || event->type == RD_EVENT_WARNING ? list_event(s, found, mark) : 0;
}

/* The diff's pairs */

static int row_of_pair(struct rd_survey *s, const struct rd_tap_entry *tap)
{
    if (tap->id < s->pair_row_capacity && s->pair_rows[tap->id])
        return (int)s->pair_rows[tap->id] - 1;
    int row = rd_table_find(&s->row_ids, tap_key(tap->model, tap->name, rd_kind_text(tap->kind), tap->index).text);
    if (row >= 0 && rd_grow(&s->pair_rows, &s->pair_row_capacity, tap->id + 1, sizeof(*s->pair_rows)))
        s->pair_rows[tap->id] = (uint32_t)row + 1;
    return row;
}

static void on_pair(struct rd_diff_listener *listener, const struct rd_tap_entry *tap, int64_t step, double error,
                    bool differs)
{
    struct rd_survey *s = (struct rd_survey *)listener;
    int row = tap->flags & RD_TAP_OPERATOR ? -ENOENT : row_of_pair(s, tap);
    if (row < 0 || !rd_grid_suits_step(&s->grid, step)) /* A live run has gone on since. */
        return;
    if (differs)
        rd_grid_add_bit(&s->grid, (size_t)row, step, RD_CELL_DIFFERS);
    if (!isnan(error))
        rd_grid_add_error(&s->grid, (size_t)row, step, error);
}

/* The whole */

static int open_run(struct rd_survey *s, const char *path, const struct rd_query *query)
{
    struct rd_surveyed_run *run = &s->runs[s->run_count++];
    struct rd_reading *reading = &run->reading;
    int rc = rd_reading_open(reading, path, query->filter, query->progress, s->err);
    int phase = rc < 0 ? rc : rd_run_main_phase(reading->run, &reading->filter, s->err);
    run->main_phase = (uint32_t)phase;
    if (s->run_count > 1 && rd_names_differ(query->options))
        rd_filter_free(&reading->filter);
    return rd_min(phase, 0);
}

int rd_survey_open(struct rd_survey *s, const char *const *paths, const struct rd_query *query, struct rd_error *err)
{
    *s = (struct rd_survey){
        .listener = {.on_pair = on_pair},
        .rows = json_array(),
        .rows_for_b = json_object(),
        .events = json_array(),
        .err = err,
    };
    rd_grid_init(&s->grid);
    int rc = rd_names_parse(&s->names, query->options->names, err);
    for (int side = 0; side < 2 && paths[side] && rc == 0; side++)
        rc = open_run(s, paths[side], query);
    return rc;
}

int rd_survey_read(struct rd_survey *s, json_t **nans)
{
    int rc = 0;
    for (int side = 0; side < s->run_count && rc == 0; side++) {
        struct rd_reading *reading = &s->runs[side].reading;
        s->side = side;
        if (side == RD_SIDE_B)
            rc = name_rows_for_b(s);
        if (rc == 0)
            rc = read_records(s, &nans[side]);
        if (rc == 0)
            rc = rd_run_walk_events(reading->run, &reading->filter, RD_HIDE_REPLACED, add_event, s, s->err);
    }
    if (rc == 0 && (!s->grid.row_count || !s->grid.columns.count))
        return rd_fail(s->err, -ENOENT, "no record of %s matches", s->runs[RD_SIDE_A].reading.run->path);
    return rc;
}

int rd_survey_read_histograms(struct rd_survey *s, int64_t opening_step)
{
    return rd_histograms_read(&s->histograms, &s->runs[RD_SIDE_A].reading, opening_step, s->rows);
}

json_t *rd_survey_object(const struct rd_survey *s)
{
    json_t *paths = json_array(), *curves = json_array(), *rank_counts = json_array();
    bool lacks_memory = s->grid.lacks_memory;
    for (const struct rd_surveyed_run *run = s->runs; run < s->runs + s->run_count; run++) {
        rd_say(paths, "%s", run->reading.run->path);
        lacks_memory |= json_array_append_new(rank_counts, json_integer((json_int_t)run->reading.run->rank_count)) < 0;
        lacks_memory |= json_array_append_new(curves, rd_curves_array(&run->curves)) < 0 || run->curves.lacks_memory;
    }
    json_t *object = json_pack("{so so so sO sO sI so so}", "paths", paths, "rank_counts", rank_counts, "curves",
                               curves, "rows", s->rows, "events", s->events, "event_count", (json_int_t)s->event_count,
                               "grid", rd_grid_object(&s->grid), "formats", rd_narrow_formats_array());
    if (!lacks_memory)
        return object;
    json_decref(object);
    return NULL;
}

void rd_survey_close(struct rd_survey *s)
{
    for (struct rd_surveyed_run *run = s->runs; run < s->runs + s->run_count; run++) {
        rd_reading_close(&run->reading);
        free(run->taps);
        rd_table_free(&run->main_models);
        rd_table_free(&run->evaluated_models);
        rd_skips_free(&run->skips);
        rd_curves_free(&run->curves);
    }
    rd_names_free(&s->names);
    rd_table_free(&s->row_ids);
    json_decref(s->rows);
    json_decref(s->rows_for_b);
    json_decref(s->events);
    free(s->pair_rows);
    rd_grid_free(&s->grid);
    rd_histograms_free(&s->histograms);
}
