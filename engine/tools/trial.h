/* The trial run of `doctor`: it writes, seals and verifies one record through the public calls. The caller's thread. */
#ifndef RD_TRIAL_H
#define RD_TRIAL_H

#include "base/json.h"

/* Try a run in a new folder within `folder`, and remove it. The dumper's warnings are added to `warnings`. */
int rd_trial_run(const char *folder, json_t *warnings, struct rd_error *err);

#endif
