/* What a config will dump, in words. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/json.h"
#include "policy/config.h"
#include "policy/values.h"

/* Each sentence ends with a NUL, since a name may hold any other byte. */
static void end_sentence(FILE *out)
{
    fputc('.', out);
    fputc(0, out);
}

static void say_texts(FILE *out, const char *before, json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        fprintf(out, "%s%s", i ? ", " : before, json_string_value(json_array_get(texts, i)));
}

static void say_ranges(FILE *out, const char *before, const struct rd_ranges *ranges)
{
    for (size_t i = 0; i < ranges->count; i++) {
        const struct rd_range *range = &ranges->items[i];
        fprintf(out, "%s%" PRId64, i ? ", " : before, range->first);
        if (range->last != range->first)
            fprintf(out, " to %" PRId64, range->last);
    }
}

static void say_blacklist(FILE *out, const char *what, json_t *blacklist)
{
    for (size_t i = 0; i < json_array_size(blacklist); i++) {
        json_t *item = json_array_get(blacklist, i);
        json_t *positions = json_object_get(item, "pos");
        if (json_array_size(positions) == 0)
            continue;
        say_texts(out, "; but not ", positions);
        fprintf(out, " of %s %s", what, rd_json_text(item, "name"));
    }
}

static void say_entry(FILE *out, json_t *entry)
{
    const char *model = rd_json_text(entry, "model_name");
    if (!model)
        fputs("In every model: ", out);
    else if (*model)
        fprintf(out, "In the model %s: ", model);
    else
        fputs("Outside any model: ", out);

    json_t *layer = json_object_get(entry, "layer");
    json_t *ranges = json_object_get(entry, "opname_range");
    if (json_array_size(layer) == 0 && json_array_size(ranges) == 0)
        fputs("every op", out);
    say_texts(out, "the ops ", layer);
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        json_t *range = json_array_get(ranges, i);
        if (i > 0 || json_array_size(layer) > 0)
            fputs(", and ", out);
        fprintf(out, "the ops from %s to %s", rd_json_text(range, "begin"), rd_json_text(range, "end"));
    }
    say_texts(out, ", watching ", json_object_get(entry, "watcher_nodes"));
    say_blacklist(out, "ops of type", json_object_get(entry, "optype_blacklist"));
    say_blacklist(out, "the op", json_object_get(entry, "opname_blacklist"));
    end_sentence(out);
}

static void say_scene(FILE *out, uint64_t scene)
{
    fprintf(out, "Scene: %s, which dumps ", rd_scene_names[scene]);
    if (scene == RD_SCENE_WATCHER)
        fputs("the watched ops' outputs again after each op below", out);
    else
        fputs("the tensors of an op that fails", out);
    if (scene == RD_SCENE_DETAIL)
        fputs(", and the host's call stack (but no on-core state)", out);
    end_sentence(out);
}

static void say_acl(FILE *out, const struct rd_acl *acl)
{
    static const char *const modes[] = {"outputs", "inputs", "inputs, outputs and workspaces"};
    static const char *const levels[] = {"ops and kernels", "ops", "kernels"};
    if (acl->scene != RD_SCENE_NONE)
        say_scene(out, acl->scene);
    if (acl->debug) {
        fputs("Scene: overflow, which dumps the inputs and outputs of each op whose output is not finite", out);
        end_sentence(out);
    }
    if (acl->debug || rd_acl_exception_scene(acl))
        return;
    fprintf(out, "Dumps the %s of %s", modes[acl->mode], levels[acl->level]);
    end_sentence(out);
    for (size_t i = 0; i < json_array_size(acl->list); i++)
        say_entry(out, json_array_get(acl->list, i));
    fprintf(out, "Ops outside any model are %s", acl->op_switch ? "dumped too" : "left out");
    end_sentence(out);
}

static void say_names(FILE *out, const struct rd_settings *settings)
{
    fputs("Names: ", out);
    if (!settings->include)
        fputs("any", out);
    say_texts(out, "those that match ", settings->include);
    say_texts(out, "; but not those that match ", settings->exclude);
    end_sentence(out);
}

static void say_kinds(FILE *out, uint64_t kinds)
{
    fputs("Kinds: ", out);
    if (kinds == RD_UNSET) {
        fputs("any", out);
    } else {
        const char *separator = "";
        for (uint32_t kind = 0; kind < RD_KIND_END; kind++) {
            if (kinds >> kind & 1) {
                fprintf(out, "%s%s", separator, rd_kind_name(kind));
                separator = ", ";
            }
        }
    }
    end_sentence(out);
}

static void say_steps(FILE *out, const struct rd_config *config)
{
    const struct rd_settings *settings = &config->settings;
    fputs("Steps: ", out);
    if (config->acl.steps.count == 0 && settings->steps.count == 0)
        fputs("all", out);
    say_ranges(out, "", &config->acl.steps);
    say_ranges(out, config->acl.steps.count ? ", if also among " : "", &settings->steps);
    if (settings->every > 1)
        fprintf(out, ", if a multiple of %" PRIu64, settings->every);
    end_sentence(out);
    if (settings->one_request_in > 1) {
        fprintf(out, "Requests: in vLLM, one in %" PRIu64, settings->one_request_in);
        end_sentence(out);
    }
}

static void say_ranks(FILE *out, const struct rd_ranges *ranks)
{
    fputs("Ranks: ", out);
    if (ranks->count == 0)
        fputs("all", out);
    say_ranges(out, "", ranks);
    end_sentence(out);
}

static void say_what_is_stored(FILE *out, const struct rd_config *config)
{
    bool saves_failed_ops = config->acl.debug || rd_acl_exception_scene(&config->acl);
    if (config->rules.armed & RD_ARMED_RECORDER || (rd_config_stats_only(config) && !saves_failed_ops))
        fputs("Stores statistics only (all of them, as they take one pass)", out);
    else if (config->settings.stats || config->settings.histogram)
        fputs("Stores tensors with their statistics", out);
    else
        fputs("Stores tensors without statistics", out);
    if (config->settings.histogram)
        fputs(", and a histogram by binary exponent of each float tensor", out);
    end_sentence(out);
}

static void say_triggers(FILE *out, const struct rd_settings *settings, const struct rd_rules *rules)
{
    fprintf(out, "Triggers, at most %" PRIu64 ": a call", settings->max_triggers);
    if (settings->trigger_signal)
        fprintf(out, "; %s", rd_trigger_signal_names[settings->trigger_signal]);
    if (rules->on_nonfinite != RD_NONFINITE_IGNORE)
        fputs("; a NaN or an infinity", out);
    if (rules->on_nonfinite == RD_NONFINITE_RAISE)
        fputs(", which also raises", out);
    if (rules->fires_on_spike)
        fputs("; a spike, which is counted apart", out);
    if (!isnan(rules->above))
        fprintf(out, "; %s over %g", rd_trigger_stat_names[rules->stat], rules->above);
    if (!isnan(rules->jump))
        fprintf(out, "; %s over %g times its recent average", rd_trigger_stat_names[rules->stat], rules->jump);
    say_texts(out, "; of values, only those of ", settings->trigger_names);
    end_sentence(out);
}

static void say_failure_handling(FILE *out, const struct rd_settings *settings, const struct rd_rules *rules)
{
    bool recorder = rules->armed & RD_ARMED_RECORDER;
    if (recorder) {
        fprintf(out, "Keeps the tensors of the current step and %" PRId64 " before it", rules->keep_last);
        fprintf(out, ", in %s of memory, for a trigger to save",
                rd_amount_text(RD_OPTION_SIZE, settings->keep_size).text);
        end_sentence(out);
    }
    if (settings->replay) {
        fputs("At a trigger, an attached model saves what it takes to replay the step", out);
        end_sentence(out);
    }
    if (recorder || settings->replay || rules->judges || settings->trigger_signal)
        say_triggers(out, settings, rules);
    if (settings->fatal_signals) {
        fprintf(out, "A fatal signal waits up to %s for the disk",
                rd_amount_text(RD_OPTION_DURATION, settings->signal_timeout_ns).text);
        end_sentence(out);
    }
}

static void say_disk(FILE *out, const struct rd_config *config)
{
    const struct rd_settings *settings = &config->settings;
    const char *folder = rd_config_folder(config);
    fprintf(out, "Folder: %s", folder ? folder : "the one that the program names");
    if (settings->max_disk != RD_UNSET)
        fprintf(out, ", keeping at most %s for each rank", rd_amount_text(RD_OPTION_SIZE, settings->max_disk).text);
    end_sentence(out);

    fputs("When the disk is behind, a dump ", out);
    if (settings->on_full == RD_FULL_BLOCK)
        fprintf(out, "waits up to %s, and then ", rd_amount_text(RD_OPTION_DURATION, settings->block_timeout_ns).text);
    fputs("is dropped", out);
    end_sentence(out);
}

static void say_config(FILE *out, const struct rd_config *config)
{
    if (!rd_config_dumps(config)) {
        fputs("Dumps nothing", out);
        end_sentence(out);
        return;
    }
    if (config->acl.present)
        say_acl(out, &config->acl);
    say_names(out, &config->settings);
    say_kinds(out, config->settings.kinds);
    say_steps(out, config);
    say_ranks(out, &config->settings.ranks);
    say_what_is_stored(out, config);
    say_failure_handling(out, &config->settings, &config->rules);
    say_disk(out, config);
}

/* Returns NULL if memory runs out. */
static json_t *split_sentences(char *text, size_t nbytes)
{
    json_t *sentences = json_array();
    for (char *sentence = text; sentence < text + nbytes; sentence += strlen(sentence) + 1) {
        rd_mend_text(sentence); /* A folder from the environment need not be UTF-8. */
        if (json_array_append_new(sentences, json_string(sentence)) < 0) {
            json_decref(sentences);
            return NULL;
        }
    }
    return sentences;
}

int rd_config_describe(const struct rd_config *config, char **json, struct rd_error *err)
{
    if (!config)
        return rd_fail_null(err, "config");
    if (!json)
        return rd_fail_null(err, "json");
    char *text = NULL;
    size_t nbytes = 0;
    FILE *out = open_memstream(&text, &nbytes);
    if (!out)
        return rd_fail_memory(err);
    say_config(out, config);
    json_t *sentences = NULL;
    if (fclose(out) == 0)
        sentences = split_sentences(text, nbytes);
    free(text);
    json_t *report = json_pack("{sb sb so sO}", "valid", true, "dumps", rd_config_dumps(config), "description",
                               sentences, "warnings", config->warnings);
    return rd_json_finish(report, json, err);
}
