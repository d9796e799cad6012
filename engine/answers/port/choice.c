#include "answers/port/choice.h"

#include <stdlib.h>

#include "stats/stats.h"

#define ROWS_KIND (UINT64_C(1) << RD_KIND_ROWS)
#define GRADIENT_KINDS (1u << RD_KIND_GRAD_INPUT | 1u << RD_KIND_GRAD_OUTPUT | 1u << RD_KIND_PARAM_GRAD)
#define LEARNING_KINDS (GRADIENT_KINDS | 1u << RD_KIND_UPDATE | 1u << RD_KIND_UPDATED_PARAM)

/* Whether the run has any record of these kinds. `model` may be NULL, and `index` RD_NONE. */
static bool has_records(struct rd_batch *batch, uint64_t kinds, const char *model, uint32_t index)
{
    struct rd_filter filter = {
        .size = sizeof(filter), .kinds = kinds, .model = model, .flags = index == RD_NONE ? 0 : RD_FILTER_INDEX};
    filter.index = filter.flags ? index : 0;
    struct rd_cursor *cursor = NULL;
    const struct rd_record *record;
    bool has = rd_run_has(batch->reading.run, kinds, 0, NULL) > 0 &&
               rd_cursor_open(&cursor, batch->reading.run, &filter, NULL) == 0 &&
               rd_cursor_next(cursor, &record, NULL) > 0;
    rd_cursor_close(cursor);
    return has;
}

/* Of a rank's tables of one index. It is 0 if there are none. */
static uint64_t hash_rows(struct rd_batch *batch, uint32_t rank, enum rd_rows_index index)
{
    struct rd_filter filter = {.size = sizeof(filter),
                               .flags = RD_FILTER_RANK | RD_FILTER_INDEX,
                               .rank = rank,
                               .index = index,
                               .kinds = ROWS_KIND};
    struct rd_cursor *cursor = NULL;
    const struct rd_record *record;
    uint64_t hash = 0;
    int rc = rd_cursor_open(&cursor, batch->reading.run, &filter, NULL);
    while (rc >= 0 && (rc = rd_cursor_next(cursor, &record, NULL)) > 0 && record->stats)
        hash = rd_hash_mix(hash + 1, record->stats->hash);
    rd_cursor_close(cursor);
    return rc == 0 ? hash : 0;
}

/* A folder that was written again may still have later steps from the earlier attempt. */
static void choose_rank(struct rd_port_choice *choice, struct rd_batch *batch, bool samples, size_t turn)
{
    struct rd_filter *filter = &batch->reading.filter;
    const struct rd_run *run = batch->reading.run;
    const struct rd_rank *chosen = NULL;
    uint64_t hash = 0;
    for (const struct rd_rank *rank = run->ranks; rank < run->ranks + run->rank_count; rank++) {
        if (!rd_filter_wants_rank(filter, rank->number) || choice->rank_count++ < turn)
            continue;
        /* A pipeline's first stage does not sample, and shows nothing of the later ones. */
        if (chosen && !choice->has_other_ranks && samples && hash_rows(batch, chosen->number, RD_ROWS_SAMPLED))
            hash = hash_rows(batch, chosen->number, RD_ROWS_TAKEN_IN);
        if (hash && hash_rows(batch, rank->number, RD_ROWS_TAKEN_IN) != hash)
            hash = 0;
        choice->has_other_ranks |= chosen != NULL;
        chosen = chosen ? chosen : rank;
    }
    if (!chosen)
        return;
    choice->ranks_share_tokens = hash != 0;
    *filter = rd_filter_on_rank(filter, chosen->number);
    for (size_t i = chosen->file_count; i-- > 0 && !(filter->flags & RD_FILTER_ATTEMPT);) {
        if (chosen->files[i].header.version && chosen->files[i].summary.last_step >= 0) {
            filter->flags |= RD_FILTER_ATTEMPT;
            filter->attempt = chosen->files[i].header.attempt;
        }
    }
}

static void take_all_steps(struct rd_filter *filter)
{
    filter->flags &= ~(uint32_t)RD_FILTER_STEPS;
    filter->first_step = 0;
    filter->last_step = INT64_MAX;
    filter->step_range_count = 0;
}

int rd_port_choose_records(struct rd_port_choice choices[2], struct rd_sweep *sweep, const char *model,
                           const size_t turns[2], struct rd_error *err)
{
    bool has_rows[2], learns[2];
    for (int side = 0; side < 2; side++) {
        has_rows[side] = has_records(&sweep->batches[side], ROWS_KIND, NULL, RD_NONE);
        learns[side] = has_rows[side] && has_records(&sweep->batches[side], LEARNING_KINDS, NULL, RD_NONE);
    }
    bool names_rows = model && has_records(&sweep->batches[0], ROWS_KIND, model, RD_NONE);
    for (int side = 0; side < 2; side++) {
        struct rd_batch *batch = &sweep->batches[side];
        struct rd_filter *filter = &batch->reading.filter;
        bool samples = has_rows[side] && has_records(batch, ROWS_KIND, NULL, RD_ROWS_SAMPLED);
        choose_rank(&choices[side], batch, samples, turns[side]);
        choices[!side].scores_rollouts = samples;
        if (names_rows && has_rows[side]) { /* What the job dumps by itself has no model, and an engine has its own. */
            free((void *)filter->model);
            filter->model = NULL;
        }
        if (samples && !learns[side] && learns[!side]) /* Its steps are not the trainer's. */
            take_all_steps(filter);
        int phase = rd_run_main_phase(batch->reading.run, filter, err);
        if (phase < 0)
            return phase;
        batch->hidden_phases = ~(UINT64_C(1) << phase);
        /* A trainer often scores its rollouts without autograd, before it trains on them. */
        if (has_rows[side] && has_rows[!side] && !learns[!side])
            batch->hidden_phases &= ~(UINT64_C(1) << RD_PHASE_EVALUATION);
    }
    return 0;
}

static bool begins_call(const struct rd_batch *batch, const struct rd_kept *record)
{
    return rd_kept_tap(batch, record)->kind == RD_KIND_ROWS && rd_kept_tap(batch, record)->index == RD_ROWS_TAKEN_IN;
}

static int list_models(struct rd_table *models, const struct rd_batch *batch)
{
    for (const struct rd_kept *record = batch->records; record < batch->records + batch->count; record++) {
        const struct rd_tap_entry *tap = rd_kept_tap(batch, record);
        if (begins_call(batch, record) && record->payload == RD_PAYLOAD_PRESENT && rd_table_add(models, tap->model) < 0)
            return -ENOMEM;
    }
    return 0;
}

static size_t choose_among(struct rd_port_choice *choice, struct rd_batch *batch, const struct rd_table *models,
                           const char *model)
{
    int asked = model ? rd_table_find(models, model) : -ENOENT;
    if (asked >= 0 || models->count == 1) {
        choice->reason = models->count == 1 ? RD_MODEL_ALONE : RD_MODEL_ASKED;
        return (size_t)rd_max(asked, 0);
    }
    /* The statistics of a reference's weights are recorded at each update too, but it has no such update itself. */
    uint64_t kinds = has_records(batch, GRADIENT_KINDS, NULL, RD_NONE) ? GRADIENT_KINDS : 1u << RD_KIND_UPDATE;
    size_t first = 0, learners = 0;
    for (size_t i = 0; i < models->count; i++)
        if (has_records(batch, kinds, rd_table_text(models, i), RD_NONE))
            first = learners++ ? first : i;
    choice->reason = learners == 1 ? RD_MODEL_LEARNS : RD_MODEL_FIRST;
    return first;
}

/* Those of a call that trains, or else of the first that has any on. It is 0 if there is no such call. */
static uint64_t adapters_of_policy(struct rd_batch *batch)
{
    uint64_t first = 0;
    for (const struct rd_kept *record = batch->records; record < batch->records + batch->count; record++) {
        const struct rd_facts *facts = rd_kept_facts(batch, record);
        if (!begins_call(batch, record) || facts->has_adapters_off)
            continue;
        if (record->phase != RD_PHASE_EVALUATION)
            return facts->adapters_hash;
        first = first ? first : facts->adapters_hash;
    }
    return first;
}

/* A trainer's reference may be the policy itself, with its adapters off or with others. An engine has only the
 * whole result of a layer with adapters, so the parts of that go too. */
static void keep_what_engine_has(struct rd_port_choice *choice, struct rd_batch *batch)
{
    uint64_t policy = adapters_of_policy(batch);
    choice->has_adapters = policy != 0;
    bool is_reference = false;
    size_t kept = 0;
    for (const struct rd_kept *record = batch->records; record < batch->records + batch->count; record++) {
        const struct rd_tap_entry *tap = rd_kept_tap(batch, record);
        bool evaluates = record->phase == RD_PHASE_EVALUATION;
        if (begins_call(batch, record)) {
            is_reference = policy && evaluates && rd_kept_facts(batch, record)->adapters_hash != policy;
            choice->reference_calls += is_reference;
        }
        if (rd_kept_facts(batch, record)->is_in_adapted)
            continue;
        if (!is_reference || !evaluates || (tap->kind == RD_KIND_ROWS && tap->index == RD_ROWS_IDS))
            batch->records[kept++] = *record;
    }
    batch->count = kept;
}

int rd_port_choose_model(struct rd_port_choice *choice, struct rd_batch *batch, const char *model, struct rd_error *err)
{
    struct rd_table models = {};
    int rc = list_models(&models, batch);
    int chosen = rc == 0 && models.count ? (int)choose_among(choice, batch, &models, model) : -ENOENT;
    size_t kept = 0;
    int running = chosen; /* What has no model goes with the one that ran last. */
    for (const struct rd_kept *record = batch->records; record < batch->records + batch->count; record++) {
        const struct rd_tap_entry *tap = rd_kept_tap(batch, record);
        int own = rd_table_find(&models, tap->model);
        running = own >= 0 ? own : running;
        if (own >= 0 && own == chosen)
            choice->model = tap->model;
        bool is_of_other = own >= 0 ? own != chosen : !*tap->model && running != chosen;
        if (!is_of_other && (tap->kind != RD_KIND_ROWS || (own >= 0 && own == chosen)))
            batch->records[kept++] = *record;
    }
    batch->count = kept;
    if (choice->scores_rollouts)
        keep_what_engine_has(choice, batch);
    rd_table_free(&models);
    return rc < 0 ? rd_fail_memory(err) : 0;
}
