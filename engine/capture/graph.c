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
    uint32_t version = rd_relaxed_load(&selection->config_version);
    *graph = (struct rd_graph){
        .selection = selection,
        .state = RD_GRAPH_CAPTURING,
        .armed = rd_relaxed_load(&selection->armed),
        .captured_version = version,
        .reported_version = version,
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

/* Set the switches, unless they suit the config and the step already. */
static int update_switches(struct rd_graph *graph, bool step_on, void *stream, struct rd_error *err)
{
    uint32_t version = rd_relaxed_load(&graph->selection->config_version);
    if (graph->switched_version == version && graph->switched_step_on == step_on)
        return 0;
    int rc = rd_graph_switch_slots(graph, step_on, stream, err);
    graph->switched_version = rc == 0 ? version : 0;
    graph->switched_step_on = step_on;
    return rc;
}

/* A program that never calls rd_graph_prepare keeps these, so they are on at every step. */
static int set_first_switches(struct rd_graph *graph, struct rd_error *err)
{
    if (!graph->slot_count)
        return 0;
    int rc = update_switches(graph, true, graph->device->copy_stream, err);
    graph->device->ops->settle(graph->device);
    return rc;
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
    rc = rd_graph_number_slots(graph) ? set_first_switches(graph, err) : rd_fail_memory(err);
    graph->state = rc == 0 ? RD_GRAPH_READY : RD_GRAPH_FAILED;
    return rc == 0 ? (int)graph->slot_count : rc;
}

static int check_ready(struct rd_graph *graph, struct rd_error *err)
{
    if (!graph)
        return rd_fail_null(err, "graph");
    if (graph->state != RD_GRAPH_READY)
        return rd_fail(err, -EINVAL, "the graph has not ended");
    return rd_channel_check_open(graph->selection->channel, err);
}

int rd_graph_prepare(struct rd_graph *graph, void *stream, struct rd_error *err)
{
    int rc = check_ready(graph, err);
    return rc < 0 ? rc : update_switches(graph, rd_relaxed_load(&graph->selection->step_on), stream, err);
}

/* The kinds that a graph may have computed, as bits. One for inference has no gradients, say. */
static uint32_t kinds_in(const struct rd_graph *graph)
{
    uint32_t kinds = 1u << RD_KIND_OUTPUT;
    for (size_t i = 0; i < graph->slot_count; i++)
        kinds |= 1u << graph->slots[i].tap->entry.kind;
    return graph->slot_count ? kinds : UINT32_MAX;
}

/* A program may leave out the dumps of a tap that is not enabled, and a scene needs taps of its own. */
static void report_config_change(struct rd_graph *graph)
{
    struct rd_selection *selection = graph->selection;
    uint32_t version = rd_relaxed_load(&selection->config_version);
    if (graph->reported_version == version)
        return;
    graph->reported_version = version;
    bool has_new_scene = rd_relaxed_load(&selection->armed) & ~graph->armed;
    if (!has_new_scene && !rd_selection_outgrew_graphs(selection, graph->captured_version, kinds_in(graph)))
        return;
    rd_relaxed_add(&selection->channel->events.skipped, 1);
    rd_channel_post_message(
        selection->channel, RD_EVENT_SKIP,
        "the config changed after a CUDA graph was captured, and selects tensors that no graph was given");
}

static void warn_of_histograms(struct rd_graph *graph)
{
    if (!graph->warned_of_histograms)
        rd_channel_post_message(graph->selection->channel, RD_EVENT_WARNING,
                                "histogram was set after a CUDA graph was captured, so its records have no histogram");
    graph->warned_of_histograms = true;
}

static enum rd_slot_content content_of(const struct rd_graph_slot *slot)
{
    if (!slot->is_on)
        return RD_SLOT_NOTHING;
    if (slot->copies)
        return RD_SLOT_VALUES;
    return slot->has_histogram ? RD_SLOT_RESULT_AND_HISTOGRAM : RD_SLOT_RESULT;
}

static int dump_slot(struct rd_graph *graph, struct rd_graph_slot *slot, void *stream, struct rd_open_batch *batch,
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
    enum rd_slot_content content = content_of(slot);
    int rc = rd_dump_graph_slot(slot->tap, &slot->tensor, content, batch, err);
    if (content == RD_SLOT_RESULT && rd_relaxed_load(&slot->tap->verdict) & RD_TAP_HISTOGRAM &&
        rd_is_float(slot->tensor.dtype))
        warn_of_histograms(graph);
    return rc;
}

int rd_graph_replayed(struct rd_graph *graph, void *stream, struct rd_error *err)
{
    int first_error = check_ready(graph, err);
    if (first_error < 0)
        return first_error;
    report_config_change(graph);
    struct rd_open_batch batch = {};
    for (size_t i = 0; i < graph->slot_count; i++) {
        int rc = dump_slot(graph, &graph->slots[i], stream, &batch, first_error ? NULL : err);
        if (!first_error)
            first_error = rc;
    }
    graph->replayed_position = rd_channel_position(graph->selection->channel);
    int rc = rd_batch_send(&batch, graph->selection->channel, first_error ? NULL : err);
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
