#include "core/keeper.h"

#include "core/dumper.h"

static void *keep(void *arg)
{
    struct rd_keeper *k = arg;
    struct rd_error failure = {0};
    pthread_mutex_lock(&k->lock);
    while (!k->stopping) {
        struct rd_task *task = k->next;
        if (!task) {
            pthread_cond_wait(&k->posted, &k->lock);
            continue;
        }
        pthread_mutex_unlock(&k->lock);
        task->succeeded = !failure.code && task->run(k->dumper, task, &failure) == 0;
        if (!task->succeeded)
            rd_dumper_fail(k->dumper, &failure);
        pthread_mutex_lock(&k->lock);
        k->next = task->next;
        rd_relaxed_store(&k->finished_some, true);
        rd_wake_writer(k->dumper);
    }
    pthread_mutex_unlock(&k->lock);
    return NULL;
}

int rd_keeper_start(struct rd_keeper *k, struct rd_dumper *d)
{
    *k = (struct rd_keeper){.dumper = d, .lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER};
    return rd_thread_start(&k->thread, "ringdump-keeper", keep, k);
}

void rd_keeper_stop(struct rd_keeper *k)
{
    pthread_mutex_lock(&k->lock);
    k->stopping = true;
    pthread_cond_signal(&k->posted);
    pthread_mutex_unlock(&k->lock);
    pthread_join(k->thread, NULL);
}

void rd_keeper_post(struct rd_keeper *k, struct rd_task *task)
{
    task->next = NULL;
    k->outstanding++;
    k->posted_count++;
    pthread_mutex_lock(&k->lock);
    *(k->first ? &k->last->next : &k->first) = task;
    k->last = task;
    if (!k->next)
        k->next = task;
    pthread_mutex_unlock(&k->lock);
    pthread_cond_signal(&k->posted);
}

bool rd_keeper_reap(struct rd_keeper *k, struct rd_writer *w)
{
    if (!rd_relaxed_load(&k->finished_some))
        return false;
    for (;;) {
        pthread_mutex_lock(&k->lock);
        struct rd_task *task = k->first != k->next ? k->first : NULL;
        if (task)
            k->first = task->next;
        else
            rd_relaxed_store(&k->finished_some, false);
        pthread_mutex_unlock(&k->lock);
        if (!task)
            return true;
        k->outstanding--;
        task->done(w, task, task->succeeded);
    }
}
