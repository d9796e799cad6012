/* Waking the writer. Any thread may, even from a signal handler. It costs a system call only if the writer sleeps. */
#ifndef RD_CHANNEL_WAKEUP_H
#define RD_CHANNEL_WAKEUP_H

#include "base/os.h"

enum rd_wake_state {
    RD_WRITER_RUNNING,
    RD_WRITER_WANTED, /* Something has come since the writer last looked, so it must not go to sleep. */
    RD_WRITER_ASLEEP,
};

struct rd_wakeup {
    _Atomic enum rd_wake_state state;
    _Atomic bool polls; /* The writer is polling a device, so it will soon look at the ring by itself. */
    int fd;             /* An eventfd. The sink and the sync thread signal it too. */
};

int rd_wakeup_open(struct rd_wakeup *wakeup, struct rd_error *err);
void rd_wakeup_close(struct rd_wakeup *wakeup);
void rd_wakeup_signal(struct rd_wakeup *wakeup);
/* For the writer: sleep until it is signalled, or for `span_ns`. */
void rd_wakeup_sleep(struct rd_wakeup *wakeup, uint64_t span_ns);

#endif
