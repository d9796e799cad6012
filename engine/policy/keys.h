/* A sorted table of names. It is filled, sorted once, and then only searched. It borrows every text. */
#ifndef RD_KEYS_H
#define RD_KEYS_H

#include <string.h>

#include "format/index.h"

/* A text that need not end with a NUL. */
struct rd_slice {
    const char *bytes;
    size_t length;
};

static inline struct rd_slice rd_slice_of(const char *text)
{
    return (struct rd_slice){.bytes = text, .length = strlen(text)};
}

#define RD_MAX_TAP_NAMES 32

/* Give the names that select a tap, and return their count. A parameter such as "mlp.weight" also goes by its owner's
 * name, "mlp". */
size_t rd_names_of_tap(const struct rd_tap_entry *tap, struct rd_slice names[RD_MAX_TAP_NAMES]);

/* Keys sort by their members, in this order. The table's owner gives `number` and `value` their meaning. */
struct rd_key {
    const char *model; /* May be NULL, which is a value of its own and no wildcard. */
    struct rd_slice name;
    uint64_t number;
    const char *value; /* May be NULL. */
};

struct rd_keys { /* All zeros is an empty table. */
    struct rd_key *items;
    size_t count, capacity;
    bool out_of_memory;
};

/* Neighbouring keys of a sorted table. */
struct rd_key_span {
    const struct rd_key *items;
    size_t count;
};

/* rd_keys_sort reports a failure of this call. */
void rd_keys_add(struct rd_keys *keys, struct rd_key key);
/* Sort the keys and drop repeats. Returns -ENOMEM if any key could not be added. */
int rd_keys_sort(struct rd_keys *keys);
void rd_keys_free(struct rd_keys *keys);

/* The keys with this model and name. */
struct rd_key_span rd_keys_find(const struct rd_keys *keys, const char *model, struct rd_slice name);
/* Whether a result of rd_keys_find has a key with this number. */
bool rd_key_span_has(struct rd_key_span span, uint64_t number);
/* The keys whose name has `byte` at `offset`. The names in `span` must all be longer than `offset`, and agree up to it.
 */
struct rd_key_span rd_key_span_narrow(struct rd_key_span span, size_t offset, char byte);

#endif
