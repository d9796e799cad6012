/* The registry: taps and attribute sets, interned under a lock and kept until close. Any thread. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/dumper.h"
#include "format/segment.h"

static int check_info(const struct rd_tap_info *info, struct rd_error *err)
{
    int rc = rd_check_struct(info, sizeof(*info), "info", err);
    if (rc < 0 || (rc = rd_check_text(info->name, RD_MAX_NAME_BYTES, "the name", err)) < 0 ||
        (info->model && (rc = rd_check_text(info->model, RD_MAX_NAME_BYTES, "the model", err)) < 0) ||
        (info->op_type && (rc = rd_check_text(info->op_type, RD_MAX_NAME_BYTES, "the op type", err)) < 0))
        return rc;
    if (!*info->name)
        return rd_fail(err, -EINVAL, "the name is empty");
    if (info->kind >= RD_KIND_END)
        return rd_fail(err, -EINVAL, "kind %u is none of enum rd_kind", info->kind);
    return info->flags & ~(RD_TAP_KERNEL | RD_TAP_BY_NAME | RD_TAP_SCALER)
               ? rd_fail(err, -EINVAL, "info.flags has an unknown bit")
               : 0;
}

/* `key` holds the name, the model and the op type, each followed by RD_NOT_TEXT, and then the numbers. */
static int add_tap(struct rd_dumper *d, const struct rd_tap_info *info, const char *key, size_t key_bytes,
                   struct rd_error *err)
{
    if (d->tap_count == RD_MAX_IDS)
        return rd_fail(err, -EMFILE, "a dumper has at most %u taps: keep the step out of the names", RD_MAX_IDS);
    uint32_t id = (uint32_t)d->tap_count + 1;
    struct rd_tap *tap = aligned_alloc(alignof(struct rd_tap), rd_round_up(sizeof(*tap) + key_bytes + 1, 64));
    char *stem = rd_key_stem(info->name, info->kind);
    if (!tap || !stem || !rd_grow(&d->taps, &d->tap_capacity, id + 1, sizeof(struct rd_tap *)) ||
        json_object_set_new_nocheck(d->tap_ids, key, json_integer(id)) < 0) {
        free(tap);
        free(stem);
        return rd_fail_memory(err);
    }
    char *texts = memcpy(tap + 1, key, key_bytes + 1);
    const char *name = strsep(&texts, RD_NOT_TEXT), *model = strsep(&texts, RD_NOT_TEXT);
    const char *op_type = strsep(&texts, RD_NOT_TEXT);
    *tap = (struct rd_tap){
        .dumper = d,
        .entry = {id, info->kind, info->index, info->flags, .name = name, .model = model, .op_type = op_type},
        .stem = stem,
        .stem_bytes = (uint32_t)strlen(stem),
        .text_bytes = (uint32_t)key_bytes,
    };
    d->taps[++d->tap_count] = tap;
    if (info->flags & RD_TAP_SCALER)
        rd_relaxed_store(&d->has_scaler, true);
    rd_steer_tap(d, tap);
    return (int)id;
}

int rd_tap_get(struct rd_dumper *d, const struct rd_tap_info *info, struct rd_tap **tap, struct rd_error *err)
{
    int rc = tap ? rd_dumper_check(d, err) : rd_fail_null(err, "tap");
    if (rc < 0 || (rc = check_info(info, err)) < 0)
        return rc;
    char key[3 * RD_MAX_NAME_BYTES + 64];
    size_t key_bytes = (size_t)snprintf(key, sizeof(key), "%s" RD_NOT_TEXT "%s" RD_NOT_TEXT "%s" RD_NOT_TEXT "%u %u %u",
                                        info->name, info->model ? info->model : "", info->op_type ? info->op_type : "",
                                        info->kind, info->index, info->flags);
    pthread_mutex_lock(&d->registry_lock);
    int id = (int)json_integer_value(json_object_get(d->tap_ids, key));
    if (!id)
        id = add_tap(d, info, key, key_bytes, err);
    *tap = id > 0 ? d->taps[id] : NULL;
    pthread_mutex_unlock(&d->registry_lock);
    return rd_min(id, 0);
}

static int add_attributes(struct rd_dumper *d, const char *json, struct rd_error *err)
{
    json_error_t problem;
    json_t *parsed = json_loads(json, 0, &problem);
    int rc =
        json_is_object(parsed) ? 0 : rd_fail(err, -EINVAL, "the attributes are not a JSON object: %s", problem.text);
    json_decref(parsed);
    if (rc == 0 && d->attribute_count == RD_MAX_IDS)
        rc = rd_fail(err, -EMFILE, "a dumper has at most %u different sets of attributes", RD_MAX_IDS);
    if (rc < 0)
        return rc;
    size_t id = d->attribute_count + 1;
    char *copy = strdup(json);
    if (!copy || !rd_grow(&d->attributes, &d->attribute_capacity, id + 1, sizeof(*d->attributes)) ||
        json_object_set_new(d->attribute_ids, json, json_integer((json_int_t)id)) < 0) {
        free(copy);
        return rd_fail_memory(err);
    }
    d->attributes[id].json = copy;
    atomic_store_explicit(&d->attribute_count, id, memory_order_relaxed);
    return (int)id;
}

int rd_attributes_get(struct rd_dumper *d, const char *json, uint32_t *attributes, struct rd_error *err)
{
    int rc = attributes ? rd_dumper_check(d, err) : rd_fail_null(err, "attributes");
    if (rc < 0 || (rc = rd_check_text(json, RD_MAX_ATTRIBUTES_BYTES, "the attributes' JSON", err)) < 0)
        return rc;
    pthread_mutex_lock(&d->registry_lock);
    int id = (int)json_integer_value(json_object_get(d->attribute_ids, json));
    if (!id)
        id = add_attributes(d, json, err);
    pthread_mutex_unlock(&d->registry_lock);
    *attributes = (uint32_t)rd_max(id, 0);
    return rd_min(id, 0);
}

void rd_registry_free(struct rd_dumper *d)
{
    for (size_t id = 1; id <= d->tap_count; id++) {
        free(d->taps[id]->stem);
        free(d->taps[id]);
    }
    for (size_t id = 1; id <= d->attribute_count; id++)
        free(d->attributes[id].json);
    for (size_t i = 0; i < d->op_count; i++)
        free(d->ops[i]);
    free((void *)d->ops);
    free(d->watches);
    free((void *)d->taps);
    json_decref(d->op_ids);
    free(d->attributes);
    json_decref(d->tap_ids);
    json_decref(d->attribute_ids);
}
