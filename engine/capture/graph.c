#include "capture/graph.h"

#include <stdlib.h>

#include "capture/device_work.h"
#include "capture/dump.h"
#include "capture/graph_slots.h"

int rd_graph_start(struct rd_selection *selection, struct rd_graph **out, struct rd_error *err)
{
    struct rd_graph *graph = calloc(1, sizeof(*graph));
    if (!graph)
        return rd_fail_memory(err);
    *graph = (struct rd_graph){
        .selection = selection,
        .state = RD_GRAPH_CAPTURING,
        .config_version = rd_relaxed_load(&selection->config_version),
        .attributes = rd_attribute_table_share(selection->channel->attributes),
    };
    if (!rd_selection_change_graph(selection, NULL, graph)) {
        rd_attribute_table_leave(graph->attributes);
        free(graph);
        return rd_fail(err, -EBUSY, "this dumper is capturing another graph");
    }
    *out = graph;
    return 0;
}

int rd_graph_end(struct rd_graph *graph, struct rd_error *err)
{
    if (!graph)
        return rd_fail_null(err, "graph");
    if (graph->state != RD_GRAPH_CAPTURING)
        return rd_fail(err, -EINVAL, "the graph has ended already");
    int rc = rd_channel_check_process(graph->selection->channel, err);
    if (rc < 0)
        return rc;
    rd_selection_change_graph(graph->selection, graph, NULL);
    graph->state = rd_graph_number_slots(graph) ? RD_GRAPH_READY : RD_GRAPH_FAILED;
    return graph->state == RD_GRAPH_READY ? (int)graph->slot_count : rd_fail_memory(err);
}

static void report_config_change(struct rd_graph *graph)
{
    struct rd_selection *selection = graph->selection;
    uint32_t config_version = rd_relaxed_load(&selection->config_version);
    if (graph->config_version == config_version)
        return;
    graph->config_version = config_version;
    rd_relaxed_add(&selection->channel->events.skipped, 1);
    rd_channel_post_message(
        selection->channel, RD_EVENT_SKIP,
        "the config changed after a CUDA graph was captured, so its replays lack any tensor that is "
        "newly selected");
}

static int dump_slot(struct rd_graph *graph, struct rd_graph_slot *slot, void *stream, struct rd_relay *relay,
                     struct rd_error *err)
{
    struct rd_graph_slot *first = &graph->slots[slot->first_slot];
    if (slot == first) {
        first->tensor.phase = rd_relaxed_load(&graph->selection->channel->phase);
        first->replay_call = rd_take_calls(slot->tap, first->tensor.phase, slot->op_calls, &first->replay_step);
    }
    slot->tensor.phase = first->tensor.phase;
    slot->tensor.step = first->replay_step;
    slot->tensor.call = first->replay_call + slot->call;
    slot->tensor.stream = stream;
    return rd_dump_graph_slot(slot->tap, &slot->tensor, slot->results_bytes, relay, err);
}

int rd_graph_replayed(struct rd_graph *graph, void *stream, struct rd_error *err)
{
    if (!graph)
        return rd_fail_null(err, "graph");
    if (graph->state != RD_GRAPH_READY)
        return rd_fail(err, -EINVAL, "the graph has not ended");
    int first_error = rd_channel_check_open(graph->selection->channel, err);
    if (first_error < 0)
        return first_error;
    report_config_change(graph);
    struct rd_relay relay = {0};
    for (size_t i = 0; i < graph->slot_count; i++) {
        int rc = dump_slot(graph, &graph->slots[i], stream, &relay, first_error ? NULL : err);
        if (!first_error)
            first_error = rc;
    }
    graph->replayed_position = rd_channel_position(graph->selection->channel);
    int rc = rd_relay_send(graph->selection->channel, &relay, first_error ? NULL : err);
    return first_error ? first_error : rc;
}

void rd_graph_destroy(struct rd_graph *graph)
{
    if (!graph)
        return;
    if (graph->state == RD_GRAPH_CAPTURING)
        rd_graph_end(graph, NULL);
    rd_graph_free_slots(graph);
    rd_attribute_table_leave(graph->attributes);
    free(graph);
}
