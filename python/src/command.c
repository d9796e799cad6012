/* The `ringdump` command, which comes back to Python for the exports that need its libraries. */
#include "core.h"

#include "base/error.h"
#include "cli.h"

static PyObject *python_export;            /* While the command runs. */
static const struct rd_progress *progress; /* The export's, or NULL. */

/* tell(done, total). The line is erased once all is done. */
static PyObject *tell_progress(PyObject *unused, PyObject *args)
{
    unsigned long long done, total;
    if (!PyArg_ParseTuple(args, "KK", &done, &total))
        return NULL;
    if (done >= total)
        progress_end();
    else if (progress)
        progress->report(done, total, progress->arg);
    return Py_NewRef(Py_None);
}

/* export(query, format, output, whether it follows, tell) returns whether it could run, and the JSON or else the
 * reason. An exception, as from Ctrl-C, stays set for main to raise. */
static int export_in_python(const struct arguments *args, char **json, struct rd_error *err)
{
    static PyMethodDef tell = METHOD("tell", tell_progress, METH_VARARGS);
    progress = args->follow ? NULL : progress_begin("exporting"); /* A live job has no known end. */
    struct query query = {.path = args->operands[0], .filter = args->filter};
    PyObject *result =
        PyObject_CallFunction(python_export, "NsyON", PyCapsule_New(&query, QUERY_CAPSULE, NULL), args->format,
                              args->output, args->follow ? Py_True : Py_False, PyCFunction_New(&tell, NULL));
    int has_run;
    const char *text;
    int rc = 0;
    if (!result || !PyArg_ParseTuple(result, "py", &has_run, &text))
        rc = rd_fail(err, -ECANCELED, "the export was stopped");
    else if (!has_run)
        rc = rd_fail(err, -EIO, "%s", text);
    else if (!(*json = strdup(text)))
        rc = rd_fail_memory(err);
    Py_XDECREF(result);
    return rc;
}

PyObject *run_command(PyObject *module, PyObject *args)
{
    PyObject *list;
    if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &list, &python_export))
        return NULL;
    Py_ssize_t count = PyList_Size(list);
    char **argv = (char **)calloc((size_t)count + 1, sizeof(*argv));
    if (!argv)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        argv[i] = PyBytes_AsString(PyList_GetItem(list, i));
    int status = PyErr_Occurred() ? EXIT_TROUBLE : cli_main((int)count, argv, export_in_python);
    free((void *)argv);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(status);
}
