/* The header of a safetensors file is its length in eight bytes, and then a JSON object with a member for each tensor.
 */
#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "exchange/tensor_file.h"
#include "format/segment.h"

int rd_safetensors_read_header(int fd, uint64_t file_bytes, struct rd_safetensors *file, struct rd_error *err)
{
    *file = (struct rd_safetensors){};
    uint64_t header_bytes = 0;
    int rc = rd_read_all(fd, &header_bytes, sizeof(header_bytes), 0);
    if (rc < 0 && rc != -ENODATA)
        return rd_fail_os(err, rc, "read it");
    if (rc < 0 || header_bytes > RD_HEADER_MAX_BYTES || sizeof(header_bytes) + header_bytes > file_bytes)
        return rd_fail(err, -EINVAL, "it is not a safetensors file, or its header is cut short");
    file->data_offset = sizeof(header_bytes) + header_bytes;
    file->data_bytes = file_bytes - file->data_offset;

    char *text = malloc(header_bytes + 1);
    if (!text)
        return rd_fail_memory(err);
    rc = rd_read_all(fd, text, header_bytes, sizeof(header_bytes));
    if (rc == 0)
        file->header = json_loadb(text, header_bytes, JSON_REJECT_DUPLICATES, NULL);
    free(text);
    if (rc < 0)
        return rd_fail_os(err, rc, "read it");
    if (!json_is_object(file->header))
        return rd_fail(err, -EINVAL, "its header is no JSON object, or names a tensor twice");
    return 0;
}

int rd_file_tensor_describe(struct rd_file_tensor *t, json_t *entry, struct rd_error *err)
{
    const char *dtype = rd_json_text(entry, "dtype");
    json_t *shape = json_object_get(entry, "shape");
    if (!dtype || !json_is_array(shape))
        return rd_fail(err, -EINVAL, "it lacks a dtype or a shape");
    for (t->dtype = RD_BOOL; t->dtype < RD_DTYPE_END; t->dtype++)
        if (strcmp(rd_dtype_name(t->dtype), dtype) == 0)
            break;
    if (t->dtype == RD_DTYPE_END)
        return rd_fail(err, -EINVAL, "its dtype %s is not one that a run can hold", dtype);
    if (json_array_size(shape) > RD_MAX_DIMS)
        return rd_fail(err, -EINVAL, "it has more than %d dimensions", RD_MAX_DIMS);
    for (t->ndim = 0; t->ndim < json_array_size(shape); t->ndim++) {
        json_t *size = json_array_get(shape, t->ndim);
        t->shape[t->ndim] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    if (rd_shape_bytes(t->dtype, t->shape, t->ndim, &t->nbytes) < 0)
        return rd_fail(err, -EINVAL, "its shape is negative, overflows or does not fill whole bytes");
    return 0;
}

int rd_safetensors_find(const struct rd_safetensors *file, json_t *entry, struct rd_file_tensor *t,
                        struct rd_error *err)
{
    *t = (struct rd_file_tensor){};
    int rc = rd_file_tensor_describe(t, entry, err);
    if (rc < 0)
        return rc;
    json_int_t begin, end;
    if (json_unpack(entry, "{s[II!]}", "data_offsets", &begin, &end) < 0 || begin < 0 || end < begin ||
        (uint64_t)(end - begin) != t->nbytes)
        return rd_fail(err, -EINVAL, "its data_offsets do not fit its shape");
    if ((uint64_t)end > file->data_bytes)
        return rd_fail(err, -EINVAL, "it lies past the end of the file, which may be cut short");
    t->offset = file->data_offset + (uint64_t)begin;
    return 0;
}
