/* A stand-in for libcuda.so.1. It runs no PTX: it knows the kernels by name, and does what they are meant to.
 * It keeps counts, which double_count() returns. With DOUBLE_NO_KERNELS set, it cannot load a module. */
#include "device/cuda_api.h"
#include "kernels.h"

#define INVALID_VALUE 1
#define NOT_FOUND 500
#define LAUNCH_FAILED 719

#define LEGACY_STREAM ((void *)1)
#define PER_THREAD_STREAM ((void *)2)

static _Atomic uint64_t calls, launches, modules, pointer_queries;
static _Atomic int captures;
static thread_local int capture_mode;

/* A call that, in the default mode, ruins a capture that is under way on any thread. */
static int unsafe_in_capture(void)
{
    assert(!captures || capture_mode == RD_CU_STREAM_CAPTURE_MODE_RELAXED);
    return enter();
}

/* The special handles stand for streams of the current context. */
static struct stream *stream_of(void *handle)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct stream *legacy[DEVICES];
    static thread_local struct stream *per_thread[DEVICES];
    if (handle && handle != LEGACY_STREAM && handle != PER_THREAD_STREAM)
        return handle;
    enter();
    struct stream **stream = &(handle == PER_THREAD_STREAM ? per_thread : legacy)[current - contexts];
    pthread_mutex_lock(&lock);
    if (!*stream)
        *stream = stream_create();
    pthread_mutex_unlock(&lock);
    return *stream;
}

static int Init(unsigned flags)
{
    calls++;
    return 0;
}

static int GetErrorName(int error, const char **name)
{
    calls++;
    *name = "CUDA_ERROR_OF_THE_DOUBLE";
    return 0;
}

static int DeviceGetCount(int *count)
{
    calls++;
    *count = DEVICES;
    return 0;
}

static int DeviceGet(int *device, int ordinal)
{
    calls++;
    *device = ordinal;
    return ordinal < DEVICES ? 0 : INVALID_VALUE;
}

static int DeviceGetName(char *name, int size, int device)
{
    calls++;
    strncpy(name, "test double", (size_t)size);
    return 0;
}

static int DevicePrimaryCtxRetain(void **context, int device)
{
    calls++;
    *context = &contexts[device];
    contexts[device].retained++;
    return 0;
}

static int DevicePrimaryCtxRelease(int device)
{
    calls++;
    return contexts[device].retained-- > 0 ? 0 : INVALID_VALUE;
}

static int CtxGetCurrent(void **context)
{
    calls++;
    *context = current;
    return 0;
}

static int CtxSetCurrent(void *context)
{
    calls++;
    current = context;
    return 0;
}

static int ThreadExchangeStreamCaptureMode(int *mode)
{
    calls++;
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

/* As in the driver, a pointer that is not known is no error, and has a type of 0. */
static int PointerGetAttributes(unsigned count, int *attributes, void **values, uint64_t address)
{
    calls++;
    pointer_queries++;
    struct range range = {};
    bool found = address & DEVICE_BIT && find_range((char *)(address ^ DEVICE_BIT), &range);
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == RD_CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)values[i] = !found ? 0 : range.owner ? RD_CU_MEMORYTYPE_DEVICE : 1;
        else if (attributes[i] == RD_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)values[i] = range.owner ? (int)(range.owner - contexts) : 0;
        else if (attributes[i] == RD_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
            *(uint64_t *)values[i] = (uintptr_t)range.start | DEVICE_BIT;
        else if (attributes[i] == RD_CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            *(size_t *)values[i] = range.nbytes;
        else
            assert(attributes[i] == RD_CU_POINTER_ATTRIBUTE_IS_MANAGED);
    }
    return 0;
}

static int StreamSynchronize(void *stream)
{
    calls++;
    unsafe_in_capture();
    return stream_sync(stream_of(stream));
}

static int StreamQuery(void *stream)
{
    calls++;
    int error = unsafe_in_capture();
    return error ? error : stream_is_idle(stream_of(stream)) ? 0 : RD_CUDA_ERROR_NOT_READY;
}

static int MemAlloc(uint64_t *address, size_t nbytes)
{
    calls++;
    int error = unsafe_in_capture();
    return error ? error : (*address = device_alloc(nbytes)) ? 0 : RD_CUDA_ERROR_OUT_OF_MEMORY;
}

static int MemFree(uint64_t address)
{
    calls++;
    device_free(address);
    return unsafe_in_capture();
}

static int MemHostRegister(void *start, size_t nbytes, unsigned flags)
{
    calls++;
    unsafe_in_capture();
    if (within(start, 1, true))
        return RD_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    add_range(start, nbytes, true);
    return 0;
}

static int MemHostUnregister(void *start)
{
    calls++;
    remove_range(start);
    return unsafe_in_capture();
}

static int MemHostGetDevicePointer(uint64_t *address, void *host, unsigned flags)
{
    calls++;
    assert(within(host, 1, true) && !flags);
    *address = (uintptr_t)host | DEVICE_BIT;
    return enter();
}

static int MemcpyAsync(uint64_t to, uint64_t from, size_t nbytes, void *stream)
{
    calls++;
    return enqueue(stream_of(stream), (struct task){run_copy, reach(to, nbytes), reach(from, nbytes), nbytes});
}

static int MemcpyDtoHAsync(void *to, uint64_t from, size_t nbytes, void *stream)
{
    calls++;
    assert(within(to, nbytes, true)); /* The real one would wait instead. */
    return enqueue(stream_of(stream), (struct task){run_copy, to, reach(from, nbytes), nbytes});
}

static int MemcpyHtoDAsync(uint64_t to, const void *from, size_t nbytes, void *stream)
{
    calls++;
    return enqueue(stream_of(stream), (struct task){run_copy, reach(to, nbytes), from, nbytes});
}

static int MemsetD32Async(uint64_t to, unsigned value, size_t count, void *stream)
{
    return enqueue(stream_of(stream), (struct task){run_fill, reach(to, 4 * count), NULL, count, value});
}

static int LaunchHostFunc(void *stream, void (*function)(void *), void *arg)
{
    return enqueue(stream_of(stream), (struct task){run_function, arg, .function = function});
}

static int StreamCreate(void **stream, unsigned flags)
{
    calls++;
    assert(flags == RD_CU_STREAM_NON_BLOCKING);
    *stream = stream_create();
    return 0;
}

static int StreamDestroy(void *stream)
{
    calls++;
    return enter();
}

static int StreamIsCapturing(void *stream, int *status)
{
    calls++;
    *status = stream_of(stream)->capture != NULL;
    return enter();
}

static int StreamBeginCapture(struct stream *s, int mode)
{
    s->capture = calloc(1, sizeof(*s->capture));
    captures++;
    return 0;
}

static int StreamEndCapture(struct stream *s, void **graph)
{
    *graph = s->capture;
    s->capture = NULL;
    captures--;
    return 0;
}

static int GraphInstantiateWithFlags(void **launchable, void *graph, unsigned long long flags)
{
    *launchable = graph;
    return 0;
}

static int GraphLaunch(struct graph *graph, void *stream)
{
    for (size_t i = 0; i < graph->count; i++)
        enqueue(stream_of(stream), graph->tasks[i]);
    return enter();
}

static void note_time(void *event)
{
    ((struct event *)event)->fired_ns = rd_now_ns();
}

static int EventElapsedTime(float *milliseconds, struct event *start, struct event *end)
{
    assert(start->fired_ns && end->fired_ns);
    *milliseconds = (float)(end->fired_ns - start->fired_ns) / RD_MS;
    return enter();
}

static int EventCreate(void **event, unsigned flags)
{
    calls++;
    *event = event_create();
    ((struct event *)*event)->is_timed = !(flags & RD_CU_EVENT_DISABLE_TIMING);
    return 0;
}

static int EventDestroy(void *event)
{
    calls++;
    free(event);
    return enter();
}

static int EventRecord(void *event, void *stream)
{
    calls++;
    int error = event_record(event, stream_of(stream));
    return error || !((struct event *)event)->is_timed ? error : LaunchHostFunc(stream, note_time, event);
}

static int EventQuery(void *event)
{
    calls++;
    int fired;
    unsafe_in_capture();
    int error = event_query(event, &fired);
    return error ? error : fired ? 0 : RD_CUDA_ERROR_NOT_READY;
}

struct module {
    bool loaded;
    const char *ptx;
    struct context *context;
};

struct function {
    struct module *module;
    const char *name;
};

static int ModuleLoadData(void **module, const void *ptx)
{
    calls++;
    if (getenv("DOUBLE_NO_KERNELS"))
        return INVALID_VALUE;
    modules++;
    *module = memcpy(malloc(sizeof(struct module)), &(struct module){true, ptx, current}, sizeof(struct module));
    return unsafe_in_capture();
}

static int ModuleUnload(void *module)
{
    calls++;
    ((struct module *)module)->loaded = false;
    return unsafe_in_capture();
}

static int ModuleGetFunction(void **function, void *module, const char *name)
{
    calls++;
    *function = memcpy(malloc(sizeof(struct function)), &(struct function){module, name}, sizeof(struct function));
    return strstr(((struct module *)module)->ptx, name) ? 0 : NOT_FOUND;
}

/* The copy is never freed, since a graph may run it at any time. */
static const void *keep(const void *argument, size_t nbytes)
{
    return memcpy(malloc(nbytes), argument, nbytes);
}

typedef void kernel_function(struct task *task);

/* NULL for a kernel that takes no batch. */
static kernel_function *batch_kernel(const char *name)
{
    if (!strcmp(name, "rd_relay"))
        return run_relay;
    if (!strcmp(name, "rd_sum_batch"))
        return run_sum_batch;
    if (!strcmp(name, "rd_histogram_relay"))
        return run_histogram_relay;
    return !strcmp(name, "rd_histogram_batch") ? run_histogram_batch : NULL;
}

static kernel_function *tensor_kernel(const char *name)
{
    if (!strcmp(name, "rd_pack"))
        return run_pack;
    return !strcmp(name, "rd_histogram") ? run_histogram : run_digest;
}

static struct task task_of_kernel(const char *name, void **args)
{
    uint64_t *const *words = (uint64_t *const *)args;
    if (!strcmp(name, "rd_store"))
        return (struct task){.run = run_store, .argument = keep(args[0], sizeof(struct rd_words))};
    if (batch_kernel(name))
        return (struct task){
            .run = batch_kernel(name),
            .from = (char *)*words[0],
            .outputs = {.result = *words[1], .parts = *words[2], .arrivals = *words[3]},
            .argument = keep(args[4], sizeof(struct rd_batch_plan)),
        };
    return (struct task){
        .run = tensor_kernel(name),
        .from = (char *)*words[0],
        .to = (char *)*words[1],
        .outputs = {.result = *words[2], .parts = *words[3], .arrivals = *words[4], .graph_switch = *words[5]},
        .plan = *(struct rd_plan *)args[6],
    };
}

static int LaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared, void *stream, void **args, void **extra)
{
    calls++;
    const struct function *f = function;
    assert(x && y * z * height * depth == 1 && width <= 1024 && f->module->context == current);
    if (!strcmp(f->name, "fault"))
        return enqueue(stream_of(stream), (struct task){run_fault, .value = LAUNCH_FAILED});
    uint64_t first = *(uint64_t *)args[0];
    if (!strcmp(f->name, "slow"))
        return enqueue(stream_of(stream),
                       (struct task){run_slow_fill, reach(first, 4), NULL, *(uint32_t *)args[2], *(uint32_t *)args[1]});
    assert(width == RD_GROUP_THREADS);
    launches++;
    struct task task = task_of_kernel(f->name, args);
    task.count = x;
    task.held = &f->module->loaded;
    return enqueue(stream_of(stream), task);
}

EXPORT uint64_t double_count(const char *name);
uint64_t double_count(const char *name)
{
    const struct {
        const char *name;
        uint64_t count;
    } counts[] = {
        {"calls", calls},
        {"launches", launches},
        {"modules", modules},
        {"pointer queries", pointer_queries},
        {"allocated bytes", allocated_bytes},
        {"tensor bytes read", tensor_bytes_read},
        {"result bytes sent", result_bytes_sent},
    };
    for (size_t i = 0; i < rd_countof(counts); i++)
        if (!strcmp(counts[i].name, name))
            return counts[i].count;
    abort();
}

EXPORT int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);
int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
#define OFFER(ours, ...) *function = strcmp(name, "cu" #ours) ? *function : (void *)(int (*)(__VA_ARGS__)){ours};
    assert(version >= 11030);
    *function = NULL;
    RD_CU_FUNCTIONS(OFFER)
    OFFER(LaunchHostFunc, void *, void (*)(void *), void *)
    OFFER(StreamBeginCapture, struct stream *, int)
    OFFER(StreamEndCapture, struct stream *, void **)
    OFFER(GraphInstantiateWithFlags, void **, void *, unsigned long long)
    OFFER(EventElapsedTime, float *, struct event *, struct event *)
    OFFER(GraphLaunch, struct graph *, void *)
    return *function ? 0 : NOT_FOUND;
}
