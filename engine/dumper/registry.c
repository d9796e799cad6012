/* The calls that make what dumps refer to: taps, ops, attribute sets and graphs. Any thread. */
#include <stdlib.h>

#include "base/sized.h"
#include "capture/graph.h"
#include "dumper/dumper.h"

#define TAP_FLAGS (2 * RD_TAP_ALWAYS - 1)
#define MAX_OP_TENSORS 65536

static int check_optional_text(const char *text, const char *what, struct rd_error *err)
{
    return text ? rd_check_text(text, RD_MAX_NAME_BYTES, what, err) : 0;
}

static int check_tap_info(const struct rd_tap_info *info, struct rd_error *err)
{
    int rc = rd_check_text(info->name, RD_MAX_NAME_BYTES, "the name", err);
    if (rc == 0)
        rc = check_optional_text(info->model, "the model", err);
    if (rc == 0)
        rc = check_optional_text(info->op_type, "the op type", err);
    if (rc < 0)
        return rc;
    if (!*info->name)
        return rd_fail(err, -EINVAL, "the name is empty");
    if (info->kind >= RD_KIND_END)
        return rd_fail(err, -EINVAL, "kind %u is none of enum rd_kind", info->kind);
    if (info->flags & ~TAP_FLAGS)
        return rd_fail(err, -EINVAL, "info.flags has an unknown bit");
    return 0;
}

int rd_tap_get(struct rd_dumper *dumper, const struct rd_tap_info *given, struct rd_tap **tap, struct rd_error *err)
{
    if (!tap)
        return rd_fail_null(err, "tap");
    *tap = NULL;
    struct rd_tap_info info;
    int rc = rd_dumper_check(dumper, err);
    if (rc == 0)
        rc = rd_sized_read(&info, given, "info", err);
    if (rc == 0)
        rc = check_tap_info(&info, err);
    return rc < 0 ? rc : rd_selection_get_tap(&dumper->selection, &info, tap, err);
}

int rd_dump_named(struct rd_dumper *dumper, const char *name, uint32_t kind, const struct rd_tensor *tensor,
                  struct rd_error *err)
{
    struct rd_tap_info info = {.size = sizeof(info), .kind = kind, .name = name};
    struct rd_tap *tap;
    int rc = rd_tap_get(dumper, &info, &tap, err);
    return rc < 0 ? rc : rd_dump(tap, tensor, err);
}

static int get_taps_of_op(struct rd_dumper *dumper, struct rd_op *op, const struct rd_op_info *info,
                          struct rd_error *err)
{
    static const uint32_t kinds[RD_OP_GROUPS] = {RD_KIND_INPUT, RD_KIND_OUTPUT, RD_KIND_WORKSPACE};
    struct rd_tap_info tap_info = {
        .size = sizeof(tap_info),
        .name = info->name,
        .model = info->model,
        .op_type = info->op_type,
        .flags = info->flags,
    };
    struct rd_tap **tap = op->taps;
    for (int group = 0; group < RD_OP_GROUPS; group++) {
        tap_info.kind = kinds[group];
        for (tap_info.index = 0; tap_info.index < op->counts[group]; tap_info.index++) {
            int rc = rd_tap_get(dumper, &tap_info, tap++, err);
            if (rc < 0)
                return rc;
        }
    }
    return 0;
}

int rd_op_get(struct rd_dumper *dumper, const struct rd_op_info *given, struct rd_op **out, struct rd_error *err)
{
    if (!out)
        return rd_fail_null(err, "op");
    *out = NULL;
    struct rd_op_info info;
    int rc = rd_dumper_check(dumper, err);
    if (rc == 0)
        rc = rd_sized_read(&info, given, "info", err);
    if (rc < 0)
        return rc;
    if (info.reserved)
        return rd_fail(err, -EINVAL, "info.reserved is not 0");
    uint64_t tap_count = (uint64_t)info.input_count + info.output_count + info.workspace_count;
    if (tap_count == 0 || tap_count > MAX_OP_TENSORS)
        return rd_fail(err, -EINVAL, "an op has from 1 to %d tensors", MAX_OP_TENSORS);

    struct rd_op *op = malloc(sizeof(*op) + tap_count * sizeof(op->taps[0]));
    if (!op)
        return rd_fail_memory(err);
    *op = (struct rd_op){
        .selection = &dumper->selection,
        .counts = {info.input_count, info.output_count, info.workspace_count},
    };
    rc = get_taps_of_op(dumper, op, &info, err);
    if (rc == 0) {
        *out = rd_selection_get_op(&dumper->selection, op);
        rc = *out ? 0 : rd_fail_memory(err);
    }
    if (*out != op)
        free(op);
    return rc;
}

int rd_attributes_get(struct rd_dumper *dumper, const char *json, uint32_t *attributes, struct rd_error *err)
{
    if (!attributes)
        return rd_fail_null(err, "attributes");
    *attributes = 0;
    int rc = rd_dumper_check(dumper, err);
    if (rc == 0)
        rc = rd_check_text(json, RD_MAX_ATTRIBUTES_BYTES, "the attributes' JSON", err);
    if (rc == 0)
        rc = rd_attribute_table_intern(dumper->channel.attributes, json, err);
    if (rc < 0)
        return rc;
    *attributes = (uint32_t)rc;
    return 0;
}

int rd_attributes_release(struct rd_dumper *dumper, uint32_t attributes)
{
    int rc = rd_dumper_check(dumper, NULL);
    return rc < 0 ? rc : rd_channel_release_attributes(&dumper->channel, attributes);
}

int rd_graph_begin(struct rd_dumper *dumper, struct rd_graph **graph, struct rd_error *err)
{
    if (!graph)
        return rd_fail_null(err, "graph");
    *graph = NULL;
    int rc = rd_dumper_check_open(dumper, err);
    return rc < 0 ? rc : rd_graph_start(&dumper->selection, graph, err);
}
