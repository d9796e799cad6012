/* Huawei's Ascend NPUs. Experimental: this has run only against a test double. A base is a device pointer, and a device
 * is the context that is current at the dump.
 *
 * There are no kernels here, and copies must be aligned. So a tensor that is strided or misaligned is packed on the
 * host: all the memory that it spans is copied there in the caller's stream, and the writer packs it. Likewise a
 * misaligned fetch goes to a bounce buffer, and is moved when its fence is seen to fire.
 *
 * An event that has failed reads as not ready, and only a wait for it tells the two apart. After a fault, no event can
 * be asked whether it has fired. So a copy straight to the host is followed by a copy of a marker over its result. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/os.h"
#include "device/ascend_api.h"
#include "device/device.h"

#define MAX_SPAN_BYTES (64 * RD_MIB)
#define MAX_HOST_COPY_BYTES RD_GIB
#define FAILURE_CHECK_PERIOD_NS (100 * RD_MS)
#define MAX_MOVES 1024 /* More than can be in flight. */

struct ascend {
    struct rd_device device;
    void *registered; /* The staging pool, if that could be pinned. */
    void *marker;     /* On the device: a result whose every byte is 0xff. */
    pthread_mutex_t pool_lock;
    struct fence *pool; /* The fences of captures that are over. */
    _Atomic uint64_t host_copy_bytes;
    char *bounce;
    uint64_t bounce_bytes, bounce_at;
    struct move {
        void *to;
        const void *from;
        uint64_t nbytes;
    } moves[MAX_MOVES];
    uint64_t moves_begun, moves_done;
    bool has_failed; /* Some event has. */
};

struct fence {
    void *event;
    uint64_t failure_check_ns; /* When to ask whether it has failed, or 0 before its first query. */
    uint64_t moves;            /* On the copy stream: how many moves had begun when the fence was recorded. */
    char *host_copy;           /* Pinned: the packed bytes, then the span. */
    uint64_t host_copy_bytes, first_byte, nbytes;
    struct rd_view view; /* Of the span. */
    char *to;            /* Where a capture's bytes go. */
    bool to_host;
    struct fence *next; /* In the pool. */
};

static struct rd_acl_runtime acl;
static struct rd_error load_error;
static void (*_Atomic on_exception)(const struct rd_device_exception *exception);

static void forward_exception(void *info)
{
    void (*listener)(const struct rd_device_exception *) = on_exception;
    struct rd_device_exception exception = {
        .size = sizeof(exception),
        .device_index = acl.DeviceId(info),
        .stream_id = acl.StreamId(info),
        .task_id = acl.TaskId(info),
        .thread_id = acl.ThreadId(info),
        .code = acl.ErrorCode(info),
    };
    listener(&exception);
}

static void load(void)
{
    acl.library = dlopen("libacl_rt.so", RTLD_NOW | RTLD_LOCAL);
    if (!acl.library)
        acl.library = dlopen("libascendcl.so", RTLD_NOW | RTLD_LOCAL);
    bool whole = acl.library;
#define SEEK(name, ...) (acl.name = (int (*)(__VA_ARGS__))dlsym(acl.library, "aclrt" #name))
#define NEED(name, ...) whole = whole && SEEK(name, __VA_ARGS__);
    RD_ACL_FUNCTIONS(NEED)
    if (!whole) {
        rd_error_set(&load_error, -ENODEV, false, "no Ascend runtime: %s", dlerror());
        return;
    }
#define WANT(name, ...) SEEK(name, __VA_ARGS__);
#define GETTER(name) \
    whole = whole && (acl.name = (typeof(acl.name))dlsym(acl.library, "aclrtGet" #name "FromExceptionInfo"));
    RD_ACL_NEWER_FUNCTIONS(WANT)
    RD_ACL_EXCEPTION_FIELDS(GETTER)
    if (!whole)
        acl.ExceptionInfoCallbackRegister = NULL;
}

const struct rd_acl_runtime *rd_acl_load(struct rd_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!load_error.code)
        return &acl;
    rd_fail_with(err, &load_error);
    return NULL;
}

static int check(int status, const char *what, struct rd_error *err)
{
    return status ? rd_fail(err, -EIO, "%s failed with Ascend error %d", what, status) : 0;
}

/* Returns the context to go back to, or NULL: a thread cannot go back to having none. */
static void *enter_context(const struct rd_device *device)
{
    void *before = NULL;
    if (acl.GetCurrentContext(&before) == 0 && before == (void *)device->id.context)
        return NULL;
    acl.SetCurrentContext((void *)device->id.context);
    return before;
}

static void leave_context(void *before)
{
    if (before)
        acl.SetCurrentContext(before);
}

static int ascend_describe(char *text, size_t size, struct rd_error *err)
{
    snprintf(text, size, "the runtime loads; this back end is experimental");
    return rd_acl_load(err) ? 0 : -ENODEV;
}

static int ascend_identify(const struct rd_place *place, struct rd_device_id *id, struct rd_error *err)
{
    if (!rd_acl_load(err))
        return -ENODEV;
    if (acl.GetCurrentContext((void **)&id->context) || !id->context)
        return rd_fail(err, -EINVAL, "this thread has no current Ascend context");
    return 0;
}

static void ascend_destroy(struct rd_device *device, void *fence);

static void ascend_close(struct rd_device *device)
{
    struct ascend *a = (struct ascend *)device;
    void *before = enter_context(device);
    if (device->copy_stream) {
        acl.SynchronizeStream(device->copy_stream);
        acl.DestroyStream(device->copy_stream);
    }
    if (a->registered)
        acl.HostUnregister(a->registered);
    if (a->bounce)
        acl.FreeHost(a->bounce);
    if (a->marker)
        acl.Free(a->marker);
    leave_context(before);
    for (struct fence *next; a->pool; a->pool = next) {
        next = a->pool->next;
        ascend_destroy(device, a->pool);
    }
    free(a);
}

static int ascend_map(struct rd_device *device, struct rd_memory *memory, uint64_t nbytes, bool on_host,
                      struct rd_error *err)
{
    void *base;
    int status = on_host ? acl.MallocHost(&base, nbytes) : acl.Malloc(&base, nbytes, 0);
    if (status)
        return rd_fail(err, -ENOMEM, "no %" PRIu64 " bytes for snapshots (Ascend error %d): try a lower arena_size",
                       nbytes, status);
    *memory = (struct rd_memory){.base = base, .host = on_host ? base : NULL, .nbytes = nbytes};
    return 0;
}

static void ascend_unmap(struct rd_device *device, const struct rd_memory *memory)
{
    void *before = enter_context(device);
    if (memory->host)
        acl.FreeHost(memory->host);
    else
        acl.Free(memory->base);
    leave_context(before);
}

/* The host digests all that comes from this device, so it may as well come through the staging pool. */
static bool ascend_pin(struct rd_device *device, void *memory, uint64_t nbytes)
{
    return false;
}

static int make_marker(struct ascend *a)
{
    const size_t nbytes = RD_RESULT_BYTES;
    void *pattern;
    int status = acl.MallocHost(&pattern, nbytes);
    if (status)
        return status;
    memset(pattern, 0xff, nbytes);
    status = acl.Malloc(&a->marker, nbytes, 0);
    if (!status)
        status = acl.MemcpyAsync(a->marker, nbytes, pattern, nbytes, RD_ACL_TO_DEVICE, a->device.copy_stream);
    if (!status)
        status = acl.SynchronizeStream(a->device.copy_stream);
    acl.FreeHost(pattern);
    return status;
}

/* Up to Linux 5.10, the runtime may be given only host memory that it has allocated. */
static bool kernel_can_register(void)
{
    struct utsname system;
    if (uname(&system) < 0)
        return false;
    char *rest;
    long major = strtol(system.release, &rest, 10);
    long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    return major > 5 || (major == 5 && minor > 10);
}

/* Without this, fetches are bounced through memory from aclrtMallocHost. */
static void register_staging(struct ascend *a, const struct rd_device_setup *setup)
{
    if (!acl.HostRegisterV2 || !acl.HostUnregister || !kernel_can_register())
        return;
    if (acl.HostRegisterV2(setup->staging, setup->staging_bytes, RD_ACL_HOST_PINNED) == 0)
        a->registered = setup->staging;
}

static int ascend_open(struct rd_device **out, const struct rd_device_setup *setup, struct rd_error *err)
{
    struct ascend *a = calloc(1, sizeof(*a));
    if (!a)
        return rd_fail_memory(err);
    struct rd_device *device = &a->device;
    device->ops = &rd_ascend_ops;
    pthread_mutex_init(&a->pool_lock, NULL);
    int rc = ascend_identify(&setup->place, &device->id, err);
    if (rc < 0) {
        free(a);
        return rc;
    }
    a->bounce_bytes = 2 * setup->staging_bytes + (uint64_t)MAX_MOVES * 2 * RD_ACL_ALIGN;
    register_staging(a, setup);
    rc = check(acl.CreateStream(&device->copy_stream), "aclrtCreateStream", err);
    if (rc == 0 && setup->captures)
        rc = check(make_marker(a), "allocating a marker", err);
    if (rc < 0) {
        ascend_close(device);
        return rc;
    }
    if (setup->on_exception && acl.ExceptionInfoCallbackRegister &&
        !atomic_exchange(&on_exception, setup->on_exception))
        acl.ExceptionInfoCallbackRegister(forward_exception);
    *out = device;
    return 0;
}

static int ascend_admit(struct rd_device *device, const struct rd_view *view, void *stream, struct rd_error *err)
{
    if (view->ndim && (uint64_t)(view->end_bytes - view->low_bytes) > MAX_SPAN_BYTES)
        return rd_fail(err, -ENOTSUP, "it is strided over more than 64 MiB of Ascend memory: make it contiguous");
    if (view->ndim && rd_relaxed_load(&((struct ascend *)device)->host_copy_bytes) > MAX_HOST_COPY_BYTES)
        return rd_fail(err, -ENOTSUP, "over 1 GiB of strided Ascend tensors wait to be packed: make it contiguous");
    return 0;
}

static struct fence *fence_at(void **fence)
{
    if (!*fence)
        *fence = calloc(1, sizeof(struct fence));
    return *fence;
}

static int ascend_record(struct rd_device *device, void **fence, void *stream, struct rd_error *err)
{
    struct fence *f = fence_at(fence);
    if (!f)
        return rd_fail_memory(err);
    f->failure_check_ns = 0;
    f->moves = stream == device->copy_stream ? ((struct ascend *)device)->moves_begun : 0;
    void *before = enter_context(device);
    int status = f->event ? 0 : acl.CreateEventExWithFlag(&f->event, RD_ACL_EVENT_FOR_PROGRESS);
    if (!status)
        status = acl.RecordEvent(f->event, stream);
    leave_context(before);
    return check(status, "recording an event", err);
}

static int begin_host_pack(struct ascend *a, struct fence *f, const struct rd_capture *c)
{
    const struct rd_view *v = c->view;
    uintptr_t first = (uintptr_t)v->base + v->offset_bytes + (v->ndim ? 0 : c->first_byte);
    uintptr_t low = (first + (uintptr_t)v->low_bytes) / RD_ACL_ALIGN * RD_ACL_ALIGN;
    uint64_t span_bytes = first + (v->ndim ? (uint64_t)v->end_bytes : c->nbytes) - low;
    uint64_t packed_bytes = rd_round_up(c->nbytes, RD_ACL_ALIGN);
    int status = acl.MallocHost((void **)&f->host_copy, packed_bytes + span_bytes);
    if (status)
        return status;
    f->host_copy_bytes = packed_bytes + span_bytes;
    rd_relaxed_add(&a->host_copy_bytes, f->host_copy_bytes);
    f->view = *v;
    f->view.base = f->host_copy + packed_bytes;
    f->view.offset_bytes = first - low;
    f->first_byte = v->ndim ? c->first_byte : 0;
    f->nbytes = c->nbytes;
    return acl.MemcpyAsync(f->host_copy + packed_bytes, span_bytes, (void *)low, span_bytes, RD_ACL_TO_HOST, c->stream);
}

static void free_host_copy(struct ascend *a, struct fence *f)
{
    acl.FreeHost(f->host_copy);
    rd_relaxed_add(&a->host_copy_bytes, -f->host_copy_bytes);
    f->host_copy = NULL;
}

static int finish_host_pack(struct ascend *a, struct fence *f)
{
    struct rd_device *device = &a->device;
    int status = 0;
    if (f->to_host) {
        rd_view_pack(&f->view, f->first_byte, f->nbytes, f->to);
    } else {
        rd_view_pack(&f->view, f->first_byte, f->nbytes, f->host_copy);
        status = acl.MemcpyAsync(f->to, f->nbytes, f->host_copy, f->nbytes, RD_ACL_TO_DEVICE, device->copy_stream);
        if (!status)
            status = acl.SynchronizeStream(device->copy_stream);
    }
    free_host_copy(a, f);
    return status;
}

static int enqueue_copy(struct ascend *a, struct fence *f, const struct rd_capture *c)
{
    const char *from = (const char *)c->view->base + c->view->offset_bytes + c->first_byte;
    f->to = (char *)c->to->base + c->to_bytes;
    int status;
    if (c->view->ndim || (uintptr_t)from % RD_ACL_ALIGN)
        status = begin_host_pack(a, f, c);
    else
        status = acl.MemcpyAsync(f->to, c->nbytes, from, c->nbytes, f->to_host ? RD_ACL_TO_HOST : RD_ACL_WITHIN_DEVICE,
                                 c->stream);
    if (status || !f->to_host)
        return status;
    return acl.MemcpyAsync(c->receipt->result, RD_RESULT_BYTES, a->marker, RD_RESULT_BYTES, RD_ACL_TO_HOST, c->stream);
}

static int ascend_capture(struct rd_device *device, const struct rd_capture *c, struct rd_error *err)
{
    struct ascend *a = (struct ascend *)device;
    sigset_t mask;
    rd_lock_without_signals(&a->pool_lock, &mask);
    c->receipt->state = a->pool;
    if (a->pool)
        a->pool = a->pool->next;
    rd_unlock_with_signals(&a->pool_lock, &mask);

    struct fence *f = fence_at(&c->receipt->state);
    if (!f)
        return rd_fail_memory(err);
    f->to_host = c->to && c->to->host;
    int status = c->to ? enqueue_copy(a, f, c) : 0;
    if (status)
        return check(status, "copying into the arena", err);
    return ascend_record(device, &c->receipt->state, c->stream, err);
}

static void ascend_retire(struct rd_device *device, struct rd_receipt *receipt)
{
    struct ascend *a = (struct ascend *)device;
    struct fence *f = receipt->state;
    pthread_mutex_lock(&a->pool_lock);
    f->next = a->pool;
    a->pool = f;
    pthread_mutex_unlock(&a->pool_lock);
}

/* For an event that is not ready. Returns the error of its stream, or 0. It may wait for a millisecond. */
static int find_failure(struct ascend *a, struct fence *f)
{
    uint64_t now_ns = rd_now_ns();
    if (!f->failure_check_ns)
        f->failure_check_ns = now_ns + (a->has_failed ? 0 : FAILURE_CHECK_PERIOD_NS);
    if (!acl.SynchronizeEventWithTimeout || now_ns < f->failure_check_ns)
        return 0;
    f->failure_check_ns = now_ns + FAILURE_CHECK_PERIOD_NS;
    int status = acl.SynchronizeEventWithTimeout(f->event, 1);
    if (status < RD_ACL_FIRST_INTERNAL_ERROR || status == RD_ACL_EVENT_TIMEOUT || status == RD_ACL_STREAM_TIMEOUT)
        return 0;
    a->has_failed = true;
    return status;
}

static int ascend_query(struct rd_device *device, void *fence, struct rd_error *err)
{
    struct ascend *a = (struct ascend *)device;
    struct fence *f = fence;
    void *before = enter_context(device);
    int fired = 0;
    int status = acl.QueryEventStatus(f->event, &fired);
    if (!status && !fired)
        status = find_failure(a, f);
    if (!status && fired && f->host_copy)
        status = finish_host_pack(a, f);
    leave_context(before);
    if (status)
        return check(status, "work on the NPU", err);
    if (!fired)
        return 0;
    for (; a->moves_done < f->moves; a->moves_done++) {
        const struct move *m = &a->moves[a->moves_done % MAX_MOVES];
        memcpy(m->to, m->from, m->nbytes);
    }
    return 1;
}

static int ascend_poll(struct rd_device *device, struct rd_receipt *receipt, struct rd_error *err)
{
    struct fence *f = receipt->state;
    int rc = ascend_query(device, f, err);
    /* MARKER: the stream copies it after the bytes. */
    if (rc >= 0 || !f->to_host || !atomic_load_explicit(&receipt->result->done, memory_order_acquire))
        return rc;
    if (f->host_copy) {
        void *before = enter_context(device);
        finish_host_pack((struct ascend *)device, f);
        leave_context(before);
    }
    return 1;
}

static void ascend_destroy(struct rd_device *device, void *fence)
{
    struct fence *f = fence;
    void *before = enter_context(device);
    if (f->host_copy)
        free_host_copy((struct ascend *)device, f);
    if (f->event)
        acl.DestroyEvent(f->event);
    leave_context(before);
    free(f);
}

/* What is in flight fits the staging pool, so a circular buffer of twice that size never overwrites it. */
static int bounce(struct ascend *a, void *to, const char *from, uint64_t nbytes)
{
    int status = a->bounce ? 0 : acl.MallocHost((void **)&a->bounce, a->bounce_bytes);
    if (status)
        return status;
    uint64_t lead = (uintptr_t)from % RD_ACL_ALIGN;
    uint64_t room = rd_round_up(lead + nbytes, RD_ACL_ALIGN);
    if (a->bounce_at + room > a->bounce_bytes)
        a->bounce_at = 0;
    char *slot = a->bounce + a->bounce_at;
    a->bounce_at += room;
    a->moves[a->moves_begun++ % MAX_MOVES] = (struct move){.to = to, .from = slot + lead, .nbytes = nbytes};
    return acl.MemcpyAsync(slot, room, from - lead, lead + nbytes, RD_ACL_TO_HOST, a->device.copy_stream);
}

static int ascend_fetch(struct rd_device *device, void *to, const void *base, uint64_t offset, uint64_t nbytes,
                        struct rd_error *err)
{
    struct ascend *a = (struct ascend *)device;
    const char *from = (const char *)base + offset;
    void *before = enter_context(device);
    bool aligned = (uintptr_t)from % RD_ACL_ALIGN == 0 && (uintptr_t)to % RD_ACL_ALIGN == 0;
    int status;
    if (a->registered && aligned)
        status = acl.MemcpyAsync(to, nbytes, from, nbytes, RD_ACL_TO_HOST, device->copy_stream);
    else
        status = bounce(a, to, from, nbytes);
    leave_context(before);
    return check(status, "copying to the host", err);
}

static void ascend_settle(struct rd_device *device)
{
    void *before = enter_context(device);
    acl.SynchronizeStream(device->copy_stream);
    leave_context(before);
}

const struct rd_device_ops rd_ascend_ops = {
    .name = "ascend",
    .advice = "Only needed for Ascend tensors: put CANN's libraries on the library path.",
    .has_addresses = true,
    .describe = ascend_describe,
    .identify = ascend_identify,
    .open = ascend_open,
    .close = ascend_close,
    .map = ascend_map,
    .unmap = ascend_unmap,
    .admit = ascend_admit,
    .capture = ascend_capture,
    .poll = ascend_poll,
    .retire = ascend_retire,
    .pin = ascend_pin,
    .record = ascend_record,
    .query = ascend_query,
    .destroy = ascend_destroy,
    .fetch = ascend_fetch,
    .settle = ascend_settle,
};
