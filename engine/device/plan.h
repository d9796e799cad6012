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
    RD_WORK_RELAY,       /* The view holds results. Copy them, with a new stamp. */
};

/* What one group of threads gives. */
struct rd_result {
    struct rd_partial partial;
    uint64_t checksum;
    uint64_t unused[4]; /* The size is a multiple of the arena's grain, so only a stamp ever lies in a stamp's place. */
    _Atomic uint64_t stamp; /* The group writes this last. */
};

_Static_assert(sizeof(struct rd_result) == 128, "engine/kernels/common.cl has the same layout");

#define RD_PLAN_COPIES 1u
#define RD_PLAN_CHECKSUMS 2u

/* A kernel reads the tensor in units of up to 16 bytes. `shape` counts those. */
struct rd_plan {
    uint64_t from_bytes, to_bytes;
    uint64_t first_byte, nbytes; /* The range of the packed order. */
    uint64_t stamp;
    /* If a dimension before the last has the smallest stride: the packed bytes of one index of it, and its size. */
    uint64_t row_bytes, rows_across;
    uint32_t flags, dtype;
    uint32_t unit_bytes, ndim;
    uint64_t shape[RD_MAX_DIMS + 1];
    int64_t strides_bytes[RD_MAX_DIMS + 1];
};

enum { RD_KERNEL_PACK, RD_KERNEL_RELAY, RD_KERNEL_FIRST_DIGEST, RD_KERNEL_COUNT = RD_KERNEL_FIRST_DIGEST + 11 };
extern const char *const rd_kernel_names[RD_KERNEL_COUNT];

/* The kernels as OpenCL sources, and as PTX. */
#define RD_KERNEL_SOURCE_COUNT 5
extern const char *const rd_kernel_sources[RD_KERNEL_SOURCE_COUNT];
extern const char rd_kernels_ptx[];

/* The kernel for some work. A dtype of 0 gives the hash and no statistics. */
uint32_t rd_kernel_for(enum rd_work work, uint32_t dtype);
/* How many groups do the work on so many bytes. Each gives one result, but for a relay. */
uint32_t rd_groups_for(enum rd_work work, uint64_t nbytes);

/* Fill in how to read a view, with the widest unit that every address allows. `plan` has its range already.
 * `address_bits` has every low bit that may be set in the address of the view's first element. */
void rd_plan_reading(struct rd_plan *plan, const struct rd_view *view, uint64_t address_bits);

/* Where an extent of a digest ends. The last one takes in a tail that would be too short. */
static inline uint64_t rd_device_extent_end(uint32_t extent, uint32_t extent_count, uint64_t nbytes)
{
    return extent + 1 == extent_count ? nbytes : (extent + 1) * RD_DEVICE_EXTENT_BYTES;
}

#endif
