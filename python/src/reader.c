/* Reading runs. A cursor opens the run for itself, so each query sees what a live writer has added. */
#include "columns.h"

#include "exchange/caveats.h"
#include "model/assembly.h"

#define ALL_ATTEMPTS (-2)

struct cursor {
    PyObject ob_base;
    struct rd_run *run;
    struct rd_cursor *cursor;
    const struct rd_record *record;
    PyObject *arguments; /* The query points into it. */
    struct query query;
    struct columns columns;
};

/* The tuple is (packed step ranges, packed ranks, patterns, how many of the last patterns exclude, a bytearray).
 * The bytearray takes a pointer to each pattern, so that all of the filter lasts as long as the tuple. */
static bool parse_lists(PyObject *tuple, struct rd_filter *filter)
{
    Py_ssize_t range_bytes, rank_bytes;
    PyObject *patterns, *room;
    if (!PyArg_ParseTuple(tuple, "y#y#O!IY", &filter->step_ranges, &range_bytes, &filter->ranks, &rank_bytes,
                          &PyTuple_Type, &patterns, &filter->exclude_count, &room))
        return false;
    filter->step_range_count = (uint32_t)((size_t)range_bytes / sizeof(*filter->step_ranges));
    filter->rank_count = (uint32_t)((size_t)rank_bytes / sizeof(*filter->ranks));
    const char **texts = (const char **)PyByteArray_AsString(room);
    Py_ssize_t count = PyTuple_Size(patterns);
    for (Py_ssize_t i = 0; i < count; i++)
        if (!PyArg_Parse(PyTuple_GetItem(patterns, i), "s", &texts[i]))
            return false;
    filter->more_globs = texts;
    filter->more_glob_count = (uint32_t)count - filter->exclude_count;
    filter->excludes = texts + filter->more_glob_count;
    return true;
}

/* The tuple is (path, first step, last step, rank, attempt, seq, index, call, name, glob, model, kinds, phases,
 * lists).
 * -1 or None leaves a field out of the filter. The attempt may also be ALL_ATTEMPTS. */
int parse_query(PyObject *tuple, void *out)
{
    struct query *query = out;
    if (PyCapsule_IsValid(tuple, QUERY_CAPSULE)) {
        *query = *(const struct query *)PyCapsule_GetPointer(tuple, QUERY_CAPSULE);
        return 1;
    }
    long long first_step, last_step, rank, attempt, seq, index, call;
    PyObject *lists;
    const char *name, *glob, *model;
    unsigned long long kinds, phases;
    if (!PyArg_ParseTuple(tuple, "yLLLLLLLzzzKKO", &query->path, &first_step, &last_step, &rank, &attempt, &seq, &index,
                          &call, &name, &glob, &model, &kinds, &phases, &lists))
        return 0;
    uint32_t flags = 0;
    if (first_step >= 0)
        flags |= RD_FILTER_STEPS;
    if (rank >= 0)
        flags |= RD_FILTER_RANK;
    if (seq >= 0)
        flags |= RD_FILTER_SEQ;
    if (index >= 0)
        flags |= RD_FILTER_INDEX;
    if (call >= 0)
        flags |= RD_FILTER_CALL;
    if (attempt >= 0)
        flags |= RD_FILTER_ATTEMPT;
    if (attempt == ALL_ATTEMPTS)
        flags |= RD_FILTER_ALL_ATTEMPTS;
    query->filter = (struct rd_filter){
        .size = sizeof(query->filter),
        .flags = flags,
        .first_step = first_step,
        .last_step = last_step,
        .rank = (uint32_t)rank,
        .attempt = (uint32_t)attempt,
        .seq = (uint64_t)seq,
        .name = name,
        .glob = glob,
        .model = model,
        .kinds = kinds,
        .phases = phases,
        .index = (uint32_t)index,
        .call = (uint32_t)call,
    };
    return parse_lists(lists, &query->filter);
}

static void cursor_free(struct cursor *self)
{
    columns_free(&self->columns);
    rd_cursor_close(self->cursor);
    rd_run_close(self->run);
    Py_XDECREF(self->arguments);
    free_object((PyObject *)self);
}

/* Cursor(query) */
static PyObject *cursor_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    struct query query;
    if (!PyArg_ParseTuple(args, "O&", parse_query, &query))
        return NULL;
    struct cursor *self = (struct cursor *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->arguments = Py_NewRef(args);
    self->query = query;
    struct rd_error err;
    int rc;
    WITHOUT_GIL(rc = rd_run_open(&self->run, self->query.path, &err));
    if (rc == 0)
        rc = rd_cursor_open(&self->cursor, self->run, &self->query.filter, &err);
    if (rc < 0) {
        Py_DECREF(self);
        return raise_error(&err);
    }
    return (PyObject *)self;
}

/* select(query) starts over with another filter. It does not open the run again, which takes time for each rank. */
static PyObject *cursor_select(struct cursor *self, PyObject *args)
{
    struct query query;
    struct rd_cursor *cursor;
    struct rd_error err;
    if (!PyArg_ParseTuple(args, "O&", parse_query, &query))
        return NULL;
    if (rd_cursor_open(&cursor, self->run, &query.filter, &err) < 0)
        return raise_error(&err);
    rd_cursor_close(self->cursor);
    Py_DECREF(self->arguments);
    self->cursor = cursor;
    self->arguments = Py_NewRef(args);
    self->query = query;
    return Py_NewRef((PyObject *)self);
}

/* rest() keeps only the run, with none of its files open. renew() then sees what has changed, and select() goes on. */
static PyObject *cursor_rest(struct cursor *self, PyObject *unused)
{
    rd_cursor_close(self->cursor);
    self->cursor = NULL;
    return Py_NewRef(Py_None);
}

static PyObject *cursor_renew(struct cursor *self, PyObject *unused)
{
    struct rd_error err;
    int rc;
    rd_cursor_close(self->cursor);
    self->cursor = NULL;
    WITHOUT_GIL(rc = rd_run_renew(&self->run, &err));
    return none_or_error(rc, &err);
}

/* The last step that the query matches, or -1. */
static PyObject *cursor_last_step(struct cursor *self, PyObject *unused)
{
    struct rd_error err;
    int64_t step;
    int rc;
    WITHOUT_GIL(rc = rd_run_last_step(self->run, &self->query.filter, &step, &err));
    return rc < 0 ? raise_error(&err) : PyLong_FromLongLong(step);
}

/* The next record as JSON. */
static PyObject *cursor_next(struct cursor *self)
{
    struct rd_error err;
    int rc;
    WITHOUT_GIL(rc = rd_cursor_next(self->cursor, &self->record, &err));
    if (rc < 0)
        return raise_error(&err);
    if (rc == 0) /* NULL without an exception ends the iteration. */
        return NULL;
    char *json;
    if (rd_cursor_json(self->cursor, &json, &err) < 0)
        return raise_error(&err);
    return take_text(json);
}

/* columns(first, stride) gives the next batch of the records in those steps. It has no rows at the end. */
static PyObject *cursor_columns(struct cursor *self, PyObject *args)
{
    long long first, stride;
    if (!PyArg_ParseTuple(args, "LL", &first, &stride))
        return NULL;
    return columns_next(&self->columns, self->cursor, (struct rd_stride){.first = first, .stride = stride});
}

/* The payload of the current record. */
static PyObject *cursor_read(struct cursor *self, PyObject *unused)
{
    struct rd_error err;
    /* An empty read finds out whether there is a payload, before memory is allocated for it. */
    if (rd_cursor_read(self->cursor, 0, NULL, 0, &err) < 0)
        return raise_error(&err);
    PyObject *bytes = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)self->record->nbytes);
    if (!bytes)
        return NULL;
    char *buffer = PyByteArray_AsString(bytes);
    int rc;
    WITHOUT_GIL(rc = rd_cursor_read(self->cursor, 0, buffer, self->record->nbytes, &err));
    if (rc < 0) {
        Py_DECREF(bytes);
        return raise_error(&err);
    }
    return bytes;
}

/* read_into(address, nbytes) puts the payload of the current record into memory of just its size. */
static PyObject *cursor_read_into(struct cursor *self, PyObject *args)
{
    PyObject *address;
    unsigned long long nbytes;
    if (!PyArg_ParseTuple(args, "OK", &address, &nbytes))
        return NULL;
    void *buffer = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred())
        return NULL;
    struct rd_error err;
    int rc;
    WITHOUT_GIL(rc = rd_cursor_read(self->cursor, 0, buffer, nbytes, &err));
    return none_or_error(rc, &err);
}

/* (shape, bytes, whether they are computed), where the shape is packed 64-bit integers. Computed values are doubles.
 * If a part has no payload, the result is that record's (rank, seq). */
static PyObject *read_whole(const struct rd_whole *whole)
{
    for (const struct rd_part *part = whole->parts; part < whole->parts + whole->count; part++)
        if (part->record->payload != RD_PAYLOAD_PRESENT)
            return Py_BuildValue("IK", part->record->rank, part->record->seq);
    uint64_t nbytes = rd_elements_of(whole->shape, whole->ndim) * rd_dtype_bytes(whole->dtype);
    PyObject *bytes = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)nbytes);
    if (!bytes)
        return NULL;
    char *buffer = PyByteArray_AsString(bytes);
    struct rd_box all = {};
    struct rd_error err;
    int rc;
    memcpy(all.shape, whole->shape, sizeof(all.shape));
    WITHOUT_GIL(rc = rd_whole_fill(whole, &all, buffer, &err));
    if (rc < 0) {
        Py_DECREF(bytes);
        return raise_error(&err);
    }
    return Py_BuildValue("y#NN", whole->shape, (Py_ssize_t)(whole->ndim * sizeof(int64_t)), bytes,
                         PyBool_FromLong(whole->dtype != whole->record->dtype));
}

/* join(call, or -1 for all) reads the query's records as one tensor. If they make none, it gives a word for why. */
static PyObject *cursor_join(struct cursor *self, PyObject *call)
{
    uint32_t wanted = (uint32_t)PyLong_AsLongLong(call);
    if (PyErr_Occurred())
        return NULL;
    struct rd_assembly assembly = {};
    struct rd_error err;
    int rc;
    WITHOUT_GIL(rc = rd_assemble(&assembly, self->run, &self->query.filter, wanted, &err));
    PyObject *result;
    if (rc < 0)
        result = raise_error(&err);
    else if (rc > RD_JOIN_MISFIT)
        result = PyUnicode_FromString("missing");
    else if (rc == RD_JOIN_MISFIT || assembly.whole.version_count > 1)
        result = PyUnicode_FromString("different");
    else
        result = read_whole(&assembly.whole);
    rd_assembly_free(&assembly);
    return result;
}

/* Why no record matches the query. */
static PyObject *cursor_explain(struct cursor *self, PyObject *unused)
{
    struct rd_error err;
    WITHOUT_GIL(rd_run_explain(self->run, &self->query.filter, &err));
    return PyUnicode_DecodeFSDefault(err.message);
}

static PyObject *cursor_status(struct cursor *self, PyObject *unused)
{
    const struct rd_status *s = rd_run_status(self->run);
    /* clang-format off */
    return Py_BuildValue("{sN sK sK sK sL sL sI sI sI sI sI sI}",
                         "complete", PyBool_FromLong(s->complete),
                         "records", s->records,
                         "dropped", s->dropped,
                         "skipped", s->skipped,
                         "first_step", s->first_step,
                         "last_step", s->last_step,
                         "ranks", s->ranks,
                         "missing_ranks", s->missing_ranks,
                         "live_ranks", s->live_ranks,
                         "cut_attempts", s->cut_attempts,
                         "damaged_files", s->damaged_files,
                         "evicted_files", s->evicted_files);
    /* clang-format on */
}

static PyObject *cursor_file_mode(struct cursor *self, PyObject *unused)
{
    return PyLong_FromUnsignedLong(rd_run_file_mode(self->run));
}

static PyObject *cursor_caveats(struct cursor *self, PyObject *unused)
{
    struct rd_error err;
    char *json;
    return rd_export_caveats(self->run, json_array(), false, &json, &err) < 0 ? raise_error(&err) : take_text(json);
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
    METHOD("select", cursor_select, METH_VARARGS),
    METHOD("rest", cursor_rest, METH_NOARGS),
    METHOD("renew", cursor_renew, METH_NOARGS),
    METHOD("last_step", cursor_last_step, METH_NOARGS),
    METHOD("columns", cursor_columns, METH_VARARGS),
    METHOD("read", cursor_read, METH_NOARGS),
    METHOD("read_into", cursor_read_into, METH_VARARGS),
    METHOD("join", cursor_join, METH_O),
    METHOD("explain", cursor_explain, METH_NOARGS),
    METHOD("file_mode", cursor_file_mode, METH_NOARGS),
    METHOD("status", cursor_status, METH_NOARGS),
    METHOD("caveats", cursor_caveats, METH_NOARGS),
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
