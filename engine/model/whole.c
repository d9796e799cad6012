/* Making tensors of records. Shards are joined only if they come from one attempt, and have each element once. */
#include "model/whole.h"

#include <stdlib.h>
#include <string.h>

#include "stats/stats.h"

/* Check a record's place, and give the whole tensor's shape and the record's offset in it. */
static enum rd_layout read_place(const struct rd_shard_place *place, const struct rd_kept *k, const int64_t *own,
                                 int64_t *shape, int64_t *offset)
{
    uint64_t nbytes;
    if (place->form != RD_PLACE_SPANS || place->ndim != k->ndim || place->term_count > 1)
        return RD_LAYOUT_IRREGULAR;
    for (uint32_t i = 0; i < k->ndim; i++) {
        if (place->axes[i].span_count != 1)
            return RD_LAYOUT_IRREGULAR;
        shape[i] = place->axes[i].size;
        offset[i] = place->axes[i].spans->start;
    }
    if (rd_dtypes[k->dtype].bits < 8 || rd_shape_bytes(k->dtype, shape, k->ndim, &nbytes) < 0)
        return RD_LAYOUT_IRREGULAR;
    enum rd_layout layout = RD_LAYOUT_WHOLE;
    for (uint32_t i = 0; i < k->ndim; i++) {
        if (offset[i] > shape[i] - own[i])
            return RD_LAYOUT_IRREGULAR;
        if (own[i] != shape[i])
            layout = RD_LAYOUT_SLICES;
    }
    return layout;
}

/* Find where a record lies in its tensor. One that is no slice gets its own shape, and an offset of 0. */
static enum rd_layout locate(struct rd_batch *b, const struct rd_kept *k, int64_t *shape, int64_t *offset)
{
    const int64_t *own = rd_kept_shape(b, k);
    const struct rd_shard_place *place = rd_kept_facts(b, k)->place;
    enum rd_layout layout = place ? read_place(place, k, own, shape, offset) : RD_LAYOUT_WHOLE;
    if (layout == RD_LAYOUT_SLICES)
        return layout;
    for (uint32_t i = 0; i < k->ndim; i++) {
        shape[i] = own[i];
        offset[i] = 0;
    }
    return layout;
}

static bool fits_whole(const struct rd_whole *w, const struct rd_kept *k, const int64_t *shape)
{
    return k->ndim == w->ndim && k->dtype == w->parts->record->dtype &&
           !memcmp(shape, w->shape, k->ndim * sizeof(*shape));
}

int rd_whole_gather(struct rd_whole *w, struct rd_batch *b, uint32_t first, const char *model)
{
    w->batch = b;
    w->layout = RD_LAYOUT_WHOLE;
    w->ragged = false;
    w->count = 0;
    for (uint32_t i = first; i != RD_NONE; i = b->records[i].next) {
        const struct rd_kept *k = &b->records[i];
        if (model && strcmp(model, rd_kept_tap(b, k)->model) != 0)
            continue;
        if (w->count == w->capacity && !rd_grow(&w->parts, &w->capacity, w->count + 1, sizeof(*w->parts)))
            return -ENOMEM;
        int64_t shape[RD_MAX_DIMS];
        struct rd_part *part = &w->parts[w->count];
        part->record = k;
        memcpy(part->shape, rd_kept_shape(b, k), k->ndim * sizeof(int64_t));
        enum rd_layout own = locate(b, k, w->count ? shape : w->shape, part->offset);
        if (!w->count)
            w->ndim = k->ndim;
        else if (!fits_whole(w, k, shape))
            w->ragged = true;
        w->count++;
        w->layout = rd_max(w->layout, own);
    }
    if (w->ragged && w->layout == RD_LAYOUT_SLICES)
        w->layout = RD_LAYOUT_IRREGULAR;
    w->gathered = w->count;
    return 0;
}

int rd_whole_read(struct rd_whole *w, struct rd_sweep *sweep, struct rd_cursor *cursor, struct rd_error *err)
{
    struct rd_batch *b = &sweep->batches[sweep->count++];
    b->payload.fd = -ENOENT;
    int rc = rd_batch_read(sweep, &(struct rd_batch_reader){.batch = b, .cursor = cursor}, UINT64_MAX, err);
    if (rc < 0)
        return rc;
    for (uint32_t i = 1; i < b->count; i++)
        b->records[i - 1].next = i;
    bool is_gathered = rd_whole_gather(w, b, b->count ? 0 : RD_NONE, NULL) == 0 && !rd_sweep_lacks_memory(sweep);
    return is_gathered ? 0 : rd_fail_memory(err);
}

static int by_offset(const void *left, const void *right)
{
    const struct rd_part *a = left, *b = right;
    for (uint32_t d = 0; d < a->record->ndim; d++)
        if (a->offset[d] != b->offset[d])
            return a->offset[d] < b->offset[d] ? -1 : 1;
    return (a->record > b->record) - (a->record < b->record);
}

static bool is_copy(const struct rd_part *part, const struct rd_part *of, uint32_t ndim)
{
    const struct rd_kept *x = part->record, *y = of->record;
    return rd_same_slice(part, of, ndim) && x->has_stats && y->has_stats && x->stats.hash == y->stats.hash &&
           x->payload == y->payload;
}

/* Leave out the parts that add nothing: empty ones, and copies. A replica that differs stays, so that it is seen. */
static void drop_needless_parts(struct rd_whole *w)
{
    size_t kept = 0;
    for (size_t i = 0; i < w->count; i++) {
        struct rd_part part = w->parts[i];
        if (!part.record->nbytes || (kept && is_copy(&part, &w->parts[kept - 1], w->ndim)))
            continue;
        w->parts[i] = w->parts[kept];
        w->parts[kept++] = part;
    }
    w->count = rd_max(kept, (size_t)1);
}

static int is_partial_overlap(const struct rd_part *a, const struct rd_part *b, void *arg)
{
    (void)arg;
    return !rd_same_slice(a, b, a->record->ndim);
}

/* Slices that do not overlap cover the tensor if their sizes add up to its size. */
static bool is_covered(const struct rd_whole *w)
{
    uint64_t wanted = 0, covered = 0;
    rd_shape_bytes(w->parts->record->dtype, w->shape, w->ndim, &wanted);
    for (size_t i = 0; i < w->count; i++)
        if (i == 0 || !rd_same_slice(&w->parts[i], &w->parts[i - 1], w->ndim))
            covered += w->parts[i].record->nbytes;
    return covered == wanted && !rd_whole_overlaps(w, w, is_partial_overlap, NULL);
}

enum rd_join rd_whole_join(struct rd_whole *w)
{
    if (w->layout == RD_LAYOUT_IRREGULAR || w->ragged)
        return RD_JOIN_IRREGULAR;
    qsort(w->parts, w->count, sizeof(*w->parts), by_offset);
    drop_needless_parts(w);
    if (w->layout == RD_LAYOUT_WHOLE)
        return RD_JOINED;
    for (size_t i = 1; i < w->count; i++)
        if (w->parts[i].record->attempt != w->parts->record->attempt)
            return RD_JOIN_MIXED_ATTEMPTS;
    return is_covered(w) ? RD_JOINED : RD_JOIN_MISSING_SHARD;
}

static int by_rank(const void *rank, const void *part)
{
    uint32_t wanted = *(const uint32_t *)rank, found = ((const struct rd_part *)part)->record->rank;
    return (wanted > found) - (wanted < found);
}

void rd_whole_of_record(struct rd_whole *one, struct rd_part *part, struct rd_batch *batch, const struct rd_kept *k)
{
    part->record = k;
    one->batch = batch;
    one->parts = part;
    one->count = one->gathered = 1;
    one->ndim = k->ndim;
    for (uint32_t d = 0; d < one->ndim; d++) {
        one->shape[d] = part->shape[d] = rd_kept_shape(batch, k)[d];
        part->offset[d] = 0;
    }
}

void rd_whole_of_rank(struct rd_whole *one, struct rd_part *part, const struct rd_whole *all, uint32_t rank)
{
    const struct rd_part *found = bsearch(&rank, all->parts, all->count, sizeof(*all->parts), by_rank);
    rd_whole_of_record(one, part, all->batch, (found ? found : all->parts)->record);
}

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
    for (const struct rd_kept *other = k; k->has_stats && other-- > batch->records && other->step == k->step;) {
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
    int64_t squeezed[RD_MAX_DIMS] = {0};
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
    for (struct rd_part *part = w->parts; part < w->parts + w->count; part++) {
        respread(w, like, part->shape, 1);
        respread(w, like, part->offset, 0);
    }
    w->ndim = like->ndim;
    memcpy(w->shape, like->shape, like->ndim * sizeof(*w->shape));
    return true;
}

static bool overlap(const struct rd_part *a, const struct rd_part *b, uint32_t ndim)
{
    for (uint32_t d = 0; d < ndim; d++)
        if (rd_max(a->offset[d], b->offset[d]) >= rd_min(a->offset[d] + a->shape[d], b->offset[d] + b->shape[d]))
            return false;
    return true;
}

int rd_whole_overlaps(const struct rd_whole *a, const struct rd_whole *b,
                      int (*each)(const struct rd_part *a, const struct rd_part *b, void *arg), void *arg)
{
    /* The parts of both ascend along the first dimension that either is cut in, so only neighbours there can meet. */
    const struct rd_part *a_end = a->parts + a->count, *b_end = b->parts + b->count, *from = b->parts;
    uint32_t axis = 0;
    while (axis < a->ndim && !a_end[-1].offset[axis] && !b_end[-1].offset[axis])
        axis++;
    bool cut = axis < a->ndim;
    for (const struct rd_part *x = a->parts; x < a_end; x++) {
        while (cut && from < b_end && from->offset[axis] + from->shape[axis] <= x->offset[axis])
            from++;
        for (const struct rd_part *y = from; y < b_end; y++) {
            if (cut && y->offset[axis] >= x->offset[axis] + x->shape[axis])
                break;
            int rc = overlap(x, y, a->ndim) ? each(x, y, arg) : 0;
            if (rc)
                return rc;
        }
    }
    return 0;
}
