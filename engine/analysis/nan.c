/* The first record that is not finite: on each rank, and then among the ranks. Mostly one pass over the index. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/answers.h"
#include "stats/stats.h"

#define BEFORE 5
#define RECENT 64 /* Good records that are remembered, to find a gradient's module among. */
#define MAX_LISTED 100

struct tap_state {
    bool seen_without_neg_inf, listed;
    bool assumed_mask;   /* Its -inf was set aside only because it had always had some. */
    int64_t masked_step; /* 1 + the first step at which its -inf was taken for a mask's. */
};

struct good {
    uint32_t tap, attempt;
    int64_t step;
    uint64_t seq;
};

/* The first bad record of a rank. */
struct finding {
    json_t *record, *element;
    int64_t step;
    uint32_t rank, tap, ordinal, opening_tap; /* The last is the first tap of its step. */
    uint64_t time_ns;
    struct good recent[RECENT];
    uint64_t recent_count;
};

struct search {
    struct rd_run *run;
    struct rd_filter filter;
    struct rd_catalog catalog;
    struct tap_state *taps;
    size_t tap_capacity;
    struct skip {
        int64_t attempt, first_step, last_step;
    } * skips; /* Of this rank, by attempt and step. */
    size_t skip_count, skip_capacity;
    int64_t overflow_step; /* A skipped step in which a gradient was bad. */
    struct finding current, earliest;
    struct finding possible_mask; /* -inf that one step alone cannot tell from a mask's. */
    json_t *ranks, *masks;
    uint64_t records, bad, unchecked, scaled, masked, skipped_steps;
};

static int keep_skip(json_t *event, void *arg)
{
    struct search *search = arg;
    if (strcmp(rd_json_text(event, "event"), "scaler_skip") != 0)
        return 0;
    if (!rd_grow(&search->skips, &search->skip_capacity, search->skip_count + 1, sizeof(*search->skips)))
        return -ENOMEM;
    search->skips[search->skip_count++] = (struct skip){
        .attempt = rd_json_int(event, "attempt"),
        .first_step = rd_json_int(event, "first_step"),
        .last_step = rd_json_int(event, "last_step"),
    };
    return 0;
}

static int by_skip(const void *record, const void *item)
{
    const struct rd_record *r = record;
    const struct skip *s = item;
    if (r->attempt != s->attempt)
        return r->attempt < s->attempt ? -1 : 1;
    if (r->step < s->first_step)
        return -1;
    return r->step > s->last_step ? 1 : 0;
}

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
    f->time_ns = r.time_ns;
}

static bool is_mask(struct search *search, struct rd_cursor *c, uint32_t tap, const struct rd_stats *s)
{
    struct tap_state *state = &search->taps[tap];
    const struct rd_record *r = &c->record;
    if (!rd_stats_masked(s, r->kind, state->seen_without_neg_inf))
        return false;
    bool sure = (s->finite && s->zeros == s->finite) || (state->masked_step && state->masked_step - 1 != r->step);
    if (!s->finite || s->zeros != s->finite)
        state->assumed_mask = true;
    if (!state->masked_step)
        state->masked_step = r->step < INT64_MAX ? r->step + 1 : r->step;
    if (sure && search->possible_mask.record && search->possible_mask.tap == tap)
        clear(&search->possible_mask);
    if (!sure && !state->listed && !search->possible_mask.record && !search->current.record) {
        search->possible_mask = search->current;
        fill_finding(&search->possible_mask, c, tap, s, true);
    }
    if (!state->listed && json_array_size(search->masks) < MAX_LISTED)
        json_array_append_new(search->masks, json_string(r->name));
    state->listed = true;
    search->masked++;
    return true;
}

static bool is_scaled(struct search *search, const struct rd_record *r)
{
    bool follows = r->kind == RD_KIND_TENSOR && r->step == search->overflow_step; /* As a gradient's norm does. */
    if (!(rd_kind_gradient(r->kind) || follows) || !search->skip_count ||
        !bsearch(r, search->skips, search->skip_count, sizeof(*search->skips), by_skip))
        return false;
    if (r->step != search->overflow_step)
        search->skipped_steps++;
    search->overflow_step = r->step;
    search->scaled++;
    return true;
}

static void examine(struct search *search, struct rd_cursor *c, uint32_t tap)
{
    const struct rd_record *r = &c->record;
    const struct rd_stats *s = r->stats;
    struct rd_stats computed;
    struct finding *f = &search->current;
    if (rd_dtypes[rd_real_dtype(r->dtype)].family != RD_FAMILY_FLOAT || !r->nbytes) {
        s = NULL;
    } else if (!s || !s->numeric) {
        if (!compute_stats(c, &computed)) {
            search->unchecked++;
            return;
        }
        s = &computed;
    }
    if (!s || !rd_stats_nonfinite(s)) {
        if (s)
            search->taps[tap].seen_without_neg_inf = true;
        if (!f->record)
            f->recent[f->recent_count++ % RECENT] =
                (struct good){.tap = tap, .attempt = r->attempt, .step = r->step, .seq = r->seq};
    } else if (!is_mask(search, c, tap, s) && !is_scaled(search, r)) {
        search->bad++;
        if (!f->record)
            fill_finding(f, c, tap, s, !search->taps[tap].masked_step || !(s->nan || s->pos_inf));
    }
}

/* Ranks that run the same program compare by their place in it, as clocks and speeds differ. Others go by the clock. */
static bool comes_before(const struct finding *a, const struct finding *b)
{
    if (a->step != b->step)
        return a->step < b->step;
    return a->opening_tap == b->opening_tap ? a->ordinal < b->ordinal : a->time_ns < b->time_ns;
}

static void end_rank(struct search *search)
{
    struct finding *f = &search->current;
    if (f->record)
        json_array_append_new(search->ranks, json_pack("{sI sI ss ss}", "rank", (json_int_t)f->rank, "step",
                                                       (json_int_t)f->step, "name", search->catalog.taps[f->tap].name,
                                                       "kind", rd_json_text(f->record, "kind")));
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
    struct rd_filter events = {.size = sizeof(events), .flags = RD_FILTER_RANK, .rank = filter->rank};
    struct rd_cursor *c = NULL;
    const struct rd_record *r;
    int64_t step = -1;
    search->overflow_step = -1;
    search->skip_count = 0;
    int rc = rd_run_event_objects(search->run, &events, keep_skip, search, err);
    if (rc == -ENOMEM)
        rc = rd_fail_memory(err);
    if (rc >= 0)
        rc = rd_cursor_open(&c, search->run, filter, err);
    while (rc >= 0 && (rc = rd_cursor_next(c, &r, err)) > 0) {
        int tap = rd_catalog_tap(&search->catalog, c);
        if (tap < 0 || ((size_t)tap >= search->tap_capacity &&
                        !rd_grow(&search->taps, &search->tap_capacity, (size_t)tap + 1, sizeof(*search->taps)))) {
            rc = rd_fail_memory(err);
            break;
        }
        if (!search->current.record && r->step > step) {
            step = r->step;
            search->current.ordinal = 0;
            search->current.opening_tap = (uint32_t)tap;
        } else if (!search->current.record) {
            search->current.ordinal++;
        }
        examine(search, c, (uint32_t)tap);
        if (++search->records % 4096 == 0)
            rc = rd_progress_tell(progress, search->records, search->run->status.records, err);
    }
    rd_cursor_close(c);
    end_rank(search);
    return rc;
}

static const struct good *recent(const struct finding *f, uint64_t back)
{
    return back < rd_min(f->recent_count, RECENT) ? &f->recent[(f->recent_count - 1 - back) % RECENT] : NULL;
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

/* The tap of the last good record of this step that has one of these kinds. */
static const struct rd_tap_entry *last_good(const struct search *search, const struct finding *f, uint32_t kind,
                                            uint32_t or_kind)
{
    const struct good *g;
    for (uint64_t back = 0; (g = recent(f, back)) && g->step == f->step; back++)
        if (search->catalog.taps[g->tap].kind == kind || search->catalog.taps[g->tap].kind == or_kind)
            return &search->catalog.taps[g->tap];
    return NULL;
}

/* The first bad record is not always where the fault is: an op's input, or its output's gradient, is made elsewhere.
 * Returns the name of the op that is most to be suspected. */
static json_t *find_source(const struct search *search, const struct finding *f, json_t *summary)
{
    const struct rd_tap_entry *tap = &search->catalog.taps[f->tap], *before;
    const char *name = tap->name, *dot = strrchr(name, '.');
    switch (tap->kind) {
    case RD_KIND_PARAM:
        rd_say(summary, "The parameter was bad before the step used it: look at the optimizer, or at what loaded it.");
        break;
    case RD_KIND_PARAM_GRAD:
        rd_say(summary, "It arose in the backward of the module that owns it, or in the reduction across ranks.");
        return json_stringn(name, dot ? (size_t)(dot - name) : strlen(name));
    case RD_KIND_GRAD_INPUT:
        rd_say(summary, "It arose in the backward of %s, or of another op that uses the same input.", name);
        break;
    case RD_KIND_GRAD_OUTPUT:
        before = last_good(search, f, RD_KIND_GRAD_OUTPUT, RD_KIND_GRAD_OUTPUT);
        if (!before) {
            rd_say(summary, "It arose in the backward of the loss, or of an op between that and %s.", name);
            break;
        }
        rd_say(summary, "It arose in the backward of %s, or between that and %s.", before->name, name);
        return json_string(before->name);
    case RD_KIND_INPUT:
        before = last_good(search, f, RD_KIND_OUTPUT, RD_KIND_TENSOR);
        rd_say(summary, "It was bad when it reached %s, so it arose %s%s.", name,
               before ? "after " : "before any op that was dumped", before ? before->name : "");
        break;
    default:
        before = last_good(search, f, RD_KIND_INPUT, RD_KIND_OUTPUT);
        if (before && before->kind == RD_KIND_INPUT && !strcmp(before->name, name))
            rd_say(summary, "It arose in %s, whose inputs were finite.", name);
        else if (before)
            rd_say(summary, "It arose in %s, or between %s and it.", name, before->name);
    }
    return json_string(name);
}

static void say_first(struct search *search, const struct finding *f, json_t *answer, json_t *summary)
{
    json_t *stats = json_object_get(f->record, "stats");
    rd_say(summary,
           "The first non-finite record is %s, at step %" PRId64 " on rank %u: %lld NaN, %lld +inf and %lld -inf.",
           rd_label_of(f->record).text, f->step, f->rank, rd_json_int(stats, "nan"), rd_json_int(stats, "pos_inf"),
           rd_json_int(stats, "neg_inf"));
    char *position = json_dumps(json_object_get(f->element, "position"), 0);
    if (position)
        rd_say(summary, "Its first bad element is %s, at %s.", rd_json_text(f->element, "value"), position);
    free(position);
    const struct rd_filter *filter = &search->filter;
    bool some_taps = filter->name || filter->glob || filter->model || filter->kinds;
    json_t *source = some_taps ? json_string(search->catalog.taps[f->tap].name) : find_source(search, f, summary);
    json_object_update_new(answer, json_pack("{sO sO so so}", "first", f->record, "element", f->element, "source",
                                             source, "before", records_before(search, f)));
    if (some_taps || filter->first_step > search->run->status.first_step ||
        (filter->flags & RD_FILTER_RANK && search->run->rank_count > 1))
        rd_say(summary, "It may be the victim of a record that the filter leaves out.");
    if (search->bad > 1)
        rd_say(summary,
               "%" PRIu64
               " more records are not finite, on %zu of %zu ranks. They come later, so they may be its victims.",
               search->bad - 1, json_array_size(search->ranks), search->run->rank_count);
}

static int conclude(struct search *search, json_t **answer)
{
    const struct finding *f = search->earliest.record ? &search->earliest : &search->possible_mask;
    if (f->record && f == &search->possible_mask) {
        search->bad = 1;
        search->masked--;
    }
    static const char *const verdicts[] = {
        [RD_CLEAN] = "finite", [RD_FOUND] = "nonfinite", [RD_INCOMPLETE] = "incomplete"};
    int verdict = RD_INCOMPLETE;
    if (f->record)
        verdict = RD_FOUND;
    else if (search->run->status.complete && search->records && !search->unchecked)
        verdict = RD_CLEAN;
    json_t *summary = json_array();
    *answer = json_pack("{ss sn sn sn s[] sO sI sI sI s{sI sI sO} so so}", "verdict", verdicts[verdict], "first",
                        "element", "source", "before", "ranks", search->ranks, "records", (json_int_t)search->records,
                        "nonfinite", (json_int_t)search->bad, "unchecked", (json_int_t)search->unchecked, "set_aside",
                        "scaler", (json_int_t)search->scaled, "masks", (json_int_t)search->masked, "mask_names",
                        search->masks, "summary", summary, "status", rd_status_json(&search->run->status));
    if (!*answer)
        return -ENOMEM;
    if (f->record)
        say_first(search, f, *answer, summary);
    else if (!search->records)
        rd_say(summary, "Nothing was searched: no record of %s matches.", search->run->path);
    else
        rd_say(summary, "No NaN or infinity in %" PRIu64 " records.",
               search->records - search->unchecked - search->scaled - search->masked);
    if (search->scaled)
        rd_say(summary, "Set aside: %" PRIu64 " gradients of %" PRIu64 " steps that a loss scaler skipped.",
               search->scaled, search->skipped_steps);
    if (search->masked)
        rd_say(summary, "Set aside: %" PRIu64 " records whose -inf looks like a mask's, first in %s.", search->masked,
               json_string_value(json_array_get(search->masks, 0)));
    if (search->unchecked)
        rd_say(summary, "%" PRIu64 " records have neither statistics nor a payload that can be read.",
               search->unchecked);
    rd_say_attempts(summary, search->run, &search->filter, f->record);
    rd_say_gaps(summary, search->run);
    return verdict;
}

static int search_ranks(struct search *search, const struct rd_filter *filter, const struct rd_progress *progress,
                        struct rd_error *err)
{
    clear(&search->earliest);
    clear(&search->possible_mask);
    json_array_clear(search->ranks);
    json_array_clear(search->masks);
    search->records = search->bad = search->unchecked = search->scaled = search->masked = search->skipped_steps = 0;
    for (size_t i = 0; i < search->tap_capacity; i++)
        search->taps[i] = (struct tap_state){.seen_without_neg_inf = search->taps[i].seen_without_neg_inf};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < search->run->rank_count; i++) {
        struct rd_filter one = *filter;
        one.flags |= RD_FILTER_RANK;
        one.rank = search->run->ranks[i].number;
        if (!(filter->flags & RD_FILTER_RANK) || filter->rank == one.rank)
            rc = search_rank(search, &one, progress, err);
    }
    return rc;
}

static bool any_assumed_mask(const struct search *search, bool wrongly)
{
    for (size_t i = 0; i < search->tap_capacity; i++)
        if (search->taps[i].assumed_mask && (!wrongly || search->taps[i].seen_without_neg_inf))
            return true;
    return false;
}

/* A mask has -inf on every rank and at every step, whatever the filter.
 * If an assumed mask turns out not to, the search starts over. */
static int search_run(struct search *search, const struct rd_progress *progress, struct rd_error *err)
{
    const struct rd_filter *filter = &search->filter;
    struct rd_filter wide = *filter;
    wide.flags &= ~(RD_FILTER_STEPS | RD_FILTER_RANK | RD_FILTER_SEQ);
    int rc = search_ranks(search, filter, progress, err);
    bool widens = wide.flags != filter->flags && any_assumed_mask(search, false);
    if (rc == 0 && widens)
        rc = search_ranks(search, &wide, progress, err);
    if (rc == 0 && (widens || any_assumed_mask(search, true)))
        rc = search_ranks(search, filter, progress, err);
    return rc;
}

int rd_nan_answer(const char *path, const struct rd_filter *given, const struct rd_progress *progress, json_t **answer,
                  struct rd_error *err)
{
    struct search search = {.ranks = json_array(), .masks = json_array()};
    *answer = NULL;
    int rc = rd_filter_copy(&search.filter, given, err);
    if (rc == 0)
        rc = rd_run_open(&search.run, path, err);
    if (rc == 0)
        rc = search_run(&search, progress, err);
    if (rc == 0) {
        rc = conclude(&search, answer);
        if (rc < 0)
            rc = rd_fail_memory(err);
    }
    clear(&search.earliest);
    clear(&search.possible_mask);
    json_decref(search.ranks);
    json_decref(search.masks);
    free(search.taps);
    free(search.skips);
    rd_catalog_free(&search.catalog);
    rd_filter_free(&search.filter);
    rd_run_close(search.run);
    return rc;
}

int rd_nan(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
           struct rd_error *err)
{
    if (!json)
        return rd_fail_null(err, "json");
    json_t *answer;
    int verdict = rd_nan_answer(path, filter, progress, &answer, err);
    return rd_answer_finish(verdict, answer, json, err);
}
