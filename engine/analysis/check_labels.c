#include "analysis/check_labels.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "stats/stats.h"

/* A run may have any number of sets, so the cache begins again when its texts take this much. */
#define MOST_CACHED_BYTES (4 * RD_MIB)

static enum rd_update_state state_named(const char *name)
{
    static const char *const names[RD_UPDATE_END] = {
        [RD_UPDATE_INITIAL] = "initial",     [RD_UPDATE_UPDATED] = "updated",         [RD_UPDATE_RAMP] = "ramp",
        [RD_UPDATE_ZERO_RATE] = "zero_rate", [RD_UPDATE_NO_GRADIENT] = "no_gradient", [RD_UPDATE_FROZEN] = "frozen",
        [RD_UPDATE_UNHELD] = "unheld",       [RD_UPDATE_NO_STEP] = "no_step",         [RD_UPDATE_COPY] = "copy",
    };
    for (int state = RD_UPDATE_INITIAL; name && state < RD_UPDATE_END; state++)
        if (strcmp(names[state], name) == 0)
            return state;
    return RD_UPDATE_UNSTATED;
}

static void read_shard(struct rd_labels *labels, json_t *shard)
{
    json_t *placements = json_object_get(shard, "placements");
    size_t replicated = 0;
    for (size_t i = 0; i < json_array_size(placements); i++) {
        const char *placement = json_string_value(json_array_get(placements, i));
        replicated += placement && *placement == 'R';
    }
    if (replicated && replicated == json_array_size(placements))
        return;
    char *text = replicated && json_object_get(shard, "offset") ? json_dumps(shard, JSON_SORT_KEYS) : NULL;
    labels->sharding = text ? RD_REPLICATED_SHARD : RD_UNIQUE_SHARD;
    labels->shard_key = text ? rd_kernels()->checksum(text, strlen(text)) : 0;
    free(text);
}

static void parse(struct rd_labels *labels, const char *text)
{
    json_t *attributes = json_loads(text, 0, NULL);
    *labels = (struct rd_labels){
        .state = state_named(rd_json_text(attributes, "update")),
        .gradient_hash = (uint64_t)rd_json_int(attributes, "gradient_hash"),
        .is_accumulated = json_object_get(attributes, "accumulated"),
        .is_final = json_is_true(json_object_get(attributes, "final")),
        .is_compensated = json_is_true(json_object_get(attributes, "compensated")),
        .is_tensor_parallel = json_is_true(json_object_get(attributes, "tensor_parallel")),
        .samples_busiest_rows = json_is_true(json_object_get(attributes, "busiest_rows")),
    };
    if (json_object_get(attributes, "shard"))
        read_shard(labels, json_object_get(attributes, "shard"));
    json_decref(attributes);
}

const struct rd_labels *rd_labels_of(struct rd_label_cache *cache, const struct rd_cursor *cursor)
{
    const char *text = cursor->record.attributes ? cursor->record.attributes : "{}";
    if (rd_table_bytes(&cache->texts) > MOST_CACHED_BYTES)
        rd_table_free(&cache->texts);
    size_t known_count = cache->texts.count;
    if (!rd_grow(&cache->sets, &cache->capacity, known_count + 1, sizeof(*cache->sets)))
        return NULL;
    int number = rd_table_add(&cache->texts, text);
    if (number < 0)
        return NULL;
    if ((size_t)number == known_count)
        parse(&cache->sets[number], text);
    return &cache->sets[number];
}

void rd_label_cache_free(struct rd_label_cache *cache)
{
    rd_table_free(&cache->texts);
    free(cache->sets);
}
