/* Open addressing, with at most half of the slots in use.
 *
 * A free slot is 0. In any other, the bits under the mask are 1 + a text's number. The bits above them come from the
 * text's hash, so that a search seldom reads a text in vain. */
#include "base/table.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/error.h"

#define FEWEST_SLOTS 16
#define MOST_TEXTS (1u << 30)
#define MOST_BLOCKS (UINT32_MAX / RD_TABLE_BLOCK_BYTES)

static size_t size_of(const struct rd_table *table, const char *entry)
{
    return table->key_bytes ? table->key_bytes : strlen(entry) + 1;
}

static uint32_t hash_of(const struct rd_table *table, const char *entry)
{
    return (uint32_t)XXH3_64bits(entry, size_of(table, entry));
}

static bool are_equal(const struct rd_table *table, const char *a, const char *b)
{
    return (table->key_bytes ? memcmp(a, b, table->key_bytes) : strcmp(a, b)) == 0;
}

static uint32_t mask_of(const struct rd_table *table)
{
    return (uint32_t)table->slot_count - 1;
}

static int find(const struct rd_table *table, const char *text, uint32_t hash)
{
    if (!table->count)
        return -ENOENT;
    uint32_t mask = mask_of(table);
    for (uint32_t at = hash & mask; table->slots[at]; at = (at + 1) & mask) {
        uint32_t slot = table->slots[at];
        uint32_t number = (slot & mask) - 1;
        if ((slot & ~mask) == (hash & ~mask) && are_equal(table, rd_table_text(table, number), text))
            return (int)number;
    }
    return -ENOENT;
}

static void fill_slot(struct rd_table *table, size_t number, uint32_t hash)
{
    uint32_t mask = mask_of(table);
    uint32_t at = hash & mask;
    while (table->slots[at])
        at = (at + 1) & mask;
    table->slots[at] = (hash & ~mask) | ((uint32_t)number + 1);
}

static bool double_slots(struct rd_table *table)
{
    size_t slot_count = table->slot_count ? 2 * table->slot_count : FEWEST_SLOTS;
    uint32_t *slots = calloc(slot_count, sizeof(*slots));
    if (!slots)
        return false;
    free(table->slots);
    table->slots = slots;
    table->slot_count = slot_count;
    for (size_t number = 0; number < table->count; number++)
        fill_slot(table, number, hash_of(table, rd_table_text(table, number)));
    return true;
}

static bool add_block(struct rd_table *table)
{
    if (table->block_count == MOST_BLOCKS ||
        !rd_grow((void *)&table->blocks, &table->block_capacity, table->block_count + 1, sizeof(*table->blocks)))
        return false;
    char *block = malloc(RD_TABLE_BLOCK_BYTES);
    if (!block)
        return false;
    table->blocks[table->block_count++] = block;
    table->free_bytes = RD_TABLE_BLOCK_BYTES;
    return true;
}

static bool make_room(struct rd_table *table, size_t nbytes)
{
    if (table->count == MOST_TEXTS || nbytes > RD_TABLE_BLOCK_BYTES)
        return false;
    if (2 * table->count >= table->slot_count && !double_slots(table))
        return false;
    if (nbytes > table->free_bytes && !add_block(table))
        return false;
    return rd_grow(&table->offsets, &table->offset_capacity, table->count + 1, sizeof(*table->offsets));
}

int rd_table_add(struct rd_table *table, const char *text)
{
    uint32_t hash = hash_of(table, text);
    int known = find(table, text, hash);
    if (known >= 0)
        return known;
    size_t nbytes = size_of(table, text);
    if (!make_room(table, nbytes))
        return -ENOMEM;
    memcpy(table->blocks[table->block_count - 1] + RD_TABLE_BLOCK_BYTES - table->free_bytes, text, nbytes);
    table->offsets[table->count] = (uint32_t)(table->block_count * RD_TABLE_BLOCK_BYTES - table->free_bytes);
    table->free_bytes -= nbytes;
    fill_slot(table, table->count, hash);
    return (int)table->count++;
}

int rd_table_addf(struct rd_table *table, const char *format, ...)
{
    char text[3 * RD_MAX_NAME_BYTES + 128];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    return (size_t)length < sizeof(text) ? rd_table_add(table, text) : -ENOMEM;
}

const char *rd_table_keep(struct rd_table *table, const char *text)
{
    int number = rd_table_add(table, text);
    return number < 0 ? NULL : rd_table_text(table, (size_t)number);
}

int rd_table_find(const struct rd_table *table, const char *text)
{
    return table->count ? find(table, text, hash_of(table, text)) : -ENOENT;
}

int rd_table_add_key(struct rd_table *table, const void *key, size_t nbytes)
{
    table->key_bytes = nbytes;
    return rd_table_add(table, key);
}

int rd_table_find_key(const struct rd_table *table, const void *key)
{
    return rd_table_find(table, key);
}

void rd_table_free(struct rd_table *table)
{
    for (size_t i = 0; i < table->block_count; i++)
        free(table->blocks[i]);
    free((void *)table->blocks);
    free(table->offsets);
    free(table->slots);
    *table = (struct rd_table){};
}
