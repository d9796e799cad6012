/* The table that every device back end fills. A runtime is opened with dlopen at its first use.
 *
 * Nothing here waits for the device but `unmap`, `clear`, `settle` and `close`. A receipt follows a capture in the
 * caller's stream. A fence follows copies to the host: a NULL one is made at its first `record`, and it is reused once
 * `query` has seen it fire. */
#ifndef RD_DEVICE_H
#define RD_DEVICE_H

#include "device/plan.h"
#include "ringdump/global.h"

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
    void *staging; /* Host memory that fetches will go to, to be pinned; or NULL. */
    uint64_t staging_bytes;
    bool captures;                                                     /* It will be asked to. */
    void (*on_exception)(const struct rd_device_exception *exception); /* For a runtime that reports them. */
};

struct rd_device { /* A back end's state begins with this. */
    const struct rd_device_ops *ops;
    struct rd_device_id id;
    void *copy_stream;    /* Fetches run on it. */
    uint32_t extra_bytes; /* A copy into the device's own memory needs so much more room than its size. */
    bool can_digest;      /* It has the kernels for statistics and checksums. */
    bool is_cpu;          /* Those kernels would take the host's own cores. */
};

/* Memory that captures write to. */
struct rd_memory {
    void *base; /* As the device takes it, like rd_tensor.data. */
    void *host; /* As the host sees it, or NULL if it is the device's own. */
    uint64_t nbytes;
};

/* Follows a capture, from the call that queues it until the writer is done with it. */
struct rd_receipt {
    struct rd_result *result; /* On the host. */
    uint32_t extent_count;    /* How many checksums it has. */
    bool has_histogram;
    const void *base; /* Where `fetch` finds the bytes. `capture` may change these two. */
    uint64_t offset;
    void *state; /* The back end's. It starts as NULL. */
};

/* How much the device gives the host. */
static inline uint64_t rd_receipt_bytes(const struct rd_receipt *receipt)
{
    uint32_t extent_count = receipt->extent_count;
    return receipt->has_histogram ? rd_counts_offset(extent_count) + RD_COUNTS_BYTES : rd_result_bytes(extent_count);
}

/* The counts of all the bins, if it has a histogram. */
static inline const uint64_t *rd_receipt_counts(const struct rd_receipt *receipt)
{
    return (const uint64_t *)((const char *)receipt->result + rd_counts_offset(receipt->extent_count));
}

/* Where a kernel's results go, on a device that `has_batches`. Each is an address on the device. */
struct rd_outputs {
    uint64_t result;       /* 0 for a copy within a graph. */
    uint64_t parts;        /* Room for a struct rd_part for each group, which no other running kernel uses. */
    uint64_t arrivals;     /* A 32-bit counter, which is 0 between kernels. */
    uint64_t graph_switch; /* Within a graph: a word that is read at each replay, such as RD_SWITCH_OFF. Else 0. */
    uint64_t zeros;        /* For a histogram's sums: memory that is laid out as `result`, and is 0 between kernels. */
};

/* One launch for many tensors. */
struct rd_batch {
    enum rd_work work;   /* A sum or a relay. */
    bool has_histograms; /* Every item has one. */
    void *stream;
    struct rd_outputs outputs; /* Those of result 0. */
    struct rd_batch_plan plan;
};

/* Work for a stream, on a range of a view's packed order. `first_byte` and `to_bytes` are multiples of 16. */
struct rd_capture {
    enum rd_work work;
    uint32_t dtype; /* 0 if statistics are not wanted. */
    const struct rd_view *view;
    uint64_t first_byte, nbytes;
    const struct rd_memory *to; /* For a copy. It may write up to the next multiple of 16 bytes. */
    uint64_t to_bytes;
    struct rd_outputs outputs;
    void *stream;
    struct rd_receipt *receipt; /* NULL on the host, and within a graph. */
    bool wants_histogram;       /* Only with statistics, and of a float dtype. */
    bool in_context;            /* `admit` has just given RD_IN_CONTEXT on this thread. */
};

/* What `admit` can say of a tensor, besides 0. */
#define RD_STREAM_CAPTURED 1
#define RD_IN_CONTEXT 2 /* This thread is in the device's context, so the capture need not ask again. */
#define RD_NEEDS_COPY 3 /* The memory cannot be fetched or digested where it lies. */

struct rd_device_ops {
    const char *name;   /* As runs and commands spell it. */
    const char *advice; /* What `ringdump doctor` says if `describe` fails. */
    bool has_addresses; /* A base is an address, and not a handle. */
    bool has_batches;   /* It has the three calls for them below, and its streams can be captured into graphs. */

    /* Any thread. */
    int (*describe)(char *text, size_t size, struct rd_error *err); /* Name the devices that are here. */
    int (*identify)(const struct rd_place *place, struct rd_device_id *id, struct rd_error *err);
    int (*open)(struct rd_device **out, const struct rd_device_setup *setup, struct rd_error *err);
    void (*close)(struct rd_device *device);
    /* Allocate the device's own memory, or host memory that it can write to. -ENOMEM if there is no room. */
    int (*map)(struct rd_device *device, struct rd_memory *memory, uint64_t nbytes, bool on_host, struct rd_error *err);
    void (*unmap)(struct rd_device *device, const struct rd_memory *memory);
    /* Refuse memory that is not this device's (-EINVAL), or that it cannot capture (-ENOTSUP). */
    int (*admit)(struct rd_device *device, const struct rd_view *view, void *stream, struct rd_error *err);
    int (*capture)(struct rd_device *device, const struct rd_capture *capture, struct rd_error *err);

    /* Only if it `has_batches`. Any thread. `clear` zeroes the start of some memory, and waits for that. */
    int (*clear)(struct rd_device *device, const struct rd_memory *memory, uint64_t nbytes, struct rd_error *err);
    int (*launch_batch)(struct rd_device *device, const struct rd_batch *batch, struct rd_error *err);
    int (*store)(struct rd_device *device, const struct rd_words *words, void *stream, struct rd_error *err);

    /* The rest are NULL for the host, whose memory is always ready and in reach. One thread at a time calls them. */
    int (*poll)(struct rd_device *device, struct rd_receipt *receipt, struct rd_error *err); /* As `query`. */
    /* Free a receipt's `state`. It is NULL for a back end that keeps none. */
    void (*retire)(struct rd_device *device, struct rd_receipt *receipt);
    /* Let fetches go to one more range of host memory, until close. Returns false if they cannot. */
    bool (*pin)(struct rd_device *device, void *memory, uint64_t nbytes);
    int (*record)(struct rd_device *device, void **fence, void *stream, struct rd_error *err);
    int (*query)(struct rd_device *device, void *fence, struct rd_error *err); /* 1 fired, 0 not yet, or a failure. */
    void (*destroy)(struct rd_device *device, void *fence);
    /* Queue a copy to pinned memory on the copy stream. A fence recorded after it fails if it did. */
    int (*fetch)(struct rd_device *device, void *to, const void *base, uint64_t offset, uint64_t nbytes,
                 struct rd_error *err);
    /* Wait until no such copy is under way. For when a fence has failed, and so cannot tell. */
    void (*settle)(struct rd_device *device);
};

/* Set on the writer, where a back end need not put a runtime's state back as it was. */
extern thread_local bool rd_thread_is_ours;
extern const struct rd_device_ops rd_host_ops, rd_cuda_ops, rd_opencl_ops, rd_ascend_ops;

#define RD_DEVICE_END (RD_DEVICE_ASCEND + 1)

/* The kernels' arguments for a capture. `address_bits` is as in rd_plan_reading. */
void rd_capture_plan(const struct rd_capture *capture, uint64_t address_bits, struct rd_plan *plan);
/* Turn that plan into the one for the capture's histogram. */
void rd_histogram_plan(const struct rd_capture *capture, struct rd_plan *plan);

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
