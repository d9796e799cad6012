/* The run that `ringdump run` asks a process to write. cli/environment.h describes the variables that give the task.
 *
 * The run opens at the first step, and closes at exit. One thread at a time is within a step. After a failure the
 * process says why on stderr, once, and dumps no more. */
#ifndef RD_TASK_H
#define RD_TASK_H

#include "ringdump/ringdump.h"

/* Whether there is a task, and it has not stopped. */
bool rd_task_is_active(void);
void rd_task_stop(const char *reason);

/* Wait for another thread's step, and begin the next. On true, call rd_task_end_step. Within a step of the same
 * thread, this goes on with that step. */
bool rd_task_begin_step(void);
void rd_task_end_step(void);

/* These are for use within a step. The tap is NULL if nothing is wanted of it now. `attributes` is JSON, or NULL. */
struct rd_tap *rd_task_selected_tap(struct rd_tap_info info);
void rd_task_dump(struct rd_tap *tap, struct rd_tensor tensor, const char *attributes);
void rd_task_skip(struct rd_tap *tap, const char *reason);

#endif
