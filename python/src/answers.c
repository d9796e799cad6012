/* The library's answers. They run without the GIL, and take it back now and then, so that Ctrl-C works. */
#include "core.h"

#include <time.h>

struct request {
    const char *command;
    struct query query;
    const char *other; /* The second run, or the format of an export or an import. */
    const char *output;
    struct rd_diff_options options;
};

int check_signals(uint64_t done, uint64_t total, void *arg)
{
    struct signal_check *check = arg;
    time_t now_s = time(NULL);
    if (now_s == check->checked_s)
        return 0;
    check->checked_s = now_s;
    PyEval_RestoreThread(check->thread);
    int rc = PyErr_CheckSignals();
    check->thread = PyEval_SaveThread();
    return rc;
}

/* A converter for "O&" that takes bytes, and leaves `out` alone for None. */
static int parse_optional_path(PyObject *object, void *out)
{
    return object == Py_None || PyArg_Parse(object, "y", out);
}

static int run_request(const struct request *r, const struct rd_progress *progress, char **json, struct rd_error *err)
{
    const char *path = r->query.path;
    const struct rd_filter *filter = &r->query.filter;
    if (strcmp(r->command, "info") == 0)
        return rd_info(path, filter, progress, json, err);
    if (strcmp(r->command, "histograms") == 0)
        return rd_histograms(path, filter, progress, json, err);
    if (strcmp(r->command, "nan") == 0)
        return rd_nan(path, filter, progress, json, err);
    if (strcmp(r->command, "nan --strict") == 0)
        return rd_nan_strict(path, filter, progress, json, err);
    if (strcmp(r->command, "check") == 0)
        return rd_check(path, filter, progress, json, err);
    if (strcmp(r->command, "diff") == 0)
        return rd_diff(path, r->other, filter, &r->options, progress, json, err);
    if (strcmp(r->command, "report") == 0)
        return rd_report(path, r->other, r->output, filter, &r->options, progress, json, err);
    if (strcmp(r->command, "export") == 0)
        return rd_export(path, r->other, r->output, filter, progress, json, err);
    return rd_import_as(path, r->other, r->output, progress, json, err);
}

/* answer(command, query, other run or format, output, flags, noise, names, tolerance, file for names, precision)
 * returns JSON. */
PyObject *answer(PyObject *module, PyObject *args)
{
    struct request request = {.options = {.size = sizeof(request.options)}};
    struct rd_diff_options *options = &request.options;
    if (!PyArg_ParseTuple(args, "sO&O&O&IO&zdO&z", &request.command, parse_query, &request.query, parse_optional_path,
                          &request.other, parse_optional_path, &request.output, &options->flags, parse_optional_path,
                          &options->noise, &options->names, &options->tolerance, parse_optional_path,
                          &options->save_names, &options->precision))
        return NULL;

    struct rd_error err;
    char *json;
    int rc;
    INTERRUPTIBLY(progress, rc = run_request(&request, &progress, &json, &err));
    if (rc < 0)
        return raise_error(&err);
    return take_text(json);
}
