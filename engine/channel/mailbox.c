#include "channel/mailbox.h"

bool rd_mailbox_post(struct rd_mailbox *mailbox, struct rd_message *message)
{
    message->next = rd_relaxed_load(&mailbox->newest);
    do {
        if (message->next == &mailbox->closed)
            return false;
        /* MESSAGE: pairs with the exchange in take_all, so that the reader sees the whole message. */
    } while (!atomic_compare_exchange_weak_explicit(&mailbox->newest, &message->next, message, memory_order_release,
                                                    memory_order_relaxed));
    return true;
}

static struct rd_message *take_all(struct rd_mailbox *mailbox, struct rd_message *replacement)
{
    struct rd_message *newest = rd_relaxed_load(&mailbox->newest);
    if (newest == &mailbox->closed || newest == replacement)
        return NULL;
    newest = atomic_exchange_explicit(&mailbox->newest, replacement, memory_order_acquire); /* MESSAGE */

    struct rd_message *oldest = NULL;
    while (newest) {
        struct rd_message *message = newest;
        newest = message->next;
        message->next = oldest;
        oldest = message;
    }
    return oldest;
}

struct rd_message *rd_mailbox_take(struct rd_mailbox *mailbox)
{
    return take_all(mailbox, NULL);
}

struct rd_message *rd_mailbox_close(struct rd_mailbox *mailbox)
{
    return take_all(mailbox, &mailbox->closed);
}
