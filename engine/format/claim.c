#include "format/claim.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Every claim has this length, so that a renewal never changes the file's size. */
#define CLAIM_BYTES 192
#define BOOT_ID_BYTES 36
#define UNKNOWN_BOOT_ID "00000000-0000-0000-0000-000000000000"

static ssize_t read_start(int folder, const char *name, char *text, size_t nbytes)
{
    int fd = rd_open_at(folder, name, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0)
        return rd_negative(-errno);
    ssize_t moved = read(fd, text, nbytes);
    if (moved < 0)
        moved = rd_negative(-errno);
    close(fd);
    return moved;
}

struct rd_claim rd_claim_make(int fd, pid_t tid, bool locked)
{
    struct rd_claim claim = {.pid = (uint64_t)getpid(), .tid = (uint64_t)tid, .locked = locked};
    if (read_start(AT_FDCWD, "/proc/sys/kernel/random/boot_id", claim.boot_id, BOOT_ID_BYTES) != BOOT_ID_BYTES)
        memcpy(claim.boot_id, UNKNOWN_BOOT_ID, sizeof(claim.boot_id));
    struct stat status;
    if (fstatat(AT_FDCWD, "/proc/self/ns/pid", &status, 0) == 0)
        claim.pid_namespace = status.st_ino;
    if (fstat(fd, &status) == 0) {
        claim.device = status.st_dev;
        claim.inode = status.st_ino;
    }
    return claim;
}

int rd_claim_write(int fd, const struct rd_claim *claim)
{
    char text[CLAIM_BYTES];
    int length = snprintf(text, sizeof(text),
                          "%s %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64,
                          claim->boot_id, claim->pid_namespace, claim->pid, claim->tid, claim->device, claim->inode,
                          claim->locked, rd_clock_ns(CLOCK_REALTIME));
    memset(text + length, ' ', sizeof(text) - (size_t)length);
    text[sizeof(text) - 1] = '\n';

    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    int rc = rd_write_all(fd, text, sizeof(text), 0);
    rd_write_signals_restore(&signals);
    /* NFS and FUSE send a write on when a descriptor closes. Unlike a sync, that costs a local disk nothing. */
    rd_fd_close(rd_fd_keep(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
    return rc;
}

int rd_claim_read(int folder, const char *name, struct rd_claim *claim)
{
    char text[CLAIM_BYTES + 1] = {};
    ssize_t nbytes = read_start(folder, name, text, CLAIM_BYTES);
    if (nbytes < CLAIM_BYTES)
        return (int)rd_min(nbytes, 0);

    *claim = (struct rd_claim){};
    memcpy(claim->boot_id, text, BOOT_ID_BYTES);
    uint64_t *const numbers[] = {
        &claim->pid_namespace, &claim->pid, &claim->tid, &claim->device, &claim->inode, &claim->locked, &claim->time_ns,
    };
    char *end = text + BOOT_ID_BYTES;
    for (size_t i = 0; i < rd_countof(numbers); i++) {
        const char *start = end;
        *numbers[i] = strtoull(start, &end, 10);
        if (end == start)
            return 0;
    }
    return 1;
}

bool rd_claim_same_owner(const struct rd_claim *a, const struct rd_claim *b)
{
    return strcmp(a->boot_id, b->boot_id) == 0 && a->pid_namespace == b->pid_namespace && a->tid == b->tid;
}

/* A thread is asked for, because a process's id outlasts both its death, until it is reaped, and an exec. */
static bool thread_is_gone(const struct rd_claim *claim)
{
    return syscall(SYS_tgkill, (pid_t)claim->pid, (pid_t)claim->tid, 0) < 0 && errno == ESRCH;
}

enum rd_owner rd_claim_owner(const struct rd_claim *claim, int fd)
{
    struct rd_claim here = rd_claim_make(fd, 0, false);
    if (strcmp(claim->boot_id, here.boot_id) != 0 || strcmp(here.boot_id, UNKNOWN_BOOT_ID) == 0)
        return RD_OWNER_UNSEEN;
    bool same_pids = here.pid_namespace && claim->pid_namespace == here.pid_namespace;
    if (same_pids && thread_is_gone(claim))
        return RD_OWNER_GONE;
    if (claim->device != here.device) /* This is either a copy of the run, or another mount of it. */
        return RD_OWNER_UNSEEN;
    if (claim->inode != here.inode) /* This is a copy. */
        return RD_OWNER_GONE;
    if (same_pids)
        return RD_OWNER_ALIVE;
    return claim->locked ? RD_OWNER_LOCKED_HERE : RD_OWNER_UNSEEN;
}

uint64_t rd_claim_age_ns(const struct rd_claim *claim)
{
    uint64_t now_ns = rd_clock_ns(CLOCK_REALTIME);
    return now_ns > claim->time_ns ? now_ns - claim->time_ns : 0;
}
