#include "model/rows.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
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

int rd_read_sequence_ids(const void *payload, size_t nbytes, int (*visit)(void *arg, const struct rd_sequence_id *id),
                         void *arg)
{
    json_t *ids = json_loadb(payload, nbytes, 0, NULL);
    int rc = json_is_object(ids) ? 0 : -EBADMSG;
    for (void *at = json_object_iter(ids); at && rc == 0; at = json_object_iter_next(ids, at)) {
        const char *key = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        char *end;
        struct rd_sequence_id id = {
            .sequence = strtoll(key, &end, 10),
            .text = json_string_value(value),
            .number = json_integer_value(value),
        };
        bool is_valid = end != key && !*end && (id.text || json_is_integer(value));
        rc = is_valid ? visit(arg, &id) : -EBADMSG;
    }
    json_decref(ids);
    return rc;
}
