/* The report: a run as a grid of taps by steps, inside one page (report.html).
 *
 * A long run has several steps to a column. A cell keeps the extremes of its records, over ranks and calls too, so
 * that thinning hides no NaN and no spike. The figures are run A's. A second run, B, adds its errors against A, its
 * non-finite records and its events. */
#include <fcntl.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host.h"
#include "model/batch.h"
#include "model/masks.h"
#include "model/names.h"
#include "present/answers.h"
#include "present/report_answer.h"
#include "stats/stats.h"

#define MAX_CELLS 180000
#define MAX_COLUMNS 500
#define MAX_ROWS 20000
#define MAX_EVENTS 300
#define DATA_MARK "@DATA@"

RD_EMBED(rd_report_page, "engine/present/report.html");
extern const char rd_report_page[];

enum cell_bits {
    HAS_RECORD = 1,
    HAS_NUMBERS = 2,
    NONFINITE = 4,
    MASKED = 8,
    LOST = 16,
    HAS_ERROR = 32,
    DIFFERS = 64,
    NONFINITE_IN_B = 128,
};
enum column_bits { MARK_LOSS = 1, MARK_TRIGGER = 2, MARK_SCALER = 4 };

/* As the page reads it. Its size is a multiple of 3, so that base 64 needs no padding. */
struct __attribute__((packed)) cell {
    float absmax, l2, least_l2, mean, error;
    uint32_t peak, bad; /* Strides from the column's first step: to its absmax, and to its first bad record. */
    uint8_t zeros;      /* Their share, of 255. */
    uint8_t bits;
};

struct tap_state {
    uint32_t row; /* From 1. */
};

struct source {
    struct rd_reading reading;
    struct tap_state *taps;
    size_t tap_capacity;
    size_t listed_events;
    uint32_t main_phase;
    size_t main_model_count; /* The catalog's first so many models have records of that phase. */
};

struct report {
    struct rd_diff_listener listener; /* First, so that it can find the rest. */
    struct source sources[2];
    int source_count;
    enum rd_side side; /* The one that is being read. */
    struct rd_names names;
    struct rd_table row_ids;
    json_t *rows, *events;
    json_t *rows_for_b;  /* The row of each tap as B names it: with its model, and with any. */
    uint32_t *pair_rows; /* From 1, by the diff's number of A's tap. */
    size_t pair_row_capacity;
    int64_t first_step, last_step, stride, width; /* Steps are `stride` apart, and a column has `width` of them. */
    size_t columns;
    struct cell *cells;
    uint8_t marks[MAX_COLUMNS];
    uint64_t event_count;
    struct rd_error *err;
};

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

/* Returns the row's number, or an error. A new row is added until the cells are allocated, and is -ENOENT after. */
static int row_of(struct report *r, const char *model, const char *name, const char *kind, json_int_t index)
{
    int row = rd_table_add(&r->row_ids, tap_key(model, name, kind, index).text);
    if (row >= 0 && (size_t)row >= json_array_size(r->rows)) {
        if (r->cells)
            return -ENOENT;
        if (row == MAX_ROWS)
            return rd_fail(r->err, -E2BIG, "a report holds at most %d taps: choose some by name or kind", MAX_ROWS);
        if (json_array_append_new(
                r->rows, json_pack("{ss ss ss sI}", "model", model, "name", name, "kind", kind, "index", index)) < 0)
            row = -ENOMEM;
    }
    return row < 0 ? rd_fail_memory(r->err) : row;
}

/* Note which of B's taps each of A's rows stands for. */
static int name_rows_for_b(struct report *r)
{
    size_t number;
    json_t *row;
    json_array_foreach (r->rows, number, row) {
        char name[RD_MAX_NAME_BYTES + 1];
        rd_names_apply(&r->names, rd_json_text(row, "name"), name);
        const char *models[] = {rd_json_text(row, "model"), NULL};
        for (size_t i = 0; i < rd_countof(models); i++) {
            struct tap_key key = tap_key(models[i], name, rd_json_text(row, "kind"), rd_json_int(row, "index"));
            if (json_object_set_new_nocheck(r->rows_for_b, key.text, json_integer((json_int_t)number)) < 0)
                return rd_fail_memory(r->err);
        }
    }
    return 0;
}

/* The row for a tap of the run that is being read. B's tap has a row of its own only if A has no like of it. */
static int source_row(struct report *r, const char *model, const char *name, const char *kind, json_int_t index)
{
    const char *models[] = {model, NULL};
    for (size_t i = 0; r->side == RD_SIDE_B && i < rd_countof(models); i++) {
        json_t *row = json_object_get(r->rows_for_b, tap_key(models[i], name, kind, index).text);
        if (row)
            return (int)json_integer_value(row);
    }
    return row_of(r, model, name, kind, index);
}

static void add_step(struct report *r, int64_t step)
{
    if (r->first_step > r->last_step)
        r->first_step = r->last_step = step;
    /* Euclid's algorithm keeps the stride the greatest common divisor of all gaps between steps. */
    int64_t gap = llabs(step - r->first_step);
    while (gap && r->stride != 1) {
        int64_t rest = r->stride % gap;
        r->stride = gap;
        gap = rest;
    }
    r->first_step = rd_min(r->first_step, step);
    r->last_step = rd_max(r->last_step, step);
}

static size_t column_of(const struct report *r, int64_t step)
{
    return (size_t)((rd_max(r->first_step, rd_min(step, r->last_step)) - r->first_step) / r->stride / r->width);
}

static struct cell *cell_at(struct report *r, size_t row, int64_t step, uint32_t *offset)
{
    *offset = (uint32_t)rd_min((uint64_t)((step - r->first_step) / r->stride % r->width), UINT32_MAX);
    return &r->cells[row * r->columns + column_of(r, step)];
}

static float narrowed(double value)
{
    return (float)rd_max(-FLT_MAX, rd_min(value, FLT_MAX));
}

static void mark_bad(struct cell *cell, uint32_t offset, uint8_t bit)
{
    cell->bad = cell->bits & (NONFINITE | NONFINITE_IN_B | DIFFERS) ? rd_min(cell->bad, offset) : offset;
    cell->bits |= bit;
}

static void add_record(struct report *r, uint32_t row, const struct rd_tap_entry *tap, const struct rd_record *record)
{
    const struct rd_stats *s = record->stats;
    uint32_t offset;
    struct cell *cell = cell_at(r, row, record->step, &offset);
    bool of_a = r->side == RD_SIDE_A;
    if (of_a)
        cell->bits |= HAS_RECORD;
    if (!s || !s->numeric)
        return;
    if (s->neg_inf && rd_came_from_masking(tap, rd_record_facts(&r->sources[r->side].reading, record)->mask, s))
        cell->bits |= MASKED;
    else if (rd_stats_nonfinite(s))
        mark_bad(cell, offset, of_a ? NONFINITE : NONFINITE_IN_B);
    if (!s->finite || !of_a)
        return;
    float absmax =
        narrowed(rd_max(fabs(rd_number_real(record->dtype, s->min)), fabs(rd_number_real(record->dtype, s->max))));
    float l2 = narrowed(s->l2), mean = narrowed(s->mean);
    bool first = !(cell->bits & HAS_NUMBERS);
    if (first || absmax > cell->absmax) {
        cell->absmax = absmax;
        cell->peak = offset;
    }
    cell->l2 = rd_max(cell->l2, l2);
    cell->least_l2 = first ? l2 : rd_min(cell->least_l2, l2);
    if (fabsf(mean) > fabsf(cell->mean))
        cell->mean = mean;
    cell->zeros = (uint8_t)rd_max(cell->zeros, 255.0 * (double)s->zeros / (double)s->finite);
    cell->bits |= HAS_NUMBERS;
}

static int add_tap(struct report *r, struct rd_cursor *c, struct tap_state *tap)
{
    const struct rd_record *record = &c->record;
    int row = source_row(r, record->model, record->name, rd_kind_text(record->kind), record->index);
    if (row < 0)
        return row;
    json_t *first = rd_cursor_object(c);
    json_t *facts =
        json_pack("{sO sO}", "dtype", json_object_get(first, "dtype"), "shape", json_object_get(first, "shape"));
    json_object_update_missing(json_array_get(r->rows, (size_t)row), facts);
    if (r->side == RD_SIDE_B)
        json_object_set(json_array_get(r->rows, (size_t)row), "name_in_b", json_object_get(first, "name"));
    json_decref(facts);
    json_decref(first);
    tap->row = (uint32_t)row + 1;
    return 0;
}

/* The main phase makes the grid. A model that only evaluates gets rows too, at the steps that the grid has. */
static bool is_on_grid(const struct report *r, const struct source *source, const struct rd_record *record)
{
    if (record->phase == source->main_phase)
        return true;
    int model = rd_table_find(&source->reading.catalog.models, record->model);
    if (!*record->model || (model >= 0 && (size_t)model < source->main_model_count))
        return false;
    return record->step >= r->first_step && record->step <= r->last_step &&
           (record->step - r->first_step) % rd_max(r->stride, 1) == 0;
}

static int pass_record(struct report *r, struct rd_cursor *c, int64_t *last_step)
{
    const struct rd_record *record = &c->record;
    struct source *source = &r->sources[r->side];
    if (record->tap_flags & RD_TAP_OPERATOR) /* There are too many for rows, and the answer has the one that matters. */
        return 0;
    if (!is_on_grid(r, source, record))
        return 0;
    int number = rd_catalog_tap(&source->reading.catalog, c);
    if (number < 0 || !rd_grow(&source->taps, &source->tap_capacity, (size_t)number + 1, sizeof(*source->taps)))
        return rd_fail_memory(r->err);
    struct tap_state *tap = &source->taps[number];
    bool nonfinite = record->stats && rd_stats_nonfinite(record->stats);
    if (r->side == RD_SIDE_B && !nonfinite)
        return 0;
    int rc = tap->row ? 0 : add_tap(r, c, tap);
    if (rc < 0)
        return rc;
    if (r->cells) {
        add_record(r, tap->row - 1, &source->reading.catalog.taps[number], record);
    } else if (record->step != *last_step) {
        *last_step = record->step;
        add_step(r, record->step);
    }
    return 0;
}

/* The first pass finds the rows and the steps, and the second fills the cells. */
static int pass_records(struct report *r, uint32_t phase, const struct rd_progress *progress)
{
    struct source *source = &r->sources[r->side];
    struct rd_cursor *c;
    const struct rd_record *record;
    uint64_t of_a = r->sources[RD_SIDE_A].reading.run->status.records;
    uint64_t total = of_a + (r->source_count > 1 ? r->sources[RD_SIDE_B].reading.run->status.records : 0);
    uint64_t done = (r->cells ? total : 0) + (r->side == RD_SIDE_B ? of_a : 0);
    int64_t step = -1;
    struct rd_filter filter = source->reading.filter;
    filter.phases = 1U << phase;
    int rc = rd_cursor_open(&c, source->reading.run, &filter, r->err);
    while (rc >= 0 && (rc = rd_cursor_next(c, &record, r->err)) > 0) {
        rc = pass_record(r, c, &step);
        if (rc == 0 && phase == source->main_phase && ++done % 4096 == 0)
            rc = rd_progress_tell(progress, done, 2 * total, r->err);
    }
    rd_cursor_close(c);
    return rc;
}

static uint8_t mark_of(const char *type)
{
    if (!strcmp(type, "drop") || !strcmp(type, "skip") || !strcmp(type, "error"))
        return MARK_LOSS;
    if (!strcmp(type, "scaler_skip"))
        return MARK_SCALER;
    if (!strcmp(type, "trigger") || !strcmp(type, "exception") || !strcmp(type, "change"))
        return MARK_TRIGGER;
    return 0;
}

/* Events take the same two passes as records, since a tap or a step may have nothing but a loss. */
static int pass_event(json_t *event, void *arg)
{
    struct report *r = arg;
    const char *type = rd_json_text(event, "event"), *kind = rd_json_text(event, "kind");
    bool loss = !strcmp(type, "drop") || !strcmp(type, "skip");
    uint8_t mark = mark_of(type);
    int64_t first = rd_json_int(event, "first_step"), last = rd_json_int(event, "last_step");
    int row = -ENOENT;
    bool is_main_loss = loss && rd_phase_named(rd_json_text(event, "phase")) == r->sources[r->side].main_phase;
    if (is_main_loss && kind)
        row =
            source_row(r, rd_json_text(event, "model"), rd_json_text(event, "name"), kind, rd_json_int(event, "index"));
    if (!r->cells && is_main_loss) {
        add_step(r, first);
        add_step(r, last);
    }
    if (!r->cells || (!mark && strcmp(type, "warning") != 0))
        return row == -ENOENT ? 0 : rd_min(row, 0);
    for (size_t column = column_of(r, first); column <= column_of(r, last); column++) {
        r->marks[column] |= mark;
        if (row >= 0)
            r->cells[(size_t)row * r->columns + column].bits |= LOST;
    }
    json_object_del(event, "detail");
    json_object_set_new(event, "run", json_string(r->side == RD_SIDE_A ? "A" : "B"));
    r->event_count++;
    size_t *listed = &r->sources[r->side].listed_events;
    if (*listed < (mark == MARK_TRIGGER ? 2 * MAX_EVENTS : MAX_EVENTS)) {
        json_array_append(r->events, event);
        ++*listed;
    }
    return 0;
}

static int pair_row(struct report *r, const struct rd_tap_entry *tap)
{
    if (tap->id < r->pair_row_capacity && r->pair_rows[tap->id])
        return (int)r->pair_rows[tap->id] - 1;
    int row = row_of(r, tap->model, tap->name, rd_kind_text(tap->kind), tap->index);
    if (row >= 0 && rd_grow(&r->pair_rows, &r->pair_row_capacity, tap->id + 1, sizeof(*r->pair_rows)))
        r->pair_rows[tap->id] = (uint32_t)row + 1;
    return row;
}

static void on_pair(struct rd_diff_listener *listener, const struct rd_tap_entry *tap, int64_t step, double error,
                    bool differs)
{
    struct report *r = (struct report *)listener;
    if (tap->flags & RD_TAP_OPERATOR)
        return;
    int row = pair_row(r, tap);
    if (row < 0 || step < r->first_step || step > r->last_step) /* A live run has gone on since. */
        return;
    uint32_t offset;
    struct cell *cell = cell_at(r, (size_t)row, step, &offset);
    if (differs)
        mark_bad(cell, offset, DIFFERS);
    if (!isnan(error)) {
        cell->error = rd_max(cell->error, narrowed(error));
        cell->bits |= HAS_ERROR;
    }
}

static int run_pass(struct report *r, const struct rd_progress *progress)
{
    int rc = 0;
    for (int side = 0; side < r->source_count && rc == 0; side++) {
        r->side = side;
        if (side == RD_SIDE_B && !r->cells)
            rc = name_rows_for_b(r);
        struct source *source = &r->sources[side];
        if (rc == 0)
            rc = pass_records(r, source->main_phase, progress);
        if (!r->cells)
            source->main_model_count = source->reading.catalog.models.count;
        if (rc == 0 && source->main_phase == RD_PHASE_TRAINING &&
            rd_filter_wants_phase(&source->reading.filter, RD_PHASE_EVALUATION))
            rc = pass_records(r, RD_PHASE_EVALUATION, progress);
        if (rc == 0)
            rc = rd_run_event_objects(source->reading.run, &source->reading.filter, pass_event, r, r->err);
    }
    return rc;
}

static int fill_grid(struct report *r, const struct rd_progress *progress)
{
    int rc = run_pass(r, progress);
    if (rc < 0)
        return rc;
    size_t rows = json_array_size(r->rows);
    if (!rows)
        return rd_fail(r->err, -ENOENT, "no record of %s matches", r->sources[RD_SIDE_A].reading.run->path);
    r->stride = rd_max(r->stride, 1);
    r->width = (r->last_step - r->first_step) / r->stride / (int64_t)rd_min(MAX_COLUMNS, MAX_CELLS / rows) + 1;
    r->columns = column_of(r, r->last_step) + 1;
    r->cells = calloc(rows * r->columns, sizeof(*r->cells));
    if (!r->cells)
        return rd_fail_memory(r->err);
    return run_pass(r, progress);
}

static void put_base64(FILE *out, const unsigned char *bytes, size_t nbytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < nbytes; at += 3) {
        int group = bytes[at] << 16 | bytes[at + 1] << 8 | bytes[at + 2];
        for (int shift = 18; shift >= 0; shift -= 6)
            putc_unlocked(digits[group >> shift & 63], out);
    }
}

/* With no "<" in it, no name can end the script element that holds the data. */
static int put_json(const char *text, size_t nbytes, void *out)
{
    for (size_t i = 0; i < nbytes; i++) {
        if (text[i] == '<')
            fputs("\\u003c", out);
        else
            fputc(text[i], out);
    }
    return 0;
}

/* The page's data mark becomes an array of two: the JSON data, and the cells in base 64. */
static bool put_page(const struct report *r, json_t *data, FILE *out)
{
    const char *mark = strstr(rd_report_page, DATA_MARK);
    if (fprintf(out, "%.*s[", (int)(mark - rd_report_page), rd_report_page) <= 0)
        return false;
    if (json_dump_callback(data, put_json, out, RD_JSON_FLAGS | JSON_COMPACT) != 0)
        return false;
    fputs(",\"", out);
    put_base64(out, (unsigned char *)r->cells, json_array_size(r->rows) * r->columns * sizeof(*r->cells));
    return fprintf(out, "\"]%s", mark + strlen(DATA_MARK)) > 0 && !ferror(out);
}

static int write_page(struct report *r, const char *page, json_t *answer)
{
    json_t *marks = json_array(), *paths = json_array();
    for (size_t i = 0; i < r->columns; i++)
        json_array_append_new(marks, json_integer(r->marks[i]));
    mode_t mode = 0777;
    for (int side = 0; side < r->source_count; side++) {
        rd_say(paths, "%s", r->sources[side].reading.run->path);
        mode &= rd_run_file_mode(r->sources[side].reading.run);
    }
    json_t *data = json_pack("{sO so sO sO sI so sI sI sI sI}", "answer", answer, "paths", paths, "rows", r->rows,
                             "events", r->events, "event_count", (json_int_t)r->event_count, "marks", marks,
                             "first_step", (json_int_t)r->first_step, "last_step", (json_int_t)r->last_step, "stride",
                             (json_int_t)r->stride, "width", (json_int_t)r->width);
    int fd = data ? rd_open_output(page, O_TRUNC, mode) : -1;
    FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
    bool written = out && put_page(r, data, out);
    int rc = out && fclose(out) == 0 && written ? 0 : rd_fail_errno(r->err, "write %s", page);
    if (!out)
        rd_fd_close(fd);
    json_decref(data);
    return rc;
}

static int ask_all(struct report *r, const char *part, const char *const *paths, const struct rd_query *query,
                   json_t **answer)
{
    struct rd_report_parts parts = {.events = r->events};
    int rc = 0;
    for (int side = 0; side < r->source_count && rc >= 0; side++) {
        struct rd_query own = {.filter = &r->sources[side].reading.filter, .progress = query->progress};
        rc = rd_nan_answer(paths[side], &own, &parts.nans[side], r->err);
        if (rc >= 0)
            rc = rd_check_answer(paths[side], &own, &parts.checks[side], r->err);
    }
    if (paths[RD_SIDE_B] && rc >= 0)
        rc = rd_diff_answer(part, paths, query, &r->listener, &parts.diff, r->err);
    if (rc >= 0)
        rc = rd_report_answer(&parts, answer, r->err);
    for (int side = 0; side < 2; side++) {
        json_decref(parts.nans[side]);
        json_decref(parts.checks[side]);
    }
    json_decref(parts.diff);
    return rc;
}

static int open_source(struct report *r, const char *path, const struct rd_query *query)
{
    struct source *source = &r->sources[r->source_count++];
    struct rd_reading *reading = &source->reading;
    int rc = rd_reading_open(reading, path, query->filter, NULL, r->err);
    int phase = rc < 0 ? rc : rd_run_main_phase(reading->run, &reading->filter, r->err);
    source->main_phase = (uint32_t)phase;
    if (r->source_count > 1 && rd_names_differ(query->options))
        rd_filter_free(&reading->filter);
    return rd_min(phase, 0);
}

static void free_report(struct report *r)
{
    for (struct source *source = r->sources; source < r->sources + r->source_count; source++) {
        rd_reading_close(&source->reading);
        free(source->taps);
    }
    rd_names_free(&r->names);
    rd_table_free(&r->row_ids);
    json_decref(r->rows);
    json_decref(r->rows_for_b);
    json_decref(r->events);
    free(r->pair_rows);
    free(r->cells);
}

/* An earlier page may be replaced, but a mistyped path must not overwrite a script or a run's own file. */
static int check_page(const char *page, struct rd_error *err)
{
    char start[sizeof("<!DOCTYPE html>") - 1];
    struct stat status;
    int fd = stat(page, &status) == 0 && S_ISREG(status.st_mode) ? rd_open_at(AT_FDCWD, page, O_RDONLY, 0) : -1;
    ssize_t got = fd < 0 ? 0 : pread(fd, start, sizeof(start), 0);
    rd_fd_close(fd);
    if (got > 0 && strncasecmp(start, rd_report_page, (size_t)got) != 0)
        return rd_fail(err, -EEXIST, "%s exists, and is no HTML page: it was left as it is", page);
    return 0;
}

/* The grid of the part that was asked about last. */
struct reporting {
    struct rd_query query;
    struct report report;
    char part[NAME_MAX + 1];
};

static int report_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    struct reporting *reporting = arg;
    const struct rd_query *query = &reporting->query;
    struct report *r = &reporting->report;
    free_report(r);
    *r = (struct report){
        .listener = {.on_pair = on_pair},
        .rows = json_array(),
        .rows_for_b = json_object(),
        .events = json_array(),
        .last_step = -1,
        .err = err,
    };
    snprintf(reporting->part, sizeof(reporting->part), "%s", part);
    int rc = rd_names_parse(&r->names, query->options->names, err);
    for (int side = 0; side < 2 && paths[side] && rc == 0; side++)
        rc = open_source(r, paths[side], query);
    if (rc == 0)
        rc = fill_grid(r, query->progress);
    return rc < 0 ? rc : ask_all(r, part, paths, query, answer);
}

/* The page has the grid of the part that decided. */
static int write_job_page(const struct rd_job_question *question, const char *page, json_t *answer,
                          struct rd_error *err)
{
    struct reporting *reporting = question->arg;
    const char *part = rd_json_text(answer, "part");
    json_t *again = NULL;
    int rc = part && strcmp(part, reporting->part) != 0 ? rd_job_ask_part(question, part, &again, err) : 0;
    json_decref(again);
    if (rc < 0)
        return rc;
    reporting->report.err = err;
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    rc = write_page(&reporting->report, page, answer);
    rd_write_signals_restore(&signals);
    return rc;
}

int rd_report(const char *a, const char *b, const char *page, const struct rd_filter *filter,
              const struct rd_diff_options *given, const struct rd_progress *progress, char **json,
              struct rd_error *err)
{
    if (!page || !json)
        return rd_fail_null(err, page ? "json" : "page");
    *json = NULL;
    struct rd_diff_options options;
    int rc = rd_diff_read_options(&options, given, err);
    if (rc < 0)
        return rc;
    if (!b && (options.flags || options.noise || options.names || options.tolerance || options.precision))
        return rd_fail(err, -EINVAL, "the options of a diff need a second run");
    struct reporting reporting = {.query = {.filter = filter, .options = &options, .progress = progress}};
    struct rd_job_question question = {.runs = {a, b, options.noise}, .ask = report_part, .arg = &reporting};
    json_t *answer = NULL;
    rc = check_page(page, err);
    if (rc == 0)
        rc = rd_job_answer(&question, &answer, err);
    int written = rc < 0 ? 0 : write_job_page(&question, page, answer, err);
    free_report(&reporting.report);
    return rd_answer_finish(written < 0 ? written : rc, answer, json, err);
}
