#include "base/host.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"

static const int write_signals[] = {SIGXFSZ, SIGPIPE};

struct rd_placeholders rd_placeholders_place(void)
{
    struct rd_placeholders placeholders = {0};
    int saved_errno = errno;
    int fd;
    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        placeholders.placed[fd] = true;
    if (fd >= 0)
        close(fd);
    errno = saved_errno;
    return placeholders;
}

void rd_placeholders_remove(struct rd_placeholders placeholders)
{
    int saved_errno = errno;
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        /* The host may have put a file of its own there meanwhile, with dup2. */
        if (placeholders.placed[fd] && fcntl(fd, F_GETFL) & O_PATH)
            close(fd);
    }
    errno = saved_errno;
}

int rd_open_at(int folder, const char *name, int flags, mode_t mode)
{
    struct rd_placeholders placeholders = rd_placeholders_place();
    int fd = openat(folder, name, flags | O_CLOEXEC, mode);
    if (fd >= 0 && fd <= STDERR_FILENO) { /* Another thread freed that descriptor just now. */
        int low = fd;
        fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(low);
    }
    rd_placeholders_remove(placeholders);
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
        sigtimedwait(&raised, NULL, &(struct timespec){0});
    }
    pthread_sigmask(SIG_SETMASK, &saved->mask_before, NULL);
    errno = saved_errno;
}
