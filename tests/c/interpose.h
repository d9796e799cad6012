/* The test program is linked so that the engine's calls to the system pass through interpose.c. There they can be made
 * to fail, or be logged for the simulated disk in disk.c. Otherwise they go straight on. */
#ifndef RD_TEST_INTERPOSE_H
#define RD_TEST_INTERPOSE_H

#include "support.h"

enum fault { FAULT_NONE, FAULT_ALLOCATION, FAULT_WRITE, FAULT_SYNC, FAULT_NAME, FAULT_COPY, FAULT_END };

/* Fail the Nth call of a sort, from 0; and `for_good`, all after it. NAME is creating, sizing, renaming and removing.
 */
void fault_arm(enum fault fault, uint64_t number, bool for_good);
/* Whether it came to that. */
bool fault_disarm(void);

/* Answers of other file systems. An error of 0 leaves the call as it is. */
extern struct file_system {
    _Atomic int lock_error;
    _Atomic bool hides_locks; /* Locks are kept to one node, and this is another. */
    _Atomic int folder_sync_error;
    _Atomic int rename_error;
    _Atomic int uring_error; /* For every write of a dumper that opens while it is set. */
    _Atomic int write_error;
    _Atomic int failing_writes;   /* So many calls of pwrite give write_error. */
    _Atomic uint64_t quota_bytes; /* A larger fallocate gives EDQUOT. */
} file_system;

/* While this is set, stat does not return, as on a file system that has stalled. */
extern _Atomic bool stat_stalls;

/* The simulated disk holds one rank's folder. It logs what is done there, and can then put the folder as it might have
 * been after a cut at any point. Writes of payload finish in any order, and syncs cost nothing. */
#define DISK_FOLDER "run/rank-00000"
enum disk_act { DISK_CREATE, DISK_RENAME, DISK_UNLINK, DISK_WRITE, DISK_RESERVE, DISK_TRUNCATE, DISK_SYNC, DISK_MARK };
struct disk_op {
    enum disk_act act;
    int file;                /* 0 for the folder. */
    uint64_t offset, nbytes; /* A sync covers the ops before `offset`. A mark has its number there. */
    void *data;
    char name[32], old_name[32];
};

extern _Atomic bool disk_simulated;
void disk_log(struct disk_op op, int fd, const void *data);
size_t disk_position(void);
/* Start afresh, with no run. */
void disk_reset(void);
/* Keep a copy of the log, and go back to it. */
void disk_save(void);
void disk_restore(void);
/* Rebuild the folder from the log up to `position`, and return the last mark before that. A power cut keeps, drops or
 * tears what was not synced, and leaves the rest durable. A kill keeps it all, but no more durable than it was. */
uint64_t disk_cut(size_t position, bool power, uint64_t *random);

#endif
