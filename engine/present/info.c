/* What a run holds and what it lacks, from one walk over its index. This reads no payload. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "present/answers.h"

struct totals {
    uint64_t records, nbytes, with_data, nonfinite;
};

struct steps {
    struct rd_table seen;
    int64_t *items; /* Each once, in the order of first sight. */
    size_t count, capacity;
    int64_t previous;
};

struct survey {
    struct rd_reading reading;
    struct rd_coverage coverage;
    struct totals all, by_kind[RD_KIND_END + 1], by_phase[RD_PHASE_END];
    uint64_t without_stats, first_time_ns, last_time_ns;
    bool damaged;
    struct steps steps[RD_PHASE_END];
};

static void add_to_totals(struct totals *totals, const struct rd_record *r)
{
    totals->records++;
    totals->nbytes += r->nbytes;
    totals->with_data += r->payload == RD_PAYLOAD_PRESENT;
    totals->nonfinite += r->stats && r->stats->numeric && (r->stats->nan || r->stats->pos_inf || r->stats->neg_inf);
}

static int add_step(struct steps *s, int64_t step)
{
    if (s->count && step == s->previous)
        return 0;
    s->previous = step;
    int number = rd_table_add_key(&s->seen, &step, sizeof(step));
    if (number < 0 || !rd_grow(&s->items, &s->capacity, s->count + 1, sizeof(*s->items)))
        return -ENOMEM;
    if ((size_t)number == s->count)
        s->items[s->count++] = step;
    return 0;
}

static int add_record(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct survey *s = arg;
    const struct rd_record *r = &cursor->record;
    if (rd_coverage_add(&s->coverage, tap, r->rank, r->step) < 0)
        return -ENOMEM;
    add_to_totals(&s->all, r);
    add_to_totals(&s->by_kind[rd_min(r->kind, (uint32_t)RD_KIND_END)], r);
    add_to_totals(&s->by_phase[r->phase], r);
    s->without_stats += !r->stats || !r->stats->numeric;
    s->damaged |= r->payload == RD_PAYLOAD_DAMAGED;
    s->first_time_ns = rd_min(s->first_time_ns, r->time_ns);
    s->last_time_ns = rd_max(s->last_time_ns, r->time_ns);
    return add_step(&s->steps[r->phase], r->step);
}

static int step_order(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* The run's steps are those of its first phase that has any. This sorts them, and narrows the coverage to them. */
static const struct steps *settle_steps(struct survey *s)
{
    for (struct steps *steps = s->steps; steps < s->steps + RD_PHASE_END; steps++) {
        if (!steps->count)
            continue;
        qsort(steps->items, steps->count, sizeof(*steps->items), step_order);
        s->coverage.first_step = steps->items[0];
        s->coverage.last_step = steps->items[steps->count - 1];
        return steps;
    }
    return s->steps;
}

/* The steps as ascending pairs of a first and a last. */
static json_t *step_ranges(const struct steps *s)
{
    json_t *ranges = json_array();
    size_t first = 0;
    for (size_t i = 0; i < s->count; i++) {
        if (i + 1 < s->count && s->items[i + 1] - 1 == s->items[i])
            continue;
        json_array_append_new(ranges, json_pack("[II]", (json_int_t)s->items[first], (json_int_t)s->items[i]));
        first = i + 1;
    }
    return ranges;
}

/* The taps' names or models, each once, in the order of first sight. */
static json_t *distinct_texts(const struct rd_catalog *catalog, bool models)
{
    struct rd_table seen = {};
    int rc = 0;
    for (size_t i = 0; i < catalog->count && rc >= 0; i++) {
        const char *text = models ? catalog->taps[i].model : catalog->taps[i].name;
        if (*text)
            rc = rd_table_add(&seen, text);
    }
    json_t *texts = rc < 0 ? NULL : rd_list_texts(&seen);
    rd_table_free(&seen);
    return texts;
}

static json_t *totals_object(const struct totals *t)
{
    return json_pack("{sI sI sI sI}", "records", (json_int_t)t->records, "nbytes", (json_int_t)t->nbytes, "with_data",
                     (json_int_t)t->with_data, "nonfinite", (json_int_t)t->nonfinite);
}

static json_t *kinds_object(const struct survey *s)
{
    json_t *kinds = json_object();
    for (uint32_t kind = 0; kind <= RD_KIND_END; kind++)
        if (s->by_kind[kind].records)
            json_object_set_new(kinds, rd_kind_text(kind), totals_object(&s->by_kind[kind]));
    return kinds;
}

static json_t *phases_object(const struct survey *s)
{
    json_t *phases = json_object();
    for (uint32_t phase = 0; phase < RD_PHASE_END; phase++)
        if (s->by_phase[phase].records)
            json_object_set_new(phases, rd_phase_name(phase), totals_object(&s->by_phase[phase]));
    return phases;
}

static int count_event(json_t *event, void *counts)
{
    const char *type = rd_json_text(event, "event");
    json_object_set_new(counts, type, json_integer(rd_json_int(counts, type) + 1));
    return 0;
}

static json_t *summarize(struct survey *s, struct rd_run *run, const struct rd_filter *filter, json_t *covered)
{
    json_t *sentences = json_array();
    if (s->all.records)
        rd_say(sentences, "%s holds %" PRIu64 " record%s: %s.", run->path, s->all.records,
               s->all.records == 1 ? "" : "s", rd_coverage_text(covered).text);
    else
        rd_say(sentences, "%s holds no record%s.", run->path, run->status.records ? " that matches" : "");
    const struct totals *evaluation = &s->by_phase[RD_PHASE_EVALUATION], *probes = &s->by_phase[RD_PHASE_PROBE];
    if (evaluation->records)
        rd_say(sentences, "Records of evaluation: %" PRIu64 ".", evaluation->records);
    if (probes->records)
        rd_say(sentences, "Records of probes: %" PRIu64 ".", probes->records);
    if (s->all.nonfinite > probes->nonfinite)
        rd_say(sentences, "Records with a NaN or an infinity: %" PRIu64 " (see `ringdump nan`).",
               s->all.nonfinite - probes->nonfinite);
    if (s->without_stats)
        rd_say(sentences, "Records without statistics, whose values were not looked at: %" PRIu64 ".",
               s->without_stats);
    if (s->damaged)
        rd_say(sentences, "Some payload is damaged or gone (see `ringdump verify`).");
    rd_say_unmatched_patterns(sentences, filter, &s->reading.catalog, NULL);
    rd_say_attempts(sentences, &s->reading, NULL);
    rd_say_gaps(sentences, run);
    return sentences;
}

static int describe(struct survey *s, struct rd_run *run, const struct rd_filter *filter, json_t **answer,
                    struct rd_error *err)
{
    json_t *events = json_object();
    struct rd_filter as_ls_lists_them = *filter;
    as_ls_lists_them.flags |= RD_FILTER_ALL_ATTEMPTS;
    int rc = rd_run_event_objects(run, &as_ls_lists_them, count_event, events, err);
    if (rc < 0) {
        json_decref(events);
        return rc;
    }
    int verdict = run->status.complete ? RD_CLEAN : RD_INCOMPLETE;
    const char *word = run->status.complete ? "complete" : "incomplete";
    if (s->damaged || run->status.damaged_files) {
        verdict = RD_FOUND;
        word = "damaged";
    }
    const struct steps *steps = settle_steps(s);
    json_t *covered = rd_coverage_object(&s->coverage, &s->reading.catalog);
    json_t *summary = covered ? summarize(s, run, filter, covered) : NULL;
    json_t *first_time = s->all.records ? json_integer((json_int_t)s->first_time_ns) : json_null();
    json_t *last_time = s->all.records ? json_integer((json_int_t)s->last_time_ns) : json_null();
    *answer =
        json_pack("{ss so so so so so so so so so so so so}", "verdict", word, "summary", summary, "covered", covered,
                  "totals", totals_object(&s->all), "kinds", kinds_object(s), "phases", phases_object(s), "models",
                  distinct_texts(&s->reading.catalog, true), "names", distinct_texts(&s->reading.catalog, false),
                  "steps", step_ranges(steps), "first_time_ns", first_time, "last_time_ns", last_time, "events", events,
                  "status", rd_status_json(&run->status));
    return *answer ? verdict : rd_fail_memory(err);
}

static int describe_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    const struct rd_query *query = arg;
    struct survey s = {.first_time_ns = UINT64_MAX};
    int rc = rd_reading_open(&s.reading, paths[0], query->filter, query->progress, err);
    if (rc == 0)
        rc = rd_reading_walk(&s.reading, &s.reading.filter, add_record, &s);
    if (rc == 0)
        rc = describe(&s, s.reading.run, &s.reading.filter, answer, err);
    rd_reading_close(&s.reading);
    rd_coverage_free(&s.coverage);
    for (uint32_t phase = 0; phase < RD_PHASE_END; phase++) {
        rd_table_free(&s.steps[phase].seen);
        free(s.steps[phase].items);
    }
    return rc;
}

int rd_info(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
            struct rd_error *err)
{
    struct rd_query query = {.filter = filter, .progress = progress};
    struct rd_job_question question = {
        .runs = {path}, .ask = describe_part, .is_blank = rd_answer_is_blank, .arg = &query};
    return rd_answer_job(&question, json, err);
}
