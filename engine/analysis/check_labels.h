/* What a record's attributes tell `check`. A cache saves parsing a set again. Start from all zeros. */
#ifndef RD_CHECK_LABELS_H
#define RD_CHECK_LABELS_H

#include "base/table.h"
#include "format/json.h"

/* The attribute `update`. docs/check.md explains the values. */
enum rd_update_state {
    RD_UPDATE_UNSTATED,
    RD_UPDATE_INITIAL,
    RD_UPDATE_UPDATED,
    RD_UPDATE_RAMP,
    RD_UPDATE_ZERO_RATE,
    RD_UPDATE_NO_GRADIENT,
    RD_UPDATE_FROZEN,
    RD_UPDATE_UNHELD,
    RD_UPDATE_NO_STEP,
    RD_UPDATE_COPY,
    RD_UPDATE_END
};

enum rd_sharding {
    RD_WHOLE_TENSOR,
    RD_REPLICATED_SHARD, /* Some other ranks have the same shard. */
    RD_UNIQUE_SHARD,
};

struct rd_labels {
    enum rd_update_state state;
    enum rd_sharding sharding;
    uint64_t shard_key;     /* It is the same for the same shard of the same shape. */
    uint64_t gradient_hash; /* Or 0. */
    bool is_accumulated, is_final, is_compensated, is_tensor_parallel, samples_busiest_rows;
};

struct rd_label_cache {
    struct rd_table texts;
    struct rd_labels *sets; /* By the number of their text. */
    size_t capacity;
};

/* They last until the next call. NULL means no memory. */
const struct rd_labels *rd_labels_of(struct rd_label_cache *cache, const struct rd_cursor *cursor);
void rd_label_cache_free(struct rd_label_cache *cache);

#endif
