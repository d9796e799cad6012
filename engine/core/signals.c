/* Signal handlers, for the dumpers that ask for them. A handler uses only atomics, an eventfd and a futex: the writer
 * does the work. It then passes the signal to whatever was there before. */
#include <signal.h>

#include "core/dumper.h"

#define MAX_LISTENERS 64
#define FIRST_FATAL 2

static const int numbers[] = {SIGUSR1, SIGUSR2, SIGSEGV, SIGBUS, SIGABRT, SIGTERM}; /* As in trigger_signal. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction earlier[rd_countof(numbers)];
static bool installed[rd_countof(numbers)];
/* Sequentially consistent: either a handler sees that a dumper has left, or the dumper sees the handler. */
static _Atomic(struct rd_dumper *) listeners[MAX_LISTENERS];
static _Atomic int handlers_running;

static bool listens(const struct rd_dumper *d, size_t which)
{
    return d && d->fork_count == rd_relaxed_load(&rd_fork_count) &&
           (which < FIRST_FATAL ? d->fixed.trigger_signal == which + 1 : d->fixed.fatal_signals);
}

static void await_flush(struct rd_dumper *d, uint32_t flush, uint64_t deadline_ns)
{
    for (uint32_t seen;
         (int32_t)((seen = rd_relaxed_load(&d->flushes_done)) - flush) < 0 && !rd_relaxed_load(&d->closed);) {
        uint64_t now = rd_now_ns();
        if (now >= deadline_ns)
            return;
        rd_futex_wait(&d->flushes_done, seen, rd_min(deadline_ns, now + 20 * RD_MS));
    }
}

static void tell_dumpers(size_t which)
{
    struct rd_dumper *told[MAX_LISTENERS];
    uint32_t flushes[MAX_LISTENERS];
    int count = 0;
    uint64_t start_ns = rd_now_ns();
    for (int i = 0; i < MAX_LISTENERS; i++) {
        struct rd_dumper *d = atomic_load(&listeners[i]);
        if (!listens(d, which))
            continue;
        rd_relaxed_store(which < FIRST_FATAL ? &d->trigger_signal : &d->fatal_signal, numbers[which]);
        if (which >= FIRST_FATAL) {
            flushes[count] = atomic_fetch_add_explicit(&d->flushes_wanted, 1, memory_order_release) + 1; /* WANT */
            told[count++] = d;
        }
        rd_wake_writer(d);
    }
    for (int i = 0; i < count; i++)
        await_flush(told[i], flushes[i], start_ns + told[i]->fixed.signal_timeout_ns);
}

static void pass_on(size_t which, siginfo_t *info, void *context)
{
    struct sigaction next = earlier[which];
    int number = numbers[which];
    bool function = next.sa_handler != SIG_DFL && next.sa_handler != SIG_IGN;
    bool fault = (number == SIGSEGV || number == SIGBUS) && info->si_code > 0; /* It cannot be ignored. */
    bool ends = !function && which >= FIRST_FATAL && (next.sa_handler == SIG_DFL || fault);
    if (ends || (function && (unsigned)next.sa_flags & SA_RESETHAND))
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (ends)
        raise(number); /* It is blocked until we return. */
    else if (function && next.sa_flags & SA_SIGINFO)
        next.sa_sigaction(number, info, context);
    else if (function)
        next.sa_handler(number);
}

static void handle(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    size_t which = 0;
    while (which + 1 < rd_countof(numbers) && numbers[which] != number)
        which++;
    atomic_fetch_add(&handlers_running, 1);
    tell_dumpers(which);
    atomic_fetch_sub(&handlers_running, 1);
    errno = saved;
    pass_on(which, info, context);
}

/* A handler that came after ours may pass signals to it. Then ours stays, and only passes them on. */
static void set_handlers(void)
{
    for (size_t which = 0; which < rd_countof(numbers); which++) {
        bool wanted = false;
        for (int i = 0; i < MAX_LISTENERS; i++)
            wanted |= listens(rd_relaxed_load(&listeners[i]), which);
        struct sigaction now;
        sigaction(numbers[which], NULL, &now);
        bool function = now.sa_handler != SIG_DFL && now.sa_handler != SIG_IGN;
        if (wanted && (!installed[which] || !function)) {
            earlier[which] = now;
            int flags = SA_SIGINFO | SA_ONSTACK | (function ? now.sa_flags & SA_RESTART : SA_RESTART);
            sigaction(numbers[which],
                      &(struct sigaction){.sa_sigaction = handle, .sa_mask = now.sa_mask, .sa_flags = flags}, NULL);
            installed[which] = true;
        } else if (!wanted && now.sa_sigaction == handle) {
            sigaction(numbers[which], &earlier[which], NULL);
            installed[which] = false;
        }
    }
}

static bool replace(struct rd_dumper *before, struct rd_dumper *after)
{
    pthread_mutex_lock(&lock);
    int i = 0;
    while (i < MAX_LISTENERS && rd_relaxed_load(&listeners[i]) != before)
        i++;
    if (i < MAX_LISTENERS) {
        atomic_store(&listeners[i], after);
        set_handlers();
    }
    pthread_mutex_unlock(&lock);
    return i < MAX_LISTENERS;
}

int rd_signals_listen(struct rd_dumper *d, struct rd_error *err)
{
    if ((d->fixed.trigger_signal || d->fixed.fatal_signals) && !replace(NULL, d))
        return rd_fail(err, -EMFILE, "at most %d dumpers can listen for signals", MAX_LISTENERS);
    return 0;
}

void rd_signals_leave(struct rd_dumper *d)
{
    if ((d->fixed.trigger_signal || d->fixed.fatal_signals) && replace(d, NULL))
        while (atomic_load(&handlers_running))
            rd_sleep_ns(RD_MS);
}
