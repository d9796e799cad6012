/* OpenCL devices. A base is a cl_mem, and a stream is a command queue, in order or not. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/os.h"
#include "device/device.h"
#include "device/opencl_api.h"

#define PACK_GROUP 64
#define PACK_MAX_THREADS (1 << 20)

struct opencl {
    struct rd_device device;
    pthread_mutex_t kernel_lock; /* A kernel's arguments are shared state. */
    void *pack, *sum;
    void *last_fetch;
};

static struct rd_opencl cl;
static struct rd_error load_error;

static void load(void)
{
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    bool whole = library;
#define FIND(result, name, ...) whole = whole && (cl.name = (result(*)(__VA_ARGS__))dlsym(library, "cl" #name));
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
    const uint64_t types[] = {4 /* GPU */, RD_CL_DEVICE_TYPE_ALL};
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
    if (o->pack)
        cl.ReleaseKernel(o->pack);
    if (o->sum)
        cl.ReleaseKernel(o->sum);
    if (device->arena)
        cl.ReleaseMemObject(device->arena);
    pthread_mutex_destroy(&o->kernel_lock);
    free(o);
}

/* The statistics kernel needs doubles and subnormal floats. Without them, the writer does its work. */
static bool can_sum(void *device)
{
    uint64_t single = 0, wide = 0;
    size_t group = 0;
    cl.GetDeviceInfo(device, RD_CL_DEVICE_SINGLE_FP_CONFIG, sizeof(single), &single, NULL);
    cl.GetDeviceInfo(device, RD_CL_DEVICE_DOUBLE_FP_CONFIG, sizeof(wide), &wide, NULL);
    cl.GetDeviceInfo(device, RD_CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof(group), &group, NULL);
    return single & RD_CL_FP_DENORM && wide & RD_CL_FP_DENORM && group >= RD_SUM_GROUP;
}

static int open_arena(struct rd_device *device, uint64_t nbytes, struct rd_error *err)
{
    int32_t status = 0;
    uint64_t zero = 0;
    device->arena = cl.CreateBuffer((void *)device->id.context, RD_CL_MEM_READ_WRITE, nbytes, NULL, &status);
    /* Buffers are allocated lazily. The fill makes that happen now, and before any queue can race for it. */
    if (!status)
        status =
            cl.EnqueueFillBuffer(device->copy_stream, device->arena, &zero, sizeof(zero), 0, nbytes, 0, NULL, NULL);
    if (!status)
        status = cl.Finish(device->copy_stream);
    if (status)
        return rd_fail(err, -ENOMEM, "no arena of %" PRIu64 " bytes (OpenCL error %d): try a lower arena_size", nbytes,
                       status);
    return 0;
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
        device->sums = can_sum((void *)device->id.device);
        rc = check(status, "clCreateCommandQueue", err);
    }
    if (rc == 0 && setup->arena_bytes)
        rc = open_arena(device, setup->arena_bytes, err);
    if (rc < 0)
        opencl_close(device);
    else
        *out = device;
    return rc;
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
    return 0;
}

/* Building takes a second or so, so it waits for the first tensor that needs a kernel. */
static int build(struct opencl *o, struct rd_error *err)
{
    int32_t status;
    void *device = (void *)o->device.id.device;
    void *program =
        cl.CreateProgramWithSource((void *)o->device.id.context, 1, (const char *[]){rd_kernels_cl}, NULL, &status);
    if (!status)
        status = cl.BuildProgram(program, 1, &device, "", NULL, NULL);
    if (!status)
        o->pack = cl.CreateKernel(program, "rd_pack", &status);
    if (!status && o->device.sums)
        o->sum = cl.CreateKernel(program, "rd_sum", &status);
    if (program)
        cl.ReleaseProgram(program);
    return check(status, "building the kernels", err);
}

static int32_t enqueue_kernel(void *kernel, const struct rd_capture *c, const struct rd_pack_plan *plan)
{
    size_t group = RD_SUM_GROUP;
    size_t threads = group * c->groups;
    if (!c->groups) {
        group = PACK_GROUP;
        threads = rd_round_up(rd_min(plan->count, PACK_MAX_THREADS), PACK_GROUP);
    }
    int32_t status = cl.SetKernelArg(kernel, 0, sizeof(void *), &c->view->base);
    if (!status)
        status = cl.SetKernelArg(kernel, 1, sizeof(void *), &c->to);
    if (!status)
        status = cl.SetKernelArg(kernel, 2, sizeof(*plan), plan);
    if (!status)
        status = cl.EnqueueNDRangeKernel(c->stream, kernel, 1, NULL, &threads, &group, 0, NULL, c->fence);
    return status;
}

static int launch(struct opencl *o, const struct rd_capture *c, struct rd_error *err)
{
    struct rd_pack_plan plan;
    rd_capture_plan(c, 0, &plan);
    pthread_mutex_lock(&o->kernel_lock);
    int rc = o->pack ? 0 : build(o, err);
    if (rc == 0)
        rc = check(enqueue_kernel(c->groups ? o->sum : o->pack, c, &plan), "launching a kernel", err);
    pthread_mutex_unlock(&o->kernel_lock);
    return rc;
}

/* An out-of-order queue gets a barrier on each side of our work, so that it acts as an in-order one. */
static int order(void *queue, struct rd_error *err)
{
    uint64_t properties = 0;
    int32_t status = cl.GetCommandQueueInfo(queue, RD_CL_QUEUE_PROPERTIES, sizeof(properties), &properties, NULL);
    if (!status && properties & RD_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        status = cl.EnqueueBarrierWithWaitList(queue, 0, NULL, NULL);
    return check(status, "ordering the queue", err);
}

static void clear_fence(void **fence)
{
    if (*fence)
        cl.ReleaseEvent(*fence);
    *fence = NULL;
}

static int copy_range(const struct rd_capture *c, struct rd_error *err)
{
    uint64_t from_bytes = c->view->offset_bytes + c->first_byte;
    int32_t status = cl.EnqueueCopyBuffer(c->stream, (void *)c->view->base, c->to, from_bytes, c->to_bytes, c->nbytes,
                                          0, NULL, c->fence);
    return check(status, "copying into the arena", err);
}

/* The fence is the copy's own event, so it fails if the copy does. */
static int opencl_capture(struct rd_device *device, const struct rd_capture *c, struct rd_error *err)
{
    clear_fence(c->fence);
    int rc = order(c->stream, err);
    if (rc < 0)
        return rc;
    if (c->view->ndim || c->groups)
        rc = launch((struct opencl *)device, c, err);
    else
        rc = copy_range(c, err);
    if (rc == 0)
        rc = order(c->stream, err);
    if (rc == 0)
        rc = check(cl.Flush(c->stream), "clFlush", err);
    return rc;
}

static void opencl_destroy(struct rd_device *device, void *fence)
{
    cl.ReleaseEvent(fence);
}

/* The fence is a barrier rather than a marker, because in an out-of-order queue the caller's next write must wait for
 * our copy too. */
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

/* Each read waits for the one before it, so that a failure reaches the fence. */
static int opencl_fetch(struct rd_device *device, void *to, const void *base, uint64_t offset, uint64_t nbytes,
                        struct rd_error *err)
{
    struct opencl *o = (struct opencl *)device;
    void *before = o->last_fetch, *event = NULL;
    int32_t status = cl.EnqueueReadBuffer(device->copy_stream, (void *)base, 0, offset, nbytes, to, before ? 1 : 0,
                                          before ? &before : NULL, &event);
    if (status)
        return check(status, "clEnqueueReadBuffer", err);
    if (before)
        cl.ReleaseEvent(before);
    o->last_fetch = event;
    return 0;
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
    .admit = opencl_admit,
    .capture = opencl_capture,
    .record = opencl_record,
    .query = opencl_query,
    .destroy = opencl_destroy,
    .fetch = opencl_fetch,
    .settle = opencl_settle,
};
