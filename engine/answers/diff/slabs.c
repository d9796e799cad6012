/* Reading two tensors side by side, in bounded memory. A tensor in several parts is put together a slab at a time. */
#include "answers/diff/diff.h"
#include "answers/values/rows.h"

#define MIN_CHANNELS 8
#define MAX_CHANNELS (1 << 20)
#define MAX_ROWS (1 << 18) /* A tensor with more has several in each row of the measure. */

#define SLAB_ELEMENTS (1 << 21)

struct task {
    struct rd_diff *diff;
    struct rd_measure *measure; /* Or NULL, if only the bytes are compared. */
    const struct rd_whole *wholes[2];
    bool bytes_differ;
    long double largest_gap; /* Of wide integers. */
    struct rd_error *err;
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
static void reveal_hidden_errors(struct task *task, const unsigned char *bytes[2], size_t count)
{
    struct rd_measure *m = task->measure;
    for (size_t i = 0; i < count; i++) {
        long double exact[2];
        for (int side = 0; side < 2; side++) {
            uint32_t dtype = task->wholes[side]->dtype;
            exact[side] = rd_number_exact(dtype, rd_dtype_widen(dtype, bytes[side] + i * rd_dtype_bytes(dtype)));
        }
        task->largest_gap = fmaxl(task->largest_gap, fabsl(exact[0] - exact[1]));
        if (exact[0] != exact[1] && m->values[0][i] == m->values[1][i])
            m->values[1][i] = nextafter(m->values[0][i], exact[1] > exact[0] ? INFINITY : -INFINITY);
    }
}

/* A slab has one index of the first axes, a stretch of the next, and all of the rest. So it is contiguous. */
bool rd_next_slab(struct rd_box *slab, const struct rd_whole *w, bool is_first)
{
    if (!w->ndim || !rd_elements_of(w->shape, w->ndim))
        return is_first && !w->ndim;
    uint32_t axis = w->ndim - 1;
    int64_t inner = 1;
    for (; axis > 0 && w->shape[axis] <= SLAB_ELEMENTS / inner; axis--)
        inner *= w->shape[axis];
    for (uint32_t d = 0; d < w->ndim && is_first; d++) {
        slab->offset[d] = 0;
        slab->shape[d] = d > axis ? w->shape[d] : 1;
    }
    for (uint32_t d = axis; !is_first; d--) {
        slab->offset[d] += slab->shape[d];
        if (slab->offset[d] < w->shape[d])
            break;
        if (d == 0)
            return false;
        slab->offset[d] = 0;
    }
    slab->shape[axis] = rd_min(SLAB_ELEMENTS / inner, w->shape[axis] - slab->offset[axis]);
    return true;
}

int rd_read_slab(struct rd_diff *d, int side, const struct rd_whole *w, const struct rd_box *slab, struct rd_error *err)
{
    size_t nbytes = rd_elements_of(slab->shape, w->ndim) * rd_dtype_bytes(w->dtype);
    if (!rd_grow(&d->slabs.bytes[side], &d->slabs.capacities[side], nbytes, 1))
        return rd_fail_memory(err);
    return rd_whole_fill(w, slab, d->slabs.bytes[side], err);
}

/* Add the `count` elements of a slab, which are those of the whole tensors from `first` on. */
static int add_slab(struct task *task, uint64_t first, uint64_t count)
{
    struct rd_measure *m = task->measure;
    const struct rd_whole *const *wholes = task->wholes;
    uint64_t lanes = lanes_of(wholes[0]->dtype);
    for (uint64_t done = 0, take; done < count && (m || !task->bytes_differ); done += take) {
        const unsigned char *bytes[2];
        take = m ? rd_min(count - done, RD_MEASURE_CHUNK / lanes) : count - done;
        for (int i = 0; i < 2; i++) {
            uint64_t size = rd_dtype_bytes(wholes[i]->dtype), nbytes;
            if (!rd_whole_is_plain(wholes[i])) {
                bytes[i] = task->diff->slabs.bytes[i] + done * size;
                continue;
            }
            int rc = rd_kept_view(wholes[i]->batch, wholes[i]->parts->record, (first + done) * size, &bytes[i], &nbytes,
                                  task->err);
            if (rc < 0)
                return rc;
            take = rd_min(take, nbytes >> __builtin_ctzll(size));
        }
        if (!task->bytes_differ)
            task->bytes_differ = memcmp(bytes[0], bytes[1], take * rd_dtype_bytes(wholes[0]->dtype)) != 0;
        for (int i = 0; i < 2 && m; i++)
            rd_kernels()->widen(rd_real_dtype(wholes[i]->dtype), bytes[i], take * lanes, m->values[i]);
        if (m && (is_wide_integer(wholes[0]->dtype) || is_wide_integer(wholes[1]->dtype)))
            reveal_hidden_errors(task, bytes, take);
        if (m && rd_measure_add(m, take * lanes, (first + done) * lanes) < 0)
            return rd_fail_memory(task->err);
    }
    return 0;
}

static int add_slabs(struct task *task)
{
    const struct rd_whole *a = task->wholes[0];
    task->bytes_differ = a->dtype != task->wholes[1]->dtype;
    if (rd_dtypes[a->dtype].bits < 8) /* Packed dtypes are compared as bytes, and have no shards. */
        return add_slab(task, 0, a->record->nbytes);
    struct rd_box slab;
    int rc = 0;
    for (uint64_t done = 0; rc == 0 && rd_next_slab(&slab, a, !done); done += rd_elements_of(slab.shape, a->ndim)) {
        for (int i = 0; i < 2 && rc == 0; i++)
            rc =
                rd_whole_is_plain(task->wholes[i]) ? 0 : rd_read_slab(task->diff, i, task->wholes[i], &slab, task->err);
        if (rc == 0)
            rc = add_slab(task, done, rd_elements_of(slab.shape, a->ndim));
    }
    return rc;
}

static double scale_for(const struct rd_whole *w)
{
    bool is_known = w->record->dtype == RD_F64 && w->has_stats && w->stats.numeric;
    double largest = is_known ? fmax(fabs(w->stats.min.f), fabs(w->stats.max.f)) : 0;
    if (largest > 1e100)
        return 0x1p-600;
    if (largest > 0 && largest < 1e-100)
        return 0x1p600;
    return 1;
}

/* A channel is a position in the last dimension; but in the second for four or more, as in a convolution. */
static struct rd_measure_plan plan_for(const struct rd_whole *a)
{
    const struct rd_kept *k = a->record;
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

int rd_measure_tensors(struct rd_diff *d, const struct rd_tensors *t, bool finds_form, bool *bytes_differ,
                       struct rd_error *err)
{
    struct rd_measure *m = &d->measure;
    struct task task = {.diff = d, .measure = m, .wholes = {t->a, t->b}, .bytes_differ = true, .err = err};
    struct rd_measure_plan plan = plan_for(t->a);
    if (t->layout)
        plan = (struct rd_measure_plan){
            .row_length = t->layout->columns.count, .channels = t->layout->columns.count, .run = 1};
    plan.finds_form = finds_form;
    plan.is_of_weights = rd_kind_of_parameter(rd_kept_tap(t->a->batch, t->a->record)->kind);
    plan.rows_are_tokens &= !plan.is_of_weights;
    if (rd_measure_begin(m, plan) < 0 || (t->layout && rd_measure_layout(m, t->layout, t->values) < 0))
        return rd_fail_memory(err);
    int rc = t->layout ? 0 : add_slabs(&task);
    rd_measure_end(m);
    if (task.largest_gap > 0 && isfinite(task.largest_gap))
        m->result.max_abs = (double)task.largest_gap;
    m->result.position /= lanes_of(t->a->record->dtype);
    *bytes_differ = task.bytes_differ;
    return rc;
}

int rd_compare_bytes(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b, bool *bytes_differ,
                     struct rd_error *err)
{
    struct task task = {.diff = d, .wholes = {a, b}, .err = err};
    int rc = add_slabs(&task);
    *bytes_differ = task.bytes_differ;
    return rc;
}
