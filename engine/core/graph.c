/* CUDA graphs. A captured dump cannot use the arena, since every replay would write to the same place in it. So it
 * packs or sums into a slot of its own, and after each replay the slots are dumped like any other memory.
 *
 * A graph has its own opening of the device, as its slots and kernels must outlive the dumper: a replay still uses
 * them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/dumper.h"

struct slot {
    struct rd_tap *tap;
    struct rd_tensor tensor; /* Its data is the slot. */
    int64_t shape[RD_MAX_DIMS];
    uint32_t call, calls;  /* Its own within a replay, and how many its op has there. */
    uint32_t leader;       /* The first slot of its tap, */
    struct rd_facts first; /* which has the step and the first call of this replay. */
    uint64_t summed_bytes; /* Of partial results, if that is what it holds. */
};

struct rd_graph {
    struct rd_dumper *dumper;
    struct rd_device *device;
    struct slot *slots;
    size_t count, capacity;
    uint32_t rules_version;
    bool capturing, numbered;
};

int rd_graph_begin(struct rd_dumper *d, struct rd_graph **graph, struct rd_error *err)
{
    int rc = graph ? rd_dumper_check(d, err) : rd_fail_null(err, "graph");
    if (rc < 0)
        return rc;
    if (!(*graph = calloc(1, sizeof(**graph))))
        return rd_fail_memory(err);
    **graph = (struct rd_graph){d, .rules_version = rd_relaxed_load(&d->rules_version), .capturing = true};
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
    *s = (struct slot){tap, *t, .summed_bytes = c.groups * sizeof(struct rd_partial)};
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
    bool elsewhere = g->device && g->device->id.device != t->device_index;
    const struct rd_device_ops *ops = rd_device_ops(t->device);
    if (!ops->has_graphs || (elsewhere && g->count))
        return 0;
    if (elsewhere) {
        g->device->ops->close(g->device);
        g->device = NULL;
    }
    int rc = g->device ? 0 : ops->open(&g->device, &setup, err);
    if (rc < 0 || (rc = g->device->ops->admit(g->device, view, t->stream, err)) != RD_STREAM_CAPTURED)
        return rc;
    return (rc = add_slot(g, tap, t, view, sums, err)) < 0 ? rc : 1;
}

static json_t *entry_of(json_t *table, const struct rd_tap *tap, bool by_op)
{
    char key[2 * RD_MAX_NAME_BYTES + 16];
    snprintf(key, sizeof(key), "%u %s" RD_NOT_TEXT "%s", by_op ? 0 : tap->entry.id, tap->entry.model, tap->entry.name);
    if (!json_object_get(table, key))
        json_object_set_new_nocheck(table, key, json_pack("[I I]", (json_int_t)UINT32_MAX, (json_int_t)-1));
    return json_object_get(table, key);
}

static bool widen_range(json_t *range, json_int_t value)
{
    json_t *low = json_array_get(range, 0), *high = json_array_get(range, 1);
    return json_integer_set(low, rd_min(json_integer_value(low), value)) == 0 &&
           json_integer_set(high, rd_max(json_integer_value(high), value)) == 0;
}

#define end_of(range, which) ((uint32_t)json_integer_value(json_array_get(range, which)))

/* Calls count from the op's first within the graph, so that an output and its gradient keep the same one. */
static bool number_slots(struct rd_graph *g)
{
    json_t *table = json_object();
    bool whole = true;
    for (struct slot *s = g->slots; g->count && s < g->slots + g->count && whole; s++) {
        json_t *places = entry_of(table, s->tap, false);
        struct slot *before = end_of(places, 1) == UINT32_MAX ? NULL : &g->slots[end_of(places, 1)];
        s->call = s->tensor.flags & RD_TENSOR_AT ? s->tensor.call : before ? before->call + 1 : 0;
        whole = widen_range(places, s - g->slots) && widen_range(entry_of(table, s->tap, true), s->call);
        s->leader = end_of(places, 0);
    }
    for (struct slot *s = g->slots; g->count && s < g->slots + g->count && whole; s++) {
        json_t *calls = entry_of(table, s->tap, true);
        s->call -= end_of(calls, 0);
        s->calls = end_of(calls, 1) - end_of(calls, 0) + 1;
        s->tensor.shape = s->shape;
        s->tensor.flags |= RD_TENSOR_AT;
    }
    json_decref(table);
    return whole;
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
    return (g->numbered = number_slots(g)) ? (int)g->count : rd_fail_memory(err);
}

int rd_graph_replayed(struct rd_graph *g, void *stream, struct rd_error *err)
{
    int first = !g            ? rd_fail_null(err, "graph")
                : g->numbered ? rd_dumper_check(g->dumper, err)
                              : rd_fail(err, -EINVAL, "the graph has not ended");
    if (first < 0)
        return first;
    struct rd_dumper *d = g->dumper;
    if (g->rules_version != rd_relaxed_load(&d->rules_version)) {
        g->rules_version = rd_relaxed_load(&d->rules_version);
        rd_relaxed_add(&d->ledger.skipped, 1);
        rd_ledger_say(d, RD_EVENT_SKIP,
                      "the config changed after a CUDA graph was captured, so its replays lack any tensor that is "
                      "newly selected");
    }
    for (size_t i = 0; i < g->count; i++) {
        struct slot *s = &g->slots[i];
        if (s->leader == i)
            rd_number_calls(s->tap, s->calls, &s->first);
        s->tensor.step = g->slots[s->leader].first.step;
        s->tensor.call = g->slots[s->leader].first.call + s->call;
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
    free(g->slots);
    free(g);
}
