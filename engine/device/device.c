/* The list of back ends, and the kernels that they share. */
#include "device/device.h"

RD_EMBED(rd_kernels_cl, "engine/device/kernels.cl");
RD_EMBED(rd_kernels_ptx, "engine/device/kernels.ptx");

const struct rd_device_ops *rd_device_ops(uint32_t type)
{
    static const struct rd_device_ops *const tables[RD_DEVICE_END] = {&rd_host_ops, &rd_cuda_ops, &rd_opencl_ops};
    return type < RD_DEVICE_END ? tables[type] : NULL;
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
