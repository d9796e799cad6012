/* An Ascend tree becomes a run: a device is a rank, and each start of it an attempt. A file that cannot be taken is
 * recorded as a skip, so that no later answer calls the run complete. */
#include <stdlib.h>
#include <string.h>

#include "dumper/dumper.h"
#include "exchange/ascend.h"
#include "exchange/import.h"
#include "present/answers.h"

struct import {
    struct rd_importer run;
    const struct rd_ascend_entry *entry;
    const char *op_name;
    uint32_t call;
    json_t *calls;           /* Of each op so far in the step. */
    struct rd_error failure; /* Of the dumper. */
    uint64_t raw, attempts;
};

static int take_tensor(const struct rd_ascend_tensor *t, void *arg)
{
    struct import *im = arg;
    const struct rd_ascend_entry *e = im->entry;
    struct rd_tap *tap;
    struct rd_tap_info info = {sizeof(info), t->kind, im->op_name, e->model, e->op_type, t->index};
    struct rd_tensor tensor = {
        sizeof(tensor),           RD_TENSOR_AT,    .step = e->step,   .call = im->call,          .data = t->data,
        .shape = t->shape,        .ndim = t->ndim, .dtype = t->dtype, .device_index = e->device, .task_id = e->task_id,
        .stream_id = e->stream_id};
    char *attributes = json_dumps(t->attributes, 0);
    int rc = attributes ? rd_attributes_get(im->run.dumper, attributes, &tensor.attributes, &im->failure) : 0;
    free(attributes);
    if (rc == 0 && (rc = rd_tap_get(im->run.dumper, &info, &tap, &im->failure)) == 0)
        rc = rd_dump(tap, &tensor, &im->failure);
    rd_attributes_release(im->run.dumper, tensor.attributes);
    im->run.records++;
    im->raw += t->attributes != NULL;
    return rc;
}

static bool count_call(struct import *im)
{
    char key[3 * RD_MAX_NAME_BYTES + 3];
    snprintf(key, sizeof(key), "%s" RD_NOT_TEXT "%s" RD_NOT_TEXT "%s", im->entry->model, im->entry->op_type,
             im->op_name);
    im->call = (uint32_t)rd_json_int(im->calls, key);
    return json_object_set_new_nocheck(im->calls, key, json_integer(im->call + 1)) == 0;
}

static int take_file(struct import *im, struct rd_error *problem)
{
    const struct rd_ascend_entry *e = im->entry;
    struct rd_ascend_file file;
    int rc = rd_ascend_open(&file, e->path, problem);
    if (rc == 0) {
        im->op_name = *file.header->op_name ? file.header->op_name : *e->op_name ? e->op_name : "_";
        const char *const texts[] = {im->op_name, e->model, e->op_type};
        for (size_t i = 0; i < rd_countof(texts) && rc == 0; i++)
            rc = rd_check_text(texts[i], RD_MAX_NAME_BYTES, "the name of its op or model", problem);
    }
    if (rc == 0 && !count_call(im))
        rc = rd_fail_memory(problem);
    uint64_t start_ns = im->run.dumper->folder.identity.start_ns;
    im->run.dumper->channel.fixed_time_ns = e->time_us ? e->time_us * 1000 - start_ns : RD_NEVER;
    if (rc == 0)
        rc = rd_ascend_read(&file, take_tensor, im, problem);
    rd_ascend_close(&file);
    return rc;
}

static int take_entry(struct import *im, struct rd_error *err)
{
    const struct rd_ascend_entry *e = im->entry;
    struct rd_error problem = {0, "it has statistics alone, with no hash"}, words;
    if (!e->statistics && take_file(im, &problem) == 0) {
        im->run.files++;
        return 0;
    }
    if (im->failure.code || problem.code == -ENOMEM)
        return im->failure.code ? rd_fail_with(err, &im->failure) : rd_fail_memory(err);
    rd_format(&words, "%s: %s", e->path, problem.message);
    rd_importer_skip(&im->run, e->step, e->statistics, words.message);
    return 0;
}

static int take_tree(struct import *im, const struct rd_ascend_tree *tree, const struct rd_progress *progress,
                     struct rd_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < tree->count && rc == 0; i++) {
        const struct rd_ascend_entry *e = im->entry = &tree->entries[i];
        bool new_attempt = !i || e->device != e[-1].device || e->start != e[-1].start;
        if (new_attempt) {
            rc = rd_importer_begin_attempt(&im->run, e->device, err);
            im->attempts++;
        }
        if (rc == 0 && (new_attempt || e->step != e[-1].step)) {
            json_object_clear(im->calls);
            rc = rd_step(im->run.dumper, e->step, err);
        }
        if (rc == 0 && (rc = take_entry(im, err)) == 0)
            rc = rd_progress_tell(progress, i, tree->count, err);
    }
    return rd_importer_close(&im->run, rc, err);
}

static json_t *make_notes(const struct import *im)
{
    json_t *notes = json_array();
    if (im->attempts > im->run.ranks)
        rd_say(notes,
               "A device was started more than once. Each start is an attempt, which replaces the earlier ones from "
               "its first step on.");
    if (im->raw)
        rd_say(notes, "%" PRIu64 " tensors stay in the layout that their attributes name.", im->raw);
    if (im->run.damaged)
        rd_say(notes, "%" PRIu64 " files are damaged, and are recorded as skips.", im->run.damaged);
    if (im->run.absent)
        rd_say(notes, "%" PRIu64 " files hold only statistics, and are recorded as skips.", im->run.absent);
    return notes;
}

int rd_import(const char *folder, const char *path, const struct rd_progress *progress, char **json,
              struct rd_error *err)
{
    int rc = rd_import_check(folder, path, json, err);
    if (rc < 0)
        return rc;
    struct import im = {.run = rd_importer_make(path), .calls = json_object()};
    struct rd_ascend_tree tree = {.left_out = &im.run.left_out};
    rc = rd_ascend_list(&tree, folder, progress, err);
    if (rc == 0 && !tree.count)
        rc = rd_importer_fail_empty(&im.run, folder, "Ascend dump file", err);
    if (rc == 0)
        rc = take_tree(&im, &tree, progress, err);
    rd_ascend_tree_free(&tree);
    json_decref(im.calls);
    return rd_importer_finish(&im.run, rc, make_notes(&im), json, err);
}
