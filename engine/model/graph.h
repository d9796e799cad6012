/* Which records of a step were computed from which, for modules and operators alike. Start from all zeros.
 *
 * The caller adds the records that it cares about, in execution order, and keeps what it knows of each in an array by
 * node. A link to a record that was not added leads to RD_NONE. */
#ifndef RD_MODEL_GRAPH_H
#define RD_MODEL_GRAPH_H

#include "model/reading.h"

struct rd_graph {
    uint32_t count; /* Of nodes, which are numbered from 0. */
    struct rd_table names, keys;
    uint32_t *nodes_by_key; /* The latest that has it. */
    uint32_t *edge_ends;    /* By node. Its edges begin where those of the node before it end. */
    uint32_t *edges;
    size_t key_capacity, node_capacity, edge_capacity;
};

/* Add a node, with an edge for each of its links, and return its number or -ENOMEM. */
int rd_graph_add(struct rd_graph *graph, const struct rd_tap_entry *tap, uint32_t call, const struct rd_facts *facts);
/* Give the last node one more edge. Returns 0 or -ENOMEM. */
int rd_graph_add_edge(struct rd_graph *graph, uint32_t source);
/* The node that a link of this record leads to, whichever step the graph is of; or RD_NONE. */
uint32_t rd_graph_follow(const struct rd_graph *graph, const struct rd_tap_entry *tap, uint32_t call,
                         const struct rd_link *link);
/* This leaves it empty, and ready for use. */
void rd_graph_free(struct rd_graph *graph);

static inline uint32_t rd_graph_source_count(const struct rd_graph *graph, uint32_t node)
{
    return graph->edge_ends[node] - (node ? graph->edge_ends[node - 1] : 0);
}

/* A node that this one was computed from, or RD_NONE. */
static inline uint32_t rd_graph_source(const struct rd_graph *graph, uint32_t node, uint32_t number)
{
    if (number >= rd_graph_source_count(graph, node))
        return RD_NONE;
    return graph->edges[(node ? graph->edge_ends[node - 1] : 0) + number];
}

#endif
