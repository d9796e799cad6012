#include "policy/config.h"

#include <stdlib.h>

static void clear(struct rd_config *config)
{
    json_decref(config->document);
    json_decref(config->warnings);
    rd_settings_free(&config->settings);
}

/* Make `document` the config's own, if it is valid. Either way the reference is taken. */
static int adopt(struct rd_config *config, json_t *document, struct rd_error *err)
{
    struct rd_config next = {.document = document, .warnings = json_array()};
    int rc = document && next.warnings
                 ? rd_settings_parse(&next.settings, json_object_get(document, "ringdump"), next.warnings, err)
                 : rd_fail_memory(err);
    clear(rc < 0 ? &next : config);
    if (rc == 0)
        *config = next;
    return rc;
}

int rd_config_copy(struct rd_config **copy, const struct rd_config *config, struct rd_error *err)
{
    *copy = calloc(1, sizeof(**copy));
    int rc = *copy ? adopt(*copy, config ? json_deep_copy(config->document) : json_object(), err) : rd_fail_memory(err);
    if (rc < 0) {
        free(*copy);
        *copy = NULL;
    }
    return rc;
}

int rd_config_create(struct rd_config **config, struct rd_error *err)
{
    return config ? rd_config_copy(config, NULL, err) : rd_fail_null(err, "config");
}

int rd_config_set(struct rd_config *config, const char *option, const char *value, struct rd_error *err)
{
    const char *nearest;
    int rc = config ? rd_check_text(option, RD_MAX_NAME_BYTES, "option", err) : rd_fail_null(err, "config");
    if (rc < 0 || (rc = rd_check_text(value, RD_MIB, "value", err)) < 0)
        return rc;
    if (!rd_option_find(option, &nearest))
        return rd_fail(err, -EINVAL, "there is no option %s; the nearest is %s", option, nearest);
    json_t *document = json_deep_copy(config->document), *change = json_pack("{s{ss}}", "ringdump", option, value);
    rc = json_object_update_recursive(document, change);
    json_decref(change);
    if (rc == 0)
        return adopt(config, document, err);
    json_decref(document);
    return rd_fail_memory(err);
}

void rd_config_destroy(struct rd_config *config)
{
    if (config)
        clear(config);
    free(config);
}
