/* `ls` and `stats`. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

#define FOLLOW_PERIOD_US 200000
#define COUNT(value) textf("%" PRIu64, (uint64_t)(value)).text

struct listing {
    struct arguments *args;
    struct table table;
    void (*add_row)(struct table *table, const struct rd_record *record);
    uint64_t count;
    bool damaged;
};

static const char *kind_text(const struct rd_record *r)
{
    return rd_kind_name(r->kind) ? rd_kind_name(r->kind) : "unknown";
}

static const char *const ls_headings[] = {">rank", ">attempt", ">step", ">seq",  "name", "kind", ">index",
                                          ">call", "dtype",    "shape", ">size", "data", NULL};

static void add_ls_row(struct table *table, const struct rd_record *r)
{
    static const char *const payloads[] = {"yes", "statistics only", "evicted", "lost in a crash", "DAMAGED"};
    table_add(table, (const char *[]){COUNT(r->rank), COUNT(r->attempt), COUNT(r->step), COUNT(r->seq), r->name,
                                      kind_text(r), COUNT(r->index), COUNT(r->call), rd_dtype_name(r->dtype),
                                      shape_text(r).text, size_text(r->nbytes).text, payloads[r->payload]});
}

#define STATS_HEADINGS ">min", ">max", ">mean", ">l2", ">nan", ">pos_inf", ">neg_inf", ">zeros", "hash", NULL
static const char *const stats_headings[] = {">rank", ">step", "name", "kind", ">index", ">call", STATS_HEADINGS};
static const char *const csv_headings[] = {">rank", ">attempt", ">step",    ">seq",        "model",
                                           "name",  "kind",     ">index",   ">call",       "dtype",
                                           "shape", ">nbytes",  "has_data", STATS_HEADINGS};

static void add_stats_row(struct table *table, const struct rd_record *r)
{
    const struct rd_stats *s = r->stats;
    int digits = table->csv ? 17 : 5;
    struct text t[9];
    for (int i = 0; i < 9; i++)
        t[i] = textf("%s", table->csv ? "" : "-");
    if (s && s->numeric && s->finite) {
        t[0] = number_text(r->dtype, s->min, digits);
        t[1] = number_text(r->dtype, s->max, digits);
        t[2] = textf("%.*g", digits, s->mean);
    }
    if (s && s->numeric) {
        t[3] = textf("%.*g", digits, s->l2);
        const uint64_t counts[] = {s->nan, s->pos_inf, s->neg_inf, s->zeros};
        for (int i = 0; i < 4; i++)
            t[4 + i] = textf("%" PRIu64, counts[i]);
    }
    if (s)
        t[8] = textf("%016" PRIx64, s->hash);
#define STATS_CELLS t[0].text, t[1].text, t[2].text, t[3].text, t[4].text, t[5].text, t[6].text, t[7].text, t[8].text
    if (table->csv)
        table_add(table, (const char *[]){COUNT(r->rank), COUNT(r->attempt), COUNT(r->step), COUNT(r->seq), r->model,
                                          r->name, kind_text(r), COUNT(r->index), COUNT(r->call),
                                          rd_dtype_name(r->dtype), shape_text(r).text, COUNT(r->nbytes),
                                          r->payload == RD_PAYLOAD_PRESENT ? "true" : "false", STATS_CELLS});
    else
        table_add(table, (const char *[]){COUNT(r->rank), COUNT(r->step), r->name, kind_text(r), COUNT(r->index),
                                          COUNT(r->call), STATS_CELLS});
}

static const char *const event_headings[] = {">rank", ">attempt", "steps", "event", ">count", "name", "message", NULL};

static int add_event(const char *json, void *arg)
{
    struct listing *l = arg;
    l->count++;
    if (l->args->json)
        return puts(json) < 0;
    json_t *e = json_loads(json, 0, NULL);
    uint64_t first = get_count(e, "first_step"), last = get_count(e, "last_step");
    const char *name = get_text(e, "name") ? get_text(e, "name") : get_text(e, "file");
    if (e)
        table_add(&l->table, (const char *[]){
                                 COUNT(get_count(e, "rank")), COUNT(get_count(e, "attempt")),
                                 first == last ? COUNT(first) : textf("%" PRIu64 "-%" PRIu64, first, last).text,
                                 get_text(e, "event"), json_object_get(e, "count") ? COUNT(get_count(e, "count")) : "1",
                                 name ? name : "-", get_text(e, get_text(e, "message") ? "message" : "file")});
    json_decref(e);
    return 0;
}

static int add_records(struct listing *l, struct rd_run *run, struct rd_error *err)
{
    struct rd_cursor *cursor;
    const struct rd_record *record;
    char *json;
    int rc = rd_cursor_open(&cursor, run, &l->args->filter, err);
    while (rc >= 0 && !ferror(stdout) && (rc = rd_cursor_next(cursor, &record, err)) > 0) {
        l->count++;
        l->damaged |= record->payload == RD_PAYLOAD_DAMAGED;
        if (!l->args->json) {
            l->add_row(&l->table, record);
        } else if ((rc = rd_cursor_json(cursor, &json, err)) == 0) {
            puts(json);
            free(json);
        }
    }
    rd_cursor_close(cursor);
    return rc;
}

static int list(struct listing *l)
{
    struct arguments *args = l->args;
    struct rd_run *run;
    struct rd_error err;
    int rc = rd_run_open(&run, args->operands[0], &err);
    while (rc >= 0) {
        rc = args->events ? rd_run_events(run, &args->filter, add_event, l, &err) : add_records(l, run, &err);
        table_flush(&l->table);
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
    rd_run_close(run);
    if (!l->count)
        fprintf(stderr, "ringdump: no %s matches\n", args->events ? "event" : "record");
    print_gaps(stderr, &status);
    return l->damaged || status.damaged_files ? EXIT_FOUND : l->count || status.complete ? EXIT_CLEAN : EXIT_INCOMPLETE;
}

int cli_ls(struct arguments *args)
{
    return list(&(struct listing){args, {args->events ? event_headings : ls_headings}, add_ls_row});
}

int cli_stats(struct arguments *args)
{
    return list(&(struct listing){args, {args->csv ? csv_headings : stats_headings, args->csv}, add_stats_row});
}
