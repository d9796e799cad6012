/* `with Batch(dumper):` gathers this thread's hooks' statistics of tensors on a GPU, and dumps them in few launches.
 * Nothing may write to those tensors within the block. */
#include "core.h"

#include "capture/dump.h"

struct batch {
    PyObject ob_base;
    struct dumper *owner;
    struct batch *outer;
    struct dump *dumps; /* It has room for one launch, from the first on. Each holds its three objects. */
    size_t count;
};

static thread_local struct batch *innermost;

struct batch *batch_of(const struct dumper *owner)
{
    return innermost && innermost->owner == owner ? innermost : NULL;
}

/* Dump from *next on, up to the first that fails. Returns that one's error. */
static int dump_until_error(struct batch *self, size_t *next, struct rd_error *err)
{
    struct rd_open_batch open = {};
    int rc = 0;
    while (*next < self->count && (rc == 0 || rc == -EAGAIN)) { /* The run records a drop. */
        struct dump *dump = &self->dumps[(*next)++];
        struct rd_tensor *tensor = &dump->described.tensor;
        tensor->shape = dump->described.shape;
        tensor->strides = tensor->strides ? dump->described.strides : NULL;
        rc = rd_dump_in_batch(dump->engine_tap, tensor, &open, err);
    }
    bool has_failed = rc < 0 && rc != -EAGAIN;
    int launched = rd_dump_batch_end(self->dumps[0].engine_tap, &open, has_failed ? NULL : err);
    return has_failed ? rc : launched;
}

static bool send_all(struct batch *self)
{
    struct batch *open = innermost;
    innermost = NULL; /* A signal handler or a finaliser may dump meanwhile. */
    bool goes_on = true;
    for (size_t next = 0; goes_on && next < self->count && self->owner->state == DUMPER_OPEN;) {
        struct rd_error err;
        dumper_enter(self->owner, RELEASE_GIL);
        int rc = dump_until_error(self, &next, &err);
        dumper_leave(self->owner, rc);
        if (rc < 0) {
            raise_error(&err);
            goes_on = tap_complain(self->dumps[next - 1].tap);
        }
    }
    while (self->count) {
        struct dump *dump = &self->dumps[--self->count];
        Py_DECREF(dump->tap);
        Py_DECREF(dump->object);
        Py_DECREF(dump->label);
    }
    innermost = open;
    return goes_on;
}

bool batch_add(struct batch *self, const struct dump *dump)
{
    if (!self->dumps)
        self->dumps = malloc(RD_BATCH_ITEMS * sizeof(*self->dumps));
    if (!self->dumps) {
        PyErr_NoMemory();
        return false;
    }
    self->dumps[self->count++] = *dump;
    Py_INCREF(dump->tap);
    Py_INCREF(dump->object);
    Py_INCREF(dump->label);
    return self->count < RD_BATCH_ITEMS || send_all(self);
}

static PyObject *batch_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "O!", dumper_type, &owner))
        return NULL;
    struct batch *self = (struct batch *)PyType_GenericAlloc(type, 0);
    if (self)
        self->owner = (struct dumper *)Py_NewRef(owner);
    return (PyObject *)self;
}

static PyObject *batch_enter(struct batch *self, PyObject *unused)
{
    self->outer = innermost;
    innermost = (struct batch *)Py_NewRef((PyObject *)self);
    return Py_NewRef(Py_None);
}

static PyObject *batch_exit(struct batch *self, PyObject *exception)
{
    if (innermost != self)
        return PyErr_Format(PyExc_RuntimeError, "this batch is not the innermost that is open");
    innermost = self->outer;
    bool goes_on = send_all(self);
    Py_DECREF((PyObject *)self);
    return goes_on ? Py_NewRef(Py_None) : NULL;
}

static void batch_free(struct batch *self)
{
    free(self->dumps);
    Py_DECREF((PyObject *)self->owner);
    free_object((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", batch_enter, METH_NOARGS),
    METHOD("__exit__", batch_exit, METH_VARARGS),
    {0},
};

static PyType_Slot slots[] = {
    {.slot = Py_tp_new, .pfunc = batch_new},
    {.slot = Py_tp_methods, .pfunc = methods},
    {.slot = Py_tp_dealloc, .pfunc = batch_free},
    {0},
};

PyType_Spec batch_spec = {
    .name = "ringdump._core.Batch",
    .basicsize = sizeof(struct batch),
    .slots = slots,
};
