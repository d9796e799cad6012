/* Waking and waiting, between producers and the writer; and the first failure, which ends every wait for room. */
#include <sys/eventfd.h>

#include "core/dumper.h"

#define INTERRUPT_PERIOD_NS (50 * RD_MS)

void rd_wake_writer(struct rd_dumper *d)
{
    /* MOOD: pairs with the writer's exchanges, so that it sees all we did before, whether or not it was asleep. */
    if (atomic_exchange_explicit(&d->mood, RD_WRITER_WANTED, memory_order_acq_rel) == RD_WRITER_ASLEEP)
        eventfd_write(d->wake_fd, 1);
}

/* `room` and `waiters` are sequentially consistent: either a waiter sees the new room, or we see the waiter. */
void rd_announce_room(struct rd_dumper *d)
{
    atomic_fetch_add_explicit(&d->room, 1, memory_order_seq_cst);
    if (atomic_load_explicit(&d->waiters, memory_order_seq_cst))
        rd_futex_wake(&d->room);
}

void rd_dumper_fail(struct rd_dumper *d, const struct rd_error *failure)
{
    int none = 0;
    if (!atomic_compare_exchange_strong_explicit(&d->failed, &none, 1, memory_order_relaxed, memory_order_relaxed))
        return;
    d->failure = *failure;
    if (failure->code == -EAGAIN || failure->code == -EINTR || failure->code == -ETIMEDOUT)
        d->failure.code = -EIO; /* Those three tell a caller that the dumper lives on. */
    atomic_store_explicit(&d->failed, 2, memory_order_release); /* FAILURE: pairs with rd_dumper_failure. */
    rd_announce_room(d);
    rd_wake_writer(d);
}

static int nap(struct rd_dumper *d, _Atomic uint32_t *word, uint32_t seen, uint64_t deadline_ns)
{
    if (d->interrupted && d->interrupted(d->interrupted_arg))
        return -EINTR;
    uint64_t now = rd_now_ns();
    if (now >= deadline_ns)
        return -ETIMEDOUT;
    rd_futex_wait(word, seen, d->interrupted ? rd_min(deadline_ns, now + INTERRUPT_PERIOD_NS) : deadline_ns);
    return 0;
}

int rd_wait_for_room(struct rd_wait *wait)
{
    struct rd_dumper *d = wait->dumper;
    rd_wake_writer(d);
    if (!wait->patience_ns || rd_relaxed_load(wait->stuck_at) == wait->progress(wait))
        return -EAGAIN;
    uint64_t start = rd_now_ns();
    int rc = 0;
    atomic_fetch_add_explicit(&d->waiters, 1, memory_order_seq_cst);
    while (rc == 0) {
        uint32_t seen = atomic_load_explicit(&d->room, memory_order_seq_cst);
        if (wait->attempt(wait))
            break;
        rc = rd_dumper_failure(d, NULL);
        if (rc == 0 && (rc = nap(d, &d->room, seen, start + wait->patience_ns)) == -ETIMEDOUT) {
            rd_relaxed_store(wait->stuck_at, wait->progress(wait));
            rc = -EAGAIN;
        }
    }
    atomic_fetch_sub_explicit(&d->waiters, 1, memory_order_seq_cst);
    rd_relaxed_add(&d->blocked_ns, rd_now_ns() - start);
    return rc;
}

int rd_wait_for_count(struct rd_dumper *d, _Atomic uint32_t *counter, uint32_t target, uint64_t deadline_ns)
{
    rd_wake_writer(d);
    for (;;) {
        /* DONE: pairs with the writer's release, so that its counters, releases and failure are visible. */
        uint32_t seen = atomic_load_explicit(counter, memory_order_acquire);
        if ((int32_t)(seen - target) >= 0)
            return 0;
        int rc = nap(d, counter, seen, deadline_ns);
        if (rc < 0)
            return rc;
    }
}

int rd_on_wait(struct rd_dumper *d, int (*interrupted)(void *arg), void *arg, struct rd_error *err)
{
    int rc = rd_dumper_check(d, err);
    if (rc == 0) {
        d->interrupted = interrupted;
        d->interrupted_arg = arg;
    }
    return rc;
}
