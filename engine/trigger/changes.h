/* The watcher scene's rule: whether watched memory has changed since its op wrote it. Writer only. */
#ifndef RD_TRIGGER_CHANGES_H
#define RD_TRIGGER_CHANGES_H

#include "base/error.h"

/* One look at a watched tap's memory. */
struct rd_sighting {
    int64_t step;
    uint64_t seq;
    uint64_t hash;
};

struct rd_watched_output {
    bool unchanged; /* `written` is valid, and no change has been seen since. */
    struct rd_sighting written;
};

struct rd_changes {
    struct rd_watched_output *outputs; /* By the watched tap's id. */
    size_t capacity;
};

void rd_changes_free(struct rd_changes *changes);
/* The tap's op has written its memory. Returns false if there is no memory to note that. */
bool rd_changes_written(struct rd_changes *changes, uint32_t tap_id, struct rd_sighting sighting);
/* The memory was dumped again. Returns true for the first such dump in the step that differs. */
bool rd_changes_seen_again(struct rd_changes *changes, uint32_t tap_id, struct rd_sighting sighting);

#endif
