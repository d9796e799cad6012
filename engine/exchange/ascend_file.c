/* Reading one Ascend dump file. Nothing in it is trusted, and nothing larger than the file is allocated for payload. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "exchange/ascend.h"

const struct rd_ascend_dtype rd_ascend_dtypes[RD_DTYPE_END] = {
    [RD_F32] = {1, "DT_FLOAT"},
    [RD_F16] = {2, "DT_FLOAT16"},
    [RD_I8] = {3, "DT_INT8"},
    [RD_U8] = {4, "DT_UINT8"},
    [RD_I16] = {5, "DT_INT16"},
    [RD_U16] = {6, "DT_UINT16"},
    [RD_I32] = {7, "DT_INT32"},
    [RD_I64] = {8, "DT_INT64"},
    [RD_U32] = {9, "DT_UINT32"},
    [RD_U64] = {10, "DT_UINT64"},
    [RD_BOOL] = {11, "DT_BOOL"},
    [RD_F64] = {12, "DT_DOUBLE"},
    [RD_C64] = {16, "DT_COMPLEX64"},
    [RD_C128] = {17, "DT_COMPLEX128"},
    [RD_BF16] = {27, "DT_BF16"},
    [RD_F8_E5M2] = {34, "DT_FLOAT8_E5M2"},
    [RD_F8_E4M3] = {35, "DT_FLOAT8_E4M3FN"},
    [RD_F8_E8M0] = {36, "DT_FLOAT8_E8M0"},
    [RD_F4] = {39, "DT_FLOAT4_E2M1"},
};

const char *const rd_ascend_formats[RD_FORMAT_END] = {
    [RD_NCHW] = "NCHW",       [RD_NHWC] = "NHWC",           [RD_ND] = "ND",
    [RD_NC1HWC0] = "NC1HWC0", [RD_FRACTAL_Z] = "FRACTAL_Z", [RD_FRACTAL_NZ] = "FRACTAL_NZ",
};

/* What the header says of a tensor, whichever message that is in. */
struct descriptor {
    uint32_t kind, index;
    int32_t dtype, format;
    const Rd__Shape *shape, *original;
    uint64_t nbytes;
};

static size_t count_tensors(const Rd__Header *h)
{
    return h->n_inputs + h->n_outputs + h->n_buffers + h->n_workspaces;
}

/* Inputs and outputs are different messages with the same fields. */
#define DESCRIPTOR(tensor_kind, i, t)                     \
    ((struct descriptor){.kind = (tensor_kind),           \
                         .index = (uint32_t)(i),          \
                         .dtype = (t)->dtype,             \
                         .format = (t)->format,           \
                         .shape = (t)->shape,             \
                         .original = (t)->original_shape, \
                         .nbytes = (t)->nbytes})

/* Tensors are numbered in the order of their payloads. Buffers count as further workspaces. */
static struct descriptor descriptor_at(const Rd__Header *h, size_t i)
{
    if (i < h->n_inputs)
        return DESCRIPTOR(RD_KIND_INPUT, i, h->inputs[i]);
    i -= h->n_inputs;
    if (i < h->n_outputs)
        return DESCRIPTOR(RD_KIND_OUTPUT, i, h->outputs[i]);
    i -= h->n_outputs;
    if (i < h->n_buffers)
        return (struct descriptor){
            .kind = RD_KIND_WORKSPACE, .index = (uint32_t)(h->n_workspaces + i), .nbytes = h->buffers[i]->nbytes};
    i -= h->n_buffers;
    return (struct descriptor){.kind = RD_KIND_WORKSPACE, .index = (uint32_t)i, .nbytes = h->workspaces[i]->nbytes};
}

static bool take_shape(const Rd__Shape *from, int64_t *shape, uint32_t *ndim)
{
    *ndim = 0;
    if (!from || from->n_dim > RD_MAX_DIMS)
        return false;
    *ndim = (uint32_t)from->n_dim;
    for (uint32_t i = 0; i < *ndim; i++)
        shape[i] = (int64_t)from->dim[i];
    return true;
}

/* Returns RD_DTYPE_END for a code that none of our dtypes has. */
static uint32_t dtype_of(int32_t code)
{
    if (!code)
        return RD_DTYPE_END;
    uint32_t dtype = RD_BOOL;
    while (dtype < RD_DTYPE_END && rd_ascend_dtypes[dtype].code != code)
        dtype++;
    return dtype;
}

/* Give the tensor its dtype and shape. A tensor of an unknown dtype becomes a vector of bytes. */
static bool describe(const struct descriptor *c, struct rd_ascend_tensor *t)
{
    *t = (struct rd_ascend_tensor){
        .kind = c->kind, .index = c->index, .dtype = RD_U8, .ndim = 1, .shape = {(int64_t)c->nbytes}};
    uint32_t dtype = dtype_of(c->dtype);
    if (dtype == RD_DTYPE_END)
        return true;
    t->dtype = dtype;
    uint64_t nbytes;
    if (c->shape && c->shape->n_dim) {
        if (!take_shape(c->shape, t->shape, &t->ndim))
            return false;
    } else {
        t->shape[0] = (int64_t)(c->nbytes * 8 / rd_dtypes[dtype].bits);
        t->ndim = t->shape[0] == 1 ? 0 : 1;
    }
    return rd_shape_bytes(dtype, t->shape, t->ndim, &nbytes) == 0 && (nbytes <= c->nbytes || !c->nbytes);
}

static int check_sizes(const struct rd_ascend_file *f, uint64_t file_bytes, struct rd_error *err)
{
    uint64_t left = file_bytes - f->payload_at;
    if (count_tensors(f->header) > (size_t)3 * RD_ASCEND_MAX_TENSORS)
        return rd_fail(err, -EBADMSG, "its header lists too many tensors");
    for (size_t i = 0; i < count_tensors(f->header); i++) {
        struct descriptor c = descriptor_at(f->header, i);
        struct rd_ascend_tensor t;
        if (c.nbytes > left)
            return rd_fail(err, -EBADMSG, "it is shorter than its header says");
        if (!describe(&c, &t))
            return rd_fail(err, -EBADMSG, "the shape of %s %u does not fit its %" PRIu64 " bytes", rd_kind_name(c.kind),
                           c.index, c.nbytes);
        left -= c.nbytes;
    }
    return left ? rd_fail(err, -EBADMSG, "it is %" PRIu64 " bytes longer than its header says", left) : 0;
}

/* A header that does not parse leaves f->header NULL. */
static int read_header(struct rd_ascend_file *f, uint64_t nbytes)
{
    uint8_t *bytes = malloc(nbytes);
    if (!bytes)
        return -ENOMEM;
    int rc = rd_read_all(f->fd, bytes, nbytes, 8);
    if (rc == 0)
        f->header = rd__header__unpack(NULL, nbytes, bytes);
    free(bytes);
    f->payload_at = 8 + nbytes;
    return rc;
}

int rd_ascend_open(struct rd_ascend_file *f, const char *path, struct rd_error *err)
{
    struct stat status;
    *f = (struct rd_ascend_file){.fd = rd_open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0)};
    if (f->fd < 0 || fstat(f->fd, &status) < 0)
        return rd_fail_errno(err, "it cannot be opened");
    uint64_t file_bytes = (uint64_t)status.st_size;
    uint64_t nbytes = 0;
    int rc = rd_read_all(f->fd, &nbytes, sizeof(nbytes), 0);
    bool plausible = nbytes > 0 && nbytes <= rd_min(RD_ASCEND_MAX_HEADER_BYTES, file_bytes - 8);
    if (rc == -ENODATA || (rc == 0 && !plausible))
        return rd_fail(err, -EBADMSG, "it is cut short, or the length of its header is 0 or over 2 MiB");
    if (rc == 0)
        rc = read_header(f, nbytes);
    if (rc < 0)
        return rd_fail_os(err, rc, "it cannot be read");
    if (!f->header)
        return rd_fail(err, -EBADMSG, "its header does not parse");
    return check_sizes(f, file_bytes, err);
}

void rd_ascend_close(struct rd_ascend_file *f)
{
    if (f->header)
        rd__header__free_unpacked(f->header, NULL);
    if (f->fd >= 0)
        close(f->fd);
}

static json_t *shape_array(const int64_t *shape, uint32_t ndim)
{
    json_t *array = json_array();
    for (uint32_t i = 0; i < ndim; i++)
        json_array_append_new(array, json_integer(shape[i]));
    return array;
}

/* Turn a tensor into its logical shape, or else say in its attributes what it is. */
static int interpret(const struct descriptor *c, struct rd_ascend_tensor *t, void **untiled)
{
    int64_t logical[RD_MAX_DIMS];
    uint32_t ndim;
    bool known = rd_ascend_dtypes[t->dtype].code == c->dtype;
    bool has_logical = take_shape(c->original, logical, &ndim);
    if (known && has_logical && rd_untile(c->format, t, logical, ndim, untiled) < 0)
        return -ENOMEM;
    if (*untiled) {
        t->data = *untiled;
        t->ndim = ndim;
        memcpy(t->shape, logical, ndim * sizeof(*logical));
        return 0;
    }
    bool plain = c->format == RD_ND || c->format == RD_NCHW;
    if (c->kind == RD_KIND_WORKSPACE || (known && plain))
        return 0;
    if (!known && !has_logical)
        has_logical = take_shape(c->shape, logical, &ndim);
    const char *name = rd_ascend_format_name(c->format);
    t->attributes = json_pack("{so so* so*}", "layout", name ? json_string(name) : json_sprintf("%d", c->format),
                              "original_shape", has_logical ? shape_array(logical, ndim) : NULL, "ascend_dtype",
                              known ? NULL : json_integer(c->dtype));
    return t->attributes ? 0 : -ENOMEM;
}

int rd_ascend_read(struct rd_ascend_file *f, int (*each)(const struct rd_ascend_tensor *tensor, void *arg), void *arg,
                   struct rd_error *err)
{
    uint64_t at = f->payload_at, nbytes = 0;
    int rc = 0;
    for (size_t i = 0; i < count_tensors(f->header) && rc == 0; i++) {
        struct descriptor c = descriptor_at(f->header, i);
        struct rd_ascend_tensor t;
        describe(&c, &t);
        rd_shape_bytes(t.dtype, t.shape, t.ndim, &nbytes);
        if (!c.nbytes && (nbytes || !c.dtype)) /* It only holds the place of one that was not dumped. */
            continue;
        void *data = malloc(nbytes + 1), *untiled = NULL;
        t.data = data;
        rc = data ? rd_read_all(f->fd, data, nbytes, at) : -ENOMEM;
        if (rc == 0)
            rc = interpret(&c, &t, &untiled);
        if (rc < 0)
            rc = rd_fail_os(err, rc, "it cannot be read");
        else
            rc = each(&t, arg);
        json_decref(t.attributes);
        free(untiled);
        free(data);
        at += c.nbytes;
    }
    return rc;
}
