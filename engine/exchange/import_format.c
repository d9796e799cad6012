/* Choosing the format of an import, from its name or else from the files. */
#include <strings.h>

#include "exchange/ascend.h"
#include "exchange/folder.h"
#include "exchange/import.h"

#define NUMPY_FORMATS (RD_FOLDER_NPY | RD_FOLDER_NPZ | RD_FOLDER_RECORDS)
#define SAFETENSORS_FORMATS (RD_FOLDER_SAFETENSORS | RD_FOLDER_SHARD_INDEX)

static const struct rd_format_choice choices[] = {
    {.name = "npy", .formats = NUMPY_FORMATS, .of_any_name = RD_FOLDER_NPY, .sought = "tensor in a .npy or .npz file"},
    {.name = "npz", .formats = RD_FOLDER_NPZ, .of_any_name = RD_FOLDER_NPZ, .sought = "tensor in a .npz file"},
    {.name = "safetensors",
     .formats = SAFETENSORS_FORMATS,
     .of_any_name = RD_FOLDER_SAFETENSORS,
     .sought = "tensor in a .safetensors file"},
};

static const struct rd_format_choice every_format = {
    .formats = NUMPY_FORMATS | SAFETENSORS_FORMATS,
    .sought = "tensor in a .npy, .npz, .safetensors or Ascend dump file",
};

struct survey {
    bool has_tensor_file;
    enum rd_ascend_likeness likeness; /* The greatest of any file. */
};

static int survey_file(const struct rd_found_file *file, void *arg, struct rd_error *err)
{
    struct survey *survey = arg;
    if (rd_folder_format_of(file->path)) {
        survey->has_tensor_file = true;
        return RD_VISIT_TAKEN;
    }
    enum rd_ascend_likeness likeness = rd_ascend_likeness(file->path);
    survey->likeness = rd_max(survey->likeness, likeness);
    return likeness == RD_ASCEND_CERTAIN ? RD_VISIT_STOP : RD_VISIT_TAKEN;
}

/* The .npy files in an Ascend tree are mostly conversions of its dump files, so the tree comes first. */
static int import_unaided(const char *folder, const char *path, const struct rd_progress *progress, char **json,
                          struct rd_error *err)
{
    struct survey survey = {};
    int rc = rd_import_walk(folder, &(struct rd_visitor){.visit = survey_file, .arg = &survey}, progress, err);
    if (rc < 0)
        return rc;
    if (survey.likeness == RD_ASCEND_CERTAIN || (survey.likeness == RD_ASCEND_POSSIBLE && !survey.has_tensor_file))
        return rd_import(folder, path, progress, json, err);
    return rd_import_folder(folder, &every_format, path, progress, json, err);
}

int rd_import_as(const char *folder, const char *format, const char *path, const struct rd_progress *progress,
                 char **json, struct rd_error *err)
{
    int rc = rd_import_check(folder, path, json, err);
    if (rc < 0)
        return rc;
    if (!format)
        return import_unaided(folder, path, progress, json, err);
    if (strcasecmp(format, "ascend") == 0)
        return rd_import(folder, path, progress, json, err);
    for (size_t i = 0; i < rd_countof(choices); i++)
        if (strcasecmp(format, choices[i].name) == 0)
            return rd_import_folder(folder, &choices[i], path, progress, json, err);
    return rd_fail(err, -EINVAL, "the format must be npy, npz, safetensors or ascend, not \"%s\"", format);
}
