/* What the host and the kernels of engine/kernels agree on: their names, their arguments and their results. */
#ifndef RD_DEVICE_PLAN_H
#define RD_DEVICE_PLAN_H

#include "base/os.h"
#include "device/view.h"
#include "stats/partial.h"

#define RD_GROUP_THREADS 256
#define RD_DEVICE_EXTENT_BYTES (64 * RD_KIB)
/* XXH3 has other algorithms for inputs up to this size, and the kernels lack them. */
#define RD_SHORT_INPUT_BYTES 240

/* What a capture does in its stream. */
enum rd_work {
    RD_WORK_MARK,   /* Nothing. It only shows when the stream has come this far. */
    RD_WORK_COPY,   /* Copy the bytes in packed order. */
    RD_WORK_SUM,    /* Compute the statistics. */
    RD_WORK_DIGEST, /* Compute the statistics, and a checksum for each extent. The view is aligned and contiguous. */
    RD_WORK_COPY_DIGEST, /* Copy the bytes, and digest the copy. */
    RD_WORK_RELAY,       /* The view holds results that a graph has left. Copy them. */
};

/* What a capture gives the host. Results lie at multiples of RD_RESULT_BYTES, and are numbered by those. */
struct rd_result {
    struct rd_partial partial;
    _Atomic uint64_t done; /* The host clears this before the capture, and the device sets it last. */
    uint64_t checksums[];  /* One for each extent, if the work is a digest. */
};

#define RD_RESULT_BYTES 128
/* The room for a histogram's counts, which are 64 bits each. They follow the result: see rd_counts_offset. */
#define RD_COUNTS_BYTES ((uint64_t)18 * RD_RESULT_BYTES)
static_assert(RD_COUNTS_BYTES >= RD_HISTOGRAM_BINS * sizeof(uint64_t), "every bin has room");

/* What one group of threads gives. It stays on the device. */
struct rd_part {
    struct rd_partial partial;
    uint64_t checksum;
};

static_assert(sizeof(struct rd_result) == 104, "engine/kernels/common.cl has the same layout");

/* So many groups fill a large GPU. No work but a digest has more. */
#define RD_MAX_SHARING_GROUPS 512

/* The values of a switch in a graph. Any other is an address, to which a copy goes in place of its own. */
#define RD_SWITCH_AS_CAPTURED 0
#define RD_SWITCH_OFF 1

#define RD_PLAN_COPIES 1u
#define RD_PLAN_CHECKSUMS 2u

/* A kernel reads the tensor in units of up to 16 bytes. `shape` counts those. */
struct rd_plan {
    uint64_t from_bytes, to_bytes;
    uint64_t first_byte, nbytes; /* The range of the packed order. */
    uint64_t groups;
    /* If a dimension before the last has the smallest stride: the packed bytes of one index of it, and its size. */
    uint64_t row_bytes, rows_across;
    uint32_t flags, dtype;
    uint32_t unit_bytes, ndim;
    uint64_t shape[RD_MAX_DIMS + 1];
    int64_t strides_bytes[RD_MAX_DIMS + 1];
};

/* One launch for many tensors. This and the next fit the 4 KiB that a kernel's arguments may take. */
#define RD_BATCH_ITEMS 120
struct rd_batch_plan {
    uint64_t count;
    struct rd_batch_item {
        uint64_t from_bytes, nbytes;
        uint32_t result, dtype;
        uint32_t first_group, groups;
    } items[RD_BATCH_ITEMS];
};

/* Words to be stored in device memory. */
#define RD_STORED_WORDS 240
struct rd_words {
    uint64_t count;
    uint64_t addresses[RD_STORED_WORDS], values[RD_STORED_WORDS];
};

enum {
    RD_KERNEL_PACK,
    RD_KERNEL_RELAY,
    RD_KERNEL_STORE,
    RD_KERNEL_COMBINE, /* From here on they need doubles. */
    RD_KERNEL_SUM_BATCH,
    RD_KERNEL_HISTOGRAM,
    RD_KERNEL_HISTOGRAM_BATCH,
    RD_KERNEL_HISTOGRAM_RELAY,
    RD_KERNEL_FIRST_DIGEST,
    RD_KERNEL_COUNT = RD_KERNEL_FIRST_DIGEST + 11,
};
extern const char *const rd_kernel_names[RD_KERNEL_COUNT];

/* The kernels as OpenCL source, and as PTX. */
extern const char rd_kernels_opencl[], rd_kernels_ptx[];

/* The kernel for some work on one tensor. A dtype of 0 gives the hash and no statistics. */
uint32_t rd_kernel_for(enum rd_work work, uint32_t dtype);
/* How many groups do the work on so many bytes. */
uint32_t rd_groups_for(enum rd_work work, uint64_t nbytes);
/* The same for an item of a batch, whose work is a sum or a relay. */
uint32_t rd_groups_in_batch(enum rd_work work, uint64_t nbytes);

static inline bool rd_work_has_checksums(enum rd_work work)
{
    return work == RD_WORK_DIGEST || work == RD_WORK_COPY_DIGEST;
}

static inline uint64_t rd_result_bytes(uint32_t extent_count)
{
    return sizeof(struct rd_result) + extent_count * sizeof(uint64_t);
}

static inline uint64_t rd_counts_offset(uint32_t extent_count)
{
    return rd_round_up(rd_result_bytes(extent_count), RD_RESULT_BYTES);
}

static inline bool rd_batch_can_sum(const struct rd_view *view, uint32_t dtype)
{
    bool is_aligned = ((uintptr_t)view->base + view->offset_bytes) % rd_dtype_bytes(dtype) == 0;
    return (dtype == RD_F32 || dtype == RD_BF16 || dtype == RD_F16) && rd_view_is_contiguous(view) && is_aligned;
}

/* Fill in how to read a view, with the widest unit that every address allows. `plan` has its range already.
 * `address_bits` has every low bit that may be set in the address of the view's first element. */
void rd_plan_reading(struct rd_plan *plan, const struct rd_view *view, uint64_t address_bits);

/* Where an extent of a digest ends. The last one takes in a tail that would be too short. */
static inline uint64_t rd_device_extent_end(uint32_t extent, uint32_t extent_count, uint64_t nbytes)
{
    return extent + 1 == extent_count ? nbytes : (extent + 1) * RD_DEVICE_EXTENT_BYTES;
}

#endif
