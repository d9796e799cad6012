#include "analysis/catalog.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rd_number_key(json_t *ids, const char *format, ...)
{
    char key[3 * RD_MAX_NAME_BYTES + 128];
    va_list args;
    va_start(args, format);
    vsnprintf(key, sizeof(key), format, args);
    va_end(args);
    json_t *known = json_object_get(ids, key);
    if (known)
        return (int)json_integer_value(known);
    int number = (int)json_object_size(ids);
    return json_object_set_new_nocheck(ids, key, json_integer(number)) == 0 ? number : -ENOMEM;
}

int rd_catalog_add(struct rd_catalog *catalog, const struct rd_cursor *c)
{
    const struct rd_record *r = &c->record;
    if (catalog->rank != r->rank || catalog->attempt != r->attempt) {
        for (size_t i = 0; i < catalog->local_tap_count; i++)
            catalog->local_taps[i] = 0;
        catalog->rank = r->rank;
        catalog->attempt = r->attempt;
    }
    int model = rd_table_add(&catalog->texts, r->model);
    int op_type = rd_table_add(&catalog->texts, r->op_type);
    if (model < 0 || op_type < 0 || (*r->model && rd_table_add(&catalog->models, r->model) < 0))
        return -ENOMEM;
    /* The name ends the key, so the key that the table keeps also serves as the tap's name. */
    int number = rd_table_addf(&catalog->ids, "%u %u %d %d:%s", r->kind, r->index, model, op_type, r->name);
    if (number < 0 || !rd_grow(&catalog->taps, &catalog->capacity, (size_t)number + 1, sizeof(*catalog->taps)) ||
        !rd_grow(&catalog->local_taps, &catalog->local_tap_count, c->tap_id + 1, sizeof(uint32_t)))
        return -ENOMEM;
    catalog->taps[number] = (struct rd_tap_entry){
        .id = (uint32_t)number,
        .kind = r->kind,
        .index = r->index,
        .flags = r->tap_flags,
        .model = rd_table_text(&catalog->texts, (size_t)model),
        .op_type = rd_table_text(&catalog->texts, (size_t)op_type),
        .name = strchr(rd_table_text(&catalog->ids, (size_t)number), ':') + 1,
    };
    catalog->count = catalog->ids.count;
    catalog->local_taps[c->tap_id] = (uint32_t)number + 1;
    return number;
}

bool rd_catalog_has_kind(const struct rd_catalog *catalog, enum rd_kind kind)
{
    for (size_t i = 0; i < catalog->count; i++)
        if (catalog->taps[i].kind == kind)
            return true;
    return false;
}

void rd_catalog_free(struct rd_catalog *catalog)
{
    free(catalog->taps);
    free(catalog->local_taps);
    rd_table_free(&catalog->ids);
    rd_table_free(&catalog->texts);
    rd_table_free(&catalog->models);
}

json_t *rd_position_array(uint64_t number, const int64_t *shape, uint32_t ndim)
{
    json_t *position = json_array();
    for (uint32_t d = ndim; d-- > 0;) {
        uint64_t size = (uint64_t)shape[d];
        json_array_insert_new(position, 0, json_integer((json_int_t)(number % size)));
        number /= size;
    }
    return position;
}

json_t *rd_value_object(double value)
{
    if (isfinite(value))
        return json_real(value);
    if (isnan(value))
        return json_string("nan");
    return json_string(value > 0 ? "inf" : "-inf");
}

struct rd_error rd_subject_of(uint32_t kind, const char *name, uint32_t index)
{
    struct rd_error subject;
    if (kind == RD_KIND_RATE)
        rd_format(&subject, "The learning rate of group %u", index);
    else if (kind == RD_KIND_OPTIMIZER_STATE)
        rd_format(&subject, "The optimizer's state %.200s", name);
    else if (kind == RD_KIND_BUFFER)
        rd_format(&subject, "The buffer %.200s", name);
    else
        rd_format(&subject, "%.200s", name);
    return subject;
}

static struct rd_label label_with(const char *model, json_t *record)
{
    struct rd_label label = {""};
    const char *name = rd_json_text(record, "name"), *kind = rd_json_text(record, "kind");
    const char *phase = rd_phase_named(rd_json_text(record, "phase")) ? rd_json_text(record, "phase") : "";
    json_int_t index = rd_json_int(record, "index"), call = rd_json_int(record, "call");
    if (name && kind) /* "%.0lld" prints nothing for 0. */
        snprintf(label.text, sizeof(label.text), "%s%s%s (%s%s%.0lld%s%.0lld%s%s)", model, *model ? " / " : "", name,
                 kind, index ? " " : "", index, call ? ", call " : "", call, *phase ? ", " : "", phase);
    return label;
}

struct rd_label rd_label_of(json_t *record)
{
    return label_with("", record);
}

struct rd_label rd_label_in(const struct rd_catalog *catalog, json_t *record)
{
    const char *model = rd_json_text(record, "model");
    return label_with(model && catalog->models.count > 1 ? model : "", record);
}
