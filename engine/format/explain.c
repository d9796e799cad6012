/* Saying why a filter matches no record: it was dropped or skipped, its name is mistyped, or it is at other steps. */
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "base/text.h"
#include "format/json.h"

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

/* For lack of memory, a name may count as new more than once. */
static bool is_new(struct rd_table *seen, const char *name)
{
    size_t count = seen->count;
    int number = rd_table_add(seen, name);
    return number < 0 || (size_t)number == count;
}

struct name_search {
    int64_t first_step, last_step; /* These and the bits cover the records with exactly the name. */
    uint64_t kinds, phases;
    char *nearest;
    size_t distance;
};

static int search_names(struct rd_run *run, const char *name, struct name_search *s, struct rd_error *err)
{
    struct rd_cursor *cursor;
    const struct rd_record *r;
    struct rd_table seen = {};
    int rc = rd_cursor_open(&cursor, run, NULL, err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &r, err)) > 0) {
        if (!strcmp(r->name, name)) {
            s->first_step = rd_min(s->first_step, r->step);
            s->last_step = rd_max(s->last_step, r->step);
            s->kinds |= (uint64_t)1 << r->kind;
            s->phases |= (uint64_t)1 << r->phase;
        } else if (is_new(&seen, r->name)) {
            size_t distance = strstr(r->name, name) ? 1 : 2 * rd_edit_distance(name, r->name);
            if (distance < s->distance) {
                free(s->nearest);
                s->nearest = strdup(r->name);
                s->distance = distance;
            }
        }
    }
    rd_cursor_close(cursor);
    rd_table_free(&seen);
    return rc;
}

static int explain_name(const char *name, const struct name_search *s, struct rd_error *err)
{
    if (!s->kinds && s->nearest)
        return rd_fail(err, -ENOENT, "no record is named %s; the nearest name is %s", name, rd_quote(s->nearest).text);
    if (!s->kinds)
        return rd_fail(err, -ENOENT, "no record is named %s; the run has none at all", name);
    char kinds[RD_KIND_END * 20] = "";
    for (uint32_t kind = 0; kind < RD_KIND_END; kind++)
        if (s->kinds >> kind & 1)
            snprintf(strchr(kinds, 0), 20, "%s%s", *kinds ? ", " : "", rd_kind_name(kind));
    char phases[RD_PHASE_END * 24] = "";
    for (uint32_t phase = 0; phase < RD_PHASE_END && s->phases != 1U << RD_PHASE_TRAINING; phase++)
        if (s->phases >> phase & 1)
            snprintf(strchr(phases, 0), 24, "%s%s", *phases ? ", " : ", in phase ", rd_phase_name(phase));
    return rd_fail(err, -ENOENT,
                   "no record of %s matches; it has records from step %" PRId64 " to %" PRId64 ", of kind %s%s", name,
                   s->first_step, s->last_step, kinds, phases);
}

#define LONGEST_PATTERN 256 /* A longer one gets no suggestion. */

struct pattern_search {
    const char *pattern;
    bool matched;
    char better[LONGEST_PATTERN];
    size_t typos;
};

static void offer_pattern(struct pattern_search *s, const char *candidate, size_t typos, const char *name)
{
    if (typos < s->typos && fnmatch(candidate, name, 0) == 0) {
        snprintf(s->better, sizeof(s->better), "%s", candidate);
        s->typos = typos;
    }
}

/* Try each of the name's words in place of one word of the pattern. */
static void respell_word(struct pattern_search *s, const char *word, int length, const char *name)
{
    char typed[LONGEST_PATTERN], meant[LONGEST_PATTERN], candidate[LONGEST_PATTERN];
    snprintf(typed, sizeof(typed), "%.*s", length, word);
    for (const char *part = name; *part; part += strspn(part, "./")) {
        int part_length = (int)strcspn(part, "./");
        snprintf(meant, sizeof(meant), "%.*s", part_length, part);
        part += part_length;
        int needed = snprintf(candidate, sizeof(candidate), "%.*s%s%s", (int)(word - s->pattern), s->pattern, meant,
                              word + length);
        if (needed < LONGEST_PATTERN)
            offer_pattern(s, candidate, rd_count_typos(typed, meant), name);
    }
}

static void try_name(struct pattern_search *s, const char *name)
{
    s->matched = rd_glob_matches(s->pattern, name);
    for (const char *word = s->pattern; *word; word += strspn(word, "./*?")) {
        int length = (int)strcspn(word, "./*?");
        respell_word(s, word, length, name);
        word += length;
    }
    char wider[LONGEST_PATTERN];
    if (snprintf(wider, sizeof(wider), "*%s*", s->pattern) < LONGEST_PATTERN)
        offer_pattern(s, wider, RD_MOST_TYPOS, name);
}

static int explain_pattern(struct rd_run *run, const char *pattern, struct rd_error *err)
{
    struct pattern_search s = {.pattern = pattern, .typos = SIZE_MAX};
    struct rd_cursor *cursor;
    const struct rd_record *r;
    struct rd_table seen = {};
    int rc = rd_cursor_open(&cursor, run, NULL, err);
    while (rc >= 0 && !s.matched && (rc = rd_cursor_next(cursor, &r, err)) > 0)
        if (is_new(&seen, r->name))
            try_name(&s, r->name);
    rd_cursor_close(cursor);
    rd_table_free(&seen);
    if (rc < 0)
        return rc;
    if (s.matched || !*s.better)
        return rd_fail(err, -ENOENT, "no record matches");
    return rd_fail(err, -ENOENT, "no record matches %s (did you mean %s?)", rd_quote(pattern).text,
                   rd_quote(s.better).text);
}

int rd_run_explain(struct rd_run *run, const struct rd_filter *filter, struct rd_error *err)
{
    int rc = rd_run_event_objects(run, filter, explain_loss, err, err);
    if (rc)
        return rc < 0 ? rc : -ENODATA;
    if (filter && !filter->name && filter->glob)
        return explain_pattern(run, filter->glob, err);
    if (!filter || !filter->name)
        return rd_fail(err, -ENOENT, "no record matches");
    struct name_search s = {.first_step = INT64_MAX, .last_step = -1, .distance = SIZE_MAX};
    rc = search_names(run, filter->name, &s, err);
    if (rc == 0)
        rc = explain_name(rd_quote(filter->name).text, &s, err);
    free(s.nearest);
    return rc;
}
