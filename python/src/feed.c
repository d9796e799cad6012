/* A run's statistics over all ranks, step by step, for the dashboards. */
#include "core.h"

#include "exchange/feed.h"

struct feed {
    PyObject ob_base;
    PyObject *arguments; /* The query points into it. */
    struct query query;
    struct rd_feed feed;
};

/* One call of poll. It has the GIL from a step's first tensor to that step's end. */
struct poll {
    PyObject *each_step;
    PyObject *tensors;
    PyThreadState *thread; /* NULL while it has the GIL. */
};

static void feed_free(struct feed *self)
{
    rd_feed_close(&self->feed);
    Py_XDECREF(self->arguments);
    free_object((PyObject *)self);
}

/* Feed(query, whether it follows) */
static PyObject *feed_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    struct query query;
    int follows;
    if (!PyArg_ParseTuple(args, "O&p", parse_query, &query, &follows))
        return NULL;
    struct feed *self = (struct feed *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->arguments = Py_NewRef(args);
    self->query = query;
    self->feed = rd_feed_of(self->query.path, &self->query.filter, follows);
    return (PyObject *)self;
}

static void take_gil(struct poll *poll)
{
    if (poll->thread)
        PyEval_RestoreThread(poll->thread);
    poll->thread = NULL;
}

/* A dict of those that are known. A number about the job has only its value, under the empty name. */
static PyObject *numbers_of(uint32_t kind, const struct rd_combined *combined)
{
    const struct rd_stats *s = &combined->stats;
    bool is_tensor = !rd_kind_scalar(kind);
    bool has_extremes = is_tensor && s->finite && !combined->is_sum;
    bool has_norm = is_tensor && !combined->is_sum && !combined->lacks_shard;
    const struct {
        const char *name;
        double value;
        bool is_known;
    } numbers[] = {
        {.name = "", .value = combined->value, .is_known = !is_tensor && !combined->lacks_shard},
        {.name = "min", .value = s->min.f, .is_known = has_extremes},
        {.name = "max", .value = s->max.f, .is_known = has_extremes},
        {.name = "mean", .value = s->mean, .is_known = is_tensor && s->finite},
        {.name = "l2", .value = s->l2, .is_known = has_norm},
        {.name = "nan", .value = (double)s->nan, .is_known = is_tensor},
        {.name = "pos_inf", .value = (double)s->pos_inf, .is_known = is_tensor},
        {.name = "neg_inf", .value = (double)s->neg_inf, .is_known = is_tensor},
        {.name = "zeros", .value = (double)s->zeros, .is_known = has_norm},
    };
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < rd_countof(numbers); i++) {
        if (!numbers[i].is_known)
            continue;
        PyObject *value = PyFloat_FromDouble(numbers[i].value);
        if (!value || PyDict_SetItemString(dict, numbers[i].name, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

/* (first exponent, counts), or None. */
static PyObject *histogram_of(uint32_t kind, const struct rd_combined *combined)
{
    const struct rd_histogram *histogram = &combined->histogram;
    if (histogram->first == histogram->end || rd_kind_scalar(kind) || combined->lacks_shard)
        return Py_NewRef(Py_None);
    PyObject *counts = PyList_New(histogram->end - histogram->first);
    for (uint32_t bin = histogram->first; counts && bin < histogram->end; bin++) {
        PyObject *count = PyLong_FromUnsignedLongLong(histogram->counts[bin]);
        if (!count || PyList_SetItem(counts, bin - histogram->first, count) < 0)
            Py_CLEAR(counts);
    }
    return Py_BuildValue("iN", RD_HISTOGRAM_LOWEST + (int)histogram->first, counts);
}

static int add_tensor(void *arg, const struct rd_tap_entry *tap, uint32_t phase, const struct rd_combined *combined)
{
    struct poll *poll = arg;
    take_gil(poll);
    const char *kind = combined->is_final_norm ? "grad_norm.final" : rd_kind_text(tap->kind);
    PyObject *tensor = Py_BuildValue("(ssssI)NN", tap->model, tap->name, kind, rd_phase_name(phase), tap->index,
                                     numbers_of(tap->kind, combined), histogram_of(tap->kind, combined));
    int rc = tensor ? PyList_Append(poll->tensors, tensor) : -1;
    Py_XDECREF(tensor);
    return rc < 0 ? -ECANCELED : 0;
}

static int send_step(void *arg, const struct rd_step_facts *step)
{
    struct poll *poll = arg;
    take_gil(poll);
    PyObject *result = PyObject_CallFunction(poll->each_step, "LKIO", (long long)step->step,
                                             (unsigned long long)step->time_ns, step->ranks, poll->tensors);
    Py_XDECREF(result);
    if (!result || PyList_SetSlice(poll->tensors, 0, PY_SSIZE_T_MAX, NULL) < 0)
        return -ECANCELED;
    poll->thread = PyEval_SaveThread();
    return 0;
}

/* poll(each_step) calls each_step(step, time in ns, number of ranks, tensors) for the steps that have become whole, and
 * returns whether more may come. A tensor is ((model, name, kind, phase, index), numbers, histogram). */
static PyObject *feed_poll(struct feed *self, PyObject *each_step)
{
    struct poll poll = {.each_step = each_step, .tensors = PyList_New(0)};
    if (!poll.tensors)
        return NULL;
    struct rd_timeline_visitor visitor = {.tensor = add_tensor, .step_ends = send_step, .arg = &poll};
    poll.thread = PyEval_SaveThread();
    int rc = rd_feed_poll(&self->feed, &visitor);
    take_gil(&poll);
    Py_DECREF(poll.tensors);
    return rc < 0 ? raise_error(&self->feed.err) : PyBool_FromLong(rc);
}

static PyObject *raise_unopened(void)
{
    return PyErr_Format(PyExc_ValueError, "the feed has found no run yet");
}

static PyObject *feed_file_mode(struct feed *self, PyObject *unused)
{
    if (!self->feed.is_open)
        return raise_unopened();
    return PyLong_FromUnsignedLong(rd_run_file_mode(rd_timeline_reading(&self->feed.timeline)->run));
}

/* The first and the last step that both the run and the filter have. */
static PyObject *feed_steps(struct feed *self, PyObject *unused)
{
    if (!self->feed.is_open)
        return raise_unopened();
    struct rd_step_range steps = rd_timeline_steps(&self->feed.timeline);
    return Py_BuildValue("LL", (long long)steps.first, (long long)steps.last);
}

static PyObject *feed_caveats(struct feed *self, PyObject *unused)
{
    char *json;
    if (!self->feed.is_open)
        return raise_unopened();
    return rd_feed_caveats(&self->feed, &json) < 0 ? raise_error(&self->feed.err) : take_text(json);
}

/* TensorBoard's library computes this in Python, which would take four fifths of an export's time. */
PyObject *crc32c(PyObject *module, PyObject *source)
{
    static uint32_t table[256]; /* The GIL guards it. */
    for (uint32_t i = 0; i < 256 && !table[255]; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0x82f63b78 : 0);
    }
    char *bytes;
    Py_ssize_t nbytes;
    if (PyBytes_AsStringAndSize(source, &bytes, &nbytes) < 0)
        return NULL;
    uint32_t crc = UINT32_MAX;
    for (Py_ssize_t i = 0; i < nbytes; i++)
        crc = crc >> 8 ^ table[(crc ^ (unsigned char)bytes[i]) & 0xff];
    return PyLong_FromUnsignedLong(~crc);
}

static PyMethodDef methods[] = {
    METHOD("poll", feed_poll, METH_O),
    METHOD("file_mode", feed_file_mode, METH_NOARGS),
    METHOD("steps", feed_steps, METH_NOARGS),
    METHOD("caveats", feed_caveats, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {
    {.slot = Py_tp_new, .pfunc = feed_new},
    {.slot = Py_tp_methods, .pfunc = methods},
    {.slot = Py_tp_dealloc, .pfunc = feed_free},
    {0},
};

PyType_Spec feed_spec = {
    .name = "ringdump._core.Feed",
    .basicsize = sizeof(struct feed),
    .slots = slots,
};
