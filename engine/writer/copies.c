#include "writer/copies.h"

void rd_copies_free(struct rd_copies *copies)
{
    struct rd_device_queue *queue;
    for (uint32_t number = 0; (queue = rd_device_queues_at(&copies->channel->devices, number)); number++) {
        void **fences = copies->devices[number].fences;
        for (int i = 0; i < RD_COPY_FENCES; i++)
            if (fences[i])
                queue->device->ops->destroy(queue->device, fences[i]);
    }
}

static void lose_batches(struct rd_copies *copies, struct rd_device_queue *queue, uint64_t first_lost,
                         const struct rd_error *problem)
{
    copies->devices[queue->number].first_lost = first_lost;
    rd_channel_fail(copies->channel, problem);
    /* Otherwise a late copy could land in a block that holds other records by then. */
    queue->device->ops->settle(queue->device);
}

static void issue_growing_copy(struct rd_copies *copies)
{
    struct rd_copy *copy = &copies->growing;
    if (!copy->nbytes)
        return;
    struct rd_copy_batches *batches = &copies->devices[copy->queue->number];
    struct rd_device *device = copy->queue->device;
    struct rd_error problem;
    if (!batches->first_lost &&
        device->ops->fetch(device, copy->to, copy->base, copy->offset, copy->nbytes, &problem) < 0)
        lose_batches(copies, copy->queue, batches->issued + 1, &problem);
    rd_relaxed_add(&copies->copied_bytes, copy->nbytes);
    copy->nbytes = 0;
}

void rd_copies_end_batch(struct rd_copies *copies)
{
    struct rd_device_queue *queue = copies->growing.queue;
    if (!queue)
        return;
    issue_growing_copy(copies);
    copies->growing.queue = NULL;

    struct rd_copy_batches *batches = &copies->devices[queue->number];
    void **fence = &batches->fences[batches->issued++ % RD_COPY_FENCES];
    struct rd_device *device = queue->device;
    struct rd_error problem;
    if (!batches->first_lost && device->ops->record(device, fence, device->copy_stream, &problem) < 0)
        lose_batches(copies, queue, batches->issued, &problem);
}

bool rd_copies_can_add(const struct rd_copies *copies, const struct rd_device_queue *queue)
{
    const struct rd_copy_batches *batches = &copies->devices[queue->number];
    return batches->issued - batches->done < RD_COPY_FENCES;
}

static bool continues(const struct rd_copy *copy, const struct rd_copy *next)
{
    return copy->nbytes && next->base == copy->base && next->offset == copy->offset + copy->nbytes &&
           next->to == copy->to + copy->nbytes;
}

uint64_t rd_copies_add(struct rd_copies *copies, struct rd_copy copy)
{
    if (copies->growing.queue != copy.queue)
        rd_copies_end_batch(copies);
    if (continues(&copies->growing, &copy)) {
        copies->growing.nbytes += copy.nbytes;
    } else {
        issue_growing_copy(copies);
        copies->growing = copy;
    }
    return copies->devices[copy.queue->number].issued + 1;
}

static bool is_lost(const struct rd_copy_batches *batches, uint64_t batch)
{
    return batches->first_lost && batch >= batches->first_lost;
}

enum rd_batch_state rd_copies_poll(struct rd_copies *copies, struct rd_device_queue *queue, uint64_t batch)
{
    struct rd_copy_batches *batches = &copies->devices[queue->number];
    struct rd_device *device = queue->device;
    for (; batches->done < batch; batches->done++) {
        uint64_t next = batches->done + 1;
        if (is_lost(batches, next))
            continue;
        struct rd_error problem;
        int fired = device->ops->query(device, batches->fences[batches->done % RD_COPY_FENCES], &problem);
        if (!fired)
            return RD_BATCH_UNDER_WAY;
        if (fired < 0)
            lose_batches(copies, queue, next, &problem);
    }
    return is_lost(batches, batch) ? RD_BATCH_LOST : RD_BATCH_ARRIVED;
}
