/* Whether the values of a pair are as close as the precision that they were computed from explains. */
#include "answers/diff/diff.h"
#include "answers/values/narrowing.h"

#define SHOWN_ELEMENTS 4096
#define CLOSE_GROWTH 8 /* The most by which a few ops multiply the error of a whole tensor. */

static const struct {
    double over_median; /* One wrong weight can spoil a channel, and leave the whole far below the tolerance. */
    double over_noise;  /* Of the noise run's worst channel. */
    double of_coarse;   /* At 16 bits or fewer, a channel counts from this share of the tolerance on. */
} channel_limits = {.over_median = 20, .over_noise = 3, .of_coarse = 0.1};

static uint32_t kind_of(const struct rd_whole *w)
{
    return rd_kept_tap(w->batch, w->record)->kind;
}

static struct rd_trend *trend_of(struct rd_drift *drift, uint32_t kind)
{
    if (rd_kind_gradient(kind) || kind == RD_KIND_GRAD_NORM || kind == RD_KIND_CLIP)
        return &drift->backward;
    bool is_of_forward =
        kind == RD_KIND_TENSOR || kind == RD_KIND_INPUT || kind == RD_KIND_OUTPUT || kind == RD_KIND_LOSS;
    return is_of_forward ? &drift->forward : &drift->state;
}

/* Ranks and phases are taken one after another, and each begins with no error. */
static void follow_steps(struct rd_drift *drift, int64_t step)
{
    if (step < drift->step) {
        if (drift->capacity)
            memset(drift->by_key, 0, drift->capacity * sizeof(*drift->by_key));
        *drift = (struct rd_drift){.by_key = drift->by_key, .capacity = drift->capacity};
    }
    drift->step = step;
}

int rd_drift_add(struct rd_diff *d, const struct rd_whole *a, const struct rd_comparison *j)
{
    const struct rd_kept *k = a->record;
    uint32_t key = k->key & ~RD_KEY_RECOMPUTED;
    if (!j->is_measured || j->outcome == RD_DIFFERENT || !(j->error > j->narrowing_error) ||
        rd_kept_tap(a->batch, k)->flags & RD_TAP_OPERATOR)
        return 0;
    if (!rd_grow(&d->drift.by_key, &d->drift.capacity, (size_t)key + 1, sizeof(*d->drift.by_key)))
        return -ENOMEM;
    d->drift.by_key[key] = (float)j->error;
    if (j->distance.elements > 1) {
        rd_trend_add(trend_of(&d->drift, kind_of(a)), j->error);
        d->drift.precision = rd_coarser(d->drift.precision, j->precision);
    }
    return 0;
}

/* A record that names no model is not known to come from any other. It may, if a filter hides the others. */
static enum rd_precision recorded_precision(struct rd_diff *d, enum rd_side side, const struct rd_whole *w)
{
    const struct rd_tap_entry *tap = rd_kept_tap(w->batch, w->record);
    enum rd_precision own = rd_computed_precision(w->record->dtype, rd_kept_facts(w->batch, w->record));
    if (tap->kind == RD_KIND_RATE) /* It is computed apart from the model. */
        return rd_coarser(own, RD_PRECISION_F32);
    own = rd_coarser(own, d->question.precision);
    if (*tap->model || rd_filter_hides_taps(&rd_diff_reading(d, RD_SIDE_A)->filter))
        return rd_coarser(own, rd_lineage_of(&d->lineages[side], tap));
    return rd_kind_scalar(tap->kind) ? rd_coarser(own, d->lineages[side].of_named_models) : own;
}

static void set_precision(struct rd_expectation *e, enum rd_precision precision)
{
    e->precision = rd_coarser(e->precision, precision);
    e->rounding = rd_precisions[e->precision].rounding;
    e->floor = fmax(e->floor, rd_precisions[precision].tolerance);
}

/* Whether so many modules are recorded that only a few ops lie between two pairs, and both runs have their first
 * weights. */
static bool follows_closely(struct rd_diff *d, const struct rd_whole *a)
{
    const struct rd_catalog *catalog = &a->batch->reading.catalog;
    if (d->counted_taps != catalog->count) {
        size_t outputs = 0;
        for (size_t i = 0; i < catalog->count; i++)
            outputs += catalog->taps[i].kind == RD_KIND_OUTPUT && !(catalog->taps[i].flags & RD_TAP_OPERATOR);
        d->counted_taps = catalog->count;
        d->has_most_modules = d->records_precision[RD_SIDE_B] && 2 * outputs > rd_module_count(a->batch->reading.run);
    }
    return d->has_most_modules && a->record->step == a->batch->reading.run->status.first_step && !a->record->place;
}

double rd_narrowing_of_wholes(const struct rd_whole *a, const struct rd_whole *b)
{
    double rms = fmax(a->stats.l2, b->stats.l2) / sqrt((double)rd_elements_of(a->shape, a->ndim));
    return rd_narrowing_error((struct rd_batch *[]){a->batch, b->batch},
                              (const struct rd_kept *[]){a->record, b->record}, rms);
}

/* If few tensors are recorded, the floor is all of the tolerance. */
struct rd_expectation rd_expect(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b)
{
    struct rd_drift *drift = &d->drift;
    const struct rd_kept *k = a->record;
    uint32_t kind = kind_of(a), key = k->key & ~RD_KEY_RECOMPUTED;
    follow_steps(drift, k->step);
    struct rd_trend *trend = trend_of(drift, kind);
    struct rd_expectation e = {.is_gradient = trend == &drift->backward, .is_result = true};
    e.has_other_zeros = rd_have_other_zeros(&a->stats, &b->stats);
    if (kind != RD_KIND_RATE) {
        struct rd_trend *upstream = trend == &drift->backward ? &drift->forward : &drift->backward;
        double like = key < drift->capacity ? drift->by_key[key] : 0;
        e.precision = drift->precision;
        e.is_sum = kind == RD_KIND_PARAM_GRAD && drift->backward.count;
        e.level = fmax(rd_trend_level(trend), e.is_gradient ? rd_trend_level(upstream) : 0);
        e.reference = fmax(fmax(rd_trend_reference(trend), rd_trend_level(upstream)), like);
    }
    set_precision(&e, rd_coarser(recorded_precision(d, RD_SIDE_A, a), recorded_precision(d, RD_SIDE_B, b)));
    if (kind == RD_KIND_OUTPUT && e.precision > RD_PRECISION_F32 && trend->count && follows_closely(d, a))
        e.floor = fmin(e.floor, CLOSE_GROWTH * fmax(e.reference, e.rounding / 2));
    return e;
}

/* A file that was saved in f32 may have been computed in less. */
static enum rd_precision shown_precision(const struct rd_diff *d, const struct rd_tensors *t)
{
    enum rd_precision shown[2];
    for (int side = 0; side < 2; side++) {
        const struct rd_whole *w = side ? t->b : t->a;
        float values[SHOWN_ELEMENTS];
        const struct rd_kept *k = w->parts->record;
        size_t count = rd_min(rd_kept_elements(k), SHOWN_ELEMENTS);
        bool is_read = k->dtype == RD_F32 && rd_kept_floats(w->batch, k, values, count, NULL) == 0;
        shown[side] =
            is_read ? rd_precision_shown(values, count, w->ndim ? (size_t)w->shape[w->ndim - 1] : 1) : RD_PRECISION_F32;
    }
    int coarser = shown[1] > shown[0];
    return shown[0] != shown[1] && !d->records_precision[coarser] ? shown[coarser] : RD_PRECISION_EXACT;
}

static int find_form(struct rd_diff *d, const struct rd_tensors *t, double level, struct rd_comparison *j,
                     struct rd_error *err)
{
    bool bytes_differ;
    int rc = rd_measure_tensors(d, t, true, &bytes_differ, err);
    if (rc < 0)
        return rc;
    const struct rd_whole *a = t->a, *b = t->b;
    bool has_stats = a->has_stats && b->has_stats && rd_is_float(a->dtype) && rd_is_float(b->dtype);
    j->form = rd_form_of(&d->measure, level);
    j->hint = rd_hint_for(&j->distance, &j->form, level, has_stats ? &a->stats : NULL, has_stats ? &b->stats : NULL);
    return 0;
}

/* Set the outcome by the precision, and by the errors of the pairs before. */
static int weigh(struct rd_diff *d, const struct rd_tensors *t, struct rd_expectation *e, struct rd_comparison *j,
                 struct rd_error *err)
{
    const struct rd_kept *k = t->a->record;
    bool is_fine = e->precision <= RD_PRECISION_F32;
    if ((is_fine && j->error <= e->floor) || j->error <= j->narrowing_error)
        return 0;
    enum rd_precision shown = is_fine ? shown_precision(d, t) : RD_PRECISION_EXACT;
    if (shown > e->precision) {
        set_precision(e, shown);
        d->findings.shown = rd_coarser(d->findings.shown, shown);
    }
    /* Once the runs are known to differ, the form would only change the counts. */
    bool has_form = rd_needs_form(e, &j->distance, j->error) && rd_precedes(k, &d->findings.first.moment);
    int rc = has_form ? find_form(d, t, e->level, j, err) : 0;
    if (rc < 0)
        return rc;
    enum rd_weight weight = rd_weigh(e, &j->distance, j->error, has_form ? &j->form : NULL);
    struct rd_allowance allowance = rd_allowance_for(e, &j->distance);
    j->precision = e->precision;
    j->allowed = weight == RD_ORDERLY ? allowance.orderly : allowance.allowed;
    const struct rd_tap_entry *tap = rd_kept_tap(t->a->batch, k);
    if (weight == RD_JUMP || weight == RD_ORDERLY)
        j->reason = RD_REASON_VALUES;
    else if (weight == RD_TOO_NOISY)
        j->ground = RD_GROUND_NOISE;
    else if (j->error > rd_precisions[RD_PRECISION_F32].tolerance && e->floor < e->rounding &&
             tap->kind == RD_KIND_TENSOR && !*tap->model)
        j->ground = RD_GROUND_UNSTATED_SOURCE;
    return 0;
}

/* What the noise run allows. */
struct calibration {
    bool is_known;
    double error, allowed, channel_floor;
};

static int measure_noise(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *noise, double floor,
                         struct calibration *c, struct rd_error *err)
{
    const struct rd_distance *distance = &d->measure.result;
    bool bytes_differ;
    int rc = rd_measure_tensors(d, &(struct rd_tensors){.a = a, .b = noise}, false, &bytes_differ, err);
    if (rc < 0 || distance->nonfinite)
        return rc;
    *c = (struct calibration){
        .is_known = true,
        .error = distance->relative_l2,
        .allowed = rd_allowed_by_noise(distance->relative_l2, distance->elements) + floor / (double)distance->elements,
        .channel_floor = channel_limits.over_noise * rd_measure_channels(&d->measure, INFINITY).worst_error,
    };
    return 0;
}

/* `j` comes in with the error that is allowed at least. That is 0 for values that must be equal. */
int rd_judge_values(struct rd_diff *d, const struct rd_tensors *t, const struct rd_whole *noise,
                    struct rd_comparison *j, struct rd_error *err)
{
    const struct rd_diff_options *options = &d->question.options;
    struct rd_expectation e = rd_expect(d, t->a, t->b);
    bool is_fine = j->allowed < 1e-3, bytes_differ = true;
    double channel_floor = j->allowed * (options->tolerance || is_fine ? 1 : channel_limits.of_coarse);
    struct calibration c = {};
    int rc = noise ? measure_noise(d, t->a, noise, j->allowed, &c, err) : 0;
    if (rc == 0)
        rc = rd_measure_tensors(d, t, false, &bytes_differ, err);
    if (rc < 0)
        return rc;
    j->is_measured = true;
    j->narrowing_error = rd_narrowing_of_wholes(t->a, t->b);
    e.floor += j->narrowing_error;
    j->distance = d->measure.result;
    j->error = j->distance.nonfinite ? INFINITY : j->distance.relative_l2;
    j->has_factor = true;
    j->factor = j->distance.factor;
    j->after_factor = j->distance.nonfinite ? INFINITY : j->distance.after_factor;
    bool is_calibrated = c.is_known && rd_noise_can_judge(c.error, c.allowed + j->narrowing_error, j->error);
    if (is_calibrated) {
        j->allowed = c.allowed;
        channel_floor = fmax(channel_floor, c.channel_floor);
    }
    j->allowed += j->narrowing_error;
    channel_floor += j->narrowing_error;
    /* The median is wanted for a pair that may differ, and for one that will be listed. */
    bool is_listed = j->error > d->findings.worst[RD_WORST - 1].comparison.error || j->error > j->allowed;
    j->channels = rd_measure_channels(&d->measure, is_listed ? 0 : channel_floor);
    j->reason = RD_NO_REASON;
    bool same_dtype = t->a->record->dtype == t->b->record->dtype;
    bool has_terms = t->a->term_count > 1 || t->b->term_count > 1; /* A sum of integers is made in floats. */
    if (j->distance.nonfinite)
        j->reason = RD_REASON_NONFINITE;
    else if (!j->allowed && (j->distance.max_abs > 0 || (same_dtype && bytes_differ && !t->layout && !has_terms)))
        j->reason = RD_REASON_VALUES;
    else if (is_calibrated || options->tolerance)
        j->reason = j->error > j->allowed ? RD_REASON_VALUES : RD_NO_REASON;
    else if (j->allowed)
        rc = weigh(d, t, &e, j, err);

    /* Rounding flips a few gates of a ReLU or a max, and one flip spoils a channel of a gradient. */
    bool is_noisy = e.precision > RD_PRECISION_F32 || fmax(j->error, e.reference) > e.floor;
    bool has_flips = e.is_gradient && !is_calibrated && (options->tolerance ? !is_fine : is_noisy);
    if (!options->tolerance && !is_calibrated)
        channel_floor =
            fmax(channel_floor,
                 e.precision > RD_PRECISION_F32 ? channel_limits.of_coarse * rd_precisions[e.precision].tolerance : 0);
    if (!j->reason && !has_flips && j->channels.are_known && j->channels.worst_error > channel_floor &&
        j->channels.worst_error > channel_limits.over_median * j->channels.median_error)
        j->reason = RD_REASON_CHANNEL;

    if (j->reason)
        j->ground = RD_NO_GROUND;
    else if (bytes_differ && j->error && options->noise && !c.is_known)
        j->ground = RD_GROUND_NO_NOISE;
    j->outcome = bytes_differ ? RD_CLOSE : RD_IDENTICAL;
    if (j->reason || j->ground)
        j->outcome = j->reason ? RD_DIFFERENT : RD_UNCOMPARED;
    return rc;
}
