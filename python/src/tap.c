/* Taps, and the tickets of borrowed tensors. Any thread may use them.
 * Once its dumper begins to close, a tap's dump and put raise ValueError, and its other calls do nothing. */
#include "torch.h"

#include "capture/selection.h"

/* A smaller copy takes less time than getting the GIL back from another thread can. */
#define LONG_COPY_ELEMENTS 65536

struct tap {
    PyObject ob_base;
    struct dumper *owner;
    struct rd_tap *tap; /* Valid only while the owner is open. */
    uint32_t attributes;
    bool fired;

    /* The last DTensor's placements and form, its mesh, the attributes that it came with, and those that it got. */
    PyObject *shard_placements, *shard_form;
    uintptr_t shard_mesh;
    PyObject *shard_given, *shard_label;
};

/* Python keeps a ticket and its tensor alive until it is done. */
struct ticket {
    PyObject ob_base;
    bool lent;        /* The engine has taken the tensor, and will set `done`. */
    atomic_bool done; /* The writer sets this without the GIL. */
};

/* Hooks call this, and a close on another thread must not make them raise. So even a closed dumper gives a tap. */
PyObject *tap_get(struct dumper *owner, PyObject *args)
{
    struct rd_tap_info info = {.size = sizeof(info)};
    unsigned attributes;
    if (!PyArg_ParseTuple(args, "sssIIII", &info.name, &info.model, &info.op_type, &info.kind, &info.index, &info.flags,
                          &attributes))
        return NULL;
    struct rd_tap *found = NULL;
    if (!dumper_is_closing_or_closed(owner)) {
        if (!dumper_enter(owner, KEEP_GIL))
            return NULL;
        struct rd_error err;
        int rc = rd_tap_get(owner->engine, &info, &found, &err);
        dumper_leave(owner, rc);
        if (rc < 0 && rc != -ESHUTDOWN)
            return raise_error(&err);
    }
    struct tap *self = (struct tap *)PyType_GenericAlloc(tap_type, 0);
    if (!self)
        return NULL;
    self->owner = (struct dumper *)Py_NewRef((PyObject *)owner);
    self->tap = found;
    self->attributes = attributes;
    return (PyObject *)self;
}

static void release_ticket(void *ticket)
{
    /* DONE: pairs with the acquire in ticket_done, so the writer's reads end before the tensor is changed or freed. */
    atomic_store_explicit(&((struct ticket *)ticket)->done, true, memory_order_release);
}

static enum gil_policy gil_policy_for(const struct tap *self, const struct rd_tensor *tensor)
{
    /* A first dump may allocate an arena, and a driver call may wait. */
    if (!self->fired || tensor->device != RD_DEVICE_HOST)
        return RELEASE_GIL;
    int64_t elements = 1;
    for (uint32_t i = 0; i < tensor->ndim; i++) {
        if (tensor->shape[i] >= LONG_COPY_ELEMENTS) /* This also keeps the product from overflowing. */
            return RELEASE_GIL;
        elements *= tensor->shape[i];
        if (elements >= LONG_COPY_ELEMENTS)
            return RELEASE_GIL;
    }
    return KEEP_GIL;
}

/* With neither `ticket` nor `watch_after`, the tensor is copied. */
struct request {
    long long step; /* A negative step means the current one, and its next call. */
    long long call;
    struct ticket *ticket;   /* Borrow the tensor, and mark this when it is released. */
    struct tap *watch_after; /* Dump the tensor again, as it is after this tap's op. */
};

static void set_call(struct rd_tensor *tensor, long long step, long long call)
{
    tensor->flags = step < 0 ? 0 : RD_TENSOR_AT;
    tensor->step = step;
    tensor->call = (uint32_t)call;
    tensor->phase = (uint32_t)(call >> 32);
}

/* Returns True, False for a drop, or NULL with an exception. */
static PyObject *outcome_of(struct tap *self, int rc, const struct rd_error *err)
{
    self->fired = true;
    return rc == 0 || rc == -EAGAIN ? PyBool_FromLong(rc == 0) : raise_error(err);
}

static PyObject *submit(struct tap *self, struct rd_tensor *tensor, const struct request *request)
{
    if (dumper_is_muted(self->owner))
        return Py_NewRef(Py_True);
    set_call(tensor, request->step, request->call);
    if (!dumper_enter(self->owner, gil_policy_for(self, tensor)))
        return NULL;
    struct rd_error err;
    int rc;
    if (request->ticket)
        rc = rd_dump_borrowed(self->tap, tensor, release_ticket, request->ticket, &err);
    else if (request->watch_after)
        rc = rd_watch(request->watch_after->tap, self->tap, tensor, &err);
    else
        rc = rd_dump(self->tap, tensor, &err);
    dumper_leave(self->owner, rc);
    if (rc == 0 && request->ticket)
        request->ticket->lent = true;
    return outcome_of(self, rc, &err);
}

static bool is_open(const struct tap *self)
{
    return self->owner->state == DUMPER_OPEN && !dumper_is_muted(self->owner);
}

static void replace(PyObject **member, PyObject *object)
{
    PyObject *old = *member;
    *member = Py_NewRef(object);
    Py_XDECREF(old);
}

/* A DTensor's attributes, with its place. A tap's tensors nearly all lie alike, so Python is asked only at a change.
 * The mesh is not held, since it would keep the process groups alive. */
static PyObject *label_shard(struct tap *self, PyObject *tensor, PyObject *attributes)
{
    PyObject *spec = PyObject_GetAttr(tensor, torch.spec);
    PyObject *mesh = spec ? PyObject_GetAttr(spec, torch.mesh) : NULL;
    PyObject *placements = mesh ? PyObject_GetAttr(spec, torch.placements) : NULL;
    PyObject *form = placements ? PyObject_GetAttr(spec, torch.form) : NULL;
    int is_alike = !form ? -1 : (uintptr_t)mesh == self->shard_mesh && attributes == self->shard_given;
    if (is_alike > 0)
        is_alike = PyObject_RichCompareBool(placements, self->shard_placements, Py_EQ);
    if (is_alike > 0)
        is_alike = PyObject_RichCompareBool(form, self->shard_form, Py_EQ);
    PyObject *label = is_alike > 0 ? Py_NewRef(self->shard_label) : NULL;
    if (is_alike == 0)
        label = PyObject_CallFunctionObjArgs(self->owner->label_shard, tensor, attributes, NULL);
    if (is_alike == 0 && label) {
        self->shard_mesh = (uintptr_t)mesh;
        replace(&self->shard_placements, placements);
        replace(&self->shard_form, form);
        replace(&self->shard_given, attributes);
        replace(&self->shard_label, label);
    }
    Py_XDECREF(form);
    Py_XDECREF(placements);
    Py_XDECREF(mesh);
    Py_XDECREF(spec);
    return label;
}

static PyObject *submit_by_way(struct tap *self, PyObject *object, PyObject *label, struct described *described,
                               const struct request *request, enum way way)
{
    if (described->tensor.device == RD_DEVICE_HOST || !is_open(self))
        return submit(self, &described->tensor, request);
    set_call(&described->tensor, request->step, request->call);
    if (way == WAY_SHARED) {
        struct rd_error err;
        int rc = dump_sighted(self->owner, self->tap, object, &described->tensor, &err);
        return outcome_of(self, rc, &err);
    }
    struct batch *batch = way == WAY_IN_BATCH && !rd_tap_stores(self->tap) ? batch_of(self->owner) : NULL;
    if (!batch)
        return submit(self, &described->tensor, request);
    struct dump dump = {
        .tap = (PyObject *)self,
        .object = object,
        .label = label,
        .engine_tap = self->tap,
        .described = *described,
    };
    self->fired = true;
    return batch_add(batch, &dump) ? Py_NewRef(Py_True) : NULL;
}

PyObject *tap_submit(PyObject *tap, PyObject *object, struct described *described, long long step, long long call,
                     PyObject *attributes, enum way way)
{
    struct tap *self = (struct tap *)tap;
    bool is_shard = has_type(object, torch.dtensor_type);
    PyObject *label = is_shard ? label_shard(self, object, attributes) : Py_NewRef(attributes);
    PyObject *result = NULL;
    uint32_t id;
    if (label && attributes_id(label, &id)) {
        described->tensor.attributes = id ? id : self->attributes;
        result = submit_by_way(self, object, label, described, &(struct request){.step = step, .call = call}, way);
    }
    Py_XDECREF(label);
    return result;
}

static PyObject *dump_object(struct tap *self, PyObject *object, long long step, long long call, PyObject *attributes,
                             enum way way)
{
    struct described described;
    if (describe_local(object, &described))
        return tap_submit((PyObject *)self, object, &described, step, call, attributes, way);
    return PyObject_CallFunction(self->owner->convert, "OOLLO", self, object, step, call, attributes);
}

bool tap_is_selected(PyObject *tap)
{
    const struct tap *self = (const struct tap *)tap;
    return is_open(self) && rd_tap_selected(self->tap);
}

bool tap_stores_values(PyObject *tap)
{
    const struct tap *self = (const struct tap *)tap;
    return is_open(self) && rd_tap_stores(self->tap);
}

long long tap_current_step(PyObject *tap)
{
    return ((struct tap *)tap)->owner->step;
}

/* dump(tensor, step, call, attributes=0) */
static PyObject *tap_dump(struct tap *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 && count != 4)
        return PyErr_Format(PyExc_TypeError, "dump takes 3 or 4 arguments");
    long long step = PyLong_AsLongLong(args[1]), call = PyLong_AsLongLong(args[2]);
    if (PyErr_Occurred())
        return NULL;
    self->owner->step_used = true;
    return dump_object(self, args[0], step, call, count == 4 ? args[3] : Py_False, WAY_ALONE);
}

bool tap_complain(PyObject *tap)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception)) /* Such as KeyboardInterrupt. */
        return false;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    PyObject *result = PyObject_CallFunctionObjArgs(((struct tap *)tap)->owner->complain, tap, error, NULL);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return take_truth(result) >= 0;
}

bool tap_record(PyObject *tap, PyObject *object, long long step, long long call, PyObject *attributes, enum way way)
{
    struct tap *self = (struct tap *)tap;
    if (object == Py_None || dumper_is_closing_or_closed(self->owner))
        return true;
    return take_truth(dump_object(self, object, step, call, attributes, way)) >= 0 || tap_complain(tap);
}

/* hook(step, call, tensor, attributes=0): the order lets functools.partial make a gradient hook of this.
 * It raises only what is meant for the job. */
static PyObject *hook(PyObject *self, PyObject *const *args, Py_ssize_t count, enum way way)
{
    if (count != 3 && count != 4)
        return PyErr_Format(PyExc_TypeError, "hook takes 3 or 4 arguments");
    long long step = PyLong_AsLongLong(args[0]), call = PyLong_AsLongLong(args[1]);
    if (PyErr_Occurred() || !tap_record(self, args[2], step, call, count == 4 ? args[3] : Py_False, way))
        return NULL;
    return Py_NewRef(Py_None);
}

static PyObject *tap_hook(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    return hook(self, args, count, WAY_IN_BATCH);
}

static PyObject *tap_hook_eager(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    return hook(self, args, count, WAY_SHARED);
}

/* put(source, step, call, attributes, stream, how) dumps what Python has checked.
 * `how` is None, a ticket to borrow with, or the tap after which this one is watched. */
static PyObject *tap_put(struct tap *self, PyObject *args)
{
    PyObject *source, *given, *stream, *how;
    struct request request = {};
    uint32_t attributes;
    if (!PyArg_ParseTuple(args, "OLLOOO", &source, &request.step, &request.call, &given, &stream, &how) ||
        !attributes_id(given, &attributes))
        return NULL;
    struct described described;
    if (!describe(source, &described))
        return NULL;
    if (stream != Py_None) {
        described.tensor.stream = PyLong_AsVoidPtr(stream);
        if (PyErr_Occurred())
            return NULL;
    }
    described.tensor.attributes = attributes ? attributes : self->attributes;
    if (Py_IS_TYPE(how, ticket_type))
        request.ticket = (struct ticket *)how;
    else if (Py_IS_TYPE(how, tap_type))
        request.watch_after = (struct tap *)how;
    return submit(self, &described.tensor, &request);
}

/* End a call that a hook makes, to which a closing dumper is no error. */
static PyObject *leave_hook_call(struct tap *self, int rc, const struct rd_error *err)
{
    dumper_leave(self->owner, rc);
    return none_or_error(rc == -ESHUTDOWN ? 0 : rc, err);
}

static PyObject *tap_skip(struct tap *self, PyObject *args)
{
    const char *reason;
    if (!PyArg_ParseTuple(args, "s", &reason))
        return NULL;
    self->fired = true;
    if (!is_open(self))
        return Py_NewRef(Py_None);
    if (!dumper_enter(self->owner, KEEP_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_skip(self->tap, reason, &err);
    return leave_hook_call(self, rc, &err);
}

static PyObject *tap_exception(struct tap *self, PyObject *args)
{
    const char *message, *stack;
    if (!PyArg_ParseTuple(args, "yy", &message, &stack))
        return NULL;
    if (!is_open(self))
        return Py_NewRef(Py_None);
    if (!dumper_enter(self->owner, KEEP_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_exception(self->tap, message, stack, &err);
    return leave_hook_call(self, rc, &err);
}

static PyObject *tap_selected(struct tap *self, PyObject *unused)
{
    return PyBool_FromLong(tap_is_selected((PyObject *)self));
}

static PyObject *tap_enabled(struct tap *self, PyObject *unused)
{
    return PyBool_FromLong(is_open(self) && rd_tap_enabled(self->tap));
}

static PyObject *tap_stores(struct tap *self, PyObject *unused)
{
    return PyBool_FromLong(tap_stores_values((PyObject *)self));
}

static PyObject *tap_fired(struct tap *self, PyObject *unused)
{
    return PyBool_FromLong(self->fired);
}

static int tap_traverse(struct tap *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->owner);
    Py_VISIT(self->shard_placements);
    Py_VISIT(self->shard_form);
    Py_VISIT(self->shard_given);
    Py_VISIT(self->shard_label);
    return 0;
}

static void tap_free(struct tap *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->shard_placements);
    Py_XDECREF(self->shard_form);
    Py_XDECREF(self->shard_given);
    Py_XDECREF(self->shard_label);
    Py_XDECREF((PyObject *)self->owner);
    free_object((PyObject *)self);
}

/* note(text) adds an event to the run. */
static PyObject *tap_note(struct tap *self, PyObject *args)
{
    const char *text;
    if (!PyArg_ParseTuple(args, "s", &text))
        return NULL;
    if (is_open(self))
        rd_selection_note(self->tap, text);
    return Py_NewRef(Py_None);
}

static PyObject *tap_one_request_in(struct tap *self, PyObject *unused)
{
    return PyLong_FromUnsignedLongLong(is_open(self) ? rd_selection_one_request_in(self->tap) : 1);
}

static PyMethodDef tap_methods[] = {
    METHOD("dump", tap_dump, METH_FASTCALL),
    METHOD("hook", tap_hook, METH_FASTCALL),
    METHOD("hook_eager", tap_hook_eager, METH_FASTCALL),
    METHOD("put", tap_put, METH_VARARGS),
    METHOD("skip", tap_skip, METH_VARARGS),
    METHOD("selected", tap_selected, METH_NOARGS),
    METHOD("enabled", tap_enabled, METH_NOARGS),
    METHOD("stores", tap_stores, METH_NOARGS),
    METHOD("fired", tap_fired, METH_NOARGS),
    METHOD("exception", tap_exception, METH_VARARGS),
    METHOD("note", tap_note, METH_VARARGS),
    METHOD("one_request_in", tap_one_request_in, METH_NOARGS),
    {0},
};

static PyType_Slot tap_slots[] = {
    {.slot = Py_tp_methods, .pfunc = tap_methods},
    {.slot = Py_tp_traverse, .pfunc = tap_traverse},
    {.slot = Py_tp_dealloc, .pfunc = tap_free},
    {0},
};

PyType_Spec tap_spec = {
    .name = "ringdump._core.Tap",
    .basicsize = sizeof(struct tap),
    .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_HAVE_GC,
    .slots = tap_slots,
};

static PyObject *ticket_done(struct ticket *self, PyObject *unused)
{
    /* DONE: pairs with the release in release_ticket. */
    return PyBool_FromLong(atomic_load_explicit(&self->done, memory_order_acquire));
}

/* Python cannot tell whether an exception came from the dump, or from a signal handler just after it. */
static PyObject *ticket_release_unless_lent(struct ticket *self, PyObject *unused)
{
    if (!self->lent)
        release_ticket(self);
    return Py_NewRef(Py_None);
}

static PyMethodDef ticket_methods[] = {
    METHOD("done", ticket_done, METH_NOARGS),
    METHOD("release_unless_lent", ticket_release_unless_lent, METH_NOARGS),
    {0},
};

static PyType_Slot ticket_slots[] = {
    {.slot = Py_tp_methods, .pfunc = ticket_methods},
    {0},
};

PyType_Spec ticket_spec = {
    .name = "ringdump._core.Ticket",
    .basicsize = sizeof(struct ticket),
    .slots = ticket_slots,
};
