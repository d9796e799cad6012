/* The dumps within a CUDA graph. It lives as long as the CUDA graph does, which may be longer than its dumper. */
#include "core.h"

/* A capture runs nothing, so it must not use up the dumper's step. Each replay does that instead. */
struct graph {
    PyObject ob_base;
    struct dumper *owner;
    struct rd_graph *graph;
    bool ended;
    bool step_used_before_capture;
    bool replay_uses_step;
};

/* Graph(dumper) */
static PyObject *graph_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O!", dumper_type, &owner))
        return NULL;
    struct graph *self = (struct graph *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->owner = (struct dumper *)Py_NewRef(owner);
    if (!dumper_enter(self->owner, KEEP_GIL)) {
        Py_DECREF(self);
        return NULL;
    }
    struct rd_error err;
    int rc = rd_graph_begin(self->owner->engine, &self->graph, &err);
    dumper_leave(self->owner, rc);
    if (rc < 0) {
        Py_DECREF(self);
        return raise_error(&err);
    }
    self->step_used_before_capture = self->owner->step_used;
    self->owner->step_used = false;
    return (PyObject *)self;
}

/* Returns whether anything was dumped in the graph, or would have been if selected. */
static PyObject *graph_end(struct graph *self, PyObject *unused)
{
    if (!dumper_enter(self->owner, RELEASE_GIL))
        return NULL;
    struct rd_error err;
    int joined = rd_graph_end(self->graph, &err);
    dumper_leave(self->owner, joined);
    self->ended = true;
    self->replay_uses_step = self->owner->step_used;
    self->owner->step_used = self->step_used_before_capture;
    if (joined < 0)
        return raise_error(&err);
    return PyBool_FromLong(joined > 0 || self->replay_uses_step);
}

static PyObject *graph_prepare(struct graph *self, PyObject *stream_number)
{
    void *stream = PyLong_AsVoidPtr(stream_number);
    if (PyErr_Occurred() || !dumper_enter(self->owner, RELEASE_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_graph_prepare(self->graph, stream, &err);
    dumper_leave(self->owner, rc);
    return none_or_error(rc, &err);
}

static PyObject *graph_replayed(struct graph *self, PyObject *stream_number)
{
    void *stream = PyLong_AsVoidPtr(stream_number);
    if (PyErr_Occurred() || !dumper_enter(self->owner, RELEASE_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_graph_replayed(self->graph, stream, &err);
    dumper_leave(self->owner, rc);
    if (self->replay_uses_step)
        self->owner->step_used = true;
    if (rc == -EAGAIN) /* The run records the drop. */
        rc = 0;
    return none_or_error(rc, &err);
}

static int graph_traverse(struct graph *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->owner);
    return 0;
}

static bool can_destroy(const struct graph *self)
{
    if (self->ended)
        return self->owner->state != DUMPER_FORKED;
    return self->owner->state == DUMPER_OPEN; /* Destroying it ends the capture, which needs the engine. */
}

static void graph_free(struct graph *self)
{
    PyObject_GC_UnTrack(self);
    if (can_destroy(self))
        rd_graph_destroy(self->graph);
    Py_DECREF((PyObject *)self->owner);
    free_object((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("end", graph_end, METH_NOARGS),
    METHOD("prepare", graph_prepare, METH_O),
    METHOD("replayed", graph_replayed, METH_O),
    {0},
};

static PyType_Slot slots[] = {
    {.slot = Py_tp_new, .pfunc = graph_new},
    {.slot = Py_tp_methods, .pfunc = methods},
    {.slot = Py_tp_traverse, .pfunc = graph_traverse},
    {.slot = Py_tp_dealloc, .pfunc = graph_free},
    {0},
};

PyType_Spec graph_spec = {
    .name = "ringdump._core.Graph",
    .basicsize = sizeof(struct graph),
    .flags = Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
