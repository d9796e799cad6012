/* The part of Ascend's runtime that ringdump uses. Every handle is a pointer, and every call returns 0 or an error. */
#ifndef RD_ASCEND_API_H
#define RD_ASCEND_API_H

#include <stddef.h>
#include <stdint.h>

#define RD_ACL_ALIGN 64 /* Of both ends of a copy. */
enum { RD_ACL_TO_DEVICE = 1, RD_ACL_TO_HOST, RD_ACL_WITHIN_DEVICE };
#define RD_ACL_EVENT_FOR_PROGRESS 0x2 /* Events that a stream can wait on, of flag 0x1, are limited in number. */
#define RD_ACL_HOST_PINNED 0x10000000
#define RD_ACL_FIRST_INTERNAL_ERROR                                                   \
    500000 /* Lower codes are about a call's arguments, or what the product supports. \
            */
#define RD_ACL_STREAM_TIMEOUT 507046
#define RD_ACL_EVENT_TIMEOUT 507047

#define RD_ACL_FUNCTIONS(X)                                           \
    X(GetCurrentContext, void **)                                     \
    X(SetCurrentContext, void *)                                      \
    X(Malloc, void **, size_t, int)                                   \
    X(Free, void *)                                                   \
    X(MallocHost, void **, size_t)                                    \
    X(FreeHost, void *)                                               \
    X(MemcpyAsync, void *, size_t, const void *, size_t, int, void *) \
    X(CreateStream, void **)                                          \
    X(DestroyStream, void *)                                          \
    X(SynchronizeStream, void *)                                      \
    X(CreateEventExWithFlag, void **, uint32_t)                       \
    X(DestroyEvent, void *)                                           \
    X(RecordEvent, void *, void *)                                    \
    X(QueryEventStatus, void *, int *)

/* Only newer releases have these. */
#define RD_ACL_NEWER_FUNCTIONS(X)                   \
    X(HostRegisterV2, void *, uint64_t, uint32_t)   \
    X(SynchronizeEventWithTimeout, void *, int32_t) \
    X(HostUnregister, void *)                       \
    X(ExceptionInfoCallbackRegister, void (*)(void *))
#define RD_ACL_EXCEPTION_FIELDS(X) X(DeviceId) X(StreamId) X(TaskId) X(ThreadId) X(ErrorCode)

struct rd_acl_runtime {
#define RD_ACL_MEMBER(name, ...) int (*name)(__VA_ARGS__);
#define RD_ACL_GETTER(name) uint32_t (*name)(const void *info);
    RD_ACL_FUNCTIONS(RD_ACL_MEMBER)
    RD_ACL_NEWER_FUNCTIONS(RD_ACL_MEMBER)
    RD_ACL_EXCEPTION_FIELDS(RD_ACL_GETTER)
    void *library;
};

struct rd_error;
/* The runtime, or NULL and the reason. The program initialises it. */
const struct rd_acl_runtime *rd_acl_load(struct rd_error *err);

#endif
