#include "store/sync.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

static int sync_data(int fd)
{
    return fdatasync(fd) < 0 ? -errno : 0;
}

static int seal(const struct rd_rank_folder *folder, const struct rd_sync_seal *operation, struct rd_error *err)
{
    struct rd_segment *segment = operation->segment;
    int rc = operation->lost_write ? sync_data(segment->fd)
                                   : rd_segment_seal(folder->fd, segment->fd, segment->number, &segment->header);
    /* Without O_DIRECT, the file's pages would push the job's data out of memory. */
    posix_fadvise(segment->fd, 0, 0, POSIX_FADV_DONTNEED);
    if (rc < 0)
        return rd_fail_os(err, rc, "seal %s/%s", folder->path, rd_file_name(RD_FILE_PARTIAL, segment->number).text);
    return 0;
}

/* The payload and the names come first, since the index must never be durable ahead of them. */
static int sync_in_order(const struct rd_rank_folder *folder, struct rd_sync_checkpoint *operation)
{
    for (int i = 0; i < operation->segment_count; i++) {
        int rc = sync_data(operation->segment_fds[i]);
        if (rc < 0)
            return rc;
    }
    if (rd_sync_folder(folder->fd) < 0)
        return -errno;
    if (operation->ending == RD_UNENDED)
        return sync_data(operation->tail.fd);
    return rd_index_end(&operation->tail, operation->ending);
}

static int checkpoint(const struct rd_rank_folder *folder, struct rd_sync_checkpoint *operation, struct rd_error *err)
{
    int rc = sync_in_order(folder, operation);
    if (rc < 0)
        return rd_fail_os(err, rc, "sync %s", folder->path);
    struct stat status;
    if (fstat(operation->tail.fd, &status) == 0 && status.st_nlink == 0)
        return rd_fail(err, -ENOENT, "%s was deleted while it was being written", folder->path);
    if (operation->ending != RD_UNENDED)
        posix_fadvise(operation->tail.fd, 0, 0, POSIX_FADV_DONTNEED);
    return 0;
}

static int evict(const struct rd_rank_folder *folder, const struct rd_sync_evict *operation, struct rd_error *err)
{
    struct rd_name name = rd_file_name(operation->victim.type, operation->victim.number);
    /* The folder's sync keeps the name of the index file that has the event. */
    bool logged = fdatasync(operation->index_fd) == 0 && rd_sync_folder(folder->fd) == 0;
    /* A user may have removed the victim already. */
    if (logged && (unlinkat(folder->fd, name.text, 0) == 0 || errno == ENOENT))
        return 0;
    return rd_fail_errno(err, "evict %s/%s", folder->path, name.text);
}

static int run_operation(const struct rd_rank_folder *folder, struct rd_sync_operation *operation, struct rd_error *err)
{
    if (!rd_rank_folder_exists(folder))
        return 0;
    int rc = rd_rank_folder_check_owner(folder, err);
    if (rc < 0)
        return rc;
    if (operation->type == RD_SYNC_SEAL)
        return seal(folder, &operation->seal, err);
    if (operation->type == RD_SYNC_CHECKPOINT)
        return checkpoint(folder, &operation->checkpoint, err);
    return evict(folder, &operation->evict, err);
}

static struct rd_sync_operation *operation_at(struct rd_sync_queue *queue, uint64_t number)
{
    return &queue->operations[number % rd_countof(queue->operations)];
}

void rd_sync_queue_run_next(struct rd_sync_queue *queue)
{
    uint64_t number = rd_relaxed_load(&queue->run); /* Only this thread stores it. */
    struct rd_sync_operation *operation = operation_at(queue, number);
    operation->succeeded = !queue->failure.code && run_operation(queue->folder, operation, &queue->failure) == 0;
    atomic_store_explicit(&queue->run, number + 1, memory_order_release); /* RUN: pairs with rd_sync_queue_take. */
    if (queue->wake_fd >= 0)
        eventfd_write(queue->wake_fd, 1);
}

static void *run_thread(void *arg)
{
    struct rd_sync_queue *queue = arg;
    pthread_mutex_lock(&queue->lock);
    while (!queue->stopping) {
        if (rd_relaxed_load(&queue->run) == queue->queued) {
            pthread_cond_wait(&queue->changed, &queue->lock);
            continue;
        }
        pthread_mutex_unlock(&queue->lock);
        rd_sync_queue_run_next(queue);
        pthread_mutex_lock(&queue->lock);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

void rd_sync_queue_init(struct rd_sync_queue *queue, const struct rd_rank_folder *folder, int wake_fd)
{
    *queue = (struct rd_sync_queue){
        .folder = folder,
        .wake_fd = wake_fd,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
}

int rd_sync_queue_start(struct rd_sync_queue *queue)
{
    int rc = rd_thread_start(&queue->thread, "ringdump-sync", run_thread, queue);
    queue->started = rc == 0;
    return rc;
}

void rd_sync_queue_stop(struct rd_sync_queue *queue)
{
    if (!queue->started)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->stopping = true;
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    pthread_join(queue->thread, NULL);
    queue->started = false;
}

void rd_sync_queue_add(struct rd_sync_queue *queue, const struct rd_sync_operation *operation)
{
    assert(queue->queued - queue->taken < rd_countof(queue->operations));
    *operation_at(queue, queue->queued) = *operation;
    pthread_mutex_lock(&queue->lock);
    queue->queued++;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_signal(&queue->changed);
}

bool rd_sync_queue_take(struct rd_sync_queue *queue, struct rd_sync_operation *operation)
{
    if (queue->taken == atomic_load_explicit(&queue->run, memory_order_acquire)) /* RUN */
        return false;
    *operation = *operation_at(queue, queue->taken++);
    return true;
}
