/* Taps, and the tickets of borrowed tensors. */
#include "core.h"

/* A smaller copy takes less time than getting the GIL back from another thread can. */
#define LONG_COPY_ELEMENTS 65536

static void release_ticket(void *ticket)
{
    atomic_store_explicit(&((struct ticket *)ticket)->done, true, memory_order_release);
}

/* True, False for a drop, or an exception. A negative step means the current one, and its next call.
 * `how` is NULL, a ticket to borrow with, or the tap after which this one is watched. */
static PyObject *submit(struct tap *self, struct rd_tensor *t, long long step, long long call, PyObject *how)
{
    int64_t elements = 1;
    for (uint32_t i = 0; i < t->ndim; i++)
        elements = elements < LONG_COPY_ELEMENTS && t->shape[i] < LONG_COPY_ELEMENTS ? elements * t->shape[i]
                                                                                     : LONG_COPY_ELEMENTS;
    t->flags = step < 0 ? 0 : RD_TENSOR_AT;
    t->step = step;
    t->call = (uint32_t)call;
    /* A first dump may allocate an arena, and a driver call may wait. */
    if (!dumper_enter(self->owner, elements >= LONG_COPY_ELEMENTS || !self->fired || t->device != RD_DEVICE_HOST))
        return NULL;
    struct rd_error err;
    int rc = !how                        ? rd_dump(self->tap, t, &err)
             : Py_IS_TYPE(how, tap_type) ? rd_watch(((struct tap *)how)->tap, self->tap, t, &err)
                                         : rd_dump_borrowed(self->tap, t, release_ticket, how, &err);
    dumper_leave(self->owner);
    self->fired = true;
    return rc == 0 || rc == -EAGAIN ? PyBool_FromLong(rc == 0) : raise_error(&err);
}

static PyObject *dump_object(struct tap *self, PyObject *object, PyObject *step, PyObject *call, PyObject *shape)
{
    struct described d;
    if (!describe_quickly(object, &d) || (shape != Py_None && !reshape(&d, shape)))
        return PyObject_CallFunctionObjArgs(self->owner->convert, self, object, step, call, shape, NULL);
    d.tensor.attributes = self->attributes;
    long long step_number = PyLong_AsLongLong(step), call_number = PyLong_AsLongLong(call);
    return PyErr_Occurred() ? NULL : submit(self, &d.tensor, step_number, call_number, NULL);
}

static bool usable(const struct tap *self)
{
    return !self->owner->closing && !self->owner->forked;
}

/* dump(tensor, step, call) */
static PyObject *tap_dump(struct tap *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "dump takes 3 arguments");
    self->owner->touched = true;
    return dump_object(self, args[0], args[1], args[2], Py_None);
}

/* hook(step, call, shape, tensor): the tensor is last so that functools.partial makes a gradient hook of this.
 * It raises nothing but KeyboardInterrupt and its like. */
static PyObject *tap_hook(struct tap *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 4)
        return PyErr_Format(PyExc_TypeError, "hook takes 4 arguments");
    if (args[3] == Py_None || self->owner->closing)
        Py_RETURN_NONE;
    PyObject *result = dump_object(self, args[3], args[0], args[1], args[2]);
    if (!result && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        PyErr_NormalizeException(&type, &error, &traceback);
        result = PyObject_CallFunctionObjArgs(self->owner->complain, self, error, NULL);
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
    Py_XDECREF(result);
    return result ? Py_NewRef(Py_None) : NULL;
}

/* put(source, step, call, attributes, stream, how): dump what Python has checked. */
static PyObject *tap_put(struct tap *self, PyObject *args)
{
    PyObject *source, *stream, *how;
    long long step, call;
    unsigned attributes;
    struct described d;
    if (!PyArg_ParseTuple(args, "OLLIOO", &source, &step, &call, &attributes, &stream, &how) || !describe(source, &d))
        return NULL;
    if (stream != Py_None && !(d.tensor.stream = PyLong_AsVoidPtr(stream)) && PyErr_Occurred())
        return NULL;
    d.tensor.attributes = attributes ? attributes : self->attributes;
    return submit(self, &d.tensor, step, call, Py_IS_TYPE(how, ticket_type) || Py_IS_TYPE(how, tap_type) ? how : NULL);
}

static PyObject *tap_skip(struct tap *self, PyObject *args)
{
    const char *reason;
    struct rd_error err;
    if (!PyArg_ParseTuple(args, "s", &reason))
        return NULL;
    self->fired = true;
    return !usable(self) || rd_skip(self->tap, reason, &err) == 0 ? Py_NewRef(Py_None) : raise_error(&err);
}

static PyObject *tap_exception(struct tap *self, PyObject *args)
{
    const char *message, *stack;
    struct rd_error err;
    if (!PyArg_ParseTuple(args, "yy", &message, &stack))
        return NULL;
    return !usable(self) || rd_exception(self->tap, message, stack, &err) == 0 ? Py_NewRef(Py_None) : raise_error(&err);
}

static PyObject *tap_selected(struct tap *self, PyObject *unused)
{
    return PyBool_FromLong(usable(self) && rd_tap_selected(self->tap));
}

static PyObject *tap_enabled(struct tap *self, PyObject *unused)
{
    return PyBool_FromLong(usable(self) && rd_tap_enabled(self->tap));
}

static PyObject *tap_fired(struct tap *self, PyObject *unused)
{
    return PyBool_FromLong(self->fired);
}

static void tap_free(struct tap *self)
{
    Py_XDECREF((PyObject *)self->owner);
    free_object((PyObject *)self);
}

static PyMethodDef tap_methods[] = {
    {"dump", FUNCTION(tap_dump), METH_FASTCALL},
    {"hook", FUNCTION(tap_hook), METH_FASTCALL},
    {"put", FUNCTION(tap_put), METH_VARARGS},
    {"skip", FUNCTION(tap_skip), METH_VARARGS},
    {"selected", FUNCTION(tap_selected), METH_NOARGS},
    {"enabled", FUNCTION(tap_enabled), METH_NOARGS},
    {"fired", FUNCTION(tap_fired), METH_NOARGS},
    {"exception", FUNCTION(tap_exception), METH_VARARGS},
    {NULL},
};
static PyType_Slot tap_slots[] = {{Py_tp_methods, tap_methods}, {Py_tp_dealloc, tap_free}, {0}};
PyType_Spec tap_spec = {"ringdump._core.Tap", sizeof(struct tap), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION, tap_slots};

static PyObject *ticket_done(struct ticket *self, PyObject *unused)
{
    return PyBool_FromLong(atomic_load_explicit(&self->done, memory_order_acquire));
}

static PyMethodDef ticket_methods[] = {{"done", FUNCTION(ticket_done), METH_NOARGS}, {NULL}};
static PyType_Slot ticket_slots[] = {{Py_tp_methods, ticket_methods}, {0}};
PyType_Spec ticket_spec = {"ringdump._core.Ticket", sizeof(struct ticket), 0, 0, ticket_slots};
