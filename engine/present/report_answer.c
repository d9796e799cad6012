/* A report is as bad as the worst of its answers, and its summary begins with that one. */
#include "present/report_answer.h"

#include <string.h>

#include "present/check.h"
#include "ringdump/reader.h"

#define TRIGGERS_IN_WORDS 5

static int verdict_of(json_t *answer)
{
    const char *name = rd_json_text(answer, "verdict");
    if (!strcmp(name, "different") || !strcmp(name, "nonfinite"))
        return RD_FOUND;
    return strcmp(name, "incomplete") ? RD_CLEAN : RD_INCOMPLETE;
}

static bool contains(json_t *array, json_t *value)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), value))
            return true;
    return false;
}

/* Add the search of one run of two. Each sentence names the run, so that none can be taken for a word on both. */
static void say_search(json_t *summary, const char *run, json_t *nan, json_t *diff)
{
    size_t i;
    json_t *sentence;
    json_array_foreach (json_object_get(nan, "summary"), i, sentence) {
        if (i == 0 && verdict_of(nan) == RD_CLEAN)
            rd_say(summary, "%s: The search for NaN and infinity found no fault in %lld records.", run,
                   rd_json_int(nan, "records"));
        else if (!contains(json_object_get(diff, "summary"), sentence))
            rd_say(summary, "%s: %s", run, json_string_value(sentence));
    }
}

/* Add the sentences of the searches and the diff that have this verdict. Returns the first such answer, or NULL. */
static json_t *say_answers(json_t *summary, const struct rd_report_parts *parts, int verdict)
{
    static const char *const runs[] = {NULL, "A", "B"};
    json_t *answers[] = {parts->diff, parts->nans[0], parts->nans[1]}, *first = NULL;
    for (size_t i = 0; i < rd_countof(answers); i++) {
        if (!answers[i] || verdict_of(answers[i]) != verdict)
            continue;
        first = first ? first : answers[i];
        if (parts->diff && runs[i])
            say_search(summary, runs[i], answers[i], parts->diff);
        else
            json_array_extend(summary, json_object_get(answers[i], "summary"));
    }
    return first;
}

static json_t *list_triggers(json_t *events)
{
    json_t *triggers = json_array(), *event;
    size_t i;
    json_array_foreach (events, i, event) {
        const char *type = rd_json_text(event, "event");
        if (!strcmp(type, "trigger") || !strcmp(type, "exception") || !strcmp(type, "change"))
            json_array_append(triggers, event);
    }
    return triggers;
}

static void say_triggers(json_t *summary, json_t *triggers, bool names_run)
{
    for (size_t i = 0; i < rd_min(json_array_size(triggers), TRIGGERS_IN_WORDS); i++) {
        json_t *event = json_array_get(triggers, i);
        const char *type = rd_json_text(event, "event"), *message = rd_json_text(event, "message");
        const char *what = *type == 't' ? "A trigger fired" : *type == 'e' ? "An op failed" : "Watched memory changed";
        rd_say(summary, "%s%s%s at step %lld on rank %lld: %s.", names_run ? rd_json_text(event, "run") : "",
               names_run ? ": " : "", what, rd_json_int(event, "first_step"), rd_json_int(event, "rank"),
               message ? message : "");
    }
    if (json_array_size(triggers) > TRIGGERS_IN_WORDS)
        rd_say(summary, "The table of events has more.");
}

/* The search has said more of a NaN than this finding could. Returns whether there are any others. */
static bool say_findings(json_t *summary, json_t *check, const char *prefix)
{
    json_t *findings = json_array(), *sentences = json_array(), *item;
    size_t i;
    json_array_foreach (json_object_get(check, "findings"), i, item)
        if (strcmp(rd_json_text(item, "check"), rd_check_name_text(RD_CHECK_NONFINITE)) != 0)
            json_array_append(findings, item);
    rd_check_say_findings(sentences, findings);
    json_array_foreach (sentences, i, item)
        rd_say(summary, "%s%s", *json_string_value(item) == ' ' ? "" : prefix, json_string_value(item));
    json_decref(findings);
    json_decref(sentences);
    return i > 0;
}

/* A run with no updates was not meant for `check`, so its page is spared the list of what could not be checked. */
static void say_checked(json_t *summary, json_t *check)
{
    json_t *checked = json_object_get(check, "checked"), *name = json_string(rd_check_name_text(RD_CHECK_NEVER_MOVES));
    if (contains(checked, name) && !json_array_size(json_object_get(check, "findings")))
        rd_say(summary, "No silent training bug was found, by %zu of the %d checks%s.", json_array_size(checked),
               RD_CHECK_END, verdict_of(check) == RD_CLEAN ? "" : ", but `ringdump check` could not clear the run");
    json_decref(name);
}

int rd_report_answer(const struct rd_report_parts *parts, json_t **answer, struct rd_error *err)
{
    json_t *summary = json_array(), *triggers = list_triggers(parts->events);
    const char *name = rd_json_text(say_answers(summary, parts, RD_FOUND), "verdict");
    say_triggers(summary, triggers, parts->diff);
    bool has_findings = say_findings(summary, parts->checks[0], parts->diff ? "A: " : "");
    has_findings |= say_findings(summary, parts->checks[1], "B: ");
    if (!name && (has_findings || json_array_size(triggers)))
        name = has_findings ? "findings" : "triggered";
    int verdict = RD_FOUND;
    static const int milder[] = {RD_INCOMPLETE, RD_CLEAN};
    for (size_t i = 0; i < rd_countof(milder); i++) {
        json_t *first = say_answers(summary, parts, milder[i]);
        if (!name && first) {
            name = rd_json_text(first, "verdict");
            verdict = milder[i];
        }
    }
    if (!parts->diff)
        say_checked(summary, parts->checks[0]);
    json_t *covered = json_object_get(parts->diff ? parts->diff : parts->nans[0], "covered");
    *answer = json_pack("{ss sO sO? sO? sO sO? so so sO?}", "verdict", name, "nan", parts->nans[0], "nan_b",
                        parts->nans[1], "diff", parts->diff, "check", parts->checks[0], "check_b", parts->checks[1],
                        "triggers", triggers, "summary", summary, "covered", covered);
    return *answer ? verdict : rd_fail_memory(err);
}
