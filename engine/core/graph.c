/* CUDA graphs. A captured dump cannot use the arena, since every replay would write to the same place in it. So it
 * packs or sums into a slot of its own, and after each replay the slots are dumped like any other memory.
 *
 * A graph has its own opening of the device, as its slots and kernels must outlive the dumper: a replay still uses
 * them. */
#include <stdlib.h>
#include <string.h>

#include "core/dumper.h"

struct slot {
    struct rd_tap *tap;
    struct rd_tensor tensor; /* Its data is the slot. */
    int64_t shape[RD_MAX_DIMS];
    uint32_t captured_call;
    uint64_t summed_bytes; /* Of partial results, if that is what it holds. */
};

struct rd_graph {
    struct rd_dumper *dumper;
    struct rd_device *device;
    struct slot *slots;
    struct slot **by_call;
    size_t count, capacity;
    uint32_t rules_version;
    bool capturing;
};

int rd_graph_begin(struct rd_dumper *d, struct rd_graph **graph, struct rd_error *err)
{
    int rc = graph ? rd_dumper_check(d, err) : rd_fail_null(err, "graph");
    if (rc < 0)
        return rc;
    if (!(*graph = calloc(1, sizeof(**graph))))
        return rd_fail_memory(err);
    **graph = (struct rd_graph){d, .rules_version = rd_peek(&d->rules_version), .capturing = true};
    if (rd_steer_graph(d, NULL, *graph))
        return 0;
    free(*graph);
    *graph = NULL;
    return rd_fail(err, -EBUSY, "this dumper is capturing another graph");
}

static int add_slot(struct rd_graph *g, struct rd_tap *tap, const struct rd_tensor *t, const struct rd_view *view,
                    bool sums, struct rd_error *err)
{
    if (!rd_grow(&g->slots, &g->capacity, g->count + 1, sizeof(*g->slots)))
        return rd_fail_memory(err);
    struct rd_capture c = {view, .nbytes = view->nbytes, .stream = t->stream, .dtype = t->dtype};
    c.groups = sums && view->nbytes ? rd_sum_groups(view->nbytes, g->dumper->large_bytes) : 0;
    struct slot *s = &g->slots[g->count];
    *s = (struct slot){tap, *t, .captured_call = t->flags & RD_TENSOR_AT ? t->call : 0,
                       .summed_bytes = c.groups * sizeof(struct rd_partial)};
    for (uint32_t i = 0; i < t->ndim; i++)
        s->shape[i] = t->shape[i];
    int rc =
        view->nbytes ? g->device->ops->allocate(g->device, &c.to, c.groups ? s->summed_bytes : view->nbytes, err) : 0;
    if (c.to && (rc = g->device->ops->capture(g->device, &c, err)) < 0)
        g->device->ops->release(g->device, c.to);
    s->tensor.size = sizeof(s->tensor);
    s->tensor.data = c.to;
    s->tensor.offset_bytes = 0;
    s->tensor.strides = NULL;
    g->count += rc == 0;
    return rc;
}

int rd_graph_take(struct rd_graph *g, struct rd_tap *tap, const struct rd_tensor *t, const struct rd_view *view,
                  bool sums, struct rd_error *err)
{
    struct rd_device_setup setup = {{t->device, t->device_index, t->stream}, .captures = true};
    if (t->device != RD_DEVICE_CUDA || (g->device && g->device->id.device != t->device_index))
        return 0;
    struct rd_device *device = g->device;
    int rc = device ? 0 : rd_cuda_ops.open(&device, &setup, err);
    if (rc < 0)
        return rc;
    rc = device->ops->admit(device, view, t->stream, err);
    if (rc != RD_STREAM_CAPTURED && !g->device) /* The graph may be another device's. */
        device->ops->close(device);
    if (rc != RD_STREAM_CAPTURED)
        return rc;
    g->device = device;
    return (rc = add_slot(g, tap, t, view, sums, err)) < 0 ? rc : 1;
}

static int by_call(const void *left, const void *right)
{
    const struct slot *a = *(struct slot *const *)left, *b = *(struct slot *const *)right;
    return a->captured_call != b->captured_call ? (a->captured_call < b->captured_call ? -1 : 1) : (a > b) - (a < b);
}

int rd_graph_end(struct rd_graph *g, struct rd_error *err)
{
    int rc = !g             ? rd_fail_null(err, "graph")
             : g->capturing ? rd_dumper_check(g->dumper, err)
                            : rd_fail(err, -EINVAL, "the graph has ended already");
    if (rc < 0)
        return rc;
    rd_steer_graph(g->dumper, g, NULL);
    g->capturing = false;
    if (!(g->by_call = calloc(g->count + 1, sizeof(*g->by_call))))
        return rd_fail_memory(err);
    for (size_t i = 0; i < g->count; i++) {
        g->by_call[i] = &g->slots[i];
        g->slots[i].tensor.shape = g->slots[i].shape;
        g->slots[i].tensor.flags |= RD_TENSOR_AT;
    }
    qsort((void *)g->by_call, g->count, sizeof(*g->by_call), by_call);
    return 0;
}

int rd_graph_replayed(struct rd_graph *g, void *stream, struct rd_error *err)
{
    int first = !g           ? rd_fail_null(err, "graph")
                : g->by_call ? rd_dumper_check(g->dumper, err)
                             : rd_fail(err, -EINVAL, "the graph has not ended");
    if (first < 0)
        return first;
    struct rd_dumper *d = g->dumper;
    if (g->rules_version != rd_peek(&d->rules_version)) {
        g->rules_version = rd_peek(&d->rules_version);
        rd_bump(&d->ledger.skipped, 1);
        rd_ledger_say(d, RD_EVENT_SKIP,
                      "the config changed after a CUDA graph was captured, so its replays lack any tensor that is "
                      "newly selected");
    }
    for (size_t i = 0; i < g->count;
         i++) { /* Gradients of a reused module come in reverse, so their calls go by these. */
        struct rd_facts facts;
        rd_number_call(g->by_call[i]->tap, &facts);
        g->by_call[i]->tensor.step = facts.step;
        g->by_call[i]->tensor.call = facts.call;
    }
    for (struct slot *s = g->slots; s < g->slots + g->count; s++) {
        s->tensor.stream = stream;
        int rc = rd_dump_slot(s->tap, &s->tensor, s->summed_bytes, first ? NULL : err);
        first = first ? first : rc;
    }
    return first;
}

void rd_graph_destroy(struct rd_graph *g)
{
    if (!g)
        return;
    if (g->capturing)
        rd_graph_end(g, NULL);
    for (size_t i = 0; i < g->count; i++)
        if (g->slots[i].tensor.data)
            g->device->ops->release(g->device, (void *)g->slots[i].tensor.data);
    if (g->device)
        g->device->ops->close(g->device);
    free((void *)g->by_call);
    free(g->slots);
    free(g);
}
