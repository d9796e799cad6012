/* The library's answers. They run without the GIL, and take it back now and then, so that Ctrl-C works. */
#include "core.h"

#include <time.h>

struct call {
    PyThreadState *state;
    time_t checked;
};

static int check_signals(uint64_t done, uint64_t total, void *arg)
{
    struct call *call = arg;
    if (time(NULL) == call->checked)
        return 0;
    call->checked = time(NULL);
    PyEval_RestoreThread(call->state);
    int rc = PyErr_CheckSignals();
    call->state = PyEval_SaveThread();
    return rc;
}

static int parse_path(PyObject *object, void *out)
{
    return object == Py_None || PyArg_Parse(object, "y", out);
}

/* answer(command, query, other run or format, output, exact, noise, names, tolerance), as JSON. */
PyObject *answer(PyObject *module, PyObject *args)
{
    const char *command, *other = NULL, *output = NULL;
    struct query q;
    struct rd_diff_options options = {sizeof(options)};
    int exact;
    if (!PyArg_ParseTuple(args, "sO&O&O&pO&zd", &command, parse_query, &q, parse_path, &other, parse_path, &output,
                          &exact, parse_path, &options.noise, &options.names, &options.tolerance))
        return NULL;
    options.flags = exact ? RD_DIFF_EXACT : 0;
    struct rd_error err;
    char *json;
    struct call call = {PyEval_SaveThread(), time(NULL)};
    struct rd_progress progress = {check_signals, &call};
    int rc = !strcmp(command, "nan")    ? rd_nan(q.path, &q.filter, &progress, &json, &err)
             : !strcmp(command, "diff") ? rd_diff(q.path, other, &q.filter, &options, &progress, &json, &err)
             : !strcmp(command, "report")
                 ? rd_report(q.path, other, output, &q.filter, &options, &progress, &json, &err)
             : !strcmp(command, "export") ? rd_export(q.path, other, output, &q.filter, &progress, &json, &err)
                                          : rd_import(q.path, output, &progress, &json, &err);
    PyEval_RestoreThread(call.state);
    return rc < 0 ? raise_error(&err) : take_text(json);
}
