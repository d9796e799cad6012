#include "format/lock.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "format/folder.h"

/* A killed writer's lock lasts until its I/O has ended. */
#define DYING_NS (2 * RD_SECOND)
#define LOCK_POLL_NS (5 * RD_MS)
#define CLAIM_POLL_NS (100 * RD_MS)
/* The clocks of two nodes are taken to agree this well. */
#define MAX_CLOCK_SKEW_NS (600 * RD_SECOND)
/* A claim that looks lapsed is watched for this long, in case it is the clocks that differ. */
#define MIN_WATCH_NS (2 * RD_CLAIM_RENEWAL_NS + RD_SECOND)

/* Taking a rank */

static int take_file_lock(struct rd_lock *lock)
{
    uint64_t deadline_ns = rd_now_ns() + DYING_NS;
    while (fcntl(lock->fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0) {
        int rc = rd_negative(-errno);
        if (rd_is_unsupported(rc) || rc == -ENOLCK) {
            lock->refusal = rc;
            return 0;
        }
        if (rc != -EAGAIN && rc != -EACCES)
            return rc;
        if (rd_now_ns() > deadline_ns)
            return -EBUSY;
        rd_sleep_ns(LOCK_POLL_NS);
    }
    return 0;
}

/* Returns -EBUSY if the claim is renewed, and 0 once it is cleared or has lapsed. */
static int watch_claim(int folder, const struct rd_claim *first)
{
    uint64_t age_ns = rd_claim_age_ns(first);
    if (age_ns > MAX_CLOCK_SKEW_NS)
        return 0;
    uint64_t lease_left_ns = RD_CLAIM_LEASE_NS - rd_min(age_ns, RD_CLAIM_LEASE_NS);
    uint64_t deadline_ns = rd_now_ns() + rd_max(lease_left_ns, MIN_WATCH_NS);
    while (rd_now_ns() < deadline_ns) {
        rd_sleep_ns(CLAIM_POLL_NS);
        struct rd_claim now;
        int rc = rd_claim_read(folder, RD_LOCK_NAME, &now);
        if (rc <= 0)
            return rc;
        if (now.time_ns != first->time_ns)
            return -EBUSY;
    }
    return 0;
}

static int wait_for_earlier_owner(const struct rd_lock *lock)
{
    struct rd_claim claim;
    int rc = rd_claim_read(lock->folder, RD_LOCK_NAME, &claim);
    if (rc <= 0)
        return rc;
    enum rd_owner owner = rd_claim_owner(&claim, lock->fd);
    if (owner == RD_OWNER_ALIVE)
        return -EBUSY;
    if (owner == RD_OWNER_UNSEEN || (owner == RD_OWNER_LOCKED_HERE && lock->refusal))
        return watch_claim(lock->folder, &claim);
    if (lock->refusal && rd_claim_age_ns(&claim) < RD_CLAIM_RENEWAL_NS + DYING_NS)
        rd_sleep_ns(DYING_NS); /* No lock shows when the dead writer's I/O has ended. */
    return 0;
}

static int write_claim(struct rd_lock *lock)
{
    int rc = rd_claim_write(lock->fd, &lock->claim);
    if (rc == 0)
        lock->claimed = true;
    return rc;
}

static void *renew_claim(void *arg)
{
    struct rd_lock *lock = arg;
    lock->tid = (uint32_t)syscall(SYS_gettid);
    rd_futex_wake(&lock->tid);
    for (;;) {
        rd_futex_wait(&lock->stopping, false, rd_now_ns() + RD_CLAIM_RENEWAL_NS);
        if (lock->stopping)
            return NULL;
        if (lock->claimed && !rd_lock_is_lost(lock))
            write_claim(lock); /* If this fails, the next renewal tries again. */
    }
}

static int start_claim(struct rd_lock *lock)
{
    int rc = rd_thread_start(&lock->thread, "ringdump-claim", renew_claim, lock);
    if (rc < 0)
        return rc;
    while (!lock->tid)
        rd_futex_wait(&lock->tid, 0, RD_NEVER);
    lock->claim = rd_claim_make(lock->fd, (pid_t)lock->tid, !lock->refusal);
    rc = write_claim(lock);
    /* Recovery must work on a full disk, since it is what gives the preallocated space back. */
    return rd_is_out_of_space(rc) || rc == -EFBIG ? 0 : rc;
}

int rd_lock_take(struct rd_lock **out, int folder, mode_t mode)
{
    *out = NULL;
    struct rd_lock *lock = calloc(1, sizeof(*lock));
    if (!lock)
        return -ENOMEM;
    rd_fork_watch();
    lock->folder = folder;
    lock->fd = rd_folder_create(folder, RD_LOCK_NAME, mode);
    if (lock->fd == -EEXIST)
        lock->fd = rd_fd_keep(rd_open_at(folder, RD_LOCK_NAME, O_WRONLY | O_NOFOLLOW | O_NONBLOCK, 0));
    int rc = lock->fd < 0 ? lock->fd : take_file_lock(lock);
    if (rc == 0)
        rc = wait_for_earlier_owner(lock);
    if (rc == 0)
        rc = start_claim(lock);
    if (rc < 0)
        rd_lock_release(lock);
    else
        *out = lock;
    return rc;
}

/* Holding it */

int rd_lock_ensure_claim(struct rd_lock *lock)
{
    return lock->claimed ? 0 : write_claim(lock);
}

bool rd_lock_is_lost(const struct rd_lock *lock)
{
    if (!lock->claimed)
        return false;
    struct rd_claim claim;
    int rc = rd_claim_read(lock->folder, RD_LOCK_NAME, &claim);
    return rc == 0 || (rc > 0 && !rd_claim_same_owner(&claim, &lock->claim));
}

static int clear_claim(const struct rd_lock *lock)
{
    return ftruncate(lock->fd, 0) < 0 ? -errno : 0;
}

/* A thread can still be seen for a moment after it has been joined, and so can the claim that names it. */
static void wait_for_claim_to_lapse(const struct rd_lock *lock)
{
    uint64_t deadline_ns = rd_now_ns() + DYING_NS;
    while (rd_claim_owner(&lock->claim, lock->fd) == RD_OWNER_ALIVE && rd_now_ns() < deadline_ns)
        rd_sleep_ns(LOCK_POLL_NS);
}

void rd_lock_release(struct rd_lock *lock)
{
    if (!lock)
        return;
    if (lock->tid) {
        lock->stopping = true;
        rd_futex_wake(&lock->stopping);
        pthread_join(lock->thread, NULL);
        if (!rd_lock_is_lost(lock) && clear_claim(lock) < 0)
            wait_for_claim_to_lapse(lock);
    }
    if (lock->fd >= 0) /* Closing is not enough: a child may have been forked with it a moment ago. */
        fcntl(lock->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    rd_fd_close(lock->fd);
    free(lock);
}

/* Looking at it */

enum sighting { NO_WRITER, LIVE_WRITER, DYING_WRITER };

static enum sighting look_for_writer(int run, const char *path, int fd)
{
    struct flock probe = {.l_type = F_RDLCK};
    bool has_locks = fcntl(fd, F_OFD_GETLK, &probe) == 0;
    bool locked = has_locks && probe.l_type != F_UNLCK;
    struct rd_claim claim;
    if (rd_claim_read(run, path, &claim) <= 0)
        return locked ? LIVE_WRITER : NO_WRITER;

    enum rd_owner owner = rd_claim_owner(&claim, fd);
    if (owner == RD_OWNER_GONE)
        return locked ? DYING_WRITER : NO_WRITER;
    if (locked || owner == RD_OWNER_ALIVE)
        return LIVE_WRITER;
    if (owner == RD_OWNER_LOCKED_HERE && has_locks)
        return NO_WRITER;
    return rd_claim_age_ns(&claim) < RD_CLAIM_LEASE_NS ? LIVE_WRITER : NO_WRITER;
}

bool rd_rank_has_writer(int run, uint32_t rank)
{
    struct rd_name path;
    snprintf(path.text, sizeof(path.text), "%.15s/" RD_LOCK_NAME, rd_file_name(RD_FILE_RANK, rank).text);
    int fd = rd_open_at(run, path.text, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0)
        return false;
    uint64_t deadline_ns = rd_now_ns() + DYING_NS;
    enum sighting seen = look_for_writer(run, path.text, fd);
    while (seen == DYING_WRITER && rd_now_ns() < deadline_ns) {
        rd_sleep_ns(LOCK_POLL_NS);
        seen = look_for_writer(run, path.text, fd);
    }
    close(fd);
    return seen != NO_WRITER;
}
