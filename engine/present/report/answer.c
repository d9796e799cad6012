/* A report is as bad as the worst of its answers, and its summary begins with that one. */
#include "present/report/answer.h"

#include <string.h>

#include "present/check.h"
#include "ringdump/reader.h"

#define TRIGGERS_IN_WORDS 5
/* A divergence begins with a spike and ends in a NaN. A spike that came longer before is taken for another matter. */
#define STEPS_FROM_SPIKE_TO_NAN 100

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

enum sort { SPIKES, OTHER_FINDINGS };

/* The search has said more of a NaN than the finding `nonfinite` could. */
static bool is_of_sort(json_t *finding, enum sort sort)
{
    const char *check = rd_json_text(finding, "check");
    if (!strcmp(check, rd_check_name_text(RD_CHECK_SPIKE)))
        return sort == SPIKES;
    return sort == OTHER_FINDINGS && strcmp(check, rd_check_name_text(RD_CHECK_NONFINITE)) != 0;
}

/* Returns whether there are any. */
static bool say_findings_of(json_t *summary, json_t *check, enum sort sort, const char *prefix)
{
    json_t *findings = json_array(), *sentences = json_array(), *item;
    size_t i;
    json_array_foreach (json_object_get(check, "findings"), i, item)
        if (is_of_sort(item, sort))
            json_array_append(findings, item);
    rd_check_say_findings(sentences, findings);
    json_array_foreach (sentences, i, item)
        rd_say(summary, "%s%s", *json_string_value(item) == ' ' ? "" : prefix, json_string_value(item));
    json_decref(findings);
    json_decref(sentences);
    return i > 0;
}

static bool say_findings(json_t *summary, const struct rd_report_parts *parts, enum sort sort)
{
    bool of_a = say_findings_of(summary, parts->checks[0], sort, parts->diff ? "A: " : "");
    bool of_b = say_findings_of(summary, parts->checks[1], sort, "B: ");
    return of_a || of_b;
}

static bool was_checked(json_t *checked, enum rd_check_name check)
{
    json_t *name = json_string(rd_check_name_text(check));
    bool is_listed = contains(checked, name);
    json_decref(name);
    return is_listed;
}

/* The checks that met an obstacle. One that was made in part is listed as checked too. */
struct unchecked {
    size_t count;
    struct rd_error names; /* In its message. */
};

static struct unchecked list_unchecked(json_t *check, bool in_part)
{
    struct unchecked list = {};
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(check, "unchecked"), i, entry) {
        if (contains(json_object_get(check, "checked"), json_object_get(entry, "check")) != in_part)
            continue;
        struct rd_error before = list.names;
        rd_format(&list.names, "%s%s%s", before.message, list.count++ ? ", " : "", rd_json_text(entry, "check"));
    }
    return list;
}

/* A run with no updates was not meant for `check`, so its page is spared the list of what could not be checked. */
static void say_checked(json_t *summary, json_t *check)
{
    json_t *checked = json_object_get(check, "checked");
    if (json_array_size(json_object_get(check, "findings")))
        return;
    if (was_checked(checked, RD_CHECK_SPIKE))
        rd_say(summary, "No spike was found.");
    if (!was_checked(checked, RD_CHECK_NEVER_MOVES))
        return;
    struct unchecked wholly = list_unchecked(check, false), partly = list_unchecked(check, true);
    rd_say(summary, "No silent training bug was found, by %zu of the %zu checks%s.", json_array_size(checked),
           json_array_size(checked) + wholly.count,
           verdict_of(check) == RD_CLEAN ? "" : ", but `ringdump check` could not clear the run");
    if (wholly.count)
        rd_say(summary, "Could not check %s (see `ringdump check`).", wholly.names.message);
    if (partly.count)
        rd_say(summary, "Could only partly check %s (see `ringdump check`).", partly.names.message);
}

int rd_report_answer(const struct rd_report_parts *parts, json_t **answer, struct rd_error *err)
{
    json_t *summary = json_array(), *triggers = list_triggers(parts->events);
    const char *name = rd_json_text(say_answers(summary, parts, RD_FOUND), "verdict");
    /* A spike names the tensor that moved first, and its trigger may name a victim. */
    bool has_findings = say_findings(summary, parts, SPIKES);
    say_triggers(summary, triggers, parts->diff);
    has_findings |= say_findings(summary, parts, OTHER_FINDINGS);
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

/* The step of the first finding of a sort from `least_step` on, in A or else in B, or -1. */
static int64_t step_of_finding(json_t *answer, enum sort sort, int64_t least_step)
{
    static const char *const checks[] = {"check", "check_b"};
    for (size_t side = 0; side < rd_countof(checks); side++) {
        size_t i;
        json_t *finding;
        json_array_foreach (json_object_get(json_object_get(answer, checks[side]), "findings"), i, finding)
            if (is_of_sort(finding, sort) && rd_json_int(finding, "step") >= least_step)
                return rd_json_int(finding, "step");
    }
    return -1;
}

static json_t *first_record_of(json_t *answer, const char *key)
{
    json_t *part = json_object_get(answer, key), *first = json_object_get(part, "first");
    return json_is_object(first) && verdict_of(part) == RD_FOUND ? first : NULL;
}

int64_t rd_report_opening_step(json_t *answer)
{
    json_t *difference = first_record_of(answer, "diff"), *nan = first_record_of(answer, "nan");
    if (difference)
        return rd_json_int(difference, "step");
    nan = nan ? nan : first_record_of(answer, "nan_b");
    int64_t spike = step_of_finding(answer, SPIKES, nan ? rd_json_int(nan, "step") - STEPS_FROM_SPIKE_TO_NAN : 0);
    if (nan)
        return spike < 0 ? rd_json_int(nan, "step") : rd_min(spike, rd_json_int(nan, "step"));
    if (spike >= 0)
        return spike;
    json_t *trigger = json_array_get(json_object_get(answer, "triggers"), 0);
    return trigger ? rd_json_int(trigger, "first_step") : step_of_finding(answer, OTHER_FINDINGS, 0);
}
