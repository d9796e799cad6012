/* The table that every device back end fills. A runtime is opened with dlopen at its first use.
 *
 * Nothing here waits for the device but `close`. A fence is a runtime's event: a NULL one is made at its first
 * `record`, and it is reused once `query` has seen it fire. */
#ifndef RD_DEVICE_H
#define RD_DEVICE_H

#include "device/view.h"

/* Where a tensor lives, as its caller gave it. */
struct rd_place {
    uint32_t type; /* enum rd_device_type */
    uint32_t index;
    void *stream;
};

/* Tells one device of a type from another. */
struct rd_device_id {
    uintptr_t context, device;
};

struct rd_device_setup {
    struct rd_place place;
    uint64_t arena_bytes; /* 0 for none. */
    void *staging;        /* Host memory that fetches will go to, to be pinned. */
    uint64_t staging_bytes;
};

struct rd_device { /* A back end's state begins with this. */
    const struct rd_device_ops *ops;
    struct rd_device_id id;
    void *arena;       /* A base, like rd_tensor.data. */
    void *copy_stream; /* Fetches run on it. */
};

struct rd_device_ops {
    /* Any thread. */
    int (*describe)(char *text, size_t size, struct rd_error *err); /* Name the devices that are here. */
    int (*identify)(const struct rd_place *place, struct rd_device_id *id, struct rd_error *err);
    int (*open)(struct rd_device **out, const struct rd_device_setup *setup, struct rd_error *err);
    void (*close)(struct rd_device *device);
    /* Refuse memory that is not this device's (-EINVAL), and a stream that is being captured (-ENOTSUP). */
    int (*admit)(struct rd_device *device, const struct rd_view *view, void *stream, struct rd_error *err);
    /* Pack a range of the view into the arena, in the stream's order, and record the fence after it. */
    int (*capture)(struct rd_device *device, const struct rd_view *view, uint64_t first_byte, uint64_t nbytes,
                   uint64_t arena_offset, void *stream, void **fence, struct rd_error *err);

    /* The rest are NULL for the host, whose memory is always ready and in reach. */
    int (*record)(struct rd_device *device, void **fence, void *stream, struct rd_error *err);
    int (*query)(struct rd_device *device, void *fence, struct rd_error *err); /* 1 fired, 0 not yet, or a failure. */
    void (*destroy)(struct rd_device *device, void *fence);
    /* Queue a copy to staging on the copy stream. One thread at a time. A fence recorded after it fails if it did. */
    int (*fetch)(struct rd_device *device, void *to, const void *base, uint64_t offset, uint64_t nbytes,
                 struct rd_error *err);
};

extern const struct rd_device_ops rd_host_ops, rd_cuda_ops, rd_opencl_ops;
extern const char rd_kernels_cl[], rd_kernels_ptx[];

#define RD_DEVICE_END (RD_DEVICE_OPENCL + 1)

/* Find the back end of a place, and which of its devices the place is on. */
int rd_device_identify(const struct rd_place *place, const struct rd_device_ops **ops, struct rd_device_id *id,
                       struct rd_error *err);
const struct rd_device_ops *rd_device_ops(uint32_t type);

static inline bool rd_device_is(const struct rd_device *device, const struct rd_device_ops *ops, struct rd_device_id id)
{
    return device->ops == ops && device->id.context == id.context && device->id.device == id.device;
}

#endif
