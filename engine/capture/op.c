/* rd_dump_op: the tensors of one launch, behind one verdict. Any thread. */
#include "base/sized.h"
#include "capture/selection.h"
#include "capture/watch.h"

static int dump_tensor(struct rd_tap *tap, const struct rd_tensor *given, const struct rd_op_call *call,
                       struct rd_error *err)
{
    struct rd_tensor tensor;
    if (given->size == sizeof(tensor)) {
        tensor = *given;
    } else {
        int rc = rd_sized_read(&tensor, given, "tensor", err);
        if (rc < 0)
            return rc;
    }
    if (!tensor.dtype) /* It is an optional one that is absent. */
        return 0;
    tensor.task_id = call->task_id;
    tensor.stream_id = call->stream_id;
    return rd_dump(tap, &tensor, err);
}

/* One bad tensor does not keep the others out. Returns the first error. */
static int dump_tensors(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err)
{
    const struct rd_tensor *const groups[RD_OP_GROUPS] = {call->inputs, call->outputs, call->workspaces};
    struct rd_tap **taps = op->taps;
    int first_error = 0;
    for (int group = 0; group < RD_OP_GROUPS; taps += op->counts[group], group++) {
        if (!groups[group])
            continue;
        for (uint32_t i = 0; i < op->counts[group]; i++) {
            int rc = dump_tensor(taps[i], rd_tensor_at(groups[group], i), call, first_error ? NULL : err);
            if (!first_error)
                first_error = rc;
        }
    }
    return first_error;
}

[[gnu::noinline]] static int dump_op(struct rd_op *op, const struct rd_op_call *given, struct rd_error *err)
{
    if (!op)
        return rd_fail_null(err, "op");
    struct rd_op_call call;
    int rc = rd_sized_read(&call, given, "call", err);
    if (rc < 0)
        return rc;
    if (call.flags)
        return rd_fail(err, -EINVAL, "call.flags has an unknown bit");
    rc = dump_tensors(op, &call, err);
    if (rc == 0 && rd_relaxed_load(&op->verdict) & (RD_TAP_WATCHES | RD_TAP_WATCHED))
        rc = rd_watch_after_op(op, &call, err);
    return rc;
}

int rd_dump_op(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err)
{
    if (op && (!rd_relaxed_load(&op->verdict) || !rd_relaxed_load(&op->selection->step_on)))
        return 0;
    return dump_op(op, call, err);
}
