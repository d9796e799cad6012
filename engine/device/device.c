/* The list of back ends, and the kernels that they share. */
#include "device/device.h"

#include "base/host.h"

RD_EMBED(rd_kernels_cl, "engine/device/kernels.cl");
RD_EMBED(rd_kernels_ptx, "engine/device/kernels.ptx");

_Thread_local bool rd_thread_is_ours;

const struct rd_device_ops *rd_device_ops(uint32_t type)
{
    static const struct rd_device_ops *const tables[RD_DEVICE_END] = {
        [RD_DEVICE_HOST] = &rd_host_ops,
        [RD_DEVICE_CUDA] = &rd_cuda_ops,
        [RD_DEVICE_OPENCL] = &rd_opencl_ops,
        [RD_DEVICE_ASCEND] = &rd_ascend_ops,
    };
    return type < RD_DEVICE_END ? tables[type] : NULL;
}

const char *rd_device_name(uint32_t type)
{
    const struct rd_device_ops *ops = rd_device_ops(type);
    return ops ? ops->name : "unknown";
}

int rd_device_identify(const struct rd_place *place, const struct rd_device_ops **ops, struct rd_device_id *id,
                       struct rd_error *err)
{
    *ops = rd_device_ops(place->type);
    if (!*ops)
        return rd_fail(err, -EINVAL, "device %u is none of enum rd_device_type", place->type);
    *id = (struct rd_device_id){0};
    return (*ops)->identify(place, id, err);
}

int rd_device_open(const struct rd_device_ops *ops, struct rd_device **device, const struct rd_device_setup *setup,
                   struct rd_error *err)
{
    rd_placeholders_place();
    int rc = ops->open(device, setup, err);
    rd_placeholders_remove();
    return rc;
}

void rd_capture_plan(const struct rd_capture *c, uint64_t base_address, struct rd_pack_plan *plan)
{
    const struct rd_view *v = c->view;
    /* The innermost run of contiguous bytes becomes a dimension of its own, counted in units. */
    uint32_t outer = v->ndim;
    uint64_t run_bytes = outer ? v->element_bytes : v->nbytes;
    if (outer && v->strides_bytes[outer - 1] == v->element_bytes) {
        outer--;
        run_bytes *= (uint64_t)v->shape[outer];
    }
    /* The unit is the lowest bit that is set in any size, address or stride, and at most 16. */
    uint64_t low_bits = 16 | run_bytes | c->nbytes | (base_address + v->offset_bytes);
    *plan = (struct rd_pack_plan){.from_bytes = v->offset_bytes,
                                  .to_bytes = c->to_bytes,
                                  .ndim = outer,
                                  .dtype = c->dtype,
                                  .element_bytes = v->element_bytes};
    for (uint32_t d = 0; d < outer; d++) {
        plan->shape[d] = (uint64_t)v->shape[d];
        plan->strides_bytes[d] = v->strides_bytes[d];
        low_bits |= (uint64_t)v->strides_bytes[d];
    }
    plan->unit_bytes = (uint32_t)(low_bits & -low_bits);
    if (run_bytes > plan->unit_bytes || !outer) {
        plan->shape[plan->ndim] = run_bytes / plan->unit_bytes;
        plan->strides_bytes[plan->ndim++] = plan->unit_bytes;
    }
    plan->first = c->first_byte / plan->unit_bytes;
    plan->count = c->nbytes / plan->unit_bytes;
}
