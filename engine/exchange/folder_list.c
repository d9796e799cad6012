/* Finding the .npy or safetensors files under a folder, and the ranks and steps that their paths give. */
#include <fcntl.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#include "exchange/folder.h"
#include "format/run.h"

#define ORDER_FILE "order.txt"
#define MAX_ORDER_BYTES (64 * RD_MIB)

/* Move past a word and its number, as in "step-7", "step_7" or "step7". */
static bool take_numbered(const char **at, const char *word, uint64_t most, uint64_t *number)
{
    if (strncmp(*at, word, strlen(word)) != 0)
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
static void split_name(struct rd_listed_file *file, bool is_npy)
{
    char *kept = file->name;
    for (char *rest = file->name; rest;) {
        const char *part = strsep(&rest, "/");
        bool names_tensor = is_npy && !rest;
        if (!names_tensor && read_place(part, &file->place))
            continue;
        size_t length = strlen(part);
        memmove(kept, part, length);
        kept += length;
        if (rest)
            *kept++ = '/';
    }
    *kept = 0;
}

static int add_file(struct rd_listing *l, const FTSENT *found, const char *root, struct rd_error *err)
{
    const char *relative = found->fts_level ? found->fts_path + strlen(root) : strrchr(root, '/');
    relative += *relative == '/';
    const char *extension = strrchr(relative, '.');
    bool is_records = l->is_npy && strcmp(found->fts_name, "records.jsonl") == 0;
    if (!extension || (!is_records && strcmp(extension, l->is_npy ? ".npy" : ".safetensors") != 0)) {
        l->others += strcmp(relative, ORDER_FILE) != 0;
        return 0;
    }
    if (!rd_grow(&l->files, &l->capacity, l->count + 1, sizeof(*l->files)))
        return rd_fail_memory(err);
    struct rd_listed_file *file = &l->files[l->count++];
    *file = (struct rd_listed_file){
        .path = strdup(found->fts_path),
        .name = strndup(relative, (size_t)(extension - relative)),
        .is_records = is_records,
    };
    if (!file->path || !file->name)
        return rd_fail_memory(err);
    split_name(file, l->is_npy);
    return 0;
}

static int read_order(struct rd_listing *l, const char *root, struct rd_error *err)
{
    char path[PATH_MAX + sizeof(ORDER_FILE) + 1];
    char *text = NULL;
    size_t nbytes;
    snprintf(path, sizeof(path), "%s/" ORDER_FILE, root);
    int rc = rd_read_file(AT_FDCWD, path, MAX_ORDER_BYTES, &text, &nbytes);
    if (rc < 0)
        return rc == -ENOENT || rc == -ENOTDIR ? 0 : rd_fail_os(err, rc, "read %s", path);
    l->order = json_object();
    for (char *rest = text; rest && rc == 0;) {
        const char *name = strsep(&rest, "\r\n");
        if (!*name || json_object_get(l->order, name))
            continue;
        if (json_object_set_new_nocheck(l->order, name, json_integer((json_int_t)json_object_size(l->order))) < 0)
            rc = rd_fail_memory(err);
    }
    free(text);
    return rc;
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
    /* The path is not resolved, because a link to one file may have the only name that says what it is. */
    char root[PATH_MAX];
    if ((size_t)snprintf(root, sizeof(root), strchr(folder, '/') || !*folder ? "%s" : "./%s", folder) >= sizeof(root))
        return rd_fail(err, -ENAMETOOLONG, "the folder's path is too long");
    FTS *walk = fts_open((char *[]){root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return rd_fail_errno(err, "open %s", folder);
    int rc = 0;
    for (FTSENT *found; rc == 0 && (found = fts_read(walk));) {
        if (found->fts_info == FTS_DNR || found->fts_info == FTS_ERR || found->fts_info == FTS_NS)
            rc = rd_fail_os(err, -found->fts_errno, "list %s", found->fts_path);
        else if (found->fts_info == FTS_F || found->fts_info == FTS_SLNONE)
            rc = add_file(l, found, root, err);
        if (rc == 0)
            rc = rd_progress_tell(progress, 0, 1, err);
    }
    fts_close(walk);
    if (rc == 0 && l->count)
        qsort(l->files, l->count, sizeof(*l->files), by_place);
    return rc < 0 ? rc : read_order(l, root, err);
}

void rd_listing_free(struct rd_listing *l)
{
    for (size_t i = 0; i < l->count; i++) {
        free(l->files[i].path);
        free(l->files[i].name);
    }
    free(l->files);
    json_decref(l->order);
}
