#include "answers/nan/spread.h"

#include <string.h>

#include "stats/stats.h"

struct walk {
    struct rd_nan_position *position;
    const struct rd_nan_position *rival;
    struct rd_reading *reading;
    const struct rd_record *bad;
    bool is_past;         /* The bad record has come. */
    bool is_in_its_stage; /* Its tensor has been computed, and the stage's call has yet to return. */
    bool follows_split;
};

static bool is_of_forward(uint32_t kind)
{
    return kind == RD_KIND_INPUT || kind == RD_KIND_OUTPUT;
}

static bool is_of_backward(uint32_t kind)
{
    return kind == RD_KIND_GRAD_INPUT || kind == RD_KIND_GRAD_OUTPUT;
}

static enum rd_step_part part_of(const struct rd_record *r, const struct rd_facts *facts)
{
    if (r->tap_flags & RD_TAP_OPERATOR && facts->pass != RD_PASS_FORWARD)
        return facts->pass == RD_PASS_OPTIMIZER ? RD_PART_UPDATE : RD_PART_BACKWARD;
    if (r->kind == RD_KIND_PARAM || r->kind == RD_KIND_BUFFER)
        return RD_PART_WEIGHTS;
    if (is_of_backward(r->kind))
        return RD_PART_BACKWARD;
    if (rd_kind_of_sum(r->kind) && !facts->is_final)
        return RD_PART_SUMS;
    bool is_of_update = rd_kind_of_sum(r->kind) || rd_kind_of_update(r->kind) || r->kind == RD_KIND_RATE ||
                        r->kind == RD_KIND_CLIP || r->kind == RD_KIND_OPTIMIZER_STATE;
    return is_of_update ? RD_PART_UPDATE : RD_PART_FORWARD;
}

/* What is computed from such a tensor must be added up over the ranks, unless it is split in the same way. */
static bool has_split_columns(const struct rd_record *r, const struct rd_shard_place *place)
{
    bool has_columns = place->form == RD_PLACE_SPANS && r->ndim && place->ndim == r->ndim;
    return place->term_count > 1 || (has_columns && place->axes[r->ndim - 1].size != r->shape[r->ndim - 1]);
}

struct rd_nan_position rd_position_of(struct rd_reading *reading, const struct rd_record *bad, uint32_t tap)
{
    const struct rd_facts *facts = rd_record_facts(reading, bad);
    bool is_term = facts->place && facts->place->term_count > 1;
    return (struct rd_nan_position){
        .tap = tap,
        .call = bad->call,
        .phase = bad->phase,
        .step = bad->step,
        .time_ns = bad->time_ns,
        .part = part_of(bad, facts),
        .is_reduced =
            bad->kind == RD_KIND_GRAD_NORM || (bad->kind == RD_KIND_PARAM_GRAD && !facts->is_partial && !is_term),
        .is_shard = rd_is_part(bad, facts->place),
        .is_sent = (bad->kind == RD_KIND_INPUT && facts->stage.index > 0) ||
                   (bad->kind == RD_KIND_GRAD_OUTPUT && facts->stage.index + 1 < facts->stage.count),
        .bad_shard = RD_NONE,
    };
}

/* A gradient has the name and the call of its tensor. The next output of a stage ends the call that made that. */
static void find_stage(struct walk *w, const struct rd_record *r, const struct rd_facts *facts)
{
    const struct rd_record *bad = w->bad;
    struct rd_nan_position *p = w->position;
    bool is_its_tensor = is_of_forward(r->kind) && (is_of_forward(bad->kind) || is_of_backward(bad->kind)) &&
                         r->call == bad->call && !strcmp(r->name, bad->name) && !strcmp(r->model, bad->model);
    w->is_in_its_stage |= is_its_tensor && !p->stage.count;
    bool is_its_end = r->seq == bad->seq || (w->is_in_its_stage && r->kind == RD_KIND_OUTPUT);
    if (facts->stage.count && is_its_end) {
        p->stage = facts->stage;
        p->micro_batch = r->call;
        w->is_in_its_stage = false;
    }
}

static void note_place(struct walk *w, const struct rd_record *r, uint32_t tap, const struct rd_facts *facts)
{
    struct rd_nan_position *p = w->position;
    bool is_activation = is_of_forward(r->kind) || is_of_backward(r->kind), is_shard = rd_is_part(r, facts->place);
    p->has_split_tensors |= facts->is_tensor_parallel || (is_activation && is_shard);
    p->has_sharded_weights |= !is_activation && is_shard;
    bool is_bad = r->stats && r->stats->numeric && rd_stats_nonfinite(r->stats);
    if (is_bad && is_shard && facts->update == RD_UPDATE_INITIAL && p->bad_shard == RD_NONE)
        p->bad_shard = tap;
    if (!is_activation)
        return;
    bool is_split = facts->place && has_split_columns(r, facts->place);
    if (r->seq == w->bad->seq)
        p->is_joined = w->follows_split && facts->place && !is_split;
    if (facts->place)
        w->follows_split = is_split;
}

static int meet(void *arg, struct rd_cursor *cursor, uint32_t tap)
{
    struct walk *w = arg;
    struct rd_nan_position *p = w->position;
    const struct rd_record *r = &cursor->record;
    bool is_bad = r->seq == w->bad->seq;
    if (!w->is_past && !p->ordinal++)
        p->opening_tap = tap;
    if (w->rival && tap == w->rival->tap && r->call == w->rival->call && !p->to_rival)
        p->to_rival = is_bad ? RD_ORDER_SAME : w->is_past ? RD_ORDER_BEFORE : RD_ORDER_AFTER;
    w->is_past |= is_bad;
    if (!(r->tap_flags & RD_TAP_OPERATOR)) {
        const struct rd_facts *facts = rd_record_facts(w->reading, r);
        find_stage(w, r, facts);
        note_place(w, r, tap, facts);
    }
    return 0;
}

int rd_position_complete(struct rd_nan_position *position, struct rd_reading *reading, const struct rd_record *bad,
                         const struct rd_nan_position *rival)
{
    struct walk w = {.position = position, .rival = rival, .reading = reading, .bad = bad};
    struct rd_filter step = rd_filter_around(rd_address_of(bad));
    step.phases = 1U << bad->phase;
    return rd_reading_walk(reading, &step, meet, &w);
}

static enum rd_order order_of(int64_t a, int64_t b)
{
    return a == b ? RD_ORDER_UNKNOWN : a < b ? RD_ORDER_BEFORE : RD_ORDER_AFTER;
}

/* An evaluation belongs to the step before it. */
enum rd_order rd_order_of_steps(const struct rd_nan_position *a, const struct rd_nan_position *b)
{
    return a->step != b->step ? order_of(a->step, b->step) : order_of(a->phase, b->phase);
}

/* A loss has no stage, and comes after them all. */
static enum rd_order order_in_pipeline(const struct rd_nan_position *a, const struct rd_nan_position *b)
{
    if (a->part != b->part)
        return order_of(a->part, b->part);
    int64_t x = a->stage.count ? a->stage.index : UINT32_MAX, y = b->stage.count ? b->stage.index : UINT32_MAX;
    return a->part == RD_PART_BACKWARD ? order_of(y, x) : order_of(x, y);
}

/* Ranks that run one program compare by their place in it. One may have records that the other lacks. */
enum rd_order rd_order_of_positions(const struct rd_nan_position *a, const struct rd_nan_position *b)
{
    enum rd_order order = rd_order_of_steps(a, b);
    if (!order && (a->stage.count || b->stage.count))
        order = order_in_pipeline(a, b);
    if (!order && a->to_rival == RD_ORDER_SAME)
        order = order_of(a->bad_shard == RD_NONE, b->bad_shard == RD_NONE);
    if (!order)
        order = a->to_rival;
    if (!order && a->opening_tap == b->opening_tap)
        order = order_of(a->ordinal, b->ordinal);
    return order ? order : order_of(a->part, b->part);
}

bool rd_is_same_position(const struct rd_nan_position *a, const struct rd_nan_position *b)
{
    return a->tap == b->tap && a->call == b->call && !rd_order_of_steps(a, b) && a->stage.index == b->stage.index &&
           (a->bad_shard == RD_NONE) == (b->bad_shard == RD_NONE);
}

bool rd_was_received(const struct rd_nan_position *p, const struct rd_nan_position *maker)
{
    if (rd_is_same_position(p, maker) || (maker->phase != RD_PHASE_TRAINING && p->part >= RD_PART_SUMS))
        return false;
    if (p->is_reduced && maker->part <= RD_PART_SUMS)
        return true;
    bool is_bad_shard =
        maker->bad_shard != RD_NONE ||
        (maker->is_shard && !maker->is_reduced && (maker->part == RD_PART_WEIGHTS || maker->part == RD_PART_UPDATE));
    if (is_bad_shard || (maker->is_shard && maker->is_reduced && p->step > maker->step))
        return true;
    if (p->stage.count && p->stage.index != maker->stage.index && maker->stage.count && !rd_order_of_steps(p, maker))
        return p->micro_batch == maker->micro_batch;
    /* A bad loss or weight spoils its whole stage, and so the pipeline's others. */
    return maker->has_split_tensors || (p->stage.count && !maker->stage.count);
}

bool rd_may_be_received(const struct rd_nan_position *earliest, bool is_shared)
{
    if (earliest->bad_shard != RD_NONE)
        return false;
    if (earliest->is_reduced)
        return is_shared || earliest->is_shard;
    bool is_activation = earliest->part == RD_PART_FORWARD || earliest->part == RD_PART_BACKWARD;
    return earliest->is_joined ||
           (is_shared && is_activation && (earliest->has_split_tensors || earliest->has_sharded_weights));
}
