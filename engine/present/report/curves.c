#include "present/report/curves.h"

#include <math.h>
#include <stdlib.h>

#include "stats/stats.h"

#define MOST_POINTS 2048
#define NORM_ROUNDING 1e-4 /* Two norms of the same gradients agree to this, relatively. */

struct point {
    struct rd_step_range steps;
    double mean, least, greatest;
    int64_t peak_step; /* That of the greatest. */
    uint64_t count;    /* Of the finite values. */
    bool has_nonfinite;
};

static void merge_points(void *item, void *later)
{
    struct point *point = item;
    const struct point *other = later;
    point->has_nonfinite |= other->has_nonfinite;
    if (!other->count)
        return;
    if (!point->count || other->greatest > point->greatest) {
        point->greatest = other->greatest;
        point->peak_step = other->peak_step;
    }
    point->least = point->count ? rd_min(point->least, other->least) : other->least;
    point->count += other->count;
    double share = (double)other->count / (double)point->count;
    point->mean = point->mean * (1 - share) + other->mean * share;
}

static void add_value(struct rd_curves *curves, struct rd_curve *curve, int64_t step, double value)
{
    struct point one = {.mean = value, .least = value, .greatest = value, .peak_step = step};
    one.count = isfinite(value) ? 1 : 0;
    one.has_nonfinite = !isfinite(value);
    struct point *point = rd_timeline_add(&curve->points, step);
    if (point)
        merge_points(point, &one);
    else
        curves->lacks_memory = true;
}

/* A program that dumps a tensor as `loss` has declared its loss, and `attach` then records no other. */
static uint32_t kind_of(const struct rd_record *record)
{
    bool is_declared = record->kind == RD_KIND_TENSOR && !strcmp(record->name, rd_kind_text(RD_KIND_LOSS));
    return is_declared ? RD_KIND_LOSS : record->kind;
}

bool rd_curves_want(const struct rd_record *record)
{
    return rd_kind_scalar(kind_of(record));
}

/* Returns NULL if the kind has its fill of curves. */
static struct rd_curve *curve_of(struct rd_curves *curves, uint32_t kind, size_t row)
{
    size_t of_kind = 0;
    for (struct rd_curve *curve = curves->items; curve < curves->items + curves->count; curve++) {
        if (curve->row == row && curve->kind == kind)
            return curve;
        of_kind += curve->kind == kind;
    }
    if (of_kind == RD_CURVES_OF_A_KIND)
        return NULL;
    curves->items[curves->count] = (struct rd_curve){
        .kind = kind,
        .row = row,
        .points = {.item_bytes = sizeof(struct point), .most_items = MOST_POINTS, .merge = merge_points},
    };
    return &curves->items[curves->count++];
}

static bool is_of_same_step(const struct rd_sample *a, const struct rd_sample *b)
{
    return a->is_set && a->rank == b->rank && a->step == b->step;
}

static void end_norm(struct rd_curves *curves, struct rd_curve *curve)
{
    if (curve->norm.is_set)
        add_value(curves, curve, curve->norm.step, curve->norm.value);
    curve->has_partial_norms |= curve->norm.is_set && curve->norm_is_partial;
    curve->norm.is_set = false;
}

/* A loss scaler's scale is a power of two, and is in the norm after a backward pass but not in the final one. */
static double without_loss_scale(double norm, double clip, double final)
{
    double ratio = norm * clip / final, scale = exp2(round(log2(ratio)));
    return fabs(ratio / scale - 1) < NORM_ROUNDING ? norm / scale : norm;
}

/* Clipping hides a spike from the final norm, so a step has the norm after its last backward pass. The final one serves
 * if there is no other, or if the other is only a part. */
static void add_norm(struct rd_curves *curves, struct rd_curve *curve, struct rd_sample sample,
                     const struct rd_facts *facts)
{
    if (!is_of_same_step(&curve->norm, &sample))
        end_norm(curves, curve);
    bool has_clip = is_of_same_step(&curves->clip, &sample) && curves->clip.value > 0;
    bool has_own_clip = has_clip && !curves->is_clip_taken;
    curves->is_clip_taken |= facts->is_final;
    if (facts->is_final && curve->norm.is_set && curve->norm_is_partial == facts->is_partial) {
        curve->norm.value = without_loss_scale(curve->norm.value, has_clip ? curves->clip.value : 1, sample.value);
        return;
    }
    if (facts->is_final && has_own_clip)
        sample.value /= curves->clip.value;
    curve->may_be_clipped |= facts->is_final && !has_own_clip;
    curve->norm = sample;
    curve->norm_is_partial = facts->is_partial;
}

void rd_curves_add(struct rd_curves *curves, struct rd_reading *reading, const struct rd_record *record, size_t row)
{
    const struct rd_stats *stats = record->stats;
    if (!stats || !stats->numeric || (!stats->finite && !rd_stats_nonfinite(stats)))
        return;
    struct rd_sample sample = {.rank = record->rank, .step = record->step, .is_set = true};
    sample.value = rd_stats_nonfinite(stats) ? NAN : stats->mean;
    if (record->kind == RD_KIND_CLIP) {
        curves->clip = sample;
        curves->is_clip_taken = false;
        return;
    }
    struct rd_curve *curve = curve_of(curves, kind_of(record), row);
    if (curve && record->kind == RD_KIND_GRAD_NORM)
        add_norm(curves, curve, sample, rd_record_facts(reading, record));
    else if (curve)
        add_value(curves, curve, sample.step, sample.value);
}

void rd_curves_end(struct rd_curves *curves)
{
    for (size_t i = 0; i < curves->count; i++)
        end_norm(curves, &curves->items[i]);
}

/* As data.js reads it. The three values are null if none was finite. */
static json_t *point_array(const struct point *p)
{
    return json_pack("[II ooo I b]", (json_int_t)p->steps.first, (json_int_t)p->steps.last,
                     rd_json_real(p->count ? p->mean : NAN), rd_json_real(p->count ? p->least : NAN),
                     rd_json_real(p->count ? p->greatest : NAN), (json_int_t)p->peak_step, p->has_nonfinite);
}

json_t *rd_curves_array(const struct rd_curves *curves)
{
    json_t *array = json_array();
    int failed = 0;
    for (const struct rd_curve *curve = curves->items; curve < curves->items + curves->count; curve++) {
        json_t *points = json_array();
        for (size_t i = 0; i < curve->points.count; i++)
            failed |= json_array_append_new(points, point_array(rd_timeline_item(&curve->points, i)));
        failed |= json_array_append_new(array, json_pack("{ss sI sb sb so}", "kind", rd_kind_text(curve->kind), "row",
                                                         (json_int_t)curve->row, "partial", curve->has_partial_norms,
                                                         "may_be_clipped", curve->may_be_clipped, "points", points));
    }
    if (!failed)
        return array;
    json_decref(array);
    return NULL;
}

void rd_curves_free(struct rd_curves *curves)
{
    for (size_t i = 0; i < curves->count; i++)
        free(curves->items[i].points.items);
}
