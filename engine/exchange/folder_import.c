/* A folder of .npy, .npz and safetensors files becomes a run. It holds one step's headers and one tensor at a time. A
 * tensor that cannot be taken is recorded as a skip, so that no later answer calls the run complete. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dumper/dumper.h"
#include "exchange/folder.h"
#include "exchange/import.h"
#include "present/answers.h"

#define KEPT_TAP_FLAGS (RD_TAP_KERNEL | RD_TAP_PARENT | RD_TAP_MODEL | RD_TAP_OPERATOR)

#define PROGRESS_PER_FILE 100 /* One file may hold all the tensors. */

struct import {
    struct rd_importer run;
    struct rd_listing listing;
    struct rd_import_place place; /* Of the dumper. */
    uint32_t last_rank;
    uint64_t unordered; /* Tensors and .npz files that only their names put in order. */
};

static int move_to(struct import *im, const struct rd_import_place *place, struct rd_error *err)
{
    if (im->run.dumper && rd_import_place_order(place, &im->place) == 0)
        return 0;
    int rc = 0;
    if (!im->run.dumper || place->rank != im->place.rank || place->attempt != im->place.attempt)
        rc = rd_importer_begin_attempt(&im->run, place->rank, err);
    im->place = *place;
    im->last_rank = rd_max(im->last_rank, place->rank);
    return rc < 0 ? rc : rd_step(im->run.dumper, place->step, err);
}

static void swap_bytes(const struct rd_file_tensor *t, unsigned char *data)
{
    size_t width = rd_dtype_bytes(t->dtype) / (rd_dtypes[t->dtype].family == RD_FAMILY_COMPLEX ? 2 : 1);
    for (unsigned char *number = data; number < data + t->nbytes; number += width) {
        for (size_t i = 0; i < width / 2; i++) {
            unsigned char byte = number[i];
            number[i] = number[width - 1 - i];
            number[width - 1 - i] = byte;
        }
    }
}

static int read_payload(const struct rd_import_item *item, void *data, struct rd_error *problem)
{
    int fd = rd_open_at(AT_FDCWD, item->path, O_RDONLY, 0);
    if (fd < 0)
        return rd_fail_errno(problem, "open it");
    const struct rd_file_tensor *t = &item->tensor;
    int rc;
    if (item->format == RD_FOLDER_NPZ)
        rc = rd_zip_read(fd, &item->member, data, t->nbytes, t->offset, problem);
    else if ((rc = rd_read_all(fd, data, t->nbytes, t->offset)) < 0)
        rd_error_set(problem, rc, true, "read it");
    close(fd);
    if (rc < 0)
        return rc;
    if (item->tensor.big_endian)
        swap_bytes(&item->tensor, data);
    return 0;
}

/* Returns false, and changes nothing, unless every value is a bf16 exactly. */
static bool narrow_to_bf16(uint16_t *halves, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++)
        if (halves[2 * i])
            return false;
    for (uint64_t i = 0; i < count; i++)
        halves[i] = halves[2 * i + 1];
    return true;
}

/* Where a format lacks a dtype, an export stores its bytes, or widens it to f32. */
static void restore_dtype(struct rd_file_tensor *t, json_t *record, void *data)
{
    struct rd_file_tensor original = {};
    if (rd_file_tensor_describe(&original, record, NULL) < 0 || t->fortran_order)
        return;
    if (t->dtype == RD_U8 && t->nbytes == original.nbytes)
        *t = original;
    else if (t->dtype == RD_F32 && original.dtype == RD_BF16 && narrow_to_bf16(data, t->nbytes / sizeof(float)))
        t->dtype = RD_BF16;
}

static int restore_identity(struct import *im, json_t *record, struct rd_tap_info *info, struct rd_tensor *tensor,
                            struct rd_error *problem)
{
    const char *kind = rd_json_text(record, "kind");
    for (info->kind = 0; info->kind < RD_KIND_END; info->kind++)
        if (strcmp(rd_kind_text(info->kind), kind) == 0)
            break;
    info->model = rd_json_text(record, "model");
    info->op_type = rd_json_text(record, "op_type");
    info->index = (uint32_t)rd_json_int(record, "index");
    info->flags = (uint32_t)rd_json_int(record, "tap_flags") & KEPT_TAP_FLAGS;
    tensor->flags = RD_TENSOR_AT;
    if (json_is_true(json_object_get(record, "recomputed")))
        tensor->flags |= RD_TENSOR_RECOMPUTED;
    tensor->step = im->place.step;
    tensor->call = (uint32_t)rd_json_int(record, "call");
    tensor->phase = rd_phase_named(rd_json_text(record, "phase"));
    tensor->task_id = (uint32_t)rd_json_int(record, "task_id");
    tensor->stream_id = (uint32_t)rd_json_int(record, "stream_id");
    char *attributes = json_dumps(json_object_get(record, "attributes"), JSON_COMPACT);
    int rc = attributes ? rd_attributes_get(im->run.dumper, attributes, &tensor->attributes, problem) : 0;
    free(attributes);
    return rc;
}

static int dump_item(struct import *im, const struct rd_import_item *item, void *data, struct rd_error *problem)
{
    struct rd_file_tensor stored = item->tensor;
    struct rd_tap_info info = {.size = sizeof(info), .kind = RD_KIND_TENSOR, .name = item->name};
    struct rd_tensor tensor = {.size = sizeof(tensor), .data = data, .shape = stored.shape};
    int rc = read_payload(item, data, problem);
    if (rc == 0 && item->record) {
        restore_dtype(&stored, item->record, data);
        rc = restore_identity(im, item->record, &info, &tensor, problem);
    }
    tensor.dtype = stored.dtype;
    tensor.ndim = stored.ndim;
    int64_t strides[RD_MAX_DIMS];
    if (stored.fortran_order) {
        for (uint32_t i = 0; i < stored.ndim; i++)
            strides[i] = i ? strides[i - 1] * stored.shape[i - 1] : 1;
        tensor.strides = strides;
    }
    struct rd_tap *tap = NULL;
    if (rc == 0)
        rc = rd_tap_get(im->run.dumper, &info, &tap, problem);
    if (rc == 0)
        rc = rd_dump(tap, &tensor, problem);
    rd_attributes_release(im->run.dumper, tensor.attributes);
    return rc;
}

static void skip_item(struct import *im, const struct rd_import_item *item, const char *problem)
{
    struct rd_error words;
    bool path_names_it = item->format == RD_FOLDER_NPY && !item->record && !item->is_absent;
    if (*item->name && !path_names_it)
        rd_format(&words, "%s: %s: %s", item->path, item->name, problem);
    else
        rd_format(&words, "%s: %s", item->path, problem);
    rd_importer_skip(&im->run, item->place.step, item->is_absent, words.message);
}

static int take_item(struct import *im, const struct rd_import_item *item, struct rd_error *err)
{
    int rc = move_to(im, &item->place, err);
    if (rc < 0)
        return rc;
    if (item->problem) {
        skip_item(im, item, item->problem);
        return 0;
    }
    void *data = malloc(item->tensor.nbytes + 1);
    if (!data)
        return rd_fail(err, -ENOMEM, "a tensor of %s does not fit in memory", item->path);
    struct rd_error problem;
    rc = dump_item(im, item, data, &problem);
    free(data);
    if (rc < 0) {
        skip_item(im, item, problem.message);
        return rd_flush(im->run.dumper, -1, err); /* This fails if the fault is the run's, and not the file's. */
    }
    im->run.records++;
    im->unordered += item->position == RD_UNORDERED && item->member_number == 0;
    return 0;
}

static int take_files(struct import *im, const struct rd_progress *progress, struct rd_error *err)
{
    const struct rd_listing *l = &im->listing;
    int rc = 0;
    for (size_t first = 0, end = 0; first < l->count && rc == 0; first = end) {
        while (end < l->count && rd_import_place_order(&l->files[first].place, &l->files[end].place) == 0)
            end++;
        struct rd_import_items step = {};
        rc = rd_import_items_read(&step, l, &l->files[first], end - first, err);
        for (size_t i = 0; i < step.count && rc == 0; i++) {
            uint64_t done = first * PROGRESS_PER_FILE + (end - first) * PROGRESS_PER_FILE * i / step.count;
            if ((rc = take_item(im, &step.items[i], err)) == 0)
                rc = rd_progress_tell(progress, done, l->count * PROGRESS_PER_FILE, err);
        }
        rd_import_items_free(&step);
    }
    return rd_importer_close(&im->run, rc, err);
}

static json_t *make_notes(const struct import *im)
{
    const struct rd_importer *run = &im->run;
    json_t *notes = json_array();
    if (run->ranks <= im->last_rank)
        rd_say(notes, "Some ranks below %u have no files. The run does not count them as missing.", im->last_rank);
    if (im->unordered > 1)
        rd_say(notes,
               "Files and tensors are in the order of their names. If they ran in another, list them in order.txt.");
    if (run->damaged)
        rd_say(notes, "%" PRIu64 " files or tensors cannot be read, and are recorded as skips.", run->damaged);
    if (run->absent)
        rd_say(notes, "%" PRIu64 " tensors are listed but have no payload, and are recorded as skips.", run->absent);
    return notes;
}

int rd_import_folder(const char *folder, const struct rd_format_choice *choice, const char *path,
                     const struct rd_progress *progress, char **json, struct rd_error *err)
{
    struct import im = {.run = rd_importer_make(path)};
    im.listing = (struct rd_listing){.choice = choice, .left_out = &im.run.left_out};
    int rc = rd_listing_make(&im.listing, folder, progress, err);
    if (rc == 0)
        rc = take_files(&im, progress, err);
    if (rc == 0 && !im.run.ranks)
        rc = rd_importer_fail_empty(&im.run, folder, choice->sought, err);
    for (size_t i = 0; i < im.listing.count; i++)
        im.run.files += !im.listing.files[i].problem;
    rd_listing_free(&im.listing);
    return rd_importer_finish(&im.run, rc, make_notes(&im), json, err);
}
