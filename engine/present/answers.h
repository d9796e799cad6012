/* The answers as JSON objects, for the public calls and the report to build on. Each is of one part of a job, and
 * returns a verdict or an error. */
#ifndef RD_PRESENT_ANSWERS_H
#define RD_PRESENT_ANSWERS_H

#include "answers/question.h"
#include "present/job.h"
#include "present/words.h"

/* What a public call passes on to the answer for each part of the job. */
struct rd_query {
    const struct rd_filter *filter;
    const struct rd_diff_options *options; /* They have been checked. */
    const struct rd_progress *progress;
    bool is_strict;
};

int rd_nan_answer(const char *path, const struct rd_query *query, json_t **answer, struct rd_error *err);
/* The same for a run that is open. `onlooker` may be NULL. */
int rd_nan_answer_of(struct rd_reading *reading, bool strict, const struct rd_onlooker *onlooker, json_t **answer);
int rd_check_answer(const char *path, const struct rd_query *query, json_t **answer, struct rd_error *err);
/* `paths` ends with the noise run, or NULL. `listener` may be NULL. */
int rd_diff_answer(const char *part, const char *const *paths, const struct rd_query *query,
                   struct rd_diff_listener *listener, json_t **answer, struct rd_error *err);
/* Check a caller's options, which may be NULL, and copy them. */
int rd_diff_read_options(struct rd_diff_options *options, const struct rd_diff_options *given, struct rd_error *err);

/* gaps.c. Add a sentence, if records may be missing from the run. */
void rd_say_gaps(json_t *sentences, const struct rd_run *run);
/* If the filter has several patterns, add a sentence for each that matches no tap of the catalogs, which hold what
 * passed the filter. `other` may be NULL. */
void rd_say_unmatched_patterns(json_t *sentences, const struct rd_filter *filter, const struct rd_catalog *catalog,
                               const struct rd_catalog *other);

/* restarts.c. Add sentences if steps come from several attempts, if the ranks were not restarted together, or if a
 * replaced step has a NaN. `found` is the record that the answer names, or NULL. */
void rd_say_attempts(json_t *sentences, struct rd_reading *reading, const struct rd_copy *found);

/* Whether the filter matched nothing in a run that lacks no record. */
static inline bool rd_answer_is_blank(json_t *answer)
{
    return !rd_json_int(json_object_get(answer, "covered"), "names") &&
           rd_status_is_complete(json_object_get(answer, "status"));
}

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
