/* From Python's tensors to struct rd_tensor. */
#include "dlpack_api.h"
#include "torch.h"

/* No storage has an offset this large, so an address above it cannot be an offset from NULL. */
#define MAX_STORAGE_OFFSET_BYTES ((uintptr_t)1 << 40)

static const struct dl_exchange *torch_exchange; /* It stays NULL if torch lacks the C exchange API. */

/* Returns 0 for a dtype that ringdump lacks. */
static uint32_t dtype_of(const struct dl_tensor *t)
{
    static const uint8_t dtypes[][5] = {
        /* By 8, 16, 32, 64 and 128 bits. */
        [DL_Int] = {RD_I8, RD_I16, RD_I32, RD_I64},
        [DL_UInt] = {RD_U8, RD_U16, RD_U32, RD_U64},
        [DL_Float] = {0, RD_F16, RD_F32, RD_F64},
        [DL_Bfloat] = {0, RD_BF16},
        [DL_Complex] = {0, 0, 0, RD_C64, RD_C128},
        [DL_Bool] = {RD_BOOL},
        [DL_Float8_e4m3fn] = {RD_F8_E4M3},
        [DL_Float8_e4m3fnuz] = {RD_F8_E4M3FNUZ},
        [DL_Float8_e5m2] = {RD_F8_E5M2},
        [DL_Float8_e5m2fnuz] = {RD_F8_E5M2FNUZ},
        [DL_Float8_e8m0fnu] = {RD_F8_E8M0},
    };
    bool power_of_two = (t->bits & (t->bits - 1)) == 0;
    if (t->lanes != 1 || t->bits < 8 || !power_of_two || t->code >= sizeof(dtypes) / sizeof(dtypes[0]))
        return 0;
    int column = __builtin_ctz(t->bits / 8u);
    return dtypes[t->code][column];
}

static bool check_ndim(Py_ssize_t ndim)
{
    if (ndim <= RD_MAX_DIMS)
        return true;
    PyErr_Format(PyExc_ValueError, "it has %zd dimensions, and the limit is %d", ndim, RD_MAX_DIMS);
    return false;
}

static bool from_dlpack(const struct dl_tensor *t, struct described *out)
{
    bool host = t->device_type == DL_CPU || t->device_type == DL_CUDAHost;
    bool cuda = t->device_type == DL_CUDA || t->device_type == DL_CUDAManaged;
    if (!host && !cuda) {
        PyErr_Format(PyExc_TypeError, "its device (DLPack type %d) is not supported", t->device_type);
        return false;
    }
    if (!check_ndim(t->ndim))
        return false;
    out->tensor = (struct rd_tensor){
        .size = sizeof(out->tensor),
        .data = t->data,
        .offset_bytes = t->byte_offset,
        .shape = out->shape,
        .strides = t->strides ? out->strides : NULL,
        .ndim = (uint32_t)t->ndim,
        .dtype = dtype_of(t),
        .device = host ? RD_DEVICE_HOST : RD_DEVICE_CUDA,
        .device_index = host ? 0 : (uint32_t)t->device_id,
    };
    for (int i = 0; i < t->ndim; i++) { /* Copied, as another thread may reshape the tensor once the GIL is free. */
        out->shape[i] = t->shape[i];
        out->strides[i] = t->strides ? t->strides[i] : 0;
    }
    if (t->code == DL_Float4_e2m1fn && t->lanes == 2 && t->ndim) { /* Pairs, which Python has made contiguous. */
        out->tensor.dtype = RD_F4;
        out->tensor.strides = NULL;
        out->shape[t->ndim - 1] *= 2;
    }
    if (!out->tensor.dtype) {
        PyErr_Format(PyExc_TypeError, "its dtype (DLPack code %d, %d bits) is not supported", t->code, t->bits);
        return false;
    }
    return true;
}

static bool from_exchange(const struct dl_exchange *exchange, PyObject *object, struct described *out)
{
    struct dl_tensor t;
    if (exchange->view(object, &t) != 0 || !from_dlpack(&t, out))
        return false;
    if (out->tensor.device == RD_DEVICE_HOST)
        return true;
    return exchange->current_stream(t.device_type, t.device_id, &out->tensor.stream) == 0;
}

/* Returns NULL, with no exception, if the type has no C exchange API that we can use. */
static const struct dl_exchange *exchange_of(PyObject *type)
{
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const struct dl_exchange *exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    if (!exchange || exchange->major != 1 || !exchange->view)
        return NULL;
    return exchange;
}

PyObject *has_exchange(PyObject *module, PyObject *type)
{
    return PyBool_FromLong(exchange_of(type) != NULL);
}

void trust_exchange_of(PyObject *tensor_type)
{
    torch_exchange = exchange_of(tensor_type);
}

static bool memory_is_value(PyObject *object, const struct rd_tensor *t)
{
    if (!t->data || t->dtype == RD_F4)
        return false;
    if (ask(torch.is_neg, object) != 0)
        return false;
    bool is_complex = t->dtype == RD_C64 || t->dtype == RD_C128;
    if (is_complex && ask(torch.is_conj, object) != 0)
        return false;
    /* A view of freed storage points at its offset from NULL. So a low address is good only with no offset. */
    return (uintptr_t)t->data >= MAX_STORAGE_OFFSET_BYTES || ask(torch.storage_offset, object) == 0;
}

bool describe_quickly(PyObject *object, struct described *out)
{
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (!torch_exchange ||
        (type != torch.tensor_type && type != torch.parameter_type)) /* A subclass may hide its value. */
        return false;
    if (from_exchange(torch_exchange, object, out) && memory_is_value(object, &out->tensor))
        return true;
    PyErr_Clear();
    return false;
}

static bool read_sizes(PyObject *tuple, int64_t *sizes)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0 || !check_ndim(count))
        return false;
    for (Py_ssize_t i = 0; i < count; i++)
        sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

/* From (address, dtype, shape, strides or None), which describes host memory. */
static bool from_tuple(PyObject *tuple, struct described *out)
{
    unsigned long long address;
    unsigned dtype;
    PyObject *shape, *strides;
    if (!PyArg_ParseTuple(tuple, "KIOO", &address, &dtype, &shape, &strides))
        return false;
    if (!read_sizes(shape, out->shape))
        return false;
    if (strides != Py_None && !read_sizes(strides, out->strides))
        return false;
    out->tensor = (struct rd_tensor){
        .size = sizeof(out->tensor),
        .data = (void *)address,
        .shape = out->shape,
        .strides = strides == Py_None ? NULL : out->strides,
        .ndim = (uint32_t)PyTuple_Size(shape),
        .dtype = dtype,
    };
    return true;
}

/* We only read a capsule and never consume it, so its own destructor calls the deleter, with the GIL. */
bool describe(PyObject *source, struct described *out)
{
    if (PyCapsule_IsValid(source, "dltensor"))
        return from_dlpack(PyCapsule_GetPointer(source, "dltensor"), out);
    if (PyCapsule_IsValid(source, "dltensor_versioned")) {
        const struct dl_versioned_tensor *versioned = PyCapsule_GetPointer(source, "dltensor_versioned");
        return from_dlpack(&versioned->tensor, out);
    }
    if (PyTuple_Check(source))
        return from_tuple(source, out);
    const struct dl_exchange *exchange = exchange_of((PyObject *)Py_TYPE(source));
    if (!exchange) {
        PyErr_SetString(PyExc_TypeError, "it is no DLPack tensor");
        return false;
    }
    return from_exchange(exchange, source, out);
}

PyObject *is_ready(PyObject *module, PyObject *object)
{
    struct described described;
    return PyBool_FromLong(describe_quickly(object, &described));
}

PyObject *check_source(PyObject *module, PyObject *source)
{
    struct described described;
    return describe(source, &described) ? Py_NewRef(Py_None) : NULL;
}
