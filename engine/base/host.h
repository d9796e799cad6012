/* Leaving the host program undisturbed. Any thread.
 *
 * A program may close its standard streams and still print to them, so no file of ours may take descriptors 0 to 2.
 * A write past RLIMIT_FSIZE or into a closed pipe raises a signal that ends a process, so ours must not. */
#ifndef RD_HOST_H
#define RD_HOST_H

#include <pthread.h>
#include <signal.h>
#include <sys/types.h>

/* Put these two around any call that makes a descriptor. Between them, placeholders occupy the standard descriptors
 * that are free. A placeholder refuses reads and writes as a closed descriptor does. Both calls preserve errno. */
void rd_placeholders_place(void);
void rd_placeholders_remove(void);

/* openat, with O_CLOEXEC and a descriptor above 2. A failure gives -1 and errno. */
int rd_open_at(int folder, const char *name, int flags, mode_t mode);

struct rd_write_signals {
    sigset_t mask_before;
    sigset_t pending_before;
};

/* Put these two around writes on a caller's thread. SIGXFSZ and SIGPIPE are then only errors of the write.
 * Our own threads block both signals for good. */
void rd_write_signals_block(struct rd_write_signals *saved);
void rd_write_signals_restore(const struct rd_write_signals *saved);

/* For a lock that a dump can take. No handler runs on the thread while it is held, so a handler may dump too. */
void rd_lock_without_signals(pthread_mutex_t *mutex, sigset_t *mask_before);
void rd_unlock_with_signals(pthread_mutex_t *mutex, const sigset_t *mask_before);

#endif
