/* The module, its exceptions, and the `ringdump` command. */
#include "torch.h"

#include "cli.h"
#include "policy/rank.h"

PyTypeObject *dumper_type, *tap_type, *ticket_type, *label_type;
static PyObject *nonfinite_error;

PyObject *raise_closed(void)
{
    PyErr_SetString(PyExc_ValueError, "the dumper is closed");
    return NULL;
}

static PyObject *exception_type_for(int code)
{
    switch (code) {
    case EDOM:
        return nonfinite_error;
    case EINVAL:
    case EOVERFLOW:
    case EILSEQ:
    case ENAMETOOLONG:
        return PyExc_ValueError;
    default:
        return PyExc_OSError;
    }
}

PyObject *raise_error(const struct rd_error *err)
{
    if (PyErr_Occurred())
        return NULL;
    int code = -err->code;
    if (code == ESHUTDOWN)
        return raise_closed();
    PyObject *text = PyUnicode_DecodeFSDefault(err->message);
    if (!text)
        return NULL;
    PyObject *type = exception_type_for(code);
    PyObject *arguments = type == PyExc_OSError ? Py_BuildValue("iO", code, text) : Py_NewRef(text);
    if (arguments)
        PyErr_SetObject(type, arguments);
    Py_XDECREF(arguments);
    Py_DECREF(text);
    return NULL;
}

PyObject *none_or_error(int rc, const struct rd_error *err)
{
    return rc < 0 ? raise_error(err) : Py_NewRef(Py_None);
}

PyObject *take_text(char *text)
{
    PyObject *result = PyUnicode_FromString(text);
    free(text);
    return result;
}

void free_object(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    freefunc free_memory = (freefunc)PyType_GetSlot(type, Py_tp_free);
    free_memory(self);
    Py_DECREF((PyObject *)type);
}

/* Add a dict from the names of an enum's values to their numbers. */
static bool add_names(PyObject *module, const char *attribute, const char *(*name_of)(uint32_t), uint32_t first)
{
    PyObject *numbers = PyDict_New();
    bool ok = numbers && PyModule_AddObjectRef(module, attribute, numbers) == 0;
    for (uint32_t i = first; ok && name_of(i); i++) {
        PyObject *number = PyLong_FromUnsignedLong(i);
        ok = number && PyDict_SetItemString(numbers, name_of(i), number) == 0;
        Py_XDECREF(number);
    }
    Py_XDECREF(numbers);
    return ok;
}

static bool add_capture_kinds(PyObject *module)
{
    Py_ssize_t count = 0;
    while (capture_kinds[count])
        count++;
    PyObject *names = PyTuple_New(count);
    bool ok = names != NULL;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *name = PyUnicode_FromString(capture_kinds[i]);
        ok = name && PyTuple_SetItem(names, i, name) == 0;
    }
    ok = ok && PyModule_AddObjectRef(module, "CAPTURE_KINDS", names) == 0;
    Py_XDECREF(names);
    return ok;
}

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (!type || PyModule_AddType(module, type) < 0)
        return NULL;
    return type;
}

static bool add_types(PyObject *module)
{
    dumper_type = add_type(module, &dumper_spec);
    if (!dumper_type)
        return false;
    tap_type = add_type(module, &tap_spec);
    if (!tap_type)
        return false;
    ticket_type = add_type(module, &ticket_spec);
    if (!ticket_type)
        return false;
    label_type = add_type(module, &label_spec);
    return label_type && add_type(module, &graph_spec) && add_type(module, &cursor_spec) &&
           add_type(module, &gate_spec) && add_type(module, &port_spec) && add_type(module, &sum_spec) &&
           add_type(module, &trail_spec) && add_type(module, &batch_spec) && add_type(module, &feed_spec) &&
           add_type(module, &row_table_spec) && add_type(module, &epoch_spec);
}

static bool add_exception(PyObject *module)
{
    nonfinite_error = PyErr_NewExceptionWithDoc("ringdump.NonFiniteError",
                                                "A dumped tensor held a NaN or an infinity, and on_nonfinite is raise.",
                                                PyExc_FloatingPointError, NULL);
    return nonfinite_error && PyModule_AddObjectRef(module, "NonFiniteError", nonfinite_error) == 0;
}

static bool add_constants(PyObject *module)
{
    static const struct {
        const char *name;
        long value;
    } flags[] = {
        {.name = "TAP_BY_NAME", .value = RD_TAP_BY_NAME},
        {.name = "TAP_SCALER", .value = RD_TAP_SCALER},
        {.name = "TAP_PARENT", .value = RD_TAP_PARENT},
        {.name = "TAP_MODEL", .value = RD_TAP_MODEL},
        {.name = "TAP_EXPLICIT", .value = RD_TAP_EXPLICIT},
        {.name = "TAP_OPERATOR", .value = RD_TAP_OPERATOR},
        {.name = "TAP_ALWAYS", .value = RD_TAP_ALWAYS},
        {.name = "GRADIENTS_TO_PYTHON", .value = GRADIENTS_TO_PYTHON},
        {.name = "GRADIENTS_TO_TAP", .value = GRADIENTS_TO_TAP},
        {.name = "GRADIENTS_TO_BATCH", .value = GRADIENTS_TO_BATCH},
        {.name = "GRADIENTS_WAIT", .value = GRADIENTS_WAIT},
        {.name = "DIFF_EXACT", .value = RD_DIFF_EXACT},
        {.name = "DIFF_BY_VALUES", .value = RD_DIFF_BY_VALUES},
        {.name = "DIFF_ALIGN_TOKENS", .value = RD_DIFF_ALIGN_TOKENS},
        {.name = "ARMED_RECORDER", .value = RD_ARMED_RECORDER},
        {.name = "ARMED_OVERFLOW", .value = RD_ARMED_OVERFLOW},
        {.name = "ARMED_EXCEPTION", .value = RD_ARMED_EXCEPTION},
        {.name = "ARMED_REPLAY", .value = RD_ARMED_REPLAY},
        {.name = "ARMED_WATCHER", .value = RD_ARMED_WATCHER},
    };
    for (size_t i = 0; i < sizeof(flags) / sizeof(flags[0]); i++)
        if (PyModule_AddIntConstant(module, flags[i].name, flags[i].value) < 0)
            return false;
    if (PyModule_AddStringConstant(module, "VERSION", rd_version()) < 0)
        return false;
    return add_names(module, "DTYPES", rd_dtype_name, RD_BOOL) &&
           add_names(module, "KINDS", rd_kind_name, RD_KIND_TENSOR) &&
           add_names(module, "PHASES", rd_phase_name, RD_PHASE_TRAINING) && add_capture_kinds(module);
}

static PyObject *place_from_launcher(PyObject *module, PyObject *no_arguments)
{
    struct rd_error err;
    uint32_t rank = 0, world_size = 0;
    return rd_rank_of_launcher(&rank, &world_size, &err) < 0 ? raise_error(&err)
                                                             : Py_BuildValue("II", rank, world_size);
}

static PyMethodDef functions[] = {
    METHOD("main", run_command, METH_VARARGS),
    METHOD("answer", answer, METH_VARARGS),
    METHOD("know_torch", know_torch, METH_VARARGS | METH_KEYWORDS),
    METHOD("hook_result", hook_result, METH_VARARGS),
    METHOD("content_hash", content_hash, METH_O),
    METHOD("crc32c", crc32c, METH_O),
    METHOD("rounding_of", rounding_of, METH_O),
    METHOD("grid_of", grid_of, METH_O),
    METHOD("place_from_launcher", place_from_launcher, METH_NOARGS),
    METHOD("has_exchange", has_exchange, METH_O),
    METHOD("is_ready", is_ready, METH_O),
    METHOD("check_source", check_source, METH_O),
    METHOD("disown_dumpers", disown_dumpers, METH_NOARGS),
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "ringdump._core",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void)
{
    if (Py_AtExit(close_dumpers_after_python) < 0)
        return PyErr_Format(PyExc_ImportError,
                            "ringdump cannot close dumpers at exit: Python's Py_AtExit table is full");
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    if (!add_types(module) || !add_exception(module) || !add_constants(module)) {
        Py_DECREF(module);
        return NULL;
    }
    return module;
}
