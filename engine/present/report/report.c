/* The report: survey the runs, ask every question of them, and put it all in one page. */
#include <stdio.h>

#include "present/report/answer.h"
#include "present/report/checks.h"
#include "present/report/page.h"
#include "present/report/survey.h"

/* The survey is of the part of the job that was asked about last. */
struct reporting {
    struct rd_query query;
    struct rd_survey survey;
    char part[NAME_MAX + 1];
};

/* The survey, and each run's own answers. */
static int read_runs(struct rd_survey *survey, const char *const *paths, const struct rd_progress *progress,
                     struct rd_report_parts *parts, struct rd_error *err)
{
    struct rd_report_checks checks = {.paths = {paths[RD_SIDE_A], paths[RD_SIDE_B]}};
    uint64_t records = 0;
    for (int side = 0; side < survey->run_count; side++) {
        checks.filters[side] = &survey->runs[side].reading.filter;
        records += survey->runs[side].reading.run->status.records;
    }
    rd_report_checks_begin(&checks, records);
    int rc = rd_survey_read(survey, parts->nans);
    if (rc == 0)
        rc = rd_report_checks_wait(&checks, progress, err);
    else
        rd_report_checks_cancel(&checks);
    for (int side = 0; side < survey->run_count; side++)
        parts->checks[side] = checks.answers[side];
    return rc;
}

static int report_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    struct reporting *reporting = arg;
    const struct rd_query *query = &reporting->query;
    struct rd_survey *survey = &reporting->survey;
    snprintf(reporting->part, sizeof(reporting->part), "%s", part);
    rd_survey_close(survey);
    int rc = rd_survey_open(survey, paths, query, err);
    struct rd_report_parts parts = {.events = survey->events};
    if (rc == 0)
        rc = read_runs(survey, paths, query->progress, &parts, err);
    if (rc == 0 && paths[RD_SIDE_B])
        rc = rd_diff_answer(part, paths, query, &survey->listener, &parts.diff, err);
    if (rc >= 0)
        rc = rd_report_answer(&parts, answer, err);
    for (int side = 0; side < 2; side++) {
        json_decref(parts.nans[side]);
        json_decref(parts.checks[side]);
    }
    json_decref(parts.diff);
    return rc;
}

/* The page has the survey of the part that decided. */
static int write_page(const struct rd_job_question *question, const char *page, json_t *answer, struct rd_error *err)
{
    struct reporting *reporting = question->arg;
    struct rd_survey *survey = &reporting->survey;
    const char *part = rd_json_text(answer, "part");
    json_t *again = NULL;
    int rc = part && strcmp(part, reporting->part) != 0 ? rd_job_ask_part(question, part, &again, err) : 0;
    json_decref(again);
    int64_t opening_step = rd_report_opening_step(answer);
    if (rc >= 0)
        rc = rd_survey_read_histograms(survey, opening_step);
    if (rc < 0)
        return rc;
    mode_t mode = 0777;
    for (int side = 0; side < survey->run_count; side++)
        mode &= rd_run_file_mode(survey->runs[side].reading.run);
    json_t *data = rd_survey_object(survey);
    if (json_object_update_new(data, json_pack("{sO sI}", "answer", answer, "opening_step", (json_int_t)opening_step)) <
        0)
        rc = rd_fail_memory(err);
    else
        rc = rd_page_write(page, mode, data, err);
    json_decref(data);
    return rc;
}

int rd_report(const char *a, const char *b, const char *page, const struct rd_filter *filter,
              const struct rd_diff_options *given, const struct rd_progress *progress, char **json,
              struct rd_error *err)
{
    if (!page || !json)
        return rd_fail_null(err, page ? "json" : "page");
    *json = NULL;
    struct rd_diff_options options;
    int rc = rd_diff_read_options(&options, given, err);
    if (rc < 0)
        return rc;
    if (!b && (options.flags || options.noise || options.names || options.tolerance || options.precision))
        return rd_fail(err, -EINVAL, "the options of a diff need a second run");
    struct reporting reporting = {.query = {.filter = filter, .options = &options, .progress = progress}};
    struct rd_job_question question = {.runs = {a, b, options.noise}, .ask = report_part, .arg = &reporting};
    json_t *answer = NULL;
    rc = rd_page_check_path(page, err);
    if (rc == 0)
        rc = rd_job_answer(&question, &answer, err);
    int written = rc < 0 ? 0 : write_page(&question, page, answer, err);
    rd_survey_close(&reporting.survey);
    return rd_answer_finish(written < 0 ? written : rc, answer, json, err);
}
