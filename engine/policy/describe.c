/* What a config will dump, in words. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/json.h"
#include "policy/config.h"
#include "policy/values.h"

static void say_texts(FILE *out, const char *before, json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        fprintf(out, "%s%s", i ? ", " : before, json_string_value(json_array_get(texts, i)));
}

static void say_ranges(FILE *out, const char *before, const struct rd_ranges *ranges)
{
    for (const struct rd_range *r = ranges->items; r && r < ranges->items + ranges->count; r++) {
        fprintf(out, "%s%" PRId64, r == ranges->items ? before : ", ", r->first);
        if (r->last != r->first)
            fprintf(out, " to %" PRId64, r->last);
    }
}

static void say_entry(FILE *out, json_t *entry)
{
    const char *model = rd_json_text(entry, "model_name");
    json_t *layer = json_object_get(entry, "layer"), *ranges = json_object_get(entry, "opname_range"), *item;
    size_t i;
    fprintf(out, "%s%s: %s",
            !model   ? "In every model"
            : *model ? "In the model "
                     : "Outside any model",
            model ? model : "", json_array_size(layer) || json_array_size(ranges) ? "" : "every op");
    say_texts(out, "the ops ", layer);
    json_array_foreach (ranges, i, item)
        fprintf(out, "%sthe ops from %s to %s", i || json_array_size(layer) ? ", and " : "",
                rd_json_text(item, "begin"), rd_json_text(item, "end"));
    say_texts(out, ", watching ", json_object_get(entry, "watcher_nodes"));
    for (int by_name = 0; by_name < 2; by_name++) {
        json_array_foreach (json_object_get(entry, by_name ? "opname_blacklist" : "optype_blacklist"), i, item) {
            say_texts(out, "; but not ", json_object_get(item, "pos"));
            if (json_array_size(json_object_get(item, "pos")))
                fprintf(out, " of %s %s", by_name ? "the op" : "ops of type", rd_json_text(item, "name"));
        }
    }
    fprintf(out, ".%c", 0);
}

static void say_acl(FILE *out, const struct rd_acl *acl)
{
    static const char *const modes[] = {"outputs", "inputs", "inputs, outputs and workspaces"};
    static const char *const levels[] = {"ops and kernels", "ops", "kernels"};
    if (acl->scene != RD_SCENE_NONE)
        fprintf(out, "Scene: %s, which dumps %s%s.%c", rd_scene_names[acl->scene],
                acl->scene == RD_SCENE_WATCHER ? "the watched ops' outputs again after each op below"
                                               : "the tensors of an op that fails",
                acl->scene == RD_SCENE_DETAIL ? ", and the host's call stack (but no on-core state)" : "", 0);
    if (acl->debug)
        fprintf(out, "Scene: overflow, which dumps the inputs and outputs of each op whose output is not finite.%c", 0);
    if (acl->debug || rd_acl_exception_scene(acl))
        return;
    fprintf(out, "Dumps the %s of %s.%c", modes[acl->mode], levels[acl->level], 0);
    for (size_t i = 0; i < json_array_size(acl->list); i++)
        say_entry(out, json_array_get(acl->list, i));
    fprintf(out, "Ops outside any model are %s.%c", acl->op_switch ? "dumped too" : "left out", 0);
}

static void say_triggers(FILE *out, const struct rd_config *config)
{
    const struct rd_settings *s = &config->settings;
    const struct rd_rules *r = &config->rules;
    if (r->armed & RD_ARMED_RECORDER)
        fprintf(out,
                "Keeps the tensors of the current step and %" PRId64
                " before it, in %s of memory, for a trigger to save.%c",
                r->keep_last, rd_amount_text(RD_OPTION_SIZE, s->keep_size).text, 0);
    if (r->armed & RD_ARMED_RECORDER || r->judges || s->trigger_signal) {
        fprintf(out, "Triggers, at most %" PRIu64 ": a call", s->max_triggers);
        if (s->trigger_signal)
            fprintf(out, "; %s", rd_trigger_signal_names[s->trigger_signal]);
        if (r->on_nonfinite)
            fprintf(out, "; a NaN or an infinity%s",
                    r->on_nonfinite == RD_NONFINITE_RAISE ? ", which also raises" : "");
        if (!isnan(r->above))
            fprintf(out, "; %s over %g", rd_trigger_stat_names[r->stat], r->above);
        if (!isnan(r->jump))
            fprintf(out, "; %s over %g times its recent average", rd_trigger_stat_names[r->stat], r->jump);
        say_texts(out, "; of values, only those of ", s->trigger_names);
        fprintf(out, ".%c", 0);
    }
    if (s->fatal_signals)
        fprintf(out, "A fatal signal waits up to %s for the disk.%c",
                rd_amount_text(RD_OPTION_DURATION, s->signal_timeout_ns).text, 0);
}

/* Each sentence ends with a NUL, since a name may hold any other byte. */
static void say(FILE *out, const struct rd_config *config)
{
    const struct rd_settings *s = &config->settings;
    const struct rd_acl *acl = &config->acl;
    if (acl->present)
        say_acl(out, acl);
    fprintf(out, "Names: %s", s->include ? "" : "any");
    say_texts(out, "those that match ", s->include);
    say_texts(out, "; but not those that match ", s->exclude);
    fprintf(out, ".%cKinds: %s", 0, s->kinds == RD_UNSET ? "any" : "");
    for (uint32_t kind = 0, said = 0; s->kinds != RD_UNSET && kind < RD_KIND_END; kind++)
        if (s->kinds >> kind & 1)
            fprintf(out, "%s%s", said++ ? ", " : "", rd_kind_name(kind));
    fprintf(out, ".%cSteps: %s", 0, acl->steps.count || s->steps.count ? "" : "all");
    say_ranges(out, "", &acl->steps);
    say_ranges(out, acl->steps.count ? ", if also among " : "", &s->steps);
    if (s->every > 1)
        fprintf(out, ", if a multiple of %" PRIu64, s->every);
    fprintf(out, ".%cRanks: %s", 0, s->ranks.count ? "" : "all");
    say_ranges(out, "", &s->ranks);
    fprintf(out, ".%cStores %s.%c", 0,
            config->rules.armed & RD_ARMED_RECORDER ||
                    (rd_config_stats_only(config) && !acl->debug && !rd_acl_exception_scene(acl))
                ? "statistics only (all of them, as they take one pass)"
            : s->stats ? "tensors with their statistics"
                       : "tensors without statistics",
            0);
    say_triggers(out, config);
    const char *folder = rd_config_folder(config);
    fprintf(out, "Folder: %s", folder ? folder : "the one that the program names");
    if (s->max_disk != RD_UNSET)
        fprintf(out, ", keeping at most %s for each rank", rd_amount_text(RD_OPTION_SIZE, s->max_disk).text);
    fprintf(out, ".%cWhen the disk is behind, a dump ", 0);
    if (s->on_full == RD_FULL_BLOCK)
        fprintf(out, "waits up to %s, and then ", rd_amount_text(RD_OPTION_DURATION, s->block_timeout_ns).text);
    fprintf(out, "is dropped.%c", 0);
}

int rd_config_describe(const struct rd_config *config, char **json, struct rd_error *err)
{
    if (!config || !json)
        return rd_fail_null(err, config ? "json" : "config");
    char *words = NULL;
    size_t nbytes = 0;
    FILE *out = open_memstream(&words, &nbytes);
    if (!out)
        return rd_fail_memory(err);
    if (rd_config_dumps(config))
        say(out, config);
    else
        fprintf(out, "Dumps nothing.%c", 0);
    json_t *sentences = fclose(out) == 0 ? json_array() : NULL;
    for (size_t at = 0; at < nbytes; at += strlen(words + at) + 1)
        json_array_append_new(sentences, json_string(words + at));
    free(words);
    return rd_json_finish(json_pack("{sb sb so sO}", "valid", true, "dumps", rd_config_dumps(config), "description",
                                    sentences, "warnings", config->warnings),
                          json, err);
}
