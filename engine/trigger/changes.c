#include "trigger/changes.h"

#include <stdlib.h>

void rd_changes_free(struct rd_changes *changes)
{
    free(changes->outputs);
}

bool rd_changes_written(struct rd_changes *changes, uint32_t tap_id, struct rd_sighting sighting)
{
    if (!rd_grow(&changes->outputs, &changes->capacity, (size_t)tap_id + 1, sizeof(*changes->outputs)))
        return false;
    changes->outputs[tap_id] = (struct rd_watched_output){.unchanged = true, .written = sighting};
    return true;
}

bool rd_changes_seen_again(struct rd_changes *changes, uint32_t tap_id, struct rd_sighting sighting)
{
    if (tap_id >= changes->capacity || !changes->outputs[tap_id].unchanged)
        return false;
    struct rd_watched_output *output = &changes->outputs[tap_id];
    bool comparable = output->written.step == sighting.step && output->written.seq < sighting.seq;
    if (!comparable || output->written.hash == sighting.hash)
        return false;
    output->unchanged = false;
    return true;
}
