/* The sync thread. It makes the store's blocking calls (sync, rename, unlink) in order, so that payload keeps flowing.
 *
 * The writer queues operations and takes them back when they have run. After one fails, the rest are not run, because a
 * sync that follows a failed one proves nothing. */
#ifndef RD_STORE_SYNC_H
#define RD_STORE_SYNC_H

#include "store/quota.h"
#include "store/segments.h"

#define RD_MAX_ENDING_INDEXES 8

enum rd_sync_type {
    RD_SYNC_SEAL,       /* Finish a segment. */
    RD_SYNC_CHECKPOINT, /* Make all that is written durable, and perhaps end the index file. */
    RD_SYNC_EVICT,      /* Make the eviction's event durable, and then remove the file. */
};

struct rd_sync_seal {
    struct rd_segment *segment;
    bool lost_write; /* Then its header cannot be trusted, and it is only synced and left for recovery. */
};

struct rd_sync_checkpoint {
    int segment_fds[RD_MAX_SEGMENTS];
    int segment_count;
    struct rd_index_tail tail;
    enum rd_ending ending;
};

struct rd_sync_evict {
    struct rd_sealed_file victim;
    int index_fd;
};

struct rd_sync_operation {
    enum rd_sync_type type;
    bool succeeded;
    union {
        struct rd_sync_seal seal;
        struct rd_sync_checkpoint checkpoint;
        struct rd_sync_evict evict;
    };
};

struct rd_sync_queue {
    const struct rd_rank_folder *folder;
    int wake_fd; /* An eventfd that is signalled after each operation, or -1. */

    /* There is room for each segment's seal, each ending index file, an eviction and a few commits. */
    struct rd_sync_operation operations[RD_MAX_SEGMENTS + RD_MAX_ENDING_INDEXES + 8];
    uint64_t queued; /* The writer changes it, under the lock. */
    _Atomic uint64_t run;
    uint64_t taken;
    struct rd_error failure; /* Of the first operation that failed. */

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool started;
    bool stopping;
};

void rd_sync_queue_init(struct rd_sync_queue *queue, const struct rd_rank_folder *folder, int wake_fd);
int rd_sync_queue_start(struct rd_sync_queue *queue);
/* Only once every operation is taken back. */
void rd_sync_queue_stop(struct rd_sync_queue *queue);

void rd_sync_queue_add(struct rd_sync_queue *queue, const struct rd_sync_operation *operation);
/* Run the oldest operation that waits. This is the thread's whole work, so a test can do without the thread. */
void rd_sync_queue_run_next(struct rd_sync_queue *queue);
/* Take back the oldest operation, if it has run. */
bool rd_sync_queue_take(struct rd_sync_queue *queue, struct rd_sync_operation *operation);

#endif
