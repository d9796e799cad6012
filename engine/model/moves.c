#include "model/moves.h"

#include <math.h>
#include <stdlib.h>

#include "model/catalog.h"
#include "model/masks.h"
#include "model/scaler.h"
#include "stats/stats.h"

/* The logs of the least factors beyond its noise by which a kind has moved, and has jumped. Where `jumps` is 0, a
 * record is never a spike by itself. bench/spikes.py measures these and the limits below. */
static const struct bounds {
    float moves, jumps;
    bool may_fall; /* A collapse of it can cause a spike. */
} kinds[RD_MOVES_KINDS] = {
    [RD_KIND_LOSS] = {.moves = 0.05f, .jumps = 0.25f},
    [RD_KIND_GRAD_NORM] = {.moves = 0.7f, .jumps = 1.4f},
    [RD_KIND_TENSOR] = {.moves = 0.2f, .jumps = 0.7f, .may_fall = true},
    [RD_KIND_INPUT] = {.moves = 0.2f, .jumps = 1.1f, .may_fall = true},
    [RD_KIND_OUTPUT] = {.moves = 0.2f, .jumps = 1.1f, .may_fall = true},
    [RD_KIND_GRAD_INPUT] = {.moves = 1.1f, .jumps = 2.3f},
    [RD_KIND_GRAD_OUTPUT] = {.moves = 1.1f, .jumps = 2.3f},
    [RD_KIND_PARAM_GRAD] = {.moves = 1.1f, .jumps = 2.3f},
    [RD_KIND_PARAM] = {.moves = 0.05f, .jumps = 1.1f, .may_fall = true},
    [RD_KIND_UPDATED_PARAM] = {.moves = 0.05f, .jumps = 1.1f, .may_fall = true},
    [RD_KIND_UPDATE] = {.moves = 0.7f},
    [RD_KIND_BUFFER] = {.moves = 0.7f, .may_fall = true},
    [RD_KIND_OPTIMIZER_STATE] = {.moves = 1.1f, .may_fall = true},
};

/* Each float is the log of a factor. */
static const struct {
    /* Sudden change. */
    int noises;          /* A value is out if it is so many times as far from the level as the series goes by itself. */
    float wild_noise;    /* A series with more has rare values far out. It jumps only past all that it has ever been. */
    uint32_t wild_steps; /* So does any gradient in its first steps. */
    float negligible;    /* Of its peak. A converged loss bounces below that. */
    float collapse;      /* A fall by so much is a spike too. */

    /* A loss that can be negative, or has no past yet, is held against its largest magnitude. */
    double signed_moves, signed_jumps;
    double early_factor; /* In the first steps, it must also be so many times its first value, */
    double least_loss;   /* which must be no rounding error, as a policy's is. */

    /* What the job itself explains. */
    double rate_factor;     /* No warm-up raises a rate by so much in a few steps, once it has a past. */
    uint32_t restart_steps; /* A restart of the schedule shakes so many. */
    float size_stride;      /* The usual size of a tensor follows by so much a record, and so is about the median. */
    float odd_batch;        /* A batch that is so much smaller shakes the next steps. */
    uint32_t copy_searches; /* In a step. Each looks at every tap. */

    /* Slow change. */
    float hurried, runaway;    /* By so much a scale has outpaced the sum of the rates, as a suspect and for sure. */
    float grown;               /* A suspect at any pace. */
    float growing;             /* The least drift of what still grows. */
    uint64_t growing_elements; /* The scale of fewer passes near zero by chance. */
    double small_start;        /* Of the largest of its kind. What begins smaller is meant to grow many times over. */
    double lost_share;         /* Of what a loss had gained. */
} limits = {
    .noises = 2,
    .wild_noise = 0.5f,
    .wild_steps = 64,
    .negligible = -4.6f,
    .collapse = 2.3f,
    .signed_moves = 2,
    .signed_jumps = 10,
    .early_factor = 100,
    .least_loss = 1e-3,
    .rate_factor = 1.5,
    .restart_steps = 32,
    .size_stride = 0.05f,
    .odd_batch = 1.4f,
    .copy_searches = 4,
    .hurried = 0.7f,
    .runaway = 2.3f,
    .grown = 3,
    .growing = 0.02f,
    .growing_elements = 64,
    .small_start = 0.005,
    .lost_share = 0.75,
};

double rd_scale_of(const struct rd_stats *stats)
{
    if (!stats->numeric || !stats->finite || rd_stats_nonfinite(stats))
        return 0;
    return stats->l2 / sqrt((double)stats->finite);
}

static void begin_step(struct rd_moves *m, int64_t step)
{
    m->step = step;
    m->steps++;
    m->evaluating_steps += m->has_evaluated;
    m->has_batch = m->has_evaluated = m->has_loss_moved = false;
    m->batch_slack = 0;
    m->copy_searches = 0;
    m->clock = logf(m->rate_sum > 0 ? (float)m->rate_sum : (float)m->steps);
    for (size_t kind = 0; kind < RD_MOVES_KINDS; kind++) {
        m->largest_level[kind] = m->levels[kind];
        m->levels[kind] = -INFINITY;
    }
}

/* Returns whether it is the track's first record in this step. */
static bool follow_magnitude(struct rd_track *t, int64_t step, double value)
{
    bool is_new_step = !t->series.steps || t->step != step;
    if (is_new_step)
        t->largest = fmax(t->largest, t->latest);
    t->latest = is_new_step ? fabs(value) : fmax(t->latest, fabs(value));
    return is_new_step;
}

/* A schedule that restarts goes back to a rate that it has had, and the loss then rightly goes back too. */
static void add_rate(struct rd_moves *m, struct rd_track *t, uint32_t group, double rate, struct rd_move *move)
{
    double before = t->latest;
    if (!follow_magnitude(t, m->step, rate))
        return;
    t->step = m->step;
    m->rate_sum += rate;
    if (group == 0) {
        m->rate = rate;
        m->is_rate_climbing = rate > t->largest && t->series.steps;
    }
    rd_series_begin_step(&t->series, (float)rate);
    if (t->series.steps <= RD_MOVES_LEAST_STEPS)
        return;
    if (rate > limits.rate_factor * t->series.peak && t->series.peak > 0)
        *move = (struct rd_move){.motion = RD_MOVED, .scale = rate, .usual = t->series.last};
    else if (rate > limits.rate_factor * before)
        m->restart_ends = m->steps + limits.restart_steps;
}

static void add_signed_loss(struct rd_moves *m, struct rd_track *t, double loss, struct rd_move *move)
{
    t->is_signed = true;
    t->series.steps += t->series.steps <= RD_MOVES_LEAST_STEPS && (!t->series.steps || t->step != m->step);
    t->step = m->step;
    if (t->series.steps <= RD_MOVES_LEAST_STEPS || t->largest == 0 || loss <= limits.signed_moves * t->largest)
        return;
    bool has_jumped = loss > limits.signed_jumps * t->largest && m->steps >= m->change_ends;
    *move = (struct rd_move){.motion = has_jumped ? RD_JUMPED : RD_MOVED, .scale = loss, .usual = t->largest};
}

/* A mean over fewer rows may be that many times as large, as in an epoch's last batch, and so may a sum over more. */
static float slack_for_size(struct rd_moves *m, struct rd_track *t, uint32_t kind, uint64_t elements)
{
    if (elements != t->elements) {
        t->size = logf((float)elements);
        t->usual_size = t->elements ? t->usual_size : t->size;
        t->elements = elements;
    }
    float own = fabsf(t->size - t->usual_size);
    t->usual_size += copysignf(rd_min(own, limits.size_stride), t->size - t->usual_size);
    if (!m->has_batch && (kind == RD_KIND_INPUT || kind == RD_KIND_OUTPUT)) {
        m->has_batch = true;
        m->batch_slack = rd_max(m->batch_slack, own);
    }
    m->has_batch &= kind != RD_KIND_LOSS; /* The next micro-batch may be the short one. */
    return rd_is_weight_kind(kind) ? 0 : rd_max(own, m->batch_slack);
}

static void follow_growth(const struct rd_moves *m, struct rd_track *t)
{
    float level = t->series.level;
    bool is_first = t->series.steps <= RD_MOVES_LEAST_STEPS;
    if (is_first || level < t->least_level) {
        t->least_level = level;
        t->rate_at_least = (float)m->rate;
    }
    if (is_first || level - m->clock < t->least_pace) {
        t->least_pace = level - m->clock;
        t->least_pace_step = m->step;
    }
}

static void note_first(struct rd_moves *m, struct rd_track *t, uint32_t kind, double scale)
{
    t->first_scale = (float)scale;
    t->first_step = m->step;
    m->largest_first[kind] = rd_max(m->largest_first[kind], t->first_scale);
    /* Another model or a part that was frozen has joined in, so the job's own numbers are of something else now. */
    if (m->steps > RD_MOVES_LEAST_STEPS && (kind == RD_KIND_OUTPUT || kind == RD_KIND_PARAM_GRAD))
        m->change_ends = m->steps + RD_SERIES_LAG + 1;
}

/* The highest that it goes by itself. Values near zero swell its noise, and its peak then gives a closer bound. */
static float ceiling_of(const struct rd_series *s, bool is_unsettled)
{
    float noise = rd_series_noise(s, 1), ever = s->peak + noise;
    return is_unsettled ? ever : rd_min(ever, s->level + (float)limits.noises * noise);
}

/* A target network gets a copy of the trained weights now and then, and all that depends on it moves. */
static void follow_copies(struct rd_moves *m, struct rd_track *t, uint64_t hash)
{
    bool may_be_copy = hash != t->hash && t->still_steps >= RD_SERIES_LAG && m->copy_searches++ < limits.copy_searches;
    for (size_t i = 0; may_be_copy && i < m->capacity; i++)
        if (m->tracks[i].hash == hash)
            m->copy_ends = m->steps + RD_SERIES_LAG + 2;
    t->still_steps = hash == t->hash ? t->still_steps + 1 : 0;
    t->hash = hash;
}

static bool is_jump(const struct rd_moves *m, const struct rd_track *t, uint32_t kind, float value)
{
    const struct rd_series *s = &t->series;
    if (kinds[kind].jumps == 0 || value < s->peak + limits.negligible || m->steps < m->copy_ends)
        return false;
    if (m->steps < m->change_ends && (kind == RD_KIND_LOSS || kind == RD_KIND_GRAD_NORM))
        return false;
    bool only_catches_up = rd_kind_gradient(kind) && value < m->largest_level[kind] + kinds[kind].moves;
    if (only_catches_up) /* So does attention's when it wakes, early in training. */
        return false;
    /* A job that runs its model between most updates learns from its own acts, and its loss has no fixed goal. */
    bool is_unsettled =
        rd_series_noise(s, 1) > limits.wild_noise || m->steps < m->restart_ends || 2 * m->evaluating_steps > m->steps;
    is_unsettled |= rd_kind_scaled(kind) && s->steps < limits.wild_steps;
    float ceiling = ceiling_of(s, is_unsettled);
    /* A move is enough for a loss that is now worse than the untrained model's, and for a norm that the loss bears out.
     */
    bool is_undone = kind == RD_KIND_LOSS && value > s->peak && s->level < logf(t->first_scale) - kinds[kind].jumps;
    bool has_witness = kind == RD_KIND_GRAD_NORM && m->has_loss_moved;
    return value > ceiling + (is_undone || has_witness ? kinds[kind].moves : kinds[kind].jumps);
}

static bool has_relapsed(const struct rd_moves *m, const struct rd_track *t)
{
    float lost = t->series.level - t->least_level, gained = logf(t->first_scale) - t->least_level;
    if (!m->is_rate_climbing || m->rate < limits.rate_factor * t->rate_at_least || t->first_scale == 0)
        return false;
    return gained > kinds[RD_KIND_LOSS].jumps && lost > limits.lost_share * gained &&
           lost > rd_series_noise(&t->series, -1);
}

/* What begins near zero rightly grows many times over. So it must also have outgrown all that the model began with. */
static bool runs_away(const struct rd_moves *m, const struct rd_track *t, uint32_t kind, double scale)
{
    float hurry = t->series.level - m->clock - t->least_pace;
    if (t->has_run_away)
        return false;
    if (kind == RD_KIND_LOSS)
        return has_relapsed(m, t);
    if (hurry < limits.runaway || scale <= m->largest_first[kind])
        return false;
    if (kind == RD_KIND_OUTPUT) /* It is a product of several weights. */
        return hurry > 2 * limits.runaway;
    return rd_is_weight_kind(kind) && t->elements >= limits.growing_elements;
}

/* A plain tensor may be an error that is meant to vanish. */
static enum rd_motion judge_fall(const struct rd_moves *m, const struct rd_series *s, uint32_t kind, float depth)
{
    float noise = rd_series_noise(s, -1), excess = depth - (float)limits.noises * noise;
    bool may_jump = kinds[kind].jumps > 0 && kind != RD_KIND_TENSOR && m->steps >= m->copy_ends;
    if (may_jump && excess > limits.collapse && noise < limits.wild_noise)
        return RD_JUMPED;
    return excess > kinds[kind].moves ? RD_MOVED : RD_STEADY;
}

static enum rd_motion judge(struct rd_moves *m, struct rd_track *t, uint32_t kind, float value, double scale)
{
    float distance = value - t->series.level;
    if (runs_away(m, t, kind, scale)) {
        t->has_run_away = true;
        return RD_RAN_AWAY;
    }
    float least = kinds[kind].moves;
    if (fabsf(distance) < least)
        return RD_STEADY;
    if (distance < 0)
        return kinds[kind].may_fall ? judge_fall(m, &t->series, kind, -distance) : RD_STEADY;
    if (value < ceiling_of(&t->series, false) + least)
        return RD_STEADY;
    m->has_loss_moved |= kind == RD_KIND_LOSS;
    return is_jump(m, t, kind, value) ? RD_JUMPED : RD_MOVED;
}

static bool blows_up_early(const struct rd_track *t, double loss)
{
    return t->series.steps > 2 && t->first_scale > limits.least_loss && loss > limits.early_factor * t->first_scale &&
           loss > limits.signed_jumps * t->largest;
}

/* Zeros say nothing of a scale, but they are a move for a tensor that has never been all zeros. */
static void add_zeros(struct rd_track *t, uint32_t kind, struct rd_move *move)
{
    if (kinds[kind].may_fall && t->series.steps >= RD_MOVES_LEAST_STEPS && !t->has_been_zero)
        *move = (struct rd_move){.motion = RD_MOVED, .usual = expf(t->series.level), .previous = expf(t->series.level)};
    t->has_been_zero = true;
}

static void add_scale(struct rd_moves *m, struct rd_track *t, uint32_t kind, const struct rd_stats *stats,
                      struct rd_move *move)
{
    struct rd_series *s = &t->series;
    double scale = rd_scale_of(stats);
    float value = logf((float)fmin(fmax(scale, 1e-37), 1e38)), slack = slack_for_size(m, t, kind, stats->finite);
    float excused = value > s->level ? rd_max(s->level, value - slack) : rd_min(s->level, value + slack);
    if (!s->steps)
        note_first(m, t, kind, t->has_been_zero ? 0 : scale);
    bool is_new_step = !s->steps || t->step != m->step;
    if (is_new_step) {
        t->had_slack = t->has_slack || s->steps <= RD_SERIES_LAG;
        t->has_slack = false;
    }
    t->has_slack |= slack > 2 * limits.size_stride;
    if (!t->had_slack && t->has_slack) /* One odd batch stays out of the past. Sizes that always vary are its noise. */
        value = excused;
    if (!t->had_slack && kind == RD_KIND_LOSS && slack > limits.odd_batch) /* Its update shakes the next steps. */
        m->restart_ends = rd_max(m->restart_ends, m->steps + 2 * RD_SERIES_LAG);
    if (!is_new_step) {
        rd_series_add(s, value);
    } else {
        t->step = m->step;
        rd_series_begin_step(s, value);
        follow_growth(m, t);
        if (kind == RD_KIND_UPDATED_PARAM)
            follow_copies(m, t, stats->hash);
    }
    m->levels[kind] = rd_max(m->levels[kind], s->level);
    if (s->steps <= RD_MOVES_LEAST_STEPS) {
        if (kind == RD_KIND_LOSS && blows_up_early(t, scale))
            *move = (struct rd_move){.motion = RD_JUMPED, .scale = scale, .usual = t->first_scale};
        return;
    }
    m->has_judged = true;
    move->motion = judge(m, t, kind, excused, scale);
    if (move->motion) {
        move->scale = scale;
        move->previous = expf(s->highs[(s->steps - 2) % RD_SERIES_LAG]);
        move->usual = expf(move->motion == RD_RAN_AWAY ? t->least_level : s->level);
    }
}

bool rd_moves_add(struct rd_moves *m, uint32_t number, const struct rd_tap_entry *tap, int64_t step, uint32_t dtype,
                  const struct rd_stats *stats, struct rd_move *move)
{
    uint32_t kind = tap->kind;
    move->motion = RD_STEADY;
    bool is_watched = kind == RD_KIND_RATE || (kind < rd_countof(kinds) && kinds[kind].moves > 0);
    if (!is_watched || tap->flags & RD_TAP_OPERATOR || (kind == RD_KIND_UPDATE && tap->index))
        return true;
    if (!stats->numeric || !stats->finite || rd_stats_nonfinite(stats))
        return true;
    if (rd_is_float(dtype) && rd_is_mask_value(stats->min.f))
        return true;
    if (number >= m->capacity && !rd_grow(&m->tracks, &m->capacity, (size_t)number + 1, sizeof(*m->tracks)))
        return false;
    if (step != m->step || !m->steps)
        begin_step(m, step);
    struct rd_track *t = &m->tracks[number];
    if (kind == RD_KIND_LOSS)
        follow_magnitude(t, step, stats->mean);
    if (kind == RD_KIND_RATE)
        add_rate(m, t, tap->index, fabs(stats->mean), move);
    else if (kind == RD_KIND_LOSS && (t->is_signed || stats->mean < 0))
        add_signed_loss(m, t, stats->mean, move);
    else if (stats->l2 == 0)
        add_zeros(t, kind, move);
    else
        add_scale(m, t, kind, stats, move);
    if (move->motion == RD_JUMPED && !rd_is_float(dtype)) /* Ids and counts have no scale that could be too large. */
        move->motion = RD_MOVED;
    return true;
}

double rd_moves_growth(const struct rd_moves *m, uint32_t number, uint32_t kind)
{
    const struct rd_track *t = number < m->capacity ? &m->tracks[number] : NULL;
    if (!t || t->series.steps <= RD_MOVES_LEAST_STEPS || (!rd_is_weight_kind(kind) && kind != RD_KIND_OUTPUT))
        return 0;
    float growth = t->series.level - t->least_level, hurry = t->series.level - m->clock - t->least_pace;
    bool began_small =
        t->first_scale < limits.small_start * m->largest_first[kind] || t->elements < limits.growing_elements;
    bool is_abnormal =
        rd_is_weight_kind(kind) ? hurry > limits.hurried || growth > limits.grown : hurry > 2 * limits.hurried;
    bool is_large = rd_is_weight_kind(kind) || t->series.level > logf(m->largest_first[kind]);
    return t->has_run_away || (is_abnormal && is_large && !began_small && t->series.drift > limits.growing)
               ? expf(growth)
               : 0;
}

void rd_moves_free(struct rd_moves *m)
{
    free(m->tracks);
    *m = (struct rd_moves){};
}
