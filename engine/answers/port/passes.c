/* Sorting a run's records into passes and stages. */
#include <stdlib.h>

#include "answers/port/run.h"
#include "model/rows.h"
#include "model/whole.h"

struct splitter {
    struct rd_port_run **stages;
    struct rd_batch *batch;
    const struct rd_filter *asked;
    uint32_t *latest; /* By key: 1 + its last tensor in its stage. */
    bool has_rows, has_samples;
    const struct rd_kept *cached, *ids; /* Of the pass that is about to begin, or NULL. */
};

static enum rd_stage stage_of(const struct rd_batch *batch, const struct rd_kept *record)
{
    switch (rd_kept_tap(batch, record)->kind) {
    case RD_KIND_PARAM:
        return RD_STAGE_WEIGHTS;
    case RD_KIND_GRAD_INPUT:
    case RD_KIND_GRAD_OUTPUT:
        return RD_STAGE_GRADIENTS;
    case RD_KIND_PARAM_GRAD:
        return RD_STAGE_SUMS;
    default:
        return RD_STAGE_FORWARD;
    }
}

static int add_pass(struct splitter *s, int64_t step)
{
    for (int stage = 0; stage < RD_STAGE_END; stage++) {
        struct rd_port_run *run = s->stages[stage];
        if (!rd_grow(&run->passes, &run->pass_capacity, run->pass_count + 1, sizeof(*run->passes)))
            return -ENOMEM;
        uint32_t at = (uint32_t)run->tensor_count;
        run->passes[run->pass_count++] = (struct rd_port_pass){.first = at, .end = at, .step = step};
    }
    return 0;
}

/* Returns 1 + the tensor of the last pass that has this record's key, or 0. */
static uint32_t namesake_in_pass(const struct splitter *s, const struct rd_port_run *run, const struct rd_kept *record)
{
    return s->latest[record->key] > run->passes[run->pass_count - 1].first ? s->latest[record->key] : 0;
}

static int append(struct rd_port_run *run, struct rd_port_tensor tensor)
{
    if (!rd_grow(&run->tensors, &run->tensor_capacity, run->tensor_count + 1, sizeof(*run->tensors)))
        return -ENOMEM;
    tensor.original = (uint32_t)run->tensor_count;
    run->tensors[run->tensor_count++] = tensor;
    run->passes[run->pass_count - 1].end = (uint32_t)run->tensor_count;
    return rd_port_identify(run);
}

/* An engine's layer may return its result and the residual apart, and leave it to the next layer to add them. */
static bool ends_two_terms(const struct rd_port_run *run, uint32_t number)
{
    if (number == run->passes[run->pass_count - 1].first)
        return false;
    const struct rd_port_tensor *x = &run->tensors[number - 1], *y = &run->tensors[number];
    const struct rd_tap_entry *first = rd_port_tap(run, number - 1), *second = rd_port_tap(run, number);
    return first->kind == RD_KIND_OUTPUT && second->kind == RD_KIND_OUTPUT && first->index == 0 && second->index == 1 &&
           strcmp(first->name, second->name) == 0 && rd_port_is_float(x) && x->record->dtype == y->record->dtype &&
           x->record->nbytes == y->record->nbytes && rd_port_is_readable(x) && rd_port_is_readable(y);
}

/* Add a record to the last pass. */
static int add_tensor(struct splitter *s, const struct rd_kept *record)
{
    enum rd_stage stage = stage_of(s->batch, record);
    struct rd_port_run *run = s->stages[stage];
    uint32_t before = namesake_in_pass(s, run, record), number = (uint32_t)run->tensor_count;
    if (before && (stage == RD_STAGE_WEIGHTS || stage == RD_STAGE_SUMS)) {
        if (stage == RD_STAGE_SUMS)
            run->tensors[before - 1].record = record;
        return 0;
    }
    struct rd_port_tensor tensor = {
        .record = record,
        .pass = (uint32_t)run->pass_count - 1,
        .occurrence = before ? run->tensors[before - 1].occurrence + 1 : 0,
        .addend = RD_NONE,
        .follows_samples = run->passes[run->pass_count - 1].rows[RD_ROWS_SAMPLED],
        .is_asked = rd_filter_wants_tap(s->asked, rd_kept_tap(s->batch, record)),
        .family = RD_NONE,
    };
    s->latest[record->key] = number + 1;
    int rc = append(run, tensor);
    if (rc < 0 || !s->has_samples || !ends_two_terms(run, number))
        return rc;
    tensor = run->tensors[number - 1];
    tensor.addend = number;
    return append(run, tensor);
}

static int add_table(struct splitter *s, const struct rd_kept *record)
{
    struct rd_port_run *run = s->stages[RD_STAGE_FORWARD];
    uint32_t index = rd_kept_tap(s->batch, record)->index;
    if (index == RD_ROWS_IDS)
        s->ids = record;
    if (index > RD_ROWS_SAMPLED || !rd_is_row_table(record->dtype, record->ndim, rd_kept_shape(s->batch, record)))
        return 0;
    if (index == RD_ROWS_CACHED) {
        s->cached = record;
        return 0;
    }
    if (index == RD_ROWS_TAKEN_IN && run->passes[run->pass_count - 1].rows[index] && add_pass(s, record->step) < 0)
        return -ENOMEM;
    struct rd_port_pass *pass = &run->passes[run->pass_count - 1];
    pass->rows[index] = record;
    if (index == RD_ROWS_TAKEN_IN) {
        pass->rows[RD_ROWS_CACHED] = s->cached;
        pass->rows[RD_ROWS_IDS] = s->ids;
        s->cached = s->ids = NULL;
    }
    return 0;
}

/* With no rows, a step has several passes if the model's first input comes again. */
static bool begins_pass(const struct splitter *s, const struct rd_kept *record)
{
    const struct rd_port_run *run = s->stages[RD_STAGE_FORWARD];
    const struct rd_port_pass *pass = &run->passes[run->pass_count - 1];
    if (s->has_rows || pass->first == pass->end)
        return false;
    const struct rd_kept *first = run->tensors[pass->first].record;
    const struct rd_tap_entry *tap = rd_kept_tap(s->batch, first);
    bool is_input = !rd_is_float(first->dtype) || (tap->kind == RD_KIND_INPUT && tap->flags & RD_TAP_MODEL);
    return is_input && record->tap == first->tap && rd_port_is_float(&run->tensors[pass->end - 1]);
}

static int split_step(struct splitter *s, const struct rd_kept *first, const struct rd_kept *end)
{
    int rc = add_pass(s, first->step);
    struct rd_port_run *weights = s->stages[RD_STAGE_WEIGHTS];
    bool has_seen_sum = false;
    for (const struct rd_kept *record = first; record < end && rc == 0; record++) {
        enum rd_stage stage = stage_of(s->batch, record);
        has_seen_sum |= stage == RD_STAGE_SUMS;
        if (stage != RD_STAGE_WEIGHTS || namesake_in_pass(s, weights, record))
            continue;
        weights->passes[weights->pass_count - 1].follows_gradients |= has_seen_sum;
        rc = add_tensor(s, record);
    }
    for (const struct rd_kept *record = first; record < end && rc == 0; record++) {
        enum rd_stage stage = stage_of(s->batch, record);
        if (rd_kept_tap(s->batch, record)->kind == RD_KIND_ROWS) {
            rc = add_table(s, record);
            continue;
        }
        if (stage == RD_STAGE_FORWARD && begins_pass(s, record))
            rc = add_pass(s, first->step);
        if (rc == 0 && (stage == RD_STAGE_FORWARD || stage == RD_STAGE_GRADIENTS))
            rc = add_tensor(s, record);
    }
    for (const struct rd_kept *record = first; record < end && rc == 0; record++)
        rc = stage_of(s->batch, record) == RD_STAGE_SUMS ? add_tensor(s, record) : 0;
    return rc;
}

/* A record with no payload may be the copy of one that has it, as a model's large output is. */
static int find_originals(struct rd_port_run *run, const struct rd_port_pass *pass)
{
    struct rd_table contents = {};
    uint32_t *firsts = calloc(pass->end - pass->first + 1, sizeof(*firsts)); /* By content: 1 + its first tensor. */
    int rc = firsts ? 0 : -ENOMEM;
    for (uint32_t i = pass->first; i < pass->end && rc >= 0; i++) {
        const struct rd_kept *record = run->tensors[i].record;
        const struct rd_kept *stand_in = rd_kept_stand_in(run->batch, record);
        const struct rd_kept *source = stand_in ? stand_in : record;
        if (!record->has_stats || run->tensors[i].addend != RD_NONE)
            continue;
        uint64_t content[] = {source->stats.hash, source->nbytes, source->dtype};
        rc = rd_table_add_key(&contents, content, sizeof(content));
        if (rc >= 0 && firsts[rc])
            run->tensors[i].original = firsts[rc] - 1;
        else if (rc >= 0 && record->payload == RD_PAYLOAD_PRESENT)
            firsts[rc] = i + 1;
        run->tensors[run->tensors[i].original].is_asked |= run->tensors[i].is_asked;
    }
    rd_table_free(&contents);
    free(firsts);
    return rd_min(rc, 0);
}

int rd_port_split(struct rd_port_run *stages[RD_STAGE_END], struct rd_batch *batch, const struct rd_filter *asked)
{
    struct splitter s = {.stages = stages, .batch = batch, .asked = asked};
    s.latest = calloc(batch->reading.catalog.count + 1, sizeof(*s.latest));
    int rc = s.latest ? 0 : -ENOMEM;
    for (int stage = 0; stage < RD_STAGE_END; stage++) {
        stages[stage]->batch = batch;
        TAILQ_INIT(&stages[stage]->cache);
    }
    for (const struct rd_kept *record = batch->records; record < batch->records + batch->count; record++) {
        const struct rd_tap_entry *tap = rd_kept_tap(batch, record);
        s.has_rows |= tap->kind == RD_KIND_ROWS;
        s.has_samples |= tap->kind == RD_KIND_ROWS && tap->index == RD_ROWS_SAMPLED;
    }
    for (size_t first = 0, end = 0; first < batch->count && rc == 0; first = end) {
        while (end < batch->count && batch->records[end].step == batch->records[first].step)
            end++;
        rc = split_step(&s, batch->records + first, batch->records + end);
    }
    free(s.latest);
    /* Two weights can be equal, as those of norms are at first, and still be two. */
    for (size_t i = 0; i < stages[RD_STAGE_FORWARD]->pass_count && rc == 0; i++) {
        rc = find_originals(stages[RD_STAGE_FORWARD], &stages[RD_STAGE_FORWARD]->passes[i]);
        if (rc == 0)
            rc = find_originals(stages[RD_STAGE_GRADIENTS], &stages[RD_STAGE_GRADIENTS]->passes[i]);
    }
    return rc;
}
