/* Checking every checksum of one run. */
#ifndef RD_FORMAT_VERIFY_H
#define RD_FORMAT_VERIFY_H

#include "format/json.h"

/* Returns a verdict, and a report. */
int rd_verify_run(const char *path, const struct rd_progress *progress, json_t **answer, struct rd_error *err);

#endif
