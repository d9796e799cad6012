#include "weights.h"

#include <stdlib.h>
#include <string.h>

#include "format/segment.h"

static int parse_weight(struct weight *w, json_t *entry, const unsigned char *data, size_t nbytes, struct rd_error *err)
{
    const char *dtype;
    json_t *shape;
    json_int_t begin, end;
    if (json_unpack(entry, "{ss so s[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets", &begin, &end) < 0 ||
        !json_is_array(shape))
        return rd_fail(err, -EINVAL, "lacks a dtype, a shape or data_offsets");
    w->dtype = RD_BOOL;
    while (w->dtype < RD_DTYPE_END && strcmp(rd_dtype_name(w->dtype), dtype) != 0)
        w->dtype++;
    if (w->dtype == RD_DTYPE_END)
        return rd_fail(err, -EINVAL, "has an unknown dtype");
    if (json_array_size(shape) > RD_MAX_DIMS)
        return rd_fail(err, -EINVAL, "has more than %d dimensions", RD_MAX_DIMS);
    for (w->ndim = 0; w->ndim < json_array_size(shape); w->ndim++) {
        json_t *size = json_array_get(shape, w->ndim);
        w->shape[w->ndim] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    if (rd_shape_bytes(w->dtype, w->shape, w->ndim, &w->nbytes) < 0)
        return rd_fail(err, -EINVAL, "has a shape that is negative or overflows");
    if (begin < 0 || end < begin || (uint64_t)(end - begin) != w->nbytes)
        return rd_fail(err, -EINVAL, "has data_offsets that do not fit its shape");
    if ((uint64_t)end > nbytes)
        return rd_fail(err, -EINVAL, "lies past the end of the file, which may be cut short");
    w->data = data + begin;
    return 0;
}

int weights_parse(struct weights *weights, const unsigned char *file, size_t nbytes, struct rd_error *err)
{
    *weights = (struct weights){};
    uint64_t header_bytes = UINT64_MAX;
    if (nbytes >= 8)
        memcpy(&header_bytes, file, 8);
    if (header_bytes > RD_HEADER_MAX_BYTES || header_bytes > nbytes - 8)
        return rd_fail(err, -EINVAL, "it is not a safetensors file, or is cut short: its header's length is wrong");
    json_error_t syntax;
    weights->header = json_loadb((const char *)file + 8, header_bytes, JSON_REJECT_DUPLICATES, &syntax);
    if (!json_is_object(weights->header))
        return rd_fail(err, -EINVAL, "it is not a safetensors file: its header is no JSON object (byte %d)",
                       syntax.position);
    json_object_del(weights->header, "__metadata__");
    weights->items = calloc(json_object_size(weights->header) + 1, sizeof(*weights->items));
    if (!weights->items)
        return rd_fail_memory(err);
    const char *name;
    json_t *entry;
    json_object_foreach (weights->header, name, entry) {
        struct rd_error problem;
        struct weight *w = &weights->items[weights->count++];
        w->name = name;
        if (parse_weight(w, entry, file + 8 + header_bytes, nbytes - 8 - header_bytes, &problem) == 0)
            continue;
        json_t *text = json_string(name);
        char *quoted = json_dumps(text, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
        rd_error_set(err, -EINVAL, false, "the tensor %s %s", quoted ? quoted : "", problem.message);
        free(quoted);
        json_decref(text);
        return -EINVAL;
    }
    return 0;
}

void weights_free(struct weights *weights)
{
    json_decref(weights->header);
    free(weights->items);
}
