/* Draining device work at exit.
 *
 * A device's runtime takes itself down in an exit handler, and a writer that then polled a fence could crash or hang
 * the process. Handlers run in reverse order. So ours is registered after each runtime has started, and it waits until
 * no dumper has a copy in flight. The dumpers stay open for any later handler. Any thread. */
#ifndef RD_CHANNEL_EXIT_DRAIN_H
#define RD_CHANNEL_EXIT_DRAIN_H

#include "channel/channel.h"

/* Call this once the channel has opened a device of this type. */
void rd_exit_drain_add(struct rd_channel *channel, uint32_t device_type);
void rd_exit_drain_remove(struct rd_channel *channel);

#endif
