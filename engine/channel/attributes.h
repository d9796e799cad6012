/* The dumper's attribute sets, by id. Any thread adds one under a lock, and the writer reads them without it. */
#ifndef RD_CHANNEL_ATTRIBUTES_H
#define RD_CHANNEL_ATTRIBUTES_H

#include <jansson.h>

#include "format/index.h"

#define RD_ATTRIBUTE_PAGE 1024

struct rd_attribute_table {
    _Atomic uint32_t count; /* Ids run from 1 to this. */
    pthread_mutex_t lock;
    json_t *ids; /* From a set's JSON to its id. */
    /* The texts are in pages that never move. */
    char **pages[RD_MAX_IDS / RD_ATTRIBUTE_PAGE + 1];
};

void rd_attribute_table_init(struct rd_attribute_table *table);
void rd_attribute_table_free(struct rd_attribute_table *table);
/* Find or add a JSON object. Returns its id. */
int rd_attribute_table_intern(struct rd_attribute_table *table, const char *json, struct rd_error *err);

/* The JSON of an id that came in a request, or NULL for id 0. */
static inline const char *rd_attribute_table_text(const struct rd_attribute_table *table, uint32_t id)
{
    return id ? table->pages[id / RD_ATTRIBUTE_PAGE][id % RD_ATTRIBUTE_PAGE] : NULL;
}

static inline bool rd_attribute_table_has(struct rd_attribute_table *table, uint32_t id)
{
    /* TEXT: pairs with the release in add_set. The ring hands that order on to the writer. */
    return id <= atomic_load_explicit(&table->count, memory_order_acquire);
}

#endif
