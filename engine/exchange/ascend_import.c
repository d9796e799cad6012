/* An Ascend tree becomes a run: a device is a rank, and each start of it an attempt. A file that cannot be taken is
 * recorded as a skip, so that no later answer calls the run complete. */
#include <stdlib.h>
#include <string.h>

#include "analysis/answers.h"
#include "dumper/dumper.h"
#include "exchange/ascend.h"
#include "exchange/import.h"

struct import {
    const char *path;
    struct rd_dumper *dumper;
    const struct rd_ascend_entry *entry;
    const char *op_name;
    uint32_t call;
    json_t *calls;           /* Of each op so far in the step. */
    struct rd_error failure; /* Of the dumper. */
    json_t *problems;
    uint64_t records, files, damaged, statistics, raw, ranks, attempts;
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
    int rc = attributes ? rd_attributes_get(im->dumper, attributes, &tensor.attributes, &im->failure) : 0;
    free(attributes);
    if (rc == 0 && (rc = rd_tap_get(im->dumper, &info, &tap, &im->failure)) == 0)
        rc = rd_dump(tap, &tensor, &im->failure);
    rd_attributes_release(im->dumper, tensor.attributes);
    im->records++;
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
    uint64_t start_ns = im->dumper->folder.identity.start_ns;
    im->dumper->channel.fixed_time_ns = e->time_us ? e->time_us * 1000 - start_ns : RD_NEVER;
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
        im->files++;
        return 0;
    }
    if (im->failure.code || problem.code == -ENOMEM)
        return im->failure.code ? rd_fail_with(err, &im->failure) : rd_fail_memory(err);
    rd_format(&words, "%s: %s", e->path, problem.message);
    rd_channel_post_text(&im->dumper->channel, RD_EVENT_SKIP, NULL, e->step, words.message, NULL);
    if (e->statistics)
        im->statistics++;
    else if (im->damaged++ < RD_IMPORT_MOST_LISTED)
        rd_say(im->problems, "%s: %s", e->path, problem.message);
    return 0;
}

static int take_tree(struct import *im, const struct rd_ascend_tree *tree, const struct rd_progress *progress,
                     struct rd_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < tree->count && rc == 0; i++) {
        const struct rd_ascend_entry *e = im->entry = &tree->entries[i];
        bool new_rank = !i || e->device != e[-1].device, new_attempt = new_rank || e->start != e[-1].start;
        im->ranks += new_rank;
        if (new_attempt) {
            rc = rd_close(im->dumper, -1, err);
            im->dumper = NULL;
            rc = rc < 0 ? rc : rd_import_open(&im->dumper, im->path, e->device, err);
            im->attempts++;
        }
        if (rc == 0 && (new_attempt || e->step != e[-1].step)) {
            json_object_clear(im->calls);
            rc = rd_step(im->dumper, e->step, err);
        }
        if (rc == 0 && (rc = take_entry(im, err)) == 0)
            rc = rd_progress_tell(progress, i, tree->count, err);
    }
    return rd_import_close(im->dumper, rc, err);
}

static int conclude(const struct import *im, const struct rd_ascend_tree *tree, json_t **answer)
{
    json_t *summary = json_array();
    rd_say(summary, "Imported %" PRIu64 " tensors from %" PRIu64 " files into %s; ranks: %" PRIu64 ".", im->records,
           im->files, im->path, im->ranks);
    if (im->attempts > im->ranks)
        rd_say(summary,
               "A device was started more than once. Each start is an attempt, and a step is read from its latest.");
    if (im->raw)
        rd_say(summary, "%" PRIu64 " tensors stay in the layout that their attributes name.", im->raw);
    if (im->damaged)
        rd_say(summary, "%" PRIu64 " files are damaged, and are recorded as skips.", im->damaged);
    if (im->statistics)
        rd_say(summary, "%" PRIu64 " files hold only statistics, and are recorded as skips.", im->statistics);
    if (tree->others)
        rd_say(summary, "%" PRIu64 " other files were left alone.", tree->others);
    return rd_import_conclude(answer, im->records, im->files, im->damaged, im->statistics, im->problems, summary);
}

int rd_import(const char *folder, const char *path, const struct rd_progress *progress, char **json,
              struct rd_error *err)
{
    int rc = rd_import_check(folder, path, json, err);
    if (rc < 0)
        return rc;
    struct import im = {path, .calls = json_object(), .problems = json_array()};
    struct rd_ascend_tree tree = {0};
    json_t *answer = NULL;
    rc = rd_ascend_list(&tree, folder, progress, err);
    if (rc == 0 && !tree.count)
        rc = rd_fail(err, -ENOENT, "%s holds no Ascend dump file", folder);
    if (rc == 0 && (rc = take_tree(&im, &tree, progress, err)) == 0)
        rc = conclude(&im, &tree, &answer);
    rd_ascend_tree_free(&tree);
    json_decref(im.problems);
    json_decref(im.calls);
    return rd_answer_finish(rc, answer, json, err);
}
