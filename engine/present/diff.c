/* `diff`: its options, and the choice between its two ways of pairing. */
#include "present/diff.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/host.h"
#include "base/sized.h"
#include "base/text.h"
#include "present/answers.h"

#define PORT_FLAGS (RD_DIFF_BY_VALUES | RD_DIFF_ALIGN_TOKENS)

static bool is_same_folder(const char *a, const char *b)
{
    struct stat x, y;
    return a && b && stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

int rd_diff_read_options(struct rd_diff_options *options, const struct rd_diff_options *given, struct rd_error *err)
{
    *options = (struct rd_diff_options){};
    int rc = given ? rd_sized_read(options, given, "options", err) : 0;
    options->size = sizeof(*options);
    if (rc < 0)
        return rc;
    bool is_exact = options->flags & RD_DIFF_EXACT;
    if (options->flags & ~(RD_DIFF_EXACT | PORT_FLAGS))
        return rd_fail(err, -EINVAL, "the options have an unknown flag");
    if (!(options->tolerance >= 0 && options->tolerance < INFINITY))
        return rd_fail(err, -EINVAL, "the tolerance is negative or not finite");
    if (is_exact && (options->noise || options->tolerance || options->precision))
        return rd_fail(err, -EINVAL, "an exact diff takes neither noise nor a tolerance, nor a precision");
    if (is_exact && options->flags & PORT_FLAGS)
        return rd_fail(err, -EINVAL, "a diff that matches values or aligns tokens is never exact");
    if (options->save_names && !(options->flags & RD_DIFF_BY_VALUES))
        return rd_fail(err, -EINVAL, "only a diff that matches values has names to save");
    if (options->precision && rd_precision_named(options->precision) == RD_PRECISION_END)
        return rd_fail(err, -EINVAL,
                       "the precision %s is not known: give one such as tf32, f16, bf16, f8, int8 or q8_0",
                       rd_quote(options->precision).text);
    return 0;
}

/* A mistyped path must not overwrite a script or a config. */
static int check_names_file(const char *path, struct rd_error *err)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return 0;
    json_t *old = (uint64_t)status.st_size <= RD_NAMES_MAX_BYTES ? json_load_file(path, 0, NULL) : NULL, *to;
    bool is_map = json_is_object(old);
    const char *from;
    json_object_foreach (old, from, to)
        is_map &= json_is_string(to);
    json_decref(old);
    return is_map ? 0 : rd_fail(err, -EEXIST, "%s exists, and is no name map: it was left as it is", path);
}

static int save_names(json_t *names, const char *path, mode_t mode, struct rd_error *err)
{
    int fd = rd_open_output(path, O_TRUNC, mode);
    if (fd < 0)
        return rd_fail_errno(err, "write %s", path);
    struct rd_write_signals signals;
    rd_write_signals_block(&signals);
    int rc = json_dumpfd(names, fd, RD_JSON_FLAGS | JSON_INDENT(2)) == 0 ? 0 : rd_fail_errno(err, "write %s", path);
    if (close(fd) < 0 && rc == 0)
        rc = rd_fail_errno(err, "write %s", path);
    rd_write_signals_restore(&signals);
    return rc;
}

static int answer_by_values(const char *const *paths, const struct rd_question *question, json_t **answer)
{
    const char *file = question->options.save_names;
    int rc = file ? check_names_file(file, question->err) : 0;
    struct rd_port_diff *d = rc < 0 ? NULL : calloc(1, sizeof(*d));
    if (!d)
        return rc < 0 ? rc : rd_fail_memory(question->err);
    rc = rd_diff_ports(d, paths, question);
    int verdict = rc < 0 ? rc : rd_port_answer(d, answer);
    if (verdict >= 0 && file) {
        const struct rd_batch *batches = d->sweep.batches;
        mode_t mode =
            rd_run_file_mode(batches[RD_SIDE_A].reading.run) & rd_run_file_mode(batches[RD_SIDE_B].reading.run);
        rc = save_names(json_object_get(*answer, "names"), file, mode, question->err);
    }
    rd_port_diff_free(d);
    free(d);
    return rc < 0 ? rc : verdict;
}

static int answer_by_names(const char *const *paths, const struct rd_question *question, json_t **answer)
{
    struct rd_diff *d = calloc(1, sizeof(*d));
    if (!d)
        return rd_fail_memory(question->err);
    int rc = rd_diff_by_names(d, paths, question);
    if (rc == 0)
        rc = rd_names_diff_answer(d, answer);
    rd_diff_free(d);
    free(d);
    return rc;
}

int rd_diff_answer(const char *part, const char *const *paths, const struct rd_query *query,
                   struct rd_diff_listener *listener, json_t **answer, struct rd_error *err)
{
    struct rd_question question = {.options = *query->options,
                                   .filter = query->filter,
                                   .progress = query->progress,
                                   .listener = listener,
                                   .err = err};
    *answer = NULL;
    if (!paths[RD_SIDE_B])
        return rd_fail_null(err, "path");
    if (is_same_folder(paths[RD_SIDE_NOISE], paths[RD_SIDE_B]))
        return rd_fail(err, -EINVAL, "the noise run is the second run itself, which would excuse every error");
    if (question.options.precision)
        question.precision = rd_precision_named(question.options.precision);
    if (strcmp(part, RD_MAIN_PART) != 0)
        question.options.save_names = NULL;
    return question.options.flags & PORT_FLAGS ? answer_by_values(paths, &question, answer)
                                               : answer_by_names(paths, &question, answer);
}

static bool is_blank(json_t *answer)
{
    const char *outcome;
    json_t *count, *counts = json_object_get(answer, "counts"), *status = json_object_get(answer, "status");
    json_object_foreach (counts, outcome, count)
        if (json_integer_value(count))
            return false;
    return counts && !json_object_get(answer, "pairs") && rd_status_is_complete(json_object_get(status, "a")) &&
           rd_status_is_complete(json_object_get(status, "b"));
}

static int diff_part(const char *part, const char *const *paths, void *arg, json_t **answer, struct rd_error *err)
{
    return rd_diff_answer(part, paths, arg, NULL, answer, err);
}

int rd_diff(const char *a, const char *b, const struct rd_filter *filter, const struct rd_diff_options *given,
            const struct rd_progress *progress, char **json, struct rd_error *err)
{
    struct rd_diff_options options;
    if (json)
        *json = NULL;
    int rc = rd_diff_read_options(&options, given, err);
    if (rc < 0)
        return rc;
    struct rd_query query = {.filter = filter, .options = &options, .progress = progress};
    struct rd_job_question question = {
        .runs = {a, b, options.noise}, .ask = diff_part, .is_blank = is_blank, .arg = &query};
    return rd_answer_job(&question, json, err);
}
