/* The settings of `run`: from the texts of --set to checked values, each in the one form that adapters take.
 * A mistake must show now, and not once the job has loaded its model. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "policy/config.h"
#include "policy/options.h"
#include "policy/rank.h"

const char *const capture_kinds[] = {
    "input",           "output", "grad_input", "grad_output", "param",     "param_grad", "buffer",
    "optimizer_state", "update", "loss",       "rate",        "grad_norm", "clip",       NULL};

/* The arguments of `attach` that are no options of the engine. */
static const char *const attach_arguments[] = {"capture",    "operators", "padding", "dtype",
                                               "model_name", "config",    NULL};
static const char *const narrow_dtypes[] = {"bf16", "f16", "f32", NULL};
static const struct rd_option typed_arguments[] = {
    {.name = "capture", .type = RD_OPTION_CHOICES, .choices = capture_kinds},
    {.name = "operators", .type = RD_OPTION_SWITCH},
    {.name = "padding", .type = RD_OPTION_SWITCH},
    {.name = "dtype", .type = RD_OPTION_CHOICE, .choices = narrow_dtypes},
    {0},
};

/* *option is NULL for a setting that is a plain text. */
static int find_setting(const char *name, const struct rd_option **option, struct rd_error *err)
{
    const char *nearest_option = NULL;
    *option = rd_option_find(name, &nearest_option);
    for (const struct rd_option *argument = typed_arguments; argument->name; argument++)
        if (strcmp(name, argument->name) == 0)
            *option = argument;
    const char *nearest_argument = rd_nearest(name, attach_arguments);
    if (*option || strcmp(name, nearest_argument) == 0)
        return 0;
    return rd_fail(err, -ENOENT, "there is no option %s; the nearest is %s", name,
                   rd_nearest(name, (const char *[]){nearest_option, nearest_argument, NULL}));
}

static bool is_list(const struct rd_option *option)
{
    return option && (option->type == RD_OPTION_PATTERNS || option->type == RD_OPTION_CHOICES ||
                      option->type == RD_OPTION_RANGES);
}

/* Whether a text such as [02] or [a-c] is a pattern for one character, and not a list that has lost its quotes. */
static bool is_character_class(const char *text)
{
    return *text == '[' && text[1] != ']' && !strpbrk(text, "'\",*.");
}

/* Whether a text that is no literal was meant as one. As a pattern, it would match nothing. */
static bool begins_like_literal(const char *text)
{
    char first = text[strspn(text, "[({ ")];
    return first == '\'' || first == '"';
}

/* Returns a text or an array, or NULL for a literal that is malformed. */
static json_t *read_text(const struct rd_option *option, const char *text)
{
    if (option && option->type == RD_OPTION_PATTERNS && is_character_class(text))
        return json_string(text);
    json_t *literal = literal_text_or_list(text);
    if (json_is_string(literal) || (literal && is_list(option)))
        return literal;
    json_decref(literal);
    return is_list(option) && begins_like_literal(text) ? NULL : json_string(text);
}

/* Read all the texts that were given for a setting. The value of a list is an array, and any other is a text. */
static int read_texts(const char *name, const struct rd_option *option, json_t *texts, json_t **value,
                      struct rd_error *err)
{
    if (!is_list(option)) {
        if (json_array_size(texts) > 1)
            return rd_fail(err, -EINVAL, "--set %s can be given only once", name);
        *value = read_text(option, json_string_value(json_array_get(texts, 0)));
        return *value ? 0 : rd_fail_memory(err);
    }
    *value = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        if (strcmp(text, "None") == 0)
            return rd_fail(err, -EINVAL, "--set %s=None cannot be added to another value", name);
        json_t *part = read_text(option, text);
        if (!part)
            return rd_fail(err, -EINVAL, "%s: a quote, a comma or a bracket is missing in %s", name, text);
        int rc = json_is_array(part) ? json_array_extend(*value, part) : json_array_append(*value, part);
        json_decref(part);
        if (rc < 0)
            return rd_fail_memory(err);
    }
    return 0;
}

/* The canonical_ functions return a new reference. The engine checks what they leave as it is. */

static json_t *canonical_number(json_t *value)
{
    json_t *number = json_is_string(value) ? literal_number(json_string_value(value)) : NULL;
    return number ? number : json_incref(value);
}

static json_t *canonical_ranges(json_t *items)
{
    json_t *ranges = json_array();
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_append_new(ranges, canonical_number(json_array_get(items, i)));
    return ranges;
}

static json_t *canonical_mode(json_t *value)
{
    const char *text = json_string_value(value);
    return strncasecmp(text, "0o", 2) == 0 && text[2] ? json_sprintf("0%s", text + 2) : json_incref(value);
}

static json_t *canonical_switch(const struct rd_option *option, json_t *value, struct rd_error *err)
{
    uint64_t on;
    return rd_value_switch(value, option->name, &on, err) < 0 ? NULL : json_boolean(on);
}

static json_t *canonical_choice(const struct rd_option *option, json_t *value, struct rd_error *err)
{
    const char *text = json_string_value(value);
    bool names_signal = strncmp(text, "signal.", strlen("signal.")) == 0;
    json_t *word = json_string(names_signal ? text + strlen("signal.") : text);
    uint64_t index;
    int rc = rd_value_choice(word, option->choices, option->name, &index, err);
    json_decref(word);
    return rc < 0 ? NULL : json_string(option->choices[index]);
}

static json_t *canonical_choices(const struct rd_option *option, json_t *items, struct rd_error *err)
{
    uint64_t chosen = 0;
    if (json_array_size(items) == 0 && rd_value_choices(items, option->choices, option->name, &chosen, err) < 0)
        return NULL;
    for (size_t i = 0; i < json_array_size(items); i++) {
        uint64_t bits;
        if (rd_value_choices(json_array_get(items, i), option->choices, option->name, &bits, err) < 0)
            return NULL;
        chosen |= bits;
    }
    json_t *names = json_array();
    for (size_t i = 0; option->choices[i]; i++)
        if (chosen >> i & 1)
            json_array_append_new(names, json_string(option->choices[i]));
    return names;
}

/* On NULL, `err` has the cause, unless memory ran out. */
static json_t *canonical_value(const struct rd_option *option, json_t *value, struct rd_error *err)
{
    if (!option)
        return json_incref(value);
    switch (option->type) {
    case RD_OPTION_PATTERNS:
        return json_incref(value);
    case RD_OPTION_RANGES:
        return canonical_ranges(value);
    case RD_OPTION_MODE:
        return canonical_mode(value);
    case RD_OPTION_SWITCH:
        return canonical_switch(option, value, err);
    case RD_OPTION_CHOICE:
        return canonical_choice(option, value, err);
    case RD_OPTION_CHOICES:
        return canonical_choices(option, value, err);
    default:
        return canonical_number(value);
    }
}

static int add_setting(json_t *settings, const char *name, json_t *texts, struct rd_error *err)
{
    const struct rd_option *option;
    int rc = find_setting(name, &option, err);
    if (rc < 0)
        return rc;
    if (json_array_size(texts) == 1 && strcmp(json_string_value(json_array_get(texts, 0)), "None") == 0)
        return 0;
    json_t *value = NULL;
    rc = read_texts(name, option, texts, &value, err);
    if (rc == 0 && json_object_set_new(settings, name, canonical_value(option, value, err)) < 0)
        rc = err->code ? err->code : rd_fail_memory(err);
    json_decref(value);
    return rc;
}

/* Put the settings into a config, as an adapter will. */
static int configure(struct rd_config *config, json_t *settings, struct rd_error *err)
{
    int rc = get_text(settings, "config") ? rd_config_load(config, get_text(settings, "config"), err) : 0;
    if (rc < 0)
        return rc;
    json_t *document = json_pack("{so}", "ringdump", json_copy(settings));
    for (const char *const *name = attach_arguments; *name; name++)
        json_object_del(json_object_get(document, "ringdump"), *name);
    char *text = json_dumps(document, 0);
    json_decref(document);
    rc = text ? rd_config_parse(config, text, strlen(text), err) : rd_fail_memory(err);
    free(text);
    return rc;
}

/* Make the checks of rd_open that need no folder. */
static int check_together(json_t *settings, bool *writes, struct rd_error *err)
{
    struct rd_config *given = NULL, *config = NULL;
    int rc = rd_config_create(&given, err);
    if (rc == 0)
        rc = configure(given, settings, err);
    if (rc == 0)
        rc = rd_config_for_dumper(&config, given, err);
    if (rc == 0) {
        uint32_t rank, world_size;
        rc = rd_rank_find(&config->settings, &rank, &world_size, err);
        *writes = config->settings.io != RD_USE_NULL;
        bool stores_less = json_is_false(json_object_get(settings, "padding")) || json_object_get(settings, "dtype");
        if (rc == 0 && stores_less && config->rules.armed & (RD_ARMED_REPLAY | RD_ARMED_WATCHER))
            rc = rd_fail(err, -EINVAL, "replay and the watcher compare whole tensors, so leave out padding and dtype");
    }
    rd_config_destroy(given);
    rd_config_destroy(config);
    return rc;
}

json_t *read_settings(json_t *given, bool *writes)
{
    struct rd_error err = {};
    json_t *settings = json_object(), *texts;
    const char *name;
    int rc = settings ? 0 : rd_fail_memory(&err);
    json_object_foreach (given, name, texts) {
        if (rc == 0)
            rc = add_setting(settings, name, texts, &err);
    }
    if (rc == 0 && get_text(settings, "model_name"))
        rc = rd_check_text(get_text(settings, "model_name"), RD_MAX_NAME_BYTES, "model_name", &err);
    if (rc == 0)
        rc = check_together(settings, writes, &err);
    if (rc == 0)
        return settings;
    print_error(err.message);
    json_decref(settings);
    return NULL;
}
