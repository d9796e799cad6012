/* NVIDIA GPUs, through the driver API and each device's primary context, which is the one that the runtime API and
 * the frameworks use. A base is a CUdeviceptr. Every call leaves the thread's own context current. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"
#include "device/cuda_api.h"
#include "device/device.h"

#define PACK_BLOCK 256
#define PACK_MAX_BLOCKS 16384

struct cuda {
    struct rd_device device;
    int handle;
    void *context, *module, *pack, *sum;
    uint64_t arena_bytes;
    void *pinned; /* The staging pool, if this device was the one to register it. */
};

static struct rd_cuda cu;
static struct rd_error load_error;

static int check(int status, const char *what, struct rd_error *err)
{
    if (!status)
        return 0;
    const char *name = NULL;
    cu.GetErrorName(status, &name);
    return rd_fail(err, status == RD_CUDA_ERROR_OUT_OF_MEMORY ? -ENOMEM : -EIO, "%s failed with %s (%d)", what,
                   name ? name : "a CUDA error", status);
}

static bool find_function(const char *name, void **function)
{
    return cu.GetProcAddress(name, function, RD_CU_VERSION, RD_CU_GET_PROC_ADDRESS_LEGACY_STREAM) == 0 && *function;
}

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        rd_error_set(&load_error, -ENODEV, false, "no CUDA driver: %s", dlerror());
        return;
    }
    cu.GetProcAddress = (int (*)(const char *, void **, int, uint64_t))dlsym(library, "cuGetProcAddress");
    bool whole = cu.GetProcAddress;
#define FIND(name, ...) whole = whole && find_function("cu" #name, (void **)&cu.name);
    RD_CU_FUNCTIONS(FIND)
    if (!whole)
        rd_error_set(&load_error, -ENODEV, false, "libcuda.so.1 is a stub, or older than CUDA 11.3");
    else if (check(cu.Init(0), "cuInit", &load_error) < 0)
        load_error.code = -ENODEV;
}

const struct rd_cuda *rd_cuda_load(struct rd_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!load_error.code)
        return &cu;
    rd_fail_with(err, &load_error);
    return NULL;
}

/* What enter_context changed on this thread. In the default capture mode, an event query or an allocation would ruin
 * a graph that another thread is capturing, so those calls are made in the relaxed mode. */
struct thread_state {
    void *context;
    int mode;
    bool moved, relaxed;
};

static struct thread_state enter_context(struct rd_device *device, bool relaxed)
{
    struct cuda *c = (struct cuda *)device;
    struct thread_state saved = {.mode = RD_CU_STREAM_CAPTURE_MODE_RELAXED, .relaxed = relaxed};
    if (rd_thread_is_ours) {
        /* Our own thread stays in the last context that it entered, and in the relaxed mode. */
        static _Thread_local void *current;
        if (current != c->context && !cu.CtxSetCurrent(c->context) && !cu.ThreadExchangeStreamCaptureMode(&saved.mode))
            current = c->context;
        return (struct thread_state){0};
    }
    cu.CtxGetCurrent(&saved.context);
    saved.moved = saved.context != c->context;
    if (saved.moved)
        cu.CtxSetCurrent(c->context);
    if (relaxed)
        cu.ThreadExchangeStreamCaptureMode(&saved.mode);
    return saved;
}

static void leave_context(struct thread_state saved)
{
    if (saved.relaxed)
        cu.ThreadExchangeStreamCaptureMode(&saved.mode);
    if (saved.moved)
        cu.CtxSetCurrent(saved.context);
}

static int cuda_describe(char *text, size_t size, struct rd_error *err)
{
    if (!rd_cuda_load(err))
        return -ENODEV;
    char name[128];
    int count, handle;
    int status = cu.DeviceGetCount(&count);
    if (!status)
        status = cu.DeviceGet(&handle, 0);
    if (!status)
        status = cu.DeviceGetName(name, sizeof(name), handle);
    if (!status)
        snprintf(text, size, "%d x %s", count, name);
    return check(status, "listing the CUDA devices", err);
}

static int cuda_identify(const struct rd_place *place, struct rd_device_id *id, struct rd_error *err)
{
    id->device = place->index;
    return 0;
}

static void cuda_close(struct rd_device *device)
{
    struct cuda *c = (struct cuda *)device;
    struct thread_state saved = enter_context(device, true);
    if (device->copy_stream) {
        cu.StreamSynchronize(device->copy_stream);
        cu.StreamDestroy(device->copy_stream);
    }
    if (c->pinned)
        cu.MemHostUnregister(c->pinned);
    if (device->host_arena)
        cu.MemHostUnregister(device->host_arena);
    else if (device->arena)
        cu.MemFree((uintptr_t)device->arena);
    rd_pool_unmap(device->host_arena, c->arena_bytes);
    if (c->module)
        cu.ModuleUnload(c->module);
    leave_context(saved);
    cu.DevicePrimaryCtxRelease(c->handle);
    free(c);
}

/* Put the arena in pinned host memory, which the device's copies and kernels then write across the bus. */
static int map_host_arena(struct cuda *c, uint64_t *address)
{
    void *host = rd_pool_map(c->arena_bytes, true);
    if (!host)
        return RD_CUDA_ERROR_OUT_OF_MEMORY;
    int status = cu.MemHostRegister(host, c->arena_bytes, RD_CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status) {
        rd_pool_unmap(host, c->arena_bytes);
        return status;
    }
    c->device.host_arena = host;
    return cu.MemHostGetDevicePointer(address, host, 0);
}

static int open_arena(struct cuda *c, const struct rd_device_setup *setup, struct rd_error *err)
{
    uint64_t arena = 0;
    c->arena_bytes = setup->arena_bytes;
    int status = 0;
    if (!setup->pinned)
        status = cu.MemAlloc(&arena, c->arena_bytes);
    if (setup->pinned || status == RD_CUDA_ERROR_OUT_OF_MEMORY)
        status = map_host_arena(c, &arena);
    c->device.arena = (void *)arena;
    return check(status, "allocating the arena (try a lower arena_size)", err);
}

/* The kernels are loaded at open, because loading one later can wait for the whole device. */
static int load_kernels(struct cuda *c, struct rd_error *err)
{
    int status = cu.ModuleLoadData(&c->module, rd_kernels_ptx);
    if (!status)
        status = cu.ModuleGetFunction(&c->pack, c->module, "rd_pack");
    if (!status)
        status = cu.ModuleGetFunction(&c->sum, c->module, "rd_sum");
    c->device.sums = c->sum != NULL;
    return check(status, "loading the kernels", err);
}

static int create_resources(struct cuda *c, const struct rd_device_setup *setup, struct rd_error *err)
{
    int rc = setup->captures ? load_kernels(c, err) : 0;
    if (rc < 0 || !setup->staging)
        return rc;
    int status = cu.StreamCreate(&c->device.copy_stream, RD_CU_STREAM_NON_BLOCKING);
    if (status)
        return check(status, "cuStreamCreate", err);
    status = cu.MemHostRegister(setup->staging, setup->staging_bytes, RD_CU_MEMHOSTREGISTER_PORTABLE);
    if (!status)
        c->pinned = setup->staging;
    else if (status != RD_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        return check(status, "pinning the staging pool (try a lower staging_size)", err);
    return setup->arena_bytes ? open_arena(c, setup, err) : 0;
}

static int cuda_open(struct rd_device **out, const struct rd_device_setup *setup, struct rd_error *err)
{
    int handle;
    if (!rd_cuda_load(err))
        return -ENODEV;
    if (cu.DeviceGet(&handle, (int)setup->place.index))
        return rd_fail(err, -ENODEV, "there is no CUDA device %u", setup->place.index);
    struct cuda *c = calloc(1, sizeof(*c));
    if (!c)
        return rd_fail_memory(err);
    *c = (struct cuda){.device = {.ops = &rd_cuda_ops, .id.device = setup->place.index}, .handle = handle};
    int rc = check(cu.DevicePrimaryCtxRetain(&c->context, handle), "cuDevicePrimaryCtxRetain", err);
    if (rc < 0) {
        free(c);
        return rc;
    }
    struct thread_state saved = enter_context(&c->device, true);
    rc = create_resources(c, setup, err);
    leave_context(saved);
    if (rc < 0)
        cuda_close(&c->device);
    else
        *out = &c->device;
    return rc;
}

/* A bad pointer would fault in the caller's stream, and that error sticks to its context. */
static int check_pointers(const struct rd_view *view, struct rd_error *err)
{
    uint64_t origin = (uintptr_t)view->base + view->offset_bytes;
    uint64_t first = origin + (uint64_t)view->low_bytes;
    uint64_t last = origin + (uint64_t)view->end_bytes - 1;
    unsigned type;
    if (cu.PointerGetAttribute(&type, RD_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, first) ||
        cu.PointerGetAttribute(&type, RD_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, last))
        return rd_fail(err, -EINVAL, "the tensor reaches outside CUDA memory");
    return 0;
}

static int cuda_admit(struct rd_device *device, const struct rd_view *view, void *stream, struct rd_error *err)
{
    struct thread_state saved = enter_context(device, false);
    int capturing = 0;
    int status = cu.StreamIsCapturing(stream, &capturing);
    int rc;
    if (status == RD_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        rc = rd_fail(err, -ENOTSUP, "the default stream cannot be used while a CUDA graph is being captured");
    else if (status)
        rc = check(status, "cuStreamIsCapturing", err);
    else if (capturing) /* A graph's own memory is not there until it is launched, so it cannot be checked. */
        rc = RD_STREAM_CAPTURED;
    else
        rc = check_pointers(view, err);
    leave_context(saved);
    return rc;
}

static int record_event(void **fence, void *stream)
{
    int status = *fence ? 0 : cu.EventCreate(fence, RD_CU_EVENT_DISABLE_TIMING);
    return status ? status : cu.EventRecord(*fence, stream);
}

static int launch(struct cuda *cuda, const struct rd_capture *c)
{
    uint64_t base = (uintptr_t)c->view->base;
    uint64_t to = (uintptr_t)c->to;
    struct rd_pack_plan plan;
    rd_capture_plan(c, base, &plan);
    void *arguments[] = {&base, &to, &plan};
    if (c->groups)
        return cu.LaunchKernel(cuda->sum, c->groups, 1, 1, RD_SUM_GROUP, 1, 1, 0, c->stream, arguments, NULL);
    unsigned blocks = (unsigned)rd_min((plan.count + PACK_BLOCK - 1) / PACK_BLOCK, PACK_MAX_BLOCKS);
    return cu.LaunchKernel(cuda->pack, blocks, 1, 1, PACK_BLOCK, 1, 1, 0, c->stream, arguments, NULL);
}

static int cuda_capture(struct rd_device *device, const struct rd_capture *c, struct rd_error *err)
{
    struct thread_state saved = enter_context(device, false);
    int status;
    if (c->view->ndim || c->groups) {
        status = launch((struct cuda *)device, c);
    } else {
        uint64_t from = (uintptr_t)c->view->base + c->view->offset_bytes + c->first_byte;
        status = cu.MemcpyAsync((uintptr_t)c->to + c->to_bytes, from, c->nbytes, c->stream);
    }
    if (!status && c->fence)
        status = record_event(c->fence, c->stream);
    leave_context(saved);
    return check(status, "copying into the arena", err);
}

static int cuda_record(struct rd_device *device, void **fence, void *stream, struct rd_error *err)
{
    struct thread_state saved = enter_context(device, false);
    int status = record_event(fence, stream);
    leave_context(saved);
    return check(status, "recording an event", err);
}

static int cuda_query(struct rd_device *device, void *fence, struct rd_error *err)
{
    struct thread_state saved = enter_context(device, true);
    int status = cu.EventQuery(fence);
    leave_context(saved);
    if (status == RD_CUDA_ERROR_NOT_READY)
        return 0;
    return status ? check(status, "work on the GPU", err) : 1;
}

static void cuda_destroy(struct rd_device *device, void *fence)
{
    struct thread_state saved = enter_context(device, true);
    cu.EventDestroy(fence);
    leave_context(saved);
}

static int cuda_fetch(struct rd_device *device, void *to, const void *base, uint64_t offset, uint64_t nbytes,
                      struct rd_error *err)
{
    struct thread_state saved = enter_context(device, false);
    int status = cu.MemcpyDtoHAsync(to, (uintptr_t)base + offset, nbytes, device->copy_stream);
    leave_context(saved);
    return check(status, "copying to the host", err);
}

static void cuda_settle(struct rd_device *device)
{
    struct thread_state saved = enter_context(device, true);
    cu.StreamSynchronize(device->copy_stream);
    leave_context(saved);
}

static int cuda_allocate(struct rd_device *device, void **base, uint64_t nbytes, struct rd_error *err)
{
    uint64_t address = 0;
    struct thread_state saved = enter_context(device, true);
    int status = cu.MemAlloc(&address, nbytes);
    leave_context(saved);
    *base = status ? NULL : (void *)address;
    return check(status, "allocating its place in a CUDA graph", err);
}

static void cuda_release(struct rd_device *device, void *base)
{
    struct thread_state saved = enter_context(device, true);
    cu.MemFree((uintptr_t)base);
    leave_context(saved);
}

const struct rd_device_ops rd_cuda_ops = {
    .name = "cuda",
    .advice = "Only needed for CUDA tensors: install NVIDIA's driver.",
    .has_graphs = true,
    .describe = cuda_describe,
    .identify = cuda_identify,
    .open = cuda_open,
    .close = cuda_close,
    .admit = cuda_admit,
    .capture = cuda_capture,
    .record = cuda_record,
    .query = cuda_query,
    .destroy = cuda_destroy,
    .fetch = cuda_fetch,
    .settle = cuda_settle,
    .allocate = cuda_allocate,
    .release = cuda_release,
};
