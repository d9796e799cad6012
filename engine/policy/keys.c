#include "policy/keys.h"

#include <stdlib.h>

#include "base/error.h"

/* An operator has the names of its module and of those around it, from the outermost in. */
static size_t add_modules(const char *name, struct rd_slice names[RD_MAX_TAP_NAMES])
{
    size_t count = 1;
    size_t module_length = strcspn(name, "/");
    for (size_t length = 1; length <= module_length; length++)
        if (length == module_length || (name[length] == '.' && count < RD_MAX_TAP_NAMES - 1))
            names[count++] = (struct rd_slice){.bytes = name, .length = length};
    return count;
}

size_t rd_names_of_tap(const struct rd_tap_entry *tap, struct rd_slice names[RD_MAX_TAP_NAMES])
{
    names[0] = rd_slice_of(tap->name);
    if (tap->flags & RD_TAP_OPERATOR)
        return add_modules(tap->name, names);
    bool is_of_parameter =
        tap->kind == RD_KIND_PARAM || tap->kind == RD_KIND_PARAM_GRAD || rd_kind_of_update(tap->kind);
    if (!is_of_parameter && tap->kind != RD_KIND_BUFFER)
        return 1;
    const char *dot = strrchr(tap->name, '.');
    if (!dot)
        return 1;
    names[1] = (struct rd_slice){.bytes = tap->name, .length = (size_t)(dot - tap->name)};
    return 2;
}

static int compare_counts(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* NULL sorts before every text. */
static int compare_texts(const char *a, const char *b)
{
    if (a && b)
        return strcmp(a, b);
    return compare_counts(a != NULL, b != NULL);
}

static int compare_names(const struct rd_key *a, const struct rd_key *b)
{
    int order = compare_texts(a->model, b->model);
    if (order == 0)
        order = memcmp(a->name.bytes, b->name.bytes, rd_min(a->name.length, b->name.length));
    if (order == 0)
        order = compare_counts(a->name.length, b->name.length);
    return order;
}

static int compare_numbers(const struct rd_key *a, const struct rd_key *b)
{
    return compare_counts(a->number, b->number);
}

/* The wanted name is one byte, and the wanted number is the offset at which the key should have it. */
static int compare_bytes(const struct rd_key *key, const struct rd_key *wanted)
{
    return memcmp(key->name.bytes + wanted->number, wanted->name.bytes, 1);
}

static int compare_keys(const void *left, const void *right)
{
    const struct rd_key *a = left;
    const struct rd_key *b = right;
    int order = compare_names(a, b);
    if (order == 0)
        order = compare_numbers(a, b);
    if (order == 0)
        order = compare_texts(a->value, b->value);
    return order;
}

void rd_keys_add(struct rd_keys *keys, struct rd_key key)
{
    if (rd_grow(&keys->items, &keys->capacity, keys->count + 1, sizeof(key)))
        keys->items[keys->count++] = key;
    else
        keys->out_of_memory = true;
}

int rd_keys_sort(struct rd_keys *keys)
{
    if (keys->out_of_memory)
        return -ENOMEM;
    if (keys->count == 0)
        return 0;
    qsort(keys->items, keys->count, sizeof(*keys->items), compare_keys);
    size_t kept = 1;
    for (size_t i = 1; i < keys->count; i++)
        if (compare_keys(&keys->items[kept - 1], &keys->items[i]) != 0)
            keys->items[kept++] = keys->items[i];
    keys->count = kept;
    return 0;
}

void rd_keys_free(struct rd_keys *keys)
{
    free(keys->items);
    *keys = (struct rd_keys){};
}

typedef int comparison(const struct rd_key *key, const struct rd_key *wanted);

/* Count the keys that sort before `wanted`. With `or_equal`, count those that equal it too. */
static size_t count_before(struct rd_key_span span, const struct rd_key *wanted, comparison *compare, bool or_equal)
{
    size_t low = 0;
    size_t high = span.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int order = compare(&span.items[middle], wanted);
        if (order < 0 || (order == 0 && or_equal))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct rd_key_span equal_keys(struct rd_key_span span, const struct rd_key *wanted, comparison *compare)
{
    if (span.count == 0)
        return span;
    size_t first = count_before(span, wanted, compare, false);
    size_t end = count_before(span, wanted, compare, true);
    return (struct rd_key_span){.items = span.items + first, .count = end - first};
}

struct rd_key_span rd_keys_find(const struct rd_keys *keys, const char *model, struct rd_slice name)
{
    struct rd_key_span all = {.items = keys->items, .count = keys->count};
    struct rd_key wanted = {.model = model, .name = name};
    return equal_keys(all, &wanted, compare_names);
}

bool rd_key_span_has(struct rd_key_span span, uint64_t number)
{
    struct rd_key wanted = {.number = number};
    return equal_keys(span, &wanted, compare_numbers).count > 0;
}

struct rd_key_span rd_key_span_narrow(struct rd_key_span span, size_t offset, char byte)
{
    struct rd_key wanted = {.name = {.bytes = &byte, .length = 1}, .number = offset};
    return equal_keys(span, &wanted, compare_bytes);
}
