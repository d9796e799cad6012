/* The list of back ends, and what they share. */
#include "device/device.h"

#include "base/host.h"

thread_local bool rd_thread_is_ours;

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
    *id = (struct rd_device_id){};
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

void rd_capture_plan(const struct rd_capture *c, uint64_t address_bits, struct rd_plan *plan)
{
    *plan = (struct rd_plan){
        .to_bytes = c->to_bytes,
        .first_byte = c->first_byte,
        .nbytes = c->work == RD_WORK_MARK ? 0 : c->nbytes,
        .groups = rd_groups_for(c->work, c->nbytes),
        .dtype = c->dtype,
    };
    if (c->work == RD_WORK_COPY_DIGEST)
        plan->flags |= RD_PLAN_COPIES;
    if (rd_work_has_checksums(c->work))
        plan->flags |= RD_PLAN_CHECKSUMS;
    rd_plan_reading(plan, c->view, address_bits);
}

void rd_histogram_plan(const struct rd_capture *c, struct rd_plan *plan)
{
    plan->to_bytes = rd_counts_offset(c->receipt ? c->receipt->extent_count : 0);
    plan->groups = rd_groups_for(RD_WORK_SUM, c->nbytes);
    plan->flags = 0;
}
