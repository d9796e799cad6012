/* What we know of PyTorch, and small ways of asking it. */
#include "torch.h"

struct torch_facts torch;

PyObject *know_torch(PyObject *module, PyObject *args, PyObject *keywords)
{
    PyObject *given;
#define TAKE_FACT(name)                                              \
    given = keywords ? PyDict_GetItemString(keywords, #name) : NULL; \
    if (given)                                                       \
        torch.name = Py_NewRef(given);
    TORCH_FACTS(TAKE_FACT)
    trust_exchange_of(torch.tensor_type);
    return Py_NewRef(Py_None);
}

int take_truth(PyObject *result)
{
    if (!result)
        return -1;
    int truth = PyObject_IsTrue(result);
    Py_DECREF(result);
    return truth;
}

long long take_integer(PyObject *result)
{
    if (!result)
        return -1;
    long long number = (long long)PyLong_AsUnsignedLongLongMask(result);
    Py_DECREF(result);
    return number;
}

bool describe_local(PyObject *object, struct described *out)
{
    if (!has_type(object, torch.dtensor_type))
        return describe_quickly(object, out);
    PyObject *local = PyObject_GetAttr(object, torch.local_tensor);
    /* On a rank outside its mesh, a scalar holds a dummy. Python knows of that. */
    bool is_described = local && describe_quickly(local, out) && out->tensor.ndim > 0;
    Py_XDECREF(local); /* The DTensor still holds it. */
    PyErr_Clear();
    return is_described;
}

bool lineage_get(PyObject *tensor, struct lineage *out)
{
    out->node = PyObject_GetAttr(tensor, torch.grad_fn);
    if (!out->node)
        return false;
    out->base = out->node == Py_None ? Py_NewRef(Py_None) : PyObject_GetAttr(tensor, torch.base);
    if (!out->base)
        Py_DECREF(out->node);
    return out->base != NULL;
}

void lineage_put(struct lineage *lineage)
{
    Py_DECREF(lineage->node);
    Py_DECREF(lineage->base);
}
