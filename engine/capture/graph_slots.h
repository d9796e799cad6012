/* The slots of a captured graph.
 *
 * A captured dump cannot use the arena, since every replay would write to the same place in it. So it packs or sums
 * into a slot of its own, and after each replay the slots are dumped like any other memory. A graph opens the device
 * for itself, because a replay may still use its slots and kernels after the dumper has closed.
 *
 * The selection's lock guards a graph while it is being captured. Afterwards one thread at a time uses it. */
#ifndef RD_CAPTURE_GRAPH_SLOTS_H
#define RD_CAPTURE_GRAPH_SLOTS_H

#include "channel/attributes.h"
#include "channel/tap.h"
#include "device/device.h"

struct rd_graph_slot {
    struct rd_tap *tap;
    struct rd_tensor tensor; /* Its data is the slot. */
    int64_t shape[RD_MAX_DIMS];
    uint64_t results_bytes; /* The size of its results, if the slot holds those and not the values. */

    uint32_t call;       /* Within a replay. */
    uint32_t op_calls;   /* How many calls its op has in a replay. */
    uint32_t first_slot; /* The first slot of its tap. That one has the step and the first call of the latest replay. */
    int64_t replay_step;
    uint32_t replay_call;
};

enum rd_graph_state { RD_GRAPH_CAPTURING, RD_GRAPH_READY, RD_GRAPH_FAILED };

struct rd_graph {
    struct rd_selection *selection;
    enum rd_graph_state state;
    uint32_t config_version;               /* The selection's, when the run was last told what the graph lacks. */
    struct rd_attribute_table *attributes; /* Each slot is a user of its tensor's set. */
    uint64_t replayed_position;            /* The ring's, after the latest replay. */
    struct rd_device *device;
    struct rd_memory *memories; /* All that the slots lie in. */
    size_t memory_count, memory_capacity;
    struct rd_memory slab; /* The latest of those that hold results, which lie back to back. */
    uint64_t slab_used_bytes;
    struct rd_graph_slot *slots;
    size_t slot_count, slot_capacity;
};

/* Returns 1 if the tensor's stream is being captured and the dump has joined the graph, or 0 if it is an ordinary dump.
 */
int rd_graph_join(struct rd_graph *graph, struct rd_tap *tap, const struct rd_tensor *tensor,
                  const struct rd_view *view, bool only_stats, struct rd_error *err);
/* Number the slots' calls, once the capture is over. Returns false if there is no memory. */
bool rd_graph_number_slots(struct rd_graph *graph);
void rd_graph_free_slots(struct rd_graph *graph);

#endif
