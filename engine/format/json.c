#include "format/json.h"

#include <math.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>

#include "device/device.h"
#include "stats/fit.h"

json_t *rd_status_json(const struct rd_status *s)
{
    bool steps = s->first_step <= s->last_step;
    return json_pack("{sb sI sI sI so so si si si si si si}", "complete", s->complete, "records",
                     (json_int_t)s->records, "dropped", (json_int_t)s->dropped, "skipped", (json_int_t)s->skipped,
                     "first_step", steps ? json_integer(s->first_step) : json_null(), "last_step",
                     steps ? json_integer(s->last_step) : json_null(), "ranks", s->ranks, "missing_ranks",
                     s->missing_ranks, "live_ranks", s->live_ranks, "cut_attempts", s->cut_attempts, "damaged_files",
                     s->damaged_files, "evicted_files", s->evicted_files);
}

const char *rd_payload_name(uint32_t payload)
{
    static const char *const names[] = {"present", "stats_only", "evicted", "lost", "damaged"};
    return names[payload];
}

static json_t *fit_object(struct rd_fit fit)
{
    return json_pack("{s[ff] s[ff] si s[ff]}", "underflow", fit.underflow.least, fit.underflow.most, "saturate",
                     fit.saturate.least, fit.saturate.most, "scale_log2", fit.scale_log2, "scaled_underflow",
                     fit.scaled_underflow.least, fit.scaled_underflow.most);
}

json_t *rd_histogram_json(const struct rd_histogram *histogram)
{
    bool has_values = rd_histogram_total(histogram) > 0;
    json_t *counts = json_array();
    int failed = 0;
    for (uint32_t bin = histogram->first; bin < histogram->end && has_values; bin++)
        failed |= json_array_append_new(counts, json_integer((json_int_t)histogram->counts[bin]));
    int first_exponent = has_values ? RD_HISTOGRAM_LOWEST + (int)histogram->first : 0;
    json_t *object = json_pack("{si so}", "first_exponent", first_exponent, "counts", counts);
    for (enum rd_narrow narrow = 0; narrow < RD_NARROW_COUNT && has_values; narrow++)
        failed |= json_object_set_new(object, rd_narrow_formats[narrow].name,
                                      fit_object(rd_histogram_fit(histogram, narrow)));
    if (!failed)
        return object;
    json_decref(object);
    return NULL;
}

/* The line is printed piece by piece, since Jansson's integers stop at 2^63 and a U64 maximum need not. */
static bool put(FILE *out, const char *key, json_t *value)
{
    fputs(", \"", out);
    fputs(key, out);
    fputs("\": ", out);
    bool written = json_dumpf(value, out, RD_JSON_FLAGS) == 0;
    json_decref(value);
    return written;
}

static bool put_real(FILE *out, const char *key, bool exists, double value)
{
    return put(out, key, exists && isfinite(value) ? json_real(value) : json_null());
}

static bool put_extreme(FILE *out, const char *key, const struct rd_record *r, union rd_number value)
{
    uint32_t family = rd_dtypes[r->dtype].family;
    if (family == RD_FAMILY_FLOAT || !r->stats->finite)
        return put_real(out, key, r->stats->finite, value.f);
    if (family == RD_FAMILY_SIGNED)
        return put(out, key, json_integer(value.i));
    return fprintf(out, ", \"%s\": %" PRIu64, key, value.u) > 0;
}

static bool put_stats(FILE *out, const struct rd_record *r)
{
    const struct rd_stats *s = r->stats;
    bool ok = fprintf(out, ", \"stats\": {\"hash\": \"%016" PRIx64 "\"", s->hash) > 0;
    if (s->numeric) {
        ok = ok && put_extreme(out, "min", r, s->min) && put_extreme(out, "max", r, s->max) &&
             put_real(out, "mean", s->finite, s->mean) && put_real(out, "l2", true, s->l2);
        fprintf(out, ", \"nan\": %" PRIu64 ", \"pos_inf\": %" PRIu64 ", \"neg_inf\": %" PRIu64 ", \"zeros\": %" PRIu64,
                s->nan, s->pos_inf, s->neg_inf, s->zeros);
    }
    if (r->histogram)
        ok = ok && put(out, "histogram", rd_histogram_json(r->histogram));
    fputc('}', out);
    return ok;
}

/* Where a payload is: in a segment of its run, or where `members` say if they are given. */
struct location {
    uint32_t segment;
    bool sealed;
    json_t *members;
};

static bool put_location(FILE *out, const struct rd_record *r, struct location at)
{
    bool ok = true;
    const char *key;
    json_t *value;
    json_object_foreach (at.members, key, value)
        ok = ok && put(out, key, json_incref(value));
    if (at.members || r->payload != RD_PAYLOAD_PRESENT)
        return ok;
    fprintf(out, ", \"file\": \"%s\"",
            rd_file_path(r->rank, at.sealed ? RD_FILE_SEALED : RD_FILE_PARTIAL, at.segment).text);
    return put(out, "key", json_sprintf("%" PRId64 "/%s:%s#%" PRIu64, r->step, r->name, rd_kind_text(r->kind), r->seq));
}

static bool put_record(FILE *out, const struct rd_record *r, struct location at)
{
    const char *kind = rd_kind_text(r->kind);
    fprintf(out, "{\"rank\": %u, \"attempt\": %u, \"step\": %" PRId64 ", \"seq\": %" PRIu64, r->rank, r->attempt,
            r->step, r->seq);
    bool ok = put(out, "model", json_string(r->model)) && put(out, "name", json_string(r->name)) &&
              put(out, "op_type", json_string(r->op_type));
    fprintf(out, ", \"kind\": \"%s\", \"index\": %u, \"call\": %u, \"dtype\": \"%s\", \"shape\": [", kind, r->index,
            r->call, rd_dtypes[r->dtype].name);
    for (uint32_t i = 0; i < r->ndim; i++)
        fprintf(out, "%s%" PRId64, i ? ", " : "", r->shape[i]);
    fprintf(out, "], \"nbytes\": %" PRIu64 ", \"has_data\": %s, \"payload\": \"%s\"", r->nbytes,
            r->payload == RD_PAYLOAD_PRESENT ? "true" : "false", rd_payload_name(r->payload));
    ok = ok && put_location(out, r, at);
    fprintf(out, ", \"time_ns\": %" PRIu64 ", \"device\": \"%s\", \"device_index\": %u, \"stream_id\": %u", r->time_ns,
            rd_device_name(r->device), r->device_index, r->stream_id);
    fprintf(out, ", \"task_id\": %u, \"recomputed\": %s", r->task_id,
            r->flags & RD_TENSOR_RECOMPUTED ? "true" : "false");
    fprintf(out, ", \"phase\": \"%s\"", rd_phase_name(r->phase));
    fprintf(out, ", \"level\": \"%s\"", r->tap_flags & RD_TAP_KERNEL ? "kernel" : "op");
    if (r->attributes)
        ok = ok && put(out, "attributes", json_loads(r->attributes, 0, NULL));
    if (r->stats)
        ok = ok && put_stats(out, r);
    fputc('}', out);
    return ok && !ferror(out);
}

static char *record_text(const struct rd_record *r, struct location at)
{
    char *json = NULL;
    size_t nbytes;
    FILE *out = open_memstream(&json, &nbytes);
    if (!out)
        return NULL;
    __fsetlocking(out, FSETLOCKING_BYCALLER);
    bool ok = put_record(out, r, at);
    if (fclose(out) == 0 && ok)
        return json;
    free(json);
    return NULL;
}

/* Jansson's integers stop at 2^63, so statistics with a larger U64 maximum keep only their hash. */
static char *text_for_jansson(const struct rd_record *record, struct location at)
{
    struct rd_record r = *record;
    struct rd_stats hash_only;
    if (r.stats && r.dtype == RD_U64 && r.stats->max.u > INT64_MAX) {
        hash_only = (struct rd_stats){.hash = r.stats->hash};
        r.stats = &hash_only;
    }
    r.time_ns &= INT64_MAX;
    return record_text(&r, at);
}

char *rd_record_text_with(const struct rd_record *record, json_t *members)
{
    return text_for_jansson(record, (struct location){.members = members});
}

json_t *rd_record_object(const struct rd_record *record, uint32_t segment, bool sealed)
{
    char *json = text_for_jansson(record, (struct location){.segment = segment, .sealed = sealed});
    json_t *object = json ? json_loads(json, 0, NULL) : NULL;
    free(json);
    return object;
}

static uint32_t segment_of(const struct rd_cursor *c)
{
    return c->payload.extent_count ? c->payload.extents[0].segment : 0;
}

json_t *rd_cursor_object(const struct rd_cursor *c)
{
    return rd_record_object(&c->record, segment_of(c), c->payload.sealed);
}

int rd_cursor_json(struct rd_cursor *c, char **json, struct rd_error *err)
{
    if (!c || !json)
        return rd_fail_null(err, c ? "json" : "cursor");
    *json = NULL;
    if (!c->at_record)
        return rd_fail(err, -EINVAL, "the cursor is not at a record");
    *json = record_text(&c->record, (struct location){.segment = segment_of(c), .sealed = c->payload.sealed});
    return *json ? 0 : rd_fail_memory(err);
}

static json_t *eviction_object(const struct rd_found_event *found, enum rd_file_type type)
{
    const struct rd_event *e = &found->event;
    return json_pack("{ss ss sI ss}", "event", "eviction", "message", e->text, "nbytes", (json_int_t)e->nbytes, "file",
                     rd_file_path(found->rank, type, (uint32_t)e->file).text);
}

static json_t *particulars(const struct rd_found_event *found)
{
    const struct rd_event *e = &found->event;
    if (e->type == RD_EVENT_ATTACHMENT)
        return json_pack("{ss ss sI ss}", "name", e->text, "media_type", e->detail, "nbytes", (json_int_t)e->nbytes,
                         "file", rd_file_path(found->rank, RD_FILE_ATTACHMENT, (uint32_t)e->file).text);
    if (e->type == RD_EVENT_PAYLOAD_EVICTION)
        return eviction_object(found, RD_FILE_SEALED);
    if (e->type == RD_EVENT_INDEX_EVICTION)
        return eviction_object(found, RD_FILE_INDEX);
    if (rd_event_evicts_attachment(e))
        return eviction_object(found, RD_FILE_ATTACHMENT);
    if (e->type == RD_EVENT_WARNING && !strncmp(e->text, RD_NOT_STORED_TEXT, strlen(RD_NOT_STORED_TEXT)))
        return json_pack("{ss sI ss}", "message", e->text, "count", (json_int_t)e->count, "name", e->detail);
    return json_pack("{ss sI ss*}", "message", e->text, "count", (json_int_t)e->count, "detail",
                     *e->detail ? e->detail : NULL);
}

json_t *rd_event_object(const struct rd_found_event *found)
{
    static const char *const types[RD_EVENT_END] = {"unknown",   "drop",     "skip",       "error", "attachment",
                                                    "eviction",  "eviction", "trigger",    "note",  "warning",
                                                    "exception", "change",   "scaler_skip"};
    const struct rd_event *e = &found->event;
    const struct rd_tap_entry *tap = found->tap;
    uint64_t time_ns = found->header->start_ns + e->time_ns;
    json_t *object =
        json_pack("{ss sI sI sI sI sI}", "event", types[e->type < RD_EVENT_END ? e->type : 0], "rank",
                  (json_int_t)found->rank, "attempt", (json_int_t)found->header->attempt, "first_step",
                  (json_int_t)e->first_step, "last_step", (json_int_t)e->last_step, "time_ns", (json_int_t)time_ns);
    int failed = json_object_update_new(object, particulars(found));
    if (tap)
        failed |=
            json_object_update_new(object, json_pack("{ss ss ss? sI}", "model", tap->model, "name", tap->name, "kind",
                                                     rd_kind_name(tap->kind), "index", (json_int_t)tap->index));
    if (rd_event_is_loss(e))
        failed |= json_object_set_new(object, "phase", json_string(rd_phase_name(e->phase)));
    if (!failed)
        return object;
    json_decref(object);
    return NULL;
}

/* One of the two callbacks is set. */
struct listener {
    int (*each_text)(const char *json, void *arg);
    int (*each_object)(json_t *event, void *arg);
    void *arg;
    struct rd_error *err;
};

static int tell(const struct rd_found_event *found, void *arg)
{
    const struct listener *listener = arg;
    json_t *object = rd_event_object(found);
    if (listener->each_object) {
        int rc = object ? listener->each_object(object, listener->arg) : rd_fail_memory(listener->err);
        json_decref(object);
        return rc;
    }
    char *json;
    int rc = rd_json_finish(object, &json, listener->err);
    if (rc == 0)
        rc = listener->each_text(json, listener->arg);
    free(json);
    return rc;
}

int rd_run_events(struct rd_run *run, const struct rd_filter *filter, int (*each)(const char *json, void *arg),
                  void *arg, struct rd_error *err)
{
    struct listener listener = {.each_text = each, .arg = arg, .err = err};
    return each ? rd_run_walk_events(run, filter, RD_SHOW_REPLACED, tell, &listener, err) : rd_fail_null(err, "each");
}

int rd_run_event_objects(struct rd_run *run, const struct rd_filter *filter, int (*each)(json_t *event, void *arg),
                         void *arg, struct rd_error *err)
{
    struct listener listener = {.each_object = each, .arg = arg, .err = err};
    return rd_run_walk_events(run, filter, RD_HIDE_REPLACED, tell, &listener, err);
}
