#include "device/plan.h"

#include <stdlib.h>

/* Each group gets at least so much to read. A batch fills the device with fewer groups for each tensor. */
#define MIN_GROUP_BYTES (64 * RD_KIB)
#define MIN_BATCH_GROUP_BYTES (512 * RD_KIB)

const char rd_kernels_opencl[] = {
#embed "../kernels/common.cl" suffix(, )
#embed "../kernels/reading.cl" suffix(, )
#embed "../kernels/checksum.cl" suffix(, )
#embed "../kernels/statistics.cl" suffix(, )
#embed "../kernels/histogram.cl" suffix(, )
#embed "../kernels/entries.cl" suffix(, )
    0};
const char rd_kernels_ptx[] = {
#embed "../kernels/kernels.ptx" suffix(, )
    0};

enum family { BYTES, BOOLS, INT8S, INT16S, INT32S, INT64S, F8S, F16S, BF16S, F32S, F64S };

#define DIGEST(family) [RD_KERNEL_FIRST_DIGEST + (family)]
const char *const rd_kernel_names[RD_KERNEL_COUNT] = {
    [RD_KERNEL_PACK] = "rd_pack",
    [RD_KERNEL_RELAY] = "rd_relay",
    [RD_KERNEL_STORE] = "rd_store",
    [RD_KERNEL_COMBINE] = "rd_combine",
    [RD_KERNEL_SUM_BATCH] = "rd_sum_batch",
    [RD_KERNEL_HISTOGRAM] = "rd_histogram",
    [RD_KERNEL_HISTOGRAM_BATCH] = "rd_histogram_batch",
    [RD_KERNEL_HISTOGRAM_RELAY] = "rd_histogram_relay",
    DIGEST(BYTES) = "rd_digest_bytes",
    DIGEST(BOOLS) = "rd_digest_bool",
    DIGEST(INT8S) = "rd_digest_int8",
    DIGEST(INT16S) = "rd_digest_int16",
    DIGEST(INT32S) = "rd_digest_int32",
    DIGEST(INT64S) = "rd_digest_int64",
    DIGEST(F8S) = "rd_digest_f8",
    DIGEST(F16S) = "rd_digest_f16",
    DIGEST(BF16S) = "rd_digest_bf16",
    DIGEST(F32S) = "rd_digest_f32",
    DIGEST(F64S) = "rd_digest_f64",
};

uint32_t rd_kernel_for(enum rd_work work, uint32_t dtype)
{
    static const uint8_t families[RD_DTYPE_END] = {
        [RD_BOOL] = BOOLS,      [RD_U8] = INT8S,        [RD_I8] = INT8S,    [RD_U16] = INT16S,  [RD_I16] = INT16S,
        [RD_U32] = INT32S,      [RD_I32] = INT32S,      [RD_U64] = INT64S,  [RD_I64] = INT64S,  [RD_F16] = F16S,
        [RD_BF16] = BF16S,      [RD_F32] = F32S,        [RD_F64] = F64S,    [RD_F8_E5M2] = F8S, [RD_F8_E4M3] = F8S,
        [RD_F8_E5M2FNUZ] = F8S, [RD_F8_E4M3FNUZ] = F8S, [RD_F8_E8M0] = F8S,
    };
    if (work == RD_WORK_MARK || work == RD_WORK_COPY)
        return RD_KERNEL_PACK;
    return RD_KERNEL_FIRST_DIGEST + families[dtype];
}

uint32_t rd_groups_for(enum rd_work work, uint64_t nbytes)
{
    switch (work) {
    case RD_WORK_MARK:
        return 1;
    case RD_WORK_DIGEST:
    case RD_WORK_COPY_DIGEST:
        return (uint32_t)((nbytes - RD_SHORT_INPUT_BYTES - 1) / RD_DEVICE_EXTENT_BYTES + 1);
    default:
        return (uint32_t)rd_min((nbytes - 1) / MIN_GROUP_BYTES + 1, RD_MAX_SHARING_GROUPS);
    }
}

uint32_t rd_groups_in_batch(enum rd_work work, uint64_t nbytes)
{
    if (work == RD_WORK_RELAY) /* Each thread copies a word. */
        return (uint32_t)((nbytes / 8 - 1) / RD_GROUP_THREADS + 1);
    return (uint32_t)rd_min((nbytes - 1) / MIN_BATCH_GROUP_BYTES + 1, RD_MAX_SHARING_GROUPS);
}

/* Rows of less than a chunk are read well enough in packed order. */
static void plan_memory_order(struct rd_plan *plan)
{
    uint64_t row_bytes = plan->unit_bytes;
    int64_t smallest_stride = llabs(plan->strides_bytes[plan->ndim - 1]);
    for (uint32_t d = plan->ndim - 1; d-- > 0;) {
        row_bytes *= plan->shape[d + 1];
        int64_t stride = llabs(plan->strides_bytes[d]);
        if (stride && stride < smallest_stride && row_bytes >= 16) {
            smallest_stride = stride;
            plan->row_bytes = row_bytes;
            plan->rows_across = plan->shape[d];
        }
    }
}

void rd_plan_reading(struct rd_plan *plan, const struct rd_view *view, uint64_t address_bits)
{
    /* The innermost run of contiguous bytes becomes a dimension of its own, counted in units. */
    uint32_t outer = view->ndim;
    uint64_t run_bytes = outer ? view->element_bytes : view->nbytes;
    if (outer && view->strides_bytes[outer - 1] == view->element_bytes) {
        outer--;
        run_bytes *= (uint64_t)view->shape[outer];
    }
    /* The unit is the lowest bit that is set in any size, address or stride, and at most 16. */
    uint64_t low_bits = 16 | run_bytes | address_bits;
    plan->from_bytes = view->offset_bytes;
    plan->ndim = outer;
    for (uint32_t d = 0; d < outer; d++) {
        plan->shape[d] = (uint64_t)view->shape[d];
        plan->strides_bytes[d] = view->strides_bytes[d];
        low_bits |= (uint64_t)view->strides_bytes[d];
    }
    plan->unit_bytes = (uint32_t)(low_bits & -low_bits);
    if (run_bytes > plan->unit_bytes || !outer) {
        plan->shape[plan->ndim] = run_bytes / plan->unit_bytes;
        plan->strides_bytes[plan->ndim++] = plan->unit_bytes;
    }
    plan_memory_order(plan);
}
