/* `repro`: the tensors of the operator in which a NaN arose, and a script that runs it alone. The script is the same
 * for every run, and finds the operator in the tensors' metadata. So no text of a run ever becomes code. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "format/replays.h"
#include "present/answers.h"

#define SCRIPT "repro.py"
#define TENSORS "tensors.safetensors"
#define HOW_TO_STORE                                                                                                   \
    "Replay the step with `ringdump replay`, or set the options operators=true and data=tensor. With keep_last, only " \
    "a trigger's steps are stored"

static const char script_text[] = {
#embed "repro.py" suffix(, )
    0};
static const char allowed_text[] = {
#embed "../../python/ringdump/_torch/replay/allowed.py" suffix(, )
    0};
/* The script is to stand alone, so the text of that module takes the place of the statement that imports it. */
#define IMPORT_OF_ALLOWED "from ringdump._torch.replay.allowed import ("

struct path {
    char text[PATH_MAX];
};

static int join(struct path *path, const char *folder, const char *name, struct rd_error *err)
{
    if (snprintf(path->text, sizeof(path->text), "%s/%s", folder, name) >= (int)sizeof(path->text))
        return rd_fail(err, -ENAMETOOLONG, "the path of %s under %s is too long", name, folder);
    return 0;
}

static int check_stored(json_t *nan, const char *path, struct rd_error *err)
{
    json_t *origin = json_object_get(nan, "origin");
    json_t *record = json_object_get(origin, "record");
    if (!json_is_object(origin) || strcmp(rd_json_text(record, "kind"), "output") != 0)
        return rd_fail(err, -ENOENT, "`ringdump nan` finds no operator in %s that made a NaN. %s", path,
                       json_is_null(json_object_get(nan, "first")) ? "The run has none"
                                                                   : "See what it says. " HOW_TO_STORE);
    bool stored = json_object_get(json_object_get(record, "attributes"), "arguments");
    size_t i;
    json_t *input;
    json_array_foreach (json_object_get(origin, "inputs"), i, input)
        stored = stored && json_is_true(json_object_get(input, "has_data"));
    if (!stored)
        return rd_fail(err, -ENODATA, "the inputs of %s were not stored in %s. " HOW_TO_STORE,
                       rd_quote(rd_json_text(origin, "name")).text, path);
    return 0;
}

/* Returns a verdict of `nan`, if the run has an origin whose inputs were stored. */
static int find_origin(struct rd_run *run, const struct rd_filter *filter, const struct rd_progress *progress,
                       json_t **nan, struct rd_error *err)
{
    int rc = rd_nan_answer(run->path, &(struct rd_query){.filter = filter, .progress = progress}, nan, err);
    return rc < 0 ? rc : check_stored(*nan, run->path, err);
}

/* The same for a run that replays have written. Only the latest of those that pass the filter counts. */
static int find_replayed_origin(struct rd_run *run, const struct rd_filter *filter, const struct rd_progress *progress,
                                json_t **nan, struct rd_error *err)
{
    struct rd_filter latest;
    int rc = rd_filter_copy(&latest, filter, err);
    if (rc < 0)
        return rc;
    rc = rd_replays_choose_latest(run, &latest, err);
    if (rc == 0)
        rc = find_origin(run, &latest, progress, nan, err);
    rd_filter_free(&latest);
    return rc;
}

/* Look in the run, and then in its folder `replay`, which then takes the place of *run. */
static int search(struct rd_run **run, const struct rd_filter *filter, const struct rd_progress *progress, json_t **nan,
                  struct rd_error *err)
{
    if (rd_replays_wrote(*run))
        return find_replayed_origin(*run, filter, progress, nan, err);
    int rc = find_origin(*run, filter, progress, nan, err);
    bool lacks_inputs = *nan && (rc == -ENOENT || rc == -ENODATA);
    struct path replayed;
    struct stat status;
    if (!lacks_inputs || join(&replayed, (*run)->path, "replay", NULL) < 0 || lstat(replayed.text, &status) < 0)
        return rc;
    if (S_ISLNK(status.st_mode))
        return rd_fail(err, -ELOOP,
                       "%s is a symbolic link, and no link in a run is followed: name the replay's own folder",
                       replayed.text);
    json_decref(*nan);
    *nan = NULL;
    rd_run_close(*run);
    rc = rd_run_open(run, replayed.text, err);
    return rc < 0 ? rc : find_replayed_origin(*run, filter, progress, nan, err);
}

static int export_tensors(const char *path, json_t *record, const char *folder, const char *file, struct rd_error *err)
{
    struct rd_filter call = {
        .size = sizeof(call),
        .flags = RD_FILTER_STEPS | RD_FILTER_RANK | RD_FILTER_ATTEMPT | RD_FILTER_CALL,
        .first_step = rd_json_int(record, "step"),
        .last_step = rd_json_int(record, "step"),
        .rank = (uint32_t)rd_json_int(record, "rank"),
        .attempt = (uint32_t)rd_json_int(record, "attempt"),
        .name = rd_json_text(record, "name"),
        .call = (uint32_t)rd_json_int(record, "call"),
    };
    struct path rank, exported;
    char name[64], *report = NULL;
    snprintf(name, sizeof(name), "step-%06" PRId64 ".safetensors", call.first_step);
    int rc = join(&rank, folder, rd_file_name(RD_FILE_RANK, call.rank).text, err);
    if (rc == 0)
        rc = join(&exported, rank.text, name, err);
    if (rc == 0)
        rc = rd_export(path, "safetensors", folder, &call, NULL, &report, err);
    free(report);
    if (rc < 0)
        return rc;
    if (rc == RD_FOUND) {
        unlink(exported.text);
        rc = rd_fail(err, -EBADMSG, "a tensor of %s is damaged: see `ringdump verify`", rd_quote(call.name).text);
    } else {
        rc = rename(exported.text, file) < 0 ? rd_fail_errno(err, "create %s", file) : 0;
    }
    rmdir(rank.text);
    return rc;
}

static int write_script(const char *file, mode_t mode, struct rd_error *err)
{
    const char *import = strstr(script_text, IMPORT_OF_ALLOWED);
    char *text;
    int length =
        asprintf(&text, "%.*s%s%s", (int)(import - script_text), script_text, allowed_text, strchr(import, ')') + 1);
    if (length < 0)
        return rd_fail_memory(err);
    int fd = rd_open_output(file, O_EXCL, mode);
    int rc = fd < 0 ? -errno : rd_write_all(fd, text, (size_t)length, 0);
    free(text);
    if (fd >= 0 && close(fd) < 0 && rc == 0)
        rc = -errno;
    return rc < 0 ? rd_fail_os(err, rc, "write %s", file) : 0;
}

static int write_files(const struct rd_run *run, json_t *origin, const char *folder, json_t *summary,
                       struct rd_error *err)
{
    const char *path = run->path;
    struct path script, tensors;
    int rc = join(&script, folder, SCRIPT, err);
    if (rc == 0)
        rc = join(&tensors, folder, TENSORS, err);
    if (rc == 0 && (access(script.text, F_OK) == 0 || access(tensors.text, F_OK) == 0))
        rc = rd_fail(err, -EEXIST, "%s has a " SCRIPT " or a " TENSORS " already, and nothing is overwritten", folder);
    if (rc == 0)
        rc = export_tensors(path, json_object_get(origin, "record"), folder, tensors.text, err);
    if (rc == 0)
        rc = write_script(script.text, rd_run_file_mode(run), err);
    if (rc == 0) {
        rd_say(summary, "Wrote the tensors of %s, from step %lld of %s.", rd_json_text(origin, "name"),
               rd_json_int(origin, "step"), path);
        rd_say(summary, "Next: python %s", rd_quote_operand(script.text).text);
    }
    return rc;
}

int rd_repro(const char *path, const char *folder, const struct rd_filter *filter, const struct rd_progress *progress,
             char **json, struct rd_error *err)
{
    if (!json || !path || !folder)
        return rd_fail_null(err, !json ? "json" : !path ? "path" : "folder");
    if (!*folder)
        return rd_fail(err, -EINVAL, "the output's path is empty");
    json_t *nan = NULL;
    struct rd_run *run;
    int rc = rd_run_open(&run, path, err);
    if (rc == 0)
        rc = search(&run, filter, progress, &nan, err);
    json_t *origin = json_object_get(nan, "origin"), *summary = json_array();
    if (rc == 0)
        rc = write_files(run, origin, folder, summary, err);
    rd_run_close(run);
    json_t *answer = json_pack("{ss sO? so}", "verdict", "written", "origin", origin, "summary", summary);
    json_decref(nan);
    return rd_answer_finish(rc, answer, json, err);
}
