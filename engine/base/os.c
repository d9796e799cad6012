#include "base/os.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HUGE_PAGE (2 * RD_MIB)
#define MAX_FDS (1 << 20)
#define WRITE_RETRIES 10

uint64_t rd_deadline_ns(int64_t timeout_ms)
{
    return timeout_ms < 0 || timeout_ms > INT64_MAX / (int64_t)RD_MS ? RD_NEVER
                                                                     : rd_now_ns() + (uint64_t)timeout_ms * RD_MS;
}

void rd_sleep_ns(uint64_t ns)
{
    struct timespec span = rd_timespec(ns);
    nanosleep(&span, NULL);
}

void rd_futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t deadline_ns)
{
    struct timespec deadline = rd_timespec(deadline_ns);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, seen, deadline_ns == RD_NEVER ? NULL : &deadline, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

void rd_futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void *rd_pool_map(uint64_t nbytes, bool touch)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    nbytes = rd_round_up(nbytes, page);
    char *wide = mmap(NULL, nbytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    uint64_t lead = rd_round_up((uintptr_t)wide, HUGE_PAGE) - (uintptr_t)wide;
    char *pool = wide + lead;
    if (lead)
        munmap(wide, lead);
    munmap(pool + nbytes, HUGE_PAGE - lead);
    madvise(pool, nbytes, MADV_HUGEPAGE);
    madvise(pool, nbytes, MADV_DONTFORK);
    if (touch)
        rd_pool_touch(pool, nbytes);
    return pool;
}

void rd_pool_touch(void *bytes, uint64_t nbytes)
{
    for (uint64_t at = 0; at < nbytes; at += 4 * RD_KIB)
        ((volatile char *)bytes)[at] = 0;
}

void rd_pool_unmap(void *pool, uint64_t nbytes)
{
    if (pool)
        munmap(pool, nbytes);
}

_Atomic uint32_t rd_fork_count;
static _Atomic uint64_t kept_fds[MAX_FDS / 64];
static _Atomic int kept_words;

static void after_fork_in_child(void)
{
    rd_relaxed_add(&rd_fork_count, 1);
    for (int word = 0; word < rd_relaxed_load(&kept_words); word++)
        for (uint64_t bits = atomic_exchange(&kept_fds[word], 0); bits; bits &= bits - 1)
            close(word * 64 + __builtin_ctzll(bits));
}

static void install_fork_handler(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

void rd_fork_watch(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handler);
}

int rd_fd_keep(int fd)
{
    if (fd < 0)
        return rd_negative(-errno);
    if (fd < MAX_FDS) {
        int words = rd_relaxed_load(&kept_words);
        while (words <= fd / 64 && !atomic_compare_exchange_weak(&kept_words, &words, fd / 64 + 1))
            continue;
        atomic_fetch_or(&kept_fds[fd / 64], (uint64_t)1 << fd % 64);
    }
    return fd;
}

void rd_fd_forget(int fd)
{
    if (fd >= 0 && fd < MAX_FDS)
        atomic_fetch_and(&kept_fds[fd / 64], ~((uint64_t)1 << fd % 64));
}

void rd_fd_close(int fd)
{
    rd_fd_forget(fd);
    if (fd >= 0)
        close(fd);
}

int rd_sync_folder(int fd)
{
    return fsync(fd) == 0 || rd_is_unsupported(-errno) ? 0 : -1;
}

ssize_t rd_write_some(int fd, const struct iovec *parts, int part_count, uint64_t offset)
{
    for (int retries = 0;;) {
        ssize_t moved = pwritev(fd, parts, part_count, (off_t)offset);
        if (moved < 0 && errno == EAGAIN && retries < WRITE_RETRIES)
            rd_sleep_ns(RD_MS << retries++);
        else if (moved >= 0 || errno != EINTR)
            return moved;
    }
}

int rd_write_all(int fd, const void *data, size_t nbytes, uint64_t offset)
{
    for (size_t done = 0; done < nbytes;) {
        struct iovec rest = {.iov_base = (char *)data + done, .iov_len = nbytes - done};
        ssize_t moved = rd_write_some(fd, &rest, 1, offset + done);
        if (moved <= 0)
            return moved ? rd_negative(-errno) : -EIO;
        done += (size_t)moved;
    }
    return 0;
}

int rd_read_all(int fd, void *data, size_t nbytes, uint64_t offset)
{
    for (size_t done = 0; done < nbytes;) {
        ssize_t moved = pread(fd, (char *)data + done, nbytes - done, (off_t)(offset + done));
        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            return moved ? rd_negative(-errno) : -ENODATA;
        done += (size_t)moved;
    }
    return 0;
}

static int read_open_file(int fd, size_t limit, uint64_t wanted_bytes, char **data, size_t *nbytes)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return rd_negative(-errno);
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -ESPIPE;
    if ((uint64_t)status.st_size > limit)
        return -EFBIG;
    *nbytes = (size_t)status.st_size < wanted_bytes ? (size_t)status.st_size : (size_t)wanted_bytes;
    *data = malloc(*nbytes + 1);
    if (!*data)
        return -ENOMEM;
    (*data)[*nbytes] = 0;
    int rc = rd_read_all(fd, *data, *nbytes, 0);
    if (rc < 0) {
        free(*data);
        *data = NULL;
    }
    return rc;
}

int rd_read_file_start(int folder, const char *name, size_t limit, uint64_t wanted_bytes, char **data, size_t *nbytes)
{
    int fd = rd_open_at(folder, name, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0)
        return rd_negative(-errno);
    int rc = read_open_file(fd, limit, wanted_bytes, data, nbytes);
    close(fd);
    return rc;
}

int rd_read_file(int folder, const char *name, size_t limit, char **data, size_t *nbytes)
{
    return rd_read_file_start(folder, name, limit, limit, data, nbytes);
}

/* Make one folder. Its parent may be writable yet unreadable, so the sync is as good as it can be. */
static int make_folder(const char *path, mode_t mode)
{
    struct stat status;
    if (mkdir(path, mode) < 0) {
        int rc = rd_negative(-errno); /* Another rank may have made it just now. */
        return stat(path, &status) < 0 ? rc : S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
    }
    int fd = rd_open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        return rd_negative(-errno);
    fchmod(fd, mode | (fstat(fd, &status) == 0 ? status.st_mode & S_ISGID : 0));
    int parent = rd_open_at(fd, "..", O_RDONLY | O_DIRECTORY, 0);
    if (parent >= 0) {
        fsync(parent);
        close(parent);
    }
    close(fd);
    return 0;
}

int rd_make_folders(const char *path, mode_t mode)
{
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof(prefix))
        return -ENAMETOOLONG;
    memcpy(prefix, path, length + 1);
    int rc = 0;
    for (size_t end = 1; end <= length && rc == 0; end++) {
        if (path[end] != '/' && path[end])
            continue;
        prefix[end] = 0;
        rc = make_folder(prefix, mode);
        prefix[end] = path[end];
    }
    return rc;
}

int rd_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int rc = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (rc != 0)
        return -rc;
    rd_placeholders_place(); /* Naming another thread opens a file. */
    pthread_setname_np(*thread, name);
    rd_placeholders_remove();
    return 0;
}
