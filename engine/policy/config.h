/* A config: its JSON document, and what that says. It is always valid, as every change is made to a copy. */
#ifndef RD_CONFIG_H
#define RD_CONFIG_H

#include "policy/options.h"

struct rd_config {
    json_t *document;
    json_t *warnings; /* An array of texts. */
    struct rd_settings settings;
};

/* A config that shares nothing with `config`, or the default one for NULL. */
int rd_config_copy(struct rd_config **copy, const struct rd_config *config, struct rd_error *err);

#endif
