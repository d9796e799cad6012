/* A config: its layers, and what they say together. It is always valid, as a change that fails leaves it as it was. */
#ifndef RD_CONFIG_H
#define RD_CONFIG_H

#include "policy/acl.h"
#include "policy/entries.h"
#include "policy/layer.h"
#include "policy/patterns.h"

/* What a config says of catching failures, with its defaults worked out. */
struct rd_rules {
    uint32_t armed; /* RD_ARMED_ bits */
    bool judges;    /* Values can trigger. */
    bool fires_on_spike;
    uint64_t scene, on_nonfinite, stat;
    int64_t keep_last;
    double above, jump;
};

struct rd_config {
    json_t *layers;   /* Each has a "document", and if that came from a file, its "path" and "stamp". */
    json_t *document; /* All of them merged: a later `dump` replaces an earlier one, and so does each option. */
    json_t *warnings; /* An array of texts. */
    struct rd_settings settings;
    struct rd_acl acl;
    struct rd_rules rules;
    void (*warn)(const char *message, void *arg);
    void *warn_arg;
    bool has_environment; /* RINGDUMP_CONFIG is among the layers already. */

    /* These index the lists in `settings` and `acl`, and borrow their texts. */
    struct rd_patterns include, exclude, trigger_names;
    struct rd_entries entries;
    size_t parse_warning_count; /* The warnings after these depend on the options' values. */
};

/* What a dumper runs on: a copy of `config`, or of the default for NULL, under the file that RINGDUMP_CONFIG names. */
int rd_config_for_dumper(struct rd_config **copy, const struct rd_config *config, struct rd_error *err);
/* Returns 1 and a new config if one of the config's files has changed, and 0 if none has. An invalid edit gives an
 * error, but only once. */
int rd_config_reload(struct rd_config *config, struct rd_config **edited, struct rd_error *err);
/* Whether the config can select any tensor. */
bool rd_config_dumps(const struct rd_config *config);
static inline bool rd_config_stats_only(const struct rd_config *config)
{
    return config->settings.data == RD_DATA_STATS || config->acl.data == RD_DATA_STATS;
}
/* Whether `data` is tensor because the config says so, and not by default. */
bool rd_config_asks_for_tensors(const struct rd_config *config);
/* The folder for the run if the program names none. It is NULL if the config names none either. */
const char *rd_config_folder(const struct rd_config *config);

#endif
