/* The Dumper type: its config, and its calls into the engine. Any thread may make them. lifetime.c opens and closes it.
 */
#include "core.h"

/* A layer is (option, value), (None, JSON), ("", path), or (None, "") to ignore RINGDUMP_CONFIG.
 * Raises and returns false on failure. */
static bool add_layer(struct rd_config *config, PyObject *layer)
{
    const char *option, *value;
    if (!PyArg_ParseTuple(layer, "zy", &option, &value))
        return false;
    struct rd_error err;
    int rc;
    if (!option && value[0] == '\0') {
        rc = rd_config_ignore_environment(config, &err);
    } else if (!option) {
        rc = rd_config_parse(config, value, strlen(value), &err);
    } else if (option[0] == '\0') {
        rc = rd_config_load(config, value, &err);
    } else {
        rc = rd_config_set(config, option, value, &err);
        if (rc == -ENOENT) { /* To Python, an unknown option is an unknown keyword. */
            PyErr_SetString(PyExc_TypeError, err.message);
            return false;
        }
    }
    if (rc < 0)
        raise_error(&err);
    return rc == 0;
}

static struct rd_config *make_config(struct dumper *self, PyObject *layers)
{
    Py_ssize_t count = PyList_Size(layers);
    if (count < 0)
        return NULL;
    struct rd_config *config;
    struct rd_error err;
    if (rd_config_create(&config, &err) < 0) {
        raise_error(&err);
        return NULL;
    }
    if (rd_config_on_warning(config, dumper_keep_warning, self, &err) < 0) {
        raise_error(&err);
        goto destroy_config;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        if (!add_layer(config, PyList_GetItem(layers, i)))
            goto destroy_config;
    return config;
destroy_config:
    rd_config_destroy(config);
    return NULL;
}

/* Dumper(path or None, layers, warnings, convert, complain, label_shard) */
static PyObject *dumper_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    PyObject *path, *layers, *warnings, *convert, *complain, *label_shard;
    if (!PyArg_ParseTuple(args, "OOOOOO", &path, &layers, &warnings, &convert, &complain, &label_shard))
        return NULL;
    char *folder = NULL;
    if (path != Py_None && PyBytes_AsStringAndSize(path, &folder, NULL) < 0)
        return NULL;
    struct dumper *self = (struct dumper *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->warnings = Py_NewRef(warnings);
    self->convert = Py_NewRef(convert);
    self->complain = Py_NewRef(complain);
    self->label_shard = Py_NewRef(label_shard);
    self->counters.size = sizeof(self->counters);

    struct rd_config *config = make_config(self, layers);
    bool opened = config && dumper_open(self, folder, config);
    rd_config_destroy(config);
    if (!opened) {
        Py_DECREF(self);
        return NULL;
    }
    return (PyObject *)self;
}

/* No type here needs tp_clear: every cycle passes through the Python Dumper, which the collector can clear. */
static int dumper_traverse(struct dumper *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)self));
    Py_VISIT(self->warnings);
    Py_VISIT(self->convert);
    Py_VISIT(self->complain);
    Py_VISIT(self->label_shard);
    return 0;
}

/* There is no engine to close, since an unclosed dumper keeps itself alive. */
static void dumper_free(struct dumper *self)
{
    PyObject_GC_UnTrack(self);
    forget_sightings(self);
    Py_XDECREF(self->warnings);
    Py_XDECREF(self->convert);
    Py_XDECREF(self->complain);
    Py_XDECREF(self->label_shard);
    free_object((PyObject *)self);
}

bool dumper_get_attributes(struct dumper *self, const char *json, uint32_t *id)
{
    *id = 0;
    if (dumper_is_closing_or_closed(self))
        return true;
    if (!dumper_enter(self, KEEP_GIL))
        return false;
    struct rd_error err;
    int rc = rd_attributes_get(self->engine, json, id, &err);
    dumper_leave(self, rc);
    return rc >= 0 || rc == -ESHUTDOWN || raise_error(&err);
}

/* attributes(json) gives an id that lasts until close, as suits a tap's own attributes. */
static PyObject *dumper_attributes(struct dumper *self, PyObject *args)
{
    const char *json;
    uint32_t id;
    if (!PyArg_ParseTuple(args, "s", &json) || !dumper_get_attributes(self, json, &id))
        return NULL;
    return PyLong_FromUnsignedLong(id);
}

static PyObject *dumper_step(struct dumper *self, PyObject *args)
{
    long long step;
    if (!PyArg_ParseTuple(args, "L", &step) || !dumper_enter(self, KEEP_GIL))
        return NULL;
    if (step >= 0) {
        self->step_used = true;
        self->step = step;
    }
    struct rd_error err;
    int rc = rd_step(self->engine, step, &err);
    dumper_leave(self, rc);
    return none_or_error(rc, &err);
}

/* Hooks call this, and a close on another thread must not make them raise. */
static PyObject *dumper_phase(struct dumper *self, PyObject *number)
{
    unsigned long phase = PyLong_AsUnsignedLong(number);
    if (PyErr_Occurred())
        return NULL;
    if (dumper_is_closing_or_closed(self))
        return Py_NewRef(Py_None);
    if (!dumper_enter(self, KEEP_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_phase(self->engine, phase > UINT32_MAX ? UINT32_MAX : (uint32_t)phase, &err);
    dumper_leave(self, rc);
    return none_or_error(rc == -ESHUTDOWN ? 0 : rc, &err);
}

static PyObject *dumper_reconfigure(struct dumper *self, PyObject *layers)
{
    struct rd_config *config = make_config(self, layers);
    if (!config || !dumper_enter(self, KEEP_GIL)) {
        rd_config_destroy(config);
        return NULL;
    }
    struct rd_error err;
    int rc = rd_reconfigure(self->engine, config, &err);
    dumper_leave(self, rc);
    rd_config_destroy(config);
    return none_or_error(rc, &err);
}

/* prepare_cuda(index) */
static PyObject *dumper_prepare_cuda(struct dumper *self, PyObject *args)
{
    unsigned index;
    if (!PyArg_ParseTuple(args, "I", &index) || !dumper_enter(self, RELEASE_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_prepare_device(self->engine, RD_DEVICE_CUDA, index, NULL, &err);
    dumper_leave(self, rc);
    return none_or_error(rc, &err);
}

static PyObject *dumper_attach(struct dumper *self, PyObject *args)
{
    const char *name, *media_type, *data;
    Py_ssize_t nbytes;
    if (!PyArg_ParseTuple(args, "ssy#", &name, &media_type, &data, &nbytes) || !dumper_enter(self, RELEASE_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_attach(self->engine, name, media_type, data, (size_t)nbytes, &err);
    dumper_leave(self, rc);
    return none_or_error(rc, &err);
}

struct parts {
    PyObject *iterator;
    PyObject *current; /* It owns the bytes that the engine is storing. */
};

static int fail_with_exception(struct rd_error *err)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *text = PyObject_Repr(error);
    const char *message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    *err = (struct rd_error){.code = -ECANCELED};
    snprintf(err->message, sizeof(err->message), "%s", message ? message : "an exception");
    Py_XDECREF(text);
    PyErr_Restore(type, error, traceback);
    return err->code;
}

static int take_part(struct parts *parts, struct rd_attachment *part, struct rd_error *err)
{
    Py_CLEAR(parts->current);
    parts->current = PyIter_Next(parts->iterator);
    if (!parts->current && !PyErr_Occurred())
        return 0;
    Py_ssize_t nbytes;
    if (!parts->current ||
        !PyArg_ParseTuple(parts->current, "ssy#", &part->name, &part->media_type, &part->data, &nbytes))
        return fail_with_exception(err);
    part->nbytes = (size_t)nbytes;
    return 1;
}

static int next_part(struct rd_attachment *part, void *parts, struct rd_error *err)
{
    dumper_take_gil();
    int rc = take_part(parts, part, err);
    dumper_release_gil();
    return rc;
}

/* attach_all(name, least_bytes, iterator of (name, media type, bytes)) */
static PyObject *dumper_attach_all(struct dumper *self, PyObject *args)
{
    const char *name;
    unsigned long long least_bytes;
    struct parts parts = {};
    if (!PyArg_ParseTuple(args, "sKO", &name, &least_bytes, &parts.iterator))
        return NULL;
    if (!PyIter_Check(parts.iterator))
        return PyErr_Format(PyExc_TypeError, "attach_all takes an iterator");
    if (!dumper_enter(self, RELEASE_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_attach_all(self->engine, name, least_bytes, next_part, &parts, &err);
    dumper_leave(self, rc);
    Py_XDECREF(parts.current);
    return none_or_error(rc, &err);
}

/* mute(muted): whether this thread's dumps, skips and triggers are to be ignored. */
static PyObject *dumper_mute(struct dumper *self, PyObject *muted)
{
    self->muted_thread = muted == Py_True ? PyThread_get_thread_ident() : 0;
    return Py_NewRef(Py_None);
}

static PyObject *dumper_trigger(struct dumper *self, PyObject *args)
{
    const char *cause;
    if (dumper_is_muted(self))
        return Py_NewRef(Py_False);
    if (!PyArg_ParseTuple(args, "y", &cause) || !dumper_enter(self, KEEP_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_trigger(self->engine, cause, &err);
    dumper_leave(self, rc);
    if (rc < 0)
        return raise_error(&err);
    return PyBool_FromLong(rc);
}

static PyObject *dumper_await_triggers(struct dumper *self, PyObject *unused)
{
    if (!dumper_enter(self, RELEASE_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_await_triggers(self->engine, &err);
    dumper_leave(self, rc);
    if (rc < 0)
        return raise_error(&err);
    return PyLong_FromLong(rc);
}

static PyObject *dumper_armed(struct dumper *self, PyObject *unused)
{
    if (self->state != DUMPER_OPEN)
        return PyLong_FromLong(0);
    return PyLong_FromUnsignedLong(rd_armed(self->engine));
}

static PyObject *dumper_flush(struct dumper *self, PyObject *args)
{
    long long timeout_ms;
    if (!PyArg_ParseTuple(args, "L", &timeout_ms) || !dumper_enter(self, RELEASE_GIL))
        return NULL;
    struct rd_error err;
    int rc = rd_flush(self->engine, timeout_ms, &err);
    dumper_leave(self, rc);
    return none_or_error(rc, &err);
}

static PyObject *dumper_counters(struct dumper *self, PyObject *unused)
{
    if (self->state < DUMPER_FLUSHED) /* After that, another thread may be freeing the engine. */
        rd_counters_get(self->engine, &self->counters, NULL);
    const struct rd_counters *c = &self->counters;
    /* clang-format off */
    return Py_BuildValue("{sI sI sK sK sK sK sd sI sK sK ss sK sK sK}",
                         "rank", c->rank,
                         "attempt", c->attempt,
                         "written", c->records,
                         "bytes", c->bytes,
                         "dropped", c->dropped,
                         "skipped", c->skipped,
                         "blocked_seconds", (double)c->blocked_ns / 1e9,
                         "ring_high_water", c->ring_high_water,
                         "arena_high_water_bytes", c->arena_high_water_bytes,
                         "staging_high_water_bytes", c->staging_high_water_bytes,
                         "io_path", c->io_path ? c->io_path : "",
                         "triggers", c->triggers,
                         "fetched_bytes", c->fetched_bytes,
                         "pinned_records", c->pinned_records);
    /* clang-format on */
}

static PyObject *dumper_forget_sightings(struct dumper *self, PyObject *unused)
{
    forget_sightings(self);
    return Py_NewRef(Py_None);
}

static PyObject *dumper_step_used(struct dumper *self, PyObject *unused)
{
    return PyBool_FromLong(self->step_used);
}

static PyObject *dumper_is_open(struct dumper *self, PyObject *unused)
{
    return PyBool_FromLong(self->state == DUMPER_OPEN);
}

static PyObject *dumper_needs_close(struct dumper *self, PyObject *unused)
{
    return PyBool_FromLong(self->state < DUMPER_CLOSED);
}

static PyObject *dumper_is_forked(struct dumper *self, PyObject *unused)
{
    return PyBool_FromLong(self->state == DUMPER_FORKED);
}

static PyMethodDef methods[] = {
    METHOD("tap", tap_get, METH_VARARGS),
    METHOD("attributes", dumper_attributes, METH_VARARGS),
    METHOD("label", label_get, METH_VARARGS),
    METHOD("step", dumper_step, METH_VARARGS),
    METHOD("phase", dumper_phase, METH_O),
    METHOD("reconfigure", dumper_reconfigure, METH_O),
    METHOD("prepare_cuda", dumper_prepare_cuda, METH_VARARGS),
    METHOD("attach", dumper_attach, METH_VARARGS),
    METHOD("attach_all", dumper_attach_all, METH_VARARGS),
    METHOD("mute", dumper_mute, METH_O),
    METHOD("trigger", dumper_trigger, METH_VARARGS),
    METHOD("await_triggers", dumper_await_triggers, METH_NOARGS),
    METHOD("armed", dumper_armed, METH_NOARGS),
    METHOD("flush", dumper_flush, METH_VARARGS),
    METHOD("close", dumper_close, METH_VARARGS),
    METHOD("counters", dumper_counters, METH_NOARGS),
    METHOD("forget_sightings", dumper_forget_sightings, METH_NOARGS),
    METHOD("step_used", dumper_step_used, METH_NOARGS),
    METHOD("is_open", dumper_is_open, METH_NOARGS),
    METHOD("needs_close", dumper_needs_close, METH_NOARGS),
    METHOD("is_forked", dumper_is_forked, METH_NOARGS),
    {0},
};

static PyType_Slot slots[] = {
    {.slot = Py_tp_new, .pfunc = dumper_new},
    {.slot = Py_tp_methods, .pfunc = methods},
    {.slot = Py_tp_traverse, .pfunc = dumper_traverse},
    {.slot = Py_tp_dealloc, .pfunc = dumper_free},
    {0},
};

PyType_Spec dumper_spec = {
    .name = "ringdump._core.Dumper",
    .basicsize = sizeof(struct dumper),
    .flags = Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
