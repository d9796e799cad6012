/* The part of the CUDA driver API that ringdump uses, declared here so that building needs no toolkit.
 * tests/declarations.cpp checks it against cuda.h. Every handle is a pointer, and every call returns a CUresult. */
#ifndef RD_CUDA_API_H
#define RD_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

/* Functions are asked for as of this version. A bare dlsym would give the ABI of CUDA 2. */
#define RD_CU_VERSION 11030

#define RD_CU_CONSTANTS(X)                            \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                    \
    X(CUDA_ERROR_NOT_READY, 600)                      \
    X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712) \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)        \
    X(CU_GET_PROC_ADDRESS_LEGACY_STREAM, 1)           \
    X(CU_STREAM_NON_BLOCKING, 1)                      \
    X(CU_EVENT_DISABLE_TIMING, 2)                     \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1)                 \
    X(CU_MEMHOSTREGISTER_DEVICEMAP, 2)                \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)              \
    X(CU_MEMORYTYPE_DEVICE, 2)                        \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)            \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)             \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)         \
    X(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)      \
    X(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)

#define RD_CU_FUNCTIONS(X)                                                                                         \
    X(Init, unsigned)                                                                                              \
    X(GetErrorName, int, const char **)                                                                            \
    X(DeviceGetCount, int *)                                                                                       \
    X(DeviceGet, int *, int)                                                                                       \
    X(DeviceGetName, char *, int, int)                                                                             \
    X(DevicePrimaryCtxRetain, void **, int)                                                                        \
    X(DevicePrimaryCtxRelease, int)                                                                                \
    X(CtxGetCurrent, void **)                                                                                      \
    X(CtxSetCurrent, void *)                                                                                       \
    X(ThreadExchangeStreamCaptureMode, int *)                                                                      \
    X(PointerGetAttributes, unsigned, int *, void **, uint64_t)                                                    \
    X(MemAlloc, uint64_t *, size_t)                                                                                \
    X(MemFree, uint64_t)                                                                                           \
    X(MemHostRegister, void *, size_t, unsigned)                                                                   \
    X(MemHostUnregister, void *)                                                                                   \
    X(MemHostGetDevicePointer, uint64_t *, void *, unsigned)                                                       \
    X(MemcpyAsync, uint64_t, uint64_t, size_t, void *)                                                             \
    X(MemcpyDtoHAsync, void *, uint64_t, size_t, void *)                                                           \
    X(MemcpyHtoDAsync, uint64_t, const void *, size_t, void *)                                                     \
    X(MemsetD32Async, uint64_t, unsigned, size_t, void *)                                                          \
    X(StreamCreate, void **, unsigned)                                                                             \
    X(StreamDestroy, void *)                                                                                       \
    X(StreamSynchronize, void *)                                                                                   \
    X(StreamQuery, void *)                                                                                         \
    X(StreamIsCapturing, void *, int *)                                                                            \
    X(EventCreate, void **, unsigned)                                                                              \
    X(EventDestroy, void *)                                                                                        \
    X(EventRecord, void *, void *)                                                                                 \
    X(EventQuery, void *)                                                                                          \
    X(ModuleLoadData, void **, const void *)                                                                       \
    X(ModuleUnload, void *)                                                                                        \
    X(ModuleGetFunction, void **, void *, const char *)                                                            \
    X(LaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, \
      void **)

#define RD_CU_CONSTANT(name, value) RD_##name = (value),
enum { RD_CU_CONSTANTS(RD_CU_CONSTANT) };

struct rd_cuda {
#define RD_CU_MEMBER(name, ...) int (*name)(__VA_ARGS__);
    RD_CU_FUNCTIONS(RD_CU_MEMBER)
    int (*GetProcAddress)(const char *, void **, int, uint64_t); /* The unversioned symbol has this form. */
};

struct rd_error;
/* The initialised driver, or NULL and the reason. */
const struct rd_cuda *rd_cuda_load(struct rd_error *err);

#endif
