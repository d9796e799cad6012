#include "answers/check/parameters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "answers/check/thresholds.h"
#include "model/biases.h"

static struct rd_parameter *item_of(struct rd_parameters *p, const struct rd_record *record, uint32_t tap,
                                    bool is_plain)
{
    if (tap < p->tap_capacity && p->by_tap[tap])
        return &p->items[p->by_tap[tap] - 1];
    if (!rd_grow(&p->items, &p->capacity, p->names.count + 1, sizeof(*p->items)) ||
        !rd_grow(&p->by_tap, &p->tap_capacity, (size_t)tap + 1, sizeof(*p->by_tap)))
        return NULL;
    uint32_t index =
        is_plain ? record->index : 0; /* Elsewhere it marks a master weight. "%.0u" prints nothing for 0. */
    int number =
        rd_table_addf(&p->names, "%s" RD_NOT_TEXT "%s%s%.0u", record->model, record->name, index ? "#" : "", index);
    if (number < 0)
        return NULL;
    p->by_tap[tap] = (uint32_t)number + 1;
    p->items[number].tap = tap;
    return &p->items[number];
}

/* The module that has this parameter, if its outputs were recorded. A parameter's name is that of its module and more.
 */
static struct rd_parameter *owner_of(const struct rd_parameters *p, const struct rd_parameter *item)
{
    const char *name = rd_table_text(&p->names, (size_t)(item - p->items)), *dot = strrchr(name, '.');
    char key[2 * RD_MAX_NAME_BYTES + 32];
    snprintf(key, sizeof(key), "%.*s", dot ? (int)(dot - name) : 0, name);
    int number = rd_table_find(&p->names, key);
    return number < 0 || !p->items[number].output_width ? NULL : &p->items[number];
}

static void add_output(struct rd_parameter *module, const struct rd_record *record)
{
    if (record->index || !record->ndim || record->shape[record->ndim - 1] <= 0)
        return;
    module->output_width = record->shape[record->ndim - 1];
    module->output_bytes += record->nbytes;
    if (record->nbytes)
        module->last_call_step = rd_max(module->last_call_step, record->step + 1);
}

bool rd_parameters_want_flow(const struct rd_parameters *p, const struct rd_record *output)
{
    return !p->flow_step || p->flow_step == output->step + 1;
}

static int add_flows(struct rd_parameters *p, const struct rd_parameter *module, const struct rd_record *record,
                     const struct rd_facts *facts)
{
    p->flow_step = record->step + 1;
    for (uint32_t i = 0; i < facts->link_count; i++) {
        char name[2 * RD_MAX_NAME_BYTES + 32];
        snprintf(name, sizeof(name), "%s" RD_NOT_TEXT "%s", record->model, facts->links[i].name);
        int source = facts->links[i].kind == RD_KIND_OUTPUT ? rd_table_find(&p->names, name) : -1;
        uint32_t numbers[] = {(uint32_t)(module - p->items), (uint32_t)source};
        if (source >= 0 && rd_table_add_key(&p->flows, numbers, sizeof(numbers)) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void explain_zeros(const struct rd_parameters *p, struct rd_parameter *item, const struct rd_record *gradient)
{
    if (gradient->ndim != 1 || gradient->stats->zeros < gradient->stats->finite)
        return;
    const struct rd_parameter *module = owner_of(p, item);
    enum rd_row_sum sum = module ? rd_row_sums_judge(&module->row_sums, gradient->shape[0], p->pass) : RD_ROWS_UNKNOWN;
    item->cancelled_zeros += sum == RD_ROWS_CANCEL;
    item->unexplained_zeros += sum == RD_ROWS_REMAIN;
}

static void describe(struct rd_parameters *p, struct rd_parameter *item, const struct rd_record *value)
{
    if (!item->nbytes) {
        item->before = p->last_described;
        p->last_described = (uint32_t)(item - p->items) + 1;
        if (item->before)
            p->items[item->before - 1].after = p->last_described;
    }
    item->first_size = value->ndim ? value->shape[0] : 1;
    item->last_size = value->ndim ? value->shape[value->ndim - 1] : 1;
    item->ndim = value->ndim;
    item->dtype = value->dtype;
    item->nbytes = value->nbytes;
}

/* Such an update of a matrix changes its module's output, whatever the input. */
static void count_change(struct rd_parameters *p, struct rd_parameter *item, const struct rd_record *value)
{
    if (!item->history.has_changed_broadly || value->ndim < 2 || value->stats->finite < rd_check_limits.matrix_elements)
        return;
    if (!item->has_sought_owner) {
        const struct rd_parameter *module = owner_of(p, item);
        item->owner = module ? (uint32_t)(module - p->items) + 1 : 0;
        item->has_sought_owner = true;
    }
    if (item->owner)
        p->items[item->owner - 1].changes++;
}

uint64_t rd_parameters_changes(const struct rd_parameters *p, uint32_t output_tap)
{
    return output_tap < p->tap_capacity && p->by_tap[output_tap] ? p->items[p->by_tap[output_tap] - 1].changes : 0;
}

/* An evaluation may swap other weights in, such as a moving average. */
static void add_plain_value(struct rd_parameters *p, struct rd_parameter *item, const struct rd_record *record)
{
    if (record->phase != RD_PHASE_TRAINING || item->is_on_rank)
        return;
    rd_plain_add_value(&item->plain, record, p->rates.state);
    describe(p, item, record);
}

/* The history has yet to take this value. */
static bool was_updated_by_hand(const struct rd_history *h, const struct rd_record *value, const struct rd_facts *facts)
{
    bool is_unheld = facts->update == RD_UPDATE_UNHELD || facts->update == RD_UPDATE_NO_STEP;
    return is_unheld && h->fed_updates && h->has_hash && h->hash != value->stats->hash;
}

/* The rules tell a bias from a matrix by its shape, which a flat shard has only in its place. */
static const struct rd_record *with_whole_shape(const struct rd_record *record, const struct rd_shard_place *place,
                                                struct rd_record *whole)
{
    if (!place || place->form != RD_PLACE_FLAT)
        return record;
    *whole = *record;
    uint64_t elements = 1;
    whole->ndim = rd_min(place->ndim, (uint32_t)RD_MAX_DIMS);
    for (uint32_t d = 0; d < whole->ndim; d++) {
        whole->shape[d] = place->axes[d].size;
        elements *= (uint64_t)whole->shape[d];
    }
    whole->nbytes = elements * rd_dtypes[record->dtype].bits / 8;
    return whole;
}

int rd_parameters_add(struct rd_parameters *p, const struct rd_record *record, uint32_t tap,
                      const struct rd_facts *facts, struct rd_occasion occasion)
{
    p->pass += !p->pass || record->step != p->step || record->kind == RD_KIND_LOSS;
    p->step = record->step;
    if (record->kind == RD_KIND_LOSS)
        return 0;
    if (record->kind == RD_KIND_RATE)
        return rd_rates_add(&p->rates, record);
    bool is_plain_value =
        record->kind == RD_KIND_PARAM || (record->kind == RD_KIND_UPDATED_PARAM && facts->update == RD_UPDATE_UNSTATED);
    struct rd_parameter *item = item_of(p, record, tap, is_plain_value || record->kind == RD_KIND_PARAM_GRAD);
    if (!item)
        return -ENOMEM;
    if (record->kind == RD_KIND_OUTPUT) {
        add_output(item, record);
        return rd_parameters_want_flow(p, record) ? add_flows(p, item, record, facts) : 0;
    }
    bool is_empty = !record->nbytes;
    struct rd_record whole;
    record = with_whole_shape(record, facts->place, &whole);
    if (is_empty && record->nbytes && record->kind == RD_KIND_UPDATED_PARAM) /* It keeps its place among the others. */
        describe(p, item, record);
    if (is_empty || !record->stats->numeric)
        return 0;
    occasion.optimizer_got_zeros = p->optimizer_got_zeros;
    occasion.is_compensated = p->is_compensated;
    if (record->kind == RD_KIND_GRAD_OUTPUT) {
        if (!record->index)
            rd_row_sums_add(&item->row_sums, record->stats, p->pass);
    } else if (record->kind == RD_KIND_PARAM_GRAD) {
        explain_zeros(p, item, record);
        rd_history_add_gradient(&item->history, record, facts, occasion);
        if (record->phase == RD_PHASE_TRAINING)
            rd_plain_add_gradient(&item->plain, record, occasion.is_skipped);
    } else if (record->kind == RD_KIND_UPDATE && record->index == RD_INDEX_COMPENSATION) {
        p->is_compensated = record->stats->zeros < record->stats->finite;
    } else if (record->kind == RD_KIND_UPDATE && record->index == RD_INDEX_GRADIENTS) {
        p->is_compensated = false;
        p->optimizer_got_zeros = record->stats->zeros == record->stats->finite;
    } else if (record->kind == RD_KIND_UPDATE) {
        rd_history_add_change(&item->history, record);
    } else if (is_plain_value) {
        add_plain_value(p, item, record);
    } else {
        p->has_updates_by_hand |= was_updated_by_hand(&item->history, record, facts);
        rd_history_add_value(&item->history, record, facts, occasion);
        item->is_on_rank = p->has_updates = true;
        item->is_held |= facts->update >= RD_UPDATE_INITIAL && facts->update <= RD_UPDATE_NO_GRADIENT;
        p->copies_move |= item->history.copy_has_moved;
        describe(p, item, record);
        if (facts->update != RD_UPDATE_COPY)
            count_change(p, item, record);
    }
    return 0;
}

static int end_history(struct rd_parameter *item, const struct rd_run *run, size_t place)
{
    struct rd_diagnosis diagnosis =
        item->is_on_rank ? rd_history_diagnose(&item->history) : rd_plain_diagnose(&item->plain);
    item->rank_count++;
    item->is_ever_fed |= item->history.fed_updates > 0 || item->plain.fed_updates > 0;
    item->takes_turns |=
        item->is_on_rank ? item->history.is_intermittent || item->history.has_begun_late : item->plain.is_intermittent;
    double size = item->is_on_rank ? item->history.largest_gradient : item->history.last_gradient;
    item->largest_gradient = rd_max(item->largest_gradient, size);
    if (!diagnosis.ailment)
        return 0;
    if (!item->ailing_count++) {
        item->diagnosis = diagnosis;
        item->ailing_ranks = calloc(run->rank_count / 8 + 1, 1);
    }
    if (!item->ailing_ranks)
        return -ENOMEM;
    item->ailing_ranks[place / 8] |= (uint8_t)(1u << place % 8);
    return 0;
}

int rd_parameters_end_rank(struct rd_parameters *p, const struct rd_run *run, size_t rank_place)
{
    int rc = 0;
    for (size_t i = 0; i < p->names.count && rc == 0; i++) {
        struct rd_parameter *item = &p->items[i];
        p->most_updates = rd_max(p->most_updates, item->history.updates);
        p->is_any_too_sparse |= item->history.is_too_sparse && !item->history.narrow_updates;
        bool is_plain = !item->is_on_rank && item->plain.updates;
        if (is_plain) {
            p->most_plain_updates = rd_max(p->most_plain_updates, item->plain.updates);
            p->has_narrow_plain_weights |= item->plain.is_narrow;
        }
        /* Under ZeRO, a rank may have only a copy of a weight that other ranks update. */
        bool is_only_copy = item->history.has_copy_hash && !item->history.has_hash;
        rc = (item->is_on_rank && !is_only_copy) || is_plain ? end_history(item, run, rank_place) : 0;
        item->plain = (struct rd_plain_history){};
        item->history = (struct rd_history){};
        item->is_on_rank = false;
    }
    p->optimizer_got_zeros = p->is_compensated = false;
    p->flow_step = 0;
    p->pass++;
    free(p->rates.groups);
    p->rates = (struct rd_rates){};
    return rc;
}

/* What is legitimate */

struct review {
    const struct rd_parameters *p;
    const struct rd_catalog *catalog;
};

static const struct rd_tap_entry *tap_of(struct review r, const struct rd_parameter *item)
{
    return &r.catalog->taps[item->tap];
}

/* A bias's gradient is a sum over the rows, which a norm, a softmax or the loss itself may cancel. Dead units would
 * leave its weight with no gradient either. */
static bool is_small_beside_weight(struct review r, const struct rd_parameter *item, double share)
{
    const uint32_t neighbours[] = {item->before, item->after};
    for (size_t i = 0; i < rd_countof(neighbours) && item->ndim == 1; i++) {
        const struct rd_parameter *weight = neighbours[i] ? &r.p->items[neighbours[i] - 1] : NULL;
        if (weight && rd_may_be_weight_of(tap_of(r, weight), weight->first_size, weight->last_size, tap_of(r, item),
                                          item->first_size))
            return item->largest_gradient < share * weight->largest_gradient;
    }
    return false;
}

/* What cancels a bias also cancels a branch that is added beside it, as a U-Net adds its time before a norm. That
 * branch then gets the same rounding errors, all the way up. */
static void follow_noise(struct rd_parameters *p, struct review r)
{
    for (struct rd_parameter *item = p->items; item < p->items + p->names.count; item++) {
        struct rd_parameter *module = item->nbytes ? owner_of(p, item) : NULL;
        if (!module)
            continue;
        module->largest_gradient = rd_max(module->largest_gradient, item->largest_gradient);
        if (is_small_beside_weight(r, item, rd_check_limits.surely_noise))
            module->bias_noise = item->largest_gradient;
    }
    for (bool has_spread = true; has_spread;) {
        has_spread = false;
        for (size_t i = p->flows.count; i-- > 0;) {
            uint32_t numbers[2];
            memcpy(numbers, rd_table_text(&p->flows, i), sizeof(numbers));
            struct rd_parameter *taker = &p->items[numbers[0]], *source = &p->items[numbers[1]];
            double noise = rd_max(rd_max(taker->passed_noise, taker->fed_noise), source->bias_noise);
            bool is_fed = source->largest_gradient <= rd_check_limits.noise_spread * noise;
            has_spread |= noise > taker->passed_noise || (is_fed && noise > source->fed_noise);
            taker->passed_noise = noise;
            source->fed_noise = is_fed ? rd_max(source->fed_noise, noise) : source->fed_noise;
        }
    }
}

static bool has_only_noise(struct review r, const struct rd_parameter *item)
{
    const struct rd_parameter *module = owner_of(r.p, item);
    return item->largest_gradient > 0 &&
           (is_small_beside_weight(r, item, rd_check_limits.negligible_gradient) || (module && module->fed_noise > 0));
}

/* Rounding seldom leaves nothing at all, so only the gradient of the module's output can show this. */
static enum rd_ground ground_for_zeros(struct review r, const struct rd_parameter *item)
{
    if (!is_small_beside_weight(r, item, rd_check_limits.negligible_gradient))
        return RD_NO_GROUND;
    if (item->cancelled_zeros || item->unexplained_zeros)
        return item->cancelled_zeros > item->unexplained_zeros ? RD_GROUND_CANCELLED_BIAS : RD_NO_GROUND;
    return item->is_held || item->first_size == 1 ? RD_GROUND_MAYBE_CANCELLED : RD_NO_GROUND;
}

static bool are_alike(struct review r, const struct rd_parameter *a, const struct rd_parameter *b)
{
    return a->nbytes == b->nbytes && a->first_size == b->first_size && tap_of(r, a)->op_type == tap_of(r, b)->op_type;
}

/* A model's parts take turns if one of them gets a gradient only at times, or if like modules get unlike numbers of
 * rows, as experts do. That explains a part that did not run, and one whose like take turns though they all run. */
static bool awaits_its_turn(struct review r, const struct rd_parameter *item)
{
    const struct rd_parameter *own = owner_of(r.p, item), *first_module = NULL;
    bool has_run = own && own->last_call_step > item->diagnosis.step;
    for (const struct rd_parameter *other = r.p->items; other < r.p->items + r.p->names.count; other++) {
        if (!other->is_ever_fed || tap_of(r, other)->model != tap_of(r, item)->model)
            continue;
        bool is_alike = are_alike(r, item, other);
        const struct rd_parameter *module = is_alike || other->takes_turns ? owner_of(r.p, other) : NULL;
        if (other->takes_turns && (is_alike || (!has_run && module)))
            return true;
        if (!is_alike || !module || has_run)
            continue;
        first_module = first_module ? first_module : module;
        if (module->output_width == first_module->output_width && module->output_bytes != first_module->output_bytes)
            return true;
    }
    return false;
}

/* No optimizer has stepped any of this model's weights, and one has stepped another model's, as early in a GAN. */
static bool is_of_waiting_model(struct review r, const struct rd_parameter *item)
{
    bool is_other_held = false;
    for (const struct rd_parameter *other = r.p->items; other < r.p->items + r.p->names.count; other++) {
        if (other->is_held && tap_of(r, other)->model == tap_of(r, item)->model)
            return false;
        is_other_held |= other->is_held && other->is_ever_fed;
    }
    return is_other_held;
}

static enum rd_ground ground_for(struct review r, const struct rd_parameter *item)
{
    enum rd_ailment ailment = item->diagnosis.ailment;
    bool is_still = ailment == RD_STILL_THOUGH_UPDATED || ailment == RD_LOST_TO_ROUNDING || ailment == RD_NEVER_MOVED;
    if (is_still && has_only_noise(r, item))
        return RD_GROUND_CANCELLED_BIAS;
    if ((ailment == RD_FED_ZEROS || (is_still && item->largest_gradient == 0)) && ground_for_zeros(r, item))
        return ground_for_zeros(r, item);
    if (rd_check_of(ailment) == RD_CHECK_NO_GRADIENT && awaits_its_turn(r, item))
        return RD_GROUND_NOT_ITS_TURN;
    bool is_waiting = ailment == RD_STILL_WAITING || (ailment == RD_STILL_UNHELD && is_of_waiting_model(r, item));
    return is_waiting && item->diagnosis.count < rd_check_limits.longest_wait ? RD_GROUND_AWAITS_OPTIMIZER
                                                                              : RD_NO_GROUND;
}

/* Findings */

static void report(struct review r, const struct rd_parameter *item, const struct rd_run *run,
                   struct rd_check_answer *answer)
{
    struct rd_symptom symptom = {
        .ailment = item->diagnosis.ailment,
        .step = item->diagnosis.step,
        .tap = *tap_of(r, item),
        .counts = {item->diagnosis.count, item->dtype},
        .value = item->diagnosis.moved_share,
    };
    for (size_t i = 0; i < run->rank_count; i++)
        if (item->ailing_ranks[i / 8] >> i % 8 & 1)
            rd_check_add(answer, &symptom, run->ranks[i].number);
}

static void list_obstacles(const struct rd_parameters *p, struct rd_check_answer *answer)
{
    enum rd_obstacle lack = p->most_plain_updates ? RD_NEEDS_FOUR_STEPS : RD_NEEDS_UPDATES;
    bool has_updates = p->most_updates >= rd_check_limits.updates;
    for (int check = RD_CHECK_NO_GRADIENT; check <= RD_CHECK_LOST_UPDATES; check++) {
        answer->is_checked[check] = has_updates || p->most_plain_updates >= rd_check_limits.idle_updates;
        if (!answer->is_checked[check])
            answer->obstacles[check] = p->has_updates ? RD_NEEDS_TWO_UPDATES : lack;
    }
    if (p->has_narrow_plain_weights && answer->is_checked[RD_CHECK_LOST_UPDATES]) {
        answer->is_checked[RD_CHECK_LOST_UPDATES] = has_updates;
        answer->obstacles[RD_CHECK_LOST_UPDATES] = RD_NEEDS_SAMPLES;
    }
    if (p->is_any_too_sparse && answer->is_checked[RD_CHECK_LOST_UPDATES])
        answer->obstacles[RD_CHECK_LOST_UPDATES] = RD_NEEDS_DENSER_GRADIENTS;
}

void rd_parameters_conclude(struct rd_parameters *p, const struct rd_reading *reading, struct rd_check_answer *answer)
{
    struct review r = {.p = p, .catalog = &reading->catalog};
    follow_noise(p, r);
    bool do_gradients_underflow =
        rd_check_has_found(answer, RD_CHECK_SKIPPED_STEPS) || rd_check_has_found(answer, RD_CHECK_UNDERFLOW);
    for (const struct rd_parameter *item = p->items; item < p->items + p->names.count; item++) {
        enum rd_ailment ailment = item->diagnosis.ailment;
        if (!ailment || item->ailing_count < item->rank_count)
            continue;
        if ((ailment == RD_FED_ZEROS || ailment == RD_NOW_FED_ZEROS) && do_gradients_underflow)
            continue;
        if (ailment == RD_STALE_COPY && p->copies_move && item->diagnosis.count < rd_check_limits.longest_wait)
            continue;
        enum rd_ground ground = ground_for(r, item);
        if (ground)
            rd_check_set_aside(answer, ground, tap_of(r, item)->name);
        else
            report(r, item, reading->run, answer);
    }
    answer->has_updates = p->has_updates;
    list_obstacles(p, answer);
}

void rd_parameters_free(struct rd_parameters *p)
{
    for (size_t i = 0; i < p->names.count; i++)
        free(p->items[i].ailing_ranks);
    free(p->items);
    free(p->rates.groups);
    free(p->by_tap);
    rd_table_free(&p->flows);
    rd_table_free(&p->names);
}
