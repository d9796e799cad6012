/* The part of OpenCL 1.2 that ringdump uses, declared here so that building needs no OpenCL headers.
 * tests/declarations.cpp checks it against them. Every handle is a pointer. */
#ifndef RD_OPENCL_API_H
#define RD_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

#define RD_CL_CONSTANTS(X)                    \
    X(DEVICE_TYPE_ALL, 0xffffffff)            \
    X(DEVICE_TYPE_CPU, 2)                     \
    X(DEVICE_TYPE_GPU, 4)                     \
    X(DEVICE_TYPE, 0x1000)                    \
    X(DEVICE_MEM_BASE_ADDR_ALIGN, 0x1019)     \
    X(DEVICE_NAME, 0x102b)                    \
    X(DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)     \
    X(DEVICE_SINGLE_FP_CONFIG, 0x101b)        \
    X(DEVICE_DOUBLE_FP_CONFIG, 0x1032)        \
    X(FP_DENORM, 1)                           \
    X(QUEUE_CONTEXT, 0x1090)                  \
    X(QUEUE_DEVICE, 0x1091)                   \
    X(QUEUE_PROPERTIES, 0x1093)               \
    X(QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1) \
    X(MEM_READ_WRITE, 1)                      \
    X(BUFFER_CREATE_TYPE_REGION, 0x1220)      \
    X(MEM_HOST_WRITE_ONLY, 0x80)              \
    X(MEM_HOST_NO_ACCESS, 0x200)              \
    X(MEM_FLAGS, 0x1101)                      \
    X(MEM_HOST_PTR, 0x1103)                   \
    X(MEM_SIZE, 0x1102)                       \
    X(MEM_CONTEXT, 0x1106)                    \
    X(EVENT_COMMAND_EXECUTION_STATUS, 0x11d3)

#define RD_CL_WAITS uint32_t, void *const *, void **
#define RD_CL_INFO void *, uint32_t, size_t, void *, size_t *
#define RD_CL_FUNCTIONS(X)                                                                                     \
    X(int32_t, GetPlatformIDs, uint32_t, void **, uint32_t *)                                                  \
    X(int32_t, GetDeviceIDs, void *, uint64_t, uint32_t, void **, uint32_t *)                                  \
    X(int32_t, GetDeviceInfo, RD_CL_INFO)                                                                      \
    X(int32_t, GetCommandQueueInfo, RD_CL_INFO)                                                                \
    X(int32_t, GetMemObjectInfo, RD_CL_INFO)                                                                   \
    X(int32_t, GetEventInfo, RD_CL_INFO)                                                                       \
    X(void *, CreateContext, const intptr_t *, uint32_t, void *const *, void *, void *, int32_t *)             \
    X(void *, CreateCommandQueue, void *, void *, uint64_t, int32_t *)                                         \
    X(void *, CreateBuffer, void *, uint64_t, size_t, void *, int32_t *)                                       \
    X(void *, CreateSubBuffer, void *, uint64_t, uint32_t, const void *, int32_t *)                            \
    X(void *, CreateProgramWithSource, void *, uint32_t, const char **, const size_t *, int32_t *)             \
    X(int32_t, BuildProgram, void *, uint32_t, void *const *, const char *, void *, void *)                    \
    X(void *, CreateKernel, void *, const char *, int32_t *)                                                   \
    X(int32_t, SetKernelArg, void *, uint32_t, size_t, const void *)                                           \
    X(int32_t, EnqueueNDRangeKernel, void *, void *, uint32_t, const size_t *, const size_t *, const size_t *, \
      RD_CL_WAITS)                                                                                             \
    X(int32_t, EnqueueCopyBuffer, void *, void *, void *, size_t, size_t, size_t, RD_CL_WAITS)                 \
    X(int32_t, EnqueueReadBuffer, void *, void *, uint32_t, size_t, size_t, void *, RD_CL_WAITS)               \
    X(int32_t, EnqueueWriteBuffer, void *, void *, uint32_t, size_t, size_t, const void *, RD_CL_WAITS)        \
    X(int32_t, EnqueueFillBuffer, void *, void *, const void *, size_t, size_t, size_t, RD_CL_WAITS)           \
    X(int32_t, EnqueueBarrierWithWaitList, void *, RD_CL_WAITS)                                                \
    X(int32_t, Flush, void *)                                                                                  \
    X(int32_t, Finish, void *)                                                                                 \
    X(int32_t, ReleaseEvent, void *)                                                                           \
    X(int32_t, ReleaseKernel, void *)                                                                          \
    X(int32_t, ReleaseProgram, void *)                                                                         \
    X(int32_t, ReleaseMemObject, void *)                                                                       \
    X(int32_t, ReleaseCommandQueue, void *)                                                                    \
    X(int32_t, ReleaseContext, void *)

#define RD_CL_CONSTANT(name, value) static const uint32_t RD_CL_##name = value;
RD_CL_CONSTANTS(RD_CL_CONSTANT)

struct rd_opencl {
#define RD_CL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
    RD_CL_FUNCTIONS(RD_CL_MEMBER)
};

struct rd_error;
/* The runtime, or NULL and the reason. */
const struct rd_opencl *rd_opencl_load(struct rd_error *err);
/* The first GPU, else the first device of any type, or NULL and the reason. */
void *rd_opencl_default_device(struct rd_error *err);

#endif
