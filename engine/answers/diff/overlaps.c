/* Reading two tensors side by side, either of which may be in shards, in bounded memory. */
#include "answers/diff/diff.h"
#include "answers/values/rows.h"

#define MIN_CHANNELS 8
#define MAX_CHANNELS (1 << 20)
#define MAX_ROWS (1 << 18) /* A tensor with more has several in each row of the measure. */

struct task {
    struct rd_measure *measure; /* Or NULL, if only the bytes are compared. */
    const struct rd_whole *wholes[2];
    bool bytes_differ;
    long double largest_gap; /* Of wide integers. */
    struct rd_error *err;
};

struct side {
    struct rd_batch *batch;
    const struct rd_kept *record;
    uint64_t at; /* In bytes. */
};

/* A complex element has two values. */
static uint64_t lanes_of(uint32_t dtype)
{
    return rd_dtypes[dtype].family == RD_FAMILY_COMPLEX ? 2 : 1;
}

static bool is_wide_integer(uint32_t dtype)
{
    return rd_is_integer(dtype) && rd_dtypes[dtype].bits == 64;
}

/* Integers past 2^53 can differ and still be equal as doubles. Then B's value is moved by the least that shows. */
static void reveal_hidden_errors(struct task *task, const struct side sides[2], const unsigned char *bytes[2],
                                 size_t count)
{
    struct rd_measure *m = task->measure;
    for (size_t i = 0; i < count; i++) {
        long double exact[2];
        for (int side = 0; side < 2; side++) {
            uint32_t dtype = sides[side].record->dtype;
            exact[side] = rd_number_exact(dtype, rd_dtype_widen(dtype, bytes[side] + i * rd_dtype_bytes(dtype)));
        }
        task->largest_gap = fmaxl(task->largest_gap, fabsl(exact[0] - exact[1]));
        if (exact[0] != exact[1] && m->values[0][i] == m->values[1][i])
            m->values[1][i] = nextafter(m->values[0][i], exact[1] > exact[0] ? INFINITY : -INFINITY);
    }
}

/* Add `count` elements that are contiguous on both sides, and in the whole tensor from `position` on. */
static int add_run(struct task *task, struct side sides[2], uint64_t count, uint64_t position)
{
    struct rd_measure *m = task->measure;
    uint64_t lanes = lanes_of(sides[0].record->dtype);
    for (uint64_t take; count && (m || !task->bytes_differ); count -= take, position += take) {
        const unsigned char *bytes[2];
        take = m ? rd_min(count, RD_MEASURE_CHUNK / lanes) : count;
        for (int i = 0; i < 2; i++) {
            uint64_t nbytes;
            int rc = rd_kept_view(sides[i].batch, sides[i].record, sides[i].at, &bytes[i], &nbytes, task->err);
            if (rc < 0)
                return rc;
            take = rd_min(take, nbytes >> __builtin_ctz(rd_dtype_bytes(sides[i].record->dtype)));
        }
        if (!task->bytes_differ)
            task->bytes_differ = memcmp(bytes[0], bytes[1], take * rd_dtype_bytes(sides[0].record->dtype)) != 0;
        for (int i = 0; i < 2; i++) {
            uint32_t dtype = sides[i].record->dtype;
            if (m)
                rd_kernels()->widen(rd_real_dtype(dtype), bytes[i], take * lanes, m->values[i]);
            sides[i].at += take * rd_dtype_bytes(dtype);
        }
        if (m && (is_wide_integer(sides[0].record->dtype) || is_wide_integer(sides[1].record->dtype)))
            reveal_hidden_errors(task, sides, bytes, take);
        if (m && rd_measure_add(m, take * lanes, position * lanes) < 0)
            return rd_fail_memory(task->err);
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

/* Add the box that two parts share, in the longest runs that are contiguous. */
static int add_overlap(const struct rd_part *a, const struct rd_part *b, void *arg)
{
    struct task *task = arg;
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
        int rc = add_run(task, sides, count, flatten(index, NULL, wholes[0]->shape, ndim));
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
static struct rd_measure_plan plan_for(const struct rd_whole *a)
{
    const struct rd_kept *k = a->parts->record;
    struct rd_measure_plan plan = {.run = 1, .scale = scale_for(a)};
    uint32_t axis = a->ndim >= 4 ? 1 : a->ndim - 1;
    uint64_t elements = lanes_of(k->dtype);
    for (uint32_t d = 0; d < a->ndim; d++) {
        elements *= (uint64_t)a->shape[d];
        if (d > axis)
            plan.run *= (uint64_t)a->shape[d];
    }
    if (a->ndim >= 2 && a->shape[axis] >= MIN_CHANNELS && a->shape[axis] <= MAX_CHANNELS && lanes_of(k->dtype) == 1)
        plan.channels = (uint64_t)a->shape[axis];
    uint64_t width = a->ndim ? (uint64_t)a->shape[a->ndim - 1] : 1;
    plan.rows_are_tokens = a->ndim > 1 && a->ndim < 4 && width >= RD_NARROW_ROW && elements / width <= MAX_ROWS;
    plan.row_length = plan.rows_are_tokens ? width : rd_max(elements / MAX_ROWS, RD_MEASURE_CHUNK);
    return plan;
}

int rd_measure_tensors(struct rd_measure *m, const struct rd_tensors *t, bool finds_form, bool *bytes_differ,
                       struct rd_error *err)
{
    struct task task = {.measure = m, .wholes = {t->a, t->b}, .err = err};
    task.bytes_differ = t->layout || t->a->parts->record->dtype != t->b->parts->record->dtype;
    struct rd_measure_plan plan = plan_for(t->a);
    if (t->layout)
        plan = (struct rd_measure_plan){
            .row_length = t->layout->columns.count, .channels = t->layout->columns.count, .run = 1};
    plan.finds_form = finds_form;
    plan.is_of_weights = rd_kind_of_parameter(rd_kept_tap(t->a->batch, t->a->parts->record)->kind);
    plan.rows_are_tokens &= !plan.is_of_weights;
    if (rd_measure_begin(m, plan) < 0 || (t->layout && rd_measure_layout(m, t->layout, t->values) < 0))
        return rd_fail_memory(err);
    int rc = t->layout ? 0 : rd_whole_overlaps(t->a, t->b, add_overlap, &task);
    rd_measure_end(m);
    if (task.largest_gap > 0 && isfinite(task.largest_gap))
        m->result.max_abs = (double)task.largest_gap;
    m->result.position /= lanes_of(t->a->parts->record->dtype);
    *bytes_differ = task.bytes_differ;
    return rc;
}

int rd_compare_bytes(const struct rd_whole *a, const struct rd_whole *b, bool *bytes_differ, struct rd_error *err)
{
    struct task task = {.wholes = {a, b}, .err = err};
    int rc = rd_whole_overlaps(a, b, add_overlap, &task);
    *bytes_differ = task.bytes_differ;
    return rc;
}
