#include "answers/check/check.h"

#include <stdlib.h>

#include "answers/check/batches.h"
#include "answers/check/experts.h"
#include "answers/check/parameters.h"
#include "answers/check/repeats.h"
#include "answers/check/replicas.h"
#include "answers/check/signs.h"
#include "answers/check/spikes.h"
#include "answers/check/underflow.h"
#include "model/masks.h"
#include "model/scaler.h"

#define F16_MAX 65504.0

/* Each is 1 + the place of the last rank on which it was so. */
struct tap_marks {
    uint32_t blamed;  /* One of its records was a symptom. */
    uint32_t finite;  /* One of its records had no infinity. */
    uint32_t numbers; /* One of its records had no NaN. */
    uint32_t model;   /* This one is 1 + the number of its model. */
};

struct model {
    struct rd_replicas replicas;
    bool is_trained;    /* It has a gradient, or an optimizer holds it. */
    bool has_gradients; /* On this rank, and last at gradient_step. */
    int64_t gradient_step;
};

struct checker {
    struct rd_check_answer *answer;
    struct rd_reading *reading;
    struct rd_skips skips;
    struct rd_table model_names;
    struct model *models;
    size_t model_capacity;
    bool is_second_pass; /* Only some models' replicas are read again. */
    struct rd_batches batches;
    struct rd_parameters parameters;
    struct rd_signs signs;
    struct rd_experts experts;
    struct rd_repeats repeats;
    struct rd_underflow underflow;
    bool has_f16_outputs, has_output_gradients;
    bool reads_evaluation; /* Beside training, and only for the outputs that repeat. */
    struct rd_spikes spikes;
    struct tap_marks *marks; /* By tap. */
    size_t mark_capacity;
    size_t rank_place;
};

/* The checks that a single record can fail */

/* Only a tap's first such record on each rank is taken. */
static void add_symptom(struct checker *c, const struct rd_record *record, uint32_t tap, struct rd_symptom symptom)
{
    if (c->marks[tap].blamed == c->rank_place + 1)
        return;
    c->marks[tap].blamed = (uint32_t)c->rank_place + 1;
    symptom.tap = c->reading->catalog.taps[tap];
    symptom.step = record->step;
    rd_check_add(c->answer, &symptom, record->rank);
}

/* A scalar is most likely a loss, which no one computes in f16. */
static void check_range(struct checker *c, const struct rd_record *record, uint32_t tap)
{
    const struct rd_stats *stats = record->stats;
    if (!rd_is_float(record->dtype) || !stats->numeric || stats->finite < 2)
        return;
    c->answer->is_checked[RD_CHECK_F16_RANGE] = true;
    bool is_too_low = stats->min.f < -F16_MAX && !rd_is_mask_value(stats->min.f) &&
                      rd_record_facts(c->reading, record)->mask != RD_MASK_OBSERVED;
    if (!is_too_low && stats->max.f <= F16_MAX)
        return;
    double extreme = is_too_low && -stats->min.f > stats->max.f ? stats->min.f : stats->max.f;
    add_symptom(c, record, tap, (struct rd_symptom){.ailment = RD_BEYOND_F16, .value = extreme});
}

/* An infinity that was there from the start is a mask, or a forbidden transition. */
static void check_finite(struct checker *c, const struct rd_record *record, uint32_t tap)
{
    uint64_t infinities = record->stats->pos_inf + record->stats->neg_inf;
    c->answer->is_checked[RD_CHECK_NONFINITE] |= rd_is_weight_kind(record->kind);
    if (!infinities)
        c->marks[tap].finite = (uint32_t)c->rank_place + 1;
    bool has_new_infinity = infinities && (c->marks[tap].finite == c->rank_place + 1 || record->kind == RD_KIND_RATE);
    /* A buffer may hold anything, as a cache of masked scores does, or NaN for a value that is not yet known. */
    bool has_nan = record->stats->nan && (record->kind != RD_KIND_BUFFER || c->marks[tap].numbers == c->rank_place + 1);
    if (!record->stats->nan)
        c->marks[tap].numbers = (uint32_t)c->rank_place + 1;
    if (record->kind == RD_KIND_BUFFER)
        has_new_infinity = false;
    if (!has_nan && !has_new_infinity)
        return;
    enum rd_ailment ailment = record->kind == RD_KIND_RATE ? RD_NONFINITE_RATE : RD_NONFINITE_STATE;
    add_symptom(c, record, tap, (struct rd_symptom){.ailment = ailment, .counts = {record->stats->nan, infinities}});
}

static void check_scaler(struct checker *c, uint32_t rank)
{
    const struct rd_skips *skips = &c->skips;
    c->answer->is_checked[RD_CHECK_SKIPPED_STEPS] |= c->parameters.has_updates || skips->count;
    if (rd_scale_state(skips->most_halvings) != RD_SCALE_STUCK &&
        rd_scale_state(rd_skips_halvings_at(skips, c->answer->coverage.last_step)) == RD_SCALE_STEADY)
        return;
    struct rd_symptom symptom = {
        .ailment = RD_FALLING_SCALE,
        .step = skips->items->first_step,
        .counts = {skips->count, skips->most_halvings},
    };
    rd_check_add(c->answer, &symptom, rank);
}

/* Reading */

/* Returns NULL for lack of memory. */
static struct model *model_of(struct checker *c, const struct rd_record *record, uint32_t tap)
{
    if (tap >= c->mark_capacity && !rd_grow(&c->marks, &c->mark_capacity, (size_t)tap + 1, sizeof(*c->marks)))
        return NULL;
    if (!c->marks[tap].model) {
        if (!rd_grow(&c->models, &c->model_capacity, c->model_names.count + 1, sizeof(*c->models)))
            return NULL;
        int number = rd_table_add(&c->model_names, record->model);
        if (number < 0)
            return NULL;
        c->marks[tap].model = (uint32_t)number + 1;
    }
    return &c->models[c->marks[tap].model - 1];
}

static int add_to_parameters(struct checker *c, struct model *model, const struct rd_record *record, uint32_t tap,
                             const struct rd_facts *facts)
{
    if (record->kind == RD_KIND_PARAM_GRAD) {
        model->is_trained = model->has_gradients = true;
        model->gradient_step = record->step;
    }
    model->is_trained |= facts->update >= RD_UPDATE_UPDATED && facts->update <= RD_UPDATE_NO_GRADIENT;
    struct rd_occasion occasion = {
        .is_skipped = rd_skips_find(&c->skips, record),
        .has_gradients = model->has_gradients && model->gradient_step == record->step,
    };
    return rd_parameters_add(&c->parameters, record, tap, facts, occasion);
}

static int add_sign(struct checker *c, const struct rd_record *record, uint32_t tap, const struct rd_facts *facts)
{
    if (record->index == RD_INDEX_USED_EXPERTS)
        return rd_experts_add(&c->experts, record, tap, facts);
    return rd_signs_add(&c->signs, record, tap);
}

static int add_to_repeats(struct checker *c, const struct rd_record *record, uint32_t tap)
{
    if (record->kind == RD_KIND_INPUT)
        rd_repeats_add_input(&c->repeats, record);
    if (record->kind != RD_KIND_OUTPUT || c->is_second_pass)
        return 0;
    return rd_repeats_add_output(&c->repeats, record, tap, rd_parameters_changes(&c->parameters, tap));
}

static int add_evaluation(struct checker *c, const struct rd_record *record, uint32_t tap)
{
    rd_moves_add_evaluation(&c->spikes.moves);
    return add_to_repeats(c, record, tap);
}

static int examine(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct checker *c = arg;
    const struct rd_record *record = &cursor->record;
    if (!record->stats || record->tap_flags & RD_TAP_OPERATOR)
        return 0;
    if (c->reads_evaluation && record->phase == RD_PHASE_EVALUATION)
        return add_evaluation(c, record, tap);
    uint32_t kind = record->kind;
    if (kind == RD_KIND_UPDATE && record->index >= RD_INDEX_UNCLEARED)
        return c->is_second_pass ? 0 : add_sign(c, record, tap, rd_record_facts(c->reading, record));
    bool is_of_parameter = rd_kind_of_parameter(kind) || rd_kind_of_update(kind);
    bool needs_facts = is_of_parameter || (kind == RD_KIND_OUTPUT && rd_parameters_want_flow(&c->parameters, record));
    needs_facts |= c->reading->run->rank_count > 1 && rd_batches_want_facts(&c->batches, record);
    const struct rd_facts *facts = needs_facts ? rd_record_facts(c->reading, record) : &rd_no_facts;
    struct model *model = model_of(c, record, tap);
    if (!model)
        return -ENOMEM;
    int rc = 0;
    rd_replicas_add_stage(&model->replicas, &facts->stage);
    if (rd_is_weight_kind(kind) && model->replicas.is_second_pass == c->is_second_pass)
        rc = rd_replicas_add(&model->replicas, record, tap, facts);
    if (rc < 0 || c->is_second_pass)
        return rc;
    rc = rd_coverage_add(&c->answer->coverage, tap, record->rank, record->step);
    if (rc == 0)
        rc = rd_batches_add(&c->batches, record, facts);
    if (rc == 0)
        rc = rd_spikes_add(&c->spikes, c->reading, &c->skips, record, tap);
    bool is_of_output = kind == RD_KIND_OUTPUT || kind == RD_KIND_GRAD_OUTPUT;
    if (rc == 0 && (is_of_parameter || is_of_output || kind == RD_KIND_RATE || kind == RD_KIND_LOSS))
        rc = add_to_parameters(c, model, record, tap, facts);
    if (rc == 0 && (kind == RD_KIND_INPUT || kind == RD_KIND_OUTPUT))
        rc = add_to_repeats(c, record, tap);
    if (rc == 0 && record->dtype == RD_F16 && rd_kind_gradient(kind))
        rc = rd_underflow_add(&c->underflow, record, tap);
    c->has_f16_outputs |= kind == RD_KIND_OUTPUT && record->dtype == RD_F16;
    c->has_output_gradients |= kind == RD_KIND_GRAD_OUTPUT;
    c->signs.are_watched |= facts->is_watched;
    if (kind == RD_KIND_OUTPUT)
        check_range(c, record, tap);
    if (rd_is_weight_kind(kind) || kind == RD_KIND_RATE || kind == RD_KIND_OPTIMIZER_STATE || kind == RD_KIND_BUFFER)
        check_finite(c, record, tap);
    return rc;
}

static int read_rank(struct checker *c, uint32_t rank)
{
    struct rd_reading *reading = c->reading;
    struct rd_filter filter = rd_filter_on_rank(&reading->filter, rank);
    filter.phases |= (uint64_t)c->reads_evaluation << RD_PHASE_EVALUATION;
    int rc = rd_skips_read(&c->skips, reading->run, rank, RD_HIDE_REPLACED, reading->err);
    if (rc == 0)
        rc = rd_reading_walk(reading, &filter, examine, c);
    if (rc < 0)
        return rc;
    check_scaler(c, rank);
    rd_underflow_end_rank(&c->underflow, &reading->catalog, rank, c->answer);
    rd_signs_end_rank(&c->signs, &reading->catalog, rank, c->answer);
    rd_repeats_end_rank(&c->repeats, &reading->catalog, rank, c->answer);
    rc = rd_experts_end_rank(&c->experts, rank);
    for (size_t i = 0; i < c->model_names.count && rc == 0; i++) {
        c->models[i].has_gradients = false;
        rc = rd_replicas_end_rank(&c->models[i].replicas, rank);
    }
    bool has_memory = rc == 0 && rd_batches_end_step(&c->batches) == 0 && rd_spikes_end_rank(&c->spikes) == 0 &&
                      rd_parameters_end_rank(&c->parameters, c->reading->run, c->rank_place) == 0;
    return has_memory ? 0 : rd_fail_memory(c->reading->err);
}

static int read_ranks(struct checker *c)
{
    int rc = 0;
    c->reading->walked = 0;
    for (c->rank_place = 0; c->rank_place < c->reading->run->rank_count && rc == 0; c->rank_place++) {
        uint32_t rank = c->reading->run->ranks[c->rank_place].number;
        rc = rd_filter_wants_rank(&c->reading->filter, rank) ? read_rank(c, rank) : 0;
    }
    return rc;
}

/* Nothing keeps a frozen reference or a moving average equal across ranks, so beside a trained model it has no
 * replicas. */
static void forget_untrained_models(struct checker *c)
{
    bool is_any_trained = false;
    for (size_t i = 0; i < c->model_names.count; i++)
        is_any_trained |= c->models[i].is_trained;
    for (size_t i = 0; is_any_trained && i < c->model_names.count; i++) {
        if (c->models[i].is_trained || !*rd_table_text(&c->model_names, i))
            continue;
        rd_replicas_free(&c->models[i].replicas);
        c->models[i].replicas = (struct rd_replicas){};
    }
}

static int check_replicas(struct checker *c)
{
    forget_untrained_models(c);
    for (size_t i = 0; i < c->model_names.count; i++)
        c->is_second_pass |= rd_replicas_start_over(&c->models[i].replicas);
    int rc = c->is_second_pass ? read_ranks(c) : 0;
    for (size_t i = 0; i < c->model_names.count && rc == 0; i++)
        if (c->models[i].replicas.has_weights)
            rc = rd_replicas_conclude(&c->models[i].replicas, c->reading, rd_table_text(&c->model_names, i), c->answer);
    return rc;
}

static void conclude(struct checker *c)
{
    static const enum rd_obstacle needs[RD_CHECK_END] = {
        [RD_CHECK_NONFINITE] = RD_NEEDS_WEIGHTS,    [RD_CHECK_SPIKE] = RD_NEEDS_HISTORY,
        [RD_CHECK_SKIPPED_STEPS] = RD_NEEDS_SCALER, [RD_CHECK_REPLICA_DRIFT] = RD_NEEDS_WEIGHTS,
        [RD_CHECK_F16_RANGE] = RD_NEEDS_OUTPUTS,
    };
    struct rd_check_answer *answer = c->answer;
    bool hides_split = false;
    for (const struct model *model = c->models; model < c->models + c->model_names.count; model++)
        hides_split |= model->replicas.seems_split || (model->replicas.is_tensor_parallel && !c->batches.has_seats);
    bool shares_batches = rd_batches_conclude(&c->batches, hides_split, answer);
    for (size_t i = 0; i < c->model_names.count && !shares_batches; i++)
        rd_replicas_doubt_split(&c->models[i].replicas, &c->reading->catalog, answer);
    rd_parameters_conclude(&c->parameters, c->reading, answer);
    rd_experts_conclude(&c->experts, &c->reading->catalog, answer);
    rd_signs_conclude(&c->signs, c->parameters.has_updates_by_hand, answer);
    if (c->has_f16_outputs && !c->has_output_gradients)
        answer->obstacles[RD_CHECK_UNDERFLOW] = RD_NEEDS_OUTPUT_GRADIENTS;
    for (int check = 0; check < RD_CHECK_END; check++)
        if (!answer->is_checked[check] && !answer->obstacles[check])
            answer->obstacles[check] = needs[check];
    answer->ledger.passed = answer->is_checked[RD_CHECK_NEVER_MOVES];
    answer->ledger.lacks_records = !c->reading->run->status.complete;
}

int rd_check_run(struct rd_check_answer *answer, struct rd_reading *reading)
{
    *answer = (struct rd_check_answer){};
    int phase = rd_run_main_phase(reading->run, &reading->filter, reading->err);
    if (phase < 0)
        return phase;
    bool wants_evaluation = rd_filter_wants_phase(&reading->filter, RD_PHASE_EVALUATION);
    reading->filter.phases = 1U << (phase == RD_PHASE_PROBE ? RD_PHASE_TRAINING : phase);
    struct checker c = {.answer = answer, .reading = reading};
    c.reads_evaluation = wants_evaluation && phase == RD_PHASE_TRAINING;
    c.batches.is_from_callback = rd_producer_hooks_torch(rd_producer_of(reading->run));
    c.spikes.batches = &c.batches;
    c.signs.could_be_watched = c.batches.is_from_callback;
    int rc = read_ranks(&c);
    if (rc == 0)
        rc = check_replicas(&c);
    if (rc == 0)
        rc = rd_spikes_conclude(&c.spikes, reading, answer);
    if (rc == 0)
        conclude(&c);
    rd_spikes_free(&c.spikes);
    free(c.marks);
    rd_signs_free(&c.signs);
    rd_experts_free(&c.experts);
    rd_repeats_free(&c.repeats);
    rd_underflow_free(&c.underflow);
    rd_parameters_free(&c.parameters);
    rd_batches_free(&c.batches);
    for (size_t i = 0; i < c.model_names.count; i++)
        rd_replicas_free(&c.models[i].replicas);
    free(c.models);
    rd_table_free(&c.model_names);
    rd_skips_free(&c.skips);
    return rc == 0 && answer->lacks_memory ? rd_fail_memory(reading->err) : rc;
}
