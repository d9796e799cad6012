/* Passing events from the channel into the index, and failures between the two. Writer only. */
#ifndef RD_WRITER_EVENT_RELAY_H
#define RD_WRITER_EVENT_RELAY_H

#include "channel/channel.h"
#include "store/store.h"

struct rd_event_relay {
    struct rd_channel *channel;
    struct rd_store *store;
};

/* Make a failure of the store the dumper's, and let the store know of any failure. */
void rd_event_relay_share_failure(struct rd_event_relay *relay);
/* Add the queued events to the index, and the dumper's failure if that is new. With `close`, the queue takes no more.
 */
void rd_event_relay_take(struct rd_event_relay *relay, bool close);

static inline bool rd_event_relay_has_unlogged_failure(struct rd_event_relay *relay)
{
    return !relay->store->failure_logged && !rd_error_cell_empty(&relay->channel->failure);
}

#endif
