/* `verify`, for all the parts of a job. */
#include "format/verify.h"
#include "present/answers.h"

static int verify_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    return rd_verify_run(paths[0], ((const struct rd_query *)arg)->progress, answer, err);
}

int rd_verify(const char *path, const struct rd_progress *progress, char **json, struct rd_error *err)
{
    struct rd_query query = {.progress = progress};
    return rd_answer_job(&(struct rd_job_question){.runs = {path}, .ask = verify_part, .arg = &query}, json, err);
}
