#include "policy/select.h"

#include <stdio.h>

#include "base/json.h"
#include "policy/values.h"

static struct rd_key_span find(const struct rd_config *config, enum rd_entry_table table, const char *model,
                               const char *name)
{
    return rd_keys_find(&config->entries.tables[table], model, rd_slice_of(name));
}

/* Whether such an entry applies to the tap. An entry applies if it names the tap's model, or names no model. */
static bool has_entry(const struct rd_config *config, enum rd_entry_table table, const struct rd_tap_entry *tap)
{
    return find(config, table, NULL, "").count > 0 || find(config, table, tap->model, "").count > 0;
}

/* Whether an entry that applies to the tap lists one of its names. */
static bool is_listed(const struct rd_config *config, enum rd_entry_table table, const struct rd_tap_entry *tap)
{
    const struct rd_keys *keys = &config->entries.tables[table];
    struct rd_slice names[RD_MAX_TAP_NAMES];
    size_t count = rd_names_of_tap(tap, names);
    for (size_t i = 0; i < count; i++)
        if (rd_keys_find(keys, NULL, names[i]).count > 0 || rd_keys_find(keys, tap->model, names[i]).count > 0)
            return true;
    return false;
}

static bool is_banned(const struct rd_config *config, enum rd_entry_table table, const char *name,
                      const struct rd_tap_entry *tap)
{
    uint64_t position = rd_entry_position(tap->kind, tap->index);
    return rd_key_span_has(find(config, table, NULL, name), position) ||
           rd_key_span_has(find(config, table, tap->model, name), position);
}

static bool mode_allows(const struct rd_acl *acl, const struct rd_tap_entry *tap)
{
    enum rd_acl_level level = tap->flags & RD_TAP_KERNEL ? RD_LEVEL_KERNEL : RD_LEVEL_OP;
    if (acl->level != RD_LEVEL_ALL && acl->level != level)
        return false;
    if (tap->kind == RD_KIND_INPUT || tap->kind == RD_KIND_GRAD_INPUT)
        return acl->mode != RD_MODE_OUTPUT;
    if (tap->kind == RD_KIND_OUTPUT || tap->kind == RD_KIND_GRAD_OUTPUT)
        return acl->mode != RD_MODE_INPUT;
    if (tap->kind == RD_KIND_WORKSPACE)
        return acl->mode == RD_MODE_ALL;
    return true;
}

/* A plain tensor is of no op. */
static bool is_plain(const struct rd_tap_entry *tap)
{
    return tap->kind == RD_KIND_TENSOR || rd_kind_scalar(tap->kind);
}

static bool list_allows(const struct rd_config *config, const struct rd_tap_entry *tap)
{
    bool op_outside_models = !*tap->model && !is_plain(tap);
    if (op_outside_models && !config->acl.op_switch)
        return false;
    if (is_banned(config, RD_ENTRY_BANNED_TYPES, tap->op_type, tap))
        return false;
    if (is_banned(config, RD_ENTRY_BANNED_NAMES, tap->name, tap))
        return false;
    return mode_allows(&config->acl, tap);
}

static uint32_t select_by_list(const struct rd_config *config, const struct rd_tap_entry *tap, bool *named)
{
    uint32_t verdict = 0;
    if (is_listed(config, RD_ENTRY_LAYERS, tap)) {
        verdict |= RD_TAP_ON;
        *named = true;
    }
    if (has_entry(config, RD_ENTRIES_OF_EVERY_OP, tap))
        verdict |= RD_TAP_ON;
    if (has_entry(config, RD_ENTRIES_WITH_RANGES, tap))
        verdict |= RD_TAP_IF_IN_RANGE | RD_TAP_MOVES_RANGES;

    /* The op switch takes in every op outside a model, unless an entry with an empty model_name narrows them. */
    if (!*tap->model && config->acl.op_switch && find(config, RD_ENTRIES_ALL, "", "").count == 0)
        verdict |= RD_TAP_ON;
    if (!list_allows(config, tap))
        return verdict & RD_TAP_MOVES_RANGES;
    return verdict;
}

static bool is_model_of_other_ops(const struct rd_tap_entry *tap)
{
    return tap->flags & RD_TAP_MODEL && tap->flags & RD_TAP_PARENT;
}

/* The scenes look for the op that went wrong, and the whole model is no answer to that. */
static bool needs_name_in_scenes(const struct rd_tap_entry *tap)
{
    return tap->flags & RD_TAP_BY_NAME || is_model_of_other_ops(tap);
}

static bool can_be_watched(const struct rd_tap_entry *tap)
{
    return tap->kind == RD_KIND_OUTPUT || tap->kind == RD_KIND_PARAM || tap->kind == RD_KIND_TENSOR;
}

static bool share_an_entry(struct rd_key_span a, struct rd_key_span b)
{
    struct rd_key_span shorter = a.count < b.count ? a : b;
    struct rd_key_span longer = a.count < b.count ? b : a;
    for (size_t i = 0; i < shorter.count; i++)
        if (rd_key_span_has(longer, shorter.items[i].number))
            return true;
    return false;
}

/* Whether one of these entries has the tap among its watcher_nodes. No entry of the watcher scene names a model. */
static bool any_watches(const struct rd_config *config, struct rd_key_span entries, const struct rd_tap_entry *tap)
{
    struct rd_slice names[RD_MAX_TAP_NAMES];
    size_t count = rd_names_of_tap(tap, names);
    for (size_t i = 0; i < count; i++)
        if (share_an_entry(entries, rd_keys_find(&config->entries.tables[RD_ENTRY_WATCHER_NODES], NULL, names[i])))
            return true;
    return false;
}

bool rd_select_watch(const struct rd_config *config, const struct rd_tap_entry *after,
                     const struct rd_tap_entry *watched)
{
    bool same_op = strcmp(after->name, watched->name) == 0 && strcmp(after->model, watched->model) == 0;
    if (same_op || !can_be_watched(watched))
        return false;
    struct rd_slice names[RD_MAX_TAP_NAMES];
    size_t count = rd_names_of_tap(after, names);
    for (size_t i = 0; i < count; i++)
        if (any_watches(config, rd_keys_find(&config->entries.tables[RD_ENTRY_LAYERS], NULL, names[i]), watched))
            return true;
    if (needs_name_in_scenes(after))
        return false;
    return any_watches(config, find(config, RD_ENTRIES_WITHOUT_LAYER, NULL, ""), watched);
}

static uint32_t select_for_watcher(const struct rd_config *config, const struct rd_tap_entry *tap)
{
    uint32_t verdict = 0;
    if (can_be_watched(tap) && is_listed(config, RD_ENTRY_WATCHER_NODES, tap))
        verdict |= RD_TAP_ON | RD_TAP_WATCHED;
    if (tap->kind == RD_KIND_PARAM)
        return verdict;
    if (is_listed(config, RD_ENTRY_LAYERS, tap))
        verdict |= RD_TAP_WATCHES;
    if (!needs_name_in_scenes(tap) && has_entry(config, RD_ENTRIES_WITHOUT_LAYER, tap))
        verdict |= RD_TAP_WATCHES;
    return verdict;
}

/* The overflow and exception scenes hold an op's tensors in memory, in case the op fails. */
static uint32_t select_for_failure(const struct rd_acl *acl, const struct rd_tap_entry *tap)
{
    const uint32_t held = RD_TAP_ON | RD_TAP_HOLD | RD_TAP_QUIET;
    switch (is_plain(tap) ? RD_KIND_OUTPUT : tap->kind) {
    case RD_KIND_OUTPUT:
        return acl->debug ? held | RD_TAP_OVERFLOW : held;
    case RD_KIND_INPUT:
        return held;
    case RD_KIND_WORKSPACE:
        return acl->debug ? 0 : held;
    default:
        return 0;
    }
}

/* This sets `named` if the `dump` object counts as asking for the tap by name. */
static uint32_t select_by_acl(const struct rd_config *config, const struct rd_tap_entry *tap, bool *named)
{
    const struct rd_acl *acl = &config->acl;
    if (!acl->present)
        return RD_TAP_ON;
    if (acl->scene == RD_SCENE_WATCHER) {
        *named = true;
        return select_for_watcher(config, tap);
    }
    if (acl->debug || rd_acl_exception_scene(acl))
        return needs_name_in_scenes(tap) && !*named ? 0 : select_for_failure(acl, tap);
    return select_by_list(config, tap, named);
}

/* Whether this is an input of the model that `include` leaves out. It is selected as if there were no `include`, since
 * a layer's activations are of little use without their token ids and mask. */
static bool is_unnamed_model_input(const struct rd_config *config, const struct rd_tap_entry *tap)
{
    return config->settings.include && tap->flags & RD_TAP_MODEL && tap->kind == RD_KIND_INPUT &&
           !rd_patterns_match(&config->include, tap);
}

static bool options_allow(const struct rd_config *config, const struct rd_tap_entry *tap)
{
    if (!(config->settings.kinds >> tap->kind & 1))
        return false;
    bool must_be_included =
        config->settings.include && !(tap->flags & RD_TAP_EXPLICIT) && !is_unnamed_model_input(config, tap);
    if (must_be_included && !rd_patterns_match(&config->include, tap))
        return false;
    return !rd_patterns_match(&config->exclude, tap);
}

/* Add to a selected tap's verdict what is to be done with its records. */
static uint32_t add_handling(const struct rd_config *config, const struct rd_tap_entry *tap, uint32_t verdict)
{
    const struct rd_settings *settings = &config->settings;
    bool is_operator = tap->flags & RD_TAP_OPERATOR;
    if (rd_kind_of_update(tap->kind))
        return (verdict & (RD_TAP_ON | RD_TAP_IF_IN_RANGE)) | RD_TAP_STATS;
    bool may_trigger =
        is_operator ? tap->kind == RD_KIND_OUTPUT && strcmp(tap->op_type, "loss") == 0 : tap->kind != RD_KIND_ROWS;
    if (may_trigger && config->rules.judges &&
        (!settings->trigger_names || rd_patterns_match(&config->trigger_names, tap)))
        verdict |= RD_TAP_JUDGE;
    if (is_operator && !rd_config_asks_for_tensors(config))
        return (verdict & (RD_TAP_ON | RD_TAP_IF_IN_RANGE | RD_TAP_MOVES_RANGES | RD_TAP_JUDGE)) | RD_TAP_STATS;
    if (is_operator) /* They are what the answers read, whatever `stats` says. */
        verdict |= RD_TAP_STATS;
    if (config->rules.armed & RD_ARMED_RECORDER) /* The recorder always writes statistics. */
        return (verdict & ~(uint32_t)RD_TAP_QUIET) | RD_TAP_HOLD | RD_TAP_STATS;
    if (verdict & RD_TAP_HOLD || rd_config_stats_only(config))
        return verdict | RD_TAP_STATS;
    if (settings->stats || verdict & RD_TAP_FOR_WRITER)
        verdict |= RD_TAP_STATS;
    return verdict | RD_TAP_PAYLOAD;
}

static uint32_t histogram_bits(const struct rd_config *config)
{
    return config->settings.histogram ? RD_TAP_STATS | RD_TAP_HISTOGRAM : 0;
}

/* Rows describe a model's other records, so they are selected wherever those may be. Only `exclude` names them. */
static uint32_t select_rows(const struct rd_config *config, const struct rd_tap_entry *tap)
{
    const struct rd_acl *acl = &config->acl;
    bool is_wanted = config->settings.kinds >> RD_KIND_ROWS & 1;
    for (uint32_t kind = 0; kind < RD_KIND_END; kind++)
        is_wanted |= config->settings.kinds >> kind & 1 && rd_kind_of_batch(kind) && !rd_kind_scalar(kind);
    if (acl->present) {
        bool is_scene = acl->scene == RD_SCENE_WATCHER || acl->debug || rd_acl_exception_scene(acl);
        is_wanted &= !is_scene && (has_entry(config, RD_ENTRIES_ALL, tap) || (!*tap->model && acl->op_switch));
    }
    return is_wanted && !rd_patterns_match(&config->exclude, tap) ? add_handling(config, tap, RD_TAP_ON) : 0;
}

uint32_t rd_select_tap(const struct rd_config *config, uint32_t rank, const struct rd_tap_entry *tap)
{
    if (!rd_ranges_hold(&config->settings.ranks, rank))
        return 0;
    if (config->acl.present && !config->acl.status)
        return 0;
    if (tap->flags & RD_TAP_SCALER)
        return rd_config_dumps(config) ? RD_TAP_ON | RD_TAP_STATS | RD_TAP_SCALER_REPORT : 0;
    if (tap->flags & RD_TAP_ALWAYS)
        return rd_config_dumps(config) ? RD_TAP_ON | RD_TAP_STATS | RD_TAP_PAYLOAD | histogram_bits(config) : 0;
    if (tap->kind == RD_KIND_ROWS)
        return select_rows(config, tap);

    /* An operator's records are of use only together, so each is selected as its first output is. */
    struct rd_tap_entry as_output;
    if (tap->flags & RD_TAP_OPERATOR) {
        as_output = *tap;
        as_output.kind = RD_KIND_OUTPUT;
        as_output.index = 0;
        tap = &as_output;
    }
    bool unnamed_input = is_unnamed_model_input(config, tap);
    bool named = config->settings.include && !unnamed_input;
    uint32_t verdict = select_by_acl(config, tap, &named);
    bool selected = verdict & (RD_TAP_ON | RD_TAP_IF_IN_RANGE);
    if (tap->flags & RD_TAP_BY_NAME && !named)
        selected = false;
    if (!selected || !options_allow(config, tap))
        return verdict & (RD_TAP_MOVES_RANGES | RD_TAP_WATCHES);
    /* The rows of a model's inputs show how a parallel job divides its batch. */
    if (((is_model_of_other_ops(tap) && tap->kind != RD_KIND_INPUT) || unnamed_input) && !named)
        verdict |= RD_TAP_WHOLE_IF_SMALL;
    return add_handling(config, tap, verdict) | histogram_bits(config);
}

bool rd_select_would_store(const struct rd_config *config, const struct rd_tap_entry *tap)
{
    return add_handling(config, tap, RD_TAP_ON) & (RD_TAP_PAYLOAD | RD_TAP_HOLD);
}

bool rd_select_step(const struct rd_config *config, int64_t step)
{
    if ((uint64_t)step % config->settings.every != 0)
        return false;
    return rd_ranges_hold(&config->settings.steps, step) && rd_ranges_hold(&config->acl.steps, step);
}

/* Note that the tap's op runs, and return whether it is in a range. A model's state has two members. The keys of
 * "open" are the end ops of its open ranges. "closing" is the end op that ran last, if no other op has run since: an op
 * has several tensors, so a range closes only when the next op comes. */
static bool walk_ranges(const struct rd_config *config, json_t *states, const struct rd_tap_entry *tap)
{
    struct rd_key_span beginning = find(config, RD_ENTRY_RANGES, tap->model, tap->name);
    if (beginning.count > 0 && !json_object_get(states, tap->model))
        json_object_set_new(states, tap->model, json_pack("{s{}}", "open"));
    json_t *state = json_object_get(states, tap->model);
    json_t *open = json_object_get(state, "open");
    for (size_t i = 0; i < beginning.count; i++)
        json_object_set_new(open, beginning.items[i].value, json_true());

    if (json_object_get(open, tap->name)) {
        json_object_del(open, tap->name);
        json_object_set_new(state, "closing", json_string(tap->name));
        return true;
    }
    const char *closing = rd_json_text(state, "closing");
    if (closing && strcmp(closing, tap->name) == 0)
        return true;
    json_object_del(state, "closing");
    return beginning.count > 0 || json_object_size(open) > 0;
}

bool rd_select_range(const struct rd_config *config, struct rd_range_walk *walk, const struct rd_tap_entry *tap,
                     bool runs)
{
    char op[2 * RD_MAX_NAME_BYTES + 2];
    snprintf(op, sizeof(op), "%s" RD_NOT_TEXT "%s", tap->model, tap->name);
    if (!runs)
        return json_is_true(json_object_get(walk->inside, op));
    bool inside = walk_ranges(config, walk->states, tap);
    json_object_set_new_nocheck(walk->inside, op, json_boolean(inside));
    return inside;
}
