#include "analysis/origins.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "stats/stats.h"

static const char *const roles[] = {"loss", "output", "gradient", "weight", NULL};

/* None of these can turn -inf into +inf. So if one gives +inf from a mask, it has overflowed. */
static const char *const rising_operators[] = {"exp", "exp_", "exp2",   "expm1",     "add",      "add_",
                                               "sum", "mean", "cumsum", "logsumexp", "_to_copy", NULL};

static const char *find_text(const char *const *texts, const char *text)
{
    while (text && *texts && strcmp(*texts, text) != 0)
        texts++;
    return text ? *texts : NULL;
}

/* The table of bad records */

struct key {
    char text[RD_MAX_NAME_BYTES + 64];
};

static struct key key_of(const char *name, const char *kind, json_int_t index, json_int_t call)
{
    struct key key;
    snprintf(key.text, sizeof(key.text), "%lld %lld %.8s %s", call, index, kind, name);
    return key;
}

static const struct rd_bad_operand *look_up(const struct rd_origins *origins, int64_t step, struct key key)
{
    for (size_t i = 0; i < rd_countof(origins->steps); i++) {
        const struct rd_bad_step *bad = &origins->steps[i];
        int number = bad->step == step ? rd_table_find(&bad->keys, key.text) : -ENOENT;
        if (number >= 0)
            return &bad->operands[number];
    }
    return NULL;
}

static void clear_step(struct rd_bad_step *bad)
{
    rd_table_free(&bad->keys);
    free(bad->operands);
    *bad = (struct rd_bad_step){0};
}

static void go_to_step(struct rd_origins *origins, const struct rd_record *record)
{
    if (record->attempt != origins->attempt) {
        clear_step(&origins->steps[0]);
        clear_step(&origins->steps[1]);
        origins->attempt = record->attempt;
    }
    if (record->step == origins->steps[0].step)
        return;
    clear_step(&origins->steps[1]);
    origins->steps[1] = origins->steps[0];
    origins->steps[0] = (struct rd_bad_step){.step = record->step};
}

static int remember(struct rd_bad_step *bad, struct key key, const struct rd_bad_operand *operand)
{
    if (!rd_grow(&bad->operands, &bad->capacity, bad->keys.count + 1, sizeof(*bad->operands)))
        return -ENOMEM;
    int number = rd_table_add(&bad->keys, key.text);
    if (number >= 0)
        bad->operands[number] = *operand;
    return rd_min(number, 0);
}

/* Causes */

static int weight_of(const struct rd_bad_operand *operand)
{
    if (operand->cause.sort <= RD_CAUSE_ALLOCATION)
        return operand->cause.sort;
    return RD_CAUSE_TRANSFER + operand->has_nan;
}

/* Keep the likelier of two bad inputs in `best`. A NaN spreads more surely than an infinity does. */
static void weigh(struct rd_bad_operand *best, const struct rd_bad_operand *other)
{
    if (!other)
        return;
    struct rd_bad_operand winner = *best, loser = *other;
    int lead = weight_of(best) - weight_of(other);
    if (lead < 0 || (lead == 0 && other->cause.first.seq < best->cause.first.seq)) {
        winner = *other;
        loser = *best;
    }
    bool is_rival =
        lead == 0 && loser.cause.sort > RD_CAUSE_ALLOCATION && loser.cause.first.seq != winner.cause.first.seq;
    if (is_rival && !winner.cause.rival.is_set)
        winner.cause.rival = loser.cause.first;
    winner.has_pos_inf |= loser.has_pos_inf;
    *best = winner;
}

/* The key under which the likeliest of a call's own bad inputs is kept. */
static struct key key_of_own_inputs(const struct rd_record *record)
{
    return key_of(record->name, "own", 0, record->call);
}

static struct rd_bad_operand likeliest_input(const struct rd_origins *origins, const struct rd_record *record,
                                             json_t *attributes)
{
    struct rd_bad_operand best = {0};
    if (record->kind == RD_KIND_OUTPUT)
        weigh(&best, look_up(origins, record->step, key_of_own_inputs(record)));
    size_t i;
    json_t *link;
    json_array_foreach (json_object_get(attributes, "inputs"), i, link) {
        const char *name, *kind;
        json_int_t index, call;
        if (json_unpack(link, "[s s I I *]", &name, &kind, &index, &call) < 0)
            continue;
        int64_t step = record->step - (json_array_size(link) > 4 ? 1 : 0);
        weigh(&best, look_up(origins, step, key_of(name, kind, index, call)));
    }
    return best;
}

/* For a record whose inputs were all finite. */
static enum rd_cause_sort sort_of_new_cause(const struct rd_record *record, json_t *attributes)
{
    const struct rd_stats *stats = record->stats;
    if (record->kind == RD_KIND_OUTPUT) {
        bool is_constant = json_array_size(json_object_get(attributes, "inputs")) == 0 &&
                           find_text((const char *[]){"lift_fresh", "scalar_tensor", NULL}, record->op_type);
        bool is_literal = json_is_true(json_object_get(attributes, "literal")) || is_constant;
        return is_literal && !stats->nan ? RD_CAUSE_MASK : RD_CAUSE_OPERATOR;
    }
    const char *writer = rd_json_text(json_object_get(attributes, "unseen_writer"), "op");
    if (writer)
        return strstr(writer, "empty") ? RD_CAUSE_ALLOCATION : RD_CAUSE_TRANSFER;
    return stats->nan || stats->pos_inf ? RD_CAUSE_OUTSIDE : RD_CAUSE_MASK;
}

static struct rd_cause cause_of(const struct rd_origins *origins, const struct rd_record *record, json_t *attributes)
{
    struct rd_spot here = {.step = record->step, .seq = record->seq, .is_set = true};
    struct rd_bad_operand input = likeliest_input(origins, record, attributes);
    if (input.cause.sort == RD_CAUSE_NONE)
        return (struct rd_cause){.sort = sort_of_new_cause(record, attributes), .first = here};

    bool is_output = record->kind == RD_KIND_OUTPUT;
    bool makes_nan = record->stats->nan && !input.has_nan;
    bool overflows = record->stats->pos_inf && !input.has_pos_inf && find_text(rising_operators, record->op_type);
    if (input.cause.sort == RD_CAUSE_MASK && is_output && (makes_nan || overflows))
        return (struct rd_cause){.sort = RD_CAUSE_OPERATOR, .first = here, .took_mask = true};
    if (input.cause.sort == RD_CAUSE_MASK && makes_nan)
        return (struct rd_cause){.sort = sort_of_new_cause(record, attributes), .first = here};
    if (makes_nan && is_output && !input.cause.first_nan.is_set)
        input.cause.first_nan = here;
    return input.cause;
}

static bool counts(const struct rd_cause *cause, const char *role, enum rd_origin_rule rule)
{
    if (rule == RD_ORIGIN_STRICT)
        return true;
    if (!role || (rule == RD_ORIGIN_SCALED && strcmp(role, "gradient") == 0))
        return false;
    return cause->sort != RD_CAUSE_MASK || strcmp(role, "loss") == 0;
}

static int add_bad(struct rd_origins *origins, const struct rd_record *record, json_t *attributes,
                   enum rd_origin_rule rule)
{
    go_to_step(origins, record);
    struct rd_bad_operand operand = {
        .cause = cause_of(origins, record, attributes),
        .hash = record->stats->hash,
        .has_nan = record->stats->nan > 0,
        .has_pos_inf = record->stats->pos_inf > 0,
    };
    const char *role = find_text(roles, rd_json_text(attributes, "reaches"));
    if (counts(&operand.cause, role, rule))
        origins->found = (struct rd_origin){
            .cause = operand.cause,
            .rank = record->rank,
            .attempt = record->attempt,
            .reached_step = record->step,
            .reached = role,
        };

    struct rd_bad_step *bad = &origins->steps[0];
    int rc = remember(bad, key_of(record->name, rd_kind_text(record->kind), record->index, record->call), &operand);
    if (rc < 0 || record->kind != RD_KIND_INPUT)
        return rc;
    weigh(&operand, look_up(origins, record->step, key_of_own_inputs(record)));
    operand.hash = 0;
    return remember(bad, key_of_own_inputs(record), &operand);
}

int rd_origins_add(struct rd_origins *origins, const struct rd_record *record, enum rd_origin_rule rule)
{
    if (!origins->saw_marks && find_text(roles, record->op_type))
        origins->saw_marks = true;
    if (origins->found.cause.sort != RD_CAUSE_NONE || !record->stats || !rd_stats_nonfinite(record->stats))
        return 0;
    json_t *attributes = record->attributes ? json_loads(record->attributes, 0, NULL) : NULL;
    int rc = record->attributes && !attributes ? -ENOMEM : add_bad(origins, record, attributes, rule);
    json_decref(attributes);
    return rc;
}

struct rd_origin rd_origins_of_copy(const struct rd_origins *origins, const struct rd_record *record, uint64_t hash)
{
    struct rd_origin origin = {.rank = record->rank, .attempt = record->attempt, .reached_step = record->step};
    const struct rd_bad_step *bad = &origins->steps[0];
    if (bad->step != record->step || origins->attempt != record->attempt)
        return origin;
    for (size_t i = bad->keys.count; i-- > 0 && origin.cause.sort == RD_CAUSE_NONE;)
        if (bad->operands[i].hash == hash)
            origin.cause = bad->operands[i].cause;
    return origin;
}

bool rd_origin_precedes(const struct rd_origin *a, const struct rd_origin *b)
{
    if (a->cause.sort == RD_CAUSE_NONE || b->cause.sort == RD_CAUSE_NONE)
        return a->cause.sort != RD_CAUSE_NONE;
    bool a_was_sent = a->cause.sort == RD_CAUSE_TRANSFER, b_was_sent = b->cause.sort == RD_CAUSE_TRANSFER;
    if (a_was_sent != b_was_sent && a->cause.first.step == b->cause.first.step)
        return b_was_sent;
    if (a->cause.first.step != b->cause.first.step)
        return a->cause.first.step < b->cause.first.step;
    return a->cause.first.seq < b->cause.first.seq;
}

void rd_origins_free(struct rd_origins *origins)
{
    clear_step(&origins->steps[0]);
    clear_step(&origins->steps[1]);
    *origins = (struct rd_origins){0};
}
