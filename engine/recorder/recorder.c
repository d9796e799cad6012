#include "recorder/recorder.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A search for a launch passes so many records of the op's earlier launches before it stops. Records from different
 * streams come out of order, so it cannot stop at the first. */
#define MAX_EARLIER_RECORDS 64

void rd_recorder_init(struct rd_recorder *recorder, uint64_t pool_bytes)
{
    *recorder = (struct rd_recorder){
        .pool_bytes = pool_bytes,
        .held = TAILQ_HEAD_INITIALIZER(recorder->held),
        .missed_step = -1,
        .to_save = STAILQ_HEAD_INITIALIZER(recorder->to_save),
    };
}

void rd_recorder_free(struct rd_recorder *recorder)
{
    if (!recorder->pool_is_given_away)
        rd_pool_unmap(recorder->pool, recorder->pool_bytes);
    free(recorder->ops);
}

void *rd_recorder_give_pool_away(struct rd_recorder *recorder)
{
    recorder->pool_is_given_away = true;
    return recorder->pool;
}

/* Requests */

bool rd_recorder_covers(const struct rd_recorder *recorder, int64_t step, uint32_t lap)
{
    for (uint64_t i = 0; i < rd_min(recorder->step_request_count, RD_MAX_STEP_REQUESTS); i++) {
        const struct rd_step_request *request = &recorder->step_requests[i];
        if (request->lap == lap && step >= request->first_step && step <= request->last_step)
            return true;
    }
    return false;
}

static bool is_requested(const struct rd_recorder *recorder, const struct rd_held_record *record)
{
    const struct rd_recorder_op *op = &recorder->ops[record->op_number];
    const struct rd_op_request *request = &op->request;
    bool same_step = op->requested && request->lap == record->lap && request->step == record->facts.step;
    if (same_step && record->op_call >= request->first_call && record->op_call <= request->last_call)
        return true;
    return rd_recorder_covers(recorder, record->facts.step, record->lap);
}

static void report_missed(struct rd_recorder *recorder, int64_t first_step, int64_t last_step)
{
    if (recorder->miss_reported)
        return;
    recorder->miss_reported = true;
    if (recorder->has_missed_steps) { /* The earlier ones have not been taken yet. */
        first_step = rd_min(first_step, recorder->missed_steps.first_step);
        last_step = rd_max(last_step, recorder->missed_steps.last_step);
    }
    recorder->missed_steps = (struct rd_missed_steps){.first_step = first_step, .last_step = last_step};
    recorder->has_missed_steps = true;
}

bool rd_recorder_take_missed_steps(struct rd_recorder *recorder, struct rd_missed_steps *missed)
{
    bool has_missed_steps = recorder->has_missed_steps;
    *missed = recorder->missed_steps;
    recorder->has_missed_steps = false;
    return has_missed_steps;
}

static void queue_save(struct rd_recorder *recorder, struct rd_held *held)
{
    assert(held->state == RD_HELD_FILLING || held->state == RD_HELD_KEPT);
    held->state = RD_HELD_SAVING;
    STAILQ_INSERT_TAIL(&recorder->to_save, held, to_save);
    recorder->saves_queued++;
}

void rd_recorder_save_steps(struct rd_recorder *recorder, struct rd_step_request request)
{
    if (recorder->missed_step >= request.first_step)
        report_missed(recorder, request.first_step, rd_min(recorder->missed_step, request.last_step));

    struct rd_held *oldest = NULL;
    struct rd_held *held = TAILQ_LAST(&recorder->held, rd_held_list);
    for (; held && held->highest_step >= request.first_step; held = TAILQ_PREV(held, rd_held_list, by_age))
        oldest = held;
    for (held = oldest; held; held = TAILQ_NEXT(held, by_age)) {
        int64_t step = held->record.facts.step;
        if (held->state == RD_HELD_KEPT && step >= request.first_step && step <= request.last_step)
            queue_save(recorder, held);
    }
    recorder->step_requests[recorder->step_request_count++ % RD_MAX_STEP_REQUESTS] = request;
}

/* Several calls of a step may be waiting for records from a slower stream, so their requests are joined. */
static void remember_op_request(struct rd_recorder_op *op, struct rd_launch launch)
{
    struct rd_op_request *request = &op->request;
    if (!op->requested || request->lap != launch.lap || request->step != launch.step)
        *request = (struct rd_op_request){.step = launch.step, .first_call = launch.call, .lap = launch.lap};
    request->first_call = rd_min(request->first_call, launch.call);
    request->last_call = rd_max(request->last_call, launch.call);
    op->requested = true;
}

static bool same_launch(struct rd_launch a, struct rd_launch b)
{
    return a.lap == b.lap && a.step == b.step && a.call == b.call && a.phase == b.phase;
}

struct rd_held *rd_recorder_oldest_of_launch(const struct rd_recorder *recorder, uint32_t op_number,
                                             struct rd_launch launch)
{
    /* Only this op's records are walked, so a step in which every op overflows costs no more than its length. */
    struct rd_held *oldest = NULL;
    int earlier_records = 0;
    struct rd_held *held = rd_recorder_newest_of_op(recorder, op_number);
    for (; held && held->highest_step >= launch.step; held = held->older_of_op) {
        struct rd_launch other = rd_launch_of(&held->record);
        if (same_launch(other, launch))
            oldest = held;
        bool is_earlier = other.lap < launch.lap || (other.step == launch.step && other.call < launch.call);
        if (is_earlier && ++earlier_records == MAX_EARLIER_RECORDS)
            break;
    }
    return oldest;
}

struct rd_held *rd_held_next_of_launch(const struct rd_held *held)
{
    struct rd_held *next = held->newer_of_op;
    while (next && !same_launch(rd_launch_of(&next->record), rd_launch_of(&held->record)))
        next = next->newer_of_op;
    return next;
}

void rd_recorder_save_launch(struct rd_recorder *recorder, uint32_t op_number, struct rd_launch launch)
{
    if (op_number >= recorder->op_capacity)
        return;
    struct rd_recorder_op *op = &recorder->ops[op_number];
    if (op->has_missed && same_launch(op->missed, launch))
        report_missed(recorder, launch.step, launch.step);

    struct rd_held *held = rd_recorder_oldest_of_launch(recorder, op_number, launch);
    for (; held; held = rd_held_next_of_launch(held))
        if (held->state == RD_HELD_KEPT)
            queue_save(recorder, held);
    remember_op_request(op, launch);
}

struct rd_held *rd_recorder_next_save(struct rd_recorder *recorder)
{
    struct rd_held *held = STAILQ_FIRST(&recorder->to_save);
    if (held)
        STAILQ_REMOVE_HEAD(&recorder->to_save, to_save);
    return held;
}

void rd_recorder_saved(struct rd_recorder *recorder, struct rd_held *held)
{
    assert(held->state == RD_HELD_SAVING);
    held->state = RD_HELD_SPENT;
    recorder->saves_done++;
}

/* The pool */

static uint64_t pool_bytes_for(const struct rd_held_record *record)
{
    return rd_held_header_bytes(record) + rd_round_up(record->nbytes, 64);
}

/* A payload will not be there if it is asked for. */
static void miss(struct rd_recorder *recorder, const struct rd_held_record *record)
{
    if (record->lap != recorder->lap)
        return;
    int64_t step = record->facts.step;
    if (step > recorder->missed_step) {
        recorder->missed_step = step;
        recorder->miss_reported = false;
    }
    struct rd_recorder_op *op = &recorder->ops[record->op_number];
    op->has_missed = true;
    op->missed = rd_launch_of(record);
    if (is_requested(recorder, record))
        report_missed(recorder, step, step);
}

/* Returns where `nbytes` fit after the newest record, or NULL if the oldest is in the way. */
static unsigned char *find_room(struct rd_recorder *recorder, uint64_t nbytes)
{
    struct rd_held *oldest = TAILQ_FIRST(&recorder->held);
    struct rd_held *newest = TAILQ_LAST(&recorder->held, rd_held_list);
    if (!oldest)
        return recorder->pool;
    unsigned char *room = (unsigned char *)newest + pool_bytes_for(&newest->record);
    if (newest >= oldest) {
        if (nbytes <= recorder->pool_bytes - (uint64_t)(room - recorder->pool))
            return room;
        room = recorder->pool;
    }
    return nbytes <= (uint64_t)((unsigned char *)oldest - room) ? room : NULL;
}

static bool may_remove(const struct rd_recorder *recorder, const struct rd_held *held,
                       const struct rd_admission *admission)
{
    if (held->state == RD_HELD_SAVING)
        return false;
    if (held->state == RD_HELD_SPENT || !admission->unjudged_records)
        return true;
    bool may_be_wanted_soon = held->record.facts.step >= recorder->filled_step - admission->keep_last;
    return held->state == RD_HELD_KEPT && !may_be_wanted_soon;
}

static void remove_oldest(struct rd_recorder *recorder)
{
    struct rd_held *held = TAILQ_FIRST(&recorder->held);
    if (held->state != RD_HELD_SPENT)
        miss(recorder, &held->record);
    if (held == recorder->large)
        recorder->large = NULL;
    if (held->newer_of_op)
        held->newer_of_op->older_of_op = NULL;
    else
        recorder->ops[held->record.op_number].newest = NULL;
    TAILQ_REMOVE(&recorder->held, held, by_age);
}

static struct rd_held *add_newest(struct rd_recorder *recorder, unsigned char *room,
                                  const struct rd_admission *admission)
{
    const struct rd_held_record *record = &admission->record;
    const struct rd_held *before = TAILQ_LAST(&recorder->held, rd_held_list);
    struct rd_recorder_op *op = &recorder->ops[record->op_number];
    struct rd_held *held = (struct rd_held *)room;
    *held = (struct rd_held){
        .older_of_op = op->newest,
        .highest_step = rd_max(record->facts.step, before ? before->highest_step : 0),
        .state = RD_HELD_FILLING,
        .record = *record,
    };
    memcpy(held->shape, admission->shape, record->facts.ndim * sizeof(int64_t));
    if (record->attributes.text)
        held->record.attributes.text =
            memcpy(held->shape + record->facts.ndim, record->attributes.text, record->attributes.nbytes);
    if (op->newest)
        op->newest->newer_of_op = held;
    op->newest = held;
    TAILQ_INSERT_TAIL(&recorder->held, held, by_age);
    if (admission->is_large)
        recorder->large = held;
    return held;
}

enum rd_admit_result rd_recorder_admit(struct rd_recorder *recorder, const struct rd_admission *admission,
                                       struct rd_held **held)
{
    const struct rd_held_record *record = &admission->record;
    if (!recorder->pool)
        recorder->pool = rd_pool_map(recorder->pool_bytes, false);
    if (!recorder->pool ||
        !rd_grow(&recorder->ops, &recorder->op_capacity, (size_t)record->op_number + 1, sizeof(*recorder->ops)))
        return RD_ADMIT_NO_MEMORY;

    if (record->lap > recorder->lap) { /* The steps so far say nothing about those to come. */
        recorder->lap = record->lap;
        recorder->filled_step = record->facts.step;
        recorder->missed_step = -1;
    }
    uint64_t nbytes = pool_bytes_for(record);
    if (nbytes > recorder->pool_bytes) {
        miss(recorder, record);
        return RD_ADMIT_TOO_LARGE;
    }
    for (;;) {
        unsigned char *room = find_room(recorder, nbytes);
        if (room) {
            *held = add_newest(recorder, room, admission);
            return RD_ADMIT_DONE;
        }
        if (!may_remove(recorder, TAILQ_FIRST(&recorder->held), admission))
            return RD_ADMIT_LATER;
        remove_oldest(recorder);
    }
}

void rd_recorder_filled(struct rd_recorder *recorder, struct rd_held *held, int64_t step)
{
    recorder->filled_step = rd_max(recorder->filled_step, step);
    if (!held)
        return;
    assert(held->state == RD_HELD_FILLING);
    if (is_requested(recorder, &held->record))
        queue_save(recorder, held);
    else
        held->state = RD_HELD_KEPT;
}

void rd_recorder_lost(struct rd_held *held)
{
    held->state = RD_HELD_SPENT;
}

void rd_recorder_end_large(struct rd_recorder *recorder)
{
    if (recorder->large && recorder->large->state == RD_HELD_FILLING)
        rd_recorder_lost(recorder->large);
    recorder->large = NULL;
}
