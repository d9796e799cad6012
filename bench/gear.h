/* A caller's view of a device: streams, memory, uploads. The benchmarks and the conformance suite share it.
 * Any failure after a successful open ends the program. */
#ifndef RD_GEAR_H
#define RD_GEAR_H

#include "device/ascend_api.h"
#include "device/cuda_api.h"
#include "device/opencl_api.h"
#include "ringdump/ringdump.h"

struct gear {
    uint32_t type, index;
    const struct rd_acl_runtime *acl;
    const struct rd_opencl *cl;
    const struct rd_cuda *cu;
    void *context, *device;
    void *stream;
};

/* False, with the reason, if there is no such device here. */
bool gear_open_at(struct gear *gear, uint32_t type, uint32_t index, struct rd_error *err);
#define gear_open(gear, type, err) gear_open_at(gear, type, 0, err)
/* Make its context this thread's, as the open does. */
void gear_enter(struct gear *gear);
void gear_close(struct gear *gear);
void gear_check(int status, const char *what);

void *gear_stream(struct gear *gear);
void gear_stream_free(struct gear *gear, void *stream);
void gear_sync(struct gear *gear, void *stream);
void *gear_alloc(struct gear *gear, size_t nbytes);
void gear_free(struct gear *gear, void *memory);
/* Done when it returns. */
void gear_upload(struct gear *gear, void *memory, size_t offset, const void *from, size_t nbytes);

/* CUDA and OpenCL: queue a copy from `offset`, to the start of pinned memory or to the same offset on the device. */
void gear_copy(struct gear *gear, void *to, bool to_host, void *from, size_t offset, size_t nbytes);

/* Time the work that is queued in the gear's stream between these two, and wait for it. CUDA times it with events, so
 * the host's delay in noticing its end is left out. */
struct gear_timer {
    void *event;
    uint64_t start_ns;
};
struct gear_timer gear_timer_start(struct gear *gear);
double gear_timer_stop(struct gear *gear, struct gear_timer timer);

static inline struct rd_tensor gear_tensor(const struct gear *gear, const void *memory, uint32_t dtype,
                                           const int64_t *shape, uint32_t ndim)
{
    return (struct rd_tensor){.size = sizeof(struct rd_tensor),
                              .data = memory,
                              .shape = shape,
                              .ndim = ndim,
                              .dtype = dtype,
                              .device = gear->type,
                              .device_index = gear->index,
                              .stream = gear->stream};
}

#endif
