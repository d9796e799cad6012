/* The `dump` object of Ascend's acl.json. */
#ifndef RD_ACL_H
#define RD_ACL_H

#include "policy/options.h"

enum rd_acl_mode { RD_MODE_OUTPUT, RD_MODE_INPUT, RD_MODE_ALL };
enum rd_acl_level { RD_LEVEL_ALL, RD_LEVEL_OP, RD_LEVEL_KERNEL };
enum rd_acl_scene { RD_SCENE_WATCHER, RD_SCENE_LITE, RD_SCENE_BRIEF, RD_SCENE_NORM, RD_SCENE_DETAIL, RD_SCENE_NONE };

extern const char *const rd_scene_names[], *const rd_acl_stat_names[];

struct rd_acl {
    bool present;
    uint64_t mode, level, scene, data;
    uint64_t status, op_switch, debug; /* 1 for on. */
    uint64_t stats;                    /* A bit for each name in dump_stats. */
    const char *path;                  /* This may be NULL. It points into the document, as `list` does. */
    json_t *list;                      /* This may be NULL. Every member's type has been checked. */
    struct rd_ranges steps;
};

/* `dump` may be NULL. Free steps.items even after a failure. */
int rd_acl_parse(struct rd_acl *acl, json_t *dump, json_t *warnings, struct rd_error *err);
/* The folder that dump_path names, or NULL. With an address in front, it is under the working folder. */
const char *rd_acl_folder(const struct rd_acl *acl);
/* Parse a blacklist position such as "input0". Returns false if the text is not one. */
bool rd_acl_position(const char *text, uint32_t *kind, uint32_t *index);

static inline bool rd_acl_exception_scene(const struct rd_acl *acl)
{
    return acl->scene != RD_SCENE_NONE && acl->scene != RD_SCENE_WATCHER;
}

#endif
