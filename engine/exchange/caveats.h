/* What an export of statistics must say about its run. Python writes those formats, and adds what it wrote. */
#ifndef RD_CAVEATS_H
#define RD_CAVEATS_H

#include "base/json.h"
#include "format/run.h"

/* Give an object with `verdict`, `status`, and in `summary` these sentences and the run's gaps.
 * It takes over `sentences`. */
int rd_export_caveats(const struct rd_run *run, json_t *sentences, bool has_left_out, char **json,
                      struct rd_error *err);

#endif
