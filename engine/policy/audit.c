/* Warnings about selectors that matched none of a program's taps. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "policy/select.h"
#include "policy/values.h"

/* A suggestion takes an edit distance for each tap, so both counts are bounded. */
#define MAX_SUGGESTIONS 20
#define MAX_SUGGESTION_TAPS 10000

enum field { FIELD_NAME, FIELD_MODEL, FIELD_OP_TYPE, FIELD_COUNT };

struct audit {
    const struct rd_tap_entry *const *taps;
    size_t tap_count;
    struct rd_keys seen[FIELD_COUNT]; /* Each tap's field, both under its model and under no model. */
    json_t *warnings;
    const char *model; /* Only taps of this model count, unless it is NULL. */
    char place[64];
};

static const char *field_of(const struct rd_tap_entry *tap, enum field field)
{
    if (field == FIELD_MODEL)
        return tap->model;
    if (field == FIELD_OP_TYPE)
        return tap->op_type;
    return tap->name;
}

static const char *find_nearest(const struct audit *audit, const char *selector, enum field field)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < rd_min(audit->tap_count, MAX_SUGGESTION_TAPS); i++) {
        const char *text = field_of(audit->taps[i], field);
        if (!*text || audit->taps[i]->kind == RD_KIND_ROWS ||
            (audit->model && strcmp(audit->model, audit->taps[i]->model) != 0))
            continue;
        size_t distance = rd_edit_distance(selector, text);
        if (distance < least) {
            nearest = text;
            least = distance;
        }
    }
    return nearest;
}

static void warn_unmatched(const struct audit *audit, const char *key, const char *selector, enum field field)
{
    const char *nearest = NULL;
    if (json_array_size(audit->warnings) < MAX_SUGGESTIONS)
        nearest = find_nearest(audit, selector, field);
    if (nearest)
        rd_say(audit->warnings, "%s.%s: \"%s\" matched nothing; the nearest is %s", audit->place, key, selector,
               nearest);
    else
        rd_say(audit->warnings, "%s.%s: \"%s\" matched nothing", audit->place, key, selector);
}

static void audit_patterns(const struct audit *audit, const char *key, json_t *list, const struct rd_patterns *patterns)
{
    if (json_array_size(list) == 0)
        return;
    bool *matched = calloc(patterns->all.count, sizeof(*matched));
    if (!matched) {
        rd_say(audit->warnings, "ringdump.%s: out of memory while checking which patterns matched", key);
        return;
    }
    /* A pattern that was meant for modules has not found one if it matches only the rows. */
    bool counts_rows = strcmp(key, "exclude") == 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        counts_rows |= strcmp(json_string_value(json_array_get(list, i)), "rows") == 0;
    for (size_t i = 0; i < audit->tap_count; i++)
        if (counts_rows || audit->taps[i]->kind != RD_KIND_ROWS)
            rd_patterns_mark(patterns, audit->taps[i], matched);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *pattern = json_string_value(json_array_get(list, i));
        if (!matched[rd_patterns_number(patterns, pattern)])
            warn_unmatched(audit, key, pattern, FIELD_NAME);
    }
    free(matched);
}

static void add_seen(struct rd_keys *seen, const char *model, struct rd_slice name)
{
    rd_keys_add(seen, (struct rd_key){.name = name});
    rd_keys_add(seen, (struct rd_key){.model = model, .name = name});
}

static int index_taps(struct audit *audit)
{
    for (size_t i = 0; i < audit->tap_count; i++) {
        const struct rd_tap_entry *tap = audit->taps[i];
        struct rd_slice names[RD_MAX_TAP_NAMES];
        size_t count = rd_names_of_tap(tap, names);
        for (size_t j = 0; j < count; j++)
            add_seen(&audit->seen[FIELD_NAME], tap->model, names[j]);
        add_seen(&audit->seen[FIELD_MODEL], tap->model, rd_slice_of(tap->model));
        add_seen(&audit->seen[FIELD_OP_TYPE], tap->model, rd_slice_of(tap->op_type));
    }
    for (size_t field = 0; field < FIELD_COUNT; field++)
        if (rd_keys_sort(&audit->seen[field]) < 0)
            return -ENOMEM;
    return 0;
}

static void audit_name(const struct audit *audit, const char *key, const char *name, enum field field)
{
    if (rd_keys_find(&audit->seen[field], audit->model, rd_slice_of(name)).count == 0)
        warn_unmatched(audit, key, name, field);
}

/* The list's items are names; or, if `member` is given, objects with a name in that member. */
static void audit_names(const struct audit *audit, json_t *entry, const char *key, const char *member, enum field field)
{
    json_t *list = json_object_get(entry, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i);
        audit_name(audit, key, member ? rd_json_text(item, member) : json_string_value(item), field);
    }
}

static void audit_entry(struct audit *audit, json_t *entry, size_t number)
{
    const char *model = rd_json_text(entry, "model_name");
    snprintf(audit->place, sizeof(audit->place), "dump_list[%zu]", number);
    audit->model = NULL;
    if (model)
        audit_name(audit, "model_name", model, FIELD_MODEL);
    audit->model = model;
    audit_names(audit, entry, "layer", NULL, FIELD_NAME);
    audit_names(audit, entry, "watcher_nodes", NULL, FIELD_NAME);
    audit_names(audit, entry, "opname_range", "begin", FIELD_NAME);
    audit_names(audit, entry, "opname_range", "end", FIELD_NAME);
    audit_names(audit, entry, "opname_blacklist", "name", FIELD_NAME);
    audit_names(audit, entry, "optype_blacklist", "name", FIELD_OP_TYPE);
}

static void audit_dump_list(struct audit *audit, json_t *list)
{
    if (index_taps(audit) == 0) {
        for (size_t i = 0; i < json_array_size(list); i++)
            audit_entry(audit, json_array_get(list, i), i);
    } else {
        rd_say(audit->warnings, "dump_list: out of memory while checking which names matched");
    }
    for (size_t field = 0; field < FIELD_COUNT; field++)
        rd_keys_free(&audit->seen[field]);
}

void rd_select_unmatched(const struct rd_config *config, const struct rd_tap_entry *const *taps, size_t count,
                         json_t *warnings)
{
    if (!warnings)
        return;
    struct audit audit = {.taps = taps, .tap_count = count, .warnings = warnings, .place = "ringdump"};
    audit_patterns(&audit, "trigger_names", config->settings.trigger_names, &config->trigger_names);
    audit_patterns(&audit, "include", config->settings.include, &config->include);
    audit_patterns(&audit, "exclude", config->settings.exclude, &config->exclude);
    const struct rd_acl *acl = &config->acl;
    if (acl->status && !rd_acl_exception_scene(acl) && json_array_size(acl->list) > 0)
        audit_dump_list(&audit, acl->list);
}
