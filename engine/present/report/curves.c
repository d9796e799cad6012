#include "present/report/curves.h"

#include <math.h>
#include <stdlib.h>

#include "stats/stats.h"

#define MOST_POINTS 2048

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
    curve->may_be_clipped |= curve->norm.is_set && curve->norm_may_be_clipped;
    curve->norm.is_set = false;
}

/* Clipping hides a spike from the final norm, so the curve has the norm before it. */
static void add_norm(struct rd_curves *curves, struct rd_curve *curve, struct rd_sample sample,
                     const struct rd_record *record, const struct rd_facts *facts)
{
    if (!is_of_same_step(&curve->norm, &sample))
        end_norm(curves, curve);
    struct rd_unclipped norm = rd_unclipper_add_norm(&curves->unclipper, record, facts, curve->row);
    curve->norm = sample;
    curve->norm.value = norm.value;
    curve->norm_is_partial = facts->is_partial;
    curve->norm_may_be_clipped = norm.may_be_clipped;
}

static void end_passes(struct rd_curve *curve)
{
    curve->least_passes = curve->least_passes ? rd_min(curve->least_passes, curve->passes) : curve->passes;
    curve->most_passes = rd_max(curve->most_passes, curve->passes);
    curve->passes = 0;
}

static void count_pass(struct rd_curve *curve, struct rd_sample sample)
{
    if (!is_of_same_step(&curve->loss, &sample))
        end_passes(curve);
    curve->loss = sample;
    curve->passes++;
}

void rd_curves_add(struct rd_curves *curves, struct rd_reading *reading, const struct rd_record *record, size_t row)
{
    const struct rd_stats *stats = record->stats;
    if (!stats || !stats->numeric || (!stats->finite && !rd_stats_nonfinite(stats)))
        return;
    struct rd_sample sample = {.rank = record->rank, .step = record->step, .is_set = true};
    sample.value = rd_stats_nonfinite(stats) ? NAN : stats->mean;
    if (record->kind == RD_KIND_CLIP) {
        rd_unclipper_add_clip(&curves->unclipper, record);
        return;
    }
    struct rd_curve *curve = curve_of(curves, kind_of(record), row);
    if (curve && curve->kind == RD_KIND_LOSS)
        count_pass(curve, sample);
    if (curve && record->kind == RD_KIND_GRAD_NORM)
        add_norm(curves, curve, sample, record, rd_record_facts(reading, record));
    else if (curve)
        add_value(curves, curve, sample.step, sample.value);
}

void rd_curves_end(struct rd_curves *curves)
{
    for (size_t i = 0; i < curves->count; i++) {
        end_norm(curves, &curves->items[i]);
        end_passes(&curves->items[i]);
    }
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
        failed |= json_array_append_new(
            array, json_pack("{ss sI sb sb sI sI so}", "kind", rd_kind_text(curve->kind), "row", (json_int_t)curve->row,
                             "partial", curve->has_partial_norms, "may_be_clipped", curve->may_be_clipped,
                             "least_passes", (json_int_t)curve->least_passes, "most_passes",
                             (json_int_t)curve->most_passes, "points", points));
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
