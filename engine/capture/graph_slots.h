/* The slots of a captured graph.
 *
 * A captured dump cannot use the arena, since every replay would write to the same place in it. So it packs or sums
 * into a slot of its own, and after each replay the slots are dumped like any other memory. A graph opens the device
 * for itself, because a replay may still use its slots and kernels after the dumper has closed.
 *
 * A graph cannot gain kernels. So a dump that is not selected joins it too, and each slot has a switch on the device.
 *
 * The selection's lock guards a graph while it is being captured. Afterwards one thread at a time uses it. */
#ifndef RD_CAPTURE_GRAPH_SLOTS_H
#define RD_CAPTURE_GRAPH_SLOTS_H

#include <pthread.h>

#include "channel/attributes.h"
#include "channel/tap.h"
#include "device/device.h"

struct rd_graph_slot {
    struct rd_tap *tap;
    struct rd_tensor tensor; /* Its data is the slot. A copy has none until it is first switched on. */
    uint64_t nbytes;
    uint64_t cell;      /* The address of its result and its switch. An empty tensor has none. */
    uint32_t first_dim; /* Its place in the graph's `dims`. */
    bool copies;        /* The slot holds the values, and not their result. */
    bool is_on;
    bool has_histogram; /* Its result has. */

    uint32_t call;       /* Within a replay. */
    uint32_t op_calls;   /* How many calls its op has in a replay. */
    uint32_t first_slot; /* The first slot of its tap. That one has the step and the first call of the latest replay. */
    int64_t replay_step;
    uint32_t replay_call;
};

/* Kernels of one stream run in turn, so they can share the room for their groups' parts. One handle may stand for
 * another stream on each thread. */
struct rd_graph_lane {
    void *stream;
    pthread_t thread;
    uint64_t parts;
};

enum rd_graph_state { RD_GRAPH_CAPTURING, RD_GRAPH_READY, RD_GRAPH_FAILED };

struct rd_graph {
    struct rd_selection *selection;
    enum rd_graph_state state;
    uint32_t armed;      /* The selection's, at the capture. */
    bool has_histograms; /* The config wanted them at the latest dump that joined. */
    bool warned_of_histograms;
    /* Versions of the config: at the capture, when the switches were set, and when the run was told what it lacks. */
    uint32_t captured_version, switched_version, reported_version;
    bool switched_step_on;
    struct rd_attribute_table *attributes; /* Each slot is a user of its tensor's set. */
    uint64_t replayed_position;            /* The ring's, after the latest replay. */
    struct rd_device *device;
    struct rd_memory *memories; /* All that the slots lie in. */
    size_t memory_count, memory_capacity;
    uint64_t next_cell, cells_end;
    struct rd_graph_lane *lanes;
    size_t lane_count, lane_capacity;
    int64_t *dims; /* The slots' shapes. */
    size_t dim_count, dim_capacity;
    struct rd_graph_slot *slots;
    size_t slot_count, slot_capacity;
};

/* Returns 1 if the tensor's stream is being captured and the dump has joined the graph, or 0 if it is an ordinary dump.
 */
int rd_graph_join(struct rd_graph *graph, struct rd_tap *tap, const struct rd_tensor *tensor,
                  const struct rd_view *view, bool copies, struct rd_error *err);
/* Number the slots' calls, once the capture is over. Returns false if there is no memory. */
bool rd_graph_number_slots(struct rd_graph *graph);
/* Switch on the slots that the config selects, and the others off, in the order of `stream`. */
int rd_graph_switch_slots(struct rd_graph *graph, bool step_on, void *stream, struct rd_error *err);
void rd_graph_free_slots(struct rd_graph *graph);

#endif
