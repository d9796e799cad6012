#include "capture/graph_slots.h"

#include <stdlib.h>

#define SLAB_BYTES (32 * RD_MIB)

static int add_memory(struct rd_graph *graph, uint64_t nbytes, struct rd_memory *memory, struct rd_error *err)
{
    if (!rd_grow(&graph->memories, &graph->memory_capacity, graph->memory_count + 1, sizeof(*graph->memories)))
        return rd_fail_memory(err);
    int rc = graph->device->ops->map(graph->device, memory, nbytes, false, err);
    if (rc == 0)
        graph->memories[graph->memory_count++] = *memory;
    return rc;
}

static int capture_values(struct rd_graph *graph, struct rd_capture capture, struct rd_graph_slot *slot,
                          struct rd_error *err)
{
    struct rd_memory memory;
    int rc = add_memory(graph, rd_round_up(capture.nbytes, 16), &memory, err);
    if (rc < 0)
        return rc;
    slot->tensor.data = memory.base;
    capture.work = RD_WORK_COPY;
    capture.to = &memory;
    return graph->device->ops->capture(graph->device, &capture, err);
}

static int capture_results(struct rd_graph *graph, struct rd_capture capture, struct rd_graph_slot *slot,
                           struct rd_error *err)
{
    slot->results_bytes = rd_groups_for(RD_WORK_SUM, capture.nbytes) * sizeof(struct rd_result);
    if (graph->slab_used_bytes + slot->results_bytes > graph->slab.nbytes) {
        int rc = add_memory(graph, SLAB_BYTES, &graph->slab, err);
        if (rc < 0)
            return rc;
        graph->slab_used_bytes = 0;
    }
    slot->tensor.data = graph->slab.base;
    slot->tensor.offset_bytes = graph->slab_used_bytes;
    graph->slab_used_bytes += slot->results_bytes;
    capture.work = RD_WORK_SUM;
    capture.results = &graph->slab;
    capture.results_bytes = slot->tensor.offset_bytes;
    return graph->device->ops->capture(graph->device, &capture, err);
}

static int add_slot(struct rd_graph *graph, struct rd_tap *tap, const struct rd_tensor *tensor,
                    const struct rd_view *view, bool only_stats, struct rd_error *err)
{
    if (!rd_grow(&graph->slots, &graph->slot_capacity, graph->slot_count + 1, sizeof(*graph->slots)))
        return rd_fail_memory(err);
    struct rd_graph_slot *slot = &graph->slots[graph->slot_count];
    *slot = (struct rd_graph_slot){.tap = tap, .tensor = *tensor};
    slot->tensor.data = NULL;
    slot->tensor.offset_bytes = 0;
    slot->tensor.strides = NULL;
    for (uint32_t i = 0; i < tensor->ndim; i++)
        slot->shape[i] = tensor->shape[i];

    struct rd_capture capture = {
        .view = view, .nbytes = view->nbytes, .stream = tensor->stream, .dtype = tensor->dtype};
    int rc = 0;
    if (view->nbytes)
        rc = only_stats ? capture_results(graph, capture, slot, err) : capture_values(graph, capture, slot, err);
    if (rc >= 0)
        rc = rd_attribute_table_retain(graph->attributes, tensor->attributes, err);
    if (rc < 0)
        return rc;
    graph->slot_count++;
    return 1;
}

int rd_graph_join(struct rd_graph *graph, struct rd_tap *tap, const struct rd_tensor *tensor,
                  const struct rd_view *view, bool only_stats, struct rd_error *err)
{
    const struct rd_device_ops *ops = rd_device_ops(tensor->device);
    if (!ops->has_graphs)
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
    return rc == RD_STREAM_CAPTURED ? add_slot(graph, tap, tensor, view, only_stats, err) : rd_min(rc, 0);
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
        slot->tensor.shape = slot->shape;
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
    free(graph->slots);
}
