/* One answer for a whole job. `ringdump run` gives each further process a run within the first one's folder, as release
 * 0.2.0 did each further model. Those runs and the first are the job's parts. */
#ifndef RD_JOB_H
#define RD_JOB_H

#include "base/json.h"

#define RD_JOB_MOST_RUNS 3 /* A diff has two, and perhaps a third for its noise. */
#define RD_MAIN_PART "."
#define RD_PASSED_OVER "Passed over:" /* A sentence that begins so is kept, whichever part it is about. */

struct rd_job_question {
    const char *runs[RD_JOB_MOST_RUNS]; /* The first is required. Their parts are paired by name. */
    /* Answer for one part, given its path in each run. Returns a verdict or an error. -ENOENT means that there is
     * nothing to answer for. */
    int (*ask)(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err);
    /* Whether the part lacks no record, and has none that the question is about. It then decides nothing. Optional. */
    bool (*is_blank)(json_t *answer);
    void *arg;
};

/* Returns the verdict of the worst part, and its answer. If the job has several parts, the answer gains the keys `part`
 * and `parts`, and its summary names them all. */
int rd_job_answer(const struct rd_job_question *question, json_t **answer, struct rd_error *err);
/* Ask about one part alone. */
int rd_job_ask_part(const struct rd_job_question *question, const char *part, json_t **answer, struct rd_error *err);

/* For a command that takes only one part: add a sentence for each of the others. */
void rd_job_say_other_parts(json_t *sentences, const char *path);

/* Whether an answer's `status` says that no record is missing. */
static inline bool rd_status_is_complete(json_t *status)
{
    return json_is_true(json_object_get(status, "complete"));
}

#endif
