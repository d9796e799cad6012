/* A report is as bad as the worst of its answers, and its summary begins with that one. */
#include "analysis/report_answer.h"

#include <string.h>

#include "ringdump/reader.h"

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

int rd_report_answer(json_t *nans[2], json_t *diff, json_t **answer, struct rd_error *err)
{
    json_t *parts[] = {diff, nans[0], nans[1]}, *summary = json_array();
    static const char *const runs[] = {NULL, "A", "B"};
    static const int worst_first[] = {RD_FOUND, RD_INCOMPLETE, RD_CLEAN};
    json_t *deciding = NULL;
    for (size_t level = 0; level < rd_countof(worst_first); level++) {
        for (size_t i = 0; i < rd_countof(parts); i++) {
            if (!parts[i] || verdict_of(parts[i]) != worst_first[level])
                continue;
            if (!deciding)
                deciding = parts[i];
            if (diff && runs[i])
                say_search(summary, runs[i], parts[i], diff);
            else
                json_array_extend(summary, json_object_get(parts[i], "summary"));
        }
    }
    json_t *covered = json_object_get(diff ? diff : nans[0], "covered");
    *answer = json_pack("{sO sO sO? sO? so sO?}", "verdict", json_object_get(deciding, "verdict"), "nan", nans[0],
                        "nan_b", nans[1], "diff", diff, "summary", summary, "covered", covered);
    return *answer ? verdict_of(deciding) : rd_fail_memory(err);
}
