/* Reading runs. A cursor opens the run for itself, so each query sees what a live writer has added. */
#include "core.h"

struct cursor {
    PyObject_HEAD struct rd_run *run;
    struct rd_cursor *cursor;
    const struct rd_record *record;
    PyObject *arguments; /* The query points into it. */
    struct query query;
};

#define WITHOUT_GIL(statement)                      \
    do {                                            \
        PyThreadState *state = PyEval_SaveThread(); \
        statement;                                  \
        PyEval_RestoreThread(state);                \
    } while (0)

/* (path, first step, last step, rank, attempt, seq, name, glob, model, kinds): -1 or None for any, and for the attempt,
 * -2 for all. */
int parse_query(PyObject *tuple, void *out)
{
    struct query *q = out;
    long long first, last, rank, attempt, seq;
    unsigned long long kinds;
    struct rd_filter *f = &q->filter;
    *f = (struct rd_filter){sizeof(*f)};
    if (!PyArg_ParseTuple(tuple, "yLLLLLzzzK", &q->path, &first, &last, &rank, &attempt, &seq, &f->name, &f->glob,
                          &f->model, &kinds))
        return 0;
    f->flags = (first >= 0 ? RD_FILTER_STEPS : 0) | (rank >= 0 ? RD_FILTER_RANK : 0) | (seq >= 0 ? RD_FILTER_SEQ : 0) |
               (attempt >= 0    ? RD_FILTER_ATTEMPT
                : attempt == -2 ? RD_FILTER_ALL_ATTEMPTS
                                : 0);
    f->first_step = first;
    f->last_step = last;
    f->rank = (uint32_t)rank;
    f->attempt = (uint32_t)attempt;
    f->seq = (uint64_t)seq;
    f->kinds = kinds;
    return 1;
}

static void cursor_free(struct cursor *self)
{
    rd_cursor_close(self->cursor);
    rd_run_close(self->run);
    Py_XDECREF(self->arguments);
    free_object((PyObject *)self);
}

static PyObject *cursor_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    struct cursor *self = (struct cursor *)PyType_GenericAlloc(type, 0);
    struct rd_error err;
    int rc = -1;
    if (!self)
        return NULL;
    self->arguments = Py_NewRef(args);
    if (PyArg_ParseTuple(args, "O&", parse_query, &self->query))
        WITHOUT_GIL(rc = rd_run_open(&self->run, self->query.path, &err));
    if (rc == 0 && rd_cursor_open(&self->cursor, self->run, &self->query.filter, &err) == 0)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&err);
}

/* The next record as JSON. */
static PyObject *cursor_next(struct cursor *self)
{
    struct rd_error err;
    char *json = NULL;
    int rc;
    WITHOUT_GIL(rc = rd_cursor_next(self->cursor, &self->record, &err));
    if (rc < 0 || (rc > 0 && rd_cursor_json(self->cursor, &json, &err) < 0))
        return raise_error(&err);
    return rc ? take_text(json) : NULL;
}

static PyObject *cursor_read(struct cursor *self, PyObject *unused)
{
    struct rd_error err;
    int rc = rd_cursor_read(self->cursor, 0, NULL, 0, &err);
    PyObject *bytes = rc < 0 ? NULL : PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)self->record->nbytes);
    char *buffer = bytes ? PyByteArray_AsString(bytes) : NULL;
    if (bytes)
        WITHOUT_GIL(rc = rd_cursor_read(self->cursor, 0, buffer, self->record->nbytes, &err));
    if (rc == 0)
        return bytes;
    Py_XDECREF(bytes);
    return raise_error(&err);
}

static PyObject *cursor_explain(struct cursor *self, PyObject *unused)
{
    struct rd_error err;
    WITHOUT_GIL(rd_run_explain(self->run, &self->query.filter, &err));
    return PyUnicode_DecodeFSDefault(err.message);
}

static PyObject *cursor_status(struct cursor *self, PyObject *unused)
{
    const struct rd_status *s = rd_run_status(self->run);
    return Py_BuildValue("{sN sK sK sK sL sL sI sI sI sI sI sI}", "complete", PyBool_FromLong(s->complete), "records",
                         s->records, "dropped", s->dropped, "skipped", s->skipped, "first_step", s->first_step,
                         "last_step", s->last_step, "ranks", s->ranks, "missing_ranks", s->missing_ranks, "live_ranks",
                         s->live_ranks, "cut_attempts", s->cut_attempts, "damaged_files", s->damaged_files,
                         "evicted_files", s->evicted_files);
}

static int append_event(const char *json, void *list)
{
    PyObject *text = PyUnicode_FromString(json);
    int rc = text ? PyList_Append(list, text) : -1;
    Py_XDECREF(text);
    return rc;
}

static PyObject *cursor_events(struct cursor *self, PyObject *unused)
{
    struct rd_error err;
    PyObject *list = PyList_New(0);
    if (!list || rd_run_events(self->run, &self->query.filter, append_event, list, &err) == 0)
        return list;
    Py_DECREF(list);
    return raise_error(&err);
}

static PyObject *cursor_attachment(struct cursor *self, PyObject *args)
{
    const char *name;
    void *data;
    size_t nbytes;
    struct rd_error err;
    int rc;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    WITHOUT_GIL(rc = rd_run_attachment(self->run, &self->query.filter, name, &data, &nbytes, &err));
    PyObject *bytes = rc < 0 ? raise_error(&err) : PyBytes_FromStringAndSize(data, (Py_ssize_t)nbytes);
    free(data);
    return bytes;
}

static PyMethodDef methods[] = {
    METHOD("read", cursor_read, METH_NOARGS),
    METHOD("explain", cursor_explain, METH_NOARGS),
    METHOD("status", cursor_status, METH_NOARGS),
    METHOD("events", cursor_events, METH_NOARGS),
    METHOD("attachment", cursor_attachment, METH_VARARGS),
    {0},
};

static PyType_Slot slots[] = {
    {.slot = Py_tp_new, .pfunc = cursor_new},       {.slot = Py_tp_iter, .pfunc = PyObject_SelfIter},
    {.slot = Py_tp_iternext, .pfunc = cursor_next}, {.slot = Py_tp_methods, .pfunc = methods},
    {.slot = Py_tp_dealloc, .pfunc = cursor_free},  {0},
};

PyType_Spec cursor_spec = {
    .name = "ringdump._core.Cursor",
    .basicsize = sizeof(struct cursor),
    .slots = slots,
};
