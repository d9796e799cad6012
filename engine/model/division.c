#include "model/division.h"

#include <stdlib.h>
#include <string.h>

#include "model/row_order.h"
#include "stats/stats.h"

struct round_key {
    uint32_t division, side, rank, round;
};

struct rd_round {
    struct round_key key;
    uint32_t first_input, last_input; /* Those that no stage gave it. They are chained by `next`. */
    uint32_t source;                  /* The round of an earlier stage that had its rows, or RD_NONE. */
    uint32_t portion;
    uint64_t hash;
};

struct boundary_key {
    int64_t step;
    uint64_t name_hash;
    uint32_t side, rank;
    uint64_t is_output;
};

static struct boundary_key boundary_key(enum rd_side side, const struct rd_tap_entry *tap, const struct rd_kept *k)
{
    return (struct boundary_key){.step = k->step,
                                 .name_hash = rd_kernels()->checksum(tap->name, strlen(tap->name)),
                                 .side = side,
                                 .rank = k->rank,
                                 .is_output = tap->kind == RD_KIND_OUTPUT || tap->kind == RD_KIND_GRAD_OUTPUT};
}

bool rd_is_boundary(const struct rd_divisions *v, enum rd_side side, const struct rd_tap_entry *tap,
                    const struct rd_kept *k)
{
    if (!(tap->flags & RD_TAP_MODEL) || !v->boundaries.count)
        return false;
    struct boundary_key key = boundary_key(side, tap, k);
    return rd_table_find_key(&v->boundaries, &key) >= 0;
}

static int add_boundary(struct rd_divisions *v, enum rd_side side, const struct rd_kept *k)
{
    struct boundary_key key = boundary_key(side, rd_kept_tap(&v->inputs.batches[side], k), k);
    v->has_stages[side] = true;
    return rd_min(rd_table_add_key(&v->boundaries, &key, sizeof(key)), 0);
}

static int number_of_division(const struct rd_divisions *v, const struct rd_tap_entry *tap, int64_t step)
{
    int64_t key[] = {step, v->models.count ? rd_table_find(&v->models, tap->model) : 0};
    return rd_table_find_key(&v->numbers, key);
}

static bool is_of_all_runs(const struct rd_divisions *v, const struct rd_division *division)
{
    return division->shares[RD_SIDE_A].count && (v->inputs.count == 1 || division->shares[RD_SIDE_B].count);
}

struct rd_division *rd_division_of(const struct rd_divisions *v, const struct rd_tap_entry *tap, int64_t step)
{
    int number = number_of_division(v, tap, step);
    return number >= 0 && is_of_all_runs(v, &v->divisions[number]) ? &v->divisions[number] : NULL;
}

static struct rd_round *find_round(const struct rd_divisions *v, struct round_key key)
{
    int number = rd_table_find_key(&v->rounds, &key);
    return number < 0 ? NULL : &v->round_list[number];
}

uint32_t rd_portion_of(const struct rd_divisions *v, const struct rd_division *division, enum rd_side side,
                       const struct rd_kept *k)
{
    struct round_key key = {
        .division = (uint32_t)(division - v->divisions), .side = side, .rank = k->rank, .round = k->round};
    const struct rd_round *round = find_round(v, key);
    return round ? round->portion : RD_NONE;
}

bool rd_is_stacked_at(const struct rd_divisions *v, int64_t step)
{
    return rd_table_find_key(&v->stacked_steps, &step) >= 0;
}

/* Rounds */

/* The round of a model's input or output, which lasts until the next one is added; or NULL for lack of memory. */
static struct rd_round *get_round(struct rd_divisions *v, enum rd_side side, const struct rd_kept *k, uint32_t rank)
{
    const struct rd_tap_entry *tap = rd_kept_tap(&v->inputs.batches[side], k);
    int64_t step_and_model[] = {k->step, v->models.count ? rd_table_find(&v->models, tap->model) : 0};
    size_t known = v->rounds.count;
    if (!rd_grow(&v->divisions, &v->capacity, v->numbers.count + 1, sizeof(*v->divisions)) ||
        !rd_grow(&v->round_list, &v->round_capacity, known + 1, sizeof(*v->round_list)))
        return NULL;
    int division = rd_table_add_key(&v->numbers, step_and_model, sizeof(step_and_model));
    struct round_key key = {.division = (uint32_t)division, .side = side, .rank = rank, .round = k->call};
    int number = division < 0 ? division : rd_table_add_key(&v->rounds, &key, sizeof(key));
    if ((size_t)number == known)
        v->round_list[number] =
            (struct rd_round){.key = key, .first_input = RD_NONE, .source = RD_NONE, .portion = RD_NONE};
    return number < 0 ? NULL : &v->round_list[number];
}

/* The models' outputs, by their contents. Pipelines that are written by hand show their stages only so. */
struct outputs {
    struct rd_table keys;
    uint32_t *records; /* By key. */
    size_t capacity;
};

struct output_key {
    int64_t step;
    uint64_t hash, rank; /* The rank is RD_NONE for any. */
    uint64_t model;      /* The catalog keeps each name once, so its address will do. */
};

static struct output_key output_key(const struct rd_batch *b, const struct rd_kept *k, uint32_t rank)
{
    return (struct output_key){
        .step = k->step, .hash = k->stats.hash, .rank = rank, .model = (uintptr_t)rd_kept_tap(b, k)->model};
}

static int list_outputs(struct outputs *outputs, const struct rd_batch *b)
{
    for (uint32_t i = 0; i < b->count; i++) {
        const struct rd_kept *k = &b->records[i];
        bool is_telling = k->has_stats && rd_is_float(k->dtype) && k->stats.min.f < k->stats.max.f;
        for (int any = 0; any < 2 && is_telling && rd_kept_tap(b, k)->kind == RD_KIND_OUTPUT; any++) {
            struct output_key key = output_key(b, k, any ? RD_NONE : k->rank);
            size_t known = outputs->keys.count;
            int number = rd_table_add_key(&outputs->keys, &key, sizeof(key));
            if (number < 0 || !rd_grow(&outputs->records, &outputs->capacity, known + 1, sizeof(uint32_t)))
                return -ENOMEM;
            if ((size_t)number == known)
                outputs->records[number] = i;
        }
    }
    return 0;
}

/* Another rank's output that this input is, or NULL. A recurrent model's state is its own rank's output too. */
static const struct rd_kept *sender_of(const struct outputs *outputs, const struct rd_batch *b, const struct rd_kept *k)
{
    struct output_key any = output_key(b, k, RD_NONE), own = output_key(b, k, k->rank);
    int number = k->has_stats ? rd_table_find_key(&outputs->keys, &any) : -ENOENT;
    if (number < 0 || rd_table_find_key(&outputs->keys, &own) >= 0)
        return NULL;
    assert(outputs->records);
    return &b->records[outputs->records[number]];
}

static int add_input(struct rd_divisions *v, enum rd_side side, const struct outputs *outputs, uint32_t number)
{
    struct rd_batch *b = &v->inputs.batches[side];
    const struct rd_kept *k = &b->records[number];
    const struct rd_facts *facts = rd_kept_facts(b, k);
    const struct rd_kept *sender = facts->stage.count ? NULL : sender_of(outputs, b, k);
    uint32_t source = RD_NONE;
    if (sender || (facts->stage.index && facts->stage.first_rank >= 0)) {
        const struct rd_round *earlier = sender ? get_round(v, side, sender, sender->rank)
                                                : get_round(v, side, k, (uint32_t)facts->stage.first_rank);
        if (!earlier || add_boundary(v, side, k) < 0 || (sender && add_boundary(v, side, sender) < 0))
            return -ENOMEM;
        source = (uint32_t)(earlier - v->round_list);
    }
    struct rd_round *round = get_round(v, side, k, k->rank);
    if (!round)
        return -ENOMEM;
    struct rd_share *share = &v->divisions[round->key.division].shares[side];
    share->rounds = rd_max(share->rounds, k->call + 1);
    share->replicas = rd_max(share->replicas, rd_max(facts->replicas, 1U));
    if (source != RD_NONE) {
        if (&v->round_list[source] != round)
            round->source = source;
        return 0;
    }
    *(round->first_input == RD_NONE ? &round->first_input : &b->records[round->last_input].next) = number;
    round->last_input = number;
    round->hash = rd_hash_mix(round->hash, k->has_stats ? k->stats.hash : k->rank);
    return 0;
}

static int add_rounds(struct rd_divisions *v, enum rd_side side)
{
    struct rd_batch *b = &v->inputs.batches[side];
    struct outputs outputs = {};
    int rc = b->reading.run->rank_count > 1 ? list_outputs(&outputs, b) : 0;
    for (uint32_t i = 0; i < b->count && rc == 0; i++) {
        const struct rd_kept *k = &b->records[i];
        struct rd_pipeline_stage stage = rd_kept_facts(b, k)->stage;
        if (rd_kept_tap(b, k)->kind == RD_KIND_INPUT)
            rc = k->flags & RD_TENSOR_RECOMPUTED ? 0 : add_input(v, side, &outputs, i);
        else if (stage.index + 1 < stage.count)
            rc = add_boundary(v, side, k);
    }
    rd_table_free(&outputs.keys);
    free(outputs.records);
    return rc;
}

/* Portions */

/* One rank may have the same inputs twice, and those are two portions. `met` numbers the keys that tell that. */
struct portion_key {
    uint32_t division, side, repeat, rank; /* The rank is RD_NONE for any. */
    uint64_t hash;
};

struct meetings {
    struct rd_table keys;
    uint32_t *values; /* With a rank, how often it has had these inputs. Without, 1 + the number of the portion. */
    size_t capacity;
};

static uint32_t *meeting(struct meetings *met, struct portion_key key)
{
    int number = rd_table_add_key(&met->keys, &key, sizeof(key));
    bool has_room = number >= 0 && rd_grow(&met->values, &met->capacity, met->keys.count, sizeof(uint32_t));
    return has_room ? &met->values[number] : NULL;
}

static int find_portion(struct rd_divisions *v, struct meetings *met, struct rd_round *round)
{
    struct rd_share *share = &v->divisions[round->key.division].shares[round->key.side];
    struct portion_key key = {
        .division = round->key.division, .side = round->key.side, .rank = round->key.rank, .hash = round->hash};
    uint32_t *repeats = meeting(met, key);
    if (!repeats)
        return -ENOMEM;
    key.repeat = (*repeats)++;
    key.rank = RD_NONE;
    uint32_t *portion = meeting(met, key);
    if (!portion || !rd_grow(&share->portions, &share->capacity, share->count + 1, sizeof(*share->portions)))
        return -ENOMEM;
    if (!*portion) {
        share->portions[share->count++] =
            (struct rd_portion){.rank = round->key.rank, .round = round->key.round, .input = round->first_input};
        *portion = (uint32_t)share->count;
    }
    round->portion = *portion - 1;
    return 0;
}

static int find_portions(struct rd_divisions *v)
{
    struct meetings met = {};
    struct rd_round *end = v->round_list + v->rounds.count;
    int rc = 0;
    for (struct rd_round *round = v->round_list; round < end && rc == 0; round++)
        if (round->source == RD_NONE && round->first_input != RD_NONE)
            rc = find_portion(v, &met, round);
    for (struct rd_round *round = v->round_list; round < end; round++) {
        const struct rd_round *first = round;
        size_t most_stages = v->inputs.batches[round->key.side].reading.run->rank_count;
        for (size_t stage = 0; first->source != RD_NONE && stage < most_stages; stage++)
            first = &v->round_list[first->source];
        round->portion = first->portion;
    }
    rd_table_free(&met.keys);
    free(met.values);
    return rc;
}

/* Reading */

static void clear(struct rd_divisions *v)
{
    for (size_t i = 0; i < v->numbers.count; i++) {
        for (int side = 0; side < RD_SIDE_COUNT; side++) {
            free(v->divisions[i].shares[side].portions);
            free(v->divisions[i].shares[side].rows);
        }
        v->divisions[i] = (struct rd_division){};
    }
    struct rd_table *tables[] = {&v->models, &v->numbers, &v->rounds, &v->boundaries, &v->stacked_steps};
    for (size_t i = 0; i < rd_countof(tables); i++)
        rd_table_free(tables[i]);
}

static int load_inputs(struct rd_divisions *v, const struct rd_batch *like, struct rd_batch *b, int64_t first_step,
                       int64_t last_step, struct rd_error *err)
{
    const struct rd_filter *filter = &like->reading.filter;
    if (!b->reading.run)
        b->payload.fd = -ENOENT;
    b->payload.run = b->reading.run = like->reading.run;
    b->hidden_phases = like->hidden_phases;
    b->reading.filter = (struct rd_filter){
        .size = sizeof(*filter),
        .flags = filter->flags & (RD_FILTER_ATTEMPT | RD_FILTER_ALL_ATTEMPTS),
        .attempt = filter->attempt,
        .kinds = 1U << RD_KIND_INPUT | 1U << RD_KIND_OUTPUT,
        .phases = filter->phases,
    };
    return rd_batch_load(&v->inputs, b, first_step, last_step, UINT64_MAX, err);
}

/* Two implementations seldom agree on the model's name. So that name counts only where a run has several models. */
static int list_models(struct rd_divisions *v)
{
    const struct rd_batch *first = v->inputs.batches, *end = first + v->inputs.count;
    bool has_several = false;
    for (const struct rd_batch *b = first; b < end; b++)
        has_several |= b->reading.catalog.models.count > 1;
    for (const struct rd_batch *b = first; b < end && has_several; b++)
        for (size_t i = 0; i < b->reading.catalog.models.count; i++)
            if (rd_table_add(&v->models, rd_table_text(&b->reading.catalog.models, i)) < 0)
                return -ENOMEM;
    return 0;
}

int rd_divisions_read(struct rd_divisions *v, const struct rd_sweep *sweep, int64_t first_step, int64_t last_step,
                      struct rd_error *err)
{
    clear(v);
    v->inputs.takes = RD_TAKES_MODELS;
    v->inputs.count = sweep->count;
    for (int side = 0; side < sweep->count; side++) {
        int rc = load_inputs(v, &sweep->batches[side], &v->inputs.batches[side], first_step, last_step, err);
        if (rc < 0)
            return rc;
    }
    int rc = list_models(v);
    for (int side = 0; side < sweep->count && rc == 0; side++)
        rc = add_rounds(v, side);
    if (rc == 0)
        rc = find_portions(v);
    for (size_t i = 0; i < v->numbers.count && rc == 0 && sweep->count > 1; i++) {
        struct rd_division *division = &v->divisions[i];
        if (!is_of_all_runs(v, division))
            continue;
        rc = rd_order_rows(division, &v->inputs, v->ranks_differ);
        const struct rd_kept *input = &v->inputs.batches->records[division->shares->portions->input];
        if (rc == 0 && division->is_stacked)
            rc = rd_min(rd_table_add_key(&v->stacked_steps, &input->step, sizeof(input->step)), 0);
    }
    return rc < 0 || rd_sweep_lacks_memory(&v->inputs) ? rd_fail_memory(err) : 0;
}

void rd_divisions_free(struct rd_divisions *v)
{
    clear(v);
    for (struct rd_batch *b = v->inputs.batches; b < v->inputs.batches + RD_SIDE_COUNT; b++) {
        if (b->reading.run)
            rd_batch_free(b);
        rd_fact_table_free(&b->reading.facts);
        rd_catalog_free(&b->reading.catalog);
    }
    free(v->divisions);
    free(v->round_list);
    *v = (struct rd_divisions){};
}
