#include "analysis/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MIN_CHANNELS 8
#define MAX_CHANNELS (1 << 20)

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
static void remove_nonfinite(struct rd_measure *m, size_t count, uint64_t position, size_t lanes)
{
    double *a = m->values[0], *b = m->values[1];
    for (size_t i = 0; i < count; i++) {
        if (isfinite(a[i]) && isfinite(b[i]))
            continue;
        if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]))) {
            if (!m->unlike)
                note_position(m, position + i / lanes, i);
            m->unlike++;
        }
        a[i] = b[i] = 0;
    }
}

/* Add `count` widened values of both sides to the sums. A complex element has two values, which `lanes` says. */
static void add_values(struct rd_measure *m, size_t count, uint64_t position, size_t lanes)
{
    const struct rd_kernels *kernels = rd_kernels();
    double *a = m->values[0], *b = m->values[1];
    if (m->scale != 1) {
        for (size_t i = 0; i < count; i++) {
            a[i] *= m->scale;
            b[i] *= m->scale;
        }
    }
    struct rd_gap gap = kernels->gap(a, b, count);
    if (!isfinite(gap.a2 + gap.b2)) {
        remove_nonfinite(m, count, position, lanes);
        gap = kernels->gap(a, b, count);
    }
    if (gap.largest > m->gap.largest) {
        for (size_t i = 0; i < count; i++) {
            if (fabs(a[i] - b[i]) != gap.largest)
                continue;
            m->gap.largest = gap.largest;
            if (!m->unlike)
                note_position(m, position + i / lanes, i);
            break;
        }
    }
    m->gap.error2 += gap.error2;
    m->gap.a2 += gap.a2;
    m->gap.b2 += gap.b2;
    if (m->channels && m->run == 1) {
        kernels->spread(a, b, count, position % m->channels, m->channels, m->sums, m->sums + m->channels);
    } else if (m->channels) {
        uint64_t channel = position / m->run % m->channels;
        m->sums[channel] += gap.error2;
        m->sums[m->channels + channel] += gap.a2;
    }
}

static bool is_wide_integer(uint32_t dtype)
{
    return rd_is_integer(dtype) && rd_dtypes[dtype].bits == 64;
}

/* Integers past 2^53 can differ and still be equal as doubles. Add the errors that add_values missed for that. */
static void add_hidden_errors(struct rd_measure *m, const struct side sides[2], const unsigned char *bytes[2],
                              size_t count, uint64_t position)
{
    for (size_t i = 0; i < count; i++) {
        if (fabs(m->values[0][i]) < 0x1p53 * m->scale || m->values[0][i] != m->values[1][i])
            continue;
        long double exact[2];
        for (int side = 0; side < 2; side++) {
            uint32_t dtype = sides[side].record->dtype;
            exact[side] = rd_number_exact(dtype, rd_dtype_widen(dtype, bytes[side] + i * rd_dtype_bytes(dtype)));
        }
        double error = (double)fabsl(exact[0] - exact[1]) * m->scale;
        m->gap.error2 += error * error;
        if (error > m->gap.largest && !m->unlike)
            note_position(m, position + i, i);
        m->gap.largest = fmax(m->gap.largest, error);
    }
}

/* Add `count` elements that are contiguous on both sides, and in the whole tensor from `position` on. */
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
        if (!m->bytes_differ)
            m->bytes_differ = memcmp(bytes[0], bytes[1], take * rd_dtype_bytes(sides[0].record->dtype)) != 0;
        for (int i = 0; i < 2; i++) {
            uint32_t dtype = sides[i].record->dtype;
            if (!bytes_only)
                rd_kernels()->widen(rd_real_dtype(dtype), bytes[i], take * lanes, m->values[i]);
            sides[i].at += take * rd_dtype_bytes(dtype);
        }
        if (bytes_only)
            continue;
        add_values(m, take * lanes, position, lanes);
        if (is_wide_integer(sides[0].record->dtype) || is_wide_integer(sides[1].record->dtype))
            add_hidden_errors(m, sides, bytes, take, position);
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

/* Step through the first `ndim` dimensions of a box. Returns false after the last index. */
static bool next_index(int64_t *index, const int64_t *begin, const int64_t *end, uint32_t ndim)
{
    for (uint32_t d = ndim; d-- > 0;) {
        index[d]++;
        if (index[d] != end[d])
            return true;
        index[d] = begin[d];
    }
    return false;
}

struct task {
    struct rd_measure *measure;
    const struct rd_whole *wholes[2];
    bool bytes_only;
    struct rd_error *err;
};

/* Add the box that two parts share, in the longest runs that are contiguous. */
static int add_overlap(const struct rd_part *a, const struct rd_part *b, void *arg)
{
    const struct task *task = arg;
    const struct rd_whole *const *wholes = task->wholes;
    const struct rd_part *parts[2] = {a, b};
    uint32_t ndim = wholes[0]->ndim, outer = ndim;
    int64_t begin[RD_MAX_DIMS], end[RD_MAX_DIMS], index[RD_MAX_DIMS];
    for (uint32_t d = 0; d < ndim; d++) {
        index[d] = begin[d] = rd_max(a->offset[d], b->offset[d]);
        end[d] = rd_min(a->offset[d] + a->shape[d], b->offset[d] + b->shape[d]);
    }
    uint64_t count = 1;
    while (outer) {
        outer--;
        int64_t size = end[outer] - begin[outer];
        count *= (uint64_t)size;
        if (size != wholes[0]->shape[outer]) /* The dimensions before a partial one are not contiguous. */
            break;
    }
    if (rd_dtypes[parts[0]->record->dtype].bits < 8) /* Packed dtypes are compared as bytes, and have no shards. */
        count = parts[0]->record->nbytes;
    do {
        struct side sides[2];
        for (int i = 0; i < 2; i++) {
            const struct rd_kept *record = parts[i]->record;
            uint64_t element = flatten(index, parts[i]->offset, parts[i]->shape, ndim);
            sides[i] = (struct side){
                .batch = wholes[i]->batch,
                .record = record,
                .at = element * rd_dtype_bytes(record->dtype),
            };
        }
        int rc = add_run(task->measure, sides, count, flatten(index, NULL, wholes[0]->shape, ndim), task->bytes_only,
                         task->err);
        if (rc < 0)
            return rc;
    } while (next_index(index, begin, end, outer));
    return 0;
}

static double scale_for(const struct rd_whole *w)
{
    double largest = 0;
    for (const struct rd_part *p = w->parts; p < w->parts + w->count; p++)
        if (p->record->dtype == RD_F64 && p->record->has_stats && p->record->stats.numeric)
            largest = fmax(largest, fmax(fabs(p->record->stats.min.f), fabs(p->record->stats.max.f)));
    if (largest > 1e100)
        return 0x1p-600;
    if (largest > 0 && largest < 1e-100)
        return 0x1p600;
    return 1;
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
        if (d > axis)
            m->run *= (uint64_t)a->shape[d];
    }
    if (bytes_only || a->ndim < 2 || a->shape[axis] < MIN_CHANNELS || a->shape[axis] > MAX_CHANNELS ||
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
    if (!begin_measure(m, a, b, bytes_only))
        return rd_fail_memory(err);
    struct task task = {.measure = m, .wholes = {a, b}, .bytes_only = bytes_only, .err = err};
    return rd_whole_overlaps(a, b, add_overlap, &task);
}

double rd_measure_relative(const struct rd_measure *m)
{
    if (!m->gap.largest)
        return 0;
    double relative = sqrt(m->gap.error2 / m->gap.a2);
    return isnan(relative) ? INFINITY : relative;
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
            worst = (struct rd_channel){.number = i, .error = channel_error2(m, i, average)};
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
        if (is_live(m, i))
            live++;
        if (m->sums[i] < error * error * m->sums[m->channels + i])
            below++;
    }
    return live >= MIN_CHANNELS && 2 * below > live;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double rd_measure_cosine(const struct rd_measure *m)
{
    double cosine = (m->gap.a2 + m->gap.b2 - m->gap.error2) / 2 / sqrt(m->gap.a2) / sqrt(m->gap.b2);
    return isfinite(cosine) ? fmax(-1, fmin(cosine, 1)) : NAN;
}

json_t *rd_measure_object(struct rd_measure *m, const struct rd_whole *a)
{
    json_t *position = m->elements ? rd_position_array(m->position, a->shape, a->ndim) : json_array();
    double cosine = rd_measure_cosine(m);
    double relative = rd_measure_relative(m);
    double max_abs = m->gap.largest / m->scale;
    if (m->unlike) /* The sums leave out the elements that differ most, so these three are not known. */
        relative = cosine = max_abs = NAN;
    json_t *object = json_pack("{so so so so so so sI}", "relative_l2", rd_json_real(relative), "cosine",
                               rd_json_real(cosine), "max_abs", rd_json_real(max_abs), "position", position, "a",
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
