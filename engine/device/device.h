/* The table that every device back end fills. A runtime is opened with dlopen at its first use.
 *
 * Nothing here waits for the device but `close`. A fence is a runtime's event: a NULL one is made at its first
 * `record`, and it is reused once `query` has seen it fire. */
#ifndef RD_DEVICE_H
#define RD_DEVICE_H

#include "device/view.h"
#include "ringdump/global.h"
#include "stats/partial.h"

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
    void *staging;        /* Host memory that fetches will go to, to be pinned; or NULL. */
    uint64_t staging_bytes;
    bool captures; /* It will be asked to. */
    bool pinned;   /* Put the arena in pinned host memory, without trying the device's. */
    void (*on_exception)(const struct rd_device_exception *exception); /* For a runtime that reports them. */
};

struct rd_device { /* A back end's state begins with this. */
    const struct rd_device_ops *ops;
    struct rd_device_id id;
    void *arena;       /* A base, like rd_tensor.data. */
    void *host_arena;  /* The same as the host sees it, if it is in pinned memory. */
    void *copy_stream; /* Fetches run on it. */
    bool sums;         /* It has the statistics kernel. */
};

/* Work for a stream: pack a range of a view, or with `groups` sum all of it into so many struct rd_partial. */
struct rd_capture {
    const struct rd_view *view;
    uint64_t first_byte, nbytes;
    void *to; /* The arena, or from `allocate`. */
    uint64_t to_bytes;
    void *stream;
    void **fence; /* To record after it; NULL for the host, and within a graph. */
    uint32_t groups, dtype;
};

#define RD_STREAM_CAPTURED 1

struct rd_device_ops {
    const char *name;   /* As runs and commands spell it. */
    const char *advice; /* What `ringdump doctor` says if `describe` fails. */
    bool has_graphs;    /* Its streams can be captured, so it has `allocate` and `release`. */

    /* Any thread. */
    int (*describe)(char *text, size_t size, struct rd_error *err); /* Name the devices that are here. */
    int (*identify)(const struct rd_place *place, struct rd_device_id *id, struct rd_error *err);
    int (*open)(struct rd_device **out, const struct rd_device_setup *setup, struct rd_error *err);
    void (*close)(struct rd_device *device);
    /* Refuse memory that is not this device's (-EINVAL), or that it cannot capture (-ENOTSUP). Or RD_STREAM_CAPTURED.
     */
    int (*admit)(struct rd_device *device, const struct rd_view *view, void *stream, struct rd_error *err);
    int (*capture)(struct rd_device *device, const struct rd_capture *capture, struct rd_error *err);

    /* The rest are NULL for the host, whose memory is always ready and in reach. */
    int (*record)(struct rd_device *device, void **fence, void *stream, struct rd_error *err);
    int (*query)(struct rd_device *device, void *fence, struct rd_error *err); /* 1 fired, 0 not yet, or a failure. */
    void (*destroy)(struct rd_device *device, void *fence);
    /* Queue a copy to staging on the copy stream. One thread at a time. A fence recorded after it fails if it did. */
    int (*fetch)(struct rd_device *device, void *to, const void *base, uint64_t offset, uint64_t nbytes,
                 struct rd_error *err);
    /* Wait until no such copy is under way. For when a fence has failed, and so cannot tell. */
    void (*settle)(struct rd_device *device);

    /* Only where there are graphs. */
    int (*allocate)(struct rd_device *device, void **base, uint64_t nbytes, struct rd_error *err);
    void (*release)(struct rd_device *device, void *base);
};

/* Set on the writer, where a back end need not put a runtime's state back as it was. */
extern _Thread_local bool rd_thread_is_ours;
extern const struct rd_device_ops rd_host_ops, rd_cuda_ops, rd_opencl_ops, rd_ascend_ops;
extern const char rd_kernels_cl[], rd_kernels_ptx[];

#define RD_DEVICE_END (RD_DEVICE_ASCEND + 1)

/* Plan a capture for the kernels, with the widest unit that every address allows. `base_address` is the view's base
 * where that is an address, else 0. Both `first_byte` and `to_bytes` are multiples of 16. */
void rd_capture_plan(const struct rd_capture *capture, uint64_t base_address, struct rd_pack_plan *plan);

/* Find the back end of a place, and which of its devices the place is on. */
int rd_device_identify(const struct rd_place *place, const struct rd_device_ops **ops, struct rd_device_id *id,
                       struct rd_error *err);
/* A back end's `open`. Its runtime opens files then, and those too must stay off the standard descriptors. */
int rd_device_open(const struct rd_device_ops *ops, struct rd_device **device, const struct rd_device_setup *setup,
                   struct rd_error *err);
const struct rd_device_ops *rd_device_ops(uint32_t type);
/* Never NULL: a later version's device is "unknown". */
const char *rd_device_name(uint32_t type);

static inline bool rd_device_is(const struct rd_device *device, const struct rd_device_ops *ops, struct rd_device_id id)
{
    return device->ops == ops && device->id.context == id.context && device->id.device == id.device;
}

#endif
