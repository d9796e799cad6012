/* Reading the headers of .npy and safetensors files. Nothing in them is trusted, and no pickle is ever loaded. */
#ifndef RD_TENSOR_FILE_H
#define RD_TENSOR_FILE_H

#include "base/dtype.h"
#include "base/json.h"

/* A tensor that lies wholly within its file. */
struct rd_file_tensor {
    uint64_t offset, nbytes;
    uint32_t dtype, ndim;
    int64_t shape[RD_MAX_DIMS];
    bool fortran_order, big_endian;
};

#define RD_NPY_MAGIC "\x93NUMPY"
#define RD_NPY_MAX_HEADER_BYTES 16384 /* NumPy itself refuses more than 10,000. */
#define RD_NPY_PREFIX_BYTES 12
#define RD_NPY_START_BYTES (RD_NPY_PREFIX_BYTES + RD_NPY_MAX_HEADER_BYTES)

/* `start` has the first RD_NPY_START_BYTES of the file, or all of a shorter one. */
int rd_npy_parse_header(const unsigned char *start, uint64_t file_bytes, struct rd_file_tensor *tensor,
                        struct rd_error *err);

struct rd_safetensors {
    json_t *header; /* The caller frees this, even after a failure. */
    uint64_t data_offset, data_bytes;
};
int rd_safetensors_read_header(int fd, uint64_t file_bytes, struct rd_safetensors *file, struct rd_error *err);
/* `entry` is a member of the header. */
int rd_safetensors_find(const struct rd_safetensors *file, json_t *entry, struct rd_file_tensor *tensor,
                        struct rd_error *err);
/* Set the tensor's dtype, shape and size from the members "dtype" and "shape". */
int rd_file_tensor_describe(struct rd_file_tensor *tensor, json_t *entry, struct rd_error *err);

#endif
