#include "analysis/check_findings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAMES_IN_WORDS 3
#define RANKS_IN_WORDS 4
#define FINDINGS_IN_WORDS 10

static const struct {
    const char *name, *headline;
} checks[RD_CHECK_END] = {
    [RD_CHECK_NONFINITE] = {"nonfinite", "Weights or state are not finite"},
    [RD_CHECK_REPLICA_DRIFT] = {"replica_drift", "Replicas differ"},
    [RD_CHECK_SAME_BATCH] = {"same_batch", "Ranks are fed the same batch"},
    [RD_CHECK_SKIPPED_STEPS] = {"skipped_steps", "The loss scaler keeps skipping steps"},
    [RD_CHECK_NO_GRADIENT] = {"no_gradient", "Parameters get no gradient"},
    [RD_CHECK_NEVER_MOVES] = {"never_moves", "Parameters get a gradient and do not move"},
    [RD_CHECK_LOST_UPDATES] = {"lost_updates", "Updates are lost to rounding"},
    [RD_CHECK_F16_RANGE] = {"f16_range", "Values would overflow f16"},
};

const char *rd_check_name_text(enum rd_check_name check)
{
    return checks[check].name;
}

/* Until the findings are listed, their names and ranks are the keys of objects. */
json_t *rd_check_add(struct rd_check_findings *findings, const struct rd_symptom *symptom)
{
    json_t **groups = &findings->groups[symptom->check];
    const char *model = symptom->model ? symptom->model : "";
    char key[RD_MAX_NAME_BYTES + sizeof(struct rd_error)];
    snprintf(key, sizeof(key), "%" PRId64 " %s %s", symptom->group, symptom->cause, model);
    *groups = *groups ? *groups : json_object();
    if (!json_object_get(*groups, key))
        json_object_set_new(*groups, key,
                            json_pack("{ss s{} sI s{} ss ss}", "check", checks[symptom->check].name, "names", "step",
                                      (json_int_t)INT64_MAX, "ranks", "cause", symptom->cause, "model", model));
    json_t *finding = json_object_get(*groups, key);
    findings->lacks_memory |= !finding;
    if (symptom->name)
        json_object_set_new(json_object_get(finding, "names"), symptom->name, json_true());
    if (symptom->step < rd_json_int(finding, "step")) {
        json_t *sentences = json_array();
        rd_say(sentences, "%s", symptom->evidence);
        json_object_set(finding, "evidence", json_array_get(sentences, 0));
        json_object_set_new(finding, "step", json_integer(symptom->step));
        json_decref(sentences);
    }
    return finding;
}

void rd_check_add_rank(json_t *finding, uint32_t rank)
{
    char key[16];
    snprintf(key, sizeof(key), "%u", rank);
    json_t *ranks = json_object_get(finding, "ranks");
    if (!json_object_get(ranks, key))
        json_object_set_new(ranks, key, json_integer(rank));
}

static int by_number(const void *left, const void *right)
{
    json_int_t x = *(const json_int_t *)left, y = *(const json_int_t *)right;
    return (x > y) - (x < y);
}

static json_t *list_ranks(json_t *ranks)
{
    json_int_t *numbers = calloc(json_object_size(ranks) + 1, sizeof(*numbers));
    if (!numbers)
        return NULL;
    size_t count = 0;
    for (void *at = json_object_iter(ranks); at; at = json_object_iter_next(ranks, at))
        numbers[count++] = json_integer_value(json_object_iter_value(at));
    qsort(numbers, count, sizeof(*numbers), by_number);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(numbers[i]));
    free(numbers);
    return list;
}

json_t *rd_check_list_findings(const struct rd_check_findings *findings, bool names_models)
{
    json_t *list = json_array(), *finding;
    const char *key;
    for (int check = 0; check < RD_CHECK_END; check++) {
        json_object_foreach (findings->groups[check], key, finding) {
            json_t *listed = json_copy(finding), *names = json_array(), *set = json_object_get(finding, "names");
            for (void *at = json_object_iter(set); at; at = json_object_iter_next(set, at))
                json_array_append_new(names, json_string(json_object_iter_key(at)));
            json_object_set_new(listed, "names", names);
            json_object_set_new(listed, "ranks", list_ranks(json_object_get(finding, "ranks")));
            if (!names_models || !*rd_json_text(listed, "model"))
                json_object_del(listed, "model");
            json_array_append_new(list, listed);
        }
    }
    return list;
}

/* "a", "a and b", or "a, b, c and 5 more". */
static struct rd_error in_words(json_t *items, size_t most)
{
    struct rd_error text = {0};
    size_t count = json_array_size(items);
    for (size_t i = 0; i < count && i <= most; i++) {
        struct rd_error before = text;
        const char *joint = i == 0 ? "" : i + 1 == count || i == most ? " and " : ", ";
        json_t *item = json_array_get(items, i);
        if (i == most && count > most + 1)
            rd_format(&text, "%s%s%zu more", before.message, joint, count - most);
        else if (json_is_string(item))
            rd_format(&text, "%s%s%.100s", before.message, joint, json_string_value(item));
        else
            rd_format(&text, "%s%s%lld", before.message, joint, json_integer_value(item));
    }
    return text;
}

void rd_check_say_findings(json_t *summary, json_t *list)
{
    size_t count = json_array_size(list);
    for (size_t i = 0; i < rd_min(count, FINDINGS_IN_WORDS); i++) {
        json_t *finding = json_array_get(list, i), *ranks = json_object_get(finding, "ranks"),
               *names = json_object_get(finding, "names");
        int check = 0;
        while (strcmp(checks[check].name, rd_json_text(finding, "check")) != 0)
            check++;
        const char *model = rd_json_text(finding, "model");
        rd_say(summary, "%s%s%s, from step %lld on rank%s %s%s%s.", checks[check].headline, model ? " in " : "",
               model ? model : "", rd_json_int(finding, "step"), json_array_size(ranks) == 1 ? "" : "s",
               in_words(ranks, RANKS_IN_WORDS).message, json_array_size(names) ? ": " : "",
               in_words(names, NAMES_IN_WORDS).message);
        rd_say(summary, "  %s", rd_json_text(finding, "evidence"));
        rd_say(summary, "  %s", rd_json_text(finding, "cause"));
    }
    if (count > FINDINGS_IN_WORDS)
        rd_say(summary, "There are %zu more findings (--json lists all).", count - FINDINGS_IN_WORDS);
}

void rd_check_findings_free(struct rd_check_findings *findings)
{
    for (int check = 0; check < RD_CHECK_END; check++)
        json_decref(findings->groups[check]);
    json_decref(findings->notes);
}
