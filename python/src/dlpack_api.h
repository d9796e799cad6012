/* The part of DLPack 1.3 that ringdump uses. tests/python checks it against the header that PyTorch ships. */
#ifndef RD_DLPACK_API_H
#define RD_DLPACK_API_H

#include <stdint.h>

#define DL_CONSTANTS(X)                                                                                      \
    X(CPU, 1)                                                                                                \
    X(CUDA, 2) X(CUDAHost, 3) X(CUDAManaged, 13) X(Int, 0) X(UInt, 1) X(Float, 2) X(Bfloat, 4) X(Complex, 5) \
        X(Bool, 6) X(Float8_e4m3fn, 10) X(Float8_e4m3fnuz, 11) X(Float8_e5m2, 12) X(Float8_e5m2fnuz, 13)     \
            X(Float8_e8m0fnu, 14) X(Float4_e2m1fn, 17)
#define DL_CONSTANT(name, value) DL_##name = (value),
enum { DL_CONSTANTS(DL_CONSTANT) };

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
