/* A claim is the line in a rank's lock file that says who has the rank. It serves where the file system has no locks,
 * or keeps them to one node. Its owner renews it, and clears it on leaving. Any thread.
 *
 * The file is empty, or has one line that is padded with spaces to 192 bytes. Its fields are the node's boot id and
 * then, in decimal, the inode of the pid namespace, the process id, the id of the thread that renews it, the file's
 * device and inode, 1 if the lock is held too, and the Unix time in nanoseconds. */
#ifndef RD_CLAIM_H
#define RD_CLAIM_H

#include "base/os.h"

#define RD_CLAIM_RENEWAL_NS (2 * RD_SECOND)
/* A claim whose owner cannot be seen from here holds for this long after its last renewal. */
#define RD_CLAIM_LEASE_NS (20 * RD_SECOND)

struct rd_claim {
    uint64_t time_ns; /* Of the last renewal, by its owner's wall clock. */
    char boot_id[37]; /* It names one start of one node. */
    uint64_t pid_namespace;
    uint64_t pid, tid;      /* Of the thread that renews the claim. */
    uint64_t device, inode; /* Of the lock file, as its owner sees it. */
    uint64_t locked;        /* 1 if its owner also holds the file system's lock. */
};

enum rd_owner {
    RD_OWNER_ALIVE,
    RD_OWNER_GONE,
    RD_OWNER_LOCKED_HERE, /* It is in another container of this node, so its lock shows whether it lives. */
    RD_OWNER_UNSEEN,      /* Only its renewals show whether it lives. */
};

/* The claim that a thread of this process would make in this lock file. */
struct rd_claim rd_claim_make(int fd, pid_t tid, bool locked);
/* Write the claim with the present time, so that other nodes see it. */
int rd_claim_write(int fd, const struct rd_claim *claim);
/* Returns 1 if the file has a claim, 0 if it has none, or an error. */
int rd_claim_read(int folder, const char *name, struct rd_claim *claim);

bool rd_claim_same_owner(const struct rd_claim *a, const struct rd_claim *b);
/* What this process can tell of the owner of a claim that is in the file `fd`. */
enum rd_owner rd_claim_owner(const struct rd_claim *claim, int fd);
/* The time since its last renewal, which is 0 if its owner's clock is ahead of ours. */
uint64_t rd_claim_age_ns(const struct rd_claim *claim);

#endif
