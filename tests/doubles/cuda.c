/* A stand-in for libcuda.so.1, so that the CUDA back end's logic runs without a GPU. It proves nothing about hardware.
 * Each stream is a thread, device pointers cannot be dereferenced, and any misuse that it can see aborts. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "device/cuda_api.h"
#include "device/view.h"

#define DEVICE_BIT ((uint64_t)1 << 60)
#define INVALID_VALUE 1
#define NOT_FOUND 500

struct task {
    struct task *next;
    void (*run)(struct task *task);
    char *to;
    const char *from;
    uint64_t count, value;
    void (*function)(void *);
    struct rd_pack_plan plan;
};

struct stream {
    pthread_t thread;
    struct task *first, *last;
    uint64_t queued, done;
    bool capturing;
    struct stream *next;
};

struct event {
    struct stream *stream;
    uint64_t after;
};

struct range {
    char *start;
    size_t nbytes;
    bool pinned;
    struct range *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct stream *streams;
static struct range *ranges;
static _Atomic int retained, captures;
static char primary;
static _Thread_local void *current;
static _Thread_local int capture_mode;

static void need_context(void)
{
    assert(current == &primary && retained > 0);
}

/* A call that, in the default mode, ruins a capture that is under way on any thread. */
static void unsafe_in_capture(void)
{
    need_context();
    assert(!captures || capture_mode == RD_CU_STREAM_CAPTURE_MODE_RELAXED);
}

static bool within(const char *start, size_t nbytes, bool pinned)
{
    pthread_mutex_lock(&lock);
    struct range *r = ranges;
    while (r && !(r->pinned == pinned && start >= r->start && start + nbytes <= r->start + r->nbytes))
        r = r->next;
    pthread_mutex_unlock(&lock);
    return r;
}

static char *reach(uint64_t address, size_t nbytes)
{
    assert(address & DEVICE_BIT && within((char *)(address ^ DEVICE_BIT), nbytes, false));
    return (char *)(address ^ DEVICE_BIT);
}

static void add_range(void *start, size_t nbytes, bool pinned)
{
    struct range *r = malloc(sizeof(*r));
    pthread_mutex_lock(&lock);
    *r = (struct range){start, nbytes, pinned, ranges};
    ranges = r;
    pthread_mutex_unlock(&lock);
}

static void remove_range(void *start)
{
    pthread_mutex_lock(&lock);
    struct range **link = &ranges, *r;
    while ((r = *link) && r->start != start)
        link = &r->next;
    assert(r);
    *link = r->next;
    pthread_mutex_unlock(&lock);
    free(r);
}

static void *serve(void *arg)
{
    struct stream *s = arg;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!s->first)
            pthread_cond_wait(&changed, &lock);
        struct task *task = s->first;
        s->first = task->next;
        pthread_mutex_unlock(&lock);
        rd_sleep_ns(20000); /* So that nothing is done by the time its call returns. */
        task->run(task);
        free(task);
        pthread_mutex_lock(&lock);
        s->done++;
        pthread_cond_broadcast(&changed);
    }
    return NULL;
}

static int enqueue(struct stream *s, struct task task)
{
    need_context();
    assert(s && !s->capturing);
    struct task *copy = memcpy(malloc(sizeof(task)), &task, sizeof(task));
    pthread_mutex_lock(&lock);
    *(s->first ? &s->last->next : &s->first) = copy;
    s->last = copy;
    s->queued++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return 0;
}

static void run_copy(struct task *t)
{
    memcpy(t->to, t->from, t->count);
}

static void run_fill(struct task *t)
{
    for (uint64_t i = 0; i < t->count; i++)
        memcpy(t->to + 4 * i, &t->value, 4);
}

static void run_slow_fill(struct task *t)
{
    rd_sleep_ns(100 * RD_MS);
    run_fill(t);
}

static void run_function(struct task *t)
{
    t->function(t->to);
}

static void run_pack(struct task *t)
{
    const struct rd_pack_plan *p = &t->plan;
    for (uint64_t i = 0; i < p->count; i++) {
        uint64_t from = (uintptr_t)t->from + p->from_bytes, rest = p->first + i;
        for (uint32_t d = p->ndim; d--; rest /= p->shape[d])
            from += rest % p->shape[d] * (uint64_t)p->strides_bytes[d];
        assert(from % p->unit_bytes == 0);
        memcpy(t->to + i * p->unit_bytes, reach(from, p->unit_bytes), p->unit_bytes);
    }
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
    *count = 1;
    return 0;
}

static int DeviceGet(int *device, int ordinal)
{
    *device = 0;
    return ordinal ? INVALID_VALUE : 0;
}

static int DeviceGetName(char *name, int size, int device)
{
    strncpy(name, "test double", (size_t)size);
    return 0;
}

static int DevicePrimaryCtxRetain(void **context, int device)
{
    *context = &primary;
    retained++;
    return 0;
}

static int DevicePrimaryCtxRelease(int device)
{
    return retained-- > 0 ? 0 : INVALID_VALUE;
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
    struct stream *s = stream;
    unsafe_in_capture();
    pthread_mutex_lock(&lock);
    for (uint64_t queued = s->queued; s->done < queued;)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
    return 0;
}

static int MemAlloc(uint64_t *address, size_t nbytes)
{
    unsafe_in_capture();
    void *memory = aligned_alloc(256, rd_round_up(nbytes, 256));
    add_range(memory, nbytes, false);
    *address = (uintptr_t)memory | DEVICE_BIT;
    return 0;
}

static int MemFree(uint64_t address)
{
    pthread_mutex_lock(&lock);
    struct stream *all = streams;
    pthread_mutex_unlock(&lock);
    for (; all; all = all->next)
        StreamSynchronize(all);
    char *memory = reach(address, 0);
    remove_range(memory);
    free(memory);
    return 0;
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
    unsafe_in_capture();
    remove_range(start);
    return 0;
}

static int MemcpyDtoDAsync(uint64_t to, uint64_t from, size_t nbytes, void *stream)
{
    return enqueue(stream, (struct task){NULL, run_copy, reach(to, nbytes), reach(from, nbytes), nbytes});
}

static int MemcpyDtoHAsync(void *to, uint64_t from, size_t nbytes, void *stream)
{
    assert(within(to, nbytes, true)); /* The real one would wait instead. */
    return enqueue(stream, (struct task){NULL, run_copy, to, reach(from, nbytes), nbytes});
}

static int MemcpyHtoDAsync(uint64_t to, const void *from, size_t nbytes, void *stream)
{
    return enqueue(stream, (struct task){NULL, run_copy, reach(to, nbytes), from, nbytes});
}

static int MemsetD32Async(uint64_t to, unsigned value, size_t count, void *stream)
{
    return enqueue(stream, (struct task){NULL, run_fill, reach(to, 4 * count), NULL, count, value});
}

static int LaunchHostFunc(void *stream, void (*function)(void *), void *arg)
{
    return enqueue(stream, (struct task){NULL, run_function, arg, .function = function});
}

static int StreamCreate(void **stream, unsigned flags)
{
    need_context();
    assert(flags == RD_CU_STREAM_NON_BLOCKING);
    struct stream *s = *stream = calloc(1, sizeof(*s));
    pthread_mutex_lock(&lock);
    s->next = streams;
    streams = s;
    pthread_mutex_unlock(&lock);
    return pthread_create(&s->thread, NULL, serve, s);
}

static int StreamDestroy(void *stream)
{
    need_context();
    return 0;
}

static int StreamIsCapturing(void *stream, int *status)
{
    need_context();
    *status = ((struct stream *)stream)->capturing;
    return 0;
}

static int StreamBeginCapture(struct stream *s, int mode)
{
    s->capturing = true;
    captures++;
    return 0;
}

static int StreamEndCapture(struct stream *s, void **graph)
{
    s->capturing = false;
    captures--;
    return 0;
}

static int EventCreate(void **event, unsigned flags)
{
    need_context();
    *event = calloc(1, sizeof(struct event));
    return 0;
}

static int EventDestroy(void *event)
{
    need_context();
    free(event);
    return 0;
}

static int EventRecord(void *event, void *stream)
{
    struct stream *s = stream;
    need_context();
    assert(!s->capturing);
    pthread_mutex_lock(&lock);
    *(struct event *)event = (struct event){s, s->queued};
    pthread_mutex_unlock(&lock);
    return 0;
}

static int EventQuery(void *event)
{
    struct event *e = event;
    unsafe_in_capture();
    assert(e->stream); /* The real one would call it complete. */
    pthread_mutex_lock(&lock);
    bool fired = e->stream->done >= e->after;
    pthread_mutex_unlock(&lock);
    return fired ? 0 : RD_CUDA_ERROR_NOT_READY;
}

static int ModuleLoadData(void **module, const void *ptx)
{
    unsafe_in_capture();
    *module = (void *)ptx;
    return 0;
}

static int ModuleUnload(void *module)
{
    unsafe_in_capture();
    return 0;
}

static int ModuleGetFunction(void **function, void *module, const char *name)
{
    *function = strstr(module, name);
    return *function ? 0 : NOT_FOUND;
}

static int LaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned depth, unsigned shared, void *stream, void **args, void **extra)
{
    assert(x && y && z && width * height * depth <= 1024);
    uint64_t first = *(uint64_t *)args[0];
    if (!strncmp(function, "slow", 4))
        return enqueue(stream, (struct task){NULL, run_slow_fill, reach(first, 4), NULL, *(uint32_t *)args[2],
                                             *(uint32_t *)args[1]});
    const struct rd_pack_plan *plan = args[2];
    char *to = reach(*(uint64_t *)args[1] + plan->to_bytes, plan->count * plan->unit_bytes);
    return enqueue(stream, (struct task){NULL, run_pack, to, (char *)first, .plan = *plan});
}

__attribute__((visibility("default"))) int cuGetProcAddress(const char *name, void **function, int version,
                                                            uint64_t flags);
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
    return *function ? 0 : NOT_FOUND;
}
