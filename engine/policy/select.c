#include "policy/select.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "policy/values.h"

static bool matches(const char *pattern, const char *name)
{
    return !strcmp(pattern, name) || !fnmatch(pattern, name, 0);
}

static bool equals(const char *a, const char *b)
{
    return !strcmp(a, b);
}

/* A parameter answers to its owner's name too: "mlp.weight" to "mlp". */
static bool answers_to(const char *text, bool (*test)(const char *, const char *), const struct rd_tap_entry *tap)
{
    char owner[RD_MAX_NAME_BYTES + 1];
    const char *dot = tap->kind == RD_KIND_PARAM || tap->kind == RD_KIND_PARAM_GRAD ? strrchr(tap->name, '.') : NULL;
    *(char *)mempcpy(owner, tap->name, dot ? (size_t)(dot - tap->name) : 0) = 0;
    return test(text, tap->name) || (dot && test(text, owner));
}

static bool any_of(json_t *texts, bool (*test)(const char *, const char *), const struct rd_tap_entry *tap)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        if (answers_to(json_string_value(json_array_get(texts, i)), test, tap))
            return true;
    return false;
}

static bool blacklisted(json_t *blacklist, const char *name, const struct rd_tap_entry *tap)
{
    json_t *entry, *position;
    size_t i, j;
    json_array_foreach (blacklist, i, entry) {
        json_array_foreach (equals(rd_json_text(entry, "name"), name) ? json_object_get(entry, "pos") : NULL, j,
                            position) {
            uint32_t kind, index;
            if (rd_acl_position(json_string_value(position), &kind, &index) && kind == tap->kind && index == tap->index)
                return true;
        }
    }
    return false;
}

static bool mode_allows(const struct rd_acl *acl, const struct rd_tap_entry *tap)
{
    if (acl->level != RD_LEVEL_ALL && (acl->level == RD_LEVEL_KERNEL) != !!(tap->flags & RD_TAP_KERNEL))
        return false;
    if (tap->kind == RD_KIND_INPUT || tap->kind == RD_KIND_GRAD_INPUT)
        return acl->mode != RD_MODE_OUTPUT;
    if (tap->kind == RD_KIND_OUTPUT || tap->kind == RD_KIND_GRAD_OUTPUT)
        return acl->mode != RD_MODE_INPUT;
    return tap->kind != RD_KIND_WORKSPACE || acl->mode == RD_MODE_ALL;
}

static uint32_t select_by_list(const struct rd_acl *acl, const struct rd_tap_entry *tap, bool *named)
{
    /* The op switch takes in every op outside a model, unless an entry with an empty model_name narrows them. */
    bool outside = !*tap->model, narrowed = false, banned = false;
    uint32_t verdict = 0;
    json_t *entry;
    size_t i;
    json_array_foreach (acl->list, i, entry) {
        const char *model = rd_json_text(entry, "model_name");
        json_t *layer = json_object_get(entry, "layer");
        bool ranges = json_array_size(json_object_get(entry, "opname_range"));
        if (model && !equals(model, tap->model))
            continue;
        narrowed |= model != NULL;
        if (json_array_size(layer) ? any_of(layer, equals, tap) : !ranges)
            verdict |= RD_TAP_ON;
        *named |= any_of(layer, equals, tap);
        verdict |= ranges ? RD_TAP_IF_IN_RANGE | RD_TAP_MOVES_RANGES : 0;
        banned = banned || blacklisted(json_object_get(entry, "optype_blacklist"), tap->op_type, tap) ||
                 blacklisted(json_object_get(entry, "opname_blacklist"), tap->name, tap);
    }
    if (outside && acl->op_switch && !narrowed)
        verdict |= RD_TAP_ON;
    banned |= outside && !acl->op_switch && tap->kind != RD_KIND_TENSOR; /* A plain tensor is no op. */
    return banned || !mode_allows(acl, tap) ? verdict & RD_TAP_MOVES_RANGES : verdict;
}

static bool is_layer(json_t *entry, const struct rd_tap_entry *tap)
{
    json_t *layer = json_object_get(entry, "layer");
    return json_array_size(layer) ? any_of(layer, equals, tap) : !(tap->flags & RD_TAP_BY_NAME);
}

static bool is_watched(json_t *entry, const struct rd_tap_entry *tap)
{
    return (tap->kind == RD_KIND_OUTPUT || tap->kind == RD_KIND_PARAM || tap->kind == RD_KIND_TENSOR) &&
           any_of(json_object_get(entry, "watcher_nodes"), equals, tap);
}

bool rd_select_watch(const struct rd_config *config, const struct rd_tap_entry *after,
                     const struct rd_tap_entry *watched)
{
    for (size_t i = 0; i < json_array_size(config->acl.list); i++)
        if (is_layer(json_array_get(config->acl.list, i), after) &&
            is_watched(json_array_get(config->acl.list, i), watched))
            return !equals(after->name, watched->name) || !equals(after->model, watched->model);
    return false;
}

static uint32_t select_by_scene(const struct rd_acl *acl, const struct rd_tap_entry *tap, bool *named)
{
    uint32_t kind = tap->kind, verdict = 0;
    if (acl->scene != RD_SCENE_WATCHER) {
        bool result = kind == RD_KIND_OUTPUT || kind == RD_KIND_TENSOR;
        bool kept = result || kind == RD_KIND_INPUT || (kind == RD_KIND_WORKSPACE && !acl->debug);
        return kept ? RD_TAP_ON | RD_TAP_HOLD | RD_TAP_QUIET | (acl->debug && result ? RD_TAP_OVERFLOW : 0) : 0;
    }
    for (size_t i = 0; i < json_array_size(acl->list); i++) {
        verdict |= is_watched(json_array_get(acl->list, i), tap) ? RD_TAP_ON | RD_TAP_WATCHED : 0;
        verdict |= is_layer(json_array_get(acl->list, i), tap) && kind != RD_KIND_PARAM ? RD_TAP_WATCHES : 0;
    }
    *named = true;
    return verdict;
}

static uint32_t handling_of(const struct rd_config *config, const struct rd_tap_entry *tap, uint32_t verdict)
{
    const struct rd_settings *s = &config->settings;
    if (config->rules.judges && (!s->trigger_names || any_of(s->trigger_names, matches, tap)))
        verdict |= RD_TAP_JUDGE;
    if (config->rules.armed & RD_ARMED_RECORDER) /* It writes statistics always. */
        return (verdict & ~(uint32_t)RD_TAP_QUIET) | RD_TAP_HOLD | RD_TAP_STATS;
    if (verdict & RD_TAP_HOLD || rd_config_stats_only(config))
        return verdict | RD_TAP_STATS;
    return verdict | RD_TAP_PAYLOAD | (s->stats || verdict & RD_TAP_FOR_WRITER ? RD_TAP_STATS : 0);
}

uint32_t rd_select_tap(const struct rd_config *config, uint32_t rank, const struct rd_tap_entry *tap)
{
    const struct rd_settings *s = &config->settings;
    const struct rd_acl *acl = &config->acl;
    if (!rd_ranges_hold(&s->ranks, rank) || (acl->present && !acl->status))
        return 0;
    if (tap->flags & RD_TAP_SCALER)
        return rd_config_dumps(config) ? RD_TAP_ON | RD_TAP_STATS | RD_TAP_SCALER_REPORT : 0;
    bool named = s->include || !(tap->flags & RD_TAP_BY_NAME);
    uint32_t verdict = !acl->present                               ? RD_TAP_ON
                       : acl->debug || acl->scene != RD_SCENE_NONE ? select_by_scene(acl, tap, &named)
                                                                   : select_by_list(acl, tap, &named);
    if (!named || !(verdict & (RD_TAP_ON | RD_TAP_IF_IN_RANGE)) || !(s->kinds >> tap->kind & 1) ||
        (s->include && !any_of(s->include, matches, tap)) || any_of(s->exclude, matches, tap))
        return verdict & (RD_TAP_MOVES_RANGES | RD_TAP_WATCHES);
    return handling_of(config, tap, verdict);
}

bool rd_select_step(const struct rd_config *config, int64_t step)
{
    return (uint64_t)step % config->settings.every == 0 && rd_ranges_hold(&config->settings.steps, step) &&
           rd_ranges_hold(&config->acl.steps, step);
}

/* The end op has several tensors, so a range closes only when the next op comes. */
static bool walk_range(json_t *states, const char *number, json_t *range, const char *name)
{
    json_t *state = json_object_get(states, number);
    bool at_end = equals(rd_json_text(range, "end"), name);
    bool open = json_is_true(state) || (state && at_end) || equals(rd_json_text(range, "begin"), name);
    if (open)
        json_object_set_new(states, number, json_boolean(!at_end));
    else
        json_object_del(states, number);
    return open;
}

bool rd_select_range(const struct rd_config *config, struct rd_range_walk *walk, const struct rd_tap_entry *tap,
                     bool runs)
{
    char key[2 * RD_MAX_NAME_BYTES + 2], number[48];
    size_t i, j;
    snprintf(key, sizeof(key), "%s" RD_NOT_TEXT "%s", tap->model, tap->name);
    if (!runs)
        return json_is_true(json_object_get(walk->inside, key));
    bool inside = false;
    json_t *entry, *range;
    json_array_foreach (config->acl.list, i, entry) {
        json_array_foreach (json_object_get(entry, "opname_range"), j, range) {
            snprintf(number, sizeof(number), "%zu %zu", i, j);
            inside |= equals(rd_json_text(entry, "model_name"), tap->model) &&
                      walk_range(walk->states, number, range, tap->name);
        }
    }
    json_object_set_new_nocheck(walk->inside, key, json_boolean(inside));
    return inside;
}

struct audit {
    const struct rd_tap_entry *const *taps;
    size_t count;
    json_t *warnings;
    const char *model; /* Only taps of this model count, unless it is NULL. */
    char place[64];
};

static void audit(struct audit *a, const char *key, const char *selector, size_t field,
                  bool (*test)(const char *, const char *))
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    for (int pass = 0; pass < 2 && selector; pass++) {
        for (size_t i = 0; i < (pass ? rd_min(a->count, 10000) : a->count); i++) {
            const char *text = *(const char *const *)((const char *)a->taps[i] + field);
            if (a->model && !equals(a->model, a->taps[i]->model))
                continue;
            if (!pass && (field == offsetof(struct rd_tap_entry, name) ? answers_to(selector, test, a->taps[i])
                                                                       : test(selector, text)))
                return;
            size_t distance =
                pass && *text && json_array_size(a->warnings) < 20 ? rd_edit_distance(selector, text) : SIZE_MAX;
            nearest = distance < least ? text : nearest;
            least = rd_min(least, distance);
        }
    }
    if (selector)
        rd_say(a->warnings, "%s.%s: \"%s\" matched nothing%s%s", a->place, key, selector,
               nearest ? "; the nearest is " : "", nearest ? nearest : "");
}

static void audit_list(struct audit *a, json_t *parent, const char *key, const char *member, size_t field,
                       bool (*test)(const char *, const char *))
{
    json_t *item;
    size_t i;
    json_array_foreach (json_object_get(parent, key), i, item)
        audit(a, key, member ? rd_json_text(item, member) : json_string_value(item), field, test);
}

void rd_select_unmatched(const struct rd_config *config, const struct rd_tap_entry *const *taps, size_t count,
                         json_t *warnings)
{
    const size_t name = offsetof(struct rd_tap_entry, name);
    struct audit a = {taps, count, warnings, .place = "ringdump"};
    json_t *entry = json_pack("{sO* sO* sO*}", "include", config->settings.include, "exclude", config->settings.exclude,
                              "trigger_names", config->settings.trigger_names);
    audit_list(&a, entry, "trigger_names", NULL, name, matches);
    audit_list(&a, entry, "include", NULL, name, matches);
    audit_list(&a, entry, "exclude", NULL, name, matches);
    json_decref(entry);
    size_t i;
    json_array_foreach (config->acl.status && !rd_acl_exception_scene(&config->acl) ? config->acl.list : NULL, i,
                        entry) {
        snprintf(a.place, sizeof(a.place), "dump_list[%zu]", i);
        a.model = NULL;
        audit(&a, "model_name", rd_json_text(entry, "model_name"), offsetof(struct rd_tap_entry, model), equals);
        a.model = rd_json_text(entry, "model_name");
        audit_list(&a, entry, "layer", NULL, name, equals);
        audit_list(&a, entry, "watcher_nodes", NULL, name, equals);
        audit_list(&a, entry, "opname_range", "begin", name, equals);
        audit_list(&a, entry, "opname_range", "end", name, equals);
        audit_list(&a, entry, "opname_blacklist", "name", name, equals);
        audit_list(&a, entry, "optype_blacklist", "name", offsetof(struct rd_tap_entry, op_type), equals);
    }
}
