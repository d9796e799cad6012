/* A name map, for two implementations of one model. Start from all zeros.
 * Each * of a new name stands for what the same * of the old name matched. */
#ifndef RD_MODEL_NAMES_H
#define RD_MODEL_NAMES_H

#include "base/os.h"
#include "base/table.h"

#define RD_NAMES_MAX_BYTES (4 * RD_MIB)

struct rd_name_entry {
    const char *to;
    bool is_used; /* This is for the caller. */
};

struct rd_names {
    struct rd_table patterns, texts;
    struct rd_name_entry *entries; /* By pattern. */
    size_t capacity;
};

/* `text` is a JSON object, or NULL for an empty map. Free the map even after a failure. */
int rd_names_parse(struct rd_names *names, const char *text, struct rd_error *err);
/* Give what a map, which may be NULL, makes of a name. Returns the entry that matched, or NULL. */
struct rd_name_entry *rd_names_apply(const struct rd_names *names, const char *name,
                                     char renamed[RD_MAX_NAME_BYTES + 1]);
void rd_names_free(struct rd_names *names);

#endif
