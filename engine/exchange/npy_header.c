/* The header of a .npy file is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include <stdlib.h>
#include <string.h>

#include "exchange/tensor_file.h"

#define SPACES " \t\r\n"

/* Move past spaces, and then past `token` if that is next. */
static bool take(const char **at, const char *token)
{
    *at += strspn(*at, SPACES);
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at += strlen(token);
    return true;
}

static bool take_string(const char **at, char *text, size_t size)
{
    if (!take(at, "'") && !take(at, "\""))
        return false;
    const char *end = strchr(*at, (*at)[-1]);
    if (!end || (size_t)(end - *at) >= size)
        return false;
    snprintf(text, size, "%.*s", (int)(end - *at), *at);
    *at = end + 1;
    return true;
}

static int fail_syntax(struct rd_error *err)
{
    return rd_fail(err, -EINVAL, "its header does not give a descr, a fortran_order and a shape");
}

static int take_dtype(const char **at, struct rd_file_tensor *t, struct rd_error *err)
{
    static const char *const codes[RD_DTYPE_END] = {
        [RD_BOOL] = "b1", [RD_U8] = "u1",  [RD_U16] = "u2", [RD_U32] = "u4",   [RD_U64] = "u8",
        [RD_I8] = "i1",   [RD_I16] = "i2", [RD_I32] = "i4", [RD_I64] = "i8",   [RD_F16] = "f2",
        [RD_F32] = "f4",  [RD_F64] = "f8", [RD_C64] = "c8", [RD_C128] = "c16",
    };
    char descr[32];
    if (take(at, "["))
        return rd_fail(err, -EINVAL, "it is a structured array: save each field alone");
    if (!take_string(at, descr, sizeof(descr)))
        return fail_syntax(err);
    t->big_endian = *descr == '>';
    const char *code = *descr && strchr("<>|=", *descr) ? descr + 1 : descr;
    for (t->dtype = RD_BOOL; t->dtype < RD_DTYPE_END; t->dtype++)
        if (codes[t->dtype] && strcmp(codes[t->dtype], code) == 0)
            return 0;
    if (*code == 'O')
        return rd_fail(err, -EINVAL, "it holds pickled objects, which are never loaded");
    if (*code == 'V')
        return rd_fail(err, -EINVAL, "its dtype %s is raw bytes: save bf16 and fp8 as f32, or as safetensors", descr);
    return rd_fail(err, -EINVAL, "its dtype %s is not one that a run can hold", descr);
}

static int take_shape(const char **at, struct rd_file_tensor *t, struct rd_error *err)
{
    if (!take(at, "("))
        return fail_syntax(err);
    for (t->ndim = 0; !take(at, ")"); t->ndim++) {
        if (**at < '0' || **at > '9')
            return fail_syntax(err);
        if (t->ndim == RD_MAX_DIMS)
            return rd_fail(err, -EINVAL, "it has more than %d dimensions", RD_MAX_DIMS);
        char *end;
        t->shape[t->ndim] = strtoll(*at, &end, 10);
        *at = end;
        take(at, "L"); /* Python 2 wrote this after a long integer. */
        if (!take(at, ",") && **at != ')')
            return fail_syntax(err);
    }
    return 0;
}

static int parse_header(const char *at, struct rd_file_tensor *t, struct rd_error *err)
{
    bool has_dtype = false, has_order = false, has_shape = false;
    if (!take(&at, "{"))
        return fail_syntax(err);
    while (!take(&at, "}")) {
        char key[16];
        int rc = 0;
        if (!take_string(&at, key, sizeof(key)) || !take(&at, ":"))
            return fail_syntax(err);
        if (strcmp(key, "descr") == 0) {
            has_dtype = true;
            rc = take_dtype(&at, t, err);
        } else if (strcmp(key, "shape") == 0) {
            has_shape = true;
            rc = take_shape(&at, t, err);
        } else if (strcmp(key, "fortran_order") == 0) {
            t->fortran_order = take(&at, "True");
            has_order = t->fortran_order || take(&at, "False");
        } else {
            rc = fail_syntax(err);
        }
        if (rc < 0)
            return rc;
        take(&at, ",");
    }
    return has_dtype && has_order && has_shape ? 0 : fail_syntax(err);
}

int rd_npy_parse_header(const unsigned char *start, uint64_t file_bytes, struct rd_file_tensor *t, struct rd_error *err)
{
    *t = (struct rd_file_tensor){};
    if (file_bytes < RD_NPY_PREFIX_BYTES || memcmp(start, RD_NPY_MAGIC, strlen(RD_NPY_MAGIC)) != 0)
        return rd_fail(err, -EINVAL, "it is not a .npy file");
    unsigned version = start[6];
    if (version < 1 || version > 3)
        return rd_fail(err, -EINVAL, "its format has the unknown version %u", version);
    size_t length_bytes = version == 1 ? 2 : 4;
    uint32_t header_bytes = 0;
    memcpy(&header_bytes, start + 8, length_bytes);
    t->offset = 8 + length_bytes + header_bytes;
    if (header_bytes > RD_NPY_MAX_HEADER_BYTES || t->offset > file_bytes)
        return rd_fail(err, -EINVAL, "its header is cut short, or is over %d bytes", RD_NPY_MAX_HEADER_BYTES);

    char header[RD_NPY_MAX_HEADER_BYTES + 1];
    memcpy(header, start + 8 + length_bytes, header_bytes);
    header[header_bytes] = 0;
    int rc = parse_header(header, t, err);
    if (rc < 0)
        return rc;
    if (rd_shape_bytes(t->dtype, t->shape, t->ndim, &t->nbytes) < 0)
        return rd_fail(err, -EINVAL, "its shape overflows");
    if (t->nbytes != file_bytes - t->offset)
        return rd_fail(err, -EINVAL, "it has %" PRIu64 " bytes of data, but its shape needs %" PRIu64,
                       file_bytes - t->offset, t->nbytes);
    return 0;
}
