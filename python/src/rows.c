/* A run's rows, and an epoch of them. Arrays are passed by address, and _data_sets.py sees to their sizes and
 * lifetimes. */
#include "core.h"

#include "dataset/collect.h"
#include "dataset/epoch.h"
#include "dataset/samples.h"

#define SIGNAL_CHECK_NS (50 * RD_MS)

struct row_table {
    PyObject ob_base;
    struct rd_row_table *table;
    struct rd_samples *samples; /* NULL until they are first needed. */
};

struct epoch {
    PyObject ob_base;
    struct rd_epoch *epoch;
    PyObject *table;
    PyObject *loans; /* A list of what keeps the lent blocks alive, oldest first. */
};

/* A converter for "O&". */
static int parse_address(PyObject *number, void *out)
{
    *(void **)out = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static void table_free(struct row_table *self)
{
    rd_samples_free(self->samples);
    rd_row_table_free(self->table);
    free_object((PyObject *)self);
}

/* RowTable(query, a tuple of (name, model or None, kinds, index)) */
static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    struct query query;
    PyObject *columns;
    struct rd_field_choice choices[RD_MOST_FIELDS];
    if (!PyArg_ParseTuple(args, "O&O!", parse_query, &query, &PyTuple_Type, &columns))
        return NULL;
    Py_ssize_t count = PyTuple_Size(columns);
    for (Py_ssize_t i = 0; i < count && i < RD_MOST_FIELDS; i++) {
        struct rd_field_choice *c = &choices[i];
        if (!PyArg_ParseTuple(PyTuple_GetItem(columns, i), "szKI", &c->name, &c->model, &c->kinds, &c->index))
            return NULL;
    }
    struct row_table *self = (struct row_table *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    struct rd_error err;
    int rc;
    INTERRUPTIBLY(progress, rc = rd_row_table_open(&self->table, query.path, &query.filter, choices, (size_t)count,
                                                   &progress, &err));
    if (rc == 0)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&err);
}

/* (rows, rows of unknown tokens, cached tokens, hash, a list of (dtype, the shape of a row)) */
static PyObject *table_describe(struct row_table *self, PyObject *unused)
{
    const struct rd_row_table *t = self->table;
    PyObject *list = PyList_New((Py_ssize_t)t->field_count);
    for (size_t i = 0; list && i < t->field_count; i++) {
        const struct rd_field *f = &t->fields[i];
        PyObject *form = Py_BuildValue(f->is_scalar ? "s()" : "s(K)", rd_dtype_name(f->dtype), f->width);
        if (!form || PyList_SetItem(list, (Py_ssize_t)i, form) < 0)
            Py_CLEAR(list);
    }
    return list ? Py_BuildValue("KKKKN", t->rows, rd_unknown_rows(t), rd_cached_tokens(t), rd_row_table_hash(t), list)
                : NULL;
}

/* gather(column, numbers, count, to) reads rows, or their origins if the column is -1. */
static PyObject *table_gather(struct row_table *self, PyObject *args)
{
    Py_ssize_t field, count;
    void *numbers, *to;
    if (!PyArg_ParseTuple(args, "nO&nO&", &field, parse_address, &numbers, &count, parse_address, &to))
        return NULL;
    struct rd_error err;
    int rc;
    if (field < 0)
        INTERRUPTIBLY(progress, rc = rd_gather_origins(self->table, numbers, (size_t)count, to, &progress, &err));
    else
        INTERRUPTIBLY(progress,
                      rc = rd_gather_rows(self->table, (size_t)field, numbers, (size_t)count, to, &progress, &err));
    return none_or_error(rc, &err);
}

static bool load_samples(struct row_table *self)
{
    if (self->samples)
        return true;
    struct rd_samples *samples;
    struct rd_error err;
    int rc;
    INTERRUPTIBLY(progress, rc = rd_samples_load(&samples, self->table, &progress, &err));
    if (rc < 0)
        return raise_error(&err);
    if (self->samples) /* Another thread was quicker. */
        rd_samples_free(samples);
    else
        self->samples = samples;
    return true;
}

/* sample_ids(origins, count) gives a list with a text, a number or None for each. */
static PyObject *table_sample_ids(struct row_table *self, PyObject *args)
{
    const struct rd_row_origin *origins;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "O&n", parse_address, &origins, &count) || !load_samples(self))
        return NULL;
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        const char *key = rd_sample_key(self->samples, &origins[i]);
        PyObject *id = Py_None;
        if (key)
            id = *key == 't' ? PyUnicode_FromString(key + 1) : PyLong_FromString(key + 1, NULL, 10);
        else
            Py_INCREF(id);
        if (!id || PyList_SetItem(list, i, id) < 0)
            Py_CLEAR(list);
    }
    return list;
}

/* sample_rows(key) gives packed row numbers. */
static PyObject *table_sample_rows(struct row_table *self, PyObject *args)
{
    const char *key;
    if (!PyArg_ParseTuple(args, "s", &key) || !load_samples(self))
        return NULL;
    uint64_t *numbers;
    size_t count;
    struct rd_error err;
    int rc;
    WITHOUT_GIL(rc = rd_sample_rows(self->samples, key, &numbers, &count, &err));
    PyObject *bytes = rc < 0 ? raise_error(&err)
                             : PyByteArray_FromStringAndSize((char *)numbers, (Py_ssize_t)(count * sizeof(*numbers)));
    free(numbers);
    return bytes;
}

/* A converter for "O&", from the tuple of the members in their order. */
static int parse_options(PyObject *tuple, void *out)
{
    struct rd_epoch_options *o = out;
    return PyArg_ParseTuple(tuple, "KKKKIIII", &o->batch_rows, &o->seed, &o->buffer_bytes, &o->first_batch, &o->rank,
                            &o->world_size, &o->worker, &o->worker_count);
}

static PyObject *table_count_batches(struct row_table *self, PyObject *tuple)
{
    struct rd_epoch_options options;
    struct rd_error err;
    uint64_t batches;
    if (!parse_options(tuple, &options))
        return NULL;
    int rc = rd_count_batches(self->table, &options, &batches, &err);
    return rc < 0 ? raise_error(&err) : PyLong_FromUnsignedLongLong(batches);
}

static PyMethodDef table_methods[] = {
    METHOD("describe", table_describe, METH_NOARGS),      METHOD("gather", table_gather, METH_VARARGS),
    METHOD("sample_ids", table_sample_ids, METH_VARARGS), METHOD("sample_rows", table_sample_rows, METH_VARARGS),
    METHOD("count_batches", table_count_batches, METH_O), {0},
};

static PyType_Slot table_slots[] = {
    {.slot = Py_tp_new, .pfunc = table_new},
    {.slot = Py_tp_methods, .pfunc = table_methods},
    {.slot = Py_tp_dealloc, .pfunc = table_free},
    {0},
};

PyType_Spec row_table_spec = {
    .name = "ringdump._core.RowTable",
    .basicsize = sizeof(struct row_table),
    .slots = table_slots,
};

static void epoch_free(struct epoch *self)
{
    WITHOUT_GIL(rd_epoch_close(self->epoch));
    Py_XDECREF(self->loans);
    Py_XDECREF(self->table);
    free_object((PyObject *)self);
}

/* Epoch(RowTable, options) */
static PyObject *epoch_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    struct row_table *table;
    struct rd_epoch_options options;
    if (!PyArg_ParseTuple(args, "OO&", &table, parse_options, &options))
        return NULL;
    struct epoch *self = (struct epoch *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->table = Py_NewRef((PyObject *)table);
    self->loans = PyList_New(0);
    struct rd_error err;
    if (self->loans)
        WITHOUT_GIL(rd_epoch_open(&self->epoch, table->table, &options, &err));
    if (self->epoch)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&err);
}

/* (the rows of a block, this reader's first batch, its count of batches) */
static PyObject *epoch_plan(struct epoch *self, PyObject *unused)
{
    const struct rd_shuffle *s = rd_epoch_shuffle(self->epoch);
    return Py_BuildValue("KKK", s->block_rows, s->first_batch, s->batches);
}

/* locate(batch) gives (its block, its first row there, its count of rows). */
static PyObject *epoch_locate(struct epoch *self, PyObject *args)
{
    const struct rd_shuffle *s = rd_epoch_shuffle(self->epoch);
    uint64_t batch, first_row, count;
    if (!PyArg_ParseTuple(args, "K", &batch))
        return NULL;
    rd_shuffle_batch(s, batch, &first_row, &count);
    return Py_BuildValue("KKK", first_row / s->block_rows, first_row % s->block_rows, count);
}

static bool lend(struct epoch *self, PyObject *new_block)
{
    void *arrays[RD_MOST_FIELDS + 1];
    PyObject *block = PyObject_CallNoArgs(new_block), *owner, *addresses;
    bool ok = block && PyArg_ParseTuple(block, "OO!", &owner, &PyList_Type, &addresses);
    for (size_t i = 0; ok && i <= rd_epoch_shuffle(self->epoch)->table->field_count; i++) {
        PyObject *address = PyList_GetItem(addresses, (Py_ssize_t)i);
        ok = address && parse_address(address, (void *)&arrays[i]);
    }
    ok = ok && PyList_Append(self->loans, owner) == 0;
    if (ok)
        rd_epoch_lend(self->epoch, arrays);
    Py_XDECREF(block);
    return ok;
}

static bool lend_all(struct epoch *self, PyObject *new_block)
{
    while (rd_epoch_wants(self->epoch))
        if (!lend(self, new_block))
            return false;
    return true;
}

/* take(new_block) gives the owner of the next full block. new_block() gives (an owner, a list of addresses). */
static PyObject *epoch_take(struct epoch *self, PyObject *new_block)
{
    struct rd_error err;
    int rc = -ETIMEDOUT;
    if (!lend_all(self, new_block))
        return NULL;
    while (rc == -ETIMEDOUT && PyErr_CheckSignals() == 0)
        WITHOUT_GIL(rc = rd_epoch_take(self->epoch, SIGNAL_CHECK_NS, &err));
    if (rc < 0)
        return raise_error(&err);
    PyObject *owner = PySequence_GetItem(self->loans, 0);
    if (owner && (PySequence_DelItem(self->loans, 0) < 0 || !lend_all(self, new_block)))
        Py_CLEAR(owner);
    return owner;
}

static PyMethodDef epoch_methods[] = {
    METHOD("plan", epoch_plan, METH_NOARGS),
    METHOD("locate", epoch_locate, METH_VARARGS),
    METHOD("take", epoch_take, METH_O),
    {0},
};

static PyType_Slot epoch_slots[] = {
    {.slot = Py_tp_new, .pfunc = epoch_new},
    {.slot = Py_tp_methods, .pfunc = epoch_methods},
    {.slot = Py_tp_dealloc, .pfunc = epoch_free},
    {0},
};

PyType_Spec epoch_spec = {
    .name = "ringdump._core.Epoch",
    .basicsize = sizeof(struct epoch),
    .slots = epoch_slots,
};
