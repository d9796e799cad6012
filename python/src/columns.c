#include "columns.h"

#include "base/os.h"

static const char *const type_names[] = {
    [RD_COLUMN_INTEGER] = "integer", [RD_COLUMN_REAL] = "real",         [RD_COLUMN_BOOL] = "bool",
    [RD_COLUMN_TEXT] = "text",       [RD_COLUMN_INTEGERS] = "integers",
};

/* Many columns, such as the rank, are the same from batch to batch. Those share their memory, since the first touch of
 * a page costs more than a comparison does. */
static PyObject *keep_buffer(PyObject **last, struct rd_buffer buffer)
{
    if (!buffer.bytes)
        return Py_NewRef(Py_None);
    bool is_same = *last && (size_t)PyBytes_Size(*last) == buffer.nbytes &&
                   memcmp(PyBytes_AsString(*last), buffer.bytes, buffer.nbytes) == 0;
    if (!is_same) {
        Py_XDECREF(*last);
        *last = PyBytes_FromStringAndSize(buffer.bytes, (Py_ssize_t)buffer.nbytes);
    }
    return Py_XNewRef(*last);
}

static PyObject *column_object(struct columns *self, size_t number)
{
    const struct rd_column_heading *heading = &rd_column_headings[number];
    PyObject *buffers = PyTuple_New(RD_BUFFER_ROLES);
    for (enum rd_buffer_role role = 0; buffers && role < RD_BUFFER_ROLES; role++) {
        PyObject *buffer = keep_buffer(&self->last[number][role], rd_columns_buffer(&self->batch, number, role));
        if (!buffer || PyTuple_SetItem(buffers, role, buffer) < 0)
            Py_CLEAR(buffers);
    }
    return buffers ? Py_BuildValue("ssN", heading->name, type_names[heading->type], buffers) : NULL;
}

static PyObject *batch_object(struct columns *self)
{
    PyObject *list = PyList_New(RD_COLUMN_COUNT);
    for (size_t number = 0; list && number < RD_COLUMN_COUNT; number++) {
        PyObject *column = column_object(self, number);
        if (!column || PyList_SetItem(list, (Py_ssize_t)number, column) < 0)
            Py_CLEAR(list);
    }
    return list ? Py_BuildValue("nN", (Py_ssize_t)self->batch.rows, list) : NULL;
}

struct filling {
    struct rd_columns *batch;
    struct rd_cursor *cursor;
    struct rd_stride steps;
    int rc;
    struct rd_error err;
};

static void *fill(void *arg)
{
    struct filling *f = arg;
    f->rc = rd_columns_fill(f->batch, f->cursor, f->steps, &f->err);
    return NULL;
}

PyObject *columns_next(struct columns *self, struct rd_cursor *cursor, struct rd_stride steps)
{
    struct filling filling = {.batch = &self->ahead, .cursor = cursor, .steps = steps};
    if (!self->is_ahead)
        WITHOUT_GIL(fill(&filling));
    if (filling.rc < 0)
        return raise_error(&filling.err);
    struct rd_columns spare = self->batch;
    self->batch = self->ahead;
    self->ahead = spare;
    pthread_t thread;
    bool may_have_more = self->batch.rows == RD_COLUMN_ROWS;
    bool has_thread = may_have_more && rd_thread_start(&thread, "ringdump-read", fill, &filling) == 0;
    PyObject *batch = batch_object(self);
    if (has_thread)
        WITHOUT_GIL(pthread_join(thread, NULL));
    self->is_ahead = has_thread && filling.rc == 0;
    if (filling.rc == 0)
        return batch;
    Py_XDECREF(batch);
    return raise_error(&filling.err);
}

void columns_free(struct columns *self)
{
    rd_columns_free(&self->batch);
    rd_columns_free(&self->ahead);
    for (size_t number = 0; number < RD_COLUMN_COUNT; number++)
        for (size_t role = 0; role < RD_BUFFER_ROLES; role++)
            Py_CLEAR(self->last[number][role]);
}
