#include "capture/device_work.h"

#include "channel/exit_drain.h"
#include "policy/options.h"

static int find_queue(struct rd_channel *channel, const struct rd_place *place, struct rd_device_queue **queue,
                      struct rd_error *err)
{
    int rc = rd_device_queues_find(&channel->devices, place, queue, err);
    if (rc <= 0 || !(*queue)->tickets)
        return rd_min(rc, 0);
    rd_exit_drain_add(channel, place->type);
    if (channel->digest == RD_DIGEST_ON_DEVICE && !(*queue)->device->can_digest)
        rd_channel_post_message(
            channel, RD_EVENT_WARNING,
            "digest is device, but a device has no kernels for that, so the host digests its tensors");
    return 0;
}

int rd_device_work_admit(struct rd_submission *s, struct rd_error *err)
{
    const struct rd_tensor *tensor = s->tensor;
    struct rd_request *request = &s->request;
    s->capture.in_context = false;
    if (s->relay && s->relay->queue) { /* A graph's slots are our own memory, and they share one stream. */
        request->queue = s->relay->queue;
        return 0;
    }
    struct rd_place place = {.type = tensor->device, .index = tensor->device_index, .stream = tensor->stream};
    int rc = find_queue(s->channel, &place, &request->queue, err);
    if (rc == 0)
        rc = request->queue->device->ops->admit(request->queue->device, &s->view, tensor->stream, err);
    if (rc == RD_STREAM_CAPTURED)
        return rd_fail(err, -ENOTSUP, "its stream is being captured into a CUDA graph that the dumper was not told of");
    s->capture.in_context = rc == RD_IN_CONTEXT;
    s->needs_copy = rc == RD_NEEDS_COPY;
    return rd_min(rc, 0);
}

/* Choosing the work */

/* After a fault a device returns nothing, so a snapshot that must outlive one goes straight to the host. */
static int find_arena_memory(struct rd_channel *channel, struct rd_device_queue *queue, const struct rd_memory **memory,
                             struct rd_error *err)
{
    if (!channel->pins_arena && !rd_relaxed_load(&channel->expects_faults)) {
        const struct rd_error *failure = &queue->on_device.failure;
        bool is_first = rd_device_queues_settle(&channel->devices, queue, &queue->on_device);
        *memory = &queue->on_device.memory;
        if (failure->code != -ENOMEM)
            return failure->code ? rd_fail_with(err, failure) : 0;
        if (is_first)
            rd_channel_post_message(
                channel, RD_EVENT_WARNING,
                "a device has no room for arena_size, so its snapshots go straight to pinned memory, which is slower");
    }
    rd_device_queues_settle(&channel->devices, queue, &queue->on_host);
    *memory = &queue->on_host.memory;
    return queue->on_host.failure.code ? rd_fail_with(err, &queue->on_host.failure) : 0;
}

static bool sums_on_device(const struct rd_channel *channel, const struct rd_device *device)
{
    return device->can_digest && channel->digest != RD_DIGEST_ON_HOST;
}

/* The host's own kernels are quicker on a CPU than those that were written for a GPU. */
static bool digests_on_device(const struct rd_submission *s)
{
    const struct rd_device *device = s->request.queue->device;
    return sums_on_device(s->channel, device) && s->view.nbytes > RD_SHORT_INPUT_BYTES &&
           (!device->is_cpu || s->channel->digest == RD_DIGEST_ON_DEVICE);
}

/* Whether the writer can fetch borrowed memory from where it lies. */
static bool can_fetch_in_place(const struct rd_submission *s, bool digests)
{
    const struct rd_view *view = &s->view;
    if (!s->release || s->needs_copy || !rd_view_is_contiguous(view) || rd_relaxed_load(&s->channel->expects_faults))
        return false;
    if (!digests)
        return true;
    uint64_t results_bytes = (view->nbytes / RD_DEVICE_EXTENT_BYTES + 1) * sizeof(struct rd_result);
    uint64_t base_address = s->request.queue->device->ops->has_addresses ? (uintptr_t)view->base : 0;
    return (base_address + view->offset_bytes) % 16 == 0 && results_bytes <= s->request.queue->results.nbytes / 4;
}

int rd_device_work_choose(struct rd_submission *s, struct rd_error *err)
{
    struct rd_request *request = &s->request;
    struct rd_route *route = &request->route;
    struct rd_capture *capture = &s->capture;
    capture->dtype = route->wants_stats ? request->facts.dtype : 0;
    capture->to = NULL;
    if (s->relay || (route->destination == RD_TO_NOWHERE && sums_on_device(s->channel, request->queue->device))) {
        capture->work = s->relay ? RD_WORK_RELAY : RD_WORK_SUM;
        route->content = RD_CONTENT_PARTIALS;
        request->nbytes = 0;
        return 0;
    }

    bool digests = digests_on_device(s);
    if (can_fetch_in_place(s, digests)) {
        route->source = RD_SOURCE_CALLER;
        capture->work = digests ? RD_WORK_DIGEST : RD_WORK_MARK;
    } else {
        int rc = find_arena_memory(s->channel, request->queue, &capture->to, err);
        if (rc < 0)
            return rc;
        digests = digests && !capture->to->host; /* The writer must read a pinned arena in any case, to empty it. */
        route->source = capture->to->host ? RD_SOURCE_HOST_ARENA : RD_SOURCE_DEVICE_ARENA;
        capture->work = digests ? RD_WORK_COPY_DIGEST : RD_WORK_COPY;
    }
    route->content = digests ? RD_CONTENT_DIGESTED : RD_CONTENT_VALUES;
    return 0;
}

int rd_device_work_prepare(struct rd_channel *channel, const struct rd_place *place, bool copies, struct rd_error *err)
{
    struct rd_device_queue *queue;
    const struct rd_memory *memory;
    int rc = find_queue(channel, place, &queue, err);
    if (rc < 0 || !queue->tickets || (!copies && sums_on_device(channel, queue->device)))
        return rc;
    return find_arena_memory(channel, queue, &memory, err);
}

/* Queueing it */

void rd_device_work_measure(struct rd_submission *s, uint64_t first_byte)
{
    const struct rd_request *request = &s->request;
    struct rd_capture *capture = &s->capture;
    capture->first_byte = first_byte;
    capture->nbytes = request->route.content == RD_CONTENT_PARTIALS ? s->view.nbytes : request->nbytes;
    s->reserve_bytes = capture->to ? request->nbytes : 0;
    if (request->route.source == RD_SOURCE_DEVICE_ARENA)
        s->reserve_bytes += request->queue->device->extra_bytes;
    if (s->relay)
        s->result_count = (uint32_t)(capture->nbytes / sizeof(struct rd_result));
    else
        s->result_count = rd_groups_for(capture->work, capture->nbytes);
}

int rd_relay_send(struct rd_channel *channel, struct rd_relay *relay, struct rd_error *err)
{
    if (!relay->view.nbytes)
        return 0;
    struct rd_device_queue *queue = relay->queue;
    struct rd_capture capture = {
        .work = RD_WORK_RELAY,
        .view = &relay->view,
        .nbytes = relay->view.nbytes,
        .results = &queue->results,
        .results_bytes = relay->results_bytes,
        .stream = relay->stream,
        .receipt = &(struct rd_receipt){.stamp = relay->stamp},
    };
    struct rd_error problem;
    int rc = queue->device->ops->capture(queue->device, &capture, &problem);
    relay->view.nbytes = 0;
    if (rc == 0)
        return 0;
    rd_channel_fail(channel, &problem);
    rd_relaxed_store(&queue->lost_work, true);
    return rd_fail_with(err, &problem);
}

static uint64_t next_stamp(struct rd_device_queue *queue)
{
    return rd_relaxed_add(&queue->last_stamp, 1) + 1;
}

static int join_relay(struct rd_submission *s, struct rd_receipt *receipt, struct rd_error *err)
{
    struct rd_relay *relay = s->relay;
    struct rd_view *waiting = &relay->view;
    bool continues = waiting->nbytes && waiting->base == s->view.base &&
                     waiting->offset_bytes + waiting->nbytes == s->view.offset_bytes &&
                     relay->results_bytes + waiting->nbytes == rd_lease_offset(&s->results_lease);
    if (continues) {
        waiting->nbytes += s->view.nbytes;
    } else {
        int rc = rd_relay_send(s->channel, relay, err);
        if (rc < 0)
            return rc;
        *relay = (struct rd_relay){
            .queue = s->request.queue,
            .stream = s->tensor->stream,
            .view = s->view,
            .results_bytes = rd_lease_offset(&s->results_lease),
            .stamp = next_stamp(s->request.queue),
        };
    }
    receipt->stamp = relay->stamp;
    return 0;
}

int rd_device_work_start(struct rd_submission *s, struct rd_error *err)
{
    const struct rd_request *request = &s->request;
    struct rd_device_queue *queue = request->queue;
    struct rd_capture *capture = &s->capture;
    struct rd_ticket *ticket = rd_request_ticket(request);
    ticket->stream = s->tensor->stream;
    ticket->lease = request->lease;
    ticket->results_lease = s->results_lease;
    ticket->receipt = (struct rd_receipt){
        .results = (struct rd_result *)((char *)queue->results.host + rd_lease_offset(&s->results_lease)),
        .result_count = s->result_count,
        .base = capture->to ? capture->to->base : s->view.base,
        .offset = capture->to ? rd_lease_offset(&request->lease) : s->view.offset_bytes,
    };
    if (s->relay)
        return join_relay(s, &ticket->receipt, err);

    ticket->receipt.stamp = next_stamp(queue);
    capture->view = &s->view;
    capture->to_bytes = rd_lease_offset(&request->lease);
    capture->results = &queue->results;
    capture->results_bytes = rd_lease_offset(&s->results_lease);
    capture->stream = s->tensor->stream;
    capture->receipt = &ticket->receipt;
    return queue->device->ops->capture(queue->device, capture, err);
}
