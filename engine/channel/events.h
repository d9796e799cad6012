/* The event queue: drops, skips, warnings and the like, from any thread, until the writer takes them.
 *
 * Events go around the ring, because a full ring is the very thing that a drop reports. Losses are merged under a lock,
 * so that a stalled disk cannot grow the queue. Other events take no lock. Once the writer has closed the queue, each
 * call gives -ESHUTDOWN. */
#ifndef RD_CHANNEL_EVENTS_H
#define RD_CHANNEL_EVENTS_H

#include "channel/mailbox.h"
#include "channel/tap.h"

struct rd_queued_event {
    struct rd_message message;
    struct rd_tap *tap; /* Or NULL. */
    struct rd_event event;
    char texts[]; /* The event's text and detail. */
};

struct rd_event_queue {
    struct rd_mailbox others;

    pthread_mutex_t loss_lock;
    struct rd_mailbox losses;
    uint64_t loss_batch; /* Grows each time the writer takes the losses. */
    size_t loss_events;  /* In this batch. */
    bool closed;

    _Atomic uint64_t dropped;
    _Atomic uint64_t skipped;
};

void rd_event_queue_init(struct rd_event_queue *queue);
void rd_event_queue_free(struct rd_event_queue *queue);

/* Each copies the event's texts, and returns 0, -ENOMEM or -ESHUTDOWN. A loss is one record's drop or skip. */
int rd_event_queue_add(struct rd_event_queue *queue, struct rd_tap *tap, const struct rd_event *event);
int rd_event_queue_add_loss(struct rd_event_queue *queue, struct rd_tap *tap, const struct rd_event *loss);

/* For the writer: return all events, oldest first. The caller frees each. */
struct rd_queued_event *rd_event_queue_take(struct rd_event_queue *queue);
struct rd_queued_event *rd_event_queue_close(struct rd_event_queue *queue);

static inline struct rd_queued_event *rd_queued_event_next(const struct rd_queued_event *queued)
{
    return (struct rd_queued_event *)queued->message.next;
}

#endif
