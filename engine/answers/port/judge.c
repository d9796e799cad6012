/* Finding the pair at which the error jumps. values/jumps.h weighs each pair. This gives it what is expected, and tells
 * a wrong tensor from two that only resemble each other: the first spoils those that follow. */
#include <stdlib.h>

#include "answers/port/stage.h"
#include "answers/values/cancelled.h"
#include "answers/values/narrowing.h"

static const struct {
    uint32_t spoiled;     /* So many wrong pairs close together show a mistake. Queries and keys can both resemble. */
    uint32_t unaffected;  /* So many good pairs after a suspect show that it has no effect. */
    double no_effect;     /* Of its error, which theirs must stay under for that to be sure. */
    double token_growth;  /* One token counts by itself if its error is so many times that of any token just before. */
    double routing_noise; /* From this level on, a token may go to another expert. */
    double unused;        /* Of a precision's rounding. An op whose like stayed under this does not round. */
    double no_trace;      /* Of its error. A later pair that agrees so well cannot have been computed from it. */
    uint32_t look_back;   /* Values in the wrong place show within so many pairs. */
    double unseen;        /* Of a precision's tolerance. Layers that have no records may bring in this level. */
    uint32_t many_layers; /* A run that has a tensor of so many leaves out none between them. */
    double felt;          /* No error so large leaves the log-probabilities as they were. */
} limits = {
    .spoiled = 3,
    .unaffected = 6,
    .no_effect = 0.1,
    .token_growth = 10,
    .routing_noise = 1e-4,
    .unused = 1e-3,
    .no_trace = 1e-3,
    .look_back = 6,
    .unseen = 0.25,
    .many_layers = 8,
    .felt = 0.02,
};

struct family_state {
    size_t last_good; /* 1 + the number of a pair. */
    double errors[2]; /* Of its last good pairs. */
    enum rd_precision precision;
    bool has_no_twins;
};

/* What is known of each pair that was judged. */
struct entry {
    size_t good_before; /* 1 + the good pair before it. */
    size_t like_before; /* 1 + the good pair of its family before it. */
    double level;       /* Of the good pairs before it. */
    double narrowing;   /* So much of its error may come from how it was stored. No later op has read that. */
    double after;       /* For a suspect: the largest error of the good pairs since. */
    bool leaves_no_trace;
    uint32_t goods_after; /* The number of those pairs. */
    enum rd_precision precision;
    bool is_suspect, has_no_effect;
};

struct judge {
    struct rd_port *port;
    const struct rd_port *upstream;
    struct rd_port_pair *pairs;
    size_t count;
    struct entry *entries;
    struct family_state *families; /* By A's. */
    bool *is_paired[2];
    uint32_t seen[2]; /* Each run's tensors before this have had their precision counted. */
    struct rd_trend trend;
    size_t last_good;     /* 1 + its number. */
    size_t first_suspect; /* Of those that are still open; or SIZE_MAX. */
    uint32_t suspect_count;
    bool is_rerouted;
    size_t upstream_next;
    struct rd_trend upstream_trend;
};

static struct family_state *family_of(const struct judge *j, size_t pair)
{
    uint32_t family = rd_pair_tensor(j->port, &j->pairs[pair], 0)->family;
    return family == RD_NONE ? NULL : &j->families[family];
}

static void set_aside(struct judge *j, size_t number, enum rd_ground ground)
{
    const struct rd_port_tensor *tensor = rd_pair_tensor(j->port, &j->pairs[number], 0);
    if (tensor->is_asked)
        rd_set_aside_kept(&j->port->common->ledger, ground, j->port->runs[0].batch, tensor->record);
}

/* What is expected */

static enum rd_precision computed_in(const struct rd_port_run *run, uint32_t tensor)
{
    const struct rd_kept *record = run->tensors[tensor].record;
    return rd_computed_precision(record->dtype, rd_kept_facts(run->batch, record));
}

static double narrowing_of(const struct rd_port *port, const struct rd_port_pair *pair)
{
    const struct rd_kept *a = rd_pair_tensor(port, pair, 0)->record, *b = rd_pair_tensor(port, pair, 1)->record;
    double rms = fmax(a->stats.l2 / sqrt((double)rd_kept_elements(a)), b->stats.l2 / sqrt((double)rd_kept_elements(b)));
    return rd_narrowing_error((struct rd_batch *[]){port->runs[0].batch, port->runs[1].batch},
                              (const struct rd_kept *[]){a, b}, rms);
}

/* Of the pair itself, and of the tensors with no twin since the last pair. */
static enum rd_precision fresh_precision(struct judge *j, const struct rd_port_pair *pair)
{
    const struct rd_port_common *common = j->port->common;
    enum rd_precision precision = rd_coarser(common->question.precision, common->shown);
    for (int side = 0; side < 2; side++) {
        struct rd_port_run *run = &j->port->runs[side];
        precision = rd_coarser(precision, computed_in(run, pair->tensors[side]));
        for (uint32_t *i = &j->seen[side]; *i < pair->tensors[side] && j->port->stage == RD_STAGE_FORWARD; ++*i)
            if (!j->is_paired[side][run->tensors[*i].original] && rd_port_is_distinctive(&run->tensors[*i]))
                precision = rd_coarser(precision, computed_in(run, *i));
    }
    return rd_port_is_backward(j->port) ? rd_coarser(precision, common->precision) : precision;
}

/* A parameter's gradient is made from the gradients that A has just before it. */
static double inherited_error(struct judge *j, const struct rd_port_pair *pair)
{
    const struct rd_port *upstream = j->upstream;
    if (!upstream || upstream->stage == RD_STAGE_FORWARD)
        return upstream ? upstream->largest_level : 0;
    for (; j->upstream_next < upstream->pairs.count; j->upstream_next++) {
        const struct rd_port_pair *other = &upstream->pairs.items[j->upstream_next];
        if (rd_pair_tensor(upstream, other, 0)->record->seq > rd_pair_tensor(j->port, pair, 0)->record->seq)
            return rd_trend_reference(&j->upstream_trend);
        if (other->has_agreed && other->now.rows)
            rd_trend_add(&j->upstream_trend, other->agreed_error);
    }
    return fmax(upstream->largest_level, rd_trend_reference(&j->upstream_trend));
}

static bool may_follow_unseen_layers(const struct judge *j, size_t number)
{
    const struct family_state *family = family_of(j, number);
    bool has_many = family && family->last_good;
    for (int side = 0; side < 2 && has_many; side++)
        has_many = rd_port_member(&j->port->runs[side], rd_pair_tensor(j->port, &j->pairs[number], side)->family,
                                  limits.many_layers - 1) != RD_NONE;
    return j->port->common->is_sparse && !has_many;
}

static struct rd_expectation expect(struct judge *j, size_t number, enum rd_precision fresh)
{
    const struct rd_port *port = j->port;
    const struct rd_port_common *common = port->common;
    const struct rd_port_pair *pair = &j->pairs[number];
    const struct family_state *family = family_of(j, number);
    bool has_like = family && family->last_good;
    bool is_updated = port->stage == RD_STAGE_WEIGHTS && common->is_later_step; /* It has its gradients' errors. */
    double inherited = fmax(inherited_error(j, pair), common->drift);
    /* A new sort of op may read any earlier tensor, as cross-attention does. */
    double like = fmax(has_like ? fmax(family->errors[0], family->errors[1]) : port->largest_level, pair->agreed_error);
    struct rd_expectation e = {
        .is_gradient = rd_port_is_backward(port) || is_updated,
        .is_sum = port->stage == RD_STAGE_SUMS || is_updated,
        .is_result = port->stage == RD_STAGE_FORWARD && number + 1 == j->count,
        .has_other_zeros = rd_have_other_zeros(&rd_pair_tensor(port, pair, 0)->record->stats,
                                               &rd_pair_tensor(port, pair, 1)->record->stats),
        .has_drifted = common->is_later_step && common->both_learn,
        .precision = rd_coarser(rd_coarser(fresh, common->precision), RD_PRECISION_F32),
        .rounding = rd_precisions[rd_coarser(fresh, RD_PRECISION_F32)].rounding,
        .floor = common->is_later_step ? rd_precisions[RD_PRECISION_F32].tolerance : 0,
        .level = fmax(rd_trend_level(&j->trend), j->trend.count > RD_TREND_LENGTH / 2 ? 0 : inherited),
        .reference = fmax(fmax(rd_trend_reference(&j->trend), like), inherited),
    };
    /* Both runs may read the same narrow weights, and compute in f32. Only an op of the same type can show that. */
    bool has_type = *rd_port_tap(&port->runs[0], pair->tensors[0])->op_type;
    if (has_like && has_type && family->precision == fresh && like < limits.unused * e.rounding && !e.is_gradient)
        e.rounding = rd_precisions[RD_PRECISION_F32].rounding;
    if (may_follow_unseen_layers(j, number)) {
        e.level = fmax(e.level, limits.unseen * rd_precisions[e.precision].tolerance);
        e.reference = fmax(e.reference, e.level);
    }
    e.rounding += j->entries[number].narrowing;
    e.floor += j->entries[number].narrowing;
    return e;
}

/* A tensor that was dumped in f32 may have been computed in less. Then its values show that, and its twin's do not. */
static int find_shown(struct judge *j, const struct rd_port_pair *pair, enum rd_precision *coarser)
{
    enum rd_precision shown[2] = {RD_PRECISION_F32, RD_PRECISION_F32};
    for (int side = 0; side < 2; side++) {
        struct rd_port_run *run = &j->port->runs[side];
        uint32_t number = pair->tensors[side];
        const float *values = NULL;
        int rc = run->tensors[number].record->dtype == RD_F32 ? rd_port_values(run, number, &values, j->port->err) : 0;
        if (rc < 0)
            return rc;
        if (values)
            shown[side] = rd_precision_shown(values, rd_kept_elements(run->tensors[number].record),
                                             (size_t)rd_port_width(run, number));
    }
    *coarser = shown[0] == shown[1] ? RD_PRECISION_EXACT : rd_coarser(shown[0], shown[1]);
    return 0;
}

/* Weighing */

static int weigh_by_rules(struct judge *j, size_t number, enum rd_precision fresh, enum rd_weight *weight)
{
    struct rd_port_pair *pair = &j->pairs[number];
    struct rd_port_common *common = j->port->common;
    struct rd_expectation e = expect(j, number, fresh);
    enum rd_precision shown = RD_PRECISION_EXACT;
    int rc = pair->error > rd_allowance_for(&e, &pair->now).orderly && fresh <= RD_PRECISION_F32
                 ? find_shown(j, pair, &shown)
                 : 0;
    if (shown > fresh && pair->error <= rd_precisions[shown].rounding) {
        common->shown = fresh = shown;
        e = expect(j, number, fresh);
    }
    struct rd_form form;
    bool has_form = !pair->now.nonfinite && rd_needs_form(&e, &pair->now, pair->error);
    if (rc == 0 && has_form)
        rc = rd_port_measure_pair(j->port, pair, j->port->judged, true);
    if (rc < 0)
        return rc;
    if (has_form)
        form = rd_form_of(&common->measure, e.level);
    *weight = rd_weigh(&e, &pair->now, pair->error, has_form ? &form : NULL);
    struct rd_allowance allowance = rd_allowance_for(&e, &pair->now);
    pair->allowed = *weight == RD_ORDERLY ? allowance.orderly : allowance.allowed;
    j->entries[number].precision = fresh;
    return 0;
}

static int weigh(struct judge *j, size_t number, enum rd_weight *weight)
{
    struct rd_port_pair *pair = &j->pairs[number];
    const struct rd_port_common *common = j->port->common;
    enum rd_precision fresh = fresh_precision(j, pair);
    double narrowing = narrowing_of(j->port, pair);
    j->entries[number] = (struct entry){
        .good_before = j->last_good, .level = rd_trend_level(&j->trend), .narrowing = narrowing, .precision = fresh};
    double noise = rd_noise_of(common->noise, j->port, pair);
    /* A mean over few tokens strays, and all of a token's gradients stray together. */
    double margin = (1 + 2 / (double)pair->now.rows) * (rd_port_is_backward(j->port) ? 2 : 1);
    pair->allowed = narrowing + fmax(margin * rd_allowed_by_noise(noise, pair->now.elements),
                                     rd_precisions[RD_PRECISION_F32].rounding);
    if (!rd_noise_can_judge(noise, pair->allowed, pair->error)) {
        if (!common->question.options.tolerance)
            return weigh_by_rules(j, number, fresh, weight);
        pair->allowed = narrowing + common->question.options.tolerance;
    }
    *weight = pair->error <= pair->allowed ? RD_EXPLAINED : RD_JUMP;
    return 0;
}

/* Among many tokens, the mean hides one that is wholly wrong. */
static bool has_wrong_token(const struct judge *j, size_t number)
{
    const struct rd_port_pair *pair = &j->pairs[number];
    const struct family_state *family = family_of(j, number);
    double before = family && family->last_good ? j->pairs[family->last_good - 1].now.largest_row_error : 0;
    size_t good = j->last_good;
    for (int back = 0; good && back < RD_TREND_LENGTH; back++, good = j->entries[good - 1].good_before)
        before = fmax(before, j->pairs[good - 1].now.largest_row_error);
    bool is_by_token = pair->worst_token && pair->columns.count >= RD_NARROW_ROW && j->port->stage == RD_STAGE_FORWARD;
    return is_by_token && !j->port->common->question.options.tolerance &&
           pair->now.largest_row_error > fmax(RD_TWIN_ERROR, limits.token_growth * before);
}

/* Findings */

static void blame(struct judge *j, size_t number, enum rd_port_fault fault)
{
    const struct entry *entry = &j->entries[number];
    j->port->finding = (struct rd_port_finding){
        .fault = fault,
        .first = number,
        .jump = number,
        .last_good = entry->good_before - 1,
        .allowed = j->pairs[number].allowed,
        .level = entry->level,
        .precision = rd_coarser(entry->precision, j->port->common->precision),
    };
    j->pairs[number].is_dropped = false;
}

/* The pair of an earlier layer that has the same sort of twin, in another layout; or SIZE_MAX.
 * `earlier` is 1 + the family's last good pair before this one. */
static size_t other_layout_before(const struct judge *j, size_t number, size_t earlier)
{
    const struct rd_port_pair *pair = &j->pairs[number];
    uint32_t family_of_b = rd_pair_tensor(j->port, pair, 1)->family;
    for (int tried = 0; earlier && tried < RD_TREND_LENGTH && family_of_b != RD_NONE; tried++) {
        const struct rd_port_pair *other = &j->pairs[earlier - 1];
        if (rd_pair_tensor(j->port, other, 1)->family != family_of_b) {
            earlier = j->entries[earlier - 1].like_before;
            continue;
        }
        uint32_t compared = RD_LAYOUT_INTERLEAVED | (rd_pair_has_rows(pair) ? 0 : RD_LAYOUT_TRANSPOSED);
        bool is_same = !((pair->layout ^ other->layout) & compared) &&
                       pair->columns.maps[0].offset == other->columns.maps[0].offset;
        return is_same ? SIZE_MAX : earlier - 1;
    }
    return SIZE_MAX;
}

/* A tensor can have the right values in the wrong place. Then only the op that reads it shows an error. */
static void blame_jump(struct judge *j, size_t jump)
{
    struct rd_port_finding *finding = &j->port->finding;
    blame(j, jump, RD_FAULT_JUMP);
    size_t good = j->port->stage == RD_STAGE_FORWARD ? j->entries[jump].good_before : 0;
    for (uint32_t back = 0; good && back < limits.look_back; back++, good = j->entries[good - 1].good_before) {
        size_t number = good - 1, precedent = other_layout_before(j, number, j->entries[number].like_before);
        if ((j->pairs[number].usual_twin == RD_NONE && precedent == SIZE_MAX) ||
            !rd_pair_tensor(j->port, &j->pairs[number], 0)->is_asked)
            continue;
        finding->fault = precedent == SIZE_MAX ? RD_FAULT_TWIN : RD_FAULT_LAYOUT;
        finding->first = number;
        finding->precedent = precedent;
        finding->last_good = j->entries[number].good_before - 1;
    }
}

/* RoPE turns the same columns in every layer. So this is a mistake even where noise hides its effect. */
static void check_interleaving(struct judge *j, size_t number)
{
    const struct family_state *family = family_of(j, number);
    size_t precedent =
        family && j->port->stage == RD_STAGE_FORWARD ? other_layout_before(j, number, family->last_good) : SIZE_MAX;
    if (precedent == SIZE_MAX || !((j->pairs[precedent].layout ^ j->pairs[number].layout) & RD_LAYOUT_INTERLEAVED))
        return;
    blame(j, number, RD_FAULT_LAYOUT);
    j->port->finding.precedent = precedent;
}

/* Suspects */

static void clear_suspect(struct judge *j, size_t number)
{
    j->entries[number].is_suspect = false;
    j->entries[number].has_no_effect = j->pairs[number].is_dropped = true;
    if (family_of(j, number))
        family_of(j, number)->has_no_twins = true;
    j->suspect_count--;
}

/* A good pair has come. */
static void age_suspects(struct judge *j, size_t good)
{
    size_t first = SIZE_MAX;
    for (size_t i = j->first_suspect; i < good; i++) {
        struct entry *entry = &j->entries[i];
        if (!entry->is_suspect)
            continue;
        entry->after = fmax(entry->after, j->pairs[good].error);
        entry->leaves_no_trace |= j->pairs[good].error < limits.no_trace * j->pairs[i].error;
        if (++entry->goods_after == limits.unaffected || good + 1 == j->count)
            clear_suspect(j, i);
        else
            first = rd_min(first, i);
    }
    j->first_suspect = first;
}

static bool have_one_name(const struct judge *j, const struct rd_port_pair *pair)
{
    return !strcmp(rd_port_tap(&j->port->runs[0], pair->tensors[0])->name,
                   rd_port_tap(&j->port->runs[1], pair->tensors[1])->name);
}

/* A suspect that spoiled nothing is a mistake all the same, if its like in the other layers are twins. */
static void review_suspects(struct judge *j, size_t end)
{
    for (size_t i = 0; i < end; i++) {
        const struct entry *entry = &j->entries[i];
        if (!entry->has_no_effect)
            continue;
        if (family_of(j, i) && family_of(j, i)->last_good && j->pairs[i].basis != RD_BY_ORDER &&
            !entry->leaves_no_trace) {
            blame_jump(j, i);
            return;
        }
        bool is_sure = (entry->leaves_no_trace || entry->after < limits.no_effect * j->pairs[i].error) &&
                       !have_one_name(j, &j->pairs[i]);
        if (!j->port->finding.fault)
            set_aside(j, i, is_sure ? RD_GROUND_NO_TWINS : RD_GROUND_DOUBTFUL_TWINS);
    }
}

static void accept(struct judge *j, size_t number)
{
    struct rd_port_pair *pair = &j->pairs[number];
    struct rd_port_common *common = j->port->common;
    double error = j->is_rerouted && pair->worst_token ? pair->now.usual_row_error : pair->error;
    double narrowing = j->entries[number].narrowing;
    if (narrowing)
        set_aside(j, number, rd_narrowing_ground(&common->question.options, narrowing));
    if (error <= narrowing)
        error = fmin(error, rd_precisions[j->entries[number].precision].rounding);
    pair->has_agreed = true;
    pair->agreed_error = error;
    common->ledger.passed += rd_pair_tensor(j->port, pair, 0)->is_asked;
    if (error > 0)
        common->precision = rd_coarser(common->precision, j->entries[number].precision);
    struct family_state *family = family_of(j, number);
    if (family) {
        j->entries[number].like_before = family->last_good;
        *family = (struct family_state){
            .last_good = number + 1, .errors = {error, family->errors[0]}, .precision = j->entries[number].precision};
    }
    if (error > 0 || !j->trend.count)
        rd_trend_add(&j->trend, error);
    j->port->largest_level = fmax(j->port->largest_level, rd_trend_level(&j->trend));
    j->last_good = number + 1;
    age_suspects(j, number);
}

/* Whether more than their values shows that the two belong together. */
static bool are_surely_twins(const struct judge *j, size_t number)
{
    const struct rd_port_pair *pair = &j->pairs[number];
    const struct family_state *family = family_of(j, number);
    if (pair->has_agreed || pair->apart <= pair->allowed || pair->basis == RD_BY_FORWARD || pair->basis == RD_BY_NAMES)
        return true;
    if (!rd_port_has_tokens(j->port))
        return pair->basis != RD_BY_ORDER;
    return family && family->last_good && pair->basis != RD_BY_ORDER;
}

/* A tensor that is so far off would have changed the log-probabilities. */
static bool is_refuted_by_ends(const struct judge *j, size_t number)
{
    const struct rd_port_common *common = j->port->common;
    enum rd_precision precision = rd_coarser(j->entries[number].precision, common->precision);
    return common->ends_agree && j->pairs[number].error > fmax(rd_precisions[precision].tolerance, limits.felt);
}

static void suspect(struct judge *j, size_t number)
{
    const struct family_state *family = family_of(j, number);
    if (are_surely_twins(j, number)) {
        /* An open suspect is the likelier cause, unless good pairs have come since that it should have spoiled. */
        bool is_earlier = j->suspect_count && j->entries[j->first_suspect].goods_after < limits.spoiled;
        blame_jump(j, is_earlier ? j->first_suspect : number);
        return;
    }
    j->entries[number].is_suspect = true;
    j->suspect_count++;
    if (!rd_port_has_tokens(j->port)) {
        j->entries[number].after = INFINITY;
        clear_suspect(j, number);
    } else if (is_refuted_by_ends(j, number)) {
        j->entries[number].leaves_no_trace = true;
        clear_suspect(j, number);
    } else if (family && family->has_no_twins) {
        j->entries[number].after = fmax(rd_trend_reference(&j->trend), 0);
        clear_suspect(j, number);
    } else {
        j->first_suspect = rd_min(j->first_suspect, number);
        if (j->suspect_count >= limits.spoiled)
            blame_jump(j, j->first_suspect);
    }
}

/* Excuses for a pair that rounding does not explain */

static bool is_cancelled(const struct judge *j, const struct rd_port_pair *pair)
{
    const struct rd_kept *a = rd_pair_tensor(j->port, pair, 0)->record, *b = rd_pair_tensor(j->port, pair, 1)->record;
    enum rd_precision precision = rd_coarser(j->port->common->precision, RD_PRECISION_F32);
    if (j->port->stage ==
        RD_STAGE_WEIGHTS) /* Adam makes whole steps of such a gradient, so a later bias may be anything. */
        return j->port->common->is_later_step && a->ndim == 1 && fabs(pair->now.row_cosine) < 0.5;
    const struct rd_batch *batches[] = {j->port->runs[0].batch, j->port->runs[1].batch};
    return rd_are_cancelled(batches, (const struct rd_kept *[]){a, b}, &pair->now, rd_precisions[precision].tolerance);
}

static int find_excuse(struct judge *j, size_t number, enum rd_ground *ground)
{
    struct rd_port *port = j->port;
    const struct rd_port_pair *pair = &j->pairs[number];
    *ground = RD_NO_GROUND;
    if (pair->now.nonfinite)
        return 0;
    if (!rd_port_has_tokens(port)) {
        const struct rd_segment *segment = port->searched;
        bool may_be_updated = port->runs[0].passes[segment->pass[0]].follows_gradients ||
                              port->runs[1].passes[segment->pass[1]].follows_gradients;
        if (is_cancelled(j, pair))
            *ground = RD_GROUND_CANCELLED;
        else if (may_be_updated)
            *ground = RD_GROUND_WEIGHT_AT_OTHER_TIME;
        return 0;
    }
    bool is_noisy = rd_trend_level(&j->trend) >= limits.routing_noise && !port->common->question.options.tolerance;
    bool spares_most = pair->now.rows > 2 && pair->now.usual_row_error <= pair->allowed / 1.5 &&
                       pair->now.usual_row_error < pair->now.largest_row_error / 4;
    if (port->stage != RD_STAGE_FORWARD || !is_noisy || (pair->worst_token && !spares_most))
        return 0;
    int rc = rd_port_excuse_routing(port, pair, ground);
    j->is_rerouted |= *ground != RD_NO_GROUND;
    return rc;
}

/* A trainer adds a low-rank adapter's result to that of its base layer, where an engine has merged the two weights.
 * If the run does not say so, the adapter's two tensors come next: a narrow one, and one as wide as the base layer's.
 */
static bool precedes_adapter(const struct judge *j, const struct rd_port_pair *pair)
{
    int side = !j->port->common->alignment.engine;
    const struct rd_port_run *run = &j->port->runs[side];
    int64_t width = rd_port_width(run, pair->tensors[side]);
    bool has_narrow = false;
    uint32_t end = rd_min(rd_searched_pass(j->port, side)->end, pair->tensors[side] + 4);
    for (uint32_t i = pair->tensors[side] + 1; i < end && j->port->common->alignment.engine >= 0; i++) {
        if (run->tensors[i].original != i && !has_narrow) /* At first, every adapter gives the same zeros. */
            continue;
        if (j->is_paired[side][i])
            return false;
        if (has_narrow && rd_port_width(run, i) == width)
            return true;
        has_narrow = rd_port_width(run, i) < width;
    }
    return false;
}

static int judge_pair(struct judge *j, size_t number)
{
    struct rd_port_pair *pair = &j->pairs[number];
    enum rd_weight weight;
    enum rd_ground excuse = RD_NO_GROUND;
    int rc = weigh(j, number, &weight);
    if (rc < 0)
        return rc;
    if (weight != RD_EXPLAINED && !pair->now.nonfinite && precedes_adapter(j, pair)) {
        pair->is_dropped = true;
        set_aside(j, number, j->port->common->ends_agree ? RD_GROUND_NO_TWINS : RD_GROUND_DOUBTFUL_TWINS);
        return 0;
    }
    bool is_wrong = weight == RD_JUMP || weight == RD_ORDERLY, is_by_token = !is_wrong && has_wrong_token(j, number);
    if (weight != RD_EXPLAINED || is_by_token)
        rc = find_excuse(j, number, &excuse);
    if (!excuse && weight == RD_TOO_NOISY)
        j->port->common->noisiest = fmax(j->port->common->noisiest, pair->error);
    if (excuse || weight == RD_TOO_NOISY)
        set_aside(j, number, excuse ? excuse : RD_GROUND_NOISE);
    if (rc < 0 || (excuse && !pair->worst_token) ||
        (is_wrong && !excuse && !rd_pair_tensor(j->port, pair, 0)->is_asked))
        return rc;
    if (is_wrong && !excuse) {
        suspect(j, number);
    } else if (is_by_token && !excuse && rd_pair_tensor(j->port, pair, 0)->is_asked) {
        blame(j, number, RD_FAULT_TOKEN);
    } else {
        check_interleaving(j, number);
        accept(j, number);
    }
    return 0;
}

int rd_port_judge(struct rd_port *port, const struct rd_port *upstream)
{
    struct judge j = {
        .port = port,
        .upstream = upstream,
        .pairs = port->pairs.items,
        .count = port->pairs.count,
        .entries = calloc(port->pairs.count + 1, sizeof(*j.entries)),
        .families = calloc(port->runs[0].family_count + 1, sizeof(*j.families)),
        .is_paired = {rd_port_list_paired(port, 0), rd_port_list_paired(port, 1)},
        .seen = {rd_searched_pass(port, 0)->first, rd_searched_pass(port, 1)->first},
        .first_suspect = SIZE_MAX,
    };
    port->largest_level = 0;
    int rc = j.entries && j.families && j.is_paired[0] && j.is_paired[1] ? 0 : rd_fail_memory(port->err);
    for (size_t i = 0; i < j.count && rc == 0 && !port->finding.fault; i++)
        rc = !j.pairs[i].is_dropped && j.pairs[i].now.rows ? judge_pair(&j, i) : 0;
    if (rc == 0 && !port->finding.fault && j.suspect_count) /* Nothing good follows. */
        blame_jump(&j, j.first_suspect);
    if (rc == 0)
        review_suspects(&j, port->finding.fault ? port->finding.first : j.count);
    free(j.entries);
    free(j.families);
    free(j.is_paired[0]);
    free(j.is_paired[1]);
    return rc;
}
