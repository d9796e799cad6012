/* A stand-in for libacl_rt.so. With DOUBLE_OLD_RELEASE set, it cannot pin memory that it has not allocated. */
#include <sys/utsname.h>

#include "device/ascend_api.h"
#include "runtime.h"

#define NO_MEMORY 207001
#define NOT_SUPPORTED 207000
#define TASK_FAILED 507015

static void (*listener)(void *info);

#define DECLARE(name, ...) EXPORT int aclrt##name(__VA_ARGS__);
RD_ACL_FUNCTIONS(DECLARE)
RD_ACL_NEWER_FUNCTIONS(DECLARE)
DECLARE(SetDevice, int)

enum { DeviceId, StreamId, TaskId, ThreadId, ErrorCode };
#define GETTER(name)                                                     \
    EXPORT uint32_t aclrtGet##name##FromExceptionInfo(const void *info); \
    uint32_t aclrtGet##name##FromExceptionInfo(const void *info)         \
    {                                                                    \
        return ((const uint32_t *)info)[name];                           \
    }
RD_ACL_EXCEPTION_FIELDS(GETTER)

int aclrtSetDevice(int device)
{
    assert(device < DEVICES);
    (current = &contexts[device])->retained++;
    return 0;
}

int aclrtGetCurrentContext(void **context)
{
    *context = current;
    return !current;
}

int aclrtSetCurrentContext(void *context)
{
    assert(context);
    current = context;
    return 0;
}

int aclrtMalloc(void **memory, size_t nbytes, int policy)
{
    enter();
    return (*memory = (void *)device_alloc(nbytes)) ? 0 : NO_MEMORY;
}

int aclrtFree(void *memory)
{
    enter();
    device_free((uintptr_t)memory);
    return 0;
}

/* It is no better aligned than it has to be. */
int aclrtMallocHost(void **memory, size_t nbytes)
{
    enter();
    *memory = (char *)aligned_alloc(128, rd_round_up(nbytes + RD_ACL_ALIGN, 128)) + RD_ACL_ALIGN;
    add_range(*memory, nbytes, true);
    return 0;
}

int aclrtFreeHost(void *memory)
{
    aclrtHostUnregister(memory);
    free((char *)memory - RD_ACL_ALIGN);
    return 0;
}

int aclrtHostRegisterV2(void *start, uint64_t nbytes, uint32_t flags)
{
    enter();
    assert((uintptr_t)start % 4096 == 0 && flags == RD_ACL_HOST_PINNED);
    struct utsname system;
    uname(&system);
    assert(strverscmp(system.release, "5.11") >= 0); /* An older kernel takes only what aclrtMallocHost gave. */
    if (getenv("DOUBLE_OLD_RELEASE") || within(start, 1, true))
        return NOT_SUPPORTED;
    add_range(start, nbytes, true);
    return 0;
}

int aclrtHostUnregister(void *start)
{
    enter();
    remove_range(start);
    return 0;
}

static char *end_of_copy(const void *address, size_t nbytes, bool host)
{
    assert((uintptr_t)address % RD_ACL_ALIGN == 0 && (!host || within(address, nbytes, true)));
    return host ? (char *)address : reach((uintptr_t)address, nbytes);
}

int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t nbytes, int kind, void *stream)
{
    assert(nbytes && nbytes <= room);
    return enqueue(stream, (struct task){run_copy, end_of_copy(to, nbytes, kind == RD_ACL_TO_HOST),
                                         end_of_copy(from, nbytes, kind == RD_ACL_TO_DEVICE), nbytes});
}

int aclrtCreateStream(void **stream)
{
    *stream = stream_create();
    return 0;
}

int aclrtDestroyStream(void *stream)
{
    return enter();
}

int aclrtSynchronizeStream(void *stream)
{
    return stream_sync(stream);
}

int aclrtCreateEventExWithFlag(void **event, uint32_t flags)
{
    assert(flags == RD_ACL_EVENT_FOR_PROGRESS);
    *event = event_create();
    return 0;
}

int aclrtDestroyEvent(void *event)
{
    free(event);
    return enter();
}

int aclrtRecordEvent(void *event, void *stream)
{
    return event_record(event, stream);
}

/* An event that has failed reads as not ready. */
int aclrtQueryEventStatus(void *event, int *fired)
{
    int error = event_query(event, fired);
    return *fired ? error : 0;
}

int aclrtSynchronizeEventWithTimeout(void *event, int32_t timeout_ms)
{
    assert(timeout_ms > 0);
    rd_sleep_ns((uint64_t)timeout_ms * RD_MS);
    int fired;
    int error = event_query(event, &fired);
    return error || fired ? error : RD_ACL_EVENT_TIMEOUT;
}

int aclrtExceptionInfoCallbackRegister(void (*callback)(void *))
{
    assert(!listener);
    listener = callback;
    return 0;
}

/* The tests' own kernels: "fill", "slow", "call" and "fault". */
EXPORT int double_launch(const char *kernel, void *stream, void *memory, uint32_t value, uint32_t count,
                         void (*function)(void *));
int double_launch(const char *kernel, void *stream, void *memory, uint32_t value, uint32_t count,
                  void (*function)(void *))
{
    static uint32_t info[] = {[DeviceId] = 0, [StreamId] = 3, [TaskId] = 9, [ThreadId] = 1, [ErrorCode] = TASK_FAILED};
    if (!strcmp(kernel, "fault"))
        return enqueue(stream, (struct task){run_fault, (char *)info, .value = TASK_FAILED, .function = listener});
    if (!strcmp(kernel, "call"))
        return enqueue(stream, (struct task){run_function, memory, .function = function});
    return enqueue(stream, (struct task){strcmp(kernel, "slow") ? run_fill : run_slow_fill,
                                         reach((uintptr_t)memory, (size_t)4 * count), NULL, count, value});
}
