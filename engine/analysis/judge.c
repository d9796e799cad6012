/* Whether two tensors are the same, close or different. docs/answers.md gives the reasons for the figures. */
#include <math.h>
#include <string.h>

#include "analysis/diff.h"

#define NOISE_FACTOR 1.5
#define CHANNEL_FACTOR 20
#define CHANNEL_NOISE_FACTOR 3
#define NEIGHBOURS ((size_t)4)

static double tolerance_of(uint32_t dtype)
{
    if (rd_dtypes[dtype].family != RD_FAMILY_FLOAT && rd_dtypes[dtype].family != RD_FAMILY_COMPLEX)
        return 0;
    if (dtype == RD_F64 || dtype == RD_C128)
        return 1e-9;
    return dtype == RD_F32 || dtype == RD_C64 ? 1e-4 : dtype == RD_F16 ? 0.1 : dtype == RD_BF16 ? 0.15 : 0.3;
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

static bool same_shape(const int64_t *a, const int64_t *b, uint32_t ndim)
{
    while (ndim && a[ndim - 1] == b[ndim - 1])
        ndim--;
    return !ndim;
}

static bool alike(const struct rd_whole *a, const struct rd_whole *b)
{
    uint32_t x = rd_dtypes[a->parts->record->dtype].family, y = rd_dtypes[b->parts->record->dtype].family;
    return a->parts->record->dtype == b->parts->record->dtype ||
           (x != RD_FAMILY_OPAQUE && y != RD_FAMILY_OPAQUE && (x == RD_FAMILY_COMPLEX) == (y == RD_FAMILY_COMPLEX));
}

/* 1 if the hashes say that the bytes are the same, 0 if not, and -1 if they cannot tell. */
static int same_hashes(const struct rd_whole *a, const struct rd_whole *b)
{
    int same = a->count == b->count ? 1 : -1;
    for (size_t i = 0; i < a->count && same >= 0; i++) {
        const struct rd_kept *x = a->parts[i].record, *y = b->parts[i].record;
        if (!x->has_stats || !y->has_stats || !same_shape(a->parts[i].offset, b->parts[i].offset, a->ndim) ||
            !same_shape(rd_kept_shape(a->batch, x), rd_kept_shape(b->batch, y), a->ndim))
            return -1;
        same = same && x->dtype == y->dtype && x->stats.hash == y->stats.hash;
    }
    return same;
}

/* Two norms differ by no more than the values do. So statistics can show a difference, but never rule one out. */
static void judge_stats(const struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                        struct rd_judgement *j)
{
    const struct rd_kept *x = a->parts->record, *y = b->parts->record;
    const struct rd_stats *s = &x->stats, *t = &y->stats;
    j->outcome = RD_UNCOMPARED;
    j->reason = d->options.flags & RD_DIFF_EXACT ? "no hash to compare, and no payload"
                                                 : "no payload, and not the same hash (try --exact)";
    if (a->count + b->count != 2 || x->nbytes / rd_dtype_bytes(x->dtype) != y->nbytes / rd_dtype_bytes(y->dtype) ||
        !x->has_stats || !y->has_stats || !s->numeric || !t->numeric)
        return;
    if (s->nan != t->nan || s->pos_inf != t->pos_inf || s->neg_inf != t->neg_inf)
        *j = (struct rd_judgement){RD_DIFFERENT, "nonfinite", INFINITY, j->allowed};
    else if (fabs(s->l2 - t->l2) > j->allowed * s->l2 && !d->options.noise)
        *j = (struct rd_judgement){RD_DIFFERENT, "statistics", fabs(s->l2 - t->l2) / s->l2, j->allowed};
}

/* 1 if the healthy run has set the tolerance. Its error is itself a draw, and a wilder one with few elements. */
static int hear_noise(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *noise, struct rd_judgement *j,
                      double *channel_floor, struct rd_error *err)
{
    struct rd_measure *m = &d->measure;
    if (noise->ndim != a->ndim || !same_shape(a->shape, noise->shape, a->ndim) || !alike(a, noise) ||
        !has_payload(noise))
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
    return k->has_stats && k->stats.numeric && !rd_stats_nonfinite(&k->stats)
               ? k->stats.l2 / sqrt((double)k->stats.finite)
               : NAN;
}

/* A bias that a norm or a softmax cancels has a gradient of nothing but rounding. Its weight's gradient gives the
 * scale.
 */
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

static int judge_values(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                        const struct rd_whole *noise, struct rd_judgement *j, struct rd_error *err)
{
    struct rd_measure *m = &d->measure;
    bool fine = j->allowed < 1e-3;
    double channel_floor = j->allowed / (d->options.tolerance || fine ? 1 : 10);
    int heard = noise ? hear_noise(d, a, noise, j, &channel_floor, err) : 0;
    int rc = heard < 0 ? heard : rd_measure(m, a, b, false, err);
    if (rc < 0)
        return rc;
    /* Coarse rounding flips a few gates of a ReLU or a max, and one flip spoils a channel of a gradient. */
    if (!fine && !heard && rd_kind_gradient(rd_kept_tap(a->batch, a->parts->record)->kind))
        channel_floor = INFINITY;
    j->measured = true;
    j->error = m->unlike ? INFINITY : rd_measure_relative(m);
    struct rd_channel worst = rd_measure_worst_channel(m);
    bool whole_numbers = !j->allowed && a->parts->record->dtype == b->parts->record->dtype; /* Past 2^53, too. */
    j->reason = m->unlike                                                                                 ? "nonfinite"
                : j->error > j->allowed || (whole_numbers && m->bytes_differ)                             ? "values"
                : worst.error > channel_floor && rd_measure_median_below(m, worst.error / CHANNEL_FACTOR) ? "channel"
                                                                                                          : NULL;
    j->outcome = j->reason ? RD_DIFFERENT : m->bytes_differ ? RD_CLOSE : RD_IDENTICAL;
    if (j->outcome == RD_CLOSE && j->error && d->options.noise && !heard)
        *j = (struct rd_judgement){RD_UNCOMPARED, "the noise run has no healthy payload for it", j->error};
    return 0;
}

int rd_judge(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b, const struct rd_whole *noise,
             struct rd_judgement *j, struct rd_error *err)
{
    uint32_t dtype = a->parts->record->dtype, other = b->parts->record->dtype;
    bool exact = d->options.flags & RD_DIFF_EXACT;
    *j = (struct rd_judgement){RD_DIFFERENT, .error = NAN};
    if (a->ndim != b->ndim || !same_shape(a->shape, b->shape, a->ndim))
        j->reason = "shape";
    else if (dtype != other && (exact || !alike(a, b)))
        j->reason = "dtype";
    if (j->reason)
        return 0;
    int same = same_hashes(a, b), rc = 0;
    if (same > 0) {
        *j = (struct rd_judgement){RD_IDENTICAL};
        return 0;
    }
    exact |= rd_dtypes[dtype].family == RD_FAMILY_OPAQUE;
    j->reason = "bytes";
    j->allowed = d->options.tolerance || tolerance_of(rd_coarser(dtype, other)) ? rd_diff_tolerance(d) : 0;
    struct rd_error problem;
    if (exact && !same)
        return 0;
    if (!has_payload(a) || !has_payload(b))
        judge_stats(d, a, b, j);
    else if (!exact)
        rc = judge_values(d, a, b, noise, j, &problem);
    else if ((rc = rd_measure(&d->measure, a, b, true, &problem)) == 0 && !d->measure.bytes_differ)
        *j = (struct rd_judgement){RD_IDENTICAL};
    if (rc == 0 && !exact && j->outcome == RD_DIFFERENT && !(j->measured && d->measure.unlike) &&
        is_cancelled(a, b, rd_diff_tolerance(d)))
        *j = (struct rd_judgement){j->measured ? RD_CLOSE : RD_UNCOMPARED, j->measured ? NULL : "it has no payload",
                                   NAN, j->allowed};
    if (rc == -EBADMSG || rc == -ENOENT)
        *j = (struct rd_judgement){RD_UNCOMPARED, "a payload is damaged or gone (see `ringdump verify`)", NAN};
    else if (rc < 0)
        return rd_fail_with(err, &problem);
    return 0;
}
