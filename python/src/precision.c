/* The engine's table of precisions, for the adapters that record them. */
#include "torch.h"

#include "model/precision.h"

/* It is 0 for a name that is no precision. */
PyObject *rounding_of(PyObject *module, PyObject *name)
{
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text)
        return NULL;
    enum rd_precision precision = rd_precision_named(text);
    return PyFloat_FromDouble(precision == RD_PRECISION_END ? 0 : rd_precisions[precision].rounding);
}

/* The name of the quantised type whose grid the rows lie on, or None. */
PyObject *grid_of(PyObject *module, PyObject *rows)
{
    struct described described;
    if (!describe(rows, &described))
        return NULL;
    const struct rd_tensor *t = &described.tensor;
    if (t->device != RD_DEVICE_HOST || t->dtype != RD_F32 || t->ndim != 2)
        return PyErr_Format(PyExc_ValueError, "only a contiguous matrix of f32 on the host shows a grid");
    const float *values = (const void *)((const char *)t->data + t->offset_bytes);
    enum rd_precision shown = rd_precision_shown(values, (size_t)(t->shape[0] * t->shape[1]), (size_t)t->shape[1]);
    return shown >= RD_PRECISION_Q8 ? PyUnicode_FromString(rd_precisions[shown].name) : Py_NewRef(Py_None);
}
