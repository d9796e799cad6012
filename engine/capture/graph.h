/* A graph's life: its capture, its replays and its end. */
#ifndef RD_CAPTURE_GRAPH_H
#define RD_CAPTURE_GRAPH_H

#include "capture/selection.h"

/* rd_graph_begin, once the dumper is checked. */
int rd_graph_start(struct rd_selection *selection, struct rd_graph **graph, struct rd_error *err);

#endif
