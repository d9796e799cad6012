/* The gradient of one parameter, as backward passes add to it. Autograd calls it as a hook: sum(parameter). That raises
 * only what is meant for the job. _torch/parameter.py has the rest. */
#include "torch.h"

#include "stats/stats.h"

#define LONG_READ_BYTES (1 << 20) /* Reading less takes less time than getting the GIL back can. */

/* On a GPU, statistics wait for the end of the pass, and share its launches. A job may use a gradient up before then.
 */
enum patience {
    PATIENCE_UNTRIED, /* The gradient is recorded at once, and the end of the pass shows whether it could have waited.
                       */
    PATIENCE_WAITS,
    PATIENCE_NONE,
};

struct sum {
    PyObject ob_base;
    PyObject *gate, *tap;
    PyObject *label;     /* label(passes) gives the attributes of a sum of several. */
    PyObject *take_hook; /* It does the hook's work in Python, behind the guard. */
    char is_plain;       /* The gradient is `.grad`, and the job has no hooks beside ours. */
    char is_waiting;     /* A gradient has come, and is to be recorded when the backward pass ends. */
    unsigned passes;

    enum patience patience;
    PyObject *late; /* The parameter, from its hook until `end_pass`. */

    /* The gradient after the last pass. */
    long long address, version;

    /* The bytes of the last record, if they were on the host. */
    bool has_checksum;
    long long checksum_step;
    uint64_t checksum;
};

/* The bytes from the first element to the last. Returns false if they are not on the host, or not in that order. */
static bool span_of(const struct rd_tensor *t, const char **start, size_t *nbytes)
{
    int64_t elements = 1;
    for (uint32_t d = 0; d < t->ndim; d++) {
        if (t->shape[d] == 0 || (t->strides && t->strides[d] < 0))
            return false;
        elements = t->strides ? elements + (t->shape[d] - 1) * t->strides[d] : elements * t->shape[d];
    }
    *start = (const char *)t->data + t->offset_bytes;
    *nbytes = (size_t)elements * rd_dtypes[t->dtype].bits / 8;
    return t->device == RD_DEVICE_HOST;
}

static bool checksum_of(PyObject *gradient, uint64_t *checksum)
{
    struct described described;
    PyObject *source = NULL;
    if (!describe_local(gradient, &described)) {
        source = PyObject_CallFunctionObjArgs(torch.memory_of, gradient, NULL);
        if (!is_given(source) || !describe(source, &described)) {
            PyErr_Clear(); /* The dump meets the same error, and records it. */
            Py_XDECREF(source);
            return false;
        }
    }
    const char *start;
    size_t nbytes;
    bool has_span = span_of(&described.tensor, &start, &nbytes);
    if (has_span) {
        PyThreadState *thread = nbytes >= LONG_READ_BYTES ? PyEval_SaveThread() : NULL;
        *checksum = rd_kernels()->checksum(start, nbytes);
        if (thread)
            PyEval_RestoreThread(thread);
    }
    Py_XDECREF(source);
    return has_span;
}

/* Accumulation is one in-place add. Zeroing would be another, and clearing gives a new tensor. */
static bool count_pass(struct sum *self, PyObject *gradient)
{
    long long address = take_integer(PyObject_GetAttr(gradient, torch.address));
    long long version = PyErr_Occurred() ? -1 : take_integer(PyObject_GetAttr(gradient, torch.version));
    bool continues = address == self->address && version == self->version + 1;
    self->passes = continues || ((struct gate *)self->gate)->follows_partial_sum ? self->passes + 1 : 1;
    self->address = address;
    self->version = version;
    return version >= 0;
}

/* Returns 1 if it made a record, 0 if that would repeat the step's last one, and -1 with an exception for the job. */
static int record(struct sum *self, PyObject *gradient, PyObject *attributes, bool only_if_changed)
{
    Py_CLEAR(self->late); /* An optimizer within the pass has come first. */
    uint64_t checksum = 0;
    bool has_checksum = checksum_of(gradient, &checksum);
    if (!is_given(self->tap)) /* The checksum may have let another thread run. */
        return 0;
    long long step = tap_current_step(self->tap);
    bool is_same = has_checksum && self->has_checksum && self->checksum_step == step && self->checksum == checksum;
    if (only_if_changed && is_same)
        return 0;
    self->has_checksum = has_checksum;
    self->checksum_step = step;
    self->checksum = checksum;
    PyObject *tap = Py_NewRef(self->tap);
    bool goes_on = tap_record(tap, gradient, -1, 0, attributes, WAY_IN_BATCH);
    Py_DECREF(tap);
    return goes_on ? 1 : -1;
}

static bool complain(struct sum *self)
{
    if (is_given(self->tap))
        return tap_complain(self->tap);
    PyErr_Clear();
    return true;
}

static bool record_sum(struct sum *self, PyObject *gradient)
{
    PyObject *attributes =
        self->passes > 1 ? PyObject_CallFunction(self->label, "I", self->passes) : PyLong_FromLong(0);
    if (!attributes)
        return complain(self);
    bool goes_on = record(self, gradient, attributes == Py_None ? Py_False : attributes, false) >= 0;
    Py_DECREF(attributes);
    return goes_on;
}

static bool may_join_batch(const struct sum *self, PyObject *gradient)
{
    if (((struct gate *)self->gate)->gradients_go != GRADIENTS_TO_BATCH || self->patience == PATIENCE_NONE)
        return false;
    struct described described;
    return is_given(self->tap) && !tap_stores_values(self->tap) && describe_local(gradient, &described) &&
           described.tensor.device != RD_DEVICE_HOST;
}

static bool take_gradient(struct sum *self, PyObject *parameter, PyObject *gradient)
{
    struct gate *gate = (struct gate *)self->gate;
    if (!count_pass(self, gradient))
        return complain(self);
    if (gate->gradients_go == GRADIENTS_WAIT) {
        self->is_waiting = true;
        return true;
    }
    if (!may_join_batch(self, gradient))
        return record_sum(self, gradient);
    bool goes_on = self->patience == PATIENCE_WAITS || record_sum(self, gradient);
    Py_CLEAR(self->late);
    self->late = Py_NewRef(parameter);
    gate->has_late_gradients = true;
    return goes_on;
}

static bool is_as_counted(const struct sum *self, PyObject *gradient)
{
    bool is_same = is_given(gradient) && take_integer(PyObject_GetAttr(gradient, torch.address)) == self->address &&
                   take_integer(PyObject_GetAttr(gradient, torch.version)) == self->version;
    PyErr_Clear();
    return is_same;
}

/* end_pass() records a gradient that has waited for this. It returns False if that one is no longer there. */
static PyObject *sum_end_pass(struct sum *self, PyObject *unused)
{
    if (!self->late)
        return Py_NewRef(Py_True);
    PyObject *gradient = PyObject_GetAttr(self->late, torch.grad);
    Py_CLEAR(self->late);
    bool has_waited = self->patience == PATIENCE_WAITS;
    bool is_there = is_as_counted(self, gradient);
    self->patience = is_there ? PATIENCE_WAITS : PATIENCE_NONE;
    bool goes_on = !has_waited || !is_there || record_sum(self, gradient);
    Py_XDECREF(gradient);
    return goes_on ? PyBool_FromLong(is_there || !has_waited) : NULL;
}

static PyObject *sum_call(struct sum *self, PyObject *args, PyObject *keywords)
{
    ((struct gate *)self->gate)->gradient_came = true;
    if (!is_given(self->tap) || !tap_is_selected(self->tap))
        return Py_NewRef(Py_None);
    if (!self->is_plain || ((struct gate *)self->gate)->gradients_go == GRADIENTS_TO_PYTHON)
        return PyObject_CallObject(self->take_hook, args);
    PyObject *parameter = PyTuple_GetItem(args, 0);
    PyObject *gradient = parameter ? PyObject_GetAttr(parameter, torch.grad) : NULL;
    bool goes_on = gradient ? gradient == Py_None || take_gradient(self, parameter, gradient) : complain(self);
    Py_XDECREF(gradient);
    return goes_on ? Py_NewRef(Py_None) : NULL;
}

static PyObject *sum_count(struct sum *self, PyObject *gradient)
{
    return count_pass(self, gradient) ? Py_NewRef(Py_None) : NULL;
}

/* record(gradient, attributes, only_if_changed) returns whether it made a record. */
static PyObject *sum_record(struct sum *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "record takes 3 arguments");
    if (!is_given(self->tap) || !tap_is_selected(self->tap))
        return Py_NewRef(Py_True);
    int rc = record(self, args[0], args[1], args[2] == Py_True);
    return rc < 0 ? NULL : PyBool_FromLong(rc);
}

PyObject *content_hash(PyObject *module, PyObject *source)
{
    struct described described;
    const char *start;
    size_t nbytes;
    if (!describe(source, &described))
        return NULL;
    if (!span_of(&described.tensor, &start, &nbytes))
        return PyErr_Format(PyExc_ValueError, "only a contiguous tensor on the host can be hashed here");
    struct rd_tally tally;
    struct rd_stats stats;
    rd_tally_begin(&tally, described.tensor.dtype);
    rd_tally_add(&tally, rd_kernels(), start, nbytes);
    rd_tally_end(&tally, &stats);
    return PyLong_FromUnsignedLongLong(stats.hash);
}

static PyMethodDef methods[] = {
    METHOD("count", sum_count, METH_O),
    METHOD("end_pass", sum_end_pass, METH_NOARGS),
    METHOD("record", sum_record, METH_FASTCALL),
    {0},
};

static PyMemberDef members[] = {
    MEMBER(struct sum, gate, T_OBJECT),
    MEMBER(struct sum, tap, T_OBJECT),
    MEMBER(struct sum, label, T_OBJECT),
    MEMBER(struct sum, take_hook, T_OBJECT),
    MEMBER(struct sum, is_plain, T_BOOL),
    MEMBER(struct sum, is_waiting, T_BOOL),
    MEMBER(struct sum, passes, T_UINT),
    MEMBER(struct sum, address, T_LONGLONG),
    MEMBER(struct sum, version, T_LONGLONG),
    MEMBER(struct sum, late, T_OBJECT),
    {0},
};

static PyType_Slot slots[] = {
    MEMBER_SLOTS(members),
    {.slot = Py_tp_methods, .pfunc = methods},
    {.slot = Py_tp_call, .pfunc = sum_call},
    {0},
};

PyType_Spec sum_spec = {
    .name = "ringdump._core.Sum",
    .basicsize = sizeof(struct sum),
    .flags = Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
