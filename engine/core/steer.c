/* Steps, changes of config, and what is selected meanwhile. Any thread; the registry lock guards it all.
 * Warnings are gathered under the lock and reported after it, since the user's function may call back. */
#include <stdlib.h>
#include <string.h>

#include "core/dumper.h"
#include "policy/values.h"

void rd_steer_tap(struct rd_dumper *d, struct rd_tap *tap)
{
    uint32_t verdict =
        d->silenced ? 0 : rd_select_tap(d->config, d->identity.rank, &(tap->watched ? tap->watched : tap)->entry);
    rd_relaxed_store(&tap->verdict, verdict);
    d->any_tap_selected |= verdict & (RD_TAP_ON | RD_TAP_IF_IN_RANGE) && !(verdict & RD_TAP_SCALER_REPORT);
}

void rd_steer_op(struct rd_op *op)
{
    uint32_t verdict = 0;
    for (uint32_t i = 0; i < op->counts[0] + op->counts[1] + op->counts[2]; i++)
        verdict |= rd_relaxed_load(&op->taps[i]->verdict);
    rd_relaxed_store(&op->verdict, verdict);
}

static void judge_all(struct rd_dumper *d)
{
    const struct rd_rules *rules = &d->config->rules;
    rd_relaxed_store(&d->armed, d->silenced ? 0 : rules->armed);
    rd_relaxed_store(&d->raises, rules->on_nonfinite == RD_NONFINITE_RAISE);
    rd_relaxed_store(&d->max_triggers, d->config->settings.max_triggers);
    rd_relaxed_add(&d->rules_version, 1);
    if (rules->scene == RD_SCENE_DETAIL)
        rd_exceptions_want_stacks();
    for (size_t id = 1; id <= d->tap_count; id++)
        rd_steer_tap(d, d->taps[id]);
    for (size_t i = 0; i < d->op_count; i++)
        rd_steer_op(d->ops[i]);
}

void rd_steer_silence(struct rd_dumper *d)
{
    pthread_mutex_lock(&d->registry_lock);
    d->silenced = true;
    judge_all(d);
    pthread_mutex_unlock(&d->registry_lock);
}

static void begin_step(struct rd_dumper *d, int64_t step)
{
    rd_relaxed_store(&d->step, step);
    rd_relaxed_store(&d->step_on, rd_relaxed_load(&d->graph) || rd_select_step(d->config, step));
    json_object_clear(d->ranges.states);
    d->watch_count = 0;
}

bool rd_steer_graph(struct rd_dumper *d, struct rd_graph *from, struct rd_graph *to)
{
    pthread_mutex_lock(&d->registry_lock);
    bool changes = rd_relaxed_load(&d->graph) == from;
    if (changes) {
        rd_relaxed_store(&d->graph, to);
        rd_relaxed_store(&d->step_on, to || rd_select_step(d->config, rd_relaxed_load(&d->step)));
    }
    pthread_mutex_unlock(&d->registry_lock);
    return changes;
}

static void apply(struct rd_dumper *d, json_t *warnings)
{
    const struct rd_settings *s = &d->config->settings;
    rd_relaxed_store(&d->patience_ns, s->on_full == RD_FULL_BLOCK ? s->block_timeout_ns : 0);
    rd_relaxed_store(&d->large_patience_ns, s->block_timeout_ns);
    judge_all(d);
    json_object_clear(d->ranges.inside);
    char *chosen = json_dumps(json_object_get(json_object_get(d->config->document, "dump"), "dump_stats"), 0);
    if (chosen) /* An export to Ascend's files shows only these. */
        rd_ledger_tell(d, RD_EVENT_NOTE, NULL, rd_relaxed_load(&d->step), "dump_stats", chosen);
    free(chosen);
    json_array_extend(warnings, d->config->warnings);
    const char *folder = rd_config_folder(d->config);
    if (folder && strcmp(folder, d->run_path) != 0 && d->config->acl.path)
        rd_say(warnings, "dump_path has no effect: this dumper's folder was fixed when the program opened it");
    for (const struct rd_option *option = rd_options; option->name; option++)
        if (!option->live && json_object_get(json_object_get(d->config->document, "ringdump"), option->name) &&
            memcmp((const char *)s + option->offset, (const char *)&d->as_opened + option->offset, sizeof(uint64_t)) !=
                0)
            rd_say(warnings, "ringdump.%s cannot change while the dumper runs", option->name);
}

/* Called with the lock held, which it releases. */
static void report(struct rd_dumper *d, json_t *warnings)
{
    void (*warn)(const char *, void *) = d->config->warn;
    void *arg = d->config->warn_arg;
    pthread_mutex_unlock(&d->registry_lock);
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        rd_ledger_say(d, RD_EVENT_WARNING, json_string_value(json_array_get(warnings, i)));
        if (warn)
            warn(json_string_value(json_array_get(warnings, i)), arg);
    }
    json_decref(warnings);
}

void rd_steer_begin(struct rd_dumper *d)
{
    json_t *warnings = json_array();
    pthread_mutex_lock(&d->registry_lock);
    apply(d, warnings);
    begin_step(d, 0);
    report(d, warnings);
}

static void change_config(struct rd_dumper *d, json_t **warnings)
{
    struct rd_error problem;
    struct rd_config *edited = NULL;
    if (!d->pending && rd_config_reload(d->config, &edited, &problem) < 0) {
        *warnings = json_array();
        json_array_append_new(*warnings, json_string_nocheck(problem.message));
    }
    if (!d->pending && !edited)
        return;
    struct rd_config *next = edited ? edited : d->pending;
    if (!next->warn)
        rd_config_on_warning(next, d->config->warn, d->config->warn_arg, NULL);
    rd_config_destroy(d->config);
    d->config = next;
    d->pending = NULL;
    apply(d, *warnings = json_array());
    rd_ledger_say(d, RD_EVENT_NOTE, "the config changed");
}

int rd_step(struct rd_dumper *d, int64_t step, struct rd_error *err)
{
    int rc = rd_dumper_check(d, err);
    if (rc < 0)
        return rc;
    if (step < 0)
        return rd_fail(err, -EINVAL, "step %" PRId64 " is negative", step);
    json_t *warnings = NULL;
    pthread_mutex_lock(&d->registry_lock);
    uint64_t head = rd_ring_head(&d->ring);
    bool dumped = head != d->step_head;
    d->step_head = head;
    rd_relaxed_store(&d->step, step);
    change_config(d, &warnings);
    begin_step(d, step);
    report(d, warnings);
    if (dumped)
        rd_wake_writer(d);
    return rd_relaxed_load(&d->raises) ? rd_alarm_await(d, err) : 0;
}

int rd_steer_change(struct rd_dumper *d, const struct rd_config *config, bool now, struct rd_error *err)
{
    struct rd_config *copy;
    json_t *warnings = NULL;
    int rc = rd_dumper_check(d, err);
    if (rc < 0 || (rc = rd_config_for_dumper(&copy, config, err)) < 0)
        return rc;
    pthread_mutex_lock(&d->registry_lock);
    rd_config_destroy(d->pending);
    d->pending = copy;
    if (now) {
        d->silenced = false;
        change_config(d, &warnings);
        begin_step(d, rd_relaxed_load(&d->step));
    }
    report(d, warnings);
    return 0;
}

int rd_reconfigure(struct rd_dumper *d, const struct rd_config *config, struct rd_error *err)
{
    return rd_steer_change(d, config, false, err);
}

bool rd_steer_wants(struct rd_tap *tap, int64_t step, bool runs)
{
    struct rd_dumper *d = tap->dumper;
    pthread_mutex_lock(&d->registry_lock);
    uint32_t verdict = rd_relaxed_load(&tap->verdict);
    bool wanted = rd_relaxed_load(&d->graph) || rd_select_step(d->config, step);
    bool in_range =
        wanted && verdict & RD_TAP_MOVES_RANGES && rd_select_range(d->config, &d->ranges, &tap->entry, runs);
    pthread_mutex_unlock(&d->registry_lock);
    return wanted && verdict & (in_range ? RD_TAP_ON | RD_TAP_IF_IN_RANGE : RD_TAP_ON);
}

void rd_steer_end(struct rd_dumper *d)
{
    json_t *warnings = json_array();
    pthread_mutex_lock(&d->registry_lock);
    const struct rd_tap_entry **entries = calloc(d->tap_count + 1, sizeof(*entries));
    for (size_t i = 0; entries && i < d->tap_count; i++)
        entries[i] = &d->taps[i + 1]->entry;
    if (entries && d->tap_count && rd_ranges_hold(&d->config->settings.ranks, d->identity.rank)) {
        rd_select_unmatched(d->config, entries, d->tap_count, warnings);
        bool lost = rd_relaxed_load(&d->ledger.dropped) || rd_relaxed_load(&d->ledger.skipped);
        if (!rd_ring_head(&d->ring) && !lost && rd_config_dumps(d->config) &&
            !(d->config->rules.armed & RD_ARMED_EXCEPTION))
            rd_say(warnings, d->any_tap_selected
                                 ? "nothing was dumped: no selected tensor came at a selected step"
                                 : "nothing was dumped: the config selected none of the program's tensors");
    }
    free((void *)entries);
    report(d, warnings);
}
