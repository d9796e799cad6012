/* One call of an op on its way to Ascend's files. ascend_export.c gathers and names it; ascend_op.c writes it. */
#ifndef RD_ASCEND_OP_H
#define RD_ASCEND_OP_H

#include "exchange/ascend.h"
#include "exchange/export.h"

enum rd_ascend_side { RD_INPUTS, RD_OUTPUTS, RD_WORKSPACES, RD_SIDE_END };

struct rd_ascend_op {
    char name[RD_MAX_NAME_BYTES + 8];
    uint64_t time_us;
    struct rd_kept *records[RD_SIDE_END][RD_ASCEND_MAX_TENSORS]; /* By index, and NULL where one was not dumped. */
    size_t counts[RD_SIDE_END];
};

/* Two of rd_export_fill, for an op: its tensors, and its statistics. */
int rd_ascend_fill_tensors(struct rd_export *e, FILE *out, void *op, struct rd_error *err);
int rd_ascend_fill_statistics(struct rd_export *e, FILE *out, void *op, struct rd_error *err);

#endif
