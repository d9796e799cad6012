/* A stand-in for libcuda.so.1. It runs no PTX: it knows the kernels by name, and does what they are meant to. */
#include "device/cuda_api.h"
#include "runtime.h"
#include "stats/partial.h"

#define INVALID_VALUE 1
#define NOT_FOUND 500
#define LAUNCH_FAILED 719

static _Atomic int captures;
static _Thread_local int capture_mode;

/* A call that, in the default mode, ruins a capture that is under way on any thread. */
static int unsafe_in_capture(void)
{
    assert(!captures || capture_mode == RD_CU_STREAM_CAPTURE_MODE_RELAXED);
    return enter();
}

static void gather(const struct task *t, char *to)
{
    const struct rd_pack_plan *p = &t->plan;
    assert(*t->held); /* Its module is still loaded. */
    for (uint64_t i = 0; i < p->count; i++) {
        uint64_t from = (uintptr_t)t->from + p->from_bytes, rest = p->first + i;
        for (uint32_t d = p->ndim; d--; rest /= p->shape[d])
            from += rest % p->shape[d] * (uint64_t)p->strides_bytes[d];
        assert(from % p->unit_bytes == 0);
        memcpy(to + i * p->unit_bytes, reach(from, p->unit_bytes), p->unit_bytes);
    }
}

static void run_pack(struct task *t)
{
    gather(t, reach((uintptr_t)t->to, t->plan.count * t->plan.unit_bytes));
}

static int64_t order_of(uint32_t dtype, union rd_number x)
{
    uint32_t family = rd_dtypes[dtype].family;
    return family == RD_FAMILY_UNSIGNED           ? x.i ^ INT64_MIN
           : family == RD_FAMILY_FLOAT && x.i < 0 ? x.i ^ INT64_MAX
                                                  : x.i;
}

/* The last group gets it all. */
static void run_sum(struct task *t)
{
    struct rd_partial *out = (struct rd_partial *)reach((uintptr_t)t->to, t->count * sizeof(*out));
    uint64_t nbytes = t->plan.count * t->plan.unit_bytes;
    char *packed = malloc(nbytes);
    struct rd_tally tally;
    struct rd_stats s;
    gather(t, packed);
    rd_tally_begin(&tally, t->plan.dtype);
    rd_tally_add(&tally, rd_kernels(), packed, nbytes);
    rd_tally_end(&tally, &s);
    free(packed);
    for (uint64_t i = 1; i < t->count; i++)
        *out++ = (struct rd_partial){.low = INT64_MAX, .high = INT64_MIN};
    *out = (struct rd_partial){.low = order_of(tally.dtype, tally.min),
                               order_of(tally.dtype, tally.max),
                               s.hash - nbytes,
                               (uint32_t)s.nan,
                               (uint32_t)s.pos_inf,
                               (uint32_t)s.neg_inf,
                               (uint32_t)s.zeros};
    bool large = tally.squares > 0x1p800L, small = tally.squares < 0x1p-800L;
    *(large ? &out->large_sum : &out->sum) = (double)(tally.sum * (large ? 0x1p-600L : 1));
    *(large   ? &out->large_squares
      : small ? &out->small_squares
              : &out->squares) = (double)(tally.squares * (large   ? 0x1p-1200L
                                                           : small ? 0x1p1200L
                                                                   : 1));
}

static int Init(unsigned flags)
{
    return 0;
}

static int GetErrorName(int error, const char **name)
{
    *name = "CUDA_ERROR_OF_THE_DOUBLE";
    return 0;
}

static int DeviceGetCount(int *count)
{
    *count = DEVICES;
    return 0;
}

static int DeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return ordinal < DEVICES ? 0 : INVALID_VALUE;
}

static int DeviceGetName(char *name, int size, int device)
{
    strncpy(name, "test double", (size_t)size);
    return 0;
}

static int DevicePrimaryCtxRetain(void **context, int device)
{
    *context = &contexts[device];
    contexts[device].retained++;
    return 0;
}

static int DevicePrimaryCtxRelease(int device)
{
    return contexts[device].retained-- > 0 ? 0 : INVALID_VALUE;
}

static int CtxGetCurrent(void **context)
{
    *context = current;
    return 0;
}

static int CtxSetCurrent(void *context)
{
    current = context;
    return 0;
}

static int ThreadExchangeStreamCaptureMode(int *mode)
{
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

static int PointerGetAttribute(void *value, int attribute, uint64_t address)
{
    *(unsigned *)value = 2;
    return within((char *)(address ^ DEVICE_BIT), 1, false) ? 0 : INVALID_VALUE;
}

static int StreamSynchronize(void *stream)
{
    unsafe_in_capture();
    return stream_sync(stream);
}

static int MemAlloc(uint64_t *address, size_t nbytes)
{
    int error = unsafe_in_capture();
    return error ? error : (*address = device_alloc(nbytes)) ? 0 : RD_CUDA_ERROR_OUT_OF_MEMORY;
}

static int MemFree(uint64_t address)
{
    device_free(address);
    return unsafe_in_capture();
}

static int MemHostRegister(void *start, size_t nbytes, unsigned flags)
{
    unsafe_in_capture();
    if (within(start, 1, true))
        return RD_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    add_range(start, nbytes, true);
    return 0;
}

static int MemHostUnregister(void *start)
{
    remove_range(start);
    return unsafe_in_capture();
}

static int MemHostGetDevicePointer(uint64_t *address, void *host, unsigned flags)
{
    assert(within(host, 1, true) && !flags);
    *address = (uintptr_t)host | DEVICE_BIT;
    return enter();
}

static int MemcpyAsync(uint64_t to, uint64_t from, size_t nbytes, void *stream)
{
    return enqueue(stream, (struct task){run_copy, reach(to, nbytes), reach(from, nbytes), nbytes});
}

static int MemcpyDtoHAsync(void *to, uint64_t from, size_t nbytes, void *stream)
{
    assert(within(to, nbytes, true)); /* The real one would wait instead. */
    return enqueue(stream, (struct task){run_copy, to, reach(from, nbytes), nbytes});
}

static int MemcpyHtoDAsync(uint64_t to, const void *from, size_t nbytes, void *stream)
{
    return enqueue(stream, (struct task){run_copy, reach(to, nbytes), from, nbytes});
}

static int MemsetD32Async(uint64_t to, unsigned value, size_t count, void *stream)
{
    return enqueue(stream, (struct task){run_fill, reach(to, 4 * count), NULL, count, value});
}

static int LaunchHostFunc(void *stream, void (*function)(void *), void *arg)
{
    return enqueue(stream, (struct task){run_function, arg, .function = function});
}

static int StreamCreate(void **stream, unsigned flags)
{
    assert(flags == RD_CU_STREAM_NON_BLOCKING);
    *stream = stream_create();
    return 0;
}

static int StreamDestroy(void *stream)
{
    return enter();
}

static int StreamIsCapturing(void *stream, int *status)
{
    *status = ((struct stream *)stream)->capture != NULL;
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
    for (int i = 0; i < graph->count; i++)
        enqueue(stream, graph->tasks[i]);
    return enter();
}

static int EventCreate(void **event, unsigned flags)
{
    *event = event_create();
    return 0;
}

static int EventDestroy(void *event)
{
    free(event);
    return enter();
}

static int EventRecord(void *event, void *stream)
{
    return event_record(event, stream);
}

static int EventQuery(void *event)
{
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
    *module = memcpy(malloc(sizeof(struct module)), &(struct module){true, ptx, current}, sizeof(struct module));
    return unsafe_in_capture();
}

static int ModuleUnload(void *module)
{
    ((struct module *)module)->loaded = false;
    return unsafe_in_capture();
}

static int ModuleGetFunction(void **function, void *module, const char *name)
{
    *function = memcpy(malloc(sizeof(struct function)), &(struct function){module, name}, sizeof(struct function));
    return strstr(((struct module *)module)->ptx, name) ? 0 : NOT_FOUND;
}

static int LaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared, void *stream, void **args, void **extra)
{
    const struct function *f = function;
    assert(x && y * z * height * depth == 1 && width <= 1024 && f->module->context == current);
    if (!strcmp(f->name, "fault"))
        return enqueue(stream, (struct task){run_fault, .value = LAUNCH_FAILED});
    uint64_t first = *(uint64_t *)args[0];
    if (!strcmp(f->name, "slow"))
        return enqueue(stream,
                       (struct task){run_slow_fill, reach(first, 4), NULL, *(uint32_t *)args[2], *(uint32_t *)args[1]});
    const struct rd_pack_plan *plan = args[2];
    bool sums = !strcmp(f->name, "rd_sum");
    assert(!sums || width == RD_SUM_GROUP);
    return enqueue(stream, (struct task){sums ? run_sum : run_pack, *(char **)args[1] + plan->to_bytes, (char *)first,
                                         x, .held = &f->module->loaded, .plan = *plan});
}

EXPORT int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);
int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
#define OFFER(ours, ...) *function = strcmp(name, "cu" #ours) ? *function : (void *)(int (*)(__VA_ARGS__)){ours};
    assert(version >= 11030);
    *function = NULL;
    RD_CU_FUNCTIONS(OFFER)
    OFFER(MemsetD32Async, uint64_t, unsigned, size_t, void *)
    OFFER(LaunchHostFunc, void *, void (*)(void *), void *)
    OFFER(StreamBeginCapture, struct stream *, int)
    OFFER(StreamEndCapture, struct stream *, void **)
    OFFER(GraphInstantiateWithFlags, void **, void *, unsigned long long)
    OFFER(GraphLaunch, struct graph *, void *)
    return *function ? 0 : NOT_FOUND;
}
