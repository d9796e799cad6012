/* The tables of a dumper's taps and ops, which are kept until it closes. The selection's lock guards them. */
#ifndef RD_CAPTURE_TAP_TABLE_H
#define RD_CAPTURE_TAP_TABLE_H

#include "channel/tap.h"

/* An op's taps are in this order. */
enum rd_op_group { RD_OP_INPUTS, RD_OP_OUTPUTS, RD_OP_WORKSPACES, RD_OP_GROUPS };

struct rd_op {
    _Atomic uint32_t verdict; /* Of all its taps together. */
    uint32_t counts[RD_OP_GROUPS];
    struct rd_selection *selection;
    struct rd_tap *taps[];
};

struct rd_tap_table {
    struct rd_tap **taps; /* A tap's id is its place plus 1. */
    size_t tap_count, tap_capacity;
    struct rd_op **ops;
    size_t op_count, op_capacity;
    uint32_t op_numbers, identity_numbers; /* The highest that were offered. */
    json_t *numbers; /* From a key to a tap's id, an op number, an identity number, or an op's place plus 1. */
};

static inline uint32_t rd_op_tap_count(const struct rd_op *op)
{
    return op->counts[RD_OP_INPUTS] + op->counts[RD_OP_OUTPUTS] + op->counts[RD_OP_WORKSPACES];
}

void rd_tap_table_free(struct rd_tap_table *table);

/* Find or add a tap, from an `info` that is valid. Returns 1 if it is new. */
int rd_tap_table_intern(struct rd_tap_table *table, const struct rd_tap_info *info, struct rd_tap **tap,
                        struct rd_error *err);
/* Return the op that is equal to `op`, or else take `op` itself. NULL means that there is no memory. */
struct rd_op *rd_tap_table_intern_op(struct rd_tap_table *table, struct rd_op *op);

#endif
