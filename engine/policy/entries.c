#include "policy/entries.h"

#include "base/json.h"
#include "policy/acl.h"

static void add_names(struct rd_keys *table, struct rd_key key, json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        key.name = rd_slice_of(json_string_value(json_array_get(names, i)));
        rd_keys_add(table, key);
    }
}

static void add_blacklist(struct rd_keys *table, const char *model, json_t *blacklist)
{
    for (size_t i = 0; i < json_array_size(blacklist); i++) {
        json_t *item = json_array_get(blacklist, i);
        json_t *positions = json_object_get(item, "pos");
        struct rd_key key = {.model = model, .name = rd_slice_of(rd_json_text(item, "name"))};
        for (size_t j = 0; j < json_array_size(positions); j++) {
            uint32_t kind;
            uint32_t index;
            if (!rd_acl_position(json_string_value(json_array_get(positions, j)), &kind, &index))
                continue;
            key.number = rd_entry_position(kind, index);
            rd_keys_add(table, key);
        }
    }
}

static void add_ranges(struct rd_keys *table, const char *model, json_t *ranges)
{
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        json_t *range = json_array_get(ranges, i);
        struct rd_slice begin = rd_slice_of(rd_json_text(range, "begin"));
        rd_keys_add(table, (struct rd_key){.model = model, .name = begin, .value = rd_json_text(range, "end")});
    }
}

static void add_entry(struct rd_keys *tables, json_t *entry, size_t number)
{
    const char *model = rd_json_text(entry, "model_name");
    json_t *layer = json_object_get(entry, "layer");
    json_t *ranges = json_object_get(entry, "opname_range");
    struct rd_key key = {.model = model, .name = rd_slice_of(""), .number = number};

    rd_keys_add(&tables[RD_ENTRIES_ALL], key);
    if (json_array_size(layer) == 0)
        rd_keys_add(&tables[RD_ENTRIES_WITHOUT_LAYER], key);
    if (json_array_size(ranges) > 0)
        rd_keys_add(&tables[RD_ENTRIES_WITH_RANGES], key);
    else if (json_array_size(layer) == 0)
        rd_keys_add(&tables[RD_ENTRIES_OF_EVERY_OP], key);

    add_names(&tables[RD_ENTRY_LAYERS], key, layer);
    add_names(&tables[RD_ENTRY_WATCHER_NODES], key, json_object_get(entry, "watcher_nodes"));
    add_blacklist(&tables[RD_ENTRY_BANNED_TYPES], model, json_object_get(entry, "optype_blacklist"));
    add_blacklist(&tables[RD_ENTRY_BANNED_NAMES], model, json_object_get(entry, "opname_blacklist"));
    add_ranges(&tables[RD_ENTRY_RANGES], model, ranges);
}

int rd_entries_build(struct rd_entries *entries, json_t *list)
{
    *entries = (struct rd_entries){};
    for (size_t i = 0; i < json_array_size(list); i++)
        add_entry(entries->tables, json_array_get(list, i), i);
    for (size_t table = 0; table < RD_ENTRY_TABLE_COUNT; table++)
        if (rd_keys_sort(&entries->tables[table]) < 0)
            return -ENOMEM;
    return 0;
}

void rd_entries_free(struct rd_entries *entries)
{
    for (size_t table = 0; table < RD_ENTRY_TABLE_COUNT; table++)
        rd_keys_free(&entries->tables[table]);
}
