/* A run's taps, numbered across its ranks and attempts, so that answers can keep arrays by tap. */
#ifndef RD_CATALOG_H
#define RD_CATALOG_H

#include "base/table.h"
#include "format/run.h"

struct rd_catalog {
    struct rd_tap_entry *taps; /* Their texts last as long as the catalog. */
    size_t count, capacity;
    struct rd_table ids;    /* A key for each tap, which ends with its name. */
    struct rd_table texts;  /* Models and op types. */
    struct rd_table models; /* Those that are not empty. */
    /* Ids in an index hold for one attempt of one rank. The array translates the ids of this one. */
    uint32_t rank, attempt;
    uint32_t *local_taps; /* An entry is 1 + the tap's number here, or 0 if it has none yet. */
    size_t local_tap_count;
};

int rd_catalog_add(struct rd_catalog *catalog, const struct rd_cursor *cursor);

/* The number of the cursor's tap, or -ENOMEM. A new one gets the next. */
static inline int rd_catalog_tap(struct rd_catalog *catalog, const struct rd_cursor *c)
{
    bool known = catalog->rank == c->record.rank && catalog->attempt == c->record.attempt &&
                 c->tap_id < catalog->local_tap_count && catalog->local_taps[c->tap_id];
    return known ? (int)catalog->local_taps[c->tap_id] - 1 : rd_catalog_add(catalog, c);
}

static inline bool rd_is_weight_kind(uint32_t kind)
{
    return kind == RD_KIND_PARAM || kind == RD_KIND_UPDATED_PARAM;
}

bool rd_catalog_has_kind(const struct rd_catalog *catalog, enum rd_kind kind);
void rd_catalog_free(struct rd_catalog *catalog);

#endif
