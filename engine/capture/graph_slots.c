#include "capture/graph_slots.h"

#include <stdlib.h>

/* A cell is a result, whose room for checksums has the slot's switch and its counter. A histogram and its sums
 * follow, if it has one. The cells lie back to back in slabs. */
#define CELL_SWITCH_OFFSET (RD_RESULT_BYTES - 16)
#define CELL_ARRIVALS_OFFSET (RD_RESULT_BYTES - 8)
#define SLAB_CELLS 256

static int add_memory(struct rd_graph *graph, uint64_t nbytes, struct rd_memory *memory, struct rd_error *err)
{
    if (!rd_grow(&graph->memories, &graph->memory_capacity, graph->memory_count + 1, sizeof(*graph->memories)))
        return rd_fail_memory(err);
    int rc = graph->device->ops->map(graph->device, memory, nbytes, false, err);
    if (rc == 0)
        graph->memories[graph->memory_count++] = *memory;
    return rc;
}

static int take_cell(struct rd_graph *graph, uint64_t nbytes, uint64_t *cell, struct rd_error *err)
{
    if (graph->next_cell + nbytes > graph->cells_end) {
        struct rd_memory slab = {};
        int rc = add_memory(graph, SLAB_CELLS * nbytes, &slab, err);
        if (rc == 0)
            rc = graph->device->ops->clear(graph->device, &slab, slab.nbytes, err);
        if (rc < 0)
            return rc;
        graph->next_cell = (uintptr_t)slab.base;
        graph->cells_end = graph->next_cell + slab.nbytes;
    }
    *cell = graph->next_cell;
    graph->next_cell += nbytes;
    return 0;
}

static int find_parts(struct rd_graph *graph, void *stream, uint64_t *parts, struct rd_error *err)
{
    for (size_t i = 0; i < graph->lane_count; i++) {
        *parts = graph->lanes[i].parts;
        if (graph->lanes[i].stream == stream && pthread_equal(graph->lanes[i].thread, pthread_self()))
            return 0;
    }
    if (!rd_grow(&graph->lanes, &graph->lane_capacity, graph->lane_count + 1, sizeof(*graph->lanes)))
        return rd_fail_memory(err);
    struct rd_memory memory;
    int rc = add_memory(graph, RD_MAX_SHARING_GROUPS * sizeof(struct rd_part), &memory, err);
    if (rc < 0)
        return rc;
    *parts = (uintptr_t)memory.base;
    graph->lanes[graph->lane_count++] =
        (struct rd_graph_lane){.stream = stream, .thread = pthread_self(), .parts = *parts};
    return 0;
}

static int allocate_copy(struct rd_graph *graph, struct rd_graph_slot *slot, struct rd_error *err)
{
    struct rd_memory memory;
    int rc = add_memory(graph, rd_round_up(slot->nbytes, 16), &memory, err);
    if (rc == 0)
        slot->tensor.data = memory.base;
    return rc;
}

static int capture_values(struct rd_graph *graph, struct rd_capture capture, struct rd_graph_slot *slot,
                          struct rd_error *err)
{
    slot->is_on = rd_tap_may_be_on(slot->tap);
    int rc = slot->is_on ? allocate_copy(graph, slot, err) : 0;
    capture.work = RD_WORK_COPY;
    capture.to = &(struct rd_memory){.base = (void *)slot->tensor.data};
    return rc < 0 ? rc : graph->device->ops->capture(graph->device, &capture, err);
}

static int capture_result(struct rd_graph *graph, struct rd_capture capture, struct rd_graph_slot *slot,
                          struct rd_error *err)
{
    slot->tensor.data = (void *)slot->cell;
    capture.work = RD_WORK_SUM;
    capture.outputs.result = slot->cell;
    capture.outputs.arrivals = slot->cell + CELL_ARRIVALS_OFFSET;
    capture.outputs.zeros = slot->cell + RD_COUNTS_BYTES;
    capture.wants_histogram = slot->has_histogram;
    bool has_parts = rd_groups_for(capture.work, capture.nbytes) > 1;
    int rc = has_parts ? find_parts(graph, capture.stream, &capture.outputs.parts, err) : 0;
    return rc < 0 ? rc : graph->device->ops->capture(graph->device, &capture, err);
}

static int capture_slot(struct rd_graph *graph, struct rd_graph_slot *slot, const struct rd_view *view,
                        struct rd_error *err)
{
    int rc = take_cell(graph, RD_RESULT_BYTES + (slot->has_histogram ? 2 * RD_COUNTS_BYTES : 0), &slot->cell, err);
    if (rc < 0)
        return rc;
    struct rd_capture capture = {
        .view = view,
        .nbytes = view->nbytes,
        .stream = slot->tensor.stream,
        .dtype = slot->tensor.dtype,
        .outputs.graph_switch = slot->cell + CELL_SWITCH_OFFSET,
    };
    return slot->copies ? capture_values(graph, capture, slot, err) : capture_result(graph, capture, slot, err);
}

static int add_slot(struct rd_graph *graph, struct rd_tap *tap, const struct rd_tensor *tensor,
                    const struct rd_view *view, bool copies, struct rd_error *err)
{
    if (!rd_grow(&graph->slots, &graph->slot_capacity, graph->slot_count + 1, sizeof(*graph->slots)) ||
        !rd_grow(&graph->dims, &graph->dim_capacity, graph->dim_count + tensor->ndim + 1, sizeof(*graph->dims)))
        return rd_fail_memory(err);
    struct rd_graph_slot *slot = &graph->slots[graph->slot_count];
    *slot = (struct rd_graph_slot){
        .tap = tap,
        .tensor = *tensor,
        .nbytes = view->nbytes,
        .first_dim = (uint32_t)graph->dim_count,
        .copies = copies || !view->nbytes,
        .is_on = true,
        .has_histogram = graph->has_histograms && !copies && rd_is_float(tensor->dtype),
    };
    slot->tensor.data = NULL;
    slot->tensor.offset_bytes = 0;
    slot->tensor.strides = NULL;
    for (uint32_t i = 0; i < tensor->ndim; i++)
        graph->dims[graph->dim_count++] = tensor->shape[i];

    int rc = view->nbytes ? capture_slot(graph, slot, view, err) : 0;
    if (rc >= 0)
        rc = rd_attribute_table_retain(graph->attributes, tensor->attributes, err);
    if (rc < 0)
        return rc;
    if (!tap->captured_under)
        tap->captured_under = graph->captured_version;
    graph->slot_count++;
    return 1;
}

int rd_graph_join(struct rd_graph *graph, struct rd_tap *tap, const struct rd_tensor *tensor,
                  const struct rd_view *view, bool copies, struct rd_error *err)
{
    const struct rd_device_ops *ops = rd_device_ops(tensor->device);
    if (!ops->has_batches)
        return 0;
    /* The graph's device is that of its first slot. Until then, any dump may be the one that is captured. */
    if (graph->device && graph->device->id.device != tensor->device_index) {
        if (graph->slot_count || graph->memory_count)
            return 0;
        graph->device->ops->close(graph->device);
        graph->device = NULL;
    }
    if (!graph->device) {
        struct rd_device_setup setup = {
            .place = {.type = tensor->device, .index = tensor->device_index, .stream = tensor->stream},
            .captures = true,
        };
        int rc = rd_device_open(ops, &graph->device, &setup, err);
        if (rc < 0)
            return rc;
    }
    int rc = ops->admit(graph->device, view, tensor->stream, err);
    return rc == RD_STREAM_CAPTURED ? add_slot(graph, tap, tensor, view, copies, err) : rd_min(rc, 0);
}

struct tap_slots {
    bool seen;
    uint32_t first_slot;
    uint32_t next_call;
};

struct op_calls {
    bool seen;
    uint32_t lowest, highest;
};

static void number_slots(struct rd_graph *graph, struct tap_slots *taps, struct op_calls *ops)
{
    for (uint32_t i = 0; i < graph->slot_count; i++) {
        struct rd_graph_slot *slot = &graph->slots[i];
        struct tap_slots *tap = &taps[slot->tap->entry.id];
        if (!tap->seen)
            *tap = (struct tap_slots){.seen = true, .first_slot = i};
        slot->first_slot = tap->first_slot;
        slot->call = slot->tensor.flags & RD_TENSOR_AT ? slot->tensor.call : tap->next_call;
        tap->next_call = slot->call + 1;

        struct op_calls *op = &ops[slot->tap->op_number];
        op->lowest = op->seen ? rd_min(op->lowest, slot->call) : slot->call;
        op->highest = rd_max(op->highest, slot->call);
        op->seen = true;
    }
    /* Calls count from the op's first within the graph, so that an output and its gradient keep the same one. */
    for (size_t i = 0; i < graph->slot_count; i++) {
        struct rd_graph_slot *slot = &graph->slots[i];
        const struct op_calls *op = &ops[slot->tap->op_number];
        slot->call -= op->lowest;
        slot->op_calls = op->highest - op->lowest + 1;
        slot->tensor.shape = &graph->dims[slot->first_dim];
        slot->tensor.flags |= RD_TENSOR_AT;
    }
}

bool rd_graph_number_slots(struct rd_graph *graph)
{
    size_t highest_id = 0, highest_op = 0;
    for (size_t i = 0; i < graph->slot_count; i++) {
        highest_id = rd_max(highest_id, graph->slots[i].tap->entry.id);
        highest_op = rd_max(highest_op, graph->slots[i].tap->op_number);
    }
    struct tap_slots *taps = calloc(highest_id + 1, sizeof(*taps));
    struct op_calls *ops = calloc(highest_op + 1, sizeof(*ops));
    bool allocated = taps && ops;
    if (allocated)
        number_slots(graph, taps, ops);
    free(taps);
    free(ops);
    return allocated;
}

/* Switches */

static bool is_wanted(const struct rd_graph_slot *slot, bool step_on)
{
    return rd_tap_may_be_on(slot->tap) && (step_on || rd_relaxed_load(&slot->tap->verdict) & RD_TAP_SCALER_REPORT);
}

/* Change the switches of some slots from *next on, in one launch. They count as off until that is queued. */
static int switch_some(struct rd_graph *graph, size_t *next, bool step_on, void *stream, struct rd_error *err)
{
    struct rd_words words = {};
    struct rd_graph_slot *changed[RD_STORED_WORDS];
    for (; *next < graph->slot_count && words.count < RD_STORED_WORDS; ++*next) {
        struct rd_graph_slot *slot = &graph->slots[*next];
        bool wanted = is_wanted(slot, step_on);
        if (!slot->cell || wanted == slot->is_on)
            continue;
        /* A slot that gets no memory stays off, and each of its records is a skip. */
        if (wanted && !slot->tensor.data && allocate_copy(graph, slot, NULL) < 0)
            continue;
        uint64_t on = slot->copies ? (uintptr_t)slot->tensor.data : RD_SWITCH_AS_CAPTURED;
        slot->is_on = false;
        changed[words.count] = slot;
        words.addresses[words.count] = slot->cell + CELL_SWITCH_OFFSET;
        words.values[words.count++] = wanted ? on : RD_SWITCH_OFF;
    }
    uint64_t count = words.count;
    int rc = count ? graph->device->ops->store(graph->device, &words, stream, err) : 0;
    for (uint64_t i = 0; i < count && rc == 0; i++)
        changed[i]->is_on = words.values[i] != RD_SWITCH_OFF;
    return rc;
}

int rd_graph_switch_slots(struct rd_graph *graph, bool step_on, void *stream, struct rd_error *err)
{
    int rc = 0;
    for (size_t next = 0; next < graph->slot_count && rc == 0;)
        rc = switch_some(graph, &next, step_on, stream, err);
    return rc;
}

void rd_graph_free_slots(struct rd_graph *graph)
{
    struct rd_device *device = graph->device;
    for (size_t i = 0; i < graph->memory_count; i++)
        device->ops->unmap(device, &graph->memories[i]);
    if (device)
        device->ops->close(device);
    for (size_t i = 0; i < graph->slot_count; i++)
        rd_attribute_table_release(graph->attributes, graph->slots[i].tensor.attributes, graph->replayed_position);
    free(graph->memories);
    free(graph->lanes);
    free(graph->dims);
    free(graph->slots);
}
