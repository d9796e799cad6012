/* Where the first record that is not finite got that way. The data flow decides, and never the order of records. */
#ifndef RD_ANALYSIS_BLAME_H
#define RD_ANALYSIS_BLAME_H

#include "analysis/catalog.h"

/* Set `source`, `certain` and `suspects` in the answer, and add sentences to its summary.
 * `bad` is the record's object, and `tap` is its number in the catalog. */
int rd_blame(struct rd_run *run, struct rd_catalog *catalog, json_t *bad, uint32_t tap, json_t *answer,
             struct rd_error *err);

#endif
