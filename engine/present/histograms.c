/* Each tensor's merged histogram, and how it fits the narrow floats. This reads no payload. */
#include "model/histograms.h"

#include "format/json.h"
#include "present/answers.h"

static json_t *step_or_null(const struct rd_merged *tensor, int64_t step)
{
    return tensor->records ? json_integer(step) : json_null();
}

static json_t *tensor_object(const struct rd_catalog *catalog, const struct rd_merged *t)
{
    const struct rd_tap_entry *tap = &catalog->taps[t->tap];
    return json_pack("{ss ss ss sI ss so so sI sI sI sI sI sI so}", "model", tap->model, "name", tap->name, "kind",
                     rd_kind_text(tap->kind), "index", (json_int_t)tap->index, "phase", rd_phase_name(t->phase),
                     "first_step", step_or_null(t, t->first_step), "last_step", step_or_null(t, t->last_step),
                     "records", (json_int_t)t->records, "replicas", (json_int_t)t->replicas, "terms",
                     (json_int_t)t->terms, "without_histogram", (json_int_t)t->without_histogram, "zeros",
                     (json_int_t)t->zeros, "nonfinite", (json_int_t)t->nonfinite, "histogram",
                     t->histogram ? rd_histogram_json(t->histogram) : json_null());
}

static struct rd_merged sum_of(const struct rd_merging *merging)
{
    struct rd_merged all = {};
    for (size_t i = 0; i < merging->count; i++) {
        const struct rd_merged *t = &merging->tensors[i];
        all.records += t->records;
        all.replicas += t->replicas;
        all.terms += t->terms;
        all.without_histogram += t->without_histogram;
    }
    return all;
}

static json_t *summary_of(const struct rd_reading *reading, const char *path, const struct rd_merged *all)
{
    json_t *summary = json_array();
    rd_say(summary, "Records merged: %" PRIu64 ". Shares are of the values that are finite and not zero.",
           all->records);
    if (all->replicas)
        rd_say(summary, "Left out as replicas of those: %" PRIu64 ".", all->replicas);
    if (all->terms)
        rd_say(summary, "Left out as terms of a sum, whose histograms do not give the sum's: %" PRIu64 ".", all->terms);
    if (all->without_histogram)
        rd_say(summary, "Left out as they have no histogram: %" PRIu64 ".", all->without_histogram);
    rd_say_unmatched_patterns(summary, &reading->filter, &reading->catalog, NULL);
    rd_say_gaps(summary, reading->run);
    rd_job_say_other_parts(summary, path);
    return summary;
}

static int describe(const struct rd_merging *merging, const char *path, json_t **answer, struct rd_error *err)
{
    const struct rd_reading *reading = merging->reading;
    const struct rd_status *status = &reading->run->status;
    struct rd_merged all = sum_of(merging);
    if (!all.records && !all.terms && all.without_histogram)
        return rd_fail(err, -ENODATA, "these records of %s have no histograms: dump with the option histogram", path);
    if (!merging->count && status->complete)
        return rd_fail(err, -ENOENT, "no record of a float dtype in %s matches", path);

    json_t *tensors = json_array();
    int failed = 0;
    for (size_t i = 0; i < merging->count; i++)
        failed |= json_array_append_new(tensors, tensor_object(&reading->catalog, &merging->tensors[i]));
    *answer = json_pack("{ss so so so}", "verdict", status->complete ? "complete" : "incomplete", "summary",
                        summary_of(reading, path, &all), "tensors", tensors, "status", rd_status_json(status));
    if (failed || !*answer)
        return rd_fail_memory(err);
    return status->complete ? RD_CLEAN : RD_INCOMPLETE;
}

int rd_histograms(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
                  struct rd_error *err)
{
    if (!json)
        return rd_fail_null(err, "json");
    struct rd_reading reading;
    struct rd_merging merging = {};
    json_t *answer = NULL;
    int rc = rd_reading_open(&reading, path, filter, progress, err);
    if (rc == 0)
        rc = rd_merge_histograms(&merging, &reading);
    if (rc == 0)
        rc = describe(&merging, path, &answer, err);
    rd_merging_free(&merging);
    rd_reading_close(&reading);
    return rd_answer_finish(rc, answer, json, err);
}
