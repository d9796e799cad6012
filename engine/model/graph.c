#include "model/graph.h"

#include <stdlib.h>

struct key {
    int32_t model, name; /* Their numbers among the graph's names. */
    uint32_t kind, index, call;
};

/* A module's links stay within its model. An operator's may lead into any. */
static const char *scope_of(const struct rd_tap_entry *tap)
{
    return tap->flags & RD_TAP_OPERATOR ? RD_NOT_TEXT : tap->model;
}

uint32_t rd_graph_follow(const struct rd_graph *graph, const struct rd_tap_entry *tap, uint32_t call,
                         const struct rd_link *link)
{
    if (!link->name || !graph->count)
        return RD_NONE;
    struct key key = {
        .model = rd_table_find(&graph->names, scope_of(tap)),
        .name = rd_table_find(&graph->names, link->name),
        .kind = link->kind,
        .index = link->index,
        .call = (uint32_t)(link->is_call_relative ? link->call + call : link->call),
    };
    int number = rd_table_find_key(&graph->keys, &key);
    return number < 0 ? RD_NONE : graph->nodes_by_key[number];
}

int rd_graph_add_edge(struct rd_graph *graph, uint32_t source)
{
    uint32_t *end = &graph->edge_ends[graph->count - 1];
    if (!rd_grow(&graph->edges, &graph->edge_capacity, (size_t)*end + 1, sizeof(*graph->edges)))
        return -ENOMEM;
    graph->edges[(*end)++] = source;
    return 0;
}

int rd_graph_add(struct rd_graph *graph, const struct rd_tap_entry *tap, uint32_t call, const struct rd_facts *facts)
{
    uint32_t node = graph->count;
    if (!rd_grow(&graph->edge_ends, &graph->node_capacity, (size_t)node + 1, sizeof(*graph->edge_ends)))
        return -ENOMEM;
    graph->edge_ends[graph->count++] = node ? graph->edge_ends[node - 1] : 0;
    for (const struct rd_link *link = facts->links; link && link < facts->links + facts->link_count; link++)
        if (rd_graph_add_edge(graph, link->is_of_step_before ? RD_NONE : rd_graph_follow(graph, tap, call, link)) < 0)
            return -ENOMEM;
    struct key key = {
        .model = rd_table_add(&graph->names, scope_of(tap)),
        .name = rd_table_add(&graph->names, tap->name),
        .kind = tap->kind,
        .index = tap->index,
        .call = call,
    };
    int number = key.model < 0 || key.name < 0 ? -ENOMEM : rd_table_add_key(&graph->keys, &key, sizeof(key));
    if (number < 0 || !rd_grow(&graph->nodes_by_key, &graph->key_capacity, (size_t)number + 1, sizeof(uint32_t)))
        return -ENOMEM;
    graph->nodes_by_key[number] = node;
    return (int)node;
}

void rd_graph_free(struct rd_graph *graph)
{
    rd_table_free(&graph->names);
    rd_table_free(&graph->keys);
    free(graph->nodes_by_key);
    free(graph->edge_ends);
    free(graph->edges);
    *graph = (struct rd_graph){};
}
