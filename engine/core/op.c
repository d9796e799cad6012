/* Ops: a tap for each input, output and workspace, behind one verdict. Any thread. */
#include <stdlib.h>
#include <string.h>

#include "core/dumper.h"

#define MAX_TENSORS 65536

static const uint32_t kinds[] = {RD_KIND_INPUT, RD_KIND_OUTPUT, RD_KIND_WORKSPACE};

static int make_taps(struct rd_op *op, const struct rd_op_info *info, struct rd_error *err)
{
    struct rd_tap **tap = op->taps;
    int rc = 0;
    for (size_t group = 0; group < rd_countof(kinds); group++)
        for (uint32_t i = 0; i < op->counts[group] && rc == 0; i++)
            rc = rd_tap_get(op->dumper,
                            &(struct rd_tap_info){sizeof(struct rd_tap_info), kinds[group], info->name, info->model,
                                                  info->op_type, i, info->flags},
                            tap++, err);
    return rc;
}

/* Its first tap and its counts identify an op. */
static struct rd_op *intern(struct rd_dumper *d, struct rd_op *op)
{
    char key[48];
    snprintf(key, sizeof(key), "%u %u %u %u", op->taps[0]->entry.id, op->counts[0], op->counts[1], op->counts[2]);
    json_t *known = json_object_get(d->op_ids, key);
    if (known)
        return d->ops[json_integer_value(known)];
    if (!rd_grow(&d->ops, &d->op_capacity, d->op_count + 1, sizeof(op)) ||
        json_object_set_new(d->op_ids, key, json_integer((json_int_t)d->op_count)) < 0)
        return NULL;
    rd_steer_op(op);
    return d->ops[d->op_count++] = op;
}

int rd_op_get(struct rd_dumper *d, const struct rd_op_info *info, struct rd_op **out, struct rd_error *err)
{
    int rc = out ? rd_dumper_check(d, err) : rd_fail_null(err, "op");
    if (rc < 0 || (rc = rd_check_struct(info, sizeof(*info), "info", err)) < 0)
        return rc;
    uint64_t total = (uint64_t)info->input_count + info->output_count + info->workspace_count;
    if (!total || total > MAX_TENSORS || info->reserved)
        return rd_fail(err, -EINVAL, info->reserved ? "info.reserved is not 0" : "an op has from 1 to 65536 tensors");
    struct rd_op *op = malloc(sizeof(*op) + total * sizeof(op->taps[0]));
    if (!op)
        return rd_fail_memory(err);
    *op = (struct rd_op){.dumper = d, .counts = {info->input_count, info->output_count, info->workspace_count}};
    *out = NULL;
    if ((rc = make_taps(op, info, err)) == 0) {
        pthread_mutex_lock(&d->registry_lock);
        *out = intern(d, op);
        pthread_mutex_unlock(&d->registry_lock);
        rc = *out ? 0 : rd_fail_memory(err);
    }
    if (*out != op)
        free(op);
    return rc;
}

/* One bad tensor does not keep the others out. The first error is the one returned. */
__attribute__((noinline)) static int dump_op(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err)
{
    int first = op ? rd_check_struct(call, sizeof(*call), "call", err) : rd_fail_null(err, "op");
    if (first < 0)
        return first;
    if (call->flags)
        return rd_fail(err, -EINVAL, "call.flags has an unknown bit");
    const struct rd_tensor *const groups[] = {call->inputs, call->outputs, call->workspaces};
    struct rd_tap **taps = op->taps;
    for (size_t group = 0; group < rd_countof(groups); taps += op->counts[group++]) {
        for (uint32_t i = 0; groups[group] && i < op->counts[group]; i++) {
            const struct rd_tensor *given =
                (const void *)((const char *)groups[group] + (size_t)i * groups[group]->size);
            int rc = rd_check_struct(given, sizeof(*given), "tensor", first ? NULL : err);
            if (rc == 0 && given->dtype) {
                struct rd_tensor tensor = *given;
                tensor.size = sizeof(tensor);
                tensor.task_id = call->task_id;
                tensor.stream_id = call->stream_id;
                rc = rd_dump(taps[i], &tensor, first ? NULL : err);
            }
            first = first ? first : rc;
        }
    }
    return !first && rd_relaxed_load(&op->verdict) & (RD_TAP_WATCHES | RD_TAP_WATCHED) ? rd_watch_op(op, call, err)
                                                                                       : first;
}

int rd_dump_op(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err)
{
    if (op && (!rd_relaxed_load(&op->verdict) || !rd_relaxed_load(&op->dumper->step_on)))
        return 0;
    return dump_op(op, call, err);
}
