/* The module, its exceptions, and the `ringdump` command. */
#include "core.h"

#include "cli.h"

PyTypeObject *dumper_type, *tap_type, *ticket_type;
static PyObject *nonfinite_error;

PyObject *raise_error(const struct rd_error *err)
{
    if (PyErr_Occurred())
        return NULL;
    int code = -err->code;
    bool input = code == EDOM || code == EINVAL || code == EOVERFLOW || code == EILSEQ || code == ENAMETOOLONG;
    PyObject *text = PyUnicode_DecodeFSDefault(err->message);
    PyObject *value = input || !text ? Py_XNewRef(text) : Py_BuildValue("iO", code, text);
    if (value)
        PyErr_SetObject(code == EDOM ? nonfinite_error : input ? PyExc_ValueError : PyExc_OSError, value);
    Py_XDECREF(text);
    Py_XDECREF(value);
    return NULL;
}

PyObject *take_text(char *text)
{
    PyObject *result = PyUnicode_FromString(text);
    free(text);
    return result;
}

void free_object(PyObject *self)
{
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* main(list of bytes) */
static PyObject *run_command(PyObject *module, PyObject *list)
{
    Py_ssize_t count = PyList_Size(list);
    char **argv = count < 0 ? NULL : calloc((size_t)count + 1, sizeof(*argv));
    for (Py_ssize_t i = 0; argv && i < count && !PyErr_Occurred(); i++)
        argv[i] = PyBytes_AsString(PyList_GetItem(list, i));
    PyObject *status = PyErr_Occurred() ? NULL : argv ? PyLong_FromLong(cli_main((int)count, argv)) : PyErr_NoMemory();
    free((void *)argv);
    return status;
}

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

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

static bool add_constants(PyObject *module)
{
#define ADD(name) (PyModule_AddIntConstant(module, #name, RD_##name) == 0)
    nonfinite_error = PyErr_NewExceptionWithDoc("ringdump.NonFiniteError",
                                                "A dumped tensor held a NaN or an infinity, and on_nonfinite is raise.",
                                                PyExc_FloatingPointError, NULL);
    return nonfinite_error && PyModule_AddObjectRef(module, "NonFiniteError", nonfinite_error) == 0 &&
           ADD(TAP_BY_NAME) && ADD(TAP_SCALER) && ADD(ARMED_RECORDER) && ADD(ARMED_OVERFLOW) && ADD(ARMED_EXCEPTION) &&
           ADD(ARMED_WATCHER);
}

static PyMethodDef functions[] = {
    {"main", run_command, METH_O},
    {"answer", answer, METH_VARARGS},
    {"trust", trust_types, METH_VARARGS},
    {"has_exchange", has_exchange, METH_O},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ringdump._core", NULL, -1, functions};

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (dumper_type = add_type(module, &dumper_spec)) && add_type(module, &graph_spec) &&
        add_type(module, &cursor_spec) && (tap_type = add_type(module, &tap_spec)) &&
        (ticket_type = add_type(module, &ticket_spec)) && add_names(module, "DTYPES", rd_dtype_name, RD_BOOL) &&
        add_names(module, "KINDS", rd_kind_name, 0) && add_constants(module) &&
        PyModule_AddStringConstant(module, "VERSION", rd_version()) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
