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

/* It is -1 for anything but a whole number from 0 to `most`. */
static int64_t count_of(json_t *number, int64_t most)
{
    int64_t value = json_is_integer(number) ? json_integer_value(number) : -1;
    return value >= 0 && value <= most ? value : -1;
}

static size_t bytes_of_place(json_t *shard)
{
    json_t *offset = json_object_get(shard, "offset");
    size_t ndim = json_array_size(json_object_get(shard, "shape")), spans = ndim;
    for (size_t d = 0; d < ndim; d++)
        spans += json_array_size(json_array_get(offset, d));
    size_t axes_bytes = ndim * sizeof(struct rd_place_axis) + spans * sizeof(struct rd_place_span);
    return shard ? sizeof(struct rd_shard_place) + axes_bytes : 0;
}

static bool read_spans(struct rd_place_axis *axis, struct rd_place_span *spans, json_t *offset)
{
    axis->spans = spans;
    if (!json_is_array(offset)) {
        spans[axis->span_count++] = (struct rd_place_span){.start = count_of(offset, axis->size), .length = -1};
        return spans->start >= 0;
    }
    for (; axis->span_count < json_array_size(offset); axis->span_count++) {
        json_t *pair = json_array_get(offset, axis->span_count);
        int64_t start = count_of(json_array_get(pair, 0), axis->size);
        int64_t length = start < 0 ? -1 : count_of(json_array_get(pair, 1), axis->size - start);
        if (length < 0)
            return false;
        spans[axis->span_count] = (struct rd_place_span){.start = start, .length = length};
    }
    return true;
}

static bool read_term(struct rd_shard_place *place, json_t *shard)
{
    json_t *term = json_object_get(shard, "term"), *divisor = json_object_get(shard, "divisor");
    int64_t count = term ? count_of(json_array_get(term, 1), INT32_MAX) : 1;
    int64_t number = term ? count_of(json_array_get(term, 0), count - 1) : 0;
    place->term = (uint32_t)rd_max(number, 0);
    place->term_count = (uint32_t)rd_max(count, 1);
    place->divisor = divisor ? json_number_value(divisor) : 1;
    return number >= 0 && place->divisor > 0;
}

/* Its axes and their spans follow the place. */
static enum rd_place_form read_form(struct rd_shard_place *place, json_t *shard)
{
    json_t *shape = json_object_get(shard, "shape"), *offset = json_object_get(shard, "offset");
    if (!read_term(place, shard) || !json_is_array(shape) || json_array_size(shape) > RD_MAX_DIMS)
        return RD_PLACE_UNKNOWN;
    place->ndim = (uint32_t)json_array_size(shape);
    struct rd_place_axis *axes = (void *)(place + 1);
    struct rd_place_span *spans = (void *)(axes + place->ndim);
    place->axes = axes;
    for (uint32_t d = 0; d < place->ndim; d++) {
        axes[d].size = count_of(json_array_get(shape, d), INT64_MAX);
        if (axes[d].size < 0 || (offset && !read_spans(&axes[d], spans, json_array_get(offset, d))))
            return RD_PLACE_UNKNOWN;
        spans += axes[d].span_count;
    }
    if (offset)
        return json_is_array(offset) && json_array_size(offset) == place->ndim ? RD_PLACE_SPANS : RD_PLACE_UNKNOWN;
    place->start = count_of(json_object_get(shard, "start"), INT64_MAX);
    return place->start < 0 ? RD_PLACE_UNKNOWN : RD_PLACE_FLAT;
}

static void read_place(struct rd_shard_place *place, json_t *shard)
{
    json_t *placements = json_object_get(shard, "placements");
    place->form = read_form(place, shard);
    place->key = rd_hash_mix(place->term + 1, (uint64_t)place->start);
    for (uint32_t d = 0; d < place->ndim && place->form; d++) {
        place->key = rd_hash_mix(place->key + 1, (uint64_t)place->axes[d].size);
        for (size_t i = 0; i < place->axes[d].span_count; i++)
            place->key = rd_hash_mix(place->key + 1, (uint64_t)place->axes[d].spans[i].start);
    }
    size_t replicated = 0;
    for (size_t i = 0; i < json_array_size(placements); i++) {
        const char *placement = json_string_value(json_array_get(placements, i));
        bool is_replicated = placement && *placement == 'R';
        replicated += is_replicated;
        place->replicated_over |= (uint32_t)is_replicated << i % 32;
    }
    place->is_replicated = replicated && replicated == json_array_size(placements);
}

static struct rd_pipeline_stage read_stage(json_t *stage)
{
    json_t *ranks = json_object_get(stage, "ranks");
    int64_t index = count_of(json_object_get(stage, "index"), (int64_t)json_array_size(ranks) - 1);
    if (index < 0)
        return (struct rd_pipeline_stage){};
    return (struct rd_pipeline_stage){
        .index = (uint32_t)index,
        .count = (uint32_t)json_array_size(ranks),
        .first_rank = (int32_t)count_of(json_array_get(ranks, 0), INT32_MAX),
        .previous_rank = (int32_t)count_of(json_array_get(ranks, (size_t)index - 1), INT32_MAX),
        .next_rank = (int32_t)count_of(json_array_get(ranks, (size_t)index + 1), INT32_MAX),
    };
}

static struct rd_expert_range read_experts(json_t *experts)
{
    int64_t first = count_of(json_object_get(experts, "first"), INT32_MAX);
    int64_t count = count_of(json_object_get(experts, "count"), RD_MOST_EXPERTS_IN_RECORD);
    if (first < 0 || count < 0)
        return (struct rd_expert_range){};
    return (struct rd_expert_range){
        .bank = hash_of(rd_json_text(experts, "bank")),
        .first = (uint32_t)first,
        .count = (uint32_t)count,
    };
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
    static const char *const samplings[] = {[RD_SAMPLING_LOGITS] = "logits",
                                            [RD_SAMPLING_LOGPROBS] = "logprobs",
                                            [RD_SAMPLING_TEMPERATURE] = "temperature"};
    const char *mode = rd_json_text(attributes, "mode"), *adapters = rd_json_text(attributes, "adapters");
    json_t *flow = json_object_get(attributes, "flow"), *operator = json_object_get(attributes, "operator");
    json_t *stored = json_object_get(attributes, "stored");
    const char *why_partial = rd_json_text(attributes, "partial");
    *facts = (struct rd_facts){
        .precision = rd_coarser(precision_at(attributes, "precision"), precision_at(attributes, "weights")),
        .narrowed_from = precision_at(stored, "from"),
        .function_hash = hash_of(rd_json_text(stored, "function")),
        .lacks_rows = says(stored, "rows"),
        .sampling = number_of(rd_json_text(attributes, "role"), samplings, rd_countof(samplings)),
        .is_processed = mode && strcmp(mode, "processed") == 0,
        .counts_reloads = count_of(json_object_get(attributes, "reloads"), INT64_MAX) >= 0,
        .reloads = rd_json_int(attributes, "reloads"),
        .adapters_hash = hash_of(adapters),
        .is_in_adapted = says(attributes, "in_adapted"),
        .has_adapters_off = adapters && !*adapters,
        .stage = read_stage(json_object_get(attributes, "stage")),
        .replicas = (uint32_t)rd_max(count_of(json_object_get(attributes, "replicas"), INT32_MAX), 0),
        .has_flow = json_is_object(flow),
        .is_from_graph = says(flow, "graph"),
        .is_direct = says(flow, "direct"),
        .is_same = says(flow, "same"),
        .is_final = says(attributes, "final"),
        .is_partial = json_object_get(attributes, "partial"),
        .is_unreduced = why_partial && strcmp(why_partial, "not reduced between ranks yet") == 0,
        .is_accumulated = json_object_get(attributes, "accumulated"),
        .update = number_of(rd_json_text(attributes, "update"), updates, RD_UPDATE_END),
        .gradient_hash = (uint64_t)rd_json_int(attributes, "gradient_hash"),
        .is_tensor_parallel = says(attributes, "tensor_parallel"),
        .is_per_rank = says(attributes, "per_rank"),
        .samples_busiest_rows = says(attributes, "busiest_rows"),
        .is_watched = says(attributes, "watched"),
        .experts = read_experts(json_object_get(attributes, "experts")),
        .reaches = rd_role_named(rd_json_text(attributes, "reaches")),
        .pass = number_of(rd_json_text(operator, "phase"), passes, rd_countof(passes)),
        .source_hash = hash_of(rd_json_text(operator, "source")),
        .may_be_loss = says(attributes, "may_be_loss"),
        .is_literal = says(attributes, "literal"),
        .is_random = says(attributes, "random"),
        .absorbs_masks = says(attributes, "absorbs_masks"),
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
        return (struct rd_link){};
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
    size_t link_count = json_array_size(links), place_bytes = bytes_of_place(shard);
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
