/* An index of the entries of a dump_list. Each key's model is its entry's model_name, or NULL if it has none. */
#ifndef RD_ENTRIES_H
#define RD_ENTRIES_H

#include <jansson.h>

#include "policy/keys.h"

/* In the first four tables every name is empty. A key's number is its entry's position, unless a comment differs. */
enum rd_entry_table {
    RD_ENTRIES_ALL,
    RD_ENTRIES_WITHOUT_LAYER,
    RD_ENTRIES_OF_EVERY_OP, /* These have neither a layer nor a range. */
    RD_ENTRIES_WITH_RANGES,
    RD_ENTRY_LAYERS,
    RD_ENTRY_WATCHER_NODES,
    RD_ENTRY_BANNED_TYPES, /* The number is from rd_entry_position. */
    RD_ENTRY_BANNED_NAMES, /* The number is from rd_entry_position. */
    RD_ENTRY_RANGES,       /* The name is the begin op, the value is the end op, and the number is 0. */
    RD_ENTRY_TABLE_COUNT,
};

struct rd_entries {
    struct rd_keys tables[RD_ENTRY_TABLE_COUNT];
};

static inline uint64_t rd_entry_position(uint32_t kind, uint32_t index)
{
    return (uint64_t)kind << 32 | index;
}

/* `list` is NULL or has passed rd_acl_parse, and must outlive the index. Returns 0 or -ENOMEM.
 * Free the index even after a failure. */
int rd_entries_build(struct rd_entries *entries, json_t *list);
void rd_entries_free(struct rd_entries *entries);

#endif
