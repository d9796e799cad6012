/* Taking a step that does not fit in memory through a sweep's batches, a share at a time. Only partners.c uses this. */
#ifndef RD_MODEL_PILES_H
#define RD_MODEL_PILES_H

#include "model/calls.h"

/* In each call of `visit`, the batches hold some of the step's records with all their partners. Their places are set.
 */
int rd_piles_visit(struct rd_calls *calls, int64_t step, int (*visit)(struct rd_sweep *sweep, struct rd_error *err),
                   struct rd_error *err);

#endif
