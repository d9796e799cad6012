#include "dataset/epoch.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "dataset/fetch.h"
#include "stats/stats.h"

#define MOST_THREADS 4
#define LEAST_STREAMED_BYTES \
    (2 * RD_KIB) /* Each copy past the cache ends with a fence, which a short row does not repay. */

struct rd_epoch {
    struct rd_shuffle shuffle;
    pid_t owner;
    pthread_t threads[MOST_THREADS];
    int thread_count;

    /* Block b has place b % depth here, from its loan until it is taken. So has visit b, while it is being read. */
    uint64_t depth;
    void **arrays;    /* For each place, what was lent. A thread reads these only for a task that it has been given. */
    uint64_t *copied; /* For each place, how many rows of its visit are done, counting each column. */

    pthread_mutex_t lock; /* It guards `copied`, and the rest. */
    pthread_cond_t has_work, has_block;
    struct rd_task_walk walk;
    struct rd_task task;
    size_t next_field;    /* Of `task`. It is the count of the columns once the walk has ended. */
    uint64_t lent, taken; /* The blocks before these have been. Only the caller changes them. */
    uint64_t visited;     /* Every visit before this one is done. */
    bool is_stopped;
    struct rd_error failure;
};

static size_t field_count(const struct rd_epoch *e)
{
    return e->shuffle.table->field_count;
}

static void *const *arrays_of(const struct rd_epoch *e, uint64_t block)
{
    return e->arrays + block % e->depth * (field_count(e) + 1);
}

static void copy_plainly(void *to, const void *from, size_t nbytes)
{
    memcpy(to, from, nbytes);
}

/* `piece` is those of the task's rows that lie in one part, and `place` is that of the first. */
static void scatter_part(const struct rd_epoch *e, const struct rd_fetch *fetch, const struct rd_piece *piece,
                         uint64_t place)
{
    const struct rd_row_table *t = e->shuffle.table;
    const struct rd_row_part *part = piece->parts[0];
    const struct rd_stored *stored = &t->fields[fetch->field].records[part->number];
    uint64_t row_bytes = t->fields[fetch->field].row_bytes, stored_row = 0, in_line = 0;
    void (*copy)(void *, const void *, size_t) = row_bytes < LEAST_STREAMED_BYTES ? copy_plainly : rd_kernels()->stream;
    for (uint64_t i = 0; i < piece->count; i++, stored_row++, in_line--) {
        if (!in_line)
            in_line = rd_find_stored_row(t, part, piece->row + i, &stored_row);
        struct rd_destination to;
        if (!rd_destination_of(&e->shuffle, fetch->task.visit, place + i, &to))
            continue;
        void *const *arrays = arrays_of(e, to.block);
        copy((char *)arrays[fetch->field] + to.slot * row_bytes, rd_fetched(fetch, stored, stored_row * row_bytes),
             row_bytes);
        if (fetch->field == 0)
            ((uint64_t *)arrays[t->field_count])[to.slot] = part->first_row + piece->row + i;
    }
}

static void scatter(const struct rd_epoch *e, const struct rd_fetch *fetch)
{
    uint64_t place = fetch->task.place;
    for (struct rd_piece rest = fetch->task.piece, front; rd_split_piece(&rest, &front); place += front.count)
        scatter_part(e, fetch, &front, place);
}

/* Under the lock */

static void advance_task(struct rd_epoch *e)
{
    e->next_field = rd_next_task(&e->shuffle, &e->walk, &e->task) ? 0 : field_count(e);
}

static bool has_ended(const struct rd_epoch *e)
{
    return e->is_stopped || e->next_field == field_count(e);
}

static bool has_task(const struct rd_epoch *e)
{
    return !has_ended(e) && rd_last_block_of(&e->shuffle, e->task.visit) < e->lent &&
           e->task.visit < e->visited + e->depth;
}

static void count_copied(struct rd_epoch *e, const struct rd_task *task)
{
    const struct rd_shuffle *s = &e->shuffle;
    e->copied[task->visit % e->depth] += task->piece.count;
    while (e->copied[e->visited % e->depth] == rd_block_rows(s, e->visited % s->blocks) * field_count(e)) {
        e->copied[e->visited++ % e->depth] = 0;
        pthread_cond_signal(&e->has_block);
        pthread_cond_broadcast(&e->has_work);
    }
}

static void stop(struct rd_epoch *e)
{
    e->is_stopped = true;
    pthread_cond_signal(&e->has_block);
    pthread_cond_broadcast(&e->has_work);
}

/* Where the last block is short, the rounds that wrap around reach one block further back. */
static bool is_full(const struct rd_epoch *e, uint64_t block)
{
    const struct rd_shuffle *s = &e->shuffle;
    uint64_t visits = block + s->lanes;
    return e->visited >= (visits < s->blocks ? visits : rd_min(visits + 1, s->blocks + s->lanes - 1));
}

/* Threads. These two are called with the lock, and release it for their work. */

static int start_fetch(struct rd_epoch *e, struct rd_fetcher *fetcher, struct rd_error *err)
{
    struct rd_task task = e->task;
    size_t field = e->next_field++;
    if (e->next_field == field_count(e))
        advance_task(e);
    pthread_mutex_unlock(&e->lock);
    int rc = rd_fetcher_start(fetcher, &task, field, err);
    pthread_mutex_lock(&e->lock);
    return rc;
}

static int finish_fetch(struct rd_epoch *e, struct rd_fetcher *fetcher, struct rd_error *err)
{
    const struct rd_fetch *fetch;
    pthread_mutex_unlock(&e->lock);
    int rc = rd_fetcher_finish(fetcher, &fetch, err);
    if (rc == 0)
        scatter(e, fetch);
    pthread_mutex_lock(&e->lock);
    if (rc == 0)
        count_copied(e, &fetch->task);
    return rc;
}

static void *read_tasks(void *arg)
{
    struct rd_epoch *e = arg;
    struct rd_fetcher fetcher;
    struct rd_error err;
    int rc = 0;
    rd_fetcher_open(&fetcher, e->shuffle.table);
    pthread_mutex_lock(&e->lock);
    while (rc == 0 && !e->is_stopped) {
        if (has_task(e) && rd_fetcher_has_room(&fetcher))
            rc = start_fetch(e, &fetcher, &err);
        else if (!rd_fetcher_is_idle(&fetcher))
            rc = finish_fetch(e, &fetcher, &err);
        else if (has_ended(e))
            break;
        else
            pthread_cond_wait(&e->has_work, &e->lock);
    }
    if (rc < 0 && !e->is_stopped) {
        e->failure = err;
        stop(e);
    }
    pthread_mutex_unlock(&e->lock);
    rd_fetcher_close(&fetcher);
    return NULL;
}

static int start_threads(struct rd_epoch *e, uint32_t worker_count, struct rd_error *err)
{
    cpu_set_t cpus;
    int each = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus) / (int)worker_count : MOST_THREADS;
    int rc = 0;
    while (rc == 0 && e->thread_count < rd_min(rd_max(each, 1), MOST_THREADS)) {
        rc = rd_thread_start(&e->threads[e->thread_count], "ringdump-rows", read_tasks, e);
        e->thread_count += rc == 0;
    }
    return e->thread_count ? 0 : rd_fail_os(err, rc, "start a thread to read rows");
}

/* The caller */

int rd_epoch_open(struct rd_epoch **epoch, const struct rd_row_table *table, const struct rd_epoch_options *options,
                  struct rd_error *err)
{
    *epoch = NULL;
    struct rd_epoch *e = calloc(1, sizeof(*e));
    if (!e)
        return rd_fail_memory(err);
    e->owner = getpid();
    pthread_mutex_init(&e->lock, NULL);
    pthread_cond_init(&e->has_work, NULL);
    pthread_cond_init(&e->has_block, NULL);
    int rc = rd_shuffle_init(&e->shuffle, table, options, err);
    if (rc == 0) {
        e->depth = e->shuffle.lanes + RD_SPARE_BLOCKS - 1;
        e->arrays = (void **)calloc(e->depth * (table->field_count + 1), sizeof(*e->arrays));
        e->copied = calloc(e->depth, sizeof(*e->copied));
        e->lent = e->taken = e->visited = e->shuffle.first_block;
        e->walk = rd_first_task(&e->shuffle);
        advance_task(e);
        rc = e->arrays && e->copied ? start_threads(e, options->worker_count, err) : rd_fail_memory(err);
    }
    if (rc < 0)
        rd_epoch_close(e);
    else
        *epoch = e;
    return rc;
}

void rd_epoch_close(struct rd_epoch *e)
{
    if (!e)
        return;
    if (e->owner == getpid()) {
        pthread_mutex_lock(&e->lock);
        stop(e);
        pthread_mutex_unlock(&e->lock);
        for (int i = 0; i < e->thread_count; i++)
            pthread_join(e->threads[i], NULL);
        pthread_mutex_destroy(&e->lock);
        pthread_cond_destroy(&e->has_work);
        pthread_cond_destroy(&e->has_block);
    }
    rd_shuffle_free(&e->shuffle);
    free((void *)e->arrays);
    free(e->copied);
    free(e);
}

const struct rd_shuffle *rd_epoch_shuffle(const struct rd_epoch *e)
{
    return &e->shuffle;
}

uint64_t rd_epoch_wants(const struct rd_epoch *e)
{
    return rd_min(e->taken + e->depth, e->shuffle.blocks) - e->lent;
}

void rd_epoch_lend(struct rd_epoch *e, void *const *arrays)
{
    pthread_mutex_lock(&e->lock);
    memcpy((void *)arrays_of(e, e->lent++), (const void *)arrays, (field_count(e) + 1) * sizeof(*arrays));
    pthread_cond_broadcast(&e->has_work);
    pthread_mutex_unlock(&e->lock);
}

int rd_epoch_take(struct rd_epoch *e, uint64_t timeout_ns, struct rd_error *err)
{
    if (e->owner != getpid())
        return rd_fail(err, -EINVAL, "an epoch cannot go on in a forked child: begin it there");
    struct timespec deadline = rd_timespec(rd_clock_ns(CLOCK_REALTIME) + timeout_ns);
    int rc = 0;
    pthread_mutex_lock(&e->lock);
    while (rc == 0 && !is_full(e, e->taken) && !e->is_stopped)
        rc = -pthread_cond_timedwait(&e->has_block, &e->lock, &deadline);
    if (is_full(e, e->taken)) {
        e->taken++;
        rc = 0;
    } else if (e->is_stopped) {
        rc = rd_fail_with(err, &e->failure);
    }
    pthread_mutex_unlock(&e->lock);
    return rc;
}
