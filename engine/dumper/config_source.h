/* Where the next step's config comes from: rd_reconfigure, or an edit of one of the config's files. Any thread.
 *
 * The files may be on a file system that stalls, so only the config thread touches them. It starts with the first
 * config that has a file, and looks four times a second. An edit on this machine must take effect at the very next
 * step, so the step also asks inotify. If a file has changed, it waits briefly for the thread. */
#ifndef RD_DUMPER_CONFIG_SOURCE_H
#define RD_DUMPER_CONFIG_SOURCE_H

#include "policy/config.h"

struct rd_config_source;

struct rd_config_news {
    struct rd_config *config; /* The caller's to own, or NULL. */
    struct rd_error problem;  /* If its code is set, an edit was invalid. */
};

/* Returns NULL if there is no memory. */
struct rd_config_source *rd_config_source_create(void);
/* A thread that is stuck in the file system is left behind, and frees what it uses if it ever returns. NULL is
 * harmless. */
void rd_config_source_destroy(struct rd_config_source *source);

/* Make `config` the next, and follow its files from now on. It is taken over even on failure. */
int rd_config_source_give(struct rd_config_source *source, struct rd_config *config, struct rd_error *err);

/* Whether there is anything to take. This does no file I/O. */
bool rd_config_source_has_news(struct rd_config_source *source);
void rd_config_source_take(struct rd_config_source *source, struct rd_config_news *news);

#endif
