#include "dumper/steps.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "dumper/flush.h"

#define AUDIT_PATIENCE_S 1

/* Warnings are gathered under the selection's lock and reported after it, since the program's function may call back.
 */
static void unlock_and_report(struct rd_dumper *dumper, json_t *warnings)
{
    void (*warn)(const char *, void *) = dumper->selection.config->warn;
    void *warn_arg = dumper->selection.config->warn_arg;
    pthread_mutex_unlock(&dumper->selection.lock);
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i));
        rd_channel_post_message(&dumper->channel, RD_EVENT_WARNING, warning);
        if (warn)
            warn(warning, warn_arg);
    }
    json_decref(warnings);
}

static bool differs_from_open(const struct rd_dumper *dumper, const struct rd_config *config,
                              const struct rd_option *option)
{
    const char *now = (const char *)&config->settings + option->offset;
    const char *at_open = (const char *)&dumper->given_settings + option->offset;
    return memcmp(now, at_open, sizeof(uint64_t)) != 0;
}

static void warn_of_fixed_options(const struct rd_dumper *dumper, const struct rd_config *config, json_t *warnings)
{
    const char *folder = rd_config_folder(config);
    if (config->acl.path && folder && strcmp(folder, dumper->folder.run_path) != 0)
        rd_say(warnings, "dump_path has no effect: this dumper's folder was fixed when the program opened it");
    json_t *given = json_object_get(config->document, "ringdump");
    for (const struct rd_option *option = rd_options; option->name; option++)
        if (!option->live && json_object_get(given, option->name) && differs_from_open(dumper, config, option))
            rd_say(warnings, "ringdump.%s cannot change while the dumper runs", option->name);
}

/* An export to Ascend's files shows only the statistics that this note lists. */
static void note_dump_stats(struct rd_channel *channel, const struct rd_config *config)
{
    char *chosen = json_dumps(json_object_get(json_object_get(config->document, "dump"), "dump_stats"), 0);
    if (chosen)
        rd_channel_post_text(channel, RD_EVENT_NOTE, NULL, rd_relaxed_load(&channel->step), "dump_stats", chosen);
    free(chosen);
}

static void change_config(struct rd_dumper *dumper, struct rd_config *config, json_t *warnings)
{
    const struct rd_config *old = dumper->selection.config;
    bool is_first = !old;
    if (old && !config->warn)
        rd_config_on_warning(config, old->warn, old->warn_arg, NULL);
    rd_selection_set_config(&dumper->selection, config);

    note_dump_stats(&dumper->channel, config);
    json_array_extend(warnings, config->warnings);
    warn_of_fixed_options(dumper, config, warnings);
    if (is_first)
        rd_rank_folder_warn(&dumper->folder, warnings);
    else
        rd_channel_post_message(&dumper->channel, RD_EVENT_NOTE, "the config changed");
}

/* The caller holds the selection's lock. Returns the warnings. */
static json_t *take_config(struct rd_dumper *dumper)
{
    struct rd_config_news news;
    rd_config_source_take(dumper->config_source, &news);
    json_t *warnings = json_array();
    if (news.config)
        change_config(dumper, news.config, warnings);
    if (news.problem.code)
        json_array_append_new(warnings, json_string_nocheck(news.problem.message));
    return warnings;
}

/* The caller holds the selection's lock. Returns `warnings`, or a new array if that was NULL and there is one to add.
 */
static json_t *check_slowdown(struct rd_dumper *dumper, json_t *warnings)
{
    struct rd_totals now = {
        .time_ns = rd_now_ns(),
        .blocked_ns = rd_relaxed_load(&dumper->channel.blocked_ns),
        .holding_up_ns = rd_writer_holding_up_ns(dumper->writer),
        .nbytes = rd_writer_finished_bytes(dumper->writer),
    };
    struct rd_error warning;
    if (!rd_slowdown_check(&dumper->slowdown, now, dumper->selection.config, dumper->settings.arena_size, &warning))
        return warnings;
    if (!warnings)
        warnings = json_array();
    rd_say(warnings, "%s", warning.message);
    return warnings;
}

/* Records alone do not tell a job that starts over from one that is yet to resume: see format/attempts.c. The caller
 * holds the selection's lock. */
static void note_early_step(struct rd_dumper *dumper, int64_t step)
{
    if (step < dumper->next_early_step || dumper->next_early_step > 1)
        return;
    if (step <= 1 && dumper->folder.identity.attempt > 0)
        rd_channel_post_text(&dumper->channel, RD_EVENT_EARLY_STEP, NULL, step, "", NULL);
    dumper->next_early_step = step == 0 ? 1 : 2;
}

int rd_step(struct rd_dumper *dumper, int64_t step, struct rd_error *err)
{
    int rc = rd_dumper_check_open(dumper, err);
    if (rc < 0)
        return rc;
    if (step < 0)
        return rd_fail(err, -EINVAL, "step %" PRId64 " is negative", step);
    bool has_news = rd_config_source_has_news(dumper->config_source);

    struct rd_selection *selection = &dumper->selection;
    pthread_mutex_lock(&selection->lock);
    note_early_step(dumper, step);
    rd_selection_begin_step(selection, step);
    unlock_and_report(dumper, check_slowdown(dumper, has_news ? take_config(dumper) : NULL));

    uint64_t position = rd_channel_position(&dumper->channel);
    if (position != rd_relaxed_load(&dumper->step_position)) { /* The last step has left something in the ring. */
        rd_relaxed_store(&dumper->step_position, position);
        rd_wakeup_signal(&dumper->channel.wakeup);
    }
    return rd_relaxed_load(&selection->raises) ? rd_dumper_await_nonfinite(dumper, err) : 0;
}

int rd_phase(struct rd_dumper *dumper, uint32_t phase, struct rd_error *err)
{
    int rc = rd_dumper_check_open(dumper, err);
    if (rc < 0)
        return rc;
    if (phase >= RD_PHASE_END)
        return rd_fail(err, -EINVAL, "there is no phase %u", phase);
    rd_relaxed_store(&dumper->channel.phase, phase);
    return 0;
}

int rd_reconfigure(struct rd_dumper *dumper, const struct rd_config *config, struct rd_error *err)
{
    struct rd_config *copy;
    int rc = rd_dumper_check_open(dumper, err);
    if (rc == 0)
        rc = rd_config_for_dumper(&copy, config, err);
    return rc < 0 ? rc : rd_config_source_give(dumper->config_source, copy, err);
}

void rd_steps_take_config_now(struct rd_dumper *dumper)
{
    pthread_mutex_lock(&dumper->selection.lock);
    json_t *warnings = take_config(dumper);
    rd_selection_set_silence(&dumper->selection, false);
    unlock_and_report(dumper, warnings);
}

void rd_steps_silence(struct rd_dumper *dumper)
{
    pthread_mutex_lock(&dumper->selection.lock);
    rd_selection_set_silence(&dumper->selection, true);
    pthread_mutex_unlock(&dumper->selection.lock);
}

void rd_steps_audit(struct rd_dumper *dumper)
{
    /* A signal handler may call exit() while its thread holds the lock. The audit only warns, so it can be left out. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += AUDIT_PATIENCE_S;
    if (pthread_mutex_timedlock(&dumper->selection.lock, &deadline) != 0)
        return;
    json_t *warnings = json_array();
    rd_selection_audit(&dumper->selection, warnings);
    unlock_and_report(dumper, warnings);
}
