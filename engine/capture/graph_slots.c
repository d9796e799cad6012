#include "capture/graph_slots.h"

#include <stdlib.h>

static int add_slot(struct rd_graph *graph, struct rd_tap *tap, const struct rd_tensor *tensor,
                    const struct rd_view *view, bool only_stats, struct rd_error *err)
{
    if (!rd_grow(&graph->slots, &graph->slot_capacity, graph->slot_count + 1, sizeof(*graph->slots)))
        return rd_fail_memory(err);
    struct rd_device *device = graph->device;
    struct rd_capture capture = {
        .view = view, .nbytes = view->nbytes, .stream = tensor->stream, .dtype = tensor->dtype};
    if (only_stats && view->nbytes)
        capture.groups = rd_sum_groups(view->nbytes, graph->large_bytes);
    uint64_t partial_bytes = capture.groups * sizeof(struct rd_partial);

    if (view->nbytes) {
        int rc = device->ops->allocate(device, &capture.to, partial_bytes ? partial_bytes : view->nbytes, err);
        if (rc < 0)
            return rc;
        rc = device->ops->capture(device, &capture, err);
        if (rc < 0) {
            device->ops->release(device, capture.to);
            return rc;
        }
    }
    struct rd_graph_slot *slot = &graph->slots[graph->slot_count++];
    *slot = (struct rd_graph_slot){.tap = tap, .tensor = *tensor, .partial_bytes = partial_bytes};
    for (uint32_t i = 0; i < tensor->ndim; i++)
        slot->shape[i] = tensor->shape[i];
    slot->tensor.data = capture.to;
    slot->tensor.offset_bytes = 0;
    slot->tensor.strides = NULL;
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
        if (graph->slot_count)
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
    return rc == RD_STREAM_CAPTURED ? add_slot(graph, tap, tensor, view, only_stats, err) : rc;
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
    for (size_t i = 0; i < graph->slot_count; i++)
        if (graph->slots[i].tensor.data)
            device->ops->release(device, (void *)graph->slots[i].tensor.data);
    if (device)
        device->ops->close(device);
    free(graph->slots);
}
