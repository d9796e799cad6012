/* Steps, and changes of config. Any thread. */
#ifndef RD_DUMPER_STEPS_H
#define RD_DUMPER_STEPS_H

#include "dumper/dumper.h"

/* Apply the config that waits for the next step, at once. It also ends a silence. */
void rd_steps_take_config_now(struct rd_dumper *dumper);
/* Select nothing, until rd_steps_take_config_now. */
void rd_steps_silence(struct rd_dumper *dumper);
/* Before close: warn of what matched nothing. */
void rd_steps_audit(struct rd_dumper *dumper);

#endif
