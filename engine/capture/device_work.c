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
    if (s->is_relay && s->batch->queue) { /* A graph's slots are our own memory, and they share one stream. */
        request->queue = s->batch->queue;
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
    uint64_t results_bytes = (view->nbytes / RD_DEVICE_EXTENT_BYTES + 1) * sizeof(struct rd_part);
    uint64_t base_address = s->request.queue->device->ops->has_addresses ? (uintptr_t)view->base : 0;
    return (base_address + view->offset_bytes) % 16 == 0 && results_bytes <= s->request.queue->results.nbytes / 4;
}

static int find_zeros(struct rd_channel *channel, struct rd_device_queue *queue, struct rd_error *err)
{
    if (!queue->device->ops->has_batches)
        return 0;
    rd_device_queues_settle(&channel->devices, queue, &queue->zeros);
    return queue->zeros.failure.code ? rd_fail_with(err, &queue->zeros.failure) : 0;
}

/* The histogram is made wherever the statistics are. */
static int choose_histogram(struct rd_submission *s, struct rd_error *err)
{
    const struct rd_route *route = &s->request.route;
    s->capture.wants_histogram = route->wants_histogram && route->content != RD_CONTENT_VALUES;
    return s->capture.wants_histogram ? find_zeros(s->channel, s->request.queue, err) : 0;
}

int rd_device_work_choose(struct rd_submission *s, struct rd_error *err)
{
    struct rd_request *request = &s->request;
    struct rd_route *route = &request->route;
    struct rd_capture *capture = &s->capture;
    capture->dtype = route->wants_stats ? request->facts.dtype : 0;
    capture->to = NULL;
    s->joins_batch = false;
    if (s->is_relay || (route->destination == RD_TO_NOWHERE && sums_on_device(s->channel, request->queue->device))) {
        bool can_join = s->batch && request->queue->device->ops->has_batches;
        s->joins_batch = s->is_relay || (can_join && capture->dtype && rd_batch_can_sum(&s->view, capture->dtype));
        capture->work = s->is_relay ? RD_WORK_RELAY : RD_WORK_SUM;
        route->content = RD_CONTENT_PARTIALS;
        request->nbytes = 0;
        return choose_histogram(s, err);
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
    return choose_histogram(s, err);
}

int rd_device_work_prepare(struct rd_channel *channel, const struct rd_place *place, bool copies, bool has_histograms,
                           struct rd_error *err)
{
    struct rd_device_queue *queue;
    const struct rd_memory *memory;
    int rc = find_queue(channel, place, &queue, err);
    if (rc == 0 && has_histograms)
        rc = find_zeros(channel, queue, err);
    if (rc < 0 || !queue->tickets || (!copies && sums_on_device(channel, queue->device)))
        return rc;
    return find_arena_memory(channel, queue, &memory, err);
}

/* Batches */

int rd_batch_send(struct rd_open_batch *open, struct rd_channel *channel, struct rd_error *err)
{
    struct rd_device_queue *queue = open->queue;
    if (!queue || !open->batch.plan.count)
        return 0;
    struct rd_error problem;
    int rc = queue->device->ops->launch_batch(queue->device, &open->batch, &problem);
    open->batch.plan.count = 0;
    if (rc == 0)
        return 0;
    rd_channel_fail(channel, &problem);
    rd_relaxed_store(&queue->lost_work, true);
    return rd_fail_with(err, &problem);
}

static void add_item(struct rd_batch *batch, struct rd_batch_item item)
{
    struct rd_batch_plan *plan = &batch->plan;
    const struct rd_batch_item *last = plan->count ? &plan->items[plan->count - 1] : NULL;
    bool continues_run = last && batch->work == RD_WORK_RELAY && last->from_bytes + last->nbytes == item.from_bytes &&
                         last->result + last->nbytes / RD_RESULT_BYTES == item.result;
    if (continues_run) {
        item.from_bytes = last->from_bytes;
        item.nbytes += last->nbytes;
        item.result = last->result;
        item.first_group = last->first_group;
        plan->count--;
    } else if (last) {
        item.first_group = last->first_group + last->groups;
    }
    item.groups = rd_groups_in_batch(batch->work, item.nbytes);
    plan->items[plan->count++] = item;
}

static int join_batch(struct rd_submission *s, struct rd_error *err)
{
    struct rd_open_batch *open = s->batch;
    struct rd_batch *batch = &open->batch;
    bool fits = open->queue == s->request.queue && batch->stream == s->tensor->stream &&
                batch->work == s->capture.work && batch->has_histograms == s->capture.wants_histogram &&
                batch->plan.count < RD_BATCH_ITEMS;
    if (!fits) {
        int rc = rd_batch_send(open, s->channel, err);
        if (rc < 0)
            return rc;
        open->queue = s->request.queue;
        batch->work = s->capture.work;
        batch->has_histograms = s->capture.wants_histogram;
        batch->stream = s->tensor->stream;
        batch->outputs = rd_device_queue_outputs(open->queue, 0, batch->has_histograms);
        batch->plan.count = 0;
    }
    struct rd_batch_item item = {
        .from_bytes = (uintptr_t)s->view.base + s->view.offset_bytes,
        .nbytes = s->view.nbytes,
        .result = s->request.ticket,
        .dtype = s->capture.dtype,
    };
    add_item(batch, item);
    return 0;
}

/* Readings */

static bool same_view(const struct rd_view *a, const struct rd_view *b)
{
    bool same =
        a->base == b->base && a->offset_bytes == b->offset_bytes && a->nbytes == b->nbytes && a->ndim == b->ndim;
    for (uint32_t d = 0; same && d < a->ndim; d++)
        same = a->shape[d] == b->shape[d] && a->strides_bytes[d] == b->strides_bytes[d];
    return same;
}

bool rd_reading_fits(const struct rd_submission *s)
{
    const struct rd_reading *reading = s->reading;
    if (!reading || reading->queue != s->request.queue || s->capture.work != RD_WORK_SUM)
        return false;
    const struct rd_ticket *ticket = &reading->queue->tickets[reading->ticket];
    return ticket->stream == s->tensor->stream && reading->dtype == s->capture.dtype &&
           ticket->receipt.has_histogram == s->capture.wants_histogram && same_view(&reading->view, &s->view);
}

void rd_reading_release(struct rd_reading *reading)
{
    if (reading->queue)
        rd_ticket_leave(reading->queue, &reading->queue->tickets[reading->ticket]);
    reading->queue = NULL;
}

/* The new capture becomes the caller's reading. One that it could have shared becomes its twin. */
static void replace_reading(struct rd_submission *s, struct rd_ticket *ticket)
{
    struct rd_reading *reading = s->reading;
    if (rd_reading_fits(s)) {
        ticket->twin = &reading->queue->tickets[reading->ticket];
        ticket->tap_on_trial = s->request.tap;
    } else {
        rd_reading_release(reading);
    }
    rd_ticket_share(ticket);
    *reading = (struct rd_reading){
        .queue = s->request.queue,
        .ticket = s->request.ticket,
        .dtype = s->capture.dtype,
        .view = s->view,
    };
}

/* Queueing the work */

static uint32_t groups_of(const struct rd_submission *s)
{
    return (s->joins_batch ? rd_groups_in_batch : rd_groups_for)(s->capture.work, s->capture.nbytes);
}

static uint32_t extents_of(const struct rd_submission *s)
{
    return rd_work_has_checksums(s->capture.work) ? groups_of(s) : 0;
}

void rd_device_work_measure(struct rd_submission *s, uint64_t first_byte)
{
    const struct rd_request *request = &s->request;
    const struct rd_device *device = request->queue->device;
    struct rd_capture *capture = &s->capture;
    capture->first_byte = first_byte;
    capture->nbytes = request->route.content == RD_CONTENT_PARTIALS ? s->view.nbytes : request->nbytes;
    s->reserve_bytes = capture->to ? request->nbytes : 0;
    if (request->route.source == RD_SOURCE_DEVICE_ARENA)
        s->reserve_bytes += device->extra_bytes;
    /* The lease is of the same range in the queue's results and in its scratch. */
    bool has_parts = device->ops->has_batches && capture->work != RD_WORK_COPY;
    uint64_t parts_bytes = has_parts ? groups_of(s) * sizeof(struct rd_part) : 0;
    uint64_t result_bytes = rd_counts_offset(extents_of(s)) + (capture->wants_histogram ? RD_COUNTS_BYTES : 0);
    s->results_bytes = rd_round_up(rd_max(result_bytes, parts_bytes), RD_RESULT_BYTES);
}

int rd_device_work_start(struct rd_submission *s, struct rd_error *err)
{
    const struct rd_request *request = &s->request;
    struct rd_device_queue *queue = request->queue;
    struct rd_capture *capture = &s->capture;
    struct rd_ticket *ticket = rd_request_ticket(request);
    *ticket = (struct rd_ticket){
        .stream = s->tensor->stream,
        .lease = request->lease,
        .results_lease = s->results_lease,
        .users = 1,
        .receipt.result = (struct rd_result *)((char *)queue->results.host + rd_lease_offset(&s->results_lease)),
        .receipt.extent_count = extents_of(s),
        .receipt.has_histogram = capture->wants_histogram,
        .receipt.base = capture->to ? capture->to->base : s->view.base,
        .receipt.offset = capture->to ? rd_lease_offset(&request->lease) : s->view.offset_bytes,
    };
    rd_relaxed_store(&ticket->receipt.result->done, 0); /* Relaxed: the launch and the ring order it. */
    if (s->joins_batch)
        return join_batch(s, err);

    capture->view = &s->view;
    capture->to_bytes = rd_lease_offset(&request->lease);
    capture->outputs = rd_device_queue_outputs(queue, request->ticket, capture->wants_histogram);
    capture->stream = s->tensor->stream;
    capture->receipt = &ticket->receipt;
    int rc = queue->device->ops->capture(queue->device, capture, err);
    if (rc == 0 && s->reading && capture->work == RD_WORK_SUM)
        replace_reading(s, ticket);
    return rc;
}
