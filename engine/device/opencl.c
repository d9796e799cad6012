/* OpenCL devices. A base is a cl_mem, and a stream is a command queue, in order or not.
 *
 * OpenCL does not define what happens if one queue writes to a buffer while another reads it, even in another range.
 * It does for sub-buffers that do not overlap. So each snapshot gets a sub-buffer of the arena, and whatever goes
 * straight to the host passes through a buffer of its own. */
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "device/device.h"
#include "device/opencl_api.h"

struct opencl {
    struct rd_device device;
    pthread_mutex_t kernel_lock; /* A kernel's arguments are shared state. */
    void *kernels[RD_KERNEL_COUNT];
    size_t group_threads;
    void *last_fetch;
};

/* A receipt's state. The fence is the last command's own event, so it fails if that does. */
struct snapshot {
    void *sub_buffer;
    void *fence;
};

static struct rd_opencl cl;
static struct rd_error load_error;

static void load(void)
{
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    bool whole = library;
#define FIND(result, name, ...) whole = whole && (cl.name = (result (*)(__VA_ARGS__))dlsym(library, "cl" #name));
    RD_CL_FUNCTIONS(FIND)
    if (!whole)
        rd_error_set(&load_error, -ENODEV, false, "no OpenCL 1.2 runtime: %s", dlerror());
}

const struct rd_opencl *rd_opencl_load(struct rd_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!load_error.code)
        return &cl;
    rd_fail_with(err, &load_error);
    return NULL;
}

static int check(int32_t status, const char *what, struct rd_error *err)
{
    return status ? rd_fail(err, -EIO, "%s failed with OpenCL error %d", what, status) : 0;
}

void *rd_opencl_default_device(struct rd_error *err)
{
    if (!rd_opencl_load(err))
        return NULL;
    void *platforms[16], *device = NULL;
    uint32_t count = 0;
    cl.GetPlatformIDs(rd_countof(platforms), platforms, &count);
    const uint64_t types[] = {RD_CL_DEVICE_TYPE_GPU, RD_CL_DEVICE_TYPE_ALL};
    for (size_t type = 0; type < rd_countof(types); type++)
        for (uint32_t i = 0; i < rd_min(count, rd_countof(platforms)); i++)
            if (cl.GetDeviceIDs(platforms[i], types[type], 1, &device, NULL) == 0)
                return device;
    rd_error_set(err, -ENODEV, false, "the OpenCL runtime has no device");
    return NULL;
}

static int opencl_describe(char *text, size_t size, struct rd_error *err)
{
    void *device = rd_opencl_default_device(err);
    if (!device)
        return -ENODEV;
    return check(cl.GetDeviceInfo(device, RD_CL_DEVICE_NAME, size, text, NULL), "clGetDeviceInfo", err);
}

static int opencl_identify(const struct rd_place *place, struct rd_device_id *id, struct rd_error *err)
{
    if (!place->stream)
        return rd_fail(err, -EINVAL, "OpenCL memory needs its command queue in `stream`");
    if (!rd_opencl_load(err))
        return -ENODEV;
    if (cl.GetCommandQueueInfo(place->stream, RD_CL_QUEUE_CONTEXT, sizeof(void *), &id->context, NULL) ||
        cl.GetCommandQueueInfo(place->stream, RD_CL_QUEUE_DEVICE, sizeof(void *), &id->device, NULL))
        return rd_fail(err, -EINVAL, "`stream` is not an OpenCL command queue");
    return 0;
}

static void opencl_close(struct rd_device *device)
{
    struct opencl *o = (struct opencl *)device;
    if (device->copy_stream) {
        cl.Finish(device->copy_stream);
        cl.ReleaseCommandQueue(device->copy_stream);
    }
    if (o->last_fetch)
        cl.ReleaseEvent(o->last_fetch);
    for (int i = 0; i < RD_KERNEL_COUNT; i++)
        if (o->kernels[i])
            cl.ReleaseKernel(o->kernels[i]);
    pthread_mutex_destroy(&o->kernel_lock);
    free(o);
}

/* The digest kernels need doubles, subnormal floats and whole groups. Without them, the writer does their work. */
static void ask_about_device(struct opencl *o)
{
    struct rd_device *device = &o->device;
    void *handle = (void *)device->id.device;
    uint64_t single = 0, wide = 0, type = 0;
    uint32_t alignment_bits = 0;
    cl.GetDeviceInfo(handle, RD_CL_DEVICE_SINGLE_FP_CONFIG, sizeof(single), &single, NULL);
    cl.GetDeviceInfo(handle, RD_CL_DEVICE_DOUBLE_FP_CONFIG, sizeof(wide), &wide, NULL);
    cl.GetDeviceInfo(handle, RD_CL_DEVICE_TYPE, sizeof(type), &type, NULL);
    cl.GetDeviceInfo(handle, RD_CL_DEVICE_MEM_BASE_ADDR_ALIGN, sizeof(alignment_bits), &alignment_bits, NULL);
    cl.GetDeviceInfo(handle, RD_CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof(o->group_threads), &o->group_threads, NULL);
    o->group_threads = rd_min(o->group_threads, RD_GROUP_THREADS);
    device->can_digest = single & RD_CL_FP_DENORM && wide & RD_CL_FP_DENORM && o->group_threads == RD_GROUP_THREADS;
    device->is_cpu = type & RD_CL_DEVICE_TYPE_CPU;
    device->extra_bytes = rd_max(alignment_bits / 8, 16); /* A sub-buffer begins at a multiple of this. */
}

static int map_on_device(struct rd_device *device, struct rd_memory *memory, uint64_t nbytes, struct rd_error *err)
{
    int32_t status = 0;
    uint64_t zero = 0;
    void *buffer = cl.CreateBuffer((void *)device->id.context, RD_CL_MEM_READ_WRITE, nbytes, NULL, &status);
    /* Buffers are allocated lazily. The fill makes that happen now, and before any queue can race for it. */
    if (!status)
        status = cl.EnqueueFillBuffer(device->copy_stream, buffer, &zero, sizeof(zero), 0, nbytes, 0, NULL, NULL);
    if (!status)
        status = cl.Finish(device->copy_stream);
    if (!status) {
        *memory = (struct rd_memory){.base = buffer, .nbytes = nbytes};
        return 0;
    }
    if (buffer)
        cl.ReleaseMemObject(buffer);
    return rd_fail(err, -ENOMEM, "no buffer of %" PRIu64 " bytes (OpenCL error %d)", nbytes, status);
}

static int opencl_map(struct rd_device *device, struct rd_memory *memory, uint64_t nbytes, bool on_host,
                      struct rd_error *err)
{
    if (!on_host)
        return map_on_device(device, memory, nbytes, err);
    *memory = (struct rd_memory){.host = rd_pool_map(nbytes, false), .nbytes = nbytes};
    return memory->host ? 0 : rd_fail_memory(err);
}

static void opencl_unmap(struct rd_device *device, const struct rd_memory *memory)
{
    if (memory->base)
        cl.ReleaseMemObject(memory->base);
    rd_pool_unmap(memory->host, memory->nbytes);
}

/* A read may go to any host memory. */
static bool opencl_pin(struct rd_device *device, void *memory, uint64_t nbytes)
{
    return true;
}

static int opencl_open(struct rd_device **out, const struct rd_device_setup *setup, struct rd_error *err)
{
    struct opencl *o = calloc(1, sizeof(*o));
    if (!o)
        return rd_fail_memory(err);
    struct rd_device *device = &o->device;
    device->ops = &rd_opencl_ops;
    pthread_mutex_init(&o->kernel_lock, NULL);
    int32_t status = 0;
    int rc = opencl_identify(&setup->place, &device->id, err);
    void *context = (void *)device->id.context;
    if (rc == 0) {
        device->copy_stream = cl.CreateCommandQueue(context, (void *)device->id.device, 0, &status);
        ask_about_device(o);
        rc = check(status, "clCreateCommandQueue", err);
    }
    if (rc < 0)
        opencl_close(device);
    else
        *out = device;
    return rc;
}

/* A buffer that uses the program's own memory is aligned no better than that is. Any other is aligned for all types. */
static uint64_t misalignment_of(const struct rd_view *view)
{
    uintptr_t host_pointer = 0;
    cl.GetMemObjectInfo((void *)view->base, RD_CL_MEM_HOST_PTR, sizeof(host_pointer), &host_pointer, NULL);
    return host_pointer % 16;
}

static bool host_may_read(const struct rd_view *view)
{
    uint64_t flags = 0;
    cl.GetMemObjectInfo((void *)view->base, RD_CL_MEM_FLAGS, sizeof(flags), &flags, NULL);
    return !(flags & (RD_CL_MEM_HOST_NO_ACCESS | RD_CL_MEM_HOST_WRITE_ONLY));
}

static int opencl_admit(struct rd_device *device, const struct rd_view *view, void *stream, struct rd_error *err)
{
    size_t size;
    uintptr_t context;
    if (cl.GetMemObjectInfo((void *)view->base, RD_CL_MEM_SIZE, sizeof(size), &size, NULL) ||
        cl.GetMemObjectInfo((void *)view->base, RD_CL_MEM_CONTEXT, sizeof(context), &context, NULL) ||
        context != device->id.context)
        return rd_fail(err, -EINVAL, "`data` is not a buffer of the queue's OpenCL context");
    if ((int64_t)view->offset_bytes + view->low_bytes < 0 || view->offset_bytes + (uint64_t)view->end_bytes > size)
        return rd_fail(err, -EINVAL, "the tensor reaches outside its OpenCL buffer of %zu bytes", size);
    return misalignment_of(view) || !host_may_read(view) ? RD_NEEDS_COPY : 0;
}

/* Building takes a second or so, so it waits for the first tensor that needs a kernel. */
static int32_t build(struct opencl *o)
{
    int32_t status;
    void *device = (void *)o->device.id.device;
    void *program =
        cl.CreateProgramWithSource((void *)o->device.id.context, 1, (const char *[]){rd_kernels_opencl}, NULL, &status);
    char options[64];
    snprintf(options, sizeof(options), "-DGROUP_THREADS=%zu", o->group_threads);
    if (!status)
        status = cl.BuildProgram(program, 1, &device, options, NULL, NULL);
    int count = o->device.can_digest ? RD_KERNEL_COUNT : RD_KERNEL_COMBINE;
    for (int i = 0; i < count && !status; i++)
        o->kernels[i] = cl.CreateKernel(program, rd_kernel_names[i], &status);
    if (program)
        cl.ReleaseProgram(program);
    return status;
}

static void clear_fence(void **fence)
{
    if (*fence)
        cl.ReleaseEvent(*fence);
    *fence = NULL;
}

/* A kernel's arguments, in the order of ARGUMENTS in engine/kernels/entries.cl. */
enum { FROM, TO, RESULT, PARTS, ARRIVALS, GRAPH_SWITCH, BUFFER_COUNT };
struct arguments {
    const void *buffers[BUFFER_COUNT];
    struct rd_plan plan;
};

/* Queue a kernel that waits for `fence`, if there is one, and that takes its place. */
static int32_t run_after(void **fence, struct opencl *o, void *queue, uint32_t number, uint64_t groups,
                         const struct arguments *arguments)
{
    size_t group = o->group_threads;
    size_t threads = group * groups;
    void *event = NULL;
    pthread_mutex_lock(&o->kernel_lock);
    int32_t status = o->kernels[RD_KERNEL_PACK] ? 0 : build(o);
    void *kernel = o->kernels[number];
    for (uint32_t i = 0; i < BUFFER_COUNT && !status; i++)
        status = cl.SetKernelArg(kernel, i, sizeof(void *), (const void *)&arguments->buffers[i]);
    if (!status)
        status = cl.SetKernelArg(kernel, BUFFER_COUNT, sizeof(arguments->plan), &arguments->plan);
    if (!status)
        status = cl.EnqueueNDRangeKernel(queue, kernel, 1, NULL, &threads, &group, *fence ? 1 : 0,
                                         *fence ? fence : NULL, &event);
    pthread_mutex_unlock(&o->kernel_lock);
    if (status)
        return status;
    clear_fence(fence);
    *fence = event;
    return 0;
}

/* The groups add their counts straight to the result. It is the first command of its capture. */
static int32_t launch_histogram(struct opencl *o, const struct rd_capture *c, void *result, void **fence)
{
    struct arguments arguments = {.buffers = {[FROM] = c->view->base, [RESULT] = result, [PARTS] = result}};
    struct rd_plan *plan = &arguments.plan;
    rd_capture_plan(c, misalignment_of(c->view) | c->view->offset_bytes, plan);
    rd_histogram_plan(c, plan);
    uint64_t zero = 0;
    int32_t status =
        cl.EnqueueFillBuffer(c->stream, result, &zero, sizeof(zero), plan->to_bytes, RD_COUNTS_BYTES, 0, NULL, fence);
    return status ? status : run_after(fence, o, c->stream, RD_KERNEL_HISTOGRAM, plan->groups, &arguments);
}

static int32_t launch(struct opencl *o, const struct rd_capture *c, void *to, void *result, void **fence)
{
    struct arguments arguments = {.buffers = {[FROM] = c->view->base, [TO] = to, [RESULT] = result}};
    rd_capture_plan(c, misalignment_of(c->view) | c->view->offset_bytes, &arguments.plan);
    arguments.plan.to_bytes = 0;
    uint64_t groups = arguments.plan.groups;
    uint32_t kernel = rd_kernel_for(c->work, c->dtype);
    if (!result || groups == 1)
        return run_after(fence, o, c->stream, kernel, groups, &arguments);

    int32_t status;
    void *parts = cl.CreateBuffer((void *)o->device.id.context, RD_CL_MEM_READ_WRITE, groups * sizeof(struct rd_part),
                                  NULL, &status);
    if (status)
        return status;
    arguments.buffers[PARTS] = parts;
    status = run_after(fence, o, c->stream, kernel, groups, &arguments);
    if (!status)
        status = run_after(fence, o, c->stream, RD_KERNEL_COMBINE, 1, &arguments);
    cl.ReleaseMemObject(parts);
    return status;
}

/* An out-of-order queue gets a barrier on each side of our work, so that it acts as an in-order one. */
static int32_t order(void *queue)
{
    uint64_t properties = 0;
    int32_t status = cl.GetCommandQueueInfo(queue, RD_CL_QUEUE_PROPERTIES, sizeof(properties), &properties, NULL);
    if (!status && properties & RD_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        status = cl.EnqueueBarrierWithWaitList(queue, 0, NULL, NULL);
    return status;
}

/* Queue a read that waits for `fence`, if there is one, and that takes its place. So a failure reaches the last. */
static int32_t read_after(void **fence, void *queue, void *to, const void *buffer, uint64_t offset, uint64_t nbytes)
{
    void *event = NULL;
    int32_t status = cl.EnqueueReadBuffer(queue, (void *)buffer, 0, offset, nbytes, to, *fence ? 1 : 0,
                                          *fence ? fence : NULL, &event);
    if (status)
        return status;
    clear_fence(fence);
    *fence = event;
    return 0;
}

/* Run the kernel with its copy or its results in a buffer of their own, and read that to the host. The runtime keeps
 * the buffer until those commands end. */
static int32_t launch_and_read(struct opencl *o, const struct rd_capture *c, struct snapshot *snapshot)
{
    bool is_copy = c->work == RD_WORK_COPY;
    void *host = is_copy ? (char *)c->to->host + c->to_bytes : (char *)c->receipt->result;
    uint64_t nbytes = is_copy ? c->nbytes : rd_receipt_bytes(c->receipt);
    int32_t status;
    void *buffer =
        cl.CreateBuffer((void *)o->device.id.context, RD_CL_MEM_READ_WRITE, rd_round_up(nbytes, 16), NULL, &status);
    if (status)
        return status;
    if (c->wants_histogram)
        status = launch_histogram(o, c, buffer, &snapshot->fence);
    if (!status)
        status = is_copy ? launch(o, c, buffer, NULL, &snapshot->fence)
                         : launch(o, c, snapshot->sub_buffer, buffer, &snapshot->fence);
    if (!status)
        status = read_after(&snapshot->fence, c->stream, host, buffer, 0, nbytes);
    cl.ReleaseMemObject(buffer);
    return status;
}

static int32_t make_sub_buffer(struct rd_device *device, const struct rd_capture *c, struct snapshot *snapshot)
{
    int32_t status;
    size_t region[] = {rd_round_up(c->to_bytes, device->extra_bytes), rd_round_up(c->nbytes, 16)};
    snapshot->sub_buffer =
        cl.CreateSubBuffer(c->to->base, RD_CL_MEM_READ_WRITE, RD_CL_BUFFER_CREATE_TYPE_REGION, region, &status);
    c->receipt->base = snapshot->sub_buffer;
    c->receipt->offset = 0;
    return status;
}

static int32_t enqueue_work(struct opencl *o, const struct rd_capture *c, struct snapshot *snapshot)
{
    /* This is a barrier rather than a marker, because the caller's next write must wait for it too. */
    if (c->work == RD_WORK_MARK)
        return cl.EnqueueBarrierWithWaitList(c->stream, 0, NULL, &snapshot->fence);
    if (c->work != RD_WORK_COPY)
        return launch_and_read(o, c, snapshot);
    assert(c->to);
    if (!rd_view_is_contiguous(c->view) || (c->to->host && !host_may_read(c->view)))
        return c->to->host ? launch_and_read(o, c, snapshot)
                           : launch(o, c, snapshot->sub_buffer, NULL, &snapshot->fence);
    void *from = (void *)c->view->base;
    uint64_t offset = c->view->offset_bytes + c->first_byte;
    if (c->to->host)
        return read_after(&snapshot->fence, c->stream, (char *)c->to->host + c->to_bytes, from, offset, c->nbytes);
    return cl.EnqueueCopyBuffer(c->stream, from, snapshot->sub_buffer, offset, 0, c->nbytes, 0, NULL, &snapshot->fence);
}

static int opencl_capture(struct rd_device *device, const struct rd_capture *c, struct rd_error *err)
{
    struct snapshot *snapshot = calloc(1, sizeof(*snapshot));
    if (!snapshot)
        return rd_fail_memory(err);
    c->receipt->state = snapshot;
    int32_t status = c->to && !c->to->host ? make_sub_buffer(device, c, snapshot) : 0;
    if (!status)
        status = order(c->stream);
    if (!status)
        status = enqueue_work((struct opencl *)device, c, snapshot);
    if (!status)
        status = order(c->stream);
    if (!status)
        status = cl.Flush(c->stream);
    return check(status, "queueing a snapshot", err);
}

static void opencl_retire(struct rd_device *device, struct rd_receipt *receipt)
{
    struct snapshot *snapshot = receipt->state;
    clear_fence(&snapshot->fence);
    if (snapshot->sub_buffer)
        cl.ReleaseMemObject(snapshot->sub_buffer);
    free(snapshot);
}

static void opencl_destroy(struct rd_device *device, void *fence)
{
    cl.ReleaseEvent(fence);
}

static int opencl_record(struct rd_device *device, void **fence, void *queue, struct rd_error *err)
{
    struct opencl *o = (struct opencl *)device;
    clear_fence(fence);
    int32_t status = 0;
    if (queue == device->copy_stream && o->last_fetch) {
        *fence = o->last_fetch;
        o->last_fetch = NULL;
    } else {
        status = cl.EnqueueBarrierWithWaitList(queue, 0, NULL, fence);
    }
    if (!status)
        status = cl.Flush(queue);
    return check(status, "recording an event", err);
}

static int opencl_query(struct rd_device *device, void *fence, struct rd_error *err)
{
    int32_t state = 0;
    int32_t status = cl.GetEventInfo(fence, RD_CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, NULL);
    if (status || state < 0)
        return check(status ? status : state, "a command in the queue", err);
    return state == 0;
}

static int opencl_poll(struct rd_device *device, struct rd_receipt *receipt, struct rd_error *err)
{
    return opencl_query(device, ((struct snapshot *)receipt->state)->fence, err);
}

static int opencl_fetch(struct rd_device *device, void *to, const void *base, uint64_t offset, uint64_t nbytes,
                        struct rd_error *err)
{
    struct opencl *o = (struct opencl *)device;
    return check(read_after(&o->last_fetch, device->copy_stream, to, base, offset, nbytes), "clEnqueueReadBuffer", err);
}

static void opencl_settle(struct rd_device *device)
{
    cl.Finish(device->copy_stream);
}

const struct rd_device_ops rd_opencl_ops = {
    .name = "opencl",
    .advice = "Only needed for OpenCL buffers: install the vendor's ICD, or pocl-opencl-icd for the CPU.",
    .describe = opencl_describe,
    .identify = opencl_identify,
    .open = opencl_open,
    .close = opencl_close,
    .map = opencl_map,
    .unmap = opencl_unmap,
    .admit = opencl_admit,
    .capture = opencl_capture,
    .poll = opencl_poll,
    .retire = opencl_retire,
    .pin = opencl_pin,
    .record = opencl_record,
    .query = opencl_query,
    .destroy = opencl_destroy,
    .fetch = opencl_fetch,
    .settle = opencl_settle,
};
