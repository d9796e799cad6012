#include "model/rows.h"

#include <string.h>

uint32_t rd_grid_dimensions(uint32_t table_ndim, const int64_t *table_shape, uint32_t ndim, const int64_t *shape)
{
    uint32_t grid_ndim = table_ndim - 1;
    if (ndim >= grid_ndim && memcmp(shape, table_shape, grid_ndim * sizeof(*shape)) == 0)
        return grid_ndim;
    uint64_t size = 1;
    for (uint32_t i = 0; i < grid_ndim; i++)
        size *= (uint64_t)table_shape[i];
    return ndim > 0 && (uint64_t)shape[0] == size;
}
