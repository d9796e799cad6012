/* The lock of a rank's folder. It is the file system's lock, where there is one, and a claim (claim.h) in any case.
 * A thread of its own renews the claim, since the writer and the sync thread can each wait long for the disk. */
#ifndef RD_LOCK_H
#define RD_LOCK_H

#include "format/claim.h"

struct rd_lock {
    int fd;
    int folder;  /* It is the caller's, and must outlast the lock. */
    int refusal; /* The negative errno of a file system that has no locks, or 0. */
    struct rd_claim claim;
    _Atomic bool claimed; /* A full disk may have refused the claim so far. */
    pthread_t thread;
    _Atomic uint32_t tid;
    _Atomic uint32_t stopping;
};

/* Take a rank, or give -EBUSY if it has a live owner. This waits for a killed writer's I/O to end, and for the claim of
 * another node to lapse, which takes up to RD_CLAIM_LEASE_NS. */
int rd_lock_take(struct rd_lock **lock, int folder, mode_t mode);
/* `lock` may be NULL. */
void rd_lock_release(struct rd_lock *lock);
/* Make sure that the claim is written. */
int rd_lock_ensure_claim(struct rd_lock *lock);
/* Whether another process has taken the rank, as it may after this one has stood still for a whole lease. */
bool rd_lock_is_lost(const struct rd_lock *lock);

/* Whether a rank has a writer. This takes no lock, so it cannot disturb one. */
bool rd_rank_has_writer(int run, uint32_t rank);

#endif
