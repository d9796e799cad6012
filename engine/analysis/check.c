/* `check`: silent training bugs, from one run's index. Each check has a module, and takes the records rank by rank. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/advice.h"
#include "analysis/answers.h"
#include "analysis/check_batches.h"
#include "analysis/check_parameters.h"
#include "analysis/check_replicas.h"
#include "analysis/coverage.h"
#include "analysis/skipped_steps.h"
#include "stats/stats.h"

#define F16_MAX 65504.0
#define MASK_VALUE (-9e8) /* A mask has -1e9, or the least number of its dtype. */
#define MOST_HALVINGS 24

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
    struct rd_run *run;
    struct rd_filter filter;
    struct rd_catalog catalog;
    struct rd_coverage coverage;
    struct rd_label_cache labels;
    struct rd_skipped_steps skipped;
    struct rd_table model_names;
    struct model *models;
    size_t model_capacity;
    bool is_second_pass; /* Only some models' replicas are read again. */
    struct rd_batches batches;
    struct rd_parameters parameters;
    struct rd_check_findings findings;
    struct tap_marks *marks; /* By tap. */
    size_t mark_capacity;
    size_t rank_place;
    uint64_t records;
    const struct rd_progress *progress;
    struct rd_error *err;
};

/* The checks that a single record can fail */

/* Only a tap's first such record on each rank is taken. */
static void add_symptom(struct checker *c, const struct rd_record *record, uint32_t tap, struct rd_symptom *symptom)
{
    c->marks[tap].blamed = (uint32_t)c->rank_place + 1;
    symptom->model = record->model;
    symptom->name = record->name;
    symptom->step = record->step;
    rd_check_add_rank(rd_check_add(&c->findings, symptom), record->rank);
}

static bool is_blamed(const struct checker *c, uint32_t tap)
{
    return c->marks[tap].blamed == c->rank_place + 1;
}

static bool may_be_mask(const struct rd_record *record)
{
    return record->stats->min.f <= MASK_VALUE || record->stats->max.f == 0 ||
           (record->attributes && strstr(record->attributes, "\"masked\""));
}

/* A scalar is most likely a loss, which no one computes in f16. */
static void check_range(struct checker *c, const struct rd_record *record, uint32_t tap)
{
    const struct rd_stats *stats = record->stats;
    if (rd_dtypes[record->dtype].family != RD_FAMILY_FLOAT || !stats->numeric || stats->finite < 2)
        return;
    c->findings.is_checked[RD_CHECK_F16_RANGE] = true;
    bool is_too_low = stats->min.f < -F16_MAX && !may_be_mask(record);
    if ((!is_too_low && stats->max.f <= F16_MAX) || is_blamed(c, tap))
        return;
    double extreme = is_too_low && -stats->min.f > stats->max.f ? stats->min.f : stats->max.f;
    struct rd_error evidence;
    rd_format(&evidence, "The output of %.200s reaches %.3g, and f16 ends at 65504.", record->name, extreme);
    struct rd_symptom symptom = {
        .check = RD_CHECK_F16_RANGE,
        .cause = "In f16 those would be infinite. Keep those layers in bf16 or f32, or find why their values grow.",
        .evidence = evidence.message,
    };
    add_symptom(c, record, tap, &symptom);
}

/* An infinity that was there from the start is a mask, or a forbidden transition. */
static void check_finite(struct checker *c, const struct rd_record *record, uint32_t tap)
{
    uint64_t infinities = record->stats->pos_inf + record->stats->neg_inf;
    c->findings.is_checked[RD_CHECK_NONFINITE] |= rd_is_weight_kind(record->kind);
    if (!infinities)
        c->marks[tap].finite = (uint32_t)c->rank_place + 1;
    bool has_new_infinity = infinities && (c->marks[tap].finite == c->rank_place + 1 || record->kind == RD_KIND_RATE);
    /* A buffer may hold anything, as a cache of masked scores does, or NaN for a value that is not yet known. */
    bool has_nan = record->stats->nan && (record->kind != RD_KIND_BUFFER || c->marks[tap].numbers == c->rank_place + 1);
    if (!record->stats->nan)
        c->marks[tap].numbers = (uint32_t)c->rank_place + 1;
    if (record->kind == RD_KIND_BUFFER)
        has_new_infinity = false;
    if ((!has_nan && !has_new_infinity) || is_blamed(c, tap))
        return;
    struct rd_error evidence;
    rd_format(&evidence, "%s has %" PRIu64 " NaN and %" PRIu64 " infinite.",
              rd_subject_of(record->kind, record->name, record->index).message, record->stats->nan, infinities);
    struct rd_symptom symptom = {
        .check = RD_CHECK_NONFINITE,
        .cause = record->kind == RD_KIND_RATE
                     ? "Look at the schedule that computes it. It spoils every weight that it updates."
                     : "`ringdump nan` says where the first came from.",
        .evidence = evidence.message};
    add_symptom(c, record, tap, &symptom);
}

static void check_scaler(struct checker *c, uint32_t rank)
{
    size_t halvings = rd_skipped_steps_halvings(&c->skipped);
    c->findings.is_checked[RD_CHECK_SKIPPED_STEPS] |= c->parameters.has_updates || c->skipped.count;
    if (halvings < MOST_HALVINGS)
        return;
    struct rd_error evidence;
    rd_format(&evidence, "It skipped %zu updates, and so halved its scale at least %zu times.", c->skipped.count,
              halvings);
    struct rd_symptom symptom = {
        .check = RD_CHECK_SKIPPED_STEPS,
        .cause =
            "Usually the model makes a NaN or an infinity that no scale can cure. `ringdump nan --strict` says where.",
        .step = rd_skipped_steps_first(&c->skipped),
        .evidence = evidence.message,
    };
    rd_check_add_rank(rd_check_add(&c->findings, &symptom), rank);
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
                             const struct rd_labels *labels)
{
    if (record->kind == RD_KIND_PARAM_GRAD) {
        model->is_trained = model->has_gradients = true;
        model->gradient_step = record->step;
    }
    model->is_trained |= labels->state >= RD_UPDATE_UPDATED && labels->state <= RD_UPDATE_NO_GRADIENT;
    struct rd_step_facts facts = {
        .is_skipped = rd_skipped_steps_hold(&c->skipped, record),
        .has_gradients = model->has_gradients && model->gradient_step == record->step,
    };
    return rd_parameters_add(&c->parameters, record, tap, labels, facts);
}

/* Returns 0 or -ENOMEM. */
static int examine(struct checker *c, const struct rd_cursor *cursor, uint32_t tap)
{
    static const struct rd_labels no_labels;
    const struct rd_record *record = &cursor->record;
    uint32_t kind = record->kind;
    bool is_of_parameter = kind == RD_KIND_PARAM_GRAD || rd_kind_of_update(kind);
    const struct rd_labels *labels =
        is_of_parameter || kind == RD_KIND_PARAM ? rd_labels_of(&c->labels, cursor) : &no_labels;
    struct model *model = model_of(c, record, tap);
    if (!labels || !model)
        return -ENOMEM;
    int rc = 0;
    if (rd_is_weight_kind(kind) && model->replicas.is_second_pass == c->is_second_pass)
        rc = rd_replicas_add(&model->replicas, record, tap, labels);
    if (rc < 0 || c->is_second_pass)
        return rc;
    rc = rd_coverage_add(&c->coverage, tap, record->rank, record->step);
    if (rc == 0)
        rc = rd_batches_add(&c->batches, record);
    if (rc == 0 && (is_of_parameter || kind == RD_KIND_PARAM || kind == RD_KIND_RATE || kind == RD_KIND_OUTPUT))
        rc = add_to_parameters(c, model, record, tap, labels);
    if (kind == RD_KIND_OUTPUT)
        check_range(c, record, tap);
    if (rd_is_weight_kind(kind) || kind == RD_KIND_RATE || kind == RD_KIND_OPTIMIZER_STATE || kind == RD_KIND_BUFFER)
        check_finite(c, record, tap);
    return rc;
}

static int read_records(struct checker *c, uint32_t rank)
{
    struct rd_filter filter = c->filter;
    filter.flags |= RD_FILTER_RANK;
    filter.rank = rank;
    struct rd_cursor *cursor = NULL;
    const struct rd_record *record;
    int rc = rd_cursor_open(&cursor, c->run, &filter, c->err);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &record, c->err)) > 0) {
        bool is_wanted = record->stats && !(record->tap_flags & RD_TAP_OPERATOR);
        int tap = is_wanted ? rd_catalog_tap(&c->catalog, cursor) : 0;
        if (tap < 0 || (is_wanted && examine(c, cursor, (uint32_t)tap) < 0))
            rc = rd_fail_memory(c->err);
        else if (++c->records % 4096 == 0)
            rc = rd_progress_tell(c->progress, c->records, c->run->status.records, c->err);
    }
    rd_cursor_close(cursor);
    return rc;
}

static int read_rank(struct checker *c, uint32_t rank)
{
    int rc = rd_skipped_steps_read(&c->skipped, c->run, rank, c->err);
    if (rc >= 0)
        rc = read_records(c, rank);
    if (rc < 0)
        return rc;
    check_scaler(c, rank);
    for (size_t i = 0; i < c->model_names.count && rc == 0; i++) {
        c->models[i].has_gradients = false;
        rc = rd_replicas_end_rank(&c->models[i].replicas, rank);
    }
    bool has_memory = rc == 0 && rd_batches_end_step(&c->batches) == 0 &&
                      rd_parameters_end_rank(&c->parameters, c->run, c->rank_place) == 0;
    return has_memory ? 0 : rd_fail_memory(c->err);
}

static int read_ranks(struct checker *c)
{
    int rc = 0;
    c->records = 0;
    for (c->rank_place = 0; c->rank_place < c->run->rank_count && rc == 0; c->rank_place++) {
        uint32_t rank = c->run->ranks[c->rank_place].number;
        rc = rd_filter_wants_rank(&c->filter, rank) ? read_rank(c, rank) : 0;
    }
    return rc;
}

/* The answer */

static void list_checks(struct rd_check_findings *findings, json_t *checked, json_t *unchecked)
{
    const char *const needs[RD_CHECK_END] = {
        [RD_CHECK_NONFINITE] = rd_advise_weights(findings->producer),
        [RD_CHECK_SKIPPED_STEPS] = rd_advise_scaler(findings->producer),
        [RD_CHECK_REPLICA_DRIFT] = rd_advise_weights(findings->producer),
        [RD_CHECK_F16_RANGE] = "it needs the statistics of the kind output",
    };
    for (int check = 0; check < RD_CHECK_END; check++) {
        if (!findings->is_checked[check] && !findings->obstacles[check])
            findings->obstacles[check] = needs[check];
        const char *obstacle = findings->obstacles[check];
        if (findings->is_checked[check])
            json_array_append_new(checked, json_string(rd_check_name_text(check)));
        if (obstacle)
            json_array_append_new(unchecked,
                                  json_pack("{ss ss}", "check", rd_check_name_text(check), "reason", obstacle));
    }
}

/* Checks with one reason share a sentence. */
static void say_unchecked(json_t *summary, const struct rd_check_findings *findings)
{
    const char *const *obstacles = findings->obstacles;
    bool is_said[RD_CHECK_END] = {0};
    for (int check = 0; check < RD_CHECK_END; check++) {
        if (!obstacles[check] || is_said[check])
            continue;
        struct rd_error names = {0};
        for (int other = check; other < RD_CHECK_END; other++) {
            if (!obstacles[other] || strcmp(obstacles[other], obstacles[check]) != 0)
                continue;
            struct rd_error before = names;
            rd_format(&names, "%s%s%s", before.message, other > check ? ", " : "", rd_check_name_text(other));
            is_said[other] = true;
        }
        rd_say(summary, "%s %s: %s.", findings->is_checked[check] ? "Could only partly check" : "Could not check",
               names.message, obstacles[check]);
    }
}

static int conclude(struct checker *c, json_t **answer)
{
    static const char *const verdicts[] = {
        [RD_CLEAN] = "clean", [RD_FOUND] = "findings", [RD_INCOMPLETE] = "incomplete"};
    json_t *findings = rd_check_list_findings(&c->findings, c->catalog.models.count > 1), *checked = json_array(),
           *unchecked = json_array();
    json_t *summary = json_array(), *covered = rd_coverage_object(&c->coverage, &c->catalog);
    list_checks(&c->findings, checked, unchecked);
    int verdict = RD_CLEAN;
    if (json_array_size(findings))
        verdict = RD_FOUND;
    else if (!c->run->status.complete || !c->findings.is_checked[RD_CHECK_NEVER_MOVES] || c->findings.is_unsure)
        verdict = RD_INCOMPLETE;

    rd_check_say_findings(summary, findings);
    if (verdict != RD_FOUND) {
        rd_say(summary, "No finding, from %zu of the %d checks.", json_array_size(checked), RD_CHECK_END);
        rd_say_coverage(summary, covered);
    }
    json_array_extend(summary, c->findings.notes);
    say_unchecked(summary, &c->findings);
    if (c->filter.glob && !c->parameters.has_updates)
        rd_say(summary, "No parameter with updates has such a name. For those of a module, add .* to its name.");
    rd_say_unmatched_patterns(summary, &c->filter, &c->catalog, NULL);
    rd_say_attempts(summary, c->run, &c->filter, NULL);
    rd_say_gaps(summary, c->run);
    *answer = json_pack("{ss so so so so so so}", "verdict", verdicts[verdict], "findings", findings, "checked",
                        checked, "unchecked", unchecked, "covered", covered, "summary", summary, "status",
                        rd_status_json(&c->run->status));
    return *answer && !c->findings.lacks_memory ? verdict : rd_fail_memory(c->err);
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
        c->models[i].replicas = (struct rd_replicas){0};
    }
}

static int check_replicas(struct checker *c)
{
    forget_untrained_models(c);
    for (size_t i = 0; i < c->model_names.count; i++)
        c->is_second_pass |= rd_replicas_start_over(&c->models[i].replicas);
    int rc = c->is_second_pass ? read_ranks(c) : 0;
    for (size_t i = 0; i < c->model_names.count && rc == 0; i++) {
        struct rd_filter filter = c->filter;
        filter.model = rd_table_text(&c->model_names, i);
        if (c->models[i].replicas.has_weights)
            rc = rd_replicas_conclude(&c->models[i].replicas, c->run, &filter, &c->catalog, &c->findings, c->err);
    }
    return rc;
}

static int check_run(struct checker *c, json_t **answer)
{
    int phase = rd_run_main_phase(c->run, &c->filter, c->err);
    if (phase < 0)
        return phase;
    c->filter.phases = 1U << (phase == RD_PHASE_PROBE ? RD_PHASE_TRAINING : phase);
    c->findings.producer = rd_producer_of(c->run);
    int rc = read_ranks(c);
    if (rc == 0)
        rc = check_replicas(c);
    if (rc < 0)
        return rc;
    bool is_model_parallel = false;
    for (size_t i = 0; i < c->model_names.count; i++)
        is_model_parallel |= c->models[i].replicas.is_model_parallel;
    bool shares_batches = rd_batches_conclude(&c->batches, is_model_parallel, &c->findings);
    for (size_t i = 0; i < c->model_names.count; i++)
        rd_replicas_say_split(&c->models[i].replicas, &c->catalog, shares_batches, &c->findings);
    rd_parameters_conclude(&c->parameters, c->run, &c->catalog, &c->findings);
    return conclude(c, answer);
}

int rd_check_answer(const char *path, const struct rd_filter *filter, const struct rd_progress *progress,
                    json_t **answer, struct rd_error *err)
{
    struct checker c = {.findings.notes = json_array(), .progress = progress, .err = err};
    *answer = NULL;
    int rc = rd_filter_copy(&c.filter, filter, err);
    if (rc == 0)
        rc = rd_run_open_for(&c.run, path, &c.filter, err);
    if (rc == 0)
        rc = check_run(&c, answer);
    free(c.marks);
    rd_label_cache_free(&c.labels);
    rd_check_findings_free(&c.findings);
    rd_parameters_free(&c.parameters);
    rd_batches_free(&c.batches);
    for (size_t i = 0; i < c.model_names.count; i++)
        rd_replicas_free(&c.models[i].replicas);
    free(c.models);
    rd_table_free(&c.model_names);
    rd_skipped_steps_free(&c.skipped);
    rd_coverage_free(&c.coverage);
    rd_catalog_free(&c.catalog);
    rd_filter_free(&c.filter);
    rd_run_close(c.run);
    return rc;
}

static int check_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    const struct rd_query *query = arg;
    return rd_check_answer(paths[0], query->filter, query->progress, answer, err);
}

/* A process that only evaluates has neither gradients nor updates. */
static bool does_not_train(json_t *answer)
{
    size_t i;
    json_t *name;
    json_array_foreach (json_object_get(json_object_get(answer, "covered"), "kinds"), i, name) {
        uint32_t kind = rd_kind_named(json_string_value(name));
        if (rd_kind_gradient(kind) || rd_kind_of_update(kind))
            return false;
    }
    return rd_status_is_complete(json_object_get(answer, "status"));
}

int rd_check(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
             struct rd_error *err)
{
    struct rd_query query = {.filter = filter, .progress = progress};
    struct rd_job_question question = {.runs = {path}, .ask = check_part, .is_blank = does_not_train, .arg = &query};
    return rd_answer_job(&question, json, err);
}
