/* The calls that wait for the writer, or ask how it is doing. Any thread. */
#ifndef RD_DUMPER_FLUSH_H
#define RD_DUMPER_FLUSH_H

#include "dumper/dumper.h"

/* Explain a wait that ended with -EINTR or -ETIMEDOUT. */
int rd_fail_wait(struct rd_error *err, int rc, const char *what);
/* What a flush or close that has ended returns: the first background failure, or else -EDOM if that is pending. */
int rd_dumper_outcome(struct rd_dumper *dumper, struct rd_error *err);
/* For on_nonfinite="raise": wait for the statistics so far, and give -EDOM once a NaN's tensors are durable. */
int rd_dumper_await_nonfinite(struct rd_dumper *dumper, struct rd_error *err);

#endif
