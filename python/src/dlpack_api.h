/* The part of DLPack 1.3 that ringdump uses. tests/python checks it against the header that PyTorch ships. */
#ifndef RD_DLPACK_API_H
#define RD_DLPACK_API_H

#include <stdint.h>

enum {
    DL_CPU = 1,
    DL_CUDA = 2,
    DL_CUDAHost = 3,
    DL_CUDAManaged = 13,
    DL_Int = 0,
    DL_UInt = 1,
    DL_Float = 2,
    DL_Bfloat = 4,
    DL_Complex = 5,
    DL_Bool = 6,
    DL_Float8_e4m3fn = 10,
    DL_Float8_e4m3fnuz = 11,
    DL_Float8_e5m2 = 12,
    DL_Float8_e5m2fnuz = 13,
    DL_Float8_e8m0fnu = 14,
    DL_Float4_e2m1fn = 17,
};

struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct dl_versioned_tensor {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dl_versioned_tensor *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

struct dl_exchange {
    uint32_t major, minor;
    void *previous, *allocate, *export_managed, *import_managed;
    int (*view)(void *object, struct dl_tensor *out); /* Optional. */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
};

#endif
