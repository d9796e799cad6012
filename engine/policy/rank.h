/* Which rank this process is. */
#ifndef RD_RANK_H
#define RD_RANK_H

#include "policy/options.h"

/* Both come from the options, or else from a launcher's variables. `world_size` is how many ranks a reader should
 * expect in the run, or 0 if that is not known. */
int rd_rank_find(const struct rd_settings *settings, uint32_t *rank, uint32_t *world_size, struct rd_error *err);

/* From a launcher's variables alone. What they do not give stays as it is. `world_size` may be NULL. */
int rd_rank_of_launcher(uint32_t *rank, uint32_t *world_size, struct rd_error *err);

#endif
