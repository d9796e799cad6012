/* A compact set of texts, or of keys of one size, which numbers them from 0 in the order of first sight. One thread at
 * a time. Start from all zeros. An entry costs its own bytes and about 16 more. */
#ifndef RD_TABLE_H
#define RD_TABLE_H

#include <stddef.h>
#include <stdint.h>

#define RD_TABLE_BLOCK_BYTES 65536u /* A text must be shorter. A table holds up to 4 GiB of them. */

struct rd_table {
    size_t count;
    uint32_t *slots;
    size_t slot_count;
    uint32_t *offsets; /* By number: where the text is, as if the blocks lay end to end. */
    size_t offset_capacity;
    char **blocks;
    size_t block_count, block_capacity;
    size_t free_bytes; /* In the last block. */
    size_t key_bytes;  /* It is 0 in a table of texts. */
};

/* The number of a text, which is added if it is new. Returns -ENOMEM if there is no room for it. */
int rd_table_add(struct rd_table *table, const char *text);
/* The same for a text that is given as printf takes it. It has room for three names and a few numbers. */
[[gnu::format(printf, 2, 3)]] int rd_table_addf(struct rd_table *table, const char *format, ...);
/* Add a text, and return the table's copy of it; or NULL if there is no room. */
const char *rd_table_keep(struct rd_table *table, const char *text);
/* The number of a text, or -ENOENT. */
int rd_table_find(const struct rd_table *table, const char *text);
/* The same two for a key, such as an array of numbers. It must have no padding. */
int rd_table_add_key(struct rd_table *table, const void *key, size_t nbytes);
int rd_table_find_key(const struct rd_table *table, const void *key);
/* This leaves it empty, and ready for use. */
void rd_table_free(struct rd_table *table);

/* About how much memory the table takes. */
static inline size_t rd_table_bytes(const struct rd_table *table)
{
    return table->block_count * RD_TABLE_BLOCK_BYTES + (table->slot_count + table->offset_capacity) * sizeof(uint32_t);
}

/* The table's copy of a text. It stays in its place until the table is freed. */
static inline const char *rd_table_text(const struct rd_table *table, size_t number)
{
    uint32_t offset = table->offsets[number];
    return table->blocks[offset / RD_TABLE_BLOCK_BYTES] + offset % RD_TABLE_BLOCK_BYTES;
}

#endif
