/* The dumper, and the GIL. A short call keeps the GIL, unless the library finds that it must wait. A wait takes it back
 * every 50 ms to run signal handlers, so that Ctrl-C works. */
#include "core.h"

#include <time.h>
#include <unistd.h>

#define SIGNAL_PERIOD_S 0.04

static _Thread_local PyThreadState *saved;
static _Thread_local double checked_at;
static _Thread_local bool in_handler;

bool dumper_enter(struct dumper *self, bool long_call)
{
    if (self->forked)
        return PyErr_Format(PyExc_RuntimeError, "this dumper was opened before a fork: a child process, such as a "
                                                "DataLoader worker, must open its own");
    if (self->closing)
        return PyErr_Format(PyExc_ValueError, "the dumper is closed");
    self->users++;
    if (long_call)
        saved = PyEval_SaveThread();
    return true;
}

void dumper_leave(struct dumper *self)
{
    if (saved)
        PyEval_RestoreThread(saved);
    saved = NULL;
    self->users--;
}

int dumper_interrupted(void *arg)
{
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + (double)clock.tv_nsec / 1e9;
    if (saved && now < checked_at + SIGNAL_PERIOD_S)
        return 0;
    checked_at = now;
    if (saved)
        PyEval_RestoreThread(saved);
    saved = NULL;
    bool nested = in_handler;
    in_handler = true;
    int raised = PyErr_CheckSignals();
    in_handler = nested;
    saved = PyEval_SaveThread();
    return raised;
}

static void keep_warning(const char *message, void *arg)
{
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text = PyUnicode_DecodeFSDefault(message);
    if (!text || PyList_Append(((struct dumper *)arg)->warnings, text) < 0)
        PyErr_Clear(); /* The run has it too. */
    Py_XDECREF(text);
    PyGILState_Release(state);
}

/* `layers` is a list of (option, value), of (None, JSON) and of ("", path), all as bytes. */
static struct rd_config *make_config(struct dumper *self, PyObject *layers)
{
    struct rd_config *config;
    struct rd_error err;
    int rc = rd_config_create(&config, &err);
    if (rc == 0)
        rc = rd_config_on_warning(config, keep_warning, self, &err);
    for (Py_ssize_t i = 0; i < PyList_Size(layers) && rc == 0; i++) {
        const char *option, *value;
        rc = !PyArg_ParseTuple(PyList_GetItem(layers, i), "zy", &option, &value) ? -1
             : !option  ? rd_config_parse(config, value, strlen(value), &err)
             : !*option ? rd_config_load(config, value, &err)
                        : rd_config_set(config, option, value, &err);
        if (rc == -ENOENT && option && *option)
            PyErr_SetString(PyExc_TypeError, err.message);
    }
    if (rc == 0 && !PyErr_Occurred())
        return config;
    rd_config_destroy(config);
    raise_error(&err);
    return NULL;
}

/* Dumper(path or None, layers, warnings, convert, complain) */
static PyObject *dumper_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *path, *layers, *warnings, *convert, *complain;
    if (!PyArg_ParseTuple(args, "OOOOO", &path, &layers, &warnings, &convert, &complain))
        return NULL;
    char *folder = NULL;
    struct dumper *self = (struct dumper *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->warnings = Py_NewRef(warnings);
    self->convert = Py_NewRef(convert);
    self->complain = Py_NewRef(complain);
    struct rd_config *config =
        path == Py_None || PyBytes_AsStringAndSize(path, &folder, NULL) == 0 ? make_config(self, layers) : NULL;
    struct rd_error err;
    int rc = -1;
    if (config && dumper_enter(self, true)) {
        if ((rc = rd_open(&self->dumper, folder, config, &err)) == 0)
            rd_on_wait(self->dumper, dumper_interrupted, NULL, NULL);
        dumper_leave(self);
    }
    rd_config_destroy(config);
    if (rc == 0)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&err);
}

/* Python closes a dumper before it lets go of it, except in a forked child, where there is nothing to close. */
static void dumper_free(struct dumper *self)
{
    Py_XDECREF(self->warnings);
    Py_XDECREF(self->convert);
    Py_XDECREF(self->complain);
    free_object((PyObject *)self);
}

static PyObject *finish(struct dumper *self, int rc, const struct rd_error *err)
{
    dumper_leave(self);
    return rc < 0 ? raise_error(err) : Py_NewRef(Py_None);
}

static PyObject *dumper_tap(struct dumper *self, PyObject *args)
{
    struct rd_tap_info info = {sizeof(info)};
    struct rd_tap *found;
    struct rd_error err;
    unsigned attributes;
    if (!PyArg_ParseTuple(args, "sssIIII", &info.name, &info.model, &info.op_type, &info.kind, &info.index, &info.flags,
                          &attributes) ||
        !dumper_enter(self, false))
        return NULL;
    int rc = rd_tap_get(self->dumper, &info, &found, &err);
    dumper_leave(self);
    struct tap *tap = (struct tap *)(rc < 0 ? raise_error(&err) : PyType_GenericAlloc(tap_type, 0));
    if (tap) {
        tap->owner = (struct dumper *)Py_NewRef((PyObject *)self);
        tap->tap = found;
        tap->attributes = attributes;
    }
    return (PyObject *)tap;
}

static PyObject *dumper_attributes(struct dumper *self, PyObject *args)
{
    const char *json;
    uint32_t id;
    struct rd_error err;
    if (!PyArg_ParseTuple(args, "s", &json) || !dumper_enter(self, false))
        return NULL;
    int rc = rd_attributes_get(self->dumper, json, &id, &err);
    dumper_leave(self);
    return rc < 0 ? raise_error(&err) : PyLong_FromUnsignedLong(id);
}

static PyObject *dumper_step(struct dumper *self, PyObject *args)
{
    long long step;
    struct rd_error err;
    if (!PyArg_ParseTuple(args, "L", &step) || !dumper_enter(self, false))
        return NULL;
    self->touched |= step >= 0;
    return finish(self, rd_step(self->dumper, step, &err), &err);
}

static PyObject *dumper_reconfigure(struct dumper *self, PyObject *layers)
{
    struct rd_error err;
    struct rd_config *config = make_config(self, layers);
    PyObject *result =
        config && dumper_enter(self, false) ? finish(self, rd_reconfigure(self->dumper, config, &err), &err) : NULL;
    rd_config_destroy(config);
    return result;
}

static PyObject *dumper_attach(struct dumper *self, PyObject *args)
{
    const char *name, *media_type, *data;
    Py_ssize_t nbytes;
    struct rd_error err;
    if (!PyArg_ParseTuple(args, "ssy#", &name, &media_type, &data, &nbytes) || !dumper_enter(self, true))
        return NULL;
    return finish(self, rd_attach(self->dumper, name, media_type, data, (size_t)nbytes, &err), &err);
}

static PyObject *dumper_trigger(struct dumper *self, PyObject *args)
{
    const char *cause;
    struct rd_error err;
    if (!PyArg_ParseTuple(args, "y", &cause) || !dumper_enter(self, false))
        return NULL;
    int rc = rd_trigger(self->dumper, cause, &err);
    dumper_leave(self);
    return rc < 0 ? raise_error(&err) : PyBool_FromLong(rc);
}

static PyObject *dumper_armed(struct dumper *self, PyObject *unused)
{
    return PyLong_FromUnsignedLong(self->closing ? 0 : rd_armed(self->dumper));
}

static PyObject *dumper_flush(struct dumper *self, PyObject *args)
{
    long long timeout_ms;
    struct rd_error err;
    if (!PyArg_ParseTuple(args, "L", &timeout_ms) || !dumper_enter(self, true))
        return NULL;
    return finish(self, rd_flush(self->dumper, timeout_ms, &err), &err);
}

/* The flush is for the counters, which close takes away. */
static PyObject *dumper_close(struct dumper *self, PyObject *args)
{
    long long timeout_ms;
    if (!PyArg_ParseTuple(args, "L", &timeout_ms))
        return NULL;
    if (in_handler && self->users)
        return PyErr_Format(PyExc_RuntimeError, "a signal handler cannot close a dumper that it has interrupted: "
                                                "flush it, or raise an exception");
    self->closing = true;
    while (self->users && !self->forked) {
        PyThreadState *state = PyEval_SaveThread();
        usleep(1000);
        PyEval_RestoreThread(state);
        if (PyErr_CheckSignals() < 0)
            return NULL;
    }
    struct rd_dumper *dumper = self->dumper;
    if (!dumper || self->forked)
        Py_RETURN_NONE;
    struct rd_error err;
    struct rd_counters counters = {sizeof(counters)};
    self->dumper = NULL;
    self->users++;
    saved = PyEval_SaveThread();
    int rc = self->flushed ? 0 : rd_flush(dumper, timeout_ms, &err);
    rd_counters_get(dumper, &counters, NULL);
    bool flushed = rc != -ETIMEDOUT && rc != -EINTR;
    int closed = flushed ? rd_close(dumper, timeout_ms, &err) : rc;
    rc = closed < 0 || rc != -EDOM ? closed : rc; /* That one is given only once. */
    PyObject *result = finish(self, rc, &err);
    self->last = counters;
    self->flushed = flushed;
    self->dumper = rc == -ETIMEDOUT || rc == -EINTR ? dumper : NULL;
    return result;
}

static PyObject *dumper_counters(struct dumper *self, PyObject *unused)
{
    struct rd_counters *c = &self->last;
    c->size = sizeof(*c);
    if (self->dumper)
        rd_counters_get(self->dumper, c, NULL);
    return Py_BuildValue("{sI sI sK sK sK sK sd sI sK sK ss sK sK sK}", "rank", c->rank, "attempt", c->attempt,
                         "written", c->records, "bytes", c->bytes, "dropped", c->dropped, "skipped", c->skipped,
                         "blocked_seconds", (double)c->blocked_ns / 1e9, "ring_high_water", c->ring_high_water,
                         "arena_high_water_bytes", c->arena_high_water_bytes, "staging_high_water_bytes",
                         c->staging_high_water_bytes, "io_path", c->io_path ? c->io_path : "", "triggers", c->triggers,
                         "fetched_bytes", c->fetched_bytes, "pinned_records", c->pinned_records);
}

static PyObject *dumper_touched(struct dumper *self, PyObject *unused)
{
    return PyBool_FromLong(self->touched);
}

static PyObject *dumper_closed(struct dumper *self, PyObject *unused)
{
    return PyBool_FromLong(!self->dumper || self->forked);
}

static PyObject *dumper_disown(struct dumper *self, PyObject *unused)
{
    self->forked = true;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"tap", FUNCTION(dumper_tap), METH_VARARGS},        {"attributes", FUNCTION(dumper_attributes), METH_VARARGS},
    {"step", FUNCTION(dumper_step), METH_VARARGS},      {"reconfigure", FUNCTION(dumper_reconfigure), METH_O},
    {"attach", FUNCTION(dumper_attach), METH_VARARGS},  {"flush", FUNCTION(dumper_flush), METH_VARARGS},
    {"close", FUNCTION(dumper_close), METH_VARARGS},    {"counters", FUNCTION(dumper_counters), METH_NOARGS},
    {"touched", FUNCTION(dumper_touched), METH_NOARGS}, {"closed", FUNCTION(dumper_closed), METH_NOARGS},
    {"disown", FUNCTION(dumper_disown), METH_NOARGS},   {"trigger", FUNCTION(dumper_trigger), METH_VARARGS},
    {"armed", FUNCTION(dumper_armed), METH_NOARGS},     {NULL},
};
static PyType_Slot slots[] = {{Py_tp_new, dumper_new}, {Py_tp_methods, methods}, {Py_tp_dealloc, dumper_free}, {0}};
PyType_Spec dumper_spec = {"ringdump._core.Dumper", sizeof(struct dumper), 0, 0, slots};
