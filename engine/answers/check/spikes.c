#include "answers/check/spikes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "answers/check/spike_onset.h"

static const struct {
    uint64_t longest_rise; /* In steps. What has been moving for longer is a trend. */
    size_t most_on_rank;   /* Spikes. */
    double update_margin;  /* An update is known only by a sample. */
    double recovered;      /* A spike has passed once the loss is within this factor of where it was. */
} limits = {.recovered = 1.25, .longest_rise = 8, .most_on_rank = 100, .update_margin = 3};

static int by_flow(const struct rd_mover *a, const struct rd_mover *b)
{
    const int64_t keys[][2] = {
        {a->step, b->step},
        {rd_min(a->part, RD_IN_FORWARD), rd_min(b->part, RD_IN_FORWARD)},
        {a->micro_batch, b->micro_batch},
        {a->part, b->part},
        {a->stage, b->stage},
        {(int64_t)a->position, (int64_t)b->position},
    };
    for (size_t i = 0; i < rd_countof(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

/* The end of a step with a jump */

static int moving_by_flow(const void *left, const void *right)
{
    return by_flow(&((const struct rd_moving *)left)->first, &((const struct rd_moving *)right)->first);
}

/* Drop what has come to rest, and sort the rest. */
static void sort_moving(struct rd_spikes *s)
{
    size_t kept = 0;
    for (size_t i = 0; i < s->moving_count; i++) {
        s->places[s->moving[i].first.number] = 0;
        if (s->moving[i].last_at + 1 >= s->moves.steps)
            s->moving[kept++] = s->moving[i];
    }
    s->moving_count = kept;
    qsort(s->moving, kept, sizeof(*s->moving), moving_by_flow);
    for (size_t i = 0; i < kept; i++)
        s->places[s->moving[i].first.number] = (uint32_t)i + 1;
}

static void add_victim(struct rd_spike *spike, const char *name)
{
    if (!name || !strcmp(name, spike->first.tap.name))
        return;
    for (size_t i = 0; i < rd_countof(spike->victims); i++) {
        if (!spike->victims[i])
            spike->victims[i] = name;
        if (!strcmp(spike->victims[i], name))
            return;
    }
}

static void blame_growth(const struct rd_spikes *s, uint32_t tap, struct rd_spike *spike)
{
    const struct rd_track *track = &s->moves.tracks[tap];
    spike->reason = RD_SPIKE_OF_GROWTH;
    spike->since = track->first_step + (track->least_pace_step - track->first_step) / 2; /* It began after this. */
    spike->first = (struct rd_mover){
        .tap = s->catalog->taps[tap],
        .number = tap,
        .step = s->rank.step,
        .scale = expf(track->series.highs[(track->series.steps - 1) % RD_SERIES_LAG]),
        .usual = expf(track->least_level),
    };
}

/* The weight that has grown most. If none has, the first output that has grown about as much as any. */
static bool find_growth(const struct rd_spikes *s, struct rd_spike *spike)
{
    const struct rd_catalog *catalog = s->catalog;
    double most[2] = {}; /* Of the weights, and of the outputs. */
    for (uint32_t tap = 0; tap < catalog->count; tap++) {
        bool is_output = catalog->taps[tap].kind == RD_KIND_OUTPUT;
        most[is_output] = fmax(most[is_output], rd_moves_growth(&s->moves, tap, catalog->taps[tap].kind));
    }
    bool wants_output = most[0] == 0;
    for (uint32_t tap = 0; tap < catalog->count; tap++) {
        double growth = rd_moves_growth(&s->moves, tap, catalog->taps[tap].kind);
        if (growth > 0 && (catalog->taps[tap].kind == RD_KIND_OUTPUT) == wants_output &&
            growth >= (wants_output ? sqrt(most[1]) : most[0])) {
            blame_growth(s, tap, spike);
            return true;
        }
    }
    return false;
}

/* A loss that moves while all before it is as usual has other labels, or inputs that the model does not know. */
static enum rd_spike_reason reason_for(const struct rd_mover *first)
{
    uint32_t kind = first->tap.kind;
    if (kind == RD_KIND_LOSS || first->reads_batch)
        return RD_SPIKE_OF_BATCH;
    return rd_is_weight_kind(kind) || kind == RD_KIND_UPDATE ? RD_SPIKE_OF_WEIGHTS : RD_SPIKE_OF_TENSOR;
}

static void explain(const struct rd_spikes *s, struct rd_spike *spike)
{
    const struct rd_spike_rank *rank = &s->rank;
    spike->first = s->moving->first;
    spike->step = spike->first.step;
    spike->reason = reason_for(&spike->first);
    if (s->moves.steps <= RD_MOVES_LEAST_STEPS) /* Nothing else has a past to be held against. */
        spike->reason = RD_SPIKE_AT_START;
    bool is_plain_to_see = spike->first.part == RD_BEFORE_STEP || spike->first.tap.kind == RD_KIND_INPUT;
    if (rank->rate.tap.name && rank->rate.step <= spike->step &&
        s->moves.steps <= rank->rate_at + RD_SPIKE_AFTERMATH_STEPS) {
        spike->reason = RD_SPIKE_OF_RATE;
        spike->first = rank->rate;
        spike->step = rank->rate.step;
    } else if (!is_plain_to_see) {
        find_growth(s, spike);
    }
    for (const struct rd_moving *m = s->moving; m < s->moving + s->moving_count; m++)
        if (m->first.tap.kind == RD_KIND_LOSS && spike->jump.tap.kind != RD_KIND_LOSS)
            spike->jump = m->first;
    for (size_t i = 0; i < s->moving_count && !spike->victims[rd_countof(spike->victims) - 2]; i++)
        add_victim(spike, s->moving[i].first.tap.name);
    add_victim(spike, spike->jump.tap.name);
}

/* Each growth is told once, and with its first jump if it has one. */
static int keep(struct rd_spikes *s, const struct rd_spike *spike)
{
    for (size_t i = s->rank.first_item; i < s->count && spike->reason == RD_SPIKE_OF_GROWTH; i++) {
        struct rd_spike *earlier = &s->items[i];
        if (earlier->reason != RD_SPIKE_OF_GROWTH ||
            (spike->jump.tap.name && earlier->jump.tap.name && earlier->first.number != spike->first.number))
            continue;
        if (!earlier->jump.tap.name && spike->jump.tap.name)
            *earlier = *spike;
        return 0;
    }
    if (s->count - s->rank.first_item == limits.most_on_rank) {
        s->has_too_many = true;
        return 0;
    }
    if (!rd_grow(&s->items, &s->capacity, s->count + 1, sizeof(*s->items)))
        return -ENOMEM;
    s->items[s->count++] = *spike;
    return 0;
}

static void forget_past(struct rd_spikes *s)
{
    s->has_judged |= s->moves.has_judged;
    rd_moves_free(&s->moves);
    for (size_t i = 0; i < s->moving_count; i++)
        s->places[s->moving[i].first.number] = 0;
    s->moving_count = 0;
    s->rank.rate = (struct rd_mover){};
    s->rank.jump_at = 0;
    s->rank.loss_before = 0;
}

static void explain_relapse(const struct rd_spikes *s, struct rd_spike *spike)
{
    const struct rd_spike_rank *rank = &s->rank;
    spike->reason = RD_SPIKE_OF_RATE;
    spike->jump = rank->relapse;
    spike->first = (struct rd_mover){
        .tap = s->catalog->taps[rank->rate_tap],
        .number = rank->rate_tap,
        .step = rank->step,
        .scale = s->moves.rate,
        .usual = s->moves.tracks[rank->relapse.number].rate_at_least,
    };
    add_victim(spike, spike->jump.tap.name);
}

static int end_step(struct rd_spikes *s)
{
    struct rd_spike_rank *rank = &s->rank;
    /* Every weight that was updated is new, so the job trains another model now, as in its next fold. */
    if (rank->jump.tap.name && rank->has_new_weights && !rank->has_old_weights && !rank->is_resumed) {
        forget_past(s);
        return 0;
    }
    bool is_aftermath = rank->jump_at && s->moves.steps <= rank->jump_at + RD_SPIKE_AFTERMATH_STEPS;
    if (rank->jump.tap.name || rank->relapse.tap.name)
        rank->jump_at = s->moves.steps;
    if (is_aftermath || !(rank->jump.tap.name || rank->relapse.tap.name || rank->has_runaway))
        return 0;
    struct rd_spike spike = {
        .step = rank->step,
        .rank = rank->number,
        .jump = rank->jump,
        .has_loss = rank->has_loss,
        .climbing_rate = s->moves.is_rate_climbing ? s->moves.rate : 0,
        .has_micro_batches = rank->has_micro_batches && !rank->has_several_updates,
    };
    if (rank->jump.tap.name) {
        sort_moving(s);
        explain(s, &spike);
    } else if (rank->relapse.tap.name) {
        explain_relapse(s, &spike);
    } else if (!find_growth(s, &spike)) {
        return 0;
    }
    /* Until the loss is back, the weights go on doing whatever that has led to. */
    if (rank->loss_before > 0 && spike.reason != RD_SPIKE_OF_BATCH)
        return 0;
    rank->loss_before = spike.jump.tap.kind == RD_KIND_LOSS ? spike.jump.usual : 0;
    return keep(s, &spike);
}

/* Records */

/* An update cannot change a weight's scale by more than its own. What did so came before the step. */
static enum rd_step_part part_of(const struct rd_spike_rank *rank, uint32_t kind, const struct rd_facts *facts,
                                 const struct rd_move *move)
{
    if (kind == RD_KIND_UPDATED_PARAM && rank->update_scale >= 0 &&
        fabs(move->scale - move->previous) > limits.update_margin * rank->update_scale * (double)rank->stride)
        return RD_BEFORE_STEP;
    if (kind == RD_KIND_PARAM || kind == RD_KIND_BUFFER || facts->update == RD_UPDATE_INITIAL)
        return RD_BEFORE_STEP;
    if (kind == RD_KIND_INPUT || kind == RD_KIND_OUTPUT)
        return RD_IN_FORWARD;
    if (kind == RD_KIND_TENSOR)
        return rank->part;
    if (kind == RD_KIND_LOSS)
        return RD_AT_LOSS;
    return rd_kind_scaled(kind) ? RD_IN_BACKWARD : RD_IN_UPDATE;
}

static int note_moving(struct rd_spikes *s, const struct rd_mover *mover)
{
    if (!rd_grow(&s->places, &s->place_capacity, (size_t)mover->number + 1, sizeof(*s->places)) ||
        !rd_grow(&s->moving, &s->moving_capacity, s->moving_count + 1, sizeof(*s->moving)))
        return -ENOMEM;
    uint64_t now = s->moves.steps;
    bool is_new = !s->places[mover->number];
    if (is_new)
        s->places[mover->number] = (uint32_t)++s->moving_count;
    struct rd_moving *moving = &s->moving[s->places[mover->number] - 1];
    if (is_new || moving->last_at + 1 < now || moving->first_at + limits.longest_rise < now)
        *moving = (struct rd_moving){.first = *mover, .first_at = now};
    moving->last_at = now;
    return 0;
}

static int add_move(struct rd_spikes *s, const struct rd_record *record, uint32_t tap, const struct rd_facts *facts,
                    const struct rd_move *move)
{
    if (facts->mask == RD_MASK_OBSERVED)
        return 0;
    struct rd_spike_rank *rank = &s->rank;
    enum rd_step_part part = part_of(rank, record->kind, facts, move);
    struct rd_mover mover = {
        .tap = s->catalog->taps[tap],
        .number = tap,
        .step = record->step,
        .micro_batch = part == RD_IN_UPDATE   ? UINT32_MAX
                       : part > RD_IN_FORWARD ? rank->loss_call
                                              : rank->forward_call,
        .part = part,
        .stage = part == RD_IN_BACKWARD ? -rank->stage : rank->stage,
        .position = rank->position,
        .reads_batch =
            (record->kind == RD_KIND_TENSOR && rd_batches_is_input(s->batches, record)) ||
            (rank->is_at_entry && part == RD_IN_FORWARD && (record->kind == RD_KIND_INPUT || move->motion == RD_MOVED)),
        .scale = move->scale,
        .usual = move->usual,
    };
    if (record->kind == RD_KIND_RATE) {
        if (!rank->rate.tap.name || s->moves.steps > rank->rate_at + RD_SPIKE_AFTERMATH_STEPS)
            rank->rate = mover;
        rank->rate_at = s->moves.steps;
        return 0;
    }
    rank->has_runaway |= move->motion == RD_RAN_AWAY;
    if (move->motion == RD_RAN_AWAY && record->kind == RD_KIND_LOSS)
        rank->relapse = mover;
    if (move->motion == RD_JUMPED && !rank->jump.tap.name)
        rank->jump = mover;
    return move->motion == RD_RAN_AWAY ? 0 : note_moving(s, &mover);
}

static int begin_step(struct rd_spikes *s, const struct rd_record *record)
{
    struct rd_spike_rank *rank = &s->rank;
    int rc = rank->position ? end_step(s) : 0;
    rank->is_resumed = record->attempt != rank->attempt;
    rank->stride = rank->position ? rd_max(record->step - rank->step, 1) : 1;
    rank->number = record->rank;
    rank->attempt = record->attempt;
    rank->step = record->step;
    rank->position = rank->forward_call = rank->loss_call = 0;
    rank->part = RD_IN_FORWARD;
    rank->jump = rank->relapse = (struct rd_mover){};
    rank->has_runaway = rank->has_micro_batches = false;
    rank->has_new_weights = rank->has_old_weights = false;
    rank->has_updated = rank->has_several_updates = false;
    return rc;
}

/* Follow where in its step the rank is. */
static void follow_step(struct rd_spike_rank *rank, struct rd_reading *reading, const struct rd_record *record,
                        uint32_t tap)
{
    rank->position++;
    rank->has_updated |= record->kind == RD_KIND_RATE;
    if (record->tap_flags & RD_TAP_MODEL && record->kind == RD_KIND_INPUT) {
        rank->forward_call = record->call;
        rank->part = RD_IN_FORWARD;
        rank->stage = (int32_t)rd_record_facts(reading, record)->stage.index;
        rank->is_at_entry = rank->stage == 0;
    } else if (record->kind == RD_KIND_LOSS) {
        rank->loss_call = record->call;
        rank->has_loss = true;
        rank->has_micro_batches |= record->call > 0;
        rank->has_several_updates |= rank->has_updated;
        if (record->stats->mean < limits.recovered * rank->loss_before)
            rank->loss_before = 0;
    } else if (record->kind == RD_KIND_RATE && !record->index) {
        rank->rate_tap = tap;
    } else if (rd_kind_gradient(record->kind)) {
        rank->part = RD_IN_BACKWARD;
    } else if (record->kind == RD_KIND_UPDATED_PARAM && !record->call) {
        /* A new weight's update is its second record in the step. */
        enum rd_update_state update = rd_record_facts(reading, record)->update;
        rank->has_new_weights |= update == RD_UPDATE_INITIAL;
        rank->has_old_weights |= update == RD_UPDATE_UPDATED || update == RD_UPDATE_RAMP;
    }
}

int rd_spikes_add(struct rd_spikes *s, struct rd_reading *reading, const struct rd_skips *skips,
                  const struct rd_record *record, uint32_t tap)
{
    struct rd_spike_rank *rank = &s->rank;
    s->catalog = &reading->catalog;
    if (record->phase != RD_PHASE_TRAINING)
        return 0;
    if ((!rank->position || record->step != rank->step) && begin_step(s, record) < 0)
        return -ENOMEM;
    follow_step(rank, reading, record, tap);
    if (skips->count && rd_kind_scaled(record->kind) && rd_skips_find(skips, record))
        return 0;
    struct rd_move move;
    if (!rd_moves_add(&s->moves, tap, &s->catalog->taps[tap], record->step, record->dtype, record->stats, &move))
        return -ENOMEM;
    int rc = move.motion ? add_move(s, record, tap, rd_record_facts(reading, record), &move) : 0;
    rank->is_at_entry &= record->kind != RD_KIND_OUTPUT;
    rank->update_scale = record->kind == RD_KIND_UPDATE ? rd_scale_of(record->stats) : -1;
    return rc;
}

int rd_spikes_end_rank(struct rd_spikes *s)
{
    int rc = s->rank.position ? end_step(s) : 0;
    forget_past(s);
    s->rank = (struct rd_spike_rank){.first_item = s->count};
    return rc;
}

/* The ranks together */

static int spikes_by_flow(const void *left, const void *right)
{
    const struct rd_spike *a = left, *b = right;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    int order = by_flow(&a->first, &b->first);
    return order ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

static bool has_same_cause(const struct rd_spike *a, const struct rd_spike *b)
{
    return a->first.number == b->first.number && (a->step == b->step || a->reason == RD_SPIKE_OF_GROWTH);
}

static void report(const struct rd_spike *spike, size_t number, uint32_t rank, struct rd_check_answer *answer)
{
    struct rd_symptom symptom = {
        .ailment = RD_SPIKE, .group = (int64_t)number, .step = spike->step, .tap = spike->first.tap};
    rd_check_add(answer, &symptom, rank);
    for (size_t i = 0; i < rd_countof(spike->victims) && spike->victims[i]; i++) {
        symptom.tap.name = spike->victims[i];
        rd_check_add(answer, &symptom, rank);
    }
}

static int date_growth(struct rd_spike *spike, struct rd_reading *reading)
{
    struct rd_mover *first = &spike->first;
    struct rd_onset onset = {.step = spike->step, .scale = first->usual};
    int rc = rd_find_onset(reading, first->number, spike->rank, (struct rd_step_range){spike->since, first->step},
                           first->scale, &onset);
    spike->since = rd_min(onset.step, spike->step);
    first->usual = onset.scale;
    return rc;
}

int rd_spikes_conclude(struct rd_spikes *s, struct rd_reading *reading, struct rd_check_answer *answer)
{
    answer->is_checked[RD_CHECK_SPIKE] = s->has_judged || s->count;
    if (s->has_too_many)
        answer->obstacles[RD_CHECK_SPIKE] = RD_HAS_TOO_MANY_SPIKES;
    if (!s->count)
        return 0;
    qsort(s->items, s->count, sizeof(*s->items), spikes_by_flow);
    struct rd_spike *spikes = answer->spikes = s->items;
    s->items = NULL;
    int rc = 0;
    for (size_t head = 0, i = 0; i < s->count && rc == 0; i++) { /* What one rank begins soon reaches the others. */
        if (spikes[i].step > spikes[head].step + RD_SPIKE_AFTERMATH_STEPS)
            head = i;
        if (head == i && spikes[i].reason == RD_SPIKE_OF_GROWTH)
            rc = date_growth(&spikes[i], reading);
        if (has_same_cause(&spikes[head], &spikes[i]))
            report(&spikes[head], head, spikes[i].rank, answer);
    }
    return rc;
}

void rd_spikes_free(struct rd_spikes *s)
{
    rd_moves_free(&s->moves);
    free(s->items);
    free(s->moving);
    free(s->places);
}
