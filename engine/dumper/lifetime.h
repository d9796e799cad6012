/* Opening and closing a dumper. */
#ifndef RD_DUMPER_LIFETIME_H
#define RD_DUMPER_LIFETIME_H

#include "dumper/dumper.h"

/* The first half of rd_close: end the run and stop the writer, but free nothing. Other threads may still be calling,
 * and are refused with -ESHUTDOWN. */
int rd_dumper_stop(struct rd_dumper *dumper, int64_t timeout_ms, struct rd_error *err);

#endif
