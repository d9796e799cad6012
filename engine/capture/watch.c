#include "capture/watch.h"

#include <stdio.h>

#include "base/sized.h"
#include "capture/selection.h"

static bool are_paired(struct rd_tap *after, struct rd_tap *watched)
{
    if (!(rd_relaxed_load(&after->verdict) & RD_TAP_WATCHES) || !(rd_relaxed_load(&watched->verdict) & RD_TAP_WATCHED))
        return false;
    struct rd_selection *selection = watched->selection;
    pthread_mutex_lock(&selection->lock);
    bool paired = rd_select_watch(selection->config, &after->entry, &watched->entry);
    pthread_mutex_unlock(&selection->lock);
    return paired;
}

/* Find or make the tap that has the memory of `watched` as it is after the op of `after`. */
static int get_pair_tap(struct rd_tap *after, struct rd_tap *watched, struct rd_tap **tap, struct rd_error *err)
{
    struct rd_selection *selection = watched->selection;
    char name[2 * RD_MAX_NAME_BYTES + 8];
    snprintf(name, sizeof(name), "%s_To_%s", after->entry.name, watched->entry.name);
    struct rd_tap_info info = {
        .size = sizeof(info),
        .kind = watched->entry.kind,
        .name = name,
        .model = watched->entry.model,
        .op_type = watched->entry.op_type,
        .index = watched->entry.index,
    };
    int rc = rd_check_text(name, RD_MAX_NAME_BYTES, "the name", err);
    if (rc < 0)
        return rc;
    rc = rd_selection_get_tap(selection, &info, tap, err);
    if (rc < 0)
        return rc;

    pthread_mutex_lock(&selection->lock);
    bool may_be_in_ring = (*tap)->watched || rd_relaxed_load(&(*tap)->verdict) & RD_TAP_ON;
    if (!may_be_in_ring) { /* Otherwise the writer may be reading these members. */
        (*tap)->watched = watched;
        (*tap)->after = after;
        rd_selection_judge_tap(selection, *tap);
    }
    pthread_mutex_unlock(&selection->lock);
    return 0;
}

int rd_watch(struct rd_tap *after, struct rd_tap *watched, const struct rd_tensor *tensor, struct rd_error *err)
{
    if (!after || !watched)
        return rd_fail_null(err, after ? "watched" : "after");
    if (after->selection != watched->selection)
        return rd_fail(err, -EINVAL, "the taps are of different dumpers");
    int rc = rd_channel_check_open(watched->selection->channel, err);
    if (rc < 0 || !are_paired(after, watched))
        return rc;
    struct rd_tap *tap;
    rc = get_pair_tap(after, watched, &tap, err);
    return rc < 0 ? rc : rd_dump(tap, tensor, err);
}

static void keep_tensor(struct rd_watched_tensor *kept, struct rd_tap *tap, const struct rd_tensor *tensor)
{
    *kept = (struct rd_watched_tensor){.tap = tap, .tensor = *tensor};
    for (uint32_t i = 0; i < tensor->ndim && i < RD_MAX_DIMS; i++) {
        kept->shape[i] = tensor->shape[i];
        kept->strides[i] = tensor->strides ? tensor->strides[i] : 0;
    }
}

/* Keep the description of a watched output until the step ends, in place of any earlier one of its tap. */
static int remember(struct rd_tap *tap, const struct rd_tensor *tensor, struct rd_error *err)
{
    struct rd_selection *selection = tap->selection;
    int rc = rd_attribute_table_retain(selection->channel->attributes, tensor->attributes, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&selection->lock);
    size_t count = selection->watched_count;
    bool listed = tap->watch_place < count && selection->watched[tap->watch_place].tap == tap;
    uint32_t replaced_attributes = listed ? selection->watched[tap->watch_place].tensor.attributes : 0;
    if (!listed && rd_grow(&selection->watched, &selection->watched_capacity, count + 1, sizeof(*selection->watched))) {
        tap->watch_place = selection->watched_count++;
        listed = true;
    }
    if (listed)
        keep_tensor(&selection->watched[tap->watch_place], tap, tensor);
    pthread_mutex_unlock(&selection->lock);
    rd_channel_release_attributes(selection->channel, listed ? replaced_attributes : tensor->attributes);
    return listed ? 0 : rd_fail_memory(err);
}

/* The caller releases the attributes, which another thread may replace meanwhile. */
static bool recall(struct rd_selection *selection, size_t place, struct rd_watched_tensor *watched)
{
    pthread_mutex_lock(&selection->lock);
    bool found = place < selection->watched_count;
    if (found) {
        *watched = selection->watched[place];
        rd_attribute_table_retain(selection->channel->attributes, watched->tensor.attributes, NULL);
    }
    pthread_mutex_unlock(&selection->lock);
    if (!found)
        return false;
    watched->tensor.shape = watched->shape;
    if (watched->tensor.strides)
        watched->tensor.strides = watched->strides;
    return true;
}

/* One of the op's own tensors, which tells its stream. It may be NULL. */
static const struct rd_tensor *own_tensor(const struct rd_op *op, const struct rd_op_call *call)
{
    if (op->counts[RD_OP_OUTPUTS])
        return call->outputs;
    return op->counts[RD_OP_INPUTS] ? call->inputs : call->workspaces;
}

static int dump_watched(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err)
{
    const struct rd_tensor *own = own_tensor(op, call);
    struct rd_watched_tensor watched;
    for (size_t place = 0; recall(op->selection, place, &watched); place++) {
        struct rd_tensor *tensor = &watched.tensor;
        tensor->flags = 0;
        tensor->task_id = call->task_id;
        tensor->stream_id = call->stream_id;
        if (own && own->dtype && own->device == tensor->device && own->device_index == tensor->device_index)
            tensor->stream = own->stream; /* Then the copy comes after this op's work. */
        int rc = rd_watch(op->taps[0], watched.tap, tensor, err);
        rd_channel_release_attributes(op->selection->channel, tensor->attributes);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int rd_watch_after_op(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err)
{
    bool has_run = !op->counts[RD_OP_OUTPUTS] || call->outputs;
    if (!has_run)
        return 0;
    int rc = rd_relaxed_load(&op->taps[0]->verdict) & RD_TAP_WATCHES ? dump_watched(op, call, err) : 0;
    for (uint32_t i = 0; i < op->counts[RD_OP_OUTPUTS] && rc == 0; i++) {
        struct rd_tap *tap = op->taps[op->counts[RD_OP_INPUTS] + i];
        struct rd_tensor output;
        rc = rd_sized_read(&output, rd_tensor_at(call->outputs, i), "tensor", err);
        if (rc == 0 && output.dtype && rd_relaxed_load(&tap->verdict) & RD_TAP_WATCHED)
            rc = remember(tap, &output, err);
    }
    return rc;
}
