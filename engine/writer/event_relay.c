#include "writer/event_relay.h"

#include <stdlib.h>

void rd_event_relay_share_failure(struct rd_event_relay *relay)
{
    struct rd_channel *channel = relay->channel;
    if (relay->store->failure.code && rd_error_cell_empty(&channel->failure))
        rd_channel_fail(channel, &relay->store->failure);
    if (!rd_error_cell_empty(&channel->failure))
        rd_store_hear_of_failure(relay->store);
}

/* This event goes around the queue, since that may be closed, or short of memory. */
static void log_failure(struct rd_event_relay *relay)
{
    struct rd_channel *channel = relay->channel;
    struct rd_error failure;
    rd_error_cell_await(&channel->failure, &failure);
    rd_mend_text(failure.message);
    int64_t step = rd_relaxed_load(&channel->step);
    struct rd_event event = {
        .type = RD_EVENT_ERROR,
        .time_ns = rd_now_ns() - channel->start_ns,
        .first_step = step,
        .last_step = step,
        .count = 1,
        .text = failure.message,
    };
    rd_store_add_event(relay->store, NULL, &event);
    relay->store->failure_logged = true;
}

void rd_event_relay_take(struct rd_event_relay *relay, bool close)
{
    struct rd_event_queue *events = &relay->channel->events;
    struct rd_queued_event *queued = close ? rd_event_queue_close(events) : rd_event_queue_take(events);
    while (queued) {
        struct rd_queued_event *next = rd_queued_event_next(queued);
        rd_store_add_event(relay->store, queued->tap ? &queued->tap->entry : NULL, &queued->event);
        free(queued);
        queued = next;
    }
    if (rd_event_relay_has_unlogged_failure(relay))
        log_failure(relay);
}
