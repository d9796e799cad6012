/* From Python's tensors to struct rd_tensor. */
#include "core.h"
#include "dlpack_api.h"

static PyObject *trusted[2], *is_neg, *is_conj, *storage_offset;
static const struct dl_exchange *trusted_exchange;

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
    bool plain =
        t->lanes == 1 && t->bits >= 8 && !(t->bits & (t->bits - 1)) && t->code < sizeof(dtypes) / sizeof(dtypes[0]);
    return plain ? dtypes[t->code][__builtin_ctz(t->bits) - 3] : 0;
}

static bool too_many_dimensions(Py_ssize_t ndim)
{
    if (ndim > RD_MAX_DIMS)
        PyErr_Format(PyExc_ValueError, "it has %zd dimensions, and the limit is %d", ndim, RD_MAX_DIMS);
    return ndim > RD_MAX_DIMS;
}

static bool from_dlpack(const struct dl_tensor *t, struct described *out)
{
    bool host = t->device_type == DL_CPU || t->device_type == DL_CUDAHost;
    if (!host && t->device_type != DL_CUDA && t->device_type != DL_CUDAManaged)
        return PyErr_Format(PyExc_TypeError, "its device (DLPack type %d) is not supported", t->device_type);
    if (too_many_dimensions(t->ndim))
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
    return out->tensor.dtype ||
           PyErr_Format(PyExc_TypeError, "its dtype (DLPack code %d, %d bits) is not supported", t->code, t->bits);
}

static bool from_exchange(const struct dl_exchange *exchange, PyObject *object, struct described *out)
{
    struct dl_tensor t;
    return exchange->view(object, &t) == 0 && from_dlpack(&t, out) &&
           (out->tensor.device == RD_DEVICE_HOST ||
            exchange->current_stream(t.device_type, t.device_id, &out->tensor.stream) == 0);
}

static const struct dl_exchange *exchange_of(PyObject *type)
{
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const struct dl_exchange *exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    return exchange && exchange->major == 1 && exchange->view ? exchange : NULL;
}

PyObject *has_exchange(PyObject *module, PyObject *type)
{
    return PyBool_FromLong(exchange_of(type) != NULL);
}

/* torch.Tensor and Parameter: the types whose lazy bits and freed storage the fast path knows how to see. */
PyObject *trust_types(PyObject *module, PyObject *args)
{
    PyObject *tensor, *parameter;
    if (!PyArg_ParseTuple(args, "OO", &tensor, &parameter) || !(is_neg = PyObject_GetAttrString(tensor, "is_neg")) ||
        !(is_conj = PyObject_GetAttrString(tensor, "is_conj")) ||
        !(storage_offset = PyObject_GetAttrString(tensor, "storage_offset")))
        return NULL;
    if ((trusted_exchange = exchange_of(tensor))) {
        trusted[0] = Py_NewRef(tensor);
        trusted[1] = Py_NewRef(parameter);
    }
    return Py_NewRef(Py_None);
}

static bool falsy(PyObject *method, PyObject *object)
{
    PyObject *result = PyObject_CallFunctionObjArgs(method, object, NULL);
    bool no = result && PyObject_Not(result) == 1;
    Py_XDECREF(result);
    return no;
}

/* A view of freed storage points at its offset from NULL. So a low address is good only with no offset. */
bool describe_quickly(PyObject *object, struct described *out)
{
    const struct rd_tensor *t = &out->tensor;
    if ((PyObject *)Py_TYPE(object) != trusted[0] && (PyObject *)Py_TYPE(object) != trusted[1])
        return 0;
    if (from_exchange(trusted_exchange, object, out) && t->data && t->dtype != RD_F4 && falsy(is_neg, object) &&
        (t->dtype < RD_C64 || falsy(is_conj, object)) && ((uintptr_t)t->data >> 40 || falsy(storage_offset, object)))
        return 1;
    PyErr_Clear();
    return 0;
}

static bool read_sizes(PyObject *tuple, int64_t *sizes)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    for (Py_ssize_t i = 0; i < count && i < RD_MAX_DIMS; i++)
        sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred() && !too_many_dimensions(count);
}

bool reshape(struct described *d, PyObject *shape)
{
    int64_t dense = 1;
    for (uint32_t i = d->tensor.ndim; d->tensor.strides && i--; dense *= d->shape[i])
        if (d->shape[i] != 1 && d->strides[i] != dense)
            return false;
    d->tensor.strides = NULL;
    d->tensor.ndim = (uint32_t)PyTuple_Size(shape);
    if (read_sizes(shape, d->shape))
        return true;
    PyErr_Clear();
    return false;
}

/* A capsule is only looked into, so its own destructor calls the deleter, with the GIL. */
bool describe(PyObject *source, struct described *out)
{
    if (PyCapsule_IsValid(source, "dltensor"))
        return from_dlpack(PyCapsule_GetPointer(source, "dltensor"), out);
    if (PyCapsule_IsValid(source, "dltensor_versioned"))
        return from_dlpack(&((struct dl_versioned_tensor *)PyCapsule_GetPointer(source, "dltensor_versioned"))->tensor,
                           out);
    if (!PyTuple_Check(source)) {
        const struct dl_exchange *exchange = exchange_of((PyObject *)Py_TYPE(source));
        return exchange ? from_exchange(exchange, source, out)
                        : !!PyErr_Format(PyExc_TypeError, "it is no DLPack tensor");
    }
    unsigned long long address;
    unsigned dtype;
    PyObject *shape, *strides;
    if (!PyArg_ParseTuple(source, "KIOO", &address, &dtype, &shape, &strides) || !read_sizes(shape, out->shape) ||
        (strides != Py_None && !read_sizes(strides, out->strides)))
        return false;
    out->tensor = (struct rd_tensor){sizeof(out->tensor),
                                     .data = (void *)address,
                                     .shape = out->shape,
                                     .strides = strides == Py_None ? NULL : out->strides,
                                     .ndim = (uint32_t)PyTuple_Size(shape),
                                     .dtype = dtype};
    return true;
}
