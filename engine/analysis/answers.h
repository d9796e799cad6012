/* The analyses as JSON objects, for the report to build on. Each returns a verdict or an error. */
#ifndef RD_ANSWERS_H
#define RD_ANSWERS_H

#include "analysis/catalog.h"

int rd_nan_answer(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, json_t **answer,
                  struct rd_error *err);

/* Told of each record of run A that was compared, with its relative error: NaN if that is not known. */
struct rd_diff_listener {
    void (*hear)(struct rd_diff_listener *listener, const struct rd_tap_entry *tap, int64_t step, double error,
                 bool differs);
};

int rd_diff_answer(const char *a, const char *b, const struct rd_filter *filter, const struct rd_diff_options *options,
                   const struct rd_progress *progress, struct rd_diff_listener *listener, json_t **answer,
                   struct rd_error *err);

/* caveats.c. Add a sentence, if records may be missing from the run. */
void rd_say_gaps(json_t *sentences, const struct rd_run *run);
/* Or if steps come from several attempts. `found` is the record that the answer names, or NULL. */
void rd_say_attempts(json_t *sentences, const struct rd_run *run, const struct rd_filter *filter, json_t *found);

/* Give a public call's result: the answer as text, and the verdict. */
static inline int rd_answer_finish(int verdict, json_t *answer, char **json, struct rd_error *err)
{
    *json = NULL;
    int rc = verdict < 0 ? verdict : rd_json_finish(json_incref(answer), json, err);
    json_decref(answer);
    return rc < 0 ? rc : verdict;
}

#endif
