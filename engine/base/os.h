/* The operating system: clocks, memory pools, descriptors, threads, and what fork does to them. Any thread. */
#ifndef RD_OS_H
#define RD_OS_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <time.h>

#include "base/error.h"
#include "base/host.h"

#define RD_KIB ((uint64_t)1 << 10)
#define RD_MIB ((uint64_t)1 << 20)
#define RD_GIB ((uint64_t)1 << 30)
#define RD_MS ((uint64_t)1000000)
#define RD_SECOND (1000 * RD_MS)
#define RD_NEVER UINT64_MAX

/* For counters and flags that order nothing else. */
#define rd_relaxed_load(object) atomic_load_explicit(object, memory_order_relaxed)
#define rd_relaxed_store(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define rd_relaxed_add(object, value) atomic_fetch_add_explicit(object, value, memory_order_relaxed)

/* Track a maximum that only one thread stores. */
static inline void rd_track_maximum(_Atomic uint64_t *maximum, uint64_t value)
{
    if (value > rd_relaxed_load(maximum))
        rd_relaxed_store(maximum, value);
}

/* Ask for a cache line that is about to be written. On x86 the builtin would only ask to read it. */
static inline void rd_prefetch_to_write(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline uint64_t rd_round_up(uint64_t value, uint64_t power_of_two)
{
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline uint64_t rd_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * RD_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t rd_now_ns(void)
{
    return rd_clock_ns(CLOCK_MONOTONIC);
}

static inline struct timespec rd_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / RD_SECOND), .tv_nsec = (long)(ns % RD_SECOND)};
}

uint64_t rd_deadline_ns(int64_t timeout_ms);
void rd_sleep_ns(uint64_t ns);
/* Sleep while *word is `seen`, until woken or the deadline. Both are async-signal-safe. */
void rd_futex_wait(_Atomic uint32_t *word, uint32_t seen, uint64_t deadline_ns);
void rd_futex_wake(_Atomic uint32_t *word);

/* Zeroed memory for I/O: page-aligned, on huge pages where possible, and absent in a forked child. Never from an
 * allocator, which may drop pages that the kernel has pinned, so that a write sends stale bytes. */
void *rd_pool_map(uint64_t nbytes, bool touch);
/* Have the kernel give these bytes their pages. Their values are lost. */
void rd_pool_touch(void *bytes, uint64_t nbytes);
void rd_pool_unmap(void *pool, uint64_t nbytes);

/* Grows by one in each forked child, from the first rd_fork_watch() on. */
extern _Atomic uint32_t rd_fork_count;
void rd_fork_watch(void);

/* A forked child closes these descriptors, so it holds no lock, ring or deleted file of ours. rd_fd_keep passes a
 * failure through as a negative errno; rd_fd_forget is for a descriptor that another library closes. */
int rd_fd_keep(int fd);
void rd_fd_forget(int fd);
void rd_fd_close(int fd);

/* Whether a negative errno says that the file system lacks the call. */
static inline bool rd_is_unsupported(int rc)
{
    return rc == -ENOSYS || rc == -EOPNOTSUPP || rc == -EINVAL;
}

static inline bool rd_is_out_of_space(int rc)
{
    return rc == -ENOSPC || rc == -EDQUOT;
}

/* fsync for a folder. It succeeds where the file system cannot sync one, of which a dumper warns when it opens. */
int rd_sync_folder(int fd);
/* pwritev, tried again after EINTR, and for about a second after EAGAIN. */
ssize_t rd_write_some(int fd, const struct iovec *parts, int part_count, uint64_t offset);

/* Whole transfers. A read that meets the end of the file gives -ENODATA. */
int rd_write_all(int fd, const void *data, size_t nbytes, uint64_t offset);
int rd_read_all(int fd, void *data, size_t nbytes, uint64_t offset);
/* Read a regular file of at most `limit` bytes (else -EFBIG) into malloc'ed memory, with a NUL after it. */
int rd_read_file(int folder, const char *name, size_t limit, char **data, size_t *nbytes);
/* The same for at most its first `wanted_bytes`. */
int rd_read_file_start(int folder, const char *name, size_t limit, uint64_t wanted_bytes, char **data, size_t *nbytes);
/* mkdir -p, with each new folder made durable. */
int rd_make_folders(const char *path, mode_t mode);

/* Start a thread that leaves asynchronous signals, SIGXFSZ among them, to the host program's threads. */
int rd_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

#endif
