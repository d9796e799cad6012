#include "answers/nan/origins.h"

#include <stdlib.h>

#include "stats/stats.h"

/* An operator's record, with what is known of it. */
struct subject {
    const struct rd_record *record;
    const struct rd_tap_entry *tap;
    const struct rd_facts *facts;
};

/* None of these can turn -inf into +inf. So if one gives +inf from a mask, it has overflowed. */
static const char *const rising_operators[] = {"exp", "exp_", "exp2",   "expm1",     "add",      "add_",
                                               "sum", "mean", "cumsum", "logsumexp", "_to_copy", NULL};

static const char *find_text(const char *const *texts, const char *text)
{
    while (text && *texts && strcmp(*texts, text) != 0)
        texts++;
    return text ? *texts : NULL;
}

static void blame(struct rd_origins *origins, struct rd_cause cause, enum rd_role role)
{
    if (origins->found.cause.sort != RD_CAUSE_NONE)
        return;
    origins->found = (struct rd_origin){
        .cause = cause,
        .rank = origins->rank,
        .attempt = origins->attempt,
        .reached_step = origins->steps[0].step,
        .reached = role,
    };
}

/* The table of bad records */

/* NULL if the record that the link names was finite. */
static struct rd_bad_operand *follow(const struct rd_origins *origins, struct subject s, const struct rd_link *link)
{
    for (size_t i = 0; i < rd_countof(origins->steps); i++) {
        const struct rd_bad_step *bad = &origins->steps[i];
        if (bad->step != s.record->step - link->is_of_step_before)
            continue;
        uint32_t node = rd_graph_follow(&bad->graph, s.tap, s.record->call, link);
        if (node != RD_NONE)
            return &bad->operands[node];
    }
    return NULL;
}

static void clear_step(struct rd_bad_step *bad)
{
    rd_graph_free(&bad->graph);
    free(bad->operands);
    *bad = (struct rd_bad_step){};
}

static void settle_waiting_loss(struct rd_origins *origins)
{
    if (origins->waiting_loss.sort != RD_CAUSE_NONE)
        blame(origins, origins->waiting_loss, RD_ROLE_LOSS);
}

static void end_step(struct rd_origins *origins)
{
    settle_waiting_loss(origins);
    const struct rd_bad_step *bad = &origins->steps[0];
    for (size_t i = 0; bad->unread_count && i < bad->graph.count; i++) {
        const struct rd_bad_operand *operand = &bad->operands[i];
        if (!operand->is_unread || operand->cause.sort != RD_CAUSE_OPERATOR || operand->cause.is_literal)
            continue;
        if (origins->first_unread.cause.sort == RD_CAUSE_NONE)
            origins->first_unread =
                (struct rd_origin){.cause = operand->cause, .rank = origins->rank, .attempt = origins->attempt};
        origins->unread[origins->unread_count++ % RD_KEPT_UNREAD] = *operand;
    }
}

static void go_to_step(struct rd_origins *origins, const struct rd_record *record)
{
    origins->rank = record->rank;
    if (record->attempt == origins->attempt && record->step == origins->steps[0].step)
        return;
    end_step(origins);
    if (record->attempt != origins->attempt) {
        clear_step(&origins->steps[0]);
        origins->unread_count = 0;
        origins->attempt = record->attempt;
    }
    clear_step(&origins->steps[1]);
    origins->steps[1] = origins->steps[0];
    origins->steps[0] = (struct rd_bad_step){.step = record->step};
}

/* Only links to it are followed, so its node needs no edges. */
static int remember(struct rd_bad_step *bad, const struct rd_tap_entry *tap, uint32_t call,
                    const struct rd_bad_operand *operand)
{
    if (!rd_grow(&bad->operands, &bad->capacity, (size_t)bad->graph.count + 1, sizeof(*bad->operands)))
        return -ENOMEM;
    int node = rd_graph_add(&bad->graph, tap, call, &rd_no_facts);
    if (node < 0)
        return node;
    bad->operands[node] = *operand;
    bad->unread_count += operand->is_unread;
    return 0;
}

static void mark_inputs_read(struct rd_origins *origins, struct subject s)
{
    for (uint32_t i = 0; i < s.facts->link_count; i++) {
        const struct rd_link *link = &s.facts->links[i];
        struct rd_bad_operand *input = link->is_of_step_before ? NULL : follow(origins, s, link);
        if (input && input->is_unread) {
            input->is_unread = false;
            origins->steps[0].unread_count--;
        }
    }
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

/* The likeliest of a call's own bad inputs is kept under the call's name, and a kind that no record has. */
static const struct rd_bad_operand *own_inputs(const struct rd_origins *origins, struct subject s)
{
    return follow(origins, s, &(struct rd_link){.name = s.record->name, .kind = RD_NONE, .call = s.record->call});
}

static struct rd_bad_operand likeliest_input(const struct rd_origins *origins, struct subject s)
{
    struct rd_bad_operand best = {};
    if (s.record->kind == RD_KIND_OUTPUT)
        weigh(&best, own_inputs(origins, s));
    for (uint32_t i = 0; i < s.facts->link_count; i++)
        weigh(&best, follow(origins, s, &s.facts->links[i]));
    return best;
}

/* `torch.tensor` and `torch.from_numpy` make their tensors known in this way. */
static bool is_from_python(const struct rd_record *record)
{
    return record->kind == RD_KIND_OUTPUT &&
           find_text((const char *[]){"lift_fresh", "scalar_tensor", NULL}, record->op_type);
}

static struct rd_cause cause_of_input(const struct rd_origins *origins, struct subject s, struct rd_spot here)
{
    const struct rd_record *record = s.record;
    const struct rd_stats *stats = record->stats;
    if (s.facts->unseen_writer == RD_WRITER_ALLOCATION)
        return (struct rd_cause){.sort = RD_CAUSE_ALLOCATION, .first = here};
    if (s.facts->unseen_writer == RD_WRITER_TRANSFER)
        return (struct rd_cause){.sort = RD_CAUSE_TRANSFER, .first = here};
    /* Links go back only one step. All scalar NaNs have the same bytes, so theirs show nothing. */
    bool is_scalar = record->nbytes == rd_dtype_bytes(record->dtype);
    for (uint64_t i = 0; i < rd_min(origins->unread_count, RD_KEPT_UNREAD) && !is_scalar; i++)
        if (origins->unread[i].hash == stats->hash)
            return origins->unread[i].cause;
    return (struct rd_cause){.sort = stats->nan || stats->pos_inf ? RD_CAUSE_OUTSIDE : RD_CAUSE_MASK, .first = here};
}

/* For a record whose inputs were all finite. */
static struct rd_cause new_cause(const struct rd_origins *origins, struct subject s, struct rd_spot here)
{
    const struct rd_record *record = s.record;
    const struct rd_stats *stats = record->stats;
    bool is_data = is_from_python(record) && record->nbytes > rd_dtype_bytes(record->dtype);
    if (record->kind != RD_KIND_OUTPUT || is_data)
        return cause_of_input(origins, s, here);
    bool is_literal = s.facts->is_literal || is_from_python(record);
    bool is_update = s.facts->pass == RD_PASS_OPTIMIZER;
    bool has_zeros_and_neg_inf = !stats->nan && !stats->pos_inf && stats->zeros && stats->zeros == stats->finite;
    return (struct rd_cause){
        .sort = is_literal && !stats->nan && !is_update ? RD_CAUSE_MASK : RD_CAUSE_OPERATOR,
        .first = here,
        .is_literal = is_literal,
        .may_be_mask = !strcmp(record->op_type, "log") && has_zeros_and_neg_inf,
    };
}

static struct rd_cause cause_of(const struct rd_origins *origins, struct subject s)
{
    const struct rd_record *record = s.record;
    struct rd_spot here = {.step = record->step, .seq = record->seq, .is_set = true};
    struct rd_bad_operand input = likeliest_input(origins, s);
    if (input.cause.sort == RD_CAUSE_NONE)
        return new_cause(origins, s, here);

    bool is_output = record->kind == RD_KIND_OUTPUT;
    bool makes_nan = record->stats->nan && !input.has_nan;
    bool overflows = record->stats->pos_inf && !input.has_pos_inf && find_text(rising_operators, record->op_type);
    bool picks_masked_label = strstr(record->op_type, "nll_loss") && !strstr(record->op_type, "backward");
    if (input.cause.sort == RD_CAUSE_MASK && is_output && s.facts->absorbs_masks && !makes_nan)
        return new_cause(origins, s, here);
    if (input.cause.sort == RD_CAUSE_MASK && is_output && (makes_nan || overflows || picks_masked_label))
        return (struct rd_cause){.sort = RD_CAUSE_OPERATOR, .first = here, .took_mask = true};
    if (input.cause.sort == RD_CAUSE_MASK && makes_nan)
        return new_cause(origins, s, here);
    if (makes_nan && is_output && !input.cause.first_nan.is_set)
        input.cause.first_nan = here;
    input.cause.may_be_mask &= !record->stats->nan && !record->stats->pos_inf;
    return input.cause;
}

static bool counts(const struct rd_cause *cause, enum rd_role role, enum rd_origin_rule rule)
{
    if (rule == RD_ORIGIN_STRICT)
        return true;
    if (role == RD_ROLE_STATE) /* A job may fill its buffers with infinities, or leave a part of them unwritten. */
        return rule == RD_ORIGIN_USUAL && cause->sort == RD_CAUSE_OPERATOR && !cause->is_literal && !cause->may_be_mask;
    if (role == RD_ROLE_NONE || (rule == RD_ORIGIN_SCALED && role == RD_ROLE_GRADIENT))
        return false;
    if (cause->may_be_mask && role == RD_ROLE_OUTPUT)
        return false;
    return cause->sort != RD_CAUSE_MASK || role == RD_ROLE_LOSS;
}

static int add_bad(struct rd_origins *origins, struct subject s, enum rd_origin_rule rule)
{
    const struct rd_record *record = s.record;
    struct rd_bad_operand operand = {
        .cause = cause_of(origins, s),
        .hash = record->stats->hash,
        .has_nan = record->stats->nan > 0,
        .has_pos_inf = record->stats->pos_inf > 0,
    };
    operand.is_unread = !rd_cause_is_mask(&operand.cause) && rule != RD_ORIGIN_SCALED;
    if (counts(&operand.cause, s.facts->reaches, rule))
        blame(origins, operand.cause, s.facts->reaches);
    if (s.facts->may_be_loss && !origins->had_backward_pass && !rd_cause_is_mask(&operand.cause))
        origins->waiting_loss = operand.cause;

    int rc = remember(&origins->steps[0], s.tap, record->call, &operand);
    if (rc < 0 || record->kind != RD_KIND_INPUT)
        return rc;
    weigh(&operand, own_inputs(origins, s));
    operand.hash = 0;
    operand.is_unread = false;
    struct rd_tap_entry all_inputs = {.name = record->name, .kind = RD_NONE, .flags = RD_TAP_OPERATOR};
    return remember(&origins->steps[0], &all_inputs, record->call, &operand);
}

/* A job that tests for NaN and then raises has computed no floating-point value from the tensor that it tested. */
static void blame_for_exception(struct rd_origins *origins)
{
    settle_waiting_loss(origins);
    const struct rd_bad_step *bad = &origins->steps[0];
    for (size_t i = bad->graph.count; i-- > 0;)
        if (bad->operands[i].is_unread && !bad->operands[i].cause.is_literal)
            blame(origins, bad->operands[i].cause, RD_ROLE_EXCEPTION);
}

static void hear_mark(struct rd_origins *origins, enum rd_role mark)
{
    if (mark == RD_ROLE_LOSS) {
        origins->waiting_loss = (struct rd_cause){};
        origins->had_backward_pass = true;
    } else if (mark == RD_ROLE_OUTPUT) {
        settle_waiting_loss(origins);
        origins->had_backward_pass = false;
    } else if (mark == RD_ROLE_EXCEPTION) {
        blame_for_exception(origins);
    }
}

int rd_origins_add(struct rd_origins *origins, struct rd_reading *reading, const struct rd_record *record, uint32_t tap,
                   enum rd_origin_rule rule)
{
    enum rd_role mark = rd_role_named(record->op_type);
    origins->saw_marks |= mark != RD_ROLE_NONE && mark != RD_ROLE_EXCEPTION;
    if (origins->found.cause.sort != RD_CAUSE_NONE || !record->stats)
        return 0;
    bool is_bad = rd_stats_nonfinite(record->stats);
    if (is_bad || record->step > origins->steps[0].step || record->attempt != origins->attempt)
        go_to_step(origins, record);
    if (record->kind == RD_KIND_OUTPUT)
        hear_mark(origins, mark);
    bool may_read_bad =
        origins->steps[0].unread_count > 0 && record->step == origins->steps[0].step && rd_is_float(record->dtype);
    if (!is_bad && !may_read_bad)
        return 0;
    struct subject s = {
        .record = record, .tap = &reading->catalog.taps[tap], .facts = rd_record_facts(reading, record)};
    mark_inputs_read(origins, s);
    return is_bad ? add_bad(origins, s, rule) : 0;
}

void rd_origins_end(struct rd_origins *origins)
{
    end_step(origins);
}

struct rd_origin rd_origins_of_copy(const struct rd_origins *origins, const struct rd_record *record, uint64_t hash)
{
    struct rd_origin origin = {.rank = record->rank, .attempt = record->attempt, .reached_step = record->step};
    const struct rd_bad_step *bad = &origins->steps[0];
    if (bad->step != record->step || origins->attempt != record->attempt)
        return origin;
    for (size_t i = bad->graph.count; i-- > 0 && origin.cause.sort == RD_CAUSE_NONE;)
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
    *origins = (struct rd_origins){};
}
