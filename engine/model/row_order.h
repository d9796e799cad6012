/* Which row of one run's batch is which of another's. */
#ifndef RD_MODEL_ROW_ORDER_H
#define RD_MODEL_ROW_ORDER_H

#include "model/division.h"

/* Give the rows of the division's portions their places, and say whether it is stacked. Returns 0 or -ENOMEM. */
int rd_order_rows(struct rd_division *division, struct rd_sweep *inputs, bool ranks_differ);

#endif
