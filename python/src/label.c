/* A label is a set of attributes that the engine keeps only while Python holds the label. */
#include "core.h"

struct label {
    PyObject ob_base;
    struct dumper *owner;
    PyObject *values; /* The attributes as a dict, for a caller that adds to them. */
    uint32_t id;
};

/* Hooks call this, and a close on another thread must not make them raise. So a closed dumper gives 0, for none. */
PyObject *label_get(struct dumper *owner, PyObject *args)
{
    const char *json;
    PyObject *values;
    uint32_t id;
    if (!PyArg_ParseTuple(args, "sO", &json, &values) || !dumper_get_attributes(owner, json, &id))
        return NULL;
    if (!id)
        return PyLong_FromLong(0);
    struct label *self = (struct label *)PyType_GenericAlloc(label_type, 0);
    if (!self)
        return NULL;
    self->owner = (struct dumper *)Py_NewRef((PyObject *)owner);
    self->values = Py_NewRef(values);
    self->id = id;
    return (PyObject *)self;
}

bool attributes_id(PyObject *attributes, uint32_t *id)
{
    if (Py_IS_TYPE(attributes, label_type)) {
        *id = ((struct label *)attributes)->id;
        return true;
    }
    *id = (uint32_t)PyLong_AsUnsignedLong(attributes);
    return !PyErr_Occurred();
}

static int label_traverse(struct label *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->owner);
    Py_VISIT(self->values);
    return 0;
}

static void label_free(struct label *self)
{
    PyObject_GC_UnTrack(self);
    if (self->owner->state == DUMPER_OPEN)
        rd_attributes_release(self->owner->engine, self->id);
    Py_DECREF((PyObject *)self->owner);
    Py_DECREF(self->values);
    free_object((PyObject *)self);
}

static PyMemberDef members[] = {
    {.name = "values", .type = T_OBJECT, .offset = offsetof(struct label, values), .flags = READONLY},
    {0},
};

static PyType_Slot slots[] = {
    {.slot = Py_tp_members, .pfunc = members},
    {.slot = Py_tp_traverse, .pfunc = label_traverse},
    {.slot = Py_tp_dealloc, .pfunc = label_free},
    {0},
};

PyType_Spec label_spec = {
    .name = "ringdump._core.Label",
    .basicsize = sizeof(struct label),
    .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
