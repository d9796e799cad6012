/* Recovery, for the writer that opens a rank. */
#ifndef RD_FORMAT_RECOVER_H
#define RD_FORMAT_RECOVER_H

#include "format/json.h"

/* Seal what a crashed writer left in a rank whose lock the caller holds, and add it to `report`, if any.
 * `next` gets the run id, attempt and number for the next index file, and *last_segment the highest ever named. */
int rd_recover_rank(const char *path, uint32_t rank, int folder, json_t *report, struct rd_index_header *next,
                    uint32_t *last_segment, struct rd_error *err);

#endif
