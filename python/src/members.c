/* What the types share that are only a table of members: keywords set them, and the collector sees those that are
 * objects. */
#include "core.h"

static PyObject **object_at(PyObject *self, const PyMemberDef *member)
{
    return member->type == T_OBJECT ? (PyObject **)((char *)self + member->offset) : NULL;
}

int members_init(PyObject *self, PyObject *args, PyObject *keywords)
{
    PyObject *name, *value;
    for (Py_ssize_t at = 0; keywords && PyDict_Next(keywords, &at, &name, &value);)
        if (PyObject_SetAttr(self, name, value) < 0)
            return -1;
    return 0;
}

int members_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    for (const PyMemberDef *member = PyType_GetSlot(Py_TYPE(self), Py_tp_members); member->name; member++) {
        PyObject **object = object_at(self, member);
        if (object)
            Py_VISIT(*object);
    }
    return 0;
}

int members_clear(PyObject *self)
{
    for (const PyMemberDef *member = PyType_GetSlot(Py_TYPE(self), Py_tp_members); member->name; member++) {
        PyObject **object = object_at(self, member);
        if (object)
            Py_CLEAR(*object);
    }
    return 0;
}

void members_free(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    members_clear(self);
    free_object(self);
}
