/* Finding the files of tensors under a folder, and the ranks and steps that their paths give. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "exchange/folder.h"

struct lister {
    struct rd_listing *listing;
    char *order_path;
    json_t *others; /* Its keys are the relative paths of the files that hold no tensors. */
};

unsigned rd_folder_format_of(const char *path)
{
    const char *name = basename(path);
    const char *extension = strrchr(name, '.');
    if (!extension)
        return 0;
    if (strcasecmp(extension, ".npy") == 0)
        return RD_FOLDER_NPY;
    if (strcasecmp(extension, ".npz") == 0)
        return RD_FOLDER_NPZ;
    if (strcasecmp(extension, ".safetensors") == 0)
        return RD_FOLDER_SAFETENSORS;
    if (strcasecmp(name, "records.jsonl") == 0)
        return RD_FOLDER_RECORDS;
    /* The variant of a checkpoint can come in between, as in model.safetensors.index.fp16.json. */
    return strcasecmp(extension, ".json") == 0 && strcasestr(name, ".index.") ? RD_FOLDER_SHARD_INDEX : 0;
}

/* Move past a word and its number, as in "step-7", "step_7" or "step7". */
static bool take_numbered(const char **at, const char *word, uint64_t most, uint64_t *number)
{
    if (strncasecmp(*at, word, strlen(word)) != 0)
        return false;
    const char *digits = *at + strlen(word);
    if (*digits == '-' || *digits == '_')
        digits++;
    if (*digits < '0' || *digits > '9')
        return false;
    char *end;
    uint64_t found = strtoull(digits, &end, 10);
    if (found > most)
        return false;
    *number = found;
    *at = end;
    return true;
}

/* Returns whether this part of a path names a rank or a step, and nothing else. */
static bool read_place(const char *part, struct rd_import_place *place)
{
    uint64_t number, attempt = 0, ignored;
    const char *at = part;
    if (take_numbered(&at, "rank", UINT16_MAX, &number) && !*at) {
        place->rank = (uint32_t)number;
        return true;
    }
    at = part;
    if (!take_numbered(&at, "step", INT64_MAX, &number))
        return false;
    take_numbered(&at, ".attempt", UINT32_MAX, &attempt);
    take_numbered(&at, ".part", UINT32_MAX, &ignored);
    if (*at)
        return false;
    place->step = (int64_t)number;
    place->attempt = (uint32_t)attempt;
    return true;
}

/* Read the place from the file's name, and take the parts that gave it out of that name. */
static void split_name(struct rd_listed_file *file)
{
    char *kept = file->name;
    for (char *rest = file->name; rest;) {
        const char *part = strsep(&rest, "/");
        bool names_tensor = file->format == RD_FOLDER_NPY && !rest;
        if (!names_tensor && read_place(part, &file->place)) {
            file->has_place = true;
            continue;
        }
        size_t length = strlen(part);
        memmove(kept, part, length);
        kept += length;
        if (rest)
            *kept++ = '/';
    }
    *kept = 0;
}

struct rd_listed_file *rd_listing_add(struct rd_listing *l, const char *path, size_t relative_at,
                                      enum rd_folder_format format)
{
    if (!rd_grow(&l->files, &l->capacity, l->count + 1, sizeof(*l->files)))
        return NULL;
    const char *relative = path + relative_at;
    const char *extension = strrchr(basename(relative), '.');
    struct rd_listed_file *file = &l->files[l->count++];
    *file = (struct rd_listed_file){
        .path = strdup(path),
        .name = strndup(relative, extension ? (size_t)(extension - relative) : strlen(relative)),
        .format = format,
    };
    if (!file->path || !file->name)
        return NULL;
    file->relative = file->path + relative_at;
    split_name(file);
    return file;
}

static void free_file(struct rd_listed_file *file)
{
    free(file->path);
    free(file->name);
    free(file->problem);
    json_decref(file->indexed);
}

/* Other programs write a records.jsonl too. An export's is in the folder of a step, unless it was moved. */
static bool is_from_export(const char *path)
{
    char folder[PATH_MAX], start[4096];
    snprintf(folder, sizeof(folder), "%.*s", (int)(basename(path) - path - 1), path);
    rd_read_start(path, start, sizeof(start));
    return read_place(basename(folder), &(struct rd_import_place){}) || strstr(start, "\"seq\"");
}

static unsigned choose_format(const struct rd_listing *l, const struct rd_found_file *found)
{
    unsigned format = rd_folder_format_of(found->path);
    if (format == RD_FOLDER_RECORDS && !is_from_export(found->path))
        return 0;
    if (!format && found->is_root)
        return l->choice->of_any_name;
    return format & l->choice->formats;
}

static int visit(const struct rd_found_file *found, void *arg, struct rd_error *err)
{
    struct lister *lister = arg;
    struct rd_listing *l = lister->listing;
    l->is_one_file = found->is_root;
    unsigned format = choose_format(l, found);
    if (format) {
        size_t relative_at = (size_t)(found->relative - found->path);
        return rd_listing_add(l, found->path, relative_at, format) ? RD_VISIT_TAKEN : rd_fail_memory(err);
    }
    if (json_object_set_new_nocheck(lister->others, found->relative, json_true()) < 0)
        return rd_fail_memory(err);
    if (strcasecmp(found->relative, "order.txt") != 0)
        return RD_VISIT_LEFT_OUT;
    if (lister->order_path)
        return rd_fail(err, -EINVAL, "both %s and %s give the order: remove one", lister->order_path, found->path);
    lister->order_path = strdup(found->path);
    return lister->order_path ? RD_VISIT_TAKEN : rd_fail_memory(err);
}

/* An index has done its work once its shards are checked, unless it has a problem to report. */
static void drop_indexes(struct rd_listing *l)
{
    size_t kept = 0;
    for (size_t i = 0; i < l->count; i++) {
        if (l->files[i].format == RD_FOLDER_SHARD_INDEX && !l->files[i].problem)
            free_file(&l->files[i]);
        else
            l->files[kept++] = l->files[i];
    }
    l->count = kept;
}

int rd_import_place_order(const struct rd_import_place *a, const struct rd_import_place *b)
{
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (a->attempt != b->attempt)
        return a->attempt < b->attempt ? -1 : 1;
    return (a->step > b->step) - (a->step < b->step);
}

static int by_place(const void *left, const void *right)
{
    const struct rd_listed_file *a = left, *b = right;
    int order = rd_import_place_order(&a->place, &b->place);
    return order ? order : strverscmp(a->path, b->path);
}

int rd_listing_make(struct rd_listing *l, const char *folder, const struct rd_progress *progress, struct rd_error *err)
{
    struct lister lister = {.listing = l, .others = json_object()};
    struct rd_visitor visitor = {.visit = visit, .arg = &lister, .left_out = l->left_out};
    int rc = rd_import_walk(folder, &visitor, progress, err);
    if (rc == 0)
        rc = rd_shards_check(l, err);
    if (rc == 0 && lister.order_path)
        rc = rd_order_read(l, lister.order_path, lister.others, err);
    drop_indexes(l);
    if (l->count)
        qsort(l->files, l->count, sizeof(*l->files), by_place);
    free(lister.order_path);
    json_decref(lister.others);
    return rc;
}

void rd_listing_free(struct rd_listing *l)
{
    for (size_t i = 0; i < l->count; i++)
        free_file(&l->files[i]);
    free(l->files);
    rd_order_free(&l->order);
}
