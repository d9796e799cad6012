#include "model/facts.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/os.h"
#include "stats/stats.h"

#define MOST_KEPT_BYTES (4 * RD_MIB)
#define USUAL_SET_BYTES 320

const struct rd_facts rd_no_facts;

const char *const rd_role_names[RD_ROLE_END] = {
    [RD_ROLE_LOSS] = "loss",     [RD_ROLE_OUTPUT] = "output", [RD_ROLE_GRADIENT] = "gradient",
    [RD_ROLE_WEIGHT] = "weight", [RD_ROLE_STATE] = "state",   [RD_ROLE_EXCEPTION] = "exception",
};

/* Entry 0 is for any other word. */
static int number_of(const char *word, const char *const *words, int count)
{
    for (int i = 1; word && i < count; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    return 0;
}

enum rd_role rd_role_named(const char *name)
{
    return number_of(name, rd_role_names, RD_ROLE_END);
}

static bool says(json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static uint64_t hash_of(const char *text)
{
    return text ? rd_kernels()->checksum(text, strlen(text)) : 0;
}

static bool read_sizes(json_t *array, int64_t *sizes, uint32_t ndim)
{
    for (uint32_t i = 0; i < ndim; i++) {
        sizes[i] = json_integer_value(json_array_get(array, i));
        if (sizes[i] < 0)
            return false;
    }
    return json_is_array(array) && json_array_size(array) == ndim;
}

static void read_place(struct rd_shard_place *place, json_t *shard)
{
    json_t *shape = json_object_get(shard, "shape"), *placements = json_object_get(shard, "placements");
    place->ndim = (uint32_t)rd_min(json_array_size(shape), RD_MAX_DIMS);
    place->is_slice = read_sizes(shape, place->shape, place->ndim) &&
                      read_sizes(json_object_get(shard, "offset"), place->offset, place->ndim);
    size_t replicated = 0;
    for (size_t i = 0; i < json_array_size(placements); i++) {
        const char *placement = json_string_value(json_array_get(placements, i));
        replicated += placement && *placement == 'R';
    }
    if (replicated && replicated == json_array_size(placements))
        return;
    place->sharding = replicated && place->is_slice ? RD_REPLICATED_SHARD : RD_UNIQUE_SHARD;
    for (uint32_t d = 0; d < place->ndim && place->sharding == RD_REPLICATED_SHARD; d++)
        place->key = rd_hash_mix(rd_hash_mix(place->key + 1, (uint64_t)place->shape[d]), (uint64_t)place->offset[d]);
}

static enum rd_precision precision_at(json_t *attributes, const char *key)
{
    const char *name = rd_json_text(attributes, key);
    enum rd_precision precision = name ? rd_precision_named(name) : RD_PRECISION_END;
    return precision == RD_PRECISION_END ? RD_PRECISION_EXACT : precision;
}

static void read_switches(struct rd_facts *facts, json_t *attributes)
{
    static const char *const updates[RD_UPDATE_END] = {
        [RD_UPDATE_INITIAL] = "initial",     [RD_UPDATE_UPDATED] = "updated",         [RD_UPDATE_RAMP] = "ramp",
        [RD_UPDATE_ZERO_RATE] = "zero_rate", [RD_UPDATE_NO_GRADIENT] = "no_gradient", [RD_UPDATE_FROZEN] = "frozen",
        [RD_UPDATE_UNHELD] = "unheld",       [RD_UPDATE_NO_STEP] = "no_step",         [RD_UPDATE_COPY] = "copy",
        [RD_UPDATE_WAITING] = "waiting",
    };
    static const char *const passes[] = {[RD_PASS_FORWARD] = "forward", [RD_PASS_OPTIMIZER] = "optimizer"};
    json_t *flow = json_object_get(attributes, "flow"), *operator= json_object_get(attributes, "operator");
    *facts = (struct rd_facts){
        .precision = rd_coarser(precision_at(attributes, "precision"), precision_at(attributes, "weights")),
        .has_flow = json_is_object(flow),
        .is_from_graph = says(flow, "graph"),
        .is_direct = says(flow, "direct"),
        .is_same = says(flow, "same"),
        .is_final = says(attributes, "final"),
        .is_partial = json_object_get(attributes, "partial"),
        .is_accumulated = json_object_get(attributes, "accumulated"),
        .update = number_of(rd_json_text(attributes, "update"), updates, RD_UPDATE_END),
        .gradient_hash = (uint64_t)rd_json_int(attributes, "gradient_hash"),
        .is_compensated = says(attributes, "compensated"),
        .is_tensor_parallel = says(attributes, "tensor_parallel"),
        .is_per_rank = says(attributes, "per_rank"),
        .samples_busiest_rows = says(attributes, "busiest_rows"),
        .reaches = rd_role_named(rd_json_text(attributes, "reaches")),
        .pass = number_of(rd_json_text(operator, "phase"), passes, rd_countof(passes)),
        .source_hash = hash_of(rd_json_text(operator, "source")),
        .may_be_loss = says(attributes, "may_be_loss"),
        .is_literal = says(attributes, "literal"),
        .is_random = says(attributes, "random"),
    };
    if (json_is_boolean(json_object_get(attributes, "masked")))
        facts->mask = says(attributes, "masked") ? RD_MASK_OBSERVED : RD_MASK_REFUTED;
    const char *writer = rd_json_text(json_object_get(attributes, "unseen_writer"), "op");
    if (writer)
        facts->unseen_writer = strstr(writer, "empty") ? RD_WRITER_ALLOCATION : RD_WRITER_TRANSFER;
}

/* Append a text to those that follow the facts. */
static const char *keep(char **end, const char *text)
{
    char *kept = *end;
    *end = stpcpy(kept, text) + 1;
    return kept;
}

/* One that is malformed has no name, and so leads to no record. */
static struct rd_link read_link(json_t *array, bool is_of_flow, char **texts)
{
    const char *name, *kind;
    json_int_t index, call;
    if (json_unpack(array, "[s s I I *]", &name, &kind, &index, &call) < 0)
        return (struct rd_link){0};
    return (struct rd_link){
        .name = keep(texts, name),
        .kind = rd_kind_named(kind),
        .index = (uint32_t)index,
        .call = (int32_t)call,
        .is_call_relative = is_of_flow,
        .is_of_step_before = json_array_size(array) > 4,
    };
}

/* The facts, their place, their links and their texts lie in one block, in that order. */
struct rd_facts *rd_facts_parse(const char *text)
{
    json_t *attributes = json_loads(text, 0, NULL), *shard = json_object_get(attributes, "shard");
    json_t *sources = json_object_get(json_object_get(attributes, "flow"), "from");
    json_t *links = sources ? sources : json_object_get(attributes, "inputs");
    size_t link_count = json_array_size(links), place_bytes = shard ? sizeof(struct rd_shard_place) : 0;
    size_t fixed_bytes = sizeof(struct rd_facts) + place_bytes + link_count * sizeof(struct rd_link);
    struct rd_facts *facts = attributes ? calloc(1, fixed_bytes + strlen(text)) : NULL;
    if (facts) {
        read_switches(facts, attributes);
        struct rd_shard_place *place = (void *)(facts + 1);
        struct rd_link *own_links = (void *)((char *)place + place_bytes);
        char *texts = (char *)facts + fixed_bytes;
        if (shard) {
            read_place(place, shard);
            facts->place = place;
        }
        for (size_t i = 0; i < link_count; i++)
            own_links[i] = read_link(json_array_get(links, i), sources, &texts);
        facts->links = own_links;
        facts->link_count = (uint32_t)link_count;
        if (rd_json_text(attributes, "path"))
            facts->path = keep(&texts, rd_json_text(attributes, "path"));
    }
    json_decref(attributes);
    return facts;
}

const struct rd_facts *rd_facts_of(struct rd_fact_table *table, const char *attributes)
{
    if (!attributes)
        return &rd_no_facts;
    int number = rd_table_add(&table->texts, attributes);
    bool has_room = number >= 0 && ((size_t)number < table->capacity || rd_grow((void *)&table->sets, &table->capacity,
                                                                                (size_t)number + 1, sizeof(void *)));
    if (has_room && !table->sets[number]) {
        table->sets[number] = rd_facts_parse(attributes);
        table->parsed_count++;
    }
    if (has_room && table->sets[number])
        return table->sets[number];
    table->lacks_memory = true;
    return &rd_no_facts;
}

size_t rd_fact_table_bytes(const struct rd_fact_table *table)
{
    return rd_table_bytes(&table->texts) + table->parsed_count * USUAL_SET_BYTES;
}

void rd_fact_table_trim(struct rd_fact_table *table)
{
    if (rd_fact_table_bytes(table) > MOST_KEPT_BYTES)
        rd_fact_table_free(table);
}

void rd_fact_table_free(struct rd_fact_table *table)
{
    for (size_t i = 0; i < table->capacity; i++)
        free(table->sets[i]);
    free((void *)table->sets);
    rd_table_free(&table->texts);
    *table = (struct rd_fact_table){.lacks_memory = table->lacks_memory};
}
