#include "model/join.h"

#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PARTS (1 << 20)

/* The members of one portion, and the tensor that they make. */
struct group {
    const struct rd_member *members;
    size_t count, first_part;
    uint32_t ndim, term_count;
    int64_t shape[RD_MAX_DIMS];
    double divisor;
};

static const struct rd_shard_place *place_of(const struct rd_whole *w, const struct rd_kept *k)
{
    const struct rd_shard_place *place = rd_kept_facts(w->batch, k)->place;
    return place && place->form ? place : NULL;
}

bool rd_whole_has_places(const struct rd_whole *w)
{
    for (size_t i = 0; i < w->member_count; i++)
        if (place_of(w, w->members[i].record))
            return true;
    return false;
}

static bool have_same_bytes(const struct rd_kept *a, const struct rd_kept *b)
{
    return a->has_stats && b->has_stats && a->stats.hash == b->stats.hash && a->nbytes == b->nbytes &&
           a->payload == b->payload;
}

/* The functions from here on return RD_JOINED to go on. */

static int add_part(struct rd_whole *w, const struct rd_part *part)
{
    if (!rd_elements_of(part->box.shape, part->ndim))
        return RD_JOINED;
    if (w->count == MOST_PARTS)
        return RD_JOIN_MISFIT;
    if (w->count == w->capacity && !rd_grow(&w->parts, &w->capacity, w->count + 1, sizeof(*w->parts)))
        return -ENOMEM;
    w->parts[w->count++] = *part;
    return RD_JOINED;
}

static void begin_part(struct rd_part *part, const struct rd_whole *w, const struct rd_kept *k)
{
    struct rd_whole one;
    rd_whole_of_record(&one, part, w->batch, k);
}

/* Records with places */

/* Add a part for each choice of a span on the axes from this one on. `part` has the earlier axes already. */
static int add_spans(struct rd_whole *w, const struct rd_shard_place *place, struct rd_part part, uint32_t axis)
{
    if (axis == part.ndim)
        return add_part(w, &part);
    const struct rd_place_axis *own = &place->axes[axis];
    int64_t left = part.box.shape[axis];
    for (const struct rd_place_span *span = own->spans; span < own->spans + own->span_count; span++) {
        int64_t length = span->length < 0 ? left : span->length;
        if (length > left || span->start > own->size - length)
            return RD_JOIN_MISFIT;
        part.box.offset[axis] = span->start;
        part.box.shape[axis] = length;
        int rc = length ? add_spans(w, place, part, axis + 1) : RD_JOINED;
        if (rc)
            return rc;
        part.start += (uint64_t)(length * part.strides[axis]);
        left -= length;
    }
    return left ? RD_JOIN_MISFIT : RD_JOINED;
}

/* A stretch of the flattened tensor is a few boxes, each as large as can be. */
static int add_flat(struct rd_whole *w, const struct group *g, struct rd_part part, int64_t start)
{
    int64_t at = start, left = (int64_t)rd_kept_elements(part.record);
    if (start > (int64_t)rd_elements_of(g->shape, g->ndim) - left)
        return RD_JOIN_MISFIT;
    part.ndim = g->ndim;
    rd_dense_strides(part.strides, g->shape, g->ndim);
    int rc = RD_JOINED;
    for (int64_t count; left && !rc; at += count, left -= count) {
        bool is_cut = false;
        for (uint32_t d = 0; d < g->ndim; d++) {
            bool may_cut = !is_cut && at % part.strides[d] == 0 && part.strides[d] <= left;
            part.box.offset[d] = at / part.strides[d] % g->shape[d];
            part.box.shape[d] = is_cut ? g->shape[d] : 1;
            if (may_cut)
                part.box.shape[d] = rd_min(left / part.strides[d], g->shape[d] - part.box.offset[d]);
            is_cut |= may_cut;
        }
        part.start = (uint64_t)(at - start);
        count = (int64_t)rd_elements_of(part.box.shape, g->ndim);
        rc = add_part(w, &part);
    }
    return rc;
}

static bool is_place_in(const struct rd_shard_place *place, const struct group *g)
{
    for (uint32_t d = 0; d < g->ndim && place->ndim == g->ndim; d++)
        if (place->axes[d].size != g->shape[d])
            return false;
    return place->ndim == g->ndim && place->term_count == g->term_count && place->divisor == g->divisor;
}

/* A member with no place must be the whole tensor. */
static int add_placed(struct rd_whole *w, struct group *g, const struct rd_shard_place *first)
{
    uint64_t nbytes;
    g->ndim = first->ndim;
    g->term_count = first->term_count;
    g->divisor = first->divisor;
    for (uint32_t d = 0; d < g->ndim; d++)
        g->shape[d] = first->axes[d].size;
    int rc = rd_shape_bytes(RD_C128, g->shape, g->ndim, &nbytes) < 0 ? RD_JOIN_MISFIT : RD_JOINED;
    for (const struct rd_member *m = g->members; m < g->members + g->count && !rc; m++) {
        const struct rd_shard_place *place = place_of(w, m->record);
        struct rd_part part;
        begin_part(&part, w, m->record);
        part.term = place ? place->term : 0;
        if (!place)
            rc = part.ndim == g->ndim && rd_same_sizes(part.box.shape, g->shape, g->ndim) && g->term_count == 1
                     ? add_part(w, &part)
                     : RD_JOIN_MISFIT;
        else if (!is_place_in(place, g))
            rc = RD_JOIN_MISFIT;
        else if (place->form == RD_PLACE_FLAT)
            rc = add_flat(w, g, part, place->start);
        else if (m->record->nbytes)
            rc = part.ndim == g->ndim ? add_spans(w, place, part, 0) : RD_JOIN_MISFIT;
    }
    return rc;
}

/* Records without */

static bool fits_beside(const int64_t *shape, uint32_t ndim, const int64_t *other, uint32_t other_ndim, int axis)
{
    for (int d = 0; d < (int)ndim && ndim == other_ndim; d++)
        if (d != axis && shape[d] != other[d])
            return false;
    return ndim == other_ndim && axis < (int)ndim;
}

static int add_unplaced(struct rd_whole *w, struct group *g, struct rd_arrangement arrangement)
{
    int axis = g->count > 1 ? arrangement.members : RD_AS_COPIES, rc = RD_JOINED;
    g->ndim = g->members->record->ndim;
    memcpy(g->shape, rd_kept_shape(w->batch, g->members->record), g->ndim * sizeof(*g->shape));
    g->term_count = axis == RD_AS_TERMS ? (uint32_t)g->count : 1;
    g->divisor = 1;
    int64_t length = 0;
    for (size_t i = 0; i < g->count && !rc; i++) {
        struct rd_part part;
        begin_part(&part, w, g->members[i].record);
        if (!fits_beside(g->shape, g->ndim, part.box.shape, part.ndim, axis))
            return RD_JOIN_MISFIT;
        part.term = axis == RD_AS_TERMS ? (uint32_t)i : 0;
        size_t original = arrangement.skips_copies ? g->first_part : w->count;
        while (original < w->count && !have_same_bytes(w->parts[original].record, part.record))
            original++;
        if (axis >= 0) {
            part.box.offset[axis] = original < w->count ? w->parts[original].box.offset[axis] : length;
            if (original == w->count && ckd_add(&length, length, part.box.shape[axis]))
                return RD_JOIN_MISFIT;
        }
        rc = add_part(w, &part);
    }
    if (axis >= 0)
        g->shape[axis] = length;
    return rc;
}

/* Portions */

/* Cut the group's parts where its rows do not follow one another in the batch. A row has `unit` indexes of the axis. */
static int spread_rows(struct rd_whole *w, const struct group *g, int axis, int64_t unit, const uint32_t *places)
{
    int rc = RD_JOINED;
    for (size_t i = g->first_part, end = w->count; i < end && !rc; i++) {
        struct rd_part part = w->parts[i];
        int64_t begin = part.box.offset[axis], stop = begin + part.box.shape[axis];
        for (int64_t at = begin; at < stop && !rc; at += part.box.shape[axis]) {
            int64_t row = at / unit, after = row + 1;
            while (after * unit < stop && places[after] == places[after - 1] + 1)
                after++;
            part.box.offset[axis] = places[row] * unit + at % unit;
            part.box.shape[axis] = rd_min(after * unit, stop) - at;
            if (at == begin)
                w->parts[i] = part;
            else
                rc = add_part(w, &part);
            part.start += (uint64_t)(part.box.shape[axis] * part.strides[axis]);
        }
    }
    return rc;
}

/* The whole has the first group's shape, and on the axis of rows the sum of the earlier groups' lengths. */
static int stack_rows(struct rd_whole *w, const struct group *g, int axis, const struct rd_share *share)
{
    if (!share) {
        for (size_t i = g->first_part; i < w->count; i++)
            w->parts[i].box.offset[axis] += w->shape[axis];
        return ckd_add(&w->shape[axis], w->shape[axis], g->shape[axis]) ? RD_JOIN_MISFIT : RD_JOINED;
    }
    const struct rd_portion *portion = &share->portions[g->members->portion];
    int64_t unit = g->shape[axis] / portion->row_count, length;
    if (!unit || g->shape[axis] % portion->row_count || ckd_mul(&length, unit, share->row_count) ||
        (w->shape[axis] && w->shape[axis] != length))
        return RD_JOIN_MISFIT;
    w->shape[axis] = length;
    return spread_rows(w, g, axis, unit, share->rows + portion->first_row);
}

static int add_group(struct rd_whole *w, struct group *g, uint32_t number, struct rd_arrangement arrangement,
                     const struct rd_share *share)
{
    const struct rd_shard_place *place = NULL;
    for (size_t i = 0; i < g->count && !place; i++)
        place = place_of(w, g->members[i].record);
    int rc = place ? add_placed(w, g, place) : add_unplaced(w, g, arrangement), axis = arrangement.portions;
    if (rc)
        return rc;
    if (number == 0) {
        w->ndim = g->ndim;
        memcpy(w->shape, g->shape, g->ndim * sizeof(*g->shape));
        w->term_count = axis == RD_AS_TERMS ? 0 : g->term_count;
        w->divisor = g->divisor;
    }
    if (!fits_beside(w->shape, w->ndim, g->shape, g->ndim, axis) || g->divisor != w->divisor)
        return RD_JOIN_MISFIT;
    if (axis == RD_AS_TERMS) {
        for (size_t i = g->first_part; i < w->count; i++)
            w->parts[i].term += w->term_count;
        return ckd_add(&w->term_count, w->term_count, g->term_count) ? RD_JOIN_MISFIT : RD_JOINED;
    }
    if (axis >= 0 && number == 0)
        w->shape[axis] = 0;
    if (g->term_count != w->term_count)
        return RD_JOIN_MISFIT;
    return axis >= 0 ? stack_rows(w, g, axis, share) : RD_JOINED;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_rank_and_call(const void *left, const void *right)
{
    const struct rd_kept *a = ((const struct rd_member *)left)->record, *b = ((const struct rd_member *)right)->record;
    if (a->rank != b->rank || a->call != b->call)
        return a->rank != b->rank ? compare_numbers(a->rank, b->rank) : compare_numbers(a->call, b->call);
    return (a > b) - (a < b);
}

static int by_portion(const void *left, const void *right)
{
    const struct rd_member *a = left, *b = right;
    return a->portion != b->portion ? compare_numbers(a->portion, b->portion) : by_rank_and_call(a, b);
}

static int add_groups(struct rd_whole *w, struct rd_arrangement arrangement, const struct rd_share *share)
{
    bool is_one = arrangement.portions == RD_AS_ONE;
    qsort(w->members, w->member_count, sizeof(*w->members), is_one ? by_rank_and_call : by_portion);
    const struct rd_member *end = w->members + w->member_count;
    if (!is_one && end[-1].portion == RD_NONE)
        return RD_JOIN_MISFIT;
    int rc = RD_JOINED;
    uint32_t number = 0;
    for (const struct rd_member *m = w->members; m < end && !rc; number++) {
        struct group g = {.members = m, .first_part = w->count};
        for (; m < end && (is_one || m->portion == g.members->portion); m++)
            g.count++;
        rc = add_group(w, &g, number, arrangement, share);
    }
    return !rc && arrangement.portions == RD_AS_TERMS && share && number != share->count ? RD_JOIN_MISSING_SHARD : rc;
}

/* Whether the parts make the tensor */

static int by_box(const void *left, const void *right)
{
    const struct rd_part *a = left, *b = right;
    for (uint32_t d = 0; d < a->ndim; d++)
        if (a->box.offset[d] != b->box.offset[d])
            return a->box.offset[d] < b->box.offset[d] ? -1 : 1;
    return a->term != b->term ? compare_numbers(a->term, b->term) : (a->record > b->record) - (a->record < b->record);
}

static bool repeats(const struct rd_part *part, const struct rd_part *earlier)
{
    return part->start == earlier->start && have_same_bytes(part->record, earlier->record);
}

/* For the parts that have one term of one box. A replica that differs is a new version, so that it is seen. */
static void number_versions(struct rd_whole *w, struct rd_part *first, struct rd_part *end)
{
    struct rd_part *last = first;
    for (struct rd_part *p = first + 1; p < end; p++) {
        p->is_last_version = false;
        p->is_copy = repeats(p, first) || repeats(p, last);
        p->version = repeats(p, first) ? 0 : last->version + !p->is_copy;
        if (!p->is_copy)
            last = p;
    }
    first->is_last_version = false;
    last->is_last_version = true;
    w->version_count = rd_max(w->version_count, last->version + 1);
}

static bool overlap(const struct rd_part *a, const struct rd_part *b)
{
    for (uint32_t d = 0; d < a->ndim; d++)
        if (rd_max(a->box.offset[d], b->box.offset[d]) >=
            rd_min(a->box.offset[d] + a->box.shape[d], b->box.offset[d] + b->box.shape[d]))
            return false;
    return true;
}

/* The parts ascend along the first axis that is cut, so only neighbours there can meet. */
static bool overlaps_later(const struct rd_part *part, const struct rd_part *later, const struct rd_part *end)
{
    uint32_t axis = 0;
    while (axis + 1 < part->ndim && !end[-1].box.offset[axis])
        axis++;
    for (; later < end && later->box.offset[axis] < part->box.offset[axis] + part->box.shape[axis]; later++)
        if (overlap(part, later))
            return true;
    return false;
}

/* Boxes that do not overlap cover the tensor if their sizes add up to its size. */
static bool is_covered(struct rd_whole *w)
{
    struct rd_part *end = w->parts + w->count;
    uint64_t covered = 0;
    for (struct rd_part *box = w->parts, *p = box; box < end; box = p) {
        uint32_t terms = 0;
        for (; p < end && rd_same_box(p, box); terms++) {
            struct rd_part *first = p;
            while (p < end && p->term == first->term && rd_same_box(p, box))
                p++;
            number_versions(w, first, p);
        }
        if (terms != w->term_count || overlaps_later(box, p, end))
            return false;
        covered += rd_elements_of(box->box.shape, w->ndim);
    }
    return covered == rd_elements_of(w->shape, w->ndim);
}

static int by_record(const void *left, const void *right)
{
    const struct rd_part *a = left, *b = right;
    if (a->is_copy != b->is_copy)
        return a->is_copy ? 1 : -1;
    return a->record != b->record ? (a->record > b->record) - (a->record < b->record)
                                  : compare_numbers(a->start, b->start);
}

static int check_records(const struct rd_whole *w)
{
    const struct rd_dtype_info *dtype = &rd_dtypes[w->record->dtype];
    bool is_whole = rd_elements_of(w->shape, w->ndim) == rd_kept_elements(w->record) && w->term_count == 1;
    if ((!is_whole && dtype->bits < 8) || (w->term_count > 1 && dtype->family == RD_FAMILY_OPAQUE))
        return RD_JOIN_MISFIT;
    for (size_t i = 0; i < w->member_count; i++) {
        if (w->members[i].record->dtype != w->record->dtype)
            return RD_JOIN_MISFIT;
        if (w->members[i].record->attempt != w->record->attempt && !is_whole)
            return RD_JOIN_MIXED_ATTEMPTS;
    }
    return RD_JOINED;
}

int rd_whole_join(struct rd_whole *w, struct rd_arrangement arrangement, const struct rd_share *share)
{
    uint64_t nbytes;
    w->count = 0;
    w->version_count = 1;
    int rc = rd_grow(&w->parts, &w->capacity, 1, sizeof(*w->parts)) ? add_groups(w, arrangement, share) : -ENOMEM;
    if (!rc)
        rc = rd_shape_bytes(RD_C128, w->shape, w->ndim, &nbytes) < 0 ? RD_JOIN_MISFIT : check_records(w);
    if (rc)
        return rc;
    qsort(w->parts, w->count, sizeof(*w->parts), by_box);
    if (!is_covered(w))
        return RD_JOIN_MISSING_SHARD;
    if (!w->count) { /* The tensor is empty. */
        begin_part(&w->parts[w->count++], w, w->record);
        w->parts->ndim = w->ndim;
        memcpy(w->parts->box.shape, w->shape, sizeof(w->shape));
    }
    qsort(w->parts, w->count, sizeof(*w->parts), by_record);
    for (w->count_with_copies = w->count; w->parts[w->count - 1].is_copy;)
        w->count--;
    rd_whole_choose(w, 0, 1);
    return RD_JOINED;
}
