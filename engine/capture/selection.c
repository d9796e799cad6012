#include "capture/selection.h"

#include <stdlib.h>

#include "base/json.h"
#include "policy/values.h"

int rd_selection_init(struct rd_selection *selection, struct rd_channel *channel, struct rd_error *err)
{
    *selection = (struct rd_selection){
        .channel = channel,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .ranges = {.states = json_object(), .inside = json_object()},
    };
    return selection->ranges.states && selection->ranges.inside ? 0 : rd_fail_memory(err);
}

void rd_selection_free(struct rd_selection *selection)
{
    rd_tap_table_free(&selection->table);
    rd_config_destroy(selection->config);
    json_decref(selection->ranges.states);
    json_decref(selection->ranges.inside);
    free(selection->watched);
}

static uint32_t offered_bit(const struct rd_selection *selection)
{
    bool offers = rd_relaxed_load(&selection->graph) && !selection->silenced &&
                  rd_ranges_hold(&selection->config->settings.ranks, selection->rank);
    return offers ? RD_TAP_OFFERED : 0;
}

void rd_selection_judge_tap(struct rd_selection *selection, struct rd_tap *tap)
{
    const struct rd_tap *judged = tap->watched ? tap->watched : tap;
    uint32_t verdict = selection->silenced ? 0 : rd_select_tap(selection->config, selection->rank, &judged->entry);
    rd_relaxed_store(&tap->verdict, verdict | offered_bit(selection));
    if (verdict & (RD_TAP_ON | RD_TAP_IF_IN_RANGE) && !(verdict & RD_TAP_SCALER_REPORT))
        selection->any_tap_selected = true;
}

static void judge_op(struct rd_op *op)
{
    uint32_t verdict = 0;
    for (uint32_t i = 0; i < rd_op_tap_count(op); i++)
        verdict |= rd_relaxed_load(&op->taps[i]->verdict);
    rd_relaxed_store(&op->verdict, verdict);
}

int rd_selection_get_tap(struct rd_selection *selection, const struct rd_tap_info *info, struct rd_tap **tap,
                         struct rd_error *err)
{
    pthread_mutex_lock(&selection->lock);
    int rc = rd_tap_table_intern(&selection->table, info, tap, err);
    if (rc > 0) {
        (*tap)->selection = selection;
        rd_selection_judge_tap(selection, *tap);
        if (info->flags & RD_TAP_SCALER)
            rd_relaxed_store(&selection->channel->has_scaler, true);
    }
    pthread_mutex_unlock(&selection->lock);
    return rd_min(rc, 0);
}

struct rd_op *rd_selection_get_op(struct rd_selection *selection, struct rd_op *op)
{
    pthread_mutex_lock(&selection->lock);
    struct rd_op *interned = rd_tap_table_intern_op(&selection->table, op);
    if (interned == op)
        judge_op(op);
    pthread_mutex_unlock(&selection->lock);
    return interned;
}

uint64_t rd_selection_one_request_in(struct rd_tap *tap)
{
    pthread_mutex_lock(&tap->selection->lock);
    uint64_t count = tap->selection->config->settings.one_request_in;
    pthread_mutex_unlock(&tap->selection->lock);
    return count;
}

void rd_selection_note(struct rd_tap *tap, const char *text)
{
    rd_channel_post_message(tap->selection->channel, RD_EVENT_NOTE, text);
}

/* Tell the writer by which rules to judge all that happens from now on. */
static void begin_period(struct rd_selection *selection)
{
    struct rd_period period = {
        .rules = selection->config->rules,
        .max_triggers = selection->config->settings.max_triggers,
        .lap = selection->lap,
    };
    if (selection->silenced)
        period.rules.armed = 0;
    if (!rd_periods_begin(&selection->channel->periods, &period))
        rd_channel_fail_memory(selection->channel, "the rules of a config");
    rd_relaxed_store(&selection->armed, period.rules.armed);
    rd_relaxed_store(&selection->channel->expects_faults, period.rules.armed & RD_ARMED_EXCEPTION);
    rd_relaxed_store(&selection->raises, period.rules.on_nonfinite == RD_NONFINITE_RAISE);
    rd_relaxed_store(&selection->max_triggers, period.max_triggers);
}

static void judge_all(struct rd_selection *selection)
{
    begin_period(selection);
    uint32_t version = rd_relaxed_add(&selection->config_version, 1) + 1;
    for (size_t i = 0; i < selection->table.tap_count; i++) {
        struct rd_tap *tap = selection->table.taps[i];
        bool was_on = rd_tap_may_be_on(tap);
        rd_selection_judge_tap(selection, tap);
        if (!was_on && rd_tap_may_be_on(tap))
            tap->enabled_by = version;
    }
    for (size_t i = 0; i < selection->table.op_count; i++)
        judge_op(selection->table.ops[i]);
}

static void update_step_on(struct rd_selection *selection)
{
    /* A graph is replayed at other steps than that of its capture, so every step counts as selected meanwhile. */
    bool capturing = rd_relaxed_load(&selection->graph) != NULL;
    int64_t step = rd_relaxed_load(&selection->channel->step);
    rd_relaxed_store(&selection->step_on, capturing || rd_select_step(selection->config, step));
}

void rd_selection_set_config(struct rd_selection *selection, struct rd_config *config)
{
    rd_config_destroy(selection->config);
    selection->config = config;
    rd_relaxed_store(&selection->channel->block_timeout_ns, config->settings.block_timeout_ns);
    rd_relaxed_store(&selection->channel->drops_when_full, config->settings.on_full == RD_FULL_DROP);
    json_object_clear(selection->ranges.inside);
    judge_all(selection);
    rd_selection_begin_step(selection, rd_relaxed_load(&selection->channel->step));
}

void rd_selection_set_silence(struct rd_selection *selection, bool silenced)
{
    if (selection->silenced == silenced)
        return;
    selection->silenced = silenced;
    selection->lap++;
    judge_all(selection);
}

void rd_selection_begin_step(struct rd_selection *selection, int64_t step)
{
    if (step < rd_relaxed_load(&selection->channel->step)) {
        selection->lap++;
        begin_period(selection);
    }
    rd_relaxed_store(&selection->channel->step, step);
    update_step_on(selection);
    json_object_clear(selection->ranges.states);
    for (size_t i = 0; i < selection->watched_count; i++)
        rd_channel_release_attributes(selection->channel, selection->watched[i].tensor.attributes);
    selection->watched_count = 0;
}

static void update_offers(struct rd_selection *selection)
{
    uint32_t bit = offered_bit(selection);
    for (size_t i = 0; i < selection->table.tap_count; i++) {
        _Atomic uint32_t *verdict = &selection->table.taps[i]->verdict;
        rd_relaxed_store(verdict, (rd_relaxed_load(verdict) & ~(uint32_t)RD_TAP_OFFERED) | bit);
    }
    for (size_t i = 0; i < selection->table.op_count; i++)
        judge_op(selection->table.ops[i]);
}

bool rd_selection_change_graph(struct rd_selection *selection, struct rd_graph *from, struct rd_graph *to)
{
    pthread_mutex_lock(&selection->lock);
    bool changes = rd_relaxed_load(&selection->graph) == from;
    if (changes) {
        rd_relaxed_store(&selection->graph, to);
        update_offers(selection);
        update_step_on(selection);
    }
    pthread_mutex_unlock(&selection->lock);
    return changes;
}

bool rd_selection_outgrew_graphs(struct rd_selection *selection, uint32_t version, uint32_t kinds)
{
    bool outgrew = false;
    pthread_mutex_lock(&selection->lock);
    for (size_t i = 0; i < selection->table.tap_count && !outgrew; i++) {
        const struct rd_tap *tap = selection->table.taps[i];
        bool was_captured = tap->captured_under && tap->captured_under <= version;
        outgrew = kinds >> tap->entry.kind & 1 && tap->enabled_by > version && rd_tap_may_be_on(tap) && !was_captured;
    }
    pthread_mutex_unlock(&selection->lock);
    return outgrew;
}

bool rd_selection_wants(struct rd_tap *tap, int64_t step, bool runs)
{
    struct rd_selection *selection = tap->selection;
    pthread_mutex_lock(&selection->lock);
    uint32_t verdict = rd_relaxed_load(&tap->verdict);
    bool step_on = rd_relaxed_load(&selection->graph) || rd_select_step(selection->config, step);
    bool in_range = step_on && verdict & RD_TAP_MOVES_RANGES &&
                    rd_select_range(selection->config, &selection->ranges, &tap->entry, runs);
    pthread_mutex_unlock(&selection->lock);
    return step_on && (verdict & RD_TAP_ON || (in_range && verdict & RD_TAP_IF_IN_RANGE));
}

static bool nothing_came(struct rd_channel *channel)
{
    return !rd_channel_position(channel) && !rd_relaxed_load(&channel->events.dropped) &&
           !rd_relaxed_load(&channel->events.skipped);
}

void rd_selection_audit(struct rd_selection *selection, json_t *warnings)
{
    const struct rd_config *config = selection->config;
    const struct rd_tap_table *table = &selection->table;
    if (!table->tap_count || !rd_ranges_hold(&config->settings.ranks, selection->rank))
        return;
    const struct rd_tap_entry **entries = calloc(table->tap_count, sizeof(*entries));
    if (!entries)
        return;
    for (size_t i = 0; i < table->tap_count; i++)
        entries[i] = &table->taps[i]->entry;
    rd_select_unmatched(config, entries, table->tap_count, warnings);
    free((void *)entries);

    if (!nothing_came(selection->channel) || !rd_config_dumps(config) || config->rules.armed & RD_ARMED_EXCEPTION)
        return;
    rd_say(warnings, "nothing was dumped: %s",
           selection->any_tap_selected ? "no selected tensor came at a selected step"
                                       : "the config selected none of the program's tensors");
}
