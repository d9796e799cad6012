/* Signal handlers, for the dumpers that ask for them. A handler uses only atomics, an eventfd and a futex, and the
 * writer does the work. The handler then passes the signal to whatever was there before. */
#ifndef RD_DUMPER_SIGNALS_H
#define RD_DUMPER_SIGNALS_H

#include "dumper/dumper.h"

/* Both do nothing for a dumper whose options ask for no signal. */
int rd_signals_listen(struct rd_dumper *dumper, struct rd_error *err);
/* On return, no handler is using the dumper. */
void rd_signals_leave(struct rd_dumper *dumper);

#endif
