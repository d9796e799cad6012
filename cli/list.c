/* `ls` and `stats`. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fits.h"

#define FOLLOW_PERIOD_US 200000
#define COUNT(value) textf("%" PRIu64, (uint64_t)(value)).text

struct listing {
    struct arguments *args;
    struct table table;
    void (*add_row)(struct table *table, const struct rd_record *record, const struct fits *fits);
    struct sorter sorter;
    uint64_t count;
    bool damaged;
};

static const char *const ls_headings[] = {">rank",  ">attempt", ">step", "?phase", ">seq",  "?model", "name", "kind",
                                          ">index", ">call",    "dtype", "shape",  ">size", "data",   NULL};

static void add_ls_row(struct table *table, const struct rd_record *r, const struct fits *fits)
{
    static const char *const payloads[] = {"yes", "statistics only", "evicted", "lost in a crash", "DAMAGED"};
    table_add(table, (const char *[]){COUNT(r->rank), COUNT(r->attempt), COUNT(r->step), rd_phase_name(r->phase),
                                      COUNT(r->seq), r->model, r->name, kind_and_path_text(r).text, COUNT(r->index),
                                      COUNT(r->call), rd_dtype_name(r->dtype), shape_text(r).text,
                                      size_text(r->nbytes).text, payloads[r->payload]});
}

#define STATS_HEADINGS ">min", ">max", ">mean", ">l2", ">nan", ">pos_inf", ">neg_inf", ">zeros", "hash"
#define TEXT_HEADINGS ">rank", ">step", "?phase", "?model", "name", "kind", ">index", ">call", STATS_HEADINGS
#define CSV_HEADINGS                                                                                               \
    ">rank", ">attempt", ">step", ">seq", "model", "name", "kind", ">index", ">call", "dtype", "shape", ">nbytes", \
        "has_data", STATS_HEADINGS, "path", "phase"
static const char *const stats_headings[] = {TEXT_HEADINGS, NULL};
static const char *const csv_headings[] = {CSV_HEADINGS, NULL};
static const char *const stats_headings_with_fits[] = {TEXT_HEADINGS, FIT_HEADINGS, NULL};
static const char *const csv_headings_with_fits[] = {CSV_HEADINGS, FIT_CSV_HEADINGS, NULL};

struct stats_cells {
    struct text min, max, mean, l2, nan, pos_inf, neg_inf, zeros, hash;
};
#define STATS_CELLS(c)                                                                                        \
    (c).min.text, (c).max.text, (c).mean.text, (c).l2.text, (c).nan.text, (c).pos_inf.text, (c).neg_inf.text, \
        (c).zeros.text, (c).hash.text

static struct stats_cells stats_cells_of(const struct rd_record *record, bool csv)
{
    const struct rd_stats *stats = record->stats;
    const struct text none = textf("%s", csv ? "" : "-");
    int digits = csv ? 17 : 5;
    struct stats_cells cells = {.min = none,
                                .max = none,
                                .mean = none,
                                .l2 = none,
                                .nan = none,
                                .pos_inf = none,
                                .neg_inf = none,
                                .zeros = none,
                                .hash = none};
    if (!stats)
        return cells;
    cells.hash = textf("%016" PRIx64, stats->hash);
    if (!stats->numeric)
        return cells;
    cells.l2 = textf("%.*g", digits, stats->l2);
    cells.nan = textf("%" PRIu64, stats->nan);
    cells.pos_inf = textf("%" PRIu64, stats->pos_inf);
    cells.neg_inf = textf("%" PRIu64, stats->neg_inf);
    cells.zeros = textf("%" PRIu64, stats->zeros);
    if (!stats->finite)
        return cells;
    cells.min = number_text(record->dtype, stats->min, digits);
    cells.max = number_text(record->dtype, stats->max, digits);
    cells.mean = textf("%.*g", digits, stats->mean);
    return cells;
}

static void add_stats_row(struct table *table, const struct rd_record *r, const struct fits *fits)
{
    struct stats_cells cells = stats_cells_of(r, table->csv);
    if (fits && !table->csv)
        table_extend(table, stats_headings_with_fits);
    if (table->csv)
        table_add_with_fits(table,
                            (const char *[]){COUNT(r->rank), COUNT(r->attempt), COUNT(r->step), COUNT(r->seq), r->model,
                                             r->name, kind_text(r), COUNT(r->index), COUNT(r->call),
                                             rd_dtype_name(r->dtype), shape_text(r).text, COUNT(r->nbytes),
                                             r->payload == RD_PAYLOAD_PRESENT ? "true" : "false", STATS_CELLS(cells),
                                             path_text(r).text, rd_phase_name(r->phase), NULL},
                            fits);
    else
        table_add_with_fits(table,
                            (const char *[]){COUNT(r->rank), COUNT(r->step), rd_phase_name(r->phase), r->model, r->name,
                                             kind_and_path_text(r).text, COUNT(r->index), COUNT(r->call),
                                             STATS_CELLS(cells), NULL},
                            fits);
}

static const char *const event_headings[] = {">rank", ">attempt", "steps", "event", ">count", "name", "message", NULL};

static void add_event_row(struct table *table, json_t *event)
{
    uint64_t first = get_count(event, "first_step");
    uint64_t last = get_count(event, "last_step");
    struct text steps = first == last ? textf("%" PRIu64, first) : textf("%" PRIu64 "-%" PRIu64, first, last);
    uint64_t count = json_object_get(event, "count") ? get_count(event, "count") : 1;
    const char *file = get_text(event, "file");
    const char *name = get_text(event, "name");
    if (!name)
        name = file ? file : "-";
    const char *message = get_text(event, "message");
    if (!message)
        message = file;
    table_add(table, (const char *[]){COUNT(get_count(event, "rank")), COUNT(get_count(event, "attempt")), steps.text,
                                      get_text(event, "event"), COUNT(count), name, message});
}

static int add_event(const char *json, void *arg)
{
    struct listing *listing = arg;
    listing->count++;
    if (listing->args->json)
        return puts(json) < 0;
    json_t *event = json_loads(json, 0, NULL);
    if (event)
        add_event_row(&listing->table, event);
    json_decref(event);
    return 0;
}

static void print_record(struct listing *listing, const struct rd_record *record, const struct fits *fits,
                         const char *json)
{
    if (listing->args->json)
        puts(json);
    else
        listing->add_row(&listing->table, record, fits);
}

static int add_record(struct listing *listing, struct rd_cursor *cursor, const struct rd_record *record,
                      struct rd_error *err)
{
    char *json = NULL;
    struct fits fits;
    int rc = listing->args->json ? rd_cursor_json(cursor, &json, err) : 0;
    if (rc < 0)
        return rc;
    if (listing->args->sort)
        rc = sorter_add(&listing->sorter, listing->args->sort, record, json, err);
    else
        print_record(listing, record, fits_of(record->histogram, &fits), json);
    free(json);
    return rc;
}

static void print_sorted(struct listing *listing)
{
    struct sorter *sorter = &listing->sorter;
    sorter_sort(sorter);
    for (size_t i = 0; i < sorter->count && !ferror(stdout); i++)
        print_record(listing, &sorter->rows[i].record, sorter->rows[i].fits, sorter->rows[i].json);
}

static void say_nothing_matches(const struct arguments *args, struct rd_run *run)
{
    struct rd_error err;
    if (args->events)
        print_error("no event matches");
    else if (args->filter.glob && rd_run_explain(run, &args->filter, &err) == -ENOENT)
        print_error(err.message);
    else
        print_error("no record matches");
}

/* One of several patterns may match nothing, though the others fill the listing. */
static void say_unmatched_patterns(const struct rd_filter *filter, struct rd_run *run)
{
    for (uint32_t i = 0; filter->more_glob_count && i <= filter->more_glob_count; i++) {
        struct rd_filter one = *filter;
        one.flags &= ~RD_FILTER_NEW;
        one.glob = i ? filter->more_globs[i - 1] : filter->glob;
        one.more_glob_count = 0;
        struct rd_cursor *cursor;
        const struct rd_record *record;
        if (rd_cursor_open(&cursor, run, &one, NULL) == 0 && rd_cursor_next(cursor, &record, NULL) == 0)
            print_error(textf("the pattern \"%.300s\" matched no record", one.glob).text);
        rd_cursor_close(cursor);
    }
}

static int add_records(struct listing *listing, struct rd_run *run, struct rd_error *err)
{
    struct rd_cursor *cursor;
    int rc = rd_cursor_open(&cursor, run, &listing->args->filter, err);
    while (rc >= 0 && !ferror(stdout)) {
        const struct rd_record *record;
        rc = rd_cursor_next(cursor, &record, err);
        if (rc <= 0)
            break;
        listing->count++;
        if (record->payload == RD_PAYLOAD_DAMAGED)
            listing->damaged = true;
        rc = add_record(listing, cursor, record, err);
    }
    rd_cursor_close(cursor);
    if (rc >= 0)
        print_sorted(listing);
    sorter_free(&listing->sorter);
    return rc;
}

/* CSV has its headings only once, so they must suit every record. Those of a live run are not known yet. */
static bool may_have_histograms(const struct arguments *args, struct rd_run *run)
{
    if (args->follow && rd_run_status(run)->live_ranks)
        return true;
    struct rd_cursor *cursor;
    const struct rd_record *record;
    bool found = false;
    int rc = rd_cursor_open(&cursor, run, &args->filter, NULL);
    while (rc == 0 && !found && rd_cursor_next(cursor, &record, NULL) > 0)
        found = record->histogram != NULL;
    rd_cursor_close(cursor);
    return found;
}

static int list(struct listing *listing)
{
    struct arguments *args = listing->args;
    struct rd_run *run;
    struct rd_error err;
    int rc = rd_run_open(&run, args->operands[0], &err);
    if (rc == 0 && args->csv && may_have_histograms(args, run))
        table_extend(&listing->table, csv_headings_with_fits);
    while (rc >= 0) {
        if (args->events)
            rc = rd_run_events(run, &args->filter, add_event, listing, &err);
        else
            rc = add_records(listing, run, &err);
        table_flush(&listing->table);
        if (rc < 0 || !args->follow || !rd_run_status(run)->live_ranks || fflush(stdout) != 0)
            break;
        usleep(FOLLOW_PERIOD_US);
        args->filter.flags |= RD_FILTER_NEW;
        rc = rd_run_refresh(run, &err);
    }
    if (rc < 0) {
        rd_run_close(run);
        return print_error(err.message);
    }
    struct rd_status status = *rd_run_status(run);
    if (!listing->count)
        say_nothing_matches(args, run);
    else if (!args->events)
        say_unmatched_patterns(&args->filter, run);
    rd_run_close(run);
    print_gaps(stderr, &status);
    print_replaced_gaps(&args->filter, &status);
    if (listing->damaged || status.damaged_files)
        return EXIT_FOUND;
    if (listing->count == 0 && !status.complete)
        return EXIT_INCOMPLETE;
    return EXIT_CLEAN;
}

int cli_ls(struct arguments *args)
{
    struct listing listing = {
        .args = args,
        .table.headings = args->events ? event_headings : ls_headings,
        .add_row = add_ls_row,
    };
    return list(&listing);
}

int cli_stats(struct arguments *args)
{
    if (args->merge)
        return print_merged(args);
    struct listing listing = {
        .args = args,
        .table.headings = args->csv ? csv_headings : stats_headings,
        .table.csv = args->csv,
        .add_row = add_stats_row,
    };
    return list(&listing);
}
