/* The dumps within a CUDA graph. It lives as long as the CUDA graph does, which may be longer than its dumper. */
#include "core.h"

struct graph {
    PyObject_HEAD struct dumper *owner;
    struct rd_graph *graph;
    bool ended;
    bool touched_before, touches; /* A capture is not yet anything that has happened; a replay is. */
};

/* Graph(dumper) */
static PyObject *graph_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *owner;
    struct rd_error err;
    struct graph *self =
        PyArg_ParseTuple(args, "O!", dumper_type, &owner) ? (struct graph *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self)
        return NULL;
    self->owner = (struct dumper *)Py_NewRef(owner);
    if (dumper_enter(self->owner, false)) {
        int rc = rd_graph_begin(self->owner->dumper, &self->graph, &err);
        dumper_leave(self->owner);
        if (rc == 0) {
            self->touched_before = self->owner->touched;
            self->owner->touched = false;
            return (PyObject *)self;
        }
    }
    Py_DECREF(self);
    return raise_error(&err);
}

/* Whether anything was dumped in it, or would have been if selected. */
static PyObject *graph_end(struct graph *self, PyObject *unused)
{
    struct rd_error err;
    if (!dumper_enter(self->owner, false))
        return NULL;
    int rc = rd_graph_end(self->graph, &err);
    dumper_leave(self->owner);
    self->ended = true;
    self->touches = self->owner->touched;
    self->owner->touched = self->touched_before;
    return rc < 0 ? raise_error(&err) : PyBool_FromLong(rc || self->touches);
}

static PyObject *graph_replayed(struct graph *self, PyObject *number)
{
    struct rd_error err;
    void *stream = PyLong_AsVoidPtr(number);
    if (PyErr_Occurred() || !dumper_enter(self->owner, true))
        return NULL;
    int rc = rd_graph_replayed(self->graph, stream, &err);
    dumper_leave(self->owner);
    self->owner->touched |= self->touches;
    return rc < 0 && rc != -EAGAIN ? raise_error(&err) : Py_NewRef(Py_None);
}

static void graph_free(struct graph *self)
{
    if (!self->owner->forked && (self->ended || !self->owner->closing))
        rd_graph_destroy(self->graph);
    Py_DECREF((PyObject *)self->owner);
    free_object((PyObject *)self);
}

static PyMethodDef methods[] = {
    {"end", FUNCTION(graph_end), METH_NOARGS}, {"replayed", FUNCTION(graph_replayed), METH_O}, {NULL}};
static PyType_Slot slots[] = {{Py_tp_new, graph_new}, {Py_tp_methods, methods}, {Py_tp_dealloc, graph_free}, {0}};
PyType_Spec graph_spec = {"ringdump._core.Graph", sizeof(struct graph), 0, 0, slots};
