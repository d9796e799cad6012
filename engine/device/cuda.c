/* NVIDIA GPUs, through the driver API and each device's primary context, which is the one that the runtime API and
 * the frameworks use. A base is a CUdeviceptr. Every call leaves the thread's own context current.
 *
 * Each capture is one kernel, which ends by marking its result in pinned host memory. So a capture needs no event, and
 * the writer can still see that it has finished when a later fault has made every driver call fail. A histogram is one
 * more kernel before it. The last group of threads to finish adds all groups' sums in a fixed order, so a result does
 * not depend on timing.
 *
 * A dump makes three driver calls: for the thread's context, to ask whether the stream is being captured, and the
 * launch. scripts/kernel-report gives each kernel's registers and instructions. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/os.h"
#include "device/cuda_api.h"
#include "device/device.h"
#include "device/known_ranges.h"

#define HEALTH_CHECK_PERIOD_NS (10 * RD_MS)

/* What all dumpers and graphs share of one GPU. */
struct gpu {
    LIST_ENTRY(gpu) link;
    void *context;
    int users;
    void *module;
    void *kernels[RD_KERNEL_COUNT];
    struct rd_known_ranges known;
};

static pthread_mutex_t gpus_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, gpu) gpus;

struct cuda {
    struct rd_device device;
    int handle;
    void *context;
    struct gpu *gpu;
    void *pinned[2]; /* The staging pool and the recorder's, if this device was the one to register them. */
    int pinned_count;

    /* For `poll`. */
    int fault;
    uint64_t next_health_check_ns;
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
        static thread_local void *current;
        if (current != c->context && !cu.CtxSetCurrent(c->context) && !cu.ThreadExchangeStreamCaptureMode(&saved.mode))
            current = c->context;
        return (struct thread_state){};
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

/* Unloading can wait for the whole device, so it is done outside the lock. */
static void leave_gpu(struct gpu *gpu)
{
    pthread_mutex_lock(&gpus_lock);
    bool is_last = --gpu->users == 0;
    if (is_last)
        LIST_REMOVE(gpu, link);
    pthread_mutex_unlock(&gpus_lock);
    if (!is_last)
        return;
    if (gpu->module)
        cu.ModuleUnload(gpu->module);
    free(gpu);
}

static void cuda_close(struct rd_device *device)
{
    struct cuda *c = (struct cuda *)device;
    struct thread_state saved = enter_context(device, true);
    if (device->copy_stream) {
        cu.StreamSynchronize(device->copy_stream);
        cu.StreamDestroy(device->copy_stream);
    }
    for (int i = 0; i < c->pinned_count; i++)
        cu.MemHostUnregister(c->pinned[i]);
    if (c->gpu)
        leave_gpu(c->gpu);
    leave_context(saved);
    cu.DevicePrimaryCtxRelease(c->handle);
    free(c);
}

static int map_on_host(uint64_t nbytes, void **host, uint64_t *address)
{
    *host = rd_pool_map(nbytes, true);
    if (!*host)
        return RD_CUDA_ERROR_OUT_OF_MEMORY;
    int status = cu.MemHostRegister(*host, nbytes, RD_CU_MEMHOSTREGISTER_DEVICEMAP);
    if (!status) {
        status = cu.MemHostGetDevicePointer(address, *host, 0);
        if (status)
            cu.MemHostUnregister(*host);
    }
    if (status)
        rd_pool_unmap(*host, nbytes);
    return status;
}

static int cuda_map(struct rd_device *device, struct rd_memory *memory, uint64_t nbytes, bool on_host,
                    struct rd_error *err)
{
    uint64_t address = 0;
    void *host = NULL;
    struct thread_state saved = enter_context(device, true);
    int status = on_host ? map_on_host(nbytes, &host, &address) : cu.MemAlloc(&address, nbytes);
    leave_context(saved);
    if (!status)
        *memory = (struct rd_memory){.base = (void *)address, .host = host, .nbytes = nbytes};
    return check(status, on_host ? "pinning memory for snapshots (try a lower arena_size)" : "cuMemAlloc", err);
}

static void cuda_unmap(struct rd_device *device, const struct rd_memory *memory)
{
    struct thread_state saved = enter_context(device, true);
    if (memory->host)
        cu.MemHostUnregister(memory->host);
    else
        cu.MemFree((uintptr_t)memory->base);
    leave_context(saved);
    rd_pool_unmap(memory->host, memory->nbytes);
}

/* Another device may have pinned the range for all of them. */
static int pin_range(struct cuda *c, void *memory, uint64_t nbytes)
{
    int status = cu.MemHostRegister(memory, nbytes, RD_CU_MEMHOSTREGISTER_PORTABLE);
    if (!status)
        c->pinned[c->pinned_count++] = memory;
    return status == RD_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ? 0 : status;
}

static bool cuda_pin(struct rd_device *device, void *memory, uint64_t nbytes)
{
    struct thread_state saved = enter_context(device, true);
    int status = pin_range((struct cuda *)device, memory, nbytes);
    leave_context(saved);
    return status == 0;
}

static int load_kernels(struct gpu *gpu)
{
    int status = gpu->module ? 0 : cu.ModuleLoadData(&gpu->module, rd_kernels_ptx);
    for (int i = 0; i < RD_KERNEL_COUNT && !status; i++)
        if (!gpu->kernels[i])
            status = cu.ModuleGetFunction(&gpu->kernels[i], gpu->module, rd_kernel_names[i]);
    return status;
}

static struct gpu *find_or_add_gpu(void *context)
{
    struct gpu *gpu = LIST_FIRST(&gpus);
    while (gpu && gpu->context != context)
        gpu = LIST_NEXT(gpu, link);
    if (!gpu && (gpu = calloc(1, sizeof(*gpu)))) {
        gpu->context = context;
        LIST_INSERT_HEAD(&gpus, gpu, link);
    }
    return gpu;
}

/* The kernels are loaded at open, because loading one later can wait for the whole device. */
static int join_gpu(struct cuda *c, bool needs_kernels, struct rd_error *err)
{
    pthread_mutex_lock(&gpus_lock);
    c->gpu = find_or_add_gpu(c->context);
    if (c->gpu)
        c->gpu->users++;
    int status = c->gpu && needs_kernels ? load_kernels(c->gpu) : 0;
    pthread_mutex_unlock(&gpus_lock);
    c->device.can_digest = needs_kernels;
    return c->gpu ? check(status, "loading the kernels", err) : rd_fail_memory(err);
}

static int create_resources(struct cuda *c, const struct rd_device_setup *setup, struct rd_error *err)
{
    int rc = join_gpu(c, setup->captures, err);
    if (rc < 0)
        return rc;
    int status = cu.StreamCreate(&c->device.copy_stream, RD_CU_STREAM_NON_BLOCKING);
    if (status || !setup->staging)
        return check(status, "cuStreamCreate", err);
    status = pin_range(c, setup->staging, setup->staging_bytes);
    return check(status, "pinning the staging pool (try a lower staging_size)", err);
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

static int ask_about_pointer(uintptr_t device, uint64_t address, struct rd_address_range *range, struct rd_error *err)
{
    unsigned type = 0, is_managed = 0;
    int ordinal = 0;
    uint64_t start = 0;
    size_t nbytes = 0;
    int attributes[] = {RD_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, RD_CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        RD_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, RD_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        RD_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&type, &is_managed, &ordinal, &start, &nbytes};
    if (cu.PointerGetAttributes(rd_countof(attributes), attributes, values, address) || !type)
        return rd_fail(err, -EINVAL, "the tensor reaches outside CUDA memory");
    if (type == RD_CU_MEMORYTYPE_DEVICE && !is_managed && (uintptr_t)ordinal != device)
        return rd_fail(err, -EINVAL, "its memory is on CUDA device %d, but its device_index is %" PRIuPTR, ordinal,
                       device);
    *range = (struct rd_address_range){.start = start, .end = start + nbytes};
    return 0;
}

static int check_pointer(struct rd_device *device, uint64_t address, uint64_t now_ns, uint64_t *range_end,
                         struct rd_error *err)
{
    struct rd_known_ranges *known = &((struct cuda *)device)->gpu->known;
    if (rd_known_ranges_find(known, address, now_ns, range_end))
        return 0;
    struct rd_address_range found;
    int rc = ask_about_pointer(device->id.device, address, &found, err);
    if (rc < 0)
        return rc;
    rd_known_ranges_add(known, found);
    *range_end = found.end;
    return 0;
}

/* A bad pointer would fault in the caller's stream, and that error sticks to its context. */
static int check_pointers(struct rd_device *device, const struct rd_view *view, struct rd_error *err)
{
    uint64_t origin = (uintptr_t)view->base + view->offset_bytes;
    uint64_t last = origin + (uint64_t)view->end_bytes - 1;
    uint64_t now_ns = rd_now_ns();
    uint64_t range_end;
    int rc = check_pointer(device, origin + (uint64_t)view->low_bytes, now_ns, &range_end, err);
    if (rc < 0 || last < range_end)
        return rc;
    /* Strides may step over a gap between two allocations, but contiguous bytes may not. */
    for (uint64_t end = 0; rc == 0 && rd_view_is_contiguous(view) && range_end > end && range_end <= last;) {
        end = range_end;
        rc = end > origin ? check_pointer(device, end, now_ns, &range_end, err) : 0;
    }
    return rc < 0 ? rc : check_pointer(device, last, now_ns, &range_end, err);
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
        rc = check_pointers(device, view, err);
    leave_context(saved);
    return rc == 0 && !saved.moved ? RD_IN_CONTEXT : rc;
}

struct launch {
    uint32_t kernel, groups;
    void *stream;
    void **arguments;
    bool in_context;
};

static int launch(struct rd_device *device, struct launch l, struct rd_error *err)
{
    void *kernel = ((struct cuda *)device)->gpu->kernels[l.kernel];
    struct thread_state saved = l.in_context ? (struct thread_state){} : enter_context(device, false);
    int status = cu.LaunchKernel(kernel, l.groups, 1, 1, RD_GROUP_THREADS, 1, 1, 0, l.stream, l.arguments, NULL);
    leave_context(saved);
    return check(status, "launching a kernel", err);
}

static int launch_histogram(struct rd_device *device, const struct rd_capture *c, struct rd_plan plan,
                            struct rd_error *err)
{
    uint64_t from = (uintptr_t)c->view->base, to = 0;
    struct rd_outputs out = c->outputs;
    rd_histogram_plan(c, &plan);
    struct launch l = {
        .kernel = RD_KERNEL_HISTOGRAM,
        .groups = (uint32_t)plan.groups,
        .stream = c->stream,
        .arguments = (void *[]){&from, &to, &out.result, &out.zeros, &out.arrivals, &out.graph_switch, &plan},
        .in_context = c->in_context,
    };
    return launch(device, l, err);
}

static int cuda_capture(struct rd_device *device, const struct rd_capture *c, struct rd_error *err)
{
    uint64_t from = (uintptr_t)c->view->base;
    uint64_t to = c->to ? (uintptr_t)c->to->base : 0;
    struct rd_outputs out = c->outputs;
    struct rd_plan plan;
    rd_capture_plan(c, from + c->view->offset_bytes, &plan);
    int rc = c->wants_histogram ? launch_histogram(device, c, plan, err) : 0;
    if (rc < 0)
        return rc;
    struct launch l = {
        .kernel = rd_kernel_for(c->work, c->dtype),
        .groups = (uint32_t)plan.groups,
        .stream = c->stream,
        .arguments = (void *[]){&from, &to, &out.result, &out.parts, &out.arrivals, &out.graph_switch, &plan},
        .in_context = c->in_context,
    };
    return launch(device, l, err);
}

static int launch_items(struct rd_device *device, const struct rd_batch *batch, uint32_t kernel, uint64_t scratch,
                        struct rd_error *err)
{
    uint64_t from = 0; /* So an item's `from_bytes` is its address. */
    struct rd_outputs out = batch->outputs;
    const struct rd_batch_item *last = &batch->plan.items[batch->plan.count - 1];
    struct launch l = {
        .kernel = kernel,
        .groups = last->first_group + last->groups,
        .stream = batch->stream,
        .arguments = (void *[]){&from, &out.result, &scratch, &out.arrivals, (void *)&batch->plan},
    };
    return launch(device, l, err);
}

static int cuda_launch_batch(struct rd_device *device, const struct rd_batch *batch, struct rd_error *err)
{
    bool relays = batch->work == RD_WORK_RELAY;
    if (batch->has_histograms) {
        uint32_t kernel = relays ? RD_KERNEL_HISTOGRAM_RELAY : RD_KERNEL_HISTOGRAM_BATCH;
        int rc = launch_items(device, batch, kernel, batch->outputs.zeros, err);
        if (rc < 0)
            return rc;
    }
    return launch_items(device, batch, relays ? RD_KERNEL_RELAY : RD_KERNEL_SUM_BATCH, batch->outputs.parts, err);
}

static int cuda_store(struct rd_device *device, const struct rd_words *words, void *stream, struct rd_error *err)
{
    struct launch l = {
        .kernel = RD_KERNEL_STORE, .groups = 1, .stream = stream, .arguments = (void *[]){(void *)words}};
    return launch(device, l, err);
}

static int cuda_clear(struct rd_device *device, const struct rd_memory *memory, uint64_t nbytes, struct rd_error *err)
{
    struct thread_state saved = enter_context(device, true);
    int status = cu.MemsetD32Async((uintptr_t)memory->base, 0, nbytes / 4, device->copy_stream);
    if (!status)
        status = cu.StreamSynchronize(device->copy_stream);
    leave_context(saved);
    return check(status, "clearing device memory", err);
}

static bool is_done(const struct rd_receipt *receipt)
{
    /* DONE: pairs with the fence in `announce`, in engine/kernels/common.cl. */
    return atomic_load_explicit(&receipt->result->done, memory_order_acquire);
}

/* A fault sticks to the whole context, so our own stream shows it too. */
static void check_health(struct cuda *c)
{
    uint64_t now_ns = rd_now_ns();
    if (c->fault || now_ns < c->next_health_check_ns)
        return;
    c->next_health_check_ns = now_ns + HEALTH_CHECK_PERIOD_NS;
    struct thread_state saved = enter_context(&c->device, true);
    int status = cu.StreamQuery(c->device.copy_stream);
    leave_context(saved);
    c->fault = status == RD_CUDA_ERROR_NOT_READY ? 0 : status;
}

static int cuda_poll(struct rd_device *device, struct rd_receipt *receipt, struct rd_error *err)
{
    struct cuda *c = (struct cuda *)device;
    if (is_done(receipt))
        return 1;
    check_health(c);
    return is_done(receipt) ? 1 : check(c->fault, "work on the GPU", err);
}

static int cuda_record(struct rd_device *device, void **fence, void *stream, struct rd_error *err)
{
    struct thread_state saved = enter_context(device, false);
    int status = *fence ? 0 : cu.EventCreate(fence, RD_CU_EVENT_DISABLE_TIMING);
    if (!status)
        status = cu.EventRecord(*fence, stream);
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

const struct rd_device_ops rd_cuda_ops = {
    .name = "cuda",
    .advice = "Only needed for CUDA tensors: install NVIDIA's driver.",
    .has_addresses = true,
    .has_batches = true,
    .describe = cuda_describe,
    .identify = cuda_identify,
    .open = cuda_open,
    .close = cuda_close,
    .map = cuda_map,
    .unmap = cuda_unmap,
    .admit = cuda_admit,
    .capture = cuda_capture,
    .clear = cuda_clear,
    .launch_batch = cuda_launch_batch,
    .store = cuda_store,
    .poll = cuda_poll,
    .pin = cuda_pin,
    .record = cuda_record,
    .query = cuda_query,
    .destroy = cuda_destroy,
    .fetch = cuda_fetch,
    .settle = cuda_settle,
};
