#include "policy/acl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "policy/values.h"

#define MAX_PATH_BYTES 512
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

const char *const rd_acl_stat_names[] = {"Max", "Min", "Avg", "Nan", "Negative Inf", "Positive Inf", "L2norm", NULL};
const char *const rd_scene_names[] = {"watcher",           "lite_exception",      "aic_err_brief_dump",
                                      "aic_err_norm_dump", "aic_err_detail_dump", NULL};

/* A value's path in the document, such as dump_list[0].layer, for messages. */
struct place {
    char text[128];
};

static struct place member(struct place parent, const char *key)
{
    struct place place;
    snprintf(place.text, sizeof(place.text), "%.90s%s%.32s", parent.text, *parent.text ? "." : "", key);
    return place;
}

static struct place item(struct place parent, size_t index)
{
    struct place place;
    snprintf(place.text, sizeof(place.text), "%.100s[%zu]", parent.text, index);
    return place;
}

static int invalid(struct rd_error *err, struct place place, const char *problem)
{
    return rd_fail(err, -EINVAL, "%s: %s", place.text, problem);
}

static int check_object(json_t *object, struct place place, const char *const *known, json_t *warnings,
                        struct rd_error *err)
{
    if (!json_is_object(object))
        return invalid(err, *place.text ? place : member(place, "dump"), "must be an object");
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const char *const *name = known;
        while (*name && strcmp(*name, key) != 0)
            name++;
        if (!*name)
            rd_warn_unknown(warnings, place.text, key, rd_nearest(key, known));
    }
    return 0;
}

static int check_name(json_t *name, struct place place, struct rd_error *err)
{
    if (!name)
        return invalid(err, place, "is missing");
    if (!json_is_string(name))
        return invalid(err, place, "must be a string");
    if (json_string_length(name) == 0)
        return invalid(err, place, "is empty");
    return 0;
}

/* A list that is absent passes. */
static int check_list(json_t *list, struct place place, struct rd_error *err)
{
    if (list && !json_is_array(list))
        return invalid(err, place, "must be a list");
    return 0;
}

static int check_names(json_t *names, struct place place, struct rd_error *err)
{
    int rc = check_list(names, place, err);
    for (size_t i = 0; i < json_array_size(names) && rc == 0; i++)
        rc = check_name(json_array_get(names, i), item(place, i), err);
    return rc;
}

bool rd_acl_position(const char *text, uint32_t *kind, uint32_t *index)
{
    if (strncasecmp(text, "input", strlen("input")) == 0)
        *kind = RD_KIND_INPUT;
    else if (strncasecmp(text, "output", strlen("output")) == 0)
        *kind = RD_KIND_OUTPUT;
    else
        return false;
    const char *number = text + strlen(rd_kind_name(*kind));
    size_t digits = strspn(number, "0123456789");
    *index = (uint32_t)strtoul(number, NULL, 10);
    return digits > 0 && digits < 10 && !number[digits];
}

static int check_blacklisted(json_t *entry, struct place place, json_t *warnings, struct rd_error *err)
{
    json_t *positions = json_object_get(entry, "pos");
    int rc = check_object(entry, place, WORDS("name", "pos"), warnings, err);
    if (rc == 0)
        rc = check_name(json_object_get(entry, "name"), member(place, "name"), err);
    if (rc == 0)
        rc = check_names(positions, member(place, "pos"), err);
    if (rc < 0)
        return rc;
    if (json_array_size(positions) == 0)
        rd_say(warnings, "%s: lists no pos, so it leaves nothing out", place.text);
    for (size_t i = 0; i < json_array_size(positions); i++) {
        uint32_t kind;
        uint32_t index;
        if (!rd_acl_position(json_string_value(json_array_get(positions, i)), &kind, &index))
            return invalid(err, item(member(place, "pos"), i), "must be a position such as \"input0\" or \"output1\"");
    }
    return 0;
}

static int check_range(json_t *range, struct place place, json_t *warnings, struct rd_error *err)
{
    int rc = check_object(range, place, WORDS("begin", "end"), warnings, err);
    if (rc == 0)
        rc = check_name(json_object_get(range, "begin"), member(place, "begin"), err);
    if (rc == 0)
        rc = check_name(json_object_get(range, "end"), member(place, "end"), err);
    return rc;
}

static int check_op_lists(const struct rd_acl *acl, json_t *entry, struct place place, json_t *warnings,
                          struct rd_error *err)
{
    static const struct {
        const char *key;
        int (*check_item)(json_t *item, struct place place, json_t *warnings, struct rd_error *err);
        bool needs_model;
    } lists[] = {
        {.key = "optype_blacklist", .check_item = check_blacklisted},
        {.key = "opname_blacklist", .check_item = check_blacklisted},
        {.key = "opname_range", .check_item = check_range, .needs_model = true},
    };
    for (size_t k = 0; k < rd_countof(lists); k++) {
        json_t *list = json_object_get(entry, lists[k].key);
        struct place here = member(place, lists[k].key);
        int rc = check_list(list, here, err);
        for (size_t i = 0; i < json_array_size(list) && rc == 0; i++)
            rc = lists[k].check_item(json_array_get(list, i), item(here, i), warnings, err);
        if (rc < 0)
            return rc;
        if (rd_acl_exception_scene(acl) || json_array_size(list) == 0)
            continue;
        if (acl->level != RD_LEVEL_OP)
            return invalid(err, here, "needs dump_level \"op\"");
        if (lists[k].needs_model && json_string_length(json_object_get(entry, "model_name")) == 0)
            return invalid(err, here, "needs a model_name beside it");
    }
    return 0;
}

static int check_entry(const struct rd_acl *acl, json_t *entry, struct place place, json_t *warnings,
                       struct rd_error *err)
{
    json_t *model = json_object_get(entry, "model_name");
    json_t *layer = json_object_get(entry, "layer");
    json_t *watched = json_object_get(entry, "watcher_nodes");
    int rc = check_object(
        entry, place,
        WORDS("model_name", "layer", "watcher_nodes", "optype_blacklist", "opname_blacklist", "opname_range"), warnings,
        err);
    if (rc == 0)
        rc = check_names(layer, member(place, "layer"), err);
    if (rc == 0)
        rc = check_names(watched, member(place, "watcher_nodes"), err);
    if (rc < 0)
        return rc;
    if (model && !json_is_string(model))
        return invalid(err, member(place, "model_name"), "must be a string");
    if (watched && acl->scene != RD_SCENE_WATCHER)
        return invalid(err, member(place, "watcher_nodes"), "needs dump_scene \"watcher\"");
    if (acl->scene == RD_SCENE_WATCHER && model)
        return invalid(err, member(place, "model_name"), "cannot go with dump_scene \"watcher\"");
    if (acl->scene == RD_SCENE_WATCHER && !json_array_size(watched))
        return invalid(err, member(place, "watcher_nodes"), "dump_scene \"watcher\" needs at least one");
    if (!acl->op_switch && !rd_acl_exception_scene(acl)) {
        if (model && !json_string_length(model))
            return invalid(err, member(place, "model_name"), "is empty; leave it out to mean every model");
        if (layer && !json_array_size(layer))
            return invalid(err, member(place, "layer"), "is empty; leave it out to mean every op");
    }
    return check_op_lists(acl, entry, place, warnings, err);
}

static int parse_choices(struct rd_acl *acl, json_t *dump, struct rd_error *err)
{
    const struct {
        const char *key;
        uint64_t *value;
        const char *const *choices;
    } keys[] = {
        {.key = "dump_mode", .value = &acl->mode, .choices = WORDS("output", "input", "all")},
        {.key = "dump_level", .value = &acl->level, .choices = WORDS("all", "op", "kernel")},
        {.key = "dump_data", .value = &acl->data, .choices = WORDS("tensor", "stats")},
        {.key = "dump_scene", .value = &acl->scene, .choices = rd_scene_names},
        {.key = "dump_status", .value = &acl->status, .choices = WORDS("off", "on")},
        {.key = "dump_op_switch", .value = &acl->op_switch, .choices = WORDS("off", "on")},
        {.key = "dump_debug", .value = &acl->debug, .choices = WORDS("off", "on")},
    };
    for (size_t i = 0; i < rd_countof(keys); i++) {
        json_t *value = json_object_get(dump, keys[i].key);
        if (!value)
            continue;
        int rc = rd_value_choice(value, keys[i].choices, keys[i].key, keys[i].value, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int parse_stats(struct rd_acl *acl, json_t *stats, struct rd_error *err)
{
    if (!stats)
        return 0;
    int rc = check_list(stats, (struct place){.text = "dump_stats"}, err);
    if (rc == 0)
        rc = rd_value_choices(stats, rd_acl_stat_names, "dump_stats", &acl->stats, err);
    if (rc == 0 && acl->data != RD_DATA_STATS)
        return rd_fail(err, -EINVAL, "dump_stats: needs dump_data \"stats\"");
    return rc;
}

static int parse_path(struct rd_acl *acl, json_t *path, struct rd_error *err)
{
    bool left_out = !path || (json_is_string(path) && json_string_length(path) == 0);
    if (left_out && rd_acl_exception_scene(acl))
        return 0;
    int rc = check_name(path, (struct place){.text = "dump_path"}, err);
    if (rc < 0)
        return rc;
    if (json_string_length(path) > MAX_PATH_BYTES)
        return rd_fail(err, -EINVAL, "dump_path: is longer than %d bytes", MAX_PATH_BYTES);
    acl->path = json_string_value(path);
    return 0;
}

static int parse_steps(struct rd_acl *acl, json_t *steps, json_t *warnings, struct rd_error *err)
{
    if (steps && !json_is_string(steps) && !json_is_integer(steps))
        return rd_fail(err, -EINVAL, "dump_step: must be a string such as \"0|5-10\", or a whole number");
    if (rd_acl_exception_scene(acl)) {
        if (steps || json_array_size(acl->list) > 0)
            rd_say(warnings, "dump_step and dump_list have no effect in an exception scene");
        return 0;
    }
    bool every_step = !steps || (json_is_string(steps) && json_string_length(steps) == 0);
    if (every_step)
        return 0;
    return rd_value_ranges(steps, "dump_step", &acl->steps, err);
}

static int check_scene(const struct rd_acl *acl, struct rd_error *err)
{
    bool scene = acl->scene != RD_SCENE_NONE;
    if (scene + acl->debug + acl->op_switch > 1)
        return rd_fail(err, -EINVAL, "%s: cannot go with %s \"on\"", scene ? "dump_scene" : "dump_debug",
                       acl->op_switch ? "dump_op_switch" : "dump_debug");
    if (acl->debug && json_array_size(acl->list))
        return rd_fail(err, -EINVAL, "dump_list: must be empty with dump_debug \"on\"");
    if (acl->scene == RD_SCENE_WATCHER && acl->mode != RD_MODE_OUTPUT)
        return rd_fail(err, -EINVAL, "dump_mode: must be \"output\" with dump_scene \"watcher\"");
    if (acl->scene == RD_SCENE_WATCHER && !json_array_size(acl->list))
        return rd_fail(err, -EINVAL, "dump_list: dump_scene \"watcher\" needs an entry with watcher_nodes");
    return 0;
}

int rd_acl_parse(struct rd_acl *acl, json_t *dump, json_t *warnings, struct rd_error *err)
{
    *acl = (struct rd_acl){
        .present = dump != NULL,
        .scene = RD_SCENE_NONE,
        .status = 1,
        .list = json_object_get(dump, "dump_list"),
    };
    if (!dump || (json_is_object(dump) && json_object_size(dump) == 0))
        return 0;
    const struct place top = {.text = ""};
    const struct place list = {.text = "dump_list"};
    int rc = check_object(dump, top,
                          WORDS("dump_path", "dump_mode", "dump_status", "dump_op_switch", "dump_debug", "dump_step",
                                "dump_data", "dump_stats", "dump_level", "dump_scene", "dump_list"),
                          warnings, err);
    if (rc == 0)
        rc = parse_choices(acl, dump, err);
    if (rc == 0)
        rc = parse_stats(acl, json_object_get(dump, "dump_stats"), err);
    if (rc == 0)
        rc = check_list(acl->list, list, err);
    if (rc == 0)
        rc = check_scene(acl, err);
    for (size_t i = 0; i < json_array_size(acl->list) && rc == 0; i++)
        rc = check_entry(acl, json_array_get(acl->list, i), item(list, i), warnings, err);
    if (rc == 0)
        rc = parse_path(acl, json_object_get(dump, "dump_path"), err);
    if (rc == 0)
        rc = parse_steps(acl, json_object_get(dump, "dump_step"), warnings, err);
    return rc;
}

/* Return the text after an IPv4 address and its colon, or NULL if it does not begin with them. */
static const char *skip_address(const char *text)
{
    for (const char *separator = "...:"; *separator; separator++) {
        size_t digits = strspn(text, "0123456789");
        if (digits == 0 || digits > 3 || strtoul(text, NULL, 10) > 255 || text[digits] != *separator)
            return NULL;
        text += digits + 1;
    }
    return text;
}

const char *rd_acl_folder(const struct rd_acl *acl)
{
    if (!acl->path)
        return NULL;
    const char *folder = skip_address(acl->path);
    if (!folder)
        return acl->path;
    folder += strspn(folder, "/");
    return *folder ? folder : ".";
}
