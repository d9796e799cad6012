#include "dumper/signals.h"

#include "channel/wait.h"

#define MAX_LISTENERS 64

struct signal {
    int number;
    uint64_t trigger_choice; /* The value of the option trigger_signal that asks for it, or 0 for a fatal signal. */
    bool installed;
    struct sigaction earlier;
};

static struct signal signals[] = {
    {.number = SIGUSR1, .trigger_choice = 1},
    {.number = SIGUSR2, .trigger_choice = 2},
    {.number = SIGSEGV},
    {.number = SIGBUS},
    {.number = SIGABRT},
    {.number = SIGTERM},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* These are sequentially consistent: either a handler sees that a dumper has left, or the dumper sees the handler. */
static _Atomic(struct rd_dumper *) listeners[MAX_LISTENERS];
static _Atomic int handlers_running;

static bool is_fatal(const struct signal *signal)
{
    return !signal->trigger_choice;
}

static bool listens(const struct rd_dumper *dumper, const struct signal *signal)
{
    if (!dumper || dumper->channel.fork_count != rd_relaxed_load(&rd_fork_count))
        return false;
    return is_fatal(signal) ? dumper->settings.fatal_signals
                            : dumper->settings.trigger_signal == signal->trigger_choice;
}

static bool is_function(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* Every dumper is told before any is waited for, so that they all save at once. */
static void tell_dumpers(const struct signal *signal)
{
    struct rd_dumper *flushing[MAX_LISTENERS];
    uint32_t tickets[MAX_LISTENERS];
    int count = 0;
    uint64_t start_ns = rd_now_ns();
    for (int i = 0; i < MAX_LISTENERS; i++) {
        struct rd_dumper *dumper = atomic_load(&listeners[i]);
        if (!listens(dumper, signal))
            continue;
        struct rd_channel *channel = &dumper->channel;
        struct rd_signal_slot *slot =
            is_fatal(signal) ? &channel->alarms.fatal_signal : &channel->alarms.trigger_signal;
        rd_signal_slot_fill(slot, signal->number, rd_relaxed_load(&channel->step));
        rd_wakeup_signal(&channel->wakeup);
        if (is_fatal(signal)) {
            tickets[count] = rd_barrier_request(channel, &channel->flush);
            flushing[count++] = dumper;
        }
    }
    for (int i = 0; i < count; i++) {
        struct rd_channel *channel = &flushing[i]->channel;
        uint64_t deadline_ns = start_ns + flushing[i]->settings.signal_timeout_ns;
        rd_wait_for_barrier(channel, &channel->flush, tickets[i], deadline_ns, RD_WAIT_PLAIN);
    }
}

static void restore_default(int number)
{
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

static void pass_on(const struct signal *signal, siginfo_t *info, void *context)
{
    struct sigaction earlier = signal->earlier;
    if (is_function(&earlier)) {
        if ((unsigned)earlier.sa_flags & SA_RESETHAND)
            restore_default(signal->number);
        if (earlier.sa_flags & SA_SIGINFO)
            earlier.sa_sigaction(signal->number, info, context);
        else
            earlier.sa_handler(signal->number);
        return;
    }
    bool is_fault = (signal->number == SIGSEGV || signal->number == SIGBUS) && info->si_code > 0;
    if (is_fatal(signal) && (earlier.sa_handler == SIG_DFL || is_fault)) { /* A fault cannot be ignored. */
        restore_default(signal->number);
        raise(signal->number); /* It is blocked until we return. */
    }
}

static void handle(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    const struct signal *signal = signals;
    while (signal->number != number)
        signal++;
    atomic_fetch_add(&handlers_running, 1);
    tell_dumpers(signal);
    atomic_fetch_sub(&handlers_running, 1);
    errno = saved_errno;
    pass_on(signal, info, context);
}

static void install(struct signal *signal, const struct sigaction *present)
{
    signal->earlier = *present;
    signal->installed = true;
    struct sigaction ours = {
        .sa_sigaction = handle,
        .sa_mask = present->sa_mask,
        .sa_flags = SA_SIGINFO | SA_ONSTACK | (is_function(present) ? present->sa_flags & SA_RESTART : SA_RESTART),
    };
    sigaction(signal->number, &ours, NULL);
}

/* Unlike SIG_IGN, a handler is not inherited by the programs that the process starts. */
static void ignore(int number)
{
}

static void update_handler(struct signal *signal)
{
    bool wanted = false;
    for (int i = 0; i < MAX_LISTENERS; i++)
        wanted |= listens(rd_relaxed_load(&listeners[i]), signal);
    struct sigaction present;
    sigaction(signal->number, NULL, &present);
    if (wanted) {
        /* A handler that came after ours may pass signals to it. Ours must then not go in front of that one too. */
        if (!signal->installed || !is_function(&present))
            install(signal, &present);
        return;
    }
    if (present.sa_sigaction != handle)
        return;
    /* By default a trigger's signal ends the process. One that comes just too late must not. */
    struct sigaction next = signal->earlier;
    if (!is_fatal(signal) && next.sa_handler == SIG_DFL)
        next = (struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART};
    sigaction(signal->number, &next, NULL);
    signal->installed = false;
}

/* Returns false if `before` is not in the list. */
static bool replace_listener(struct rd_dumper *before, struct rd_dumper *after)
{
    pthread_mutex_lock(&lock);
    int i = 0;
    while (i < MAX_LISTENERS && rd_relaxed_load(&listeners[i]) != before)
        i++;
    if (i < MAX_LISTENERS) {
        atomic_store(&listeners[i], after);
        for (size_t which = 0; which < rd_countof(signals); which++)
            update_handler(&signals[which]);
    }
    pthread_mutex_unlock(&lock);
    return i < MAX_LISTENERS;
}

static bool asks_for_signals(const struct rd_dumper *dumper)
{
    return dumper->settings.trigger_signal || dumper->settings.fatal_signals;
}

int rd_signals_listen(struct rd_dumper *dumper, struct rd_error *err)
{
    if (asks_for_signals(dumper) && !replace_listener(NULL, dumper))
        return rd_fail(err, -EMFILE, "at most %d dumpers can listen for signals", MAX_LISTENERS);
    return 0;
}

void rd_signals_leave(struct rd_dumper *dumper)
{
    if (!asks_for_signals(dumper) || !replace_listener(dumper, NULL))
        return;
    while (atomic_load(&handlers_running))
        rd_sleep_ns(RD_MS);
}
