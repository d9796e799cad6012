/* One run's records of one tap in one step, as one tensor. With no other run to compare with, only facts count. */
#ifndef RD_MODEL_ASSEMBLY_H
#define RD_MODEL_ASSEMBLY_H

#include "model/join.h"

#define RD_ALL_CALLS UINT32_MAX

/* Start from all zeros. It borrows the run. */
struct rd_assembly {
    struct rd_sweep sweep;
    struct rd_divisions divisions;
    struct rd_whole whole;
};

/* Join the records that pass `filter` and have this call. Returns an enum rd_join, or an error.
 * The whole has several versions if ranks differ in a way that no fact explains. */
int rd_assemble(struct rd_assembly *assembly, struct rd_run *run, const struct rd_filter *filter, uint32_t call,
                struct rd_error *err);
void rd_assembly_free(struct rd_assembly *assembly);

#endif
