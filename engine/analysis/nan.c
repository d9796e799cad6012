/* The first record that is not finite: on each rank, and then among the ranks. One pass over the index. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/advice.h"
#include "analysis/answers.h"
#include "analysis/blame.h"
#include "analysis/coverage.h"
#include "analysis/masks.h"
#include "analysis/origins.h"
#include "analysis/skipped_steps.h"
#include "format/excuses.h"
#include "stats/stats.h"

#define BEFORE 5
#define MAX_LISTED 100
#define STUCK_SKIPS 16   /* By then, the usual first scale has been halved down to 1. */
#define MOST_HALVINGS 30 /* That is the whole range of normal f16 numbers. */

struct good {
    uint32_t attempt;
    int64_t step;
    uint64_t seq;
};

/* How far a rank has come in one phase. */
struct place {
    int64_t step;
    uint32_t ordinal, opening_tap; /* The last is the first tap of the step. */
};

/* The first bad record of a rank. */
struct finding {
    json_t *record, *element;
    int64_t step;
    uint32_t rank, tap, phase;
    struct place places[RD_PHASE_END];
    uint64_t time_ns;
    struct good recent[BEFORE];
    uint64_t recent_count;
};

struct search {
    struct rd_run *run;
    struct rd_filter filter;
    struct rd_catalog catalog;
    bool strict; /* Nothing is set aside. */
    struct rd_coverage coverage;
    struct rd_skipped_steps skipped; /* Of this rank. */
    int64_t overflow_step;           /* A skipped step in which a gradient was bad. */
    struct finding current, earliest;
    json_t *ranks;
    json_t *mask_names; /* An object, whose keys are the first names that had a mask's -inf. */
    uint64_t records, bad, unchecked, scaled, masked, skipped_steps, bad_probes;

    struct rd_masks masks;
    bool saw_model_outputs;
    size_t final_skips; /* The most skips in a row with which a rank ends. */
    size_t halvings;    /* The most of any rank's loss scale. */

    /* Operators are searched apart, since their NaN counts only if it reaches a result. */
    struct rd_origins origins;
    struct rd_origin origin;
    struct rd_origin origin_of_first; /* Of this rank's first bad record, in case nothing reaches a result. */
    struct rd_origin unread;          /* The first that ended in a tensor which no operator read. */
    uint64_t bad_operator_records;
    bool saw_marks, saw_gradients;
};

/* Compute statistics for a record that was stored without them. Returns false if its payload cannot be read. */
static bool compute_stats(struct rd_cursor *c, struct rd_stats *stats)
{
    struct rd_tally tally;
    const unsigned char *bytes;
    rd_tally_begin(&tally, rd_real_dtype(c->record.dtype));
    for (size_t i = 0; i < c->payload.extent_count && c->record.payload == RD_PAYLOAD_PRESENT; i++) {
        const struct rd_extent *e = &c->payload.extents[i];
        if (e->nbytes % rd_dtype_bytes(tally.dtype) || rd_payload_view(&c->payload, e, &bytes) < 0)
            return false;
        rd_tally_add(&tally, rd_kernels(), bytes, e->nbytes);
    }
    rd_tally_end(&tally, stats);
    return c->record.payload == RD_PAYLOAD_PRESENT;
}

static json_t *element_at(const struct rd_record *r, uint64_t at_bytes, double value)
{
    return json_pack("{so so}", "position", rd_position_array(at_bytes / rd_dtype_bytes(r->dtype), r->shape, r->ndim),
                     "value", rd_value_object(value));
}

static json_t *find_element(struct rd_cursor *c, bool neg_inf_counts)
{
    uint32_t dtype = rd_real_dtype(c->record.dtype), size = rd_dtype_bytes(dtype);
    const unsigned char *bytes;
    for (size_t i = 0; i < c->payload.extent_count && c->record.payload == RD_PAYLOAD_PRESENT; i++) {
        const struct rd_extent *e = &c->payload.extents[i];
        if (rd_payload_view(&c->payload, e, &bytes) < 0)
            break;
        for (uint32_t at = 0; at + size <= e->nbytes; at += size) {
            double value = rd_dtype_widen(dtype, bytes + at).f;
            if (!isfinite(value) && (neg_inf_counts || value != -INFINITY))
                return element_at(&c->record, e->record_offset + at, value);
        }
    }
    return json_null();
}

static void clear(struct finding *f)
{
    json_decref(f->record);
    json_decref(f->element);
    f->record = f->element = NULL;
}

static void fill_finding(struct finding *f, struct rd_cursor *c, uint32_t tap, const struct rd_stats *stats,
                         bool neg_inf_counts)
{
    struct rd_record r = c->record;
    r.stats = r.stats ? r.stats : stats;
    f->record = rd_record_object(&r, c->payload.extent_count ? c->payload.extents[0].segment : 0, c->payload.sealed);
    json_object_set_new(json_object_get(f->record, "stats"), "nan", json_integer((json_int_t)stats->nan));
    json_object_set_new(json_object_get(f->record, "stats"), "pos_inf", json_integer((json_int_t)stats->pos_inf));
    json_object_set_new(json_object_get(f->record, "stats"), "neg_inf", json_integer((json_int_t)stats->neg_inf));
    f->element = find_element(c, neg_inf_counts);
    f->tap = tap;
    f->rank = r.rank;
    f->step = r.step;
    f->phase = r.phase;
    f->time_ns = r.time_ns;
}

static bool set_aside_as_mask(struct search *search, const struct rd_record *r, uint32_t tap, const struct rd_stats *s)
{
    /* Where operators were recorded, they show how the tensor was made. */
    struct rd_origin origin = rd_origins_of_copy(&search->origins, r, s->hash);
    bool is_seen_mask = r->kind != RD_KIND_TENSOR && rd_cause_is_mask(&origin.cause);
    struct rd_tap_entry entry = search->catalog.taps[tap];
    if (is_seen_mask) /* Then even the model's output may be masked, as a policy's logits are. */
        entry.flags &= ~RD_TAP_MODEL;
    if (!rd_came_from_masking(&entry, is_seen_mask ? "{\"masked\": true}" : r->attributes, s))
        return false;
    search->masked++;
    if (json_object_size(search->mask_names) < MAX_LISTED)
        json_object_set(search->mask_names, r->name, json_true());
    return true;
}

static bool set_aside_as_scaled(struct search *search, const struct rd_record *r, uint32_t tap)
{
    bool follows = r->step == search->overflow_step && rd_measures_gradients(&search->catalog.taps[tap]);
    if (!(rd_kind_gradient(r->kind) || r->kind == RD_KIND_GRAD_NORM || follows) ||
        !rd_skipped_steps_hold(&search->skipped, r))
        return false;
    if (r->step != search->overflow_step)
        search->skipped_steps++;
    search->overflow_step = r->step;
    search->scaled++;
    return true;
}

/* Then the element to show is the first NaN or +inf, and not the mask's first -inf. */
static bool has_mask_beside_fault(struct search *search, const struct rd_record *r, uint32_t tap,
                                  const struct rd_stats *s)
{
    struct rd_stats without_fault = *s;
    without_fault.nan = without_fault.pos_inf = 0;
    return (s->nan || s->pos_inf) && rd_came_from_masking(&search->catalog.taps[tap], r->attributes, &without_fault);
}

static void count_good(struct search *search, const struct rd_record *r)
{
    struct finding *f = &search->current;
    if (!f->record)
        f->recent[f->recent_count++ % BEFORE] = (struct good){.attempt = r->attempt, .step = r->step, .seq = r->seq};
}

static int examine_operator(struct search *search, const struct rd_record *r)
{
    enum rd_origin_rule rule = search->strict ? RD_ORIGIN_STRICT : RD_ORIGIN_USUAL;
    if (r->stats && rd_stats_nonfinite(r->stats)) {
        search->bad_operator_records++;
        if (!search->strict && rd_skipped_steps_hold(&search->skipped, r))
            rule = RD_ORIGIN_SCALED;
    }
    return rd_origins_add(&search->origins, r, rule);
}

/* Returns 0 or -ENOMEM. */
static int examine(struct search *search, struct rd_cursor *c, uint32_t tap)
{
    const struct rd_record *r = &c->record;
    if (r->phase == RD_PHASE_PROBE && !search->strict) {
        search->bad_probes += r->stats && rd_stats_nonfinite(r->stats);
        return 0;
    }
    if (rd_coverage_add(&search->coverage, tap, r->rank, r->step) < 0)
        return -ENOMEM;
    if (r->tap_flags & RD_TAP_OPERATOR)
        return examine_operator(search, r);
    search->saw_gradients |= rd_kind_gradient(r->kind);
    search->saw_model_outputs |= r->tap_flags & RD_TAP_MODEL && r->kind == RD_KIND_OUTPUT;
    if (rd_dtypes[rd_real_dtype(r->dtype)].family != RD_FAMILY_FLOAT || !r->nbytes) {
        count_good(search, r);
        return 0;
    }
    const struct rd_stats *s = r->stats;
    struct rd_stats computed;
    if (!s || !s->numeric) {
        if (!compute_stats(c, &computed)) {
            search->unchecked++;
            return 0;
        }
        s = &computed;
    }
    if (!rd_stats_nonfinite(s)) {
        count_good(search, r);
        return rd_masks_add(&search->masks, &search->catalog, c, tap, false);
    }
    if (!search->strict && set_aside_as_mask(search, r, tap, s))
        return rd_masks_add(&search->masks, &search->catalog, c, tap, true);
    if (!search->strict && set_aside_as_scaled(search, r, tap))
        return 0;
    search->bad++;
    if (search->current.record)
        return 0;
    fill_finding(&search->current, c, tap, s, search->strict || !has_mask_beside_fault(search, r, tap, s));
    search->origin_of_first = rd_origins_of_copy(&search->origins, r, s->hash);
    return 0;
}

/* Ranks that run the same program compare by their place in it, as clocks and speeds differ. Others go by the clock. */
static bool comes_before(const struct finding *a, const struct finding *b)
{
    if (a->phase != b->phase)
        return a->time_ns < b->time_ns;
    if (a->step != b->step)
        return a->step < b->step;
    const struct place *x = &a->places[a->phase], *y = &b->places[b->phase];
    return x->opening_tap == y->opening_tap ? x->ordinal < y->ordinal : a->time_ns < b->time_ns;
}

/* Each phase has its own place, so that a rank which alone evaluates is no further on for that. */
static void advance(struct place *place, int64_t step, uint32_t tap)
{
    if (!place->ordinal || step > place->step)
        *place = (struct place){.step = step, .opening_tap = tap};
    place->ordinal++;
}

/* If a NaN reached a result before any other record was bad, the operator's own record is the rank's first. */
static int take_origin(struct search *search, struct rd_error *err)
{
    rd_origins_end(&search->origins);
    if (rd_origin_precedes(&search->origins.first_unread, &search->unread))
        search->unread = search->origins.first_unread;
    struct rd_origin origin = search->origins.found;
    if (origin.cause.sort == RD_CAUSE_NONE)
        origin = search->origin_of_first;
    search->saw_marks |= search->origins.saw_marks;
    search->origin_of_first = (struct rd_origin){0};
    rd_origins_free(&search->origins);
    if (rd_origin_precedes(&origin, &search->origin))
        search->origin = origin;
    struct finding *f = &search->current;
    if (origin.cause.sort == RD_CAUSE_NONE || (f->record && f->step <= origin.reached_step))
        return 0;

    struct rd_cursor *c = NULL;
    int rc = rd_origin_open(search->run, &origin, &c, err);
    int tap = rc < 0 ? rc : rd_catalog_tap(&search->catalog, c);
    if (tap >= 0) {
        clear(f);
        f->recent_count = 0;
        fill_finding(f, c, (uint32_t)tap, c->record.stats, !origin.cause.took_mask);
        search->bad++;
    }
    rd_cursor_close(c);
    return rc == 0 && tap < 0 ? rd_fail_memory(err) : rc;
}

static void end_rank(struct search *search)
{
    struct finding *f = &search->current;
    if (f->record)
        json_array_append_new(search->ranks,
                              json_pack("{sI sI ss ss ss ss}", "rank", (json_int_t)f->rank, "step", (json_int_t)f->step,
                                        "phase", rd_phase_name(f->phase), "model", search->catalog.taps[f->tap].model,
                                        "name", search->catalog.taps[f->tap].name, "kind",
                                        rd_json_text(f->record, "kind")));
    if (f->record && (!search->earliest.record || comes_before(f, &search->earliest))) {
        clear(&search->earliest);
        search->earliest = *f;
    } else {
        clear(f);
    }
    *f = (struct finding){0};
}

static int search_rank(struct search *search, const struct rd_filter *filter, const struct rd_progress *progress,
                       struct rd_error *err)
{
    struct rd_cursor *c = NULL;
    const struct rd_record *r;
    search->overflow_step = -1;
    int rc = rd_skipped_steps_read(&search->skipped, search->run, filter->rank, err);
    if (rc >= 0)
        rc = rd_cursor_open(&c, search->run, filter, err);
    while (rc >= 0 && (rc = rd_cursor_next(c, &r, err)) > 0) {
        int tap = rd_catalog_tap(&search->catalog, c);
        if (tap < 0) {
            rc = rd_fail_memory(err);
            break;
        }
        if (!search->current.record)
            advance(&search->current.places[r->phase], r->step, (uint32_t)tap);
        if (examine(search, c, (uint32_t)tap) < 0)
            rc = rd_fail_memory(err);
        else if (++search->records % 4096 == 0)
            rc = rd_progress_tell(progress, search->records, search->run->status.records, err);
    }
    rd_cursor_close(c);
    if (rc >= 0 && rd_masks_end_step(&search->masks, &search->catalog) < 0)
        rc = rd_fail_memory(err);
    int64_t step = search->current.places[RD_PHASE_TRAINING].step;
    if (search->overflow_step == step)
        search->final_skips = rd_max(search->final_skips, rd_skipped_steps_at_end(&search->skipped, step));
    if (search->overflow_step >= 0)
        search->halvings = rd_max(search->halvings, rd_skipped_steps_halvings(&search->skipped));
    if (rc >= 0)
        rc = take_origin(search, err);
    end_rank(search);
    return rc;
}

static const struct good *recent(const struct finding *f, uint64_t back)
{
    return back < rd_min(f->recent_count, BEFORE) ? &f->recent[(f->recent_count - 1 - back) % BEFORE] : NULL;
}

static json_t *records_before(struct search *search, const struct finding *f)
{
    json_t *list = json_array();
    const struct good *g;
    for (uint64_t back = 0; back < BEFORE && (g = recent(f, back)); back++) {
        struct rd_filter one = {
            .size = sizeof(one),
            .flags = RD_FILTER_STEPS | RD_FILTER_RANK | RD_FILTER_ATTEMPT | RD_FILTER_SEQ,
            .first_step = g->step,
            .last_step = g->step,
            .rank = f->rank,
            .attempt = g->attempt,
            .seq = g->seq,
        };
        struct rd_cursor *c;
        const struct rd_record *r;
        if (rd_cursor_open(&c, search->run, &one, NULL) == 0 && rd_cursor_next(c, &r, NULL) > 0)
            json_array_insert_new(list, 0, rd_cursor_object(c));
        rd_cursor_close(c);
    }
    return list;
}

static bool filters_taps(const struct rd_filter *filter)
{
    return filter->name || filter->glob || filter->exclude_count || filter->model || filter->kinds ||
           filter->flags & (RD_FILTER_SEQ | RD_FILTER_INDEX | RD_FILTER_CALL);
}

static bool filters_steps_or_ranks(const struct rd_filter *filter, const struct rd_run *run)
{
    bool chooses_ranks = filter->flags & RD_FILTER_RANK || filter->rank_count;
    bool hides_phase =
        !rd_filter_wants_phase(filter, RD_PHASE_TRAINING) || !rd_filter_wants_phase(filter, RD_PHASE_EVALUATION);
    return filter->first_step > run->status.first_step || filter->step_range_count || hides_phase ||
           (chooses_ranks && run->rank_count > 1);
}

static int say_first(struct search *search, json_t *answer, struct rd_error *err)
{
    const struct finding *f = &search->earliest;
    json_t *summary = json_object_get(answer, "summary");
    json_t *stats = json_object_get(f->record, "stats");
    rd_say(summary,
           "The first non-finite record is %s, at step %" PRId64 " on rank %u: %lld NaN, %lld +inf and %lld -inf.",
           rd_label_in(&search->catalog, f->record).text, f->step, f->rank, rd_json_int(stats, "nan"),
           rd_json_int(stats, "pos_inf"), rd_json_int(stats, "neg_inf"));
    char *position = json_dumps(json_object_get(f->element, "position"), 0);
    if (position)
        rd_say(summary, "Its first bad element is %s, at %s.", rd_json_text(f->element, "value"), position);
    free(position);
    json_object_update_new(answer, json_pack("{sO sO so}", "first", f->record, "element", f->element, "before",
                                             records_before(search, f)));

    const struct rd_filter *filter = &search->filter;
    int rc = 0;
    if (search->origin.cause.sort != RD_CAUSE_NONE)
        rc = rd_origin_explain(search->run, &search->origin, answer, err);
    else if (filters_taps(filter))
        json_object_set(answer, "source", json_object_get(f->record, "name"));
    else
        rc = rd_blame(search->run, &search->catalog, f->record, f->tap, answer, err);
    if (!search->origin.reached && search->saw_marks && !search->strict && !filters_taps(filter))
        rd_say(summary, "No NaN or infinity was seen to reach the loss, a gradient or a weight. An operator such as a "
                        "clamp may have hidden it, and the results may still be wrong.");
    if (filters_taps(filter) || filters_steps_or_ranks(filter, search->run)) {
        rd_say(summary, "It may be the victim of a record that the filter leaves out.");
        json_object_set(answer, "certain", json_false());
    }
    if (search->bad > 1)
        rd_say(summary,
               "%" PRIu64
               " more records are not finite, on %zu of %zu ranks. They come later, so they may be its victims.",
               search->bad - 1, json_array_size(search->ranks), search->run->rank_count);
    return rc;
}

static bool saw_modules(const struct search *search)
{
    for (size_t i = 0; i < search->catalog.count; i++)
        if (search->catalog.taps[i].kind == RD_KIND_OUTPUT && *search->catalog.taps[i].model)
            return true;
    return false;
}

/* Whether operators had values that are not finite, and nothing shows whether those did any harm. */
static bool operators_are_in_doubt(const struct search *search)
{
    return search->bad_operator_records && !search->saw_marks && !search->saw_model_outputs && !search->saw_gradients;
}

static bool scaler_is_in_doubt(const struct search *search)
{
    return search->final_skips >= STUCK_SKIPS || search->halvings >= MOST_HALVINGS;
}

static void say_scaler_doubts(const struct search *search, json_t *summary)
{
    if (search->final_skips >= STUCK_SKIPS)
        rd_say(summary,
               "The loss scaler skipped its last %zu steps in a row, so the scale may not be to blame. Try --strict.",
               search->final_skips);
    else if (search->halvings >= MOST_HALVINGS)
        rd_say(summary,
               "The loss scaler halved its scale at least %zu times, so the scale may not be to blame. Try --strict.",
               search->halvings);
    else if (search->final_skips > 1)
        rd_say(summary,
               "The run ends with %zu skipped steps, so it does not show that a lower scale helps. --strict says "
               "where they overflowed.",
               search->final_skips);
}

static int say_none(const struct search *search, json_t *answer, struct rd_error *err)
{
    json_t *summary = json_object_get(answer, "summary");
    if (!search->records) {
        rd_say(summary, "Nothing was searched: no record of %s matches.", search->run->path);
        return 0;
    }
    rd_say(summary, "No NaN or infinity in %" PRIu64 " records.",
           search->records - search->unchecked - search->scaled - search->masked - search->bad_probes -
               search->bad_operator_records);
    rd_say_coverage(summary, json_object_get(answer, "covered"));
    if (!search->saw_model_outputs && saw_modules(search))
        rd_say(summary, "The outputs of the model as a whole are not among them.");
    say_scaler_doubts(search, summary);
    if (operators_are_in_doubt(search))
        rd_say(summary,
               "%" PRIu64 " records of operators are not finite, and no result that follows them was searched. "
               "Try --strict.",
               search->bad_operator_records);
    else if (search->bad_operator_records)
        rd_say(summary,
               "Set aside: %" PRIu64
               " records of operators whose NaN or infinity did not reach the loss, a gradient or "
               "a weight.",
               search->bad_operator_records);
    int rc = rd_origin_say_unread(search->run, &search->unread, summary, err);
    if (search->masks.unconfirmed)
        rd_say(summary,
               "No result that follows %" PRIu64 " of the masks was searched, so their -inf may have done harm. "
               "%s",
               search->masks.unconfirmed,
               rd_producer_hooks_torch(rd_producer_of(search->run))
                   ? "Capture the model's outputs too, or its gradients."
                   : "Dump a gradient of that step too.");
    return rc;
}

static void say_set_aside(const struct search *search, json_t *summary)
{
    if (search->scaled)
        rd_say(summary, "Set aside: %" PRIu64 " gradients of %" PRIu64 " steps that a loss scaler skipped.",
               search->scaled, search->skipped_steps);
    if (search->masked)
        rd_say(summary, "Set aside: %" PRIu64 " records whose -inf came from masking, first in %s.", search->masked,
               json_object_iter_key(json_object_iter(search->mask_names)));
    if (search->bad_probes)
        rd_say(summary, "Set aside: %" PRIu64 " records of probes that are not finite. --strict searches them.",
               search->bad_probes);
    if (search->unchecked)
        rd_say(summary, "%" PRIu64 " records have neither statistics nor a payload that can be read.",
               search->unchecked);
}

static json_t *keys_of(json_t *object)
{
    json_t *keys = json_array();
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        json_array_append_new(keys, json_string(json_object_iter_key(at)));
    return keys;
}

static int conclude(struct search *search, json_t **answer, struct rd_error *err)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "finite", [RD_FOUND] = "nonfinite", [RD_INCOMPLETE] = "incomplete"};
    json_t *first = search->earliest.record;
    bool has_doubts =
        search->unchecked || search->masks.unconfirmed || scaler_is_in_doubt(search) || operators_are_in_doubt(search);
    int verdict = RD_INCOMPLETE;
    if (first)
        verdict = RD_FOUND;
    else if (search->run->status.complete && search->records && !has_doubts)
        verdict = RD_CLEAN;

    json_t *summary = json_array();
    json_t *set_aside = json_pack("{sI sI sI sI so}", "operators", first ? 0 : (json_int_t)search->bad_operator_records,
                                  "scaler", (json_int_t)search->scaled, "masks", (json_int_t)search->masked, "probes",
                                  (json_int_t)search->bad_probes, "mask_names", keys_of(search->mask_names));
    *answer = json_pack("{ss sn sn sn sn sb s[] s[] sO sI sI sI so so so so}", "verdict", verdicts[verdict], "first",
                        "element", "origin", "source", "certain", false, "suspects", "before", "ranks", search->ranks,
                        "records", (json_int_t)search->records, "nonfinite", (json_int_t)search->bad, "unchecked",
                        (json_int_t)search->unchecked, "set_aside", set_aside, "covered",
                        rd_coverage_object(&search->coverage, &search->catalog), "summary", summary, "status",
                        rd_status_json(&search->run->status));
    if (!*answer)
        return rd_fail_memory(err);
    int rc = first ? say_first(search, *answer, err) : say_none(search, *answer, err);
    rd_say_saved_step(summary, search->run, &search->filter, first);
    say_set_aside(search, summary);
    rd_say_unmatched_patterns(summary, &search->filter, &search->catalog, NULL);
    rd_say_attempts(summary, search->run, &search->filter, first);
    rd_say_gaps(summary, search->run);
    return rc < 0 ? rc : verdict;
}

static int search_ranks(struct search *search, const struct rd_progress *progress, struct rd_error *err)
{
    const struct rd_filter *filter = &search->filter;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < search->run->rank_count; i++) {
        struct rd_filter one = *filter;
        one.flags |= RD_FILTER_RANK;
        one.rank = search->run->ranks[i].number;
        if (rd_filter_wants_rank(filter, one.rank))
            rc = search_rank(search, &one, progress, err);
    }
    return rc;
}

static int search_run(const char *path, const struct rd_filter *filter, bool strict, const struct rd_progress *progress,
                      json_t **answer, struct rd_error *err)
{
    struct search search = {.strict = strict, .ranks = json_array(), .mask_names = json_object()};
    *answer = NULL;
    int rc = rd_filter_copy(&search.filter, filter, err);
    if (rc == 0)
        rc = rd_run_open_for(&search.run, path, &search.filter, err);
    if (rc == 0)
        rc = search_ranks(&search, progress, err);
    if (rc == 0)
        rc = conclude(&search, answer, err);
    clear(&search.earliest);
    json_decref(search.ranks);
    json_decref(search.mask_names);
    rd_skipped_steps_free(&search.skipped);
    rd_origins_free(&search.origins);
    rd_masks_free(&search.masks);
    rd_coverage_free(&search.coverage);
    rd_catalog_free(&search.catalog);
    rd_filter_free(&search.filter);
    rd_run_close(search.run);
    return rc;
}

int rd_nan_answer(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, json_t **answer,
                  struct rd_error *err)
{
    return search_run(path, filter, false, progress, answer, err);
}

static int search_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    const struct rd_query *query = arg;
    return search_run(paths[0], query->filter, query->is_strict, query->progress, answer, err);
}

static int answer_as_text(const char *path, const struct rd_filter *filter, bool strict,
                          const struct rd_progress *progress, char **json, struct rd_error *err)
{
    struct rd_query query = {.filter = filter, .progress = progress, .is_strict = strict};
    struct rd_job_question question = {
        .runs = {path}, .ask = search_part, .is_blank = rd_answer_is_blank, .arg = &query};
    return rd_answer_job(&question, json, err);
}

int rd_nan(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
           struct rd_error *err)
{
    return answer_as_text(path, filter, false, progress, json, err);
}

int rd_nan_strict(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
                  struct rd_error *err)
{
    return answer_as_text(path, filter, true, progress, json, err);
}
