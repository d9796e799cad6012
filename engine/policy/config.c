#include "policy/config.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "policy/layer.h"
#include "policy/values.h"

static void clear(struct rd_config *config)
{
    json_decref(config->layers);
    json_decref(config->document);
    json_decref(config->warnings);
    rd_settings_free(&config->settings);
    free(config->acl.steps.items);
    rd_patterns_free(&config->include);
    rd_patterns_free(&config->exclude);
    rd_patterns_free(&config->trigger_names);
    rd_entries_free(&config->entries);
}

/* Other top-level keys belong to other tools. Warn only of those that look like ours, misspelt or misplaced. */
static void warn_of_strays(json_t *document, json_t *warnings)
{
    const char *key;
    json_t *value;
    json_object_foreach (document, key, value) {
        const char *nearest = rd_nearest(key, (const char *[]){"dump", "ringdump", NULL});
        if (strcmp(key, nearest) != 0 && rd_edit_distance(key, nearest) <= 2)
            rd_warn_unknown(warnings, "", key, nearest);
        else if (strncmp(key, "dump_", strlen("dump_")) == 0)
            rd_say(warnings, "%s: ignored here; it belongs inside \"dump\"", key);
        else if (rd_option_find(key, &nearest))
            rd_say(warnings, "%s: ignored here; it belongs inside \"ringdump\"", key);
    }
}

static int merge(struct rd_config *config, json_t *document, struct rd_error *err)
{
    json_t *dump = json_object_get(document, "dump");
    json_t *options = json_object_get(document, "ringdump");
    warn_of_strays(document, config->warnings);
    if (options && !json_is_object(options))
        return rd_fail(err, -EINVAL, "ringdump: must be an object");
    if (options && json_object_update(json_object_get(config->document, "ringdump"), options) < 0)
        return rd_fail_memory(err);

    /* A document with neither object dumps nothing, as in acl.json. One with ours alone selects everything. */
    bool dump_is_empty = !dump || (json_is_object(dump) && json_object_size(dump) == 0);
    if (options && dump_is_empty)
        return 0;
    if (json_object_set_new(config->document, "dump", dump ? json_incref(dump) : json_object()) < 0)
        return rd_fail_memory(err);
    return 0;
}

bool rd_config_asks_for_tensors(const struct rd_config *config)
{
    json_t *data = json_object_get(json_object_get(config->document, "ringdump"), "data");
    return json_is_string(data) && !rd_config_stats_only(config);
}

bool rd_config_dumps(const struct rd_config *config)
{
    const struct rd_acl *acl = &config->acl;
    if (!acl->present)
        return true;
    if (!acl->status)
        return false;
    return json_array_size(acl->list) > 0 || acl->op_switch || acl->debug || acl->scene != RD_SCENE_NONE;
}

static uint32_t armed_bits(const struct rd_config *config)
{
    uint32_t armed = 0;
    if (config->settings.keep_last != RD_UNSET)
        armed |= RD_ARMED_RECORDER;
    /* With statistics alone and no replay, a trigger would have nothing to save. So asking for one arms the recorder.
     */
    if (config->settings.replay)
        armed |= RD_ARMED_REPLAY;
    else if (rd_config_stats_only(config) && (config->rules.judges || config->settings.trigger_signal))
        armed |= RD_ARMED_RECORDER;
    if (config->acl.debug)
        armed |= RD_ARMED_OVERFLOW;
    if (rd_acl_exception_scene(&config->acl))
        armed |= RD_ARMED_EXCEPTION;
    if (config->acl.scene == RD_SCENE_WATCHER)
        armed |= RD_ARMED_WATCHER;
    return armed;
}

static void work_out_rules(struct rd_config *config)
{
    const struct rd_settings *settings = &config->settings;
    struct rd_rules *rules = &config->rules;
    *rules = (struct rd_rules){
        .scene = config->acl.scene,
        .on_nonfinite = settings->on_nonfinite,
        .stat = settings->trigger_stat,
        .above = settings->trigger_above,
        .jump = settings->trigger_jump,
    };
    bool keeps_steps = settings->keep_last != RD_UNSET;
    if (keeps_steps)
        rules->keep_last = (int64_t)settings->keep_last;
    if (rules->on_nonfinite == RD_UNSET)
        rules->on_nonfinite = keeps_steps || settings->replay ? RD_NONFINITE_DUMP : RD_NONFINITE_IGNORE;
    bool has_own_rule = !isnan(rules->above) || !isnan(rules->jump);
    rules->judges = rules->on_nonfinite != RD_NONFINITE_IGNORE || has_own_rule;
    if (settings->on_spike == RD_UNSET)
        rules->fires_on_spike = (keeps_steps || settings->replay) && rules->judges && !has_own_rule;
    else
        rules->fires_on_spike = settings->on_spike;
    rules->judges |= rules->fires_on_spike;
    if (rd_config_dumps(config))
        rules->armed = armed_bits(config);
}

static void warn_of_no_effect(struct rd_config *config)
{
    const struct rd_acl *acl = &config->acl;
    if (!rd_config_dumps(config))
        rd_say(config->warnings, "this config dumps nothing: %s",
               acl->status ? "it has no dump_list entry, no switch that is on and no scene" : "dump_status is off");
    else if (config->settings.include && !json_array_size(config->settings.include))
        rd_say(config->warnings, "this config dumps nothing: ringdump.include is empty");
    if (config->settings.trigger_names && !config->rules.judges)
        rd_say(config->warnings, "ringdump.trigger_names has no effect, as no value is a trigger");
    if (config->settings.io == RD_USE_NULL)
        rd_say(config->warnings, "ringdump.io is null, so nothing is stored");
}

/* Bring the rules, and the warnings that depend on the options' values, up to date. */
static void follow_settings(struct rd_config *config)
{
    work_out_rules(config);
    while (json_array_size(config->warnings) > config->parse_warning_count)
        json_array_remove(config->warnings, json_array_size(config->warnings) - 1);
    warn_of_no_effect(config);
}

static int index_lists(struct rd_config *config)
{
    int rc = rd_patterns_build(&config->include, config->settings.include);
    if (rc == 0)
        rc = rd_patterns_build(&config->exclude, config->settings.exclude);
    if (rc == 0)
        rc = rd_patterns_build(&config->trigger_names, config->settings.trigger_names);
    if (rc == 0)
        rc = rd_entries_build(&config->entries, config->acl.list);
    return rc;
}

/* Work out the rest of a new config from its layers. */
static int read_layers(struct rd_config *config, struct rd_error *err)
{
    if (!config->layers || !config->document || !config->warnings)
        return rd_fail_memory(err);
    for (size_t i = 0; i < json_array_size(config->layers); i++) {
        int rc = merge(config, json_object_get(json_array_get(config->layers, i), "document"), err);
        if (rc < 0)
            return rc;
    }
    int rc = rd_acl_parse(&config->acl, json_object_get(config->document, "dump"), config->warnings, err);
    if (rc == 0)
        rc = rd_settings_parse(&config->settings, json_object_get(config->document, "ringdump"), config->warnings, err);
    if (rc < 0)
        return rc;
    if (index_lists(config) < 0)
        return rd_fail_memory(err);
    config->parse_warning_count = json_array_size(config->warnings);
    follow_settings(config);
    return 0;
}

/* Make `layers` the config's own, if together they are valid. Either way the reference is taken. */
static int adopt(struct rd_config *config, json_t *layers, struct rd_error *err)
{
    struct rd_config next = {
        .layers = layers,
        .document = json_pack("{s{}}", "ringdump"),
        .warnings = json_array(),
        .warn = config->warn,
        .warn_arg = config->warn_arg,
        .has_environment = config->has_environment,
    };
    int rc = read_layers(&next, err);
    if (rc < 0) {
        clear(&next);
        return rc;
    }
    clear(config);
    *config = next;
    return 0;
}

static int add_layer(struct rd_config *config, json_t *layer, struct rd_error *err)
{
    json_t *layers = json_copy(config->layers);
    if (json_array_append_new(layers, layer) == 0)
        return adopt(config, layers, err);
    json_decref(layers);
    return rd_fail_memory(err);
}

int rd_config_parse(struct rd_config *config, const char *json, size_t nbytes, struct rd_error *err)
{
    if (!config)
        return rd_fail_null(err, "config");
    if (!json)
        return rd_fail_null(err, "json");
    json_t *document;
    int rc = rd_layer_parse_document(json, nbytes, &document, err);
    if (rc < 0)
        return rc;
    return add_layer(config, json_pack("{so}", "document", document), err);
}

/* The path is made absolute, as the job may change its folder. Links are not resolved, as one may be pointed elsewhere
 * later. Returns NULL if memory runs out. */
static char *absolute_path(const char *path)
{
    char *folder = *path == '/' ? NULL : getcwd(NULL, 0);
    if (!folder)
        return strdup(path);
    char *absolute;
    int length = asprintf(&absolute, "%s/%s", folder, path);
    free(folder);
    return length < 0 ? NULL : absolute;
}

int rd_config_load(struct rd_config *config, const char *path, struct rd_error *err)
{
    if (!config)
        return rd_fail_null(err, "config");
    if (!path)
        return rd_fail_null(err, "path");
    char *absolute = absolute_path(path);
    if (!absolute)
        return rd_fail_memory(err);
    struct rd_error problem;
    json_t *layer = NULL;
    int rc = rd_layer_read(absolute, &layer, &problem);
    free(absolute);
    if (rc == 0)
        rc = add_layer(config, layer, &problem);
    if (rc < 0)
        return rd_fail(err, rc, "%s: %s", path, problem.message);
    return 0;
}

/* The config's index of this option's patterns, or NULL for an option of another type. */
static struct rd_patterns *patterns_of(struct rd_config *config, const struct rd_option *option)
{
    switch (option->offset) {
    case offsetof(struct rd_settings, include):
        return &config->include;
    case offsetof(struct rd_settings, exclude):
        return &config->exclude;
    case offsetof(struct rd_settings, trigger_names):
        return &config->trigger_names;
    default:
        return NULL;
    }
}

/* Put an option into both the layers and the merged document, or into neither. */
static int record_option(struct rd_config *config, const char *name, json_t *value)
{
    json_t *layer = json_pack("{s{s{sO}}}", "document", "ringdump", name, value);
    if (json_array_append_new(config->layers, layer) < 0)
        return -ENOMEM;
    if (json_object_set(json_object_get(config->document, "ringdump"), name, value) == 0)
        return 0;
    json_array_remove(config->layers, json_array_size(config->layers) - 1);
    return -ENOMEM;
}

/* No option's validity depends on another's. So only this one is parsed, however large the rest of the config is. */
static int set_option(struct rd_config *config, const struct rd_option *option, json_t *value, struct rd_error *err)
{
    struct rd_settings spare = {};
    struct rd_patterns index = {};
    struct rd_patterns *old_index = patterns_of(config, option);
    int rc = rd_option_parse(option, value, &spare, err);
    if (rc == 0 && old_index) {
        json_t *const *list = (json_t *const *)((const char *)&spare + option->offset);
        if (rd_patterns_build(&index, *list) < 0)
            rc = rd_fail_memory(err);
    }
    if (rc == 0 && record_option(config, option->name, value) < 0)
        rc = rd_fail_memory(err);
    if (rc < 0) {
        rd_patterns_free(&index);
        rd_settings_free(&spare);
        return rc;
    }
    if (old_index) {
        rd_patterns_free(old_index);
        *old_index = index;
    }
    rd_option_swap(option, &config->settings, &spare);
    rd_settings_free(&spare);
    follow_settings(config);
    return 0;
}

/* A value is a list if it is a JSON array, and otherwise a text such as "[ab]*". Returns NULL if memory runs out. */
static json_t *option_value(const char *text)
{
    if (*text != '[')
        return json_string(text);
    errno = 0; /* Jansson reports most failed allocations as bad syntax, so only errno tells them apart. */
    json_t *list = json_loads(text, 0, NULL);
    if (errno == ENOMEM) {
        json_decref(list);
        return NULL;
    }
    return list ? list : json_string(text);
}

int rd_config_set(struct rd_config *config, const char *option, const char *value, struct rd_error *err)
{
    if (!config)
        return rd_fail_null(err, "config");
    int rc = rd_check_text(option, RD_MAX_NAME_BYTES, "option", err);
    if (rc == 0)
        rc = rd_check_text(value, RD_MAX_CONFIG_BYTES, "value", err);
    if (rc < 0)
        return rc;
    const char *nearest;
    const struct rd_option *known = rd_option_find(option, &nearest);
    if (!known)
        return rd_fail(err, -ENOENT, "there is no option %s; the nearest is %s", option, nearest);
    json_t *json = option_value(value);
    if (!json)
        return rd_fail_memory(err);
    rc = set_option(config, known, json, err);
    json_decref(json);
    return rc;
}

int rd_config_on_warning(struct rd_config *config, void (*warn)(const char *message, void *arg), void *arg,
                         struct rd_error *err)
{
    if (!config)
        return rd_fail_null(err, "config");
    config->warn = warn;
    config->warn_arg = arg;
    return 0;
}

int rd_config_ignore_environment(struct rd_config *config, struct rd_error *err)
{
    if (!config)
        return rd_fail_null(err, "config");
    config->has_environment = true;
    return 0;
}

static int create(struct rd_config **config, const struct rd_config *like, json_t *layers, struct rd_error *err)
{
    *config = calloc(1, sizeof(**config));
    if (!*config) {
        json_decref(layers);
        return rd_fail_memory(err);
    }
    if (like)
        rd_config_on_warning(*config, like->warn, like->warn_arg, NULL);
    int rc = adopt(*config, layers, err);
    if (rc < 0) {
        free(*config);
        *config = NULL;
    }
    return rc;
}

int rd_config_create(struct rd_config **config, struct rd_error *err)
{
    if (!config)
        return rd_fail_null(err, "config");
    return create(config, NULL, json_array(), err);
}

int rd_config_for_dumper(struct rd_config **copy, const struct rd_config *config, struct rd_error *err)
{
    json_t *layers = config ? json_deep_copy(config->layers) : json_array();
    int rc = create(copy, config, layers, err);
    if (rc < 0)
        return rc;
    (*copy)->has_environment = true;
    if (config && config->has_environment)
        return 0;
    const char *path = secure_getenv("RINGDUMP_CONFIG");
    if (!path || !*path)
        return 0;
    struct rd_error problem;
    rc = rd_config_load(*copy, path, &problem);
    if (rc == 0)
        return 0;
    rd_config_destroy(*copy);
    *copy = NULL;
    return rd_fail(err, rc, "RINGDUMP_CONFIG: %s", problem.message);
}

/* Make a copy of the config in which one layer is read again from its file. */
static int reread_layer(const struct rd_config *config, size_t number, const char *path, struct rd_config **edited,
                        struct rd_error *err)
{
    json_t *layer = NULL;
    int rc = rd_layer_read(path, &layer, err);
    if (rc < 0)
        return rc;
    json_t *layers = json_deep_copy(config->layers);
    if (json_array_set_new(layers, number, layer) < 0) {
        json_decref(layers);
        return rd_fail_memory(err);
    }
    return create(edited, config, layers, err);
}

int rd_config_reload(struct rd_config *config, struct rd_config **edited, struct rd_error *err)
{
    for (size_t i = 0; i < json_array_size(config->layers); i++) {
        json_t *layer = json_array_get(config->layers, i);
        const char *path = rd_json_text(layer, "path");
        json_t *known_stamp = json_object_get(layer, "stamp");
        json_int_t stamp = rd_layer_stamp(path);
        if (stamp == json_integer_value(known_stamp))
            continue;
        json_integer_set(known_stamp, stamp);
        struct rd_error problem;
        int rc = reread_layer(config, i, path, edited, &problem);
        if (rc < 0)
            return rd_fail(err, rc, "the edit is ignored, and the old config stays: %s: %s", path, problem.message);
        return 1;
    }
    return 0;
}

const char *rd_config_folder(const struct rd_config *config)
{
    if (!rd_acl_exception_scene(&config->acl))
        return rd_acl_folder(&config->acl);
    const char *choices[] = {secure_getenv("ASCEND_DUMP_PATH"), secure_getenv("ASCEND_WORK_PATH"),
                             rd_acl_folder(&config->acl)};
    for (size_t i = 0; i < rd_countof(choices); i++)
        if (choices[i] && *choices[i])
            return choices[i];
    return ".";
}

void rd_config_destroy(struct rd_config *config)
{
    if (config)
        clear(config);
    free(config);
}
