/* A list that any thread adds to without a lock, and that one thread empties and finally closes. */
#ifndef RD_CHANNEL_MAILBOX_H
#define RD_CHANNEL_MAILBOX_H

#include "base/os.h"

/* A message begins with this. */
struct rd_message {
    struct rd_message *next;
};

struct rd_mailbox {
    _Atomic(struct rd_message *) newest;
    struct rd_message closed; /* `newest` points here once the mailbox is closed. */
};

/* Returns false, and leaves the message to the caller, if the mailbox is closed. */
bool rd_mailbox_post(struct rd_mailbox *mailbox, struct rd_message *message);
/* Return all messages, oldest first. */
struct rd_message *rd_mailbox_take(struct rd_mailbox *mailbox);
struct rd_message *rd_mailbox_close(struct rd_mailbox *mailbox);

#endif
