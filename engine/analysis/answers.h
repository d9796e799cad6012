/* The analyses as JSON objects, for the report to build on. Each is of one part of a job, and returns a verdict or an
 * error. */
#ifndef RD_ANSWERS_H
#define RD_ANSWERS_H

#include "analysis/catalog.h"
#include "format/job.h"

int rd_nan_answer(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, json_t **answer,
                  struct rd_error *err);

int rd_check_answer(const char *path, const struct rd_filter *filter, const struct rd_progress *progress,
                    json_t **answer, struct rd_error *err);

/* A listener is called for each record of run A that was compared. `error` is relative, and NaN if it is not known. */
struct rd_diff_listener {
    void (*on_pair)(struct rd_diff_listener *listener, const struct rd_tap_entry *tap, int64_t step, double error,
                    bool differs);
};

int rd_diff_answer(const char *a, const char *b, const struct rd_filter *filter, const struct rd_diff_options *options,
                   const struct rd_progress *progress, struct rd_diff_listener *listener, json_t **answer,
                   struct rd_error *err);

/* port_diff.c. The same for options that have been checked, and that have RD_DIFF_BY_VALUES or RD_DIFF_ALIGN_TOKENS. */
int rd_port_diff_answer(const char *const paths[2], const struct rd_filter *filter,
                        const struct rd_diff_options *options, const struct rd_progress *progress,
                        struct rd_diff_listener *listener, json_t **answer, struct rd_error *err);

/* A filter's names are those of run A. If this is true, the other runs are not filtered by name. */
static inline bool rd_names_differ(const struct rd_diff_options *options)
{
    return options->names || options->flags & RD_DIFF_BY_VALUES;
}

/* warnings.c. Add a sentence, if records may be missing from the run. */
void rd_say_gaps(json_t *sentences, const struct rd_run *run);
/* If the filter has several patterns, add a sentence for each that matches no tap of the catalogs, which hold what
 * passed the filter. `other` may be NULL. */
void rd_say_unmatched_patterns(json_t *sentences, const struct rd_filter *filter, const struct rd_catalog *catalog,
                               const struct rd_catalog *other);

/* restarts.c. Add sentences if steps come from several attempts, if the ranks were not restarted together, or if a
 * replaced step has a NaN. `found` is the record that the answer names, or NULL. */
void rd_say_attempts(json_t *sentences, struct rd_run *run, const struct rd_filter *filter, json_t *found);

/* What a public call passes on to the answer for each part of the job. */
struct rd_query {
    const struct rd_filter *filter;
    const struct rd_diff_options *options;
    const struct rd_progress *progress;
    bool is_strict;
};

/* Whether the filter matched nothing in a run that lacks no record. */
static inline bool rd_answer_is_blank(json_t *answer)
{
    return !rd_json_int(json_object_get(answer, "covered"), "names") &&
           rd_status_is_complete(json_object_get(answer, "status"));
}

/* diff.c. The same for a diff. And a caller's options, as they apply to one part: `paths` ends with its noise run. */
bool rd_diff_is_blank(json_t *answer);
int rd_diff_options_for_part(struct rd_diff_options *options, const struct rd_diff_options *given, const char *part,
                             const char *const *paths, struct rd_error *err);
/* The options' noise run, or NULL. */
const char *rd_diff_noise_of(const struct rd_diff_options *given);

/* Give a public call's result: the answer as text, and the verdict. */
static inline int rd_answer_finish(int verdict, json_t *answer, char **json, struct rd_error *err)
{
    *json = NULL;
    int rc = verdict < 0 ? verdict : rd_json_finish(json_incref(answer), json, err);
    json_decref(answer);
    return rc < 0 ? rc : verdict;
}

/* The same for the whole job. */
static inline int rd_answer_job(const struct rd_job_question *question, char **json, struct rd_error *err)
{
    if (!json)
        return rd_fail_null(err, "json");
    json_t *answer;
    int verdict = rd_job_answer(question, &answer, err);
    return rd_answer_finish(verdict, answer, json, err);
}

#endif
