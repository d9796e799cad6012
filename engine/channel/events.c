#include "channel/events.h"

#include <stdlib.h>
#include <string.h>

#include "base/host.h"

/* Past this many events in a batch, all of a tap's losses share one, whatever their step, phase and cause. */
#define MAX_EXACT_LOSSES 4096

void rd_event_queue_init(struct rd_event_queue *queue)
{
    *queue = (struct rd_event_queue){.loss_lock = PTHREAD_MUTEX_INITIALIZER};
}

void rd_event_queue_free(struct rd_event_queue *queue)
{
    struct rd_queued_event *next;
    for (struct rd_queued_event *queued = rd_event_queue_close(queue); queued; queued = next) {
        next = rd_queued_event_next(queued);
        free(queued);
    }
}

static struct rd_queued_event *copy_event(struct rd_tap *tap, const struct rd_event *event)
{
    const char *detail = event->detail ? event->detail : "";
    size_t text_bytes = strlen(event->text) + 1;
    size_t detail_bytes = strlen(detail) + 1;
    struct rd_queued_event *queued = malloc(sizeof(*queued) + text_bytes + detail_bytes);
    if (!queued)
        return NULL;
    queued->tap = tap;
    queued->event = *event;
    queued->event.tap = tap ? tap->entry.id : 0;
    queued->event.text = memcpy(queued->texts, event->text, text_bytes);
    queued->event.detail = memcpy(queued->texts + text_bytes, detail, detail_bytes);

    /* A message may quote a path, which need not be UTF-8. */
    rd_cut_text(queued->texts, RD_MAX_NAME_BYTES);
    rd_cut_text(queued->texts + text_bytes, RD_MAX_ATTRIBUTES_BYTES);
    return queued;
}

int rd_event_queue_add(struct rd_event_queue *queue, struct rd_tap *tap, const struct rd_event *event)
{
    struct rd_queued_event *queued = copy_event(tap, event);
    if (!queued)
        return -ENOMEM;
    if (rd_mailbox_post(&queue->others, &queued->message))
        return 0;
    free(queued);
    return -ESHUTDOWN;
}

static bool can_merge(const struct rd_event_queue *queue, const struct rd_event *earlier, const struct rd_event *loss)
{
    if (queue->loss_events > MAX_EXACT_LOSSES)
        return true;
    return earlier->last_step == loss->first_step && earlier->phase == loss->phase &&
           !strcmp(earlier->text, loss->text);
}

static int merge_or_add_loss(struct rd_event_queue *queue, struct rd_tap *tap, const struct rd_event *loss)
{
    if (tap->loss_batch != queue->loss_batch) { /* The writer has taken the tap's earlier losses. */
        tap->loss_batch = queue->loss_batch;
        tap->last_drop = NULL;
        tap->last_skip = NULL;
    }
    struct rd_queued_event **last = loss->type == RD_EVENT_SKIP ? &tap->last_skip : &tap->last_drop;
    if (*last && can_merge(queue, &(*last)->event, loss)) {
        struct rd_event *merged = &(*last)->event;
        merged->count++;
        merged->phase = rd_min(merged->phase, loss->phase);
        merged->first_step = rd_min(merged->first_step, loss->first_step);
        merged->last_step = rd_max(merged->last_step, loss->last_step);
        return 0;
    }
    *last = copy_event(tap, loss);
    if (!*last)
        return -ENOMEM;
    rd_mailbox_post(&queue->losses, &(*last)->message);
    queue->loss_events++;
    return 0;
}

int rd_event_queue_add_loss(struct rd_event_queue *queue, struct rd_tap *tap, const struct rd_event *loss)
{
    sigset_t mask;
    rd_lock_without_signals(&queue->loss_lock, &mask);
    int rc = queue->closed ? -ESHUTDOWN : merge_or_add_loss(queue, tap, loss);
    if (rc != -ESHUTDOWN)
        rd_relaxed_add(loss->type == RD_EVENT_SKIP ? &queue->skipped : &queue->dropped, 1);
    rd_unlock_with_signals(&queue->loss_lock, &mask);
    return rc;
}

static uint64_t time_of(const struct rd_message *message)
{
    return ((const struct rd_queued_event *)message)->event.time_ns;
}

static struct rd_queued_event *merge_by_time(struct rd_message *a, struct rd_message *b)
{
    struct rd_message head = {};
    struct rd_message *last = &head;
    while (a && b) {
        struct rd_message **earlier = time_of(a) <= time_of(b) ? &a : &b;
        last->next = *earlier;
        last = *earlier;
        *earlier = last->next;
    }
    last->next = a ? a : b;
    return (struct rd_queued_event *)head.next;
}

static struct rd_message *take_losses(struct rd_event_queue *queue, bool close)
{
    pthread_mutex_lock(&queue->loss_lock);
    struct rd_message *losses = rd_mailbox_take(&queue->losses);
    queue->loss_batch++;
    queue->loss_events = 0;
    queue->closed |= close;
    pthread_mutex_unlock(&queue->loss_lock);
    return losses;
}

struct rd_queued_event *rd_event_queue_take(struct rd_event_queue *queue)
{
    return merge_by_time(take_losses(queue, false), rd_mailbox_take(&queue->others));
}

struct rd_queued_event *rd_event_queue_close(struct rd_event_queue *queue)
{
    return merge_by_time(take_losses(queue, true), rd_mailbox_close(&queue->others));
}
