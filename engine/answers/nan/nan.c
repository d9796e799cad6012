#include "answers/nan/nan.h"

#include <math.h>
#include <stdlib.h>

#include "answers/nan/masks.h"
#include "model/masks.h"
#include "model/scaler.h"
#include "stats/stats.h"

/* What is kept of one rank. */
struct rank_search {
    struct rd_nan_finding finding;
    struct rd_copy *first_grave;
    int64_t last_step;                /* Of training, up to the finding. */
    int64_t overflow_step;            /* A skipped step in which a gradient was bad. */
    struct rd_origin origin_of_first; /* In case nothing reaches a result. */
    bool has_operator;
};

struct search {
    struct rd_nan_answer *answer;
    struct rd_reading *reading;
    const struct rd_onlooker *onlooker;
    bool strict;
    struct rank_search rank;
    struct rd_skips skips;
    struct rd_masks masks;
    struct rd_origins origins; /* Operators are searched apart, since their NaN counts only if it reaches a result. */
    uint64_t bad_operator_records;
    bool saw_gradients;
};

/* Compute statistics for a record that was stored without them. Returns false if its payload cannot be read. */
static bool compute_stats(struct rd_cursor *c, struct rd_stats *stats)
{
    struct rd_tally tally;
    const unsigned char *bytes;
    rd_tally_begin(&tally, rd_real_dtype(c->record.dtype));
    for (size_t i = 0; i < c->payload.extent_count && c->record.payload == RD_PAYLOAD_PRESENT; i++) {
        const struct rd_extent *e = &c->payload.extents[i];
        if (e->nbytes % rd_dtype_bytes(tally.dtype) || rd_payload_view(&c->payload, e, &bytes) < 0)
            return false;
        rd_tally_add(&tally, rd_kernels(), bytes, e->nbytes);
    }
    rd_tally_end(&tally, stats);
    return c->record.payload == RD_PAYLOAD_PRESENT;
}

static void find_element(struct rd_nan_finding *f, struct rd_cursor *c, bool neg_inf_counts)
{
    uint32_t dtype = rd_real_dtype(c->record.dtype), size = rd_dtype_bytes(dtype);
    const unsigned char *bytes;
    f->has_element = false;
    for (size_t i = 0; i < c->payload.extent_count && c->record.payload == RD_PAYLOAD_PRESENT; i++) {
        const struct rd_extent *e = &c->payload.extents[i];
        if (rd_payload_view(&c->payload, e, &bytes) < 0)
            return;
        for (uint32_t at = 0; at + size <= e->nbytes; at += size) {
            f->value = rd_dtype_widen(dtype, bytes + at).f;
            f->has_element = !isfinite(f->value) && (neg_inf_counts || f->value != -INFINITY);
            f->element = (e->record_offset + at) / rd_dtype_bytes(c->record.dtype);
            if (f->has_element)
                return;
        }
    }
}

static int fill_finding(struct rd_nan_finding *f, struct rd_cursor *c, uint32_t tap, const struct rd_stats *stats,
                        bool neg_inf_counts)
{
    free(f->copy);
    f->copy = rd_copy_of_cursor(c);
    f->tap = tap;
    f->stats = *stats;
    find_element(f, c, neg_inf_counts);
    return f->copy ? 0 : -ENOMEM;
}

static bool is_mask(struct search *s, const struct rd_record *r, uint32_t tap, const struct rd_stats *stats)
{
    if (!rd_has_only_neg_inf(stats))
        return false;
    /* Where operators were recorded, they show how the tensor was made. */
    struct rd_origin origin = rd_origins_of_copy(&s->origins, r, stats->hash);
    struct rd_tap_entry entry = s->reading->catalog.taps[tap];
    if (r->kind == RD_KIND_TENSOR || !rd_cause_is_mask(&origin.cause))
        return rd_came_from_masking(&entry, rd_record_facts(s->reading, r)->mask, stats);
    entry.flags &= ~RD_TAP_MODEL; /* Then even the model's output may be masked, as a policy's logits are. */
    return rd_came_from_masking(&entry, RD_MASK_OBSERVED, stats);
}

/* Then the element to show is the first NaN or +inf, and not the mask's first -inf. */
static bool has_mask_beside_fault(struct search *s, const struct rd_record *r, uint32_t tap, struct rd_stats stats)
{
    bool has_fault = stats.nan || stats.pos_inf;
    stats.nan = stats.pos_inf = 0;
    return has_fault &&
           rd_came_from_masking(&s->reading->catalog.taps[tap], rd_record_facts(s->reading, r)->mask, &stats);
}

/* For a record that is not finite. */
static enum rd_ground ground_for(struct search *s, const struct rd_record *r, uint32_t tap,
                                 const struct rd_stats *stats)
{
    if (s->strict)
        return RD_NO_GROUND;
    if (is_mask(s, r, tap, stats))
        return RD_GROUND_MASK;
    if (!rd_skips_excuse(&s->skips, r))
        return RD_NO_GROUND;
    if (rd_kind_scaled(r->kind))
        return RD_GROUND_SCALER_SKIP;
    return r->kind == RD_KIND_TENSOR && r->step == s->rank.overflow_step ? RD_GROUND_AFTER_OVERFLOW : RD_NO_GROUND;
}

static int add_fault(struct search *s, struct rd_cursor *c, uint32_t tap, const struct rd_stats *stats)
{
    struct rank_search *rank = &s->rank;
    const struct rd_record *r = &c->record;
    s->answer->ledger.faults++;
    if (!rank->finding.copy) {
        rank->origin_of_first = rd_origins_of_copy(&s->origins, r, stats->hash);
        s->answer->has_stuck_scale |= !s->strict && rd_kind_scaled(r->kind) && rd_skips_find(&s->skips, r);
        return fill_finding(&rank->finding, c, tap, stats, s->strict || !has_mask_beside_fault(s, r, tap, *stats));
    }
    if (!rank->first_grave && rd_has_only_neg_inf(&rank->finding.stats) && !rd_has_only_neg_inf(stats))
        rank->first_grave = rd_copy_of_cursor(c);
    return 0;
}

static int examine_bad(struct search *s, struct rd_cursor *c, uint32_t tap, const struct rd_stats *stats)
{
    const struct rd_record *r = &c->record;
    enum rd_ground ground = ground_for(s, r, tap, stats);
    if (!ground)
        return add_fault(s, c, tap, stats);
    rd_set_aside(&s->answer->ledger, ground, c);
    if (ground == RD_GROUND_SCALER_SKIP) {
        s->answer->skipped_steps += r->step != s->rank.overflow_step;
        s->rank.overflow_step = r->step;
    }
    if (ground != RD_GROUND_MASK)
        return 0;
    if (s->answer->mask_names.count < RD_NAN_MOST_MASKS && rd_table_add(&s->answer->mask_names, r->name) < 0)
        return -ENOMEM;
    return rd_masks_add(&s->masks, s->reading, r, tap, true);
}

static int examine_operator(struct search *s, const struct rd_record *r, uint32_t tap)
{
    enum rd_origin_rule rule = s->strict ? RD_ORIGIN_STRICT : RD_ORIGIN_USUAL;
    if (r->stats && rd_stats_nonfinite(r->stats)) {
        s->bad_operator_records++;
        if (!s->strict && rd_skips_excuse(&s->skips, r))
            rule = RD_ORIGIN_SCALED;
    }
    return rd_origins_add(&s->origins, s->reading, r, tap, rule);
}

static int examine(void *arg, struct rd_cursor *c, uint32_t tap)
{
    struct search *s = arg;
    struct rd_nan_answer *answer = s->answer;
    struct rd_nan_finding *finding = &s->rank.finding;
    const struct rd_record *r = &c->record;
    if (s->onlooker)
        s->onlooker->see(s->onlooker->arg, c, tap);
    if (r->kind == RD_KIND_ROWS)
        return 0;
    answer->records++;
    if (!finding->copy && r->phase == RD_PHASE_TRAINING)
        s->rank.last_step = rd_max(s->rank.last_step, r->step);
    if (r->phase == RD_PHASE_PROBE && !s->strict) {
        if (r->stats && rd_stats_nonfinite(r->stats))
            rd_set_aside(&answer->ledger, RD_GROUND_PROBE, c);
        return 0;
    }
    if (rd_coverage_add(&answer->coverage, tap, r->rank, r->step) < 0)
        return -ENOMEM;
    if (r->tap_flags & RD_TAP_OPERATOR)
        return examine_operator(s, r, tap);
    s->saw_gradients |= rd_kind_gradient(r->kind);
    answer->saw_model_outputs |= r->tap_flags & RD_TAP_MODEL && r->kind == RD_KIND_OUTPUT;

    bool has_floats = rd_is_float(rd_real_dtype(r->dtype)) && r->nbytes;
    const struct rd_stats *stats = r->stats;
    struct rd_stats computed;
    if (has_floats && (!stats || !stats->numeric)) {
        stats = &computed;
        if (!compute_stats(c, &computed)) {
            rd_set_aside(&answer->ledger, RD_GROUND_NO_VALUES, c);
            return 0;
        }
    }
    if (has_floats && rd_stats_nonfinite(stats))
        return examine_bad(s, c, tap, stats);
    if (!finding->copy)
        finding->before[finding->good_count++ % RD_NAN_BEFORE] = rd_address_of(r);
    return has_floats && s->masks.count ? rd_masks_add(&s->masks, s->reading, r, tap, false) : 0;
}

/* If a NaN reached a result before any other record was bad, the operator's own record is the rank's first. */
static int take_origin(struct search *s)
{
    struct rd_nan_answer *answer = s->answer;
    rd_origins_end(&s->origins);
    if (rd_origin_precedes(&s->origins.first_unread, &answer->unread))
        answer->unread = s->origins.first_unread;
    struct rd_origin origin = s->origins.found.cause.sort ? s->origins.found : s->rank.origin_of_first;
    s->rank.has_operator = origin.cause.sort == RD_CAUSE_OPERATOR;
    answer->saw_marks |= s->origins.saw_marks;
    rd_origins_free(&s->origins);
    if (rd_origin_precedes(&origin, &answer->origin))
        answer->origin = origin;
    struct rd_nan_finding *f = &s->rank.finding;
    if (origin.cause.sort == RD_CAUSE_NONE || (f->copy && f->copy->record.step <= origin.reached_step))
        return 0;

    struct rd_cursor *c = NULL;
    int rc = rd_reading_seek(s->reading, rd_origin_address(&origin, origin.cause.first), &c);
    if (rc == 0) {
        int tap = rd_catalog_tap(&s->reading->catalog, c);
        if (tap < 0 || fill_finding(f, c, (uint32_t)tap, c->record.stats, !origin.cause.took_mask) < 0)
            rc = rd_fail_memory(s->reading->err);
        f->good_count = 0;
        answer->ledger.faults++;
    }
    rd_cursor_close(c);
    return rc;
}

/* Returns 1 if this rank's finding comes before the first so far. */
static int comes_first(struct search *s, struct rd_nan_position *position)
{
    struct rd_nan_answer *answer = s->answer;
    const struct rd_nan_position *rival = answer->first.copy ? &answer->position : NULL;
    if (s->reading->run->rank_count == 1)
        return 1;
    if (rival && position->step > rival->step + 1) /* Up to there, its stage says how it may have come. */
        return 0;
    int rc = rd_position_complete(position, s->reading, &s->rank.finding.copy->record, rival);
    if (rc < 0 || !rival)
        return rc < 0 ? rc : 1;
    enum rd_order order = rd_order_of_positions(position, rival);
    if (order == RD_ORDER_UNKNOWN || order == RD_ORDER_BEFORE)
        answer->is_by_clock = order == RD_ORDER_UNKNOWN;
    return order ? order == RD_ORDER_BEFORE : position->time_ns < rival->time_ns;
}

static int list_rank(struct search *s)
{
    struct rd_nan_answer *answer = s->answer;
    const struct rd_record *r = &s->rank.finding.copy->record;
    if (!rd_grow(&answer->ranks, &answer->rank_capacity, answer->rank_count + 1, sizeof(*answer->ranks)))
        return rd_fail_memory(s->reading->err);
    struct rd_nan_rank *rank = &answer->ranks[answer->rank_count++];
    *rank = (struct rd_nan_rank){.rank = r->rank, .position = rd_position_of(s->reading, r, s->rank.finding.tap)};
    rank->has_operator = s->rank.has_operator;
    int rc = comes_first(s, &rank->position);
    if (rc <= 0)
        return rc;
    free(answer->first.copy);
    free(answer->first_grave);
    answer->first = s->rank.finding;
    answer->first_grave = s->rank.first_grave;
    answer->position = rank->position;
    s->rank.finding.copy = s->rank.first_grave = NULL;
    return 0;
}

static int search_rank(struct search *s, uint32_t rank)
{
    struct rd_reading *reading = s->reading;
    struct rd_filter filter = rd_filter_on_rank(&reading->filter, rank);
    s->rank = (struct rank_search){.overflow_step = -1};
    int rc = rd_skips_read(&s->skips, reading->run, rank, RD_HIDE_REPLACED, reading->err);
    if (rc == 0)
        rc = rd_reading_walk(reading, &filter, examine, s);
    if (rc == 0 && rd_masks_end_step(&s->masks, reading) < 0)
        rc = rd_fail_memory(reading->err);
    int64_t last_step = s->rank.last_step;
    if (s->rank.overflow_step == last_step)
        s->answer->final_halvings = rd_max(s->answer->final_halvings, rd_skips_halvings_at(&s->skips, last_step));
    if (rc == 0)
        rc = take_origin(s);
    if (rc == 0 && s->rank.finding.copy)
        rc = list_rank(s);
    free(s->rank.finding.copy);
    free(s->rank.first_grave);
    return rc;
}

static bool hides_steps_or_ranks(const struct rd_filter *filter, const struct rd_run *run)
{
    bool chooses_ranks = filter->flags & RD_FILTER_RANK || filter->rank_count;
    bool hides_phase =
        !rd_filter_wants_phase(filter, RD_PHASE_TRAINING) || !rd_filter_wants_phase(filter, RD_PHASE_EVALUATION);
    return filter->first_step > run->status.first_step || filter->step_range_count || hides_phase ||
           (chooses_ranks && run->rank_count > 1);
}

/* Operators show what a rank did before a collective, so they may name the maker of a record that several share. */
static void assign_roles(struct rd_nan_answer *answer, const struct rd_run *run)
{
    if (run->rank_count == 1)
        return;
    struct rd_nan_rank *end = answer->ranks + answer->rank_count;
    bool has_operator = answer->origin.cause.sort == RD_CAUSE_OPERATOR;
    size_t sharers = 0;
    for (const struct rd_nan_rank *rank = answer->ranks; rank < end; rank++)
        sharers += rd_is_same_position(&rank->position, &answer->position);
    bool may_be_received = rd_may_be_received(&answer->position, sharers > 1);
    answer->maker = has_operator ? answer->origin.rank : answer->first.copy->record.rank;
    for (struct rd_nan_rank *rank = answer->ranks; rank < end; rank++) {
        bool is_alike = rd_is_same_position(&rank->position, &answer->position);
        if (rank->rank == answer->maker)
            rank->role = RD_NAN_FIRST;
        else if (is_alike)
            rank->role = has_operator && may_be_received && !rank->has_operator ? RD_NAN_RECEIVED : RD_NAN_ALIKE;
        else if (rd_was_received(&rank->position, &answer->position))
            rank->role = RD_NAN_RECEIVED;
    }
    answer->is_by_clock &= !has_operator;
    answer->may_be_received = may_be_received && !has_operator;
    bool is_doubtful = answer->is_by_clock || answer->may_be_received || answer->position.is_sent ||
                       answer->origin.cause.sort == RD_CAUSE_TRANSFER;
    answer->has_maker = (has_operator || !is_doubtful) && !answer->may_be_victim;
}

static int conclude(struct search *s)
{
    struct rd_nan_answer *answer = s->answer;
    struct rd_ledger *ledger = &answer->ledger;
    const struct rd_filter *filter = &s->reading->filter;
    ledger->passed = answer->records;
    ledger->lacks_records = !s->reading->run->status.complete;
    ledger->counts[RD_GROUND_UNCONFIRMED_MASK] = s->masks.unconfirmed;
    ledger->counts[RD_GROUND_FALLING_SCALE] = rd_scale_state(answer->final_halvings) != RD_SCALE_STEADY;
    if (!answer->first.copy) {
        bool saw_results = answer->saw_marks || answer->saw_model_outputs || s->saw_gradients;
        ledger->counts[saw_results ? RD_GROUND_HARMLESS_OPERATOR : RD_GROUND_UNFOLLOWED_OPERATOR] =
            s->bad_operator_records;
        return 0;
    }
    const struct rd_nan_finding *first = &answer->first;
    if (first->has_element)
        answer->token = rd_token_of(s->reading, &first->copy->record, first->element);
    answer->may_be_mask =
        !s->strict && answer->origin.cause.sort == RD_CAUSE_NONE &&
        rd_came_from_masking(&s->reading->catalog.taps[first->tap], RD_MASK_OBSERVED, &first->stats) &&
        rd_record_facts(s->reading, &first->copy->record)->mask == RD_MASK_UNSTATED;
    answer->may_be_victim = rd_filter_hides_taps(filter) || hides_steps_or_ranks(filter, s->reading->run);
    assign_roles(answer, s->reading->run);
    answer->has_blame = answer->origin.cause.sort == RD_CAUSE_NONE && !rd_filter_hides_taps(filter);
    return answer->has_blame ? rd_blame_find(&answer->blame, s->reading, &answer->first.copy->record) : 0;
}

int rd_find_nan(struct rd_nan_answer *answer, struct rd_reading *reading, bool strict,
                const struct rd_onlooker *onlooker)
{
    *answer = (struct rd_nan_answer){};
    struct search s = {.answer = answer, .reading = reading, .onlooker = onlooker, .strict = strict};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < reading->run->rank_count; i++)
        if (rd_filter_wants_rank(&reading->filter, reading->run->ranks[i].number))
            rc = search_rank(&s, reading->run->ranks[i].number);
    if (rc == 0)
        rc = conclude(&s);
    rd_skips_free(&s.skips);
    rd_origins_free(&s.origins);
    rd_masks_free(&s.masks);
    return rc;
}

void rd_nan_answer_free(struct rd_nan_answer *answer)
{
    rd_ledger_free(&answer->ledger);
    rd_coverage_free(&answer->coverage);
    rd_table_free(&answer->mask_names);
    free(answer->first.copy);
    free(answer->first_grave);
    free(answer->ranks);
}

/* An operator's NaN counts only where it reaches another record, so operators are left out. */
static bool is_replaced_fault(struct rd_reading *reading, const struct rd_record *r, const struct rd_skips *skips)
{
    if (!r->stats || !r->stats->numeric || !rd_stats_nonfinite(r->stats) || r->tap_flags & RD_TAP_OPERATOR)
        return false;
    if (r->phase == RD_PHASE_PROBE || (rd_kind_scaled(r->kind) && rd_skips_excuse(skips, r)))
        return false;
    struct rd_tap_entry tap = {.kind = r->kind, .flags = r->tap_flags, .op_type = r->op_type};
    return !rd_came_from_masking(&tap, rd_record_facts(reading, r)->mask, r->stats);
}

struct rd_copy *rd_find_replaced_nan(struct rd_reading *reading, uint32_t rank)
{
    struct rd_filter filter = rd_filter_on_rank(&reading->filter, rank);
    struct rd_skips skips = {};
    struct rd_cursor *cursor = NULL;
    const struct rd_record *r;
    struct rd_copy *fault = NULL;
    if (rd_skips_read(&skips, reading->run, rank, RD_SHOW_REPLACED, NULL) == 0 &&
        rd_cursor_open(&cursor, reading->run, &filter, NULL) == 0) {
        cursor->wants_replaced = true;
        while (rd_cursor_next(cursor, &r, NULL) > 0) {
            if ((fault && fault->record.attempt == r->attempt) || !is_replaced_fault(reading, r, &skips))
                continue;
            free(fault);
            fault = rd_copy_of_cursor(cursor);
        }
    }
    rd_cursor_close(cursor);
    rd_skips_free(&skips);
    return fault;
}
