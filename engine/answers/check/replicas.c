#include "answers/check/replicas.h"

#include <stdlib.h>
#include <string.h>

#include "answers/check/drift.h"
#include "stats/stats.h"

#define MOST_KEPT_BYTES (96 * RD_MIB)
#define MOST_OPENING_STEPS 256 /* Gradients may be accumulated for so long before the first update. */
#define MOST_REREAD_RANKS 50000

/* What a group's ranks had of one weight at first. */
struct census {
    struct rd_opening first;
    uint64_t other_hash;
    uint32_t like_first, like_other, like_gradient;
};

struct rd_replica_group {
    uint64_t layout;
    uint32_t *ranks;
    size_t rank_count, rank_capacity;
    struct census *weights; /* By tap. */
    size_t weight_count;
    struct rd_step_digest *steps; /* Those of its first rank, by step. */
    size_t step_count;
};

static uint64_t mix(uint64_t value, uint32_t tap, uint32_t call)
{
    return rd_hash_mix(rd_hash_mix(value, tap), call);
}

/* A rank's openings end with the step of its first update. */
static bool is_opening(struct rd_replicas *r, const struct rd_record *record, const struct rd_facts *facts)
{
    if (!r->opening_steps || record->step != r->opening_step) {
        if (r->has_settled || r->opening_steps == MOST_OPENING_STEPS)
            return false;
        r->opening_step = record->step;
        r->opening_steps++;
    }
    r->has_settled |= facts->update != RD_UPDATE_NO_STEP && facts->update != RD_UPDATE_FROZEN;
    return true;
}

static int add_opening(struct rd_holding *holding, struct rd_replica_tap *state, const struct rd_record *record,
                       uint32_t tap, const struct rd_facts *facts)
{
    if (!state->opening || state->opening > holding->opening_count ||
        holding->openings[state->opening - 1].tap != tap) {
        if (!rd_grow(&holding->openings, &holding->opening_capacity, holding->opening_count + 1,
                     sizeof(*holding->openings)))
            return -ENOMEM;
        holding->openings[holding->opening_count++] = (struct rd_opening){
            .tap = tap,
            .is_constant = record->stats->numeric && record->stats->min.u == record->stats->max.u,
            .hash = record->stats->hash,
        };
        holding->signature += mix((facts->place ? facts->place->key : 0) ^ record->nbytes, tap, 0);
        state->opening = (uint32_t)holding->opening_count;
    }
    if (facts->gradient_hash)
        holding->openings[state->opening - 1].gradient_hash = facts->gradient_hash;
    return 0;
}

/* Returns NULL for lack of memory. */
static struct rd_holding *holding_of(struct rd_replicas *r, uint64_t layout)
{
    for (size_t i = 0; i < r->holding_count; i++)
        if (r->holdings[i].layout == layout)
            return &r->holdings[i];
    if (!rd_grow(&r->holdings, &r->holding_capacity, r->holding_count + 1, sizeof(*r->holdings)))
        return NULL;
    r->holdings[r->holding_count].layout = layout;
    return &r->holdings[r->holding_count++];
}

void rd_replicas_add_stage(struct rd_replicas *r, const struct rd_pipeline_stage *stage)
{
    if (!stage->count)
        return;
    r->has_stages = true;
    r->first_stage = r->first_stage ? rd_min(r->first_stage, stage->index + 1) : stage->index + 1;
}

int rd_replicas_add(struct rd_replicas *r, const struct rd_record *record, uint32_t tap, const struct rd_facts *facts)
{
    r->has_weights = true;
    r->has_shards |= facts->place && !facts->place->is_replicated;
    r->is_tensor_parallel |= facts->is_tensor_parallel;
    if (rd_layout_of(facts) == RD_LAYOUT_UNKNOWN || !record->nbytes)
        return 0;
    if (tap >= r->tap_capacity && !rd_grow(&r->taps, &r->tap_capacity, (size_t)tap + 1, sizeof(*r->taps)))
        return -ENOMEM;
    r->taps[tap].is_per_rank |= facts->is_per_rank;
    r->taps[tap].is_no_replica |= facts->is_per_rank;
    struct rd_holding *holding = holding_of(r, rd_layout_of(facts));
    if (!holding || (is_opening(r, record, facts) && add_opening(holding, &r->taps[tap], record, tap, facts) < 0))
        return -ENOMEM;
    if (r->taps[tap].is_no_replica)
        return 0;
    if (!holding->step_count || holding->steps[holding->step_count - 1].step != record->step) {
        if (!rd_grow(&holding->steps, &holding->step_capacity, holding->step_count + 1, sizeof(*holding->steps)))
            return -ENOMEM;
        holding->steps[holding->step_count++] =
            (struct rd_step_digest){.step = record->step, .ranks = 1, .agreeing = 1};
    }
    holding->steps[holding->step_count - 1].digest += mix(record->stats->hash, tap, record->call);
    return 0;
}

static int by_tap(const void *left, const void *right)
{
    uint32_t x = ((const struct rd_opening *)left)->tap, y = ((const struct rd_opening *)right)->tap;
    return (x > y) - (x < y);
}

static int by_step(const void *left, const void *right)
{
    int64_t x = ((const struct rd_step_digest *)left)->step, y = ((const struct rd_step_digest *)right)->step;
    return (x > y) - (x < y);
}

/* A step comes twice if a late record of it follows the next step's. */
static void sort_steps(struct rd_holding *holding)
{
    if (!holding->step_count)
        return;
    qsort(holding->steps, holding->step_count, sizeof(*holding->steps), by_step);
    size_t kept = 1;
    for (size_t i = 1; i < holding->step_count; i++) {
        if (holding->steps[i].step == holding->steps[kept - 1].step)
            holding->steps[kept - 1].digest += holding->steps[i].digest;
        else
            holding->steps[kept++] = holding->steps[i];
    }
    holding->step_count = kept;
}

/* Shards that the framework does not replicate mostly stay alone in their groups, so they leave room for the others. */
static int found_group(struct rd_replicas *r, struct rd_replica_group *group, const struct rd_holding *holding)
{
    size_t nbytes = holding->opening_count * sizeof(*group->weights) + holding->step_count * sizeof(*group->steps);
    if (r->kept_bytes + nbytes > (holding->layout == RD_LAYOUT_PLACED ? MOST_KEPT_BYTES / 2 : MOST_KEPT_BYTES))
        return 0;
    r->kept_bytes += nbytes;
    group->weights = calloc(holding->opening_count + 1, sizeof(*group->weights));
    group->steps = calloc(holding->step_count + 1, sizeof(*group->steps));
    if (!group->weights || !group->steps)
        return -ENOMEM;
    for (; group->weight_count < holding->opening_count; group->weight_count++)
        group->weights[group->weight_count] =
            (struct census){.first = holding->openings[group->weight_count], .like_first = 1, .like_gradient = 1};
    for (; group->step_count < holding->step_count; group->step_count++)
        group->steps[group->step_count] = holding->steps[group->step_count];
    return 0;
}

static void join_group(struct rd_replica_group *group, const struct rd_holding *holding)
{
    for (size_t i = 0; i < rd_min(group->weight_count, holding->opening_count); i++) {
        struct census *census = &group->weights[i];
        const struct rd_opening *opening = &holding->openings[i];
        census->like_gradient += opening->gradient_hash == census->first.gradient_hash;
        if (opening->hash == census->first.hash) {
            census->like_first++;
        } else if (!census->like_other || opening->hash == census->other_hash) {
            census->other_hash = opening->hash;
            census->like_other++;
        }
    }
    for (size_t i = 0, j = 0; i < group->step_count && j < holding->step_count;) {
        int order = by_step(&group->steps[i], &holding->steps[j]);
        if (order == 0) {
            group->steps[i].ranks++;
            group->steps[i].agreeing += group->steps[i].digest == holding->steps[j].digest;
        }
        i += order <= 0;
        j += order >= 0;
    }
}

static int add_holding(struct rd_replicas *r, struct rd_holding *holding, uint32_t rank)
{
    qsort(holding->openings, holding->opening_count, sizeof(*holding->openings), by_tap);
    sort_steps(holding);
    const uint64_t key[] = {holding->layout, r->first_stage, holding->signature};
    int number = rd_table_add_key(&r->signatures, key, sizeof(key));
    if (number < 0 || !rd_grow(&r->groups, &r->group_capacity, (size_t)number + 1, sizeof(*r->groups)))
        return -ENOMEM;
    r->group_count = r->signatures.count;
    struct rd_replica_group *group = &r->groups[number];
    if (!rd_grow(&group->ranks, &group->rank_capacity, group->rank_count + 1, sizeof(*group->ranks)))
        return -ENOMEM;
    group->layout = holding->layout;
    group->ranks[group->rank_count++] = rank;
    if (group->rank_count == 1)
        return found_group(r, group, holding);
    r->is_too_large |= !group->weights;
    join_group(group, holding);
    return 0;
}

int rd_replicas_end_rank(struct rd_replicas *r, uint32_t rank)
{
    int rc = 0;
    for (size_t i = 0; i < r->holding_count; i++) {
        struct rd_holding *holding = &r->holdings[i];
        if (holding->opening_count && rc == 0)
            rc = add_holding(r, holding, rank);
        holding->opening_count = holding->step_count = holding->signature = 0;
    }
    r->opening_steps = r->first_stage = 0;
    r->has_settled = false;
    return rc;
}

static bool has_equal_gradients(const struct rd_replica_group *group, const struct census *census)
{
    return census->first.gradient_hash && census->like_gradient == group->rank_count;
}

static bool began_as_replica(const struct rd_replica_group *group, const struct census *census)
{
    return has_equal_gradients(group, census) ||
           2 * (size_t)rd_max(census->like_first, census->like_other) > group->rank_count;
}

/* What the framework replicates is not split, and what it only shards may be split further by hand. Otherwise the ranks
 * of a split model still agree on some gradient, unless they are stages that the run does not state. Those that agree
 * on none were most likely meant to be replicas. Without hashes of gradients, nothing can tell. */
static bool may_be_split(const struct rd_replica_group *group, bool may_have_stages)
{
    if (group->layout != RD_LAYOUT_PLAIN)
        return group->layout == RD_LAYOUT_PLACED;
    bool has_gradient_hashes = false;
    for (size_t i = 0; i < group->weight_count; i++) {
        const struct census *census = &group->weights[i];
        if (has_equal_gradients(group, census))
            return true;
        has_gradient_hashes |= census->first.gradient_hash != 0;
    }
    return may_have_stages || !has_gradient_hashes;
}

/* Where tensors are split by hand, a part that begins as zeros or ones is the same on all ranks, but is no replica. */
static bool mark_those_that_are_no_replicas(struct rd_replicas *r, const struct rd_replica_group *group)
{
    const struct census *end = group->weights + group->weight_count;
    bool is_split = false;
    for (const struct census *census = group->weights; census < end; census++)
        is_split |= !began_as_replica(group, census);
    for (const struct census *census = group->weights; census < end && is_split; census++) {
        struct rd_replica_tap *tap = &r->taps[census->first.tap];
        tap->began_apart |= !began_as_replica(group, census);
        tap->is_no_replica |= tap->began_apart || (census->first.is_constant && !has_equal_gradients(group, census));
    }
    return is_split;
}

static void free_groups(struct rd_replicas *r)
{
    for (size_t i = 0; i < r->group_count; i++) {
        struct rd_replica_group *group = &r->groups[i];
        free(group->ranks);
        free(group->weights);
        free(group->steps);
        *group = (struct rd_replica_group){};
    }
    rd_table_free(&r->signatures);
    r->group_count = r->kept_bytes = 0;
}

bool rd_replicas_start_over(struct rd_replicas *r)
{
    size_t plain_groups = 0;
    for (size_t i = 0; i < r->group_count; i++)
        plain_groups += r->groups[i].layout == RD_LAYOUT_PLAIN;
    bool may_have_stages = plain_groups > 1 && !r->has_stages;
    for (size_t i = 0; i < r->group_count; i++)
        if (may_be_split(&r->groups[i], may_have_stages))
            r->is_second_pass |= mark_those_that_are_no_replicas(r, &r->groups[i]);
    r->seems_split = r->is_second_pass || may_have_stages;
    if (r->is_second_pass)
        free_groups(r);
    return r->is_second_pass;
}

static bool is_replica(const void *replicas, uint32_t tap)
{
    const struct rd_replicas *r = replicas;
    return tap < r->tap_capacity && !r->taps[tap].is_no_replica;
}

/* Digests also part where a record is missing, so each such step is read again. Once a drift is known, only a step at
 * which more ranks part is. */
static int examine_group(struct rd_replicas *r, const struct rd_replica_group *group, struct rd_drift_search *search,
                         size_t *budget)
{
    uint32_t known_odd = 0;
    search->ranks = group->ranks;
    search->rank_count = group->rank_count;
    search->layout = group->layout;
    search->last_equal_step = -1;
    for (size_t i = 0; i < group->step_count; i++) {
        const struct rd_step_digest *step = &group->steps[i];
        uint32_t odd = step->ranks - step->agreeing;
        search->answer->is_checked[RD_CHECK_REPLICA_DRIFT] |= step->ranks > 1;
        if (!odd && step->ranks > 1) {
            search->last_equal_step = step->step;
            known_odd = 0;
        }
        if (odd <= known_odd)
            continue;
        if (*budget < group->rank_count) {
            search->answer->obstacles[RD_CHECK_REPLICA_DRIFT] = RD_HAS_TOO_MANY_GAPS;
            search->answer->ledger.counts[RD_GROUND_TOO_LARGE]++;
            return 0;
        }
        *budget -= group->rank_count;
        int found = rd_drift_examine(search, step->step);
        if (found < 0)
            return found;
        known_odd = found ? odd : known_odd;
    }
    return 0;
}

static enum rd_obstacle obstacle_of(const struct rd_replicas *r, bool is_checked)
{
    if (r->is_too_large)
        return RD_HAS_TOO_MANY_WEIGHTS;
    if (r->is_second_pass)
        return RD_HAS_SPLIT_WEIGHTS;
    if (is_checked)
        return RD_NO_OBSTACLE;
    return r->has_shards ? RD_HAS_ONLY_SHARDS : RD_NEEDS_TWO_REPLICAS;
}

int rd_replicas_conclude(struct rd_replicas *r, struct rd_reading *reading, const char *model,
                         struct rd_check_answer *answer)
{
    struct rd_drift_search search = {
        .reading = reading, .model = model, .is_replica = is_replica, .arg = r, .answer = answer};
    bool was_checked = answer->is_checked[RD_CHECK_REPLICA_DRIFT]; /* For another model. */
    answer->is_checked[RD_CHECK_REPLICA_DRIFT] = false;
    size_t budget = MOST_REREAD_RANKS;
    int rc = 0;
    for (size_t i = 0; i < r->group_count && rc == 0; i++)
        rc = examine_group(r, &r->groups[i], &search, &budget);
    bool is_checked = answer->is_checked[RD_CHECK_REPLICA_DRIFT];
    if (!answer->obstacles[RD_CHECK_REPLICA_DRIFT])
        answer->obstacles[RD_CHECK_REPLICA_DRIFT] = obstacle_of(r, is_checked);
    answer->is_checked[RD_CHECK_REPLICA_DRIFT] |= was_checked;
    answer->ledger.counts[RD_GROUND_TOO_LARGE] += r->is_too_large;
    return rc;
}

void rd_replicas_doubt_split(const struct rd_replicas *r, const struct rd_catalog *catalog,
                             struct rd_check_answer *answer)
{
    for (size_t tap = 0; tap < r->tap_capacity; tap++)
        if (r->taps[tap].began_apart && !r->taps[tap].is_per_rank)
            rd_check_set_aside(answer, RD_GROUND_SEEMS_SPLIT, catalog->taps[tap].name);
}

void rd_replicas_free(struct rd_replicas *r)
{
    free_groups(r);
    free(r->groups);
    free(r->taps);
    for (size_t i = 0; i < r->holding_count; i++) {
        free(r->holdings[i].openings);
        free(r->holdings[i].steps);
    }
    free(r->holdings);
}
