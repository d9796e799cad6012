#include "model/whole.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "stats/stats.h"

#define CHUNK_ELEMENTS 1024

int rd_whole_gather(struct rd_whole *w, struct rd_batch *b, uint32_t first, const char *model)
{
    w->batch = b;
    w->member_count = w->count = 0;
    for (uint32_t i = first; i != RD_NONE; i = b->records[i].next) {
        const struct rd_kept *k = &b->records[i];
        if (model && strcmp(model, rd_kept_tap(b, k)->model) != 0)
            continue;
        if (w->member_count == w->member_capacity &&
            !rd_grow(&w->members, &w->member_capacity, w->member_count + 1, sizeof(*w->members)))
            return -ENOMEM;
        w->members[w->member_count++] = (struct rd_member){.record = k, .portion = RD_NONE};
    }
    w->record = w->member_count ? w->members->record : NULL;
    return 0;
}

size_t rd_whole_drop_placeholders(struct rd_whole *w)
{
    size_t count = w->member_count, kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct rd_member member = w->members[i];
        if (rd_is_placeholder(rd_kept_tap(w->batch, member.record)->op_type))
            continue;
        w->members[i] = w->members[kept];
        w->members[kept++] = member;
    }
    if (!kept)
        return 0;
    w->member_count = kept;
    w->record = w->members->record;
    return count - kept;
}

void rd_whole_of_record(struct rd_whole *one, struct rd_part *part, struct rd_batch *batch, const struct rd_kept *k)
{
    one->batch = batch;
    one->record = part->record = k;
    one->members = NULL;
    one->member_count = 0;
    one->parts = part;
    one->count = one->count_with_copies = one->term_count = one->version_count = 1;
    one->divisor = 1;
    one->ndim = part->ndim = k->ndim;
    part->start = part->term = part->version = 0;
    part->is_last_version = true;
    part->is_copy = false;
    for (uint32_t d = 0; d < one->ndim; d++) {
        one->shape[d] = part->box.shape[d] = rd_kept_shape(batch, k)[d];
        part->box.offset[d] = 0;
    }
    rd_dense_strides(part->strides, one->shape, one->ndim);
    rd_whole_choose(one, 0, 1);
}

static int by_rank(const void *rank, const void *member)
{
    uint32_t wanted = *(const uint32_t *)rank, found = ((const struct rd_member *)member)->record->rank;
    return (wanted > found) - (wanted < found);
}

void rd_whole_of_rank(struct rd_whole *one, struct rd_part *part, const struct rd_whole *all, uint32_t rank)
{
    const struct rd_member *found = bsearch(&rank, all->members, all->member_count, sizeof(*found), by_rank);
    rd_whole_of_record(one, part, all->batch, (found ? found : all->members)->record);
}

void rd_whole_free(struct rd_whole *w)
{
    free(w->members);
    free(w->parts);
}

/* Statistics */

static bool is_less(uint32_t dtype, union rd_number a, union rd_number b)
{
    uint32_t family = rd_dtypes[dtype].family;
    return family == RD_FAMILY_SIGNED ? a.i < b.i : family == RD_FAMILY_UNSIGNED ? a.u < b.u : a.f < b.f;
}

void rd_stats_add(struct rd_stats *total, const struct rd_stats *s, uint32_t dtype)
{
    union rd_number min = s->min, max = s->max;
    if (s->finite && (!total->finite || is_less(dtype, min, total->min)))
        total->min = min;
    if (s->finite && (!total->finite || is_less(dtype, total->max, max)))
        total->max = max;
    if (s->finite) {
        total->mean += s->mean * (double)s->finite;
        total->l2 = hypot(total->l2, s->l2);
    }
    total->finite += s->finite;
    total->nan += s->nan;
    total->pos_inf += s->pos_inf;
    total->neg_inf += s->neg_inf;
    total->zeros += s->zeros;
    total->numeric &= s->numeric;
}

static void add_record_stats(struct rd_whole *w, const struct rd_kept *k)
{
    struct rd_stats stats = k->stats;
    bool as_reals = w->dtype == RD_F64;
    if (as_reals) {
        stats.min.f = rd_number_real(k->dtype, stats.min);
        stats.max.f = rd_number_real(k->dtype, stats.max);
    }
    rd_stats_add(&w->stats, &stats, as_reals ? RD_F64 : k->dtype);
}

static void combine_stats(struct rd_whole *w)
{
    struct rd_stats *total = &w->stats;
    double factor = w->scale / w->divisor;
    *total = (struct rd_stats){.numeric = 1};
    w->has_stats = true;
    for (const struct rd_part *p = w->parts; p < w->parts + w->count; p++) {
        w->has_stats &= p->record->has_stats;
        if (p->start == 0 && rd_part_is_in(p, w->version)) /* That counts each record once. */
            add_record_stats(w, p->record);
    }
    total->mean *= factor * w->term_count / (double)rd_max(total->finite, 1U);
    total->l2 = w->term_count > 1 ? NAN : total->l2 * factor;
    total->finite /= w->term_count;
    total->zeros /= w->term_count;
    if (w->dtype == RD_F64) {
        total->min.f *= factor;
        total->max.f *= factor;
    }
}

void rd_whole_choose(struct rd_whole *w, uint32_t version, double scale)
{
    const struct rd_kept *first = w->parts->record;
    w->version = rd_min(version, w->version_count - 1);
    w->scale = scale;
    w->dtype = w->term_count > 1 || scale != w->divisor ? RD_F64 : first->dtype;
    for (size_t i = 1; i < w->count; i++)
        if (w->parts[i].record->dtype != first->dtype)
            w->dtype = RD_F64;
    if (w->dtype == RD_F64 && rd_dtypes[first->dtype].family == RD_FAMILY_COMPLEX)
        w->dtype = RD_C128;
    if (rd_whole_is_plain(w)) {
        w->has_stats = first->has_stats;
        w->stats = first->stats;
    } else {
        combine_stats(w);
    }
}

/* Values */

int rd_part_runs(const struct rd_part *part, const struct rd_box *box, rd_run_visitor *each, void *arg)
{
    int64_t begin[RD_MAX_DIMS], end[RD_MAX_DIMS], index[RD_MAX_DIMS], box_strides[RD_MAX_DIMS];
    uint32_t ndim = part->ndim, outer = ndim;
    for (uint32_t d = 0; d < ndim; d++) {
        index[d] = begin[d] = rd_max(part->box.offset[d], box->offset[d]);
        end[d] = rd_min(part->box.offset[d] + part->box.shape[d], box->offset[d] + box->shape[d]);
        if (begin[d] >= end[d])
            return 0;
    }
    rd_dense_strides(box_strides, box->shape, ndim);
    int64_t count = 1;
    for (; outer > 0; outer--) { /* A run takes in the last axes, as far as they are contiguous on both sides. */
        int64_t size = end[outer - 1] - begin[outer - 1];
        if (size > 1 && (part->strides[outer - 1] != count || box_strides[outer - 1] != count))
            break;
        count *= size;
    }
    for (;;) {
        uint64_t in_record = part->start, in_box = 0;
        for (uint32_t d = 0; d < ndim; d++) {
            in_record += (uint64_t)((index[d] - part->box.offset[d]) * part->strides[d]);
            in_box += (uint64_t)((index[d] - box->offset[d]) * box_strides[d]);
        }
        int rc = each(arg, in_record, in_box, (uint64_t)count);
        uint32_t d = outer;
        for (; d > 0 && ++index[d - 1] == end[d - 1]; d--)
            index[d - 1] = begin[d - 1];
        if (rc || d == 0)
            return rc;
    }
}

struct filling {
    const struct rd_whole *whole;
    const struct rd_kept *record;
    void *to;
    bool is_computed;
    struct rd_error *err;
};

static int fill_run(void *arg, uint64_t in_record, uint64_t in_box, uint64_t count)
{
    const struct filling *f = arg;
    uint32_t dtype = f->record->dtype, size = rd_dtype_bytes(dtype);
    uint64_t lanes = rd_dtypes[dtype].family == RD_FAMILY_COMPLEX ? 2 : 1;
    for (uint64_t take; count; count -= take, in_record += take, in_box += take) {
        const unsigned char *bytes;
        int rc = rd_kept_view(f->whole->batch, f->record, in_record * size, &bytes, &take, f->err);
        if (rc < 0)
            return rc;
        take = rd_min(take / size, count);
        if (!f->is_computed) {
            memcpy((char *)f->to + in_box * size, bytes, take * size);
            continue;
        }
        double values[CHUNK_ELEMENTS], *sums = (double *)f->to + in_box * lanes;
        double factor = f->whole->scale / f->whole->divisor;
        take = rd_min(take, CHUNK_ELEMENTS / lanes);
        rd_kernels()->widen(rd_real_dtype(dtype), bytes, take * lanes, values);
        for (size_t i = 0; i < take * lanes; i++)
            sums[i] += values[i] * factor;
    }
    return 0;
}

int rd_whole_fill(const struct rd_whole *w, const struct rd_box *box, void *to, struct rd_error *err)
{
    struct filling f = {.whole = w, .to = to, .is_computed = w->term_count > 1 || w->scale != w->divisor, .err = err};
    for (size_t i = 0; i < w->count; i++)
        f.is_computed |= w->parts[i].record->dtype != w->dtype;
    if (f.is_computed)
        memset(to, 0, rd_elements_of(box->shape, w->ndim) * rd_dtype_bytes(w->dtype));
    int rc = 0;
    for (const struct rd_part *p = w->parts; p < w->parts + w->count && rc == 0; p++) {
        f.record = p->record;
        rc = rd_part_is_in(p, w->version) ? rd_part_runs(p, box, fill_run, &f) : 0;
    }
    return rc;
}

/* Stand-ins */

static bool widens_to(struct rd_batch *batch, const struct rd_kept *narrow, uint64_t hash)
{
    double wide[1024];
    float values[rd_countof(wide)];
    struct rd_tally tally;
    struct rd_stats stats;
    rd_tally_begin(&tally, RD_F32);
    for (uint64_t done = 0, count; done < narrow->nbytes; done += 2 * count) {
        const unsigned char *bytes;
        if (rd_kept_view(batch, narrow, done, &bytes, &count, NULL) < 0)
            return false;
        count = rd_min(count / 2, rd_countof(wide));
        rd_kernels()->widen(narrow->dtype, bytes, count, wide);
        for (size_t i = 0; i < count; i++)
            values[i] = (float)wide[i];
        rd_tally_add(&tally, rd_kernels(), values, count * sizeof(float));
    }
    rd_tally_end(&tally, &stats);
    return stats.hash == hash;
}

const struct rd_kept *rd_kept_stand_in(struct rd_batch *batch, const struct rd_kept *k)
{
    if (k->payload != RD_PAYLOAD_STATS_ONLY || k->nbytes <= RD_SMALL_TENSOR_BYTES ||
        !(rd_kept_tap(batch, k)->flags & RD_TAP_MODEL))
        return NULL;
    for (const struct rd_kept *other = k; k->has_stats && other-- > batch->records;) {
        if (other->step != k->step || other->rank != k->rank)
            break;
        if (other->payload != RD_PAYLOAD_PRESENT || !other->has_stats || rd_kept_elements(other) != rd_kept_elements(k))
            continue;
        if (other->dtype == k->dtype && other->stats.hash == k->stats.hash)
            return other;
        bool may_be_widened = k->dtype == RD_F32 && (other->dtype == RD_BF16 || other->dtype == RD_F16) &&
                              other->stats.min.f == k->stats.min.f && other->stats.max.f == k->stats.max.f;
        if (may_be_widened && widens_to(batch, other, k->stats.hash))
            return other;
    }
    return NULL;
}

void rd_whole_take_stand_ins(struct rd_whole *w)
{
    const struct rd_kept *record = NULL, *stand_in = NULL;
    bool has_taken = false;
    for (struct rd_part *p = w->parts; p < w->parts + w->count; p++) {
        if (p->record != record)
            stand_in = rd_kept_stand_in(w->batch, p->record);
        record = p->record;
        assert(record);
        p->record = stand_in ? stand_in : record;
        has_taken |= stand_in != NULL;
    }
    if (has_taken)
        rd_whole_choose(w, w->version, w->scale);
}

/* Shapes */

/* Copy the entries of `sizes` for the dimensions of the tensor that are not 1. Returns their number. */
static uint32_t squeeze(const struct rd_whole *w, const int64_t *sizes, int64_t *squeezed)
{
    uint32_t count = 0;
    for (uint32_t d = 0; d < w->ndim; d++)
        if (w->shape[d] != 1)
            squeezed[count++] = sizes[d];
    return count;
}

/* Move sizes to the dimensions that they have in `like`. Its dimensions of 1 get the filler. */
static void respread(const struct rd_whole *w, const struct rd_whole *like, int64_t *sizes, int64_t filler)
{
    int64_t squeezed[RD_MAX_DIMS] = {};
    squeeze(w, sizes, squeezed);
    for (uint32_t d = 0, next = 0; d < like->ndim; d++)
        sizes[d] = like->shape[d] == 1 ? filler : squeezed[next++];
}

bool rd_whole_reshape(struct rd_whole *w, const struct rd_whole *like)
{
    int64_t own[RD_MAX_DIMS], other[RD_MAX_DIMS];
    uint32_t ndim = squeeze(w, w->shape, own);
    if (ndim != squeeze(like, like->shape, other) || !rd_same_sizes(own, other, ndim))
        return false;
    for (struct rd_part *part = w->parts; part < w->parts + w->count_with_copies; part++) {
        respread(w, like, part->box.shape, 1);
        respread(w, like, part->box.offset, 0);
        respread(w, like, part->strides, 1);
        part->ndim = like->ndim;
    }
    w->ndim = like->ndim;
    memcpy(w->shape, like->shape, like->ndim * sizeof(*w->shape));
    return true;
}
