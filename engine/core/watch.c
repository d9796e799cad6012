/* The watcher scene, on the producer's side: dumping watched memory again after other ops. Any thread.
 * The writer compares the hashes (trigger.c). */
#include <stdio.h>
#include <string.h>

#include "core/dumper.h"

int rd_watch(struct rd_tap *after, struct rd_tap *watched, const struct rd_tensor *tensor, struct rd_error *err)
{
    if (!after || !watched)
        return rd_fail_null(err, after ? "watched" : "after");
    struct rd_dumper *d = watched->dumper;
    int rc = after->dumper == d ? rd_dumper_check(d, err) : rd_fail(err, -EINVAL, "the taps are of different dumpers");
    if (rc < 0 || !(rd_relaxed_load(&after->verdict) & RD_TAP_WATCHES) ||
        !(rd_relaxed_load(&watched->verdict) & RD_TAP_WATCHED))
        return rc;
    pthread_mutex_lock(&d->registry_lock);
    bool paired = rd_select_watch(d->config, &after->entry, &watched->entry);
    pthread_mutex_unlock(&d->registry_lock);
    if (!paired)
        return 0;
    char name[2 * RD_MAX_NAME_BYTES + 8];
    snprintf(name, sizeof(name), "%s_To_%s", after->entry.name, watched->entry.name);
    const struct rd_tap_entry *e = &watched->entry;
    struct rd_tap *again;
    rc = rd_tap_get(d, &(struct rd_tap_info){sizeof(struct rd_tap_info), e->kind, name, e->model, e->op_type, e->index},
                    &again, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&d->registry_lock);
    if (!again->watched &&
        !(rd_relaxed_load(&again->verdict) & RD_TAP_ON)) { /* Else the writer may be reading these. */
        again->watched = watched;
        again->after = after;
        rd_steer_tap(d, again);
    }
    pthread_mutex_unlock(&d->registry_lock);
    return rd_dump(again, tensor, err);
}

static int remember(struct rd_dumper *d, struct rd_tap *tap, const struct rd_tensor *t, struct rd_error *err)
{
    pthread_mutex_lock(&d->registry_lock);
    size_t i = 0;
    while (i < d->watch_count && d->watches[i].tap != tap)
        i++;
    bool room = rd_grow(&d->watches, &d->watch_capacity, i + 1, sizeof(*d->watches));
    if (room) {
        struct rd_watch *watch = &d->watches[i];
        *watch = (struct rd_watch){tap, *t};
        for (uint32_t dim = 0; dim < t->ndim && dim < RD_MAX_DIMS; dim++) {
            watch->shape[dim] = t->shape[dim];
            watch->strides[dim] = t->strides ? t->strides[dim] : 0;
        }
        d->watch_count += i == d->watch_count;
    }
    pthread_mutex_unlock(&d->registry_lock);
    return room ? 0 : rd_fail_memory(err);
}

static bool recall(struct rd_dumper *d, size_t i, struct rd_watch *watch)
{
    pthread_mutex_lock(&d->registry_lock);
    bool found = i < d->watch_count;
    if (found)
        *watch = d->watches[i];
    pthread_mutex_unlock(&d->registry_lock);
    return found;
}

static const struct rd_tensor *tensor_at(const struct rd_tensor *array, uint32_t i)
{
    return (const void *)((const char *)array + (size_t)i * array->size);
}

int rd_watch_op(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err)
{
    if (op->counts[1] && !call->outputs) /* It has not run yet. */
        return 0;
    const struct rd_tensor *own = op->counts[1] ? call->outputs : op->counts[0] ? call->inputs : call->workspaces;
    struct rd_watch watch;
    int rc = 0;
    for (size_t i = 0; rc == 0 && recall(op->dumper, i, &watch); i++) {
        struct rd_tensor *t = &watch.tensor;
        t->size = sizeof(*t);
        t->flags = 0;
        t->shape = watch.shape;
        t->strides = t->strides ? watch.strides : NULL;
        t->task_id = call->task_id;
        t->stream_id = call->stream_id;
        if (own && own->dtype && own->device == t->device && own->device_index == t->device_index)
            t->stream = own->stream; /* So that the copy comes after this op's work. */
        rc = rd_watch(op->taps[0], watch.tap, t, err);
    }
    for (uint32_t i = 0; rc == 0 && i < op->counts[1]; i++) {
        struct rd_tap *tap = op->taps[op->counts[0] + i];
        if (rd_relaxed_load(&tap->verdict) & RD_TAP_WATCHED && tensor_at(call->outputs, i)->dtype)
            rc = remember(op->dumper, tap, tensor_at(call->outputs, i), err);
    }
    return rc;
}
