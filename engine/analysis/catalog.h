/* A run's taps, numbered across its ranks and attempts, so that analyses can keep arrays by tap. */
#ifndef RD_CATALOG_H
#define RD_CATALOG_H

#include "base/table.h"
#include "format/json.h"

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

/* The number of a key among those that `ids` has been asked for, from 0; or -ENOMEM. */
__attribute__((format(printf, 2, 3))) int rd_number_key(json_t *ids, const char *format, ...);
bool rd_catalog_has_kind(const struct rd_catalog *catalog, enum rd_kind kind);
void rd_catalog_free(struct rd_catalog *catalog);

/* The dtype of a complex number's two parts. Any other dtype is returned as it is. */
static inline uint32_t rd_real_dtype(uint32_t dtype)
{
    if (dtype == RD_C64)
        return RD_F32;
    return dtype == RD_C128 ? RD_F64 : dtype;
}

/* An element's indices, from its number in a tensor that is not empty. */
json_t *rd_position_array(uint64_t number, const int64_t *shape, uint32_t ndim);
/* A number, or "nan", "inf" or "-inf". */
json_t *rd_value_object(double value);

/* A record's name and kind for a sentence, with its index, call and phase unless they are 0. */
struct rd_label {
    char text[2 * RD_MAX_NAME_BYTES + 128];
};
struct rd_label rd_label_of(json_t *record);
/* The same, with its model if the catalog has several. */
struct rd_label rd_label_in(const struct rd_catalog *catalog, json_t *record);
/* A tensor as the first words of a sentence. They say what it is, where its name alone could be a weight's. */
struct rd_error rd_subject_of(uint32_t kind, const char *name, uint32_t index);

#endif
