/* Whether two tensors are the same, close or different. docs/diff.md gives the reasons for the figures. */
#include <math.h>
#include <string.h>

#include "analysis/diff.h"

#define NOISE_FACTOR 1.5
#define CHANNEL_FACTOR 20
#define CHANNEL_NOISE_FACTOR 3
#define FEWEST_FOR_DIRECTION 8
#define PARALLEL_COSINE 0.98
#define NEIGHBOURS ((size_t)4)
#define DAMAGE_REASON "a payload is damaged or gone (see `ringdump verify`)"

static double tolerance_of(uint32_t dtype)
{
    if (rd_dtypes[dtype].family != RD_FAMILY_FLOAT && rd_dtypes[dtype].family != RD_FAMILY_COMPLEX)
        return 0;
    switch (dtype) {
    case RD_F64:
    case RD_C128:
        return 1e-9;
    case RD_F32:
    case RD_C64:
        return 1e-4;
    case RD_F16:
        return 0.1;
    case RD_BF16:
        return 0.15;
    default:
        return 0.3;
    }
}

uint32_t rd_coarser(uint32_t dtype, uint32_t other)
{
    return other != dtype && tolerance_of(other) > tolerance_of(dtype) ? other : dtype;
}

double rd_diff_tolerance(const struct rd_diff *d)
{
    return d->options.tolerance ? d->options.tolerance : tolerance_of(d->coarsest);
}

static bool has_payload(const struct rd_whole *w)
{
    for (size_t i = 0; i < w->count; i++)
        if (w->parts[i].record->payload != RD_PAYLOAD_PRESENT)
            return false;
    return true;
}

static bool is_damaged(const struct rd_whole *w)
{
    for (size_t i = 0; i < w->count; i++)
        if (w->parts[i].record->payload == RD_PAYLOAD_DAMAGED)
            return true;
    return false;
}

static bool same_shape(const struct rd_whole *a, const struct rd_whole *b)
{
    return a->ndim == b->ndim && rd_same_sizes(a->shape, b->shape, a->ndim);
}

static bool comparable_dtypes(const struct rd_whole *a, const struct rd_whole *b)
{
    uint32_t x = a->parts->record->dtype, y = b->parts->record->dtype;
    if (x == y)
        return true;
    if (rd_dtypes[x].family == RD_FAMILY_OPAQUE || rd_dtypes[y].family == RD_FAMILY_OPAQUE)
        return false;
    return (rd_dtypes[x].family == RD_FAMILY_COMPLEX) == (rd_dtypes[y].family == RD_FAMILY_COMPLEX);
}

enum hash_match { HASHES_UNKNOWN, HASHES_DIFFER, HASHES_SAME };

/* Hashes tell whether the bytes are the same only if both tensors are cut into the same parts. */
static enum hash_match compare_hashes(const struct rd_whole *a, const struct rd_whole *b)
{
    if (a->count != b->count)
        return HASHES_UNKNOWN;
    enum hash_match match = HASHES_SAME;
    for (size_t i = 0; i < a->count; i++) {
        const struct rd_kept *x = a->parts[i].record, *y = b->parts[i].record;
        if (!x->has_stats || !y->has_stats)
            return HASHES_UNKNOWN;
        if (!rd_same_slice(&a->parts[i], &b->parts[i], a->ndim))
            return HASHES_UNKNOWN;
        if (x->dtype != y->dtype || x->stats.hash != y->stats.hash)
            match = HASHES_DIFFER;
    }
    return match;
}

/* Set the tolerance from the noise run's error, and return 1; or return 0 if that run's tensor cannot be used.
 * That error is itself a random sample, so the margin is wider for a tensor with few elements. */
static int measure_noise(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *noise,
                         struct rd_comparison *j, double *channel_floor, struct rd_error *err)
{
    struct rd_measure *m = &d->measure;
    if (!same_shape(a, noise) || !comparable_dtypes(a, noise) || !has_payload(noise))
        return 0;
    int rc = rd_measure(m, a, noise, false, err);
    if (rc < 0 || m->unlike)
        return rc;
    double elements = (double)m->elements;
    j->allowed = rd_measure_relative(m) * (NOISE_FACTOR + 10 / sqrt(elements)) + j->allowed / elements;
    *channel_floor = fmax(*channel_floor, CHANNEL_NOISE_FACTOR * rd_measure_worst_channel(m).error);
    return 1;
}

static double rms_of(const struct rd_kept *k)
{
    if (!k->has_stats || !k->stats.numeric || rd_stats_nonfinite(&k->stats))
        return NAN;
    return k->stats.l2 / sqrt((double)k->stats.finite);
}

/* A bias that a norm or a softmax cancels has a gradient of nothing but rounding errors.
 * Its weight's gradient, which is dumped near it, gives the scale. */
static bool is_cancelled(const struct rd_whole *a, const struct rd_whole *b, double tolerance)
{
    const struct rd_batch *batch = a->batch;
    const struct rd_kept *k = a->parts->record;
    const struct rd_tap_entry *tap = rd_kept_tap(batch, k);
    const char *dot = strrchr(tap->name, '.');
    size_t at = (size_t)(k - batch->records), stem = dot ? (size_t)(dot + 1 - tap->name) : 0;
    double x = rms_of(k), y = rms_of(b->parts->record);
    if (tap->kind != RD_KIND_PARAM_GRAD || k->ndim != 1 || !(x > 0 && y > 0))
        return false;
    for (size_t i = at - rd_min(at, NEIGHBOURS); i < rd_min(batch->count, at + 1 + NEIGHBOURS); i++) {
        const struct rd_kept *w = &batch->records[i];
        const struct rd_tap_entry *other = rd_kept_tap(batch, w);
        if (other->kind == tap->kind && w->ndim > 1 && w->step == k->step && !strncmp(other->name, tap->name, stem) &&
            !strchr(other->name + stem, '.'))
            return fmax(x, y) < tolerance / 5 * rms_of(w);
    }
    return false;
}

/* Returns why the measured pair is different, or NULL if it is within the tolerance. */
static const char *difference_reason(const struct rd_measure *m, const struct rd_comparison *j, bool same_dtype,
                                     double channel_floor)
{
    if (m->unlike)
        return "nonfinite";
    if (j->error > j->allowed)
        return "values";
    if (!j->allowed && (m->gap.largest > 0 || (same_dtype && m->bytes_differ)))
        return "values";
    struct rd_channel worst = rd_measure_worst_channel(m);
    if (worst.error > channel_floor && rd_measure_median_below(m, worst.error / CHANNEL_FACTOR))
        return "channel";
    return NULL;
}

static int compare_values(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                          const struct rd_whole *noise, struct rd_comparison *j, struct rd_error *err)
{
    struct rd_measure *m = &d->measure;
    bool fine = j->allowed < 1e-3;
    double channel_floor = j->allowed / (d->options.tolerance || fine ? 1 : 10);
    int calibrated = noise ? measure_noise(d, a, noise, j, &channel_floor, err) : 0;
    if (calibrated < 0)
        return calibrated;
    int rc = rd_measure(m, a, b, false, err);
    if (rc < 0)
        return rc;
    /* Coarse rounding flips a few gates of a ReLU or a max, and one flip spoils a channel of a gradient. */
    if (!fine && !calibrated && rd_kind_gradient(rd_kept_tap(a->batch, a->parts->record)->kind))
        channel_floor = INFINITY;
    j->measured = true;
    j->error = m->unlike ? INFINITY : rd_measure_relative(m);
    j->reason = difference_reason(m, j, a->parts->record->dtype == b->parts->record->dtype, channel_floor);
    if (j->reason)
        j->outcome = RD_DIFFERENT;
    else
        j->outcome = m->bytes_differ ? RD_CLOSE : RD_IDENTICAL;
    if (j->outcome == RD_CLOSE && j->error && d->options.noise && !calibrated)
        *j = (struct rd_comparison){
            .outcome = RD_UNCOMPARED,
            .reason = "the noise run has no healthy payload for it",
            .error = j->error,
        };
    return 0;
}

/* `j` comes in as a difference of bytes, and stays so unless the payloads or the statistics say otherwise. */
static int compare_exactly(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                           struct rd_comparison *j, struct rd_error *err)
{
    if (!has_payload(a) || !has_payload(b)) {
        rd_compare_stats(d, a, b, j);
        return 0;
    }
    int rc = rd_measure(&d->measure, a, b, true, err);
    if (rc == 0 && !d->measure.bytes_differ)
        *j = (struct rd_comparison){.outcome = RD_IDENTICAL};
    return rc;
}

static int compare_with_tolerance(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                                  const struct rd_whole *noise, struct rd_comparison *j, struct rd_error *err)
{
    int rc = 0;
    if (has_payload(a) && has_payload(b))
        rc = compare_values(d, a, b, noise, j, err);
    else
        rd_compare_stats(d, a, b, j);
    if (rc < 0 || j->outcome != RD_DIFFERENT)
        return rc;
    bool nonfinite = j->measured && d->measure.unlike;
    /* The rounding errors of two runs point in unrelated directions. A gradient that is scaled or negated does not. */
    bool is_parallel = j->measured && rd_kept_elements(a->parts->record) >= FEWEST_FOR_DIRECTION &&
                       fabs(rd_measure_cosine(&d->measure)) > PARALLEL_COSINE;
    if (nonfinite || is_parallel || !is_cancelled(a, b, rd_diff_tolerance(d)))
        return 0;
    if (j->measured)
        rd_findings_note(d, RD_NOTE_CANCELLED, RD_SIDE_A, a->parts->record);
    j->outcome = j->measured ? RD_CLOSE : RD_UNCOMPARED;
    j->reason = j->measured ? NULL : "it has no payload";
    j->error = NAN;
    j->measured = false;
    return 0;
}

/* The two have one shape. */
static int compare_alike(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                         const struct rd_whole *noise, struct rd_comparison *j, struct rd_error *err)
{
    uint32_t dtype = a->parts->record->dtype, other = b->parts->record->dtype;
    bool exact = d->options.flags & RD_DIFF_EXACT;
    if (dtype != other && (exact || !comparable_dtypes(a, b))) {
        j->reason = "dtype";
        return 0;
    }
    enum hash_match hashes = compare_hashes(a, b);
    if (hashes == HASHES_SAME) {
        *j = (struct rd_comparison){.outcome = RD_IDENTICAL};
        return 0;
    }
    if (rd_dtypes[dtype].family == RD_FAMILY_OPAQUE)
        exact = true;
    j->reason = "bytes";
    /* By default, an integer must be equal to its partner, even if that is a float. */
    if (d->options.tolerance || (tolerance_of(dtype) && tolerance_of(other)))
        j->allowed = rd_diff_tolerance(d);
    /* A rate is computed apart from the model, so the model's precision is no excuse for it. */
    if (rd_kept_tap(a->batch, a->parts->record)->kind == RD_KIND_RATE && !d->options.tolerance)
        j->allowed = fmin(j->allowed, tolerance_of(rd_coarser(rd_coarser(dtype, other), RD_F32)));
    if (exact && hashes == HASHES_DIFFER)
        return 0;
    struct rd_error problem;
    int rc = exact ? compare_exactly(d, a, b, j, &problem) : compare_with_tolerance(d, a, b, noise, j, &problem);
    if (rc == -EBADMSG || rc == -ENOENT)
        *j = rd_uncompared(DAMAGE_REASON);
    else if (rc < 0)
        return rd_fail_with(err, &problem);
    return 0;
}

int rd_compare_tensors(struct rd_diff *d, const struct rd_whole *a, struct rd_whole *b, struct rd_whole *noise,
                       struct rd_comparison *j, struct rd_error *err)
{
    *j = (struct rd_comparison){.outcome = RD_DIFFERENT, .error = NAN};
    bool reshaped = !same_shape(a, b);
    if (reshaped && (d->options.flags & RD_DIFF_EXACT || !rd_whole_reshape(b, a))) {
        j->reason = "shape";
        return 0;
    }
    if (noise && !same_shape(a, noise))
        rd_whole_reshape(noise, a);
    int rc = compare_alike(d, a, b, noise, j, err);
    /* The indexes can show a difference, but their agreement does not vouch for bytes that are gone. */
    if (j->outcome != RD_DIFFERENT && (is_damaged(a) || is_damaged(b)))
        *j = rd_uncompared(DAMAGE_REASON);
    j->reshaped = reshaped;
    if (reshaped && j->outcome == RD_IDENTICAL)
        j->outcome = RD_CLOSE;
    return rc;
}
