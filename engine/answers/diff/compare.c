/* Whether two tensors are the same, close or different: by their hashes, their statistics or their values. */
#include <stdlib.h>

#include "answers/diff/diff.h"
#include "answers/values/cancelled.h"
#include "answers/values/narrowing.h"

#define MOST_REARRANGED_ELEMENTS (1u << 28) /* Both tensors are in memory for that. */

static bool is_damaged(const struct rd_whole *w)
{
    for (size_t i = 0; i < w->count; i++)
        if (w->parts[i].record->payload == RD_PAYLOAD_DAMAGED)
            return true;
    return false;
}

static uint32_t dtype_of(const struct rd_whole *w)
{
    return w->record->dtype;
}

static bool comparable_dtypes(const struct rd_whole *a, const struct rd_whole *b)
{
    uint32_t x = rd_dtypes[dtype_of(a)].family, y = rd_dtypes[dtype_of(b)].family;
    if (x == RD_FAMILY_OPAQUE || y == RD_FAMILY_OPAQUE)
        return dtype_of(a) == dtype_of(b);
    return (x == RD_FAMILY_COMPLEX) == (y == RD_FAMILY_COMPLEX);
}

enum hash_match { HASHES_UNKNOWN, HASHES_DIFFER, HASHES_SAME };

/* Hashes tell whether the bytes are the same only if both tensors are cut into the same parts. */
static enum hash_match compare_hashes(const struct rd_whole *a, const struct rd_whole *b)
{
    if (a->count != b->count || a->version_count > 1 || b->version_count > 1 ||
        a->scale / a->divisor != b->scale / b->divisor)
        return HASHES_UNKNOWN;
    enum hash_match match = HASHES_SAME;
    for (size_t i = 0; i < a->count; i++) {
        const struct rd_kept *x = a->parts[i].record, *y = b->parts[i].record;
        if (!x->has_stats || !y->has_stats || !rd_same_box(&a->parts[i], &b->parts[i]) ||
            a->parts[i].start != b->parts[i].start)
            return HASHES_UNKNOWN;
        if (x->dtype != y->dtype || x->stats.hash != y->stats.hash)
            match = HASHES_DIFFER;
    }
    return match == HASHES_DIFFER && a->term_count > 1 ? HASHES_UNKNOWN : match;
}

/* What is known of the weight with this record's name. It is NULL for lack of memory. */
static uint8_t *weight_layout(struct rd_diff *d, const struct rd_whole *a)
{
    const struct rd_tap_entry *tap = rd_kept_tap(a->batch, a->record);
    int number = rd_table_addf(&d->weight_names, "%s" RD_NOT_TEXT "%s", tap->model, tap->name);
    if (number < 0 || !rd_grow(&d->weight_layouts, &d->weight_capacity, (size_t)number + 1, 1))
        return NULL;
    return &d->weight_layouts[number];
}

/* An optimizer such as Adam makes whole steps of a cancelled gradient, so that bias differs too from then on. */
static int excuse_cancelled(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                            struct rd_comparison *j)
{
    uint32_t kind = rd_kept_tap(a->batch, a->record)->kind;
    if (a->ndim != 1 || !rd_kind_of_parameter(kind) || j->reason == RD_REASON_NONFINITE)
        return 0;
    uint8_t *known = weight_layout(d, a);
    if (!known)
        return -ENOMEM;
    bool is_cancelled =
        rd_are_cancelled((const struct rd_batch *[]){a->batch, b->batch},
                         (const struct rd_kept *[]){a->record, b->record}, j->is_measured ? &j->distance : NULL,
                         fmax(d->question.options.tolerance, rd_precisions[j->precision].tolerance));
    if (kind == RD_KIND_PARAM ? *known != RD_WEIGHT_CANCELLED : !is_cancelled)
        return 0;
    *known = RD_WEIGHT_CANCELLED;
    *j = j->is_measured ? (struct rd_comparison){.outcome = RD_CLOSE, .ground = RD_GROUND_CANCELLED, .error = NAN}
                        : rd_uncompared(RD_GROUND_NO_PAYLOAD);
    return 0;
}

/* Layouts */

static bool may_be_rearranged(const struct rd_whole *w, struct rd_axes *axes)
{
    const struct rd_kept *k = w->record;
    return rd_whole_is_plain(w) && k->ndim == w->ndim && k->payload == RD_PAYLOAD_PRESENT && rd_is_float(k->dtype) &&
           rd_kept_elements(k) >= RD_NARROW_ROW && rd_kept_elements(k) <= MOST_REARRANGED_ELEMENTS &&
           rd_axes_of(axes, w->batch, k);
}

/* Both tensors must be all there, but for padding. That is of the last axis, or of any in a weight. */
static bool is_whole_layout(const struct rd_whole *a, const struct rd_layout_match *layout)
{
    uint32_t bits = rd_layout_bits(layout);
    if (layout->score >= RD_ALIKE || bits & (RD_LAYOUT_SLICE | RD_LAYOUT_ROWS))
        return false;
    bool is_of_last_axis = !layout->views[0].is_transposed && layout->views[0].width == a->shape[a->ndim - 1];
    return !(bits & RD_LAYOUT_PADDED) || is_of_last_axis ||
           rd_kind_of_parameter(rd_kept_tap(a->batch, a->record)->kind);
}

/* Where the shapes are equal, the layout may as well be a mistake, unless the weight shows it. */
static void judge_layout(struct rd_diff *d, const struct rd_tensors *t, uint8_t *known, struct rd_comparison *j)
{
    uint32_t kind = rd_kept_tap(t->a->batch, t->a->record)->kind;
    bool is_shown = !rd_same_shape(t->a, t->b);
    d->findings.shapes_show_layouts |= is_shown && j->layout & RD_LAYOUT_TRANSPOSED && rd_kind_of_parameter(kind);
    if (!is_shown && (!rd_kind_of_parameter(kind) || (kind == RD_KIND_PARAM_GRAD && *known == RD_WEIGHT_AS_IS))) {
        j->outcome = RD_DIFFERENT;
        j->reason = RD_REASON_LAYOUT;
    } else if (j->outcome == RD_CLOSE) {
        j->outcome = is_shown ? RD_CLOSE : RD_UNCOMPARED;
        j->ground = is_shown ? RD_GROUND_LAYOUT : RD_GROUND_SQUARE_TRANSPOSE;
    }
    if (kind == RD_KIND_PARAM)
        *known = RD_WEIGHT_REARRANGED;
}

static int try_layout(struct rd_diff *d, const struct rd_tensors *t, struct rd_operands *operands,
                      struct rd_comparison *j, struct rd_error *err)
{
    const struct rd_stats *x = &t->a->stats, *y = &t->b->stats;
    struct rd_layout_match layout;
    rd_layout_find(&layout, operands, (struct rd_layout_choice){});
    for (int sign = 1; sign >= -1 && layout.score >= RD_ALIKE && x->l2 > 0 && y->l2 > 0; sign -= 2) {
        operands->scale = (float)(sign * y->l2 / x->l2);
        rd_layout_find(&layout, operands, (struct rd_layout_choice){});
    }
    if (!is_whole_layout(t->a, &layout) || (rd_same_shape(t->a, t->b) && !rd_layout_bits(&layout)))
        return 0;
    struct rd_tensors laid_out = *t;
    laid_out.layout = &layout;
    struct rd_comparison found = {
        .precision = j->precision, .allowed = j->allowed, .is_rearranged = true, .layout = rd_layout_bits(&layout)};
    int rc = rd_judge_values(d, &laid_out, NULL, &found, err);
    uint8_t *known = weight_layout(d, t->a);
    if (rc < 0 || !known)
        return rc < 0 ? rc : rd_fail_memory(err);
    if (found.outcome != RD_DIFFERENT)
        judge_layout(d, t, known, &found);
    *j = found;
    return 0;
}

/* `j` comes in as a difference, and stays so if no layout makes the two alike. */
static int compare_rearranged(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                              struct rd_comparison *j, struct rd_error *err)
{
    static const struct rd_segment all = {.is_whole = {true, true}, .is_plain = true};
    struct rd_operands operands = {.segment = &all, .scale = 1};
    if (!may_be_rearranged(a, &operands.axes[0]) || !may_be_rearranged(b, &operands.axes[1]))
        return 0;
    struct rd_tensors t = {.a = a, .b = b};
    float *values[2];
    int rc = 0;
    for (int side = 0; side < 2; side++) {
        const struct rd_whole *w = side ? b : a;
        uint64_t count = rd_kept_elements(w->record);
        t.values[side] = operands.values[side] = values[side] = malloc(count * sizeof(float));
        if (rc == 0)
            rc = values[side] ? rd_kept_floats(w->batch, w->record, values[side], count, err) : rd_fail_memory(err);
    }
    if (rc == 0)
        rc = try_layout(d, &t, &operands, j, err);
    free(values[0]);
    free(values[1]);
    return rc;
}

/* No other order of the elements changes the norm. */
static bool may_be_reordered(const struct rd_whole *a, const struct rd_whole *b, const struct rd_comparison *j)
{
    double x = a->stats.l2, y = b->stats.l2;
    return j->is_measured && j->error > RD_TWIN_ERROR && fabs(j->distance.cosine) < 0.5 &&
           fabs(x - y) <= j->allowed * x;
}

/* The steps of a comparison */

static int compare_with_tolerance(struct rd_diff *d, struct rd_whole *a, struct rd_whole *b, struct rd_whole *noise,
                                  struct rd_comparison *j, struct rd_error *err)
{
    rd_whole_take_stand_ins(a);
    rd_whole_take_stand_ins(b);
    if (noise)
        rd_whole_take_stand_ins(noise);
    bool has_noise = noise && rd_same_shape(a, noise) && comparable_dtypes(a, noise) && rd_whole_has_payload(noise);
    int rc = 0;
    if (rd_whole_has_payload(a) && rd_whole_has_payload(b))
        rc = rd_judge_values(d, &(struct rd_tensors){.a = a, .b = b}, has_noise ? noise : NULL, j, err);
    else
        rd_compare_stats(d, a, b, j);
    if (rc < 0 || (j->outcome != RD_DIFFERENT && j->ground != RD_GROUND_NOISE))
        return rc;
    if (excuse_cancelled(d, a, b, j) < 0)
        return rd_fail_memory(err);
    return j->outcome == RD_DIFFERENT && may_be_reordered(a, b, j) ? compare_rearranged(d, a, b, j, err) : 0;
}

/* `j` comes in as a difference of bytes, and stays so unless the payloads or the statistics say otherwise. */
static int compare_exactly(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                           struct rd_comparison *j, struct rd_error *err)
{
    if (!rd_whole_has_payload(a) || !rd_whole_has_payload(b)) {
        rd_compare_stats(d, a, b, j);
        return 0;
    }
    bool bytes_differ;
    int rc = rd_compare_bytes(d, a, b, &bytes_differ, err);
    if (rc == 0 && !bytes_differ)
        *j = (struct rd_comparison){.outcome = RD_IDENTICAL};
    return rc;
}

/* By default, an integer must be equal to its partner, even if that is a float. */
static void set_tolerance(struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                          struct rd_comparison *j)
{
    j->allowed = d->question.options.tolerance;
    if (rd_diff_is_exact(d) || !rd_precision_of_dtype(dtype_of(a)) || !rd_precision_of_dtype(dtype_of(b)))
        return;
    struct rd_expectation e = rd_expect(d, a, b);
    j->precision = e.precision;
    j->allowed = j->allowed ? j->allowed : e.floor;
}

static int compare(struct rd_diff *d, struct rd_whole *a, struct rd_whole *b, struct rd_whole *noise,
                   struct rd_comparison *j, struct rd_error *err)
{
    bool is_exact = rd_diff_is_exact(d) || rd_dtypes[dtype_of(a)].family == RD_FAMILY_OPAQUE;
    if (!rd_same_shape(a, b)) {
        j->reason = RD_REASON_SHAPE;
        set_tolerance(d, a, b, j);
        return is_exact ? 0 : compare_rearranged(d, a, b, j, err);
    }
    if (dtype_of(a) != dtype_of(b) && (is_exact || !comparable_dtypes(a, b))) {
        j->reason = RD_REASON_DTYPE;
        return 0;
    }
    enum hash_match hashes = compare_hashes(a, b);
    if (hashes == HASHES_SAME) {
        *j = (struct rd_comparison){.outcome = RD_IDENTICAL};
        return 0;
    }
    j->reason = RD_REASON_BYTES;
    set_tolerance(d, a, b, j);
    if (is_exact)
        return hashes == HASHES_DIFFER ? 0 : compare_exactly(d, a, b, j, err);
    return compare_with_tolerance(d, a, b, noise, j, err);
}

int rd_note_weight(struct rd_diff *d, const struct rd_whole *a)
{
    uint8_t *known = weight_layout(d, a);
    if (known && *known == RD_WEIGHT_UNSEEN)
        *known = RD_WEIGHT_AS_IS;
    return known ? 0 : -ENOMEM;
}

static bool are_stored_alike(const struct rd_whole *a, const struct rd_whole *b)
{
    if (a->record->has_stats && a->record->stats.hash == b->record->stats.hash && a->ndim == b->ndim)
        return true;
    const struct rd_facts *x = rd_kept_facts(a->batch, a->record), *y = rd_kept_facts(b->batch, b->record);
    return x->function_hash == y->function_hash && x->lacks_rows == y->lacks_rows;
}

/* Equal bytes do not show that the job's tensors were equal, nor other dtypes that they were not. */
static void allow_for_narrowing(const struct rd_diff *d, const struct rd_whole *a, const struct rd_whole *b,
                                struct rd_comparison *j)
{
    enum rd_ground ground = rd_narrowing_ground(&d->question.options, rd_narrowing_of_wholes(a, b));
    if (ground == RD_GROUND_TOO_NARROW && (j->outcome <= RD_CLOSE || j->reason == RD_REASON_DTYPE))
        *j = rd_uncompared(ground);
    else if (j->outcome <= RD_CLOSE && !j->ground)
        j->ground = ground;
}

int rd_compare_tensors(struct rd_diff *d, struct rd_whole *a, struct rd_whole *b, struct rd_whole *noise,
                       struct rd_comparison *j, struct rd_error *err)
{
    if (!are_stored_alike(a, b)) {
        *j = rd_uncompared(RD_GROUND_STORED_OTHERWISE);
        return 0;
    }
    *j = (struct rd_comparison){.outcome = RD_DIFFERENT, .error = NAN};
    bool is_reshaped = !rd_same_shape(a, b) && !rd_diff_is_exact(d) && rd_whole_reshape(b, a);
    if (noise && !rd_same_shape(a, noise))
        rd_whole_reshape(noise, a);
    struct rd_error problem;
    int rc = compare(d, a, b, noise, j, &problem);
    /* The indexes can show a difference, but their agreement does not vouch for bytes that are gone. */
    bool is_gone = is_damaged(a) || is_damaged(b);
    if (rc == -EBADMSG || rc == -ENOENT || (rc == 0 && j->outcome != RD_DIFFERENT && is_gone))
        *j = rd_uncompared(RD_GROUND_DAMAGE);
    else if (rc < 0)
        return rd_fail_with(err, &problem);
    if (is_reshaped && j->outcome == RD_IDENTICAL)
        j->outcome = RD_CLOSE;
    if (is_reshaped && !j->ground)
        j->ground = RD_GROUND_DIMENSIONS_OF_1;
    allow_for_narrowing(d, a, b, j);
    return 0;
}
