#include "analysis/check_parameters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/advice.h"

#define LONGEST_COPY_WAIT 100 /* A master may take so many updates to move its copy by a unit. */
#define DIGITS "0123456789"
#define NEGLIGIBLE_GRADIENT 0.02 /* Of that of the module's weight. */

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

static void add_output(struct rd_parameter *module, const struct rd_record *record)
{
    if (record->index || !record->ndim || record->shape[record->ndim - 1] <= 0)
        return;
    module->output_width = record->shape[record->ndim - 1];
    module->output_bytes += record->nbytes;
}

static void describe(struct rd_parameter *item, const struct rd_record *value)
{
    item->ndim = value->ndim;
    item->dtype = value->dtype;
    item->nbytes = value->nbytes;
}

/* An evaluation may swap other weights in, such as a moving average. */
static void add_plain_value(struct rd_parameters *p, struct rd_parameter *item, const struct rd_record *record)
{
    if (record->phase != RD_PHASE_TRAINING || item->is_on_rank)
        return;
    rd_plain_add_value(&item->plain, record, p->rates.state);
    describe(item, record);
}

int rd_parameters_add(struct rd_parameters *p, const struct rd_record *record, uint32_t tap,
                      const struct rd_labels *labels, struct rd_step_facts facts)
{
    if (record->kind == RD_KIND_RATE)
        return rd_rates_add(&p->rates, record);
    bool is_plain_value =
        record->kind == RD_KIND_PARAM || (record->kind == RD_KIND_UPDATED_PARAM && labels->state == RD_UPDATE_UNSTATED);
    struct rd_parameter *item = item_of(p, record, tap, is_plain_value || record->kind == RD_KIND_PARAM_GRAD);
    if (!item)
        return -ENOMEM;
    if (record->kind == RD_KIND_OUTPUT) {
        add_output(item, record);
        return 0;
    }
    if (!record->nbytes || !record->stats->numeric)
        return 0;
    facts.optimizer_got_zeros = p->optimizer_got_zeros;
    if (record->kind == RD_KIND_PARAM_GRAD) {
        rd_history_add_gradient(&item->history, record, labels, facts);
        if (record->phase == RD_PHASE_TRAINING)
            rd_plain_add_gradient(&item->plain, record, facts.is_skipped);
    } else if (record->kind == RD_KIND_UPDATE && record->index) {
        p->optimizer_got_zeros = record->stats->zeros == record->stats->finite;
    } else if (record->kind == RD_KIND_UPDATE) {
        rd_history_add_change(&item->history, record);
    } else if (is_plain_value) {
        add_plain_value(p, item, record);
    } else {
        rd_history_add_value(&item->history, record, labels, facts);
        item->is_on_rank = p->has_updates = true;
        p->copies_move |= item->history.copy_has_moved;
        describe(item, record);
    }
    return 0;
}

static int end_history(struct rd_parameter *item, const struct rd_run *run, size_t place)
{
    struct rd_diagnosis diagnosis =
        item->is_on_rank ? rd_history_diagnose(&item->history) : rd_plain_diagnose(&item->plain);
    item->rank_count++;
    item->is_ever_fed |= item->history.fed_updates > 0 || item->plain.fed_updates > 0;
    item->is_intermittent |= item->is_on_rank ? item->history.is_intermittent : item->plain.is_intermittent;
    item->largest_gradient = rd_max(item->largest_gradient, item->history.largest_gradient);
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
        rc = item->is_on_rank || is_plain ? end_history(item, run, rank_place) : 0;
        item->plain = (struct rd_plain_history){0};
        item->history = (struct rd_history){0};
        item->is_on_rank = false;
    }
    p->optimizer_got_zeros = false;
    free(p->rates.groups);
    p->rates = (struct rd_rates){0};
    return rc;
}

/* What is legitimate */

struct key {
    char text[2 * RD_MAX_NAME_BYTES + 32];
};

/* The entry whose name is this one's with `ending` in place of its last part, or NULL. */
static const struct rd_parameter *relative_of(const struct rd_parameters *p, const char *name, const char *ending)
{
    const char *dot = strrchr(name, '.');
    struct key key;
    snprintf(key.text, sizeof(key.text), "%.*s%s", dot ? (int)(dot - name) : 0, name, ending);
    int number = rd_table_find(&p->names, key.text);
    return number < 0 ? NULL : &p->items[number];
}

/* A bias that a norm or a softmax cancels has a gradient of nothing but rounding errors. */
static bool is_cancelled(const struct rd_parameters *p, size_t number)
{
    const struct rd_parameter *item = &p->items[number],
                              *weight = relative_of(p, rd_table_text(&p->names, number), ".weight");
    return item->ndim == 1 && weight && item->largest_gradient < NEGLIGIBLE_GRADIENT * weight->largest_gradient;
}

/* The parameters whose names differ from one's only in a number. */
struct siblings {
    bool is_any_fed, are_routed;
    const struct rd_parameter *module; /* That of the first that has outputs. */
};

static void add_sibling(struct siblings *siblings, const struct rd_parameters *p, const struct rd_parameter *sibling,
                        const char *name)
{
    const struct rd_parameter *module = relative_of(p, name, "");
    siblings->is_any_fed |= sibling->is_ever_fed;
    siblings->are_routed |= sibling->is_intermittent;
    if (!module || !module->output_width)
        return;
    if (!siblings->module)
        siblings->module = module;
    siblings->are_routed |= module->output_width == siblings->module->output_width &&
                            module->output_bytes != siblings->module->output_bytes;
}

static bool has_routed_siblings(const struct rd_parameters *p, size_t number, const char *digits)
{
    const char *name = rd_table_text(&p->names, number);
    struct siblings siblings = {.are_routed = strcasestr(strstr(name, RD_NOT_TEXT), "expert")};
    long own = strtol(digits, NULL, 10);
    for (long other = rd_max(own, 16) - 16; other - 16 <= own && other < INT32_MAX; other++) {
        struct key key;
        snprintf(key.text, sizeof(key.text), "%.*s%ld%s", (int)(digits - name), name, other,
                 digits + strspn(digits, DIGITS));
        int found = rd_table_find(&p->names, key.text);
        if (found >= 0 && p->items[found].nbytes == p->items[number].nbytes)
            add_sibling(&siblings, p, &p->items[found], key.text);
    }
    return siblings.is_any_fed && siblings.are_routed;
}

/* Its like are called experts, or get a gradient only now and then, or get different numbers of tokens. */
static bool is_idle_expert(const struct rd_parameters *p, size_t number)
{
    const char *digits = strpbrk(strstr(rd_table_text(&p->names, number), RD_NOT_TEXT), DIGITS);
    for (; digits; digits = strpbrk(digits + strspn(digits, DIGITS), DIGITS))
        if (has_routed_siblings(p, number, digits))
            return true;
    return false;
}

/* Findings */

static const struct {
    enum rd_check_name check;
    const char *observed; /* It follows the parameter's name, and the count of updates follows it. */
    const char *cause;
} ailments[] = {
    [RD_NEVER_FED] =
        {RD_CHECK_NO_GRADIENT, "requires a gradient, and had none in",
         "Usually the layer is never called, or a detach, a no_grad or an argmax cuts it off from the loss. If "
         "that is meant, freeze it."},
    [RD_FED_ZEROS] = {RD_CHECK_NO_GRADIENT, "had a gradient of all zeros in",
                      "Usually its output is multiplied by zero or goes into dead ReLUs, or both factors of a product "
                      "began as zeros."},
    [RD_NO_LONGER_FED] =
        {RD_CHECK_NO_GRADIENT, "had a gradient before, and none in the last",
         "Usually a branch of the model is no longer taken, or a detach or a no_grad now cuts it off."},
    [RD_NOW_FED_ZEROS] = {RD_CHECK_NO_GRADIENT, "had a gradient before, and one of all zeros in the last",
                          "Usually its units have died or saturated."},
    [RD_STILL_UNHELD] = {RD_CHECK_NEVER_MOVES, "is in no optimizer that steps, and kept its hash through",
                         "Usually it was added, replaced or unfrozen after the optimizer was made. If it should stay "
                         "as it is, freeze it."},
    [RD_STILL_WITHOUT_STEP] =
        {RD_CHECK_NEVER_MOVES, "kept its hash, as no optimizer made any of",
         "Usually optimizer.step() is never called, or the optimizer holds another copy of the model."},
    [RD_NO_LONGER_STEPPED] = {RD_CHECK_NEVER_MOVES, "had a gradient, and missed the last",
                              "Usually its optimizer is no longer stepped. If it should stay as it is, freeze it."},
    [RD_STILL_CLEARED] =
        {RD_CHECK_NEVER_MOVES, "no longer had its gradient when the optimizer made",
         "Usually zero_grad() comes between backward() and step(), or it is clipped to a norm of zero."},
    [RD_STILL_AT_ZERO_RATE] = {RD_CHECK_NEVER_MOVES, "had a learning rate of zero in the last",
                               "Usually the schedule is shorter than the run, or is never stepped."},
    [RD_STILL_THOUGH_UPDATED] =
        {RD_CHECK_NEVER_MOVES, "kept its hash through",
         "Usually its gradient or its learning rate is tiny, or the gradient is zeroed before the step."},
    [RD_STALE_COPY] = {RD_CHECK_NEVER_MOVES, "kept its hash, while its master weight moved in",
                       "Usually the master weights are not copied back to the model."},
    [RD_NEVER_MOVED] = {RD_CHECK_NEVER_MOVES, "had a gradient, and kept its hash through",
                        "Usually the update leaves it out or goes to another copy, or its learning rate is tiny. If it "
                        "should stay as it is, leave its gradient out of the run."},
    [RD_STOPPED_MOVING] = {RD_CHECK_NEVER_MOVES, "moved before, and kept its hash though it had a gradient in the last",
                           "Usually it is no longer updated, or the learning rate has fallen to nothing."},
    [RD_LOST_TO_ROUNDING] =
        {RD_CHECK_LOST_UPDATES, NULL,
         "An update of less than half a unit in the last place is lost. Keep the weights in f32, with autocast or "
         "master weights, or use an optimizer that compensates."},
};

static void report(const struct rd_parameter *item, const struct rd_tap_entry *tap, const struct rd_run *run,
                   struct rd_check_findings *findings)
{
    const char *name = tap->name;
    const struct rd_diagnosis *d = &item->diagnosis;
    struct rd_error evidence;
    if (d->ailment == RD_LOST_TO_ROUNDING)
        rd_format(&evidence,
                  "%.200s is %s, and an update moved %.0f%% of its elements that had a gradient, on average over %u.",
                  name, rd_dtype_name(item->dtype), 100 * d->moved_share, d->count);
    else
        rd_format(&evidence, "%.200s %s %u updates.", name, ailments[d->ailment].observed, d->count);
    json_t *finding = rd_check_add(findings, &(struct rd_symptom){
                                                 .check = ailments[d->ailment].check,
                                                 .cause = ailments[d->ailment].cause,
                                                 .model = tap->model,
                                                 .name = name,
                                                 .step = d->step,
                                                 .evidence = evidence.message,
                                             });
    for (size_t i = 0; i < run->rank_count && json_object_size(json_object_get(finding, "ranks")) < run->rank_count;
         i++)
        if (item->ailing_ranks[i / 8] >> i % 8 & 1)
            rd_check_add_rank(finding, run->ranks[i].number);
}

static const char *lack_of_updates(const struct rd_parameters *p, enum rd_producer producer)
{
    if (p->has_updates)
        return "it needs two updates";
    return p->most_plain_updates ? "it needs the weights and their gradients at four steps"
                                 : rd_advise_updates(producer);
}

void rd_parameters_conclude(const struct rd_parameters *p, const struct rd_run *run, const struct rd_catalog *catalog,
                            struct rd_check_findings *findings)
{
    size_t idle = 0;
    const char *first_idle = NULL;
    for (size_t i = 0; i < p->names.count; i++) {
        const struct rd_parameter *item = &p->items[i];
        enum rd_ailment ailment = item->diagnosis.ailment;
        const char *name = catalog->taps[item->tap].name;
        bool may_be_cancelled =
            ailment == RD_STILL_THOUGH_UPDATED || ailment == RD_LOST_TO_ROUNDING || ailment == RD_NEVER_MOVED;
        if (!ailment || item->ailing_count < item->rank_count || (may_be_cancelled && is_cancelled(p, i)))
            continue;
        bool gets_zeros = ailment == RD_FED_ZEROS || ailment == RD_NOW_FED_ZEROS;
        if (gets_zeros && findings->groups[RD_CHECK_SKIPPED_STEPS]) /* The scale makes them underflow. */
            continue;
        if (ailment == RD_STALE_COPY && p->copies_move && item->diagnosis.count < LONGEST_COPY_WAIT)
            continue;
        if (ailments[ailment].check == RD_CHECK_NO_GRADIENT && is_idle_expert(p, i))
            first_idle = idle++ ? first_idle : name;
        else
            report(item, &catalog->taps[item->tap], run, findings);
    }
    if (idle)
        rd_say(findings->notes, "Set aside: %zu parameters with no gradient that seem to be of idle experts, first %s.",
               idle, first_idle);
    for (int check = RD_CHECK_NO_GRADIENT; check <= RD_CHECK_LOST_UPDATES; check++) {
        findings->is_checked[check] = p->most_updates >= 2 || p->most_plain_updates >= RD_FEWEST_PLAIN_UPDATES;
        if (!findings->is_checked[check])
            findings->obstacles[check] = lack_of_updates(p, findings->producer);
    }
    if (p->has_narrow_plain_weights && findings->is_checked[RD_CHECK_LOST_UPDATES]) {
        findings->is_checked[RD_CHECK_LOST_UPDATES] = p->most_updates >= 2;
        findings->obstacles[RD_CHECK_LOST_UPDATES] = rd_producer_hooks_torch(findings->producer)
                                                         ? rd_advise_updates(findings->producer)
                                                         : "a hash does not show how many of a weight's elements move";
    }
    if (p->is_any_too_sparse && findings->is_checked[RD_CHECK_LOST_UPDATES])
        findings->obstacles[RD_CHECK_LOST_UPDATES] = "some weights have a gradient in too few elements for the sample";
}

void rd_parameters_free(struct rd_parameters *p)
{
    for (size_t i = 0; i < p->names.count; i++)
        free(p->items[i].ailing_ranks);
    free(p->items);
    free(p->rates.groups);
    free(p->by_tap);
    rd_table_free(&p->names);
}
