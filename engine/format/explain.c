/* Saying why a filter matches no record: it was dropped or skipped, its name is mistyped, or it is at other steps. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "format/run.h"

static int explain_loss(json_t *event, void *arg)
{
    const char *type = "", *message = "", *name = NULL;
    json_unpack(event, "{ss s?s s?s}", "event", &type, "message", &message, "name", &name);
    bool dropped = !strcmp(type, "drop");
    if (!dropped && strcmp(type, "skip") != 0)
        return 0;
    rd_error_set(arg, -ENODATA, false, "%s was %s: %s", name ? rd_quote(name).text : "a record",
                 dropped ? "dropped" : "skipped", message);
    return 1;
}

struct name_search {
    int64_t first_step, last_step; /* These and `kinds` cover the records with exactly the name. */
    uint64_t kinds;
    char *nearest;
    size_t distance;
};

static int search_names(struct rd_run *run, const char *name, struct name_search *s, struct rd_error *err)
{
    struct rd_cursor *cursor;
    const struct rd_record *r;
    json_t *seen = json_object();
    int rc = rd_cursor_open(&cursor, run, NULL, err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &r, err)) > 0) {
        if (!strcmp(r->name, name)) {
            s->first_step = rd_min(s->first_step, r->step);
            s->last_step = rd_max(s->last_step, r->step);
            s->kinds |= (uint64_t)1 << r->kind;
        } else if (!json_object_get(seen, r->name) && json_object_set(seen, r->name, json_null()) == 0) {
            size_t distance = strstr(r->name, name) ? 1 : 2 * rd_edit_distance(name, r->name);
            if (distance < s->distance) {
                free(s->nearest);
                s->nearest = strdup(r->name);
                s->distance = distance;
            }
        }
    }
    rd_cursor_close(cursor);
    json_decref(seen);
    return rc;
}

static int explain_name(const char *name, const struct name_search *s, struct rd_error *err)
{
    if (!s->kinds && s->nearest)
        return rd_fail(err, -ENOENT, "no record is named %s; the nearest name is %s", name, rd_quote(s->nearest).text);
    if (!s->kinds)
        return rd_fail(err, -ENOENT, "no record is named %s; the run has none at all", name);
    char kinds[128] = "";
    for (uint32_t kind = 0; kind < RD_KIND_END; kind++)
        if (s->kinds >> kind & 1)
            snprintf(strchr(kinds, 0), 16, "%s%s", *kinds ? ", " : "", rd_kind_name(kind));
    return rd_fail(err, -ENOENT,
                   "no record of %s matches; it has records from step %" PRId64 " to %" PRId64 ", of kind %s", name,
                   s->first_step, s->last_step, kinds);
}

int rd_run_explain(struct rd_run *run, const struct rd_filter *filter, struct rd_error *err)
{
    int rc = rd_run_event_objects(run, filter, explain_loss, err, err);
    if (rc)
        return rc < 0 ? rc : -ENODATA;
    if (!filter || !filter->name)
        return rd_fail(err, -ENOENT, "no record matches");
    struct name_search s = {.first_step = INT64_MAX, .last_step = -1, .distance = SIZE_MAX};
    rc = search_names(run, filter->name, &s, err);
    if (rc == 0)
        rc = explain_name(rd_quote(filter->name).text, &s, err);
    free(s.nearest);
    return rc;
}
