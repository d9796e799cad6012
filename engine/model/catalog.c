#include "model/catalog.h"

#include <stdlib.h>
#include <string.h>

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
