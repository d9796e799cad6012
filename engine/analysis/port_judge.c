/* Finding the pair at which the error jumps. docs/ports.md gives the rules. */
#include <stdlib.h>
#include <string.h>

#include "analysis/port.h"
#include "analysis/port_rounding.h"

#define GROWTH 3.5       /* An op may multiply the error of the recent tensors by so much. */
#define ORDERLY_GROWTH 2 /* The same, if the error has a form that rounding cannot give. */
#define F32_ERROR 3e-5
#define ORDERLY_F32_ERROR 5e-6
#define MOST_LAST_ERROR 0.5
#define QUANTISED_ERROR 0.004
#define WRONG_TOKEN_ERROR 0.7
#define ROUTING_NOISE 1e-4 /* From here on, a token may go to another expert. */
#define EARLY_LAYERS 2
#define RECENT 8
#define LOOK_BACK 6

struct family_state {
    size_t last_good; /* 1 + the number of a pair. */
    double errors[2]; /* Of its last good pairs. */
    uint32_t good_layers, dropped;
};

struct judge {
    struct rd_port *port;
    struct rd_port_pair *pairs;
    size_t count;
    struct family_state *families; /* By A's. */
    size_t *precedents;            /* By pair: 1 + the good pair of its family before it. */
    size_t recent[RECENT];         /* The last good pairs, in a ring. */
    size_t good_count;
    struct rd_table sorts;   /* The sorts of op that have been seen. */
    double stated_rounding;  /* The most that either run states. */
    uint32_t deepest_family; /* The most layers in which one family has been good. */
    bool has_experts;
    double largest_good_error, largest_rise;
};

static bool is_judged(const struct rd_port_pair *pair)
{
    return !pair->is_dropped && pair->now.rows;
}

static struct family_state *family_of(const struct judge *j, size_t pair)
{
    uint32_t family = rd_pair_tensor(j->port, &j->pairs[pair], 0)->family;
    return family == RD_NONE ? NULL : &j->families[family];
}

/* 0 is the last good pair. */
static const struct rd_port_pair *good_pair(const struct judge *j, size_t back)
{
    return back < rd_min(j->good_count, RECENT) ? &j->pairs[j->recent[(j->good_count - 1 - back) % RECENT]] : NULL;
}

static int by_value(const void *left, const void *right)
{
    double x = *(const double *)left, y = *(const double *)right;
    return (x > y) - (x < y);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), by_value);
    return count ? values[count / 2] : 0;
}

static double usual_recent_error(const struct judge *j)
{
    double errors[RECENT];
    size_t count = 0;
    for (; good_pair(j, count); count++)
        errors[count] = good_pair(j, count)->now.error;
    return median(errors, count);
}

/* The error that the pair's inputs may have had, or that its like had in the layers before. */
static double reference_error(const struct judge *j, size_t pair)
{
    const struct family_state *family = family_of(j, pair);
    double error = family ? fmax(family->errors[0], family->errors[1]) : 0;
    for (size_t back = 0; good_pair(j, back); back++)
        error = fmax(error, good_pair(j, back)->now.error);
    return error;
}

/* An op that rounds does so from its first layer on. Without a family, an op is known by the widths that lead to it.
 * Returns 1 for the first of its sort, 0, or -ENOMEM. */
static int is_first_of_sort(struct judge *j, size_t pair)
{
    const struct family_state *family = family_of(j, pair);
    if (family) /* The other parts of a fused tensor are as new as its first. */
        return !family->good_layers ||
               (family->good_layers == 1 && j->pairs[family->last_good - 1].tensors[0] == j->pairs[pair].tensors[0]);
    size_t known = j->sorts.count;
    uint32_t widths[2] = {0};
    for (size_t back = 0; back < 2 && good_pair(j, back); back++)
        widths[back] = good_pair(j, back)->columns.count;
    int sort = rd_table_addf(&j->sorts, "%u %u %u", j->pairs[pair].columns.count, widths[0], widths[1]);
    return sort < 0 ? sort : (size_t)sort == known || j->good_count < RECENT || pair + 1 == j->count;
}

static double own_rounding(const struct judge *j, const struct rd_port_pair *pair)
{
    return fmax(rd_stated_rounding(rd_pair_tensor(j->port, pair, 0)->record),
                rd_stated_rounding(rd_pair_tensor(j->port, pair, 1)->record));
}

/* Rounding hits every token and every column, in all directions, whatever the value. Returns 1 if this error does not.
 * The first quantised weight can give nearly the same error to each row, since the rows share a few large values. */
static int is_orderly(struct judge *j, struct rd_port_pair *pair, bool is_first)
{
    const struct rd_port_error *now = &pair->now;
    if (now->elements < 32 || now->error <= own_rounding(j, pair) / 2)
        return 0;
    if (now->least_token_error < now->error / RD_SPARED || now->after_row_factors < now->error / 4)
        return 1;
    int rc = rd_port_measure_pair(j->port, pair, j->port->judged, true);
    if (rc < 0)
        return rc;
    struct rd_error_form form = rd_port_measure_form(&j->port->measure);
    if (now->error <= rd_dtype_rounding(form.shown_dtype) / 2)
        return 0;
    return form.curve_share > 0.5 || form.spared_column_share > 0.5 || form.offset_share > (is_first ? 0.99 : 0.8);
}

/* A mean over few tokens, or few elements, strays further. */
static double margin_of(const struct rd_port_error *error)
{
    return 1 + 0.5 / error->rows + 4 / sqrt((double)error->elements);
}

static int find_allowed_error(struct judge *j, size_t number, double *allowed)
{
    struct rd_port_pair *pair = &j->pairs[number];
    *allowed = j->port->options.tolerance;
    if (*allowed)
        return 0;
    int is_first = is_first_of_sort(j, number);
    if (is_first < 0)
        return rd_fail_memory(j->port->err);
    /* A new sort of op may read any earlier tensor, as cross-attention does. */
    double reference = is_first ? j->largest_good_error : reference_error(j, number), margin = margin_of(&pair->now);
    bool is_last = number + 1 == j->count;
    double unstated = j->deepest_family <= EARLY_LAYERS || is_last ? RD_UNSTATED_ROUNDING : RD_LATE_UNSTATED_ROUNDING;
    double rounding = fmax(own_rounding(j, pair), is_first ? fmax(j->stated_rounding, unstated) : F32_ERROR);
    double most = fmax(is_last ? MOST_LAST_ERROR : RD_TWIN_ERROR, j->stated_rounding);
    double growth =
        is_first && reference > QUANTISED_ERROR ? 2 * GROWTH : GROWTH; /* Some weights quantise far worse. */
    *allowed = fmin(margin * fmax(growth * reference, rounding), most);

    double if_orderly = margin * fmax(ORDERLY_GROWTH * reference, ORDERLY_F32_ERROR);
    int rc = pair->now.error > if_orderly && pair->now.error <= *allowed ? is_orderly(j, pair, is_first) : 0;
    if (rc > 0)
        *allowed = if_orderly;
    return rd_min(rc, 0);
}

static bool has_rival(const struct judge *j, size_t pair)
{
    for (size_t i = pair + 1; i < rd_min(j->count, pair + RECENT); i++)
        if (j->pairs[i].tensors[1] == j->pairs[pair].tensors[1])
            return true;
    return false;
}

/* Whether its like in the earlier layers had no twin, and nothing shows that this one is different. */
static bool never_had_twin(const struct judge *j, size_t pair)
{
    const struct family_state *family = family_of(j, pair);
    const struct rd_port_tensor *a = rd_pair_tensor(j->port, &j->pairs[pair], 0);
    if (!family || family->last_good)
        return false;
    return family->dropped ||
           (rd_port_member(&j->port->runs[0], a->family, a->layer - 1) != RD_NONE && has_rival(j, pair));
}

/* A wrong tensor raises the error of those that follow. One that only resembles its partner does not. */
static bool persists(const struct judge *j, size_t number)
{
    double errors[RECENT], own = j->pairs[number].now.error;
    size_t count = 0;
    for (size_t i = number + 1; i < j->count && count < RECENT; i++)
        if (is_judged(&j->pairs[i]) && !never_had_twin(j, i))
            errors[count++] = j->pairs[i].now.error;
    if (!count)
        return true;
    double after = median(errors, count), before = fmax(usual_recent_error(j), 1e-7);
    if (after <= 2 * before)
        return false;
    return after >= own / 8 || after > 2 * fmax(j->stated_rounding, RD_UNSTATED_ROUNDING) ||
           (after >= own / 300 && after > 30 * before);
}

/* Whether the family's tensors agree far better in most other layers, and so have true twins. */
static bool is_established(const struct judge *j, size_t number)
{
    const struct family_state *family = family_of(j, number);
    if (!family || j->pairs[number].basis == RD_BY_ORDER)
        return false;
    uint32_t others = 0, better = 0;
    for (size_t i = 0; i < j->count; i++) {
        if (i == number || family_of(j, i) != family || !j->pairs[i].now.rows ||
            j->pairs[i].columns.maps[0].offset != j->pairs[number].columns.maps[0].offset)
            continue;
        others++;
        better += j->pairs[i].now.error < j->pairs[number].now.error / 2;
    }
    return better && 3 * better >= 2 * others;
}

/* Among many tokens, the mean hides one that is wholly wrong. */
static bool has_wrong_token(const struct judge *j, const struct rd_port_pair *pair)
{
    double before = 0;
    for (size_t back = 0; good_pair(j, back); back++)
        before = fmax(before, good_pair(j, back)->now.largest_row_error);
    const struct family_state *family = family_of(j, (size_t)(pair - j->pairs));
    if (family && family->last_good)
        before = fmax(before, j->pairs[family->last_good - 1].now.largest_row_error);
    bool is_judged_by_token = !isnan(pair->now.least_token_error) && !j->port->options.tolerance && !j->has_experts;
    return is_judged_by_token && pair->now.largest_row_error > fmax(WRONG_TOKEN_ERROR, 3 * GROWTH * before);
}

static bool is_of_experts(const char *name)
{
    return strcasestr(name, "expert") || strcasestr(name, "moe");
}

/* Noise can send a token to another expert. That spoils its row, and shifts the rows that each expert gets. */
static bool may_be_rerouted(const struct judge *j, const struct rd_port_pair *pair, double allowed)
{
    if (!j->has_experts || j->port->options.tolerance || usual_recent_error(j) < ROUTING_NOISE || pair->now.nonfinite)
        return false;
    if (pair->now.worst_token)
        return pair->now.rows > 2 && pair->now.usual_error <= allowed / 1.5 &&
               pair->now.least_token_error <= allowed / GROWTH;
    return is_of_experts(rd_port_tap(&j->port->runs[0], pair->tensors[0])->name);
}

static void accept(struct judge *j, size_t number)
{
    struct rd_port_pair *pair = &j->pairs[number];
    pair->has_agreed = true;
    double rise = pair->now.error / fmax(reference_error(j, number), F32_ERROR / GROWTH);
    if (rise > fmax(j->largest_rise, GROWTH)) {
        j->largest_rise = rise;
        j->port->finding.rounded = number;
    }
    struct family_state *family = family_of(j, number);
    if (family) {
        family->good_layers += !family->last_good || j->pairs[family->last_good - 1].tensors[0] != pair->tensors[0];
        j->deepest_family = rd_max(j->deepest_family, family->good_layers);
        j->precedents[number] = family->last_good;
        family->last_good = number + 1;
        family->errors[1] = family->errors[0];
        family->errors[0] = pair->now.error;
    }
    j->largest_good_error = fmax(j->largest_good_error, pair->now.error);
    j->recent[j->good_count++ % RECENT] = number;
}

static bool has_interleaving(const struct rd_port_pair *pair)
{
    return pair->columns.maps[0].is_interleaved || pair->columns.maps[1].is_interleaved;
}

/* The pair of an earlier layer that has the same sort of twin, in another layout; or SIZE_MAX.
 * `earlier` is 1 + the family's last good pair before this one. */
static size_t other_layout_before(const struct judge *j, size_t number, size_t earlier)
{
    const struct rd_port_pair *pair = &j->pairs[number];
    uint32_t family_of_b = rd_pair_tensor(j->port, pair, 1)->family;
    for (int tried = 0; earlier && tried < RECENT && family_of_b != RD_NONE; tried++) {
        const struct rd_port_pair *other = &j->pairs[earlier - 1];
        if (rd_pair_tensor(j->port, other, 1)->family != family_of_b) {
            earlier = j->precedents[earlier - 1];
            continue;
        }
        bool is_same = has_interleaving(pair) == has_interleaving(other) &&
                       pair->columns.maps[0].offset == other->columns.maps[0].offset &&
                       (pair->now.is_transposed == other->now.is_transposed || pair->now.is_subset);
        return is_same ? SIZE_MAX : earlier - 1;
    }
    return SIZE_MAX;
}

/* A tensor can have the right values in the wrong place. Then only the op that reads it shows an error. */
static void look_for_misplaced_values(struct judge *j)
{
    struct rd_port_finding *finding = &j->port->finding;
    for (size_t back = 0; back < LOOK_BACK && good_pair(j, back); back++) {
        size_t number = (size_t)(good_pair(j, back) - j->pairs),
               precedent = other_layout_before(j, number, j->precedents[number]);
        if (j->pairs[number].usual_twin == RD_NONE && precedent == SIZE_MAX)
            continue;
        finding->fault = precedent == SIZE_MAX ? RD_FAULT_TWIN : RD_FAULT_LAYOUT;
        finding->first = number;
        finding->precedent = precedent;
        finding->last_good = good_pair(j, back + 1) ? (size_t)(good_pair(j, back + 1) - j->pairs) : SIZE_MAX;
    }
}

static void blame(struct judge *j, size_t number, double allowed, bool has_effect)
{
    struct rd_port_finding *finding = &j->port->finding;
    finding->fault = RD_FAULT_JUMP;
    finding->first = finding->jump = number;
    finding->last_good = j->good_count ? (size_t)(good_pair(j, 0) - j->pairs) : SIZE_MAX;
    finding->allowed = allowed;
    finding->error_before = usual_recent_error(j);
    finding->persists = has_effect;
}

/* RoPE turns the same columns in every layer. So this is a mistake even where noise hides its effect. */
static void check_interleaving(struct judge *j, size_t number)
{
    const struct family_state *family = family_of(j, number);
    size_t precedent = family ? other_layout_before(j, number, family->last_good) : SIZE_MAX;
    if (precedent == SIZE_MAX || has_interleaving(&j->pairs[precedent]) == has_interleaving(&j->pairs[number]))
        return;
    blame(j, number, j->pairs[number].allowed, true);
    j->port->finding.fault = RD_FAULT_LAYOUT;
    j->port->finding.precedent = precedent;
}

static int judge_pair(struct judge *j, size_t number)
{
    struct rd_port_pair *pair = &j->pairs[number];
    double allowed;
    int rc = find_allowed_error(j, number, &allowed);
    if (rc < 0)
        return rc;
    pair->allowed = allowed;
    if (pair->now.error <= allowed && has_wrong_token(j, pair)) {
        blame(j, number, allowed, true);
        j->port->finding.fault = RD_FAULT_TOKEN;
        return 0;
    }
    if (pair->now.error <= allowed) {
        check_interleaving(j, number);
        accept(j, number);
        return 0;
    }
    if (may_be_rerouted(j, pair, allowed)) {
        j->port->finding.rerouted++;
        if (pair->now.worst_token)
            accept(j, number);
        return 0;
    }
    bool has_effect = persists(j, number);
    bool agrees_but_for_nan = pair->now.distance <= allowed;
    if (pair->has_agreed || agrees_but_for_nan ||
        (!never_had_twin(j, number) && (has_effect || is_established(j, number)))) {
        blame(j, number, allowed, has_effect);
        look_for_misplaced_values(j);
        return 0;
    }
    pair->is_dropped = true;
    if (family_of(j, number))
        family_of(j, number)->dropped++;
    return 0;
}

static void survey_run(struct judge *j, int side)
{
    const struct rd_port_run *run = &j->port->runs[side];
    for (uint32_t i = rd_searched_pass(j->port, side)->first; i < rd_searched_pass(j->port, side)->end; i++) {
        j->stated_rounding = fmax(j->stated_rounding, rd_stated_rounding(run->tensors[i].record));
        j->has_experts |= is_of_experts(rd_port_tap(run, i)->name);
    }
}

int rd_port_judge(struct rd_port *port)
{
    struct judge j = {
        .port = port,
        .pairs = port->pairs.items,
        .count = port->pairs.count,
        .families = calloc(port->runs[0].family_count + 1, sizeof(*j.families)),
        .precedents = calloc(port->pairs.count + 1, sizeof(*j.precedents)),
    };
    survey_run(&j, 0);
    survey_run(&j, 1);
    int rc = j.families && j.precedents ? 0 : rd_fail_memory(port->err);
    for (size_t i = 0; i < j.count && rc == 0 && !port->finding.fault; i++)
        rc = is_judged(&j.pairs[i]) ? judge_pair(&j, i) : 0;
    free(j.families);
    free(j.precedents);
    rd_table_free(&j.sorts);
    return rc;
}
