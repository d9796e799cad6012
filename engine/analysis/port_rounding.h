/* How much error rounding can bring into a tensor whose inputs were exact. */
#ifndef RD_PORT_ROUNDING_H
#define RD_PORT_ROUNDING_H

#include "analysis/port_run.h"

double rd_dtype_rounding(uint32_t dtype);
/* What the record's dtype and its attribute `weights` say. It is 0 if they show nothing narrower than f32. */
double rd_stated_rounding(const struct rd_kept *record);

/* A runtime need not say that it rounds. The first covers 16 bits anywhere, and weights of 8 bits in blocks. Those show
 * in the first layers, or in the head alone. The second covers 16 bits in an op that first comes later. */
#define RD_UNSTATED_ROUNDING 0.025
#define RD_LATE_UNSTATED_ROUNDING 0.005

#endif
