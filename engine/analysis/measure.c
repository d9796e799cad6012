#include "analysis/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LEAST_CHANNELS 8
#define MOST_CHANNELS (1 << 20)

struct side {
    struct rd_batch *batch;
    const struct rd_kept *record;
    uint64_t at; /* In bytes. */
};

static bool is_complex(uint32_t dtype)
{
    return rd_dtypes[dtype].family == RD_FAMILY_COMPLEX;
}

static void note_position(struct rd_measure *m, uint64_t position, size_t i)
{
    m->position = position;
    m->a = m->values[0][i] / m->scale;
    m->b = m->values[1][i] / m->scale;
}

/* Count the pairs that are not finite and not alike, and take every pair that is not finite out of the sums. */
static void sift(struct rd_measure *m, size_t count, uint64_t position, size_t lanes)
{
    double *a = m->values[0], *b = m->values[1];
    for (size_t i = 0; i < count; i++) {
        if (isfinite(a[i]) && isfinite(b[i]))
            continue;
        if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i])) && !m->unlike++)
            note_position(m, position + i / lanes, i);
        a[i] = b[i] = 0;
    }
}

/* `count` values of both sides are widened. A complex element has two. */
static void add_values(struct rd_measure *m, size_t count, uint64_t position, size_t lanes)
{
    const struct rd_kernels *kernels = rd_kernels();
    double *a = m->values[0], *b = m->values[1];
    for (size_t i = 0; m->scale != 1 && i < count; i++) {
        a[i] *= m->scale;
        b[i] *= m->scale;
    }
    struct rd_gap gap = kernels->gap(a, b, count);
    if (!isfinite(gap.a2 + gap.b2)) {
        sift(m, count, position, lanes);
        gap = kernels->gap(a, b, count);
    }
    for (size_t i = 0; gap.largest > m->gap.largest && i < count; i++) {
        if (fabs(a[i] - b[i]) == gap.largest) {
            m->gap.largest = gap.largest;
            if (!m->unlike)
                note_position(m, position + i / lanes, i);
        }
    }
    m->gap.error2 += gap.error2;
    m->gap.a2 += gap.a2;
    m->gap.b2 += gap.b2;
    if (m->channels && m->run == 1) {
        kernels->spread(a, b, count, position % m->channels, m->channels, m->sums, m->sums + m->channels);
    } else if (m->channels) {
        m->sums[position / m->run % m->channels] += gap.error2;
        m->sums[position / m->run % m->channels + m->channels] += gap.a2;
    }
}

/* `count` elements that are contiguous on both sides, and in the whole from `position` on. */
static int add_run(struct rd_measure *m, struct side sides[2], uint64_t count, uint64_t position, bool bytes_only,
                   struct rd_error *err)
{
    size_t lanes = is_complex(sides[0].record->dtype) ? 2 : 1;
    for (uint64_t take; count && !(bytes_only && m->bytes_differ); count -= take, position += take) {
        const unsigned char *bytes[2];
        take = bytes_only ? count : rd_min(count, rd_countof(m->values[0]) / lanes);
        if (m->channels && m->run > 1)
            take = rd_min(take, m->run - position % m->run);
        for (int i = 0; i < 2; i++) {
            uint64_t nbytes;
            int rc = rd_kept_view(sides[i].batch, sides[i].record, sides[i].at, &bytes[i], &nbytes, err);
            if (rc < 0)
                return rc;
            take = rd_min(take, nbytes >> __builtin_ctz(rd_dtype_bytes(sides[i].record->dtype)));
        }
        m->bytes_differ =
            m->bytes_differ || memcmp(bytes[0], bytes[1], take * rd_dtype_bytes(sides[0].record->dtype)) != 0;
        for (int i = 0; i < 2; i++) {
            uint32_t dtype = sides[i].record->dtype;
            if (!bytes_only)
                rd_kernels()->widen(lanes == 1        ? dtype
                                    : dtype == RD_C64 ? RD_F32
                                                      : RD_F64,
                                    bytes[i], take * lanes, m->values[i]);
            sides[i].at += take * rd_dtype_bytes(dtype);
        }
        if (!bytes_only)
            add_values(m, take * lanes, position, lanes);
    }
    return 0;
}

static uint64_t flatten(const int64_t *index, const int64_t *offset, const int64_t *shape, uint32_t ndim)
{
    uint64_t flat = 0;
    for (uint32_t d = 0; d < ndim; d++)
        flat = flat * (uint64_t)shape[d] + (uint64_t)(index[d] - (offset ? offset[d] : 0));
    return flat;
}

/* The box that two parts share, in the longest runs that are contiguous. */
static int add_overlap(struct rd_measure *m, const struct rd_whole *wholes[2], const struct rd_part *parts[2],
                       bool bytes_only, struct rd_error *err)
{
    uint32_t ndim = wholes[0]->ndim, outer = ndim;
    const int64_t *shapes[2] = {rd_kept_shape(wholes[0]->batch, parts[0]->record),
                                rd_kept_shape(wholes[1]->batch, parts[1]->record)};
    int64_t begin[RD_MAX_DIMS], end[RD_MAX_DIMS], index[RD_MAX_DIMS];
    for (uint32_t d = 0; d < ndim; d++) {
        index[d] = begin[d] = rd_max(parts[0]->offset[d], parts[1]->offset[d]);
        end[d] = rd_min(parts[0]->offset[d] + shapes[0][d], parts[1]->offset[d] + shapes[1][d]);
        if (begin[d] >= end[d])
            return 0;
    }
    uint64_t count = 1;
    for (bool full = true; outer && full; full = end[outer] - begin[outer] == wholes[0]->shape[outer]) {
        outer--;
        count *= (uint64_t)(end[outer] - begin[outer]);
    }
    if (rd_dtypes[parts[0]->record->dtype].bits < 8) /* They have only bytes, and no shards. */
        count = parts[0]->record->nbytes;
    for (int d = 0; d >= 0;) {
        struct side sides[2];
        for (int i = 0; i < 2; i++)
            sides[i] = (struct side){wholes[i]->batch, parts[i]->record,
                                     flatten(index, parts[i]->offset, shapes[i], ndim) *
                                         rd_dtype_bytes(parts[i]->record->dtype)};
        int rc = add_run(m, sides, count, flatten(index, NULL, wholes[0]->shape, ndim), bytes_only, err);
        if (rc < 0)
            return rc;
        for (d = (int)outer - 1; d >= 0 && ++index[d] == end[d]; d--)
            index[d] = begin[d];
    }
    return 0;
}

static double scale_for(const struct rd_whole *w)
{
    double largest = 0;
    for (const struct rd_part *p = w->parts; p < w->parts + w->count; p++)
        if (p->record->dtype == RD_F64 && p->record->has_stats && p->record->stats.numeric)
            largest = fmax(largest, fmax(fabs(p->record->stats.min.f), fabs(p->record->stats.max.f)));
    return largest > 1e100 ? 0x1p-600 : largest > 0 && largest < 1e-100 ? 0x1p600 : 1;
}

/* A channel is a position in the last dimension; but in the second for four or more, as in a convolution. */
static bool begin_measure(struct rd_measure *m, const struct rd_whole *a, const struct rd_whole *b, bool bytes_only)
{
    memset(m, 0, offsetof(struct rd_measure, sums));
    m->scale = scale_for(a);
    m->bytes_differ = a->parts->record->dtype != b->parts->record->dtype;
    m->elements = m->run = 1;
    uint32_t axis = a->ndim >= 4 ? 1 : a->ndim - 1;
    for (uint32_t d = 0; d < a->ndim; d++) {
        m->elements *= (uint64_t)a->shape[d];
        m->run *= d > axis ? (uint64_t)a->shape[d] : 1;
    }
    if (bytes_only || a->ndim < 2 || a->shape[axis] < LEAST_CHANNELS || a->shape[axis] > MOST_CHANNELS ||
        is_complex(a->parts->record->dtype))
        return true;
    m->channels = (uint64_t)a->shape[axis];
    if (!rd_grow(&m->sums, &m->sum_capacity, 2 * m->channels, sizeof(double)))
        return false;
    memset(m->sums, 0, 2 * m->channels * sizeof(double));
    return true;
}

int rd_measure(struct rd_measure *m, const struct rd_whole *a, const struct rd_whole *b, bool bytes_only,
               struct rd_error *err)
{
    int rc = begin_measure(m, a, b, bytes_only) ? 0 : rd_fail_memory(err);
    for (size_t i = 0; i < a->count; i++)
        for (size_t j = 0; j < b->count && rc == 0; j++)
            rc = add_overlap(m, (const struct rd_whole *[]){a, b},
                             (const struct rd_part *[]){&a->parts[i], &b->parts[j]}, bytes_only, err);
    return rc;
}

double rd_measure_relative(const struct rd_measure *m)
{
    double relative = sqrt(m->gap.error2 / m->gap.a2);
    return !m->gap.largest ? 0 : isnan(relative) ? INFINITY : relative;
}

static double channel_error2(const struct rd_measure *m, uint64_t channel, double average)
{
    return m->sums[channel] / rd_max(m->sums[m->channels + channel], average);
}

struct rd_channel rd_measure_worst_channel(const struct rd_measure *m)
{
    struct rd_channel worst = {0};
    double average = m->gap.a2 / (double)m->channels;
    for (uint64_t i = 0; i < m->channels; i++)
        if (m->sums[i] > worst.error * rd_max(m->sums[m->channels + i], average))
            worst = (struct rd_channel){i, channel_error2(m, i, average)};
    worst.error = sqrt(worst.error);
    return worst;
}

/* Channels that are zero on both sides, as unused embeddings' are, say nothing of the noise. */
static bool is_live(const struct rd_measure *m, uint64_t channel)
{
    return m->sums[channel] > 0 || m->sums[m->channels + channel] > 0;
}

bool rd_measure_median_below(const struct rd_measure *m, double error)
{
    uint64_t below = 0, live = 0;
    for (uint64_t i = 0; i < m->channels; i++) {
        live += is_live(m, i);
        below += m->sums[i] < error * error * m->sums[m->channels + i];
    }
    return live >= LEAST_CHANNELS && 2 * below > live;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

json_t *rd_measure_object(struct rd_measure *m, const struct rd_whole *a)
{
    json_t *position = m->elements ? rd_position_array(m->position, a->shape, a->ndim) : json_array();
    double cosine = (m->gap.a2 + m->gap.b2 - m->gap.error2) / 2 / sqrt(m->gap.a2) / sqrt(m->gap.b2);
    double known = m->unlike ? NAN : 1; /* The sums leave out just those elements that differ most. */
    json_t *object = json_pack("{so so so so so so sI}", "relative_l2", rd_json_real(known * rd_measure_relative(m)),
                               "cosine", rd_json_real(isfinite(cosine) ? known * fmax(-1, fmin(cosine, 1)) : NAN),
                               "max_abs", rd_json_real(known * m->gap.largest / m->scale), "position", position, "a",
                               rd_value_object(m->a), "b", rd_value_object(m->b), "nonfinite", (json_int_t)m->unlike);
    struct rd_channel worst = rd_measure_worst_channel(m);
    uint64_t live = 0;
    for (uint64_t i = 0; i < m->channels; i++)
        if (is_live(m, i))
            m->sums[live++] = m->sums[i] / m->sums[m->channels + i];
    if (live && !m->unlike) {
        qsort(m->sums, live, sizeof(double), by_value);
        json_object_update_new(object, json_pack("{sI so so}", "channel", (json_int_t)worst.number, "channel_error",
                                                 rd_json_real(worst.error), "channel_median",
                                                 rd_json_real(sqrt(m->sums[live / 2]))));
    }
    m->channels = 0;
    return object;
}
