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

#define invalid(place, ...) (rd_error_set(err, -EINVAL, false, "%s: %s", (place).text, __VA_ARGS__), -EINVAL)

static int check_object(json_t *object, struct place place, const char *const *known, json_t *warnings,
                        struct rd_error *err)
{
    if (!json_is_object(object))
        return invalid(*place.text ? place : member(place, "dump"), "must be an object");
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
        return invalid(place, "is missing");
    if (!json_is_string(name))
        return invalid(place, "must be a string");
    return json_string_length(name) ? 0 : invalid(place, "is empty");
}

/* A list that is absent passes. */
static int check_list(json_t *list, struct place place, struct rd_error *err)
{
    return !list || json_is_array(list) ? 0 : invalid(place, "must be a list");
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
    *kind = !strncasecmp(text, "input", 5)    ? RD_KIND_INPUT
            : !strncasecmp(text, "output", 6) ? RD_KIND_OUTPUT
                                              : RD_KIND_TENSOR;
    if (*kind == RD_KIND_TENSOR)
        return false;
    text += strlen(rd_kind_name(*kind));
    *index = (uint32_t)strtoul(text, NULL, 10);
    return *text && strlen(text) < 10 && !text[strspn(text, "0123456789")];
}

static int check_blacklisted(json_t *entry, struct place place, json_t *warnings, struct rd_error *err)
{
    json_t *positions = json_object_get(entry, "pos");
    int rc = check_object(entry, place, WORDS("name", "pos"), warnings, err);
    if (rc < 0 || (rc = check_name(json_object_get(entry, "name"), member(place, "name"), err)) < 0 ||
        (rc = check_names(positions, member(place, "pos"), err)) < 0)
        return rc;
    if (!json_array_size(positions))
        rd_say(warnings, "%s: lists no pos, so it leaves nothing out", place.text);
    for (size_t i = 0; i < json_array_size(positions); i++)
        if (!rd_acl_position(json_string_value(json_array_get(positions, i)), &(uint32_t){0}, &(uint32_t){0}))
            return invalid(item(member(place, "pos"), i), "must be a position such as \"input0\" or \"output1\"");
    return 0;
}

static int check_range(json_t *range, struct place place, json_t *warnings, struct rd_error *err)
{
    int rc = check_object(range, place, WORDS("begin", "end"), warnings, err);
    if (rc == 0)
        rc = check_name(json_object_get(range, "begin"), member(place, "begin"), err);
    return rc < 0 ? rc : check_name(json_object_get(range, "end"), member(place, "end"), err);
}

static int check_op_lists(const struct rd_acl *acl, json_t *entry, struct place place, json_t *warnings,
                          struct rd_error *err)
{
    static const char *const keys[] = {"optype_blacklist", "opname_blacklist", "opname_range"};
    for (size_t k = 0; k < rd_countof(keys); k++) {
        json_t *list = json_object_get(entry, keys[k]);
        struct place here = member(place, keys[k]);
        int rc = check_list(list, here, err);
        for (size_t i = 0; i < json_array_size(list) && rc == 0; i++)
            rc = (k < 2 ? check_blacklisted : check_range)(json_array_get(list, i), item(here, i), warnings, err);
        if (rc < 0)
            return rc;
        if (rd_acl_exception_scene(acl) || !json_array_size(list))
            continue;
        if (acl->level != RD_LEVEL_OP)
            return invalid(here, "needs dump_level \"op\"");
        if (k == 2 && !json_string_length(json_object_get(entry, "model_name")))
            return invalid(here, "needs a model_name beside it");
    }
    return 0;
}

static int check_entry(const struct rd_acl *acl, json_t *entry, struct place place, json_t *warnings,
                       struct rd_error *err)
{
    json_t *model = json_object_get(entry, "model_name"), *layer = json_object_get(entry, "layer");
    json_t *watched = json_object_get(entry, "watcher_nodes");
    int rc = check_object(
        entry, place,
        WORDS("model_name", "layer", "watcher_nodes", "optype_blacklist", "opname_blacklist", "opname_range"), warnings,
        err);
    if (rc < 0 || (rc = check_names(layer, member(place, "layer"), err)) < 0 ||
        (rc = check_names(watched, member(place, "watcher_nodes"), err)) < 0)
        return rc;
    if (model && !json_is_string(model))
        return invalid(member(place, "model_name"), "must be a string");
    if (watched && acl->scene != RD_SCENE_WATCHER)
        return invalid(member(place, "watcher_nodes"), "needs dump_scene \"watcher\"");
    if (acl->scene == RD_SCENE_WATCHER && model)
        return invalid(member(place, "model_name"), "cannot go with dump_scene \"watcher\"");
    if (acl->scene == RD_SCENE_WATCHER && !json_array_size(watched))
        return invalid(member(place, "watcher_nodes"), "dump_scene \"watcher\" needs at least one");
    if (!acl->op_switch && !rd_acl_exception_scene(acl)) {
        if (model && !json_string_length(model))
            return invalid(member(place, "model_name"), "is empty; leave it out to mean every model");
        if (layer && !json_array_size(layer))
            return invalid(member(place, "layer"), "is empty; leave it out to mean every op");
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
        {"dump_mode", &acl->mode, WORDS("output", "input", "all")},
        {"dump_level", &acl->level, WORDS("all", "op", "kernel")},
        {"dump_data", &acl->data, WORDS("tensor", "stats")},
        {"dump_scene", &acl->scene, rd_scene_names},
        {"dump_status", &acl->status, WORDS("off", "on")},
        {"dump_op_switch", &acl->op_switch, WORDS("off", "on")},
        {"dump_debug", &acl->debug, WORDS("off", "on")},
    };
    int rc = 0;
    for (size_t i = 0; i < rd_countof(keys) && rc == 0; i++) {
        json_t *value = json_object_get(dump, keys[i].key);
        rc = value ? rd_value_choice(value, keys[i].choices, keys[i].key, keys[i].value, err) : 0;
    }
    json_t *stats = json_object_get(dump, "dump_stats");
    if (rc < 0 || !stats || (rc = check_list(stats, (struct place){"dump_stats"}, err)) < 0)
        return rc;
    rc = rd_value_choices(stats, rd_acl_stat_names, "dump_stats", &acl->stats, err);
    return rc == 0 && acl->data != RD_DATA_STATS ? rd_fail(err, -EINVAL, "dump_stats: needs dump_data \"stats\"") : rc;
}

static int parse_path_and_steps(struct rd_acl *acl, json_t *dump, json_t *warnings, struct rd_error *err)
{
    json_t *path = json_object_get(dump, "dump_path"), *steps = json_object_get(dump, "dump_step");
    bool exception = rd_acl_exception_scene(acl);
    int rc = exception && (!path || json_is_string(path)) ? 0 : check_name(path, (struct place){"dump_path"}, err);
    if (rc < 0)
        return rc;
    if (json_string_length(path) > MAX_PATH_BYTES)
        return rd_fail(err, -EINVAL, "dump_path: is longer than %d bytes", MAX_PATH_BYTES);
    acl->path = json_string_length(path) ? json_string_value(path) : NULL;
    if (steps && !json_is_string(steps) && !json_is_integer(steps))
        return rd_fail(err, -EINVAL, "dump_step: must be a string such as \"0|5-10\", or a whole number");
    if (exception && (steps || json_array_size(acl->list)))
        rd_say(warnings, "dump_step and dump_list have no effect in an exception scene");
    bool every_step = !steps || exception || (json_is_string(steps) && !json_string_length(steps));
    return every_step ? 0 : rd_value_ranges(steps, "dump_step", &acl->steps, err);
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
        .present = dump, .scene = RD_SCENE_NONE, .status = 1, .list = json_object_get(dump, "dump_list")};
    if (!dump || (json_is_object(dump) && !json_object_size(dump)))
        return 0;
    struct place list = {"dump_list"};
    int rc = check_object(dump, (struct place){""},
                          WORDS("dump_path", "dump_mode", "dump_status", "dump_op_switch", "dump_debug", "dump_step",
                                "dump_data", "dump_stats", "dump_level", "dump_scene", "dump_list"),
                          warnings, err);
    if (rc < 0 || (rc = parse_choices(acl, dump, err)) < 0 || (rc = check_list(acl->list, list, err)) < 0 ||
        (rc = check_scene(acl, err)) < 0)
        return rc;
    for (size_t i = 0; i < json_array_size(acl->list) && rc == 0; i++)
        rc = check_entry(acl, json_array_get(acl->list, i), item(list, i), warnings, err);
    return rc < 0 ? rc : parse_path_and_steps(acl, dump, warnings, err);
}

const char *rd_acl_folder(const struct rd_acl *acl)
{
    const char *rest = acl->path;
    for (int part = 0; part < 4 && rest; part++) {
        size_t digits = strspn(rest, "0123456789");
        if (!digits || digits > 3 || strtoul(rest, NULL, 10) > 255 || rest[digits] != (part < 3 ? '.' : ':'))
            return acl->path;
        rest += digits + 1;
    }
    return !rest ? NULL : rest[strspn(rest, "/")] ? rest + strspn(rest, "/") : ".";
}
