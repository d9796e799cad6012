#include "base/host.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "base/error.h"

static const int write_signals[] = {SIGXFSZ, SIGPIPE};

/* Threads share the placeholders, and the last one to leave removes them. Nothing waits under the lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int users;
static bool placed[STDERR_FILENO + 1];

static void close_placeholders(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        /* The host may have put a file of its own there meanwhile, with dup2. */
        if (placed[fd] && fcntl(fd, F_GETFL) & O_PATH)
            close(fd);
        placed[fd] = false;
    }
}

static void lock_for_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void reset_in_child(void)
{
    users = 0;
    close_placeholders();
    pthread_mutex_unlock(&lock);
}

static void install_fork_handlers(void)
{
    pthread_atfork(lock_for_fork, unlock_in_parent, reset_in_child);
}

void rd_placeholders_place(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved_errno = errno;
    pthread_once(&once, install_fork_handlers);
    pthread_mutex_lock(&lock);
    users++;
    int fd;
    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        placed[fd] = true;
    if (fd >= 0)
        close(fd);
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

void rd_placeholders_remove(void)
{
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    if (--users == 0)
        close_placeholders();
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

int rd_open_at(int folder, const char *name, int flags, mode_t mode)
{
    rd_placeholders_place();
    int fd = openat(folder, name, flags | O_CLOEXEC, mode);
    if (fd >= 0 && fd <= STDERR_FILENO) { /* The host closed that descriptor just now. */
        int low = fd;
        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(low);
    }
    rd_placeholders_remove();
    return fd;
}

void rd_write_signals_block(struct rd_write_signals *saved)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    for (size_t i = 0; i < rd_countof(write_signals); i++)
        sigaddset(&blocked, write_signals[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &saved->mask_before);
    sigpending(&saved->pending_before);
}

void rd_write_signals_restore(const struct rd_write_signals *saved)
{
    int saved_errno = errno;
    for (size_t i = 0; i < rd_countof(write_signals); i++) {
        if (sigismember(&saved->pending_before, write_signals[i]))
            continue; /* That one is the host's own. */
        sigset_t raised;
        sigemptyset(&raised);
        sigaddset(&raised, write_signals[i]);
        sigtimedwait(&raised, NULL, &(struct timespec){});
    }
    pthread_sigmask(SIG_SETMASK, &saved->mask_before, NULL);
    errno = saved_errno;
}

void rd_lock_without_signals(pthread_mutex_t *mutex, sigset_t *mask_before)
{
    sigset_t signals;
    sigfillset(&signals);
    /* A fault ends the process if its signal is blocked, and some runtimes handle faults. */
    sigdelset(&signals, SIGSEGV);
    sigdelset(&signals, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &signals, mask_before);
    pthread_mutex_lock(mutex);
}

void rd_unlock_with_signals(pthread_mutex_t *mutex, const sigset_t *mask_before)
{
    pthread_mutex_unlock(mutex);
    pthread_sigmask(SIG_SETMASK, mask_before, NULL);
}
