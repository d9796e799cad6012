/* The keeper: a thread that makes the writer's blocking calls (sync, rename, unlink) in order, so that payload keeps
 * flowing meanwhile. After one task fails, the rest are not run: a sync that follows a failed one proves nothing. */
#ifndef RD_KEEPER_H
#define RD_KEEPER_H

#include "base/os.h"

struct rd_dumper;
struct rd_writer;

struct rd_task {
    int (*run)(struct rd_dumper *d, struct rd_task *task, struct rd_error *err); /* On the keeper. */
    void (*done)(struct rd_writer *w, struct rd_task *task, bool succeeded);     /* Back on the writer. */
    struct rd_task *next;
    bool succeeded;
};

struct rd_keeper {
    struct rd_dumper *dumper;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t posted;
    struct rd_task *first, *last; /* Not yet reaped. Those before `next` have been run. */
    struct rd_task *next;
    bool stopping;
    _Atomic bool finished_some;
    int outstanding; /* These two are the writer's. */
    uint64_t posted_count;
};

int rd_keeper_start(struct rd_keeper *keeper, struct rd_dumper *d);
/* Only once all is reaped. */
void rd_keeper_stop(struct rd_keeper *keeper);
void rd_keeper_post(struct rd_keeper *keeper, struct rd_task *task);
/* Call `done` for each task that has been run. */
bool rd_keeper_reap(struct rd_keeper *keeper, struct rd_writer *w);

#endif
