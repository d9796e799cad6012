#include "channel/wakeup.h"

#include <poll.h>
#include <sys/eventfd.h>

int rd_wakeup_open(struct rd_wakeup *wakeup, struct rd_error *err)
{
    rd_placeholders_place();
    wakeup->fd = rd_fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    rd_placeholders_remove();
    return wakeup->fd < 0 ? rd_fail_os(err, wakeup->fd, "create an eventfd") : 0;
}

void rd_wakeup_close(struct rd_wakeup *wakeup)
{
    rd_fd_close(wakeup->fd);
}

void rd_wakeup_signal(struct rd_wakeup *wakeup)
{
    /* WAKE: pairs with the writer's changes below, so it sees all that we did before, whether or not it was asleep. */
    if (atomic_exchange_explicit(&wakeup->state, RD_WRITER_WANTED, memory_order_acq_rel) == RD_WRITER_ASLEEP)
        eventfd_write(wakeup->fd, 1);
}

void rd_wakeup_sleep(struct rd_wakeup *wakeup, uint64_t span_ns)
{
    enum rd_wake_state running = RD_WRITER_RUNNING;
    if (span_ns && atomic_compare_exchange_strong_explicit(&wakeup->state, &running, RD_WRITER_ASLEEP,
                                                           memory_order_acq_rel, memory_order_acquire)) { /* WAKE */
        struct timespec span = rd_timespec(span_ns);
        eventfd_t count;
        if (ppoll(&(struct pollfd){.fd = wakeup->fd, .events = POLLIN}, 1, &span, NULL) > 0)
            eventfd_read(wakeup->fd, &count);
    }
    atomic_exchange_explicit(&wakeup->state, RD_WRITER_RUNNING, memory_order_acq_rel); /* WAKE */
}
